"""LMDB: the keys in order, and values by key or by position."""

import contextlib
import itertools
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from unischema.errors import StorageError
from unischema.iotensor.column import OBJECT, Array, FileContents, SizedColumn, objects
from unischema.iotensor.source import ByteSource
from unischema.options import require
from unischema.storage import urls
from unischema.storage.compression import SIGNATURE_BYTES, detect


class _Environment:
    """The lmdb library lets a process open a file only once, so all readers of a file share one environment."""

    def __init__(self, path: str) -> None:
        lmdb = require("lmdb", "io", "Reading LMDB")
        # Without the lock file, which would be written beside the data.
        self.handle = lmdb.open(path, subdir=False, readonly=True, lock=False, readahead=False)
        weakref.finalize(self, self.handle.close)
        # The file is mapped into memory, where reading past its end would kill the process.
        needed = (self.handle.info()["last_pgno"] + 1) * self.handle.stat()["psize"]
        if os.path.getsize(path) < needed:
            self.handle.close()
            raise ValueError(f"it is cut short: its header promises {needed:,} bytes")


_environments: "weakref.WeakValueDictionary[tuple[int, int], _Environment]" = weakref.WeakValueDictionary()
_opening = threading.Lock()


def open_lmdb(source: ByteSource) -> FileContents:
    require("lmdb", "io", "Reading LMDB")
    if source.ref.member is None and source.storage.stat(source.ref.url).is_dir:
        source.ref = source.ref.replace(url=urls.join(source.ref.url, "data.mdb"))
    path = _local_path(source)
    with source.faults("LMDB"), _opening:
        status = os.stat(path)
        identity = (status.st_dev, status.st_ino)
        held = [_environments.get(identity) or _environments.setdefault(identity, _Environment(path))]
        source.stack.callback(held.clear)
        count, last_write = held[0].handle.stat()["entries"], held[0].handle.info()["last_txnid"]
    known: list[bytes] = []

    def check_unchanged() -> None:
        if held[0].handle.info()["last_txnid"] != last_write:
            raise StorageError(f"{source.name} changed while it was open. Open it again once its writer is done.")

    @contextlib.contextmanager
    def reading() -> Iterator[Any]:
        """A read transaction that fails if the file changes: without the lock file, a writer may reuse its pages."""
        with source.faults("LMDB"):
            check_unchanged()
            with held[0].handle.begin() as transaction:
                yield transaction
            check_unchanged()

    def keys(start: int, stop: int) -> Array:
        """The keys in a range. A B-tree can't seek by position, so keys are walked as far as needed, and cached."""
        with reading() as transaction:
            if len(known) < stop:
                cursor = transaction.cursor()
                if not known or (cursor.set_key(known[-1]) and cursor.next()):
                    known.extend(itertools.islice(cursor.iternext(values=False), stop - len(known)))
            if len(known) < stop:
                raise ValueError("it holds fewer keys than its header says")
        return objects(known[start:stop])

    def values(start: int, stop: int) -> Array:
        return objects(map(lookup, keys(start, stop)))

    def lookup(key: bytes) -> Any:
        with reading() as transaction:
            return transaction.get(key) if 0 < len(key) <= held[0].handle.max_key_size() else None

    key_column = SizedColumn(source.label("key"), OBJECT, (), count, keys)
    value_column = SizedColumn(source.label("value"), OBJECT, (), count, values)
    value_column.block_rows = 256
    return FileContents({"key": key_column, "value": value_column}, main=key_column, lookup=lookup)


def _local_path(source: ByteSource) -> str:
    ref = source.ref
    is_whole = ref.member is None and not ref.start and ref.end is None
    if is_whole and os.path.isfile(ref.url) and not detect(source.storage.read(ref.url, 0, SIGNATURE_BYTES)):
        return ref.url
    copy = source.stack.enter_context(tempfile.NamedTemporaryFile(suffix=".mdb"))  # noqa: SIM115
    with source.sequential() as content:
        shutil.copyfileobj(content, copy, 1 << 20)
    copy.flush()
    return copy.name
