"""Starting Spark quietly, and saying plainly why it won't start."""

import contextlib
import functools
import logging
import os
import re
import shutil
import sys
import warnings
from collections import deque
from collections.abc import Iterator
from typing import Any

from unischema.engines import spark_internals, submission
from unischema.engines.spark_classic import is_local
from unischema.engines.spark_errors import java_cause
from unischema.errors import MissingDependencyError, UsageError
from unischema.options import require
from unischema.threads import start_daemon

log = logging.getLogger(__name__)

_NOISE = re.compile(
    r"WARNING: Using incubator|Using Spark's default log4j|Setting (default|Spark) log level|To adjust logging level"
    r"|Picked up |\d\d/\d\d/\d\d \d\d:\d\d:\d\d (INFO|WARN) |WARNING: package sun\.|\s*$"
)
_DEFAULTS = {"spark.ui.showConsoleProgress": "false", "spark.log.level": "OFF"}
_ARTIFACTS: dict[str, dict[str, bool]] = {
    "spark.submit.pyFiles": {"pyfile": True},
    "spark.files": {"file": True},
    "spark.archives": {"archive": True},
    "spark.jars": {},
}
_LOCAL_DEFAULTS = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}


def check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not (shutil.which("java", path=os.path.join(home, "bin")) if home else shutil.which("java")):
        where = f"JAVA_HOME ({home}) holds none" if home else "none is on the PATH"
        raise MissingDependencyError(
            f"Spark needs Java, and {where}. Either install Java 17 or newer, or add --engine local to run the "
            "same job without Spark."
        )


def has_s3_settings() -> bool:
    """Whether Spark would be given any `fs.s3a.*` setting, found without starting it."""
    return any("fs.s3a." in name for name in submission.settings_of(submission.own_options(), os.environ))


def start_session() -> tuple[Any, bool]:
    """The running session or a new one, and whether it is new."""
    with warnings.catch_warnings():
        # pyspark checks pandas' version as it starts, though our jobs don't use pandas.
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        return _start_session()


def _start_session() -> tuple[Any, bool]:
    try:
        pyspark, sql = (require(name, "spark", "The Spark engine") for name in ("pyspark", "pyspark.sql"))
    except MissingDependencyError as error:
        raise MissingDependencyError(f"{error} Or add --engine local to run the same job without Spark.") from None
    if (session := _live_connect_session()) is not None:
        return session, False
    if spark_internals.is_running():
        return sql.SparkSession.builder.getOrCreate(), False
    remote = submission.settings_of(submission.own_options(), os.environ).get("spark.remote", "")
    if remote.startswith("sc://"):
        return _connect(remote), True
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        check_java()
    jvm_lines: deque[str] = deque(maxlen=200)
    try:
        with _filtered_output(jvm_lines):
            if remote:  # such as local[2], for which pyspark starts a server of its own
                os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
                return sql.SparkSession.builder.remote(remote).getOrCreate(), True
            spark_internals.launch_jvm()
        conf = pyspark.SparkConf()
        local = is_local(conf.get("spark.master", "local"))
        for key, value in (_DEFAULTS | (_LOCAL_DEFAULTS if local else {})).items():
            conf.setIfMissing(key, value)
        if local:
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        if conf.get("spark.app.name", "pyspark-shell") == "pyspark-shell":
            conf.setAppName("unischema")
        return sql.SparkSession.builder.config(conf=conf).getOrCreate(), True
    except Exception as error:
        old_java = any("UnsupportedClassVersionError" in line or "Unrecognized option" in line for line in jvm_lines)
        cause = "this Java is too old for it" if old_java else java_cause(error)
        raise UsageError(
            f"Spark didn't start: {cause}. Check its options, and that Java is 17 or newer; "
            "or add --engine local to run the same job without Spark."
        ) from None


def stop_session(session: Any) -> None:
    """Stop a session, but keep SPARK_REMOTE, which pyspark unsets: the next job would then start a local Spark."""
    remote = os.environ.get("SPARK_REMOTE")
    session.stop()
    if remote:
        os.environ["SPARK_REMOTE"] = remote


def _live_connect_session() -> Any:
    if module := sys.modules.get("pyspark.sql.connect.session"):
        from pyspark.errors import PySparkException

        with contextlib.suppress(PySparkException):
            return module.SparkSession.active()
    return None


def _connect(address: str) -> Any:
    """A session on a Spark Connect server, with the settings and files that this process was given for it."""
    require("pyspark.sql.connect.session", "connect", "Spark Connect")
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession

    settings = submission.settings_of(submission.own_options(), {})
    settings.pop("spark.remote", None)
    session = None
    try:
        session = SparkSession.builder.remote(address).create()
        with spark_internals.few_retries(session):
            log.debug("Connected to Spark %s", session.version)  # the first request, which finds a wrong address
        with contextlib.suppress(PySparkException):  # a managed server may forbid it
            session.conf.set("spark.app.name", "unischema")
        for name, value in settings.items():
            if name in _ARTIFACTS:
                session.addArtifacts(*value.split(","), **_ARTIFACTS[name])
            else:
                session.conf.set(name, value)
    except Exception as error:
        if session is not None:
            with spark_internals.few_retries(session):
                stop_session(session)
        cause = " ".join(java_cause(error).replace(address, "").split())
        raise UsageError(
            f"Spark Connect at {address.partition(';')[0]} gave no session: {cause}. Check the address and the options."
        ) from None
    return session


@contextlib.contextmanager
def _filtered_output(jvm_lines: deque[str]) -> Iterator[None]:
    """Send the output of a JVM that starts in this block through a pipe, and forward its useful lines to stderr."""
    sys.stdout.flush()
    sys.stderr.flush()
    reading, writing = os.pipe()
    saved = os.dup(1), os.dup(2)
    start_daemon(functools.partial(_forward, reading, os.dup(2), jvm_lines), "jvm-output")
    try:
        os.dup2(writing, 1)
        os.dup2(writing, 2)
        yield
    finally:
        os.dup2(saved[0], 1)
        os.dup2(saved[1], 2)
        for descriptor in (*saved, writing):
            os.close(descriptor)


def _forward(reading: int, target: int, jvm_lines: deque[str]) -> None:
    verbose = re.search(r"(^| )(--verbose|-v) |spark\.log\.level", os.environ.get("PYSPARK_SUBMIT_ARGS", ""))
    with open(reading, errors="replace") as lines:
        for line in lines:
            jvm_lines.append(line)
            if verbose or not (_NOISE.match(line) or line.startswith(("\tat ", "\t... "))):
                with contextlib.suppress(OSError):
                    os.write(target, line.encode())
    os.close(target)
