"""WebDataset, with our JPEG decoder, a worker a core, and batches made in the workers."""

import functools
import tarfile
from typing import Any

import numpy as np
import simplejpeg
import torch
import webdataset

from benchmarks.suite import raw
from benchmarks.suite.timing import BATCH_SIZE, Figures, Work, cores, time_reading

_SHUFFLE_ROWS = 2_000


def build(work: Work) -> None:
    """Only digits need it: the photos come as tar shards."""
    images, labels = raw.read_digits(work.inputs)
    for number, rows in enumerate(np.array_split(np.arange(work.rows), raw.SHARDS)):
        with tarfile.open(work.stored / f"{number:03d}.tar", "w") as archive:
            for row in rows:
                raw.add_member(archive, f"{row:07d}.bin", images[row].tobytes())
                raw.add_member(archive, f"{row:07d}.cls", b"%d" % labels[row])


def _collate(shape: tuple[int, ...], samples: list[dict[str, Any]]) -> tuple[np.ndarray, ...]:
    batch = np.empty((len(samples), *shape), np.uint8)
    for sample, pixels in zip(samples, batch, strict=True):
        if "jpg" in sample:
            simplejpeg.decode_jpeg(sample["jpg"], buffer=pixels)
        else:
            pixels[:] = np.frombuffer(sample["bin"], np.uint8).reshape(shape)
    return batch, *(np.array([int(sample[name]) for sample in samples]) for name in ("__key__", "cls"))


def to_numpy(work: Work) -> Figures:
    shape, rows = raw.SHAPES[work.name], min(_SHUFFLE_ROWS, work.rows)
    shards = raw.shards(work.stored if work.is_digits else work.inputs)
    dataset = webdataset.WebDataset(shards, resampled=True, shardshuffle=False).shuffle(rows, initial=rows)
    batches = dataset.batched(BATCH_SIZE, functools.partial(_collate, shape))
    loader = torch.utils.data.DataLoader(batches, batch_size=None, num_workers=cores())
    return time_reading(work, ((images.numpy(), idx.tolist()) for images, idx, _ in loader), shape)
