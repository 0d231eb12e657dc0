"""Ending Arrow's scans before Python exits.

Arrow reads ahead on threads of its own, and goes on after a query has the rows that it wants, as with LIMIT. If such a
thread calls into Python while that shuts down, the process hangs or aborts. So at exit, further reads are refused,
which ends those scans, and Python waits until they have let go of their files.
"""

import atexit
import contextlib
import time
import weakref
from collections.abc import Iterator

from unischema.errors import UnischemaError
from unischema.threads import PerProcess

_SETTLING_SECONDS = 0.1
"""For Arrow to finish with a scan after its last call."""
_IDLE_SECONDS = 2.0
"""A file that is still open after this long without a call belongs to no running scan."""
_LONGEST_WAIT_SECONDS = 150.0
"""Longer than a failing store is tried."""
_ERROR_DELAY_SECONDS = 0.2
"""Lets a scan finish starting before it fails. `Scanner.to_reader` holds the GIL while it waits for a lock, under which
Arrow takes the GIL to describe a Python error; so an error that came sooner could deadlock DuckDB's query."""


class Scans:
    def __init__(self) -> None:
        self._files: set[weakref.ref[object]] = set()
        self._calls: set[object] = set()
        self._last_event = float("-inf")
        self._is_exiting = False

    def track(self, file: object) -> None:
        self._files.add(weakref.ref(file, self._release))

    def _release(self, file: weakref.ref[object]) -> None:
        self._last_event = time.monotonic()
        self._files.discard(file)

    @contextlib.contextmanager
    def call(self) -> Iterator[None]:
        """Wraps each call that Arrow makes into Python."""
        self._calls.add(token := object())
        try:
            if self._is_exiting:
                raise InterruptedError("Python is exiting, so this scan is ended.")
            yield
        except UnischemaError:
            time.sleep(_ERROR_DELAY_SECONDS)
            raise
        finally:
            self._last_event = time.monotonic()
            self._calls.discard(token)

    def end(self) -> None:
        self._is_exiting, deadline = True, time.monotonic() + _LONGEST_WAIT_SECONDS
        while (now := time.monotonic()) < deadline:
            if not self._calls and now - self._last_event > (_IDLE_SECONDS if self._files else _SETTLING_SECONDS):
                return
            time.sleep(0.01)


scans = PerProcess(Scans)
atexit.register(lambda: scans.get().end())
