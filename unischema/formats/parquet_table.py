"""Parquet files without a manifest of ours: plain, Hive-partitioned, or Petastorm's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import unquote

import pyarrow as pa

from unischema.dataset.checksums import checksum
from unischema.dataset.folder import PART_NAME, DatasetFolder
from unischema.dataset.metadata.part_index import index_columns
from unischema.dataset.metadata.parts import Part
from unischema.dataset.parquet.file import Footer, Footers, open_parquet, read_fields, verify_footer
from unischema.dataset.statistics import group_statistics
from unischema.dataset.table import Statistics, Table, TableFile
from unischema.errors import DataError, UsageError
from unischema.formats.arrow_schema import infer_schema
from unischema.schema import Unischema
from unischema.storage import Storage, urls
from unischema.storage.backends.base import FileInfo, check_unchanged
from unischema.threads import STORE_THREADS, map_ahead

MAGIC = b"PAR1"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_FOOTER_GUESS = 1 << 14


class ParquetFiles(Table):
    """Plain Parquet files. Opening reads every footer, from which and `key=value` folders a schema is inferred."""

    def __init__(self, url: str, storage: Storage, files: Sequence[FileInfo], schema: Unischema | None = None) -> None:
        self.storage = storage
        self.infos = list(files)
        paths = [urls.redact(urls.relative(file.url, url)) for file in files]
        self.partitions = [partition_of(path) for path in paths]
        self._parts = _dataset_parts(storage, {file.url for file in files})
        self._footers = Footers()
        self._footer_checksums: dict[int, str] = {}
        described, distinct = [], dict[str, pa.Schema]()
        threads = STORE_THREADS if storage.backend(files[0].url).remote else 1
        for file, stored in map_ahead(self._describe, range(len(files)), threads, ahead=len(files)):
            described.append(file)
            if not any(stored.equals(known) for known in distinct.values()):
                distinct[urls.redact(file.url)] = stored
        if schema is None:
            schema, self.unreadable = infer_schema(urls.basename(url), distinct, self.partitions)
        # The fingerprint uses only relative names, so that a copy of the folder counts as the same table.
        contents = [
            (urls.basename(path), self.partitions[number], files[number].size, self._footer_checksums[number])
            for number, path in enumerate(paths)
        ]
        super().__init__(url, storage, schema, described, checksum(repr(contents).encode()))

    def read_group(self, file: int, group: int, names: Sequence[str]) -> dict[str, pa.Array]:
        info = self.infos[file]
        try:
            return read_fields(
                lambda start, end: self.storage.read(info.url, start, end),
                self.footer(file),
                group,
                [self.schema.fields[name] for name in names],
                self.partitions[file],
            )
        finally:  # plain Parquet has no checksums, so check that the file wasn't replaced since its footer was read
            check_unchanged(info, self.storage.stat(info.url))

    def statistics(self, names: Sequence[str]) -> Iterator[Mapping[str, Statistics]]:
        fields = [self.schema.fields[name] for name in names]
        for number, file in enumerate(self.files):
            yield from group_statistics(self.footer(number).columns, file.rows, fields, self.partitions[number])

    def _describe(self, number: int) -> tuple[TableFile, pa.Schema]:
        info, footer = self.infos[number], self.footer(number)
        groups = range(footer.metadata.num_row_groups)
        key = (urls.redact(info.url), info.size, info.etag or info.mtime, self._footer_checksums[number])
        file = TableFile(
            info.url,
            repr(key),
            [footer.metadata.row_group(group).num_rows for group in groups],
            [sum(column.sizes[group] for column in footer.columns.values()) for group in groups],
        )
        return file, open_parquet(pa.BufferReader(b""), footer.metadata).schema_arrow

    def footer(self, file: int) -> Footer:
        return self._footers.get(file, self._fetch_footer)

    def _fetch_footer(self, number: int) -> Footer:
        info = self.infos[number]
        source = urls.redact(info.url)
        if info.size < 0:
            raise DataError(
                "Parquet is read from its end, but the store doesn't tell this file's size. Store it without a "
                "Content-Encoding, or copy it elsewhere.",
                source=source,
            )
        tail = self.storage.read(info.url, max(info.size - _FOOTER_GUESS, 0), info.size)
        size = int.from_bytes(tail[-8:-4], "little") + 8
        if not tail.endswith(MAGIC) or size + len(MAGIC) > info.size:
            cause = "is encrypted" if tail.endswith(b"PARE") else "isn't Parquet, or is cut short"
            raise DataError(f"this file {cause}. Replace it, or move it away.", source=source)
        if size > len(tail):
            tail = self.storage.read(info.url, info.size - size, info.size - len(tail)) + tail
        found = checksum(tail[-size:])
        if self._footer_checksums.setdefault(number, found) != found:
            raise DataError("this file changed after it was opened. Open it again.", source=source)
        index = None
        if info.url in self._parts:
            (index,) = DatasetFolder(urls.parent(info.url), self.storage).part_indexes([self._parts[info.url]])
            verify_footer(tail[-size:], index, source)
        try:
            metadata = open_parquet(pa.BufferReader(MAGIC + tail[-size:])).metadata
            return Footer(metadata, index.columns if index else index_columns(metadata), info.size, tail[-size:])
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            cause = str(error).strip()
            raise DataError(f"its Parquet footer is damaged ({cause!r}). Replace it.", source=source) from None


def _dataset_parts(storage: Storage, files: set[str]) -> dict[str, Part]:
    """The files that are parts of a unischema dataset, keyed by URL, so that reading can verify their checksums."""
    parts: dict[str, Part] = {}
    for url in {urls.parent(file) for file in files if PART_NAME.fullmatch(urls.basename(file))}:
        folder = DatasetFolder(url, storage)
        with contextlib.suppress(DataError, UsageError):  # parts must stay readable when the manifest is not
            if (latest := folder.latest()) and latest.layout == "native":
                parts |= {path: part for part in latest.parts if (path := folder.path(part.path)) in files}
    return parts


def partition_of(path: str) -> dict[str, str | None]:
    """The values that a path's `key=value` folders stand for."""
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, mark, value in pairs if key and mark}
