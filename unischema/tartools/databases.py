"""to-db and to-lmdb. Each is built in a temporary file, then copied to its output."""

import contextlib
import shutil
import sqlite3
from collections.abc import Iterable
from typing import Any

from unischema.errors import DataError
from unischema.options import require
from unischema.tar import places
from unischema.tar.keyset import KeySet
from unischema.tar.samples import TarSample
from unischema.tartools.inputs import Reading, sample_error
from unischema.tartools.outputs import binary_output, scratch_file

TEXT_TYPES = frozenset(
    ("cls", "cls2", "class", "csv", "html", "id", "json", "md", "text", "tsv", "txt", "xml", "yaml", "yml")
)

_LMDB_BATCH_BYTES = 32 << 20
_LMDB_BATCH_MEMBERS = 50_000


def write_sqlite(samples: Iterable[TarSample], output: str, table: str, reading: Reading) -> None:
    """Write one table, with a row for each sample, in order, and a column for each field."""
    with binary_output(output, reading) as stream, scratch_file(sqlite3.Error) as path:
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA journal_mode = OFF")
            database.execute("PRAGMA synchronous = OFF")
            rows = _SampleTable(database, table)
            for sample in samples:
                try:
                    rows.insert(sample)
                except DataError as error:
                    reading.fail(error)
            database.execute(f"CREATE INDEX {_quoted(table + '_by_key')} ON {_quoted(table)} (__key__)")
            database.commit()
        with open(path, "rb") as built:
            shutil.copyfileobj(built, stream, 1 << 20)


class _SampleTable:
    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        self._database = database
        self._name = _quoted(name)
        self._columns = {"__key__", "__source__"}
        database.execute(f"CREATE TABLE {self._name} (__key__ TEXT NOT NULL, __source__ TEXT)")

    def insert(self, sample: TarSample) -> None:
        values = {name: _stored(name, data) for name, data in sample.entries.items()}
        values |= {"__key__": sample.key, "__source__": sample.origin}
        try:
            for name in sorted(values.keys() - self._columns):
                if len(self._columns) >= self._database.getlimit(sqlite3.SQLITE_LIMIT_COLUMN):
                    raise sqlite3.DataError("too many different fields; if keys hold dots, use --key-split last")
                kind = "TEXT" if _is_text(name) else "BLOB"
                self._database.execute(f"ALTER TABLE {self._name} ADD COLUMN {_quoted(name)} {kind}")
                self._columns.add(name)
            columns, marks = ", ".join(map(_quoted, values)), ", ".join("?" * len(values))
            self._database.execute(f"INSERT INTO {self._name} ({columns}) VALUES ({marks})", [*values.values()])
        except (sqlite3.DataError, OverflowError, UnicodeError) as error:
            raise sample_error(sample, f"SQLite can't hold it ({error}).") from None


def _is_text(field: str) -> bool:
    return field.rpartition(".")[2] in TEXT_TYPES


def _stored(field: str, data: bytes) -> bytes | str:
    if _is_text(field) and b"\0" not in data:
        with contextlib.suppress(UnicodeDecodeError):
            return data.decode()
    return data


def _quoted(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def write_lmdb(samples: Iterable[TarSample], output: str, reading: Reading) -> None:
    """Write a record for each member, under `KEY.FIELD`. The output is a folder with `data.mdb`, or that file alone."""
    lmdb = require("lmdb", "io", "Writing LMDB")
    if places.is_plain_url(output) and not output.endswith(".mdb"):
        output = f"{output.rstrip('/')}/data.mdb"
    with binary_output(output, reading) as stream, scratch_file(lmdb.Error) as path:
        with lmdb.open(path, subdir=False, lock=False, sync=False, map_size=1 << 20) as environment:
            batch: dict[bytes, bytes] = {}
            keys, size = KeySet(), 0
            for sample in samples:
                try:
                    batch |= _records(sample, keys, environment.max_key_size())
                except DataError as error:
                    reading.fail(error)
                size += sum(map(len, sample.entries.values()))
                if size >= _LMDB_BATCH_BYTES or len(batch) >= _LMDB_BATCH_MEMBERS:
                    _put(environment, batch, lmdb.MapFullError)
                    batch, size = {}, 0
            _put(environment, batch, lmdb.MapFullError)
        with open(path, "rb") as built:
            shutil.copyfileobj(built, stream, 1 << 20)


def _records(sample: TarSample, keys: KeySet, max_key_bytes: int) -> dict[bytes, bytes]:
    prefix = f"{sample.key}."
    records = {(prefix + field).encode("utf-8", "surrogateescape"): data for field, data in sample.entries.items()}
    if max(map(len, records)) > max_key_bytes:
        raise sample_error(sample, f"LMDB's keys hold at most {max_key_bytes} bytes. Shorten its key.")
    if not keys.add(sample.key):
        raise sample_error(sample, "an earlier sample has its key. Write their shards to separate databases.")
    return records


def _put(environment: Any, batch: dict[bytes, bytes], full: type[Exception]) -> None:
    while True:
        try:
            with environment.begin(write=True) as transaction:
                for name, data in batch.items():
                    transaction.put(name, data)
            return
        except full:
            environment.set_mapsize(2 * environment.info()["map_size"])
