"""HDF5, through h5py: a slice of any axes reads only the bytes, or the chunks, that hold it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unischema.errors import DataError
from unischema.iotensor.column import OBJECT, Array, Column, FileContents, Key, as_slice, at_most
from unischema.iotensor.source import ByteSource
from unischema.options import require


def open_hdf5(source: ByteSource) -> FileContents:
    h5py = require("h5py", "io", "Reading HDF5")
    columns: dict[Key, Column] = {}

    def add(path: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            for fields, dtype in _leaves(item.dtype):
                name = ".".join((f"/{path}", *fields))
                columns[name] = _Dataset(source, name, item, fields, dtype, h5py.check_vlen_dtype(dtype.base))

    with source.faults("HDF5"):
        file = source.stack.enter_context(h5py.File(source.stream(), "r"))
        file.visititems(add)
        return FileContents(columns, metadata=_attributes(file), independent=True)


def _leaves(dtype: np.dtype[Any]) -> list[tuple[tuple[str, ...], np.dtype[Any]]]:
    if dtype.names is None:
        return [((), dtype)]
    return [((name, *fields), leaf) for name in dtype.names for fields, leaf in _leaves(dtype[name])]


def _attributes(item: Any) -> dict[str, Any]:
    attributes = {}
    for name in item.attrs:
        try:
            attributes[name] = item.attrs[name]
        except (OSError, TypeError):  # skip an attribute of a type that h5py can't read
            continue
    return attributes


class _Dataset(Column):
    """A dataset, or one field of a compound one. A scalar dataset has one row."""

    def __init__(
        self,
        source: ByteSource,
        name: str,
        dataset: Any,
        fields: tuple[str, ...],
        stored: np.dtype[Any],
        varying: Any,
    ) -> None:
        shape = (*dataset.shape[1:], *stored.shape)
        if varying is not None and varying not in (str, bytes):
            super().__init__(source.label(name), varying, (*shape, None), nested=bool(shape))
        else:
            dtype = OBJECT if stored.base.kind == "S" else np.dtype(stored.base.str).newbyteorder("=")
            super().__init__(source.label(name), dtype, shape)
        self.metadata = _attributes(dataset)
        self._source = source
        self._dataset = dataset
        self._fields = fields
        self._shape = dataset.shape
        self._is_elsewhere = bool(dataset.external or dataset.is_virtual)

    def count_up_to(self, limit: int | None) -> int:
        return at_most(self._shape[0] if self._shape else 1, limit)

    def read(self, start: int, stop: int) -> Array:
        return self.read_box([range(start, stop)])

    def read_box(self, box: Sequence[range]) -> Array:
        if self._is_elsewhere:
            raise DataError("its values lie in other files. Copy them into this one with h5repack.", source=self.label)
        slices, rank = tuple(map(as_slice, box)), len(self._shape)
        with self._source.faults("HDF5"):
            values: Array = self._dataset[slices[:rank]] if rank else self._dataset[...][np.newaxis]
        for field in self._fields:
            values = values[field]
        rank = max(rank, 1)
        values = values[(*[slice(None)] * rank, *slices[rank:])]
        if self.nested:
            return np.fromiter(values, OBJECT, len(values))
        return values if self.ragged else values.astype(self.dtype, copy=False)
