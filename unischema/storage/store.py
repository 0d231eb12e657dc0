"""`Storage`: files on any store, with unischema's errors."""

import contextlib
import errno
import io
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeVar, cast

from unischema.errors import AccessDeniedError, DeadlineError, NotFoundError, StorageError, UnischemaError, UsageError
from unischema.storage import urls
from unischema.storage.backends.base import Allocate, Backend, FileInfo, temporary_name
from unischema.storage.backends.commands import handlers_in_force
from unischema.storage.backends.schemes import backend_for
from unischema.storage.raw import GuardedReader, GuardedWriter, RangedReader
from unischema.storage.retries import OPTION, GaveUpError, NoCredentialsError, RefusedError, Retries
from unischema.threads import PerProcess

T = TypeVar("T")

_BUFFER_BYTES = 1 << 16


@dataclass
class _Worker:
    job: str | None = None
    backends: dict[tuple[str, str, str], Backend] = field(default_factory=dict)


_worker = PerProcess(_Worker)


def work_for(job: str) -> None:
    """Declare that this process runs a job's tasks, which then share clients and look up credentials only once."""
    worker = _worker.get()
    if worker.job != job:
        worker.job, worker.backends = job, {}


class Storage:
    """Files on any store, by normalised URL. Thread-safe, fork-safe and picklable.

    A missing file is a NotFoundError and any other fault a StorageError, inside streams too.
    """

    def __init__(self, options: Mapping[str, Any] | None = None, handlers: Mapping[str, str] | None = None) -> None:
        self.options = dict(options or {})
        # Copied now and pickled with this object, so that executors use the driver's handlers.
        self.handlers = handlers_in_force() if handlers is None else dict(handlers)
        self._backends: PerProcess[dict[str, Backend]] = PerProcess(dict)  # connections don't survive a fork
        self._connecting = PerProcess(threading.Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.options, self.handlers)

    def backend(self, url: str) -> Backend:
        """The backend for a URL's bucket or host, which connects on first use."""
        backends = self._backends.get()
        root = "" if url.startswith("/") else "/".join(url.split("/", 3)[:3])
        if root not in backends:
            with self._connecting.get(), self.explain_errors("connect to", url):
                if root not in backends:
                    backends[root] = self._connect(url, root)
        return backends[root]

    def _connect(self, url: str, root: str) -> Backend:
        worker = _worker.get()
        if not worker.job:
            return backend_for(url, self.options, self.handlers, Retries(self.options))
        key = (root, repr(self.options), repr(self.handlers))
        if key not in worker.backends:
            retries = Retries(self.options, known_to_exist=True)
            worker.backends[key] = backend_for(url, self.options, self.handlers, retries)
        return worker.backends[key]

    def stat(self, url: str) -> FileInfo:
        return self._ask("look at", url, lambda backend: backend.stat(url))

    def exists(self, url: str) -> bool:
        try:
            self.stat(url)
        except NotFoundError:
            return False
        return True

    def refuses_missing_files(self, url: str) -> bool:
        """Whether a web server refuses requests for missing files beside this one, so a refusal may mean "not found".

        S3 does so for anyone who may not list the bucket.
        """
        if urls.is_http(url):
            try:
                self.exists(urls.join(urls.parent(url), os.urandom(8).hex() + os.path.splitext(urls.basename(url))[1]))
            except AccessDeniedError:
                return True
        return False

    def read(self, url: str, start: int = 0, end: int | None = None) -> bytes:
        """The bytes from `start` up to `end`, fewer only where the file ends."""
        if end is not None and end <= start:
            return b""
        return self._ask("read", url, lambda backend: backend.read(url, start, end))

    def read_range(self, url: str, start: int, end: int, allocate: Allocate) -> bytes | memoryview:
        """`read`, into memory from `allocate` where the store can do that without a copy."""
        if end <= start:
            return b""
        return self._ask("read", url, lambda backend: backend.read_range(url, start, end, allocate))

    def open(self, url: str) -> BinaryIO:
        """A buffered stream, seekable wherever the store allows."""
        stream = self._ask("open", url, lambda backend: backend.open(url))
        raw = self._ranged_reader(url) if stream is None else self._guarded(url, stream)
        return cast(BinaryIO, io.BufferedReader(raw, _BUFFER_BYTES))

    def children(self, url: str) -> list[FileInfo]:
        """The files and folders directly in a folder, sorted. A folder that isn't there is empty."""
        try:
            entries = self._ask("list", url, lambda backend: backend.children(url))
        except NotFoundError:
            return []
        return sorted(entries, key=lambda entry: entry.url)

    def as_matched(self, entry: FileInfo, pattern: str, is_last: bool) -> FileInfo:
        """A hook for globs, called on each entry that `pattern` matches. A subclass may make an archive a folder."""
        return entry

    def walk(self, url: str) -> Iterator[FileInfo]:
        """Every file below a folder, sorted by URL. A folder that isn't there is empty."""
        with contextlib.suppress(NotFoundError), self.explain_errors("list", url):
            yield from self.backend(url).walk(url)

    def is_plain_folder(self, url: str) -> bool:
        """Whether the store itself can list this folder. It can't list one inside an archive or on a web server."""
        return not urls.is_http(url)

    def walk_after(self, url: str, after: str) -> Iterator[FileInfo]:
        """Part of `walk`, in the store's own order. Only for a backend that `lists_key_ranges`."""
        with contextlib.suppress(NotFoundError), self.explain_errors("list", url):
            yield from self.backend(url).walk_after(url, after)

    @contextlib.contextmanager
    def create(self, url: str) -> Iterator[BinaryIO]:
        """A stream to write to. The file appears, or is replaced, only when the block ends cleanly."""
        with contextlib.ExitStack() as stack:
            with self.explain_errors("write", url):
                stream = stack.enter_context(self.backend(url).create(url))
            try:
                yield cast(BinaryIO, GuardedWriter(stream, lambda: self.explain_errors("write", url)))
            except BaseException as error:
                with contextlib.suppress(Exception):  # a failed clean-up must not hide its cause
                    stack.pop_all().__exit__(type(error), error, error.__traceback__)
                raise
            with self.explain_errors("write", url):
                stack.close()

    @contextlib.contextmanager
    def probe_file(self, folder: str) -> Iterator[str]:
        """The URL of a hidden file in a folder, which is gone after the block, as are any folders made for it."""
        missing, url = [], folder
        if self.backend(folder).has_folders:
            while url.count("/") > (1 if url.startswith("/") else 2) and not self.exists(url):
                missing.append(url)
                url = urls.parent(url)
        with contextlib.ExitStack() as undo:
            for made in reversed(missing):
                undo.callback(self.remove_empty_folder, made)
            probe = urls.join(folder, temporary_name())
            self.write(probe, b"probe")
            undo.callback(self.delete, probe)
            yield probe

    def write(self, url: str, data: bytes) -> None:
        with self.create(url) as stream:
            stream.write(data)

    def create_if_absent(self, url: str, data: bytes) -> bool:
        """Create the file unless it exists, and return whether it did. After a StorageError, read it back to know."""
        with self.explain_errors("create", url):
            try:
                self.backend(url).create_if_absent(url, data)
            except FileExistsError:
                return False
        return True

    def has_exclusive_create(self, folder: str) -> bool:
        """Whether racing writers are safe in a folder. Finding out may write and delete a file there."""
        return self._ask("write in", folder, lambda backend: backend.has_exclusive_create(folder))

    def move(self, source: str, target: str) -> None:
        with self.explain_errors("move", source):
            self.backend(source).move(source, target)

    def delete(self, url: str) -> None:
        """Delete a file, if it is there."""
        with contextlib.suppress(NotFoundError):
            self._ask("delete", url, lambda backend: backend.delete(url))

    def remove_empty_folder(self, url: str) -> None:
        with self.explain_errors("remove", url):
            self.backend(url).remove_empty_folder(url)

    def _guarded(self, url: str, stream: BinaryIO) -> io.RawIOBase:
        return GuardedReader(url, stream, lambda: self.explain_errors("read", url))

    def _ranged_reader(self, url: str) -> io.RawIOBase:
        info = self.stat(url)
        if info.is_dir:
            raise UsageError(f"Can't open {urls.redact(url)}: it is a folder. Name a file.")

        def read_range(start: int, end: int) -> bytes:
            return self._ask("read", url, lambda backend: backend.read_unchanged(info, start, end))

        if info.size < 0:
            return self._guarded(url, self._ask("open", url, lambda backend: backend.open_unsized(info)))
        return RangedReader(url, info.size, read_range)

    def _ask(self, action: str, url: str, call: Callable[[Backend], T]) -> T:
        backend = self.backend(url)
        try:
            return call(backend)
        except Exception:
            with self.explain_errors(action, url):  # entered only now, as it costs more than a small file's read
                raise

    @contextlib.contextmanager
    def explain_errors(self, action: str, url: str) -> Iterator[None]:
        """Turn a backend's error into one of ours, which has a remedy and no secrets."""
        try:
            yield
        except UnischemaError:
            raise
        except (FileNotFoundError, NotADirectoryError):
            raise NotFoundError(f"Can't {action} {urls.redact(url)}: no such file or folder. Check the path.") from None
        except NoCredentialsError as error:
            # In a task, the likely cause is a failed lookup of the instance's role, so the task is worth retrying.
            raise (StorageError if _worker.get().job else UsageError)(str(error)) from None
        except IsADirectoryError:
            raise UsageError(f"Can't {action} {urls.redact(url)}: it is a folder. Name a file.") from None
        except Exception as error:
            ours, remedy = StorageError, "Check the store, then try again"
            if isinstance(error, PermissionError):
                ours, remedy = AccessDeniedError, "Check its permissions and your credentials"
            elif getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                remedy = "Free some space, then try again"
            elif isinstance(error, GaveUpError):
                ours = DeadlineError
                remedy = f"Check the store, then try again; `{OPTION}` in storage_options sets how long to try"
            kind = "" if isinstance(error, GaveUpError | RefusedError) else f"{type(error).__name__}: "
            cause = self._without_secrets(f"{kind}{error}")
            # No chaining: the client's own error may quote credentials.
            raise ours(f"Can't {action} {urls.redact(url)} ({cause}). {remedy}.") from None

    def _without_secrets(self, text: str) -> str:
        for secret in _secrets(self.options):
            text = text.replace(secret, "***")
        return urls.redact(text)


class StorageView(Storage):
    """A `Storage` that wraps another and uses its connections. A subclass overrides the calls that it changes."""

    def __init__(self, inner: Storage) -> None:
        super().__init__(inner.options, inner.handlers)
        self.inner = inner

    def __reduce__(self) -> tuple[Any, ...]:
        return self.inner.__reduce__()

    def backend(self, url: str) -> Backend:
        return self.inner.backend(url)


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and len(value) > 3:
            words = ("key", "secret", "token", "password", "credential", "authorization", "connection_string")
            if any(word in str(name).lower() for word in words):
                yield value
