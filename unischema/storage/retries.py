"""The one layer of retries, and the deadline on a request to a remote store.

Each attempt runs on a thread of its own. So the caller can stop waiting even for a client that has no timeout, or
that is deaf to Ctrl-C.
"""

import copy
import errno
import itertools
import logging
import math
import os
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar, cast

from unischema.errors import UnischemaError, UsageError
from unischema.threads import is_abandoned, start_daemon

log = logging.getLogger(__name__)

T = TypeVar("T")

OPTION, VARIABLE = "retry_seconds", "UNISCHEMA_RETRY_SECONDS"
DEFAULT_SECONDS = 120.0
BRIEF_SECONDS = 3.0
"""The shorter retry time for clean-ups, and for an unreachable store whose name may just be wrong."""
_BYTES_A_SECOND = 1 << 20
_TICK_SECONDS = 0.2
_WARN_AFTER_SECONDS = 10


class RefusedError(OSError):
    """The store understood the request, and would answer the same again."""


class UnsupportedError(RefusedError):
    """The store lacks what the request needs."""


class GaveUpError(OSError):
    """The deadline has passed. This error is never retried, so nested requests don't multiply their retries."""


class NoCredentialsError(OSError):
    """No credentials were found. This may be temporary, if the lookup of an instance's role failed."""


_PERMANENT = (
    *(UnischemaError, RefusedError, GaveUpError, PermissionError, FileNotFoundError, FileExistsError),
    *(NotADirectoryError, IsADirectoryError, NotImplementedError, TypeError, AttributeError),
)


def error_for_status(status: int, text: str) -> OSError:
    """The error that an HTTP status stands for."""
    kinds = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError, 410: FileNotFoundError}
    retryable = status in (408, 429) or status >= 500
    return (UnsupportedError if status == 501 else kinds.get(status, OSError if retryable else RefusedError))(text)


def pauses() -> Iterator[float]:
    """The waits between attempts, with jitter so that tasks that were throttled together don't retry together."""
    for longest in itertools.chain((0.1, 0.2, 0.5, 1, 2, 4), itertools.repeat(8)):
        yield longest * (0.5 + os.urandom(1)[0] / 512)  # not `random`, whose state belongs to the user


class Retries:
    """The retries of one bucket or host."""

    def __init__(self, options: Mapping[str, Any], known_to_exist: bool = False) -> None:
        given = options.get(OPTION, os.environ.get(VARIABLE) or DEFAULT_SECONDS)
        try:
            self.seconds = math.nan if isinstance(given, bool) else float(given)
        except (TypeError, ValueError):
            self.seconds = math.nan
        if not 0 < self.seconds < math.inf:
            name = OPTION if OPTION in options else VARIABLE
            raise UsageError(f"{name} must be a number of seconds above 0, not {given!r}.")
        self._known_to_exist = known_to_exist

    @property
    def silence_seconds(self) -> float:
        """The timeout to give a client, so that a stalled connection leaves time to try others."""
        return self.seconds / 4

    def briefly(self) -> "Retries":
        brief = copy.copy(self)
        brief.seconds = min(self.seconds, BRIEF_SECONDS)
        return brief

    def run(self, request: Callable[[], T], size: int = 0, *, times_out: bool = False) -> T:
        """Repeat a request that is safe to repeat, until it succeeds, fails for good or runs out of time.

        `size` is the number of bytes that the request transfers, which extends its deadline. `times_out` says that the
        client has its own idle timeout: the first attempt may then go on for as long as data flows.
        """
        began, waits, warned = time.monotonic(), pauses(), False
        limit = began + self.seconds + size / _BYTES_A_SECOND
        fault: Exception | None = None
        while True:
            attempt = _Attempt(request)
            if not attempt.finishes_by(math.inf if times_out and fault is None else limit):
                raise _gave_up(fault, began)
            fault = attempt.fault
            if fault is None or _is_permanent(fault):
                self._known_to_exist = True
                return attempt.outcome()
            patience = self.briefly().seconds if self._may_be_misnamed(fault) else self.seconds
            pause, left = next(waits, None), began + patience - time.monotonic()
            if pause is None or left <= 0:
                raise fault if isinstance(fault, NoCredentialsError) else _gave_up(fault, began)
            if not warned and time.monotonic() - began > _WARN_AFTER_SECONDS:
                warned = True  # log only the error's type, as its text may hold credentials
                log.warning("A store is failing (%s). Trying for %.0f s more.", type(fault).__name__, left)
            _sleep(min(pause, left))

    def once(self, request: Callable[[], T], size: int = 0) -> T:
        """A request that can't be repeated, under the same deadline."""
        began, attempt = time.monotonic(), _Attempt(request)
        if not attempt.finishes_by(began + self.seconds + size / _BYTES_A_SECOND):
            raise _gave_up(None, began)
        return attempt.outcome()

    def _may_be_misnamed(self, fault: Exception) -> bool:
        unreachable = any(isinstance(each, ConnectionRefusedError | socket.gaierror) for each in _causes(fault))
        return isinstance(fault, NoCredentialsError) or (unreachable and not self._known_to_exist)


class _Attempt(Generic[T]):
    def __init__(self, request: Callable[[], T]) -> None:
        self._outcome: Any = None
        self._failed = False
        self._request = request

    @property
    def fault(self) -> Exception | None:
        return self._outcome if self._failed and isinstance(self._outcome, Exception) else None

    def finishes_by(self, limit: float) -> bool:
        if not threading.main_thread().is_alive():  # Python is exiting, and may refuse a new thread
            self._run()
            return True
        thread = start_daemon(self._run, "request")
        while True:
            thread.join(_TICK_SECONDS)
            if not thread.is_alive():
                return True
            _check_wanted()
            if time.monotonic() >= limit:
                return False

    def outcome(self) -> T:
        if self._failed:
            raise self._outcome
        return cast(T, self._outcome)

    def _run(self) -> None:
        try:
            self._outcome = self._request()
        except BaseException as error:
            self._outcome, self._failed = error, True


def _is_permanent(fault: Exception) -> bool:
    full = getattr(fault, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
    distrusted = any(isinstance(each, ssl.SSLCertVerificationError) for each in _causes(fault))
    return isinstance(fault, _PERMANENT) or full or distrusted


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _gave_up(fault: Exception | None, began: float) -> GaveUpError:
    cause = f"{type(fault).__name__}: {fault}" if fault else "no answer"
    return GaveUpError(f"{cause}; gave up after {time.monotonic() - began:.0f} s")


def _sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        _check_wanted()
        time.sleep(min(left, _TICK_SECONDS))


def _check_wanted() -> None:
    if is_abandoned():
        raise GaveUpError("the work that needed it was stopped")
