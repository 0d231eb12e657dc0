import pytest

from tests.support.reading import write_numbered


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    """100 rows in 10 row groups and 3 parts. Tests must not change it."""
    return write_numbered(tmp_path_factory.mktemp("read") / "numbered")
