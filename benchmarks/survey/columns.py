"""Adding a float column to 2 GB of photos, and reading with it."""

import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from benchmarks.survey import inputs
from benchmarks.survey.case import Case, cached
from benchmarks.survey.writing import IMAGE
from unischema import RandomResizedCrop, maintain, make_reader, materialize
from unischema.sources import TarSource

ROWS = 21_000


def _losses(rows: int) -> pa.Table:
    keys = [f"{row:07d}" for row in range(rows)]
    return pa.table({"key": keys, "loss": np.random.default_rng(0).random(rows, np.float32)})


def _linked_copy(folder: Path, output: Path) -> None:
    """Neither side changes a file in place, so hard links can stand for a copy."""
    shutil.copytree(folder, output, copy_function=lambda old, new: Path(new).hardlink_to(old))


def _add_losses(url: Path, losses: pa.Table) -> None:
    maintain.update(url, "key", losses, add={"loss": "float32"}, engine="local")


@cached
def keyed_photos(folder: Path, rows: int) -> None:
    source = TarSource(inputs.photo_tars(rows), fields={"image": "jpg", "key": "__key__"})
    materialize(source, {"fields": {"image": IMAGE, "key": "str"}}, folder / "ours", engine="local")
    lance.write_dataset(ds.dataset(folder / "ours"), folder / "lance")
    _linked_copy(folder / "ours", folder / "with_loss")
    _add_losses(folder / "with_loss", _losses(rows))


def _ours(rows: int, output: Path) -> float:
    _linked_copy(keyed_photos(rows) / "ours", output)
    losses, start = _losses(rows), time.perf_counter()
    _add_losses(output, losses)
    seconds, files = time.perf_counter() - start, [path.stat() for path in output.rglob("*") if path.is_file()]
    share = sum(file.st_size for file in files if file.st_nlink == 1) / sum(file.st_size for file in files)
    print(f"The new column's files are {share:.3%} of the dataset.", file=sys.stderr)
    return seconds


def _lance(rows: int, output: Path) -> float:
    _linked_copy(keyed_photos(rows) / "lance", output)
    losses, start = _losses(rows), time.perf_counter()
    lance.dataset(output).merge(losses, "key")
    return time.perf_counter() - start


def _read(name: str, rows: int) -> None:
    with make_reader(keyed_photos(rows) / name, batch_size=128, image_size=RandomResizedCrop(224)) as reader:
        assert sum(len(batch.key) for batch in reader) == rows


def cases() -> Iterator[Case]:
    yield Case("update: add a float column to 2 GB of photos", ROWS, _ours, "Lance's `merge`", _lance, 0.5)
    yield Case(
        "NumPy: photos with that column",
        ROWS,
        lambda rows, _: _read("with_loss", rows),
        "the same without it",
        lambda rows, _: _read("ours", rows),
        0.9,
    )
