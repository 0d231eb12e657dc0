"""Arrays in native Parquet list columns, which any engine can query."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.errors import SchemaError
from unischema.schema import columns
from unischema.schema.casts.target import CastTarget
from unischema.schema.codecs.base import Codec, FieldLike
from unischema.schema.codecs.list_decoding import ragged_lists
from unischema.schema.codecs.scalar import ScalarCodec, plain_cells
from unischema.schema.ragged import Batch
from unischema.schema.values import as_array, misfit, with_shape


@dataclass(frozen=True)
class ListCodec(Codec):
    """Each cell is a Parquet list, nested once for each axis, which any engine can query.

    Args:
        spark_type: The elements' column type, as in `ScalarCodec`.

    Raises:
        SchemaError: There is no such column type.

    Example:
        >>> from unischema import UnischemaField
        >>> from unischema.codecs import ListCodec
        >>> print(UnischemaField("boxes", "float32", (None, 4), ListCodec()).arrow_field.type)
        list<element: list<element: float>>
    """

    is_native = is_dense = True

    spark_type: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "spark_type", self._element.spark_type)

    @functools.cached_property
    def _element(self) -> ScalarCodec:
        return ScalarCodec(self.spark_type)

    def check(self, field: FieldLike) -> None:
        if not field.shape:
            raise SchemaError("A list needs a shape, such as (None,). For a scalar, leave the codec out.")
        self._element.check_column_type(field)

    def to_json(self) -> dict[str, Any]:
        return {"codec": "list", **self._element.to_json()}

    def arrow_type(self, field: FieldLike) -> pa.DataType:
        kind = self._element.arrow_type(field)
        for _ in field.shape:
            kind = pa.list_(pa.field("element", kind))
        return kind

    def array_dtype(self, field: FieldLike) -> np.dtype[Any]:
        return self._element.array_dtype(field)

    def target(self, field: FieldLike) -> CastTarget:
        return self._element.target(field)

    def encode(self, field: FieldLike, value: Any) -> Any:
        array = with_shape(as_array(value), field.shape)
        elements = self._element.encode_column(field, array.ravel())
        if elements.null_count:
            raise misfit(None, field.type_name)
        return columns.object_column(plain_cells(elements)).reshape(array.shape).tolist()

    def decode(self, field: FieldLike, cell: Any) -> Any:
        return self.decode_column(field, pa.array([cell], self.arrow_type(field)))[0]

    def decode_column(self, field: FieldLike, column: pa.Array) -> NDArray[Any]:
        ragged = ragged_lists(self._element, field, column)
        if not field.is_fixed_shape:
            return ragged.objects()
        rows = ragged.values.reshape(len(column) - column.null_count, *field.fixed_shape)
        if not column.null_count:
            return rows
        batch = self.empty_batch(field, column)
        batch[~columns.null_mask(column)] = rows
        return batch

    def decode_batch(self, field: FieldLike, column: pa.Array, side_indexes: Sequence[memoryview] | None) -> Batch:
        if field.is_fixed_shape or type(self) is not ListCodec:  # a subclass may decode otherwise
            return self.decode_column(field, column)
        return ragged_lists(self._element, field, column)
