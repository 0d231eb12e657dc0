"""From the channels that an image has to those that its field wants."""

import dataclasses

import numpy as np

from unischema.errors import DataError
from unischema.schema.images.raster import Pixels, Raster, strips
from unischema.schema.values import Shape

_LUMA = np.array([0.299, 0.587, 0.114])


def channels_of(shape: Shape) -> int | None:
    return shape[2] if len(shape) == 3 else 1


def in_shape(pixels: Pixels, shape: Shape) -> Pixels:
    """Without the channel axis, if the field has none."""
    return pixels if len(shape) == 3 else pixels[..., 0]


def to_channels(raster: Raster, channels: int | None, indices: bool = True) -> Pixels:
    """Convert to grey, RGB or RGBA; None picks the nearest. With `indices`, a palette's one channel is its indices."""
    samples, found = raster.samples, raster.samples.shape[2]
    if raster.color_bands is not None and channels not in (None, found):
        if not raster.color_bands or channels not in (1, 3):
            raise DataError(f"it has {found} bands, but the field has {channels}. Correct the field's shape.")
        return to_channels(Raster(samples[..., :3]), channels)
    is_plain = raster.palette is None and raster.transparent is None
    is_indices = raster.palette is not None and channels == 1 and indices
    if raster.color_bands is not None or is_indices or (is_plain and channels == found):
        return samples
    if len(parts := strips(samples)) < 2:
        return _converted(raster, channels)
    like = _converted(dataclasses.replace(raster, samples=samples[:1]), channels)
    result = np.empty((len(samples), *like.shape[1:]), like.dtype)
    for strip in parts:
        result[strip] = _converted(dataclasses.replace(raster, samples=samples[strip]), channels)
    return result


def _converted(raster: Raster, channels: int | None) -> Pixels:
    pixels = raster.samples
    if raster.palette is not None:
        pixels = raster.palette[pixels[..., 0]]
    elif raster.transparent is not None and not channels == pixels.shape[2] == 1:
        shown = (pixels != raster.transparent).any(axis=2, keepdims=True)
        pixels = np.concatenate([pixels, (shown * _white(pixels)).astype(pixels.dtype)], axis=2)
    found = pixels.shape[2]
    channels = channels or (4 if found == 2 else found)
    if channels == found:
        return pixels
    if channels not in (1, 3, 4) or found > 4:
        raise DataError(f"it has {found} channels, but the field has {channels}. Correct the field's shape.")
    color, alpha = (pixels[..., :-1], pixels[..., -1:]) if found in (2, 4) else (pixels, None)
    if channels != 4 and alpha is not None:
        color = _on_white(color, alpha)
    if channels == 1:
        return color if color.shape[2] == 1 else _rounded(color @ _LUMA, pixels)[..., None]
    result = np.empty((*pixels.shape[:2], channels), pixels.dtype)
    result[..., :3] = color
    result[..., 3:] = _white(pixels) if alpha is None else alpha
    return result


def _white(pixels: Pixels) -> int:
    return int(np.iinfo(pixels.dtype).max) if pixels.dtype.kind in "iu" else 1


def _on_white(color: Pixels, alpha: Pixels) -> Pixels:
    white = _white(color)
    if alpha.min() == white:
        return color
    opacity = alpha.astype(np.float32) / white
    return _rounded(color * opacity + white * (1 - opacity), color)


def _rounded(values: Pixels, like: Pixels) -> Pixels:
    return (values if like.dtype.kind == "f" else np.rint(values)).astype(like.dtype)
