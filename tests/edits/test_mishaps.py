"""Edits under faults at every storage call, kills and races."""

import contextlib
import io
import itertools
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

from tests.support.faults import Crash, Fault
from tests.support.launch import UNISCHEMA, kill_at_file, launch, result_of
from tests.support.notes import (
    FIELDS,
    LOCAL,
    SCHEMA,
    append,
    blob_of,
    files_holding,
    nightly,
    rows_in,
    shard_rows,
    write_shard,
)
from unischema import maintain, materialize
from unischema.cli.main import main
from unischema.errors import ConflictError, StorageError
from unischema.sources import TarSource
from unischema.storage import Storage, retries, store
from unischema.write import finish
from unischema.write.rewrites import Rewrites

KEY = "key-00-1"


def relabelled(rows, key=KEY, label=2):
    return [row | {"label": label} if row["key"] == key else row for row in rows]


def fix(folder, url, key=KEY, label=2, **options):
    (folder / f"{key}.csv").write_text(f"key,label\n{key},{label}\n")
    return maintain.update(url, "key", folder / f"{key}.csv", **options, **LOCAL)


def backfill(folder, url, **options):
    return append(folder, url, on_changed="replace", **options)


def add_tail(_, url, **options):
    return maintain.add_column(url, "tail", "str", lambda batch: [key[-1] for key in batch.key], **options, **LOCAL)


def append_wider_row(_, url, **options):
    schema = SCHEMA | {"fields": SCHEMA["fields"] | {"camera": {"dtype": "str", "nullable": True}}}
    return materialize([WIDER_ROW], schema, url, mode="append", merge_schema=True, **options, **LOCAL)


def without_camera(rows):
    return [row | {"camera": None} for row in rows]


WIDER_ROW = shard_rows(7)[0] | {"camera": "new"}
BEFORE = shard_rows(0) + shard_rows(1)
EDITS = {
    "update": (fix, relabelled(BEFORE)),
    "purge": (
        lambda _, url, **options: maintain.delete(url, key="key", keys=[KEY], purge=True, **options, **LOCAL),
        [row for row in BEFORE if row["key"] != KEY],
    ),
    "backfill": (backfill, shard_rows(1) + shard_rows(0, edition=1)),
    "restore": (lambda _, url, **options: maintain.restore(url, 1, **options, **LOCAL), shard_rows(0)),
    "column file": (add_tail, [row | {"tail": row["key"][-1]} for row in BEFORE]),
    "merge_schema": (append_wider_row, [*without_camera(BEFORE), WIDER_ROW]),
}


def break_every_call(tmp_path, root, name, kind, options=None):
    (edit, after), folder, seen, storage = EDITS[name], tmp_path / "in", set(), Storage(options)
    nightly(folder, tmp_path / "model", [0, 1])
    before = BEFORE
    if name == "restore":
        fix(folder, tmp_path / "model")
        before = relabelled(BEFORE)
    write_shard(folder, 0, edition=1)
    files = {
        file.relative_to(tmp_path / "model"): file.read_bytes()
        for file in (tmp_path / "model").rglob("*")
        if file.is_file()
    }
    for at in itertools.count():
        url, fault, failed = f"{root}/{at}", Fault(kind, at), False
        for path, content in files.items():
            storage.write(f"{url}/{path}", content)
        with pytest.MonkeyPatch.context() as patch:
            fault.install(patch)
            try:
                edit(folder, url, storage_options=options)
            except (StorageError, Crash):
                failed = True
        rows = rows_in(url, storage_options=options)
        assert rows in (before, after), f"after call {at}"
        seen.add((failed, rows == after))
        if failed:
            if at % 2:
                maintain.vacuum(url, storage_options=options)
            edit(folder, url, storage_options=options)
        assert rows_in(url, storage_options=options) == after, f"after call {at}"
        assert maintain.verify(url, storage_options=options).problems == []
        if name == "purge" and options is None:
            assert files_holding(url, blob_of(KEY)) == files_holding(url, KEY.encode()) == [], f"after call {at}"
        if not fault.struck:
            break
    assert seen == {(True, False), (True, True), (False, True)}, "faults must fall on both sides of the commit"


@pytest.fixture
def no_waiting(monkeypatch, real_retries):
    monkeypatch.setattr(retries, "pauses", lambda: iter(()))


@pytest.mark.parametrize("name", EDITS)
@pytest.mark.parametrize(
    "kind", ["crash", *(pytest.param(k, marks=pytest.mark.slow) for k in ("error", "lost", "full"))]
)
def test_a_fault_at_any_call_to_a_disk(tmp_path, name, kind, no_waiting):
    break_every_call(tmp_path, tmp_path / "out", name, kind)


@pytest.mark.minio
@pytest.mark.parametrize(("name", "kind"), [("purge", "crash"), ("update", "lost")])
def test_a_fault_at_any_change_on_s3(tmp_path, minio, monkeypatch, name, kind, no_waiting):
    bucket, find = minio.new_bucket(), store.backend_for
    backend = Storage(minio.options).backend(bucket)  # making a client takes longer than a whole edit here
    monkeypatch.setattr(store, "backend_for", lambda url, *rest: backend if url.startswith("s3") else find(url, *rest))
    break_every_call(tmp_path, bucket, name, kind, minio.options)


@pytest.fixture
def overtake(monkeypatch):
    """Runs a rival just before the next commit."""

    def arrange(rival):
        real = finish.commit

        def commit(folder, manifest):
            monkeypatch.setattr(finish, "commit", real)
            rival()
            return real(folder, manifest)

        monkeypatch.setattr(finish, "commit", commit)

    return arrange


@pytest.mark.parametrize("edit_first", [True, False])
def test_a_delete_and_an_append_that_race_both_hold(notes, overtake, edit_first):
    calls = [
        lambda: nightly(notes.folder, notes.url, [3]),
        lambda: maintain.delete(notes.url, key="key", keys=[KEY, "key-03-0"], purge=True, **LOCAL),
    ]
    overtake(calls[edit_first])
    calls[not edit_first]()
    assert rows_in(notes.url) == [row for row in notes.rows + shard_rows(3) if row["key"] not in (KEY, "key-03-0")]
    assert files_holding(notes.url, blob_of("key-03-0")) == []


def test_two_edits_of_one_part_both_hold(notes, overtake):
    overtake(lambda: fix(notes.folder, notes.url, "key-00-0", 1))
    fix(notes.folder, notes.url)
    assert rows_in(notes.url) == relabelled(relabelled(notes.rows), "key-00-0", 1)
    assert not list(notes.url.glob("_staging/*/*"))


def test_a_new_column_reaches_rows_that_were_appended_meanwhile(notes, overtake):
    seen = []
    overtake(lambda: nightly(notes.folder, notes.url, [3]))
    maintain.add_column(notes.url, "tail", "str", lambda b: seen.extend(b.key) or [k[-1] for k in b.key], **LOCAL)
    assert rows_in(notes.url) == [row | {"tail": row["key"][-1]} for row in notes.rows + shard_rows(3)]
    assert len(seen) == 16


@pytest.mark.parametrize("merge_first", [True, False])
def test_a_new_column_and_a_schema_change_that_race_both_hold(notes, overtake, merge_first):
    first, second = (append_wider_row, add_tail) if merge_first else (add_tail, append_wider_row)
    overtake(lambda: first(None, notes.url))
    second(None, notes.url)
    rows = [row | {"tail": row["key"][-1]} for row in without_camera(notes.rows)]
    assert rows_in(notes.url) == [*rows, WIDER_ROW | {"tail": "0" if merge_first else None}]
    in_folder = duckdb.sql(f"select key, label, blob from '{notes.url}/**/*.parquet' order by key").fetchall()
    assert in_folder == [(row["key"], row["label"], row["blob"]) for row in [*notes.rows, WIDER_ROW]]


def test_a_backfill_that_an_update_overtakes_is_a_conflict(notes, overtake):
    overtake(lambda: fix(notes.folder, notes.url))
    write_shard(notes.folder, 0, edition=1)
    with pytest.raises(ConflictError, match="edited"):
        backfill(notes.folder, notes.url)
    assert rows_in(notes.url) == relabelled(notes.rows)


@pytest.mark.parametrize("store", ["disk", pytest.param("s3", marks=pytest.mark.minio)])
def test_racing_edits_and_appends_lose_nothing(tmp_path, store, request):
    minio = request.getfixturevalue("minio") if store == "s3" else None
    url, options = (f"{minio.new_bucket()}/dataset", minio.options) if minio else (tmp_path / "dataset", None)
    rows = nightly(tmp_path / "in", url, [0], options)
    calls = [lambda day=day: nightly(tmp_path / str(day), url, [day], options) for day in (1, 2, 3)]
    calls += [lambda n=n: fix(tmp_path, url, f"key-00-{n}", (n + 1) % 3, storage_options=options) for n in range(3)]
    with ThreadPoolExecutor(len(calls)) as pool:
        list(pool.map(lambda call: call(), calls))
    for number in range(3):
        rows = relabelled(rows, f"key-00-{number}", (number + 1) % 3)
    assert sorted(rows_in(url, None, options), key=lambda row: row["key"]) == rows + shard_rows(1) + shard_rows(
        2
    ) + shard_rows(3)
    assert maintain.verify(url, storage_options=options).problems == []


@pytest.mark.slow
def test_a_purge_that_is_killed_again_and_again_is_finished_by_a_rerun(tmp_path):
    url = tmp_path / "dataset"
    before = nightly(tmp_path / "in", url, range(6))
    after = [row for row in before if not row["key"].endswith("1")]
    (tmp_path / "keys.txt").write_text("\n".join(row["key"] for row in before if row not in after))
    command = (
        UNISCHEMA,
        "delete",
        url,
        "--key",
        "key",
        "--from",
        tmp_path / "keys.txt",
        "--purge",
        "--engine",
        "local",
    )
    for pattern, count in [(".part", 2), (".index", 1), ("0000000", 1)]:
        with launch(*command) as process:
            kill_at_file(process, url, pattern, count)
        assert rows_in(url) in (before, after)
    result_of(*command)
    assert rows_in(url) == after
    assert files_holding(url, blob_of(KEY)) == []
    assert maintain.verify(url).ok


@pytest.mark.spark
def test_edits_run_on_spark(notes, spark):
    fix_file = notes.folder / "fixes.csv"
    fix_file.write_text(f"key,label\n{KEY},cat\n")
    maintain.update(notes.url, "key", fix_file, spark=spark)
    maintain.add_column(notes.url, "size", "int64", lambda batch: list(map(len, batch.blob)), spark=spark)
    maintain.delete(notes.url, where="key >= 'key-02'", purge=True, spark=spark)
    source = TarSource(write_shard(notes.folder / "again", 2), fields=FIELDS)
    assert materialize(source, SCHEMA, notes.url, mode="append", spark=spark).datasets[0].written == 0
    expected = [row | {"size": 17_000} for row in relabelled(notes.rows[:8])]
    assert rows_in(notes.url) == expected
    assert "size" not in spark.read.parquet(str(notes.url)).columns  # it lies in column files
    assert main(["compact", str(notes.url), "--engine", "local"]) == 0
    found = spark.read.parquet(str(notes.url)).orderBy("key").collect()
    assert [row.asDict() | {"blob": bytes(row.blob)} for row in found] == expected


SECRET = "key-00-3"
"""The greatest key of its part, so that part's statistics name it."""


def compact(url):
    """A compaction doesn't plan again: it says that it was overtaken, or that its version has ended."""
    with contextlib.redirect_stdout(io.StringIO()) as report:
        main(["compact", str(url), "--json", "--engine", "local", "--workers", "1"])
    assert re.search("committed|unchanged|ended by the purge", report.getvalue()), report.getvalue()


WRITERS = {
    "add-column": lambda _, url: maintain.add_column(url, "n", "int64", lambda batch: batch.label, **LOCAL),
    "update": fix,
    "backfill": backfill,
    "compact": lambda _, url: compact(url),
}


class PurgeAt(Fault):
    """Runs a whole purge just before one of a writer's calls to the disk."""

    def __init__(self, at, url):
        super().__init__("error", at)
        self.url, self.thread = url, threading.current_thread()

    @contextlib.contextmanager
    def around(self, name):
        if threading.current_thread() is self.thread:
            self.calls += 1
            if self.calls == self.at + 1:
                keys = [SECRET, *(row["key"] for row in shard_rows(2))]  # a whole source, so the ledger is blanked too
                maintain.delete(self.url, key="key", keys=keys, purge=True, **LOCAL)
        yield


@pytest.mark.parametrize(
    ("name", "step"), [("add-column", 11), *(pytest.param(name, 1, marks=pytest.mark.slow) for name in WRITERS)]
)
def test_a_writer_that_a_purge_overtakes_at_any_call_leaves_no_trace(tmp_path, name, step):
    folder = tmp_path / "in"
    nightly(folder, tmp_path / "model", [0, 1, 2])
    write_shard(folder, 0, edition=1)
    after = {
        "add-column": [row | {"n": row["label"]} for row in BEFORE],
        "update": relabelled(BEFORE),
        "backfill": shard_rows(1) + shard_rows(0, edition=1),
        "compact": BEFORE,
    }[name]
    for at in itertools.count(0, step):
        url = shutil.copytree(tmp_path / "model", tmp_path / str(at))
        purge = PurgeAt(at, url)
        with pytest.MonkeyPatch.context() as patch:
            purge.install(patch)
            WRITERS[name](folder, url)
        if not purge.struck:
            break
        assert rows_in(url) == [row for row in after if row["key"] != SECRET], f"at call {at}"
        for needle in (SECRET.encode(), blob_of(SECRET), blob_of(SECRET, 1), b"02.tar"):
            assert files_holding(url, needle) == [], f"at call {at}"
        assert maintain.verify(url).problems == [], f"at call {at}"
    assert at > 20


@pytest.mark.parametrize("name", ["add-column", "update", "backfill"])
def test_a_writer_that_loses_its_commit_to_a_purge_leaves_no_index_file(notes, name, monkeypatch):
    """The purge commits after the writer has staged its parts, and before it stores their statistics."""
    write_shard(notes.folder, 0, edition=1)
    real = Rewrites.parts

    def purge_first(rewrites, file):
        monkeypatch.setattr(Rewrites, "parts", real)
        maintain.delete(notes.url, key="key", keys=[SECRET], purge=True, **LOCAL)
        return real(rewrites, file)

    monkeypatch.setattr(Rewrites, "parts", purge_first)
    WRITERS[name](notes.folder, notes.url)
    assert len(rows_in(notes.url)) == 11
    assert files_holding(notes.url, SECRET.encode()) == []
