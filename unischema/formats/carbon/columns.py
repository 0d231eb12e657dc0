"""Turns what CarbonBridge.java sends into Arrow types and arrays."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_SCALARS = {
    "BOOLEAN": pa.bool_(),
    "BYTE": pa.int8(),
    "SHORT": pa.int16(),
    "INT": pa.int32(),
    "LONG": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "STRING": pa.large_string(),
    "VARCHAR": pa.large_string(),
    "BINARY": pa.large_binary(),
    "DATE": pa.date32(),
    "TIMESTAMP": pa.timestamp("us", "UTC"),
}


def read_schema(values: Iterator[bytearray]) -> pa.Schema:
    return pa.schema([pa.field(name.decode(), _read_type(values)) for name in values])


def _read_type(values: Iterator[bytearray]) -> pa.DataType:
    kind = next(values).decode()
    precision, scale, child_count = json.loads(next(values))
    children = [pa.field(next(values).decode().rpartition(".")[2], _read_type(values)) for _ in range(child_count)]
    if kind == "DECIMAL":
        return pa.decimal128(precision, scale)
    if kind == "ARRAY":
        return pa.large_list(children[0].type)
    if kind == "STRUCT":
        return pa.struct(children)
    if kind == "MAP":
        key, item = children[0].type
        return pa.map_(key.type, item.type)
    return _SCALARS[kind]


def read_array(kind: pa.DataType, values: Iterator[bytearray]) -> pa.Array:
    valid = np.frombuffer(next(values), np.uint8)
    numbers = np.frombuffer(next(values), ">i8").astype(np.int64)
    content = pa.py_buffer(next(values))
    validity = pa.py_buffer(np.packbits(valid, bitorder="little"))

    def array(of: pa.DataType, *buffers: Any, children: list[pa.Array] | None = None) -> pa.Array:
        return pa.Array.from_buffers(of, len(valid), [validity, *map(pa.py_buffer, buffers)], children=children)

    if pa.types.is_struct(kind):
        return array(kind, children=[read_array(member.type, values) for member in kind])
    if pa.types.is_large_list(kind):
        return array(kind, _offsets(numbers), children=[read_array(kind.value_type, values)])
    if pa.types.is_map(kind):
        pairs = read_array(pa.struct([kind.key_field, kind.item_field]), values)
        return array(kind, _offsets(numbers).astype(np.int32), children=[pairs])
    if pa.types.is_decimal(kind):
        return array(pa.large_string(), _offsets(numbers), content).cast(kind)
    if pa.types.is_large_string(kind) or pa.types.is_large_binary(kind):
        return array(kind, _offsets(numbers), content)
    if pa.types.is_date(kind):
        return array(kind, numbers.astype(np.int32))
    return array(pa.float64() if pa.types.is_floating(kind) else pa.int64(), numbers).cast(kind)


def _offsets(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths)])
