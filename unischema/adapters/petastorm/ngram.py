"""Petastorm's `NGram`."""

from __future__ import annotations

import datetime
import numbers
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from unischema import read
from unischema import schema as core
from unischema.adapters.petastorm.schema import Unischema, match_unischema_fields
from unischema.errors import SchemaError, UsageError


class NGram(read.NGram):
    """A `unischema.NGram` with Petastorm's methods. An offset that it skips comes as an empty named tuple.

    A reader replaces the NGram's patterns with the fields that they match. NGrams with equal fields are equal.

    Args:
        fields: For each offset, a list of fields or patterns.
        delta_threshold: The largest step in `timestamp_field` within a run.
        timestamp_field: The field, or a pattern for it, that each row group is sorted by.
        timestamp_overlap: Whether runs may share rows.

    Raises:
        UsageError: An argument is of the wrong type.

    Example:
        >>> from unischema.adapters.petastorm import NGram, make_reader
        >>> ngram = NGram({0: ["i.x"], 2: ["idx"]}, delta_threshold=1, timestamp_field="idx")
        >>> with make_reader("digits", ngram, shuffle_row_groups=False) as reader:
        ...     {offset: list(map(int, row)) for offset, row in next(reader).items()}
        {0: [0], 1: [], 2: [2]}
        >>> ngram.get_field_names_at_timestep(0)
        ['idx']
    """

    def __init__(
        self,
        fields: Mapping[int, Iterable[Any]],
        delta_threshold: Any,
        timestamp_field: Any,
        timestamp_overlap: bool = True,
    ) -> None:
        super().__init__(fields, delta_threshold, timestamp_field, timestamp_overlap)
        if not all(isinstance(each, list) and all(map(_is_field, each)) for each in fields.values()):
            raise UsageError(
                f"An NGram's fields must map offsets to lists of fields or patterns, not {reprlib.repr(fields)}."
            )
        if not isinstance(delta_threshold, numbers.Number | datetime.timedelta | np.timedelta64):
            raise UsageError(f"delta_threshold must be a number or a timedelta, not {reprlib.repr(delta_threshold)}.")
        if not _is_field(timestamp_field):
            raise UsageError(f"timestamp_field must be a field or a pattern, not {reprlib.repr(timestamp_field)}.")

    @property
    def _timestamp_field(self) -> Any:
        """Petastorm has no public name for the timestamp field, so its programs use this private one."""
        return self.timestamp_field

    def by_offset(self, schema: core.Unischema) -> dict[int, tuple[str, ...]]:
        named = super().by_offset(schema)
        return {offset: named.get(offset, ()) for offset in range(min(named), max(named) + 1)}

    def convert_fields(self, unischema: Any, field_list: Iterable[Any]) -> list[Any]:
        """The field objects of a list, and then the schema's fields that its patterns match."""
        listed = list(field_list)
        matched = match_unischema_fields(unischema, [each for each in listed if isinstance(each, str)])
        return list({each.name: each for each in (*listed, *matched) if not isinstance(each, str)}.values())

    def resolve_regex_field_names(self, schema: Any) -> None:
        """Replace each pattern with the schema's fields that it matches."""
        timestamps = self.convert_fields(schema, [self.timestamp_field])
        if len(timestamps) != 1:
            raise SchemaError(f"timestamp_field must match one field, but {self.timestamp_field!r} has {timestamps}.")
        self.fields = {offset: self.convert_fields(schema, listed) for offset, listed in self.fields.items()}
        self.timestamp_field = timestamps[0]

    def get_field_names_at_timestep(self, timestep: int) -> list[str]:
        """The names of the fields at an offset."""
        return [each if isinstance(each, str) else each.name for each in self.fields.get(timestep, ())]

    def get_field_names_at_all_timesteps(self) -> list[Any]:
        """The fields of all offsets, each once. As in Petastorm, they are field objects."""
        return list(dict.fromkeys(each for listed in self.fields.values() for each in listed))

    def get_schema_at_timestep(self, schema: Any, timestep: int) -> Unischema:
        """The part of a schema that is read at an offset."""
        return Unischema("step", match_unischema_fields(schema, self.get_field_names_at_timestep(timestep)))

    def make_namedtuple(self, schema: Any, ngram_as_dicts: Mapping[int, Mapping[str, Any]]) -> dict[int, Any]:
        """An item as a reader gives it, from a dict of values for each offset."""
        return {
            at: self.get_schema_at_timestep(schema, at).make_namedtuple(**row) for at, row in ngram_as_dicts.items()
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, read.NGram) and _field_sets(self) == _field_sets(other)

    def __hash__(self) -> int:
        return hash(tuple(self.fields))


def _is_field(given: Any) -> bool:
    return isinstance(given, str) or hasattr(given, "numpy_dtype")


def _field_sets(ngram: read.NGram) -> dict[int, set[Any]]:
    return {offset: set(listed) for offset, listed in ngram.fields.items()}


def as_ngram(given: Any) -> NGram | None:
    """Convert any library's NGram to this class. Returns None for anything that isn't an NGram."""
    other = read.NGram.of(given)
    if other is None or isinstance(other, NGram):
        return other
    return NGram(other.fields, other.delta_threshold, other.timestamp_field, other.timestamp_overlap)
