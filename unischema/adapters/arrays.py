"""From a reader's batches to arrays that a framework can hold: no nulls, no datetimes, and one shape if asked."""

import functools
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.errors import DataError, UsageError
from unischema.options import check_choice, check_count, check_keys
from unischema.read.decode.batches import for_user, null_rows
from unischema.read.nulls import null_message, takes_nan
from unischema.read.options import check_flags
from unischema.read.stream import Stream
from unischema.schema import UnischemaField
from unischema.schema.columns import aligned_empty
from unischema.schema.ragged import Batch, Ragged
from unischema.schema.values import Shape, cast_scalar

Array = NDArray[Any]

WIDER_DTYPES: Mapping[str, type] = {"uint16": np.int32, "uint32": np.int64}
"""Frameworks have few operations for these unsigned types."""
_LARGE_ROW = 2048
"""For rows of at least this many elements, copying each row is faster than padding through a mask."""
_NANOSECONDS = np.dtype("datetime64[ns]")


@dataclass(frozen=True)
class PlainField:
    """A field, with what stands in for its nulls and what pads it."""

    field: UnischemaField
    null_fill: Any
    pad_value: Any
    padded_shape: Shape
    """The field's shape, with the sizes that `pad_to` fixes."""
    dtype: np.dtype[Any]
    """The dtype of the arrays made here."""
    truncates: bool = False

    def dense(self, batch: Batch) -> Array:
        """The batch of a fixed-shape field as one array of `dtype`, with its nulls filled."""
        if type(batch) is np.ndarray and batch.dtype == self.dtype:
            return batch
        values = np.asarray(batch)
        if self.null_fill is not None and (nulls := null_rows(batch)).any():
            values[nulls] = self.null_fill
        return self._cast(values)

    def cells(self, batch: Batch) -> list[Array]:
        """The rows of a field whose shape varies. A null is empty along the axes that vary."""
        if isinstance(batch, Ragged):
            return self.ragged(batch).rows()
        cells = list(np.asarray(batch))
        for row in np.flatnonzero(null_rows(batch)):
            cells[row] = np.empty([size or 0 for size in self.field.shape], self.field.array_dtype)
        return [self._cast(cell) for cell in cells]

    def ragged(self, batch: Batch) -> Ragged:
        """The batch of a variable-shape field, as one flat array and each row's shape."""
        if isinstance(batch, Ragged):
            return replace(batch, values=self._cast(batch.values))
        cells = self.cells(batch)
        values = cells[0].ravel() if len(cells) == 1 else np.concatenate(cells, axis=None)
        return Ragged(values, np.array([cell.shape for cell in cells], np.int64))

    def padded(self, batch: Batch) -> Array:
        if self.truncates:
            batch = self._truncated(batch)
        if isinstance(batch, Ragged) and batch.values.size < _LARGE_ROW * len(batch):
            padded, sizes = self._blank(batch.shapes), batch.shapes.T.astype(np.int32)
            places: Sequence[Array] = np.indices(padded.shape, np.int32, sparse=True)
            inside = (places[axis] < sizes[axis - 1].reshape(places[0].shape) for axis in range(1, padded.ndim))
            padded[functools.reduce(np.logical_and, inside)] = self._cast(batch.values)
            return padded
        cells = self.cells(batch)  # copy row by row: faster for large rows, and photos come separately anyway
        padded = self._blank(np.array([cell.shape for cell in cells]))
        for row, cell in enumerate(cells):
            padded[row][tuple(map(slice, cell.shape))] = cell
        return padded

    def _truncated(self, batch: Batch) -> Batch:
        if isinstance(batch, Ragged) and batch.shapes.shape[1] == 1:
            lengths = np.minimum(batch.shapes[:, 0], self.padded_shape[0] or batch.shapes.max())
            places = np.repeat(batch.offsets[:-1] - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
            return replace(batch, values=batch.values[places], shapes=lengths[:, None])
        rows, window = for_user(batch).copy(), tuple(map(slice, self.padded_shape))
        for row in np.flatnonzero(~null_rows(rows)).tolist():
            rows[row] = rows[row][window]
        return rows

    def _blank(self, shapes: NDArray[np.int64]) -> Array:
        """A batch of nothing but padding, with room for rows of these shapes."""
        largest = shapes.max(axis=0).tolist()
        shape = [fixed or size for fixed, size in zip(self.padded_shape, largest, strict=True)]
        if any(size > room for size, room in zip(largest, shape, strict=True)):
            raise DataError(
                f"a batch needs the shape {tuple(largest)}, but pad_to allows {tuple(shape)}. "
                "Raise it, or pass truncate=True to cut such rows short.",
                field=self.field.name,
            )
        padded = aligned_empty((len(shapes), *shape), self.dtype)
        padded[...] = self._cast(np.array(self.pad_value, self.field.array_dtype))
        return padded

    def _cast(self, array: Array) -> Array:
        if array.dtype.kind != "M":
            return array.astype(self.dtype, copy=False)
        # NumPy's own cast may wrap around silently.
        tick = np.ones((), np.int64).view(array.dtype).astype(_NANOSECONDS).view(np.int64)
        limit = np.iinfo(np.int64).max // int(tick)
        counts = array.view(np.int64)
        outside = ((counts > limit) | (counts < -limit)) & ~np.isnat(array)
        if outside.any():
            raise DataError(
                f"{array[outside].flat[0]} doesn't fit 64 bits of nanoseconds (the years 1678 to 2261). "
                "Convert the field in a TransformSpec.",
                field=self.field.name,
            )
        return array.astype(_NANOSECONDS).view(np.int64)


@dataclass(frozen=True)
class TensorOptions:
    """The keywords that all adapters take. A fill, a padding or a size is one value, or a mapping by field name."""

    variable_shapes: str
    null_fill: Any = None
    pad_value: Any = None
    pad_to: Any = None
    truncate: bool = False

    def check(self, reader: Stream, unpadded: str, *, yields_batches: bool) -> None:
        """`unpadded` is the framework's other choice for `variable_shapes`."""
        check_choice(self.variable_shapes, (unpadded, "padded"), "variable_shapes")
        for option in ("null_fill", "pad_value", "pad_to"):
            given = getattr(self, option)
            if option != "null_fill" and given is not None and self.variable_shapes != "padded":
                raise UsageError(f"{option} applies only with variable_shapes='padded'. Add that, or remove it.")
            if isinstance(given, Mapping):
                check_keys(given, dict.fromkeys(field.name for field in reader.fields), option)
        check_flags(truncate=self.truncate)
        if self.truncate and self.pad_to is None:
            raise UsageError("truncate cuts rows to the size that pad_to gives. Add that, or remove it.")
        if self.variable_shapes == "padded" and not yields_batches:
            raise UsageError("Only batches can be padded. Give the reader a batch_size, with is_batch=True.")

    def plain(self, field: UnischemaField, wider: Mapping[str, type] = WIDER_DTYPES) -> PlainField:
        """Apply these options to one field. A single `null_fill` value is used only if the field can hold it."""
        fill, decoded = _value_for(field, self.null_fill, "null_fill"), field.array_dtype
        return PlainField(
            field,
            np.nan if fill is None and takes_nan(field) else fill,
            _padding_for(field, self.pad_value),
            _padded_shape(field, self.pad_to),
            np.dtype(np.int64 if decoded.kind == "M" else wider.get(decoded.name, decoded)),
            self.truncate,
        )


class UnfilledNulls:
    """Finds the fields that hold nulls but have no fill, and so can't become tensors."""

    def __init__(self, reader: Any, fields: Sequence[PlainField]) -> None:
        self._names = {
            number: plain.field.name
            for number, plain in enumerate(fields)
            if plain.field.nullable and plain.null_fill is None
        }
        names = reader.fields_with_nulls(self._names.values()) if isinstance(reader, Stream) else ()
        self.known = [number for number, name in self._names.items() if name in names]
        """The fields, by number, that are known in advance to have such nulls."""

    def found_in(self, batches: Sequence[Batch]) -> dict[int, NDArray[np.bool_]]:
        """The null rows of the known fields, and of any others that have such nulls here, as after a transform."""
        suspects = (n for n in self._names if n in self.known or type(batches[n]) is not np.ndarray)
        nulls = {number: null_rows(batches[number]) for number in suspects}
        return {number: rows for number, rows in nulls.items() if number in self.known or rows.any()}

    def message(self, numbers: Iterable[int]) -> str:
        return null_message([self._names[number] for number in numbers])


def _padded_shape(field: UnischemaField, pad_to: Any) -> Shape:
    given = pad_to.get(field.name) if isinstance(pad_to, Mapping) else pad_to
    varying = field.shape.count(None)
    if given is None or not (varying or isinstance(pad_to, Mapping)):
        return field.shape
    sizes = list(given) if isinstance(given, tuple | list) else [given] * max(varying, 1)
    if len(sizes) != varying:
        raise UsageError(f"pad_to needs one size for each None in the shape of {field.name!r}, {field.shape}.")
    for size in sizes:
        check_count(size, "A size in pad_to")
    return tuple(int(sizes.pop(0)) if size is None else size for size in field.shape)


def _padding_for(field: UnischemaField, pad_value: Any) -> Any:
    given = pad_value.get(field.name) if isinstance(pad_value, Mapping) else pad_value
    if given is None or field.is_fixed_shape:
        return {"str": "", "bytes": b"", "decimal": Decimal(0)}.get(field.type_name, 0)
    return _value_for(field, {field.name: given}, "pad_value")


def _value_for(field: UnischemaField, given: Any, option: str) -> Any:
    value = given.get(field.name) if isinstance(given, Mapping) else given
    if value is None:
        return None
    try:
        return cast_scalar(value, field.type_name)
    except DataError as error:
        if not isinstance(given, Mapping):
            return None
        raise UsageError(
            f"{option} for the {field.type_name} field {field.name!r} can't be {reprlib.repr(value)}: {error.reason} "
            f"Give each field its own, as in {option}={{{field.name!r}: VALUE}}."
        ) from None
