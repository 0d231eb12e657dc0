"""Petastorm's TensorFlow and PyTorch calls. Each loads its framework only when it is used."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from unischema.adapters.arrays import TensorOptions
from unischema.adapters.petastorm.mixing import ForeignReader, adapted
from unischema.errors import UsageError
from unischema.options import check_count


def make_petastorm_dataset(reader: Any, *, null_fill: Any = None) -> Any:
    """A `tf.data.Dataset` of the reader's items. As in Petastorm, it also has TensorFlow 1's methods.

    Args:
        reader: One of ours, or any iterator with Petastorm's `schema`, `ngram` and `batched_output`.
        null_fill: What stands for a null: a dict by field, or one value for every field that can hold it.

    Raises:
        UsageError: It isn't a reader.
        MissingDependencyError: TensorFlow isn't installed.

    Example:
        >>> from unischema.adapters.petastorm import make_petastorm_dataset, make_reader
        >>> with make_reader("digits") as reader:
        ...     make_petastorm_dataset(reader).batch(4).output_shapes.image.as_list()
        [None, 28, 28]
    """
    from unischema.adapters.tensorflow import make_dataset
    from unischema.adapters.tensorflow.columns import tf

    reader = adapted(reader)
    dataset = (_foreign_dataset if isinstance(reader, ForeignReader) else make_dataset)(reader, null_fill=null_fill)
    # What `apply` returns takes the class of the dataset that it was called on.
    return tf.compat.v1.data.Dataset.from_tensors(0).apply(lambda _: dataset)


def _foreign_dataset(reader: Any, *, null_fill: Any) -> Any:
    from unischema.adapters.tensorflow.columns import Crossing, tf, unconverted
    from unischema.adapters.tensorflow.tensor import item_tensors

    crossing = Crossing(reader, TensorOptions("ragged", null_fill))
    waiting: list[Any] = []

    def fetch() -> bool:
        waiting[:] = itertools.islice(reader, 1)
        return bool(waiting)

    has_next = unconverted(lambda _: tf.ensure_shape(tf.numpy_function(fetch, [], tf.bool), ()))
    receive = unconverted(lambda _: item_tensors(reader, crossing, waiting.pop))
    return tf.data.Dataset.from_tensors(0).repeat().take_while(has_next).map(receive)


def tf_tensors(
    reader: Any, shuffling_queue_capacity: int = 0, min_after_dequeue: int = 0, *, null_fill: Any = None
) -> Any:
    """A named tuple of tensors. Each evaluation takes the reader's next item.

    Args:
        reader: One of ours, or any iterator with Petastorm's `schema`, `ngram` and `batched_output`.
        shuffling_queue_capacity: The rows that wait to be mixed, or 0 for no queue.
        min_after_dequeue: The rows that must stay behind before the first is given.
        null_fill: What stands for a null: a dict by field, or one value for every field that can hold it.

    Raises:
        UsageError: A reader of batches is given a queue.
        MissingDependencyError: TensorFlow isn't installed.

    Example:
        >>> from unischema.adapters.petastorm import make_reader, tf_tensors
        >>> with make_reader("digits") as reader:
        ...     tf_tensors(reader).image.shape.as_list()
        [28, 28]
    """
    from unischema.adapters.tensorflow import make_tensor

    return make_tensor(adapted(reader), shuffling_queue_capacity, min_after_dequeue, null_fill=null_fill)


def decimal_friendly_collate(batch: list[Any]) -> Any:
    """PyTorch's collation, with decimals and strings left in lists.

    Args:
        batch: The rows.

    Raises:
        MissingDependencyError: PyTorch isn't installed.

    Example:
        >>> from unischema.adapters.petastorm import decimal_friendly_collate
        >>> decimal_friendly_collate([{"id": 1, "name": "a"}, {"id": 2, "name": "b"}])
        {'id': tensor([1, 2]), 'name': ['a', 'b']}
    """
    from unischema.adapters import torch

    return torch.decimal_friendly_collate(batch)


class DataLoader:
    """Batches of rows, from a reader of rows or of batches. Leaving its `with` block stops the reader.

    Args:
        reader: One of ours, or any iterator with Petastorm's `schema`, `ngram` and `batched_output`.
        batch_size: The rows in a batch. The last may have fewer.
        collate_fn: Makes a batch from a list of rows, which are dicts.
        shuffling_queue_capacity: The rows that wait to be mixed, or 0 for no queue.
        null_fill: What stands for a null: a dict by field, or one value for every field that can hold it.

    Raises:
        UsageError: An argument is invalid.
        MissingDependencyError: PyTorch isn't installed.

    Example:
        >>> from unischema.adapters.petastorm import DataLoader, make_reader
        >>> with DataLoader(make_reader("digits"), batch_size=8) as loader:
        ...     [len(batch["image"]) for batch in loader]
        [8, 8, 4]
    """

    def __init__(
        self,
        reader: Any,
        batch_size: int = 1,
        collate_fn: Callable[[list[Any]], Any] = decimal_friendly_collate,
        shuffling_queue_capacity: int = 0,
        *,
        null_fill: Any = None,
    ) -> None:
        from unischema.adapters.torch import make_data_loader

        check_count(shuffling_queue_capacity, "shuffling_queue_capacity", 0)
        self.reader = reader
        self.batch_size = batch_size
        self.collate_fn = collate_fn
        self.shuffling_queue_capacity = shuffling_queue_capacity
        self._source = adapted(reader)
        # The default collation is done a column at a time, which is much faster than by rows.
        is_foreign = isinstance(self._source, ForeignReader)
        if is_foreign and null_fill is not None:
            raise UsageError("null_fill needs one of unischema's readers. Fill the nulls in collate_fn instead.")
        self._by_rows = is_foreign or shuffling_queue_capacity or collate_fn is not decimal_friendly_collate
        self._loader: Any = (
            _ForeignRows(self._source, batch_size)
            if is_foreign
            else make_data_loader(reader, batch_size, list if self._by_rows else None, null_fill=null_fill)
        )

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        if self.shuffling_queue_capacity:
            return self._shuffled()
        return (self.collate_fn(batch) if self._by_rows else _stacked(batch) for batch in self._loader)

    def _shuffled(self) -> Iterator[Any]:
        source = self._source
        random = np.random.default_rng(None if isinstance(source, ForeignReader) else [source.seed, source.epoch])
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
        self.reader.stop()
        self.reader.join()


class _ForeignRows:
    """Lists of rows, as dicts, from a reader that isn't ours."""

    def __init__(self, reader: ForeignReader, batch_size: int) -> None:
        check_count(batch_size, "batch_size")
        self._reader, self._batch_size = reader, batch_size

    def __iter__(self) -> Iterator[list[Any]]:
        rows = self._rows()
        while batch := list(itertools.islice(rows, self._batch_size)):
            yield batch

    def _rows(self) -> Iterator[dict[Any, Any]]:
        for item in self._reader:
            if self._reader.ngram:
                yield {offset: step._asdict() for offset, step in item.items()}
            elif self._reader.batched_output:
                yield from (dict(zip(item._fields, row, strict=True)) for row in zip(*item, strict=True))
            else:
                yield item._asdict()


def _stacked(batch: Any) -> Any:
    """Stack lists of equally shaped tensors, as Petastorm does even for a field whose shape may vary."""
    from unischema.adapters.torch.tensors import torch

    if isinstance(batch, dict):
        return {name: _stacked(column) for name, column in batch.items()}
    if isinstance(batch, list) and all(torch.is_tensor(row) and row.shape == batch[0].shape for row in batch):
        return torch.stack(batch)
    return batch
