"""The calls that a reader and a mix of readers both offer, to users and to the adapters."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, Self

from unischema.options import check_count
from unischema.read.cursor import Cursor
from unischema.read.decode.layout import OutputLayout
from unischema.read.passes import Chunk, Chunking, Pass, StreamPosition, Timeline
from unischema.read.ranks import Rank, check_sharded, current_rank
from unischema.schema import Unischema

_ON_LAST_ITEM = "on_last_item"
"""The key that marks a state saved on a pass's last item, inside the loop over it."""


class DatasetLoops(Protocol):
    """How far the `ReaderDataset`s of a reader have got. Their workers can't move the reader itself."""

    def progress(self, seeks: int) -> tuple[StreamPosition | None, StreamPosition | None]:
        """Since the reader's last seek: where the datasets last skipped to, and their first unfinished loop's start."""


class Stream(ABC):
    """An iterator of items. Its `timeline` says which items there are, and its cursor how far it has got.

    Each loop over an adapter takes the next pass from its start, however the loop before it ended. The exception is
    the first loop after a state was loaded, which takes what the saved loop had left.
    """

    drop_last: bool
    acts_as_petastorm: bool
    """See `Dialect`."""

    def __init__(
        self,
        timeline: Timeline[Any],
        layout: OutputLayout,
        batch_size: int | None,
        start: StreamPosition,
        repeatable_start: StreamPosition,
    ) -> None:
        self.timeline: Timeline[StreamPosition] = timeline
        self.num_epochs = timeline.num_epochs
        self.layout, self.fields, self.batch_size = layout, layout.fields, batch_size
        self.batched_output = batch_size is not None
        self.cursor = Cursor(timeline, layout, batch_size, start)
        self.repeatable_start = repeatable_start
        """Where `set_epoch` counts from: the start, with the seed 0 in place of one that was drawn at random."""
        self.may_rewind = True
        """Whether `set_epoch` may go back to an earlier pass. It may not undo the loading of a state."""
        self.seeks = 0
        """Counts jumps in position, as by `reset` or `load_state_dict`. Adapters compare it to notice a jump."""
        self.dataset_loops: DatasetLoops | None = None
        self._origin, self._origin_ended = start, False
        """Where `items_consumed` counts from."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def cur_shard(self) -> int | None: ...

    @property
    @abstractmethod
    def shard_count(self) -> int | None: ...

    @abstractmethod
    def fields_with_nulls(self, names: Iterable[str]) -> set[str]:
        """Those of the named fields that are known, without reading all the items, to be null in some item."""

    @abstractmethod
    def shard_is_outdated(self) -> bool:
        """Whether `shard="auto"` now stands for another rank than it did."""

    @abstractmethod
    def update_shard(self) -> None: ...

    def follow_rank(self) -> None:
        """Switch shard if the rank changed since opening, as when Lightning starts its processes in `fit`."""
        if self.shard_is_outdated():
            states = [self.timeline.state_of(each) for each in (self.position, self._origin)]
            self.update_shard()
            position, self._origin = map(self.timeline.position_of, states)
            self.cursor.drop_read_ahead(position)
            self.seeks += 1

    def check_sharded(self, rank: Rank | None = None) -> None:
        """Refuse an unsharded reader in a distributed run. A spawned DataLoader worker has to pass its `rank`."""
        if not self.acts_as_petastorm:
            check_sharded(self.shard_count, current_rank() or rank)

    @property
    def schema(self) -> Unischema:
        """The fields of the items as they are yielded."""
        return self.layout.schema

    @property
    def position(self) -> StreamPosition:
        return self.cursor.position

    @property
    def epoch(self) -> int:
        """The next item's epoch. After resuming on a loop's last item, that loop's epoch until the loop ends."""
        position = self.position
        following = self.timeline.resume_point(position).epoch
        return following - 1 if self._ends_pass(position) and not self.cursor.pass_used else following

    @property
    def loop_start(self) -> StreamPosition:
        """Where an adapter's next loop begins."""
        self.follow_rank()
        return self.timeline.next_pass(self.position) if self.cursor.pass_used else self.position

    @property
    def seed(self) -> int:
        """The seed in use, whether it was given, drawn or loaded with a state."""
        return self._origin.seed

    @property
    def last_row_consumed(self) -> bool:
        """Whether the `num_epochs` epochs are over."""
        return self.timeline.items_in_pass(self.position) == 0

    def __iter__(self) -> Iterator[Any]:
        """A loop goes on from where the reader stands. If its epochs are over, the loop starts the next ones."""
        self.follow_rank()
        if self.cursor.pass_used and self.last_row_consumed and not self.acts_as_petastorm:
            self.cursor.seek(self.loop_start)
        return iter(self.cursor)

    def __next__(self) -> Any:
        while True:
            try:
                return self.cursor.items.popleft()
            except IndexError:
                self.follow_rank()
            if not self.cursor.refill():
                raise StopIteration

    def next(self) -> Any:
        """The next item, as `next(reader)` gives it."""
        return next(self)

    def open_pass(self, chunking: Chunking | None = None, start: StreamPosition | None = None) -> Pass:
        """Read from `start`, or from `loop_start`, without moving the reader."""
        return self.cursor.open_pass(start or self.loop_start, chunking or Chunking())

    def begin_loop(
        self, chunking: Chunking | None = None, start: StreamPosition | None = None, *, reads_ahead: bool = False
    ) -> Pass:
        """Open the pass of an adapter's next loop. The adapter tells `cursor` how far it gets.

        An endless pass goes on in the next loop, unless the framework `reads_ahead`, which hides where this loop ends.
        """
        self.check_sharded()
        reading = self.open_pass(chunking, start)
        self._note_skip(reading.start)
        self.cursor.follow(reading, pass_used=reads_ahead or reading.items is not None)
        return reading

    def start_of_pass(self, number: int, upcoming: StreamPosition, may_rewind: bool) -> StreamPosition:
        """Where the next loop begins after `set_epoch(number)`, if it would otherwise begin at `upcoming`."""
        check_count(number, "epoch", 0)
        position = self.repeatable_start if may_rewind else upcoming
        while self.timeline.pass_number(position) < number:
            position = self.timeline.next_pass(position)
        return position

    def skip_to(self, position: StreamPosition) -> None:
        self._note_skip(position)
        self.cursor.seek(position)
        self.seeks += 1

    def _note_skip(self, target: StreamPosition) -> None:
        """If going to `target` skips items, `items_consumed` counts from there."""
        here = self.position
        if target != (self.timeline.next_pass(here) if self.last_row_consumed else here):
            self._origin, self._origin_ended = target, False

    def split(self, chunk: Chunk) -> list[Any]:
        return self.layout.split(chunk, self.batch_size)

    def reset(self) -> None:
        """Begin the next `num_epochs` epochs, in new orders. Whatever is left of these ones is skipped.

        Example:
            >>> from unischema import make_reader
            >>> with make_reader("digits", batch_size=8) as reader:
            ...     first = next(reader)
            ...     reader.reset()
            ...     reader.epoch, sum(len(batch.idx) for batch in reader)
            (1, 20)
        """
        if self.cursor.pass_used:
            self.skip_to(self.loop_start)
        elif not (position := self.position).at_pass_start:
            self.skip_to(self.timeline.resume_point(self.timeline.end_of_pass(position)))

    def state_dict(self, items_consumed: int | None = None) -> dict[str, Any]:
        """The position, as plain JSON values. The first loop after a resume yields what this loop has left.

        Args:
            items_consumed: Behind a framework that prefetches, the items that the model has had since this
                reader was made or a state was loaded. If a loop was left early, count from the start of the next loop.

        Raises:
            UsageError: `items_consumed` isn't a whole number from 0.

        Example:
            >>> from unischema import make_reader
            >>> with make_reader("digits", batch_size=8, shuffle=False) as reader:
            ...     first, state = next(reader), reader.state_dict()
            >>> with make_reader("digits", batch_size=8, shuffle=False, state=state) as reader:
            ...     [int(batch.idx[0]) for batch in reader]
            [8, 16]
        """
        skipped_to, loop_start = self.dataset_loops.progress(self.seeks) if self.dataset_loops else (None, None)
        if items_consumed is None:
            return self.state_at(loop_start or self.position, self.cursor.loop_ended)
        check_count(items_consumed, "items_consumed", 0)
        if not items_consumed:
            return self.state_at(skipped_to or self._origin, self._origin_ended)
        start = self.timeline.resume_point(skipped_to or self._origin)
        # After 30 of 30 batches, the count doesn't say whether the loop has ended. Assume that it has, as neither Keras
        # nor `repeat` gets past an empty loop. With several epochs, the loop is the whole run, which stays over.
        return self.state_at(self.timeline.position_after(start, int(items_consumed)), self.num_epochs == 1)

    def state_at(self, position: StreamPosition, loop_ended: bool = False) -> dict[str, Any]:
        state = self.timeline.state_of(position)
        return state | {_ON_LAST_ITEM: True} if self._ends_pass(position) and not loop_ended else state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go to where `state_dict` was called. Unlike `make_reader(state=...)`, it keeps this reader's version.

        Args:
            state: What `state_dict` returned.

        Raises:
            UsageError: The state is of another dataset, or was saved in mid-epoch under other settings.
        """
        self.follow_rank()
        position = self.timeline.position_of(state)
        loop_ended = self._ends_pass(position) and not state.get(_ON_LAST_ITEM)
        self._origin, self._origin_ended, self.may_rewind = position, loop_ended, False
        self.cursor.seek(position, loop_ended=loop_ended)
        self.seeks += 1

    def _ends_pass(self, position: StreamPosition) -> bool:
        return not position.at_pass_start and self.timeline.resume_point(position).at_pass_start

    def stop(self) -> None:
        """End every thread and process. The state can still be saved."""
        self.cursor.stop()

    def join(self) -> None:
        """Wait for the workers to end, which `stop` does too."""
        self.cursor.pause()

    def close(self) -> None:
        """The same as `stop`."""
        self.stop()

    cleanup = exit = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def __bool__(self) -> bool:
        return True

    def __copy__(self) -> Self:
        """A copy moves on its own, so it needs its own cursor."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), cursor=copy.copy(self.cursor), dataset_loops=copy.deepcopy(self.dataset_loops))
        return twin
