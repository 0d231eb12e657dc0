"""Images that don't compress, enough of them for several row groups of the default size."""

import io

import numpy as np
from PIL import Image

from tests.support.datasets import write_dataset
from unischema import Unischema, UnischemaField
from unischema.codecs import CompressedImageCodec

SCHEMA = Unischema(
    "Noise", [UnischemaField("id", np.int64), UnischemaField("image", np.uint8, (None, 128), CompressedImageCodec())]
)


def noise():
    return np.random.default_rng(0).integers(0, 256, (450, 128, 128), np.uint8)


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png", compress_level=0)
    return file.getvalue()


def write_noise(folder, images=None, **options):
    """It returns the cells."""
    rows = [{"id": id_, "image": png(pixels)} for id_, pixels in enumerate(noise() if images is None else images)]
    write_dataset(folder, SCHEMA, rows, **options)
    return rows
