"""Row predicates, under Petastorm's names. They must be pure: every rank has to select the same rows."""

import copy
import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.table import Table
from unischema.errors import UsageError, short_repr
from unischema.read.select import times
from unischema.read.select.filters import stored_values
from unischema.schema import Unischema

Mask = NDArray[np.bool_]
_BUCKETS = 2**63 - 1
_SURELY_SOME_ROWS = 10


def _name(field: Any) -> str:
    name = getattr(field, "name", field)
    if not isinstance(name, str):
        raise UsageError(f"A predicate needs a field or its name, not {field!r}.")
    return name


def _findable(value: Any) -> Any:
    """A NaN equals nothing, so a set finds one only if it is the same object."""
    return math.nan if isinstance(value, float | np.floating) and math.isnan(value) else value


def for_table(predicate: Any, table: Table) -> Any:
    """A copy of the predicate whose values are read as in `filters`: for example, a class name becomes its id."""
    if isinstance(predicate, GroupPredicate):
        return predicate.for_table(table)
    if not isinstance(predicate, _OfValues | in_negate | in_reduce):
        return predicate
    copied = copy.copy(predicate)
    if isinstance(copied, in_negate):
        copied._predicate = for_table(copied._predicate, table)
    elif isinstance(copied, in_reduce):
        copied._predicates = [for_table(each, table) for each in copied._predicates]
    else:
        stored = stored_values(table.schema.fields[copied._field], copied._values, table.classes.get(copied._field))
        copied._set_values([*map(_findable, stored), *copied._values & {None}])
    return copied


def check_predicate(given: Any) -> None:
    if not (hasattr(given, "get_fields") and hasattr(given, "do_include")):
        raise UsageError(f"{short_repr(given)} isn't a predicate. Wrap a function in unischema.predicates.in_lambda.")


class PredicateBase(ABC):
    """The base of a predicate of your own. It must be pure, so that every rank selects the same rows.

    Example:
        >>> from unischema import make_reader
        >>> from unischema.predicates import PredicateBase
        >>> class Even(PredicateBase):
        ...     def get_fields(self):
        ...         return {"idx"}
        ...
        ...     def do_include(self, values):
        ...         return values["idx"] % 2 == 0
        >>> make_reader("digits", predicate=Even()).num_rows
        10
    """

    @abstractmethod
    def get_fields(self) -> set[str]:
        """The fields that `do_include` looks at. They needn't be among those that the reader yields."""

    @abstractmethod
    def do_include(self, values: Mapping[str, Any]) -> bool:
        """Whether to keep a row, given its decoded values, with None for a null."""


class GroupPredicate(ABC):
    """Answers for all of a row group's rows at once."""

    @abstractmethod
    def get_fields(self) -> set[str]: ...

    def for_table(self, table: Table) -> "GroupPredicate":
        return self

    @abstractmethod
    def mask(self, schema: Unischema, stored: Mapping[str, pa.Array], by_row: Callable[[Any], Mask]) -> Mask:
        """Which rows to keep, given their stored cells. `by_row` calls a function with each row's decoded values."""


class OfOneField(PredicateBase):
    def __init__(self, field: Any) -> None:
        self._field = _name(field)

    def get_fields(self) -> set[str]:
        return {self._field}


class _OfValues(OfOneField):
    def __init__(self, inclusion_values: Iterable[Any], predicate_field: Any) -> None:
        super().__init__(predicate_field)
        if isinstance(inclusion_values, str | bytes) or not isinstance(inclusion_values, Iterable):
            raise UsageError(f"A predicate needs a list or set of values, not {short_repr(inclusion_values)}.")
        self._set_values(inclusion_values)

    def _set_values(self, values: Iterable[Any]) -> None:
        self._values = frozenset(values)
        self._times = frozenset(map(times.nanoseconds, self._values)) - {None}


class in_set(_OfValues):
    """Keeps rows whose value is one of some values.

    Args:
        inclusion_values: A list or set.
        predicate_field: A scalar field, or its name.

    Raises:
        UsageError: The values aren't a list or set.

    Example:
        >>> from unischema import make_reader
        >>> from unischema.predicates import in_set
        >>> predicate = in_set({3, 5}, "idx")
        >>> with make_reader("digits", shuffle=False, predicate=predicate) as reader:
        ...     next(reader).idx.tolist()
        [3, 5]
    """

    def do_include(self, values: Mapping[str, Any]) -> bool:
        value = _findable(values[self._field])
        return times.nanoseconds(value) in self._times if isinstance(value, np.datetime64) else value in self._values


class in_intersection(_OfValues):
    """Keeps rows whose array holds any of some values.

    Args:
        inclusion_values: A list or set.
        predicate_field: A field of arrays, or its name.

    Raises:
        UsageError: The values aren't a list or set.

    Example:
        >>> from unischema.predicates import in_intersection
        >>> in_intersection({"cat", "dog"}, "tags").do_include({"tags": ["dog", "lawn"]})
        True
    """

    def do_include(self, values: Mapping[str, Any]) -> bool:
        array = values[self._field]
        if isinstance(array, np.ndarray) and array.dtype.kind == "M":
            return not self._times.isdisjoint(map(times.nanoseconds, array.ravel()))
        return array is not None and not self._values.isdisjoint(map(_findable, np.asarray(array).ravel().tolist()))


class in_lambda(PredicateBase):
    """Keeps rows for which a function holds. It gets the fields' values in order, then any `state_arg`.

    Args:
        predicate_fields: A list of fields, or of their names.
        predicate_func: Returns whether to keep the row.
        state_arg: A last argument for every call.

    Raises:
        UsageError: The fields aren't a list, or the function can't be called.

    Example:
        >>> from unischema import make_reader
        >>> from unischema.predicates import in_lambda
        >>> predicate = in_lambda(["idx"], lambda idx: idx % 8 == 0)
        >>> with make_reader("digits", shuffle=False, predicate=predicate) as reader:
        ...     next(reader).idx.tolist()
        [0, 8, 16]
    """

    def __init__(
        self, predicate_fields: Sequence[Any], predicate_func: Callable[..., Any], state_arg: Any = None
    ) -> None:
        if not isinstance(predicate_fields, list | tuple) or not callable(predicate_func):
            raise UsageError("in_lambda takes a list of fields, and then a function of their values.")
        self._fields = [_name(field) for field in predicate_fields]
        self._function = predicate_func
        self._extra = () if state_arg is None else (state_arg,)

    def get_fields(self) -> set[str]:
        return set(self._fields)

    def do_include(self, values: Mapping[str, Any]) -> Any:
        return self._function(*(values[name] for name in self._fields), *self._extra)


class in_negate(PredicateBase):
    """Keeps the rows that another predicate drops.

    Args:
        predicate: The other predicate.

    Raises:
        UsageError: It isn't a predicate.

    Example:
        >>> from unischema import make_reader
        >>> from unischema.predicates import in_negate, in_set
        >>> predicate = in_negate(in_set(range(18), "idx"))
        >>> with make_reader("digits", shuffle=False, predicate=predicate) as reader:
        ...     next(reader).idx.tolist()
        [18, 19]
    """

    def __init__(self, predicate: PredicateBase) -> None:
        check_predicate(predicate)
        self._predicate = predicate

    def get_fields(self) -> set[str]:
        return set(self._predicate.get_fields())

    def do_include(self, values: Mapping[str, Any]) -> bool:
        return not self._predicate.do_include(values)

    def combine(self, mask_of: Callable[[PredicateBase], Mask]) -> Mask:
        return ~mask_of(self._predicate)


class in_reduce(PredicateBase):
    """Combines predicates with a function of their results, such as `all` or `any`.

    Args:
        predicate_list: The predicates.
        reduce_func: Gets a list with each one's answer for a row.

    Raises:
        UsageError: One of them isn't a predicate.

    Example:
        >>> from unischema import make_reader
        >>> from unischema.predicates import in_reduce, in_set
        >>> predicate = in_reduce([in_set({1, 2}, "idx"), in_set({2, 3}, "idx")], all)
        >>> with make_reader("digits", shuffle=False, predicate=predicate) as reader:
        ...     next(reader).idx.tolist()
        [2]
    """

    def __init__(self, predicate_list: Iterable[PredicateBase], reduce_func: Callable[[list[bool]], Any]) -> None:
        self._predicates = list(predicate_list)
        for predicate in self._predicates:
            check_predicate(predicate)
        self._reduce = reduce_func
        seen: dict[tuple[str, str], tuple[float, ...]] = {}
        for split in _required_splits(self):
            if seen.setdefault((split._field, split._prefix), split._fractions) != split._fractions:
                raise _nested_splits(f"Two hash splits on {split._field!r} are combined")

    def get_fields(self) -> set[str]:
        return {name for predicate in self._predicates for name in predicate.get_fields()}

    def do_include(self, values: Mapping[str, Any]) -> bool:
        return bool(self._reduce([bool(predicate.do_include(values)) for predicate in self._predicates]))

    def combine(self, mask_of: Callable[[PredicateBase], Mask]) -> Mask:
        rows = zip(*map(mask_of, self._predicates), strict=True)
        return np.array([bool(self._reduce(list(answers))) for answers in rows], np.bool_)


class in_pseudorandom_split(OfOneField):
    """Keeps one subset of a split by a hash of a field. Each value falls where Petastorm puts it.

    Args:
        fraction_list: Each subset's share.
        subset_index: The subset to keep.
        predicate_field: The field whose value decides, or its name.
        seed: Splits with different seeds are independent. Give one to a split that divides a subset of another.

    Raises:
        UsageError: There is no such subset, or the shares add up to more than 1.

    Example:
        >>> from unischema import make_reader
        >>> from unischema.predicates import in_pseudorandom_split
        >>> splits = [in_pseudorandom_split([0.8, 0.2], subset, "idx") for subset in (0, 1)]
        >>> sum(make_reader("digits", predicate=split).num_rows for split in splits)
        20
    """

    def __init__(
        self, fraction_list: Sequence[float], subset_index: int, predicate_field: Any, seed: int | None = None
    ) -> None:
        super().__init__(predicate_field)
        self._fractions = tuple(fraction_list)
        self._prefix = "" if seed is None else f"{seed}:"
        if not 0 <= subset_index < len(fraction_list):
            raise UsageError(f"subset_index is {subset_index}, but there are {len(fraction_list)} fractions.")
        if min(fraction_list) < 0 or sum(fraction_list) > 1 + 1e-9:
            raise UsageError(f"The fractions {fraction_list} must not be negative, nor add up to more than 1.")
        self._low, self._high = (
            sum(fraction_list[:count]) * (_BUCKETS - 1) for count in (subset_index, subset_index + 1)
        )

    def do_include(self, values: Mapping[str, Any]) -> bool:
        digest = hashlib.md5(f"{self._prefix}{values[self._field]!s}".encode(), usedforsecurity=False).digest()
        return self._low <= int.from_bytes(digest, "big") % _BUCKETS < self._high


def check_split_has_rows(predicate: Any, table: Table, selected: int) -> None:
    """Stop if a hash split is empty where chance can't explain it, as when the data is a subset of another split."""
    share = (predicate._high - predicate._low) / _BUCKETS if isinstance(predicate, in_pseudorandom_split) else 0
    if not selected and share * table.num_rows >= _SURELY_SOME_ROWS:
        raise _nested_splits(
            f"The hash split on {predicate._field!r} takes none of the {table.num_rows:,} rows of {table}"
        )
    splits = _required_splits(predicate)
    if not selected and len({each._field for each in splits}) < len(splits):
        raise _nested_splits(f"Two hash splits on one field together take no row of {table}")


def _required_splits(predicate: Any) -> list[in_pseudorandom_split]:
    """The hash splits that a row must be in to be kept."""
    if isinstance(predicate, in_reduce) and predicate._reduce is all:
        return [split for each in predicate._predicates for split in _required_splits(each)]
    return [predicate] if isinstance(predicate, in_pseudorandom_split) else []


def _nested_splits(finding: str) -> UsageError:
    return UsageError(
        f"{finding}. A split of a subset of another split on the same field uses the same hashes, so it doesn't get "
        "its share. Give the inner split a `seed`, or split by a field that has more different values."
    )
