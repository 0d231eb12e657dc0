"""Tar shards as a table of samples: an index of the headers, then one ranged read a member."""

import functools
import io
import itertools
from collections.abc import Iterable
from typing import Any

from unischema.errors import DataError
from unischema.iotensor.column import OBJECT, Array, Column, FileContents, Key, SizedColumn, chunks_of, objects
from unischema.iotensor.source import ByteSource, Resources, find_refs
from unischema.storage import Storage
from unischema.storage.raw import RangedReader
from unischema.tar.headers import RECORD
from unischema.tar.index import TarIndex
from unischema.tar.indexing import build_index
from unischema.tar.samples import TarOptions

_BLOCK_ROWS = 256


def open_tar(resources: Resources, urls: Any, storage: Storage, key_split: Any, max_member_bytes: int) -> FileContents:
    options = TarOptions(key_split, max_member_bytes)
    shards = [ByteSource(ref, storage) for ref, _ in find_refs(urls, storage)]
    for shard in shards:
        resources.stack.callback(shard.close)
    indexes = [_index(shard, options) for shard in shards]
    starts = [0, *itertools.accumulate(map(len, indexes))]

    def read(extension: str | None, start: int, stop: int) -> Array:
        resources.check_open()
        parts = chunks_of(starts, start, stop)
        return objects(
            cell
            for shard, low, high in parts
            for cell in _cells(shards[shard], indexes[shard], extension, range(low, high))
        )

    extensions = dict.fromkeys(extension for index in indexes for extension in index.extensions)
    columns: dict[Key, Column] = {}
    for name, extension in {"__key__": None, **{extension: extension for extension in extensions}}.items():
        columns[name] = SizedColumn(resources.label(name), OBJECT, (), starts[-1], functools.partial(read, extension))
        columns[name].block_rows = _BLOCK_ROWS
    return FileContents(columns, metadata={"ignored": sum(index.ignored.count for index in indexes)})


def _index(shard: ByteSource, options: TarOptions) -> TarIndex:
    size = shard.size
    # A range from `FileRef.split` lacks the end marker, unless it is the last.
    padding = RECORD if shard.ref.metadata.get("split") == "tar" else 0
    raw = RangedReader(shard.name, size + padding, lambda start, end: shard.read(start, end).ljust(end - start, b"\0"))
    with io.BufferedReader(raw) as stream:
        return build_index(stream, shard.name, options)


def _cells(shard: ByteSource, index: TarIndex, extension: str | None, samples: range) -> Iterable[Any]:
    if extension is None:
        yield from map(index.key, samples)
        return
    for sample in samples:
        if sample in index.faults:
            member, reason = index.faults[sample]
            raise DataError(reason, source=shard.name, member=member)
        members = range(index.member_starts[sample], index.member_starts[sample + 1])
        found = next((at for at in members if index.extensions[index.extension_ids[at]] == extension), None)
        yield (None if found is None else shard.read(index.offsets[found], index.offsets[found] + index.sizes[found]))
