import dataclasses
import io
import itertools
import random
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import unischema
from tests.support.datasets import write_dataset
from tests.support.shards import assert_holds, rows_of, run_job
from unischema.codecs import CompressedImageCodec
from unischema.dataset.metadata.parts import Parts
from unischema.errors import CorruptDatasetError, NotFoundError, UsageError
from unischema.maintain import adopt, repair, tag, vacuum, verify
from unischema.maintain.inventory import open_folder
from unischema.schema import Unischema, UnischemaField
from unischema.write import run
from unischema.write.task import parts


def found(dataset, **options):
    return sorted((problem.kind, problem.file) for problem in verify(dataset, **options).problems)


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x10
    path.write_bytes(content)


def test_a_sound_dataset_passes_wherever_it_is(dataset, web):
    (dataset / ".DS_Store").touch()
    shutil.copytree(dataset, dataset.with_name("copy"))
    for url in (dataset, dataset.with_name("copy"), f"{web.url}/dataset"):
        report = verify(url, deep=True)
        assert (report.ok, report.version, report.parts, report.rows) == (True, 2, 2, 10)
        assert report.bytes == sum(path.stat().st_size for path in dataset.glob("*.parquet"))
    assert (verify(dataset, version=1).ok, verify(dataset, version=1).rows) == (True, 5)
    with pytest.raises(NotFoundError, match="no unischema dataset"):
        verify(dataset / "elsewhere")


def test_a_flipped_byte_is_caught_by_verify_and_by_the_reader(dataset):
    part = sorted(dataset.glob("*.parquet"))[0]
    size, metadata = part.stat().st_size, pq.read_metadata(part)
    needed = set(range(size - 8 - metadata.serialized_size, size))
    for group, column in itertools.product(range(metadata.num_row_groups), range(metadata.num_columns)):
        chunk = metadata.row_group(group).column(column)
        start = chunk.dictionary_page_offset or chunk.data_page_offset
        needed.update(range(start, start + chunk.total_compressed_size))
    for offset in (0, 4, size - 9, size - 5, size - 1, *random.Random(0).sample(range(4, size), 30)):
        flip(part, offset)
        assert found(dataset) == [("checksum", part.name)]
        with unischema.make_reader(str(dataset), is_batch=False) as reader:
            if offset not in needed:  # the opening magic, or a spare copy of metadata that old pyarrow writes
                assert sorted(map(tuple, reader)) == rows_of([0, 1])
            else:
                with pytest.raises(CorruptDatasetError, match=part.name):
                    list(reader)
        flip(part, offset)
    assert found(dataset) == []


def test_all_problems_are_reported_at_once(dataset):
    first, second = sorted(dataset.glob("*.parquet"))
    first.write_bytes(first.read_bytes()[:-1])
    (dataset / "_backup").mkdir()
    second.rename(dataset / "_backup" / "kept.parquet")
    (dataset / "notes.txt").touch()
    ledger = next(dataset.glob("_manifests/*.pieces"))
    flip(ledger, 12)
    flip(dataset / "_manifests" / "00000001.json", 50)
    tag_file = dataset / "_manifests" / "tags" / "lost.json"
    tag_file.parent.mkdir()
    tag_file.write_text('{"version": 9}')
    assert found(dataset, deep=True) == [
        ("index", f"_manifests/{ledger.name}"),
        ("manifest", "_manifests/00000001.json"),
        ("manifest", "_manifests/tags/lost.json"),
        ("missing", second.name),
        ("size", first.name),
        ("stray", "_backup/kept.parquet"),
        ("stray", "notes.txt"),
    ]


def test_row_counts_are_compared_with_the_footer(dataset):
    manifest = open_folder(dataset, None).resolve()
    wrong = dataclasses.replace(manifest.parts[1], rows=[2, 3])
    edited = dataclasses.replace(manifest, parts=Parts([manifest.parts[0], wrong]))
    (dataset / "_manifests" / "00000002.json").write_bytes(edited.to_bytes())
    assert found(dataset) == [("rows", wrong.path)]


def test_only_a_deep_check_finds_a_cell_that_was_written_wrong(tmp_path, monkeypatch):
    field = UnischemaField("image", np.uint8, (4, 4), CompressedImageCodec("png"))
    row_groups, too_small = parts.row_groups, io.BytesIO()
    Image.new("L", (2, 2)).save(too_small, "png")

    def with_a_bad_cell(*arguments):
        for group in row_groups(*arguments):
            if len(group) == 3:
                cells = group["image"].to_pylist()
                group = group.set_column(0, group.field(0), [[cells[0], too_small.getvalue(), cells[2]]])
            yield group

    monkeypatch.setattr(parts, "row_groups", with_a_bad_cell)
    write_dataset(tmp_path, Unischema("S", [field]), {"image": np.zeros((7, 4, 4), np.uint8)}, row_group_rows=4)
    assert found(tmp_path) == []
    (problem,) = verify(tmp_path, deep=True).problems
    assert (problem.kind, problem.message.partition(":")[0]) == ("cell", "row 5, field 'image'")


def test_repair_finishes_an_interrupted_publish_and_touches_nothing_else(dataset, shards, monkeypatch):
    old = {path.name for path in dataset.glob("*.parquet")}
    monkeypatch.setattr(run, "publish", lambda folder: None)
    run_job(shards, [2], dataset, "overwrite")
    (new,) = (part.path for part in open_folder(dataset, None).resolve().parts)
    (dataset / "notes.txt").write_text("mine")
    (dataset / "_common_metadata").write_bytes(b"torn")
    unpublished = {*old, new, "_SUCCESS", "_common_metadata"}
    assert found(dataset) == [
        ("stray", "notes.txt"),
        *(("unpublished", name) for name in sorted(unpublished)),
    ]
    assert tag(dataset, "staged") == 3

    report = repair(dataset)
    assert {problem.file for problem in report.mended} == unpublished
    assert [problem.file for problem in report.remaining] == ["notes.txt"]
    (dataset / "notes.txt").unlink()
    assert_holds(dataset, [2])
    assert repair(dataset).mended == []

    (dataset / new).unlink()
    with pytest.raises(CorruptDatasetError, match=f"{new}.*missing"):
        repair(dataset)


def test_an_adopted_folder_is_checked_but_never_changed(tmp_path):
    for day in (1, 2):
        (tmp_path / f"day={day}").mkdir()
        pq.write_table(pa.table({"value": [day, None]}), tmp_path / f"day={day}" / "data.parquet")
    adopt(tmp_path)
    assert found(tmp_path, deep=True) == vacuum(tmp_path, retain_days=0).files == []
    with pytest.raises(UsageError, match="adopted"):
        repair(tmp_path)
    flip(tmp_path / "day=2" / "data.parquet", 10)
    assert found(tmp_path) == [("checksum", "day=2/data.parquet")]
