"""The options that don't decide an input's rows. Every option that isn't listed here does.

tests/write/test_every_option.py changes each option of each source type, and checks this list against the rows.
"""

import dataclasses
from typing import Any

_NEUTRAL = {
    # What an append does with its inputs.
    "Source": "on_changed on_missing on_repeated moved archives",
    # The rest choose the inputs or divide them among tasks. If one of them changes an input's files or label, an append
    # sees that anyway, because the input then differs from its record in the ledger.
    "SplitSource": "splits",
    "LabelledSource": "max_brace_names",
    "TarSource": "max_brace_names max_spool_bytes",
    "ImagesSource": "extensions class_level",
    "MnistSource": "prefix download mirror",
    "DatasetSource": "version usage part_mb",
    "SparkSource": "dataframe source_id",
    "PythonSource": "inputs inputs_per_task",
    "_RowsSource": "spooled own_schema in_format_2",
}

LIMITS = ("max_member_bytes", "max_sample_bytes", "max_image_pixels", "max_depth", "check_boxes")
"""These only turn samples into rejects, so an append compares them only for an input that had a reject."""


def is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "unischema"


def neutral_options(source_class: Any) -> set[str]:
    """Those listed above, the options that hold paths, and the fields that a user's class marks `compare=False`."""
    listed = (_NEUTRAL.get(cls.__name__, "").split() for cls in source_class.__mro__ if is_ours(cls))
    marked = (
        option.name for option in dataclasses.fields(source_class) if not option.compare or "is_path" in option.metadata
    )
    return {*source_class.url_options, *marked}.union(*listed)
