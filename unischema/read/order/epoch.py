"""The order of one epoch: a pure function of row counts, sizes, settings and the seed.

The row groups are laid end to end in a random order. That line is cut into equal shards, and each shard into
windows that fit in memory. Rows are then mixed within each window. A *place* is a number on this line.

Saved states depend on all of this, so any change to the result needs a new ORDER_VERSION.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unischema.read.options import ShuffleOptions
from unischema.read.order import randomness
from unischema.read.order.buckets import Buckets
from unischema.read.order.randomness import Purpose

ORDER_VERSION = 1
_UNMIXED_WINDOW_BYTES = 4 << 20

GroupMembers = tuple[int, NDArray[np.int64] | None]
"""A row group, and which of its selected rows are meant, ascending. None means all of them."""


def _window_bytes(shuffle: ShuffleOptions) -> int:
    """Half of the buffer, because the next window is fetched while this one is read."""
    if not shuffle.rows:
        return min(_UNMIXED_WINDOW_BYTES, shuffle.buffer_bytes // 2)
    return shuffle.buffer_bytes // 2 if shuffle.groups else 0


@dataclass(frozen=True, slots=True)
class RowRange:
    """A range of a row group's selected rows. When shuffling, the range is taken from a permutation of them."""

    group: int
    start: int
    stop: int


@dataclass(frozen=True, slots=True)
class ShuffleWindow:
    start: int
    stop: int
    weight: int
    """About how many bytes it takes to hold."""


def shard_start(rows: int, shard: int, shard_count: int) -> int:
    """The position at which a shard begins. If the rows don't divide evenly, the first shards get one more."""
    size, longer = divmod(rows, shard_count)
    return shard * size + min(shard, longer)


class EpochOrder:
    def __init__(
        self,
        counts: NDArray[np.int64],
        weights: NDArray[np.int64],
        shuffle: ShuffleOptions,
        seed: int,
        epoch: int,
        shard_count: int,
        buckets: Buckets | None = None,
    ) -> None:
        """`counts` and `weights` are each row group's selected rows, and the bytes that those take."""
        self.seed, self.epoch, self._buckets = seed, epoch, buckets
        self._counts, self._weights, self._shuffle, self._shard_count = counts, weights, shuffle, shard_count
        used = np.flatnonzero(counts)
        visits = np.arange(len(used) * shuffle.slices)
        if shuffle.groups:
            visits = randomness.spread_permutation(self._bits(Purpose.GROUP_ORDER), len(visits))
        self._groups, slices = used[visits // shuffle.slices], visits % shuffle.slices
        self._firsts = counts[self._groups] * slices // shuffle.slices
        sizes = counts[self._groups] * (slices + 1) // shuffle.slices - self._firsts
        self._places = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)

    def windows(self, start: int, stop: int) -> Iterator[ShuffleWindow]:
        """The windows that hold some places, in order."""
        while start < stop:
            edges, weights = self._cut(*self._shard_around(start))
            for number in range(int(np.searchsorted(edges, start, "right")) - 1, len(weights)):
                if start < stop:
                    yield ShuffleWindow(int(edges[number]), int(edges[number + 1]), int(weights[number]))
                    start = int(edges[number + 1])

    def _shard_around(self, place: int) -> tuple[int, int]:
        rows = int(self._places[-1])
        size, longer = divmod(rows, self._shard_count)
        shard = place // (size + 1) if place < longer * (size + 1) else (place - longer) // size
        return shard_start(rows, shard, self._shard_count), shard_start(rows, shard + 1, self._shard_count)

    def pieces(self, window: ShuffleWindow) -> list[RowRange]:
        visits, edges = self._between(window.start, window.stop)
        starts = self._firsts[visits] + edges[:-1] - self._places[visits]
        found = zip(self._groups[visits].tolist(), starts.tolist(), np.diff(edges).tolist(), strict=True)
        return [RowRange(group, start, start + size) for group, start, size in found if size]

    def contents(self, window: ShuffleWindow) -> list[GroupMembers]:
        return [(piece.group, self._members(piece)) for piece in self.pieces(window)]

    def _members(self, piece: RowRange) -> NDArray[np.int64] | None:
        count = int(self._counts[piece.group])
        if piece.stop - piece.start == count:
            return None
        if not self._shuffle.rows:
            return np.arange(piece.start, piece.stop)
        order = randomness.permutation(self._bits(Purpose.GROUP_CUT, piece.group), count)
        return np.sort(order[piece.start : piece.stop])

    def mixing(self, window: ShuffleWindow) -> NDArray[np.int64]:
        """The permutation within a window: for each place, an index into its contents laid end to end."""
        if not self._shuffle.rows:
            return np.arange(window.stop - window.start)
        bits = self._bits(Purpose.WINDOW, window.start)
        mixed = randomness.permutation(bits, window.stop - window.start)
        if self._buckets is None:
            return mixed
        lengths = np.concatenate([self._buckets.lengths(*each) for each in self.contents(window)])
        first, stop = self._shard_around(window.start)
        return self._buckets.arranged(mixed, lengths, window.start - first, window.stop == stop, bits)

    def _bits(self, purpose: Purpose, which: int = 0) -> np.random.PCG64:
        return randomness.bits(self.seed, self.epoch, purpose, which)

    def _between(self, start: int, stop: int) -> tuple[slice, NDArray[np.int64]]:
        """The row group visits that overlap a range of places, and the places where the overlaps begin and end."""
        first = int(np.searchsorted(self._places, start, "right")) - 1
        last = int(np.searchsorted(self._places, stop, "left"))
        return slice(first, last), np.clip(self._places[first : last + 1], start, stop)

    def _cut(self, start: int, stop: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Cut a shard into windows, as edges and bytes. Their sizes are even, since a small one would mix poorly."""
        visits, edges = self._between(start, stop)
        groups = self._groups[visits]
        weights = np.diff(edges) * -(-self._weights[groups] // self._counts[groups])
        before = np.concatenate([[0], np.cumsum(weights)])
        total, budget = int(before[-1]), _window_bytes(self._shuffle)
        # A window ends with the first group that passes its target size, so the target leaves room for one group.
        room = budget if total <= budget else max(budget - int(weights.max()), budget // 2, 1)
        target = max(-(-total // max(-(-total // room), 1)), 1)
        firsts = np.flatnonzero(np.diff(before[:-1] // target, prepend=-1))
        firsts = np.append(firsts, len(weights))
        firsts = firsts[np.diff(edges[firsts], prepend=-1) > 0]
        return edges[firsts], np.diff(before[firsts])
