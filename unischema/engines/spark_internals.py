"""Every use of a name that pyspark doesn't document. None has a public equivalent, and each has a test."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import pyarrow as pa


def is_running() -> bool:
    """Whether this process has a SparkContext. `getActiveSession` knows only of the calling thread's session."""
    from pyspark import SparkContext

    return SparkContext._active_spark_context is not None


def launch_jvm() -> None:
    """Start the JVM without a context. Until then, `SparkConf` lacks what spark-submit and its files set."""
    from pyspark import SparkContext

    SparkContext._ensure_initialized()


@contextlib.contextmanager
def few_retries(session: Any) -> Iterator[None]:
    """Limit Spark Connect's retries in this block. By default it retries a mistyped address for ten minutes."""
    from pyspark.sql.connect.client.retries import DefaultPolicy

    before = session.client.get_retry_policies()
    session.client.set_retry_policies([DefaultPolicy(max_retries=4)])
    try:
        yield
    finally:
        session.client.set_retry_policies(before)


def hadoop_configuration(session: Any) -> Any:
    """The JVM's live Hadoop settings, which are where programs written for Petastorm put their S3 keys."""
    return session.sparkContext._jsc.hadoopConfiguration()


def spark_home() -> str:
    """The Spark that pyspark itself would launch."""
    from pyspark.find_spark_home import _find_spark_home

    return str(_find_spark_home())


def arrow_schema(spark_schema: Any) -> pa.Schema:
    """The schema of the Arrow batches that a DataFrame gives its tasks."""
    from pyspark.sql.pandas.types import to_arrow_schema

    # Spark 4 needs the zone, and Spark 3 takes none.
    zone = {"timezone": "UTC"} if "timezone" in inspect.signature(to_arrow_schema).parameters else {}
    return to_arrow_schema(spark_schema, **zone)
