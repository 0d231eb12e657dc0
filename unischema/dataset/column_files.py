"""Reading column files. A column file holds one field of a part, with the same rows and row groups."""

from __future__ import annotations

import functools
from collections.abc import Callable

import pyarrow as pa

from unischema.dataset.checksums import checksum
from unischema.dataset.metadata.parts import Part
from unischema.dataset.parquet.conforming import conform
from unischema.dataset.parquet.file import Footer, open_parquet, read_fields
from unischema.dataset.recent import Recent
from unischema.errors import CorruptDatasetError
from unischema.schema import UnischemaField

_READ_WHOLE_BYTES = 1 << 20
"""A smaller file is read once and kept, because a request for each row group would take far longer."""
_KEPT_BYTES = 64 << 20


class ColumnFiles:
    """Thread-safe and picklable."""

    def __init__(self) -> None:
        self._whole: Recent[pa.Array] = Recent(_KEPT_BYTES)

    def read(
        self,
        part: Part,
        group: int,
        field: UnischemaField,
        read: Callable[[Part, int, int], bytes | memoryview],
        footer_of: Callable[[Part], Footer],
    ) -> pa.Array:
        """One row group of a field. A part that has no file for the field has only nulls in it."""
        if (file := part.column_files.get(field.name)) is None:
            return pa.nulls(part.rows[group], field.arrow_field.type)
        if file.size > _READ_WHOLE_BYTES:
            return read_fields(functools.partial(read, file), footer_of(file), group, [field], {})[field.name]
        whole = self._whole.get(file.path, lambda: _parsed(read(file, 0, file.size), file, field))
        return whole.slice(sum(part.rows[:group]), part.rows[group])


def _parsed(content: bytes | memoryview, file: Part, field: UnischemaField) -> tuple[pa.Array, int]:
    if checksum(content) != file.checksum:
        raise CorruptDatasetError(
            f"its column file {file.path} doesn't match its checksum. Restore that file from a copy.", field=field.name
        )
    column = conform(open_parquet(pa.BufferReader(bytes(content))).read(use_threads=False).column(0), field)
    return column, column.nbytes
