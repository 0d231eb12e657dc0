"""Paths into JSON values, such as `objects[*].bbox`."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from unischema.errors import DataError

Step = str | int | None
"""A key, an index, or None for every item."""

_STEP = re.compile(r"""(?:^|\.)([^.\[\]]+)|\[(?:(-?[0-9]+)|\*|"([^"]*)"|'([^']*)')\]""")


def parse_path(text: str) -> tuple[Step, ...] | None:
    """None if the text isn't a path."""
    steps: list[Step] = []
    position = 0
    while position < len(text):
        found = _STEP.match(text, position)
        if not found:
            return None
        steps.append(int(found[2]) if found[2] else found[found.lastindex] if found.lastindex else None)
        position = found.end()
    return tuple(steps)


def follow(value: Any, steps: tuple[Step, ...]) -> Any:
    """What lies at the path, or None."""
    for place, step in enumerate(steps):
        if value is None:
            return None
        if isinstance(step, str):
            if type(value) is not dict and not isinstance(value, Mapping):
                raise _wrong_kind(value, f"an object with the key {step!r}")
            value = value.get(step)
        elif not isinstance(value, list | tuple) and not (isinstance(value, np.ndarray) and value.ndim):
            raise _wrong_kind(value, "a list")
        elif step is not None:
            value = value[step] if -len(value) <= step < len(value) else None
        else:
            items = [follow(item, steps[place + 1 :]) for item in value]
            for index, item in enumerate(items):
                # Skipping it would put this list out of step with its siblings, such as boxes with labels.
                if item is None:
                    raise DataError(f"item {index} of a list has nothing at this path. Complete or remove it.")
            return items
    return value


def _wrong_kind(value: Any, wanted: str) -> DataError:
    if isinstance(value, list | tuple):
        return DataError(f"the path meets a list where it needs {wanted}. Put [*] or [0] in the path.")
    kind = "an object" if isinstance(value, Mapping) else "a plain value"
    return DataError(f"the path meets {kind} where it needs {wanted}. Correct the path or the data.")
