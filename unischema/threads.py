"""The one way to start threads, and state that must not be inherited by a forked process.

Trainers fork: PyTorch does so for each DataLoader worker. A child gets no threads, but it does get locks that they
held. So a pool here lives only as long as the call that needs it, and longer-lived state goes in `PerProcess`.
"""

import ast
import fcntl
import gc
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from unischema.errors import DeadlineError

T = TypeVar("T")
R = TypeVar("R")

STORE_THREADS = 16
"""Small requests to a store mostly wait for its reply, so this many run at once whatever the number of cores."""
_THIS_THREAD = threading.local()
_FULL_COLLECTION_THRESHOLD = 300
"""With Python's other defaults, a full collection then runs once per two million new objects that stay alive."""


def map_in_threads(function: Callable[[T], R], items: Iterable[T], threads: int = STORE_THREADS) -> list[R]:
    """The result for each item, in order. After an error, items that haven't started are dropped."""
    items = list(items)
    if threads <= 1 or len(items) <= 1:
        return [function(item) for item in items]
    return list(map_ahead(function, items, threads, ahead=len(items)))


def map_ahead(
    function: Callable[[T], R], items: Iterable[T], threads: int, ahead: int, stop: Callable[[], None] = lambda: None
) -> Generator[R, None, None]:
    """Yield each item's result in order, while up to `ahead` later items are being worked on.

    However it ends, it calls `stop`, which may interrupt the calls still running, and then waits for them.
    """
    ended, deadline = threading.Event(), SharedDeadline()
    pool = ThreadPoolExecutor(threads, "unischema", _heed, ((*_signals(), ended),))
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(deadline.run, function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        ended.set()
        stop()
        pool.shutdown(cancel_futures=True)


class SharedDeadline:
    """Once one of several calls has given up on a store, the others fail too, and don't each wait as long again."""

    def __init__(self) -> None:
        self._passed = threading.Event()
        self._messages: list[str] = []

    def run(self, function: Callable[..., R], *arguments: object) -> R:
        signals = _signals()
        _heed((*signals, self._passed))
        try:
            if not self._passed.is_set():
                return function(*arguments)
        except DeadlineError as error:
            self._messages.append(error.args[0])
            self._passed.set()
        finally:
            _heed(signals)
        raise DeadlineError(self._messages[0])


def start_daemon(
    function: Callable[[], object], name: str, abandoned: threading.Event | None = None
) -> threading.Thread:
    """Run `function` on a thread that doesn't keep the process alive. Set `abandoned` to end its waits for stores."""

    def run() -> None:
        _heed((abandoned,) if abandoned else ())
        function()

    thread = threading.Thread(target=run, name=f"unischema-{name}", daemon=True)
    thread.start()
    return thread


def is_abandoned() -> bool:
    """Whether the work that this thread was started for has ended, so that no one wants its result."""
    return any(signal.is_set() for signal in _signals())


def _signals() -> tuple[threading.Event, ...]:
    return getattr(_THIS_THREAD, "signals", ())


def _heed(signals: tuple[threading.Event, ...]) -> None:
    _THIS_THREAD.signals = signals


class PerProcess(Generic[T]):
    """A value, such as a lock or a connection, that each process makes for itself on first use."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        # A parent's value is kept, not dropped: its finalizer could close what the parent still uses.
        self._values: dict[int, T] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._make,)

    def get(self) -> T:
        process = os.getpid()
        if process not in self._values:
            self._values.setdefault(process, self._make())
        return self._values[process]


@contextmanager
def file_lock(descriptor: int) -> Iterator[None]:
    """Lock an open file against other threads and processes."""
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing wouldn't unlock it if a forked child holds the descriptor


class _CollectorPause:
    """A context in which Python's garbage collector doesn't run. One thread is inside it at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._was_enabled = False

    def __enter__(self) -> None:
        self._lock.acquire()
        self._was_enabled = gc.isenabled()
        gc.disable()

    def __exit__(self, *_: object) -> None:
        if self._was_enabled:
            gc.enable()
        self._lock.release()


collector_paused = _CollectorPause()


@contextmanager
def few_full_collections() -> Iterator[None]:
    """Make the garbage collector's passes over all objects rare. Young objects are collected as often as before.

    A job keeps several objects for each of its files. By default, scanning them can take a third of its time.
    """
    first, second, third = gc.get_threshold()
    if third >= _FULL_COLLECTION_THRESHOLD:  # already raised, by the user or by a job that will restore it
        yield
        return
    gc.set_threshold(first, second, _FULL_COLLECTION_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(first, second, third)


def parse_python(text: str | bytes, mode: str = "exec") -> Any:
    """`ast.parse`, made safe beside other threads.

    On early releases of Python 3.11, all parses share one depth counter. A garbage collection can let another thread
    parse in the meantime, as logging a traceback does, and the interrupted parse then raises SystemError.
    """
    with collector_paused:
        return ast.parse(text, mode=mode)


def _keep_inherited_objects() -> None:
    """Keep a forked child's garbage collector away from the objects that it inherited, if TensorFlow is loaded.

    Keras leaves its last tf.data iterator in a reference cycle. The iterator's destructor waits for threads that the
    child doesn't have, so a DataLoader worker that collected it would hang or abort.
    """
    if "tensorflow" in sys.modules:
        gc.freeze()
    collector_paused.__exit__()


os.register_at_fork(
    before=collector_paused.__enter__, after_in_parent=collector_paused.__exit__, after_in_child=_keep_inherited_objects
)
