"""Local and mounted disks."""

import contextlib
import errno
import io
import os
import stat
from collections.abc import Iterator
from typing import Any, BinaryIO

from unischema.storage.backends.base import Allocate, Backend, FileInfo, temporary_name

_WRITEBACK_BYTES = 4 << 20
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK, errno.EXDEV)


class LocalBackend(Backend):
    remote = False
    exclusive_create = True

    def stat(self, url: str) -> FileInfo:
        return _info(url, os.stat(url))

    def read(self, url: str, start: int, end: int | None) -> bytes:
        if not start and end is None:
            with io.FileIO(url) as whole:
                return whole.readall()
        if not start or end is None:  # a pipe has no pread; the tiny buffer avoids reading past `end`
            with open(url, "rb", buffering=16) as file:
                if start:
                    file.seek(start)
                return file.read(-1 if end is None else end - start)
        # pread makes half as many system calls as a file object, and each call means waiting for the GIL again.
        descriptor, pieces = os.open(url, os.O_RDONLY), []
        try:
            while start < end and (piece := os.pread(descriptor, end - start, start)):
                pieces.append(piece)
                start += len(piece)
        finally:
            os.close(descriptor)
        return b"".join(pieces)

    def read_range(self, url: str, start: int, end: int, allocate: Allocate) -> memoryview:
        descriptor, filled = os.open(url, os.O_RDONLY), 0
        try:
            data = allocate(end - start)
            while filled < len(data) and (count := os.preadv(descriptor, [data[filled:]], start + filled)):
                filled += count
        finally:
            os.close(descriptor)
        return data[:filled]

    def open(self, url: str) -> BinaryIO:
        return open(url, "rb", buffering=0)

    def children(self, url: str) -> list[FileInfo]:
        return list(filter(None, (stat_listed(os.path.join(url, name)) for name in os.listdir(url))))

    def walk(self, url: str, _ancestors: tuple[str, ...] = ()) -> Iterator[FileInfo]:
        real = os.path.realpath(url)
        if real in _ancestors:  # a link back to an ancestor, whose files are listed already
            return
        for entry in sorted(self.children(url), key=lambda entry: entry.url + "/" * entry.is_dir):
            if entry.is_dir:
                with contextlib.suppress(FileNotFoundError):
                    yield from self.walk(entry.url, (*_ancestors, real))
            else:
                yield entry

    @contextlib.contextmanager
    def create(self, url: str) -> Iterator[BinaryIO]:
        with _temporary_beside(url) as (file, temporary):
            yield file
            _finish(file)
            os.replace(temporary, url)
        _sync_folder(url)

    def create_if_absent(self, url: str, data: bytes) -> None:
        with _temporary_beside(url) as (file, temporary):
            file.write(data)
            _finish(file)
            try:
                os.link(temporary, url)  # a rename would overwrite
            except OSError as error:
                if error.errno not in _NO_HARD_LINKS:
                    raise
                if os.path.lexists(url):
                    raise FileExistsError(url) from None
                os.replace(temporary, url)
        _sync_folder(url)

    def has_exclusive_create(self, folder: str) -> bool:
        """Try a hard link, which `create_if_absent` needs and which mounted object stores and FAT lack."""
        nearest = folder
        while not os.path.isdir(nearest):  # probe in an existing folder, so a failed job leaves no new one
            nearest = os.path.dirname(nearest)
        link = os.path.join(nearest, temporary_name())
        with _temporary_beside(link) as (file, temporary):
            file.close()
            try:
                os.link(temporary, link)
            except OSError as error:
                if error.errno not in _NO_HARD_LINKS:
                    raise
                return False
            os.unlink(link)
        return True

    def move(self, source: str, target: str) -> None:
        for last_try in (False, False, False, True):
            try:
                return os.replace(source, target)
            except FileNotFoundError:  # either the source or the target's folder is missing
                if last_try or not os.path.lexists(source):
                    raise
                _make_folder(os.path.dirname(target))
        return None

    def delete(self, url: str) -> None:
        os.unlink(url)

    def remove_empty_folder(self, url: str) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(url)


def names_in(folder: str) -> Iterator[tuple[str, bool]]:
    """The path of each entry of a folder, and whether it is a folder. This is far faster than `children`."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            yield entry.path, os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def stat_listed(path: str) -> FileInfo | None:
    """Stat a listed path. None if it has gone since. A broken link is kept, so that it gets reported."""
    try:
        return _info(path, os.stat(path))
    except OSError as error:
        if os.path.islink(path):
            return FileInfo(path, 0)
        if error.errno == errno.ENOENT:
            return None
        raise


def _info(path: str, status: os.stat_result) -> FileInfo:
    stamp = (status.st_ino ^ status.st_ctime_ns) % 2**63
    return FileInfo(path, status.st_size, status.st_mtime, None, stat.S_ISDIR(status.st_mode), stamp)


def _make_folder(folder: str) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
    except (FileExistsError, FileNotFoundError):
        # Unless a file is there, another process removed an empty folder meanwhile, and the caller retries.
        if os.path.isfile(folder):
            raise NotADirectoryError(errno.ENOTDIR, "a file is in the way of this folder", folder) from None


class _EarlyWritebackFile(io.FileIO):
    """Has the kernel start writing to disk as data comes, so that the closing fsync finds little left to do."""

    _started = 0
    _written = 0

    def write(self, data: Any) -> int:
        count = super().write(data)
        self._written += count
        if self._written - self._started >= _WRITEBACK_BYTES and hasattr(os, "posix_fadvise"):
            # On dirty pages this advice starts the write and keeps them cached.
            with contextlib.suppress(OSError):
                os.posix_fadvise(self.fileno(), self._started, 0, os.POSIX_FADV_DONTNEED)
            self._started = self._written
        return count


@contextlib.contextmanager
def _temporary_beside(path: str) -> Iterator[tuple[BinaryIO, str]]:
    folder = os.path.dirname(path)
    temporary = os.path.join(folder, temporary_name())
    for last_try in (False, False, False, True):
        try:
            _make_folder(folder)
            file = io.BufferedWriter(_EarlyWritebackFile(temporary, "xb"))
            break
        except FileNotFoundError:  # another process removed the folder while it was empty
            if last_try:
                raise
    try:
        with file:
            yield file, temporary
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)


def _finish(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
    file.close()  # a mounted object store uploads only now


def _sync_folder(path: str) -> None:
    with contextlib.suppress(OSError):  # some mounted file systems can't sync a folder
        descriptor = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
