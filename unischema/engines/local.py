"""The local engine: the same tasks in a pool of Python processes, without Java."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from unischema.engines.base import Report
from unischema.engines.calls import attempt, pack, unpack
from unischema.engines.progress import Progress
from unischema.errors import UsageError, WorkerError
from unischema.options import usable_cores
from unischema.processes import ProcessPool, WorkerDied, serve
from unischema.storage.store import work_for
from unischema.threads import start_daemon

T = TypeVar("T")
R = TypeVar("R")

_NO_ITEM = object()
"""Passed in place of an item to make a worker load the task's code without running it."""


class LocalEngine:
    def __init__(self, workers: int | None, progress: Progress, *, isolated: bool = True) -> None:
        """Unless `isolated` is set, this process also runs tasks, so a short job needn't wait for workers to start.

        Jobs that run the user's own code set it, so that a crash in that code can be reported.
        """
        self._size = workers or usable_cores()
        self._progress, self._isolated = progress, isolated
        self._pool = _new_pool()
        self._feeders: list[threading.Thread] = []

    @property
    def spark(self) -> NoReturn:
        raise UsageError("This source needs Spark. Run it with --engine spark.")

    def map(self, task: Callable[[T], R], items: Sequence[T], label: str) -> list[R]:
        if not items:
            return []
        workers = min(self._size, len(items))
        children = workers if self._isolated and workers > 1 else workers - 1
        with self._progress(label, len(items)) as report:
            return self._map(task, items, children, children < workers, report)

    def _map(
        self, task: Callable[[Any], Any], items: Sequence[Any], children: int, works_too: bool, report: Report
    ) -> list[Any]:
        pool, waiting, packed = self._pool, deque(enumerate(items)), pack(task) if children else b""
        results: dict[int, Any] = {}
        errors: list[Exception] = []
        changed = threading.Condition()

        def work_through(run: Callable[[Any], Any]) -> None:
            while not errors and (work := _next_of(waiting)):
                result = run(work[1])
                with changed:
                    if isinstance(result, Exception):
                        errors.append(result)
                    else:
                        results[work[0]] = result
                        report(len(results))
                    changed.notify()

        def feed_a_child() -> None:
            if works_too:  # wait until the child is ready, as this process may finish all the tasks first
                _result_or_error(pool, packed, _NO_ITEM)
            work_through(functools.partial(_result_or_error, pool, packed))

        feeders = [start_daemon(feed_a_child, "task") for _ in range(children)]
        try:
            if works_too:
                work_through(task)
            with changed:
                changed.wait_for(lambda: errors or len(results) == len(items))
            if errors:
                raise errors[0]
        except BaseException:
            waiting.clear()
            pool.kill()
            self._pool = _new_pool()
            for feeder in feeders:
                feeder.join()
            pool.end_idle(0)  # a worker may have become idle while the pool was being killed
            raise
        self._feeders += feeders
        return [results[number] for number in range(len(items))]

    def close(self) -> None:
        self._pool.kill_busy()  # the only busy workers are those that are still starting
        for feeder in self._feeders:
            feeder.join()
        self._pool.end_idle()


def _next_of(waiting: deque[T]) -> T | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _new_pool() -> ProcessPool:
    # A transform's prints go to stderr, as stdout is for results. Each core has a worker, so BLAS needs no threads.
    return ProcessPool(_worker_main, stdout=2, env={"OMP_NUM_THREADS": "1", **os.environ})


def _result_or_error(pool: ProcessPool, task: bytes, item: Any) -> Any:
    try:
        return pool.call(task, b"" if item is _NO_ITEM else pack(item))
    except WorkerDied as death:
        return WorkerError(
            f"A worker process died (exit code {death.exit_code}), perhaps out of memory. Finished "
            "tasks are kept: run the job again, with fewer --workers if it recurs."
        )
    except Exception as error:
        return error


def _worker_main() -> None:
    def run(task: Callable[[Any], Any], item: bytes) -> Any:
        return task(unpack(item)) if item else None

    work_for("the parent's job")
    serve(lambda task, item: attempt(lambda: run(unpack(task), item)))
