"""Writing DataFrames, and Petastorm's converter, on a Spark session that is warm."""

import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.survey import inputs
from benchmarks.survey.case import CORES, Case
from unischema import materialize
from unischema.adapters.petastorm import SparkDatasetConverter, make_spark_converter


def cases() -> Iterator[Case]:
    from pyspark.sql import SparkSession

    os.environ["PYSPARK_PYTHON"] = sys.executable
    builder = SparkSession.builder.master(f"local[{CORES}]").config("spark.ui.enabled", False)
    session = functools.cache(builder.config("spark.ui.showConsoleProgress", False).getOrCreate)

    def frame(kind: str, rows: int) -> Any:
        return session().read.parquet(str(inputs.parquet(kind, rows)))

    def ours(kind: str, rows: int, output: Path) -> None:
        assert materialize(frame(kind, rows), None, output, spark=session()).datasets[0].rows == rows

    def spark_itself(kind: str, rows: int, output: Path) -> None:
        frame(kind, rows).write.parquet(str(output))

    def converter(rows: int, output: Path) -> None:
        session().conf.set(SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF, f"file://{output}")
        make_spark_converter(frame("table", rows)).delete()

    for kind, rows, target in (("table", 1_000_000, 1), ("tokens", 200_000, 1), ("embeddings", 100_000, None)):
        contenders = functools.partial(ours, kind), "`df.write.parquet`", functools.partial(spark_itself, kind)
        yield Case(f"spark: a DataFrame of {kind}", rows, *contenders, target)
    peer = functools.partial(spark_itself, "table")
    yield Case("spark: Petastorm's converter", 1_000_000, converter, "`df.write.parquet`", peer)
