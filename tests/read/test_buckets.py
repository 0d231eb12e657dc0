"""`bucket_by` changes only which rows share a batch."""

import numpy as np
import pyarrow as pa
import pytest

from unischema import make_reader, materialize
from unischema.errors import UsageError

LENGTHS = np.random.default_rng(0).lognormal(3.5, 0.7, 3001).astype(int) + 1


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    url = tmp_path_factory.mktemp("tokens")
    table = pa.table({"id": range(len(LENGTHS)), "tokens": [list(range(n)) for n in LENGTHS]})
    materialize(table, None, url, row_group_rows=50, engine="local", workers=1)
    return url


def batches(url, **options):
    with make_reader(url, **{"batch_size": 16, "bucket_by": "tokens", "seed": 0} | options) as reader:
        expected, found = len(reader), [batch.id.tolist() for batch in reader]
    assert len(found) == expected
    return found


@pytest.mark.parametrize("buffer_mb", [256, 0.15])
def test_batches_waste_little_and_come_in_a_random_order(url, buffer_mb):
    found = batches(url, shuffle_buffer_mb=buffer_mb)
    assert sorted(row for batch in found for row in batch) == list(range(len(LENGTHS)))
    longest = [LENGTHS[batch].max() for batch in found]
    assert LENGTHS.sum() / np.dot(longest, list(map(len, found))) > (0.9 if buffer_mb > 1 else 0.85)
    assert abs(np.corrcoef(longest[:-1], longest[1:])[0, 1]) < 0.3


def test_shards_filters_and_resume_stay_exact(url):
    options = {"shard_count": 3, "filters": [("id", ">=", 100)], "shuffle_buffer_mb": 0.1}
    shards = [batches(url, cur_shard=shard, **options) for shard in range(3)]
    assert sorted(row for shard in shards for batch in shard for row in batch) == list(range(100, len(LENGTHS)))
    assert len({len(shard) for shard in shards}) == 1
    with make_reader(url, batch_size=16, bucket_by="tokens", seed=0, cur_shard=1, **options) as reader:
        for _ in range(25):
            next(reader)
        state = reader.state_dict()
    with make_reader(url, batch_size=16, bucket_by="tokens", cur_shard=1, state=state, **options) as resumed:
        assert [batch.id.tolist() for batch in resumed] == shards[1][25:]
    with pytest.raises(UsageError, match="same shuffle settings"):
        make_reader(url, batch_size=8, bucket_by="tokens", cur_shard=1, state=state, **options)


def test_drop_last_leaves_out_other_rows_in_each_epoch(url):
    kept = [{row for batch in batches(url, drop_last=True, start_epoch=n) for row in batch} for n in range(2)]
    assert kept[0] | kept[1] == set(range(len(LENGTHS)))
