"""How values are handed over: as NumPy arrays or as TensorFlow tensors."""

import dataclasses
import reprlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from unischema.errors import DataError, UsageError
from unischema.iotensor.column import OBJECT, Array, Column, Shape, null_mask, objects
from unischema.options import check_choice, require

F = TypeVar("F", bound=Callable[..., Any])


def tensorflow() -> Any:
    return require("tensorflow", "tf", "Giving tensors (backend='numpy' gives arrays instead)")


def untraced(function: F) -> F:
    """Keep AutoGraph from rewriting a function, as `do_not_convert` does, without importing TensorFlow."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


@dataclasses.dataclass(frozen=True)
class TensorLibrary:
    name: str = "tensorflow"
    null_fill: Any = None

    def __post_init__(self) -> None:
        check_choice(self.name, ("tensorflow", "numpy"), "backend")
        if self.name == "tensorflow":
            tensorflow()

    def shape(self, column: Column) -> Any:
        shape = (len(column), *column.item_shape)
        return shape if self.name == "numpy" else tensorflow().TensorShape(shape)

    def dtype(self, column: Column) -> Any:
        return column.dtype if self.name == "numpy" else tensor_dtype(column)

    def for_column(self, key: object) -> "TensorLibrary":
        if isinstance(self.null_fill, dict):
            return TensorLibrary(self.name, self.null_fill.get(key))
        return self

    def value(self, column: Column, selected: Any, axes: Shape) -> Any:
        """Convert a selection from a column to this backend's type. `axes` is its shape, as `axes_of` gives it."""
        if self.name == "numpy":
            return selected if self.null_fill is None else self._filled(column, selected, axes)
        return self.tensor(column, selected, axes)

    def tensor(self, column: Column, selected: Any, axes: Shape) -> Any:
        tf = tensorflow()
        if not holds_arrays(column, axes):
            return tf.convert_to_tensor(self.dense(column, selected, axes), tensor_dtype(column))
        last = max(axis for axis, size in enumerate(axes) if size is None)
        rows, lengths = [self._filled(column, selected, axes)], []
        for axis in range(1, last + 1):
            rows = [self._filled(column, row, axes[axis:]) for outer in rows for row in outer]
            lengths.append(np.array([len(row) for row in rows], np.int64))
        flat = np.concatenate(rows) if rows else _nothing(column, axes[last:])
        values = tf.convert_to_tensor(self.dense(column, flat, axes[last:]), tensor_dtype(column))
        return tf.RaggedTensor.from_nested_row_lengths(values, lengths, validate=False)

    def dense(self, column: Column, selected: Any, axes: Shape) -> Array:
        """An array with no nulls, of a type that TensorFlow has."""
        array = _as_array(self._filled(column, selected, axes), column.dtype)
        if array.dtype == OBJECT:
            cells = (
                cell if isinstance(cell, bytes) else str(cell).encode(errors="surrogateescape") for cell in array.flat
            )
            return objects(cells).reshape(array.shape)
        if array.dtype.kind in "Mm":
            nanoseconds = _as_nanoseconds(array)
            if nanoseconds is None:
                raise DataError(
                    "it holds times beyond the years 1678 to 2262, which don't fit 64 bits of nanoseconds. "
                    "Use backend='numpy'.",
                    source=column.label,
                )
            return nanoseconds
        return array

    def _filled(self, column: Column, selected: Any, axes: Shape) -> Any:
        if selected is None:
            fill = self._fill(column)
            if None in axes:
                return _nothing(column, axes)
            return np.full(tuple(size or 0 for size in axes), fill, column.dtype)[()]
        if not isinstance(selected, np.ndarray):
            return selected
        if holds_arrays(column, axes):
            return objects(self._filled(column, row, axes[1:]) for row in selected)
        if selected.dtype != OBJECT and not np.ma.isMaskedArray(selected):
            return selected
        nulls, values = null_mask(selected), np.array(np.ma.getdata(selected))
        if nulls.any():
            values[nulls] = self._fill(column)
        return values

    def _fill(self, column: Column) -> Any:
        fill = self.null_fill
        if fill is None and column.dtype.kind in "fc":
            return np.nan
        if fill is None:
            raise DataError(
                "it holds nulls, which a tensor can't. Pass null_fill= (a value, or one a column in a dict), "
                "or use backend='numpy' for masked arrays.",
                source=column.label,
            )
        if column.dtype == OBJECT:
            return fill if isinstance(fill, str | bytes) else ""
        try:
            cast = np.array(fill).astype(column.dtype)
            if column.dtype.kind in "fcMm" or cast.item() == fill:
                return cast
        except (ValueError, TypeError, OverflowError):
            pass
        raise UsageError(
            f"null_fill={reprlib.repr(fill)} doesn't fit {column.label}, which is {column.dtype}. Pass a dict."
        )


def holds_arrays(column: Column, axes: Shape) -> bool:
    """Whether a selection of this shape is an array of arrays, rather than of values."""
    return None in axes[1:] and (column.nested or len(axes) > len(column.item_shape))


def tensor_dtype(column: Column) -> Any:
    tf = tensorflow()
    if column.dtype == OBJECT:
        return tf.string
    return tf.int64 if column.dtype.kind in "Mm" else tf.as_dtype(column.dtype)


def item_spec(column: Column) -> Any:
    tf = tensorflow()
    if column.nested and None in column.item_shape[1:]:
        rank = max(axis for axis, size in enumerate(column.item_shape) if size is None)
        shape = (None,) * (rank + 1) + column.item_shape[rank + 1 :]
        return tf.RaggedTensorSpec(shape, tensor_dtype(column), ragged_rank=rank)
    return tf.TensorSpec(column.item_shape, tensor_dtype(column))


def _nothing(column: Column, axes: Shape) -> Array:
    return np.empty((0, *(size or 0 for size in axes[1:])), column.dtype)


def _as_array(value: Any, dtype: np.dtype[Any]) -> Array:
    if isinstance(value, np.ndarray):
        return value
    # NumPy's own string types would drop trailing NULs.
    return objects([value]).reshape(()) if dtype == OBJECT else np.asarray(value, dtype)


def _as_nanoseconds(times: Array) -> Array | None:
    try:
        nanoseconds = times.astype(f"{times.dtype.kind}8[ns]")
    except OverflowError:
        return None
    fits = np.array_equal(nanoseconds.astype(times.dtype).view(np.int64), times.view(np.int64))
    return nanoseconds.view(np.int64) if fits else None
