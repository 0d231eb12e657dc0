"""A pass is one run through `num_epochs` epochs. It goes along a `Timeline`, and yields chunks of items."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from unischema.errors import StoppedError, UsageError
from unischema.schema.ragged import Batch
from unischema.threads import PerProcess

STOPPED = "Trying to read a sample from a reader that was stopped. Read it inside its `with` block, or make a new one."


@dataclass(frozen=True, slots=True)
class Chunk:
    """Whole items of one epoch, as new, aligned arrays. Only its last batch can be short."""

    columns: list[Batch]
    rows: int
    items: int
    last: bool
    """Whether the pass ends with it."""


@dataclass(frozen=True, slots=True)
class Chunking:
    size: int | None = None
    """About how many decoded bytes to put in a chunk."""
    worker: int = 0
    workers: int = 1
    turn: int = 1
    """The workers take turns, `turn` items at a time, and only the items of `worker` are yielded."""

    def owns(self, items: NDArray[np.int64]) -> NDArray[np.bool_]:
        owned: NDArray[np.bool_] = items // self.turn % self.workers == self.worker
        return owned

    def own_item(self, number: int) -> int:
        """The position in the whole pass of this worker's item number `number`."""
        turns, within_turn = divmod(number, self.turn)
        return (turns * self.workers + self.worker) * self.turn + within_turn


class ChunkSource(Protocol):
    def take(self) -> Chunk | None:
        """The next chunk, or None at the end."""

    def pause(self) -> None:
        """End all threads and processes until the next `take`, but keep their work."""

    def close(self) -> None: ...


class StreamPosition(Protocol):
    """An immutable place between two items. Only the timeline that made it knows what else it holds."""

    @property
    def seed(self) -> int: ...

    @property
    def epoch(self) -> int: ...

    @property
    def at_pass_start(self) -> bool: ...


P = TypeVar("P", bound=StreamPosition)


class Timeline(ABC, Generic[P]):
    """The sequence of all items of a reader or a mix. It computes positions; `Cursor` holds the current one."""

    num_epochs: int | None
    """The epochs in a pass, or None if it is endless."""

    @abstractmethod
    def position_after(self, position: P, items: int) -> P:
        """The position some items later, which may lie in a later pass."""

    def position_within_item(self, position: P, rows: int) -> P:
        """The position some rows into the next batch."""
        raise UsageError(
            "A state can't point inside one of the reader's batches, if the reader is a mix or has drop_last. "
            "Give batch_size to make_reader instead of make_data_loader."
        )

    @abstractmethod
    def pass_length(self, position: P) -> int | None:
        """The items of the whole pass that a position lies in. None if that is endless."""

    @abstractmethod
    def pass_number(self, position: P) -> int:
        """Which pass a position lies in, or has just finished. The first is 0."""

    @abstractmethod
    def next_pass(self, position: P) -> P:
        """The start of the pass after the one that a position lies in, or has just finished."""

    @abstractmethod
    def items_in_pass(self, position: P) -> int | None:
        """The items from a position to the end of its pass. None if that is endless."""

    @abstractmethod
    def end_of_pass(self, position: P) -> P:
        """The end of the pass that a position lies in. In an endless pass, the end of the position's epoch."""

    @abstractmethod
    def resume_point(self, position: P) -> P:
        """The start of the next pass if the position is at the end of one, and otherwise the same place."""

    @abstractmethod
    def open_source(self, position: P, chunking: Chunking) -> ChunkSource: ...

    @abstractmethod
    def state_of(self, position: P) -> dict[str, Any]: ...

    @abstractmethod
    def position_of(self, state: Mapping[str, Any]) -> P: ...

    def discard(self, items: Sequence[Any]) -> None:
        """Note that these items came from a `ChunkSource`, but will never reach the consumer."""


class Pass:
    """The chunks from a position to the end of its pass. Reading them doesn't move the reader."""

    def __init__(self, timeline: Timeline[StreamPosition], start: StreamPosition, chunking: Chunking) -> None:
        self.start = start
        self.items = timeline.items_in_pass(start)
        """The number of items of all workers together; None if endless."""
        self.source = timeline.open_source(start, chunking)
        self._closed = False
        # A forked child sees an empty list, because it has none of the `ChunkSource`'s threads and must not close it.
        owned: PerProcess[list[ChunkSource]] = PerProcess(list)
        owned.get().append(self.source)
        self._owned, self._finalizer = owned, weakref.finalize(self, _close_all, owned)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        try:
            chunk = None if self._closed else self.source.take()
        except BaseException:
            self.close()
            raise
        if self._closed:  # checked after `take`: a stop by another thread must not look like the end of the data
            raise StoppedError(STOPPED)
        if chunk is None or chunk.last:
            self.source.pause()
        if chunk is None:
            raise StopIteration
        return chunk

    @property
    def usable(self) -> bool:
        """False once closed, and in a forked child."""
        return not self._closed and bool(self._owned.get())

    def close(self) -> None:
        self._closed = True
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _close_all(sources: PerProcess[list[ChunkSource]]) -> None:
    for source in sources.get():
        source.close()
