"""What a format provides: columns that read runs of rows as NumPy arrays."""

import bisect
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int | None, ...]
Key = str | int

OBJECT = np.dtype(object)
BLOCK_BYTES = 4 << 20

_ASSUMED_LENGTH = 256


class Column:
    """Rows of one type. A subclass gives `count_up_to` and `read`; both may be called from any thread.

    `read` returns nulls as a masked array or, in an object array, as None. Text, bytes and decimals are objects. If
    `item_shape` holds None, each row is one object: an array or, if `nested`, an array of arrays.
    """

    def __init__(self, label: str, dtype: Any, item_shape: Shape = (), *, nested: bool = False) -> None:
        self.label = label
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.item_shape = item_shape
        self.nested = nested
        self.metadata: Mapping[str, Any] = {}
        values = math.prod(_ASSUMED_LENGTH if size is None else size for size in item_shape)
        value_bytes = _ASSUMED_LENGTH if self.dtype == OBJECT else self.dtype.itemsize
        self.block_rows = max(1, BLOCK_BYTES // max(1, values * value_bytes))

    @property
    def ragged(self) -> bool:
        return None in self.item_shape

    def count_up_to(self, limit: int | None) -> int:
        """The number of rows, or `limit` if that is less: a format that must scan to count stops there."""
        raise NotImplementedError

    def read(self, start: int, stop: int) -> Array:
        """The rows of a range that exists and isn't empty, in an array that the caller may change."""
        raise NotImplementedError

    def read_box(self, box: Sequence[range]) -> Array:
        """Read a rectangular block, given a non-empty ascending range for each leading axis."""
        rows, *inner = box
        if rows.step == 1:
            block = self.read(rows.start, rows.stop)
        else:
            block = self.take(np.arange(rows.start, rows.stop, rows.step))
        return block[(slice(None), *map(as_slice, inner))]

    def take(self, positions: Array) -> Array:
        """The rows at ascending positions. Only the blocks that hold some are read."""
        runs = np.split(positions, np.flatnonzero(np.diff(positions // self.block_rows)) + 1)
        return concatenate([self.read(int(run[0]), int(run[-1]) + 1)[run - run[0]] for run in runs])

    def empty(self) -> Array:
        if self.ragged:
            return np.empty(0, OBJECT)
        return np.empty((0, *(size or 0 for size in self.item_shape)), self.dtype)

    def __len__(self) -> int:
        return self.count_up_to(None)


class SizedColumn(Column):
    """A column whose length is known from a header, read by a function."""

    def __init__(
        self, label: str, dtype: Any, item_shape: Shape, length: int, read: Callable[[int, int], Array]
    ) -> None:
        super().__init__(label, dtype, item_shape)
        self._length = length
        self._read = read

    def count_up_to(self, limit: int | None) -> int:
        return at_most(self._length, limit)

    def read(self, start: int, stop: int) -> Array:
        return self._read(start, stop)


class NullsOf(Column):
    """Which rows of a column are null."""

    def __init__(self, column: Column) -> None:
        super().__init__(column.label, bool)
        self.block_rows = column.block_rows
        self._column = column

    def count_up_to(self, limit: int | None) -> int:
        return self._column.count_up_to(limit)

    def read(self, start: int, stop: int) -> Array:
        cells = null_mask(self._column.read(start, stop)).reshape(stop - start, -1)
        return np.asarray(cells.all(axis=1) & (cells.shape[1] > 0))


@dataclasses.dataclass
class FileContents:
    """An opened file: a table of `columns`, or a `main` column with others beside it."""

    columns: Mapping[Key, Column] = dataclasses.field(default_factory=dict)
    main: Column | None = None
    metadata: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    lookup: Callable[[bytes], bytes | None] | None = None
    independent: bool = False  # the columns may differ in length


def at_most(count: int, limit: int | None) -> int:
    return count if limit is None else min(count, limit)


def chunks_of(starts: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Yields (chunk, start, stop within it) for each chunk in a row range. `starts` ends with the row count."""
    chunk = bisect.bisect_right(starts, start) - 1
    while start < stop:
        end = min(stop, starts[chunk + 1])
        if end > start:
            yield chunk, start - starts[chunk], end - starts[chunk]
        chunk, start = chunk + 1, end


def as_slice(run: range) -> slice:
    return slice(run.start, run.stop, run.step)


def objects(items: Iterable[Any]) -> Array:
    """A one-dimensional object array of the items, even where NumPy would stack them."""
    return np.fromiter(items, OBJECT)


def concatenate(blocks: Sequence[Array]) -> Array:
    if len(blocks) == 1:
        return blocks[0]
    join: Any = np.ma.concatenate if any(map(np.ma.isMaskedArray, blocks)) else np.concatenate
    joined: Array = join(blocks)
    return joined


def null_mask(block: Array) -> Array:
    if block.dtype == OBJECT:
        return np.fromiter((cell is None for cell in block.flat), bool, block.size).reshape(block.shape)
    return np.ma.getmaskarray(block)


def blocks(columns: Sequence[Column]) -> Iterator[list[Array]]:
    """Equally long columns from start to end, a few megabytes at a time."""
    rows, start = min(column.block_rows for column in columns), 0
    while (stop := columns[0].count_up_to(start + rows)) > start:
        yield [column.read(start, stop) for column in columns]
        start = stop
