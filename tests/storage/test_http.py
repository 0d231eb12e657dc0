import base64
import gzip
import random

import pytest

import unischema
from tests.support.services.web import WebServer
from unischema.errors import NotFoundError, StorageError, UsageError
from unischema.storage import Storage

DATA = random.Random(1).randbytes(300_000)
SERVERS = [
    {},
    {"largest_range": 50_000},
    {"framing": "chunked"},
    {"ranges": False},
    {"ranges": False, "framing": "chunked"},
    {"ranges": False, "framing": "close"},
]


@pytest.fixture
def url(web, tmp_path):
    (tmp_path / "dätä 1").write_bytes(DATA)
    return f"{web.url}/dätä 1"


@pytest.mark.parametrize("traits", SERVERS, ids=str)
def test_every_kind_of_server_gives_the_same_bytes(web, url, tmp_path, traits):
    vars(web).update(traits)
    storage = Storage()
    for start, end in [
        (0, None),
        (9, None),
        (0, 1),
        (70_000, 200_000),
        (299_990, 400_000),
        (300_000, 300_001),
    ]:
        assert storage.read(url, start, end) == DATA[start:end]
    assert storage.stat(url).size == (len(DATA) if web.ranges or web.framing == "length" else -1)
    with storage.open(url) as stream:
        assert stream.seekable() == web.ranges
        assert stream.read(5) + stream.read() == DATA

    (tmp_path / "empty").touch()
    (tmp_path / "packed").write_bytes(gzip.compress(DATA))
    with (
        unischema.open(f"{web.url}/empty") as empty,
        unischema.open(f"{web.url}/packed", decompress=True) as plain,
    ):
        assert (empty.read(), plain.read()) == (b"", DATA)


@pytest.mark.parametrize("traits", [*SERVERS[:-1], {"framing": "close"}], ids=str)
def test_a_body_cut_short_is_a_storage_fault(web, url, traits):
    vars(web).update(traits, cut_after=1000)
    with pytest.raises(StorageError, match="dätä 1"):
        Storage().read(url, 10, 5000)
    with pytest.raises(StorageError, match="dätä 1"), Storage().open(url) as stream:
        stream.read()


def test_a_file_replaced_under_a_stream_is_noticed(url, tmp_path):
    with Storage().open(url) as stream:
        stream.read(10)
        (tmp_path / "dätä 1").write_bytes(DATA[::-1])
        with pytest.raises(StorageError, match="changed while it was being read"):
            stream.read()


def test_only_passing_faults_are_retried(web, url):
    web.failures = [503, 500]
    assert Storage().read(url) == DATA
    web.failures = [503] * 4
    with pytest.raises(StorageError, match="HTTP 503"):
        Storage().read(url)
    web.failures = [403]
    with pytest.raises(StorageError, match="HTTP 403.*credentials"):
        Storage().read(url)
    with pytest.raises(NotFoundError, match="/missing: no such file"):
        Storage().read(f"{web.url}/missing?signature=hidden")


def test_credentials_reach_their_own_server_only(web, url, tmp_path):
    web.authorization = "Basic " + base64.b64encode(b"ann:p@ss").decode()
    assert Storage().read(url.replace("://", "://ann:p%40ss@")) == DATA
    with pytest.raises(StorageError, match="401") as caught:
        Storage().read(url.replace("://", "://ann:wrong-password@"))
    assert "wrong-password" not in str(caught.value)

    storage = Storage({"headers": {"Authorization": web.authorization}, "key": "for-s3"})
    with WebServer(tmp_path) as other:
        web.redirects = {"/near": "/d%C3%A4t%C3%A4%201", "/far": f"{other.url}/d%C3%A4t%C3%A4%201"}
        assert storage.read(f"{web.url}/near", 5, 9) == storage.read(f"{web.url}/far", 5, 9) == DATA[5:9]
    assert [(headers["Authorization"], headers["Range"]) for _, headers in other.requests] == [(None, "bytes=5-8")]


def test_writing_and_listing_are_refused(web, url):
    with pytest.raises(UsageError, match="http URLs can't be written"):
        Storage().write(url, b"")
    with pytest.raises(UsageError, match="http URLs can't list folders"):
        Storage().children(web.url)


def test_https_checks_the_certificate(tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(DATA)
    web = WebServer(tmp_path)
    certificate = web.use_tls()
    with web:
        url = f"{web.url}/file"
        with pytest.raises(StorageError, match="certificate verify failed"):
            Storage().read(url)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert Storage().read(url, 5, 200_000) == DATA[5:200_000]
