"""`make_dataset` and `make_tensor`. They load TensorFlow only when they are called."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from unischema.read.stream import Stream


def make_dataset(
    reader: Stream,
    *,
    variable_shapes: Literal["ragged", "padded"] = "ragged",
    null_fill: Any = None,
    pad_value: Any = None,
    pad_to: Any = None,
    truncate: bool = False,
) -> Any:
    """A `tf.data.Dataset` of the reader's items, with static shapes and known cardinality.

    Each loop over it yields the reader's next `num_epochs` epochs from their start, even if the loop before it was
    left early.

    Args:
        reader: A reader, or a mix of readers.
        variable_shapes: What a batch of a field with None in its shape becomes: "ragged" or "padded".
        null_fill: What stands for a null: a dict by field, or one value for every field that can hold it.
        pad_value: What "padded" pads with: a value, or a dict by field. By default zero, or empty text.
        pad_to: The size that "padded" gives the axes that vary: a number, or a dict by field. By default the batch's.
        truncate: Cut off the end of a row that is longer than `pad_to`. By default such a row is an error.

    Raises:
        UsageError: An argument is invalid, or the reader isn't sharded in a distributed run. A reader's own errors
            arrive later, as a `tf.errors.OpError`.

    Example:
        >>> from unischema import make_dataset, make_reader
        >>> with make_reader("digits", batch_size=8) as reader:
        ...     dataset = make_dataset(reader).map(lambda batch: (batch.image, batch.digit))
        ...     [image.shape.as_list() for image, digit in dataset]
        [[8, 28, 28], [8, 28, 28], [4, 28, 28]]
    """
    from unischema.adapters.arrays import TensorOptions
    from unischema.adapters.tensorflow.columns import Crossing
    from unischema.adapters.tensorflow.dataset import reader_dataset

    return reader_dataset(
        reader, Crossing(reader, TensorOptions(variable_shapes, null_fill, pad_value, pad_to, truncate))
    )


def make_tensor(
    reader: Stream,
    shuffling_queue_capacity: int = 0,
    min_after_dequeue: int = 0,
    *,
    variable_shapes: Literal["ragged", "padded"] = "ragged",
    null_fill: Any = None,
    pad_value: Any = None,
    pad_to: Any = None,
    truncate: bool = False,
) -> Any:
    """A named tuple of tensors. Each evaluation takes the reader's next item, and OutOfRangeError marks the end.

    It works in a TF1 session, in `tf.function`, and eagerly, where each call is one evaluation. With a capacity,
    rows pass through a seeded shuffling queue, which needs no queue runners.

    Args:
        reader: A reader, or a mix of readers.
        shuffling_queue_capacity: The rows that wait to be mixed, or 0 for no queue.
        min_after_dequeue: The rows that must stay behind before the first is given.
        variable_shapes: What a batch of a field with None in its shape becomes: "ragged" or "padded".
        null_fill: What stands for a null: a dict by field, or one value for every field that can hold it.
        pad_value: What "padded" pads with: a value, or a dict by field. By default zero, or empty text.
        pad_to: The size that "padded" gives the axes that vary: a number, or a dict by field. By default the batch's.
        truncate: Cut off the end of a row that is longer than `pad_to`. By default such a row is an error.

    Raises:
        UsageError: An argument is invalid, or a reader of batches is given a queue.

    Example:
        >>> from unischema import make_reader, make_tensor
        >>> with make_reader("digits", batch_size=3, shuffle=False) as reader:
        ...     [make_tensor(reader).idx.numpy().tolist() for _ in range(2)]
        [[0, 1, 2], [3, 4, 5]]
    """
    from unischema.adapters.arrays import TensorOptions
    from unischema.adapters.tensorflow.tensor import next_tensors

    options = TensorOptions(variable_shapes, null_fill, pad_value, pad_to, truncate)
    return next_tensors(reader, shuffling_queue_capacity, min_after_dequeue, options)
