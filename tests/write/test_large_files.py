"""One large CSV or TFRecord file is shared among tasks, and a long task shows how far it is."""

import csv
import logging
import random
import re
import time

import pytest

from unischema import materialize, open_dataset
from unischema.engines import progress
from unischema.errors import DataError
from unischema.sources import TableSource, TfrecordSource, table_columns
from unischema.sources.layouts import tfrecord
from unischema.write.task import heartbeats

LOCAL = {"engine": "local", "workers": 1}
SCHEMA = {"fields": {"id": "int64", "text": "str"}}


def rows_of(url):
    return [(row.id, row.text) for row in open_dataset(url)]


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(table_columns, "_BLOCK_CHARS", 300)
    monkeypatch.setattr(tfrecord, "_PIECE_BYTES", 2000)
    for source in (TableSource, TfrecordSource):
        monkeypatch.setattr(source, "cuts_shards_from", 1)


def write_csv(path, rows, **options):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows([("id", "text"), *rows])
    return path


@pytest.mark.parametrize(("seed", "line_end"), [(0, "\n"), (1, "\r\n"), (2, "\n")])
def test_a_csv_is_cut_only_between_rows(tmp_path, small_pieces, seed, line_end):
    draw, bits = random.Random(seed), ["é", "word", ",", '"', "\n", '\n7,"looks like a row"\n', "😀"]
    rows = [(number, f"a{''.join(draw.choices(bits, k=draw.randrange(6)))}z") for number in range(600)]
    materialize(
        TableSource(write_csv(tmp_path / "a.csv", rows, lineterminator=line_end)), SCHEMA, tmp_path / "d", **LOCAL
    )
    assert rows_of(tmp_path / "d") == rows
    assert len(list(tmp_path.glob("d/*.parquet"))) > 3


def test_a_bad_cell_in_a_later_piece_is_named_by_its_line(tmp_path, small_pieces):
    rows = [("x" if number == 500 else number, "some text") for number in range(600)]
    with pytest.raises(DataError, match="line 502"):
        materialize(TableSource(write_csv(tmp_path / "a.csv", rows)), SCHEMA, tmp_path / "d", **LOCAL)


def test_a_tfrecord_file_is_cut_only_between_records(tmp_path, small_pieces):
    import tensorflow as tf

    rows = [(number, "x" * (1 + number % 50)) for number in range(300)]
    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord")) as writer:
        for number, text in rows:
            example = tf.train.Example()
            example.features.feature["id"].int64_list.value.append(number)
            example.features.feature["text"].bytes_list.value.append(text.encode())
            writer.write(example.SerializeToString())
    materialize(TfrecordSource(tmp_path / "a.tfrecord"), SCHEMA, tmp_path / "d", **LOCAL)
    assert rows_of(tmp_path / "d") == rows
    assert len(list(tmp_path.glob("d/*.parquet"))) > 3


def test_a_lone_task_shows_its_rows_and_the_time_left(tmp_path, small_pieces, monkeypatch, caplog):
    monkeypatch.setattr(TableSource, "cuts_shards_from", 1 << 30)
    monkeypatch.setattr(heartbeats, "SECONDS_BETWEEN_HEARTBEATS", 0)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.01)
    line = re.compile(r"0 of 1 tasks done, [1-9][\d,]* rows, \d+%, about \d+ s left")

    def wait_for_a_line(entries):
        if int(entries["id"]) % 100 == 0 and not line.search(caplog.text):
            time.sleep(0.05)
        return entries

    path = write_csv(tmp_path / "a.csv", [(number, "some text") for number in range(5000)])
    with caplog.at_level(logging.INFO, "unischema"):
        materialize(TableSource(path, transform=wait_for_a_line), SCHEMA, tmp_path / "d", **LOCAL)
    assert line.search(caplog.text)
    assert not list(tmp_path.rglob("*.progress"))
