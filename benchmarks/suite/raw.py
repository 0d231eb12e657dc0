"""The data sets, and plain readers of their raw files for the peers."""

import gzip
import io
import tarfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

SHARDS = 8
TABLE_COLUMNS = 200
ROWS = {
    "digits": 60_000,
    "digits-x10": 600_000,
    "photos": 20_000,
    "ordinary": 4_000,
    "png": 3_000,
    "table": 200_000,
}
SHAPES = {"digits": (28, 28), "digits-x10": (28, 28), "photos": (256, 256, 3), "png": (256, 256, 3)}
CROP = 224


def read_digits(folder: Path, split: str = "train") -> tuple[np.ndarray, np.ndarray]:
    images = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(labels, np.uint8, offset=8)


def shards(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob("*.tar")))


def read_shard(path: str) -> Iterator[tuple[int, bytes, int]]:
    """Row number, image file and label. Each image is followed by its label."""
    with tarfile.open(path, "r|") as archive:
        files = ((member.name, archive.extractfile(member).read()) for member in archive)
        for (name, image), (_, label) in zip(files, files, strict=True):
            yield int(name.partition(".")[0]), image, int(label)


def add_member(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    archive.addfile(member, io.BytesIO(content))
