"""The result of a cast, and the ways to divide a column among several casts."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.errors import DataError
from unischema.schema import columns

Column: TypeAlias = pa.Array | NDArray[Any] | list[Any]
"""A value for each row. The rows of a NumPy array lie along its first axis."""


class Cast(NamedTuple):
    values: pa.Array
    """A cell for each row. The cell of a row that failed may hold anything."""
    errors: dict[int, str]
    """By row: why it failed."""

    def checked(self) -> pa.Array:
        """The values, or a DataError for the first row that failed."""
        if self.errors:
            raise DataError(self.errors[min(self.errors)])
        return self.values


CastFunction: TypeAlias = Callable[[Any], Cast]


def nulls(kind: pa.DataType) -> CastFunction:
    """A cast that gives every row a null."""
    return lambda column: Cast(pa.nulls(len(column), kind), {})


def refusal(kind: pa.DataType, reason: Callable[[Any], str]) -> CastFunction:
    """A cast that fails every row, with the reason for its value."""
    return lambda column: Cast(pa.nulls(len(column), kind), dict(enumerate(map(reason, as_list(column)))))


def as_list(column: Column) -> list[Any]:
    """Times stay NumPy's, as Python's can't hold nanoseconds or every year."""
    if not isinstance(column, pa.Array):
        return list(column)
    is_time = pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
    return list(columns.to_numpy(column) if is_time and not column.null_count else column.to_pylist())


def choose(column: Column, choices: NDArray[Any], *casts: CastFunction) -> Cast:
    """Cast each row with `casts[choices[row]]`. False chooses the first function, and True the second."""
    if not np.count_nonzero(choices):
        return casts[0](column)
    groups = [(cast, rows) for number, cast in enumerate(casts) if len(rows := np.flatnonzero(choices == number))]
    if len(groups) == 1:
        return groups[0][0](column)
    errors: dict[int, str] = {}
    parts, places, start = [], np.empty(len(choices), np.int64), 0
    for cast, rows in groups:
        part = cast(_take(column, rows))
        parts.append(part.values)
        errors |= {int(rows[row]): reason for row, reason in part.errors.items()}
        places[rows] = np.arange(start, start := start + len(rows))
    return Cast(_take(pa.concat_arrays(parts), places), errors)


def _take(column: Column, rows: NDArray[Any]) -> Any:
    if isinstance(column, list):
        return [column[row] for row in rows.tolist()]
    return column[rows] if isinstance(column, np.ndarray) else column.take(columns.from_numpy(rows))


def around_nulls(column: Column, is_null: NDArray[np.bool_], kind: pa.DataType, cast: CastFunction) -> Cast:
    """Cast the rows that aren't null. The null rows get a null of the type `kind`."""
    rows = np.flatnonzero(~is_null)
    if len(rows) in (0, len(is_null)):
        return (cast if len(rows) else nulls(kind))(column)
    values, errors = cast(_take(column, rows))
    places = np.zeros(len(is_null), np.int64)
    places[rows] = np.arange(len(rows))
    spread = values.take(columns.with_nulls(columns.from_numpy(places), is_null))
    return Cast(spread, {int(rows[row]): reason for row, reason in errors.items()})


def by_key(values: list[Any], key: Callable[[Any], Hashable], cast: CastFunction) -> Cast:
    """Cast the values that share a key together."""
    keys = list(map(key, values))
    if keys.count(keys[0]) == len(keys):
        return cast(values)
    numbers = {each: number for number, each in enumerate(dict.fromkeys(keys))}
    return choose(values, np.fromiter(map(numbers.__getitem__, keys), np.int64), *[cast] * len(numbers))


def by_type(column: Column, kind: pa.DataType, cast: CastFunction) -> Cast:
    """Gather a column's values by their type. `cast` is given only values of one type, none of them null.

    `kind` is the type of the result. A DataError among Python values fails its row.
    """
    if not len(column):
        return nulls(kind)(column)
    if isinstance(column, pa.Array):
        return around_nulls(column, columns.null_mask(column), kind, cast) if column.null_count else cast(column)
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "biufM" and not np.ma.is_masked(column):
            return cast(np.asarray(column))
        column = columns.rows_of(column)

    def cast_alike(values: list[Any]) -> Cast:
        if values[0] is None or values[0] is np.ma.masked:
            return nulls(kind)(values)
        return (refusal(kind, lambda error: error.reason) if isinstance(values[0], DataError) else cast)(values)

    return by_key(column, type, cast_alike)


def call_each(function: Callable[[Any], Any], values: Iterable[Any]) -> list[Any]:
    """The function's result for each value, or the DataError that it raised."""
    results = []
    for value in values:
        try:
            results.append(function(value))
        except DataError as error:
            results.append(error)
    return results


def by_distinct(column: pa.Array, cast: CastFunction) -> Cast:
    """Cast each distinct value of a column without nulls once."""
    encoded = column.dictionary_encode()
    values, errors = cast(encoded.dictionary)
    places = columns.to_numpy(encoded.indices)
    failed = np.flatnonzero(np.isin(places, list(errors))).tolist() if errors else []
    return Cast(values.take(encoded.indices), {row: errors[int(places[row])] for row in failed})


def by_halves(column: Column, cast: CastFunction, refuse: CastFunction) -> Cast:
    """For a cast that raises without naming a row: bisect the column, and pass each failing row to `refuse`."""
    try:
        return cast(column)
    except (pa.ArrowInvalid, DataError):
        if len(column) == 1:
            return refuse(column)
    middle = len(column) // 2
    first, second = by_halves(column[:middle], cast, refuse), by_halves(column[middle:], cast, refuse)
    errors = first.errors | {middle + row: reason for row, reason in second.errors.items()}
    return Cast(pa.concat_arrays([first.values, second.values]), errors)
