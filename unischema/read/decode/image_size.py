"""The ways in which the reader's `image_size` can bring images to one size."""

import functools
import math
import numbers
import random
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from unischema.errors import UsageError, short_repr
from unischema.native.loading import kernels
from unischema.options import check_choice, check_count
from unischema.read.options import check_flags
from unischema.schema.images import geometry
from unischema.schema.images.geometry import NOWHERE, Placement, Placements, Rectangle, Size

_ATTEMPTS = 10


@dataclass(frozen=True)
class Resize:
    """For a reader's `image_size`: scale each image to one size, the same way in every epoch.

    Args:
        size: (height, width), or one side of a square.
        fit: What settles another aspect ratio: "crop" keeps the middle, "pad" adds zeros and "stretch" distorts.
        smooth: False takes the nearest pixel, for labels. Otherwise scaling is bilinear, with antialiasing.
        pad_value: What "pad" adds to masks, such as 255. By default, what the dataset declares, or zero.
        min_visible: Drop each box of which less than this share is left, or nothing at all, together with its
            keypoints, instance mask and `per_object` values. By default none is dropped.
        per_object: More fields that hold a value for each box, where the dataset doesn't declare them.

    Raises:
        UsageError: The size isn't in whole pixels above zero, or the fit is unknown.

    Example:
        >>> from unischema import Resize, make_reader
        >>> with make_reader("digits", batch_size=4, image_size={"image": Resize((16, 32), "pad")}) as reader:
        ...     next(reader).image.shape
        (4, 16, 32)
    """

    is_random: ClassVar[bool] = False

    size: Size | int
    fit: str = "crop"
    _: KW_ONLY
    smooth: bool = True
    pad_value: float | None = None
    min_visible: float | None = None
    per_object: Sequence[str] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", as_size(self.size))
        check_choice(self.fit, geometry.FITS, "fit")
        check_flags(smooth=self.smooth)
        if self.pad_value is not None and self.fit != "pad":
            raise UsageError('pad_value applies only with fit="pad". Add that, or remove it.')
        _check_dropping(self)


@dataclass(frozen=True)
class RandomResizedCrop:
    """For a reader's `image_size`: scale a random window of each image to one size, as ImageNet training does.

    The draws depend only on the reader's seed, the epoch and the row, so they survive a resume.

    Args:
        size: (height, width), or one side of a square.
        scale: The least and the most of the image's area that the window covers.
        ratio: The least and the most of the window's width / height.
        flip: Whether half of the images are mirrored, left to right.
        smooth: False takes the nearest pixel, for labels. Otherwise scaling is bilinear, with antialiasing.
        min_visible: Drop each box of which less than this share is left, or nothing at all, together with its
            keypoints, instance mask and `per_object` values. By default none is dropped.
        per_object: More fields that hold a value for each box, where the dataset doesn't declare them.

    Raises:
        UsageError: The size isn't in whole pixels above zero, or a range is empty or out of bounds.

    Example:
        >>> from unischema import RandomResizedCrop, make_reader
        >>> crop = RandomResizedCrop(16, scale=(0.5, 1), flip=True)
        >>> with make_reader("digits", batch_size=4, seed=0, image_size={"image": crop}) as reader:
        ...     next(reader).image.shape
        (4, 16, 16)
    """

    is_random: ClassVar[bool] = True

    size: Size | int
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    _: KW_ONLY
    flip: bool = False
    smooth: bool = True
    min_visible: float | None = None
    per_object: Sequence[str] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", as_size(self.size))
        object.__setattr__(self, "scale", _as_range(self.scale, "scale"))
        object.__setattr__(self, "ratio", _as_range(self.ratio, "ratio"))
        if self.scale[1] > 1:
            raise UsageError(f"scale is a share of the image's area, so at most 1, not {self.scale}.")
        check_flags(flip=self.flip, smooth=self.smooth)
        _check_dropping(self)


Method = Resize | RandomResizedCrop


def as_method(given: Any) -> Method:
    return given if isinstance(given, Method) else Resize(given)


def _check_dropping(method: Resize | RandomResizedCrop) -> None:
    share, names = method.min_visible, method.per_object
    if share is not None and (isinstance(share, bool) or not isinstance(share, numbers.Real) or not 0 <= share <= 1):
        raise UsageError(f"min_visible is a share of a box's area, from 0 to 1, not {share!r}.")
    if names is not None:
        if share is None:
            raise UsageError("per_object applies only with min_visible. Add that, or remove it.")
        object.__setattr__(method, "per_object", (names,) if isinstance(names, str) else tuple(names))


def placements(
    method: Resize | RandomResizedCrop, target: Size, sources: Sequence[Size | None], seeds: NDArray[np.uint64]
) -> Placements:
    """`placement` for each row that has a size. What rows of one size share is worked out once."""
    native = kernels()
    if isinstance(method, RandomResizedCrop) and native is None:
        each = zip(sources, seeds.tolist(), strict=True)
        rows = [placement(method, target, size, seed).numbers if size else NOWHERE for size, seed in each]
    else:
        fit = method.fit if isinstance(method, Resize) else "stretch"
        by_size = {size: _fitted_numbers(size, target, fit) for size in set(sources)}
        rows = list(map(by_size.__getitem__, sources))
    table = np.array(rows, np.float64).reshape(-1, len(NOWHERE))
    if isinstance(method, RandomResizedCrop) and native is not None:
        native.draw_crops(np.ascontiguousarray(seeds, np.uint64), method.scale, method.ratio, method.flip, table)
    return Placements(table, target)


@functools.lru_cache(maxsize=4096)
def _fitted_numbers(source: Size | None, target: Size, fit: str) -> tuple[float, ...]:
    return geometry.fitted(source, target, fit).numbers if source else NOWHERE


def placement(method: Resize | RandomResizedCrop, target: Size, source: Size, seed: int) -> Placement:
    if isinstance(method, Resize):
        return geometry.fitted(source, target, method.fit)
    # Of the generator's methods, only random() is promised to give the same numbers in every Python release.
    # native/windows.c draws the same windows.
    draw = random.Random(seed).random
    mirror = draw() < 0.5 and method.flip
    (least, most), (narrowest, widest) = method.scale, method.ratio
    for _ in range(_ATTEMPTS):
        area = source[0] * source[1] * (least + draw() * (most - least))
        ratio = narrowest * (widest / narrowest) ** draw()
        height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < height <= source[0] and 0 < width <= source[1]:
            top, left = int(draw() * (source[0] - height + 1)), int(draw() * (source[1] - width + 1))
            break
    else:
        height = max(1, min(source[0], round(source[1] / narrowest)))
        width = max(1, min(source[1], round(source[0] * widest)))
        top, left = (source[0] - height) // 2, (source[1] - width) // 2
    return Placement(source, Rectangle(left, top, left + width, top + height), target, target, mirror)


def as_size(given: Any) -> Size:
    sides = tuple(given) if isinstance(given, tuple | list) else (given, given)
    if len(sides) != 2 or not all(isinstance(side, numbers.Integral) for side in sides):
        raise UsageError(
            f"An image size is (height, width) in whole pixels, such as (224, 224), not {short_repr(given)}."
        )
    for side in sides:
        check_count(side, "An image's height or width")
    return int(sides[0]), int(sides[1])


def _as_range(given: Any, name: str) -> tuple[float, float]:
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    if not (is_pair and all(isinstance(end, numbers.Real) for end in given) and 0 < given[0] <= given[1] < math.inf):
        raise UsageError(f"{name} must be (least, most), both above zero, not {short_repr(given)}.")
    return float(given[0]), float(given[1])
