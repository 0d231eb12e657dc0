"""The cast of a column of scalars, whether Arrow, NumPy or Python holds them."""

import datetime
import numbers
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.schema import columns
from unischema.schema.casts.numbers import cast_numbers, cast_numerals
from unischema.schema.casts.results import Cast, Column, by_halves, by_key, by_type
from unischema.schema.casts.target import CastTarget, misfits
from unischema.schema.dtypes import NUMBERS

ScalarCast = Callable[[Column, CastTarget], Cast]

_EPOCH, _MICROSECOND = datetime.datetime(1970, 1, 1), datetime.timedelta(microseconds=1)


def cast_scalars(column: Column, target: CastTarget) -> Cast:
    """Values in the target's column type. Nulls stay nulls, and text is never read as a number or a time."""
    return by_type(column, target.kind, lambda values: cast_alike(values, target))


def cast_alike(column: Column, target: CastTarget) -> Cast:
    """As `cast_scalars`, for values of one type that aren't null."""
    if isinstance(column, list):
        return _gather(column, target)
    if isinstance(column, np.ndarray):
        return _from_numpy(column, target)
    kind = column.type
    if columns.is_text(kind) or columns.is_binary(kind):
        return _cast_text(column, target)
    if pa.types.is_decimal(kind) and _takes_numbers(target):
        is_stored = kind == target.kind
        return Cast(column, {}) if is_stored else cast_numerals(column.cast(pa.string()), target)
    if columns.is_number(kind) or pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return _from_numpy(columns.to_numpy(column), target)
    return target.refuse(column)


def _takes_numbers(target: CastTarget) -> bool:
    return target.type_name in NUMBERS or target.type_name == "decimal"


def _from_numpy(array: NDArray[Any], target: CastTarget) -> Cast:
    kind = array.dtype.kind if array.ndim == 1 else "O"
    if kind in "biuf" and target.type_name in NUMBERS:
        return cast_numbers(array, target)
    if kind in "iuf" and target.type_name == "decimal":
        # A float stands for its shortest digits, so that 0.1 is one tenth. Arrow can't write out the rarer floats.
        is_usual = kind != "f" or array.itemsize in (4, 8)
        text = columns.from_numpy(array).cast(pa.string()) if is_usual else columns.text_column(list(map(str, array)))
        return cast_numerals(text, target)
    if kind == "M" and target.type_name in ("date", "timestamp"):
        return _cast_times(array, target)
    return target.refuse(array)


def _gather(values: list[Any], target: CastTarget) -> Cast:
    """Python values of one type go into the typed column that holds them exactly."""
    first = values[0]
    if isinstance(first, str | bytes | bytearray | memoryview):
        return _gather_text(values, target) if target.type_name in ("str", "bytes") else target.refuse(values)
    if isinstance(first, datetime.date | np.datetime64) and target.type_name in ("date", "timestamp"):
        if type(first) is datetime.date:
            days = np.array(list(map(datetime.date.toordinal, values))) - _EPOCH.toordinal()
            return _cast_times(days.view("datetime64[D]"), target)
        if type(first) is datetime.datetime and not any(each.tzinfo for each in values):
            counts = np.array([(each - _EPOCH) // _MICROSECOND for each in values], np.int64)
            return _cast_times(counts.view("datetime64[us]"), target)
        moments = list(map(_as_datetime64, values))
        # NumPy's common unit for several times could overflow.
        return by_key(moments, lambda moment: moment.dtype, lambda alike: _cast_times(np.array(alike), target))
    if isinstance(first, np.ndarray) and not any(value.ndim for value in values):
        return cast_scalars([value[()] for value in values], target)
    if isinstance(first, bool | float | np.bool_ | np.number):
        return _from_numpy(np.array(values), target)
    if not isinstance(first, Decimal | numbers.Real) or not _takes_numbers(target):
        return target.refuse(values)
    if isinstance(first, int):
        try:
            return _from_numpy(np.array(values, np.int64), target)
        except OverflowError:
            values = list(map(Decimal, values))
    if isinstance(values[0], Decimal):
        return cast_numerals(columns.text_column(["nan" if each.is_nan() else str(each) for each in values]), target)
    return cast_scalars([int(each) if each % 1 == 0 else float(each) for each in values], target)  # such as fractions


def _gather_text(values: list[Any], target: CastTarget) -> Cast:
    if not isinstance(values[0], str):
        return _cast_text(columns.binary_from_cells(list(map(bytes, values)), pa.binary()), target)
    try:
        return Cast(columns.text_column(values).view(target.kind), {})
    except UnicodeError:  # a lone surrogate, which Parquet can't hold
        cells = [value.encode(errors="surrogatepass") for value in values]
        return _cast_text(columns.binary_from_cells(cells, pa.binary()), target._replace(type_name="str"))


def _cast_text(column: pa.Array, target: CastTarget) -> Cast:
    """Bytes must be UTF-8 if either the field or its column is of text."""
    if target.type_name not in ("str", "bytes"):
        return target.refuse(column)
    cells = column.view(pa.binary()) if column.type in (pa.string(), pa.binary()) else column.cast(pa.binary())
    if target.type_name == "bytes" and target.kind == pa.binary():
        return Cast(cells, {})

    def checked(part: pa.Array) -> Cast:
        part.view(pa.string()).validate(full=True)
        return Cast(part.view(target.kind), {})

    return by_halves(cells, checked, target._replace(type_name="str").refuse)


def _as_datetime64(value: Any) -> np.datetime64:
    if hasattr(value, "to_datetime64"):  # a pandas Timestamp, which may hold nanoseconds
        value = value.to_datetime64()
    if isinstance(value, datetime.datetime) and (offset := value.utcoffset()) is not None:
        return np.datetime64(value.replace(tzinfo=None)) - np.timedelta64(offset)
    return np.datetime64(value)


def _cast_times(moments: NDArray[np.datetime64], target: CastTarget) -> Cast:
    """Nothing is cut off a time, and NaT, which equals nothing, never fits."""
    is_date = pa.types.is_date(target.kind)
    stored = moments.astype(f"datetime64[{'D' if is_date else target.kind.unit}]", copy=False)
    counts = stored.view(np.int64)
    wrong = stored.astype(moments.dtype, copy=False) != moments
    errors = misfits(moments, wrong | (np.abs(counts) >= 2**31) if is_date else wrong, target.column_name)
    if target.type_name == "date" and not is_date:
        errors |= misfits(moments, moments.astype("datetime64[D]").astype(moments.dtype) != moments, "date")
    return Cast(columns.from_numpy(counts.astype(np.int32) if is_date else counts).view(target.kind), errors)
