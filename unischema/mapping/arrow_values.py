"""Arrow columns as the values of entries."""

import itertools
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from unischema.schema import columns
from unischema.schema.casts.results import Cast, Column, as_list, by_distinct, by_type, call_each
from unischema.schema.casts.scalars import cast_scalars
from unischema.schema.casts.target import CastTarget
from unischema.schema.columns import object_column

_TEXT = CastTarget("str", "string", pa.string())


def python_values(column: pa.Array) -> list[Any]:
    values: list[Any] = column.to_pylist()
    return [_with_dicts(value, column.type) for value in values] if "map<" in str(column.type) else values


def values_of(column: pa.Array) -> NDArray[Any]:
    """As `python_values`, but numbers and lists of them are NumPy's if none is null."""

    def is_dense(array: pa.Array) -> bool:
        return not array.null_count and columns.is_number(array.type)

    if is_dense(column):
        return columns.to_numpy(column)
    if pa.types.is_list(column.type) and len(column) and not column.null_count and is_dense(column.flatten()):
        bounds, elements = columns.offsets(column), columns.to_numpy(column.flatten())
        lengths = bounds[1:] - bounds[:-1]
        if (lengths == lengths[0]).all():
            return elements.reshape(len(column), lengths[0])
        return object_column([elements[start:end] for start, end in itertools.pairwise(bounds - bounds[0])])
    return object_column(python_values(column))


def texts_for(column: Column, text_for: Callable[[Any], str | None]) -> Cast:
    """A function's text for each value that isn't null. In Arrow, it is called once for each distinct value."""

    def cast(values: Column) -> Cast:
        return cast_scalars(call_each(text_for, as_list(values)), _TEXT)

    return by_type(column, pa.string(), lambda v: by_distinct(v, cast) if isinstance(v, pa.Array) else cast(v))


def _with_dicts(value: Any, kind: pa.DataType) -> Any:
    """Arrow gives a map as a list of pairs, which a path in `fields` couldn't look into."""
    if value is None:
        return None
    if pa.types.is_map(kind):
        return {str(key): _with_dicts(each, kind.item_type) for key, each in value}
    if pa.types.is_struct(kind):
        return {member.name: _with_dicts(value[member.name], member.type) for member in kind}
    return [_with_dicts(each, kind.value_type) for each in value] if pa.types.is_list(kind) else value
