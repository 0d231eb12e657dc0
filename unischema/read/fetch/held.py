"""Fetched rows in memory, and picking rows from them."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.parquet.targets import IN_PLACE, ColumnTarget, value_layout
from unischema.dataset.table import Table
from unischema.read.decode import batches
from unischema.read.decode.cells import Cells, Column, LooseCells, Rows, concatenate_cells
from unischema.schema import UnischemaField, columns

ReadGroup = Callable[[int, Mapping[str, ColumnTarget]], Mapping[Column, pa.Array]]
"""Reads a row group, and returns the columns that it didn't write straight into their targets."""


class _DenseColumn:
    """Values that take no more room decoded, and so are decoded on arrival, a row group at a time."""

    def __init__(self, field: UnischemaField, rows: int) -> None:
        self._field = field
        self.values = batches.empty_batch(field, rows)
        self._storing = value_layout(field)
        self._nulls = np.zeros(rows, np.bool_) if field.nullable else None

    def target(self, start: int, stop: int) -> ColumnTarget | None:
        return ColumnTarget(self._storing, self.values[start:stop]) if self._storing else None

    def put(self, start: int, column: pa.Array) -> None:
        field, place = self._field, slice(start, start + len(column))
        view = field.view(column)
        self.values[place] = np.asarray(field.decode_column(column)) if view is None else view
        if self._nulls is not None:
            self._nulls[place] = columns.null_mask(column)

    def with_nulls(self, values: NDArray[Any], rows: NDArray[np.int64]) -> NDArray[Any]:
        return values if self._nulls is None else columns.masked(values, self._nulls[rows])


class _EncodedColumn:
    """Cells that stay where they were fetched until a batch needs them."""

    def __init__(self, starts: Sequence[int]) -> None:
        self._starts = np.array(starts)
        self._arrays: dict[int, pa.Array] = {}
        self._joined: tuple[pa.DataType, pa.Array] | None = None
        self._joining = threading.Lock()
        self._data: dict[int, memoryview] = {}
        self._bounds = np.empty((starts[-1], 2), np.int64)
        self._nulls = np.zeros(starts[-1], np.bool_)

    def target(self, start: int, stop: int) -> ColumnTarget | None:
        return ColumnTarget(IN_PLACE, self._bounds[start:stop], functools.partial(self._data.__setitem__, start))

    def put(self, start: int, column: pa.Array) -> None:
        self._arrays[start] = column
        if pa.types.is_binary(column.type):
            place, offsets = slice(start, start + len(column)), columns.offsets(column)
            self._data[start] = columns.binary_data(column).data
            self._bounds[place, 0], self._bounds[place, 1] = offsets[:-1], offsets[1:]
            self._nulls[place] = columns.null_mask(column)

    def take(self, rows: NDArray[np.int64]) -> Cells:
        if not self._data:
            kind, whole = self._whole()
            return take_rows(whole, rows).cast(kind) if whole.type != kind else take_rows(whole, rows)
        # Binary cells may be large, so they aren't first copied into one array.
        starts = self._starts[np.searchsorted(self._starts, rows, "right") - 1]
        firsts, lasts = self._bounds[rows].T
        cells = zip(starts.tolist(), firsts.tolist(), lasts.tolist(), strict=True)
        views = [self._data[start][first:last] for start, first, last in cells]
        return LooseCells(views, lasts - firsts, self._nulls[rows])

    def _whole(self) -> tuple[pa.DataType, pa.Array]:
        """The cells' type, and all of them in one array."""
        with self._joining:
            if self._joined is None:
                parts = [self._arrays.pop(start) for start in sorted(self._arrays)]
                self._joined = parts[0].type, concatenate_cells(parts)
            return self._joined


def take_rows(column: pa.Array, rows: NDArray[np.int64] | None) -> pa.Array:
    return column if rows is None else columns.take(column, rows)


class HeldRows:
    """Chosen rows of some row groups, numbered consecutively in the order given."""

    def __init__(
        self,
        table: Table,
        chosen: Sequence[tuple[int, NDArray[np.int64] | None]],
        dense: Sequence[UnischemaField],
        encoded: Sequence[Column],
    ) -> None:
        """`chosen` holds row groups with their rows, or with None for all of them."""
        self._table, self._chosen = table, chosen
        sizes = (int(table.group_rows[group]) if rows is None else len(rows) for group, rows in chosen)
        self.starts = [0, *itertools.accumulate(sizes)]
        self._row_ids = np.empty(self.starts[-1], np.int64)
        self._dense = {field.name: _DenseColumn(field, self.starts[-1]) for field in dense}
        self._encoded = {name: _EncodedColumn(self.starts) for name in encoded}
        self._columns: dict[Column, _DenseColumn | _EncodedColumn] = {**self._encoded}
        self._columns.update(self._dense.items())

    def load(self, number: int, read: ReadGroup) -> None:
        """Fetch one of the row groups. Different groups can be loaded by different threads at once."""
        (group, rows), start, stop = self._chosen[number], *self.starts[number : number + 2]
        self._number(number)
        whole = self._columns.items() if rows is None else ()
        targets = {n: target for n, column in whole if isinstance(n, str) and (target := column.target(start, stop))}
        with self._table.naming(group):
            for name, column in read(group, targets).items():
                self._columns[name].put(start, take_rows(column, rows))

    def number_all(self) -> None:
        """Instead of loading: note only the rows' numbers."""
        for number in range(len(self._chosen)):
            self._number(number)

    def _number(self, number: int) -> None:
        (group, rows), start, stop = self._chosen[number], *self.starts[number : number + 2]
        first = int(self._table.group_starts[group])
        self._row_ids[start:stop] = np.arange(first, first + stop - start) if rows is None else first + rows

    def take(self, rows: NDArray[np.int64]) -> Rows:
        row_ids, *values = batches.take_each([self._row_ids, *(each.values for each in self._dense.values())], rows)
        return Rows(
            row_ids,
            {name: column.with_nulls(values[at], rows) for at, (name, column) in enumerate(self._dense.items())},
            {name: column.take(rows) for name, column in self._encoded.items()},
        )
