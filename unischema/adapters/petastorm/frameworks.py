"""Petastorm's TensorFlow and PyTorch calls. Each loads its framework only when it is used."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from unischema.options import check_count
from unischema.read.stream import Stream


def make_petastorm_dataset(reader: Stream) -> Any:
    """A `tf.data.Dataset` of the reader's items."""
    from unischema.adapters.tensorflow import make_dataset

    return make_dataset(reader)


def tf_tensors(reader: Stream, shuffling_queue_capacity: int = 0, min_after_dequeue: int = 0) -> Any:
    """A named tuple of tensors. Each evaluation takes the reader's next item."""
    from unischema.adapters.tensorflow import make_tensor

    return make_tensor(reader, shuffling_queue_capacity, min_after_dequeue)


def decimal_friendly_collate(batch: list[Any]) -> Any:
    """PyTorch's collation, with decimals and strings left in lists."""
    from unischema.adapters import torch

    return torch.decimal_friendly_collate(batch)


class DataLoader:
    """Batches of rows, from a reader of rows or of batches. Leaving its `with` block stops the reader."""

    def __init__(
        self,
        reader: Stream,
        batch_size: int = 1,
        collate_fn: Callable[[list[Any]], Any] = decimal_friendly_collate,
        shuffling_queue_capacity: int = 0,
    ) -> None:
        from unischema.adapters.torch import make_data_loader

        check_count(shuffling_queue_capacity, "shuffling_queue_capacity", 0)
        self.reader = reader
        self.batch_size = batch_size
        self.collate_fn = collate_fn
        self.shuffling_queue_capacity = shuffling_queue_capacity
        if shuffling_queue_capacity:
            self._loader = make_data_loader(reader, batch_size, list)
        else:  # the default is done a column at a time, which is much faster
            by_rows = None if collate_fn is decimal_friendly_collate else collate_fn
            self._loader = make_data_loader(reader, batch_size, by_rows)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        return self._shuffled() if self.shuffling_queue_capacity else iter(self._loader)

    def _shuffled(self) -> Iterator[Any]:
        random = np.random.default_rng([self.reader.seed, self.reader.epoch])
        held: list[Any] = []

        def draw() -> Any:
            place = random.integers(len(held))
            held[place], held[-1] = held[-1], held[place]
            return held.pop()

        for rows in self._loader:
            held += rows
            if len(held) >= self.shuffling_queue_capacity + self.batch_size:
                yield self.collate_fn([draw() for _ in range(self.batch_size)])
        while held:
            yield self.collate_fn([draw() for _ in range(min(self.batch_size, len(held)))])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._loader.__exit__(*error)
