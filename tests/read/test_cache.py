import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.datasets import write_dataset
from tests.support.reading import check_numbered, ids, write_numbered
from unischema import Unischema, UnischemaField, make_reader
from unischema.errors import UsageError

NOISE_BYTES = 40 * 5 * 4000


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    schema = Unischema("Noise", [UnischemaField("id", np.int64), UnischemaField("blob", bytes)])
    columns = {"id": range(200), "blob": [np.random.default_rng(n).bytes(4000) for n in range(200)]}
    return write_dataset(tmp_path_factory.mktemp("cache") / "noise", schema, columns, row_group_rows=5)


def on_disk(folder, limit=None, **extras):
    return {
        "cache_type": "local-disk",
        "cache_location": folder,
        "cache_size_limit": limit,
        "cache_extra_settings": extras,
    }


def entries(folder):
    return sorted(folder.glob("*.unischema-cache"))


def hits_and_misses(url, cache, **options):
    with make_reader(url, cache_properties=cache, **options) as reader:
        for batch in reader:
            if "blob" not in batch._fields:
                check_numbered(batch)
    return reader.diagnostics["cache_hits"], reader.diagnostics["cache_misses"]


@pytest.mark.parametrize("kind", ["memory-cache", "local-disk"])
def test_later_epochs_come_from_the_cache(numbered, tmp_path, kind):
    assert hits_and_misses(numbered, {"cache_type": kind, "cache_location": tmp_path}, num_epochs=3) == (20, 10)


@pytest.mark.parametrize("kind", ["memory-cache", "local-disk"])
def test_half_the_room_gives_half_the_hits(noise, tmp_path, kind):
    cache = on_disk(tmp_path, NOISE_BYTES // 2) | {"cache_type": kind}
    hits, _ = hits_and_misses(noise, cache, num_epochs=5, shuffle_buffer_mb=0.2)
    assert 0.45 <= hits / (4 * 40) <= 0.5
    assert sum(entry.stat().st_size for entry in entries(tmp_path)) <= NOISE_BYTES // 2


def test_entries_are_keyed_by_content_and_columns(tmp_path):
    url, cache = write_numbered(tmp_path / "data", range(20)), on_disk(tmp_path / "cache")
    assert hits_and_misses(url, cache, schema_fields=["id"]) == (0, 2)
    assert hits_and_misses(url, cache) == (0, 2)
    write_numbered(url, range(20, 30), mode="append")
    assert hits_and_misses(url, cache) == (2, 1)
    write_numbered(url, range(50, 70), mode="overwrite")
    assert sorted(ids(make_reader(url, cache_properties=cache))) == list(range(50, 70))


def test_damaged_entries_heal(numbered, tmp_path):
    hits_and_misses(numbered, on_disk(tmp_path))
    cut, flipped, swapped, other = entries(tmp_path)[:4]
    cut.write_bytes(cut.read_bytes()[:3])
    flipped.write_bytes(flipped.read_bytes()[:-20] + b"x" * 20)
    swapped.write_bytes(other.read_bytes())
    (tmp_path / ".unischema-cache-size").write_text("rubbish")
    assert hits_and_misses(numbered, on_disk(tmp_path)) == (7, 3)
    assert hits_and_misses(numbered, on_disk(tmp_path)) == (10, 0)


def test_ranks_that_share_a_folder_share_its_limit(noise, tmp_path):
    def rank(shard):
        options = {"cur_shard": shard, "shard_count": 4, "num_epochs": 3}
        return list(make_reader(noise, cache_properties=on_disk(tmp_path, 300_000), **options))

    with ThreadPoolExecutor(4) as pool:
        batches = [batch for batches in pool.map(rank, range(4)) for batch in batches]
    assert sorted(ids(batches)) == sorted(list(range(200)) * 3)
    assert all(b.blob[0] == np.random.default_rng(b.id[0]).bytes(4000) for b in batches)
    assert 270_000 < sum(entry.stat().st_size for entry in entries(tmp_path)) <= 300_000


def test_only_its_own_stale_entries_make_way(noise, numbered, tmp_path):
    (tmp_path / "notes.txt").write_text("mine" * 100_000)
    hits_and_misses(noise, on_disk(tmp_path))
    limit = sum(entry.stat().st_size for entry in entries(tmp_path))
    for entry in entries(tmp_path):
        os.utime(entry, (0, 0))
    assert hits_and_misses(numbered, on_disk(tmp_path, limit, eviction_policy="none"), num_epochs=2) == (0, 20)
    assert hits_and_misses(numbered, on_disk(tmp_path, limit, cleanup=True), num_epochs=2) == (10, 10)
    assert 35 < len(entries(tmp_path)) < 40
    hits_and_misses(noise, on_disk(tmp_path, 50_000))
    assert len(entries(tmp_path)) == 2
    assert (tmp_path / "notes.txt").read_text() == "mine" * 100_000


@pytest.mark.parametrize("setting", [{"cache_location": "cache"}, {"cache_size_limit": 10**6}])
def test_a_cache_setting_without_a_type_is_refused(numbered, setting):
    with pytest.raises(UsageError, match="needs a cache_type"):
        make_reader(numbered, cache_properties=setting)
