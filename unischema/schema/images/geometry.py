"""Where an image's pixels go when it is cropped, scaled and padded, and its boxes with them."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unischema.schema.images.exif import UPRIGHT, Turn

Size = tuple[int, int]
"""Height, width."""

FITS = ("crop", "pad", "stretch")
_LAYOUTS = ("xyxy", "xywh", "cxcywh", "yxyx")
BOX_FORMATS = (*_LAYOUTS, *(f"rel_{layout}" for layout in _LAYOUTS))
UNKNOWN_BOXES = "unknown"
"""In the place of a format. Such boxes are stored as they are, and whatever would move their image is refused."""


class Rectangle(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def turned(self, turn: Turn, size: Size) -> "Rectangle":
        """This rectangle after its image, of that size, is turned. The edges may be arrays."""
        left, top, right, bottom = (self.top, self.left, self.bottom, self.right) if turn.transpose else self
        height, width = turn.size(*size)
        if turn.flip_rows:
            top, bottom = height - bottom, height - top
        if turn.flip_columns:
            left, right = width - right, width - left
        return Rectangle(left, top, right, bottom)


class Placement(NamedTuple):
    """A window of an upright image is scaled, perhaps mirrored, and centred on a canvas of zeros."""

    source: Size
    window: Rectangle
    scaled: Size
    canvas: Size
    mirror: bool = False

    @property
    def crops(self) -> bool:
        return self.window != whole(self.source)

    @property
    def moves(self) -> bool:
        return not self.source == self.scaled == self.canvas or self.mirror or self.crops

    @property
    def margins(self) -> Size:
        """The padding above and to the left of the scaled window."""
        return (self.canvas[0] - self.scaled[0]) // 2, (self.canvas[1] - self.scaled[1]) // 2

    @property
    def numbers(self) -> tuple[float, ...]:
        """The placement as the flat numbers that the C kernels take."""
        return (*self.source, *self.window, *self.scaled, *self.margins, self.mirror)

    def reduction(self, headroom: int = 1) -> int:
        """How many times smaller a JPEG may be decoded, leaving `headroom` pixels for each that is wanted."""
        left, top, right, bottom = self.window
        spare = min((bottom - top) / self.scaled[0], (right - left) / self.scaled[1]) / headroom
        return 8 if spare >= 8 else 4 if spare >= 4 else 2 if spare >= 2 else 1


NOWHERE = (0,) * 11
"""The numbers of a row that has no placement."""


class Placements:
    """A batch's placements, as rows of their `numbers`. `Placement` objects are made only on iteration."""

    def __init__(self, table: NDArray[np.float64], canvas: Size) -> None:
        self.table, self.canvas = table, canvas

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Placement | None]:
        return iter(self._objects)

    @property
    def has_margins(self) -> bool:
        """Whether any canvas is left partly or wholly uncovered."""
        return bool((self.table[:, 6:8] != self.canvas).any())

    @functools.cached_property
    def _objects(self) -> list[Placement | None]:
        return [
            Placement(
                (int(height), int(width)), Rectangle(*window), (int(rows), int(columns)), self.canvas, bool(mirror)
            )
            if height
            else None
            for height, width, *window, rows, columns, _, _, mirror in self.table.tolist()
        ]


def whole(size: Size) -> Rectangle:
    return Rectangle(0, 0, size[1], size[0])


def unchanged(source: Size) -> Placement:
    return Placement(source, whole(source), source, source)


def fitted(source: Size, target: Size, fit: str) -> Placement:
    height, width = source
    if fit == "pad":
        scaled = _scaled(source, min(target[0] / height, target[1] / width))
        return Placement(source, whole(source), scaled, target)
    window = whole(source)
    if fit == "crop" and width * target[0] > height * target[1]:
        left, right = _middle(width, height * target[1] / target[0])
        window = Rectangle(left, 0, right, height)
    elif fit == "crop":
        top, bottom = _middle(height, width * target[0] / target[1])
        window = Rectangle(0, top, width, bottom)
    return Placement(source, window, target, target)


def shrunk(source: Size, max_side: int) -> Placement:
    scaled = _scaled(source, min(1, max_side / max(source)))
    return Placement(source, whole(source), scaled, scaled)


def _scaled(size: Size, factor: float) -> Size:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def _middle(length: int, kept: float) -> tuple[float, float]:
    # Starting on a whole pixel keeps a crop that needs no scaling exact.
    start = (length - kept) // 2
    return start, start + kept


@np.errstate(invalid="ignore")  # NaN and infinity stay what they are
def moved_boxes(boxes: NDArray[Any], box_format: str, placement: Placement, turn: Turn = UPRIGHT) -> NDArray[Any]:
    """From the stored image to the canvas. A crop clips boxes and drops none, so labels stay in step."""
    relative, layout = box_format.startswith("rel_"), box_format.removeprefix("rel_")
    stored = turn.size(*placement.source)
    edges = box_edges(boxes, box_format, stored).turned(turn, stored)
    window, (height, width), (above, before) = placement.window, placement.scaled, placement.margins
    xs = (np.array([edges.left, edges.right]) - window.left) * (width / (window.right - window.left))
    ys = (np.array([edges.top, edges.bottom]) - window.top) * (height / (window.bottom - window.top))
    if placement.crops:
        xs, ys = xs.clip(0, width), ys.clip(0, height)
    if placement.mirror:
        xs = width - xs[::-1]
    xs, ys = xs + before, ys + above
    if relative:
        xs, ys = xs / placement.canvas[1], ys / placement.canvas[0]
    if boxes.dtype.kind == "f":
        return _numbers(xs, ys, layout)
    return _numbers(xs.round(), ys.round(), layout).round()


def box_edges(boxes: NDArray[Any], box_format: str, size: Size) -> Rectangle:
    """The boxes' corners in pixels, on an image of that size."""
    edges = _edges(np.moveaxis(boxes.astype(np.float64), -1, 0), box_format.removeprefix("rel_"))
    if not box_format.startswith("rel_"):
        return edges
    return Rectangle(*(edge * side for edge, side in zip(edges, size[::-1] * 2, strict=True)))


def _edges(numbers: NDArray[Any], layout: str) -> Rectangle:
    first, second, third, fourth = numbers
    match layout:
        case "xywh":
            return Rectangle(first, second, first + third, second + fourth)
        case "cxcywh":
            return Rectangle(first - third / 2, second - fourth / 2, first + third / 2, second + fourth / 2)
        case "yxyx":
            return Rectangle(second, first, fourth, third)
    return Rectangle(first, second, third, fourth)


def _numbers(xs: NDArray[Any], ys: NDArray[Any], layout: str) -> NDArray[Any]:
    (left, right), (top, bottom) = xs, ys
    numbers = {
        "xyxy": (left, top, right, bottom),
        "xywh": (left, top, right - left, bottom - top),
        "cxcywh": ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top),
        "yxyx": (top, left, bottom, right),
    }
    return np.stack(numbers[layout], axis=-1)
