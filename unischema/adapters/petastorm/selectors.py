"""Petastorm's row group selectors. An index is worked out from its column, so it is never out of date."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from unischema.dataset.table import Table
from unischema.errors import UsageError
from unischema.formats.petastorm_schema import stored_indexes
from unischema.options import suggest
from unischema.read.decode.batches import as_rows


class _ValueIndex:
    """The row groups that hold each value of a field. An array counts by its elements."""

    def __init__(self, table: Table, name: str) -> None:
        self._groups: dict[Any, set[int]] = {}
        for group in np.flatnonzero(table.group_rows).tolist():
            for value in as_rows(table.schema.fields[name].decode_column(table.read(group, [name])[name])):
                for element in value.flat if isinstance(value, np.ndarray) else [value]:
                    if element is not None:
                        self._groups.setdefault(element, set()).add(group)
        for number, class_name in table.classes.get(name, {}).items():
            self._groups[class_name] = self.get_row_group_indexes(number)

    def get_row_group_indexes(self, value: Any) -> set[int]:
        return self._groups.get(value, set())


class _NotNullIndex:
    def __init__(self, table: Table, name: str) -> None:
        self._groups = {
            group
            for group in np.flatnonzero(table.group_rows).tolist()
            if table.read(group, [name])[name].null_count < table.group_rows[group]
        }

    def get_row_group_indexes(self, value: Any = None) -> set[int]:
        return self._groups


@dataclass(frozen=True)
class SingleIndexSelector:
    """The row groups with any of the values.

    Args:
        index_name: An index that Petastorm built, or a field.
        values_list: The values.

    Example:
        >>> from unischema.adapters.petastorm import SingleIndexSelector, make_reader
        >>> make_reader("digits", rowgroup_selector=SingleIndexSelector("idx", [3])).num_rows  # its whole row group
        20
    """

    index_name: str
    values_list: Iterable[Any]

    def get_index_names(self) -> list[str]:
        return [self.index_name]

    def select_row_groups(self, index_dict: Mapping[str, Any]) -> set[int]:
        index = index_dict[self.index_name]
        return {group for value in self.values_list for group in index.get_row_group_indexes(value)}


@dataclass(frozen=True)
class UnionIndexSelector:
    """The row groups that any of the selectors picks.

    Args:
        single_index_selectors: The selectors.

    Example:
        >>> from unischema.adapters import petastorm
        >>> three, absent = (petastorm.SingleIndexSelector("idx", [value]) for value in (3, 99))
        >>> petastorm.make_reader("digits", rowgroup_selector=petastorm.UnionIndexSelector([three, absent])).num_rows
        20
    """

    single_index_selectors: list[Any]

    def get_index_names(self) -> list[str]:
        return [name for selector in self.single_index_selectors for name in selector.get_index_names()]

    def select_row_groups(self, index_dict: Mapping[str, Any]) -> set[int]:
        return {group for each in self.single_index_selectors for group in each.select_row_groups(index_dict)}


class IntersectIndexSelector(UnionIndexSelector):
    """The row groups that all of the selectors pick.

    Args:
        single_index_selectors: The selectors.

    Example:
        >>> from unischema.adapters import petastorm
        >>> both = [petastorm.SingleIndexSelector("idx", [value]) for value in (3, 4)]
        >>> petastorm.make_reader("digits", rowgroup_selector=petastorm.IntersectIndexSelector(both)).num_rows
        20
    """

    def select_row_groups(self, index_dict: Mapping[str, Any]) -> set[int]:
        picked = (each.select_row_groups(index_dict) for each in self.single_index_selectors)
        return super().select_row_groups(index_dict).intersection(*picked)


@dataclass(frozen=True)
class _OnTable:
    selector: Any

    def select_row_groups(self, table: Table) -> list[int]:
        known = {name: (name, False) for name in table.schema.fields} | stored_indexes(table.storage, table.url)
        indexes: dict[str, _ValueIndex | _NotNullIndex] = {}
        for name in dict.fromkeys(self.selector.get_index_names()):
            if name not in known or known[name][0] not in table.schema.fields:
                raise UsageError(f"{table} has no index or field named {name!r}. {suggest(name, known)}")
            field, not_null = known[name]
            indexes[name] = _NotNullIndex(table, field) if not_null else _ValueIndex(table, field)
        return sorted(self.selector.select_row_groups(indexes))


def as_selector(given: Any) -> Any:
    """Adapt a selector from this module or from Petastorm to the interface that `unischema.make_reader` takes."""
    return _OnTable(given) if hasattr(given, "get_index_names") else given
