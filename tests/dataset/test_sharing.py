"""Format 2: metadata that grows with the change, and room for later releases."""

import json
import random

import pytest

from tests.support.datasets import write_dataset
from unischema import Unischema, UnischemaField, open_dataset
from unischema.dataset import sharing
from unischema.dataset.checksums import checksum
from unischema.errors import CorruptDatasetError, UsageError
from unischema.maintain import history, vacuum, verify
from unischema.maintain.inventory import open_folder

SCHEMA = Unischema("S", [UnischemaField("id", int)])
LABELLED = Unischema("S", [UnischemaField("id", int), UnischemaField("label", int)])


def metadata_bytes(folder):
    return sum(path.stat().st_size for path in (folder / "_manifests").iterdir())


def edit_manifest(folder, edit):
    """As a later release would write it, with a right checksum."""
    path = max((folder / "_manifests").glob("*.json"))
    stored = json.loads(path.read_text())
    del stored["checksum"]
    edit(stored)
    body = json.dumps(stored).encode()[:-1]
    path.write_bytes(b'%s,"checksum":"%s"}' % (body, checksum(body).encode()))


def test_every_version_keeps_its_rows_while_lists_are_merged(tmp_path, monkeypatch):
    for name, value in {"_PILE": 2, "_PARTS_IN_MANIFEST": 1, "_PARTS_IN_LIST": 8}.items():
        monkeypatch.setattr(sharing, name, value)
    choices, ends = random.Random(0), [0]
    for _ in range(25):
        ends.append(ends[-1] + choices.choice([1, 1, 2, 9]))
        write_dataset(tmp_path, SCHEMA, {"id": range(*ends[-2:])}, rows_per_part=1, mode="append")
    write_dataset(tmp_path, SCHEMA, {"id": range(*ends[:2])}, rows_per_part=1, mode="append")
    assert [each.rows for each in history(tmp_path)] == ends[1:]
    assert vacuum(tmp_path, retain_days=0).files == []
    assert verify(tmp_path).ok
    for version, end in enumerate(ends[1:], 1):
        assert open_dataset(tmp_path, version=version)[:].id.tolist() == list(range(end))


def test_an_append_costs_about_the_same_metadata_however_many_came_before(tmp_path):
    sizes = []
    for first in range(60):
        write_dataset(tmp_path, SCHEMA, {"id": [first]}, mode="append")
        sizes.append(metadata_bytes(tmp_path))
    assert sizes[59] - sizes[39] < 1.5 * (sizes[39] - sizes[19])


def test_many_class_names_are_not_written_again(tmp_path):
    names = [f"{random.Random(n).getrandbits(64):x}" for n in range(5000)]
    options = {"class_entries": ["label"], "mode": "append"}
    write_dataset(tmp_path, LABELLED, {"id": range(5000), "label": names}, **options)
    before = metadata_bytes(tmp_path)
    write_dataset(tmp_path, LABELLED, {"id": [-1], "label": names[:1]}, **options)
    write_dataset(tmp_path, LABELLED, {"id": [-2], "label": ["new"]}, **options)
    assert metadata_bytes(tmp_path) - before < 12_000 < before / 5
    dataset = open_dataset(tmp_path)
    assert [dataset.classes["label"][label] for label in dataset[:].label] == [*names, names[0], "new"]
    counts = dataset_counts(tmp_path)
    assert (counts[names[0]], counts[names[1]], counts["new"]) == (2, 1, 1)


def dataset_counts(folder):
    manifest = open_folder(folder, None).resolve()
    return {name: manifest.class_counts["label"][n] for name, n in manifest.classes["label"].ids.items()}


def test_a_damaged_shared_list_is_named(tmp_path):
    write_dataset(tmp_path, SCHEMA, {"id": range(12)}, rows_per_part=1)
    (lists,) = (tmp_path / "_manifests").glob("*.lists")
    lists.write_bytes(lists.read_bytes().replace(b'"rows":[1]', b'"rows":[2]', 1))
    with pytest.raises(CorruptDatasetError, match=lists.name):
        open_dataset(tmp_path)


def test_keys_of_a_later_release_are_ignored(tmp_path):
    def extend(value):
        if isinstance(value, list):
            for each in value:
                extend(each)
        elif isinstance(value, dict) and value:
            extend(list(value.values()))
            value["later"] = 1

    write_dataset(tmp_path, SCHEMA, {"id": range(3)})
    edit_manifest(tmp_path, extend)
    write_dataset(tmp_path, SCHEMA, {"id": [3]}, mode="append")
    assert [open_dataset(tmp_path, version=n)[:].id.tolist() for n in (1, 2)] == [[0, 1, 2], [0, 1, 2, 3]]


def test_a_feature_that_readers_need_is_refused_by_name(tmp_path):
    write_dataset(tmp_path, SCHEMA, {"id": range(3)})
    edit_manifest(tmp_path, lambda stored: stored.update(requires=["deletion-vectors"]))
    with pytest.raises(UsageError, match="deletion-vectors.*Upgrade"):
        open_dataset(tmp_path)


def test_a_feature_that_writers_need_stops_only_writers(tmp_path):
    write_dataset(tmp_path, SCHEMA, {"id": range(3)})
    edit_manifest(tmp_path, lambda stored: stored.update(write_requires=["bloom-filters"]))
    assert open_dataset(tmp_path)[:].id.tolist() == [0, 1, 2]
    with pytest.raises(UsageError, match="bloom-filters"):
        write_dataset(tmp_path, SCHEMA, {"id": [3]}, mode="append")
    with pytest.raises(UsageError, match="bloom-filters"):
        vacuum(tmp_path)
