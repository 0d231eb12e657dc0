import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.datasets import snapshot, write_dataset
from unischema import Unischema, UnischemaField, make_reader
from unischema.cli.main import main
from unischema.errors import ConflictError, CorruptDatasetError, NotFoundError, UnischemaError, UsageError
from unischema.maintain import adopt, vacuum, verify

SCHEMA = Unischema("S", [UnischemaField("id", np.uint8), UnischemaField("day", str, nullable=True)])


def add_file(folder, day, ids):
    (folder / f"day={day}").mkdir(parents=True)
    table = pa.table({"id": pa.array(ids, pa.int64())})
    pq.write_table(table, folder / f"day={day}" / "part-0.parquet", row_group_size=2)


def read(folder, **options):
    with make_reader(folder, is_batch=False, shuffle=False, **options) as reader:
        return [tuple(row) for row in reader]


@pytest.fixture
def folder(tmp_path):
    add_file(tmp_path, "a%2Fb", [1, 2, 3])
    add_file(tmp_path, "__HIVE_DEFAULT_PARTITION__", [4])
    add_file(tmp_path, "empty", [])
    return tmp_path


def test_only_the_manifests_folder_is_written(folder, capsys):
    before = snapshot(folder)
    assert main(["adopt", str(folder), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["status"], result["version"], result["rows"]) == ("committed", 1, 4)
    assert {path: data for path, data in snapshot(folder).items() if path.parts[0] != "_manifests"} == before
    assert read(folder, version=1) == [(4, None), (1, "a/b"), (2, "a/b"), (3, "a/b")]
    assert read(folder, filters=[("day", "=", "a/b"), ("id", ">", 2)]) == [(3, "a/b")]
    assert verify(folder, deep=True).problems in ([], ())


def test_adopting_again_takes_in_what_has_changed(folder):
    adopt(folder)
    adopted = snapshot(folder)
    assert adopt(folder).status == "unchanged"
    assert snapshot(folder) == adopted
    add_file(folder, "z", [5])
    assert not verify(folder).ok
    assert adopt(folder).version == 2
    assert read(folder) == [*read(folder, version=1), (5, "z")]


def test_it_is_read_only(folder):
    adopt(folder, schema=SCHEMA)
    before = snapshot(folder)
    for mode in ("append", "overwrite"):
        with pytest.raises(UnischemaError, match="adopted"):
            write_dataset(folder, SCHEMA, [{"id": 1}], mode=mode)
    vacuum(folder)
    assert snapshot(folder) == before
    assert read(folder)[0][0].dtype == np.uint8


def test_damage_is_now_caught(folder):
    adopt(folder)
    part = folder / "day=a%2Fb" / "part-0.parquet"
    content = bytearray(part.read_bytes())
    content[20] ^= 1
    part.write_bytes(content)
    with pytest.raises(CorruptDatasetError, match="checksum"):
        read(folder)


def test_what_cant_be_adopted_is_left_as_it_was(tmp_path):
    with pytest.raises(NotFoundError, match="no Parquet file"):
        adopt(tmp_path)
    (tmp_path / "part-0.carbondata").touch()
    with pytest.raises(UsageError, match="`dataset` source"):
        adopt(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["part-0.carbondata"]
    with pytest.raises(ConflictError, match="already"):
        adopt(write_dataset(tmp_path / "ours", SCHEMA, [{"id": 1}]))


def test_an_early_petastorm_folder_keeps_its_codecs(shared_data, tmp_path):
    source = shared_data / "petastorm" / "0.4.0"
    adopt(shutil.copytree(source, tmp_path / "d"))
    assert verify(tmp_path / "d", deep=True).ok
    np.testing.assert_equal(read(tmp_path / "d", version=1), read(source))
