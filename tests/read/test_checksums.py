"""Every way of reading a dataset refuses a part in which one bit has flipped."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from tests.support.datasets import write_dataset
from tests.support.images import noise
from tests.support.launch import REPOSITORY
from tests.support.notes import LOCAL
from unischema import IOTensor, maintain, make_reader, materialize, open_dataset
from unischema.adapters import petastorm, pycarbon
from unischema.cli.main import main
from unischema.dataset.version_table import VersionTable
from unischema.errors import DataError
from unischema.predicates import in_lambda
from unischema.sources import DatasetSource

SCHEMA = {
    "fields": {
        "id": "int64",
        "image": {"dtype": "uint8", "shape": [32, 32, 3], "codec": "png"},
        "vector": {"dtype": "float32", "shape": [40]},
    }
}
CLI = ["--engine", "local", "--workers", "1"]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """Two parts of 8 rows. Rows 0 and 1 are equal but for their ids, and `first` is a version with other rows.

    The images are large enough to be read through the row index, and the vectors are read with their row group.
    """
    url = tmp_path_factory.mktemp("checksums") / "sound"
    seeds = [1, *range(1, 16)]
    data = {
        "id": range(16),
        "image": [noise((32, 32, 3), seed=seed) for seed in seeds],
        "vector": [np.random.default_rng(seed).random(40, np.float32) for seed in seeds],
    }
    write_dataset(url, SCHEMA, {"id": [0], "image": data["image"][-1:], "vector": data["vector"][-1:]})
    maintain.tag(url, "first")
    write_dataset(url, SCHEMA, data, rows_per_part=8, row_group_rows=4, mode="overwrite")
    return url


def flip_a_bit(part, place):
    """In a column's cells of the first row group, or in the footer's statistics, where Parquet itself sees no fault."""
    content, group = bytearray(part.read_bytes()), pq.read_metadata(part).row_group(0)
    if place == "footer":
        offset = content.rindex(np.int64(3).tobytes())  # the greatest id of the row group
    else:
        chunk = group.column(list(SCHEMA["fields"]).index(place))
        offset = (chunk.dictionary_page_offset or chunk.data_page_offset) + chunk.total_compressed_size * 3 // 8
    content[offset] ^= 1
    part.write_bytes(content)


def parts_of(url):
    return sorted(Path(url).glob("*.parquet"))


def command(*arguments):
    """Raises what a command reports with the exit code of bad data."""
    if code := main([str(each) for each in arguments]):
        assert code == DataError.exit_code
        raise DataError("see what the command printed")


def read(url, **options):
    with make_reader(url, **options) as reader:
        return list(reader)


def cached(url, kind):
    location = {"cache_location": str(url.parent / "cache")} if kind == "local-disk" else {}
    return read(url, num_epochs=2, cache_properties={"cache_type": kind, **location})


def view(url):
    return open_dataset(url).to_arrow()


def listed(url):
    lines = (json.dumps({"source": str(part)}) for part in parts_of(url))
    (manifest := url.parent / "parts.manifest").write_text("\n".join(lines))
    return manifest


def adapted(factory, url, **options):
    with factory(str(url), **options) as reader:
        return list(reader)


def update(url):
    (changes := url.parent / "changes.csv").write_text("__row__,id\n3,33\n")
    command("update", url, "--key", "__row__", "--version", "2", "--from", changes, *CLI)


def restore(url):
    """The damaged part is retired by an overwrite, and copied back."""
    write_dataset(url, {"fields": {"id": "int64"}}, {"id": [0]}, mode="overwrite")
    maintain.restore(url, 2, **LOCAL)


def first_values(batch):
    return [vector[0] for vector in batch.vector]


BUFFERED = ds.ParquetFragmentScanOptions(use_buffered_stream=True, buffer_size=512, pre_buffer=False)
WAYS = {
    "reader": read,
    "reader of rows": lambda url: read(url, is_batch=False, reader_pool_type="dummy"),
    "reader with processes": lambda url: read(url, reader_pool_type="process", workers_count=1),
    "undecoded": lambda url: read(url, decode=False),
    "global shuffle": lambda url: read(url, shuffle="global"),
    "balance": lambda url: read(url, balance="id"),
    "sparse filter": lambda url: read(url, filters=[("id", "=", 1)]),
    "predicate": lambda url: read(url, schema_fields=["id"], predicate=in_lambda(["image", "vector"], lambda *_: 1)),
    "memory cache": lambda url: cached(url, "memory-cache"),
    "disk cache": lambda url: cached(url, "local-disk"),
    "list of parts": lambda url: read(parts_of(url)),
    "pattern of parts": lambda url: read(f"{url}/*.parquet"),
    ".manifest of parts": lambda url: read(listed(url)),
    "random access": lambda url: open_dataset(url)[1],
    "iotensor": lambda url: IOTensor.from_dataset(url, backend="numpy")[:],
    "iotensor of a part": lambda url: IOTensor.from_parquet(parts_of(url)[0], backend="numpy")[:],
    "to_arrow": lambda url: view(url).to_table(),
    "to_arrow, filtered": lambda url: view(url).to_table(filter=pc.field("id") == 3),
    "to_arrow, buffered": lambda url: view(url).to_table(fragment_scan_options=BUFFERED),
    "to_arrow of parts": lambda url: view(parts_of(url)).to_table(),
    "duckdb": lambda url: duckdb.from_arrow(view(url)).fetchall(),
    "polars": lambda url: pl.scan_pyarrow_dataset(view(url)).collect(),
    "petastorm rows": lambda url: adapted(petastorm.make_reader, url),
    "petastorm batches": lambda url: adapted(petastorm.make_batch_reader, url),
    "pycarbon": lambda url: adapted(pycarbon.make_reader, url),
    "head": lambda url: command("head", url),
    "preview": lambda url: command("preview", url, "-o", url.parent / "sheet.png", "--row", 1),
    "export": lambda url: command("export", url, "-o", url.parent / "out.tar"),
    "diff": lambda url: maintain.diff(url, "first", 2),
    "duplicates": lambda url: [maintain.duplicates(url, field=name) for name in ("image", "vector")],
    "dataset source": lambda url: materialize(DatasetSource(url), None, url.parent / "copy", **LOCAL),
    "compact": lambda url: command("compact", url, *CLI),
    "delete": lambda url: maintain.delete(url, where="id = 7", **LOCAL),
    "purge": lambda url: maintain.delete(url, where="id = 7", purge=True, drop_tags=True, **LOCAL),
    "update": update,
    "add-column": lambda url: maintain.add_column(url, "first", "float32", first_values, **LOCAL),
    "drop-column": lambda url: maintain.drop_column(url, "id", **LOCAL),
    "restore": restore,
}
NOT_READ = {("preview", "vector"), ("preview", "footer"), ("diff", "image"), ("update", "image"), ("update", "vector")}
NOT_READ |= {("add-column", "image"), ("add-column", "footer")}
"""What a way doesn't fetch from the part, as it has no need of it or takes it from the row index."""


def check_refuses(way, sound, tmp_path, capsys, places=("image", "vector", "footer")):
    for place in places:
        url = shutil.copytree(sound, tmp_path / place / "dataset")
        flip_a_bit(parts_of(url)[0], place)
        with pytest.raises(Exception) as caught:  # an engine wraps our error in its own
            way(url)
        said = f"{caught.value} {capsys.readouterr().err}"
        assert re.search(r"match (its|their) checksum|this part is damaged", said), place


@pytest.mark.parametrize("name", WAYS)
def test_a_flipped_bit_is_an_error(name, sound, tmp_path, capsys):
    places = [place for place in ("image", "vector", "footer") if (name, place) not in NOT_READ]
    check_refuses(WAYS[name], sound, tmp_path, capsys, places)


@pytest.mark.spark
def test_a_flipped_bit_is_an_error_in_spark(spark, sound, tmp_path, capsys):
    check_refuses(lambda url: open_dataset(url).to_spark(spark).collect(), sound, tmp_path / "frame", capsys)
    check_refuses(lambda url: petastorm.dataset_as_rdd(str(url), spark).collect(), sound, tmp_path / "rdd", capsys)


def test_sound_parts_that_are_named_singly_are_read_even_if_the_manifest_is_damaged(sound, tmp_path):
    url = shutil.copytree(sound, tmp_path / "dataset")
    for _ in ("sound", "damaged"):
        assert open_dataset(parts_of(url))[:].id.tolist() == list(range(16))
        assert IOTensor.from_parquet(parts_of(url)[1], backend="numpy")("id")[:].tolist() == list(range(8, 16))
        (url / "_manifests" / "00000002.json").write_text("{")


def test_a_flipped_bit_in_a_disk_cache_is_fetched_again(sound, tmp_path):
    options = {"shuffle": False, "cache_properties": {"cache_type": "local-disk", "cache_location": str(tmp_path)}}
    expected = [batch.vector.tolist() for batch in read(sound, **options)]
    entries = list(tmp_path.glob("*.unischema-cache"))
    for entry in entries:
        content = bytearray(entry.read_bytes())
        content[-100] ^= 1
        entry.write_bytes(content)
    assert len(entries) == 4
    assert [batch.vector.tolist() for batch in read(sound, **options)] == expected


def test_no_bit_of_a_part_can_change_what_to_arrow_gives(tmp_path, monkeypatch):
    monkeypatch.setattr("unischema.read.views.exiting._ERROR_DELAY_SECONDS", 0)  # to_table can't deadlock
    data = {"n": range(6), "x": np.linspace(0, 1, 6)}
    url = write_dataset(tmp_path, {"fields": {"n": "int64", "x": "float64"}}, data, row_group_rows=3)
    (part,) = parts_of(url)
    original, expected, harmless = part.read_bytes(), pq.read_table(part).to_pydict(), []
    for offset in range(0, len(original), 5):
        part.write_bytes(original[:offset] + bytes([original[offset] ^ 1 << offset % 8]) + original[offset + 1 :])
        try:
            assert view(url).to_table().to_pydict() == expected
            harmless.append(offset)
        except DataError as error:
            assert "checksum" in error.reason and part.name in error.source
    assert len(harmless) < len(original) / 10  # the magic number, and copies of metadata that nothing reads


@pytest.mark.slow
def test_an_error_at_the_start_of_a_scan_does_not_deadlock_duckdb(sound, tmp_path):
    url = shutil.copytree(sound, tmp_path / "dataset")
    flip_a_bit(parts_of(url)[0], "footer")
    script = """
import sys, duckdb, unischema
for _ in range(40):
    try:
        duckdb.from_arrow(unischema.open_dataset(sys.argv[1]).to_arrow()).fetchall()
    except duckdb.Error as error:
        print("checksum" in str(error))
"""
    done = subprocess.run([sys.executable, "-c", script, url], capture_output=True, cwd=REPOSITORY, timeout=90)
    assert done.stdout.split() == [b"True"] * 40


@pytest.mark.parametrize("remote", [False, True])
def test_to_arrow_fetches_and_checks_only_what_the_query_needs(sound, tmp_path, monkeypatch, remote):
    url = shutil.copytree(sound, tmp_path / "dataset")
    flip_a_bit(parts_of(url)[0], "image")
    read_bytes, fetched = VersionTable.read_bytes, []

    def counting(table, file, start, end):
        fetched.append(end - start)
        return read_bytes(table, file, start, end)

    monkeypatch.setattr(VersionTable, "is_remote", remote)
    monkeypatch.setattr(VersionTable, "read_bytes", counting)
    assert duckdb.from_arrow(view(url)).aggregate("sum(id)").fetchall() == [(120,)]
    assert 0 < sum(fetched) < 1000
    fetched.clear()
    assert view(url).to_table(["id", "image"], pc.field("id") == 5)["id"].to_pylist() == [5]
    assert sum(fetched) < sum(part.stat().st_size for part in parts_of(url)) / 3


def test_to_arrow_checks_an_adopted_folder(tmp_path):
    pq.write_table(pa.table({"n": [0x1122334455]}), file := tmp_path / "a.parquet", compression="none")
    maintain.adopt(tmp_path)
    file.write_bytes(file.read_bytes().replace(b"\x55\x44", b"\x54\x44", 1))
    with pytest.raises(DataError, match="checksum"):
        view(tmp_path).to_table()


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 15, reason="pyarrow 14 has no page checksums")
def test_page_checksums_that_another_writer_stored_are_checked(tmp_path):
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    pq.write_table(pa.table({"n": [0x1122334455]}), file := tmp_path / "a.parquet", **options)
    file.write_bytes(file.read_bytes().replace(b"\x55\x44", b"\x54\x44", 1))
    for way in (read, WAYS["to_arrow"], lambda url: IOTensor.from_parquet(url, backend="numpy")[:]):
        with pytest.raises((DataError, OSError), match="CRC checksum"):
            way(file)
