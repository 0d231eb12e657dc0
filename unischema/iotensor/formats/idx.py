"""IDX files, and the ranges that `FileRef.split` cuts them into."""

import numpy as np

from unischema.idx import IdxHeader, IdxReader
from unischema.iotensor.column import Array, FileContents, SizedColumn
from unischema.iotensor.source import ByteSource


def open_idx(source: ByteSource) -> FileContents:
    described = source.ref.metadata
    if described.get("split") == "idx":
        header = IdxHeader(np.dtype(described["dtype"]), described["shape"])
    else:
        with source.faults("IDX"):
            reader = IdxReader(source.stream(), source.name)
        header = reader.header
        if source.size != header.file_size:
            raise reader.wrong_length(f"has {source.size:,}")
    count, *item_shape = header.shape
    first = source.size - count * header.item_bytes

    def read(start: int, stop: int) -> Array:
        data = source.read(first + start * header.item_bytes, first + stop * header.item_bytes)
        return np.frombuffer(data, header.stored_dtype).reshape(stop - start, *item_shape).astype(header.dtype)

    return FileContents(main=SizedColumn(source.name, header.dtype, tuple(item_shape), count, read))
