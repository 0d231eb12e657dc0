"""Nulls on their way into a framework. A tensor can't hold one, but that matters only if the field is used."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, Self

from unischema.dataset.table import Table
from unischema.errors import DataError
from unischema.read.select.selection import Selection
from unischema.schema import UnischemaField, columns

_NAMES_SHOWN = 20
_SEARCHED_BYTES = 16 << 20


class NullFieldError(DataError, AttributeError):
    """An AttributeError too, because frameworks probe a batch's values with `hasattr`."""


def takes_nan(field: UnischemaField) -> bool:
    """Whether NaN stands for the field's nulls by default."""
    return field.is_fixed_shape and field.array_dtype.kind == "f"


def null_message(names: Sequence[str], remedy: str = "") -> str:
    names = list(dict.fromkeys(names))
    listed = ", ".join(map(repr, names[:_NAMES_SHOWN]))
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    remedy = remedy or (
        f"Give each a value to use instead, as in null_fill={{{names[0]!r}: VALUE}}, "
        "or leave out those rows with `filters`, or those fields with `schema_fields`."
    )
    return f"A tensor can't hold nulls, and these fields have some: {listed}{more}. {remedy}"


def collatable(
    fields: Sequence[str],
    column: Callable[[int], Any],
    nulls: Mapping[int, Iterable[bool]],
    is_list: Sequence[bool],
    remedy: str = "",
) -> list[Any]:
    """The columns of a PyTorch batch. `nulls` maps the number of each field with unfilled nulls to its null mask.

    Such a field has None in those rows if it `is_list` in the batch. Otherwise a `FieldWithNulls` takes its place.
    """

    def with_nulls(number: int) -> Any:
        if is_list[number]:
            return [None if null else value for value, null in zip(column(number), nulls[number], strict=True)]
        return FieldWithNulls(null_message([fields[each] for each in nulls], remedy))

    return [with_nulls(number) if number in nulls else column(number) for number in range(len(fields))]


def rows_of(columns: Sequence[Any], rows: int) -> Iterator[tuple[Any, ...]]:
    """Take `collatable` columns apart. Each row gets the `FieldWithNulls` that stands for a whole column."""
    return zip(*(itertools.repeat(c, rows) if isinstance(c, FieldWithNulls) else c for c in columns), strict=True)


def fields_with_nulls(table: Table, selection: Selection, names: Iterable[str]) -> set[str]:
    """Which of the named fields are found to hold a null in a selected row.

    The row groups' statistics answer for most fields. Lists have no count of nulls, so their first rows are read.
    """
    unseen = {name for name in names if name in table.schema.fields}
    found: set[str] = set()
    searched_bytes = 0
    for group, statistics in enumerate(table.statistics(sorted(unseen)) if unseen else ()):
        if not selection.counts[group]:
            continue
        counted = {name for name in unseen if statistics[name].nulls}
        to_read = {name for name in unseen if statistics[name].nulls is None and searched_bytes < _SEARCHED_BYTES}
        searched_bytes += int(table.group_bytes[group])
        if counted or to_read:
            rows, _ = selection.rows_for(group, None)
            if rows is None:
                found |= counted
            else:  # a filter may have left out exactly the rows with nulls
                to_read |= counted
            for name, column in table.read(group, sorted(to_read)).items() if to_read else ():
                if columns.null_mask(column)[slice(None) if rows is None else rows].any():
                    found.add(name)
            if not (unseen := unseen - found):
                break
    return found


class FieldWithNulls:
    """Takes the place of a tensor whose field has nulls and no fill. Any use of it raises an error that says so."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __reduce__(self) -> tuple[Any, ...]:
        return FieldWithNulls, (self._message,)

    def __repr__(self) -> str:
        return f"<{self._message}>"

    def to(self, *_: Any, **__: Any) -> Self:
        """Does not raise, so that a batch can be moved to a device even if this field is never read."""
        return self

    cuda = cpu = pin_memory = to

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NullFieldError(self._message)

    __getattr__ = __getitem__ = __len__ = __bool__ = __int__ = __float__ = __index__ = __array__ = __neg__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __hash__ = object.__hash__

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> NoReturn:
        """PyTorch calls this when one of its functions is given such a value, alone or in a list."""
        given = [*args, *(kwargs or {}).values()]
        values = (value for each in given for value in (each if isinstance(each, list | tuple) else [each]))
        next(value for value in values if isinstance(value, cls))._refuse()
