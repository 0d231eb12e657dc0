"""Checksums of the input files, by which a file is recognised under another name or time."""

import contextlib
import functools
import io
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple, cast

from unischema.archives.members import MemberUrl
from unischema.dataset.checksums import RunningChecksum, checksum
from unischema.dataset.ledger.records import FileRecord
from unischema.engines.base import Engine
from unischema.errors import DataError, StorageError
from unischema.sources.files import each_url
from unischema.storage import FileInfo, Storage, urls
from unischema.storage.compression import decompressed
from unischema.storage.raw import GuardedReader
from unischema.storage.store import StorageView
from unischema.storage.streams import open_plain
from unischema.threads import STORE_THREADS, map_in_threads

_READ_BYTES = 8 << 20
_BUFFER_BYTES = 1 << 16
_HEAD_BYTES = 1 << 16
_CHECK_TASK_BYTES = 1 << 30
_CHECK_TASK_FILES = 5000


class Pieces(NamedTuple):
    """A file to checksum in `number` equal pieces, to match the pieces of its ledger record."""

    file: FileInfo
    number: int = 1
    plain_size: int | None = None
    """If given, the file is decompressed, and divided as if it then had this size. One piece needs no size: 0."""


def stamp_of(file: FileInfo) -> int | None:
    """A member of an archive has the stamp of that archive."""
    return stamp_of(file.url.location.archive) if isinstance(file.url, MemberUrl) else file.stamp


def file_record(file: FileInfo) -> FileRecord:
    return FileRecord(urls.basename(file.url), file.size, file.mtime, file.etag, [], stamp_of(file))


def is_stable(file: FileInfo) -> bool:
    """A stream with no ETag and no mtime may give other content each time."""
    return file.mtime is not None or file.etag is not None


class ContentHashes:
    """The checksums that the driver has asked for. Files are read in tasks, and each only once."""

    def __init__(self, storage: Storage, engine: Engine) -> None:
        self._storage, self._engine = storage, engine
        self._known: dict[Pieces, tuple[str, ...]] = {}
        self._heads: dict[str, tuple[str | None, bool]] = {}

    def load(self, wanted: Iterable[Pieces]) -> None:
        batches: list[list[Pieces]] = []
        size = 0
        for each in (each for each in dict.fromkeys(wanted) if each not in self._known):
            if not batches or size >= _CHECK_TASK_BYTES or len(batches[-1]) >= _CHECK_TASK_FILES:
                batches.append([])
                size = 0
            batches[-1].append(each)
            size += each.file.size
        if batches:
            found = self._engine.map(functools.partial(checksums_of, self._storage), batches, "Comparing sources")
            for batch, checksums in zip(batches, found, strict=True):
                self._known.update(zip(batch, checksums, strict=True))

    def checksums(self, loaded: Pieces) -> tuple[str, ...]:
        return self._known[loaded]

    def load_heads(self, files: Iterable[FileInfo]) -> None:
        """The driver reads these few bytes itself."""
        names = [file.url for file in files if file.url not in self._heads and is_stable(file)]
        heads = each_url(functools.partial(_head, self._storage), names, self._storage)
        self._heads.update(zip(names, heads, strict=True))

    def head(self, file: FileInfo) -> str | None:
        """The checksum of a file's first bytes, once decompressed. None if it is empty, damaged or not loaded."""
        return self._heads.get(file.url, (None, False))[0]

    def is_compressed(self, file: FileInfo) -> bool:
        return self._heads.get(file.url, (None, False))[1]

    def line_checksums(self, file: FileInfo, to_the_end: bool) -> Iterator[str]:
        """The checksum of a file's first line, of its first two, and so on, each with and without the line break."""
        running, size = RunningChecksum(), 0
        with contextlib.suppress(DataError), open_plain(self._storage, file.url) as stream:
            while (to_the_end or size < _HEAD_BYTES) and (line := stream.readline(_READ_BYTES)):
                text = line.rstrip(b"\r\n")
                for piece in (text, line[len(text) :]):
                    running.update(piece)
                    size += len(piece)
                    # A checksum of this size would match the `head` of any long file that begins alike.
                    if size != _HEAD_BYTES:
                        yield str(running)


def _head(storage: Storage, url: str) -> tuple[str | None, bool]:
    with contextlib.suppress(DataError), storage.open(url) as file:  # the task that reads it reports the damage
        stream, compression = decompressed(file, url)
        with stream:
            data = stream.read(_HEAD_BYTES)
        return checksum(data) if data else None, compression is not None
    return None, False


def checksums_of(storage: Storage, wanted: list[Pieces]) -> list[tuple[str, ...]]:
    is_remote = any(not each.file.url.startswith("/") and storage.backend(each.file.url).remote for each in wanted)
    return map_in_threads(lambda each: tuple(_checksums_of(storage, *each)), wanted, STORE_THREADS if is_remote else 1)


def _checksums_of(storage: Storage, file: FileInfo, pieces: int, plain_size: int | None) -> Iterator[str]:
    if plain_size is None:
        yield from (_Piece(storage, file, piece, pieces).finish() for piece in range(pieces))
        return
    position = 0
    with open_plain(storage, file.url) as stream:
        for number in range(1, pieces + 1):
            running, end = RunningChecksum(), plain_size * number // pieces if number < pieces else sys.maxsize
            while data := stream.read(min(_READ_BYTES, end - position)):
                running.update(data)
                position += len(data)
            yield str(running)


class _Piece:
    """The running checksum of one piece of a file. It takes what a task reads anyway, and reads the rest itself."""

    def __init__(self, storage: Storage, file: FileInfo, piece: int, pieces: int) -> None:
        self._storage, self.file = storage, file
        self._position, self._end = file.size * piece // pieces, file.size * (piece + 1) // pieces
        if file.size < 0:  # the store doesn't say, as for `Content-Encoding: gzip`, so the one piece has no known end
            self._position, self._end = 0, sys.maxsize
        self._running, self._lock = RunningChecksum(), threading.Lock()

    def see(self, start: int, data: Any) -> None:
        with self._lock:
            if 0 < start - self._position <= _READ_BYTES and self.file.size >= 0:
                self._read_on()
            if start <= self._position < (end := min(start + len(data), self._end)):
                self._running.update(memoryview(data)[self._position - start : end - start])
                self._position = end

    def finish(self) -> str:
        with contextlib.suppress(DataError):  # a damaged member of an archive; what it has so far will do
            if self.file.size < 0 or (self._position == 0 and self._end == self.file.size > _READ_BYTES):
                with self._storage.open(self.file.url) as stream:  # ranges of a compressed member would be slow
                    start = 0
                    while data := stream.read(_READ_BYTES):
                        self.see(start, data)
                        start += len(data)
            while self._position < min(self._end, self.file.size):
                self._read_on()
        return str(self._running)

    def _read_on(self) -> None:
        start, self._position = self._position, min(self._position + _READ_BYTES, self._end)
        self._running.update(self._storage.read(self.file.url, start, self._position))


class ChecksummingStorage(StorageView):
    """A task's storage. It takes the checksums for the ledger from the bytes that pass through it."""

    def __init__(self, inner: Storage, files: Sequence[tuple[FileInfo, int, int]]) -> None:
        """`files` holds, for each file: its info, the number of this task's piece, and its count of pieces."""
        super().__init__(inner)
        self._files = {file.url: (file, piece, pieces) for file, piece, pieces in files}
        self._pieces: dict[str, _Piece] = {}
        self._whole: dict[str, tuple[int, str]] = {}
        """By URL: the size and checksum of a file that was read in one call, as small ones are."""
        self._streams: dict[str, BinaryIO] = {}

    def children(self, url: str) -> list[FileInfo]:
        return self.inner.children(url)

    def walk(self, url: str) -> Iterator[FileInfo]:
        return self.inner.walk(url)

    def as_matched(self, entry: FileInfo, pattern: str, is_last: bool) -> FileInfo:
        return self.inner.as_matched(entry, pattern, is_last)

    def read(self, url: str, start: int = 0, end: int | None = None) -> bytes:
        data = self.inner.read(url, start, end)
        if start == 0 and end is None and url in self._files and self._files[url][2] == 1:
            self._whole[url] = len(data), checksum(data)
        elif piece := self._piece_of(url):
            piece.see(start, data)
        return data

    def open(self, url: str) -> BinaryIO:
        stream, piece = self.inner.open(url), self._piece_of(url)
        if piece and (type(url) is not str or self.backend(url).remote):  # a disk's cache still has a local file
            stream = cast(BinaryIO, io.BufferedReader(_WatchedStream(stream, piece), _BUFFER_BYTES))
        self._streams[url] = stream
        return stream

    def _piece_of(self, url: str) -> _Piece | None:
        if url not in self._pieces and url in self._files and is_stable(self._files[url][0]):
            self._pieces.setdefault(url, _Piece(self.inner, *self._files[url]))
        return self._pieces.get(url)

    def share_read(self) -> float | None:
        """The fraction of the task's bytes that have been read, or None if their size isn't known."""
        done = total = 0.0
        for url, (file, piece, pieces) in self._files.items():
            size, stream = max(file.size, 0) / pieces, self._streams.get(url)
            if url in self._whole or (stream and stream.closed):
                done += size
            elif stream and stream.seekable():
                done += min(max(stream.tell() - piece * size, 0), size)
            total += size
        return done / total if total else None

    def checksum(self, file: FileInfo, piece: int, pieces: int) -> str | None:
        """The checksum of a piece of a file, for the ledger. Fails if the file changed since it was listed."""
        if not is_stable(file):
            return None
        if file.url in self._whole and file.size >= 0 and pieces == 1:
            size, found = self._whole[file.url]
            unchanged = size == file.size
        else:
            # Inputs that share a file may have different pieces of it.
            watched = self._piece_of(file.url) if self._files[file.url][1:] == (piece, pieces) else None
            found = (watched or _Piece(self.inner, file, piece, pieces)).finish()
            now = self.inner.stat(file.url)
            unchanged = now.size == file.size and (now.etag == file.etag if file.etag else now.mtime == file.mtime)
        if not unchanged:
            raise StorageError(
                f"{urls.redact(file.url)} changed while the job ran. Run the job again once the file is complete."
            )
        return found


class _WatchedStream(GuardedReader):
    def __init__(self, stream: BinaryIO, piece: _Piece) -> None:
        super().__init__(piece.file.url, stream, contextlib.nullcontext)
        self._piece, self._position = piece, 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = super().seek(offset, whence)
        return self._position

    def readinto(self, buffer: Any) -> int:
        count: int = cast(io.BufferedReader, self._stream).readinto1(buffer)
        self._piece.see(self._position, memoryview(buffer)[:count])
        self._position += count
        return count
