"""`__row__` and `__source__`, and choosing the rows of `head` and `preview`."""

import pickle
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.support.datasets import write_dataset
from tests.support.notes import append, rows_in
from unischema import NGram, TransformSpec, maintain, make_reader, open_dataset
from unischema.adapters import petastorm, pycarbon
from unischema.dataset.folder import DatasetFolder
from unischema.dataset.ledger.pieces import new_pieces
from unischema.dataset.ledger.reading import Ledger
from unischema.dataset.ledger.records import SourceRecord
from unischema.dataset.ledger.source_names import SourceNames
from unischema.dataset.sharing import NewIndexFile
from unischema.errors import SchemaError, UsageError
from unischema.storage import Storage

ALL = ["__source__", "key", "__row__"]


def read(url, fields, opener=make_reader, **options):
    with opener(url, schema_fields=fields, **options) as reader:
        return sorted(row for batch in reader for row in zip(*(column.tolist() for column in batch), strict=True))


def expected(notes):
    return [(row["key"], number, notes.sources[number]) for number, row in enumerate(notes.rows)]


def test_every_order_and_pool_gives_each_row_its_place_and_its_source(notes):
    for options in (
        {"shuffle": False, "reader_pool_type": "dummy"},
        {"shuffle": True, "batch_size": 5},
        {"shuffle": "global", "cache_properties": {"cache_type": "memory-cache"}},
    ):
        assert read(notes.url, ALL, **options) == expected(notes)
        assert read(notes.url, "__row__", **options) == [(number,) for number in range(12)]
        assert read(notes.url, ["__source__"], **options) == [(source,) for source in notes.sources]
    assert set(read(notes.url, ALL, balance="label")) <= set(expected(notes))
    by_row = read(notes.url, ["blob", *ALL], shuffle="global", reader_pool_type="process", workers_count=1)
    assert by_row == [(key, notes.rows[n]["blob"], n, source) for key, n, source in expected(notes)]
    cats = [each for each, row in zip(expected(notes), notes.rows, strict=True) if row["label"] == 2]
    assert read(notes.url, ALL, filters=[("label", "=", "cat")]) == cats


def test_the_adapters_of_other_readers_pass_them_on(notes):
    assert read(notes.url, ALL, petastorm.make_batch_reader) == expected(notes)
    assert read(notes.url, ALL, pycarbon.make_reader) == expected(notes)


@pytest.mark.slow
def test_tensorflow_gets_them(notes):
    from unischema.adapters.tensorflow import make_dataset

    with make_reader(notes.url, schema_fields=ALL, shuffle=False, batch_size=12) as reader:
        (batch,) = make_dataset(reader).as_numpy_iterator()
    assert (batch.row_number.tolist(), [url.decode() for url in batch.source_url]) == ([*range(12)], notes.sources)


@pytest.mark.torch
def test_torch_gets_them(notes):
    from unischema.adapters.torch import make_data_loader

    with make_reader(notes.url, schema_fields=ALL, shuffle=False, is_batch=False) as reader:
        (batch,) = make_data_loader(reader, batch_size=12)
    assert (batch["row_number"].tolist(), list(batch["source_url"])) == ([*range(12)], notes.sources)


def test_a_transform_sees_them_and_random_access_has_them(notes):
    spec = TransformSpec(lambda row: row | {"key": f"{row['source_url']}#{row['row_number']}"}, per_row=True)
    assert read(notes.url, ALL, transform_spec=spec) == sorted((f"{s}#{n}", n, s) for _, n, s in expected(notes))
    dataset = pickle.loads(pickle.dumps(open_dataset(notes.url, schema_fields=ALL)))
    assert (list(dataset), dataset[0]._fields) == (expected(notes), ("key", "row_number", "source_url"))
    assert dataset.take([-1, 2, 2], fields=["__row__"]).row_number.tolist() == [11, 2, 2]
    assert dataset.take([9], fields=["source_url"]).source_url.tolist() == [notes.sources[9]]
    assert dataset[:0].source_url.tolist() == []
    assert list(open_dataset(notes.url, schema_fields=[".*"]).schema.fields) == ["key", "label", "blob"]


def test_a_source_is_known_after_a_shuffle_a_delete_and_a_move(notes, run):
    run("compact", notes.url, "--engine", "local", "--workers", 1, "--shuffle-seed", 1)
    maintain.delete(notes.url, where="key = 'key-00-1'", engine="local", workers=1)
    (notes.folder / "01.tar").rename(notes.folder / "renamed.tar")
    append(notes.folder, notes.url)
    names = {"00": "00.tar", "01": "renamed.tar", "02": "02.tar"}
    keys = [row["key"] for row in rows_in(notes.url)]
    assert keys != sorted(keys)
    assert read(notes.url, ALL) == sorted((key, n, f"{notes.folder}/{names[key[4:6]]}") for n, key in enumerate(keys))
    assert read(notes.url, ALL, version=3) == expected(notes)


def test_a_long_ledger_gives_what_a_dict_does(tmp_path):
    draw = random.Random(0)
    records = [
        SourceRecord(f"/é\udcff/{n}", "", 1, [], draw.randrange(300) << 50, released=n % 7 == 0) for n in range(500)
    ]
    names = {record.number: record.id for record in records if record.number and not record.released}
    numbers = [draw.randrange(320) << 50 for _ in range(700)]
    folder = DatasetFolder(str(tmp_path), Storage())
    with NewIndexFile(folder, "0", "pieces") as file:
        pieces = [each.stored_in(file) for at in (0, 250) for each in new_pieces(records[at : at + 250])]
    assert SourceNames(Ledger(folder, pieces)).of(np.array(numbers)) == [names.get(number) for number in numbers]
    assert SourceNames(Ledger(folder)).of(np.array([5])) == [None]


def test_plain_files_are_their_own_sources_until_they_are_adopted(tmp_path):
    for n in range(2):
        pq.write_table(pa.table({"id": [2 * n, 2 * n + 1]}), tmp_path / f"{n}.parquet")
    assert read(tmp_path, ["id", "__source__"]) == [(n, f"{tmp_path}/{n // 2}.parquet") for n in range(4)]
    maintain.adopt(tmp_path)
    with pytest.raises(UsageError, match="Row 0 .* adopted part"):
        make_reader(tmp_path, schema_fields=["__source__"])


def test_format_1_has_row_numbers_but_no_sources(format_1, run):
    assert read(format_1, ["__row__"]) == [(n,) for n in range(len(open_dataset(format_1)))]
    with pytest.raises(UsageError, match="first written in format 1"):
        make_reader(format_1, schema_fields=["__source__"])
    run("compact", format_1, "--engine", "local", "--workers", 1, "--shuffle-seed", 1)
    assert "Row 1 of" in run("head", format_1, "-f", "__source__", "--row", 1, fails=True)


def test_names_that_a_dataset_uses_itself(tmp_path):
    schema = {"fields": {"row_number": "int64", "__source__": "str"}}
    url = write_dataset(tmp_path, schema, {"row_number": [7], "__source__": ["stored"]})
    assert read(url, ["__source__", "__row__"]) == [("stored", 0)]
    with pytest.raises(SchemaError, match="__row__ comes as 'row_number', but"):
        open_dataset(url, schema_fields=[".*", "__row__"])
    with pytest.raises(UsageError, match="An NGram can't hold __row__"):
        make_reader(url, schema_fields=NGram({0: ["__row__"]}, 1, "row_number"))


def test_head_shows_the_rows_asked_for(notes, run):
    def keys(*options):
        shown = run("head", notes.url, "-f", "key", "--json", *options)
        assert [row["key"] for row in shown["rows"]] == [notes.rows[n]["key"] for n in shown["row_numbers"]]
        return shown["row_numbers"]

    cats = [n for n, row in enumerate(notes.rows) if row["label"] == 2]
    assert keys("--where", "label = 'cat'") == cats
    assert keys("--where", "label = 'cat' or key > 'key-01'", "-n", 2) == [2, 4]
    assert keys("--where", "key = 'none'") == []
    assert keys(*(word for n in (9, 1, -1, 3, 3, 0) for word in ("--row", n))) == [9, 1, 11, 3, 3, 0]
    assert keys("--row", 0, "--row", cats[1], "--where", "label = 2") == [cats[1]]
    assert run("head", notes.url, "-f", "__source__", "--row", 9).split() == [
        "row",
        "source_url",
        "9",
        notes.sources[9],
    ]
    assert "no row 12" in run("head", notes.url, "--row", 12, fails=True)
    assert "'label'" in run("head", notes.url, "--where", "lable = 1", fails=True)


def test_preview_draws_the_rows_asked_for(tmp_path, run):
    schema = {"fields": {"image": {"dtype": "uint8", "shape": [4, 4]}, "n": "int64"}}
    url = write_dataset(tmp_path / "set", schema, [{"image": np.full((4, 4), n, np.uint8), "n": n} for n in range(40)])
    draw = ("preview", url, "-o", tmp_path / "sheet.png", "--tile", 32, "--json")
    assert run(*draw, "--where", "n between 30 and 33")["rows"] == [30, 31, 32, 33]
    assert {n // 10 for n in run(*draw, "--where", "n >= 30", "-n", 3)["rows"]} == {3}
    assert run(*draw, "--row", 35, "--row", 9)["rows"] == [35, 9]
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert [sheet.getpixel((x, 20))[0] for x in (20, 60)] == [35, 9]
    assert "no rows to draw that meet the condition" in run(*draw, "--where", "n > 99", fails=True)
