import codecs
import datetime
import json
import shutil
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.reading import check_numbered, ids
from unischema import make_reader, open_dataset
from unischema.errors import DataError, NotFoundError, SchemaError, StorageError, UsageError


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


def rows_of(url, **options):
    return [row._asdict() for row in make_reader(url, is_batch=False, shuffle=False, **options)]


def test_column_types(tmp_path):
    noon = datetime.datetime(2020, 1, 1, 12)
    cases = {
        "small": (pa.array([255, None], pa.uint8()), np.uint8(255)),
        "half": (pa.array([1.5, None], pa.float32()), np.float32(1.5)),
        "large": (pa.array(["é", None], pa.large_string()), "é"),
        "category": (pa.array(["a", None]).dictionary_encode(), "a"),
        "digest": (pa.array([b"a\0", None], pa.binary(2)), b"a\0"),
        "price": (pa.array([Decimal("1.50"), None]), Decimal("1.50")),
        "day": (pa.array([noon.date(), None]), np.datetime64("2020-01-01")),
        "millis": (pa.array([noon, None], pa.timestamp("ms", "Asia/Tokyo")), np.datetime64(noon, "us")),
        "nanos": (pa.array([1, None], pa.timestamp("ns")), np.datetime64(1, "ns")),
        "nested": (pa.array([[[1], [2]], None], pa.large_list(pa.list_(pa.int8()))), np.array([[1], [2]], np.int8)),
        "words": (pa.array([["a", "b"], None]), np.array(["a", "b"], object)),
    }
    path = write(tmp_path / "a.parquet", **{name: column for name, (column, _) in cases.items()})
    first, second = rows_of(path)
    assert set(second.values()) == {None}
    for name, (_, expected) in cases.items():
        assert np.all(first[name] == expected), name
        assert getattr(first[name], "dtype", type(first[name])) == getattr(expected, "dtype", type(expected)), name


def test_fixed_lists_structs_and_what_cannot_be_read(tmp_path):
    columns = {
        "pair": pa.array([[1, 2], [3, 4]], pa.list_(pa.int32(), 2)),
        "image": [{"bytes": b"x", "size": {"w": 3}}, None],
        "a.b": [1, 2],
        "tags": pa.array([1, 2], pa.time32("s")),
    }
    path = write(tmp_path / "a.parquet", **columns)
    with pytest.warns(UserWarning, match=r"left out: tags \(time"):
        batch = next(make_reader(path, shuffle=False))
    assert {name: column.tolist() for name, column in batch._asdict().items()} == {
        "pair": [[1, 2], [3, 4]],
        "image_bytes": [b"x", None],
        "image_size_w": [3, None],
        "a_b": [1, 2],
    }
    assert rows_of(path, schema_fields=["a.b"], filters=[("image.size.w", "=", 3)]) == [{"a_b": 1}]
    with pytest.raises(SchemaError, match="'tags' .* can't be read"):
        make_reader(path, schema_fields=["tags"])


def test_sparks_timestamps_keep_their_range(tmp_path):
    times = [datetime.datetime(9999, 12, 31, 0, 0, 0, 1), datetime.datetime(1500, 1, 1)]
    pq.write_table(pa.table({"when": times}), tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert open_dataset(tmp_path)[:].when.tolist() == times


def test_hive_partitions(tmp_path):
    write(tmp_path / "year=2023/code=007/000000_0", id=[0, 1])
    write(tmp_path / "year=2024/code=a%2Fb/part.snappy.parquet", id=[2])
    write(tmp_path / "year=2024/code=__HIVE_DEFAULT_PARTITION__/part.parquet", id=[3])
    write(tmp_path / "_temporary/year=2024/part.parquet", id=[99])
    for name in ("_SUCCESS", "README.md", "LICENSE", "year=2023/code=007/.000000_0.crc"):
        (tmp_path / name).write_text("other")
    found = sorted((row["id"], row["year"], row["code"]) for row in rows_of(tmp_path))
    assert found == [(0, 2023, "007"), (1, 2023, "007"), (2, 2024, "a/b"), (3, 2024, None)]
    assert rows_of(tmp_path, schema_fields=["year"], filters=[("code", "=", "007")]) == [{"year": 2023}] * 2
    reader = make_reader(tmp_path, filters=[("year", "=", "2024")])
    assert (sorted(ids(reader)), reader.diagnostics["row_groups_read"]) == ([2, 3], 2)


def test_files_whose_schemas_differ(tmp_path):
    write(tmp_path / "a.parquet", id=pa.array([1], pa.int32()), note=[None])
    write(tmp_path / "b.parquet", extra=[0.5], id=[2**40], note=["x"])
    assert rows_of(tmp_path) == [{"id": 1, "note": None, "extra": None}, {"id": 2**40, "note": "x", "extra": 0.5}]
    write(tmp_path / "c.parquet", id=["text"])
    with pytest.raises(DataError, match="c.parquet, field 'id': it is string here, but int64 in .*a.parquet"):
        make_reader(tmp_path)


@pytest.mark.parametrize("content", [b"", b"text", b"PAR1" + b"\0" * 20, b"PAR1" + b"\xff" * 20 + b"\x10\0\0\0PAR1"])
def test_a_damaged_file_is_never_passed_over(tmp_path, content):
    write(tmp_path / "a.parquet", id=[1])
    (tmp_path / "b.parquet").write_bytes(content)
    with pytest.raises(DataError, match="b.parquet: .*Replace it"):
        make_reader(tmp_path)


def test_a_file_that_changes_is_noticed(tmp_path):
    write(tmp_path / "a.parquet", id=[1, 2])
    reader, started = make_reader(tmp_path), make_reader(tmp_path, batch_size=1)
    next(started)
    write(tmp_path / "a.parquet", id=[3, 4, 5])
    with pytest.raises(StorageError, match="a.parquet changed"):
        list(reader)
    with pytest.raises(UsageError, match="have changed since"):
        make_reader(tmp_path, state=started.state_dict())


def test_folders_that_are_not_plain_parquet(tmp_path):
    with pytest.raises(NotFoundError, match="holds no manifest"):
        make_reader(tmp_path)
    with pytest.raises(NotFoundError, match="no dataset at .*missing"):
        make_reader(tmp_path / "missing")
    write(tmp_path / "a.parquet", id=[1])
    with pytest.raises(UsageError, match="no version 1"):
        make_reader(tmp_path, version=1)
    write(tmp_path / "_delta_log/0.checkpoint.parquet", id=[1])
    with pytest.raises(UsageError, match="table of Delta"):
        make_reader(tmp_path)


def test_a_spark_streams_output_is_refused_as_it_may_hold_uncommitted_files(tmp_path):
    path = write(tmp_path / "part-0.parquet", id=[1])
    (tmp_path / "_spark_metadata").mkdir()
    (tmp_path / "_spark_metadata/0").write_text("v1\n")
    with pytest.raises(UsageError, match=r"Structured Streaming.*`spark` source"):
        make_reader(tmp_path)
    assert rows_of(path) == [{"id": 1}]


def test_a_list_of_files(tmp_path, numbered):
    files = [write(tmp_path / f"k={n}/a.parquet", id=[n]) for n in (2, 1)]
    assert rows_of(files) == [{"id": 2, "k": 2}, {"id": 1, "k": 1}]
    with pytest.raises(UsageError, match="WeightedSamplingReader"):
        make_reader([numbered, numbered])


@pytest.mark.parametrize("encode", [str.encode, lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()])
def test_a_manifest_of_files_finds_their_schema(numbered, tmp_path, encode):
    first, second, third = sorted(shutil.copytree(numbered, tmp_path / "data").glob("*.parquet"))
    lines = [
        {"source": f"data/{second.name}", "usage": "TRAIN"},
        {"source": first.as_uri(), "source-type": " Parquet ", "usage": "train "},
        {"source": str(third), "usage": "EVAL"},
        {"source": "cat.jpg", "source-type": "image"},
    ]
    listing = tmp_path / "files.manifest"
    listing.write_bytes(encode("\n\n".join(map(json.dumps, lines))))
    batches = list(make_reader(listing, shuffle=False, usage="train", schema_fields=["id", "image", "matrix"]))
    for batch in batches:
        check_numbered(batch)
    assert ids(batches) == [*range(40, 80), *range(40)]
    assert len(open_dataset(listing)) == 100
    with pytest.raises(UsageError, match="It has: EVAL, TRAIN"):
        make_reader(listing, usage="TEST")


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("", DataError, "lists no Parquet"),
        ('{"source": "a.jpg"}', DataError, "`annotations` source"),
        ('{"path": "a.parquet"}', DataError, "line 1 names no file"),
        ('{"source": "a.parquet", "source-type": "parqet"}', DataError, "line 1 .* 'parqet'"),
        ('{"source": "gone.parquet"}', NotFoundError, "gone.parquet"),
    ],
)
def test_a_wrong_manifest_of_files(tmp_path, text, error, message):
    (tmp_path / "files.manifest").write_text(text)
    with pytest.raises(error, match=message):
        make_reader(tmp_path / "files.manifest")
