"""Carrying a task to another process, and its result or error back."""

import pickle
import traceback
import zlib
from collections.abc import Callable
from typing import Any

import cloudpickle

from unischema.errors import UnischemaError, UsageError
from unischema.threads import few_full_collections


def pack(value: Any) -> bytes:
    try:
        data = cloudpickle.dumps(value)
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(
            f"The job can't be sent to its workers ({error}). Let the transform open files, locks and "
            "connections itself, and not hold them."
        ) from None
    # Lists of files compress tenfold. Large payloads are rows, which take longer to compress than to send.
    return zlib.compress(data, 1 if len(data) < 4 << 20 else 0)


def unpack(data: bytes) -> Any:
    return pickle.loads(zlib.decompress(data))


def attempt(task: Callable[[], Any]) -> Any:
    """The task's result, or the error that stopped it."""
    try:
        with few_full_collections():
            return task()
    except UnischemaError as error:
        return error
    except Exception:
        return UnischemaError(f"A task failed unexpectedly. Nothing was committed.\n{traceback.format_exc()}")
