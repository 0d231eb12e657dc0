"""Fields that lie in column files, schemas that grow, splits, and values written back from frames."""

import io
import itertools
from collections import Counter

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.support.notes import files_holding
from unischema import maintain, make_reader, materialize, open_dataset
from unischema.dataset import column_files
from unischema.errors import ConflictError, CorruptDatasetError, DataError, SchemaError, UsageError
from unischema.predicates import in_pseudorandom_split, in_reduce
from unischema.sources import DatasetSource, ImagesSource

LOCAL = {"engine": "local", "workers": 1}
IMAGE = {"dtype": "uint8", "shape": [32, 32, 3], "codec": "png"}
FIELDS = {"id": "int64", "image": IMAGE}


def pixels(n):
    return np.random.default_rng(n).integers(0, 256, (32, 32, 3), np.uint8)


def append(url, ids, fields=FIELDS, extra=lambda n: {}, **options):
    rows = [{"id": n, "image": pixels(n), **extra(n)} for n in ids]
    return materialize(rows, {"fields": fields}, url, mode="append", row_group_rows=4, **LOCAL, **options)


def values(url, name, **options):
    return {int(row.id): row[name] for row in open_dataset(url, schema_fields=["id", name], **options)}


def in_folder(url):
    return duckdb.sql(f"select * from read_parquet('{url}/**/*.parquet') order by id").df()


@pytest.fixture
def photos(tmp_path):
    url = tmp_path / "photos"
    append(url, range(10)), append(url, range(10, 20))
    maintain.update(
        url, "id", pd.DataFrame({"id": range(15), "loss": np.arange(15) / 2}), add={"loss": "float32"}, **LOCAL
    )
    return url


LOSSES = {n: n / 2 if n < 15 else None for n in range(20)}


@pytest.mark.parametrize("read_whole_up_to", [0, 1 << 20])
def test_every_way_of_reading_sees_one_table(photos, monkeypatch, read_whole_up_to):
    monkeypatch.setattr(column_files, "_READ_WHOLE_BYTES", read_whole_up_to)
    maintain.add_column(photos, "words", "str", lambda b: [[f"w{n}"] * n for n in b.id], shape=(None,), **LOCAL)
    assert values(photos, "loss") == LOSSES
    assert {n: list(each) for n, each in values(photos, "words").items()} == {n: [f"w{n}"] * n for n in range(20)}
    for shuffle in (True, "global"):
        with make_reader(photos, is_batch=False, shuffle=shuffle, filters=[("loss", ">", 5)]) as reader:
            rows = sorted(reader, key=lambda row: row.id)
        assert [(row.id, row.loss) for row in rows] == [(n, n / 2) for n in range(11, 15)]
        assert all((row.image == pixels(row.id)).all() for row in rows)
    arrow = open_dataset(photos).to_arrow()
    assert dict(duckdb.sql("select id, loss from arrow").fetchall()) == LOSSES
    assert duckdb.sql("select id, len(words) from arrow where loss = 3").fetchall() == [(6, 6)]
    assert arrow.to_table()["image"].equals(pa.chunked_array([in_folder(photos)["image"].map(bytes).tolist()]))
    materialize(DatasetSource(photos), None, photos.with_name("copy"), **LOCAL)
    assert in_folder(photos.with_name("copy"))["loss"].fillna(-1).tolist() == [
        -1 if v is None else v for v in LOSSES.values()
    ]


@pytest.mark.spark
def test_spark_sees_the_column_and_writes_values_back(photos, spark):
    frame = open_dataset(photos, schema_fields=["id", "loss"], filters="loss < 1.2").to_spark(spark)
    assert sorted(map(tuple, frame.collect())) == [(0, 0), (1, 0.5), (2, 1)]
    assert maintain.update(photos, "id", frame.selectExpr("id", "loss + 9 as loss"), **LOCAL).updated == 3
    assert maintain.delete(photos, key="id", keys=frame.where("id = 0"), **LOCAL).removed == 1
    assert values(photos, "loss")[2] == 10


def test_setting_and_dropping_the_column_leaves_the_parts_alone(photos):
    parts = {path: path.stat().st_mtime_ns for path in photos.glob("*.parquet")}
    result = maintain.update(photos, "id", pa.table({"id": [3, 17], "loss": [None, 8.0]}), **LOCAL)
    assert (result.updated, values(photos, "loss")) == (2, LOSSES | {3: None, 17: 8})
    assert 0 < result.bytes_written < sum(path.stat().st_size for path in parts) / 20
    assert maintain.diff(photos, 3, 4, key="id").changed_cells == {"loss": 2}
    maintain.drop_column(photos, "loss", **LOCAL)
    assert {path: path.stat().st_mtime_ns for path in photos.glob("*.parquet")} == parts
    assert list(in_folder(photos)) == list(open_dataset(photos).schema.fields) == ["id", "image"]
    assert values(photos, "loss", version=3) == LOSSES
    assert all(pq.ParquetFile(path).num_row_groups == 3 for path in photos.glob("_index/*.column"))


def test_edits_keep_the_files_in_step_until_compact_folds_them_in(photos):
    maintain.delete(photos, where="id in (1, 12)", **LOCAL)
    append(photos, [20])
    append(photos, [21], FIELDS | {"loss": {"dtype": "float32", "nullable": True}}, lambda n: {"loss": 1})
    expected = {n: loss for n, loss in LOSSES.items() if n not in (1, 12)} | {20: None, 21: 1}
    assert (values(photos, "loss"), list(in_folder(photos))) == (expected, ["id", "image"])
    maintain.update(photos, "id", pa.table({"id": [0], "loss": [5.0]}), **LOCAL)
    maintain.restore(photos, 6, **LOCAL)
    maintain.vacuum(photos, retain_days=0)
    assert len(list(photos.glob("_index/*.column"))) == 3
    assert (values(photos, "loss"), maintain.verify(photos, deep=True).problems) == (expected, [])
    assert [each.readable for each in maintain.history(photos)][-3:] == [False, False, True]


def test_compact_shows_the_column_to_readers_of_the_folder(photos, run):
    run("compact", photos, "--engine", "local", "--workers", 1)
    assert in_folder(photos)["loss"].fillna(-1).tolist() == [-1 if loss is None else loss for loss in LOSSES.values()]
    assert values(photos, "loss") == LOSSES


def test_a_purge_reaches_every_column_file_that_the_row_was_in(photos):
    for text in ("first secret", "second secret"):
        maintain.update(photos, "id", pa.table({"id": [4, 5], "note": [text, "kept"]}), add={"note": "str"}, **LOCAL)
    assert files_holding(photos, b"first secret")
    maintain.delete(photos, key="id", keys=[4], purge=True, **LOCAL)
    assert files_holding(photos, b"secret") == []
    assert (values(photos, "note")[5], maintain.verify(photos).problems) == ("kept", [])


def test_a_damaged_column_file_is_found(photos):
    path = sorted(photos.glob("_index/*.column"))[0]
    path.write_bytes(path.read_bytes()[:30] + b"\xff" + path.read_bytes()[31:])
    assert [(each.kind, each.file) for each in maintain.verify(photos).problems] == [
        ("checksum", f"_index/{path.name}")
    ]
    with pytest.raises(CorruptDatasetError, match="checksum"):
        values(photos, "loss")


def test_row_numbers_hold_for_their_version(photos):
    losses = pd.DataFrame({"row_number": [2, 13], "loss": [20.0, 130.0]})
    with pytest.raises(UsageError, match="give the `version`"):
        maintain.update(photos, "__row__", losses, **LOCAL)
    append(photos, [20])
    maintain.delete(photos, key="__row__", keys=[19], version=3, **LOCAL)
    with pytest.raises(ConflictError, match="Row 13 of version 3 may have another number"):
        maintain.update(photos, "__row__", losses, version=3, **LOCAL)
    with pytest.raises(DataError, match="version 1 has no row 13"):
        maintain.update(photos, "__row__", losses, version=1, **LOCAL)
    assert maintain.update(photos, "__row__", losses, version=5, **LOCAL).updated == 2
    assert values(photos, "loss") == {n: loss for n, loss in LOSSES.items() if n != 19} | {2: 20, 13: 130, 20: None}


def test_a_schema_grows_in_one_version(tmp_path):
    first = pa.table({"id": pa.array([0, 1], pa.int32()), "x": pa.array([0.1, 2], pa.float32())})
    second = pa.table({"id": [2**40], "x": [0.1], "tags": [["a"]]})
    materialize(first, None, tmp_path, mode="append", **LOCAL)
    with pytest.raises(SchemaError, match="(?s)'id' is .dtype: int32.*'x'.*'tags' is absent.*merge_schema: true"):
        materialize(second, None, tmp_path, mode="append", **LOCAL)
    assert materialize(second, None, tmp_path, mode="append", merge_schema=True, **LOCAL).datasets[0].version == 2
    assert materialize(second, None, tmp_path, mode="append", **LOCAL).status == "unchanged"
    materialize(first.slice(1), None, tmp_path, mode="append", merge_schema=True, **LOCAL)
    expected = [(0, float(np.float32(0.1)), None), (1, 2, None), (2**40, 0.1, ["a"]), (1, 2, None)]
    assert [
        (row.id, row.x, row.tags if row.tags is None else list(row.tags)) for row in open_dataset(tmp_path)
    ] == expected
    assert len({str(pq.read_schema(path)) for path in tmp_path.glob("*.parquet")}) == 1
    assert Counter(map(str, duckdb.sql(f"from '{tmp_path}/*.parquet'").fetchall())) == Counter(
        str((i, float(x), t)) for i, x, t in expected
    )
    for lossy in ({"id": [0.5], "x": [1.0]}, {"id": ["a"], "x": [1.0]}):
        with pytest.raises(SchemaError, match="(?s)'id' is.*can't merge those"):
            materialize(pa.table(lossy), None, tmp_path, mode="append", merge_schema=True, **LOCAL)


def test_a_field_that_an_append_adds_beside_photos_copies_none(photos):
    parts = set(photos.glob("*.parquet"))
    wider = FIELDS | {"loss": {"dtype": "float64", "nullable": True}, "camera": "str"}
    append(photos, [20], wider, lambda n: {"loss": 0.1, "camera": "new"}, merge_schema=True)
    assert parts < set(photos.glob("*.parquet"))
    assert values(photos, "loss") == LOSSES | {20: 0.1}
    assert values(photos, "camera") == dict.fromkeys(range(20)) | {20: "new"}


NESTED = pa.table(
    {
        "meta": [{"size": 1, "at": {"x": 2.5}}, None],
        "objects": [[{"name": "cat", "score": 0.5}, {"name": None, "score": None}], None],
        "counts": pa.array([[("a", 1), ("b", 2)], []], pa.map_(pa.string(), pa.int64())),
    }
)
FLAT = {
    "meta.size": [1, None],
    "meta.at.x": [2.5, None],
    "objects.name": [["cat", None], None],
    "objects.score": [[0.5, None], None],
    "counts.key": [["a", "b"], []],
    "counts.value": [[1, 2], []],
}


@pytest.mark.parametrize("given", ["table", "files", pytest.param("spark", marks=pytest.mark.spark)])
def test_nested_columns_are_taken_as_they_are(tmp_path, request, given):
    pq.write_table(NESTED, tmp_path / "in.parquet")
    if given == "spark":
        spark = request.getfixturevalue("spark")
        materialize(spark.read.parquet(str(tmp_path / "in.parquet")), None, tmp_path / "out", spark=spark)
    else:
        materialize(
            NESTED if given == "table" else DatasetSource(tmp_path / "in.parquet"), None, tmp_path / "out", **LOCAL
        )
    assert pq.read_table(tmp_path / "out").to_pydict() == FLAT
    for url in (tmp_path / "out", tmp_path / "in.parquet"):
        row = open_dataset(url)[0]
        assert list(row["objects.name"]) == ["cat", None]
        np.testing.assert_equal(row["objects.score"], [0.5, np.nan])


def test_a_null_among_integers_is_no_zero(tmp_path):
    with pytest.raises(DataError, match="nullable field of floats"):
        materialize(pa.table({"ids": [[1, None]]}), None, tmp_path, **LOCAL)


def people(ids):
    return pa.table({"id": list(ids), "label": [int(n % 10 == 0) for n in ids], "patient": [f"p{n % 70}" for n in ids]})


@pytest.mark.parametrize("seed", range(3))
def test_a_stratified_split_is_exact_and_later_rows_follow_its_rule(tmp_path, seed):
    materialize(people(range(500)), None, tmp_path, mode="append", **LOCAL)
    for status in ("committed", "unchanged"):
        assert (
            maintain.split(tmp_path, {"train": 0.8, "val": 0.2}, stratify="label", seed=seed, **LOCAL).status == status
        )
    before = values(tmp_path, "split")
    assert Counter((n % 10 == 0, side) for n, side in before.items()) == {
        (False, "train"): 360,
        (False, "val"): 90,
        (True, "train"): 40,
        (True, "val"): 10,
    }
    maintain.delete(tmp_path, where="id < 499", **LOCAL)
    materialize(people(range(2500)), None, tmp_path, mode="append", **LOCAL)
    after = values(tmp_path, "split")
    assert before.items() <= after.items()
    assert 0.17 < Counter(after.values())["val"] / 2500 < 0.23


def test_a_group_is_never_divided(tmp_path, run):
    materialize(people(range(210)), None, tmp_path, mode="append", **LOCAL)
    run("split", tmp_path, "--folds", 5, "--group", "patient", "--field", "fold", "--engine", "local", "--workers", 1)
    assert Counter(values(tmp_path, "fold").values()) == dict.fromkeys(range(5), 42)
    materialize(people(range(210, 400)), None, tmp_path, mode="append", **LOCAL)
    assert len({(n % 70, fold) for n, fold in values(tmp_path, "fold").items()}) == 70
    with pytest.raises(SchemaError, match="Drop 'fold' first"):
        maintain.drop_column(tmp_path, "patient", **LOCAL)
    assert "add up to 1" in run("split", tmp_path, "--into", "a=0.5,b=0.2", fails=True)
    assert "would get no rows" in run("split", tmp_path, "--folds", 3, "--group", "label", fails=True)


def test_nested_hash_splits_are_refused_unless_the_inner_has_a_seed(tmp_path):
    materialize(people(range(500)), None, tmp_path / "all", **LOCAL)
    train = in_pseudorandom_split([0.8, 0.2], 0, "id")
    materialize(DatasetSource(tmp_path / "all", predicate=train), None, tmp_path / "train", **LOCAL)
    with pytest.raises(UsageError, match="Give the inner split a `seed`"):
        in_reduce([train, in_pseudorandom_split([0.9, 0.1], 1, "id")], all)
    with pytest.raises(UsageError, match="takes none of"):
        make_reader(tmp_path / "train", predicate=in_pseudorandom_split([0.9, 0.1], 1, "id"))
    assert (
        20 < make_reader(tmp_path / "train", predicate=in_pseudorandom_split([0.9, 0.1], 1, "id", seed=1)).num_rows < 60
    )


def test_a_notebook_shows_text_as_text(tmp_path):
    name = "<b>cat&"
    for n in range(2):
        (tmp_path / "in" / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels(n)).save(tmp_path / "in" / name / f"{n}.png")
    materialize(
        ImagesSource(tmp_path / "in"),
        {"fields": {"image": IMAGE, "label": "int64", "path": "str"}},
        tmp_path / "out",
        **LOCAL,
    )
    page = open_dataset(tmp_path / "out")._repr_html_()
    assert name not in page
    assert "<td>&lt;b&gt;cat&amp;</td><td>2</td>" in page
    assert "data:image/jpeg;base64," in page


def test_to_pandas_and_info(photos, run):
    frame = open_dataset(photos, schema_fields=["id", "image", "loss", "__row__"], filters="id >= 14").to_pandas()
    assert frame["id"].tolist() == frame["row_number"].tolist() == list(range(14, 20))
    assert frame["loss"].isna().tolist() == [False] + [True] * 5
    assert (frame["image"][1] == pixels(15)).all()
    assert ["loss", "5", "0.0", "7.0"] in [
        line.replace("-0.0", "0.0").split() for line in run("info", photos).splitlines()
    ]


def test_train_write_back_fix_append_and_train_again(tmp_path):
    """Dark photos are of the class 0, and light ones of the class 1. Two photos are in the wrong folder."""
    url, schema = tmp_path / "dataset", {"fields": {"image": IMAGE, "label": "int64", "path": "str"}}

    def take_day(day, numbers):
        for n in numbers:
            folder = tmp_path / day / ("dark", "light")[(n + (n in (4, 7))) % 2]
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels(n) // 2 + n % 2 * 120).save(folder / f"{n}.png")
        materialize(ImagesSource(tmp_path / day), schema, url, mode="append", **LOCAL)

    def train():
        with make_reader(url, filters=[("split", "=", "train")], batch_size=1000) as reader:
            batch = next(reader)
        slope, offset = np.polyfit(batch.image.mean(axis=(1, 2, 3)), batch.label, 1)
        everything = open_dataset(url, schema_fields=["image", "label", "__row__"])
        rows = everything[:]
        losses = (slope * rows.image.mean(axis=(1, 2, 3)) + offset - rows.label) ** 2
        frame = pd.DataFrame({"row_number": rows.row_number, "loss": losses.astype(np.float32)})
        maintain.update(url, "__row__", frame, version=everything.version, add={"loss": "float32"}, **LOCAL)
        return len(rows.label), losses.max()

    take_day("monday", range(30))
    maintain.split(url, {"train": 0.8, "val": 0.2}, stratify="label", **LOCAL)
    assert train()[1] > 0.5
    sheet = open_dataset(url).preview(2, sort="-loss", show=["label", "path"])
    sheet.save(io.BytesIO(), "png")
    worst = open_dataset(url).take(sheet.info["rows"])
    assert sorted(worst.path) == ["dark/7.png", "light/4.png"]
    maintain.update(url, "path", pd.DataFrame({"path": worst.path, "label": 1 - worst.label}), **LOCAL)
    take_day("tuesday", range(30, 40))
    rows, worst_loss = train()
    assert (rows, worst_loss < 0.01) == (40, True)
    assert set(itertools.chain(open_dataset(url)[:].split)) == {"train", "val"}
