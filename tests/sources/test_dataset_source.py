import datetime
import decimal
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.support.datasets import RowsSource, write_dataset
from tests.support.sources import PICTURE, convert, picture, rows_at, schema_of
from unischema import open_dataset
from unischema.errors import ConflictError, UsageError
from unischema.predicates import in_set
from unischema.sources import DatasetSource

FIELDS = {
    "n": "int32",
    "label": "int64",
    "photo": {"dtype": "uint8", "shape": [8, 8], "codec": "jpeg"},
    "grid": {"dtype": "float32", "shape": [2, None], "codec": "ndarray_compressed", "nullable": True},
    "note": {"dtype": "str", "nullable": True},
}
NAMES = ("cat", "dog", "owl")


def rows(numbers):
    for n in numbers:
        file = io.BytesIO()
        Image.fromarray(np.random.default_rng(n).integers(0, 255, (8, 8), np.uint8)).save(file, "jpeg")
        grid = np.full((2, n), n, np.float32) if n % 4 else None
        yield {"n": n, "label": NAMES[n % 3], "photo": file.getvalue(), "grid": grid, "note": [None, "", " a\n"][n % 3]}


def write(path, numbers, **options):
    options |= {"rows_per_part": 4, "row_group_rows": 3, "class_entries": ["label"]}
    return write_dataset(path, schema_of(**FIELDS), list(rows(numbers)), **options)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write(tmp_path_factory.mktemp("original") / "set", range(10))


def stored(url, column=None):
    table = pq.read_table(url).sort_by("n")
    return table[column].to_pylist() if column else table


def test_a_copy_has_the_same_cells_and_classes_in_one_part(original, tmp_path):
    written = convert(DatasetSource(original), None, tmp_path / "out")
    assert stored(tmp_path / "out").equals(stored(original))
    assert [row[0] for row in written.rows] == list(range(10))
    assert written.classes == {"label": dict(enumerate(NAMES))}
    assert len(list((tmp_path / "out").glob("*.parquet"))) == 1


def test_filters_and_predicates_choose_rows_and_belong_to_the_job(original, tmp_path):
    def subset(least, labels):
        source = DatasetSource(original, filters=[("n", ">=", least)], predicate=in_set(labels, "label"))
        return convert(source, None, tmp_path / "out")

    assert subset(5, {0, 2}).rows == [row for row in rows_at(original) if row[0] in (5, 6, 8, 9)]
    assert subset(5, {2, 0}).result.status == "unchanged"
    for other in ((4, {0, 2}), (5, {0})):
        with pytest.raises(ConflictError):
            subset(*other)


def test_a_migration_keeps_the_cells_that_it_neednt_touch(original, tmp_path):
    changes = {"n": "int64", "label": "uint8", "grid": FIELDS["grid"] | {"codec": "ndarray"}}
    added = {"extra": {"dtype": "int8", "nullable": True}, "raw": "bytes"}
    source = DatasetSource(original, fields={"raw": "photo"})
    written = convert(source, schema_of(**FIELDS | changes | added), tmp_path / "out")
    assert [row[:6] for row in written.rows] == [(*row, None) for row in rows_at(original)]
    assert stored(tmp_path / "out", "photo") == stored(tmp_path / "out", "raw") == stored(original, "photo")
    assert written.classes == {"label": dict(enumerate(NAMES))}


def test_other_classes_go_by_name(original, tmp_path):
    source = DatasetSource(original, fields={"label": {"classes": ["owl", "cat", "dog"]}})
    written = convert(source, schema_of(n="int32", label="int64"), tmp_path / "out")
    assert written.rows == [(n, (n + 1) % 3) for n in range(10)]


def test_a_transform_gets_values_and_image_files(original, tmp_path):
    def transform(entries):
        width = Image.open(io.BytesIO(entries["photo"])).width
        return None if entries["grid"] is None else {"n": entries["grid"].size + width}

    written = convert(DatasetSource(original, transform=transform), schema_of(n="int32"), tmp_path / "out")
    assert (written.rows, written.result.dropped) == ([(2 * n + 8,) for n in range(10) if n % 4], 3)


def test_nulls_dont_enter_a_field_that_refuses_them(original, tmp_path):
    written = convert(DatasetSource(original), schema_of(n="int32", note="str"), tmp_path / "out", max_rejects=4)
    assert [n for n, _ in written.rows] == [n for n in range(10) if n % 3]


def test_boxes_and_masks_go_on_following_a_resized_image(tmp_path):
    varying = PICTURE | {"shape": [None, None]}
    schema = schema_of(image=varying, mask=varying, boxes={"dtype": "float32", "shape": [None, 4]})
    row = {"image": picture(9, size=(8, 8)), "mask": picture(1, size=(8, 8)), "boxes": [[2, 2, 4, 4]]}
    fields = {"mask": {"follows": "image"}, "boxes": {"follows": "image", "box": "xywh"}}
    convert(RowsSource({"one": [row]}, fields=fields), schema, tmp_path / "large")
    convert(DatasetSource(tmp_path / "large", fields={"image": {"max_side": 4}}), None, tmp_path / "small")
    small = open_dataset(tmp_path / "small")[0]
    assert (small.image.shape, small.mask.shape, small.boxes.tolist()) == ((4, 4), (4, 4), [[1, 1, 2, 2]])


def test_versions_and_appending_what_the_source_gained(tmp_path):
    url, copy = write(tmp_path / "set", range(5)), tmp_path / "copy"
    write(url, range(5, 8), mode="append")
    assert len(convert(DatasetSource(url, version=1), None, copy).rows) == 5
    assert convert(DatasetSource(url), None, copy, mode="append").rows == rows_at(url)
    write(url, range(1, 9), mode="overwrite")
    with pytest.raises(ConflictError, match="changed"):
        convert(DatasetSource(url), None, copy, mode="append")


def test_tasks_are_about_part_mb_and_travel_to_workers(tmp_path):
    blobs = [np.random.default_rng(n).bytes(300_000) for n in range(10)]
    url = write_dataset(tmp_path / "set", schema_of(blob="bytes"), {"blob": blobs}, row_group_rows=1)
    assert convert(DatasetSource(url, part_mb=1), None, tmp_path / "out", workers=2).rows == [(b,) for b in blobs]
    assert sorted(pq.read_metadata(part).num_rows for part in (tmp_path / "out").glob("*.parquet")) == [2, 4, 4]


def test_plain_partitioned_parquet(tmp_path):
    row = {"at": datetime.datetime(2020, 1, 2, 3, 4, 5, 6), "price": decimal.Decimal("1.50"), "tags": ["a", "b"]}
    for day in (1, 2):
        (tmp_path / "in" / f"day={day}").mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist([row]), tmp_path / "in" / f"day={day}" / "0.parquet")
    convert(DatasetSource(tmp_path / "in", filters=[("day", "=", 2)]), None, tmp_path / "out")
    assert pq.read_table(tmp_path / "out").to_pylist() == [row | {"day": 2}]


def test_a_column_that_no_field_can_hold_isnt_dropped_unasked(tmp_path):
    pq.write_table(pa.table({"n": [1], "parts": pa.array([1], pa.time32("s"))}), tmp_path / "in.parquet")
    with pytest.raises(UsageError, match="'parts'"):
        convert(DatasetSource(tmp_path / "in.parquet"), None, tmp_path / "out")
    assert convert(DatasetSource(tmp_path / "in.parquet"), schema_of(n="int8"), tmp_path / "out").rows == [(1,)]


@pytest.mark.parametrize("release", ["0.4.0", "0.7.6"])
def test_petastorms_datasets_migrate(shared_data, tmp_path, release):
    old = shared_data / "petastorm" / release
    assert convert(DatasetSource(old), None, tmp_path / "out").rows == rows_at(old)
    ours, theirs = (pq.read_table(url, columns=["id", "image_png"]).sort_by("id") for url in (tmp_path / "out", old))
    assert ours.to_pylist() == theirs.to_pylist()
