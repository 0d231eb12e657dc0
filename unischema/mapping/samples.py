"""What a source gives for rows: single samples, or batches of columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.metadata.provenance import UNKNOWN_SOURCE
from unischema.errors import DataError
from unischema.mapping.arrow_values import python_values
from unischema.schema.codecs.base import Encoded
from unischema.schema.columns import rows_of


@dataclass(slots=True)
class Sample:
    """What a source yields for one row: its entries, and where it came from."""

    source: str
    member: str
    """The sample's name within its input, for messages."""
    position: int
    """The sample's position within its input, however the input is divided among tasks."""
    entries: dict[str, Any]
    """File contents as bytes, or values."""
    source_number: int = UNKNOWN_SOURCE
    """Set only for a row that is copied from a dataset which knows where it first came from."""


@dataclass(frozen=True)
class StoredCells:
    """A column that is checked and encoded already for the field that takes it, and is stored as it is."""

    cells: pa.Array

    def __getitem__(self, rows: slice) -> "StoredCells":
        return StoredCells(self.cells[rows])


@dataclass(frozen=True)
class SampleBatch:
    """Samples of one input, as a column for each entry. A null is a missing entry."""

    source: str
    positions: NDArray[np.int64]
    """As `Sample.position`, for each row."""
    columns: Mapping[str, pa.Array | NDArray[Any] | StoredCells]
    """NumPy holds arrays of one shape, which Arrow would have to copy, and Python objects."""
    source_numbers: NDArray[np.int64] | None = None
    """As `Sample.source_number`, for each row."""
    member: Callable[[int], str] = "row {}".format
    """Gives `Sample.member` for a position."""

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: slice) -> "SampleBatch":
        numbers = None if self.source_numbers is None else self.source_numbers[rows]
        sliced = {name: column[rows] for name, column in self.columns.items()}
        return SampleBatch(self.source, self.positions[rows], sliced, numbers, self.member)

    def samples(self, convert: Callable[[pa.Array], Iterable[Any]] = python_values) -> Iterator[Sample]:
        """A sample for each row. `convert` gives the values of an Arrow column."""

        def values(column: pa.Array | NDArray[Any] | StoredCells) -> Iterable[Any]:
            if isinstance(column, StoredCells):
                return map(Encoded, column.cells.to_pylist())
            return rows_of(column) if isinstance(column, np.ndarray) else convert(column)

        numbers = [UNKNOWN_SOURCE] * len(self) if self.source_numbers is None else self.source_numbers.tolist()
        for position, number, *row in zip(
            self.positions.tolist(), numbers, *map(values, self.columns.values()), strict=True
        ):
            yield Sample(
                self.source, self.member(position), position, dict(zip(self.columns, row, strict=True)), number
            )

    def with_rejects(self, reasons: Mapping[int, str]) -> Iterator["SampleBatch | DataError"]:
        """This batch in pieces, with a reject in place of each row that `reasons` has."""
        start = 0
        for row in [*sorted(reasons), len(self)]:
            if row > start:
                yield self[start:row]
            if row in reasons:
                yield DataError(reasons[row], source=self.source, member=self.member(int(self.positions[row])))
            start = row + 1
