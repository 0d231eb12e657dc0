"""Using the memory of dead batches again.

Large blocks come fresh from the kernel, which first has to map and clear them: that costs a tenth of decoding
a JPEG into them. A block is used again only once no array, view or tensor refers to it any more.
"""

from __future__ import annotations

import contextlib
import weakref
from collections import deque
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np
from numpy.typing import NDArray

_SMALLEST_BYTES = 1 << 18
_SPARE_BLOCKS = 8
_CURRENT: ContextVar[Recycler | None] = ContextVar("recycler", default=None)


def allocate(size: int) -> NDArray[np.uint8]:
    """Uninitialised bytes, from the recycler that this thread is using, if any."""
    recycler = _CURRENT.get()
    return np.empty(size, np.uint8) if recycler is None else recycler.allocate(size)


class Recycler:
    """Keeps freed blocks of memory for reuse. Each step is one operation on a deque, so it needs no lock."""

    def __init__(self, most_spares: int | None = _SPARE_BLOCKS) -> None:
        """With no limit on spares, each new allocation frees as many spare bytes, so that peak memory doesn't rise."""
        self._spare: deque[NDArray[np.uint8]] = deque(maxlen=most_spares)
        self._bytes_to_drop = 0

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    def allocate(self, size: int) -> NDArray[np.uint8]:
        if size < _SMALLEST_BYTES:
            self._make_room(size)
            return np.empty(size, np.uint8)
        with contextlib.suppress(IndexError):
            for _ in range(len(self._spare)):
                block = self._spare.popleft()
                if size <= len(block) <= size + size // 4:
                    return np.asarray(_Loan(block, self._spare))[:size]
                self._spare.append(block)
        # The slack lets a slightly larger request use the block later. Until then it is never touched.
        with_slack = size + size // 8
        self._make_room(with_slack)
        return np.asarray(_Loan(np.empty(with_slack, np.uint8), self._spare))[:size]

    def drop_spares(self) -> None:
        self._spare.clear()

    def close(self) -> None:
        """Keep no spares from now on. A traceback can keep a recycler alive for long."""
        self._spare = deque(maxlen=0)

    def _make_room(self, size: int) -> None:
        if self._spare.maxlen is None:
            self._bytes_to_drop += size  # a race here only drops a spare sooner or later
            try:
                while self._bytes_to_drop > 0:
                    self._bytes_to_drop -= len(self._spare.popleft())
            except IndexError:
                self._bytes_to_drop = 0


class _Loan:
    """The `base` of every array over a block. It outlives those arrays, and then returns the block for reuse."""

    def __init__(self, block: NDArray[np.uint8], spare: deque[NDArray[np.uint8]]) -> None:
        self._block, self._spare = block, weakref.ref(spare)
        self.__array_interface__ = block.__array_interface__

    def __del__(self) -> None:
        if (spare := self._spare()) is not None:
            spare.append(self._block)
