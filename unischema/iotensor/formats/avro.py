"""Avro containers, through fastavro: a slice decodes the blocks that hold it."""

import functools
import io
from typing import Any

import pyarrow as pa

from unischema.dataset.parquet.thrift import zigzag
from unischema.errors import DataError, UsageError
from unischema.iotensor.arrow_columns import table_of
from unischema.iotensor.column import FileContents, at_most, chunks_of
from unischema.iotensor.source import ByteSource
from unischema.options import require
from unischema.text import parse_json

_SYNC_BYTES = 16
_TYPES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "fixed": pa.binary(),
    "string": pa.string(),
    "enum": pa.string(),
}
_LOGICAL_TYPES = {
    "date": pa.date32(),
    "time-millis": pa.time32("ms"),
    "time-micros": pa.time64("us"),
    "timestamp-millis": pa.timestamp("ms", "UTC"),
    "timestamp-micros": pa.timestamp("us", "UTC"),
    "local-timestamp-millis": pa.timestamp("ms"),
    "local-timestamp-micros": pa.timestamp("us"),
}


def open_avro(source: ByteSource, schema: Any) -> FileContents:
    fastavro = require("fastavro", "io", "Reading Avro")
    if isinstance(schema, str | bytes):
        schema = parse_json(schema, "the schema")
    with source.faults("Avro"):
        if source.read(0, 4) != b"Obj\1":
            raise ValueError("it doesn't start as an Avro container does")
        stream = source.stream()
        stored = fastavro.block_reader(stream).writer_schema
        blocks = _Blocks(source, source.read(0, stream.tell()))
    try:
        parsed = fastavro.parse_schema(stored if schema is None else schema)
    except Exception as error:
        raise UsageError(f"schema is not an Avro schema ({type(error).__name__}: {error}).") from None
    kind = _arrow_type(parsed, {}, source.name)
    is_record = pa.types.is_struct(kind)
    fields = pa.schema(list(kind) if is_record else [("value", kind)])

    @functools.lru_cache(1)
    def records(block: int) -> list[Any]:
        try:
            return list(fastavro.reader(blocks.container(block), None if schema is None else parsed))
        except fastavro.read.SchemaResolutionError as error:
            raise UsageError(f"schema doesn't suit {source.name} ({error}). Leave it out to use the file's.") from None

    def read(position: int, start: int, stop: int) -> list[Any]:
        field = fields[position]
        with source.faults("Avro"):
            rows = [
                row for block, low, high in chunks_of(blocks.starts, start, stop) for row in records(block)[low:high]
            ]
            return [pa.array([_plain(row[field.name] if is_record else row) for row in rows], field.type)]

    return table_of(source, fields, blocks.count_up_to, read)


class _Blocks:
    """Where the blocks lie, found by hopping from one's header to the next."""

    def __init__(self, source: ByteSource, header: bytes) -> None:
        self.starts = [0]
        self._offsets = [len(header)]
        self._source = source
        self._header = header

    def count_up_to(self, limit: int | None) -> int:
        with self._source.faults("Avro"):
            while (limit is None or self.starts[-1] < limit) and (offset := self._offsets[-1]) < self._source.size:
                head = io.BytesIO(self._source.read(offset - _SYNC_BYTES, offset + 20))
                sync, count, size = head.read(_SYNC_BYTES), zigzag(head), zigzag(head)
                end = offset + head.tell() + size
                if not self._header.endswith(sync) or min(count, size) < 0 or end > self._source.size:
                    raise ValueError(f"the block at offset {offset:,} is cut short or damaged")
                self.starts.append(self.starts[-1] + count)
                self._offsets.append(end)
        return at_most(self.starts[-1], limit)

    def container(self, block: int) -> io.BytesIO:
        """An Avro container made of the file's header and one block."""
        return io.BytesIO(self._header + self._source.read(self._offsets[block], self._offsets[block + 1]))


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return str(value) if type(value).__name__ == "UUID" else value


def _arrow_type(schema: Any, named: dict[str, Any], name: str) -> Any:
    if isinstance(schema, list):
        kinds = {_arrow_type(option, named, name) for option in schema} - {pa.null()} or {pa.null()}
        if len(kinds) == 1:
            return kinds.pop()
        if kinds <= {pa.int32(), pa.int64()}:
            return pa.int64()
        if kinds <= {pa.int32(), pa.int64(), pa.float32(), pa.float64()}:
            return pa.float64()
        raise _no_column_type(f"a union of {sorted(map(str, kinds))}", name)
    if isinstance(schema, str):
        if schema not in _TYPES and schema not in named:
            raise _no_column_type(f"the recursive type {schema!r}", name)
        return named.get(schema, _TYPES.get(schema))
    if schema.get("logicalType") in _LOGICAL_TYPES:
        kind = _LOGICAL_TYPES[schema["logicalType"]]
    elif schema.get("logicalType") == "decimal":
        kind = pa.decimal256(min(schema["precision"], 76), schema.get("scale", 0))
    elif schema["type"] == "record":
        kind = pa.struct([(field["name"], _arrow_type(field["type"], named, name)) for field in schema["fields"]])
    elif schema["type"] == "array":
        kind = pa.list_(_arrow_type(schema["items"], named, name))
    elif schema["type"] == "map":
        kind = pa.map_(pa.string(), _arrow_type(schema["values"], named, name))
    else:
        kind = _arrow_type(schema["type"], named, name)
    if "name" in schema:
        named[schema["name"]] = kind
    return kind


def _no_column_type(what: str, name: str) -> DataError:
    return DataError(
        f"its schema holds {what}, which no column can. Pass a schema that leaves that field out.",
        source=name,
    )
