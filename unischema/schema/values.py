"""Exact conversion of values to a field's type and shape. What doesn't fit is a DataError, never cut."""

from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.errors import DataError
from unischema.schema import columns
from unischema.schema.casts.numbers import converted
from unischema.schema.casts.results import Column
from unischema.schema.casts.scalars import ScalarCast, cast_scalars
from unischema.schema.casts.target import CastTarget, misfit_reason
from unischema.schema.dtypes import NUMBERS, array_dtype

Shape = tuple[int | None, ...]

_RAGGED = "its rows differ in length, so it isn't an array. Pad them to one length."
# Decimals pass through as text, since no decimal column holds them all.
_KINDS = {"str": pa.string(), "bytes": pa.binary(), "decimal": pa.string()}
_KINDS |= {name: pa.from_numpy_dtype(array_dtype(name)) for name in (*NUMBERS, "date", "timestamp")}


def misfit(value: Any, type_name: str) -> DataError:
    return DataError(misfit_reason(value, type_name))


def cast_scalar(value: Any, type_name: str) -> Any:
    """A Python value of the type; a np.datetime64 for dates and timestamps."""
    (result,) = _cast_elements([value], type_name, cast_scalars)
    return result.item() if type_name in NUMBERS else result


def cast_array(value: Any, type_name: str, cast: ScalarCast = cast_scalars) -> NDArray[Any]:
    """An array of the type's `array_dtype` with the same values. `cast` is used unless they are NumPy numbers."""
    array = as_array(value)
    if type_name not in NUMBERS or array.dtype.kind not in "biuf":
        return _cast_elements(array.ravel(), type_name, cast).reshape(array.shape)
    result, wrong = converted(array, np.dtype(type_name))
    if wrong is not None and wrong.any():
        raise misfit(array[wrong].flat[0], type_name)
    return result


def as_array(value: Any) -> NDArray[Any]:
    """The value as an array. Lists get the object dtype, as NumPy would round a large integer beside a float."""
    if type(value) is np.ndarray:
        return value
    if np.ma.is_masked(value):
        raise DataError("the array has masked elements, which can't be stored. Fill them first.")
    try:
        return np.asarray(value, dtype=None if isinstance(value, np.ndarray) else object)
    except ValueError:
        raise DataError(_RAGGED) from None


def _cast_elements(elements: Column, type_name: str, cast: ScalarCast) -> NDArray[Any]:
    column = cast(elements, CastTarget(type_name, type_name, _KINDS[type_name])).checked()
    if column.null_count:
        raise misfit(None, type_name)
    if not array_dtype(type_name).hasobject:
        return columns.to_numpy(column).copy()
    cells = column.to_pylist()
    return columns.object_column(list(map(Decimal, cells)) if type_name == "decimal" else cells)


def fits_shape(actual: tuple[int, ...], declared: Shape) -> bool:
    return len(actual) == len(declared) and all(want in (None, got) for got, want in zip(actual, declared, strict=True))


def with_shape(array: NDArray[Any], declared: Shape) -> NDArray[Any]:
    """The array, checked against a declared shape. An empty list takes the declared inner sizes."""
    if array.shape == (0,) and len(declared) > 1 and not declared[0]:
        return array.reshape([size or 0 for size in declared])
    if not fits_shape(array.shape, declared):
        if array.dtype == object and any(isinstance(item, list | tuple | np.ndarray) for item in array.ravel()):
            raise DataError(_RAGGED)
        raise DataError(
            f"its shape is {array.shape}, but the field's is {declared}. "
            "Correct the value, or declare the sizes that vary as None (null in a job file)."
        )
    return array
