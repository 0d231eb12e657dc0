"""How each field crosses from Python into a graph: as a few dense arrays, of which the graph builds a tensor."""

import decimal
import functools
import itertools
import reprlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from unischema.adapters.arrays import Array, PlainField, TensorOptions, UnfilledNulls
from unischema.errors import UsageError
from unischema.options import require
from unischema.read.nulls import NullFieldError
from unischema.read.stream import Stream
from unischema.schema.ragged import Batch
from unischema.schema.rows import attribute_names, row_type
from unischema.schema.values import Shape

tf: Any = require("tensorflow", "tf", "Feeding TensorFlow")

F = TypeVar("F", bound=Callable[..., Any])

_EXACT = decimal.Context(prec=decimal.MAX_PREC)


def unconverted(function: F) -> F:
    """Keeps AutoGraph from rewriting a function and all that it calls, the reader included."""
    return cast(F, tf.autograph.experimental.do_not_convert(function))


class Dense:
    """A field with a fixed shape."""

    def __init__(self, plain: PlainField) -> None:
        self.plain = plain
        self.shape = plain.padded_shape
        self.dtype = tf.string if plain.dtype.hasobject else tf.as_dtype(plain.dtype)

    @property
    def part_types(self) -> list[Any]:
        return [self.dtype]

    def parts(self, batch: Batch) -> list[Array]:
        return [self._decimals_as_text(self.plain.dense(batch))]

    def build(self, parts: Iterator[Any], leading: Shape) -> Any:
        """Take this field's parts and make its tensor, whose first axes are `leading`."""
        tensor = next(parts)
        tensor.set_shape((*leading, *self.shape))
        return tensor

    def finish_row(self, built: Any) -> Any:
        """One row's tensor, from a slice of what `build` made."""
        return built

    def _decimals_as_text(self, array: Array) -> Array:
        if self.plain.field.type_name != "decimal":
            return array
        texts = [format(_EXACT.normalize(value), "f") for value in array.flat]
        return np.array(texts, object).reshape(array.shape)


class Padded(Dense):
    """A batch in which every row is as large as the largest, or as `pad_to` says."""

    def parts(self, batch: Batch) -> list[Array]:
        return [self._decimals_as_text(self.plain.padded(batch))]


class RaggedColumn(Dense):
    """A batch that is ragged as far as the last axis that varies."""

    @property
    def _rank(self) -> int:
        return max(axis for axis, size in enumerate(self.shape) if size is None) + 1

    @property
    def part_types(self) -> list[Any]:
        return [self.dtype, *[tf.int64] * self._rank]

    def parts(self, batch: Batch) -> list[Array]:
        ragged, rank = self.plain.ragged(batch), self._rank
        shapes = ragged.shapes
        values = ragged.values.reshape(shapes[:, :rank].prod(axis=1).sum(), *shapes[0, rank:])
        lengths = [np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1)) for axis in range(rank)]
        return [self._decimals_as_text(values), *lengths]

    def build(self, parts: Iterator[Any], leading: Shape) -> Any:
        tensor, *lengths = itertools.islice(parts, self._rank + 1)
        tensor.set_shape((None, *self.shape[self._rank :]))
        for axis in reversed(range(self._rank)):
            lengths[axis].set_shape((None,) if axis else leading)
            if self.shape[axis] is None:
                tensor = tf.RaggedTensor.from_row_lengths(tensor, lengths[axis], validate=False)
            else:
                rows = tf.size(lengths[axis], tf.int64)
                tensor = tf.RaggedTensor.from_uniform_row_length(tensor, self.shape[axis], rows, validate=False)
        return tensor


class Flattened(Dense):
    """Single rows of varying shape, passed to the graph in groups as flat values plus each row's shape."""

    @property
    def part_types(self) -> list[Any]:
        return [self.dtype, tf.int64]

    def parts(self, batch: Batch) -> list[Array]:
        ragged = self.plain.ragged(batch)
        return [self._decimals_as_text(ragged.values), ragged.shapes]

    def build(self, parts: Iterator[Any], leading: Shape) -> Any:
        values, shapes = next(parts), next(parts)
        values.set_shape((None,))
        shapes.set_shape((None, len(self.shape)))
        return tf.RaggedTensor.from_row_lengths(values, tf.reduce_prod(shapes, 1), validate=False), shapes

    def finish_row(self, built: Any) -> Any:
        return tf.ensure_shape(tf.reshape(*built), self.shape)


@functools.cache
def _item_type_without(names: tuple[str, ...], left_out: tuple[int, ...], message: str) -> Any:
    """A named tuple type without the fields that have unfilled nulls. Accessing one raises `message`."""

    def refuse(_: Any) -> NoReturn:
        raise NullFieldError(message)

    attributes = attribute_names(names)
    kept = tuple(name for number, name in enumerate(attributes) if number not in left_out)
    return type("Row", (row_type(kept),), {"__slots__": (), **{attributes[n]: property(refuse) for n in left_out}})


class Crossing:
    """Converts all of a reader's fields to arrays in Python, and those to tensors in the graph."""

    def __init__(self, reader: Stream, options: TensorOptions) -> None:
        if not hasattr(reader, "layout"):
            raise UsageError(f"Expected a reader, not {reprlib.repr(reader)}. Pass what make_reader(url) returns.")
        options.check(reader, "ragged", yields_batches=reader.batched_output)
        varying = (
            Flattened if not reader.batched_output else Padded if options.variable_shapes == "padded" else RaggedColumn
        )
        fields = list(map(options.plain, reader.fields))
        self._nulls = UnfilledNulls(reader, fields)
        self._kept = [number for number in range(len(fields)) if number not in self._nulls.known]
        if not self._kept:
            raise NullFieldError(self._nulls.message(self._nulls.known))
        kept = [fields[number] for number in self._kept]
        self.columns = [(Dense if plain.field.is_fixed_shape else varying)(plain) for plain in kept]
        self.assemble: Callable[[Sequence[Any]], Any] = reader.layout.assemble
        """Makes an item from one tensor for each of `columns`."""
        if self._nulls.known:
            names = tuple(plain.field.name for plain in fields)
            item_type = _item_type_without(names, tuple(self._nulls.known), self._nulls.message(self._nulls.known))
            self.assemble = item_type._make
        self.batch_shape: Shape = (reader.batch_size if reader.drop_last else None,)

    def parts(self, batches: Sequence[Batch]) -> list[Array]:
        if (unfilled := list(self._nulls.found_in(batches))) != self._nulls.known:
            raise NullFieldError(self._nulls.message(unfilled))
        return [part for c, number in zip(self.columns, self._kept, strict=True) for part in c.parts(batches[number])]

    def receive(self, function: Callable[..., list[Array]], inputs: list[Any], leading: Shape) -> list[Any]:
        """Call a function that returns `parts`. TensorFlow takes its aligned arrays without a copy."""
        types = [dtype for column in self.columns for dtype in column.part_types]
        parts = iter(tf.nest.flatten(tf.numpy_function(function, inputs, types, name="unischema")))
        return [column.build(parts, leading) for column in self.columns]

    def finish_row(self, built: Sequence[Any]) -> list[Any]:
        return [column.finish_row(value) for column, value in zip(self.columns, built, strict=True)]
