import json
from collections import Counter

import duckdb
import numpy as np
import pandas as pd
import pytest

from tests.support.datasets import snapshot, write_dataset
from tests.support.faults import Crash
from tests.support.notes import LOCAL, append, nightly, rows_in, shard_rows, write_shard
from unischema import Unischema, UnischemaField, maintain, materialize, open_dataset
from unischema.cli.main import main
from unischema.codecs import CompressedImageCodec
from unischema.errors import ConflictError, DataError, SchemaError, WorkerError
from unischema.sources import DatasetSource
from unischema.write import finish

CLI = ["--engine", "local", "--workers", "1"]


def update(notes, text, name="fixes.csv", **options):
    (notes.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return maintain.update(notes.url, "key", notes.folder / name, **options, **LOCAL)


def fixed(rows, **labels):
    return [row | {"label": labels.get(row["key"].replace("-", "_"), row["label"])} for row in rows]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("fixes.csv", "key,label\nkey-01-3,ant\nkey-01-0,2\n"),
        ("fixes.csv", '\ufeffFixes, March\r\n\r\nKey;Label\r\n key-01-3 ; ant\r\n"key-01-0";cat\r\n'),
        ("fixes.tsv", "\tlabel\tkey\n0\tant\tkey-01-3\n1\tcat\tkey-01-0\n".encode("utf-16")),
        ("fixes.jsonl", '{"key": "key-01-3", "label": "ant"}\n{"label": 2, "key": "key-01-0"}\n'),
        ("fixes.parquet", pd.DataFrame({"key": ["key-01-3", "key-01-0"], "label": [0, 2]}, [7, 3]).to_parquet()),
    ],
    ids=["plain", "excel", "pandas", "json", "parquet"],
)
def test_labels_are_fixed_in_the_one_part_that_holds_them(notes, name, text, capsys):
    before = {file.name for file in notes.url.glob("*.parquet")}
    result = update(notes, text, name, note="from review")
    expected = fixed(notes.rows, key_01_3=0, key_01_0=2)
    assert (result.updated, result.parts_rewritten, rows_in(notes.url)) == (2, 1, expected)
    assert len(before & {file.name for file in notes.url.glob("*.parquet")}) == 2
    assert rows_in(notes.url, 3) == notes.rows
    assert update(notes, text, name).status == "unchanged"
    assert maintain.verify(notes.url, deep=True).ok
    assert main(["info", str(notes.url), "--json"]) == 0
    counts = {each["id"]: each["rows"] for each in json.loads(capsys.readouterr().out)["classes"]["label"]}
    assert counts == Counter(row["label"] for row in expected)
    assert [(each.operation, each.updated, each.note) for each in maintain.history(notes.url)][-1] == (
        "update",
        2,
        "from review",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("key,label\nkey-00-0,cat\nkey-09-0,cat\n", "line 3: the key 'key-09-0' isn't in the dataset"),
        ("key,label\nkey-00-0,cat\nkey-00-0,bee\n", "line 3: the key 'key-00-0' repeats that of line 2"),
        ("key,label\nkey-00-0,cta\n", "line 2: there is no class 'cta'.*cat"),
        ("key,label\nkey-00-0,3\n", "line 2: there is no class '3'"),
        ("key,label\nkey-00-0,\n", "line 2.*null"),
        ("key,label\n,cat\n", "line 2 has no 'key'"),
        ("key,labl\nkey-00-0,cat\n", "'labl' is no field.*label"),
        ("key\nkey-00-0\n", "nothing to set"),
        ("key,label\n", "no rows"),
        ('{"key": "key-00-0", "label": 1}\n{"key": "key-00-1"}\n', "line 2 has other keys"),
    ],
)
def test_a_bad_table_stops_it_before_anything_is_written(notes, text, message):
    before = snapshot(notes.url)
    with pytest.raises(DataError, match=message):
        update(notes, text)
    assert snapshot(notes.url) == before


def test_a_key_that_several_rows_have_is_refused(notes):
    (notes.folder / "fixes.csv").write_text("label,key\ncat,x\n")
    with pytest.raises(DataError, match="is that of 4 rows"):
        maintain.update(notes.url, "label", notes.folder / "fixes.csv", **LOCAL)


def test_other_columns_can_be_left_out_and_a_dry_run_writes_nothing(notes, capsys):
    (notes.folder / "fixes.csv").write_text("reviewer,key,label\nme,key-00-0,cat\n")
    command, before = (
        ["update", str(notes.url), "--key", "key", "--from", str(notes.folder / "fixes.csv")],
        snapshot(notes.url),
    )
    assert main([*command, "-f", "label", "--dry-run", "--json", *CLI]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["status"], report["updated"], report["parts_rewritten"], snapshot(notes.url)) == (
        "ready",
        1,
        1,
        before,
    )
    assert main([*command, "-f", "label", *CLI]) == 0
    assert rows_in(notes.url) == fixed(notes.rows, key_00_0=2)


def test_class_names_that_are_numbers_have_two_readings(tmp_path):
    schema = Unischema("S", [UnischemaField("id", int), UnischemaField("label", int)])
    plain, url = write_dataset(tmp_path / "plain", schema, {"id": [5, 6], "label": [18, 18]}), tmp_path / "dataset"
    materialize(DatasetSource(plain, fields={"label": {"classes": [1, 18]}}), None, url, **LOCAL)
    (tmp_path / "fixes.csv").write_text("id,label\n005,1\n")
    with pytest.raises(DataError, match="--labels-are"):
        maintain.update(url, "id", tmp_path / "fixes.csv", **LOCAL)
    assert maintain.update(url, "id", tmp_path / "fixes.csv", labels_are="ids", **LOCAL).status == "unchanged"
    maintain.update(url, "id", tmp_path / "fixes.csv", labels_are="names", **LOCAL)
    assert open_dataset(url)[:].label.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--labels-are", "ids"], "applies only where"), (["--add", "n:int8", "--add", "n:str"], "twice")],
)
def test_no_option_is_ignored(notes, options, message, capsys):
    (notes.folder / "fixes.csv").write_text("key,label,n\nkey-00-0,cat,1\n")
    command = ["update", str(notes.url), "--key", "key", "--from", str(notes.folder / "fixes.csv"), "-f", "label"]
    assert main([*command, *options, *CLI]) == 2
    assert message in capsys.readouterr().err


def test_a_rounded_key_and_an_images_path_are_refused(tmp_path):
    image = UnischemaField("image", "uint8", (2, 2), CompressedImageCodec("png"))
    schema = Unischema("S", [UnischemaField("id", int), UnischemaField("n", int), image])
    rows = [{"id": 2**53 + n, "n": n, "image": np.zeros((2, 2), np.uint8)} for n in range(2)]
    url = write_dataset(tmp_path / "dataset", schema, rows)
    pd.DataFrame({"id": [float(2**53 + 1)], "n": [7]}).to_parquet(tmp_path / "fixes.parquet")
    with pytest.raises(DataError, match="lost its last digits"):
        maintain.update(url, "id", tmp_path / "fixes.parquet", **LOCAL)
    (tmp_path / "fixes.csv").write_text(f"id,image\n{2**53},a.png\n")
    with pytest.raises(DataError, match="loads no files"):
        maintain.update(url, "id", tmp_path / "fixes.csv", **LOCAL)


def test_the_folder_keeps_its_order_for_other_engines(tmp_path):
    schema = Unischema("S", [UnischemaField("id", int), UnischemaField("x", float, (2,), nullable=True)])
    url = write_dataset(tmp_path / "dataset", schema, {"id": range(6), "x": [None] * 6}, rows_per_part=1)
    for value in (1, 2):
        (tmp_path / "fixes.csv").write_text(f"id;x\n3;[{value} 0.5]\n")
        maintain.update(url, "id", tmp_path / "fixes.csv", **LOCAL)
    assert duckdb.sql(f"select id from '{url}/*.parquet'").fetchnumpy()["id"].tolist() == list(range(6))
    assert open_dataset(url)[3].x.tolist() == [2, 0.5]


def test_a_joined_column_is_null_elsewhere_and_appends_go_on(notes):
    for status in ("committed", "unchanged"):
        assert update(notes, "key,score\nkey-02-1,0.5\n", add={"score": "float32"}).status == status
    rows = notes.rows + nightly(notes.folder, notes.url, [3])
    assert rows_in(notes.url) == [row | {"score": 0.5 if row["key"] == "key-02-1" else None} for row in rows]
    assert "score" not in pd.read_parquet(notes.url)
    assert main(["compact", str(notes.url), *CLI]) == 0
    assert pd.read_parquet(notes.url).score.count() == 1


def ends(batch):
    return np.array([[blob[0], blob[-1]] for blob in batch["blob"]]) / (batch.label[:, None] + 1)


def test_a_column_is_computed_and_dropped(notes):
    command = ["add-column", str(notes.url), "ends", "--dtype", "float32", "--shape", "2", "--with", f"{__name__}:ends"]
    assert main([*command, "--batch-size", "2", *CLI]) == 0
    expected = [np.array([row["blob"][0], row["blob"][-1]]) / (row["label"] + 1) for row in notes.rows]
    np.testing.assert_allclose(open_dataset(notes.url)[:].ends, expected, rtol=1e-6)
    assert main([*command[:4], "float64", *command[5:], *CLI]) == SchemaError.exit_code
    rows = notes.rows + nightly(notes.folder, notes.url, [3])
    assert open_dataset(notes.url)[-1].ends is None
    assert main(["drop-column", str(notes.url), "ends", *CLI]) == 0
    assert rows_in(notes.url) == rows
    maintain.drop_column(notes.url, "label", **LOCAL)
    assert open_dataset(notes.url).classes == {}
    assert list(pd.read_parquet(notes.url).columns) == ["key", "blob"]


def test_a_column_that_is_not_nullable_stops_an_append_that_lacks_it(notes):
    maintain.add_column(notes.url, "size", "int32", lambda batch: list(map(len, batch.blob)), nullable=False, **LOCAL)
    with pytest.raises(SchemaError, match="'size'"):
        nightly(notes.folder, notes.url, [3])


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda batch: [1], DataError, "one value for each"),
        (lambda batch: None, DataError, "a NoneType"),
        (lambda batch: batch.label + 0.5, DataError, "'new'"),
        (lambda batch: batch.labl, WorkerError, "no field 'labl'"),
    ],
)
def test_a_function_that_fails_leaves_nothing(notes, function, error, message, dry_run):
    before = snapshot(notes.url)
    with pytest.raises(error, match=message):
        maintain.add_column(notes.url, "new", "int32", function, dry_run=dry_run, **LOCAL)
    assert snapshot(notes.url) == before


def test_a_backfill_would_undo_an_update(notes):
    update(notes, "key,label\nkey-01-0,ant\n")
    write_shard(notes.folder, 0, edition=1)
    append(notes.folder, notes.url, on_changed="replace")
    write_shard(notes.folder, 1, edition=1)
    with pytest.raises(ConflictError, match=r"01\.tar changed.*edited"):
        append(notes.folder, notes.url, on_changed="replace")
    for edition, on_changed in ((1, "replace_edited"), (2, "replace")):
        write_shard(notes.folder, 1, edition)
        append(notes.folder, notes.url, on_changed=on_changed)
        assert rows_in(notes.url) == shard_rows(2) + shard_rows(0, 1) + shard_rows(1, edition)


@pytest.mark.parametrize("command", ["add-column", "drop-column"])
def test_a_change_of_columns_that_was_killed_after_its_commit_is_finished_by_a_rerun(notes, command, monkeypatch):
    edit = {
        "add-column": lambda: maintain.add_column(notes.url, "ends", "float32", ends, shape=[2], **LOCAL),
        "drop-column": lambda: maintain.drop_column(notes.url, "label", **LOCAL),
    }[command]
    real = finish.commit

    def commit_and_die(folder, manifest):
        real(folder, manifest)
        raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(finish, "commit", commit_and_die)
        edit()
    result = edit()
    assert (result.status, result.version) == ("unchanged", 4)
    expected = {"add-column": ["key", "label", "blob"], "drop-column": ["key", "blob"]}[command]
    assert list(pd.read_parquet(notes.url).columns) == expected


def test_another_function_or_a_misspelt_field_is_no_rerun(notes):
    maintain.add_column(notes.url, "size", "int64", lambda batch: list(map(len, batch.blob)), **LOCAL)
    with pytest.raises(SchemaError, match="has a field 'size' already"):
        maintain.add_column(notes.url, "size", "int64", lambda batch: list(map(len, batch.key)), **LOCAL)
    with pytest.raises(SchemaError, match="no field 'sise'"):
        maintain.drop_column(notes.url, "sise", **LOCAL)


def test_a_backfill_that_would_lose_the_values_of_an_added_field_is_a_conflict(notes):
    (notes.folder / "notes.csv").write_text("key,note\nkey-01-2,blurred\n")
    maintain.update(notes.url, "key", notes.folder / "notes.csv", add={"note": "str"}, **LOCAL)
    write_shard(notes.folder, 0, edition=1)
    assert append(notes.folder, notes.url, on_changed="replace").written == 4
    write_shard(notes.folder, 1, edition=1)
    with pytest.raises(ConflictError, match="have been edited"):
        append(notes.folder, notes.url, on_changed="replace")
    assert [row["note"] for row in rows_in(notes.url) if row["key"] == "key-01-2"] == ["blurred"]
