"""The drawing behind a contact sheet."""

import colorsys
import functools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from unischema.schema.images import colors, geometry, objects, resample
from unischema.schema.images.raster import Pixels, Raster

_BACKGROUND, _TEXT = (36, 36, 40), (232, 232, 232)
_WAVE = (110, 190, 255)
_GAP, _LINE_HEIGHT, _FONT_SIZE = 6, 15, 12
_MASK_OPACITY = 0.5
_GOLDEN_RATIO = 0.618033988749895


class Thumbnail:
    """One row's image, scaled into a square. None draws an empty square."""

    def __init__(self, array: NDArray[Any] | None, side: int) -> None:
        self._side = side
        self._placement: geometry.Placement | None = None
        self._image = Image.new("RGB", (side, side), _BACKGROUND)
        if array is not None and array.size:
            height, width = array.shape[:2]
            scaled = geometry.fitted((height, width), (side, side), "pad").scaled
            self._placement = geometry.fitted((height, width), scaled, "stretch")
            # Digits and other small images are enlarged as blocks, to show the pixels that they have.
            pixels = resample.placed(_as_rgb(array), self._placement, smooth=2 * max(height, width) > side)
            self._image = Image.fromarray(pixels)

    def draw_mask(self, mask: NDArray[Any]) -> None:
        """Tint each value but 0 with a colour of its own."""
        if self._placement is None or not mask.size:
            return
        place = geometry.fitted((mask.shape[0], mask.shape[1]), self._placement.scaled, "stretch")
        small = np.nan_to_num(resample.placed(np.atleast_3d(mask), place, smooth=False)[..., 0])
        values, places = np.unique(small, return_inverse=True)
        tints = np.array([_color(int(value)) for value in values])[places.reshape(small.shape)]
        opacity = _MASK_OPACITY * (small != 0)[..., None]
        blended = np.asarray(self._image) * (1 - opacity) + tints * opacity
        self._image = Image.fromarray(blended.round().astype(np.uint8))

    def draw_instances(self, masks: NDArray[Any]) -> None:
        """Tint each of the (N, H, W) masks with a colour of its own."""
        numbered = np.zeros(masks.shape[1:], np.int32)
        for number, mask in enumerate(masks, 1):
            numbered[mask != 0] = number
        self.draw_mask(numbered)

    def draw_keypoints(self, points: NDArray[Any]) -> None:
        """A dot for each labelled point. A keypoint has one colour in all objects."""
        if self._placement is None:
            return
        draw = ImageDraw.Draw(self._image)
        moved = objects.moved_keypoints(points.astype(np.float64), self._placement)
        for place, (x, y, *visibility) in enumerate(moved.reshape(-1, moved.shape[-1]).tolist()):
            if all(visibility) and 0 <= x <= self._side and 0 <= y <= self._side:
                draw.ellipse((x - 3, y - 3, x + 3, y + 3), _color(place % moved.shape[-2]), "black")

    def draw_boxes(self, boxes: NDArray[Any], box_format: str, labels: Sequence[str]) -> None:
        if self._placement is None:
            return
        draw = ImageDraw.Draw(self._image)
        for box, label in zip(boxes.astype(np.float64), labels, strict=True):
            if not np.isfinite(box).all():
                continue
            moved = geometry.moved_boxes(box, box_format, self._placement)
            edges = np.clip(geometry.box_edges(moved, box_format, self._placement.canvas), -2, self._side + 2)
            left, top, right, bottom = edges.tolist()
            if left < right and top < bottom:
                color = _color(zlib.crc32(label.encode()) % 997)
                draw.rectangle((left, top, max(left, right - 1), max(top, bottom - 1)), outline=color, width=2)
                corner = (max(left, 0) + 3, max(top, 0) + 1)
                draw.text(corner, _clipped(label, self._side), color, _font(), stroke_width=1, stroke_fill="black")

    def captioned(self, lines: Sequence[str]) -> Image.Image:
        side, image = self._side, self._image
        tile = Image.new("RGB", (side, side + 2 + _LINE_HEIGHT * len(lines)), _BACKGROUND)
        tile.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
        draw = ImageDraw.Draw(tile)
        for place, line in enumerate(lines):
            draw.text((0, side + 2 + _LINE_HEIGHT * place), _clipped(line, side), _TEXT, _font())
        return tile


def waveform(samples: NDArray[Any], side: int) -> Pixels:
    """Each column of pixels spans the least and the greatest of its samples. The loudest sample reaches the edge."""
    samples = np.nan_to_num(samples.reshape(len(samples), -1).mean(axis=1))
    starts = np.arange(side) * len(samples) // side
    low, high = (each.reduceat(samples, starts) for each in (np.minimum, np.maximum))
    heights = np.linspace(1, -1, side // 2)[:, None] * (np.abs(samples).max() or 1)
    step = abs(heights[0, 0] - heights[1, 0])
    is_drawn = (heights >= low - step / 2) & (heights <= high + step / 2)
    return np.where(is_drawn[..., None], _WAVE, _BACKGROUND).astype(np.uint8)


def frame_strip(frames: Sequence[Pixels]) -> Pixels:
    """Four frames, in two rows."""
    return np.concatenate([np.concatenate(frames[:2], axis=1), np.concatenate(frames[2:], axis=1)])


def sheet(tiles: Sequence[Image.Image], across: int) -> Image.Image:
    across = min(across, len(tiles))
    width, height = tiles[0].width + _GAP, tiles[0].height + _GAP
    result = Image.new("RGB", (_GAP + width * across, _GAP + height * -(-len(tiles) // across)), _BACKGROUND)
    for place, tile in enumerate(tiles):
        result.paste(tile, (_GAP + width * (place % across), _GAP + height * (place // across)))
    return result


def _as_rgb(array: NDArray[Any]) -> Pixels:
    """Anything but uint8 has no fixed range, so its own is stretched from black to white."""
    pixels = np.atleast_3d(array)[..., :4]
    if pixels.dtype != np.uint8:
        values = pixels[..., :3].astype(np.float64)
        values[~np.isfinite(values)] = 0
        pixels = ((values - values.min()) * (255 / (np.ptp(values) or 1))).round().astype(np.uint8)
    return colors.to_channels(Raster(pixels), 3)


def _color(number: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, 0.85, 1))


@functools.cache
def _font() -> Any:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", _FONT_SIZE - 1)  # it has far more scripts than Pillow's own
    except OSError:
        return ImageFont.load_default(_FONT_SIZE)


def _clipped(text: str, width: int) -> str:
    text = " ".join(text[:width].split())
    if _font().getlength(text) <= width:
        return text
    while text and _font().getlength(f"{text}...") > width:
        text = text[:-1]
    return f"{text}..."
