"""The Spark engine. Spark only schedules tasks: file references go to the executors, and summaries come back."""

import atexit
import contextlib
import logging
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from unischema.engines import spark_executors, submission
from unischema.engines.base import Batches, PartitionCall, SparkRunner
from unischema.engines.calls import pack, unpack
from unischema.engines.progress import Progress
from unischema.engines.spark_classic import ClassicRunner
from unischema.engines.spark_connect import ConnectRunner, is_connect
from unischema.engines.spark_errors import frame_errors, task_errors
from unischema.engines.spark_session import start_session, stop_session
from unischema.options import require
from unischema.storage import Storage

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")


class SparkEngine:
    """Starts Spark only when a task needs it, so a wrong or unchanged job is answered at once."""

    def __init__(self, session: Any, progress: Progress, places: Sequence[str]) -> None:
        self._session = session
        self._progress = progress
        self._places = places
        self._job = uuid.uuid4().hex
        self._prepared = False
        self._shipped = spark_executors.Shipped()
        self._cleanup = contextlib.ExitStack()
        self.storage = Storage()
        if submission.is_yarn_driver():  # YARN fails a driver that ends, or spends 100 s, without starting Spark
            self._started()

    def _started(self) -> Any:
        if self._session is None:
            log.info("Starting Spark")
            self._session, is_ours = start_session()
            # A YARN driver can start Spark only once, so its session is left running for later jobs.
            if is_ours and not submission.is_yarn_driver():
                self._cleanup.callback(stop_session, self._session)
        return self._session

    @property
    def _runner(self) -> SparkRunner:
        session = self._started()
        return ConnectRunner(session) if is_connect(session) else ClassicRunner(session.sparkContext)

    @property
    def is_started(self) -> bool:
        return self._session is not None

    def conf(self) -> dict[str, str]:
        return self._runner.conf()

    @property
    def spark(self) -> Self:
        return self

    def session_for(self, frame: Any) -> Any:
        if frame is not None and is_connect(frame) and frame.sparkSession is not self._session:
            self._session, self._prepared = frame.sparkSession, False  # a new session needs our code shipped again
        self._ready()
        return self._session

    def _ready(self) -> SparkRunner:
        """The runner, once the executors have our code and have passed their checks."""
        runner = self._runner
        if not self._prepared:
            self._prepared = True
            if not runner.is_local:
                folder = Path(tempfile.mkdtemp(prefix="unischema-"))
                # Spark serves the archives from this folder for as long as the session lives.
                atexit.register(shutil.rmtree, folder, ignore_errors=True)
                with task_errors():
                    self._shipped = spark_executors.ship_code(runner, folder)
                    spark_executors.check_packages(runner, self._places)
                with spark_executors.access_check(self.storage, self._places) as check:
                    self.map(check, range(runner.probe_count), "Checking executors")
        return runner

    def map(self, task: Callable[[T], R], items: Sequence[T], label: str) -> list[R]:
        if not items:
            return []
        runner, packed = self._ready(), [pack(item) for item in items]
        call = self._call(lambda _, item: task(unpack(item)), runner)
        with self._progress(label, len(items)) as report:
            return runner.map(call, packed, label, report)

    def count_partitions(self, frame: Any) -> int:
        require("pandas", "spark", "A spark source")
        with frame_errors():
            return self._ready().count_partitions(frame)

    def map_partitions(self, task: Callable[[int, Batches], R], frame: Any, count: int, label: str) -> dict[int, R]:
        require("pandas", "spark", "A spark source")
        runner = self._ready()
        with self._progress(label, count) as report:
            return runner.map_partitions(self._call(task, runner), frame.coalesce(count), label, report)

    def _call(self, task: Callable[[int, Any], Any], runner: SparkRunner) -> PartitionCall:
        return _partition_call(self._job, pack(task), list(sys.path) if runner.is_local else [], *self._shipped)

    def close(self) -> None:
        self._cleanup.close()


def _partition_call(job: str, task: bytes, path: list[str], archive: str, modules: Sequence[str]) -> PartitionCall:
    # Nested, so that it is pickled by value: an executor may find our package only once `path` is added.
    def call(partition: int, given: Any) -> Any:
        import sys

        sys.path += [folder for folder in path if folder not in sys.path]
        if archive:
            # Spark reuses its Python workers, which may hold the user's code as it was in an earlier job.
            sys.path.sort(key=lambda folder: not folder.endswith(archive))
            for name in modules:
                if archive not in (getattr(sys.modules.get(name), "__file__", None) or archive):
                    del sys.modules[name]
        from unischema.engines.calls import attempt, unpack
        from unischema.storage.store import work_for

        work_for(job)
        return attempt(lambda: unpack(task)(partition, given))

    return call
