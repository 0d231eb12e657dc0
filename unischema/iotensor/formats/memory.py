"""What is already in memory: tensors, arrays and Arrow tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unischema.errors import UsageError
from unischema.iotensor.column import Array, Column, FileContents, SizedColumn
from unischema.iotensor.source import Resources


def open_tensor(resources: Resources, tensor: Any) -> FileContents:
    if isinstance(tensor, tuple) and tensor and all(np.ndim(part) for part in tensor):
        tensor = dict(enumerate(tensor))
    if isinstance(tensor, Mapping):
        columns = {key: array_column(resources.label(key), _as_array(part)) for key, part in tensor.items()}
        return FileContents(columns, independent=True)
    return FileContents(main=array_column(resources.name, _as_array(tensor)))


def open_arrow(resources: Resources, table: Any) -> FileContents:
    import pyarrow as pa

    from unischema.iotensor.arrow_columns import table_in_memory

    try:
        whole = pa.Table.from_batches([table]) if isinstance(table, pa.RecordBatch) else pa.table(table)
    except (TypeError, ValueError) as error:
        raise UsageError(f"from_arrow takes an Arrow table, not a {type(table).__name__} ({error}).") from None
    return table_in_memory(resources, whole)


def array_column(label: str, array: Array) -> Column:
    return SizedColumn(label, array.dtype, array.shape[1:], len(array), lambda start, stop: array[start:stop].copy())


def _as_array(tensor: Any) -> Array:
    try:
        array: Array = np.asanyarray(tensor)
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"from_tensor takes a dense tensor or array ({error}). Use from_arrow for ragged rows."
        ) from None
    if not array.ndim:
        raise UsageError("from_tensor needs at least one axis to index, but was given a scalar.")
    if array.dtype.kind in "SU":
        return np.array(tensor, object)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
