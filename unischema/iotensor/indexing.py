"""NumPy's indexing rules over a column, reading only the rows that an index selects."""

import operator
import reprlib
from typing import Any

import numpy as np

from unischema.iotensor.column import Array, Column


def select(column: Column, key: Any) -> Any:
    """What `array[key]` would give if the whole column were an array. A single null is None."""
    parts = [_plain(part) for part in (key if isinstance(key, tuple) else (key,))]
    if column.ragged and len(parts) > 1:
        if not isinstance(parts[0], int):
            raise IndexError(f"The rows of {column.label} differ in shape. Pick one row before its other axes.")
        row = select(column, parts[0])
        return None if row is None else row[tuple(parts[1:])]
    if parts and all(isinstance(part, int | slice) for part in parts):
        result = _select_box(column, parts)
    else:
        result = _select_rows(column, parts)
    return None if result is np.ma.masked else result


def _plain(part: Any) -> Any:
    if part is None or part is Ellipsis:
        return part
    if isinstance(part, slice):
        bounds = (part.start, part.stop, part.step)
        return slice(*(None if bound is None else operator.index(bound) for bound in bounds))
    if isinstance(part, int):
        return int(part)
    array = np.asarray(part)
    if array.size and array.dtype.kind not in ("iub" if array.ndim else "iu"):
        raise TypeError(
            f"An index must be an integer, a slice, or a list of integers or booleans, not {reprlib.repr(part)}."
        )
    if not array.ndim:
        return int(array)
    return array if array.dtype == bool else array.astype(np.int64)


def _rows(column: Column, part: int | slice) -> range:
    """The rows selected. The column is counted to its end only if the index is relative to the end."""
    if isinstance(part, int):
        count = column.count_up_to(part + 1 if part >= 0 else None)
        return _one(part, count, column.label)
    from_start = all(bound is None or bound >= 0 for bound in (part.start, part.stop, part.step))
    return range(column.count_up_to(part.stop if from_start else None))[part]


def _one(position: int, count: int, label: str) -> range:
    if not -count <= position < count:
        raise IndexError(f"Index {position} is out of range for an axis of length {count:,} in {label}.")
    return range(position % count, position % count + 1)


def _select_box(column: Column, parts: list[Any]) -> Any:
    if len(parts) > 1 + len(column.item_shape):
        raise IndexError(f"{column.label} has {1 + len(column.item_shape)} axes, not {len(parts)}.")
    box = [_rows(column, parts[0])]
    for part, size in zip(parts[1:], column.item_shape, strict=False):
        box.append(_one(part, size or 0, column.label) if isinstance(part, int) else range(size or 0)[part])
    if all(box):
        block = column.read_box([run if run.step > 0 else run[::-1] for run in box])
    else:
        empty = column.empty()
        block = np.empty((*map(len, box), *empty.shape[len(box) :]), empty.dtype)
    return block[
        tuple(
            0 if isinstance(part, int) else slice(None, None, 1 if run.step > 0 else -1)
            for part, run in zip(parts, box, strict=True)
        )
    ]


def _select_rows(column: Column, parts: list[Any]) -> Any:
    """Read the rows that the index touches, then let NumPy apply it to them."""
    place = _place_of_row_index(column, parts)
    if place is None:
        return select(column, slice(None))[tuple(parts)]
    part = parts[place]
    if isinstance(part, slice):
        block, parts[place] = select(column, part), slice(None)
    elif isinstance(part, int):
        row = _rows(column, part)
        block, parts[place] = column.read(row.start, row.stop), 0
    else:
        wanted = _positions(column, part)
        distinct, order = np.unique(wanted, return_inverse=True)
        block = column.take(distinct) if distinct.size else column.empty()
        parts[place] = order.reshape(wanted.shape)
    return block[tuple(parts)]


def _place_of_row_index(column: Column, parts: list[Any]) -> int | None:
    """Which part of the index applies to the first axis alone, if any does."""
    indexed = sum(
        part.ndim if isinstance(part, np.ndarray) and part.dtype == bool else 1
        for part in parts
        if part is not None and part is not Ellipsis
    )
    for place, part in enumerate(parts):
        if part is Ellipsis and indexed < column.empty().ndim:
            return None
        if part is not None and part is not Ellipsis:
            return None if isinstance(part, np.ndarray) and part.dtype == bool and part.ndim > 1 else place
    return None


def _positions(column: Column, part: Array) -> Array:
    if part.dtype == bool:
        if len(part) != len(column):
            raise IndexError(f"The mask has {len(part):,} entries, but {column.label} has {len(column):,} rows.")
        return np.flatnonzero(part)
    if not part.size:
        return part
    lowest, highest = int(part.min()), int(part.max())
    count = column.count_up_to(highest + 1 if lowest >= 0 else None)
    for position in (lowest, highest):
        _one(position, count, column.label)
    return np.asarray(part % count)
