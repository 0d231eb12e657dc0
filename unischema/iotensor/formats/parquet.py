"""Parquet: a slice reads the row groups that hold it and, of a large flat column, only the pages."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from unischema.dataset.folder import PART_NAME
from unischema.dataset.parquet.file import VERIFY_PAGES
from unischema.errors import DataError
from unischema.formats.parquet_table import ParquetFiles
from unischema.iotensor.arrow_columns import table_of
from unischema.iotensor.column import FileContents, at_most, chunks_of
from unischema.iotensor.formats.parquet_pages import Pages
from unischema.iotensor.source import ByteSource
from unischema.storage import urls

_BUFFER_BYTES = 1 << 16
_BATCH_BYTES = 1 << 20
_SMALL_CHUNK_BYTES = 1 << 20


def open_parquet(source: ByteSource) -> FileContents:
    verify = _verifier(source)
    with source.faults("Parquet"):
        file = pq.ParquetFile(source.stream())
        metadata, schema = file.metadata, file.schema_arrow
        groups = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
        starts = [0, *itertools.accumulate(groups)]
        firsts = [0, *itertools.accumulate(_leaf_count(field.type) for field in schema)]
    fields = [_Field(source, metadata, range(*leaves)) for leaves in itertools.pairwise(firsts)]

    names = schema.names

    def read(position: int, start: int, stop: int) -> list[Any]:
        with source.faults("Parquet", names[position]):
            parts = list(chunks_of(starts, start, stop))
            for group, _, _ in parts:
                verify(names[position], group)
            return [piece for part in parts for piece in fields[position].read(*part)]

    return table_of(source, schema, lambda limit: at_most(starts[-1], limit), read)


def _verifier(source: ByteSource) -> Callable[[str, int], None]:
    """A function that checks a column chunk's checksum once. It does nothing unless the file is a dataset's part."""
    url = source.ref.url
    if source.ref.member is not None or not PART_NAME.fullmatch(urls.basename(url)):
        return lambda name, group: None
    footer = ParquetFiles(url, source.storage, [source.storage.stat(url)]).footer(0)

    @functools.cache
    def verify(name: str, group: int) -> None:
        try:
            footer.verify_chunk(name, group, memoryview(source.read(*footer.chunk_range(name, group))))
        except DataError as error:
            raise error.at(source=source.name) from None

    return verify


def _leaf_count(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaf_count(kind.field(child).type) for child in range(kind.num_fields)) or 1


class _Field:
    """Reads one top-level field. It keeps its last batch, so that neighbouring rows cost nothing."""

    def __init__(self, source: ByteSource, metadata: Any, leaves: range) -> None:
        self._source = source
        self._metadata = metadata
        self._leaves = leaves
        self._pages: dict[int, Pages] = {}
        self._group = -1
        self._first = 0
        self._batch: Any = ()
        self._following: Iterator[Any] | None = None

    def read(self, group: int, start: int, stop: int) -> Iterator[Any]:
        while start < stop:
            if group != self._group or not self._first <= start < self._first + len(self._batch):
                self._load(group, start, stop)
            piece = self._batch.slice(start - self._first, stop - start)
            yield piece
            start += len(piece)

    def _load(self, group: int, start: int, stop: int) -> None:
        resumable = group == self._group and start >= self._first and self._following is not None
        self._group = -1  # invalidates the cached batch, in case loading fails
        row_group = self._metadata.row_group(group)
        chunks = [row_group.column(leaf) for leaf in self._leaves]
        is_flat = len(chunks) == 1 and not self._metadata.schema.column(self._leaves[0]).max_repetition_level
        if is_flat and chunks[0].total_compressed_size > _SMALL_CHUNK_BYTES:
            if group not in self._pages:
                self._pages[group] = Pages(self._source, chunks[0])
            rows, stream = self._pages[group].holding(start, stop)
            self._first, self._following = rows.start, None
            self._batch = next(self._batches(stream, group, len(rows)), ())
        else:
            if not resumable:
                row_bytes = sum(chunk.total_uncompressed_size for chunk in chunks) // row_group.num_rows
                rows_a_batch = max(1, _BATCH_BYTES // max(8, row_bytes))
                self._first, self._batch = 0, ()
                self._following = self._batches(self._source.stream(), group, rows_a_batch)
            for batch in self._following or ():
                self._first, self._batch = self._first + len(self._batch), batch
                if start < self._first + len(batch):
                    break
        if not self._first <= start < self._first + len(self._batch):
            raise ValueError(f"row group {group} holds fewer rows than its footer says")
        self._group = group

    def _batches(self, stream: Any, group: int, rows: int) -> Iterator[Any]:
        file = pq.ParquetFile(
            stream, metadata=self._metadata, buffer_size=_BUFFER_BYTES, pre_buffer=False, **VERIFY_PAGES
        )
        for batch in batches_by_position(file, group, self._leaves, rows):
            batch.validate(full=True)
            yield batch.column(0)


def batches_by_position(file: pq.ParquetFile, group: int, leaves: range, rows: int) -> Iterator[pa.RecordBatch]:
    """Uses pyarrow's undocumented `reader`: its public calls choose columns by name, and take a dot for nesting."""
    yield from file.reader.iter_batches(rows, [group], list(leaves), use_threads=False)
