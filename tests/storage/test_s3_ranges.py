"""Ranged reads that go round the client. MinIO checks their signatures; moto doesn't."""

import random

import pytest

from tests.support.services.proxy import CountingProxy
from tests.support.services.web import WebServer
from unischema.errors import NotFoundError, StorageError
from unischema.storage import Storage, s3_ranges
from unischema.storage.s3 import S3Backend

DATA = random.Random(0).randbytes(300_000)
NAMES = ["plain", "a b/ü+%2F&?=#~(1).jpg", "dots/.../*", "dots/plain"]


@pytest.fixture
def bucket(server):
    bucket = server.new_bucket()
    for shift, name in enumerate(NAMES):
        server.client.put_object(Bucket=bucket[5:], Key=name, Body=DATA[shift:])
    return bucket


@pytest.fixture
def through_client(monkeypatch):
    keys, call = [], S3Backend.call

    def noted(backend, operation, **parameters):
        keys.extend([parameters["Key"]] if operation == "get_object" else [])
        return call(backend, operation, **parameters)

    monkeypatch.setattr(S3Backend, "call", noted)
    return keys


def test_only_the_first_range_goes_through_the_client(server, bucket, through_client):
    draw = random.Random(1)
    with CountingProxy(server.port) as proxy:
        storage = Storage(server.options | {"endpoint_url": proxy.endpoint})
        for shift, name in [*enumerate(NAMES)][::-1] * 8:
            start = draw.randrange(290_000)
            end = start + draw.choice([1, 70_000, 400_000])
            assert storage.read(f"{bucket}/{name}", start, end) == DATA[shift:][start:end]
        assert len(proxy.requests) == 32
    assert through_client == NAMES[-1:]


def test_a_stream_still_notices_that_its_file_was_replaced(server, bucket, through_client):
    with Storage(server.options).open(f"{bucket}/plain") as stream:
        assert stream.read(10) == DATA[:10]
        stream.seek(100_000)
        assert stream.read(10) == DATA[100_000:100_010]
        server.client.put_object(Bucket=bucket[5:], Key="plain", Body=DATA[::-1])
        stream.seek(250_000)
        with pytest.raises(StorageError, match="changed"):
            stream.read(10)
    assert through_client == ["plain"]


def test_the_client_explains_failures_and_then_stays_in_charge(server, bucket, through_client):
    storage = Storage(server.options)
    storage.read(f"{bucket}/plain", 0, 5)
    with pytest.raises(NotFoundError):
        storage.read(f"{bucket}/absent", 0, 5)
    assert [storage.read(f"{bucket}/plain", at, at + 5) for at in (5, 10)] == [DATA[5:10], DATA[10:15]]
    assert through_client == ["plain", "absent", "plain", "plain"]


def test_a_lost_reply_and_a_range_past_the_end_are_left_to_the_client(server, bucket):
    for start, lost in ((7, {2}), (len(DATA), set())):
        with CountingProxy(server.port) as proxy:
            proxy.lose_reply = lambda *_, proxy=proxy, lost=lost: len(proxy.requests) in lost
            storage = Storage(server.options | {"endpoint_url": proxy.endpoint})
            storage.read(f"{bucket}/plain", 0, 5)
            assert storage.read(f"{bucket}/plain", start, start + 5) == DATA[start : start + 5]
            assert [method for method, _ in proxy.requests].count("GET") == 3


def test_an_example_grows_old_so_that_credentials_are_renewed(server, bucket, through_client, monkeypatch):
    storage = Storage(server.options)
    storage.read(f"{bucket}/plain", 0, 5)
    monkeypatch.setattr(s3_ranges, "COPY_SECONDS", 0)
    assert storage.read(f"{bucket}/plain", 5, 10) == DATA[5:10]
    assert through_client == ["plain", "plain"]


@pytest.mark.parametrize("options", [{"token": "a-session", "requester_pays": True}, {"anon": True}])
def test_copies_carry_the_clients_headers(moto, monkeypatch, options):
    bucket, sent, send = moto.new_bucket(), [], s3_ranges.URLLib3Session.send
    moto.client.put_object(Bucket=bucket[5:], Key="open", Body=DATA, ACL="public-read")
    monkeypatch.setattr(s3_ranges.URLLib3Session, "send", lambda self, each: sent.append(each) or send(self, each))
    storage = Storage(({"endpoint_url": moto.endpoint} if "anon" in options else moto.options) | options)
    assert [storage.read(f"{bucket}/open", at, at + 5) for at in (0, 5)] == [DATA[:5], DATA[5:10]]
    (headers,) = (request.headers for request in sent)
    found = [headers.get(name) for name in ("x-amz-security-token", "x-amz-request-payer")]
    assert found == ([None, None] if "anon" in options else ["a-session", "requester"])
    assert ("Authorization" in headers) != ("anon" in options)


def test_a_configured_proxy_carries_the_copies_too(moto, through_client):
    bucket = moto.new_bucket()
    moto.client.put_object(Bucket=bucket[5:], Key="plain", Body=DATA)
    with CountingProxy(moto.port) as proxy:
        storage = Storage(moto.options | {"config_kwargs": {"proxies": {"http": proxy.endpoint}}})
        assert [storage.read(f"{bucket}/plain", at, at + 5) for at in (0, 5)] == [DATA[:5], DATA[5:10]]
    assert proxy.requests == [("GET", f"{moto.endpoint}{bucket[4:]}/plain")] * 2
    assert through_client == ["plain"]


@pytest.fixture
def web(tmp_path):
    """Not yet serving. For GET alone, it is as good as S3."""
    (tmp_path / "bucket").mkdir()
    (tmp_path / "bucket" / "plain").write_bytes(DATA)
    return WebServer(tmp_path)


@pytest.mark.parametrize("variable", [None, "AWS_CA_BUNDLE"])
def test_copies_trust_the_certificates_that_the_client_does(web, through_client, monkeypatch, variable):
    certificate = str(web.use_tls())
    if variable:
        monkeypatch.setenv(variable, certificate)
    with web:
        storage = Storage({"endpoint_url": web.url, "client_kwargs": {} if variable else {"verify": certificate}})
        assert [storage.read("s3://bucket/plain", at, at + 5) for at in (0, 5)] == [DATA[:5], DATA[5:10]]
    assert through_client == ["plain"]


@pytest.mark.parametrize("fault", [{"cut_after": 10}, {"largest_range": 10}, {"ranges": False}, {"failures": [503]}])
def test_a_copy_takes_nothing_but_the_whole_range(web, fault):
    with web:
        backend = S3Backend("s3://bucket", {"endpoint_url": web.url})
        backend.read("s3://bucket/plain", 0, 5)
        assert backend._ranges.read("plain", 100, 200)["Body"] == DATA[100:200]
        vars(web).update(fault)
        assert backend._ranges.read("plain", 100, 200) is None
