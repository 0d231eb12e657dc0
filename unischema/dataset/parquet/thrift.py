"""Thrift's compact protocol, in which Parquet writes its page headers and its footer."""

import io
from collections.abc import Iterable
from typing import Any, BinaryIO, NamedTuple


def read_struct(data: BinaryIO) -> dict[int, Any]:
    """A struct's fields by number. A string or binary field is given as the slice of `data` that holds it."""
    fields: dict[int, Any] = {}
    number = 0
    while tag := _byte(data):
        number = number + (tag >> 4) if tag >> 4 else zigzag(data)
        fields[number] = tag & 15 == 1 if tag & 15 in (1, 2) else _value(data, tag & 15)
    return fields


def _value(data: BinaryIO, kind: int) -> Any:
    match kind:
        case 1 | 2 | 3:  # a boolean in a list, or a byte
            return _byte(data)
        case 4 | 5 | 6:
            return zigzag(data)
        case 7 | 8:  # a double, or binary
            size = 8 if kind == 7 else _varint(data)
            end = data.seek(size, io.SEEK_CUR)
            return slice(end - size, end)
        case 9:
            count, element = divmod(_byte(data), 16)
            return [_value(data, element) for _ in range(count if count < 15 else _varint(data))]
        case 12:
            return read_struct(data)
    raise ValueError(f"a header holds a field of the unexpected type {kind}")


def zigzag(data: BinaryIO) -> int:
    """A signed integer of variable length, as Thrift and Avro write them."""
    number = _varint(data)
    return (number >> 1) ^ -(number & 1)


def _varint(data: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = _byte(data)
        number |= (byte & 127) << shift
        if byte < 128:
            return number
    raise ValueError("a number is longer than 64 bits")


def _byte(data: BinaryIO) -> int:
    if not (byte := data.read(1)):
        raise EOFError("it ends inside a header")
    return byte[0]


class RawValue(NamedTuple):
    """A value as it is stored. Only what is to be changed needs to be decoded."""

    kind: int
    content: bytes

    @property
    def number(self) -> int:
        return zigzag(io.BytesIO(self.content))


Fields = dict[int, RawValue]


def fields_of(struct: bytes) -> Fields:
    return _encoded_fields(io.BytesIO(struct), struct)


def structs_in(listed: RawValue) -> list[Fields]:
    data = io.BytesIO(listed.content)
    count = _byte(data) >> 4
    return [_encoded_fields(data, listed.content) for _ in range(count if count < 15 else _varint(data))]


def _encoded_fields(data: BinaryIO, content: bytes) -> Fields:
    fields, number = Fields(), 0
    while tag := _byte(data):
        number = number + (tag >> 4) if tag >> 4 else zigzag(data)
        start = data.tell()
        if tag & 15 not in (1, 2):  # a boolean's value is in its tag
            _value(data, tag & 15)
        fields[number] = RawValue(tag & 15, content[start : data.tell()])
    return fields


def integer(number: int, kind: int) -> RawValue:
    """Encode a non-negative integer as a Thrift value of the type `kind`."""
    return RawValue(kind, _as_varint(2 * number))


def struct_of(fields: Fields) -> RawValue:
    encoded = (bytes([each.kind]) + _as_varint(2 * number) + each.content for number, each in sorted(fields.items()))
    return RawValue(12, b"".join(encoded) + b"\0")


def list_of(structs: Iterable[Fields]) -> RawValue:
    items = [struct_of(each).content for each in structs]
    return RawValue(9, b"".join([b"\xfc", _as_varint(len(items)), *items]))


def _as_varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _as_varint(number >> 7)
