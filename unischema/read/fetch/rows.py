"""Fetching rows by their numbers: through the row index where there is one, and otherwise from their row groups."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.parquet.targets import ColumnTarget
from unischema.dataset.recent import Recent
from unischema.dataset.row_index import PAGE_ROWS, IndexPage, checked_cell
from unischema.dataset.table import Table, by_range
from unischema.errors import DataError
from unischema.read.decode.cells import Cells, Column, LooseCells, Rows, SideIndexOf, as_array
from unischema.read.decode.faults import RowFault
from unischema.read.fetch.held import HeldRows, take_rows
from unischema.schema import UnischemaField
from unischema.threads import STORE_THREADS, map_in_threads

KEPT_GROUP_BYTES = 128 << 20
_FREE_GAP = 4 << 10
"""Ranges this close are fetched as one."""
_LARGEST_REQUEST = 8 << 20


@dataclass(frozen=True, slots=True)
class _PageRows:
    """The wanted rows that one page of a row index covers."""

    file: int
    page: IndexPage | None
    rows: NDArray[np.int64]
    in_page: NDArray[np.int64]


class RowFetcher:
    """Thread-safe and picklable. The row groups used last are kept."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._groups: Recent[dict[str, pa.Array]] = Recent(KEPT_GROUP_BYTES)

    def fetch(
        self, rows: NDArray[np.int64], dense: Sequence[UnischemaField], columns: Sequence[Column], threads: int = 1
    ) -> Rows:
        """At least one row, in any order and with any repeats. `threads` read row groups."""
        wanted, order = (rows, None) if len(rows) == 1 else np.unique(rows, return_inverse=True)
        encoded = [name for name in columns if isinstance(name, str)]
        names = [*(field.name for field in dense), *encoded]
        # Row indexes differ between parts, so each run of pages that cover the same columns is fetched separately.
        runs = itertools.groupby(self._pages(wanted), lambda each: _served(each.page, names))
        parts = [self._fetch_alike(list(pages), served, dense, encoded, threads) for served, pages in runs]
        fetched = Rows.joined(parts)
        fetched.encoded |= {
            c: self._table.side_indexes(c.field, wanted, c.at_any_cost) for c in columns if isinstance(c, SideIndexOf)
        }
        return fetched if order is None else fetched.take(order)

    def _pages(self, wanted: NDArray[np.int64]) -> list[_PageRows]:
        table = self._table
        if not table.indexed_columns:
            return [_PageRows(0, None, wanted, wanted)]
        files = np.searchsorted(table.file_starts, wanted, "right") - 1
        numbers, in_page = np.divmod(wanted - table.file_starts[files], PAGE_ROWS)
        keys = list(zip(files.tolist(), numbers.tolist(), strict=True))
        firsts = [at for at, key in enumerate(keys) if not at or key != keys[at - 1]]
        pages = map_in_threads(lambda at: table.index_page(*keys[at]), firsts, self._request_threads)
        return [
            _PageRows(keys[start][0], page, wanted[start:stop], in_page[start:stop])
            for page, (start, stop) in zip(pages, itertools.pairwise([*firsts, len(keys)]), strict=True)
        ]

    @property
    def _request_threads(self) -> int:
        return STORE_THREADS if self._table.is_remote else 1

    def _fetch_alike(
        self,
        pages: list[_PageRows],
        served: tuple[tuple[str, ...], tuple[str, ...]],
        dense: Sequence[UnischemaField],
        encoded: Sequence[str],
        threads: int,
    ) -> Rows:
        large, copied = served
        rows = np.concatenate([each.rows for each in pages])
        cells: dict[str, Cells] = {name: self._large_cells(pages, rows, name) for name in large}
        cells |= {name: pa.concat_arrays([_copies(each, name) for each in pages]) for name in copied}
        other_dense = [field for field in dense if field.name not in cells]
        other_encoded = [name for name in encoded if name not in cells]
        has_others = other_dense or other_encoded
        found = self._from_groups(rows, other_dense, other_encoded, threads) if has_others else Rows(rows, {}, {})
        found.encoded |= {name: cells[name] for name in encoded if name in cells}
        try:
            found.decoded |= {f.name: f.decode_column(as_array(cells[f.name])) for f in dense if f.name in cells}
        except DataError as error:
            raise RowFault(rows.tolist(), error).located(self._table) from None
        return found

    def _large_cells(self, pages: list[_PageRows], rows: NDArray[np.int64], name: str) -> Cells:
        places = np.concatenate([each.page.places[name][each.in_page] for each in pages if each.page])
        files = [each.file for each in pages for _ in range(len(each.rows))]
        listed, views = places.tolist(), [memoryview(b"")] * len(rows)

        def fetch(request: _Request) -> None:
            data = memoryview(self._table.read_bytes(request.file, request.start, request.end))
            for at in request.cells:
                offset, size = listed[at][0] - request.start, listed[at][2]
                try:
                    views[at] = checked_cell(data[offset : offset + size], listed[at])
                except DataError as error:
                    raise RowFault([int(rows[at])], error.at(field=name)).located(self._table) from None

        map_in_threads(fetch, _requests(files, listed), self._request_threads)
        cells = LooseCells(views, places["length"].astype(np.int64), places["offset"] == 0)
        is_text = self._table.schema.fields[name].arrow_field.type == pa.string()
        return as_array(cells).view(pa.string()) if is_text else cells

    def _from_groups(
        self, rows: NDArray[np.int64], dense: Sequence[UnischemaField], encoded: Sequence[str], threads: int
    ) -> Rows:
        names = (*(field.name for field in dense), *encoded)

        def load(group: int) -> tuple[dict[str, pa.Array], int]:
            columns = self._table.read(group, names)
            return columns, sum(column.nbytes for column in columns.values())

        def read(group: int, _: Mapping[str, ColumnTarget]) -> dict[Column, pa.Array]:
            return dict(self._groups.get((group, names), lambda: load(group)).items())

        chosen = by_range(self._table.group_starts, rows)
        held = HeldRows(self._table, chosen, dense, encoded)
        map_in_threads(lambda number: held.load(number, read), range(len(chosen)), threads)
        return held.take(np.arange(len(rows)))


def _served(page: IndexPage | None, names: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Of the columns `names`: those whose cells the page locates, and those of which it holds a copy."""
    if page is None:
        return (), ()
    return tuple(name for name in names if name in page.places), tuple(name for name in names if name in page.copies)


def _copies(wanted: _PageRows, name: str) -> pa.Array:
    assert wanted.page is not None
    column, rows = wanted.page.copies[name], wanted.in_page
    return column.slice(int(rows[0]), 1) if len(rows) == 1 else take_rows(column, rows)


@dataclass(slots=True)
class _Request:
    file: int
    start: int
    end: int
    cells: list[int]


def _requests(files: list[int], places: list[Any]) -> Iterator[_Request]:
    """The ranges to fetch for cells in stored order."""
    last = None
    for at, (file, (offset, _, size, *_)) in enumerate(zip(files, places, strict=True)):
        if not offset:
            continue
        if last and last.file == file and offset <= last.end + _FREE_GAP and offset - last.start < _LARGEST_REQUEST:
            last.end = max(last.end, offset + size)
            last.cells.append(at)
            continue
        if last:
            yield last
        last = _Request(file, offset, offset + size, [at])
    if last:
        yield last
