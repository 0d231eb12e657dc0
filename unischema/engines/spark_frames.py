"""A DataFrame whose rows our own code reads on the executors, alike on classic Spark and through Spark Connect."""

import atexit
import os
import reprlib
import shutil
import sys
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from unischema.engines import spark_executors
from unischema.engines.base import Batches, SparkRunner
from unischema.engines.calls import pack
from unischema.engines.spark_classic import ClassicRunner
from unischema.engines.spark_connect import ConnectRunner, is_connect
from unischema.engines.spark_errors import task_errors
from unischema.engines.submission import SHARE_IT
from unischema.errors import UsageError
from unischema.options import require
from unischema.storage import urls

_checked_places: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()


def frame_of(session: Any, read: Callable[[int], Iterator[pa.RecordBatch]], count: int, schema: Any, place: str) -> Any:
    """A DataFrame whose partition n, of `count`, is what `read(n)` yields. `place` is the URL that `read` reads."""
    if not hasattr(session, "createDataFrame"):
        raise UsageError(f"to_spark takes a SparkSession, not {reprlib.repr(session)}.")
    require("pandas", "spark", "to_spark()")
    runner: SparkRunner = ConnectRunner(session) if is_connect(session) else ClassicRunner(session.sparkContext)
    if not runner.is_local and place not in _checked_places.setdefault(session, set()):
        _prepare_executors(runner, place)
        _checked_places[session].add(place)
    reader = _partition_reader(uuid.uuid4().hex, pack(read), list(sys.path) if runner.is_local else [])
    return session.range(0, count, 1, count).mapInArrow(reader, schema)


def _prepare_executors(runner: SparkRunner, place: str) -> None:
    """Ship code and check the executors. Unlike a job's check, this writes nothing, as access may be read-only."""
    folder = Path(tempfile.mkdtemp(prefix="unischema-"))
    # Spark serves the archives from this folder for as long as the session lives.
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with task_errors():
        spark_executors.ship_code(runner, folder)
        spark_executors.check_packages(runner, [place])
        if place.startswith("/") and os.path.exists(place) and not all(runner.probe(lambda: os.path.exists(place))):
            raise UsageError(f"The executors can't see {urls.redact(place)} as the driver does. {SHARE_IT}")


def _partition_reader(job: str, read: bytes, path: list[str]) -> Callable[[Batches], Iterator[pa.RecordBatch]]:
    # Nested, so that it is pickled by value: an executor may find our package only once `path` is added.
    def read_partition(batches: Batches) -> Iterator[pa.RecordBatch]:
        import sys

        sys.path += [folder for folder in path if folder not in sys.path]
        from unischema.engines.calls import unpack
        from unischema.storage.store import work_for

        work_for(job)
        for batch in batches:
            for number in batch.column(0).to_pylist():
                yield from unpack(read)(number)

    return read_partition
