"""Create, append, overwrite and compact, and what each makes of the folder that it finds."""

import json
import os
import time

import pytest

from tests.support.datasets import RowsSource, snapshot, stored_columns
from tests.support.mnist import write_pair
from unischema import Unischema, UnischemaField, materialize, open_dataset
from unischema.cli.main import main
from unischema.errors import ConflictError, DataError, SchemaError, StorageError, UsageError
from unischema.sources import MnistSource, mnist
from unischema.write import finish
from unischema.write.task import receipts
from unischema.write.task.tasks import WriteTask

SCHEMA = Unischema("S", [UnischemaField("id", "uint8"), UnischemaField("label", int)])


def run(folder, groups, schema=SCHEMA, source_options=(), **options):
    """`groups` maps an input's name, which is also its rows' class, to its ids."""
    rows = {name: [{"id": id_, "label": name} for id_ in ids] for name, ids in groups.items()}
    source = RowsSource(rows, ("label",), **dict(source_options))
    (result,) = materialize(source, schema, folder, engine="local", workers=1, **options).datasets
    return result


def content(folder, version=None):
    dataset = open_dataset(folder, version=version)
    rows = dataset[:]
    if version is None:
        assert sorted(stored_columns(folder)["id"]) == sorted(rows.id.tolist())
    return [(int(id_), dataset.classes["label"][label]) for id_, label in zip(rows.id, rows.label, strict=True)]


def test_create_again_is_unchanged_and_touches_nothing(tmp_path):
    assert run(tmp_path, {"cat": [1, 2]}).status == "committed"
    before = snapshot(tmp_path)
    again = run(tmp_path, {"cat": [1, 2]}, max_rejects=5)
    assert (again.status, again.version, again.rows) == ("unchanged", 1, 2)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("groups", "options"),
    [
        ({"cat": [1], "dog": [2], "eel": [3]}, {}),
        ({"cat": [1]}, {}),
        ({"cat": [1, 5], "dog": [2]}, {}),
        ({"cat": [1], "dog": [2]}, {"shuffle_seed": 0}),
        ({"cat": [1], "dog": [2]}, {"source_options": {"transform": lambda entries: entries}}),
    ],
)
def test_create_over_another_job_or_other_sources_is_a_conflict(tmp_path, groups, options):
    run(tmp_path, {"cat": [1], "dog": [2]})
    before = snapshot(tmp_path)
    with pytest.raises(ConflictError, match="--mode overwrite"):
        run(tmp_path, groups, **options)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("mode", ["create", "append", "overwrite"])
def test_a_folder_that_holds_something_else_is_left_alone(tmp_path, mode):
    (tmp_path / "thesis.tex").write_text("years of work")
    before = snapshot(tmp_path)
    with pytest.raises(ConflictError, match="thesis.tex"):
        run(tmp_path, {"cat": [1]}, mode=mode)
    with pytest.raises(ConflictError, match="is a file"):
        run(tmp_path / "thesis.tex", {"cat": [1]}, mode=mode)
    assert snapshot(tmp_path) == before


def test_overwrite_makes_a_version_keeps_class_ids_and_refuses_strays(tmp_path):
    run(tmp_path, {"dog": [1], "eel": [2]})
    assert run(tmp_path, {"cat": [3], "eel": [4]}, mode="overwrite").version == 2
    assert content(tmp_path) == [(3, "cat"), (4, "eel")]
    assert content(tmp_path, 1) == [(1, "dog"), (2, "eel")]
    assert open_dataset(tmp_path).classes["label"] == {0: "dog", 1: "eel", 2: "cat"}
    assert (tmp_path / "_SUCCESS").read_text() == "2\n"
    (tmp_path / "notes.txt").touch()
    with pytest.raises(ConflictError, match="notes.txt"):
        run(tmp_path, {"cat": [3]}, mode="overwrite")


def test_explicit_classes_replace_the_map_only_on_overwrite(tmp_path):
    run(tmp_path, {"cat": [1], "dog": [2]})
    explicit = {"fields": {"label": {"classes": ["eel", "dog", "cat"]}}}
    with pytest.raises(ConflictError, match="shift"):
        run(tmp_path, {"eel": [3]}, mode="append", source_options=explicit)
    run(tmp_path, {"cat": [1]}, mode="overwrite", source_options=explicit)
    assert stored_columns(tmp_path)["label"] == [2]


def test_append_takes_only_new_sources_and_ids_never_shift(tmp_path):
    run(tmp_path, {"dog": [1], "eel": [2]}, mode="append")
    added = run(tmp_path, {"cat": [3, 4], "dog": [1]}, mode="append")
    assert (added.version, added.written, added.rows) == (2, 2, 4)
    assert run(tmp_path, {"cat": [3, 4]}, mode="append").status == "unchanged"
    assert content(tmp_path) == [(1, "dog"), (2, "eel"), (3, "cat"), (4, "cat")]
    classes = json.loads((tmp_path / "_manifests" / "00000002.json").read_text())["classes"]
    assert classes == {"label": {"kind": "named", "names": ["dog", "eel", "cat"], "counts": [1, 1, 2]}}


def test_a_numeric_class_map_refuses_a_name(tmp_path):
    run(tmp_path, {"10": [1], "2": [2]})
    assert stored_columns(tmp_path)["label"] == [10, 2]
    with pytest.raises(DataError, match="'cat' isn't a number"):
        run(tmp_path, {"cat": [3]}, mode="append")


def test_append_refuses_a_changed_source_or_schema_before_any_work(tmp_path):
    run(tmp_path, {"cat": [1]})
    before = snapshot(tmp_path)
    with pytest.raises(ConflictError, match="cat changed.*on_changed"):
        run(tmp_path, {"cat": [1, 2], "dog": [3]}, mode="append")
    wider = Unischema("S", [*SCHEMA.fields.values(), UnischemaField("extra", int, nullable=True)])
    with pytest.raises(SchemaError, match="'extra' is absent.*\n.*`merge_schema: true`"):
        run(tmp_path, {"dog": [3]}, wider, mode="append")
    assert snapshot(tmp_path) == before
    run(tmp_path, {"cat": [1, 2], "dog": [3]}, mode="append", source_options={"on_changed": "skip"})
    assert content(tmp_path) == [(1, "cat"), (3, "dog")]


def test_a_source_that_gave_no_row_is_taken_once_it_is_repaired(tmp_path):
    run(tmp_path, {"cat": [1], "dog": [300]}, max_rejects=1)
    assert run(tmp_path, {"cat": [1], "dog": [300]}, mode="append").status == "unchanged"
    run(tmp_path, {"cat": [1], "dog": [3, 4]}, mode="append")
    assert run(tmp_path, {"cat": [1], "dog": [3, 4]}, mode="append").status == "unchanged"
    assert content(tmp_path) == [(1, "cat"), (3, "dog"), (4, "dog")]


def test_content_decides_when_only_the_mtime_differs(tmp_path, monkeypatch):
    def append():
        return materialize(
            MnistSource(tmp_path / "in"), None, tmp_path / "out", mode="append", engine="local", workers=1
        )

    monkeypatch.setattr(mnist, "_TASK_BYTES", 140)
    write_pair(tmp_path / "in", compress=False)
    append()
    images = tmp_path / "in" / "train-images-idx3-ubyte.gz"
    os.utime(images, (1, 1))
    assert append().status == "unchanged"
    images.write_bytes(images.read_bytes()[:-1] + b"?")
    with pytest.raises(ConflictError, match="changed"):
        append()


def test_a_file_that_changes_during_the_job_fails_it(tmp_path):
    def touch(entries):
        os.utime(tmp_path / "in" / "train-labels-idx1-ubyte.gz", (1, 1))
        return entries

    write_pair(tmp_path / "in")
    with pytest.raises(StorageError, match="changed while the job ran"):
        materialize(MnistSource(tmp_path / "in", transform=touch), None, tmp_path / "out", engine="local")


def test_rejects_are_listed_and_budgeted(tmp_path):
    groups = {"cat": [1, 300, 2, 3], "dog": [4, 5, 6, 7, -1, 8]}
    for budget in (0, 1, "19%"):
        with pytest.raises(DataError, match="2 of the 10 samples(.|\n)*300 doesn't fit"):
            run(tmp_path, groups, max_rejects=budget)
    assert not (tmp_path / "_manifests").exists()
    result = run(tmp_path, groups, max_rejects="20%")
    assert (result.found, result.written, result.rejected) == (10, 8, 2)
    assert stored_columns(tmp_path)["id"] == list(range(1, 9))
    with open(result.rejects_url) as lines:
        listed = [(reject["source"], reject["member"], reject["field"]) for reject in map(json.loads, lines)]
    assert listed == [("cat", "1", "id"), ("dog", "4", "id")]


def test_a_task_far_over_the_budget_stops_and_leaves_no_receipt(tmp_path):
    groups = {"cat": [300] * 1500 + [7]}
    with pytest.raises(DataError, match="1,001 samples read before the job stopped"):
        run(tmp_path, groups)
    assert run(tmp_path, groups, max_rejects=1500).rejected == 1500
    assert content(tmp_path) == [(7, "cat")]


def test_dropped_samples_are_counted_and_a_dataset_is_never_empty(tmp_path):
    odd_only = {"transform": lambda entries: entries if entries["id"] % 2 else None}
    with pytest.raises(DataError, match="No row is left"):
        run(tmp_path, {"cat": [2]}, source_options=odd_only)
    with pytest.raises(DataError, match="no samples"):
        run(tmp_path, {"cat": []})
    result = run(tmp_path, {"cat": [1, 2, 3], "dog": [4]}, source_options=odd_only)
    assert (result.found, result.written, result.dropped) == (4, 2, 2)
    assert content(tmp_path) == [(1, "cat"), (3, "cat")]


def test_a_row_over_the_limit_is_a_reject(tmp_path):
    with pytest.raises(DataError, match="max_row_bytes"):
        run(tmp_path, {"cat": [1]}, max_row_bytes=4)


@pytest.mark.parametrize(("days_later", "expected"), [(5, [1, 2]), (6.5, [0, 1, 2])])
def test_a_rerun_reuses_finished_tasks_unless_they_are_old(tmp_path, monkeypatch, days_later, expected):
    write_task, ran, broken = WriteTask.__call__, [], {1}

    def watched(task, work):
        if work[0] in broken:
            raise StorageError("the disk is full")
        ran.append(work[0])
        return write_task(task, work)

    monkeypatch.setattr(WriteTask, "__call__", watched)
    groups = {"cat": [1], "dog": [2], "eel": [3]}
    with pytest.raises(StorageError):
        run(tmp_path, groups)
    ran.clear()
    broken.clear()
    later = time.time() + days_later * 86400
    monkeypatch.setattr(receipts.time, "time", lambda: later)
    run(tmp_path, groups)
    assert ran == expected
    assert content(tmp_path) == [(1, "cat"), (2, "dog"), (3, "eel")]


def with_rival(monkeypatch, rival):
    """Let another writer finish just before the next commit."""
    commit = finish.commit

    def late(folder, manifest):
        monkeypatch.setattr(finish, "commit", commit)
        rival()
        return commit(folder, manifest)

    monkeypatch.setattr(finish, "commit", late)


@pytest.mark.parametrize(
    ("rival_groups", "status", "expected"),
    [
        ({"dog": [2]}, "unchanged", [(1, "cat"), (2, "dog")]),
        ({"dog": [2], "eel": [3]}, "unchanged", [(1, "cat"), (2, "dog"), (3, "eel")]),
        ({"ant": [3]}, "committed", [(1, "cat"), (3, "ant"), (2, "dog")]),
    ],
)
def test_an_append_that_loses_the_race(tmp_path, monkeypatch, rival_groups, status, expected):
    run(tmp_path, {"cat": [1]})
    with_rival(monkeypatch, lambda: run(tmp_path, rival_groups, mode="append"))
    assert run(tmp_path, {"dog": [2]}, mode="append").status == status
    assert content(tmp_path) == expected


@pytest.mark.parametrize("mode", ["create", "overwrite"])
def test_create_and_overwrite_that_lose_the_race_are_conflicts(tmp_path, monkeypatch, mode):
    with_rival(monkeypatch, lambda: run(tmp_path, {"cat": [1]}))
    with pytest.raises(ConflictError):
        run(tmp_path, {"dog": [2]}, mode=mode)
    assert content(tmp_path) == [(1, "cat")]


def test_compact_keeps_rows_classes_and_the_ledger(tmp_path, monkeypatch):
    groups = {"dog": [1, 2], "eel": [3], "cat": [4]}
    for name, ids in groups.items():
        run(tmp_path, {name: ids}, mode="append")
    before = content(tmp_path)
    compact = ["compact", str(tmp_path), "--engine", "local", "--workers", "1"]
    assert main(compact) == main(compact) == 0
    assert (open_dataset(tmp_path).version, len(list(tmp_path.glob("*.parquet")))) == (4, 1)
    assert content(tmp_path) == before
    assert run(tmp_path, groups, mode="append").status == "unchanged"

    with_rival(monkeypatch, lambda: run(tmp_path, {"ant": [5]}, mode="append"))
    assert main([*compact, "--shuffle-seed", "0"]) == 0
    assert sorted(content(tmp_path)) == [*before, (5, "ant")]
    assert run(tmp_path, groups | {"ant": [5]}, mode="append").status == "unchanged"


def test_a_store_with_no_exclusive_create_needs_single_writer(tmp_path):
    url = f"memory://{tmp_path.name}/dataset"
    with pytest.raises(UsageError, match="single_writer"):
        run(url, {"cat": [1]})
    run(url, {"cat": [1]}, single_writer=True)
    assert content(url, 1) == [(1, "cat")]
