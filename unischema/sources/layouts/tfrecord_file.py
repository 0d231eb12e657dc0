"""TFRecord files of `tf.train.Example`, read without TensorFlow."""

import functools
import struct
import sys
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unischema.errors import DataError
from unischema.mapping.contents import too_large
from unischema.options import require

HEADER = struct.Struct("<QI")
"""A record's length, and the checksum of that."""

_PURPOSE = "Working with TFRecord files"
_SKIP_BYTES = 1 << 20


@functools.cache
def _crc_function() -> Any:
    return require("google_crc32c", "layouts", _PURPOSE).value


def _masked_crc(data: bytes) -> int:
    crc = _crc_function()(data)
    return int(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def starts_record(head: bytes) -> bool:
    return len(head) >= HEADER.size and HEADER.unpack_from(head)[1] == _masked_crc(head[:8])


class RecordRange(NamedTuple):
    """Consecutive records of a file."""

    first: int = 0
    start: int = 0
    end: int = sys.maxsize


def pieces(stream: BinaryIO, size: int) -> list[RecordRange]:
    """Cut an uncompressed file by its records' lengths. The tasks check those, so damage simply ends the search."""
    starts, number, offset = [(0, 0)], 0, 0
    while starts_record(head := stream.read(HEADER.size)):
        if offset - starts[-1][1] >= size:
            starts.append((number, offset))
        number, offset = number + 1, offset + HEADER.size + int.from_bytes(head[:8], "little") + 4
        if offset > sys.maxsize:
            break
        stream.seek(offset)
    ends = [*(start for _, start in starts[1:]), sys.maxsize]
    return [RecordRange(*start, end) for start, end in zip(starts, ends, strict=True)]


def records(stream: BinaryIO, source: str, max_bytes: int, piece: RecordRange) -> Iterator[bytes | DataError]:
    """A record whose content is damaged is yielded as an error. Damage that hides the next one's start is raised."""
    number, offset, end = piece
    if offset:
        stream.seek(offset)
    while offset < end and (head := stream.read(HEADER.size)):
        if len(head) == HEADER.size and not starts_record(head):
            cause = (
                f"the length of {_place(number, offset)}, fails its checksum" if number else "it isn't a TFRecord file"
            )
            raise DataError(f"{cause}. Check the path, or copy the file again.", source=source)
        length = int.from_bytes(head[:8], "little")
        data = stream.read(length) if length <= max_bytes else None
        if data is None:
            _skip(stream, length)
        checksum = stream.read(4)
        if len(checksum) < 4:
            raise DataError(
                f"it is cut short in {_place(number, offset)}. Copy or download the file again.", source=source
            )
        if data is None:
            yield too_large(length, max_bytes)
        elif int.from_bytes(checksum, "little") != _masked_crc(data):
            yield DataError("it fails its checksum. Copy or download the file again.")
        else:
            yield data
        number, offset = number + 1, offset + HEADER.size + length + 4


def _place(number: int, offset: int) -> str:
    return f"record {number}, at offset {offset:,}"


def _skip(stream: BinaryIO, length: int) -> None:
    while length and (skipped := stream.read(min(length, _SKIP_BYTES))):
        length -= len(skipped)


def parse_example(record: bytes) -> dict[str, Any]:
    """By feature: a list of bytes, or an array of float32 or int64. One of no kind is an empty list."""
    try:
        example = example_class().FromString(record)
    except require("google.protobuf.message", "layouts", _PURPOSE).DecodeError:
        raise DataError("it isn't a tf.train.Example. Read other records with a PythonSource.") from None
    if example.HasField("feature_lists"):
        raise DataError("it is a tf.train.SequenceExample, whose lists would be lost. Read it with a PythonSource.")
    features: dict[str, Any] = {}
    for entry in example.features.feature:
        feature = entry.value
        if feature.HasField("float_list"):
            features[entry.key] = np.array(feature.float_list.value[:], np.float32)
        elif feature.HasField("int64_list"):
            features[entry.key] = np.array(feature.int64_list.value[:], np.int64)
        else:
            features[entry.key] = feature.bytes_list.value[:]
    return dict(sorted(features.items()))


def serialized_example(features: Mapping[str, list[bytes] | NDArray[Any]]) -> bytes:
    """The reverse of `parse_example`."""
    example = example_class()()
    for name, values in features.items():
        feature = example.features.feature.add(key=name).value
        if isinstance(values, list):
            feature.bytes_list.value.extend(values)
        else:
            (feature.float_list if values.dtype.kind == "f" else feature.int64_list).value.extend(values.tolist())
    return bytes(example.SerializeToString())


def framed(record: bytes) -> bytes:
    """A record as it lies in a file: after its length, and with the checksums of both."""
    head = HEADER.pack(len(record), _masked_crc(len(record).to_bytes(8, "little")))
    return b"".join([head, record, _masked_crc(record).to_bytes(4, "little")])


@functools.cache
def example_class() -> Any:
    """The message is declared in a pool of our own, so that it can't clash with TensorFlow's in the same process."""
    descriptors, pools, factory = (
        require(f"google.protobuf.{name}", "layouts", _PURPOSE)
        for name in ("descriptor_pb2", "descriptor_pool", "message_factory")
    )
    # For each message, its fields in the order of their numbers. A map is a list of keys with values.
    messages = {
        "BytesList": ["repeated bytes value"],
        "FloatList": ["repeated float value"],
        "Int64List": ["repeated int64 value"],
        "Feature": ["optional BytesList bytes_list", "optional FloatList float_list", "optional Int64List int64_list"],
        "Entry": ["optional string key", "optional Feature value"],
        "Features": ["repeated Entry feature"],
        "Example": ["optional Features features", "optional Features feature_lists"],
    }
    file = descriptors.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in messages.items():
        declared = file.message_type.add(name=name)
        for number, (label, kind, field) in enumerate(map(str.split, fields), 1):
            typed = (
                {"type": "TYPE_MESSAGE", "type_name": kind} if kind in messages else {"type": f"TYPE_{kind.upper()}"}
            )
            declared.field.add(name=field, number=number, label=f"LABEL_{label.upper()}", **typed)
    pool = pools.DescriptorPool()
    pool.Add(file)
    return factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
