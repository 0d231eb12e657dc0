"""Exact conversion of values to a field's type and shape. What doesn't fit is a DataError, never cut."""

import datetime
import numbers
import reprlib
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.errors import DataError
from unischema.schema.dtypes import NUMBERS, array_dtype

Shape = tuple[int | None, ...]

_NUMBER_CLASSES: Any = (numbers.Real, Decimal, np.bool_)
_INTEGER_RANGES = {
    name: (0, 1) if name == "bool" else (int(np.iinfo(name).min), int(np.iinfo(name).max))
    for name in NUMBERS
    if not name.startswith("float")
}


def misfit(value: Any, type_name: str) -> DataError:
    shown = reprlib.repr(value.item() if isinstance(value, np.number) else value)
    return DataError(f"{shown} doesn't fit the type {type_name}. Correct the value, or change the field's dtype.")


def cast_scalar(value: Any, type_name: str) -> Any:
    """A Python value of the type; a np.datetime64 for dates and timestamps."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    try:
        result = _CASTS.get(type_name, _number)(value, type_name)
    except (ValueError, ArithmeticError):
        result = None
    if result is None:
        raise misfit(value, type_name)
    return result


def _number(value: Any, type_name: str) -> Any:
    if type(value) is not int and not isinstance(value, _NUMBER_CLASSES):
        return None
    if type_name in _INTEGER_RANGES:
        low, high = _INTEGER_RANGES[type_name]
        if not low <= value <= high or not low <= (whole := int(value)) <= high or whole != value:
            return None
        return bool(whole) if type_name == "bool" else whole
    with np.errstate(over="ignore"):
        rounded = float(np.dtype(type_name).type(float(value)))
    return None if np.isinf(rounded) and rounded != value else rounded


def _text(value: Any, _: str) -> str | None:
    if isinstance(value, bytes):
        return value.decode()
    # Encoding refuses lone surrogates, which Parquet can't hold.
    return value.encode().decode() if isinstance(value, str) else None


def _bytes(value: Any, _: str) -> bytes | None:
    if isinstance(value, str):
        return value.encode()
    return bytes(value) if isinstance(value, bytes | bytearray | memoryview) else None


def _decimal(value: Any, _: str) -> Decimal | None:
    if isinstance(value, bool) or not isinstance(value, Decimal | numbers.Real):
        return None
    result = Decimal(str(value))
    return result if result.is_finite() else None


def _moment(value: Any, type_name: str) -> np.datetime64 | None:
    if hasattr(value, "to_datetime64"):  # a pandas Timestamp, which may hold nanoseconds
        value = value.to_datetime64()
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if not isinstance(value, datetime.date | np.datetime64):
        return None
    moment: Any = np.datetime64(value)
    if np.isnat(moment):
        return None
    converted: np.datetime64 = moment.astype(array_dtype(type_name))
    if converted.astype(moment.dtype) == moment:
        return converted
    # Finer than a microsecond: the codec knows whether its column can hold that.
    return moment if type_name == "timestamp" and moment.dtype == "datetime64[ns]" else None


_CASTS: dict[str, Callable[[Any, str], Any]] = {
    "str": _text,
    "bytes": _bytes,
    "decimal": _decimal,
    "date": _moment,
    "timestamp": _moment,
}


def cast_array(value: Any, type_name: str) -> NDArray[Any]:
    """An array of the type's `array_dtype` that holds the same values."""
    dtype = array_dtype(type_name)
    if np.ma.is_masked(value):
        raise DataError("the array has masked elements, which can't be stored. Fill them first.")
    if isinstance(value, np.ndarray) and type_name in NUMBERS and value.dtype.kind in "biuf":
        return _cast_numbers(np.asarray(value), dtype)
    # Objects keep what NumPy's guess at a common type would lose, such as a large integer beside a float.
    is_time = isinstance(value, np.ndarray) and value.dtype.kind == "M"
    try:
        items = value if is_time else np.asarray(value, dtype=object)
    except ValueError:
        raise DataError("its rows differ in length, so it isn't an array. Pad them to one length.") from None
    cells = [cast_scalar(item, type_name) for item in items.flat]
    result = np.empty(len(cells), dtype)
    result[:] = cells
    if dtype.kind == "M":
        for cell, kept in zip(cells, result, strict=True):
            if cell != kept:
                raise misfit(cell, type_name)
    return result.reshape(items.shape)


def _cast_numbers(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if dtype.kind == "f":
            wrong = np.isinf(result) & ~np.isinf(array)
        else:
            wrong = (result.astype(array.dtype) != array) | ((result < 0) != (array < 0))
            if array.dtype.kind == "f":  # a cast that saturates would come back equal
                wrong |= array.astype(np.float64) >= float(_INTEGER_RANGES[dtype.name][1] + 1)
    if wrong.any():
        raise misfit(array[wrong].flat[0], dtype.name)
    return result


def fits_shape(actual: tuple[int, ...], declared: Shape) -> bool:
    return len(actual) == len(declared) and all(want in (None, got) for got, want in zip(actual, declared, strict=True))


def with_shape(array: NDArray[Any], declared: Shape) -> NDArray[Any]:
    """The array, checked against a declared shape. An empty list takes the declared inner sizes."""
    if array.shape == (0,) and len(declared) > 1 and not declared[0]:
        return array.reshape([size or 0 for size in declared])
    if not fits_shape(array.shape, declared):
        raise DataError(
            f"its shape is {array.shape}, but the field's is {declared}. "
            "Correct the value, or declare the sizes that vary as None (null in a job file)."
        )
    return array
