"""Petastorm 0.13.1, on the old stack that it needs, through its documented calls."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from petastorm import make_batch_reader, make_reader
from petastorm.codecs import CompressedImageCodec, NdarrayCodec, ScalarCodec
from petastorm.etl.dataset_metadata import materialize_dataset
from petastorm.unischema import Unischema, UnischemaField, dict_to_spark_row
from pyspark.sql import SparkSession
from pyspark.sql.types import LongType

from benchmarks.suite import raw
from benchmarks.suite.timing import BATCH_SIZE, Figures, Work, cores, time_reading, time_writing

# Small row groups keep both workers busy, and mix rows better.
_ROW_GROUP_MB = 2


def _spark() -> SparkSession:
    builder = SparkSession.builder.master(f"local[{cores()}]")
    return builder.config("spark.ui.enabled", False).config("spark.driver.memory", "2g").getOrCreate()


def _photos(shard: str) -> Iterator[tuple[int, np.ndarray, int]]:
    cv2.setNumThreads(1)
    for idx, file, label in raw.read_shard(shard):
        pixels = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR)
        yield idx, cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), label


def _write(spark: SparkSession, work: Work, inputs: Any, output: Path) -> None:
    """`inputs` is a split of the digits, or tar shards."""
    codec = NdarrayCodec() if work.is_digits else CompressedImageCodec("jpeg", 90)
    fields = [
        UnischemaField("idx", np.int64, (), ScalarCodec(LongType()), False),
        UnischemaField("image", np.uint8, raw.SHAPES[work.name], codec, False),
        UnischemaField("label", np.int64, (), ScalarCodec(LongType()), False),
    ]
    schema, context = Unischema("Rows", fields), spark.sparkContext
    if work.is_digits:
        images, labels = raw.read_digits(work.inputs, inputs)
        blocks = [(rows, images[rows], labels[rows]) for rows in np.array_split(np.arange(len(images)), cores())]
        values = context.parallelize(blocks, cores()).flatMap(lambda block: zip(*block, strict=True))
    else:
        values = context.parallelize(inputs, len(inputs)).flatMap(_photos)
    rows = values.map(lambda row: dict_to_spark_row(schema, dict(zip(schema.fields, row, strict=True))))
    with materialize_dataset(spark, output.as_uri(), schema, _ROW_GROUP_MB):
        frame = spark.createDataFrame(rows, schema.as_spark_schema(), verifySchema=False)
        compression = "snappy" if work.is_digits else "none"
        frame.write.parquet(output.as_uri(), mode="overwrite", compression=compression)


def build(work: Work) -> None:
    with _spark() as spark:
        _write(spark, work, "train" if work.is_digits else raw.shards(work.inputs), work.stored)


def write(work: Work) -> Figures:
    """Of the photos only a shard a core is timed, as all of them would take minutes."""
    small, timed, rows = "t10k", "train", work.rows
    if not work.is_digits:
        small, timed = raw.shards(work.inputs / "warm-up"), raw.shards(work.inputs)[: cores()]
        rows = sum(1 for shard in timed for _ in raw.read_shard(shard))
    with _spark() as spark:
        _write(spark, work, small, work.scratch / "warm-up")
        return time_writing(work, rows, lambda: _write(spark, work, timed, work.scratch / "timed"))


def _options(pool: str) -> dict[str, Any]:
    # A short queue, so that rows decoded during the warm-up don't count as timed ones.
    return {"reader_pool_type": pool, "workers_count": cores(), "results_queue_size": 4, "num_epochs": None}


def to_numpy(work: Work, pool: str, stack: bool = True) -> Figures:
    with make_reader(work.stored.as_uri(), shuffle_rows=True, **_options(pool)) as reader:
        groups = (list(itertools.islice(reader, BATCH_SIZE)) for _ in itertools.count())
        batches = (
            (np.stack([row.image for row in group]) if stack else group, [row.idx for row in group]) for group in groups
        )
        return time_reading(work, batches, raw.SHAPES[work.name] if stack else None)


def table_to_numpy(work: Work, pool: str) -> Figures:
    with make_batch_reader(work.inputs.as_uri(), shuffle_rows=True, **_options(pool)) as reader:
        batches = (
            ([column[start : start + BATCH_SIZE] for column in group], group.idx[start : start + BATCH_SIZE])
            for group in reader
            for start in range(0, len(group.idx), BATCH_SIZE)
        )
        return time_reading(work, batches)
