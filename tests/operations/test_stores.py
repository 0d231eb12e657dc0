"""Spark jobs from and to real stores, read back from there."""

import numpy as np
import pytest

import unischema
from tests.support.launch import SPARK_SUBMIT, UNISCHEMA, result_of
from tests.support.mnist import SLICE, idx_array
from tests.support.shards import assert_holds, rows_of, write_job, write_shards
from unischema.storage import Storage

pytestmark = pytest.mark.spark


@pytest.mark.hdfs
def test_gzipped_mnist_on_hdfs_becomes_a_dataset_on_hdfs(hdfs):
    folder = hdfs.new_folder()
    for file in SLICE.glob("*.gz"):
        Storage().write(f"{folder}/idx/{file.name}", file.read_bytes())
    short, site = folder.replace(hdfs.url, "hdfs://"), {"HADOOP_CONF_DIR": hdfs.conf_dir}
    result = result_of(SPARK_SUBMIT, "--source", f"{folder}/idx", "--output", f"{short}/mnist", variables=site)
    assert result["status"] == "committed"

    for split in ("train", "test"):
        with unischema.make_reader(f"{folder}/mnist/{split}", shuffle=False, batch_size=100_000) as reader:
            (batch,) = reader
        images, labels = idx_array(SLICE, split)
        np.testing.assert_array_equal(batch.image, images)
        np.testing.assert_array_equal(batch.digit, labels)
    assert result_of(UNISCHEMA, "verify", f"{short}/mnist/train", "--deep", variables=site)["status"] == "ok"


@pytest.mark.minio
def test_tar_shards_on_minio_become_a_dataset_on_minio_by_sparks_settings(minio, tmp_path):
    bucket = minio.new_bucket()
    write_shards(f"{bucket}/shards", range(4), minio.options)
    s3a = bucket.replace("s3://", "s3a://")
    job = write_job(tmp_path / "job.yaml", f"{s3a}/shards/*.tar", f"{s3a}/notes")
    settings = {"endpoint": minio.endpoint, "access.key": minio.options["key"], "secret.key": minio.options["secret"]}
    options = [word for name, value in settings.items() for word in ("--conf", f"spark.hadoop.fs.s3a.{name}={value}")]
    # The environment's keys are wrong, so only Spark's can succeed.
    variables = {"AWS_ENDPOINT_URL": minio.endpoint, "AWS_SECRET_ACCESS_KEY": "not-the-secret"}
    result = result_of(SPARK_SUBMIT, *options, job, "--result-url", f"{s3a}/result.json", variables=variables)
    assert (result["status"], result["datasets"][0]["rows"]) == ("committed", 20)

    assert Storage(minio.options).exists(f"{bucket}/result.json")
    assert_holds(f"{bucket}/notes", range(4), minio.options)
    with unischema.make_reader(f"{s3a}/notes", is_batch=False, storage_options=minio.options) as reader:
        assert sorted(map(tuple, reader)) == rows_of(range(4))
