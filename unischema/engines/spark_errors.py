"""Spark's errors as ours, without their Java stacks."""

import contextlib
import re
import sys
from collections.abc import Iterator

from unischema.errors import DataError, MissingDependencyError, UnischemaError, UsageError, WorkerError
from unischema.storage import urls

_BAD_INPUT = re.compile(r"MALFORMED_|Malformed|CAST_INVALID_INPUT|CANNOT_READ_FILE_FOOTER|BadRecordException")


def java_cause(error: Exception) -> str:
    """What a Java exception says, without its stack."""
    cause = getattr(error, "java_exception", None)
    text = str(cause.getMessage() if cause else error).partition("JVM stacktrace:")[0]
    lines = [line for line in text.splitlines() if line.strip()]
    kept = [line for line in lines if not re.match(r"\s+at |\s+\.\.\. \d+ more|Driver stacktrace", line)]
    return "\n".join(kept[:1] + kept[1:][-3:]).rstrip(".")


def _check_python(text: str) -> None:
    """Raise a clear error if Spark's message says that the executors' Python is missing or of another version."""
    if other := re.search(r"Python in worker has different version:? \(?(\d+)[., ]+(\d+)", text):
        fault = f"is {other[1]}.{other[2]}"
    elif absent := re.search(r'Cannot run program "([^"]*python[^"]*)"', text):
        fault = f"({absent[1]}) doesn't exist"
    else:
        return
    raise MissingDependencyError(
        f"The executors' Python {fault}, and they need {sys.version_info.major}.{sys.version_info.minor}, as the "
        "driver has. Point PYSPARK_PYTHON at one, or ship an environment with --archives, or use an image that has it."
    ) from None


@contextlib.contextmanager
def task_errors() -> Iterator[None]:
    """Turn Spark's errors into a WorkerError, for a block in which Spark runs only our tasks."""
    try:
        yield
    except UnischemaError:
        raise
    except Exception as error:
        _check_python(str(error))
        raise WorkerError(
            f"Spark couldn't finish a task: {java_cause(error)}. Finished tasks are kept: see the executors' "
            "logs, then run the job again."
        ) from None


@contextlib.contextmanager
def frame_errors() -> Iterator[None]:
    """Turn Spark's errors into ours, for a block that loads a DataFrame: its options or its data may be at fault."""
    try:
        yield
    except UnischemaError:
        raise
    except Exception as error:
        text = urls.redact(str(error))
        _check_python(text)
        lines = [line.strip() for line in text.splitlines() if line.strip() and not re.match(r"\s+(at |\.\.\. )", line)]
        causes = [line.removeprefix("Caused by: ") for line in lines if line.startswith("Caused by: ")]
        if "Job aborted" not in text and not _BAD_INPUT.search(text) and type(error).__name__ != "PythonException":
            cause = next((line for line in lines if not line.startswith("An error occurred while")), "")
            raise UsageError(
                f"Spark can't read the source: {cause.lstrip(': ').rstrip('.;')}. Check its options."
            ) from None
        if bad := [line for line in lines if _BAD_INPUT.search(line)]:
            files = re.findall(r"reading file (\S+?)\.?(?:\s|$)", text)
            raise DataError(
                f"Spark found bad input: {bad[-1].removeprefix('Caused by: ').rstrip('.')}. "
                "Correct it, or set `mode` in `options`.",
                source=files[0] if files else None,
            ) from None
        raise WorkerError(
            f"Spark couldn't finish a task: {(causes or lines)[-1].rstrip('.')}. "
            "See the executors' logs, then run the job again."
        ) from None
