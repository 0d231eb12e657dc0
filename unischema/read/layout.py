"""The form of a reader's items."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from unischema.schema import Unischema, UnischemaField
from unischema.schema.rows import row_type


@dataclass(frozen=True)
class Layout:
    schema: Unischema
    steps: Mapping[int, tuple[str, ...]] | None = None
    """For an NGram, the fields at each offset."""

    @functools.cached_property
    def fields(self) -> tuple[UnischemaField, ...]:
        if self.steps is None:
            return tuple(self.schema.fields.values())
        return tuple(self.schema.fields[name] for names in self.steps.values() for name in names)

    @property
    def assemble(self) -> Callable[[Iterable[Any]], Any]:
        if self.steps is None:
            return functools.partial(tuple.__new__, row_type(tuple(self.schema.fields)))
        return self._by_offset

    def _by_offset(self, values: Iterable[Any]) -> dict[int, Any]:
        rest = iter(values)
        return {offset: row_type(names)(*(next(rest) for _ in names)) for offset, names in (self.steps or {}).items()}
