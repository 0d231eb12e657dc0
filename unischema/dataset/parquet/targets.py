"""Columns that the kernels decode straight into a reader's arrays, which spares Arrow's copy and its calls."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from unischema.native.loading import kernels
from unischema.schema import UnischemaField
from unischema.schema.codecs.ndarray import NdarrayCodec, npy_header
from unischema.schema.codecs.scalar import ScalarCodec

_NUMBERS = {"int32": "INT32", "int64": "INT64", "float32": "FLOAT", "float64": "DOUBLE"}
_LARGEST_CELL = 1 << 30
_LEAST_SHARE_KEPT = 0.9


class ValueLayout(NamedTuple):
    """How a field's values must lie in a page for the kernels to copy them out as they are."""

    arrow_type: pa.DataType
    physical_type: str
    prefix: bytes | None
    """What stands before each value in a page."""


IN_PLACE = ValueLayout(pa.binary(), "BYTE_ARRAY", None)
"""Cells of any size, which stay where they were fetched. Their target gets where each starts and ends."""


class ColumnTarget(NamedTuple):
    layout: ValueLayout
    out: NDArray[Any]
    """The array to fill, as long as the row group."""
    keep: Callable[[memoryview], None] | None = None
    """With `IN_PLACE`, is called with the chunk that the cells lie in, and must keep it alive."""


class Leaf(NamedTuple):
    """A top-level column of a file, which can hold no nulls."""

    arrow_type: pa.DataType
    physical_type: str
    compressed: bool


def value_layout(field: UnischemaField) -> ValueLayout | None:
    """None if the field's values need its codec."""
    codec, dtype = field.stored_codec, field.array_dtype
    if field.nullable or not field.is_fixed_shape or dtype.kind not in "biuf":
        return None
    if isinstance(codec, NdarrayCodec):
        header = npy_header(dtype, field.fixed_shape)
        size = len(header) + math.prod(field.fixed_shape) * dtype.itemsize
        return (
            ValueLayout(pa.binary(), "BYTE_ARRAY", size.to_bytes(4, "little") + header)
            if size < _LARGEST_CELL
            else None
        )
    if isinstance(codec, ScalarCodec) and dtype.name in _NUMBERS:
        return ValueLayout(pa.from_numpy_dtype(dtype), _NUMBERS[dtype.name], b"")
    return None


def leaves_of(metadata: pq.FileMetaData) -> dict[str, Leaf]:
    """The columns that the kernels may try. The first row group's compression is assumed for all."""
    schema, leaves = metadata.schema, {}
    types = {column.name: column.type for column in schema.to_arrow_schema()}
    for number in range(len(schema) if metadata.num_row_groups else 0):
        column, compression = schema.column(number), metadata.row_group(0).column(number).compression
        if column.path in types and not column.max_definition_level and compression in ("ZSTD", "UNCOMPRESSED"):
            leaves[column.path] = Leaf(types[column.path], column.physical_type, compression == "ZSTD")
    return leaves


def fill(targets: Mapping[str, ColumnTarget], leaves: Mapping[str, Leaf], chunks: Mapping[str, memoryview]) -> set[str]:
    """Decode chunks into their targets where the kernels can. Returns the names of the columns that were filled."""
    native = kernels()
    names = [name for name, target in targets.items() if name in leaves and _suits(target, leaves[name], chunks[name])]
    if native is None or not names:
        return set()
    requests = [(chunks[n], leaves[n].compressed, targets[n].layout.prefix, targets[n].out) for n in names]
    filled = set(itertools.compress(names, native.read_chunks(requests)))
    for name in filled:
        if keep := targets[name].keep:
            keep(chunks[name])
    return filled


def _suits(target: ColumnTarget, leaf: Leaf, chunk: memoryview) -> bool:
    # A kept chunk pins the whole buffer that it was fetched in, so it must make up most of it.
    if target.keep and len(chunk) < _LEAST_SHARE_KEPT * memoryview(chunk.obj).nbytes:
        return False
    return bool(leaf.arrow_type == target.layout.arrow_type and leaf.physical_type == target.layout.physical_type)
