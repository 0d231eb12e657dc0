"""Temporary files in the output's store, through which a job's planning tasks pass lists too large for the driver."""

from __future__ import annotations

import array
import contextlib
import functools
import hmac
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from unischema.engines.base import Engine
from unischema.errors import ConflictError, NotFoundError, StorageError
from unischema.storage import Storage, urls
from unischema.threads import STORE_THREADS, map_in_threads

K = TypeVar("K")

_SIGNATURE_BYTES = 32
_SPOOLED_FROM = 8 << 20


class StoredList(NamedTuple):
    url: str
    start: int
    end: int
    pickled_size: int


@dataclass(frozen=True)
class Scratch:
    """The lists are pickled. Each is signed with a key that only this run knows, so no other file is ever unpickled."""

    storage: Storage
    url: str
    key: bytes = field(default_factory=lambda: os.urandom(32), repr=False)

    def write(self, lists: Mapping[K, list[Any]]) -> dict[K, StoredList]:
        """Store some lists in one new file."""
        url, content, stored = urls.join(self.url, f"{os.urandom(8).hex()}.list"), bytearray(), {}
        for name, items in lists.items():
            start, pickled = len(content), pickle.dumps(items, pickle.HIGHEST_PROTOCOL)
            packed = pa.compress(pickled, "lz4", asbytes=True)
            content += hmac.digest(self.key, packed, "sha256") + packed
            stored[name] = StoredList(url, start, len(content), len(pickled))
        if content:
            self.storage.write(url, bytes(content))
        return stored

    def read(self, lists: Iterable[StoredList]) -> list[Any]:
        """The items of all these lists, in order."""
        threads = STORE_THREADS if self.storage.backend(self.url).remote else 1
        return [item for items in map_in_threads(self._read_one, lists, threads) for item in items]

    def _read_one(self, stored: StoredList) -> list[Any]:
        try:
            content = self.storage.read(stored.url, stored.start, stored.end)
        except NotFoundError:
            raise ConflictError(
                f"The job's list of files in {urls.redact(self.url)} was deleted while it ran, as a purge of the "
                "dataset does. Nothing was committed. Run the job again."
            ) from None
        signature, packed = content[:_SIGNATURE_BYTES], content[_SIGNATURE_BYTES:]
        if not hmac.compare_digest(signature, hmac.digest(self.key, packed, "sha256")):
            raise StorageError(f"The temporary file {urls.redact(stored.url)} is damaged. Run the job again.")
        return list(pickle.loads(pa.decompress(packed, stored.pickled_size, "lz4")))


class SpooledTexts(Sequence[str]):
    """A list of texts that grows at its end. Once it is large, it is kept in a temporary file on the local disk."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_SPOOLED_FROM, prefix="unischema-")  # noqa: SIM115
        self._bounds = array.array("q", [0])
        weakref.finalize(self, self._file.close)

    def append(self, text: str) -> None:
        """Call this only before the first text is read."""
        self._bounds.append(self._bounds[-1] + self._file.write(text.encode(errors="surrogatepass")))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, number: Any) -> Any:
        size = self._bounds[number + 1] - self._file.seek(self._bounds[number])
        return self._file.read(size).decode(errors="surrogatepass")


class Workspace(contextlib.ExitStack):
    """What a source needs to list its inputs in tasks. The scratch folder is made on first use, and deleted on exit."""

    def __init__(self, engine: Engine, storage: Storage, parent_folder: str) -> None:
        super().__init__()
        self.engine, self._storage, self._url = engine, storage, urls.join(parent_folder, os.urandom(8).hex())

    @functools.cached_property
    def scratch(self) -> Scratch:
        self.enter_context(self._storage.probe_file(self._url))  # which also removes the folders that it had to make
        self.callback(self._delete_lists)
        return Scratch(self._storage, self._url)

    def _delete_lists(self) -> None:
        with contextlib.suppress(StorageError):  # vacuum will delete them
            map_in_threads(self._storage.delete, [file.url for file in self._storage.children(self._url)])
