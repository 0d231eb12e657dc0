"""From COCO's polygons and run lengths to masks, with pycocotools, so that they are its masks to the pixel."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.errors import DataError
from unischema.options import require
from unischema.schema.images.geometry import Size
from unischema.sources.layouts.frames import finite_numbers


def library() -> Any:
    return require("pycocotools.mask", "layouts", "Making masks from COCO's annotations")


def instance_masks(segmentations: Sequence[Any], size: Size, max_bytes: int) -> NDArray[np.uint8]:
    """(H, W, N), of zeros and ones."""
    if len(segmentations) * size[0] * size[1] > max_bytes:
        raise DataError(f"its masks take over {max_bytes:,} bytes. If that is right, raise max_member_bytes.")
    masks = np.zeros((len(segmentations), *size), np.uint8)
    for mask, segmentation in zip(masks, segmentations, strict=True):
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # pycocotools under NumPy 2
                mask[...] = library().decode(runs) if (runs := _runs(segmentation, size)) else 0
        except DataError:
            raise
        except (KeyError, TypeError, ValueError, OverflowError):
            raise DataError("a `segmentation` is neither polygons nor run lengths. Correct it.") from None
    return np.moveaxis(masks, 0, -1)


def class_mask(
    masks: NDArray[np.uint8], class_ids: Sequence[int], is_crowd: Sequence[bool], class_count: int
) -> NDArray[np.int32]:
    """From (N, H, W): 0 for the background, else the class id plus 1. Small objects are on top.

    A crowd is 255, or 65535 if a class has that id.
    """
    crowd = 255 if class_count < 255 else 65535
    mask = np.zeros(masks.shape[1:], np.int32)
    for place in np.argsort(-masks.sum(axis=(1, 2), dtype=np.int64), kind="stable"):
        mask[masks[place] > 0] = crowd if is_crowd[place] else class_ids[place] + 1
    return mask


def _runs(segmentation: Any, size: Size) -> Any:
    """The run-length encoding of a segmentation, which is validated here because pycocotools trusts its input."""
    if not segmentation:
        raise DataError("an object has no `segmentation`. Add one, or leave out `masks`.")
    if isinstance(segmentation, list):
        # Fewer than three points enclose nothing, and pycocotools would take two for a box.
        polygons = [finite_numbers(each, len(each) // 2 * 2, "a polygon") for each in segmentation if len(each) > 4]
        if any(abs(number) > 4 * max(size) for polygon in polygons for number in polygon):
            raise DataError("a polygon lies far outside the image. Correct it.")
        return library().merge(library().frPyObjects(polygons, *size)) if polygons else None
    counts = segmentation["counts"]
    counts = _counts_in(counts) if isinstance(counts, str) else counts
    if tuple(segmentation["size"]) != size or sum(counts) != size[0] * size[1] or min(counts) < 0:
        raise DataError(f"the run lengths of a mask aren't those of a {size[0]}x{size[1]} image. Correct them.")
    return library().frPyObjects({"size": list(size), "counts": counts}, *size)


def _counts_in(text: str) -> list[int]:
    """Each letter holds five bits, and a sixth that says more follow. From the fourth on, a count is a difference."""
    counts: list[int] = []
    value = shift = 0
    for letter in text:
        bits = ord(letter) - ord("0")
        value, shift = value | (bits & 0x1F) << shift, shift + 5
        if not bits & 0x20 or shift > 64:
            value -= 1 << shift if bits & 0x10 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
