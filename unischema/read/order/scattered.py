"""Orders in which any row may follow any other: a permutation of all rows, and draws that balance classes.

A *unit* is a number among the selected rows, in stored order. The unit at any place is computed from the seed, so
no order is ever held in memory. Saved states depend on it, as they do on the default order.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unischema.dataset.digests import splitmix
from unischema.read.order import randomness
from unischema.read.order.epoch import GroupMembers, ShuffleWindow
from unischema.read.order.randomness import Purpose

MOST_WINDOWS = 9
"""Each window may fetch every row group, so more windows than this in an epoch would fetch the data too often."""
_SMALL_WINDOW_BYTES = 8 << 20
"""A window may outgrow a tiny buffer up to this size, which is that of a few row groups."""
_WORKING_BYTES = 128
"""What working out a window's order takes for each row."""
_FEW_ROWS = 1 << 20


def _window_rows(rows: int, row_bytes: int, buffer_bytes: int) -> int:
    half = buffer_bytes // 2
    fitting = min(half // row_bytes, max(half // _WORKING_BYTES, _FEW_ROWS))
    return max(fitting, min(-(-rows // MOST_WINDOWS), _SMALL_WINDOW_BYTES // row_bytes), 1)


def buffer_bytes_for(rows: int, row_bytes: int) -> int:
    """The size of shuffle buffer with which this many rows take at most `MOST_WINDOWS` windows."""
    wanted = -(-rows // MOST_WINDOWS)
    return 2 * wanted * max(row_bytes, _WORKING_BYTES if wanted > _FEW_ROWS else 1)


@dataclass(frozen=True)
class ClassMembers:
    """The units of each class."""

    units: NDArray[np.unsignedinteger]
    """Those of the first class, then those of the second, and so on."""
    starts: NDArray[np.int64]
    """Where each class begins in `units`, and where the last ends."""


class ScatteredOrder:
    def __init__(
        self,
        counts: NDArray[np.int64],
        weights: NDArray[np.int64],
        buffer_bytes: int,
        seed: int,
        epoch: int,
        classes: ClassMembers | None = None,
    ) -> None:
        """`counts` and `weights` are each row group's selected rows, and the bytes that those take."""
        self._starts = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
        self._rows, self._classes = int(self._starts[-1]), classes
        self.row_bytes = max(int(weights.sum()) // max(self._rows, 1), 1)
        self.window_rows = _window_rows(self._rows, self.row_bytes, buffer_bytes)
        self._keys = randomness.bits(seed, epoch, Purpose.SCATTER).random_raw(2)
        self._last: tuple[ShuffleWindow, NDArray[np.int64], NDArray[np.int64]] | None = None

    def windows(self, start: int, stop: int) -> Iterator[ShuffleWindow]:
        """The windows that hold some places, in order. They bound the memory, and don't affect the order."""
        for first in range(start, stop, self.window_rows):
            last = min(first + self.window_rows, stop)
            yield ShuffleWindow(first, last, (last - first) * self.row_bytes)

    def contents(self, window: ShuffleWindow) -> list[GroupMembers]:
        units, _ = self._distinct(window)
        groups, firsts = np.unique(np.searchsorted(self._starts, units, "right") - 1, return_index=True)
        members = np.split(units - np.repeat(self._starts[groups], np.diff(firsts, append=len(units))), firsts[1:])
        return list(zip(groups.tolist(), members, strict=True))

    def mixing(self, window: ShuffleWindow) -> NDArray[np.int64]:
        return self._distinct(window)[1]

    def _distinct(self, window: ShuffleWindow) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """A window's units in stored order, and for each of its places, an index into those."""
        last = self._last
        if last is None or last[0] != window:
            units, mixing = np.unique(self._units(np.arange(window.start, window.stop)), return_inverse=True)
            last = self._last = window, units, mixing
        return last[1], last[2]

    def _units(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        if self._classes is None:
            return randomness.permuted(places, np.array(self._rows), self._keys[:1])
        # Each round draws one row of every class. A class's rows all come once before any comes again.
        starts, count = self._classes.starts, len(self._classes.starts) - 1
        rounds, turns = np.divmod(places, count)
        classes = randomness.permuted(turns, np.array(count), splitmix(self._keys[0], rounds))
        sizes = np.diff(starts)[classes]
        cycles, draws = np.divmod(rounds, sizes)
        members = randomness.permuted(draws, sizes, splitmix(self._keys[1], cycles * count + classes))
        return np.asarray(self._classes.units[starts[classes] + members], np.int64)
