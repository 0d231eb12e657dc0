"""Reading the digests, or the cells, of many rows."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.digests import GroupDigests, group_digests
from unischema.dataset.table import Table
from unischema.read.decode.cells import as_array
from unischema.read.fetch.cache import fetch_threads
from unischema.read.fetch.rows import RowFetcher
from unischema.threads import map_ahead

_FETCH_BYTES = 32 << 20
_FETCH_ROWS = 1 << 16


def scan_digests(table: Table, ascending: NDArray[np.int64], names: Sequence[str]) -> Iterator[GroupDigests]:
    """The digests of each row group that holds any of the rows `ascending`."""
    threads = fetch_threads(table)
    groups = np.flatnonzero(np.diff(np.searchsorted(ascending, table.group_starts))).tolist()
    with closing(map_ahead(lambda group: group_digests(table, group, names), groups, threads, 2 * threads)) as found:
        yield from found


def fetch_cells(table: Table, name: str, rows: NDArray[np.int64]) -> Iterator[pa.Array]:
    """Yields one field's stored cells for some rows, a few megabytes at a time."""
    row_bytes = int((table.group_bytes // np.maximum(table.group_rows, 1)).max(initial=0)) + 1
    step, fetcher = min(_FETCH_BYTES // row_bytes + 1, _FETCH_ROWS), RowFetcher(table)
    for start in range(0, len(rows), step):
        yield as_array(fetcher.fetch(rows[start : start + step], [], [name]).encoded[name])
