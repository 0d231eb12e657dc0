"""Columns that the kernels decode straight into a reader's arrays, which spares Arrow's copy and its calls."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from unischema.native.loading import kernels
from unischema.schema import UnischemaField
from unischema.schema.ndarray_codec import NdarrayCodec
from unischema.schema.scalar_codec import ScalarCodec

_NUMBERS = {"int32": "INT32", "int64": "INT64", "float32": "FLOAT", "float64": "DOUBLE"}
_LARGEST_CELL = 1 << 30


class Storing(NamedTuple):
    """How a field's values must be stored, if they are to need no decoding."""

    arrow_type: pa.DataType
    physical_type: str
    prefix: bytes
    """What stands before each value in a page."""


class Target(NamedTuple):
    storing: Storing
    out: NDArray[Any]
    """With a row for each of the row group's."""


class Leaf(NamedTuple):
    """A top-level column of a file, which can hold no nulls."""

    arrow_type: pa.DataType
    physical_type: str
    compressed: bool


def storing_of(field: UnischemaField) -> Storing | None:
    codec, dtype = field.stored_codec, field.array_dtype
    if field.nullable or not field.is_fixed_shape or dtype.kind not in "biuf":
        return None
    if isinstance(codec, NdarrayCodec):
        header = codec.header(dtype, field.fixed_shape)
        size = len(header) + math.prod(field.fixed_shape) * dtype.itemsize
        return Storing(pa.binary(), "BYTE_ARRAY", size.to_bytes(4, "little") + header) if size < _LARGEST_CELL else None
    if isinstance(codec, ScalarCodec) and dtype.name in _NUMBERS:
        return Storing(pa.from_numpy_dtype(dtype), _NUMBERS[dtype.name], b"")
    return None


def leaves_of(metadata: pq.FileMetaData) -> dict[str, Leaf]:
    """The columns that the kernels may try. The first row group speaks for all."""
    schema, leaves = metadata.schema, {}
    types = {column.name: column.type for column in schema.to_arrow_schema()}
    for number in range(len(schema) if metadata.num_row_groups else 0):
        column, compression = schema.column(number), metadata.row_group(0).column(number).compression
        if column.path in types and not column.max_definition_level and compression in ("ZSTD", "UNCOMPRESSED"):
            leaves[column.path] = Leaf(types[column.path], column.physical_type, compression == "ZSTD")
    return leaves


def fill(targets: Mapping[str, Target], leaves: Mapping[str, Leaf], chunks: Mapping[str, memoryview]) -> set[str]:
    """The names of those that could be filled."""
    native = kernels()
    requests = {
        name: (chunks[name], leaf.compressed, storing.prefix, out)
        for name, (storing, out) in targets.items()
        if (leaf := leaves.get(name))
        and (leaf.arrow_type, leaf.physical_type) == (storing.arrow_type, storing.physical_type)
    }
    if native is None or not requests:
        return set()
    return {name for name, done in zip(requests, native.read_chunks(list(requests.values())), strict=True) if done}
