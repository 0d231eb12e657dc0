import datetime
import io
import json
import shutil
from decimal import Decimal

import numpy as np
import pyarrow.parquet as pq
import pytest

import unischema
from tests.support.carbon import java_8, write_carbon
from tests.support.datasets import stored_arrays, stored_columns
from tests.support.mnist import SLICE, idx_array
from unischema import Unischema, UnischemaField, make_reader
from unischema.adapters import pycarbon
from unischema.cli.main import main
from unischema.dataset.petastorm_metadata import PICKLE_KEY, pickle_schema
from unischema.errors import DataError, MissingDependencyError, UsageError, WorkerError
from unischema.formats.carbon import jvm, sdk
from unischema.formats.opening import open_table
from unischema.storage import Storage

IMAGES, DIGITS = idx_array(SLICE, "train")
SCHEMA = Unischema(
    "Mnist",
    [UnischemaField("Idx", np.int64), UnischemaField("image", np.uint8, (28, 28)), UnischemaField("digit", np.int64)],
)
# A column's Carbon type, a value, and a second one.
TYPES = {
    "s": ("string", "é😀", None),
    "v": ("varchar", "long" * 9000, ""),
    "b": ("binary", b"\0\xff\0", b"x"),
    "flag": ("boolean", False, None),
    "tiny": ("byte", -128, None),
    "small": ("short", -32768, None),
    "big": ("long", 2**63 - 1, None),
    "f": ("float", float(np.float32(0.1)), None),
    "d": ("double", 1e-300, None),
    "price": ("decimal", Decimal("-12345678901234567890.1234"), None),
    "day": ("date", datetime.date(1969, 12, 31), None),
    "moment": ("timestamp", "1960-01-02 03:04:05.678", None),
    "numbers": ("array", [1, -2], None),
    "words": ("strings", ["a", "é"], ["c"]),
    "point": ("struct", (1.5, "y"), None),
    "lookup": ("map", "a\x021\x01b\x022", None),
}


def npy(array):
    cell = io.BytesIO()
    np.save(cell, array)
    return cell.getvalue()


def read(url, **options):
    with make_reader(url, **{"shuffle": False, "is_batch": False, **options}) as reader:
        return list(reader)


def assert_digits(batches, wanted=range(len(DIGITS))):  # noqa: B008
    idx = np.concatenate([batch.Idx for batch in batches])
    assert sorted(idx) == list(wanted)
    assert np.array_equal(np.concatenate([batch.image for batch in batches]), IMAGES[idx])
    assert np.array_equal(np.concatenate([batch.digit for batch in batches]), DIGITS[idx])
    return idx.tolist()


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("carbon")
    # A blocklet holds at least 1 MB after compression, which these digits alone don't fill.
    columns, random = {"Idx": "int", "noise": "binary", "image": "binary", "digit": "int"}, np.random.default_rng(0)
    rows = [(idx, random.bytes(1000), npy(IMAGES[idx]), DIGITS[idx]) for idx in range(len(DIGITS))]
    types = list(zip(*TYPES.values(), strict=True))
    tables = [
        (root / "mnist", columns, rows[:4000]),
        (root / "mnist", columns, rows[4000:]),
        (root / "types", dict(zip(TYPES, types[0], strict=True)), types[1:]),
        *((root / "parts" / f"year={year}", {"n": "int"}, [[year - 2000]]) for year in (2001, 2002)),
    ]
    write_carbon(root, tables)
    # As pycarbon leaves it: a pickle, and the columns in lower case.
    stored = Unischema("", [field._replace(name=name.lower()) for name, field in SCHEMA.fields.items()])
    footer = stored.as_arrow_schema().with_metadata({PICKLE_KEY: pickle_schema(SCHEMA)})
    pq.write_metadata(footer, root / "mnist" / "_common_metadata")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(sdk.JAVA_VARIABLE, java_8())
        yield root
    jvm.stop()


@pytest.mark.carbon
class TestWithTheSdk:
    def test_digits_in_several_blocklets_come_back(self, folders):
        table = open_table(folders / "mnist", Storage())
        assert max(len(file.rows) for file in table.files) >= 3
        assert 0.9 < table.group_bytes.sum() / sum(info.size for info in table.infos) < 1
        order = assert_digits(read(folders / "mnist", is_batch=True, shuffle=True, seed=1, data_format="carbon"))
        assert order != sorted(order)

    def test_shards_filters_and_pycarbons_order(self, folders):
        options = {"is_batch": True, "shard_count": 2, "equalize": "none", "filters": [("digit", "=", 3)]}
        batches = [batch for n in (0, 1) for batch in read(folders / "mnist", cur_shard=n, **options)]
        assert_digits(batches, np.flatnonzero(DIGITS == 3))
        with pycarbon.make_reader(f"file://{folders}/mnist", is_batch=False, schema_fields=["im", "d"]) as reader:
            digit, image = next(reader)
        assert digit == DIGITS[(image == IMAGES).all((1, 2))][0]

    def test_make_dataset(self, folders):
        with make_reader(folders / "mnist", batch_size=512) as reader:
            assert_digits(list(unischema.make_dataset(reader).as_numpy_iterator()))

    def test_a_process_pool(self, folders):
        assert_digits(read(folders / "mnist", is_batch=True, reader_pool_type="process", workers_count=1))

    def test_a_manifest_finds_the_schema_beside_its_files(self, folders, tmp_path):
        small = min((folders / "mnist").glob("*.carbondata"), key=lambda path: path.stat().st_size)
        (tmp_path / "a.manifest").write_text(json.dumps({"source": str(small), "source-type": "CarbonData"}))
        assert_digits(read(tmp_path / "a.manifest", is_batch=True), range(4000, 5000))

    def test_on_s3_with_the_callers_schema(self, folders, moto):
        url = moto.new_bucket()
        for path in (folders / "mnist").glob("*.carbondata"):
            moto.upload(path, f"{url}/d/{path.name}")
        assert_digits(read(f"{url}/d", is_batch=True, schema=SCHEMA, storage_options=moto.options))

    def test_a_job_converts_it(self, folders, tmp_path, monkeypatch):
        monkeypatch.setenv(sdk.SDK_VARIABLE, str(tmp_path))
        job = {"source": {"type": "dataset", "url": str(folders / "mnist")}, "output": {"url": "out"}}
        (tmp_path / "job.yaml").write_text(json.dumps(job))
        options = ["--engine", "local", "--workers", "2", "--carbon-sdk-path", str(sdk.default_folder())]
        assert main(["materialize", str(tmp_path / "job.yaml"), *options]) == 0
        columns = stored_columns(tmp_path / "out")
        assert sorted(columns["Idx"]) == list(range(len(DIGITS)))
        assert columns["digit"] == DIGITS[columns["Idx"]].tolist()
        assert np.array_equal(stored_arrays(tmp_path / "out", "image"), IMAGES[columns["Idx"]])

    @pytest.mark.spark
    def test_a_spark_job_converts_it(self, folders, tmp_path, spark):
        unischema.materialize(unischema.sources.DatasetSource(folders / "mnist"), None, tmp_path, spark=spark)
        assert_digits(read(tmp_path, is_batch=True))

    def test_every_type_is_inferred(self, folders):
        rows = [row._asdict() for row in read(folders / "types")]
        expected = {name: values for name, (_, *values) in TYPES.items() if name not in ("point", "lookup")}
        expected["moment"] = [datetime.datetime(1960, 1, 2, 3, 4, 5, 678000), None]
        expected |= {"point_x": [1.5, None], "point_y": ["y", None]}
        expected |= {"lookup_key": [["a", "b"], None], "lookup_value": [[1, 2], None]}
        found = {name: [np.asarray(row[name]).tolist() for row in rows] for name in rows[0]}
        assert found | {"b": [row["b"] for row in rows]} == expected

    def test_partition_folders_are_fields(self, folders):
        assert [tuple(row) for row in read(folders / "parts")] == [(1, 2001), (2, 2002)]

    def test_a_dead_jvm_is_reported_and_replaced(self, folders):
        read(folders / "parts")
        jvm._running._process.kill()
        with pytest.raises(WorkerError, match="JVM"):
            read(folders / "parts")
        assert read(folders / "parts")[1].n == 2

    @pytest.mark.parametrize("kept", [0, 3000])
    def test_a_cut_file_is_named(self, folders, tmp_path, kept):
        (tmp_path / "cut.carbondata").write_bytes(next(folders.glob("mnist/*.carbondata")).read_bytes()[:kept])
        with pytest.raises(DataError, match=r"cut\.carbondata: .*cut short"):
            read(tmp_path)

    def test_a_later_java_reads_digits_and_never_turns_a_value_into_a_null(self, folders, monkeypatch):
        monkeypatch.delenv(sdk.JAVA_VARIABLE)
        assert_digits(read(folders / "mnist", is_batch=True))
        with pytest.raises(MissingDependencyError, match="only on Java 8"):
            read(folders / "types", schema_fields=["moment"])

    def test_incomplete_jars(self, folders, tmp_path, monkeypatch):
        shutil.copy(next(sdk.default_folder().glob("carbondata-sdk*.jar")), tmp_path)
        monkeypatch.setenv(sdk.SDK_VARIABLE, str(tmp_path))
        with pytest.raises(MissingDependencyError, match="incomplete.*fetch-carbon-sdk"):
            read(folders / "parts")


@pytest.fixture
def unread(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "part-0.carbondata").write_bytes(b"never read")
    return tmp_path / "data"


def test_without_the_jars_or_the_right_java_the_message_says_what_to_do(unread, tmp_path, monkeypatch):
    monkeypatch.setenv(sdk.SDK_VARIABLE, str(tmp_path))
    monkeypatch.setenv(sdk.JAVA_VARIABLE, str(tmp_path))
    with pytest.raises(MissingDependencyError, match="unischema fetch-carbon-sdk"):
        read(unread)
    (tmp_path / "carbondata-sdk.jar").touch()
    with pytest.raises(MissingDependencyError, match="no javac in .*Install a JDK"):
        read(unread)
    javac = tmp_path / "bin" / "javac"
    javac.parent.mkdir()
    javac.write_text("#!/bin/sh\necho javac 25.0.1\n")
    javac.chmod(0o755)
    with pytest.raises(MissingDependencyError, match="is of Java 25.*CARBON_JAVA_HOME"):
        read(unread)


def test_fetching_needs_maven_and_a_folder_of_its_own(unread, tmp_path, monkeypatch, capsys):
    assert main(["fetch-carbon-sdk", str(unread)]) == 2
    assert "new or empty folder" in capsys.readouterr().err
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["fetch-carbon-sdk", str(tmp_path / "jars")]) == 2
    assert "needs Maven" in capsys.readouterr().err


def test_a_transactional_table_is_refused_on_a_web_server_too(tmp_path, web):
    (segment := tmp_path / "Fact" / "Part0" / "Segment_0").mkdir(parents=True)
    (segment / "part-0.carbondata").write_bytes(b"never read")
    with pytest.raises(UsageError, match="deleted or replaced"):
        read(f"{web.url}/Fact/Part0/Segment_0/part-0.carbondata")


@pytest.mark.parametrize("sign", ["part-0.deletedelta", "Metadata/tablestatus"])
def test_a_table_that_may_hold_deleted_rows_is_refused(unread, sign):
    (unread / sign).parent.mkdir(exist_ok=True)
    (unread / sign).write_text("[]")
    with pytest.raises(UsageError, match="deleted or replaced"):
        read(unread)
