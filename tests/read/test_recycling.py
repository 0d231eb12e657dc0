"""Memory that is used again."""

import numpy as np
import pytest

from tests.support.datasets import write_dataset
from unischema import Unischema, UnischemaField, make_reader
from unischema.schema.recycling import Recycler, allocate


def test_memory_is_used_again_only_after_its_last_view_is_gone():
    with Recycler().in_use():
        first = allocate(1 << 20)
        address, view = first.ctypes.data, memoryview(first[5:].view(np.int8))
        del first
        second = allocate(1 << 20)
        assert second.ctypes.data != address
        del view
        assert allocate(1 << 20).ctypes.data == address


def test_without_a_limit_every_block_is_used_again_and_spares_never_raise_the_peak():
    draw, recycler = np.random.default_rng(0), Recycler(most_spares=None)
    blocks = [recycler.allocate(1 << 20) for _ in range(30)]
    for block in blocks:
        block[0] = 77
    del blocks, block
    assert [block[0] for block in [recycler.allocate(1 << 20) for _ in range(30)]] == [77] * 30
    for _ in range(50):
        blocks = [recycler.allocate(int(size)) for size in draw.integers(1 << 18, 1 << 22, 4)]
        del blocks
        assert sum(map(len, recycler._spare)) <= 30 * (9 << 17) + (1 << 22)


def test_small_requests_push_spares_out_too_but_only_by_their_size():
    recycler = Recycler(most_spares=None)
    blocks = [recycler.allocate(1 << 20) for _ in range(8)]
    del blocks
    for left in (4, 0):
        for _ in range(36):
            recycler.allocate(1 << 17)
        assert len(recycler._spare) == left


@pytest.fixture
def fetches(monkeypatch):
    """Each large block that a row group is fetched into, with its recycler."""
    noted, real = [], Recycler.allocate

    def note(recycler, size):
        block = real(recycler, size)
        if recycler._spare.maxlen is None and size >= 1 << 18:
            noted.append((recycler, block.base.base._block))
        return block

    monkeypatch.setattr(Recycler, "allocate", note)
    return noted


def test_a_reader_fetches_into_used_memory_and_keeps_none_once_closed(tmp_path, fetches):
    draw = np.random.default_rng(0)
    rows = [{"id": number, "blob": draw.bytes(300_000)} for number in range(3)]
    url = write_dataset(
        tmp_path, Unischema("Blobs", [UnischemaField("id", np.int64), UnischemaField("blob", bytes)]), rows
    )
    with make_reader(url, is_batch=False, num_epochs=200, reader_pool_type="dummy") as reader:
        for row in reader:
            assert row.blob == rows[row.id]["blob"]
    assert len(fetches) >= 200 > 2 * len({block.ctypes.data for _, block in fetches})
    assert not any(recycler._spare for recycler, _ in fetches)
