"""One field of a schema."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.errors import DataError, SchemaError, short_repr
from unischema.schema import columns, dtypes
from unischema.schema.codecs.base import Codec, Encoded
from unischema.schema.codecs.custom import CustomCodec
from unischema.schema.codecs.image import CompressedImageCodec
from unischema.schema.codecs.lists import ListCodec
from unischema.schema.codecs.ndarray import CompressedNdarrayCodec, NdarrayCodec
from unischema.schema.codecs.scalar import ScalarCodec
from unischema.schema.ragged import Batch, Ragged
from unischema.schema.values import Shape

Cells = TypeVar("Cells")
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False, repr=False)
class UnischemaField:
    """One column of a schema. As in Petastorm, equality leaves the codec out.

    Args:
        name: The column's name.
        numpy_dtype: The element type: a NumPy dtype or its name, `str`, `bytes` or `Decimal`.
        shape: The size of each axis, with None for one that varies. A scalar has none.
        codec: How values are stored; see `unischema.codecs`. By default a scalar takes `ScalarCodec`, a vector
            `ListCodec`, and anything larger `NdarrayCodec`.
        nullable: Whether a row may lack a value.

    Raises:
        SchemaError: An argument is invalid, or the codec can't store this type and shape.

    Example:
        >>> from unischema import UnischemaField
        >>> from unischema.codecs import CompressedImageCodec
        >>> photo = UnischemaField("photo", "uint8", (None, None, 3), CompressedImageCodec("jpeg"))
        >>> photo.is_fixed_shape
        False
    """

    name: str
    numpy_dtype: Any
    shape: Shape = ()
    codec: Codec | None = None
    nullable: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise SchemaError(f"A field's name must be text that isn't empty, not {self.name!r}.")
        try:
            if not isinstance(self.nullable, bool | np.bool_):
                raise SchemaError(f"nullable must be true or false, not {self.nullable!r}.")
            object.__setattr__(self, "nullable", bool(self.nullable))
            object.__setattr__(self, "numpy_dtype", dtypes.element_type(self.numpy_dtype))
            object.__setattr__(self, "shape", _as_shape(self.shape))
            object.__setattr__(self, "codec", as_codec(self.codec))
            self.stored_codec.check(self)
        except SchemaError as error:
            raise SchemaError(f"Field {self.name!r}: {error}") from None

    @functools.cached_property
    def type_name(self) -> str:
        return dtypes.NAMES[self.numpy_dtype]

    @functools.cached_property
    def stored_codec(self) -> Codec:
        """The declared codec, or the default for the shape."""
        if self.codec is not None:
            return self.codec
        return ScalarCodec() if not self.shape else ListCodec() if len(self.shape) == 1 else NdarrayCodec()

    @property
    def is_fixed_shape(self) -> bool:
        return None not in self.shape

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        """The sizes that don't vary: the whole shape, if `is_fixed_shape`."""
        return tuple(size for size in self.shape if size is not None)

    @functools.cached_property
    def array_dtype(self) -> np.dtype[Any]:
        """The dtype of this field's decoded values."""
        return self.stored_codec.array_dtype(self)

    @functools.cached_property
    def arrow_field(self) -> pa.Field:
        return pa.field(self.name, self.stored_codec.arrow_type(self), self.nullable)

    def encode(self, value: Any) -> Any:
        """The cell for a value, checked against dtype, shape and nullability."""
        try:
            if isinstance(value, Encoded):
                cell = value.cell
            else:
                cell = None if value is None or value is np.ma.masked else self.stored_codec.encode(self, value)
            if cell is None and not self.nullable:
                raise DataError("it has no value. Supply one, or make the field nullable.")
        except DataError as error:
            raise error.at(field=self.name) from None
        return cell

    def decode_column(self, column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
        """A batch of values. It is a masked array whenever the field is nullable, nulls or not."""
        column = columns.one_chunk(column)
        batch = self._with_codec(self.stored_codec.decode_column, column)
        return columns.masked(batch, columns.null_mask(column)) if self.nullable else batch

    def decode_batch(self, column: pa.Array, side_indexes: Sequence[memoryview] | None = None) -> Batch:
        """As `decode_column`, except that a shape that varies may come as a `Ragged`."""
        batch = self._with_codec(functools.partial(self.stored_codec.decode_batch, side_indexes=side_indexes), column)
        if isinstance(batch, Ragged):
            return batch if self.nullable else Ragged(batch.values, batch.shapes)
        return columns.masked(batch, columns.null_mask(column)) if self.nullable else batch

    def decode_views(self, cells: Sequence[memoryview]) -> NDArray[Any] | None:
        return self._with_codec(self.stored_codec.decode_views, cells)

    def view(self, column: pa.Array) -> NDArray[Any] | None:
        return self._with_codec(self.stored_codec.view, column)

    def _with_codec(self, decode: Callable[[UnischemaField, Cells], Result], cells: Cells) -> Result:
        try:
            if isinstance(cells, pa.Array) and cells.null_count and not self.nullable:
                raise DataError("it holds nulls, but isn't nullable. Declare it nullable.")
            return decode(self, cells)
        except DataError as error:
            raise error.at(field=self.name) from None

    def _replace(self, **changes: Any) -> UnischemaField:
        return replace(self, **changes)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.name, self.numpy_dtype, self.shape, self.codec, self.nullable))

    def _key(self) -> tuple[Any, ...]:
        return self.name, self.numpy_dtype, self.shape, self.nullable

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UnischemaField) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"UnischemaField({self.name!r}, {self.type_name!r}, {self.shape}, {self.codec}, {self.nullable})"


def as_field(given: Any) -> UnischemaField:
    """Our field, from ours or Petastorm's."""
    if isinstance(given, UnischemaField):
        return given
    if not hasattr(given, "numpy_dtype"):
        raise SchemaError(f"A schema's fields must be UnischemaField objects, not {short_repr(given)}.")
    field = UnischemaField(given.name, given.numpy_dtype, given.shape, given.codec, bool(given.nullable))
    if field.codec is None and field.type_name == "bytes" and not field.shape:
        return field._replace(codec=ScalarCodec("string"))  # Petastorm's column for np.string_
    return field


def _as_shape(given: Any) -> Shape:
    def is_size(size: Any) -> bool:
        return size is None or (isinstance(size, int | np.integer) and not isinstance(size, bool) and bool(size >= 0))

    if given is None:
        return ()
    if not isinstance(given, tuple | list) or not all(map(is_size, given)):
        raise SchemaError(
            f"The shape {short_repr(given)} must list whole numbers, with None (null in a job file) "
            "for a size that varies."
        )
    return tuple(None if size is None else int(size) for size in given)


def as_codec(given: Any) -> Codec | None:
    if given is None or isinstance(given, Codec):
        return given
    if type(given).__module__ == "petastorm.codecs":
        match type(given).__name__:
            case "ScalarCodec":
                return ScalarCodec(given._spark_type)
            case "NdarrayCodec":
                return NdarrayCodec()
            case "CompressedNdarrayCodec":
                return CompressedNdarrayCodec()
            case "CompressedImageCodec":
                return CompressedImageCodec(given._image_codec.lstrip("."), given._quality)
    if not isinstance(given, type) and all(hasattr(given, name) for name in ("encode", "decode", "spark_dtype")):
        return CustomCodec.wrapping(given)
    raise SchemaError(f"{short_repr(given)} isn't a codec. Use an instance of a class in unischema.codecs.")
