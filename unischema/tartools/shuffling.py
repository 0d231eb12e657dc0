"""Seeded randomness, and shuffling through a buffer in memory."""

import random
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def random_stream(seed: int, *purpose: object) -> random.Random:
    """An independent generator for each purpose, the same in every process."""
    return random.Random(repr((seed, *purpose)))


def buffered_shuffle(items: Iterable[T], size: int, rng: random.Random) -> Iterator[T]:
    """Yield every item once, shuffled through a buffer of `size` items. A size of 0 keeps the order."""
    if not size:
        yield from items
        return
    buffer: list[T] = []
    for item in items:
        if len(buffer) < size:
            buffer.append(item)
        else:
            place = rng.randrange(size)
            yield buffer[place]
            buffer[place] = item
    rng.shuffle(buffer)
    yield from buffer
