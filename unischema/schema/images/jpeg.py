"""JPEG, through libjpeg-turbo, which works without the GIL."""

import re
import struct

import numpy as np
import simplejpeg

from unischema.errors import DataError
from unischema.schema.images import exif, pillow
from unischema.schema.images.raster import Bytes, Header, Pixels, Raster, damaged

SIGNATURE = b"\xff\xd8\xff"

_MAX_SIDE = 65500
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BARE_MARKERS = frozenset({0x00, 0x01, *range(0xD0, 0xD9)})
_APP1, _START_OF_SCAN = 0xE1, 0xDA
_NEXT_MARKER = re.compile(rb"\xff[^\x00\xff]")
_FRAME = struct.Struct(">BHHB")
# What cameras and old encoders get wrong without harm to the pixels.
_QUIRK = re.compile(
    r"extraneous bytes before marker 0x(?!d[0-79])|JFIF revision|Invalid SOS parameters|Adobe color transform"
    r"|subsampling|bad ICC marker",
    re.IGNORECASE,
)
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
_HARMLESS_LEFT_OVER = 8


def header(data: Bytes) -> Header:
    frame, orientation, position = None, None, 2
    try:
        while True:
            marker = data[position + 1]
            if data[position] != 0xFF or marker == 0xFF or marker in _BARE_MARKERS:
                found = _NEXT_MARKER.search(data, position + 1)
                position = found.start() if found else len(data)
                continue
            if marker == _START_OF_SCAN:
                break
            end = position + 2 + (data[position + 2] << 8 | data[position + 3])
            if marker in _FRAME_MARKERS:
                frame = frame or _FRAME.unpack_from(data, position + 4)
            elif marker == _APP1 and orientation is None and data[position + 4 : position + 8] == b"Exif":
                orientation = exif.orientation(data[position + 4 : end])
            position = end
    except (IndexError, struct.error):
        raise damaged("jpeg", "it ends before its pixels begin") from None
    if frame is None or 0 in frame:
        raise damaged("jpeg", "it declares no size")
    bits, height, width, components = frame
    if bits != 8:
        raise DataError(f"it is a {bits}-bit JPEG, and only 8-bit ones can be read. Convert it to PNG.")
    channels = 1 if components == 1 else 3
    return Header("jpeg", height, width, channels, "uint8", False, orientation or 1, components == channels)


def is_flawless(data: Bytes) -> bool:
    """Whether it decodes without a warning. Grey at an eighth of the size still reads every coefficient."""
    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)
    except (ValueError, KeyError):
        return False
    return True


def decode_into(data: Bytes, out: Pixels) -> bool:
    """Fill a C-ordered uint8 array. False if the data is anything but a flawless JPEG of that size."""
    try:
        pixels = simplejpeg.decode_jpeg(data, "RGB" if out.shape[2] == 3 else "GRAY", buffer=out)
    except (ValueError, KeyError):
        return False
    return bool(pixels.shape == out.shape)


def decode(data: Bytes, head: Header, reduction: int = 1) -> tuple[Raster, int]:
    """The pixels, up to `reduction` (2, 4 or 8) times smaller, and the reduction that they have."""
    if min(head.height, head.width) < 64:  # rounding makes several scales of a tiny image one size
        reduction = 1
    space = "CMYK" if not head.plain else "RGB" if head.channels == 3 else "GRAY"
    height, width = -(-head.height // reduction), -(-head.width // reduction)
    try:
        if reduction > 1:
            pixels = simplejpeg.decode_jpeg(data, space, min_height=height, min_width=width)
        else:
            pixels = simplejpeg.decode_jpeg(data, space)
        if head.plain:
            return Raster(pixels), reduction
    except KeyError:  # a chroma subsampling that simplejpeg has no name for
        pass
    except ValueError as error:
        if not _is_harmless(str(error), data):
            raise damaged("jpeg", str(error).rpartition("(): ")[2]) from None
    return pillow.decode(data, "jpeg"), 1


def _is_harmless(warning: str, data: Bytes) -> bool:
    left_over = _LEFT_OVER.search(warning)
    if not left_over:
        return bool(_QUIRK.search(warning))
    # Unread bytes at the end are padding, or else the sign of a decoder that damage has thrown out of step.
    count = int(left_over[1])
    return count <= _HARMLESS_LEFT_OVER or bytes(count) + b"\xff\xd9" in bytes(data)


def encode(pixels: Pixels, quality: int) -> bytes:
    height, width, channels = pixels.shape
    if max(height, width) > _MAX_SIDE:
        raise DataError(f"JPEG holds at most {_MAX_SIDE:,} pixels a side, not {height}x{width}. Use PNG.")
    space, subsampling = ("RGB", "420") if channels == 3 else ("GRAY", "Gray")
    # A fresh array, as NumPy leaves any stride on an axis of length 1 and simplejpeg refuses those.
    packed = np.ascontiguousarray(pixels).reshape(-1).reshape(pixels.shape)
    return bytes(simplejpeg.encode_jpeg(packed, quality, space, subsampling, fastdct=False))
