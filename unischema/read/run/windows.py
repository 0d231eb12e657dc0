"""Fetches a pass's shuffle windows ahead of the consumer, as far as the shuffle buffer has room."""

import functools
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unischema.read.decode.cells import Rows
from unischema.read.fetch.cache import GroupReader
from unischema.read.fetch.held import HeldRows, ReadGroup
from unischema.read.fetch.rows import RowFetcher
from unischema.read.order.epoch import ShuffleWindow
from unischema.read.order.schedule import Position
from unischema.read.plan import Order, ReadPlan
from unischema.read.run.tasks import Inline, Task
from unischema.schema.recycling import Recycler
from unischema.threads import SharedDeadline

Places = range | NDArray[np.int64]
_READ_AHEAD_BYTES = 64 << 20
_READ_AHEAD_WINDOWS = 32


class HeldWindow:
    """A shuffle window's rows, or only their numbers. It can be asked for them once all of `tasks` are done."""

    def __init__(self, plan: ReadPlan, order: Order, window: ShuffleWindow, read: ReadGroup | None) -> None:
        """Without `read`, nothing is fetched."""
        self.window, self._span = window, plan.selection.span
        contents = order.contents(window)
        needed = [plan.selection.rows_for(group, members) for group, members in contents]
        chosen = [(group, rows) for (group, _), (rows, _) in zip(contents, needed, strict=True)]
        dense, encoded = (plan.decoder.dense, plan.decoder.encoded) if read else ((), ())
        self._rows = HeldRows(plan.table, chosen, dense, encoded)
        firsts = [
            start + first for start, (_, first) in zip(self._rows.starts, needed, strict=False) if first is not None
        ]
        self._first_rows = np.concatenate(firsts) if firsts else None
        self._mixing = Task(functools.partial(order.mixing, window))
        if read is None:
            self.tasks = [self._mixing, Task(self._rows.number_all)]
        else:
            loads = [Task(functools.partial(self._rows.load, number, read)) for number in range(len(chosen))]
            self.tasks = [self._mixing, *loads]

    def take(self, places: Places) -> Rows:
        """The rows at some places; for an NGram, each place's run of rows."""
        mixing, first = self._mixing.result, self.window.start
        rows = (
            mixing[places.start - first : places.stop - first] if isinstance(places, range) else mixing[places - first]
        )
        if self._first_rows is not None:
            rows = (self._first_rows[rows, None] + np.arange(self._span)).ravel()
        return self._rows.take(rows)


@dataclass(slots=True)
class WindowSlice:
    """A range of places in an epoch's order, all within one shuffle window."""

    order: Order
    window: ShuffleWindow
    start: int
    stop: int
    held: HeldWindow | None = None


def window_slices(plan: ReadPlan, positions: Iterator[Position]) -> Iterator[WindowSlice]:
    for position in positions:
        order = plan.order(position)
        for start, stop in plan.schedule.ranges(position):
            for window in order.windows(start, stop):
                yield WindowSlice(order, window, max(start, window.start), min(stop, window.stop))


class WindowFetcher:
    """The pass's windows in order, each fetched once it is needed or there is room for it."""

    def __init__(self, plan: ReadPlan, positions: Iterator[Position], runner: Inline, by_row: bool) -> None:
        """With `by_row`, windows hold only their rows' numbers, and each chunk fetches its own rows."""
        self._plan, self._runner = plan, runner
        self._by_row = RowFetcher(plan.table) if by_row else None
        self._read = GroupReader(plan.table, plan.decoder.columns, plan.cache, plan.diagnostics)
        self._deadline = SharedDeadline()
        self._unplanned = window_slices(plan, positions)
        self._started: deque[WindowSlice] = deque()
        self._latest: tuple[Order, HeldWindow] | None = None
        self._weights: deque[int] = deque()
        """The bytes of each started window, from the one that the consumer is reading onwards."""
        self._consumer_at = 0
        self._recycler = Recycler()
        self.number = 0
        """Which window slice `take` used last, counted from the start of the pass."""

    def take(self, rows: int) -> Iterator[tuple[HeldWindow, int, int]]:
        """The next rows, as ranges of places."""
        while rows:
            if not self._started:
                self._start_next()
            window_slice = self._started[0]
            self.number = self._consumer_at + len(self._weights) - len(self._started)
            start, window_slice.start = window_slice.start, min(window_slice.start + rows, window_slice.stop)
            rows -= window_slice.start - start
            if window_slice.start == window_slice.stop:
                self._started.popleft()
            assert window_slice.held is not None
            yield window_slice.held, start, window_slice.start

    def gather(self, parts: Sequence[tuple[HeldWindow, Places]]) -> tuple[list[Task], Callable[[], Rows]]:
        """The tasks to wait for, and a call that then gives the rows at some places."""
        ready = [task for held, _ in parts for task in held.tasks]
        take = functools.partial(_take, parts)
        if self._by_row is None:
            return ready, take
        fetch = Task(functools.partial(self._deadline.run, _fetch, self._plan, self._by_row, take), after=ready)
        self._runner.fetch(fetch)
        return [*ready, fetch], fetch.outcome

    def read_ahead(self, consumer_at: int) -> None:
        """Start more fetches, given that the slices before number `consumer_at` have been freed."""
        for _ in range(consumer_at - self._consumer_at):
            self._weights.popleft()
        self._consumer_at = consumer_at
        room = min(self._plan.shuffle.buffer_bytes // 2, _READ_AHEAD_BYTES)
        while len(self._weights) < 2 or (
            len(self._weights) < _READ_AHEAD_WINDOWS and sum(self._weights) + self._weights[-1] <= room
        ):
            if not self._start_next():
                return

    def close(self) -> None:
        self._read.close()
        self._recycler.close()

    def _start_next(self) -> bool:
        window_slice = next(self._unplanned, None)
        if window_slice is None:
            return False
        latest = self._latest
        if latest and latest[0] is window_slice.order and latest[1].window == window_slice.window:
            window_slice.held = latest[1]
        else:
            with self._recycler.in_use():
                fetches = not self._by_row and self._plan.decoder.columns
                read = functools.partial(self._deadline.run, self._read) if fetches else None
                window_slice.held = HeldWindow(self._plan, window_slice.order, window_slice.window, read)
            self._recycler.drop_spares()  # unused blocks would exceed shuffle_buffer_mb
            self._latest = window_slice.order, window_slice.held
            for task in window_slice.held.tasks:
                self._runner.fetch(task)
        self._started.append(window_slice)
        self._weights.append(window_slice.window.weight)
        return True


def _take(parts: Sequence[tuple[HeldWindow, Places]]) -> Rows:
    return Rows.joined([held.take(places) for held, places in parts])


def _fetch(plan: ReadPlan, fetcher: RowFetcher, numbered: Callable[[], Rows]) -> Rows:
    began = time.perf_counter()
    rows = fetcher.fetch(numbered().row_ids, plan.decoder.dense, plan.decoder.encoded)
    plan.diagnostics.add(fetch_seconds=time.perf_counter() - began)
    return rows
