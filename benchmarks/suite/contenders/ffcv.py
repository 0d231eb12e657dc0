"""FFCV, with the photos stored as JPEGs in its own file, and a thread a core."""

import itertools

import cv2
import numpy as np
from ffcv.fields import IntField, RGBImageField
from ffcv.fields.decoders import CenterCropRGBImageDecoder, IntDecoder, RandomResizedCropRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import RandomHorizontalFlip
from ffcv.writer import DatasetWriter

from benchmarks.suite import raw
from benchmarks.suite.timing import BATCH_SIZE, Figures, Work, cores, time_reading


class _Photos:
    def __init__(self, work: Work) -> None:
        self._rows = list(raw.read_shards(work.inputs))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, position: int) -> tuple[np.ndarray, int]:
        row, file, _ = self._rows[position]
        return cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR_RGB), row


def build(work: Work) -> None:
    """FFCV takes pixels, so it encodes each photo again, at its default quality of 90."""
    fields = {"image": RGBImageField(write_mode="jpg"), "row": IntField()}
    DatasetWriter(str(work.stored / "photos.beton"), fields, num_workers=cores()).from_indexed_dataset(_Photos(work))


def to_numpy(work: Work, crop: str) -> Figures:
    size = (raw.CROP, raw.CROP)
    steps = {
        "random": [RandomResizedCropRGBImageDecoder(size), RandomHorizontalFlip()],
        "centre": [CenterCropRGBImageDecoder(size, ratio=1)],
    }
    pipelines = {"image": steps[crop], "row": [IntDecoder()]}
    loader = Loader(
        str(work.stored / "photos.beton"), BATCH_SIZE, cores(), order=OrderOption.RANDOM, pipelines=pipelines
    )
    # FFCV uses each batch's memory again, and the timing keeps the row numbers.
    batches = ((images, rows.flatten()) for images, rows in itertools.chain.from_iterable(itertools.repeat(loader)))
    return time_reading(work, batches, (*size, 3))
