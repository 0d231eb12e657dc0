"""The pieces of a ledger. Each is a Parquet table of records, and the ledger's directory tells what each one holds."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from unischema.dataset.ledger.records import HIDDEN, FileRecord, SourceRecord, content_key, sort_key
from unischema.dataset.metadata.blocks import Block, from_known_keys
from unischema.dataset.sharing import NewIndexFile
from unischema.schema import columns

PIECE_RECORDS = 1 << 14
PIECES_SUFFIX = "pieces"
NUMBER_SHIFT = 38
"""Source numbers count up from a random start, so a piece has few distinct values of `number >> NUMBER_SHIFT`."""

_MOST_NUMBER_PREFIXES = 128
_NO_FILE = FileRecord("", 0, None, None, [])
_REPETITIVE = ["state", "folder_class", "options"]


@dataclass(frozen=True)
class Piece:
    block: Block
    keys: Block | None = None
    """The `content_key` of each record. None in formats 1 and 2, whose pieces are JSON Lines with no directory."""
    records: int = 0
    first: str = ""
    last: str = "\U0010ffff"
    """The least and the greatest `sort_key` of the names that aren't hidden."""
    number_prefixes: Sequence[int] | None = None
    """None if there are too many to list."""
    has_hidden: bool = True
    has_unkeyed: bool = True
    """Whether some record has no content key, as those of shards don't."""

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Piece":
        blocks = {name: from_known_keys(Block, stored[name]) for name in ("block", "keys")}
        prefixes = stored["number_prefixes"]
        return from_known_keys(cls, {**stored, **blocks, "number_prefixes": prefixes and tuple(prefixes)})


@dataclass(frozen=True)
class NewPiece:
    """A piece that isn't stored yet."""

    content: bytes
    keys: bytes
    summary: Mapping[str, Any]

    @property
    def records(self) -> int:
        return int(self.summary["records"])

    def stored_in(self, file: NewIndexFile) -> Piece:
        return Piece(file.add(self.content), file.add(self.keys), **self.summary)


def new_pieces(records: Iterable[SourceRecord]) -> list[NewPiece]:
    rest = iter(records)
    return list(map(_new_piece, iter(lambda: list(itertools.islice(rest, PIECE_RECORDS)), [])))


def _new_piece(records: list[SourceRecord]) -> NewPiece:
    table, keys = as_table(records), content_keys(records)
    options = {"use_dictionary": _REPETITIVE, "write_statistics": False, "store_schema": False}
    pq.write_table(table, content := pa.BufferOutputStream(), compression="zstd", **options)
    names = [sort_key(record.id) for record in records if not record.id.startswith(HIDDEN)]
    prefixes = np.unique(numbers_in(table) >> NUMBER_SHIFT).tolist()
    summary = {
        "records": len(records),
        "first": min(names, default=""),
        "last": max(names, default=""),
        "number_prefixes": tuple(prefixes) if len(prefixes) <= _MOST_NUMBER_PREFIXES else None,
        "has_hidden": len(names) < len(records),
        "has_unkeyed": bool(is_unkeyed(table, keys).any()),
    }
    return NewPiece(content.getvalue().to_pybytes(), keys.astype("<u8").tobytes(), summary)


def content_keys(records: Sequence[SourceRecord]) -> NDArray[np.uint64]:
    return np.fromiter(map(content_key, records), np.uint64, len(records))


def is_unkeyed(table: pa.Table, keys: NDArray[np.uint64]) -> NDArray[np.bool_]:
    unkeyed: NDArray[np.bool_] = (keys == 0) & ~columns.to_numpy(columns.one_chunk(table["released"]))
    return unkeyed


def numbers_in(table: pa.Table) -> NDArray[np.int64]:
    return columns.to_numpy(columns.one_chunk(table["number"]))


def name_column(names: Sequence[str]) -> pa.Array:
    """Names as a binary column, because a file's name needn't be UTF-8."""
    return columns.text_column(names, "surrogatepass").view(pa.binary())


def names_in(column: pa.ChunkedArray) -> list[str]:
    try:
        return list(column.cast(pa.string()).to_pylist())
    except pa.ArrowInvalid:
        return [name.decode(errors="surrogatepass") for name in column.to_pylist()]


def as_table(records: Sequence[SourceRecord]) -> pa.Table:
    """A record's first file has columns of its own, since most records have just one."""
    ids, states, rows, files, numbers, classes, released, options = zip(*records, strict=True)
    names, sizes, mtimes, etags, checksums, stamps, heads = zip(*(e[0] if e else _NO_FILE for e in files), strict=True)
    as_json = {id(each): None if each is None else json.dumps(each) for each in {id(o): o for o in options}.values()}
    own_names = [None if name == full.rpartition("/")[2] else name for full, name in zip(ids, names, strict=True)]
    return pa.table(
        {
            "id": name_column(ids),
            "state": _texts(states),
            "rows": _numbers(rows, np.int64),
            "number": _numbers(numbers, np.int64),
            "folder_class": _texts(classes),
            "released": _numbers(released, np.bool_),
            "options": _texts([as_json[id(each)] for each in options]),
            "name": _texts([name if name is None else json.dumps(name) for name in own_names]),
            "size": _numbers([size if held else None for size, held in zip(sizes, files, strict=True)], np.int64),
            "mtime": _numbers(mtimes, np.float64),
            "etag": _texts(etags),
            "checksums": _texts(list(map(" ".join, checksums))),
            "stamp": _numbers(stamps, np.int64),
            "head": _texts(heads),
            "other_files": _texts([json.dumps(held[1:]) if len(held) > 1 else None for held in files]),
        }
    )


def records_in(table: pa.Table) -> Iterator[SourceRecord]:
    def values(name: str) -> list[Any]:
        column = columns.one_chunk(table[name])
        if column.null_count == len(column):
            return [None] * len(column)
        if name in _REPETITIVE:
            encoded = column.dictionary_encode(null_encoding="encode")
            distinct = [_parsed(each) if name == "options" else each for each in encoded.dictionary.to_pylist()]
            return list(map(distinct.__getitem__, columns.to_numpy(encoded.indices).tolist()))
        is_dense = columns.is_number(column.type) and not column.null_count
        return list(columns.to_numpy(column).tolist() if is_dense else column.to_pylist())

    ids, sizes = names_in(table["id"]), values("size")
    spelt = zip(ids, values("name"), strict=True)
    names = [full.rpartition("/")[2] if name is None else json.loads(name) for full, name in spelt]
    parts = names, sizes, values("mtime"), values("etag"), map(str.split, values("checksums"))
    firsts = map(_make_file, zip(*parts, values("stamp"), values("head"), strict=True))
    files = [
        [] if first.size is None else [first] if others is None else [first, *files_from_json(json.loads(others))]
        for first, others in zip(firsts, values("other_files"), strict=True)
    ]
    rest = map(values, ("number", "folder_class", "released", "options"))
    return map(_make_record, zip(ids, values("state"), values("rows"), files, *rest, strict=True))


def files_from_json(stored: Iterable[Sequence[Any]]) -> list[FileRecord]:
    """A later release may add values at the end of a file's entry."""
    return [FileRecord(*file[: len(FileRecord._fields)]) for file in stored]


# These skip the named tuples' own constructors, which are written in Python.
_make_file: Any = functools.partial(tuple.__new__, FileRecord)
_make_record: Any = functools.partial(tuple.__new__, SourceRecord)


def _parsed(options: str | None) -> Any:
    return options and json.loads(options)


def _texts(values: Sequence[str | None]) -> pa.Array:
    if None not in values:
        return columns.text_column(values)  # type: ignore[arg-type]
    return columns.with_nulls(columns.text_column([each or "" for each in values]), _are_none(values))


def _numbers(values: Sequence[Any], dtype: type) -> pa.Array:
    if None not in values:
        return columns.from_numpy(np.array(values, dtype))
    return columns.with_nulls(columns.from_numpy(np.array([each or 0 for each in values], dtype)), _are_none(values))


def _are_none(values: Sequence[Any]) -> NDArray[np.bool_]:
    return np.array([each is None for each in values], np.bool_)
