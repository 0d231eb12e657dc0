"""Reading chosen columns of one Parquet row group, with as few bytes and requests as will do."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from unischema.dataset.checksums import checksum
from unischema.dataset.metadata.part_index import ColumnIndex, PartIndex
from unischema.dataset.parquet.conforming import conform, constant_column, flatten
from unischema.dataset.parquet.targets import ColumnTarget, Leaf, fill, leaves_of
from unischema.dataset.recent import Recent
from unischema.errors import CorruptDatasetError, DataError
from unischema.schema import UnischemaField

_KEPT_FOOTER_BYTES = 8 << 20
_REQUESTS_A_GROUP = 4
_FREE_GAP = 256
_LARGEST_GAP = 1 << 20
VERIFY_PAGES = {"page_checksum_verification": True} if int(pa.__version__.partition(".")[0]) >= 15 else {}
"""The option that makes pyarrow verify the page checksums that other writers may have stored."""

K = TypeVar("K")
ReadRange = Callable[[int, int], bytes | memoryview]


@dataclass(frozen=True)
class Footer:
    metadata: pq.FileMetaData
    columns: Mapping[str, ColumnIndex]
    file_size: int
    content: bytes
    """As it is stored: the metadata, its length and the magic number."""

    @functools.cached_property
    def leaves(self) -> dict[str, Leaf]:
        return leaves_of(self.metadata)

    def chunk_range(self, name: str, group: int) -> tuple[int, int]:
        index = self.columns[name]
        return index.offsets[group], index.offsets[group] + index.sizes[group]

    def verify_chunk(self, name: str, group: int, chunk: memoryview) -> None:
        index = self.columns[name]
        if len(chunk) < index.sizes[group]:
            raise CorruptDatasetError("the file is cut short. Restore it from a copy.", field=name)
        if index.checksums and checksum(chunk) != index.checksums[group]:
            raise CorruptDatasetError(
                "its bytes don't match their checksum. Restore it from a copy, or write the dataset again.",
                field=name,
            )


def verify_footer(content: bytes, index: PartIndex, source: str | None = None) -> None:
    if checksum(content) != index.footer_checksum:
        raise CorruptDatasetError(
            "its footer doesn't match its checksum, so the file is damaged, cut short or replaced. "
            "Restore it from a copy, or write the dataset again.",
            source=source,
        )


class Footers:
    """A cache of the most recently used Parquet footers."""

    def __init__(self) -> None:
        self._recent: Recent[Footer] = Recent(_KEPT_FOOTER_BYTES)

    def get(self, file: K, fetch: Callable[[K], Footer]) -> Footer:
        return self._recent.get(file, lambda: (footer := fetch(file), footer.metadata.serialized_size))


def open_parquet(source: Any, metadata: pq.FileMetaData | None = None, **options: Any) -> pq.ParquetFile:
    # In nanoseconds, Spark's INT96 timestamps would wrap round outside the years 1677 to 2262.
    return pq.ParquetFile(source, metadata=metadata, pre_buffer=False, coerce_int96_timestamp_unit="us", **options)


def read_fields(
    read_range: ReadRange,
    footer: Footer,
    group: int,
    fields: Sequence[UnischemaField],
    partition: Mapping[str, str | None],
    targets: Mapping[str, ColumnTarget] | None = None,
) -> dict[str, pa.Array]:
    """The columns of some fields. Those that were decoded straight into their `targets` are left out.

    A field that the file lacks takes its partition's value, or else nulls.
    """
    stored = list(dict.fromkeys(filter(None, (stored_name(field.name, footer.columns) for field in fields))))
    file, chunks = _fetch(read_range, footer, group, stored)
    filled = fill(targets, footer.leaves, chunks) if targets else set()
    rest = [name for name in stored if name not in filled]
    found = _parse(file, footer, group, rest) if rest else {}
    return {
        field.name: conform(found[field.name], field)
        if field.name in found
        else constant_column(partition.get(field.name), field, footer.metadata.row_group(group).num_rows)
        for field in fields
        if field.name not in filled
    }


def stored_name(name: str, columns: Mapping[str, ColumnIndex]) -> str | None:
    """The top-level column that holds a field: its namesake, or the struct that it is a member of."""
    while name and name not in columns:
        name = name.rpartition(".")[0]
    return name or None


def _fetch(
    read_range: ReadRange, footer: Footer, group: int, names: list[str]
) -> tuple[_FetchedRanges, dict[str, memoryview]]:
    """Fetch and verify some columns' chunks. Returns a file object for pyarrow, and the chunks by column name."""
    ranges = [footer.chunk_range(name, group) for name in names]
    file = _FetchedRanges({start: read_range(start, end) for start, end in _requests(ranges)}, footer.file_size)
    chunks = {name: file.view(start, end) for name, (start, end) in zip(names, ranges, strict=True)}
    for name, chunk in chunks.items():
        footer.verify_chunk(name, group, chunk)
    return file, chunks


def _parse(file: _FetchedRanges, footer: Footer, group: int, names: list[str]) -> dict[str, pa.ChunkedArray]:
    options = {} if footer.columns[names[0]].checksums else VERIFY_PAGES
    try:
        parquet = open_parquet(pa.PythonFile(file, "r"), footer.metadata, **options)
        table = parquet.read_row_group(group, names, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        cause = str(error).strip()
        raise DataError(f"it can't be read as Parquet ({cause!r}). Restore the file from a copy.") from None
    promised = footer.metadata.row_group(group).num_rows
    if table.num_rows != promised:
        raise DataError(f"it has {table.num_rows} rows, not {promised}. Restore the file from a copy.")
    return flatten(table)


def _requests(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Join ranges across tiny gaps, and across the smallest of the others while there are many."""
    ranges = sorted(ranges)
    gaps = {at: ranges[at][0] - ranges[at - 1][1] for at in range(1, len(ranges))}
    widest = set(sorted(gaps, key=lambda at: -gaps[at])[: _REQUESTS_A_GROUP - 1])
    requests = ranges[:1]
    for at, gap in gaps.items():
        if gap > (_FREE_GAP if at in widest else _LARGEST_GAP):
            requests.append(ranges[at])
        else:
            requests[-1] = (requests[-1][0], max(requests[-1][1], ranges[at][1]))
    return requests


class _FetchedRanges:
    """Stands in for a file of which only some ranges are at hand."""

    closed = False

    def __init__(self, contents: dict[int, bytes | memoryview], size: int) -> None:
        self._contents = contents
        self._starts = sorted(contents)
        self._size = size
        self._position = 0

    def view(self, start: int, end: int) -> memoryview:
        first = self._starts[max(bisect.bisect_right(self._starts, start) - 1, 0)]
        return memoryview(self._contents[first])[start - first : end - first]

    def read(self, size: int) -> bytes | memoryview:
        data = self.view(self._position, self._position + size)
        self._position += size
        # Arrow reads a little past each chunk in the files of early parquet-mr releases.
        return data if len(data) == size else bytes(data).ljust(size, b"\0")

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self.closed = True
