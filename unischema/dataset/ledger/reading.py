"""Searching a ledger. A search reads only the pieces that can hold an answer, and holds only a few at a time."""

from __future__ import annotations

import bisect
import functools
import gzip
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from unischema.dataset.folder import DatasetFolder
from unischema.dataset.ledger import pieces as stored
from unischema.dataset.ledger.pieces import NUMBER_SHIFT, PIECE_RECORDS, PIECES_SUFFIX, NewPiece, Piece
from unischema.dataset.ledger.records import HIDDEN, SourceRecord, sort_key
from unischema.dataset.metadata.blocks import Block, Log, encode_lines, read_lines
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.sharing import NewIndexFile, merge_start
from unischema.schema import columns
from unischema.text.decoding import composed
from unischema.threads import map_ahead

Mask = NDArray[np.bool_]
Test = Callable[[pa.Table, Piece], Mask]

_THREADS = 4
_STEM = r"(?:^|[/\\])(?P<stem>[^/\\. ]*)[^/\\]*$"


@dataclass(frozen=True)
class Ledger:
    """The records of a dataset's inputs, oldest first. A later record of an input replaces an earlier one.

    Each search returns a narrower `Ledger`, and reads nothing until that is iterated over.
    """

    folder: DatasetFolder
    pieces: Sequence[Piece] = ()
    tests: tuple[Test, ...] = ()

    @classmethod
    def of(cls, folder: DatasetFolder, manifest: Manifest | None) -> Ledger:
        return cls(folder, pieces_in(folder, manifest.ledger if manifest else ()))

    @classmethod
    def of_versions(cls, folder: DatasetFolder, versions: Iterable[Manifest]) -> Ledger:
        """Every piece that any of the versions has, except those that a purge has blanked."""
        blocks = dict.fromkeys(block for version in versions for block in version.ledger)
        listed = dict.fromkeys(p for block in blocks if not is_blank(folder, block) for p in pieces_in(folder, [block]))
        return cls(folder, [piece for piece in listed if not is_blank(folder, piece.block)])

    @property
    def size(self) -> int:
        """The number of records, not counting the pieces of formats 1 and 2."""
        return sum(piece.records for piece in self.pieces)

    @property
    def has_ranges(self) -> bool:
        return all(piece.keys for piece in self.pieces)

    def __iter__(self) -> Iterator[SourceRecord]:
        return (record for table in self._tables() for record in stored.records_in(table))

    def ids(self) -> Iterator[str]:
        return (name for table in self._tables() for name in stored.names_in(table["id"]))

    def _tables(self) -> Iterator[pa.Table]:
        def passing(piece: Piece) -> pa.Table:
            table = self.table(piece)
            masks = [test(table, piece) for test in self.tests]
            return table.filter(columns.from_numpy(np.logical_and.reduce(masks))) if masks else table

        is_few = len(self.pieces) <= _THREADS
        return filter(len, map(passing, self.pieces) if is_few else map_ahead(passing, self.pieces, _THREADS, _THREADS))

    def table(self, piece: Piece) -> pa.Table:
        parse = _from_parquet if piece.keys else _from_json_lines
        return self.folder.parse_blocks([piece.block], [parse])[0]

    def keys(self, piece: Piece) -> NDArray[np.uint64]:
        if piece.keys is None:
            return stored.content_keys(list(stored.records_in(self.table(piece))))
        return np.frombuffer(self.folder.read_blocks([piece.keys])[0], "<u8")

    def where(self, test: Test, may_hold: Callable[[Piece], object] = lambda _: True) -> Ledger:
        return replace(self, pieces=list(filter(may_hold, self.pieces)), tests=(*self.tests, test))

    def between(self, start: str, stop: str | None) -> Ledger:
        """The records whose names have a `sort_key` of at least `start` and less than `stop`."""
        pieces = [piece for piece in self.pieces if piece.last >= start and (stop is None or piece.first < stop)]
        return replace(self, pieces=pieces, tests=(*self.tests, functools.partial(_lies_between, start, stop)))

    def starting_with(self, starts: Collection[str]) -> Ledger:
        return self.named((), starts)

    def named(self, names: Collection[str], starts: Collection[str] = ()) -> Ledger:
        """The records that have one of the `names`, or whose names begin with one of the `starts`."""
        import pyarrow.compute as pc

        keys, wanted = sorted(map(sort_key, names)), stored.name_column(list(names))
        wants_hidden = any(name.startswith(HIDDEN) or not name for name in (*names, *starts))
        # Every name that begins with `start` has a sort key that begins with the folder of `start`.
        folders = sorted({start.rpartition("/")[0] for start in starts if not start.startswith(HIDDEN)})
        if len(starts) > _THREADS * 64:  # testing every prefix costs more than returning extra records
            starts = folders

        def may_hold(piece: Piece) -> bool:
            has_name = bisect.bisect_left(keys, piece.first) < bisect.bisect_right(keys, piece.last)
            has_start = any(_may_begin_with(piece, start) for start in starts if not start.startswith(HIDDEN))
            return has_name or has_start or (wants_hidden and piece.has_hidden)

        def test(table: pa.Table, _: Piece) -> Mask:
            ids = columns.one_chunk(table["id"])
            found = [pc.is_in(ids, value_set=wanted)]
            found += [pc.starts_with(ids, start.encode(errors="surrogatepass")) for start in starts]
            return np.asarray(np.logical_or.reduce(list(map(columns.to_numpy, found))))

        return self.where(test, may_hold)

    def hidden(self) -> Ledger:
        return self.starting_with([HIDDEN])

    def numbered(self, numbers: Collection[int]) -> Ledger:
        wanted = np.fromiter(numbers, np.int64)
        prefixes = set((wanted >> NUMBER_SHIFT).tolist())
        return self.where(
            lambda table, _: np.isin(stored.numbers_in(table), wanted), lambda piece: may_have_number(piece, prefixes)
        )

    def with_keys(self, keys: Collection[int]) -> Ledger:
        """The records whose `content_key` is one of these. Only the pieces that have one are read."""
        wanted = np.unique(np.fromiter(keys, np.uint64))

        def matches(piece: Piece) -> Mask:
            return are_among(self.keys(piece), wanted)

        hits = map_ahead(lambda piece: matches(piece).any(), self.pieces, _THREADS, _THREADS) if len(wanted) else ()
        holding = {piece for piece, hit in zip(self.pieces, hits, strict=False) if hit}
        return self.where(lambda _, piece: matches(piece), holding.__contains__)

    def keys_among(self, ascending: NDArray[np.uint64]) -> Iterator[NDArray[np.uint64]]:
        """For each piece, those of its content keys that are among these."""
        return (keys[are_among(keys, ascending)] for keys in map_ahead(self.keys, self.pieces, _THREADS, _THREADS))

    def unkeyed(self) -> Ledger:
        return self.where(lambda table, piece: stored.is_unkeyed(table, self.keys(piece)), lambda p: p.has_unkeyed)

    def with_file_names_like(self, names: Collection[str]) -> Ledger:
        """The records whose names end in one of these paths, with or without extensions, and perhaps others."""
        import pyarrow.compute as pc

        def stems(column: pa.Array) -> pa.Array:
            return pc.extract_regex(column, _STEM).field("stem")

        wanted = stems(stored.name_column(list(map(composed, names))))

        def test(table: pa.Table, _: Piece) -> Mask:
            own = stems(columns.one_chunk(table["id"]))
            is_alike: Mask = columns.to_numpy(pc.is_in(own, value_set=wanted))
            return is_alike | columns.matches(own, r"[^\x00-\x7f]")

        return self.where(test, lambda _: names)


def pieces_in(folder: DatasetFolder, log: Iterable[Block]) -> list[Piece]:
    """A manifest of format 3 names the directory of its pieces. An earlier one names the pieces themselves."""
    pieces: list[Piece] = []
    for block in log:
        is_directory = block.file.endswith(PIECES_SUFFIX)
        pieces += map(Piece.from_json, read_lines(folder.read_blocks, [block])) if is_directory else [Piece(block)]
    return pieces


def extend_ledger(log: Log, more: Sequence[Piece | NewPiece], file: NewIndexFile) -> Log:
    """The next version's ledger. Small pieces are merged as they pile up, and those of earlier formats converted."""
    pieces: list[Piece | NewPiece] = []
    for piece in (*pieces_in(file.folder, log), *more):
        pieces += [piece] if piece.keys else stored.new_pieces(Ledger(file.folder, [piece]))  # type: ignore[list-item]
    start = merge_start([piece.records for piece in pieces], PIECE_RECORDS)
    if start < len(pieces) - 1:
        ledger = Ledger(file.folder)
        tables = (ledger.table(p) if isinstance(p, Piece) else _from_parquet(p.content) for p in pieces[start:])
        pieces[start:] = stored.new_pieces(record for table in tables for record in stored.records_in(table))
    listed = [piece if isinstance(piece, Piece) else piece.stored_in(file) for piece in pieces]
    return (file.add(encode_lines(piece.to_json() for piece in listed)),)


def may_have_number(piece: Piece, prefixes: set[int]) -> bool:
    return bool(prefixes) and (piece.number_prefixes is None or not prefixes.isdisjoint(piece.number_prefixes))


def are_among(values: NDArray[Any], ascending: NDArray[Any]) -> Mask:
    if not len(ascending):
        return np.zeros(len(values), np.bool_)
    return np.asarray(ascending.take(np.searchsorted(ascending, values), mode="clip") == values)


def is_blank(folder: DatasetFolder, block: Block) -> bool:
    """Whether a purge has overwritten the block with zeros. A valid ledger block never begins with zeros."""
    return not any(folder.storage.read(folder.index_url(block.file), block.offset, block.offset + 4))


def _lies_between(start: str, stop: str | None, table: pa.Table, piece: Piece) -> Mask:
    if start <= piece.first and (stop is None or piece.last < stop) and not piece.has_hidden:
        return np.ones(len(table), np.bool_)
    keys = map(sort_key, stored.names_in(table["id"]))
    return np.fromiter((start <= key and (stop is None or key < stop) for key in keys), np.bool_, len(table))


def _may_begin_with(piece: Piece, start: str) -> bool:
    """Whether the piece's range of sort keys can hold a name that begins with `start`."""
    ranges = (sort_key(start), start) if start.isascii() else (start.rpartition("/")[0],)
    return any(piece.last >= least and piece.first[: len(least)] <= least for least in ranges)


def _from_parquet(content: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)


def _from_json_lines(content: bytes) -> pa.Table:
    lines = list(map(json.loads, gzip.decompress(content).splitlines()))
    most = len(SourceRecord._fields)
    records = [SourceRecord(*line[:3], stored.files_from_json(line[3]), *line[4:most]) for line in lines]  # type: ignore[call-arg]
    return stored.as_table(records or [SourceRecord.release("")]).slice(0, len(records))
