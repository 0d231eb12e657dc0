"""A table's files as a read-only pyarrow file system. Each read finds its part wherever that has moved."""

import bisect
import functools
import io
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import pyarrow as pa
import pyarrow.fs

from unischema.dataset.parquet.file import Footer
from unischema.dataset.recent import Recent
from unischema.errors import DataError, UsageError
from unischema.formats.parquet_table import ParquetFiles
from unischema.read.views.exiting import scans
from unischema.read.views.joined_parts import JoinedParts
from unischema.read.views.nan_bounds import with_nan_bounds
from unischema.storage import urls
from unischema.storage.backends.base import check_unchanged

_PADDING = 64 << 10
"""Arrow looks for the footer in this much of a file's end. Zeros there spare fetching chunks that it may not need."""
_KEPT_CHUNK_BYTES = 64 << 20


class _Chunk(NamedTuple):
    start: int
    end: int
    column: str
    group: int


class PartFiles(pyarrow.fs.FileSystemHandler):  # type: ignore[misc]
    def __init__(self, table: JoinedParts | ParquetFiles, sizes: Sequence[int]) -> None:
        self._table, self._sizes = table, [size + _PADDING for size in sizes]
        # They aren't the files' own URLs, or an engine might open those itself.
        self.paths = [f"{number}/{urls.basename(urls.redact(file.url))}" for number, file in enumerate(table.files)]
        self._numbers = {path: number for number, path in enumerate(self.paths)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PartFiles) and other._table.files == self._table.files

    def get_type_name(self) -> str:
        return "unischema"

    def normalize_path(self, path: str) -> str:
        return path

    def get_file_info(self, paths: Sequence[str]) -> list[pyarrow.fs.FileInfo]:
        return [
            pyarrow.fs.FileInfo(path, pyarrow.fs.FileType.File, size=self._sizes[self._numbers[path]])
            if path in self._numbers
            else pyarrow.fs.FileInfo(path, pyarrow.fs.FileType.NotFound)
            for path in paths
        ]

    def get_file_info_selector(self, selector: pyarrow.fs.FileSelector) -> list[pyarrow.fs.FileInfo]:
        folder = f"{selector.base_dir.strip('/')}/".lstrip("/")
        return self.get_file_info([path for path in self.paths if path.startswith(folder)])

    def open_input_file(self, path: str) -> pa.NativeFile:
        if path not in self._numbers:
            raise FileNotFoundError(path)
        with scans.get().call():
            file = _PartFile(self._table, self._numbers[path], self._sizes[self._numbers[path]])
            scans.get().track(file)
            return pa.PythonFile(file, "r")

    open_input_stream = open_input_file

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise UsageError(f"This view of {self._table} can only be read. unischema.maintain has the edits.")

    create_dir = delete_dir = delete_dir_contents = delete_root_dir_contents = delete_file = _refuse
    move = copy_file = open_output_stream = open_append_stream = _refuse


class _PartFile(io.RawIOBase):
    """A file's column chunks where they lie, then zeros, and then its footer. All that is read has been verified."""

    def __init__(self, table: JoinedParts | ParquetFiles, file: int, size: int) -> None:
        self._table, self._file, self._size = table, file, size
        self._position = 0
        self._name = urls.redact(table.files[file].url)
        self._fetched_footer: Footer | None = None
        self._partly_read: Recent[bytes] = Recent(_KEPT_CHUNK_BYTES)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, end = self._position, self._size if size < 0 else min(self._position + size, self._size)
        with scans.get().call():
            footer_start = self._size - len(self._footer.content)
            data = self._read_chunks(start, min(end, footer_start - _PADDING))
            data = data.ljust(min(end, footer_start) - start, b"\0")
            if end > footer_start:
                data += self._footer_content[max(start - footer_start, 0) : end - footer_start]
        self._position += len(data)
        return data

    @property
    def _footer(self) -> Footer:
        """Not fetched on opening, because Arrow opens files one at a time and reads them in parallel."""
        try:
            self._fetched_footer = self._fetched_footer or self._table.footer(self._file)
        except DataError as error:
            raise error.at(source=self._name) from None
        return self._fetched_footer

    @functools.cached_property
    def _chunks(self) -> list[_Chunk]:
        footer = self._footer
        places = itertools.product(footer.columns, range(footer.metadata.num_row_groups))
        return sorted(_Chunk(*footer.chunk_range(name, group), name, group) for name, group in places)

    @functools.cached_property
    def _footer_content(self) -> bytes:
        has_floats = any(column.physical_type in ("FLOAT", "DOUBLE") for column in self._footer.metadata.schema)
        return with_nan_bounds(self._footer.content) if has_floats else self._footer.content

    def _read_chunks(self, start: int, end: int) -> bytes:
        """Only a whole chunk can be verified, so a range that ends inside one is widened and kept for the next read."""
        if start >= end:
            return b""
        first = bisect.bisect_right(self._chunks, start, key=lambda chunk: chunk.end)
        chunks = self._chunks[first : bisect.bisect_left(self._chunks, end, key=lambda chunk: chunk.start)]
        low, high = (min(start, chunks[0].start), max(end, chunks[-1].end)) if chunks else (start, end)
        if (low, high) == (start, end):
            return self._fetch(start, end, chunks)
        data = self._partly_read.get((low, high), lambda: (self._fetch(low, high, chunks), high - low))
        return data[start - low : end - low]

    def _fetch(self, start: int, end: int, chunks: Sequence[_Chunk]) -> bytes:
        table = self._table
        data = table.read_bytes(self._file, start, end)
        if isinstance(table, ParquetFiles):  # unlike a part, such a file can be replaced
            check_unchanged(table.infos[self._file], table.storage.stat(table.infos[self._file].url))
        for chunk in chunks:
            try:
                content = memoryview(data)[chunk.start - start : chunk.end - start]
                self._footer.verify_chunk(chunk.column, chunk.group, content)
            except DataError as error:
                raise error.at(source=f"{self._name}, row group {chunk.group}") from None
        return data
