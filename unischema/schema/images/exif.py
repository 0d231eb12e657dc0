"""EXIF orientation."""

import struct
from typing import NamedTuple

from unischema.schema.images.raster import Bytes, Pixels

_ORIENTATION_TAG = 0x0112
_VALUE_FORMATS = {3: "H", 4: "I", 8: "h", 9: "i"}


class Turn(NamedTuple):
    """The steps from stored pixels to upright ones, in this order."""

    transpose: bool
    flip_rows: bool
    flip_columns: bool

    def size(self, height: int, width: int) -> tuple[int, int]:
        return (width, height) if self.transpose else (height, width)

    def apply(self, pixels: Pixels) -> Pixels:
        if self.transpose:
            pixels = pixels.swapaxes(0, 1)
        return pixels[:: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]

    def inverse(self) -> "Turn":
        return Turn(True, self.flip_columns, self.flip_rows) if self.transpose else self


UPRIGHT = Turn(False, False, False)
TURNS = {
    1: UPRIGHT,
    2: Turn(False, False, True),
    3: Turn(False, True, True),
    4: Turn(False, True, False),
    5: Turn(True, False, False),
    6: Turn(True, False, True),
    7: Turn(True, True, True),
    8: Turn(True, True, False),
}


def orientation(block: Bytes) -> int:
    """The orientation that an EXIF block declares; 1 if it declares none, or is broken."""
    tiff = bytes(block).removeprefix(b"Exif\0\0")
    order = {b"II": "<", b"MM": ">"}.get(tiff[:2])
    if order is None:
        return 1
    try:
        (directory,) = struct.unpack_from(f"{order}I", tiff, 4)
        (count,) = struct.unpack_from(f"{order}H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(f"{order}HH", tiff, entry)
            if tag == _ORIENTATION_TAG and kind in _VALUE_FORMATS:
                (value,) = struct.unpack_from(order + _VALUE_FORMATS[kind], tiff, entry + 8)
                return int(value) if value in TURNS else 1
    except struct.error:
        pass
    return 1
