"""Write data/tar and data/images from the slice of MNIST in data/mnist.

python data/make_samples.py
"""

import gzip
import io
import shutil
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

from unischema.sources import read_idx

DATA = Path(__file__).resolve().parent
SHARDS, SHARD_SAMPLES = 3, 200
IMAGES_A_CLASS = {"train": 4, "val": 2}


def digits(name):
    return (read_idx(DATA / "mnist" / f"{name}-{part}-ubyte.gz") for part in ("images-idx3", "labels-idx1"))


def jpeg(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).convert("RGB").save(file, "jpeg", quality=90, optimize=True)
    return file.getvalue()


def write_shards(folder):
    images, labels = digits("train")
    for shard in range(SHARDS):
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for number in range(shard * SHARD_SAMPLES, (shard + 1) * SHARD_SAMPLES):
                for extension, content in (("jpg", jpeg(images[number])), ("cls", b"%d" % labels[number])):
                    member = tarfile.TarInfo(f"{number:05d}.{extension}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))
        (folder / f"digits-{shard:02d}.tar.gz").write_bytes(gzip.compress(archive.getvalue(), mtime=0))


def write_folders(folder):
    for split, name in (("train", "train"), ("val", "t10k")):
        images, labels = digits(name)
        for digit in range(10):
            (folder / split / str(digit)).mkdir(parents=True)
            for number in np.flatnonzero(labels == digit)[: IMAGES_A_CLASS[split]]:
                (folder / split / str(digit) / f"{number:05d}.jpg").write_bytes(jpeg(images[number]))


if __name__ == "__main__":
    for name, write in (("tar", write_shards), ("images", write_folders)):
        shutil.rmtree(DATA / name, ignore_errors=True)
        (DATA / name).mkdir()
        write(DATA / name)
