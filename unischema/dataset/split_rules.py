"""The rule that `split` stores, by which each later row gets its split too.

A row's split follows from a seeded hash of some of its fields. Hashes alone give the wanted shares only on average, so
the rule also lists the few hashes that were moved to another split to make the shares exact when it was made.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.digests import Digests, cell_digests, combined, splitmix
from unischema.dataset.marks import ADDED_FIELD, Marks
from unischema.schema import columns


@dataclass(frozen=True)
class SplitRule:
    names: Sequence[str] | Sequence[int]
    """Those of the splits, or the numbers of the folds."""
    shares: Sequence[float]
    seed: int
    hashed_fields: Sequence[str]
    """Rows that are equal in these are always in the same split."""
    moved: Sequence[Sequence[int]] = field(default_factory=list)
    """Pairs of a hash and the position of its split in `names`, in the order of the hashes."""

    def to_text(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    def hashes(self, digests: Mapping[str, Digests]) -> Digests:
        own = combined(digests[name] for name in self.hashed_fields)
        return splitmix(own, np.full(len(own), self.seed, np.int64))

    def at(self, places: NDArray[np.float64]) -> NDArray[np.int64]:
        """For places from 0 to 1, the positions of the splits whose shares cover them."""
        return np.searchsorted(np.cumsum(self.shares)[:-1], places, "right")

    def positions(self, hashes: Digests) -> NDArray[np.int64]:
        found = self.at(hashes / 2.0**64)
        if self.moved:
            known, positions = np.array(self.moved, np.uint64).T
            at = np.minimum(np.searchsorted(known, hashes), len(known) - 1)
            found = np.where(known[at] == hashes, positions[at].astype(np.int64), found)
        return found

    def column(self, positions: NDArray[np.int64]) -> pa.Array:
        if isinstance(self.names[0], int):
            return columns.from_numpy(positions.astype(np.int64))
        return columns.text_column(list(map(str, self.names))).take(columns.from_numpy(positions))

    def assign(self, rows: pa.RecordBatch) -> pa.Array:
        return self.column(self.positions(self.hashes({n: cell_digests(rows[n]) for n in self.hashed_fields})))


def split_rules(marks: Marks, fields: Sequence[str] | Mapping[str, object]) -> dict[str, SplitRule]:
    """By field, for those of some fields that `split` has added."""
    latest = {mark.subject: mark for mark in marks.of_kind(ADDED_FIELD) if mark.subject in fields}
    return {name: SplitRule(**json.loads(mark.rule)) for name, mark in latest.items() if mark.rule}
