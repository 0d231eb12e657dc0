"""How engines show their progress: the tasks that are done, the work done within them, and the time left."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import NamedTuple

from unischema.errors import UnischemaError
from unischema.threads import start_daemon

log = logging.getLogger(__name__)

Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
"""Takes a label and a number of tasks, and returns a context that yields a callback for the finished count."""

SECONDS_BETWEEN_LINES = 10.0


class Status(NamedTuple):
    share: float
    """The fraction of the whole work that is done, from 0 to 1."""
    amount: str = ""
    """What is done so far, such as "1,200 rows"."""


Gauge = Callable[[int], Status]
"""Measures the progress of the running tasks, given the number of finished ones."""

_gauge: ContextVar[Gauge | None] = ContextVar("gauge", default=None)


@contextlib.contextmanager
def measured_by(gauge: Gauge) -> Iterator[None]:
    """Tasks that are started in this block have their progress measured by `gauge`, and not only counted."""
    token = _gauge.set(gauge)
    try:
        yield
    finally:
        _gauge.reset(token)


@contextlib.contextmanager
def shown_every(seconds: float, total: int, show: Callable[[float, str], None]) -> Iterator[Callable[[int], None]]:
    """While the block runs, a thread calls `show` with the share that is done and a description of it."""
    gauge = _gauge.get() or (lambda done: Status(done / total))
    started, ended, finished = time.monotonic(), threading.Event(), 0

    def report(done: int) -> None:
        nonlocal finished
        finished = done

    def keep_showing() -> None:
        while not ended.wait(seconds):
            with contextlib.suppress(UnischemaError):  # if the store fails, the tasks will report it
                share, amount = gauge(finished)
                left = share and f"{share:.0%}, about {_duration((time.monotonic() - started) * (1 / share - 1))} left"
                show(share, ", ".join(filter(None, (f"{finished} of {total} tasks done", amount, left or ""))))

    thread = start_daemon(keep_showing, "progress", ended)
    try:
        yield report
    finally:
        ended.set()
        thread.join()


@contextlib.contextmanager
def log_lines(label: str, total: int) -> Iterator[Callable[[int], None]]:
    started = time.monotonic()
    with shown_every(SECONDS_BETWEEN_LINES, total, lambda _, text: log.info("%s: %s", label, text)) as report:
        yield report
    log.info("%s: %d of %d tasks done in %.1f s", label, total, total, time.monotonic() - started)


def human_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.95:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
