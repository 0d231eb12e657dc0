"""Scalars, in native Parquet columns."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.errors import SchemaError
from unischema.schema import columns, dtypes
from unischema.schema.casts.results import Column
from unischema.schema.casts.scalars import cast_scalars
from unischema.schema.casts.target import CastTarget
from unischema.schema.codecs import column_types
from unischema.schema.codecs.base import Codec, FieldLike


@dataclass(frozen=True)
class ScalarCodec(Codec):
    """Each cell is one plain Parquet value.

    Args:
        spark_type: The column's type: a pyspark type, or its name, such as "int" or "decimal(10,2)". By default
            it follows from the field's dtype.

    Raises:
        SchemaError: There is no such column type.

    Example:
        >>> from unischema import UnischemaField
        >>> from unischema.codecs import ScalarCodec
        >>> print(UnischemaField("label", "int64", (), ScalarCodec("int")).arrow_field.type)
        int32
    """

    is_native = is_scalar = is_dense = True

    spark_type: Any = None

    def __post_init__(self) -> None:
        if self.spark_type is not None:
            object.__setattr__(self, "spark_type", column_types.column_type_name(self.spark_type))

    def column_type(self, field: FieldLike) -> str:
        return str(self.spark_type or column_types.DEFAULTS[field.type_name])

    def check(self, field: FieldLike) -> None:
        if field.shape:
            raise SchemaError(f"ScalarCodec stores only the shape (), not {field.shape}. Use NdarrayCodec.")
        self.check_column_type(field)

    def check_column_type(self, field: FieldLike) -> None:
        natural = column_types.DEFAULTS[field.type_name]
        if column_types.family(self.arrow_type(field)) != column_types.family(column_types.arrow_type(natural)):
            raise SchemaError(f"A {self.spark_type} column can't hold {field.type_name} values. Use {natural}.")

    def to_json(self) -> dict[str, Any]:
        return {"column_type": self.spark_type} if self.spark_type else {}

    def arrow_type(self, field: FieldLike) -> pa.DataType:
        return column_types.arrow_type(self.column_type(field))

    def array_dtype(self, field: FieldLike) -> np.dtype[Any]:
        if self.spark_type == "timestamp_ns" and field.type_name == "timestamp":
            return np.dtype("datetime64[ns]")
        return dtypes.array_dtype(field.type_name)

    def target(self, field: FieldLike) -> CastTarget:
        return _target(field.type_name, self.column_type(field))

    def encode(self, field: FieldLike, value: Any) -> Any:
        return plain_cells(self.encode_column(field, [value]))[0]

    def encode_column(self, field: FieldLike, values: Column) -> pa.Array:
        return cast_scalars(values, self.target(field)).checked()

    def decode(self, field: FieldLike, cell: Any) -> Any:
        return self.decode_column(field, pa.array([cell], self.arrow_type(field)))[0]

    def decode_column(self, field: FieldLike, column: pa.Array) -> NDArray[Any]:
        dtype = self.array_dtype(field)
        if dtype.hasobject:
            if field.type_name != "decimal" and column.type != _NATURAL_TEXT[field.type_name]:
                column = ScalarCodec().encode_column(field, column)
            return _objects(column)
        batch = columns.aligned_empty((len(column),), dtype)
        if column.null_count < len(column):
            batch[:] = columns.to_numpy(column)
        if column.null_count:
            batch[np.flatnonzero(columns.null_mask(column))] = np.zeros((), dtype)
        return batch


def _objects(column: pa.Array) -> NDArray[np.object_]:
    """A value that repeats, such as a class's name, is made only once."""
    if pa.types.is_decimal(column.type) and len(column) > _SAMPLED and not column.null_count:
        return columns.object_column(list(map(Decimal, _objects(column.cast(pa.string())))))  # quicker than Arrow's way
    if len(column) > 8 * _SAMPLED and len(column[:_SAMPLED].unique()) < _SAMPLED // 2:
        encoded = column.dictionary_encode(null_encoding="encode")
        return columns.object_column(encoded.dictionary.to_pylist()).take(columns.to_numpy(encoded.indices))
    return columns.object_column(column.to_pylist())


_SAMPLED = 128
_NATURAL_TEXT = {"str": pa.string(), "bytes": pa.binary()}


@functools.cache
def _target(type_name: str, column_name: str) -> CastTarget:
    return CastTarget(type_name, column_name, column_types.arrow_type(column_name))


def plain_cells(column: pa.Array) -> list[Any]:
    """A column's cells as Python values. A time is its count of days or of the column's unit."""
    is_time = pa.types.is_temporal(column.type)
    return list((column.view(f"int{column.type.bit_width}") if is_time else column).to_pylist())
