"""`filters`, in pyarrow's forms: settled by a row group's statistics where possible, and else row by row."""

from __future__ import annotations

import datetime
import decimal
import math
import numbers
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.table import Statistics
from unischema.errors import UsageError, short_repr
from unischema.options import check_choice, suggest
from unischema.read.decode import batches
from unischema.read.select import times
from unischema.schema import Unischema, UnischemaField
from unischema.text.decoding import composed
from unischema.text.numbers import is_number

Verdict = bool | None
"""Whether every row of a group passes, or none does. None if only reading it can tell."""

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(("=", "=="), operator.eq),
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_BOUND_TYPES = {"b": bool, "i": int, "u": int, "f": float | int, "M": datetime.date}
_OBJECT_BOUND_TYPES = {"str": str, "bytes": bytes, "decimal": decimal.Decimal}


class SqlTerm(NamedTuple):
    """A term of a typed condition. Its NaN is greater than every number; in other terms NaN is unordered."""

    name: str
    operation: str
    value: Any


class Filter(Protocol):
    names: list[str]

    def settle(self, statistics: Mapping[str, Statistics], rows: int) -> Verdict: ...

    def mask(self, columns: Mapping[str, pa.Array]) -> NDArray[np.bool_]: ...


def as_filter(given: Any, schema: Unischema, classes: Mapping[str, Mapping[int, str]] | None = None) -> Filter:
    """`classes` are by field: the names that may stand for its ids."""
    if type(given).__name__ == "Expression" and type(given).__module__.startswith("pyarrow"):
        from unischema.read.select.expressions import ExpressionFilter

        return ExpressionFilter(given, schema)
    if _is_term(given):
        given = [given]
    if not isinstance(given, list | tuple) or not given:
        raise _malformed(given)
    alternatives = [given] if _is_term(given[0]) else given
    if not all(isinstance(terms, list | tuple) and terms and all(map(_is_term, terms)) for terms in alternatives):
        raise _malformed(given)
    return _Alternatives([[_Term(schema, term, classes or {}) for term in terms] for terms in alternatives])


def stored_values(field: UnischemaField, given: Iterable[Any], classes: Mapping[int, str] | None) -> NDArray[Any]:
    """The given values of an `in` filter, without nulls, converted to the field's stored values."""
    values = _with_ids(field.name, [each for each in given if each is not None], classes)
    return _members(field, [_operand(field, each) for each in values])


def _with_ids(name: str, values: list[Any], classes: Mapping[int, str] | None) -> list[Any]:
    if classes is None or not any(isinstance(each, str) for each in values):
        return values
    ids = {composed(class_name): class_id for class_id, class_name in classes.items()}

    def id_of(given: Any) -> Any:
        if not isinstance(given, str):
            return given
        if composed(given) not in ids and not is_number(given):
            raise UsageError(f"The field {name!r} has no class {short_repr(given)}. {suggest(given, ids)}")
        return ids.get(composed(given), given)

    return list(map(id_of, values))


def _is_term(given: Any) -> bool:
    return isinstance(given, list | tuple) and len(given) == 3 and isinstance(given[0], str)


def _malformed(given: Any) -> UsageError:
    return UsageError(
        "filters must be a list of (field, operator, value) that all hold, a list of such lists of which one "
        f"holds, or a pyarrow expression, not {short_repr(given)}."
    )


def _combined(verdicts: Iterable[Verdict], deciding: bool) -> Verdict:
    found = set(verdicts)
    return deciding if deciding in found else None if None in found else not deciding


class _Alternatives:
    def __init__(self, alternatives: Sequence[Sequence[_Term]]) -> None:
        self._alternatives = alternatives
        self._fields = {term.field.name: term.field for terms in alternatives for term in terms}
        self.names = list(self._fields)

    def settle(self, statistics: Mapping[str, Statistics], rows: int) -> Verdict:
        each = (
            _combined((term.settle(statistics[term.field.name], rows) for term in terms), deciding=False)
            for terms in self._alternatives
        )
        return _combined(each, deciding=True)

    def mask(self, columns: Mapping[str, pa.Array]) -> NDArray[np.bool_]:
        values = {name: field.decode_column(columns[name]) for name, field in self._fields.items()}
        each = [np.all([term.mask(values[term.field.name]) for term in terms], axis=0) for terms in self._alternatives]
        return np.asarray(np.any(each, axis=0))


class _Term:
    """As in pyarrow, a null fails every comparison, and is `in` only a collection that holds None."""

    def __init__(self, schema: Unischema, term: Sequence[Any], classes: Mapping[str, Mapping[int, str]]) -> None:
        name, operation, value = term
        self._orders_nan = isinstance(term, SqlTerm)
        if name not in schema.fields:
            raise UsageError(f"filters: there is no field {name!r}. {suggest(name, schema.fields)}")
        self.field, self._operation = schema.fields[name], operation
        if self.field.shape:
            raise UsageError(f"filters compare scalars, and {name!r} is an array. Use a predicate.")
        check_choice(operation, [*_COMPARISONS, "in", "not in"], "A filter's operator")
        self._nulls_pass = False
        if operation in _COMPARISONS:
            self._value = _operand(self.field, *_with_ids(name, [value], classes.get(name)))
            return
        if isinstance(value, str | bytes) or not isinstance(value, Iterable):
            raise UsageError(f"filters: {operation!r} needs a list or set of values, not {short_repr(value)}.")
        listed = value.to_pylist() if isinstance(value, pa.Array | pa.ChunkedArray) else list(value)
        self._nulls_pass = any(each is None for each in listed) == (operation == "in")
        self._members = stored_values(self.field, listed, classes.get(name))
        self._set = set(self._members) if self._members.dtype == object else set()

    def mask(self, batch: NDArray[Any]) -> NDArray[np.bool_]:
        nulls = batches.null_rows(batch)
        passed = np.full(len(batch), self._nulls_pass)
        passed[~nulls] = self._test(np.asarray(batch)[~nulls])
        return passed

    def _test(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        if self._operation in _COMPARISONS and isinstance(self._value, Fraction):
            ticks = values.astype(np.int64) if values.dtype.kind in "bM" else values
            sides = (ticks > math.floor(self._value)).astype(np.int8) - (ticks < math.ceil(self._value))
            return np.asarray(_COMPARISONS[self._operation](sides, 0), np.bool_)
        if self._operation in _COMPARISONS:
            # Compare exactly, because NumPy 1 and 2 round a Python float differently.
            exact = values.astype(np.float64) if values.dtype.kind == "f" else values
            value = np.array(self._value, object) if values.dtype == object else self._value
            compare = _COMPARISONS[self._operation]
            if self._orders_nan and values.dtype.kind == "f":
                nans, is_nan = np.isnan(values), math.isnan(self._value)
                return np.asarray(np.where(nans | is_nan, compare(nans, is_nan), compare(exact, value)), np.bool_)
            return np.asarray(compare(exact, value), np.bool_)
        if values.dtype == object:
            found = np.fromiter((value in self._set for value in values), np.bool_, len(values))
        else:
            found = np.isin(values, self._members)
            if values.dtype.kind == "f" and np.isnan(self._members).any():
                found |= np.isnan(values)
        return found if self._operation == "in" else ~found

    def settle(self, statistics: Statistics, rows: int) -> Verdict:
        outcomes = set() if statistics.nulls == 0 else {self._nulls_pass}
        if statistics.nulls != rows:
            if statistics.bounds is None:
                return None
            outcomes |= self._outcomes(*statistics.bounds)
        return outcomes.pop() if len(outcomes) == 1 else None

    def _outcomes(self, low: Any, high: Any) -> set[bool]:
        """Which results the comparison can have for values between two bounds."""
        dtype = self.field.array_dtype
        ends = _ends(self.field, low, high)
        if ends is None:
            return {True, False}
        # Statistics don't tell whether there are NaNs.
        samples = [ends, np.full(1, np.nan, dtype)] if dtype.kind == "f" else [ends]
        outcomes = set(self._test(np.concatenate(samples)).tolist())
        if ends[0] == ends[1] or self._operation in ("<", "<=", ">", ">="):
            return outcomes
        if self._operation in _COMPARISONS:
            exact = (ends.astype(np.int64) if dtype.kind == "M" else ends).tolist()
            hit = bool(exact[0] <= self._value <= exact[1])
        else:
            inside = np.searchsorted(self._members, ends[1:], "right") - np.searchsorted(self._members, ends[:1])
            hit = bool(inside[0])
        return {True, False} if hit else outcomes


def _ends(field: UnischemaField, low: Any, high: Any) -> NDArray[Any] | None:
    """Bounds in the field's dtype. None if it can't hold them, as when a file has another type of column."""
    kind = field.array_dtype.kind
    expected: Any = _BOUND_TYPES.get(kind) or _OBJECT_BOUND_TYPES.get(field.type_name, ())
    if not isinstance(low, expected):
        return None
    ends = _members(field, [_operand(field, bound) if kind == "M" else bound for bound in (low, high)])
    return ends if len(ends) == 2 else None


def _operand(field: UnischemaField, value: Any) -> Any:
    """A value in a type that compares with the field's. Text is parsed, as partitions are named by it.

    A time becomes an exact number of the field's ticks, and a number between two integers stays exact too.
    """
    kind = field.array_dtype.kind
    value = value.item() if isinstance(value, np.generic) and not isinstance(value, np.datetime64) else value
    try:
        if kind == "M":
            instant = times.nanoseconds(datetime.datetime.fromisoformat(value) if isinstance(value, str) else value)
            if instant is not None:
                return Fraction(instant, times.tick(field.array_dtype))
        if field.type_name == "decimal" and isinstance(value, str | int | float | decimal.Decimal):
            exact = decimal.Decimal(str(value))
            if not exact.is_nan():
                return exact
        if kind in "biuf" and isinstance(value, str | numbers.Real | decimal.Decimal):
            return _number(field.array_dtype, decimal.Decimal(value) if isinstance(value, str) else value)
        if field.type_name == "str" and isinstance(value, str):
            return value
        if field.type_name == "bytes" and isinstance(value, str | bytes):
            return value.encode() if isinstance(value, str) else value
    except (ValueError, ArithmeticError):
        pass
    remedy = "To find nulls, use ('name', 'in', [None])." if value is None else "Give a value of that type."
    raise UsageError(
        f"The field {field.name!r} holds {field.type_name}, which can't be compared with {short_repr(value)}. {remedy}"
    )


def _number(dtype: np.dtype[Any], number: Any) -> int | float | Fraction:
    if dtype.kind == "f":
        # A typed 0.1 means the float32 that prints as 0.1, as in DuckDB.
        is_rounded = isinstance(number, decimal.Decimal) and abs(float(number)) < float(np.finfo(dtype).max)
        return float(dtype.type(float(number))) if is_rounded else float(number)
    if not -(1 << 65) < number < 1 << 65:
        return float(number)
    # Any fraction between the same two integers compares alike, and this one is quick to make.
    return int(number) if number == int(number) else math.floor(number) + Fraction(1, 2)


def _members(field: UnischemaField, values: list[Any]) -> NDArray[Any]:
    """Sorted, in the field's dtype, without the values that it can't hold."""
    dtype = field.array_dtype
    if dtype.kind in "biu":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        values = [value for value in values if isinstance(value, int) and low <= value <= high]
    elif dtype.kind == "f":  # a number beyond the type's range would be rounded to infinity
        with np.errstate(over="ignore"):
            values = [value for value in values if math.isinf(value) == math.isinf(dtype.type(value))]
    elif dtype.kind == "M":
        ticks = [int(value) for value in values if value.denominator == 1 and abs(value) < 1 << 63]
        return np.sort(np.array(ticks, np.int64)).view(dtype)
    return np.sort(np.array(values, dtype))
