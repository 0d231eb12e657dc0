"""unischema, with its default settings: shuffling, checksums and input checks are on."""

import itertools
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import unischema
from benchmarks.suite import raw
from benchmarks.suite.timing import BATCH_SIZE, Figures, Work, cores, time_reading, time_writing
from unischema import Unischema, UnischemaField, make_reader, sources
from unischema.codecs import CompressedImageCodec, NdarrayCodec

CHECKOUT = Path(__file__).resolve().parents[3]


def _materialize(work: Work, output: Path, *, warm_up: bool = False, **engine: Any) -> None:
    number, label = UnischemaField("idx", np.int64), UnischemaField("label", np.int64)
    if work.name == "table":
        source, schema = sources.DatasetSource(str(work.inputs / "table.parquet")), None
    elif work.is_digits:
        source = sources.MnistSource(str(work.inputs), splits=["test" if warm_up else "train"])
        schema = Unischema("Digits", [number, UnischemaField("image", np.uint8, (28, 28), NdarrayCodec()), label])
    else:
        entry, codec = ("png", "png") if work.name == "png" else ("jpg", "jpeg")
        shape = raw.SHAPES.get(work.name, (None, None, 3))
        image = UnischemaField("image", np.uint8, shape, CompressedImageCodec(codec, 90))
        shards = raw.shards(work.inputs / "warm-up" if warm_up else work.inputs)
        source = sources.TarSource(shards, fields={"idx": "__key__", "image": entry, "label": "cls"})
        schema = Unischema("Photos", [number, image, label])
    unischema.materialize(source, schema, output, **engine)


def build(work: Work) -> None:
    _materialize(work, work.stored, engine="local")


def write(work: Work) -> Figures:
    from pyspark.sql import SparkSession

    os.environ["SPARK_CONF_DIR"] = str(CHECKOUT / "conf")  # as spark-submit.sh has it
    with SparkSession.builder.master(f"local[{cores()}]").config("spark.ui.enabled", False).getOrCreate() as spark:

        def warm_up(core: int) -> None:
            _materialize(work, work.scratch / f"warm-up-{core}", warm_up=True, spark=spark)

        # So small a job is one task. Petastorm's warm-up starts a Python worker on each core, and so must this.
        with ThreadPoolExecutor(cores()) as pool:
            list(pool.map(warm_up, range(cores())))
        return time_writing(work, work.rows, lambda: _materialize(work, work.scratch / "timed", spark=spark))


def write_without_spark(work: Work) -> Figures:
    return time_writing(work, work.rows, lambda: _materialize(work, work.scratch / "timed", engine="local"))


def spark_submit(work: Work) -> Figures:
    command = [CHECKOUT / "spark-submit.sh", "--source", work.inputs, "--output", work.scratch / "timed"]
    start = time.perf_counter()
    subprocess.run(command, check=True)
    return {"value": time.perf_counter() - start}


def bare_spark(work: Work) -> Figures:
    """Spark with its own defaults: start, run one empty task, stop."""
    start = time.perf_counter()
    from pyspark.sql import SparkSession

    with SparkSession.builder.master(f"local[{cores()}]").getOrCreate() as spark:
        spark.sparkContext.parallelize([0], 1).count()
    return {"value": time.perf_counter() - start}


def _reader(work: Work, url: str | None = None, **options: Any) -> Any:
    url = url or str(work.stored / "train" if work.is_digits else work.stored)
    return make_reader(url, **{"num_epochs": None, "seed": 0, "batch_size": BATCH_SIZE, **options})


def to_numpy(work: Work, **options: Any) -> Figures:
    with _reader(work, **options) as reader:
        return time_reading(work, ((batch[1], batch.idx) for batch in reader), raw.SHAPES.get(work.name))


def to_tensorflow(work: Work, crop: str | None = None, **options: Any) -> Figures:
    size = (raw.CROP, raw.CROP)
    image_size = {None: None, "centre": size, "random": unischema.RandomResizedCrop(size)}[crop]
    with _reader(work, image_size=image_size, **options) as reader:
        batches = ((batch.image, batch.idx) for batch in unischema.make_dataset(reader))
        return time_reading(work, batches, (*size, 3) if crop else raw.SHAPES[work.name])


def rows(work: Work) -> Figures:
    with _reader(work, is_batch=False, batch_size=None) as reader:
        groups = (list(itertools.islice(reader, BATCH_SIZE)) for _ in itertools.count())
        return time_reading(work, ((group, [row.idx for row in group]) for group in groups))


def _invert_in_python(batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Work that holds the interpreter's lock throughout."""
    pixels = bytearray(255 - pixel for pixel in batch["image"].tobytes())
    return {**batch, "image": np.frombuffer(pixels, np.uint8).reshape(batch["image"].shape)}


def transformed(work: Work, pool: str) -> Figures:
    return to_numpy(work, reader_pool_type=pool, transform_spec=unischema.TransformSpec(_invert_in_python))


def first_batch(work: Work) -> Figures:
    start = time.perf_counter()
    with _reader(work) as reader:
        next(reader)
        return {"value": time.perf_counter() - start}
