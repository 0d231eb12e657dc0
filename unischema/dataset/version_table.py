"""One version of a dataset of ours, as a table."""

from __future__ import annotations

import functools
import math
import operator
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from unischema.dataset.column_files import ColumnFiles
from unischema.dataset.folder import DatasetFolder
from unischema.dataset.ledger.reading import Ledger
from unischema.dataset.ledger.source_names import SourceNames
from unischema.dataset.metadata.blocks import Block
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.metadata.parts import Part
from unischema.dataset.metadata.provenance import UNKNOWN_SOURCE, RowSources
from unischema.dataset.parquet.file import Footer, Footers, read_fields, verify_footer
from unischema.dataset.parquet.targets import ColumnTarget
from unischema.dataset.recent import Recent
from unischema.dataset.row_index import PAGE_ROWS, IndexPage
from unischema.dataset.side_indexes import SideIndexReader
from unischema.dataset.statistics import group_statistics
from unischema.dataset.table import Statistics, Table, TableFile, by_range
from unischema.errors import AccessDeniedError, CorruptDatasetError, UsageError
from unischema.schema import recycling

T = TypeVar("T")
Data = TypeVar("Data", bound=bytes | memoryview)

_INDEXES_AT_ONCE = 256
_TRUSTED_GROUP_BYTES = 128 << 20
_ROW_BOOKKEEPING = 32
_KEPT_INDEX_BYTES = 64 << 20
_ENTRY_BYTES = 2 << 10
"""About what the Python objects of a kept page take."""


class VersionTable(Table):
    def __init__(self, folder: DatasetFolder, manifest: Manifest) -> None:
        files = [_table_file(folder, part) for part in manifest.parts]
        super().__init__(folder.url, folder.storage, manifest.schema, files, manifest.dataset_id)
        self.folder = folder
        self.manifest = manifest
        self.version = manifest.version
        self.classes = {name: classes.names_by_id for name, classes in manifest.classes.items()}
        self.follows = manifest.follows
        self.extensions = manifest.extensions
        self._footers, self._column_files = Footers(), ColumnFiles()
        self._sources: Recent[RowSources] = Recent(_KEPT_INDEX_BYTES)
        self._source_names: Recent[SourceNames] = Recent(_KEPT_INDEX_BYTES)
        self._index_pages: Recent[IndexPage | None] = Recent(_KEPT_INDEX_BYTES)
        self._index_directories: Recent[list[Block]] = Recent(_KEPT_INDEX_BYTES)
        indexed = Counter[str]()
        for part in manifest.parts:
            for name in part.row_index.columns if part.row_index else ():
                indexed[name] += part.total_size
        self.indexed_columns = {name: manifest.size - size for name, size in indexed.items()}
        self.side_indexed = {each.column for part in manifest.parts for each in part.side_indexes}
        self._side_indexes = SideIndexReader(folder, manifest.parts, self.is_remote)
        self._check_largest_group()

    def read_group(self, file: int, group: int, names: Sequence[str]) -> dict[str, pa.Array]:
        return self._read_fields(file, group, names, {})

    def read_into(self, group: int, names: Sequence[str], targets: Mapping[str, ColumnTarget]) -> dict[str, pa.Array]:
        # Only in our own files is each column sure to be compressed alike in all row groups.
        return self._read_fields(*self.locate(group), names, targets if self.manifest.layout == "native" else {})

    def _read_fields(
        self, file: int, group: int, names: Sequence[str], targets: Mapping[str, ColumnTarget]
    ) -> dict[str, pa.Array]:
        part, detached = self.manifest.parts[file], self.manifest.detached
        found: dict[str, pa.Array] = {}
        if fields := [self.schema.fields[name] for name in names if name not in detached]:
            read = functools.partial(self.read_range, part)
            found = read_fields(read, self.footer(file), group, fields, part.partition, targets)
        for name in (name for name in names if name in detached):
            field = self.schema.fields[name]
            found[name] = self._column_files.read(part, group, field, self.read_range, self.footer_of)
        return {name: found[name] for name in names if name in found}

    def side_indexes(self, name: str, rows: NDArray[np.int64], at_any_cost: bool = False) -> pa.Array:
        in_files = by_range(self.file_starts, rows)
        return pa.concat_arrays([self._side_indexes.read(file, name, some, at_any_cost) for file, some in in_files])

    def statistics(self, names: Sequence[str]) -> Iterator[Mapping[str, Statistics]]:
        fields = [self.schema.fields[name] for name in names]
        for first in range(0, len(self.files), _INDEXES_AT_ONCE):
            parts = self.manifest.parts[first : first + _INDEXES_AT_ONCE]
            for part, index in zip(parts, self.folder.column_indexes(parts), strict=True):
                yield from group_statistics(index, part.rows, fields, part.partition)

    def source_numbers(self, group: int) -> NDArray[np.int64]:
        return self.source_numbers_of(self.rows_of(group))

    def source_numbers_of(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        files, numbers = np.searchsorted(self.file_starts, rows, "right") - 1, np.empty(len(rows), np.int64)
        for file in np.unique(files).tolist():
            sources = self._sources.get(file, functools.partial(self._load_sources, file))
            numbers[files == file] = sources.at(rows[files == file] - self.file_starts[file])
        return numbers

    def source_urls(self, rows: NDArray[np.int64]) -> list[str]:
        numbers = self.source_numbers_of(rows)
        if not numbers.all():
            raise self._unrecorded(int(rows[numbers == UNKNOWN_SOURCE][0]))
        names = self._unless_ended(lambda: self._source_names.get("all", self._load_source_names).of(numbers))
        if None in names:
            raise CorruptDatasetError(
                f"the ledger lacks the source of row {rows[names.index(None)]:,}. Leave __source__ out.",
                source=str(self),
            )
        return cast(list[str], names)

    def check_sources_recorded(self, groups: NDArray[np.int64]) -> None:
        firsts = self.group_starts[groups]
        files = np.searchsorted(self.file_starts, firsts, "right") - 1
        lacking = np.array([part.sources is None for part in self.manifest.parts], np.bool_)[files]
        if lacking.any():
            raise self._unrecorded(int(firsts[lacking][0]))

    def _unrecorded(self, row: int) -> UsageError:
        cause = "was first written in format 1" if self.manifest.layout == "native" else "is in an adopted part"
        return UsageError(
            f"Row {row:,} of {self} {cause}, which has no record of where rows came from. "
            "Leave __source__ out, or write the dataset again from its sources."
        )

    def _load_source_names(self) -> tuple[SourceNames, int]:
        return SourceNames(Ledger.of(self.folder, self.manifest)), 0

    def _load_sources(self, file: int) -> tuple[RowSources, int]:
        sources = self._unless_ended(lambda: self.folder.row_sources(self.manifest.parts[file]))
        return sources, 3 * sources.numbers.nbytes

    def index_page(self, file: int, number: int) -> IndexPage | None:
        return self._index_pages.get((file, number), lambda: self._load_index_page(file, number))

    def _load_index_page(self, file: int, number: int) -> tuple[IndexPage | None, int]:
        part = self.manifest.parts[file]
        if (index := part.row_index) is None:
            return None, _ENTRY_BYTES
        rows = min(PAGE_ROWS, sum(part.rows) - number * PAGE_ROWS)
        try:
            pages = self._index_directories.get(file, lambda: (self.folder.index_pages(part), index.directory.size * 5))
            parse = functools.partial(IndexPage.from_bytes, large=index.columns, rows=rows)
            return self.folder.parse_blocks([pages[number]], [parse])[0], pages[number].size + _ENTRY_BYTES
        except CorruptDatasetError as error:
            self.at_part(part, self.storage.stat)  # if the part is missing too, report that instead
            warnings.warn(f"{error} Meanwhile whole row groups are read, which is slower.", stacklevel=1)
            return None, _ENTRY_BYTES

    def read_bytes(self, file: int, start: int, end: int) -> bytes:
        return self.at_part(
            self.manifest.parts[file], lambda url: _whole(self.storage.read(url, start, end), end - start)
        )

    def read_range(self, part: Part, start: int, end: int) -> bytes | memoryview:
        return self.at_part(part, lambda url: _whole(self.storage.read_range(url, start, end, _allocate), end - start))

    def at_part(self, part: Part, action: Callable[[str], T]) -> T:
        return self._unless_ended(lambda: self.folder.at_part(part, action))

    def _unless_ended(self, read: Callable[[], T]) -> T:
        """Call `read`. If it fails because a purge ended this version, report the purge instead of corruption."""
        try:
            return read()
        except (CorruptDatasetError, AccessDeniedError):
            self.folder.check_not_ended(self.manifest.version)
            raise

    def footer(self, file: int) -> Footer:
        return self.footer_of(self.manifest.parts[file])

    def footer_of(self, part: Part) -> Footer:
        """The footer of a part or of a column file."""
        return self._footers.get(part.path, lambda _: self._fetch_footer(part))

    def _fetch_footer(self, part: Part) -> Footer:
        (index,) = self._unless_ended(lambda: self.folder.part_indexes([part]))
        footer = bytes(self.read_range(part, part.size - part.footer_size, part.size))
        verify_footer(footer, index)
        metadata = pq.read_metadata(pa.BufferReader(footer))
        ends = (
            offset + size
            for each in index.columns.values()
            for offset, size in zip(each.offsets, each.sizes, strict=True)
        )
        rows = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        if rows != part.rows or max(ends, default=0) > part.size:
            raise CorruptDatasetError(
                f"its {sum(rows):,} rows in {len(rows):,} row groups aren't what the manifest says of it. "
                "Restore the manifest from a copy, or read an earlier version."
            )
        return Footer(metadata, index.columns, part.size, footer)

    def _check_largest_group(self) -> None:
        """Check a huge row count in the manifest against the part's footer, before memory is allocated for it."""
        values = sum(math.prod(field.fixed_shape) for field in self.schema.fields.values() if field.is_fixed_shape)
        group = int(self.group_rows.argmax()) if len(self.group_rows) else None
        if group is not None and int(self.group_rows[group]) * (values + _ROW_BOOKKEEPING) > _TRUSTED_GROUP_BYTES:
            with self.naming(group):
                self.footer(self.locate(group)[0])


def _table_file(folder: DatasetFolder, part: Part) -> TableFile:
    key, sizes = f"{part.checksum}:{part.size}:{part.partition}", part.bytes
    for name, file in sorted(part.column_files.items()):
        key, sizes = f"{key}:{name}:{file.checksum}", list(map(operator.add, sizes, file.bytes))
    return TableFile(folder.path(part.path), key, part.rows, sizes)


def _whole(data: Data, size: int) -> Data:
    if len(data) < size:
        raise CorruptDatasetError("the file is cut short, so it fails its checksum. Restore it from a copy.")
    return data


def _allocate(size: int) -> memoryview:
    return recycling.allocate(size).data
