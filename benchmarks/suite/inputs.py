"""Making the raw files: Fashion-MNIST, crops of scikit-image's photos in tar shards, and a wide table."""

import gzip
import io
import itertools
import os
import random
import struct
import tarfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.suite import raw
from benchmarks.suite.timing import CLASSES, Work

# Only photos that ship inside the package: its loader functions would download the others.
_PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png", "ihc.png", "motorcycle_left.png", "rocket.jpg")
_ORDINARY_SIZES = ((500, 375), (500, 375), (375, 500), (500, 333), (333, 500), (480, 360), (640, 480))
_LARGE_SIZE = (4000, 3000)
# The grain's standard deviation. It brings ordinary photos to about 95 kB, and large ones to about 3 MB.
_GRAIN = {"ordinary": 4, "progressive": 4, "large": 3}


def build(work: Work) -> None:
    builders = {"digits": _digits, "digits-x10": _digits, "table": _table} | dict.fromkeys(raw.COPIES, _copies)
    builders.get(work.name, _photos)(work)


def _copies(work: Work) -> None:
    name, times = raw.COPIES[work.name]
    for copy in range(times):
        for shard in map(Path, raw.shards(work.inputs.with_name(name))):
            os.link(shard, work.inputs / f"{copy:02d}-{shard.name}")


def _digits(work: Work) -> None:
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    if not folder.is_dir():
        raise SystemExit(
            f"Fashion-MNIST is not in {folder}. Install Debian's dataset-fashion-mnist, or set FASHION_MNIST to "
            "a folder with its gzipped IDX files."
        )
    images, labels = raw.read_digits(folder)
    # The small split is for warming writers up.
    for split, rows in (("train", work.rows), ("t10k", 200)):
        chosen = np.arange(rows) % len(images)
        for name, values in (("images-idx3", images[chosen]), ("labels-idx1", labels[chosen])):
            header = struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape)
            (work.inputs / f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(header + values.tobytes(), 6))


def _photos(work: Work) -> None:
    files = photo_files(work.name)
    if work.name == "large":  # each takes a second to make
        files = itertools.cycle(itertools.islice(files, 12))
    (work.inputs / "warm-up").mkdir()
    parts = np.array_split(np.arange(work.rows), raw.SHARDS)
    shards = {f"{number:03d}.tar": rows for number, rows in enumerate(parts)}
    shards |= {"warm-up/000.tar": range(8), "warm-up/001.tar": range(8, 16)}
    for name, rows in shards.items():
        with tarfile.open(work.inputs / name, "w") as archive:
            for row in rows:
                raw.add_member(archive, f"{row:07d}.{'png' if work.name == 'png' else 'jpg'}", next(files))
                raw.add_member(archive, f"{row:07d}.cls", b"%d" % (row * CLASSES // work.rows))


def photo_files(name: str) -> Iterator[bytes]:
    package, draw = metadata.distribution("scikit-image"), random.Random(0)
    originals = [Image.open(package.locate_file(f"skimage/data/{each}")).convert("RGB") for each in _PHOTOS]
    grain = np.random.default_rng(0).normal(0, _GRAIN.get(name, 0), (4096, 4096, 1)).round().astype(np.int16)
    while True:
        file = io.BytesIO()
        if name in _GRAIN:
            width, height = _LARGE_SIZE if name == "large" else draw.choice(_ORDINARY_SIZES)
            top, left = draw.randint(0, 4096 - height), draw.randint(0, 4096 - width)
            pixels = np.asarray(_crop(draw.choice(originals), (width, height), draw))
            pixels = (pixels + grain[top : top + height, left : left + width]).clip(0, 255).astype(np.uint8)
            options = {"quality": draw.randint(90, 96), "subsampling": draw.choice(["4:4:4", "4:2:0"])}
            Image.fromarray(pixels).save(file, "JPEG", progressive=name == "progressive", **options)
        else:
            _crop(draw.choice(originals), (256, 256), draw).save(file, "PNG" if name == "png" else "JPEG", quality=90)
        yield file.getvalue()


def _crop(photo: Image.Image, size: tuple[int, int], draw: random.Random) -> Image.Image:
    """A random window, enlarged only if the photo is too small for it."""
    scale = min(1, photo.width / size[0], photo.height / size[1])
    width, height = int(size[0] * scale), int(size[1] * scale)
    left, top = draw.randint(0, photo.width - width), draw.randint(0, photo.height - height)
    return photo.crop((left, top, left + width, top + height)).resize(size, Image.Resampling.BILINEAR)


def _table(work: Work) -> None:
    values = np.random.default_rng(0).standard_normal((raw.TABLE_COLUMNS - 1, work.rows), np.float32)
    columns = {"idx": np.arange(work.rows), **{f"c{number:03d}": column for number, column in enumerate(values)}}
    schema = pa.schema([pa.field(name, pa.from_numpy_dtype(c.dtype), False) for name, c in columns.items()])
    table = pa.table(columns, schema)
    pq.write_table(table, work.inputs / "table.parquet", row_group_size=10_000, use_dictionary=False)
