"""Which positions of an epoch's order a shard reads, and how far the shard has got. Arithmetic only."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from unischema.errors import UsageError
from unischema.read.options import ShardOptions
from unischema.read.order.epoch import shard_start

Range = tuple[int, int]


class Stage(NamedTuple):
    """The progress made in an epoch under an earlier shard count. `taken` and `held_back` are as in `Position`."""

    shards: int
    taken: int
    held_back: int = 0


@dataclass(frozen=True)
class Position:
    seed: int
    first_epoch: int
    """Where this pass of `num_epochs` epochs began."""
    epoch: int
    taken: int = 0
    """Rows of this epoch that each shard has taken, or would have if it were long enough."""
    earlier: tuple[Stage, ...] = ()
    """What was read of this epoch under other shard counts."""
    held_back: int = 0
    """1 if the shorter shards have read `taken - 1` rows, because each keeps its last row for a batch of its own."""

    @property
    def mid_epoch(self) -> bool:
        return bool(self.taken or self.earlier)

    @property
    def at_pass_start(self) -> bool:
        return self.epoch == self.first_epoch and not self.mid_epoch

    def at_epoch(self, epoch: int) -> Position:
        return Position(self.seed, self.first_epoch, epoch)


@dataclass(frozen=True)
class Schedule:
    rows: int
    """Selected, in all shards."""
    sharding: ShardOptions
    item_rows: int
    drop_last: bool
    num_epochs: int | None

    def rows_left(self, position: Position, shard: int | None = None) -> int:
        """The rows that a shard, by default ours, has yet to yield in this epoch."""
        shard = self.sharding.shard if shard is None else shard
        size, longer = divmod(_unread(self.rows, position.earlier).rows, self.sharding.count)
        extra = {"drop": False, "pad": longer > 0}.get(self.sharding.equalize, shard < longer)
        left = max(size + extra - self._taken(position, shard), 0)
        return left - left % self.item_rows if self.drop_last else left

    def _is_shorter(self, position: Position, shard: int) -> bool:
        """Whether a shard yields one row less than the first shard does."""
        longer = _unread(self.rows, position.earlier).rows % self.sharding.count
        return self.sharding.equalize in ("batches", "none") and 0 < longer <= shard

    def _taken(self, position: Position, shard: int) -> int:
        return position.taken - (position.held_back and self._is_shorter(position, shard))

    def _evens_batches(self, batch_size: int) -> bool:
        return self.sharding.equalize == "batches" and batch_size > 1

    def runs_left(self, position: Position, regrouped_to: int | None = None) -> list[int]:
        """`rows_left`, as runs of rows that no batch spans. `regrouped_to` is the size of a loader's own batches.

        Where the longer shards end with a batch of one row, a shorter shard's last row becomes a batch too, so that
        all shards have the same number of batches.
        """
        left, size = self.rows_left(position), regrouped_to or self.item_rows
        is_a_batch_short = left and not left % size and self._is_shorter(position, self.sharding.shard)
        return [left - 1, 1] if self._evens_batches(size) and is_a_batch_short else [left]

    def items_left(self, position: Position) -> int:
        return sum(-(-rows // self.item_rows) for rows in self.runs_left(position))

    @property
    def rows_per_epoch(self) -> int:
        return self.rows_left(Position(0, 0, 0))

    @property
    def items_per_epoch(self) -> int:
        return self.items_left(Position(0, 0, 0))

    def check_has_items(self, dataset: object) -> None:
        if self.num_epochs is None and not self.items_per_epoch:
            raise UsageError(
                f"An endless reader needs something to yield, but {dataset} has {self.rows} selected rows, "
                "too few for this shard. Check filters, shard_count, batch_size and drop_last."
            )

    def ranges(self, position: Position) -> list[Range]:
        """The places of `rows_left`, in order."""
        wanted = self.rows_left(position)
        if not wanted:
            return []
        unread, (shard, count) = (
            _unread(self.rows, position.earlier),
            (self.sharding.shard, self.sharding.count),
        )
        start, stop = (shard_start(unread.rows, each, count) for each in (shard, shard + 1))
        first = min(start + self._taken(position, shard), stop)
        ranges = unread.between(first, min(first + wanted, stop))
        if first + wanted > stop:  # pad with the last row, whose window is already in memory
            again = stop - 1 if stop > start else shard % unread.rows
            ranges += unread.between(again, again + 1)
        return ranges

    def first_shard_count(self, position: Position) -> int:
        """The shard count that this epoch's order was made for."""
        return position.earlier[0].shards if position.earlier else self.sharding.count

    def advance(self, position: Position, items: int) -> Position:
        left = self.items_left(position)
        if items > left and self.items_per_epoch:
            epochs, items = divmod(items - left - 1, self.items_per_epoch)
            position, items = position.at_epoch(position.epoch + 1 + epochs), items + 1
        if not items:
            return position
        position = replace(position, taken=position.taken + items * self.item_rows)
        # The epoch ends only with its longest shard, so that any rank can resume from a shorter shard's state.
        if not (longest_left := self.rows_left(position, shard=0)):
            return position.at_epoch(position.epoch + 1)
        if (
            self._evens_batches(self.item_rows)
            and longest_left == 1
            and self._is_shorter(position, self.sharding.count - 1)
        ):
            return replace(position, held_back=1)
        return position

    def end_epoch(self, position: Position) -> int | None:
        """The first epoch after the pass that a position lies in, or has just finished."""
        if self.num_epochs is None:
            return None
        begun = position.epoch + position.mid_epoch - position.first_epoch
        return position.first_epoch + max(-(-begun // self.num_epochs), 1) * self.num_epochs

    def items_in_pass(self, position: Position) -> int | None:
        end = self.end_epoch(position)
        if end is None:
            return None
        if position.epoch == end:
            return 0
        return self.items_left(position) + (end - position.epoch - 1) * self.items_per_epoch


def resharded(position: Position, saved_count: int, count: int) -> Position:
    """Convert a position saved with `saved_count` shards to one for `count` shards."""
    if count == saved_count or not position.taken:
        return position
    stage = Stage(saved_count, position.taken, position.held_back)
    return replace(position, taken=0, held_back=0, earlier=(*position.earlier, stage))


class _Unread:
    """The unread ranges of places, indexed as if they were laid end to end."""

    def __init__(self, ranges: Sequence[Range]) -> None:
        self._ranges = ranges
        self._before = [0, *itertools.accumulate(stop - start for start, stop in ranges)]
        self.rows = self._before[-1]

    def between(self, start: int, stop: int) -> list[Range]:
        found = []
        number = bisect.bisect_right(self._before, start) - 1
        while start < stop:
            end = min(stop, self._before[number + 1])
            shift = self._ranges[number][0] - self._before[number]
            found.append((start + shift, end + shift))
            start, number = end, number + 1
        return found


@functools.lru_cache(maxsize=16)
def _unread(rows: int, stages: tuple[Stage, ...]) -> _Unread:
    """The places that no stage's shards have read, including those that `equalize` had dropped."""
    unread = _Unread([(0, rows)])
    for count, taken, held_back in stages:
        starts = [shard_start(unread.rows, shard, count) for shard in range(count + 1)]
        rests = (
            unread.between(min(start + taken, stop - held_back), stop) for start, stop in itertools.pairwise(starts)
        )
        unread = _Unread(list(itertools.chain.from_iterable(rests)))
    return unread
