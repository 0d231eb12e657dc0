"""Where each row came from: a source number, which the ledger turns into the input's URL."""

from __future__ import annotations

import functools
import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

UNKNOWN_SOURCE = 0
"""The number for rows that were first written in format 1, which didn't record each row's input."""


def first_source_number(job_id: str) -> int:
    """A job numbers its inputs upwards from here.

    The numbers come from the job's id and not from a counter, so they stay valid when another writer commits first,
    and when rows are copied to another dataset.
    """
    return (int(job_id, 16) >> 2) + 1


@dataclass(frozen=True)
class RowSources:
    """The source numbers of consecutive rows, as runs of equal numbers."""

    numbers: NDArray[np.int64]
    lengths: NDArray[np.int64]

    @classmethod
    def of(cls, by_row: NDArray[np.int64]) -> RowSources:
        return cls.joined([cls(by_row, np.ones(len(by_row), np.int64))])

    @classmethod
    def repeated(cls, number: int, rows: int) -> RowSources:
        return cls(np.array([number], np.int64), np.array([rows], np.int64))

    @classmethod
    def joined(cls, pieces: list[RowSources]) -> RowSources:
        numbers = np.concatenate([each.numbers for each in pieces])
        lengths = np.concatenate([each.lengths for each in pieces])
        starts = np.flatnonzero(np.diff(numbers, prepend=-1))
        return cls(numbers[starts], np.add.reduceat(lengths, starts) if len(starts) else lengths)

    def slice(self, start: int, stop: int) -> RowSources:
        lengths = np.diff(np.clip(np.cumsum(self.lengths), start, stop), prepend=start)
        return RowSources(self.numbers[lengths > 0], lengths[lengths > 0].astype(np.int64))

    def by_row(self) -> NDArray[np.int64]:
        return np.repeat(self.numbers, self.lengths)

    def at(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.numbers[np.searchsorted(self._ends, rows, "right")]

    @functools.cached_property
    def _ends(self) -> NDArray[np.int64]:
        return np.cumsum(self.lengths)

    @property
    def rows(self) -> int:
        return int(self.lengths.sum())

    def to_bytes(self) -> bytes:
        # Neighbouring numbers are close, so their differences compress well.
        return zlib.compress(np.stack([np.diff(self.numbers, prepend=0), self.lengths]).astype("<i8").tobytes())

    @classmethod
    def from_bytes(cls, data: bytes, rows: int) -> RowSources:
        inflated = zlib.decompressobj().decompress(data, 16 * rows)
        differences, lengths = np.frombuffer(inflated, "<i8").reshape(2, -1)
        if lengths.sum() != rows or lengths.min() < 1:
            raise ValueError(f"its source numbers aren't those of {rows:,} rows")
        return cls(np.cumsum(differences), lengths)
