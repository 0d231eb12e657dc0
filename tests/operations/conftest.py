import os

import pytest

from tests.support.shards import write_shards


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("shards"), range(40))


@pytest.fixture(scope="session")
def large_shards(tmp_path_factory):
    """Padded with zeros, so that each is a split of its own."""
    folder = tmp_path_factory.mktemp("large-shards")
    write_shards(folder, range(22))
    for shard in folder.iterdir():
        os.truncate(shard, 17 << 20)
    return folder
