"""Exports, read by TensorFlow's own parser and by the webdataset library."""

import json

import numpy as np
import pytest

from tests.support.images import saved
from unischema import materialize
from unischema.sources import TarSource
from unischema.tar import TarWriter
from unischema.tartools import export

LOCAL = {"engine": "local", "workers": 1}
PIXELS = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)


def test_tensorflow_parses_the_records_by_the_spec(tmp_path, run):
    import tensorflow as tf

    fields = {
        "id": "int64",
        "image": {"dtype": "uint8", "shape": [4, 4, 3], "codec": "png"},
        "boxes": {"dtype": "float32", "shape": [None, 4]},
        "exact": "float64",
        "note": {"dtype": "str", "nullable": True},
    }
    rows = [
        {"id": n, "image": PIXELS + n, "boxes": np.ones((n, 4)), "exact": n / 3, "note": None if n % 2 else "é"}
        for n in range(7)
    ]
    materialize(rows, {"fields": fields}, tmp_path / "dataset", row_group_rows=2, **LOCAL)
    output = tmp_path / "train-{shard:03d}.tfrecord"
    run("export", tmp_path / "dataset", "-o", output, "-n", 4, "--where", "id != 3", "--workers", 1)
    spec = json.loads((tmp_path / "train.features.json").read_text())["features"]
    features = {
        name: tf.io.VarLenFeature(tf.as_dtype(each["dtype"]))
        if each["shape"] is None
        else tf.io.FixedLenFeature(each["shape"], tf.as_dtype(each["dtype"]))
        for name, each in spec.items()
    }
    files = [str(tmp_path / f"train-00{n}.tfrecord") for n in range(2)]
    found = [tf.io.parse_single_example(record, features) for record in tf.data.TFRecordDataset(files)]
    assert [int(each["id"]) for each in found] == [0, 1, 2, 4, 5, 6]
    for each in found:
        row = rows[int(each["id"])]
        np.testing.assert_equal(tf.io.decode_png(each["image"]).numpy(), row["image"])
        np.testing.assert_equal(tf.reshape(each["boxes"].values, each["boxes/shape"]).numpy(), row["boxes"])
        assert float(tf.io.decode_raw(each["exact"], tf.float64)[0]) == row["exact"]
        assert [text.decode() for text in each["note"].values.numpy()] == ([row["note"]] if row["note"] else [])


# The webdataset library leaves its files open.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("large_from", [0, 1 << 30])
def test_a_webdataset_pipeline_reads_the_export_as_it_read_the_source(tmp_path, run, monkeypatch, large_from):
    import webdataset

    monkeypatch.setattr(export, "_LARGE_BYTES", large_from)
    with TarWriter(tmp_path / "in.tar") as writer:
        for n in range(5):
            writer.write({"__key__": f"k{n}", "jpg": saved(PIXELS * n, "jpeg"), "cls": str(n), "txt": f"caption {n}"})
    fields = {"image": {"dtype": "uint8", "shape": [4, 4, 3], "codec": "jpeg"}, "label": "int64", "txt": "str"}
    source = TarSource(tmp_path / "in.tar", fields={"image": "jpg", "label": "cls"})
    materialize(source, {"fields": fields}, tmp_path / "dataset", **LOCAL)
    run("export", tmp_path / "dataset", "-o", tmp_path / "out-{shard}.tar", "-n", 2, "--workers", 2)

    def read(pattern):
        samples = webdataset.WebDataset(str(tmp_path / pattern), shardshuffle=False).decode("rgb8")
        return [(image.tolist(), label, text) for image, label, text in samples.to_tuple("jpg", "cls", "txt")]

    assert read("out-{0..2}.tar") == read("in.tar")
    assert len(read("in.tar")) == 5
