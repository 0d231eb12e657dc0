"""A dataset of format 3, kept as it was written. Never regenerate it.

Two appends, an update that added `loss`, a split, an append that added `note` and widened `label`, and a purge made
it. So it has a Parquet ledger, column files, a stored rule for splits, parts of two schemas and an index of sounds.
"""

import shutil
import struct
from pathlib import Path

import numpy as np

from tests.support.datasets import RowsSource
from unischema import Clip, maintain, make_reader, materialize, open_dataset
from unischema.cli.main import main

FORMAT_3 = Path(__file__).parent / "frozen" / "format-3"
LOCAL = {"engine": "local", "workers": 1}
AUDIO = {"dtype": "float32", "shape": [None], "codec": "audio", "sample_rate": 8000}
FIELDS = {"key": "str", "label": "int64", "audio": AUDIO, "note": {"dtype": "str", "nullable": True}}
KEPT = [(day, number) for day in range(3) for number in range(4) if (day, number) != (2, 3)]


def samples(day, number):
    return np.random.RandomState(10 * day + number).randint(-30000, 30000, 1500 + 100 * number).astype("<i2")


def row(day, number):
    data = samples(day, number).tobytes()
    header = struct.pack(
        "<4sI8sIHHIIHH4sI", b"RIFF", 36 + len(data), b"WAVEfmt ", 16, 1, 1, 8000, 16000, 2, 16, b"data", len(data)
    )
    return {"key": f"day {day} row {number}", "label": day, "audio": header + data} | (
        {"note": "new"} if day > 1 else {}
    )


def append(url, days, fields=FIELDS, **options):
    source = RowsSource({f"day {day}": [row(day, number) for number in range(4)] for day in days})
    return materialize(source, {"name": "Frozen", "fields": fields}, url, mode="append", **LOCAL, **options)


def values(url):
    return [(each.key, each.label, each.note, each.loss, each.split) for each in open_dataset(url)]


def test_it_opens_whole():
    keys, labels, notes, losses, splits = zip(*values(FORMAT_3), strict=True)
    assert keys == tuple(row(*each)["key"] for each in KEPT)
    assert (labels, notes) == ((0,) * 4 + (1,) * 4 + (2,) * 3, (None,) * 8 + ("new",) * 3)
    assert losses == (*(n / 4 for n in range(8)), None, None, None)
    assert sorted(splits[:8]) == ["train"] * 4 + ["val"] * 4
    assert len(open_dataset(FORMAT_3, 1)) == 4
    assert maintain.verify(FORMAT_3, deep=True).ok
    with make_reader(FORMAT_3, shuffle=False, clip=Clip(seconds=0.1, start="first"), schema_fields=["audio"]) as reader:
        clips = np.concatenate([batch.audio for batch in reader])
    np.testing.assert_array_equal(clips, [samples(*each)[:800] / 32768 for each in KEPT])


def test_it_takes_an_append_with_nothing_doubled(tmp_path):
    url = shutil.copytree(FORMAT_3, tmp_path / "copy")
    assert append(url, range(4)).datasets[0].written == 4
    assert main(["compact", str(url), "--engine", "local", "--workers", "1"]) == 0
    rows = values(url)
    assert rows[:11] == values(FORMAT_3)
    assert [(key, split in ("train", "val")) for key, *_, split in rows[11:]] == [
        (row(3, number)["key"], True) for number in range(4)
    ]
