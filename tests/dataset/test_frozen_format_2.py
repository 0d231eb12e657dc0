"""A dataset of format 2, kept as it was written. Never regenerate it.

Ten appends, an update, a purge and a delete made it. So it has shared lists, logs of classes, marks, ended versions,
row indexes with seek points, and compressed cells with pages of their own.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.datasets import RowsSource
from tests.support.notes import files_holding
from unischema import RandomResizedCrop, maintain, make_reader, materialize, open_dataset
from unischema.errors import ConflictError, NotFoundError

FORMAT_2 = Path(__file__).parent / "frozen" / "format-2"
PHOTOS = FORMAT_2.with_name("format-2-photos")
PHOTO = {"dtype": "uint8", "shape": [72, 96, 3], "codec": "jpeg", "nullable": True}
SCHEMA = {"name": "Frozen", "fields": {"key": "str", "label": "int32", "blob": "bytes", "photo": PHOTO}}
CLASSES = [f"class {number}" for number in range(70)]


def row(day, number):
    photo = (PHOTOS / f"{number}.jpg").read_bytes() if day < 2 else None
    return {"key": f"day {day} row {number}", "label": day, "blob": bytes([day, number]) * 9000, "photo": photo}


def append(url, days, rows=2, **options):
    groups = {f"day {day}": [row(day, number) for number in range(rows)] for day in days}
    source = RowsSource(groups, fields={"label": {"classes": CLASSES}}, **options)
    return materialize(source, SCHEMA, url, mode="append", engine="local", workers=1)


def latest_rows():
    rows = [row(day, number) for day in range(10) for number in range(2) if day != 2 and (day, number) != (9, 1)]
    rows[2]["label"] = 69
    return rows


def rows_in(url, version=None):
    return [each._asdict() for each in open_dataset(url, version, decode=False)]


def test_every_version_opens_whole():
    for version in range(1, 10):
        assert rows_in(FORMAT_2, version) == [row(day, number) for day in range(version) for number in range(2)]
    assert rows_in(FORMAT_2) == latest_rows()
    assert open_dataset(FORMAT_2, "first").classes == {"label": dict(enumerate(CLASSES))}
    assert maintain.verify(FORMAT_2, deep=True).ok
    with pytest.raises(NotFoundError, match="ended by the purge in version 12"):
        open_dataset(FORMAT_2, 11)


def test_its_seek_points_give_the_pixels_of_a_fresh_copy(tmp_path):
    append(tmp_path, [0])
    frozen, fresh = (open_dataset(url, 1, image_size=RandomResizedCrop(16)) for url in (FORMAT_2, tmp_path))
    frozen.set_epoch(0)
    fresh.set_epoch(0)
    assert np.array_equal(frozen[:].photo, fresh[:].photo)
    assert np.array_equal(open_dataset(FORMAT_2)[1].photo, Image.open(PHOTOS / "1.jpg"))


def test_appends_respect_its_ledger_and_marks(tmp_path):
    url = shutil.copytree(FORMAT_2, tmp_path / "copy")
    append(url, range(11))
    assert rows_in(url) == [*latest_rows(), row(10, 1)]
    assert append(url, [2], rows=1, on_changed="replace").status == "unchanged"
    with pytest.raises(ConflictError, match="edited"):
        append(url, [1], rows=1, on_changed="replace")


def test_a_backfill_replaces_its_rows_and_doubles_none(tmp_path):
    url = shutil.copytree(FORMAT_2, tmp_path / "copy")
    append(url, [4], rows=3, on_changed="replace")
    kept = [each for each in latest_rows() if not each["key"].startswith("day 4 ")]
    assert rows_in(url) == [*kept, *(row(4, number) for number in range(3))]
    assert maintain.verify(url, deep=True).ok


def test_a_state_of_a_global_shuffle_resumes_at_the_same_row():
    state = {
        "order_version": 1,
        "dataset": "format-2",
        "dataset_id": "87c0aa12-0280-4dc3-ab00-b15278090aa8",
        "version": 13,
        "rows": 17,
        "seed": 7,
        "shuffle": {"global": True, "balance": None},
        "selection": "5eb161e3a19949bf",
        "first_epoch": 0,
        "epoch": 0,
        "stages": [[1, 3]],
    }
    with make_reader(FORMAT_2, shuffle="global", batch_size=4, state=state) as reader:
        assert next(reader).key.tolist() == ["day 1 row 0", "day 9 row 0", "day 1 row 1", "day 7 row 0"]


def overwrite(url, days, **options):
    groups = {f"day {day}": [row(day, number) for number in range(2)] for day in days}
    source = RowsSource(groups, fields={"label": {"classes": CLASSES}})
    return materialize(source, SCHEMA, url, mode="overwrite", engine="local", workers=1, **options)


def test_its_purge_and_a_new_one_outlast_an_overwrite(tmp_path):
    url = shutil.copytree(FORMAT_2, tmp_path / "copy")
    maintain.delete(url, where="key = 'day 5 row 0'", purge=True, drop_tags=True, engine="local", workers=1)
    assert json.loads((url / "_manifests" / "00000014.json").read_text())["format_version"] == 3
    assert files_holding(url, row(5, 0)["blob"]) == []
    with pytest.raises(ConflictError, match="undo the deletes and updates"):
        overwrite(url, range(10))
    overwrite(url, range(10), discard_edits=True)
    assert rows_in(url) == [row(d, n) for d in range(10) for n in range(2) if (d, n) not in ((5, 0), (9, 1))]
    assert maintain.verify(url, deep=True).ok
