"""A Kafka partition, through librdkafka, as it stood when it was opened.

Offsets aren't positions: retention, compaction and transactions all leave gaps. So messages are counted,
once, as far as an index needs; after that a slice fetches from its own first offset.
"""

import collections
import time
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from unischema.errors import DataError, NotFoundError, StorageError, UsageError
from unischema.iotensor.column import OBJECT, Array, Column, FileContents, Key, at_most
from unischema.iotensor.source import Resources
from unischema.options import check_count, require

_RECENT_MESSAGES = 1024
_DEFAULTS = {
    "bootstrap.servers": "localhost:9092",
    "group.id": "unischema",
    "fetch.wait.max.ms": 10,
    "log_level": 0,
}
# Reading must change nothing on the broker, and must never jump over messages that have gone.
_FIXED = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "allow.auto.create.topics": False,
    "auto.offset.reset": "error",
}
_FIELDS: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    "value": (OBJECT, lambda message: message.value()),
    "key": (OBJECT, lambda message: message.key()),
    "offset": (np.int64, lambda message: message.offset()),
    "timestamp": ("M8[ms]", lambda message: message.timestamp()[1]),
}


def open_kafka(
    resources: Resources,
    topic: str,
    partition: int,
    servers: str | Sequence[str] | None,
    configuration: Mapping[str, Any] | Sequence[str] | None,
    start_offset: int | None,
    timeout: float,
) -> FileContents:
    check_count(partition, "partition", 0)
    if start_offset is not None:
        check_count(start_offset, "start_offset", 0)
    if not isinstance(timeout, int | float) or not timeout > 0:
        raise UsageError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    settings = {**_DEFAULTS, **_settings(configuration), **_FIXED}
    if servers is not None:
        settings["bootstrap.servers"] = servers if isinstance(servers, str) else ",".join(servers)
    log = _Partition(resources, topic, partition, settings, timeout)
    log.find_bounds(start_offset or 0)
    columns: dict[Key, Column] = {name: _Field(resources.label(name), log, *field) for name, field in _FIELDS.items()}
    return FileContents(columns, main=columns["value"], metadata={"start_offset": log.start, "end_offset": log.end})


def _settings(configuration: Mapping[str, Any] | Sequence[str] | None) -> dict[str, Any]:
    if configuration is None or isinstance(configuration, Mapping):
        settings = dict(configuration or {})
    elif isinstance(configuration, str) or not all("=" in str(entry) for entry in configuration):
        raise UsageError("configuration must be a dict, or a list of 'name=value' strings.")
    else:
        pairs = (entry.split("=", 1) for entry in configuration)
        settings = {name.removeprefix("conf.topic."): value for name, value in pairs}
    for name in settings.keys() & _FIXED.keys():
        if str(settings[name]).lower() != str(_FIXED[name]).lower():
            raise UsageError(f"configuration can't change {name}: reading by position depends on it. Remove it.")
    return settings


class _Partition:
    def __init__(self, resources: Resources, topic: str, number: int, settings: dict[str, Any], timeout: float) -> None:
        self._kafka = require("confluent_kafka", "kafka", "Reading Kafka")
        self._resources = resources
        self._place = (topic, number)
        self._name = f"partition {number} of {resources.name} on {settings['bootstrap.servers']}"
        self._timeout = timeout
        self._complaints = complaints = collections.deque[Any](maxlen=8)
        try:
            self._consumer = self._kafka.Consumer({"error_cb": complaints.append, **settings})
        except self._kafka.KafkaException as error:
            raise UsageError(f"Kafka refuses the configuration: {error.args[0].str()}.") from None
        resources.stack.callback(self._consumer.close)
        self.start = self.end = self._counted_to = 0
        self._offsets = array("q")
        self._recent: collections.OrderedDict[int, Any] = collections.OrderedDict()
        self._standing_at: int | None = None

    def find_bounds(self, lowest: int) -> None:
        topic, number = self._place
        try:
            found = self._consumer.list_topics(topic, timeout=self._timeout).topics[topic]
            if found.error and found.error.code() != self._kafka.KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise self._unavailable(found.error.str())
            if number not in found.partitions:
                has = f"has the partitions {sorted(found.partitions)}" if found.partitions else "doesn't exist"
                raise NotFoundError(f"There is no {self._name}: the topic {has}. Check the name and number.")
            bounds = self._consumer.get_watermark_offsets(self._kafka.TopicPartition(topic, number), self._timeout)
        except self._kafka.KafkaException as error:
            raise self._unavailable(error.args[0].str()) from None
        if bounds is None:
            raise self._unavailable("no answer")
        self.start = self._counted_to = max(bounds[0], lowest)
        self.end = bounds[1]

    def count_up_to(self, limit: int | None) -> int:
        with self._resources.lock:
            if self._counted_to < self.end and (limit is None or len(self._offsets) < limit):
                for message in self._fetch(self._counted_to):
                    self._offsets.append(message.offset())
                    self._counted_to = message.offset() + 1
                    if len(self._offsets) == limit:
                        break
                else:
                    self._counted_to = self.end
            return at_most(len(self._offsets), limit)

    def messages(self, start: int, stop: int) -> list[Any]:
        with self._resources.lock:
            wanted = self._offsets[start:stop]
            if all(offset in self._recent for offset in wanted):
                return [self._recent[offset] for offset in wanted]
            messages = [message for _, message in zip(wanted, self._fetch(wanted[0]), strict=False)]
        if [message.offset() for message in messages] != wanted.tolist():
            raise self._deleted()
        return messages

    def _fetch(self, offset: int) -> Iterator[Any]:
        self._resources.check_open()
        if offset != self._standing_at:
            self._consumer.assign([self._kafka.TopicPartition(*self._place, offset)])
        while offset < self.end:
            self._standing_at = None
            message = self._poll()
            if message is None or message.offset() >= self.end:
                return
            offset = self._standing_at = message.offset() + 1
            self._recent[message.offset()] = message
            if len(self._recent) > _RECENT_MESSAGES:
                self._recent.popitem(last=False)
            yield message

    def _poll(self) -> Any:
        """The next message, or None at the end of the partition."""
        deadline, codes = time.monotonic() + self._timeout, self._kafka.KafkaError
        while (message := self._consumer.poll(0.1)) is None:
            if time.monotonic() > deadline:
                raise self._unavailable("no message came")
        error = message.error()
        if error is None or error.code() == codes._PARTITION_EOF:
            return None if error else message
        if error.code() in (codes._AUTO_OFFSET_RESET, codes.OFFSET_OUT_OF_RANGE):
            raise self._deleted()
        raise self._unavailable(error.str())

    def _deleted(self) -> DataError:
        return DataError("messages were deleted after it was opened. Open it again.", source=self._name)

    def _unavailable(self, cause: str) -> StorageError:
        self._consumer.poll(0)  # runs the error callback for pending connection errors
        detail = f"; {self._complaints[0].str()}" if self._complaints else ""
        return StorageError(
            f"Can't read {self._name} within {self._timeout:g} s ({cause}{detail}). "
            "Check `servers` and the broker, or raise `timeout`."
        )


class _Field(Column):
    def __init__(self, label: str, partition: _Partition, dtype: Any, get: Callable[[Any], Any]) -> None:
        super().__init__(label, dtype)
        self.block_rows = _RECENT_MESSAGES
        self._partition = partition
        self._get = get

    def count_up_to(self, limit: int | None) -> int:
        return self._partition.count_up_to(limit)

    def read(self, start: int, stop: int) -> Array:
        return np.fromiter(map(self._get, self._partition.messages(start, stop)), self.dtype)
