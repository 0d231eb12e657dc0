"""Reading the members of archives."""

import errno
import functools
import io
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import BinaryIO, cast

from unischema.archives import zip_content
from unischema.archives.listing import Folder
from unischema.archives.members import Location, MemberUrl, Packing, no_content
from unischema.errors import DataError, StorageError
from unischema.storage import FileInfo, urls
from unischema.storage.backends.base import Backend
from unischema.storage.compression import decompressed
from unischema.storage.raw import RangedReader

_CHUNK_BYTES = 4 << 20
_INFLATED_AT_ONCE = 4


class InflatedCopy:
    """Compressed content made seekable: inflated into a nameless temporary file, as far as it has been read."""

    def __init__(self, chunks: Callable[[], Iterator[bytes]], name: str) -> None:
        self._start = chunks
        self._chunks = chunks()
        self._name = name
        self._size = 0
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lives as long as this object
        weakref.finalize(self, self._file.close)

    def read(self, start: int, end: int) -> bytes:
        with self._lock:
            try:
                while self._size < end and (chunk := next(self._chunks, None)) is not None:
                    self._append(chunk)
            except BaseException:
                self._chunks, self._size = self._start(), 0  # start over: a generator that raised would look finished
                raise
            return os.pread(self._file.fileno(), max(0, min(end, self._size) - start), start)

    def _append(self, chunk: bytes) -> None:
        try:
            while chunk:
                written = os.pwrite(self._file.fileno(), chunk, self._size)
                chunk, self._size = chunk[written:], self._size + written
        except OSError as error:
            raise StorageError(
                f"Can't inflate {self._name} in {tempfile.gettempdir()} ({error}). Set TMPDIR to a disk with room."
            ) from None


class ArchiveBackend(Backend):
    """The members of the archives on one store. `folder_at` lists the archive that a plain URL leads into."""

    def __init__(self, store: Backend, folder_at: Callable[[str], Folder | None]) -> None:
        self.remote = store.remote
        self._store = store
        self._folder_at = folder_at
        self._copies: dict[tuple[FileInfo, Packing], InflatedCopy] = {}
        self._lock = threading.Lock()

    def stat(self, url: str) -> FileInfo:
        if isinstance(url, MemberUrl):
            return url.location.file(url)
        folder, name = self._folder_at(urls.parent(url)), urls.basename(url)
        if folder and name in folder.files:
            return folder.files[name]
        if self._folder_at(url) is None:
            raise FileNotFoundError(url)
        return FileInfo(url, 0, is_dir=True)

    def children(self, url: str) -> list[FileInfo]:
        folder = self._folder_at(url)
        if folder is None:
            raise FileNotFoundError(url)
        return folder.entries()

    def read(self, url: str, start: int, end: int | None) -> bytes:
        member = url if isinstance(url, MemberUrl) else self.stat(url).url
        if not isinstance(member, MemberUrl):
            raise IsADirectoryError(errno.EISDIR, url)
        location = member.location
        end = location.size if end is None else min(end, location.size)
        try:
            data = self._content(member, location, min(start, end), end)
            if len(data) < end - start:
                raise DataError("its archive ends before it does. Copy or download the archive again.")
        except DataError as error:
            raise error.at(source=urls.redact(url)) from None
        return data

    def read_unchanged(self, info: FileInfo, start: int, end: int) -> bytes:
        """The same as `read`, which already checks that the archive hasn't changed since it was listed."""
        return self.read(info.url, start, end)

    def _stream(self, file: FileInfo) -> BinaryIO:
        """An archive's own bytes, be it a plain file or a member of another."""
        reader = RangedReader(file.url, file.size, functools.partial(self._bytes_of, file))
        return cast(BinaryIO, io.BufferedReader(reader, 1 << 16))

    def _bytes_of(self, file: FileInfo, start: int, end: int) -> bytes:
        backend = self if isinstance(file.url, MemberUrl) else self._store
        return backend.read_unchanged(file, start, min(end, file.size)) if start < min(end, file.size) else b""

    def _content(self, url: str, location: Location, start: int, end: int) -> bytes:
        archive, offset = location.archive, location.offset
        read = functools.partial(self._bytes_of, archive)
        match location.packing:
            case Packing.TAR:
                return read(offset + start, offset + end)
            case Packing.COMPRESSED_TAR:
                copy = self._copy(archive, location.packing, lambda: self._inflated_tar(archive))
                return copy.read(offset + start, offset + end)
            case Packing.ZIP if end - start == location.size or location.size <= _CHUNK_BYTES:
                return b"".join(zip_content.chunks(location, read))[start:end]
            case Packing.ZIP if location.method:
                copy = self._copy(location.file(url), location.packing, lambda: zip_content.chunks(location, read))
                return copy.read(start, end)
            case Packing.ZIP:
                offset = zip_content.content_offset(location, read(offset, offset + 64))
                return read(offset + start, offset + end)
        raise no_content()

    def _inflated_tar(self, archive: FileInfo) -> Iterator[bytes]:
        with self._stream(archive) as stream, decompressed(stream, urls.redact(archive.url))[0] as content:
            while chunk := content.read(_CHUNK_BYTES):
                yield chunk

    def _copy(self, file: FileInfo, packing: Packing, chunks: Callable[[], Iterator[bytes]]) -> InflatedCopy:
        """The file's inflated copy, from a cache of the most recently used ones."""
        with self._lock:
            copy = self._copies.pop((file, packing), None) or InflatedCopy(chunks, urls.redact(file.url))
            self._copies[file, packing] = copy
            if len(self._copies) > _INFLATED_AT_ONCE:
                del self._copies[next(iter(self._copies))]
            return copy

    def drop_copies(self) -> None:
        """Free the disk that inflated copies take. They are made again when they are needed."""
        with self._lock:
            self._copies.clear()
