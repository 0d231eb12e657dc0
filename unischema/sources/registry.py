"""Source classes by their `type` in a job file."""

from collections.abc import Mapping
from typing import Any

from unischema import sources
from unischema.errors import UsageError
from unischema.options import check_choice, from_mapping
from unischema.sources.base import Source


def source_from_mapping(section: Any) -> Source:
    classes = [getattr(sources, name) for name in sources.__all__ if name.endswith("Source")]
    by_type: dict[str, type[Source]] = {cls.type_name: cls for cls in classes}
    if not isinstance(section, Mapping) or "type" not in section:
        raise UsageError(f"source needs a `type`. Choose from: {', '.join(by_type)}.")
    check_choice(section["type"], by_type, "source.type")
    return from_mapping(by_type[section["type"]], {key: section[key] for key in section if key != "type"}, "source")
