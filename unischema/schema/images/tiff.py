"""TIFF files of measurements rather than colours, through tifffile. Pillow would alter or refuse their numbers."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from unischema.errors import DataError
from unischema.schema.images import exif, pillow
from unischema.schema.images.raster import Bytes, Header, Raster, damaged

_GREY, _RGB = 1, 2
_ALPHAS = {1, 2}
_ORIENTATION_TAG, _XMP_TAG = 274, 700
_LONE_TYPES = ("uint16", "int16", "int32", "float32")
"""Pillow reads one band of these exactly, and needs no other package to decompress it."""
_MOST_INFLATION = 1 << 15


@contextlib.contextmanager
def _first_page(data: Bytes) -> Iterator[Any]:
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            yield file.pages[0]
    except (DataError, MemoryError):
        raise
    except Exception as error:  # tifffile raises nearly every built-in error
        if "imagecodecs" in str(error):
            raise DataError(f"it is a TIFF file whose {error}. Install it: pip install 'unischema[io]'.") from None
        raise damaged("tiff", str(error) or type(error).__name__) from None


def header(data: Bytes) -> Header | None:
    """None for a file that is left to Pillow."""
    found, kind = None, None
    with contextlib.suppress(DataError), _first_page(data) as page:
        if not page.dataoffsets or max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > len(data):
            return None  # for Pillow to report
        if not _holds_measurements(page) and _pillow_opens(data):
            return None
        kind = f"{page.samplesperpixel} x {page.bitspersample} bits, {getattr(page.photometric, 'name', 'unknown')}"
        found = _header_of(page) if _is_readable(page) else None
    if found is None and kind is not None:
        raise DataError(f"it is a kind of TIFF that can't be read ({kind}). Convert it to grey or RGB.")
    return found


def _header_of(page: Any) -> Header:
    declared, xmp = page.tags.valueof(_ORIENTATION_TAG), page.tags.valueof(_XMP_TAG, b"")
    turn = exif.xmp_orientation(xmp) if declared is None else int(declared) if declared in exif.TURNS else 1
    size = int(page.imagelength), int(page.imagewidth)
    return Header("tiff", *size, int(page.samplesperpixel), page.dtype.name, False, turn)


def _pillow_opens(data: Bytes) -> bool:
    with contextlib.suppress(DataError):
        return bool(pillow.header(data, "tiff"))
    return False


def _is_readable(page: Any) -> bool:
    return page.dtype is not None and page.dtype.kind in "iuf" and page.photometric in (_GREY, _RGB)


def _holds_measurements(page: Any) -> bool:
    if not _is_readable(page):
        return False
    if page.samplesperpixel == 1 and page.dtype.name in _LONE_TYPES:
        # Pillow lacks some byte orders, and swaps the bytes of others once they are decompressed.
        return bool(page.parent.byteorder == ">" and page.dtype.name != "uint16")
    return page.dtype.name != "uint8" or _color_bands(page) is not None


def _color_bands(page: Any) -> int | None:
    """As in `Raster`."""
    colors = 3 if page.photometric == _RGB else 1
    others = page.samplesperpixel - colors
    has_alpha = page.extrasamples[0] in _ALPHAS if page.extrasamples else page.photometric == _RGB
    if not others or (others == 1 and has_alpha):
        return None
    return 3 if page.photometric == _RGB else 0


def decode(data: Bytes) -> Raster | None:
    """The first page, as it is stored. None for a file that is left to Pillow."""
    if header(data) is None:
        return None
    with _first_page(data) as page:
        planes, depth, height, width, samples = page.shaped
        if depth != 1:
            raise DataError(f"it is a TIFF volume of {depth} slices. Save each as an image, or the whole as .npy.")
        if page.nbytes > len(data) * _MOST_INFLATION:
            raise damaged("tiff", "it is too short for the pixels that it declares")
        bands = page.asarray(maxworkers=1).reshape(planes, height, width, samples)
        return Raster(np.moveaxis(bands, 0, 2).reshape(height, width, -1), color_bands=_color_bands(page))
