"""A reader as tensors that hold its next item each time they are evaluated."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from unischema.adapters.arrays import Array, TensorOptions
from unischema.adapters.tensorflow.columns import Crossing, tf, unconverted
from unischema.errors import UsageError
from unischema.options import check_count
from unischema.read.stream import Stream
from unischema.schema import UnischemaField


@unconverted
def next_tensors(reader: Stream, capacity: int, minimum: int, options: TensorOptions) -> Any:
    crossing = Crossing(reader, options)
    if isinstance(reader, Stream):
        reader.check_sharded()
    queue = _queue_of(reader, capacity, minimum)
    return item_tensors(reader, crossing, lambda: queue.take(reader))


def item_tensors(reader: Stream, crossing: Crossing, next_item: Callable[[], Any]) -> Any:
    """Tensors that call `next_item` each time they are evaluated."""

    def next_parts() -> list[Array]:
        values = reader.layout.values(next_item())
        if not reader.batched_output:
            values = [_batch_of_one(field, value) for field, value in zip(reader.fields, values, strict=True)]
        return crossing.parts(values)

    try:
        built = crossing.receive(next_parts, [], crossing.batch_shape if reader.batched_output else (1,))
    except StopIteration:  # In graph mode, TensorFlow makes this conversion itself.
        raise tf.errors.OutOfRangeError(None, None, "The reader has no more items.") from None
    if not reader.batched_output:
        built = crossing.finish_row(tf.nest.map_structure(_only_row, built))
    return crossing.assemble(built)


class _ShufflingQueue:
    """Draws rows at random. It starts with `minimum` + 1 rows, and grows by one on each draw up to `capacity`."""

    def __init__(self, capacity: int, minimum: int, seed: int) -> None:
        self.sizes = capacity, minimum
        self._capacity = max(capacity, 1)
        self._wanted = minimum + 1
        self._rows: list[Any] = []
        self._random = np.random.default_rng(seed)
        self._lock = threading.Lock()

    def take(self, reader: Stream) -> Any:
        with self._lock:
            while len(self._rows) < self._wanted and (item := next(reader, None)) is not None:
                self._rows.append(item)
            if not self._rows:
                raise StopIteration
            self._wanted = min(self._wanted + 1, self._capacity)
            drawn = self._random.integers(len(self._rows))
            self._rows[drawn], self._rows[-1] = self._rows[-1], self._rows[drawn]
            return self._rows.pop()


# Eager code calls make_tensor for every item, so the rows that wait must outlive the call.
_QUEUES: weakref.WeakKeyDictionary[Stream, _ShufflingQueue] = weakref.WeakKeyDictionary()


def _queue_of(reader: Stream, capacity: int, minimum: int) -> _ShufflingQueue:
    check_count(capacity, "shuffling_queue_capacity", 0)
    check_count(minimum, "min_after_dequeue", 0)
    if capacity and reader.batched_output:
        raise UsageError(
            "A shuffling queue holds rows, and this reader yields batches. Remove shuffling_queue_capacity "
            "(the reader shuffles rows itself), or open the reader with is_batch=False."
        )
    if minimum and minimum >= capacity:
        raise UsageError(f"min_after_dequeue ({minimum}) must be less than shuffling_queue_capacity ({capacity}).")
    if reader not in _QUEUES:
        _QUEUES[reader] = _ShufflingQueue(capacity, minimum, reader.seed)
    queue = _QUEUES[reader]
    if queue.sizes != (capacity, minimum):
        raise UsageError(
            f"This reader already feeds a queue with the sizes {queue.sizes}, not {(capacity, minimum)}. "
            "Use the same sizes, or another reader."
        )
    return queue


def _batch_of_one(field: UnischemaField, value: Any) -> Array:
    batch = np.zeros((1, *field.fixed_shape), field.array_dtype) if field.is_fixed_shape else np.empty(1, object)
    if value is None:
        return np.ma.MaskedArray(batch, True)
    batch[0] = value
    return batch


def _only_row(tensor: Any) -> Any:
    return tensor.values if isinstance(tensor, tf.RaggedTensor) else tensor[0]
