"""A Parquet file whose pages have checksums is verified when a source reads it."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.sources import convert, schema_of
from unischema.dataset.parquet.file import VERIFY_PAGES
from unischema.errors import DataError
from unischema.maintain.edits.table_files import read_parquet
from unischema.sources import HuggingFaceSource
from unischema.storage import Storage

pytestmark = pytest.mark.skipif(not VERIFY_PAGES, reason="pyarrow 14 can't verify pages")


@pytest.fixture
def damaged(tmp_path):
    path, table = tmp_path / "a.parquet", pa.table({"word": ["a", "middle", "z"]})
    pq.write_table(table, path, compression="none", use_dictionary=False, write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(b"middle", b"muddle"))
    return path


def test_a_hugging_face_shard_with_a_damaged_page_fails_the_job(tmp_path, damaged):
    with pytest.raises(DataError, match="checksum"):
        convert(HuggingFaceSource(damaged), schema_of(word="str"), tmp_path / "out")


def test_a_table_beside_a_dataset_with_a_damaged_page_is_refused(damaged):
    with pytest.raises(DataError, match="checksum"):
        read_parquet(str(damaged), Storage())
