"""Mixing rows across a whole job: each task spills its rows into buckets, and each bucket is sorted.

A row's key is a hash of the seed, its input and its position, so the result is the same however the work is cut.
A spill file starts with a table of (offset, size, checksum), one entry a bucket, each pointing at an Arrow stream.
"""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from unischema.dataset.digests import splitmix
from unischema.errors import StorageError
from unischema.schema import columns
from unischema.storage import Storage
from unischema.threads import map_in_threads
from unischema.write.task.encode import EncodedRows
from unischema.write.task.parts import NumberedRows
from unischema.write.task.receipts import Receipt
from unischema.write.task.staging import StagingArea

BUCKET_BYTES = 64 << 20
RUN_BYTES = 64 << 20
PASS_BYTES = 128 << 20
_ENTRY_BYTES = 24
_TAKE_BYTES = 4 << 20
_SEGMENT_THREADS = 4


def bucket_count(size: int, tasks: int) -> int:
    """`size` is the bytes of the job's inputs."""
    return max(math.ceil(size / BUCKET_BYTES), math.ceil(tasks / 2), 1)


def row_keys(seed: int, sources: list[str], positions: NDArray[np.int64]) -> NDArray[np.uint64]:
    hashes = [xxhash.xxh3_64_intdigest(f"{seed}:{source}".encode(errors="backslashreplace")) for source in sources]
    return splitmix(np.array(hashes, np.uint64), positions)


def spill(rows: Iterable[EncodedRows], seed: int, buckets: int, staging: StagingArea, receipt: Receipt) -> None:
    for run in _runs(rows, seed):
        keys = _keys_of(run)
        bucket_of = keys % np.uint64(buckets)
        order = np.argsort(bucket_of, kind="stable")
        bounds = np.searchsorted(bucket_of[order], np.arange(buckets + 1, dtype=np.uint64))
        streams = [_to_stream(run, order[bounds[bucket] : bounds[bucket + 1]]) for bucket in range(buckets)]
        table, offset = [], buckets * _ENTRY_BYTES
        for stream in streams:
            table.append((offset, len(stream), xxhash.xxh3_64_intdigest(stream)))
            offset += len(stream)
        name = f"spill-{receipt.number:05d}-{receipt.attempt}-{len(receipt.spills)}.arrows"
        with staging.folder.storage.create(staging.url(name)) as file:
            for content in (np.array(table, "<u8").tobytes(), *filter(len, streams)):
                file.write(content)
        receipt.spills.append((name, offset))


def sorted_bucket(storage: Storage, spill_urls: Sequence[str], bucket: int) -> Iterator[NumberedRows]:
    """A bucket's rows in key order. One too large for memory is read in several passes, a range of keys each."""

    def entry(url: str) -> list[int]:
        start = bucket * _ENTRY_BYTES
        return list(np.frombuffer(storage.read(url, start, start + _ENTRY_BYTES), "<u8").tolist())

    segments = list(zip(spill_urls, map_in_threads(entry, spill_urls), strict=True))
    passes = max(math.ceil(sum(size for _, (_, size, _) in segments) / PASS_BYTES), 1)
    for number in range(passes):
        read = functools.partial(_read_segment, storage, number, passes)
        batches = [batch for batch in map_in_threads(read, segments, _SEGMENT_THREADS) if batch is not None]
        if batches:
            table = pa.Table.from_batches(batches).combine_chunks()
            batches.clear()
            yield from _in_key_order(table)


def _runs(rows: Iterable[EncodedRows], seed: int) -> Iterator[pa.Table]:
    """Tables of bounded size, with the source numbers and the keys as the last two columns."""
    held: list[pa.RecordBatch] = []
    size = 0
    for each in rows:
        added = [
            columns.from_numpy(each.source_numbers),
            columns.from_numpy(row_keys(seed, each.sources, each.positions)),
        ]
        schema = pa.schema([*each.batch.schema, *(pa.field("", column.type) for column in added)])
        held.append(pa.RecordBatch.from_arrays([*each.batch.columns, *added], schema=schema))
        size += held[-1].nbytes
        if size >= RUN_BYTES:
            run, held, size = pa.Table.from_batches(held).combine_chunks(), [], 0
            yield run
            del run
    if held:
        yield pa.Table.from_batches(held).combine_chunks()


def _keys_of(rows: pa.Table | pa.RecordBatch) -> NDArray[Any]:
    return columns.to_numpy(columns.one_chunk(rows.column(rows.num_columns - 1)))


def _to_stream(run: pa.Table, rows: NDArray[Any]) -> Any:
    if not len(rows):
        return b""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, run.schema) as writer:
        writer.write_table(run.take(columns.from_numpy(rows)))
    return sink.getvalue()


def _read_segment(storage: Storage, number: int, passes: int, segment: tuple[str, list[int]]) -> pa.RecordBatch | None:
    url, (offset, size, expected) = segment
    content = storage.read(url, offset, offset + size)
    if xxhash.xxh3_64_intdigest(content) != expected:
        raise StorageError(f"The intermediate file {url} is damaged. Delete it, and run the job again.")
    if not size:
        return None
    (batch,) = pa.ipc.open_stream(content)
    if passes == 1:
        return batch
    pass_of = (_keys_of(batch) >> np.uint64(32)) * np.uint64(passes) >> np.uint64(32)
    return batch.take(columns.from_numpy(np.flatnonzero(pass_of == number)))


def _in_key_order(table: pa.Table) -> Iterator[NumberedRows]:
    order = np.argsort(_keys_of(table), kind="stable")
    step = max(len(table) * _TAKE_BYTES // max(table.nbytes, 1), 1)
    numbers = columns.to_numpy(columns.one_chunk(table.column(table.num_columns - 2)))
    rows = table.select(range(table.num_columns - 2))
    for start in range(0, len(order), step):
        taken = order[start : start + step]
        (batch,) = rows.take(columns.from_numpy(taken)).combine_chunks().to_batches()
        yield batch, numbers[taken]
