"""What S3, Google Cloud Storage and Azure have in common: keys in place of folders, and uploads in parts."""

import contextlib
import functools
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, cast

from unischema.errors import UsageError
from unischema.storage import urls
from unischema.storage.backends.base import Backend, FileInfo, check_unchanged, temporary_name
from unischema.storage.compression import ContentDecoder
from unischema.storage.raw import RangedReader, read_slice
from unischema.storage.retries import NoCredentialsError, RefusedError, Retries, UnsupportedError

PART_BYTES = 16 << 20
PAGE_KEYS = 1000
WRITER_TAG = "unischemawriter"
"""The name of an object's metadata that says who wrote it. Azure allows no hyphen, and proxies drop underscores."""

Page = tuple[list[FileInfo], str | None]
"""Some entries of a listing, and the token of the next page if there is one."""


class Download(NamedTuple):
    """A range of an object's stored bytes."""

    data: bytes
    size: int
    """The size of the whole stored object, or 0 if the range began past its end."""
    info: FileInfo | None = None
    """The object as the same reply describes it, if it does."""
    is_encoded: bool = False
    """Whether the stored bytes are the gzip of the file. `head` and listings then give its size as -1."""


class PartUpload(ABC):
    """A multipart upload in progress. Each method makes one attempt, and is safe to repeat."""

    @abstractmethod
    def send(self, number: int, offset: int, data: bytes) -> None:
        """Upload one part. Parts are numbered from 1."""

    @abstractmethod
    def finish(self, size: int) -> None: ...

    @abstractmethod
    def abort(self) -> None: ...


class ObjectStore(Backend):
    """One bucket. A subclass makes single attempts at requests, and this class retries them."""

    exclusive_create = True
    has_folders = False
    lists_in_order = False
    """Whether the store is known to list keys in the order of their code points."""

    def __init__(self, url: str, retries: Retries) -> None:
        self.root = "/".join(url.split("/")[:3])
        self.retries = retries

    @abstractmethod
    def head(self, key: str) -> tuple[FileInfo, str | None]:
        """An object's `FileInfo`, and the `writer` that `put` was given for it."""

    @abstractmethod
    def get(self, key: str, start: int, end: int | None) -> Download: ...

    @abstractmethod
    def list_page(self, prefix: str, recursive: bool, token: str | None, most: int, after: str) -> Page:
        """One page of a listing. A store that `lists_key_ranges` skips the keys that sort before `after`."""

    @abstractmethod
    def put(self, key: str, data: bytes, writer: str | None = None) -> None:
        """Upload an object. With `writer`, tag the object with it, and raise FileExistsError if the key exists."""

    @abstractmethod
    def begin_upload(self, key: str) -> PartUpload: ...

    @abstractmethod
    def remove(self, key: str) -> None: ...

    @abstractmethod
    def copy(self, source: str, target: str, size: int) -> None:
        """Copy within the bucket, and wait until that is done. It may take several requests, so it retries them."""

    def key(self, url: str) -> str:
        return url[len(self.root) + 1 :]

    def stat(self, url: str) -> FileInfo:
        refusal: OSError = FileNotFoundError(url)
        if key := self.key(url):
            try:
                return self.retries.run(lambda: self.head(key))[0]
            except (FileNotFoundError, PermissionError) as error:
                refusal = error
        # It may be a folder. Also, a failed HEAD gives no reason, while a listing names a bad bucket or credentials.
        try:
            holds_something = any(entries for entries in self._pages(url, True, 1))
        except (PermissionError, NoCredentialsError):
            if key and isinstance(refusal, FileNotFoundError):
                raise refusal from None
            raise
        if holds_something or not key:
            return FileInfo(url, 0, is_dir=True)
        raise refusal

    def read(self, url: str, start: int, end: int | None) -> bytes:
        return self._content(url, self._read(url, start, end), start, end)

    def read_unchanged(self, info: FileInfo, start: int, end: int) -> bytes:
        return self._content(info.url, self._read_unchanged(info, start, end), start, end)

    def open_unsized(self, info: FileInfo) -> BinaryIO:
        size = self._read(info.url, 0, 1).size
        stored = RangedReader(info.url, size, lambda start, end: self._read_unchanged(info, start, end).data)
        return cast(BinaryIO, ContentDecoder(stored))

    def _content(self, url: str, download: Download, start: int, end: int | None) -> bytes:
        """The file's bytes in a range. A gzip-encoded object is read from its start, as ranges count stored bytes."""
        if download.is_encoded or (start and not download.size and self.stat(url).size < 0):
            return read_slice(cast(io.RawIOBase, self.open_unsized(self.stat(url))), start, end)
        return download.data

    def _read_unchanged(self, info: FileInfo, start: int, end: int) -> Download:
        download = self._read(info.url, start, end)
        check_unchanged(info, download.info or self.stat(info.url))
        return download

    def _read(self, url: str, start: int, end: int | None) -> Download:
        return self.retries.run(lambda: self.get(self.key(url), start, end), (end or start) - start, times_out=True)

    def children(self, url: str) -> list[FileInfo]:
        # A folder can come twice: as a prefix, and as its marker.
        found = {(entry.url, entry.is_dir): entry for page in self._pages(url, False, PAGE_KEYS) for entry in page}
        return [entry for entry in found.values() if entry.url != url]

    def walk(self, url: str) -> Iterator[FileInfo]:
        files = (entry for page in self._pages(url, True, PAGE_KEYS) for entry in page if not entry.is_dir)
        return files if self.lists_in_order else iter(sorted(files, key=lambda file: file.url))

    def walk_after(self, url: str, after: str) -> Iterator[FileInfo]:
        pages = self._pages(url, True, PAGE_KEYS, self.key(after))
        return (entry for page in pages for entry in page if not entry.is_dir and entry.url > after)

    def _pages(self, url: str, recursive: bool, most: int, after: str = "") -> Iterator[list[FileInfo]]:
        prefix, token = f"{key}/" if (key := self.key(url)) else "", None
        while True:
            try:
                request = functools.partial(self.list_page, prefix, recursive, token, most, after)
                entries, token = self.retries.run(request)
            except FileNotFoundError as error:
                # Callers treat "not found" as an empty folder, so mid-listing it must become another error.
                raise RefusedError(f"the listing broke off: {error}") if token else error from None
            yield entries
            if not token:
                return

    def listed(self, key: str, size: int = 0, mtime: float | None = None, etag: str | None = None) -> FileInfo:
        """A key that ends in a slash is a folder: a prefix, or the marker that consoles and Hadoop leave."""
        if key.endswith("/"):
            return FileInfo(f"{self.root}/{key[:-1]}", 0, is_dir=True)
        return FileInfo(f"{self.root}/{key}", size, mtime, (etag or "").strip('"') or None)

    @contextlib.contextmanager
    def create(self, url: str) -> Iterator[BinaryIO]:
        with contextlib.closing(_Writer(self, self.key(url))) as writer:
            yield cast(BinaryIO, writer)
            writer.finish()

    def create_if_absent(self, url: str, data: bytes) -> None:
        key, writer = self.key(url), os.urandom(8).hex()
        if self.exclusive_create:
            try:
                return self.retries.run(lambda: self.put(key, data, writer), len(data))
            except FileExistsError:
                # If a reply was lost and the request was retried, the existing file is the one that we wrote.
                if self.retries.run(lambda: self.head(key))[1] == writer:
                    return None
                raise
            except UnsupportedError:
                self.exclusive_create = False
        return self.check_then_create(url, data)

    def has_exclusive_create(self, folder: str) -> bool:
        """Test a conditional write, because some compatible stores and emulators refuse or ignore the condition."""
        key = self.key(urls.join(folder, temporary_name()))
        self.retries.run(lambda: self.put(key, b"first"))
        try:
            self.retries.run(lambda: self.put(key, b"second", "probe"))
            self.exclusive_create = False
        except FileExistsError:
            self.exclusive_create = True
        except RefusedError:
            self.exclusive_create = False
        self._remove_if_there(key)
        return self.exclusive_create

    def move(self, source: str, target: str) -> None:
        if not target.startswith(f"{self.root}/"):
            raise UsageError(f"Can't move {source} out of its bucket, to {urls.redact(target)}.")
        size = self._size(source)
        if source != target:
            self.copy(self.key(source), self.key(target), size)
            if (copied := self._size(target)) != size:
                raise RefusedError(f"its copy has {copied:,} bytes instead of {size:,}, so it was not deleted")
            self.delete(source)

    def _size(self, url: str) -> int:
        return self.retries.run(lambda: self.head(self.key(url)))[0].size

    def delete(self, url: str) -> None:
        self._remove_if_there(self.key(url))

    def _remove_if_there(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.retries.run(lambda: self.remove(key))

    def abort(self, upload: PartUpload) -> None:
        with contextlib.suppress(Exception):  # a failed clean-up must not hide its cause
            self.retries.briefly().run(upload.abort)


def checked_range(data: bytes, content_range: str | None, start: int, end: int | None) -> tuple[bytes, int]:
    """The bytes asked for and the object's size, from a reply and its Content-Range."""
    if not content_range:  # HTTP lets a server ignore the range and send the whole file
        return data[start:end], len(data)
    size = int(content_range.rpartition("/")[2])
    stop = size if end is None else min(end, size)
    if not content_range.startswith(f"bytes {start}-") or len(data) != stop - start:
        raise OSError(f"the store sent {len(data):,} bytes that aren't the range asked for")
    return data, size


class _Writer(io.RawIOBase):
    """One request for a small file, and parts for a large one. Closing it unfinished discards what was sent."""

    def __init__(self, store: ObjectStore, key: str) -> None:
        self._store = store
        self._key = key
        self._buffer = bytearray()
        self._upload: PartUpload | None = None
        self._parts = 0
        self._sent = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._buffer += data
        # Parts grow, because an upload to S3 may have only 10,000 of them.
        while len(self._buffer) >= (size := PART_BYTES << self._parts // 1000):
            self._send(size)
        return len(data)

    def _send(self, size: int) -> None:
        retries, data = self._store.retries, bytes(memoryview(self._buffer)[:size])
        self._upload = self._upload or retries.run(lambda: self._store.begin_upload(self._key))
        retries.run(functools.partial(self._upload.send, self._parts + 1, self._sent, data), size)
        self._parts, self._sent = self._parts + 1, self._sent + size
        del self._buffer[:size]

    def finish(self) -> None:
        store = self._store
        if self._upload is None:
            return store.retries.run(functools.partial(store.put, self._key, bytes(self._buffer)), len(self._buffer))
        if self._buffer:
            self._send(len(self._buffer))
        store.retries.run(functools.partial(self._upload.finish, self._sent), times_out=True)
        self._upload = None
        return None

    def close(self) -> None:
        super().close()
        upload, self._upload = self._upload, None
        if upload:
            self._store.abort(upload)
