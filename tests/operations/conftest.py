import pytest

from tests.support.shards import write_shards


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("shards"), range(40))


@pytest.fixture(scope="session")
def large_shards(tmp_path_factory):
    """Large enough for each to be a split of its own."""
    return write_shards(tmp_path_factory.mktemp("large-shards"), range(8), ballast=17 << 20)
