"""Where a reader stands, and the passes that it has open."""

import threading
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

from unischema.errors import StoppedError
from unischema.read.decode.layout import OutputLayout
from unischema.read.passes import STOPPED, Chunking, Pass, StreamPosition, Timeline
from unischema.threads import PerProcess


class Cursor:
    """A reader's current position in its `Timeline`. Thread-safe, and it survives forks and pickling."""

    def __init__(
        self, timeline: Timeline[Any], layout: OutputLayout, batch_size: int | None, start: StreamPosition
    ) -> None:
        self._timeline: Timeline[StreamPosition] = timeline
        self._layout, self._batch_size, self._stopped = layout, batch_size, False
        self.pass_used = False
        """Whether a loop has started on the current pass, so that an adapter's next loop takes the next pass."""
        self.loop_ended = False
        """Whether a state saved now resumes with the next pass, and not with the empty rest of this one."""
        self._lock = PerProcess(threading.RLock)
        self._passes: weakref.WeakSet[Pass] = weakref.WeakSet()
        self._own_pass: Pass | None = None
        self._followed: weakref.ref[Pass] | None = None
        self._chunk_start, self._chunk_items = start, 0
        self.items: deque[Any] = deque()
        """What is left of the current chunk. Taking an item from here moves the position, with no lock."""

    def __reduce__(self) -> tuple[Any, ...]:
        flags = {"_stopped": self._stopped, "pass_used": self.pass_used, "loop_ended": self.loop_ended}
        return type(self), (self._timeline, self._layout, self._batch_size, self.position), flags

    @property
    def position(self) -> StreamPosition:
        with self._lock.get():
            return self._timeline.position_after(self._chunk_start, self._chunk_items - len(self.items))

    def seek(self, position: StreamPosition, *, loop_ended: bool = False) -> None:
        with self._lock.get():
            self.pass_used = self.loop_ended = loop_ended
            self._followed = None
            self.drop_read_ahead(position)

    def drop_read_ahead(self, position: StreamPosition) -> None:
        """Forget the items that were decoded but not taken, and go on from a position within the same loop."""
        with self._lock.get():
            running, self._own_pass = self._own_pass, None
            self._chunk_start, self._chunk_items = position, 0
            self._timeline.discard(list(self.items))
            self.items.clear()
            if running is not None:
                running.close()

    def follow(self, reading: Pass, *, pass_used: bool) -> None:
        """Track the progress of a pass that an adapter reads, until the cursor is moved in any other way."""
        with self._lock.get():
            self.seek(reading.start)
            self._followed, self.pass_used = weakref.ref(reading), pass_used

    def follows(self, reading: Pass) -> bool:
        return self._followed is not None and self._followed() is reading

    def advance(self, reading: Pass, items: int) -> None:
        """Note that the consumer has had this many items of an adapter's pass."""
        if self.follows(reading):
            self._chunk_start, self._chunk_items = reading.start, items

    def finish(self, reading: Pass) -> None:
        if self.follows(reading):
            self._end_loop(reading.start)

    def _end_loop(self, within: StreamPosition) -> None:
        self.seek(self._timeline.end_of_pass(within), loop_ended=True)
        # With several epochs, one loop is the whole training run, so a state saved at its end must not start again.
        self.loop_ended = self._timeline.num_epochs == 1

    def open_pass(self, start: StreamPosition, chunking: Chunking) -> Pass:
        with self._lock.get():
            if self._stopped:
                raise StoppedError(STOPPED)
            opened = Pass(self._timeline, start, chunking)
            self._passes.add(opened)
            return opened

    def __iter__(self) -> Iterator[Any]:
        """Leaving the loop early ends the workers. They start again if reading goes on."""
        try:
            while self.items or self.refill():
                try:
                    item = self.items.popleft()
                except IndexError:  # another thread took it
                    continue
                yield item
        finally:
            if (running := self._own_pass) is not None and running.usable:
                running.source.pause()

    def refill(self) -> bool:
        """Put the next chunk's items in `items`. False at the end of the pass."""
        with self._lock.get():
            if self.items:
                return True
            self._chunk_start, self._chunk_items, self._followed = self.position, 0, None
            if self._own_pass is None or not self._own_pass.usable:
                self._own_pass = self.open_pass(self._chunk_start, Chunking())
            try:
                chunk = next(self._own_pass, None)
                if chunk is None:
                    self._end_loop(self._chunk_start)
                    return False
                items = self._layout.split(chunk, self._batch_size)
            except BaseException:  # rewind, so that the next call reads the same rows
                self.drop_read_ahead(self._chunk_start)
                raise
            self.items, self._chunk_items = deque(items), len(items)
            self.pass_used, self.loop_ended = self._own_pass.items is not None, False
            return True

    def pause(self) -> None:
        for opened in list(self._passes):
            if opened.usable:
                opened.source.pause()

    def stop(self) -> None:
        self._stopped = True
        for opened in list(self._passes):
            opened.close()
        self.drop_read_ahead(self.position)
