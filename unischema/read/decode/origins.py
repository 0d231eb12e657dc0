"""`__row__` and `__source__` in `schema_fields`: two fields that aren't stored, and say where a row is from."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.dataset.table import Table
from unischema.errors import SchemaError
from unischema.read.decode import batches
from unischema.schema import Unischema, UnischemaField

ROW_NUMBER = UnischemaField("row_number", "int64")
SOURCE_URL = UnischemaField("source_url", str)
ORIGIN_FIELDS = {"__row__": ROW_NUMBER, "__source__": SOURCE_URL}
"""These have other names than `__row__` and `__source__`, which a named tuple can't have as fields."""


def asks_for_origin(wanted: Any, stored: Unischema) -> bool:
    """Whether an item of `schema_fields` is one of the two. A field that is stored under such a name comes first."""
    return isinstance(wanted, str) and wanted in ORIGIN_FIELDS and wanted not in stored.fields


@dataclass(frozen=True)
class Origins:
    """Whichever of `__row__` and `__source__` were asked for."""

    asked: tuple[str, ...] = ()

    @classmethod
    def among(cls, wanted: Sequence[Any], table: Table) -> Origins:
        named = {each for each in wanted if asks_for_origin(each, table.schema)}
        return cls(tuple(name for name in ORIGIN_FIELDS if name in named))

    @property
    def fields(self) -> list[UnischemaField]:
        return [ORIGIN_FIELDS[name] for name in self.asked]

    def check_no_clash(self, chosen: Collection[str], table: Table) -> None:
        for name, field in zip(self.asked, self.fields, strict=True):
            if field.name in chosen:
                raise SchemaError(
                    f"{name} comes as {field.name!r}, but {table} has a field of that name. "
                    "Leave one of them out of schema_fields."
                )

    def check_recorded(self, table: Table, groups: NDArray[np.int64]) -> None:
        """Raise now if these row groups don't record the origins that were asked for."""
        if SOURCE_URL in self.fields:
            table.check_sources_recorded(groups)

    def values(self, table: Table, rows: NDArray[np.int64]) -> dict[str, NDArray[Any]]:
        found: dict[str, NDArray[Any]] = {}
        if ROW_NUMBER in self.fields:
            found[ROW_NUMBER.name] = batches.take(rows, np.arange(len(rows)))  # a copy, which a transform may change
        if SOURCE_URL in self.fields:
            found[SOURCE_URL.name] = np.fromiter(table.source_urls(rows), object, len(rows))
        return found
