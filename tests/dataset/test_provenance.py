"""Each row knows its source, wherever it is moved."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.datasets import RowsSource
from unischema import Unischema, UnischemaField, materialize, open_dataset
from unischema.cli.main import main
from unischema.dataset.ledger.reading import Ledger
from unischema.maintain.inventory import open_folder
from unischema.sources import DatasetSource
from unischema.write.task import parts

SCHEMA = Unischema("S", [UnischemaField("name", str)])
LOCAL = {"engine": "local", "workers": 1}


def append(folder, names, **options):
    groups = {name: [{"name": name}] * (3 + 2 * number) for number, name in enumerate(names)}
    materialize(RowsSource(groups), SCHEMA, folder, mode="append", **LOCAL, **options)


def sources_of(url):
    folder = open_folder(url, None)
    manifest = folder.resolve()
    names = {record.number: record.id for record in Ledger.of(folder, manifest) if record.number}
    numbers = np.concatenate([folder.row_sources(part).by_row() for part in manifest.parts])
    return [names.get(number) for number in numbers.tolist()]


@pytest.mark.parametrize("shuffle_seed", [None, 1])
def test_it_survives_shuffles_compaction_and_copies(tmp_path, monkeypatch, shuffle_seed):
    monkeypatch.setattr(parts, "PART_ROW_GROUPS", 2)
    first, copy = tmp_path / "first", tmp_path / "copy"
    append(first, "abc", shuffle_seed=shuffle_seed, row_group_rows=2)
    append(first, "de")
    assert sources_of(first) == open_dataset(first)[:].name.tolist()
    assert main(["compact", str(first), "--shuffle-seed", "2", "--engine", "local", "--workers", "1"]) == 0
    assert sources_of(first) == open_dataset(first)[:].name.tolist()
    materialize(DatasetSource(first, filters=[("name", "!=", "b")]), None, copy, shuffle_seed=shuffle_seed, **LOCAL)
    assert sources_of(copy) == open_dataset(copy)[:].name.tolist()
    assert set(sources_of(copy)) == set("acde")


def test_rows_of_format_1_have_none_but_later_ones_do(tmp_path):
    from tests.dataset.test_frozen import write

    shutil.copytree(Path(__file__).parent / "frozen" / "format-1", tmp_path / "old")
    write(tmp_path / "old", "abc", "append")
    assert sources_of(tmp_path / "old") == [None, None, None, None, "a"]
