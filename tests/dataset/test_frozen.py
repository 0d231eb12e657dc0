"""Datasets that releases wrote, kept as they were. Never regenerate one: add the next format's beside it."""

import shutil
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from tests.support.datasets import RowsSource
from tests.support.frozen import padded_dataset
from unischema import Unischema, make_reader, materialize, open_dataset
from unischema.errors import ConflictError
from unischema.maintain import delete, verify

FORMAT_1 = Path(__file__).parent / "frozen" / "format-1"
SCHEMA = Unischema.from_json(
    {
        "name": "Frozen",
        "fields": {
            "id": "uint64",
            "label": "int32",
            "text": {"dtype": "str", "nullable": True},
            "price": "decimal(9,2)",
            "day": "date",
            "moment": "timestamp",
            "vector": {"dtype": "float32", "shape": [None]},
            "matrix": {"dtype": "int16", "shape": [2, 2], "codec": "ndarray"},
            "packed": {"dtype": "float64", "shape": [None, 2], "codec": "ndarray_compressed"},
            "mask": {"dtype": "uint8", "shape": [8, 8], "codec": "png"},
            "photo": {"dtype": "uint8", "shape": [8, 8, 3], "codec": "jpeg"},
        },
    }
)


def row(number, label):
    return {
        "id": number,
        "label": label,
        "text": f"row\0{number}" if number % 2 else None,
        "price": Decimal(number) / 4,
        "day": np.datetime64("2020-01-01") + np.timedelta64(number, "D"),
        "moment": np.datetime64("2020-01-01", "us") + np.timedelta64(number, "us"),
        "vector": np.arange(number, dtype=np.float32),
        "matrix": np.full((2, 2), -number, np.int16),
        "packed": np.full((number, 2), number / 8),
        "mask": np.eye(8, dtype=np.uint8) * number,
        "photo": np.full((8, 8, 3), 128 + 8 * number, np.uint8),
    }


# Version 1 was created, 2 overwrote it, and 3 appended to that.
INPUTS = {"a": [row(0, "dog")], "b": [row(1, "eel"), row(2, "dog"), row(3, "eel")], "c": [row(4, "cat")]}
VERSIONS = {1: "a", 2: "b", 3: "bc"}


def write(folder, names, mode):
    source = RowsSource({name: INPUTS[name] for name in names}, ("label",))
    return materialize(source, SCHEMA, folder, mode=mode, engine="local", workers=1, row_group_rows=2)


@pytest.mark.parametrize("version", VERSIONS)
def test_every_version_of_format_1_opens_whole(version):
    expected = [each for name in VERSIONS[version] for each in INPUTS[name]]
    with make_reader(FORMAT_1, version=version, is_batch=False, shuffle=False) as reader:
        for found, wanted in zip(reader, expected, strict=True):
            np.testing.assert_equal(found._asdict() | {"label": reader.classes["label"][found.label]}, wanted)


def test_format_1_verifies_and_knows_its_sources(tmp_path):
    assert verify(FORMAT_1, deep=True).ok
    assert open_dataset(FORMAT_1, version="first").version == 1
    shutil.copytree(FORMAT_1, tmp_path / "copy")
    assert write(tmp_path / "copy", "bc", "append").status == "unchanged"
    write(tmp_path / "copy", "abc", "append")
    assert open_dataset(tmp_path / "copy")[:].id.tolist() == [1, 2, 3, 4, 0]


def test_a_backfill_of_format_1_is_refused_until_one_overwrite(tmp_path):
    url = shutil.copytree(FORMAT_1, tmp_path / "copy")
    source = RowsSource({"b": INPUTS["b"], "c": [row(5, "cat"), row(6, "cat")]}, ("label",), on_changed="replace")
    with pytest.raises(ConflictError, match="didn't record where rows came from. Overwrite the dataset once"):
        materialize(source, SCHEMA, url, mode="append", engine="local", workers=1)
    assert open_dataset(url)[:].id.tolist() == [1, 2, 3, 4]
    write(url, "bc", "overwrite")
    materialize(source, SCHEMA, url, mode="append", engine="local", workers=1)
    assert open_dataset(url)[:].id.tolist() == [1, 2, 3, 5, 6]


def test_row_groups_with_padding_between_them_open(tmp_path):
    images = padded_dataset(tmp_path)
    assert verify(tmp_path, deep=True).ok
    assert np.array_equal(list(open_dataset(tmp_path)[:].image), images)
    with make_reader(tmp_path, is_batch=False, seed=0) as reader:
        assert np.array_equal([row.image for row in sorted(reader, key=lambda row: row.id)], images)


@pytest.mark.parametrize("chosen", [{"key": "id", "keys": [2]}, {"where": "id = 2"}])
def test_a_row_that_is_purged_from_format_1_stays_out_of_appends_and_overwrites(tmp_path, chosen):
    url = shutil.copytree(FORMAT_1, tmp_path / "copy")
    delete(url, **chosen, purge=True, drop_tags=True, engine="local", workers=1)
    write(url, "abc", "append")
    assert open_dataset(url)[:].id.tolist() == [1, 3, 4, 0]
    write(url, "abc", "overwrite")
    assert open_dataset(url)[:].id.tolist() == [0, 1, 3, 4]
    assert verify(url, deep=True).ok
