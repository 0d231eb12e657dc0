"""Converting annotations, which may be drawn on an image as viewers show it, to the image as it is stored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.errors import DataError
from unischema.schema.images import header
from unischema.schema.images.exif import TURNS, UPRIGHT, Turn, unknown_orientation
from unischema.schema.images.geometry import Rectangle, Size

_MAX_KEYPOINTS = 10_000


@dataclass(frozen=True)
class Frame:
    """The image that annotations were drawn on."""

    size: Size
    to_stored: Turn = UPRIGHT

    @classmethod
    def as_shown(cls, image: bytes) -> "Frame":
        head = header.probe(image)
        turn = TURNS[head.orientation]
        return cls(turn.size(head.height, head.width), turn.inverse())

    @classmethod
    def of(cls, image: bytes, declared: Size | None, check: bool, upright: bool | None) -> "Frame":
        """If `upright` is set, annotations stay as they were drawn, and are turned later with the field's image.

        Otherwise the size that they declare has to tell which way a photo with an EXIF rotation was shown.
        """
        shown = cls.as_shown(image)
        stored = shown.to_stored.size(*shown.size)
        if check and declared and declared not in (stored, stored if upright is False else shown.size):
            raise DataError(
                f"it is {stored[0]}x{stored[1]}, but its annotations are for an image of {declared[0]}x{declared[1]}. "
                "Use the image that was annotated; if only the declared size is wrong, set `check_sizes: false`."
            )
        if upright is not None or shown.to_stored == UPRIGHT:
            return cls(shown.size if upright else stored)
        if shown.size == stored or declared not in (shown.size, stored):
            raise unknown_orientation()
        return shown if declared == shown.size else cls(stored)

    def boxes(self, corners: Any) -> NDArray[np.float32]:
        edges = Rectangle(*np.asarray(corners, np.float64).reshape(-1, 4).T).turned(self.to_stored, self.size)
        return np.stack(edges, axis=-1).astype(np.float32)

    def keypoints(self, points: NDArray[Any]) -> NDArray[np.float32]:
        """From (N, K, 3): x, y and visibility. Points that aren't labelled stay at zero."""
        xs, ys, visibility = np.moveaxis(points, -1, 0)
        turned = Rectangle(xs, ys, xs, ys).turned(self.to_stored, self.size)
        moved = np.stack([turned.left, turned.top, visibility], axis=-1)
        return np.where(visibility[..., None] > 0, moved, points).astype(np.float32)

    def outlines(self, points: NDArray[Any]) -> NDArray[np.float32]:
        """Convert outlines of the shape (N, P, 2) from the orientation they were drawn in to the stored one."""
        return self.keypoints(np.insert(points, 2, 1, axis=-1))[..., :2]

    def masks(self, masks: NDArray[Any]) -> NDArray[Any]:
        """From (H, W, N) to (N, H, W)."""
        return np.ascontiguousarray(np.moveaxis(self.to_stored.apply(masks), -1, 0))


def declared_size(sides: Sequence[Any], what: str = "its height and width") -> Size | None:
    """From a height and a width as a file gives them. Some tools leave them out, or write zeros."""
    if None in sides:
        return None
    height, width = finite_numbers(sides, 2, what)
    return (int(height), int(width)) if height and width else None


def rotated_bounds(corners: Sequence[float], degrees: Any) -> tuple[float, float, float, float]:
    """The corners of the upright box around one that is rotated about its centre, as CVAT's `rotation` says."""
    left, top, right, bottom = corners
    if not degrees or not (angle := math.radians(*finite_numbers([degrees], 1, "an object's `rotation`"))):
        return left, top, right, bottom
    cos, sin, width, height = abs(math.cos(angle)), abs(math.sin(angle)), right - left, bottom - top
    wider, higher = (width * cos + height * sin - width) / 2, (width * sin + height * cos - height) / 2
    return left - wider, top - higher, right + wider, bottom + higher


def check_keypoint_count(count: int, source: str) -> None:
    if not 0 <= count <= _MAX_KEYPOINTS:
        raise DataError(
            f"it declares {count:,} keypoints, and at most {_MAX_KEYPOINTS:,} are read. Correct it.", source=source
        )


def finite_numbers(given: Any, count: int, what: str) -> list[float]:
    try:
        numbers = [float(each) for each in given]
    except (TypeError, ValueError, OverflowError):
        numbers = []
    if isinstance(given, str) or len(numbers) != count or not all(abs(each) < 1e30 for each in numbers):
        raise DataError(f"{what} must be {count} numbers, not {str(given)[:80]}. Correct it.")
    return numbers
