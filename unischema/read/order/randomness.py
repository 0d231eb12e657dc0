"""Random orders that never change.

NumPy promises the same bits from a seeded bit generator in every release, but not the same results from
`Generator`'s methods, so everything here is built from raw bits.
"""

import enum
from typing import Any

import numpy as np
from numpy.random import PCG64, SeedSequence
from numpy.typing import NDArray

from unischema.dataset.digests import splitmix

_FEISTEL_ROUNDS = 8


class Purpose(enum.IntEnum):
    GROUP_ORDER = 0
    GROUP_CUT = 1
    WINDOW = 2
    ROWS = 3
    MIXING = 4
    SCATTER = 5


def bits(seed: int, epoch: int, purpose: Purpose, which: int = 0) -> PCG64:
    # Always give the seed as two 32-bit words. Otherwise (2**32, 0) and (0, 1) would seed alike.
    high, low = divmod(seed, 1 << 32)
    return PCG64(SeedSequence([low, epoch], spawn_key=(high, int(purpose), which)))


def permutation(source: PCG64, count: int) -> NDArray[np.int64]:
    # With each index in its key's low bits there are no ties, so every sorting algorithm agrees.
    low_bits = np.uint64((1 << count.bit_length()) - 1)
    keys = source.random_raw(count) & ~low_bits
    keys |= np.arange(count, dtype=np.uint64)
    keys.sort()
    keys &= low_bits
    return keys.view(np.int64)


def spread_permutation(source: PCG64, count: int) -> NDArray[np.int64]:
    """A random order in which every run is spread evenly over the whole range.

    The range's two halves take turns, as do the halves of each half, and so on; chance decides which leads.
    On sorted data, any few row groups taken in this order hold the classes in nearly their true shares, which
    the same number drawn independently would not.
    """
    starts, sizes = np.zeros(1, np.int64), np.full(1, count, np.int64)
    while len(starts) < count:
        left_leads = source.random_raw(len(starts)) < np.uint64(1 << 63)
        leading, following = (sizes + 1) // 2, sizes // 2
        starts = np.concatenate([starts + following * ~left_leads, starts + leading * left_leads])
        sizes = np.concatenate([leading, following])
    # Rotate, so that the halves aren't always cut between the same two groups.
    return (starts[:count] + int(source.random_raw()) % max(count, 1)) % max(count, 1)


def permuted(indices: NDArray[np.int64], sizes: NDArray[np.int64], keys: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Where the permutation of `range(size)` that a key picks sends an index. The arguments are broadcast.

    This is a Feistel network on a grid that just holds the range. A result beyond the range is sent on again.
    """
    ends, keys = (np.broadcast_to(each.astype(np.uint64), indices.shape) for each in (sizes, keys))
    widths = np.ceil(np.sqrt(ends)).astype(np.uint64)
    heights = (ends + widths - np.uint64(1)) // widths
    results, pending = indices.astype(np.uint64), np.arange(len(indices))
    while len(pending):
        width, height, key = widths[pending], heights[pending], keys[pending]
        row, column = np.divmod(results[pending], width)
        for step in range(0, _FEISTEL_ROUNDS, 2):
            row = (row + splitmix(key, column + np.uint64(step + 1 << 32)) % height) % height
            column = (column + splitmix(key, row + np.uint64(step + 2 << 32)) % width) % width
        results[pending] = row * width + column
        pending = pending[results[pending] >= ends[pending]]
    return results.astype(np.int64)


def row_seeds(seed: int, epoch: int, row_ids: NDArray[Any]) -> NDArray[np.uint64]:
    """One seed for each row."""
    return splitmix(np.uint64(bits(seed, epoch, Purpose.ROWS).random_raw()), row_ids)
