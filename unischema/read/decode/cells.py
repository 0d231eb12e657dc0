"""What a decoder takes: picked rows, with their cells still as they are stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.read.decode import batches
from unischema.schema import columns
from unischema.schema.ragged import Batch


@dataclass(slots=True)
class LooseCells:
    """Cells of a binary column, as views of their row groups. They are copied only if an Arrow array is needed."""

    views: list[memoryview]
    sizes: NDArray[np.int64]
    nulls: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.views)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_array, (as_array(self),)

    def take(self, rows: NDArray[np.int64]) -> LooseCells:
        return LooseCells([self.views[row] for row in rows.tolist()], self.sizes[rows], self.nulls[rows])


Cells: TypeAlias = pa.Array | LooseCells


@dataclass(frozen=True, slots=True)
class SideIndexOf:
    """Asks for the side indexes of a field's cells, which are fetched, cached and picked along with the cells."""

    field: str
    at_any_cost: bool = False
    """Whether decoding without the side indexes takes longer than any request to a store."""


Column: TypeAlias = str | SideIndexOf


def as_array(cells: Cells) -> pa.Array:
    if not isinstance(cells, LooseCells):
        return cells
    data = b"".join(cells.views)
    large = len(data) >= 1 << 31
    offsets = np.zeros(len(cells.views) + 1, np.int64 if large else np.int32)
    np.cumsum(cells.sizes, out=offsets[1:])
    validity = pa.py_buffer(np.packbits(~cells.nulls, bitorder="little")) if cells.nulls.any() else None
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary() if large else pa.binary(), len(cells.views), buffers)


def as_loose(cells: Cells) -> LooseCells:
    if isinstance(cells, LooseCells):
        return cells
    views = [cell or memoryview(b"") for cell in columns.binary_cells(cells)]
    return LooseCells(views, np.fromiter(map(len, views), np.int64, len(views)), columns.null_mask(cells))


def concatenate_cells(parts: Sequence[pa.Array]) -> pa.Array:
    """Concatenate cells, with 64-bit offsets if they need those."""
    if len(parts) == 1:
        return parts[0]
    if sum(part.nbytes for part in parts) >= 1 << 31:
        parts = [part.cast(_large(part.type)) for part in parts]
    return pa.concat_arrays(parts)


def _large(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind):
        return pa.large_list(_large(kind.value_type))
    return {pa.binary(): pa.large_binary(), pa.string(): pa.large_string()}.get(kind, kind)


@dataclass(slots=True)
class Rows:
    """Rows on their way to a decoder, and through its steps."""

    row_ids: NDArray[np.int64]
    decoded: dict[str, Batch]
    encoded: dict[Column, Cells]
    draws: NDArray[np.int64] | None = None
    """Where a row can come twice in an epoch: a number for each draw, so that each gets its own random crop."""

    @staticmethod
    def joined(parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        return Rows(
            np.concatenate([part.row_ids for part in parts]),
            {name: batches.concatenate([part.decoded[name] for part in parts]) for name in parts[0].decoded},
            {name: _joined([part.encoded[name] for part in parts]) for name in parts[0].encoded},
        )

    def side_indexes(self, field: str) -> list[memoryview] | None:
        """The side indexes of a field's cells, if they were fetched."""
        found = self.encoded.get(SideIndexOf(field), self.encoded.get(SideIndexOf(field, at_any_cost=True)))
        return None if found is None else as_loose(found).views

    def take(self, rows: NDArray[np.int64]) -> Rows:
        return Rows(
            self.row_ids[rows],
            {name: batches.take(values, rows) for name, values in self.decoded.items()},
            {
                n: c.take(rows if isinstance(c, LooseCells) else columns.from_numpy(rows))
                for n, c in self.encoded.items()
            },
        )


def _joined(parts: Sequence[Cells]) -> Cells:
    if all(isinstance(part, LooseCells) for part in parts):
        sizes, nulls = np.concatenate([part.sizes for part in parts]), np.concatenate([part.nulls for part in parts])
        return LooseCells([view for part in parts for view in part.views], sizes, nulls)
    return concatenate_cells([as_array(part) for part in parts])
