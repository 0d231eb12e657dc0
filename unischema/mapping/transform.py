"""The user's own step between a source and `fields`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from unischema.errors import DataError, UsageError
from unischema.mapping.samples import Sample
from unischema.mapping.user_code import resolve_function, rows_from

_ROW_STRIDE = 0x4F1BBCDCBFA53E0B
"""Spaces out the positions of the rows that one sample gives, so that a shuffle separates those rows."""


class Transform:
    def __init__(self, given: str | Callable[[dict[str, Any]], Any], is_kept: Callable[[str], bool] | None) -> None:
        """With `is_kept`, an entry that the transform adds must be one that a field takes."""
        self._function, self._name = resolve_function(given, "source.transform")
        self._is_kept = is_kept

    def __call__(self, sample: Sample) -> Iterator[Sample | DataError]:
        """Each row that the sample gives. A DataError stands for a row that is rejected."""
        for number, row in enumerate(self._rows(sample)):
            if isinstance(row, DataError):
                yield row.at(source=sample.source, member=sample.member)
            else:
                position = (sample.position + number * _ROW_STRIDE) % (1 << 63)
                yield Sample(sample.source, sample.member, position, dict(row), sample.source_number)

    def _rows(self, sample: Sample) -> Iterator[Mapping[str, Any] | DataError]:
        def where() -> str:
            return f"{sample.source}, member {sample.member!r}: the transform {self._name}"

        try:
            for entries in rows_from(self._function, dict(sample.entries), where):
                if self._is_kept and not isinstance(entries, DataError):
                    added = [name for name in entries if name not in sample.entries and not self._is_kept(name)]
                    if added:
                        raise UsageError(
                            f"{where()} adds the entry {added[0]!r}, which the source's own schema has no field for. "
                            "Declare a `schema` with it (`unischema init` prints the source's), or don't return it."
                        )
                yield entries
        except DataError as error:
            yield error
