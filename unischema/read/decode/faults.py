"""Errors that carry row numbers, to which the file names are added later."""

from collections.abc import Sequence

import numpy as np

from unischema.dataset.table import Table
from unischema.errors import DataError, UnischemaError

_NAMED_GROUPS = 3


class RowFault(Exception):
    """Never reaches a user: the caller that has the table catches it, and raises `located` instead."""

    def __init__(self, row_ids: Sequence[int], error: UnischemaError) -> None:
        super().__init__(row_ids, error)
        self.row_ids, self.error = row_ids, error

    def located(self, table: Table) -> UnischemaError:
        groups = np.unique(np.searchsorted(table.group_starts, self.row_ids, "right") - 1).tolist()
        where = "; ".join(map(table.describe, groups[:_NAMED_GROUPS]))
        if len(groups) > _NAMED_GROUPS:
            where += f"; and {len(groups) - _NAMED_GROUPS} more row groups"
        if len(self.row_ids) == 1:
            where += f" (row {self.row_ids[0]} of the dataset)"
        if isinstance(self.error, DataError):
            return self.error.at(source=where)
        return type(self.error)(f"{where}: {self.error}")
