import socket
import sys
import time
import uuid

import numpy as np
import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.kafka import broker
from tests.support.services.process import wait_until
from tests.support.slicing import assert_slices_like
from unischema import IOTensor
from unischema.errors import DataError, MissingDependencyError, NotFoundError, StorageError, UsageError

VALUES = np.array([b"message %d\0" % number for number in range(1500)], object)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with broker(tmp_path_factory.mktemp("kafka")) as address:
        yield address


@pytest.fixture
def topic(server):
    name, admin = uuid.uuid4().hex, AdminClient({"bootstrap.servers": server})
    admin.create_topics([NewTopic(name, 2)])[name].result()
    wait_until(lambda: admin.list_topics(name, 10).topics[name].partitions, "the topic")
    return name


@pytest.fixture
def silent_server():
    """A port that this test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def send(server, topic, values):
    producer = Producer({"bootstrap.servers": server, "enable.idempotence": True})
    for number, value in enumerate(values):
        producer.produce(topic, value, str(number), partition=0)
    assert producer.flush(60) == 0


def delete_before(server, topic, offset):
    admin = AdminClient({"bootstrap.servers": server})
    for future in admin.delete_records([TopicPartition(topic, 0, offset)]).values():
        future.result()


def read(server, topic, partition=0, **options):
    return IOTensor.from_kafka(topic, partition, server, backend="numpy", timeout=60, **options)


@pytest.mark.kafka
def test_a_partition_whose_first_offset_is_not_zero(server, topic):
    send(server, topic, VALUES)
    delete_before(server, topic, 40)
    with read(server, topic) as messages:
        send(server, topic, [b"too late"])
        assert (messages[0], messages("offset")[0], messages("key")[0]) == (VALUES[40], 40, b"40")
        assert_slices_like(messages, VALUES[40:])
        assert list(messages) == list(VALUES[40:])
    assert list(read(server, topic, start_offset=1499)) == [VALUES[-1], b"too late"]


@pytest.mark.kafka
def test_empty_partitions(server, topic):
    send(server, topic, VALUES[:3])
    delete_before(server, topic, 3)
    for partition in (0, 1):
        with read(server, topic, partition) as messages:
            assert_slices_like(messages, VALUES[:0])
            assert list(messages) == []


@pytest.mark.kafka
def test_transactions_leave_no_holes(server, topic):
    producer = Producer({"bootstrap.servers": server, "transactional.id": topic})
    producer.init_transactions(60)
    for value, finish in (
        (b"a", producer.commit_transaction),
        (b"undone", producer.abort_transaction),
        (None, producer.commit_transaction),
    ):
        producer.begin_transaction()
        producer.produce(topic, value, partition=0)
        producer.flush(60)
        finish(60)
    wait_until(lambda: read(server, topic).metadata["end_offset"] == 6, "the last marker")
    messages = read(server, topic, configuration=["isolation.level=read_committed"])
    assert list(messages("offset", "value")) == [(0, b"a"), (4, None)]


@pytest.mark.kafka
def test_messages_that_go_after_opening_are_an_error(server, topic):
    send(server, topic, VALUES[:9])
    with read(server, topic) as messages:
        delete_before(server, topic, 5)
        with pytest.raises(DataError, match="deleted after it was opened"):
            messages[0]


@pytest.mark.kafka
def test_an_unknown_topic_or_partition(server, topic):
    with pytest.raises(NotFoundError, match="doesn't exist"):
        read(server, "absent")
    with pytest.raises(NotFoundError, match=r"partitions \[0, 1\]"):
        read(server, topic, 2)


def test_an_unreachable_broker(silent_server):
    started = time.monotonic()
    with pytest.raises(StorageError, match=f"{silent_server} within 0.5 s.*refused"):
        IOTensor.from_kafka("topic", servers=silent_server, timeout=0.5, backend="numpy")
    assert time.monotonic() - started < 30  # against a hang, not a measure of speed


def test_wrong_settings(silent_server, monkeypatch):
    for configuration in (["no.such.setting=1"], ["enable.auto.commit=true"], "a=b"):
        with pytest.raises(UsageError, match="configuration"):
            read(silent_server, "topic", configuration=configuration)
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(MissingDependencyError, match=r"\[kafka\]"):
        read(silent_server, "topic")
