"""IDX files read and written without the code under test."""

import gzip
import struct
from pathlib import Path

import numpy as np

REPOSITORY = Path(__file__).resolve().parents[2]
SLICE = REPOSITORY / "data" / "mnist"
TYPE_CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}


def idx_array(folder, split):
    """The images and labels of "train" or "test", in a folder laid out as MNIST is."""
    stem = Path(folder) / {"train": "train", "test": "t10k"}[split]
    images = np.frombuffer(gzip.decompress(Path(f"{stem}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    labels = np.frombuffer(gzip.decompress(Path(f"{stem}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    return images.reshape(-1, 28, 28), labels


def idx_bytes(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, TYPE_CODES[array.dtype.str[1:]], array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def write_idx(path, array, compress=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(idx_bytes(array)) if compress else idx_bytes(array))
    return path


def write_pair(folder, rows=20, seed=0, stem="train", compress=True):
    """A small random set, as (images, labels)."""
    random = np.random.default_rng(seed)
    images, labels = random.integers(0, 256, (rows, 4, 5), np.uint8), random.integers(0, 10, rows, np.uint8)
    write_idx(folder / f"{stem}-images-idx3-ubyte.gz", images, compress)
    write_idx(folder / f"{stem}-labels-idx1-ubyte.gz", labels, compress)
    return images, labels
