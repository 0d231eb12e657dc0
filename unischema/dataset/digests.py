"""A 64-bit digest for each cell. Those of large cells are in the row index, so images needn't be read.

Purges store these digests, so how they are computed is part of the format.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from unischema.dataset.row_index import PAGE_ROWS
from unischema.dataset.table import Table
from unischema.schema import columns

Digests = NDArray[np.uint64]
_NULL = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class GroupDigests:
    """Of one row group."""

    rows: NDArray[np.int64]
    digests: dict[str, Digests]
    nulls: dict[str, NDArray[np.bool_]]


def group_digests(table: Table, group: int, names: Sequence[str]) -> GroupDigests:
    rows, digests, nulls = table.rows_of(group), {}, {}
    with table.naming(group):
        for name in names:
            if (places := _indexed_places(table, group, name)) is not None:
                digests[name], nulls[name] = places["checksum"], places["offset"] == 0
        unindexed = [name for name in names if name not in digests]
        for name, column in table.read(group, unindexed).items() if unindexed else ():
            digests[name], nulls[name] = cell_digests(column), columns.null_mask(column)
    return GroupDigests(rows, {name: np.where(nulls[name], _NULL, digests[name]) for name in names}, nulls)


def _indexed_places(table: Table, group: int, name: str) -> NDArray[Any] | None:
    if name not in table.indexed_columns:
        return None
    file, _ = table.locate(group)
    start, stop = (table.group_starts[group : group + 2] - table.file_starts[file]).tolist()
    pages = [table.index_page(file, number) for number in range(start // PAGE_ROWS, -(-stop // PAGE_ROWS))]
    places = [page.places[name] for page in pages if page and name in page.places]
    return np.concatenate(places)[start % PAGE_ROWS :][: stop - start] if len(places) == len(pages) else None


def cell_digests(column: pa.Array) -> Digests:
    if (words := _as_words(column)) is not None:
        digests = mix_in_place(words)
    else:
        cells = (xxhash.xxh3_64_intdigest(cell or b"") for cell in contents(column))
        digests = np.fromiter(cells, np.uint64, len(column))
    return np.where(columns.null_mask(column), _NULL, digests)


def combined(digests: Iterable[Digests]) -> Digests:
    """One digest a row, from those of its cells in one or more columns. The columns' order counts."""
    return functools.reduce(lambda so_far, column: mix_in_place(so_far + np.uint64(1)) ^ column, digests)


def mix_in_place(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's last step: it spreads every bit over the word, and maps no two words to one."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    words ^= words >> np.uint64(31)
    return words


def splitmix(states: np.uint64 | NDArray[np.uint64], steps: NDArray[Any]) -> NDArray[np.uint64]:
    """SplitMix64's output some steps on from a state. It also decides the order that `shuffle_seed` writes."""
    mixed: NDArray[np.uint64] = steps.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed += states
    return mix_in_place(mixed)


def _as_words(column: pa.Array) -> Digests | None:
    """A copy of the numbers in 64 bits, so that their dtype's width doesn't matter. All NaNs agree, as do ±0."""
    kind = column.type
    if pa.types.is_floating(kind):
        with np.errstate(invalid="ignore"):
            values = columns.to_numpy(column).astype(np.float64) + 0.0
        return np.where(np.isnan(values), np.nan, values).view(np.uint64)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return columns.to_numpy(column).astype(np.int64).view(np.uint64)
    return None


def contents(column: pa.Array) -> Sequence[bytes | memoryview | None]:
    """For each cell, bytes that are equal only for equal cells; None for a null."""
    kind = column.type
    if kind in (pa.binary(), pa.string(), pa.large_binary()):
        return columns.binary_cells(column)
    if (words := _as_words(column)) is not None:
        bounds = np.arange(len(column) + 1)
    elif pa.types.is_list(kind) and (words := _as_words(column.values)) is not None:
        bounds, words = columns.offsets(column), np.where(columns.null_mask(column.values), _NULL, words)
    else:
        return [None if value is None else ascii(value).encode() for value in column.to_pylist()]
    cells = zip(bounds[:-1].tolist(), bounds[1:].tolist(), columns.null_mask(column).tolist(), strict=True)
    return [None if null else words[start:stop].tobytes() for start, stop, null in cells]
