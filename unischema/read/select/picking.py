"""The rows that filters, `--where` and `--row` name."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.table import Table, by_range
from unischema.errors import UsageError
from unischema.read.fetch.cache import fetch_threads
from unischema.read.fetch.held import take_rows
from unischema.read.options import SelectOptions
from unischema.read.select.conditions import parse_condition
from unischema.read.select.selection import Selection

_ROWS_AT_ONCE = 1 << 22


def pick_rows(table: Table, where: str | None, numbers: Sequence[int]) -> NDArray[np.int64] | None:
    """Those of `numbers`, or else of all rows, that meet the condition. None if neither is given."""
    for number in numbers:
        if not -table.num_rows <= number < table.num_rows:
            raise UsageError(f"There is no row {number}: {table} has {table.num_rows:,} rows, numbered from 0.")
    named = np.array([number % table.num_rows for number in numbers], np.int64)
    if where is None:
        return named if len(named) else None
    meeting = rows_meeting(table, where)
    return named[np.isin(named, meeting)] if len(named) else meeting


def rows_meeting(table: Table, filters: Any) -> NDArray[np.int64]:
    """`filters` are as a reader takes them, or a condition in words."""
    options = SelectOptions(parse_condition(filters) if isinstance(filters, str) else filters)
    return Selection(table, options, None, fetch_threads(table)).row_numbers(table)


def stored_columns(
    table: Table, names: Sequence[str], rows: NDArray[np.int64] | range
) -> Iterator[tuple[int, NDArray[np.int64], dict[str, pa.Array]]]:
    """For each row group that has any of some ascending rows: its number, those rows, and their stored columns."""
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        for group, own in by_range(table.group_starts, np.asarray(rows[first : first + _ROWS_AT_ONCE], np.int64)):
            cells = table.read(group, names) if names else {}
            if len(own) < table.group_rows[group]:
                cells = {name: take_rows(column, own) for name, column in cells.items()}
            yield group, own + table.group_starts[group], cells
