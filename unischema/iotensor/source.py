"""The file behind an IOTensor, and the conversion of libraries' exceptions to unischema's errors."""

import contextlib
import functools
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, cast

from unischema.errors import DataError, UnischemaError, UsageError
from unischema.refs.fileref import FileRef, as_ref, locate
from unischema.schema.media.files import LibraryStream
from unischema.storage import Storage, urls
from unischema.storage.compression import SIGNATURE_BYTES, decompressed, detect
from unischema.storage.patterns import find_files
from unischema.storage.raw import RangedReader


class Resources:
    """What an IOTensor holds open. It is released by `close`, or when no column needs it any more."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lock = threading.RLock()
        self.stack = contextlib.ExitStack()
        self._release = weakref.finalize(self, self.stack.close)

    def close(self) -> None:
        with self.lock:
            self._release()

    def check_open(self) -> None:
        if not self._release.alive:
            raise UsageError(f"{self.name} was closed. Open it again.")

    def label(self, column: object) -> str:
        return f"{self.name}, column {column!r}"


class ByteSource(Resources):
    """A file's bytes by position. No file offset is shared, so threads and forked workers can all read."""

    def __init__(self, ref: FileRef, storage: Storage) -> None:
        super().__init__(ref.name)
        self.ref = ref
        self.storage = storage
        self._swallowed: list[BaseException] = []

    @contextlib.contextmanager
    def sequential(self) -> Iterator[BinaryIO]:
        """The content from its start, with any compression undone."""
        with self.ref.open(self.storage) as file, decompressed(file, self.name)[0] as content:
            yield content

    @property
    def size(self) -> int:
        return self._ranges[0]

    def read(self, start: int, end: int) -> bytes:
        size, read_range = self._ranges
        return read_range(start, min(end, size)) if start < min(end, size) else b""

    def stream(self, view: RangedReader | None = None) -> BinaryIO:
        """A seekable stream of the file, or of `view`, to hand to a library. Use it inside a `faults` block."""
        return cast(BinaryIO, LibraryStream(view or RangedReader(self.name, *self._ranges), self._swallowed))

    @functools.cached_property
    def _ranges(self) -> tuple[int, Callable[[int, int], bytes]]:
        ref, storage = locate(self.ref, self.storage), self.storage
        if ref.compression is None and (ref.member is None or ref.end is not None):
            size = (storage.stat(ref.url).size if ref.end is None else ref.end) - ref.start

            def read_range(start: int, end: int) -> bytes:
                return ref.replace(start=ref.start + start, end=ref.start + end).read(storage)

            if size >= 0 and detect(read_range(0, min(size, SIGNATURE_BYTES))) is None:
                return size, read_range
        # What is compressed, or of unknown size, can't be read by position: it is copied to disk once.
        copy = self.stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with self.sequential() as content:
            shutil.copyfileobj(content, copy, 1 << 20)
        copy.flush()
        return copy.tell(), lambda start, end: os.pread(copy.fileno(), end - start, start)

    def damaged(self, kind: str, cause: object) -> DataError:
        return DataError(
            f"it can't be read as {kind} ({cause}). Check its format, or copy the file again.",
            source=self.name,
        )

    @contextlib.contextmanager
    def faults(self, kind: str, field: str | None = None) -> Iterator[None]:
        """Lock the file during a library call. An exception is reported as a damaged file, unless storage failed."""
        with self.lock:
            self.check_open()
            try:
                yield
            except UnischemaError:
                raise
            except Exception as error:
                raise self.damaged(kind, str(error).strip() or type(error).__name__).at(field=field) from None
            finally:
                if self._swallowed:
                    cause = self._swallowed[0]
                    self._swallowed.clear()
                    raise cause from None


def find_refs(given: Any, storage: Storage) -> Iterator[tuple[FileRef, bool]]:
    """The files in references, paths, patterns and folders, and whether each was named outright."""
    given = given.numpy() if hasattr(given, "numpy") else given
    for item in [given] if isinstance(given, str | bytes | os.PathLike | FileRef) else given:
        ref = as_ref(item)
        if ref != FileRef(ref.url):
            yield ref, True
            continue
        for found in find_files(ref.url, storage):
            if not found.is_dir:
                yield FileRef(found.url), found.url == ref.url
                continue
            for file in storage.walk(found.url):
                if not is_hidden(urls.relative(file.url, found.url)):
                    yield FileRef(file.url), False


def is_hidden(path: str) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.split("/"))
