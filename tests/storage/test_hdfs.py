import pytest

from unischema.errors import StorageError, UsageError
from unischema.storage import Storage, urls

pytestmark = pytest.mark.hdfs


def test_hadoop_conf_dir_names_the_default_cluster(hdfs, moto, monkeypatch):
    url = f"{hdfs.new_folder()}/file"
    short = urls.normalize(url.replace(hdfs.url, "hdfs://"))
    monkeypatch.delenv("HADOOP_HOME", raising=False)
    monkeypatch.delenv("HADOOP_CONF_DIR", raising=False)
    with pytest.raises(UsageError, match="HADOOP_CONF_DIR"):
        Storage().read(short)

    monkeypatch.setenv("HADOOP_CONF_DIR", str(hdfs.conf_dir))
    storage, on_s3 = Storage(moto.options), f"{moto.new_bucket()}/file"
    storage.write(on_s3, b"content")
    storage.write(short, storage.read(on_s3))
    assert Storage().read(url) == b"content"
    assert [info.url for info in storage.walk(urls.parent(short))] == [short]


def test_a_name_service_may_be_given_as_options(hdfs):
    url = f"{hdfs.new_folder()}/file"
    options = {
        "dfs.ha.namenodes.ours": "one",
        "dfs.namenode.rpc-address.ours.one": hdfs.url.removeprefix("hdfs://"),
    }
    Storage(options).write(url.replace(hdfs.url, "hdfs://ours"), b"content")
    assert Storage().read(url) == b"content"


def test_a_refusal_shows_no_java_stack(hdfs, monkeypatch):
    url = f"{hdfs.new_folder()}/file"
    monkeypatch.setenv("HADOOP_USER_NAME", "a-guest")
    with pytest.raises(StorageError, match="Permission denied: user=a-guest.*Check its permissions") as caught:
        Storage().write(url, b"")
    assert ".java" not in str(caught.value)
