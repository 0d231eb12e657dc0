"""Running tasks through a SparkContext. Executors need nothing for it but pyspark."""

import contextlib
import pickle
import re
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from unischema.engines.base import Batches, PartitionCall, Report
from unischema.engines.spark_errors import frame_errors, task_errors
from unischema.errors import UnischemaError
from unischema.threads import start_daemon

_GROUP_PROPERTIES = ("spark.jobGroup.id", "spark.job.description", "spark.job.interruptOnCancel")


def is_local(master: str) -> bool:
    return re.fullmatch(r"local(\[.*\])?", master) is not None


class ClassicRunner:
    def __init__(self, context: Any) -> None:
        self._context = context
        self.is_local = is_local(context.master)

    @property
    def probe_count(self) -> int:
        return int(min(self._context.defaultParallelism, 64))

    def conf(self) -> dict[str, str]:
        return dict(self._context.getConf().getAll())

    def ship(self, archive: Path) -> None:
        if not any(sent.endswith(f"/{archive.name}") for sent in self._context.listFiles):
            before = list(sys.path)
            self._context.addPyFile(str(archive))
            sys.path[:] = before  # the driver keeps using the originals

    def probe(self, function: Callable[[], Any]) -> list[Any]:
        count = self.probe_count
        return list(self._context.parallelize(range(count), count).map(lambda _: function()).collect())

    def map(self, call: PartitionCall, items: Sequence[bytes], label: str, report: Report) -> list[Any]:
        with self._job(call, label, report) as run, task_errors():
            return list(_checked(self._context.parallelize(items, len(items)).map(run).collect()).values())

    def count_partitions(self, frame: Any) -> int:
        return int(frame.rdd.getNumPartitions())

    def map_partitions(self, call: PartitionCall, frame: Any, label: str, report: Report) -> dict[int, Any]:
        with self._job(call, label, report) as run, frame_errors():

            def run_on_arrow(batches: Batches) -> Iterator[pa.RecordBatch]:
                yield pa.RecordBatch.from_arrays([pa.array([pickle.dumps(run(batches))])], ["result"])

            rows = frame.mapInArrow(run_on_arrow, "result binary").collect()
            return _checked([pickle.loads(row.result) for row in rows])

    @contextlib.contextmanager
    def _job(self, call: PartitionCall, label: str, report: Report) -> Iterator[Callable[[Any], Any]]:
        """Yield the function for Spark to call on each partition, and monitor the Spark job that the block runs."""
        # Each finished partition's error, or None. The accumulator delivers these in time to cancel other tasks.
        outcomes = self._context.accumulator({}, _merging_dicts())
        try:
            with _watched(self._context, label, outcomes, report):
                yield _partition_runner(call, self._attempts_allowed(), outcomes)
        except UnischemaError:
            # Spark may report only the cancellation, and not the task's error that caused it.
            for _, error in sorted(outcomes.value.items()):
                if error:
                    raise error from None
            raise

    def _attempts_allowed(self) -> int:
        if self.is_local:
            match = re.search(r",\s*(\d+)\]", self._context.master)
            return int(match[1]) if match else 1
        return int(self._context.getConf().get("spark.task.maxFailures", "4"))


def _checked(results: list[tuple[int, Any]]) -> dict[int, Any]:
    for _, result in results:
        if isinstance(result, UnischemaError):
            raise result
    return dict(results)


def _partition_runner(call: PartitionCall, attempts: int, outcomes: Any) -> Callable[[Any], tuple[int, Any]]:
    # Nested, so that it is pickled by value: an executor may find our package only once `call` has run.
    def run(given: Any) -> tuple[int, Any]:
        from pyspark import TaskContext

        partition = TaskContext.get().partitionId()
        result = call(partition, given)
        from unischema.errors import StorageError, UnischemaError

        if isinstance(result, StorageError) and TaskContext.get().attemptNumber() + 1 < attempts:
            raise result  # Spark tries again, perhaps on another executor
        outcomes.add({partition: result if isinstance(result, UnischemaError) else None})
        return partition, result

    return run


def _merging_dicts() -> Any:
    class MergingDicts:  # nested for the same reason as `run`
        def zero(self, _: dict[int, Any]) -> dict[int, Any]:
            return {}

        def addInPlace(self, first: dict[int, Any], second: dict[int, Any]) -> dict[int, Any]:
            return first | second

    return MergingDicts()


@contextlib.contextmanager
def _watched(context: Any, label: str, outcomes: Any, report: Report) -> Iterator[None]:
    """Report progress while the block runs, and cancel its Spark job at the first failed task or at Ctrl-C."""
    group, finished = f"unischema-{uuid.uuid4().hex}", threading.Event()

    def watch() -> None:
        while not finished.wait(0.25):
            report(len(outcomes.value))
            if any(outcomes.value.values()):
                context.cancelJobGroup(group)
                return

    before = {name: context.getLocalProperty(name) for name in _GROUP_PROPERTIES}
    context.setJobGroup(group, f"unischema: {label}")
    watcher = start_daemon(watch, "spark-progress")
    try:
        yield
    except KeyboardInterrupt:
        with contextlib.suppress(Exception):
            context.cancelJobGroup(group)
        raise
    finally:
        finished.set()
        watcher.join()
        with contextlib.suppress(Exception):  # the JVM may be gone
            for name, value in before.items():
                context.setLocalProperty(name, value)
