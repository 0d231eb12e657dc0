"""Reads the side indexes that codecs store for their cells, in a part's row index.

A side index only saves time, and its codec checks it against its cell before using it. So one that can't be had is
simply left empty.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.folder import DatasetFolder
from unischema.dataset.metadata.parts import Part, SideIndex
from unischema.dataset.recent import Recent
from unischema.errors import CorruptDatasetError, NotFoundError
from unischema.schema import columns

_KEPT_BYTES = 32 << 20
_FREE_GAP = 16 << 10
"""Ranges this close are fetched as one."""
_LEAST_REMOTE_REQUEST = 16 << 10
"""A request to a store costs more time than smaller side indexes would save."""


class SideIndexReader:
    """Thread-safe and picklable."""

    def __init__(self, folder: DatasetFolder, parts: Sequence[Part], remote: bool) -> None:
        self._folder, self._parts = folder, parts
        self._least_request = _LEAST_REMOTE_REQUEST if remote else 1
        self._bounds: Recent[NDArray[np.uint32] | None] = Recent(_KEPT_BYTES)

    def read(self, file: int, name: str, rows: NDArray[np.int64], at_any_cost: bool) -> pa.Array:
        """The side index of each of some ascending rows of a part."""
        part, found = self._parts[file], [b""] * len(rows)
        index = next((each for each in part.side_indexes if each.column == name), None)
        if index and (bounds := self._bounds_of(file, index)) is not None:
            starts, ends = bounds[rows].tolist(), bounds[rows + 1].tolist()
            for run in _runs(starts, ends):
                first = starts[run[0]]
                is_worthwhile = ends[run[-1]] - first >= (1 if at_any_cost else self._least_request)
                data = self._fetch(index, first, ends[run[-1]]) if is_worthwhile else b""
                found[run.start : run.stop] = [data[starts[at] - first : ends[at] - first] for at in run]
        return columns.binary_from_cells(found, pa.binary())

    def _bounds_of(self, file: int, index: SideIndex) -> NDArray[np.uint32] | None:
        return self._bounds.get((file, index.column), lambda: self._load_bounds(index, sum(self._parts[file].rows)))

    def _load_bounds(self, index: SideIndex, rows: int) -> tuple[NDArray[np.uint32] | None, int]:
        def parse(content: bytes) -> NDArray[np.uint32]:
            bounds = np.frombuffer(content, "<u4")
            if len(bounds) != rows + 1 or bounds[-1] != index.points.size or (bounds[1:] < bounds[:-1]).any():
                raise ValueError(f"its side indexes aren't those of {rows:,} rows")
            return bounds

        try:
            return self._folder.parse_blocks([index.bounds], [parse])[0], index.bounds.size
        except CorruptDatasetError as error:
            warnings.warn(
                f"{error} Meanwhile cells are decoded without their side indexes, which is slower.", stacklevel=1
            )
            return None, 0

    def _fetch(self, index: SideIndex, start: int, end: int) -> bytes:
        url, offset = self._folder.index_url(index.points.file), index.points.offset
        try:
            return self._folder.storage.read(url, offset + start, offset + end)
        except NotFoundError:
            return b""


def _runs(starts: list[int], ends: list[int]) -> Iterator[range]:
    firsts = [at for at, start in enumerate(starts) if not at or start - ends[at - 1] > _FREE_GAP]
    return itertools.starmap(range, itertools.pairwise([*firsts, len(starts)]))
