"""One pass of a reader: windows are fetched ahead, and chunks are decoded ahead and handed over in order.

All planning happens in the consumer's thread, so timing never affects what is yielded.
"""

from __future__ import annotations

import functools
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unischema.read.decode import batches
from unischema.read.decode.cells import Rows
from unischema.read.decode.faults import RowFault
from unischema.read.fetch.cache import fetch_threads
from unischema.read.order.schedule import Position, Schedule
from unischema.read.passes import Chunk, Chunking
from unischema.read.plan import ReadPlan
from unischema.read.purges import PurgeWatch
from unischema.read.run.tasks import Inline, Task, Threads
from unischema.read.run.windows import Places, WindowFetcher
from unischema.schema.ragged import Batch
from unischema.schema.recycling import Recycler

_CHUNK_BYTES = 4 << 20
# Each column adds a fixed overhead to a chunk, so a wide table gets larger chunks.
_COLUMN_BYTES = 1 << 16
# Decoding and transforms take time by the row, and small chunks spread it evenly over the workers.
_SLOW_CHUNK_ROWS = 512
_SLOW_CHUNK_STORED_BYTES = 1 << 20
_QUEUE_BYTES = 64 << 20


@dataclass(frozen=True, slots=True)
class _PendingChunk:
    task: Task
    rows: int
    items: int
    window_number: int
    """The last window slice that it needs, counted from the start of the pass."""


class Pipeline:
    """The `ChunkSource` of one reader."""

    def __init__(self, plan: ReadPlan, start: Position, chunking: Chunking, purges: PurgeWatch) -> None:
        self._plan, self._purges = plan, purges
        pool, schedule = plan.pool, plan.schedule
        self._runner = (
            Inline()
            if pool.kind == "dummy"
            else Threads(fetch_threads(plan.table, pool, plan.shuffle.buffer_bytes), pool.size)
        )
        self._processes = None
        decode: Callable[..., list[Batch]] = plan.decoder
        if pool.kind == "process" and plan.decoder.is_slow:
            from unischema.read.run.processes import Processes

            decode = self._processes = Processes(plan.decoder)
        item_bytes = schedule.item_rows * max(sum(map(batches.row_bytes, plan.decoder.layout.fields)), 1)
        wide_bytes = min(len(plan.decoder.layout.fields) * _COLUMN_BYTES, 4 * _CHUNK_BYTES)
        chunk_items = _chunk_items(plan, item_bytes, chunking.size or max(_CHUNK_BYTES, wide_bytes))
        by_size = min(max(_QUEUE_BYTES // (chunk_items * item_bytes), pool.size + 1), 2 * pool.size + 2)
        self._depth = 1 if pool.kind == "dummy" else min(pool.queue_size, by_size)
        by_row = plan.fetches_by_row(chunking.workers)
        self._windows: WindowFetcher | None = WindowFetcher(plan, _epochs(schedule, start), self._runner, by_row)
        self._planned = _plan_chunks(plan, start, chunking, chunk_items, self._windows, decode)
        self._queue: deque[_PendingChunk] = deque()

    def take(self) -> Chunk | None:
        began = time.perf_counter()
        self._top_up()
        if not self._queue or (windows := self._windows) is None:
            return None
        pending = self._queue.popleft()
        columns = self._runner.wait(pending.task)
        self._purges.check()
        self._top_up()
        windows.read_ahead(pending.window_number)
        self._plan.diagnostics.add(rows=pending.rows, items=pending.items, wait_seconds=time.perf_counter() - began)
        return Chunk(columns, pending.rows, pending.items, last=not self._queue)

    def _top_up(self) -> None:
        for pending in itertools.islice(self._planned, self._depth - len(self._queue)):
            self._queue.append(pending)
            self._runner.decode(pending.task)

    def pause(self) -> None:
        self._runner.pause()
        if self._processes:  # only idle ones: another consumer thread may be using the rest
            self._processes.end_idle()

    def close(self) -> None:
        self._runner.close(self._end_processes)
        self._end_processes()
        if windows := self._windows:
            windows.close()
        self._planned, self._windows = iter(()), None
        self._queue = deque()

    def _end_processes(self) -> None:
        if self._processes:
            self._processes.end()


def _chunk_items(plan: ReadPlan, item_bytes: int, chunk_bytes: int) -> int:
    items = chunk_bytes // item_bytes
    stored_row = max(int(plan.table.group_bytes.sum()) // max(plan.table.num_rows, 1), 1)
    if plan.decoder.is_slow:
        items = min(items, min(_SLOW_CHUNK_ROWS, _SLOW_CHUNK_STORED_BYTES // stored_row) // plan.schedule.item_rows)
    elif plan.decoder.encoded:  # the schema doesn't tell the size of text and lists
        items = min(items, chunk_bytes // stored_row // plan.schedule.item_rows)
    return max(items, 1)


def _epochs(schedule: Schedule, start: Position) -> Iterator[Position]:
    end = schedule.end_epoch(start)
    later = itertools.count(start.epoch + 1) if end is None else range(start.epoch + 1, end)
    return itertools.chain([start] if start.epoch != end else [], map(start.at_epoch, later))


def _plan_chunks(
    plan: ReadPlan,
    start: Position,
    chunking: Chunking,
    chunk_items: int,
    windows: WindowFetcher,
    decode: Callable[..., list[Batch]],
) -> Iterator[_PendingChunk]:
    item_rows, items_before, recycler = plan.schedule.item_rows, 0, Recycler()
    for position in _epochs(plan.schedule, start):
        for rows in _chunk_rows(plan.schedule.runs_left(position), chunk_items * item_rows * chunking.workers):
            parts, done = [], 0
            for held, first, stop in windows.take(rows):
                places: Places = range(first, stop)
                if chunking.workers > 1:
                    items = items_before + np.arange(done, done + stop - first) // item_rows
                    places = first + np.flatnonzero(chunking.owns(items))
                done += stop - first
                if len(places):
                    parts.append((held, places))
            items_before += -(-rows // item_rows)
            if own_rows := sum(len(places) for _, places in parts):
                fetches, fetched = windows.gather(parts)
                draws = np.concatenate([np.asarray(places) for _, places in parts]) if plan.classes else None
                task = Task(functools.partial(_decode, plan, decode, recycler, position, fetched, draws), fetches)
                yield _PendingChunk(task, own_rows, -(-own_rows // item_rows), windows.number)


def _chunk_rows(runs: list[int], most: int) -> Iterator[int]:
    return (min(most, run - start) for run in runs for start in range(0, run, most))


def _decode(
    plan: ReadPlan,
    decode: Callable[..., list[Batch]],
    recycler: Recycler,
    position: Position,
    fetched: Callable[[], Rows],
    draws: NDArray[np.int64] | None,
) -> list[Batch]:
    began = time.perf_counter()
    try:
        with recycler.in_use():
            rows = fetched()
            rows.draws = draws
            rows.decoded |= plan.decoder.origins.values(plan.table, rows.row_ids)
            return decode(rows, position.seed, position.epoch, plan.batch_size)
    except RowFault as fault:
        raise fault.located(plan.table) from fault.__cause__
    finally:
        plan.diagnostics.add(decode_seconds=time.perf_counter() - began)
