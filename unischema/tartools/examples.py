"""A dataset's fields as the features of `tf.train.Example`, which TensorFlow parses with no code of ours."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from unischema.schema import UnischemaField, columns

Features = dict[str, Any]
_AS_BYTES = ("float64", "uint64")
"""An Example holds only float32 and int64, so these types are stored as their bytes, and lose nothing."""


@dataclass(frozen=True)
class FieldFeatures:
    field: UnischemaField

    @property
    def _encoding(self) -> str:
        field = self.field
        if field.stored_codec.file_format:
            return field.stored_codec.file_format
        if field.type_name in _AS_BYTES or (field.shape and field.type_name == "uint8"):
            return "raw"
        return "text" if field.type_name in ("str", "decimal") else "values"

    @property
    def _has_shape_feature(self) -> bool:
        return len(self.field.shape) > 1 and not self.field.is_fixed_shape and not self.field.stored_codec.file_format

    def spec(self) -> dict[str, dict[str, Any]]:
        """By feature: how to parse it, and what its values stand for. A `shape` of None needs a `VarLenFeature`."""
        field, is_one_cell = self.field, self._encoding not in ("text", "values")
        kind = "string" if self._encoding != "values" or field.type_name == "bytes" else "int64"
        shape = [] if is_one_cell else list(field.shape) if field.is_fixed_shape else None
        own = {
            "dtype": "float32" if kind == "int64" and "float" in field.type_name else kind,
            "shape": None if field.nullable else shape,
            "encoding": str(field.array_dtype) if field.array_dtype.kind == "M" else self._encoding,
            "field": {"dtype": field.type_name, "shape": list(field.shape), "nullable": field.nullable},
        }
        sizes = {"dtype": "int64", "shape": None if field.nullable else [len(field.shape)], "encoding": "values"}
        return {field.name: own} | ({f"{field.name}/shape": sizes} if self._has_shape_feature else {})

    def encode(self, column: pa.Array) -> Iterator[Features]:
        """Each row's features. A null has none."""
        field, column = self.field, columns.one_chunk(column)
        if field.stored_codec.file_format:
            return ({} if cell is None else {field.name: [bytes(cell)]} for cell in columns.binary_cells(column))
        values = zip(np.ma.getdata(field.decode_column(column)), columns.null_mask(column), strict=True)
        return ({} if is_null else self._features(np.asarray(value, field.array_dtype)) for value, is_null in values)

    def _features(self, array: Any) -> Features:
        values: Any
        if self._encoding == "raw":
            values = [array.astype(array.dtype.newbyteorder("<")).tobytes()]
        elif array.dtype == object:
            values = [each if isinstance(each, bytes) else str(each or "").encode() for each in array.ravel()]
            values = [str(each).encode() for each in array.ravel()] if self.field.type_name == "decimal" else values
        else:
            values = array.ravel().astype(np.float32 if array.dtype.kind == "f" else np.int64)
        sizes = {f"{self.field.name}/shape": np.array(array.shape, np.int64)} if self._has_shape_feature else {}
        return {self.field.name: values, **sizes}
