"""`bucket_by`: reordering a shuffle window so that each batch holds rows of similar length."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unischema.read.order import randomness

_POOL_BATCHES = 64
"""Rows are sorted in pools of about this many batches, so that a row has other neighbours in each epoch."""


@dataclass(frozen=True)
class Buckets:
    batch_size: int
    lengths: Callable[[int, NDArray[np.int64] | None], NDArray[np.int64]]
    """Given a row group and which of its selected rows are meant, their lengths."""

    def arranged(
        self, mixed: NDArray[np.int64], lengths: NDArray[np.int64], offset: int, ends_shard: bool, bits: np.random.PCG64
    ) -> NDArray[np.int64]:
        """`mixed` is a random order of a window's rows, and `offset` the window's place in its shard.

        A batch that spans two windows takes the shortest rows of both. A shard's last, short batch takes rows at
        random, since `drop_last` would otherwise leave out the same rows in every epoch.
        """
        size = self.batch_size
        head = min(-offset % size, len(mixed))
        tail = (len(mixed) - head) % size
        last, mixed = np.split(mixed, [tail if ends_shard else 0])
        shortest = np.argsort(lengths[mixed], kind="stable")[: head + tail - len(last)]
        edges, whole = mixed[shortest], np.delete(mixed, shortest)
        count = len(whole) // size
        pools = np.arange(count) * -(-count // _POOL_BATCHES) // max(count, 1)
        by_length = whole[np.lexsort((lengths[whole], np.repeat(pools, size)))].reshape(count, size)
        return np.concatenate(
            [edges[:head], by_length[randomness.permutation(bits, count)].ravel(), edges[head:], last]
        )
