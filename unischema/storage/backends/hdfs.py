"""HDFS, through hdfs-native, which needs no JVM and finds HADOOP_CONF_DIR by itself."""

import contextlib
import ctypes
import functools
import io
import itertools
import math
import os
import posixpath
import re
import socket
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, TypeVar, cast

from unischema.errors import UsageError
from unischema.options import require
from unischema.storage import urls
from unischema.storage.backends import hadoop
from unischema.storage.backends.base import Backend, FileInfo, temporary_name
from unischema.storage.retries import RefusedError, Retries

T = TypeVar("T")

DEFAULT_PORT = 8020
HELD_BYTES = 32 << 20
_PAGE_ENTRIES = 10_000
# The library would otherwise retry for 3 minutes beneath our own retries.
_TRY_EACH_NAMENODE_ONCE = {"dfs.client.failover.max.attempts": "5", "dfs.client.failover.sleep.max.millis": "10"}
_RETRYABLE = re.compile(
    r"Standby|Retriable|SafeMode|NotReplicatedYet|LeaseExpired|IOError|IOException|DataTransfer|BlocksNotFound"
    r"|Checksum|InternalError|OperationFailed|RPCResponse"
)
_JAVA_ERRORS = {
    "AccessControlException": PermissionError,
    "FileNotFoundException": FileNotFoundError,
    "ParentNotDirectoryException": NotADirectoryError,
}


class _ForkGuard:
    """Keeps a forked child, such as a DataLoader's worker, from two hangs in hdfs-native.

    Freeing an inherited client waits for threads that the child doesn't have, so the child never frees one.
    Idle DataNode connections are pooled for the whole process, so the child waits until its parent's have expired.
    """

    POOL_EXPIRY_SECONDS = 3.1

    def __init__(self) -> None:
        self.clients: weakref.WeakSet[Any] = weakref.WeakSet()
        self._has_read = False
        self._safe_from = 0.0
        os.register_at_fork(after_in_child=self._in_child)

    def before_read(self) -> None:
        self._has_read = True
        if (wait := self._safe_from - time.monotonic()) > 0:
            time.sleep(wait)

    def _in_child(self) -> None:
        for client in self.clients:
            # A leaked reference outlasts shutdown; a global wouldn't.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(client))
        if self._has_read:
            self._safe_from = time.monotonic() + self.POOL_EXPIRY_SECONDS


_fork_guard = _ForkGuard()


class HdfsBackend(Backend):
    exclusive_create = True

    def __init__(self, url: str, options: Mapping[str, Any], retries: Retries) -> None:
        self._library = require("hdfs_native", "hdfs", f"Opening {urls.redact(url)}")
        self._root = "/".join(url.split("/")[:3])
        self._options = options
        self._retries = retries
        self._umask = hadoop.umask(options)
        self._client = self._new_client(_TRY_EACH_NAMENODE_ONCE)

    @functools.cached_property
    def _streaming_client(self) -> Any:
        """The client for files too large to buffer. We can't resend those, so it keeps the library's own retries."""
        return self._new_client({})

    def _new_client(self, defaults: Mapping[str, str]) -> Any:
        config = {**defaults, **{name: _hadoop_value(value) for name, value in self._options.items() if "." in name}}
        arguments = {name: value for name, value in self._options.items() if "." not in name}
        host = self._root.partition("://")[2]
        # A name without a port is a name service if the settings have one, and otherwise a host.
        addresses = [self._root if host else None, *([f"{self._root}:{DEFAULT_PORT}"] * _lacks_port(self._root))]
        for address in addresses:
            try:
                client = self._library.Client(address, config, **arguments)
            except (RuntimeError, TypeError, ValueError) as error:
                cause = error
            else:
                _fork_guard.clients.add(client)
                return client
        raise UsageError(
            f"Can't use {urls.redact(self._root)} ({cause}). Name the NameNode as hdfs://HOST:PORT/PATH, "
            "or point HADOOP_CONF_DIR at the cluster's settings."
        )

    def _retried(self, request: Callable[[], T], size: int = 0) -> T:
        return self._retries.run(_as_os_errors()(request), size)

    def stat(self, url: str) -> FileInfo:
        return _info(url, self._retried(lambda: self._client.get_file_info(self._path(url))))

    def read(self, url: str, start: int, end: int | None) -> bytes:
        def read_up_to(most: float) -> bytes | int:
            file = self._client.read(self._path(url))
            length: int = (len(file) if end is None else min(end, len(file))) - start
            return length if length > most else bytes(file.read_range(start, length)) if length > 0 else b""

        _fork_guard.before_read()
        # The deadline depends on the size, so for a large read the first request only returns the length.
        data = self._retried(lambda: read_up_to(HELD_BYTES // 4))
        return data if isinstance(data, bytes) else cast(bytes, self._retried(lambda: read_up_to(math.inf), data))

    def children(self, url: str) -> list[FileInfo]:
        path = self._path(url)
        entries: list[Any] = []

        def list_all() -> None:
            entries.clear()
            listing = self._client.list_status(path)
            while page := self._retries.once(lambda: list(itertools.islice(listing, _PAGE_ENTRIES))):
                entries.extend(page)

        self._retries.run(_as_os_errors()(list_all), times_out=True)
        # Listing a file gives that file.
        return [_info(urls.join(url, urls.basename(entry.path)), entry) for entry in entries if entry.path != path]

    def create(self, url: str) -> contextlib.AbstractContextManager[BinaryIO]:
        return self._create(url, overwrite=True)

    def create_if_absent(self, url: str, data: bytes) -> None:
        with self._create(url, overwrite=False) as file:
            file.write(data)

    def move(self, source: str, target: str) -> None:
        self._rename(self._path(source), self._path(target), overwrite=True)

    def delete(self, url: str) -> None:
        self._retried(lambda: self._client.delete(self._path(url)))

    def remove_empty_folder(self, url: str) -> None:
        with contextlib.suppress(OSError):  # the NameNode refuses a folder that holds anything
            if self.stat(url).is_dir:
                self.delete(url)

    @contextlib.contextmanager
    def _create(self, url: str, *, overwrite: bool) -> Iterator[BinaryIO]:
        folder, temporaries = self._path(urls.parent(url)), []

        def open_temporary(client: Any) -> Any:
            temporaries.append(posixpath.join(folder, temporary_name()))
            mode = self._library.WriteOptions(permission=0o666 & ~self._umask, create_parent=False)
            return self._in_folder(folder, lambda: client.create(temporaries[-1], mode))

        def write_whole(data: bytes) -> None:
            with open_temporary(self._client) as file:
                file.write(data)

        writer = _Writer(lambda: self._retried(lambda: open_temporary(self._streaming_client)), self._retries)
        try:
            yield cast(BinaryIO, writer)
            if (held := writer.finish()) is not None:
                self._retried(lambda: write_whole(held), len(held))
            self._rename(temporaries[-1], self._path(url), overwrite)
            temporaries.pop()
        finally:
            with contextlib.suppress(Exception):  # a failed clean-up must not hide its cause
                for left in temporaries:
                    self._retries.briefly().once(functools.partial(self._client.delete, left))

    def _rename(self, source: str, target: str, overwrite: bool) -> None:
        attempts = itertools.count()

        def rename() -> None:
            is_repeat = next(attempts) > 0
            try:
                self._in_folder(
                    posixpath.dirname(target), lambda: self._client.rename(source, target, overwrite), source
                )
            except FileNotFoundError:
                if not is_repeat:
                    raise
                self._client.get_file_info(target)  # an earlier attempt moved it, but its reply was lost

        self._retried(rename)

    def _in_folder(self, folder: str, request: Callable[[], T], needed: str | None = None) -> T:
        """Make the folder if the request fails without it. Another writer may remove it while it is empty."""
        for _ in range(3):
            try:
                with _as_os_errors():
                    return request()
            except FileNotFoundError:
                if needed:
                    self._client.get_file_info(needed)
                try:
                    self._client.mkdirs(folder, 0o777 & ~self._umask, create_parent=True)
                except FileExistsError:
                    raise NotADirectoryError(folder) from None
        return request()

    def _path(self, url: str) -> str:
        return url.removeprefix(self._root) or "/"


class _Writer(io.RawIOBase):
    """Buffers a small file, so that sending it can be retried. Streams a large one."""

    def __init__(self, open_file: Callable[[], Any], retries: Retries) -> None:
        self._open_file = open_file
        self._retries = retries
        self._file: Any = None
        self._held = bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._held += data
        if len(self._held) > HELD_BYTES:
            self._file = self._open_file() if self._file is None else self._file
            self._send()
        return len(data)

    def finish(self) -> bytes | None:
        """The whole file, unless it was streamed."""
        if self._file is None:
            return bytes(self._held)
        self._send()
        self._retries.once(_as_os_errors()(lambda: self._file.close()))
        return None

    def _send(self) -> None:
        data, self._held = self._held, bytearray()
        self._retries.once(_as_os_errors()(lambda: self._file.write(data)), len(data))


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    """Convert the NameNode's errors, which arrive as RuntimeErrors that hold a Java stack, to OSErrors."""
    try:
        yield
    except RuntimeError as error:
        text = " ".join(re.split(r"\n\s*at |\\n\\tat ", str(error))[0].split())
        kind = next((kind for name, kind in _JAVA_ERRORS.items() if name in text), None)
        raise (kind or (OSError if _RETRYABLE.search(text) else RefusedError))(text) from None
    except OSError as error:
        if "failed to lookup address" in str(error):
            raise socket.gaierror(str(error)) from None
        raise


def _lacks_port(root: str) -> bool:
    return root.startswith("hdfs://") and not re.search(r"(//|:\d+)$", root)


def _info(url: str, status: Any) -> FileInfo:
    return FileInfo(url, status.length, status.modification_time / 1000, is_dir=status.isdir)


def _hadoop_value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
