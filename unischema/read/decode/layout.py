"""The form of a reader's items."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from unischema.read.decode.batches import as_rows, for_user
from unischema.read.passes import Chunk
from unischema.schema import Unischema, UnischemaField
from unischema.schema.rows import row_type


@dataclass(frozen=True)
class OutputLayout:
    schema: Unischema
    by_offset: Mapping[int, tuple[str, ...]] | None = None
    """For an NGram, the fields at each offset."""

    @functools.cached_property
    def fields(self) -> tuple[UnischemaField, ...]:
        if self.by_offset is None:
            return tuple(self.schema.fields.values())
        return tuple(self.schema.fields[name] for names in self.by_offset.values() for name in names)

    @functools.cached_property
    def column_names(self) -> list[str]:
        """A name for each of `fields`, which tells apart the offsets of an NGram."""
        if self.by_offset is None:
            return list(self.schema.fields)
        return [f"{offset}/{name}" for offset, names in self.by_offset.items() for name in names]

    @property
    def assemble(self) -> Callable[[Iterable[Any]], Any]:
        """Makes an item from one value for each of `fields`."""
        if self.by_offset is None:
            return functools.partial(tuple.__new__, row_type(tuple(self.schema.fields)))
        return self._assemble_run

    def _assemble_run(self, values: Iterable[Any]) -> dict[int, Any]:
        rest = iter(values)
        return {at: row_type(names)(*(next(rest) for _ in names)) for at, names in (self.by_offset or {}).items()}

    def values(self, item: Any) -> list[Any]:
        """Undo `assemble`."""
        return list(item) if self.by_offset is None else [value for row in item.values() for value in row]

    def split(self, chunk: Chunk, size: int | None) -> list[Any]:
        """A chunk's items: batches of `size` rows, or single rows."""
        if size is None:
            columns = [as_rows(column) for column in chunk.columns]
        elif chunk.items == 1:
            return [self.assemble(map(for_user, chunk.columns))]
        else:
            arrays = map(for_user, chunk.columns)
            columns = [[array[at : at + size] for at in range(0, chunk.rows, size)] for array in arrays]
        return list(map(self.assemble, zip(*columns, strict=True)))
