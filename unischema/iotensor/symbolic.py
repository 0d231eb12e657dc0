"""Indexing inside a TensorFlow graph, where positions and file names are known only when it runs."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unischema.errors import DataError
from unischema.iotensor.backends import TensorLibrary, holds_arrays, tensorflow
from unischema.iotensor.column import Array, Column, Shape
from unischema.iotensor.indexing import select


def is_symbolic(key: Any) -> bool:
    """Whether an index, or a file name, holds a tensor that has no value yet."""
    tf = sys.modules.get("tensorflow")
    if isinstance(key, slice):
        return is_symbolic((key.start, key.stop, key.step))
    if isinstance(key, tuple | list):
        return any(map(is_symbolic, key))
    return tf is not None and bool(tf.is_symbolic_tensor(key))


def deferred_select(
    find: Callable[..., tuple[Column, TensorLibrary]],
    arguments: Sequence[Any],
    key: Any,
    dtype: Any,
    shape: Shape | None,
    name: str | None = None,
) -> Any:
    """An op that gives `find(*arguments)[key]`, for a column of this dtype and shape."""
    tf = tensorflow()
    parts = [
        [part.start, part.stop, part.step] if isinstance(part, slice) else [part]
        for part in (key if isinstance(key, tuple) else (key,))
    ]
    tensors = [tf.convert_to_tensor(bound) for part in parts for bound in part if _is_input(bound)]

    def run(*values: Any) -> Array:
        column, backend = find(*values[: len(arguments)])
        given = iter(values[len(arguments) :])
        bounds = [[next(given) if _is_input(bound) else bound for bound in part] for part in parts]
        index = tuple(slice(*part) if len(part) == 3 else part[0] for part in bounds)
        return stacked(column, backend, select(column, index), axes_of(column, index))

    result = tf.numpy_function(run, [*arguments, *tensors], dtype, name=name)
    if shape is not None:
        result.set_shape(_static_shape(shape, parts))
    return result


def axes_of(column: Column, key: Any) -> Shape:
    """An approximate shape of `column[key]`: exact enough to fill nulls and to detect rows that differ in shape."""
    parts = key if isinstance(key, tuple) else (key,)
    if parts and not isinstance(parts[0], slice) and parts[0] is not Ellipsis and np.ndim(parts[0]) == 0:
        dropped = sum(not isinstance(part, slice) for part in parts[1:])
        return column.item_shape[dropped:]
    return (None, *column.item_shape)


def stacked(column: Column, backend: TensorLibrary, selected: Any, axes: Shape) -> Array:
    """The selection as one dense array, because an op can't return ragged data."""
    if not holds_arrays(column, axes):
        return backend.dense(column, selected, axes)
    if selected is None:
        return backend.dense(column, None, axes)
    rows = [stacked(column, backend, row, axes[1:]) for row in selected]
    if not rows:
        return backend.dense(column, np.empty([0, *(size or 0 for size in axes[1:])], column.dtype), ())
    if len({row.shape for row in rows}) > 1:
        raise DataError("its rows differ in shape. In a graph, index one row at a time.", source=column.label)
    return np.stack(rows)


def _is_input(bound: Any) -> bool:
    return isinstance(bound, list) or bool(tensorflow().is_tensor(bound))


def _static_shape(shape: Shape, parts: list[list[Any]]) -> list[int | None] | None:
    """The result's shape, for integers, slices and one leading list of rows; else unknown."""
    tf = tensorflow()
    result: list[int | None] = []
    for axis, (part, size) in enumerate(zip(parts, shape, strict=False)):
        if len(part) == 3:
            known = size is not None and not any(map(_is_input, part))
            result.append(len(range(size or 0)[slice(*part)]) if known else None)
        elif part[0] is None or part[0] is Ellipsis:
            return None
        elif (index := tf.convert_to_tensor(part[0])).shape.rank != 0:
            if axis or len(parts) > 1 or index.shape.rank is None or index.dtype == tf.bool:
                return None
            result += index.shape.as_list()
    return [*result, *shape[len(parts) :]]
