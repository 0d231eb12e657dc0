"""From a Parquet list column to arrays."""

import numpy as np
import pyarrow as pa

from unischema.errors import DataError
from unischema.schema import columns
from unischema.schema.codecs.base import Codec, FieldLike
from unischema.schema.ragged import Ragged
from unischema.schema.values import with_shape


def ragged_lists(element: Codec, field: FieldLike, column: pa.Array) -> Ragged:
    """Works out the shapes of all rows at once, one level of nesting after another."""
    nulls = columns.null_mask(column)
    shapes = np.empty((len(column), len(field.shape)), np.int64)
    for axis, size in enumerate(field.shape):
        if axis == 0:
            shapes[:, 0] = np.where(nulls, size or 0, columns.list_lengths(column))
        else:
            lengths, lists_in_row = columns.list_lengths(column), shapes[:, :axis].prod(axis=1) * ~nulls
            first_lengths = np.append(lengths, 0)[lists_in_row.cumsum() - lists_in_row]
            shapes[:, axis] = np.where(lists_in_row, first_lengths, size or 0)
            if (shapes[:, axis].repeat(lists_in_row) != lengths).any():
                raise DataError("its lists differ in length, so it isn't an array. Read it with decode=False.")
        column = column.flatten()
        if column.null_count and not (axis == len(field.shape) - 1 and holds_null_elements(field)):
            raise DataError("a list holds nulls, which an array can't. Fill them, or read with decode=False.")
    for axis, size in enumerate(field.shape):
        if size is not None and len(misfits := shapes[shapes[:, axis] != size]):
            with_shape(np.broadcast_to(0, misfits[0]), field.shape)  # raises the usual error
    values = element.decode_column(field, column)
    if column.null_count:
        values = values.copy()
        values[columns.null_mask(column)] = np.nan if values.dtype.kind == "f" else None
    return Ragged(values, shapes, nulls)


def holds_null_elements(field: FieldLike) -> bool:
    """Whether its arrays have a value that can stand for a null inside a list."""
    return field.nullable and field.array_dtype.kind in "fOM"
