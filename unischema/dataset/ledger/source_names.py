"""From source numbers to the inputs' names, in little memory: a ledger may have millions of records."""

import array
import functools
import itertools
import json
import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from unischema.dataset.ledger.pieces import NUMBER_SHIFT, Piece
from unischema.dataset.ledger.reading import Ledger, may_have_number
from unischema.dataset.ledger.records import SourceRecord
from unischema.dataset.metadata.provenance import UNKNOWN_SOURCE
from unischema.dataset.recent import Recent

_KEPT_BYTES = 512 << 20
"""That is enough for about 20 million names."""
_PAGE_NAMES = 64
"""Neighbouring names share most of their text, so this many are compressed together."""


class SourceNames:
    """Thread-safe and picklable. Each piece of the ledger is read when a lookup first needs that piece."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._read: Recent[_NamesInPiece] = Recent(_KEPT_BYTES)

    def of(self, numbers: NDArray[np.int64]) -> list[str | None]:
        """The name for each number, or None where the ledger has none. An input that has moved has its new name."""
        wanted, found = np.unique(numbers), dict[int, str]()
        prefixes = set((wanted >> NUMBER_SHIFT).tolist())
        for piece in (piece for piece in self._ledger.pieces if may_have_number(piece, prefixes)):
            found |= self._read.get(piece.block, functools.partial(self._load, piece)).of(wanted)
        return list(map(found.get, numbers.tolist()))

    def _load(self, piece: Piece) -> tuple["_NamesInPiece", int]:
        names = _NamesInPiece(Ledger(self._ledger.folder, [piece]))
        return names, names.size


class _NamesInPiece:
    def __init__(self, records: Iterable[SourceRecord]) -> None:
        named = (record for record in records if not record.released and record.number != UNKNOWN_SOURCE)
        numbers = array.array("q")
        self._pages: list[bytes] = []
        while page := list(itertools.islice(named, _PAGE_NAMES)):
            numbers.extend(record.number for record in page)
            self._pages.append(zlib.compress(json.dumps([record.id for record in page]).encode(), 1))
        self._numbers, from_the_end = np.unique(np.array(numbers, np.int64)[::-1], return_index=True)
        self._places = len(numbers) - 1 - from_the_end
        self.size = sum(map(len, self._pages)) + 2 * self._numbers.nbytes

    def of(self, wanted: NDArray[np.int64]) -> dict[int, str]:
        at = np.searchsorted(self._numbers, wanted)
        at, wanted = at[at < len(self._numbers)], wanted[at < len(self._numbers)]
        at = at[self._numbers[at] == wanted]
        places = sorted(zip(self._places[at].tolist(), self._numbers[at].tolist(), strict=True))
        found: dict[int, str] = {}
        for page, in_page in itertools.groupby(places, lambda each: each[0] // _PAGE_NAMES):
            names = json.loads(zlib.decompress(self._pages[page]))
            found |= {number: names[place % _PAGE_NAMES] for place, number in in_page}
        return found
