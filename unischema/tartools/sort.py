"""sort and shuffle, through a SQLite file, so that memory doesn't grow with the input."""

import contextlib
import hashlib
import marshal
import math
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from unischema.errors import DataError, UsageError
from unischema.tar.reader import Samples
from unischema.tar.samples import TarSample
from unischema.tartools.inputs import Reading, note, sample_error, value_of
from unischema.tartools.outputs import scratch_faults, scratch_file
from unischema.tartools.shuffling import random_stream

SortValue = bytes | int | float


@dataclass(frozen=True, slots=True)
class SpillSpace:
    path: str | None = None
    """May hold `{pid}`. By default a file in TMPDIR."""
    keep: bool = False
    commit_every: int = 1000


@dataclass(frozen=True, slots=True)
class Ordering:
    field: str = "__key__"
    kind: str = "text"
    reverse: bool = False
    last_of_equals: bool = False
    seed: int | None = None
    key_field: str = "__key__"
    """What the table's `key` column holds."""
    report_every: int = 0


def sorted_samples(samples: Iterable[TarSample], ordering: Ordering, scratch: SpillSpace, reading: Reading) -> Samples:
    """Yield the samples in sorted order. The sort is stable."""

    def rows() -> Iterator[tuple[SortValue, bytes | None, TarSample]]:
        for sample in _reported(samples, ordering.report_every, "read"):
            try:
                yield _sort_value(sample, ordering), value_of(sample, ordering.key_field), sample
            except DataError as error:
                reading.fail(error)

    ordered = _through_table(rows(), scratch, ordering.reverse, ordering.last_of_equals)
    with contextlib.closing(ordered):
        yield from _reported(ordered, ordering.report_every, "wrote")


def shuffled_samples(samples: Iterable[TarSample], seed: int, buffer: int | None, scratch: SpillSpace) -> Samples:
    """Yield a uniformly random permutation. With `buffer`, output starts once that many samples are on disk."""
    rng = random_stream(seed, "shuffle")
    if buffer is None:
        yield from _through_table(((rng.getrandbits(63), None, sample) for sample in samples), scratch)
        return
    with _database(scratch) as database:
        database.execute("CREATE TABLE buffer (slot INTEGER PRIMARY KEY, sample BLOB)")

        def held(slot: int) -> TarSample:
            return _unpacked(*database.execute("SELECT sample FROM buffer WHERE slot = ?", (slot,)).fetchone())

        filled = 0
        for sample in samples:
            if filled < buffer:
                slot, filled = filled, filled + 1
            else:
                slot = rng.randrange(buffer)
                yield held(slot)
            _store(database, "REPLACE INTO buffer VALUES (?, ?)", (slot,), sample)
        database.create_function("draw", 0, lambda: rng.getrandbits(63))
        for (slot,) in database.execute("SELECT slot FROM buffer ORDER BY draw()"):
            yield held(slot)


def _through_table(
    rows: Iterable[tuple[SortValue, bytes | None, TarSample]],
    scratch: SpillSpace,
    reverse: bool = False,
    last_of_equals: bool = False,
) -> Samples:
    with _database(scratch) as database:
        database.execute("CREATE TABLE tarsort (sortkey NOT NULL, key TEXT, sample BLOB)")
        count = 0
        for count, (value, key, sample) in enumerate(rows, 1):
            _store(database, "INSERT INTO tarsort VALUES (?, CAST(? AS TEXT), ?)", (value, key), sample)
            if count % scratch.commit_every == 0:
                database.commit()
        # With an index SQLite sorts only the values, and fetches each sample as it is asked for.
        direction = "DESC" if reverse else "ASC"
        database.execute(f"CREATE INDEX by_sortkey ON tarsort (sortkey {direction})")
        database.commit()
        last = "WHERE rowid = (SELECT max(rowid) FROM tarsort WHERE sortkey = t.sortkey)" if last_of_equals else ""
        query = f"SELECT sample FROM tarsort t INDEXED BY by_sortkey {last} ORDER BY sortkey {direction}, rowid"
        for (packed,) in database.execute(query):
            count -= 1
            yield _unpacked(packed)
        if count:
            note(f"samples replaced by a later one with the same value: {count:,}")


@contextlib.contextmanager
def _database(scratch: SpillSpace) -> Iterator[sqlite3.Connection]:
    with contextlib.ExitStack() as stack:
        if scratch.path is None and not scratch.keep:
            path = stack.enter_context(scratch_file(sqlite3.OperationalError))
        else:
            path = os.path.abspath((scratch.path or "_tarsort-{pid}.db").replace("{pid}", str(os.getpid())))
            try:
                open(path, "xb").close()
            except OSError as error:
                raise UsageError(f"Can't create {path} ({error.strerror}). Give another --tempfile.") from None
            if not scratch.keep:
                stack.callback(os.unlink, path)
            stack.enter_context(scratch_faults(path, sqlite3.OperationalError))
        database = stack.enter_context(contextlib.closing(sqlite3.connect(path)))
        for setting in (
            "page_size = 16384",
            "journal_mode = OFF",
            "synchronous = OFF",
            "cache_size = -16384",
        ):
            database.execute(f"PRAGMA {setting}")
        yield database


def _store(database: sqlite3.Connection, statement: str, values: tuple[object, ...], sample: TarSample) -> None:
    try:
        database.execute(statement, (*values, marshal.dumps((sample.key, sample.entries, sample.source))))
    except (sqlite3.DataError, OverflowError, ValueError):
        raise sample_error(sample, "it is over 1 GB, too large to reorder. Take it out with targrep.") from None


def _unpacked(packed: bytes) -> TarSample:
    key, entries, source = marshal.loads(packed)  # safe: this process wrote the file
    return TarSample(key, entries, source=source)


def _sort_value(sample: TarSample, ordering: Ordering) -> SortValue:
    value = value_of(sample, ordering.field)
    if value is None:
        fields = ", ".join(sample.entries)
        raise sample_error(sample, f"it has no field {ordering.field!r} to sort by. It has: {fields}.")
    if ordering.kind == "text":
        return value
    if ordering.kind == "shuffle":
        salt = b"" if ordering.seed is None else b"%d:" % ordering.seed
        return hashlib.md5(salt + value, usedforsecurity=False).digest()
    parse: Callable[[str], int | float] = int if ordering.kind == "int" else float
    with contextlib.suppress(ValueError):
        number = parse(value.decode("utf-8-sig"))
        if -(1 << 63) <= number < 1 << 63 if isinstance(number, int) else not math.isnan(number):
            return number
    raise sample_error(
        sample,
        f"its {ordering.field} is {value[:40]!r}, which is no 64-bit {ordering.kind}. Change --sorttype.",
    )


def _reported(samples: Iterable[TarSample], every: int, verb: str) -> Iterator[TarSample]:
    for count, sample in enumerate(samples, 1):
        if every and count % every == 0:
            note(f"{verb} {count:,} samples, up to {sample.key}")
        yield sample
