"""Datasets for the tests of TensorFlow and PyTorch, and the values that they hold."""

import datetime
import io
from decimal import Decimal

import numpy as np
from PIL import Image

from tests.support.datasets import write_dataset
from unischema import Unischema, UnischemaField, make_reader
from unischema.codecs import CompressedImageCodec, NdarrayCodec, ScalarCodec

ROWS = 103
VECTORS = np.random.default_rng(0).standard_normal((ROWS, 3)).astype(np.float32)

NUMBERS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()  # noqa: SIM905
TEXTS = ["plain", "zażółć", ""]
BLOBS = [b"\0end\0", b"\xff", b""]
PRICES = [Decimal("100.00"), Decimal("-0.50"), Decimal("1234567890123456789012345678901.25")]
DAYS = [datetime.date(1970, 1, 2), datetime.date(1969, 12, 31), datetime.date(2200, 1, 1)]
MOMENTS = [np.datetime64(count, "us") for count in (1, -1, 1_700_000_000_123_456)]
SHAPED = {
    "tokens": [np.arange(size, dtype=np.int32) + 1 for size in (2, 0, 3)],
    "boxes": [np.arange(4 * count, dtype=np.float32).reshape(count, 4) for count in (0, 2, 1)],
    "grid": [np.arange(h * w, dtype=np.uint8).reshape(h, w) + 1 for h, w in ((1, 3), (2, 2), (3, 1))],
    "tracks": [np.arange(2 * size, dtype=np.int64).reshape(2, size) + 1 for size in (1, 3, 2)],
    "words": [np.array(words, object) for words in (["a"], ["b", "c"], [])],
}


def extremes(name):
    if name == "bool":
        return np.array([True, False, True])
    limits = np.finfo(name) if name.startswith("float") else np.iinfo(name)
    return np.array([limits.min, 1, limits.max], name)


def write_numbered(folder):
    fields = [UnischemaField("id", np.int64), UnischemaField("x", np.float32, (3,), NdarrayCodec())]
    columns = {"id": range(ROWS), "x": VECTORS}
    return write_dataset(folder, Unischema("Numbered", fields), columns, row_group_rows=16)


def write_typed(folder):
    others = {"text": TEXTS, "blob": BLOBS, "price": PRICES, "day": DAYS, "moment": MOMENTS}
    fields = [
        *(UnischemaField(name, name) for name in NUMBERS),
        UnischemaField("text", str),
        UnischemaField("blob", bytes),
        UnischemaField("price", Decimal, (), ScalarCodec("decimal(38,2)")),
        UnischemaField("day", "date"),
        UnischemaField("moment", "timestamp"),
    ]
    return write_dataset(folder, Unischema("Typed", fields), {name: extremes(name) for name in NUMBERS} | others)


def write_shaped(folder):
    fields = [
        UnischemaField("tokens", np.int32, (None,)),
        UnischemaField("boxes", np.float32, (None, 4)),
        UnischemaField("grid", np.uint8, (None, None)),
        UnischemaField("tracks", np.int64, (2, None)),
        UnischemaField("words", str, (None,)),
    ]
    return write_dataset(folder, Unischema("Shaped", fields), SHAPED)


def write_holes(folder):
    fields = [
        UnischemaField("score", np.int32, nullable=True),
        UnischemaField("note", str, nullable=True),
        UnischemaField("point", np.float32, (2,), nullable=True),
        UnischemaField("tokens", np.int32, (None,), nullable=True),
    ]
    full = {"score": 5, "note": "hi", "point": [1.0, 2.0], "tokens": [7, 8]}
    return write_dataset(folder, Unischema("Holes", fields), [full, dict.fromkeys(full), full])


def write_photos(folder):
    """The URL, and by field the pixels that Pillow finds in the files."""
    noise = np.random.default_rng(1).integers(0, 256, (5, 24, 40, 3), np.uint8)
    files = {kind: [_file(pixels, kind) for pixels in noise] for kind in ("jpeg", "png")}
    fields = [UnischemaField(kind, np.uint8, (24, 40, 3), CompressedImageCodec(kind)) for kind in files]
    pixels = {kind: np.stack([Image.open(io.BytesIO(file)) for file in each]) for kind, each in files.items()}
    return write_dataset(folder, Unischema("Photos", fields), files), pixels


def _file(pixels, kind):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def plain_ids(url, **options):
    """The ids of each item, from plain iteration."""
    with make_reader(url, **options) as reader:
        return [item.id.tolist() for item in reader]
