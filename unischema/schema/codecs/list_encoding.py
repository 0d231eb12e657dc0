"""From a column of arrays or lists to a Parquet list column. The elements of all rows take one cast together."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.schema import columns
from unischema.schema.casts.results import Cast, CastFunction, Column, by_key, by_type, call_each, choose
from unischema.schema.values import Shape, as_array, fits_shape, with_shape

_NULL_ELEMENT = (
    "a list holds nulls, and None doesn't fit in this field's arrays. Fill them in, or declare a nullable field of "
    "floats, text or times, which reads them as NaN, None or NaT."
)


def cast_lists(
    column: Column, shape: Shape, kind: pa.DataType, cast_elements: CastFunction, keeps_nulls: bool = False
) -> Cast:
    """A column of the type `kind`, from values of one type that aren't null. Each must be an array of the shape."""

    def nested(sizes: NDArray[np.int64], elements: Column) -> Cast:
        """`sizes` has a row's shape in each of its rows."""
        values, errors = cast_elements(elements)
        if values.null_count and not keeps_nulls:
            errors = dict.fromkeys(np.flatnonzero(columns.null_mask(values)).tolist(), _NULL_ELEMENT) | errors
        counts = np.cumprod(sizes, axis=1)
        for axis in reversed(range(len(shape))):
            values = columns.list_column(np.repeat(sizes[:, axis], counts[:, axis - 1] if axis else 1), values)
        return Cast(values, errors_by_list(errors, counts[:, -1]))

    def from_arrays(arrays: list[NDArray[Any]]) -> Cast:
        sizes = np.array([array.shape for array in arrays], np.int64)
        return nested(sizes, np.concatenate([array.ravel() for array in arrays]))

    def from_values(values: Column) -> Cast:
        cells = values.to_pylist() if isinstance(values, pa.Array) else list(values)
        arrays = call_each(lambda value: with_shape(as_array(value), shape), cells)
        return by_type(arrays, kind, lambda sound: by_key(sound, lambda array: array.dtype, from_arrays))

    def from_arrow(lists: pa.Array) -> Cast:
        sizes, elements, is_odd = _shapes(lists, shape)
        return choose(lists, is_odd, from_arrow, from_values) if is_odd.any() else nested(sizes, elements)

    if isinstance(column, np.ndarray) and fits_shape(column.shape[1:], shape):
        return nested(np.tile(column.shape[1:], (len(column), 1)), column.ravel())
    return from_arrow(column) if isinstance(column, pa.Array) else from_values(column)


def as_arrays(lists: pa.Array, shape: Shape) -> NDArray[Any] | list[Any]:
    """The rows of a column with no nulls as views of its numbers, stacked if they have one shape; else as lists."""
    sizes, elements, is_odd = _shapes(lists, shape)
    if is_odd.any() or elements.null_count or not columns.is_number(elements.type):
        return list(lists.to_pylist())
    numbers = columns.to_numpy(elements)
    if (sizes == sizes[0]).all():
        return numbers.reshape(len(lists), *sizes[0])
    return list(map(np.reshape, np.split(numbers, np.cumsum(sizes.prod(axis=1))[:-1]), sizes.tolist()))


def errors_by_list(errors: dict[int, str], lengths: NDArray[Any]) -> dict[int, str]:
    """From the errors of elements, the first one of each list that holds any."""
    if not errors:
        return {}
    failed = sorted(errors, reverse=True)
    rows = np.searchsorted(np.cumsum(lengths), failed, side="right").tolist()
    return dict(zip(rows, map(errors.__getitem__, failed), strict=True))


def _shapes(lists: pa.Array, shape: Shape) -> tuple[NDArray[np.int64], pa.Array, NDArray[np.bool_]]:
    """Each row's shape, the elements of all rows, and which rows aren't arrays of the declared shape."""
    sizes = np.tile(np.array([size or 0 for size in shape], np.int64), (len(lists), 1))
    is_odd = np.zeros(len(lists), np.bool_)
    owners, inner = np.arange(len(lists)), lists
    for axis, declared in enumerate(shape):
        if not columns.is_list(inner.type):
            return sizes, inner, np.ones(len(lists), np.bool_)
        lengths = columns.list_lengths(inner)
        sizes[owners, axis] = lengths
        wanted = sizes[owners, axis] if declared is None else declared
        is_odd[owners[(lengths != wanted) | columns.null_mask(inner)]] = True
        owners, inner = np.repeat(owners, lengths) if axis + 1 < len(shape) else owners, inner.flatten()
    return sizes, inner, is_odd | columns.is_list(inner.type)
