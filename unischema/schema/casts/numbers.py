"""Casts to numbers and decimals. An integer or a decimal is never rounded, and a float never becomes infinite."""

import decimal
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.schema import columns
from unischema.schema.casts.results import Cast, by_distinct, choose, refusal
from unischema.schema.casts.target import CastTarget, misfit_reason, misfits, with_errors

_MOST_DIGITS = 38
_WHOLE_NUMBERS = pa.decimal128(20, 0)
"""Holds every int64 and uint64."""
_UNLIMITED = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)


def converted(array: NDArray[Any], dtype: np.dtype[Any]) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """The array cast to `dtype`, and a mask of the values that don't fit; or no mask if the cast is always safe."""
    if np.can_cast(array.dtype, dtype):
        return array.astype(dtype, copy=False), None
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if dtype.kind == "f":
            return result, np.isinf(result) & ~np.isinf(array)
        wrong = (result.astype(array.dtype) != array) | ((result < 0) != (array < 0))
        if array.dtype.kind == "f" and dtype.kind != "b":  # a saturated value can survive the round trip above
            wrong |= array.astype(np.float64) >= float(np.iinfo(dtype).max + 1)
    return result, wrong


def cast_numbers(array: NDArray[Any], target: CastTarget) -> Cast:
    """From numbers or booleans, to the field's dtype and then to that of its column."""
    values, wrong = converted(array, np.dtype(target.type_name))
    errors = misfits(array, wrong, target.type_name)
    stored, wrong = converted(values, columns.number_dtype(target.kind))
    if values.dtype.kind in "iu" and stored.dtype.kind == "f":  # a float column would round a large integer
        back, too_large = converted(stored, values.dtype)
        errors = misfits(values, (back != values) | too_large, target.column_name) | errors
    elif wrong is not None:
        errors = misfits(values, wrong, stored.dtype.name) | errors
    return Cast(columns.from_numpy(stored), errors)


def cast_numerals(text: pa.Array, target: CastTarget) -> Cast:
    """From valid numbers that are written out, as in -1.5e3 or nan, which is how exact numbers travel in a column."""
    if target.type_name.startswith("float"):
        values = columns.to_numpy(text.cast(pa.float64()))
        errors = {}
        if (is_infinite := np.isinf(values)).any():
            rows = np.flatnonzero(is_infinite & ~columns.matches(text, "(?i)inf")).tolist()
            errors = {row: _misfit(text[row].as_py(), target.type_name) for row in rows}
        return with_errors(cast_numbers(values, target), errors)
    if target.type_name == "decimal":
        if pa.types.is_decimal(target.kind):
            return to_decimals(text, target.kind, target.column_name)
        return choose(text, columns.matches(text, "(?i)n"), lambda finite: Cast(finite, {}), target.refuse)
    try:
        return cast_numbers(columns.to_numpy(text.cast(pa.int64())), target)
    except pa.ArrowInvalid:  # there is a 3.0, a 1e3 or a number beyond int64
        whole, errors = to_decimals(text, _WHOLE_NUMBERS, target.type_name)
    values, too_large = unscaled(whole, np.uint64 if target.type_name == "uint64" else np.int64)
    errors |= {row: _misfit(text[row].as_py(), target.type_name) for row in np.flatnonzero(too_large).tolist()}
    return with_errors(cast_numbers(values, target), errors)


def to_decimals(text: pa.Array, kind: pa.DataType, type_name: str) -> Cast:
    """From valid numbers that are written out, to a decimal type that must hold every digit."""
    fitting = rf"^[-+]?0*\d{{0,{kind.precision - kind.scale}}}(\.\d{{0,{kind.scale}}}0*)?$"
    refuse = refusal(kind, lambda numeral: _misfit(numeral, type_name))

    def cast_plain(plain: pa.Array) -> Cast:
        return choose(plain, columns.matches(plain, fitting), refuse, lambda fits: Cast(fits.cast(kind), {}))

    def cast_others(others: pa.Array) -> Cast:
        return cast_plain(columns.text_column(list(map(_without_padding, others.to_pylist()))))

    # Arrow's own parser overflows without an error on a large exponent, or on too many digits.
    is_other = columns.matches(text, "[eE]") | (np.diff(columns.offsets(text)) > _MOST_DIGITS)
    return choose(text, is_other, cast_plain, lambda others: by_distinct(others, cast_others))


def unscaled(decimals: pa.Array, dtype: type[np.integer]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The digits of each decimal as an integer of 64 bits, and which of them need more bits than that."""
    words = np.frombuffer(decimals.buffers()[1], np.int64, 2 * len(decimals), 16 * decimals.offset)
    low, high = words[::2].view(dtype), words[1::2]
    return low, (high != np.where(low < 0, -1, 0)) & ~columns.null_mask(decimals)


def _without_padding(numeral: str) -> str:
    """Without an exponent or needless zeros. A number that no decimal column could hold stays as it is."""
    try:
        number = decimal.Decimal(numeral).normalize(_UNLIMITED)
    except decimal.DecimalException:
        return numeral
    return f"{number:f}" if abs(number.adjusted()) <= _MOST_DIGITS else numeral


def _misfit(numeral: str, type_name: str) -> str:
    """The reason why a number doesn't fit, without the quotes that would make the number look like text."""
    return misfit_reason(numeral, type_name).replace("'", "", 2)
