"""Feather 2 (Arrow's IPC file): a slice reads its record batches. Feather 1 and streams load whole."""

import functools
import itertools
import struct
from typing import Any

import pyarrow as pa

from unischema.iotensor.arrow_columns import table_in_memory, table_of
from unischema.iotensor.column import FileContents, at_most, chunks_of
from unischema.iotensor.source import ByteSource

# Positions of fields in Arrow's File.fbs and Message.fbs.
_FOOTER_BATCHES, _MESSAGE_HEADER, _BATCH_LENGTH = 3, 2, 0
_BLOCK = struct.Struct("<qi4xq")


def open_feather(source: ByteSource) -> FileContents:
    magic = source.read(0, 6)
    with source.faults("Feather"):
        if magic != b"ARROW1":
            table = _read_whole(source.read(0, source.size), magic)
            table.validate(full=True)
            return table_in_memory(source, table)
        schema = pa.ipc.open_file(source.stream()).schema

    @functools.cache
    def starts() -> list[int]:
        with source.faults("Feather"):
            return [0, *itertools.accumulate(_batch_lengths(source))]

    @functools.cache
    def reader(position: int) -> Any:
        options = pa.ipc.IpcReadOptions(included_fields=[position], use_threads=False)
        return pa.ipc.open_file(source.stream(), options=options)

    @functools.lru_cache(len(schema))
    def load(position: int, batch: int) -> Any:
        values = reader(position).get_batch(batch).column(0)
        values.validate(full=True)
        return values

    def read(position: int, start: int, stop: int) -> list[Any]:
        with source.faults("Feather"):
            return [load(position, batch)[low:high] for batch, low, high in chunks_of(starts(), start, stop)]

    return table_of(source, schema, lambda limit: at_most(starts()[-1], limit), read)


def _read_whole(data: bytes, magic: bytes) -> Any:
    if magic.startswith(b"FEA1"):
        import warnings

        from pyarrow import feather

        with warnings.catch_warnings():
            # pyarrow warns that Feather 1 is deprecated, which doesn't help someone who has to read it.
            warnings.filterwarnings("ignore", ".*feather")
            return feather.read_table(pa.BufferReader(data))
    if not magic.startswith(b"\xff" * 4):
        raise ValueError("it doesn't start as Feather and Arrow files do")
    return pa.ipc.open_stream(data).read_all()


def _batch_lengths(source: ByteSource) -> list[int]:
    """Each record batch's row count, from its header. pyarrow would have to read the batch's values to tell."""
    end = source.size - 10
    footer = source.read(end - _number(source.read(end, end + 4), 0), end)
    field = _field(footer, _follow(footer, 0), _FOOTER_BATCHES)
    if field is None:
        return []
    blocks, lengths = _follow(footer, field), []
    for index in range(_number(footer, blocks)):
        offset, header_bytes, _ = _BLOCK.unpack_from(footer, blocks + 4 + index * _BLOCK.size)
        message = source.read(offset, offset + header_bytes).removeprefix(b"\xff" * 4)[4:]
        batch = _follow(message, _field(message, _follow(message, 0), _MESSAGE_HEADER) or 0)
        length = _field(message, batch, _BATCH_LENGTH)
        lengths.append(0 if length is None else _number(message, length, "<q"))
    return lengths


def _number(data: bytes, position: int, layout: str = "<i") -> int:
    return int(struct.unpack_from(layout, data, position)[0])


def _follow(data: bytes, position: int) -> int:
    return position + _number(data, position)


def _field(data: bytes, table: int, index: int) -> int | None:
    """The position of a field in a FlatBuffers table, or None if the field has its default value."""
    layout, slot = table - _number(data, table), 4 + 2 * index
    offset = _number(data, layout + slot, "<H") if slot < _number(data, layout, "<H") else 0
    return table + offset if offset else None
