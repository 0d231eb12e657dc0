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
from benchmarks.suite.timing import BATCH_SIZE, Figures, Work, cores, time_reading, time_taking, time_writing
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
        # The larger inputs repeat their shards on purpose. A baseline checkout may not have the option.
        is_repeated = work.name in raw.COPIES and hasattr(sources.TarSource, "on_repeated")
        repeats = {"on_repeated": "take"} if is_repeated else {}
        source = sources.TarSource(shards, fields={"idx": "__key__", "image": entry, "label": "cls"}, **repeats)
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


def _image_size(crop: str | None) -> Any:
    return {None: None, "centre": raw.CROP, "random": unischema.RandomResizedCrop(raw.CROP, flip=True)}[crop]


def _shape(work: Work, crop: str | None) -> tuple[int, ...] | None:
    return (raw.CROP, raw.CROP, 3) if crop else raw.SHAPES.get(work.name)


def to_numpy(work: Work, crop: str | None = None, **options: Any) -> Figures:
    with _reader(work, image_size=_image_size(crop), **options) as reader:
        return time_reading(work, ((batch[1], batch.idx) for batch in reader), _shape(work, crop))


def to_tensorflow(work: Work, crop: str | None = None, **options: Any) -> Figures:
    with _reader(work, image_size=_image_size(crop), **options) as reader:
        batches = ((batch.image, batch.idx) for batch in unischema.make_dataset(reader))
        return time_reading(work, batches, _shape(work, crop))


def take(work: Work, count: int) -> Figures:
    dataset = unischema.open_dataset(str(work.stored), decode=False)
    if count == 1:
        return time_taking(work, lambda rows: [dataset[rows[0]].image], 1)
    return time_taking(work, lambda rows: dataset.take(rows).image, count)


def torch_epoch(work: Work, workers: int, **options: Any) -> None:
    """One epoch through a DataLoader. The proxy in front of the store counts its bytes."""
    import torch

    from unischema.adapters.torch import ReaderDataset

    with _reader(work, image_size=_image_size("random"), num_epochs=1, **options) as reader:
        loader = torch.utils.data.DataLoader(ReaderDataset(reader), batch_size=None, num_workers=workers)
        if sorted(row for batch in loader for row in batch["idx"].tolist()) != list(range(work.rows)):
            raise ValueError("The epoch didn't hold each row once.")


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
