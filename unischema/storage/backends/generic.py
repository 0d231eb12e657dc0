"""Any other store that fsspec knows."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, BinaryIO, cast

import fsspec

from unischema.errors import MissingDependencyError, UsageError
from unischema.options import suggest
from unischema.storage import urls
from unischema.storage.backends.base import Backend, FileInfo
from unischema.storage.retries import Retries

_MTIME_KEYS = ("mtime", "updated", "last_modified", "LastModified", "created")


class FsspecBackend(Backend):
    def __init__(self, url: str, options: Mapping[str, Any], retries: Retries) -> None:
        scheme, shown = urls.scheme(url), urls.redact(url)
        self._retries = retries
        try:
            fsspec.get_filesystem_class(scheme)
        except ValueError:
            known = ("file", "s3", "s3a", "hdfs", "gs", "abfs", "http", "https")
            raise UsageError(f"{shown}: unknown URL scheme {scheme!r}. {suggest(scheme, known)}") from None
        except ImportError as error:
            raise MissingDependencyError(f"Opening {shown} needs another library: {error}") from None
        self._fs, _ = retries.once(lambda: fsspec.url_to_fs(url, **{**options, "skip_instance_cache": True}))

    def stat(self, url: str) -> FileInfo:
        return _info(url, self._retries.run(lambda: self._uncached().info(self._path(url))))

    def read(self, url: str, start: int, end: int | None) -> bytes:
        return self._retries.run(lambda: self._read(url, start, end), (end or start) - start)

    def _read(self, url: str, start: int, end: int | None) -> bytes:
        try:
            return bytes(self._uncached().cat_file(self._path(url), start=start, end=end))
        except FileNotFoundError:
            raise
        except Exception:  # each store has an error of its own for a range past the end
            info = self.stat(url)
            if info.is_dir:
                raise IsADirectoryError(url) from None
            if 0 <= info.size <= start:
                return b""
            raise

    def children(self, url: str) -> list[FileInfo]:
        path = self._path(url)
        return [
            _info(urls.join(url, urls.basename(entry["name"].rstrip("/"))), entry)
            for entry in self._retries.run(lambda: self._list(path))
            if entry["name"].strip("/") != path.strip("/")  # a file lists itself, and so may a folder's marker
        ]

    def _list(self, path: str) -> Any:
        try:
            return self._uncached().ls(path, detail=True)
        except FileNotFoundError as error:
            # Some stores stat each entry, and raise FileNotFoundError if a single entry vanishes meanwhile.
            if self._uncached().info(path).get("type") != "directory":
                raise
            raise OSError(f"the folder changed while it was listed: {error}") from None

    @contextlib.contextmanager
    def create(self, url: str) -> Iterator[BinaryIO]:
        # fsspec has no common way to abandon an upload, so nothing is sent until the file is whole.
        with tempfile.TemporaryDirectory(prefix="unischema-") as folder:
            spool = os.path.join(folder, "upload")
            with open(spool, "wb") as file:
                yield cast(BinaryIO, file)
            self._retries.run(lambda: self._upload(spool, url), os.path.getsize(spool))

    def _upload(self, spool: str, url: str) -> None:
        self._make_parent(url)
        self._fs.put_file(spool, self._path(url))

    def create_if_absent(self, url: str, data: bytes) -> None:
        self.check_then_create(url, data)

    def move(self, source: str, target: str) -> None:
        size = self.stat(source).size
        if source != target:
            self._retries.run(lambda: self._move(source, target, size), max(size, 0))

    def _move(self, source: str, target: str, size: int) -> None:
        self._make_parent(target)
        try:
            self._fs.cp_file(self._path(source), self._path(target))  # `mv` would expand globs in the name
        except NotImplementedError:
            self._fs.mv(self._path(source), self._path(target))
        else:
            if self.stat(target).size != size:  # a store may answer before it has copied
                raise OSError(f"its copy at {target} is not complete yet")
            with contextlib.suppress(FileNotFoundError):
                self.delete(source)

    def delete(self, url: str) -> None:
        self.stat(url)
        self._retries.run(lambda: self._fs.rm_file(self._path(url)))

    def remove_empty_folder(self, url: str) -> None:
        # Never the top folder: on an object store that is the bucket.
        with contextlib.suppress(Exception):
            if url.count("/") > 2 and self.stat(url).is_dir and not self.children(url):
                self._retries.once(lambda: self._fs.rmdir(self._path(url)))

    def _make_parent(self, url: str) -> None:
        self._fs.makedirs(self._path(urls.parent(url)), exist_ok=True)

    def _uncached(self) -> Any:
        self._fs.invalidate_cache()
        return self._fs

    def _path(self, url: str) -> str:
        """The file system's own name for a URL. fsspec has no public call that asks an instance for it."""
        return str(self._fs._strip_protocol(url))


def _info(url: str, entry: Mapping[str, Any]) -> FileInfo:
    is_dir = entry.get("type") == "directory"
    size = entry.get("size")
    etag = entry.get("etag") or entry.get("ETag")
    mtime = next((_seconds(entry[name]) for name in _MTIME_KEYS if entry.get(name)), None)
    return FileInfo(url, -1 if size is None else int(size), mtime, str(etag).strip('"') if etag else None, is_dir)


def _seconds(moment: object) -> float | None:
    if isinstance(moment, str):
        with contextlib.suppress(ValueError):
            moment = datetime.fromisoformat(moment)
    if isinstance(moment, datetime):
        return moment.timestamp()
    return float(moment) if isinstance(moment, int | float) else None
