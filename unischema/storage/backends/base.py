"""What a kind of store has to provide. Backends retry, and raise OSErrors that `Storage` turns into ours."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, BinaryIO

from unischema.errors import StorageError, UsageError
from unischema.storage import urls

TEMPORARY_NAME = re.compile(r"\.unischema-[0-9a-f]+\.tmp")
"""What a file is called while it is written, and so what a killed writer may leave behind."""

Allocate = Callable[[int], memoryview]
"""Given a size, returns that many bytes of writable memory."""


@dataclass(slots=True, unsafe_hash=True)
class FileInfo:
    """Treat this as immutable. It isn't frozen only because frozen dataclasses are slow to create by the million."""

    url: str
    size: int
    """Bytes, or -1 where the store doesn't say."""
    mtime: float | None = None
    etag: str | None = None
    is_dir: bool = False
    stamp: int | None = None
    """A hash of a local file's inode and ctime. It changes on replacement, even if size and mtime are equal."""

    def __reduce__(self) -> tuple[Any, ...]:
        return FileInfo, (self.url, self.size, self.mtime, self.etag, self.is_dir, self.stamp)


class Backend(ABC):
    """A read-only store needs only `stat` and `read`. All URLs are normalised."""

    remote = True
    """Whether reads are slow enough to be worth prefetching and running in parallel."""
    has_folders = True
    """Whether a folder exists apart from the files in it."""
    exclusive_create = False
    """Whether `create_if_absent` is atomic among racing writers."""
    lists_key_ranges = False
    """Whether it has `walk_after`."""

    @abstractmethod
    def stat(self, url: str) -> FileInfo: ...

    @abstractmethod
    def read(self, url: str, start: int, end: int | None) -> bytes:
        """The bytes from `start` up to `end`, fewer only where the file ends."""

    def read_range(self, url: str, start: int, end: int, allocate: Allocate) -> bytes | memoryview:
        """`read`, into memory from `allocate` where the store can do that without a copy."""
        return self.read(url, start, end)

    def read_unchanged(self, info: FileInfo, start: int, end: int) -> bytes:
        """`read`, which fails if the file is no longer the one that `info` describes."""
        data = self.read(info.url, start, end)
        check_unchanged(info, self.stat(info.url))
        return data

    def open(self, url: str) -> BinaryIO | None:
        """The store's own stream, or None to have one built from ranged reads."""
        return None

    def open_unsized(self, info: FileInfo) -> BinaryIO:
        """A stream of a file whose size is not known, where `open` gave none."""
        raise StorageError(f"Can't open {urls.redact(info.url)}: the store doesn't tell its size. Copy it elsewhere.")

    def children(self, url: str) -> list[FileInfo]:
        raise _unsupported(url, "list folders", "Name the files, with a list or a brace pattern.")

    def walk(self, url: str) -> Iterator[FileInfo]:
        """Every file below a folder, sorted by URL. A folder that is not there, or no longer, is empty."""
        try:
            entries = self.children(url)
        except (FileNotFoundError, NotADirectoryError):
            return
        for entry in sorted(entries, key=lambda entry: entry.url + "/" * entry.is_dir):
            if entry.is_dir:
                yield from self.walk(entry.url)
            else:
                yield entry

    def walk_after(self, url: str, after: str) -> Iterator[FileInfo]:
        """The files below a folder whose URLs sort after `after`, fetched as they are needed, in the store's order."""
        raise NotImplementedError

    def create(self, url: str) -> AbstractContextManager[BinaryIO]:
        """A stream whose file appears, whole and durable, only on a clean exit. Makes parent folders."""
        raise _read_only(url)

    def create_if_absent(self, url: str, data: bytes) -> None:
        """Create a whole file, or raise FileExistsError."""
        raise _read_only(url)

    def check_then_create(self, url: str, data: bytes) -> None:
        """`create_if_absent` for a store that can't do it in one step, and so only for a single writer."""
        try:
            self.stat(url)
        except FileNotFoundError:
            with self.create(url) as file:
                file.write(data)
        else:
            raise FileExistsError(url)

    def has_exclusive_create(self, folder: str) -> bool:
        """Whether `create_if_absent` is atomic in this folder. Where that varies by server, a test write tells."""
        return self.exclusive_create

    def move(self, source: str, target: str) -> None:
        """Move a file, making parent folders. At every moment it is in at least one of the two places."""
        raise _read_only(source)

    def delete(self, url: str) -> None:
        raise _read_only(url)

    def remove_empty_folder(self, url: str) -> None:  # noqa: B027 - object stores have no folders
        """Remove a folder if it holds nothing."""


def temporary_name() -> str:
    return f".unischema-{os.urandom(8).hex()}.tmp"


def check_unchanged(before: FileInfo, now: FileInfo) -> None:
    if before.etag and now.etag:
        same = before.etag == now.etag
    else:
        same = None in (before.mtime, now.mtime) or before.mtime == now.mtime
    if not same or now.size not in (before.size, -1):
        raise StorageError(f"{urls.redact(before.url)} changed while it was being read. Try again when it is complete.")


def _unsupported(url: str, action: str, remedy: str) -> UsageError:
    return UsageError(f"{urls.redact(url)}: {urls.scheme(url)} URLs can't {action}. {remedy}")


def _read_only(url: str) -> UsageError:
    return _unsupported(url, "be written", "Use a local path, or an s3, hdfs, gs or abfs URL.")
