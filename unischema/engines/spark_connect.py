"""Running tasks through Spark Connect, which has no SparkContext or RDD: a DataFrame's partitions are the tasks."""

import base64
import contextlib
import os
import pickle
import re
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pyarrow as pa

from unischema.engines import submission
from unischema.engines.base import Batches, PartitionCall, Report
from unischema.engines.calls import unpack
from unischema.engines.spark_errors import frame_errors, task_errors

WAVE_BYTES = 32 << 20
"""A query carries its tasks' inputs, and a server takes 128 MB at most. Beyond this, tasks run in several queries."""

_shipped: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()


def is_connect(session_or_frame: Any) -> bool:
    return any(kind.__module__.startswith("pyspark.sql.connect") for kind in type(session_or_frame).__mro__)


class ConnectRunner:
    is_local = False
    probe_count = 4  # a client isn't told how many cores there are

    def __init__(self, session: Any) -> None:
        self._session = session

    def conf(self) -> dict[str, str]:
        """The session's settings. The server omits keys and tokens, so those come from this process's own options."""
        settings = submission.settings_of(submission.own_options(), os.environ)
        with contextlib.suppress(Exception):  # a shared cluster may hide all its settings
            settings |= self._session.conf.getAll
        return settings

    def ship(self, archive: Path) -> None:
        sent = _shipped.setdefault(self._session, set())
        if archive.name not in sent:
            self._session.addArtifacts(str(archive), pyfile=True)
            sent.add(archive.name)

    def probe(self, function: Callable[[], Any]) -> list[Any]:
        def answer(batches: Batches) -> Iterator[pa.RecordBatch]:
            for _ in batches:
                yield pa.RecordBatch.from_pydict({"answer": [pickle.dumps(function())]})

        rows = self._one_row_each(self.probe_count).mapInArrow(answer, "answer binary").collect()
        return [pickle.loads(row.answer) for row in rows]

    def map(self, call: PartitionCall, items: Sequence[bytes], label: str, report: Report) -> list[Any]:
        results: list[Any] = []

        def report_all(count: int) -> None:
            report(len(results) + count)

        for wave in _waves(items):
            done = self._run(_on_item(call, wave), self._one_row_each(len(wave)), report_all, task_errors)
            results += [done[number] for number in range(len(wave))]
        return results

    def count_partitions(self, frame: Any) -> int:
        def number(_: Batches) -> Iterator[pa.RecordBatch]:  # it reads no rows, so each task ends at once
            from pyspark import TaskContext

            yield pa.RecordBatch.from_pydict({"number": [TaskContext.get().partitionId()]})

        return max((int(row.number) + 1 for row in frame.mapInArrow(number, "number long").collect()), default=0)

    def map_partitions(self, call: PartitionCall, frame: Any, label: str, report: Report) -> dict[int, Any]:
        return self._run(call, frame, report, frame_errors)

    def _one_row_each(self, partitions: int) -> Any:
        return self._session.range(0, partitions, 1, partitions)

    def _run(
        self, call: PartitionCall, frame: Any, report: Report, explained: Callable[[], AbstractContextManager[None]]
    ) -> dict[int, Any]:
        mark = uuid.uuid4().hex
        with explained(), self._watched(f"unischema-{mark}", report):
            try:
                rows = frame.mapInArrow(_partition_runner(call, mark), "number long, result binary").collect()
            except Exception as error:
                if carried := re.search(rf"{mark}\[([\w+/=]+)\]", str(error)):
                    raise unpack(base64.b64decode(carried[1])) from None
                raise
        return {row.number: pickle.loads(row.result) for row in rows}

    @contextlib.contextmanager
    def _watched(self, tag: str, report: Report) -> Iterator[None]:
        """Report progress while the block runs a query, and cancel that at Ctrl-C."""
        session, thread = self._session, threading.current_thread()

        def on_progress(stages: Any, **_: Any) -> None:
            if stages and threading.current_thread() is thread:  # handlers get every query's progress
                report(max(stages, key=lambda stage: stage.stage_id).num_completed_tasks)

        with contextlib.ExitStack() as undo:
            session.addTag(tag)
            undo.callback(session.removeTag, tag)
            if hasattr(type(session), "registerProgressHandler"):  # from Spark 4
                session.registerProgressHandler(on_progress)
                undo.callback(session.removeProgressHandler, on_progress)
            try:
                yield
            except KeyboardInterrupt:
                with contextlib.suppress(Exception):
                    session.interruptTag(tag)
                raise


def _waves(items: Sequence[bytes]) -> Iterator[list[bytes]]:
    wave: list[bytes] = []
    size = 0
    for item in items:
        if wave and size + len(item) > WAVE_BYTES:
            yield wave
            wave, size = [], 0
        wave.append(item)
        size += len(item)
    yield wave


def _on_item(call: PartitionCall, items: list[bytes]) -> PartitionCall:
    def call_on_item(partition: int, batches: Batches) -> Any:
        (number,) = (number for batch in batches for number in batch.column(0).to_pylist())
        return call(partition, items[number])

    return call_on_item


def _partition_runner(call: PartitionCall, mark: str) -> Callable[[Batches], Iterator[pa.RecordBatch]]:
    def run(batches: Batches) -> Iterator[pa.RecordBatch]:
        from pyspark import TaskContext

        number = TaskContext.get().partitionId()
        result = call(number, batches)
        from unischema.engines.calls import pack
        from unischema.errors import UnischemaError

        if isinstance(result, UnischemaError):
            # Raise, so that Spark retries and then stops the job. A failed task returns only text, so encode the error.
            raise RuntimeError(f"{mark}[{base64.b64encode(pack(result)).decode()}]\n{result}")
        yield pa.RecordBatch.from_pydict({"number": [number], "result": [pickle.dumps(result)]})

    return run
