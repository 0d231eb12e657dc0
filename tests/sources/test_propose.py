"""`unischema init`: each test runs the job that it prints, unchanged."""

import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.conftest import REPOSITORY
from tests.support.sources import picture, rows_at, write_files
from tests.support.tars import tar_bytes
from unischema import open_dataset
from unischema.cli.main import main
from unischema.text import parse_yaml


@pytest.fixture
def init(tmp_path, capsys):
    """Writes files, proposes a job for them, runs it and returns it."""

    def init(contents, source=""):
        folder = write_files(tmp_path / "in", contents)
        assert main(["init", str(folder / source), "--output", str(tmp_path / "out")]) == 0
        (tmp_path / "job.yaml").write_text(text := capsys.readouterr().out)
        assert main(["materialize", str(tmp_path / "job.yaml"), "--engine", "local", "--workers", "1"]) == 0
        return parse_yaml(text, None)

    return init


@pytest.fixture
def rows(tmp_path):
    def rows(split=""):
        names = open_dataset(tmp_path / "out" / split).schema.fields
        found = [dict(zip(names, row, strict=True)) for row in rows_at(tmp_path / "out" / split)]
        return sorted(found, key=lambda row: str(row.get("image")))

    return rows


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def test_tars(init, rows):
    first = [
        ("a.jpg", picture(10, "jpeg")),
        ("a.cls", b"3\n"),
        ("a.txt.gz", gzip.compress(b"1")),
        ("a.x.npy", npy(np.ones(2))),
    ]
    second = [
        ("007.png", picture(20, size=(3, 2))),
        ("007.cls", b"4"),
        ("007.x.npy", npy(np.ones(1))),
        ("007.wav", b"\xff"),
    ]
    init({"0.tar": tar_bytes(first), "1.tgz": gzip.compress(tar_bytes(second)), "0.csv": "a,b\n1,2\n"})
    assert rows() == [
        {"key": "a", "image": 10, "label": 3, "txt": "1", "x_npy": [1, 1], "audio": None},
        {"key": "007", "image": 20, "label": 4, "txt": None, "x_npy": [1], "audio": b"\xff"},
    ]


def test_a_palette_mask_keeps_its_indices_and_follows_its_image(init, rows):
    mask, file = Image.new("P", (2, 2), 1), io.BytesIO()
    mask.putpalette([0, 0, 0, 255, 0, 0])
    mask.save(file, "png")
    members = [("a.jpg", picture(10, "jpeg")), ("a.png", file.getvalue()), ("a.json", b'{"w": 2}')]
    job = init({"shard": tar_bytes(members)}, "shard")
    assert job["source"]["fields"]["png"] == {"from": "png", "follows": "image"}
    assert rows() == [{"key": "a", "image": 10, "png": 1, "json": '{"w": 2}'}]


def test_class_folders_in_splits(init, rows):
    job = init({"train/no/a.png": 1, "train/yes/a.png": 2, "train/yes/a.txt": "hi", "val/yes/a.png": 3})
    assert job["schema"]["fields"]["image"] == {"dtype": "uint8", "shape": [2, 2], "codec": "png"}
    assert [(row["image"], row["label"], row["txt"]) for row in rows("train") + rows("val")] == [
        (1, 0, None),
        (2, 1, "hi"),
        (3, 1, None),
    ]


@pytest.mark.parametrize("source", ["", "labels.csv"])
def test_a_flat_folder_with_a_table(init, rows, source):
    table = "File;Class;Shot No;Weight\na.png;dog;007;1\nb.png;cat;8;\n"
    init({"a.png": 1, "b.png": 2, "labels.csv": table, "about.csv": "x,y\n1,2\n"}, source)
    assert [(row["image"], row["label"], row["shot_no"], row["weight"]) for row in rows()] == [
        (1, 1, "007", 1),
        (2, 0, "8", None),
    ]


def test_a_table_for_each_split_that_has_one(init, rows):
    job = init({"train/a.png": 1, "test/b.png": 2, "train.csv": "id,label\na,7\n"})
    assert job["source"]["splits"] == ["train"]
    assert rows("train")[0]["label"] == 7


def test_a_rare_cell_far_down_a_plan_decides_the_type(init, rows, monkeypatch):
    monkeypatch.setattr("unischema.propose.sampling._SAMPLES", 3)
    sizes = [*range(10), 0.5, *range(9)]
    init({"a.png": 1, "plan.tsv": "@image\tsize\n" + "".join(f"a.png\t{size}\n" for size in sizes)})
    assert [row["size"] for row in rows()] == sizes


def test_a_plain_table(init, rows):
    init({"in.csv": "1e3,null,a: b,label\n12345678901234567890,1e3,x,1.5\n"}, "in.csv")
    assert [list(row.values()) for row in rows()] == [["000000000", 1.5, "12345678901234567890", 1000, "x"]]


def test_annotations(init, rows):
    lines = [
        {"source": "a.png", "usage": "TRAIN", "annotation": [{"name": "dog"}, {"name": "cat"}]},
        {"source": "b.png", "usage": "TRAIN", "annotation": [{"name": "dog"}]},
    ]
    init({"a.png": 1, "b.png": 2, "V1.manifest": "\n".join(map(json.dumps, lines))})
    assert rows("train") == [{"key": "a", "labels": [1, 0], "image": 1}, {"key": "b", "labels": [1], "image": 2}]


def test_dirty_files_get_a_budget_and_are_named(init, rows, tmp_path):
    init({"a.png": 1, "b.png": 2, "c.png": "<html>", "t.csv": "file,label\na.png,0\nb.png,1\nc.png,1\ngone.png,1\n"})
    assert [row["image"] for row in rows()] == [1, 2]
    assert "gone.png" in (tmp_path / "job.yaml").read_text()


def test_mnist_from_one_of_its_files(init, tmp_path):
    init({}, REPOSITORY / "data" / "mnist" / "train-images-idx3-ubyte.gz")
    assert open_dataset(tmp_path / "out" / "train")[:5].digit.tolist() == [5, 0, 4, 1, 9]


def test_parquet(init, rows, tmp_path):
    (tmp_path / "in").mkdir()
    pq.write_table(pa.table({"n": [1], "a b": [["x"]]}), tmp_path / "in" / "0.parquet")
    init({})
    assert rows() == [{"n": 1, "a b": ["x"]}]


def test_what_no_source_reads_is_a_wrong_call(tmp_path, capsys):
    assert main(["init", str(write_files(tmp_path, {"notes.docx": "x"}))]) == 2
    assert "nothing that a source reads" in capsys.readouterr().err


def test_numbers_after_a_dot_are_part_of_the_key(init, rows):
    members = [(f"{kind}.{number}.png", picture(number)) for kind in ("cat", "dog") for number in range(40)]
    job = init({"pets.tar": tar_bytes(members)})
    assert job["source"]["key_split"] == "last"
    assert {row["key"]: row["image"] for row in rows()} == {name[:-4]: int(name.split(".")[1]) for name, _ in members}


def test_numbered_views_of_a_sample_stay_together(init, rows):
    init({"views.tar": tar_bytes([(f"{key}.{view}.png", picture(view)) for key in "ab" for view in (1, 2)])})
    assert [tuple(row.values()) for row in rows()] == [("a", 1, 2), ("b", 1, 2)]


def test_class_folders_in_a_tar(init, rows):
    init({"pets.tar": tar_bytes([("pets/dog/a.png", picture(1)), ("pets/cat/a.png", picture(2))])})
    assert [(row["path"], row["label"]) for row in rows()] == [("dog/a.png", 1), ("cat/a.png", 0)]
