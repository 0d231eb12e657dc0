import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.datasets import write_dataset
from unischema import Unischema, UnischemaField
from unischema.adapters import petastorm, pycarbon
from unischema.errors import UsageError

SCHEMA = Unischema(
    "S",
    [
        UnischemaField("idx", np.int64),
        UnischemaField("image", np.uint8, (2, 2)),
        UnischemaField("image_id", str),
        UnischemaField("digit", np.int32),
    ],
)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    rows = [{"idx": n, "image": np.full((2, 2), n, np.uint8), "image_id": f"i{n}", "digit": n // 4} for n in range(20)]
    return "file://" + write_dataset(tmp_path_factory.mktemp("d"), SCHEMA, rows, row_group_rows=5)


def items(reader):
    with reader:
        return list(reader)


def test_by_default_rows_come_decoded_with_only_their_groups_shuffled(url):
    rows = items(petastorm.make_reader(url, seed=1))
    order = [int(row.idx) for row in rows]
    assert order != sorted(order) == list(range(20))
    assert order == [first + step for first in order[::5] for step in range(5)]
    assert all(row.image.tolist() == [[row.idx] * 2] * 2 for row in rows)


def test_shards_hold_every_row_once(url):
    shards = [items(petastorm.make_reader(url, cur_shard=n, shard_count=3)) for n in range(3)]
    assert sorted(row.idx for shard in shards for row in shard) == list(range(20))


def test_field_objects_come_in_the_order_given(url):
    rows = items(petastorm.make_reader(url, [SCHEMA.digit, "im.ge", SCHEMA.idx]))
    assert rows[0]._fields == ("digit", "idx", "image")


def test_batches_are_decoded_only_on_request(url):
    stored = items(petastorm.make_batch_reader(url, shuffle_row_groups=False))[1]
    decoded = items(petastorm.make_batch_reader(url, shuffle_row_groups=False, decode=True))[1]
    assert [np.load(io.BytesIO(cell))[0, 0] for cell in stored.image] == [5, 6, 7, 8, 9]
    assert decoded.image[:, 0, 0].tolist() == [5, 6, 7, 8, 9]


def test_plain_parquet_gives_dense_unmasked_batches_where_it_can(tmp_path):
    columns = {"x": [[1.0, 2.0], [3.0, 4.0]], "y": [5, 6], "holes": [7, None], "ragged": [[1], [2, 3]]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    (batch,) = items(petastorm.make_batch_reader([f"file://{tmp_path}/a.parquet"]))
    assert (type(batch.x), batch.x.shape, type(batch.y)) == (np.ndarray, (2, 2), np.ndarray)
    assert [batch.x.tolist(), batch.y.tolist(), batch.holes.tolist()] == list(columns.values())[:3]
    assert [each.tolist() for each in batch.ragged] == columns["ragged"]


def test_a_batch_transform_gets_a_frame(url):
    spec = petastorm.TransformSpec(lambda frame: frame.assign(idx=frame.idx * 2))
    batches = items(petastorm.make_batch_reader(url, ["idx"], transform_spec=spec, shuffle_row_groups=False))
    assert np.concatenate([batch.idx for batch in batches]).tolist() == list(range(0, 40, 2))


def test_selectors_pick_whole_groups(url):
    def picked(selector):
        return sorted({int(row.idx) // 5 for row in items(petastorm.make_reader(url, rowgroup_selector=selector))})

    ones, twelve = petastorm.SingleIndexSelector("digit", [1]), petastorm.SingleIndexSelector("image", [7, 12])
    assert picked(ones) == [0, 1]
    assert picked(petastorm.UnionIndexSelector([ones, twelve])) == [0, 1, 2]
    assert picked(petastorm.IntersectIndexSelector([ones, twelve])) == [1]
    with pytest.raises(UsageError, match="no index or field named 'digits'"):
        picked(petastorm.SingleIndexSelector("digits", [1]))


def test_an_index_that_petastorm_built_is_known_by_its_name(shared_data):
    folder = shared_data / "petastorm" / "0.7.6"
    (part,) = (part for part in folder.glob("*/*.parquet") if 42 in pq.ParquetFile(part).read()["id"].to_pylist())
    selector = petastorm.SingleIndexSelector("id", [42])
    rows = items(petastorm.make_reader(folder, ["id"], rowgroup_selector=selector))
    assert [row.id for row in rows] == pq.ParquetFile(part).read()["id"].to_pylist()


def test_pycarbon_fields_are_alphabetical(url):
    digit, idx, image, image_id = items(pycarbon.make_reader(url, shuffle=False))[1]
    assert (digit.tolist(), idx.tolist()) == ([1, 1, 1, 2, 2], [5, 6, 7, 8, 9])
    assert (image[:, 1, 1].tolist(), image_id[0]) == ([5, 6, 7, 8, 9], "i5")


def test_pycarbon_patterns_match_the_start_of_a_name(url):
    rows = items(pycarbon.make_reader(url, schema_fields=["image", SCHEMA.digit], is_batch=False))
    assert rows[0]._fields == ("digit", "image", "image_id")


def test_pycarbon_fields_stay_alphabetical_after_a_transform(url):
    spec = pycarbon.TransformSpec(lambda row: row | {"a": row["idx"] + 1}, [("a", np.int64, (), False)], ["image"])
    rows = items(pycarbon.make_reader(url, shuffle=False, is_batch=False, transform_spec=spec))
    assert tuple(rows[9]) == (10, 2, 9, "i9")


@pytest.mark.torch
@pytest.mark.parametrize("open_reader", [petastorm.make_reader, petastorm.make_batch_reader])
@pytest.mark.parametrize("capacity", [0, 8])
def test_the_loader_regroups_and_shuffles_whole_rows(url, open_reader, capacity):
    reader = open_reader(url, ["idx", "digit", "image_id"], shuffle_row_groups=False, seed=0)
    with petastorm.DataLoader(reader, 6, shuffling_queue_capacity=capacity) as loader:
        batches = list(loader)
    assert [len(batch["idx"]) for batch in batches] == [6, 6, 6, 2]
    order = [n for batch in batches for n in batch["idx"].tolist()]
    assert sorted(order) == list(range(20))
    assert (order != sorted(order)) == bool(capacity)
    assert [n for batch in batches for n in batch["digit"].tolist()] == [n // 4 for n in order]
    assert [name for batch in batches for name in batch["image_id"]] == [f"i{n}" for n in order]


@pytest.mark.torch
def test_pycarbon_loader_takes_a_collate_function(url):
    reader = pycarbon.make_reader(url, shuffle=False, is_batch=False)
    with pycarbon.make_data_loader(reader, 10, lambda rows: sum(row["idx"] for row in rows)) as loader:
        assert list(loader) == [45, 145]
