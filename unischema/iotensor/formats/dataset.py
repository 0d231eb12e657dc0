"""A dataset's fields, decoded by the reader."""

from typing import Any

import numpy as np

from unischema.iotensor.column import OBJECT, Array, Column, FileContents, Key, at_most
from unischema.iotensor.source import Resources
from unischema.read import open_dataset as open_rows
from unischema.schema.field import UnischemaField
from unischema.storage import Storage


def open_dataset(resources: Resources, url: Any, storage: Storage, version: int | str | None) -> FileContents:
    rows = open_rows(url, version=version, storage_options=storage.options)
    columns: dict[Key, Column] = {name: _Field(resources, rows, field) for name, field in rows.schema.fields.items()}
    return FileContents(columns, metadata={"schema": rows.schema, "classes": rows.classes, "version": rows.version})


class _Field(Column):
    def __init__(self, resources: Resources, rows: Any, field: UnischemaField) -> None:
        dtype = OBJECT if field.array_dtype.kind in "SU" else field.array_dtype
        super().__init__(resources.label(field.name), dtype, field.shape)
        self._resources = resources
        self._rows = rows
        self._name = field.name

    def count_up_to(self, limit: int | None) -> int:
        return at_most(len(self._rows), limit)

    def read(self, start: int, stop: int) -> Array:
        return self.take(np.arange(start, stop))

    def take(self, positions: Array) -> Array:
        with self._resources.lock:
            self._resources.check_open()
            (batch,) = self._rows.take(positions, fields=[self._name])
        if self.dtype != OBJECT and not self.ragged:
            return batch if np.ma.is_masked(batch) else np.asarray(batch)
        cells = np.asarray(batch).astype(OBJECT)
        cells[np.ma.getmaskarray(batch)] = None
        return cells
