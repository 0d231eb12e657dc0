"""One image file, through Pillow: its frames' shapes from the headers, and its pixels."""

import contextlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from unischema.errors import DataError, UnischemaError, UsageError
from unischema.iotensor.column import Array
from unischema.schema.images import exif

SUFFIXES = tuple(f".{name}" for name in "jpg jpeg png gif webp bmp tif tiff ppm pgm pbm jp2 avif".split())  # noqa: SIM905
MODES = ("L", "RGB", "RGBA")

# Not every format that Pillow knows: some have no signature, and one runs Ghostscript.
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF")
_ORIENTATION, _TIFF_WIDTH, _TIFF_HEIGHT = 274, 256, 257


def describe(stream: BinaryIO, name: str) -> dict[str, Any] | None:
    """The format and each frame's (height, width, channels), or None for what is no image."""
    with _faults(name):
        if (image := _open(stream)) is None:
            return None
        with image:
            if image.format == "TIFF":
                shapes = []
                for frame in range(_frame_count(image)):
                    image.seek(frame)
                    shapes.append(_shape(image))
            else:  # all frames share one canvas, and seeking would decode them
                shapes = [_shape(image)] * _frame_count(image)
            return {"format": "jpeg" if image.format == "MPO" else image.format.lower(), "shapes": shapes}


def decode(stream: BinaryIO, name: str, frame: int | None, mode: str | None) -> list[Array]:
    """Every frame, or the one asked for, upright and as [height, width, channels]."""
    with _faults(name):
        if (image := _open(stream)) is None:
            raise not_an_image(name)
        with image:
            count, first_mode = _frame_count(image), _plain_mode(image)
            if frame is not None and not -count <= frame < count:
                raise UsageError(f"{name} has {count} frames, so no frame {frame}.")
            frames = []
            for number in range(count) if frame is None else [frame % count]:
                image.seek(number)
                frames.append(_pixels(image, _plain_mode(image) if image.format == "TIFF" else first_mode, mode))
            return frames


def not_an_image(name: str) -> DataError:
    return DataError(
        f"it is not an image in a known format ({', '.join(_FORMATS)}), or its header is damaged. "
        "Replace or remove it.",
        source=name,
    )


def _open(stream: BinaryIO) -> Any:
    Image.init()
    try:
        return Image.open(stream, formats=[name for name in _FORMATS if name in Image.OPEN])
    except UnidentifiedImageError:
        return None


def _frame_count(image: Any) -> int:
    # An MPO file is a camera's JPEG. Its extra frames are previews and depth maps, so they are ignored.
    return 1 if image.format == "MPO" else int(getattr(image, "n_frames", 1))


def _plain_mode(image: Any) -> str:
    """The Pillow mode to decode to: the image's own, or else a plain one that shows the same colours."""
    if image.mode in ("L", "LA", "RGB", "RGBA", "I", "F") or image.mode.startswith("I;16"):
        return str(image.mode)
    return "L" if image.mode == "1" else "RGBA" if image.has_transparency_data else "RGB"


def _turn(image: Any) -> exif.Turn:
    if image.format == "TIFF":
        return exif.TURNS.get(image.tag_v2.get(_ORIENTATION), exif.UPRIGHT)
    return exif.TURNS[exif.orientation(image.info.get("exif", b""))]


def _shape(image: Any) -> tuple[int, int, int]:
    width, height = (image.tag_v2[_TIFF_WIDTH], image.tag_v2[_TIFF_HEIGHT]) if image.format == "TIFF" else image.size
    return *_turn(image).size(height, width), Image.getmodebands(_plain_mode(image))


def _pixels(image: Any, plain_mode: str, mode: str | None) -> Array:
    # Read the orientation before loading, to agree with `describe`. Pillow rotates TIFF pages itself.
    turn = exif.UPRIGHT if image.format == "TIFF" else _turn(image)
    image.load()
    frame = image if image.mode == plain_mode else image.convert(plain_mode)
    if mode is not None and mode != plain_mode:
        if plain_mode[0] in "IF":
            raise DataError(f"it has more than 8 bits a sample, which mode={mode!r} would cut. Leave mode out.")
        if plain_mode.endswith("A") and mode != "RGBA":
            frame = Image.alpha_composite(Image.new("RGBA", frame.size, "white"), frame.convert("RGBA"))
        frame = frame.convert(mode)
    pixels = turn.apply(np.atleast_3d(np.array(frame)))
    return np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))


@contextlib.contextmanager
def _faults(name: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise error.at(source=name) from None
    except UnischemaError:
        raise
    except Image.DecompressionBombError as error:
        raise DataError(f"{error} If that size is right, raise PIL.Image.MAX_IMAGE_PIXELS.", source=name) from None
    except Exception as error:
        raise DataError(f"the image is cut short or damaged ({error}). Replace or remove it.", source=name) from None
