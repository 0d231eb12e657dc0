import pytest

from tests.support.shards import run_job, write_shards


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("shards"), range(6))


@pytest.fixture
def dataset(shards, tmp_path):
    """Version 1 holds shard 0, and version 2 shards 0 and 1."""
    run_job(shards, [0], tmp_path / "dataset")
    run_job(shards, [0, 1], tmp_path / "dataset", "append")
    return tmp_path / "dataset"
