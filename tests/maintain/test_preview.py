import json

import numpy as np
import pytest
from PIL import Image

from tests.support.datasets import RowsSource, write_dataset
from tests.support.images import distance, extent, image_field, noise
from unischema import materialize
from unischema.cli.main import main

GAP = 6


def sheet_of(url, tmp_path, capsys, *options):
    assert main(["preview", str(url), "-o", str(tmp_path / "sheet.png"), "--json", *options]) == 0
    with Image.open(tmp_path / "sheet.png") as sheet:
        return np.asarray(sheet).astype(int), json.loads(capsys.readouterr().out)["rows"]


def test_each_tile_shows_the_row_that_it_names(tmp_path, capsys):
    digits = noise((50, 8, 8))
    schema = {"fields": {"image": image_field((8, 8), "ndarray"), "digit": "int64"}}
    url = write_dataset(tmp_path / "set", schema, {"image": digits, "digit": range(50)})
    sheet, rows = sheet_of(url, tmp_path, capsys, "-n", "3", "--tile", "64")
    captions = set()
    for place, row in enumerate(rows):
        tile = sheet[GAP:, GAP + place * (64 + GAP) :, 0][:, :64]
        assert distance(tile[:64], np.kron(digits[row], np.ones((8, 8)))) == 0
        captions.add(tile[64:].tobytes())
    assert len(captions) == 3
    assert sheet_of(url, tmp_path, capsys, "-n", "3", "--seed", "1")[1] != rows


def test_masks_and_boxes_are_drawn_where_they_lie(tmp_path, capsys):
    mask = np.zeros((200, 200), np.uint8)
    mask[20:60, 40:100] = 3
    row = {"image": np.zeros((200, 200, 3), np.uint8), "mask": mask, "boxes": [[0.5, 0.6, 0.3, 0.2]]}
    schema = {
        "mask": image_field((None, None)),
        "image": image_field(),
        "boxes": {"dtype": "float32", "shape": [None, 4]},
    }
    fields = {"mask": {"follows": "image"}, "boxes": {"follows": "image", "box": "rel_xywh"}}
    source = RowsSource({"rows": [row]}, fields=fields)
    materialize(source, {"fields": schema}, tmp_path / "set", engine="local", workers=1)
    sheet, _ = sheet_of(tmp_path / "set", tmp_path, capsys, "--tile", "100")
    drawn = sheet[GAP : GAP + 100, GAP : GAP + 100].any(axis=2)
    assert extent(drawn[:50]) == [20, 10, 50, 30]
    assert distance(extent(drawn[50:]), [50, 10, 80, 30]) <= 1
    assert not drawn[70, 65]


def test_nulls_and_other_dtypes(tmp_path, capsys):
    schema = {"fields": {"depth": image_field((1, 2), "ndarray", "float32", nullable=True), "note": "str"}}
    url = write_dataset(tmp_path / "set", schema, {"depth": [[[-1, 3]], None], "note": ["é\n" * 999, ""]})
    sheet, rows = sheet_of(url, tmp_path, capsys, "--tile", "64")
    assert rows == [0, 1]
    assert sheet[GAP + 32, [GAP + 10, GAP + 50], 0].tolist() == [0, 255]


@pytest.mark.parametrize(
    ("options", "message"),
    [([], "no field to draw"), (["-o", "sheet.pdf"], "end in .png or .jpg"), (["-n", "0"], "at least 1")],
)
def test_wrong_calls(tmp_path, capsys, options, message):
    url = write_dataset(tmp_path / "set", {"fields": {"id": "int64"}}, {"id": [1]})
    assert main(["preview", url, *options]) == 2
    assert message in capsys.readouterr().err
