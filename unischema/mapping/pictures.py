"""From an entry to an image, or to a mask that follows one."""

import functools
import sys
from typing import Any, NamedTuple

import numpy as np

from unischema.errors import DataError
from unischema.mapping import contents
from unischema.mapping.options import MappingOptions
from unischema.mapping.rules import Rule
from unischema.mapping.values import ValueParser
from unischema.schema.codecs.base import Encoded
from unischema.schema.codecs.image import CompressedImageCodec
from unischema.schema.images import colors, exif, header, masks, objects, pillow, resample
from unischema.schema.images.exif import TURNS, UPRIGHT, Turn
from unischema.schema.images.geometry import Placement, Size
from unischema.schema.images.raster import Header, Pixels, Raster, damaged
from unischema.schema.values import fits_shape, with_shape

# Stored images are scaled permanently, so JPEG's coarse scaling leaves the last factor of two to the better filter.
_HEADROOM = 2


class Move(NamedTuple):
    """The rotation, crop and scaling applied to an image, which its masks and boxes must get too."""

    turn: Turn
    placement: Placement
    skipped: Turn = UPRIGHT
    """The EXIF rotation that `exif: ignore` left out."""

    def turn_of_follower(self, rule: Rule, options: MappingOptions) -> Turn:
        """The rotation from the orientation in which a mask or box was drawn to that of the written image."""
        is_upright = options.upright if rule.upright is None else rule.upright
        if is_upright == "unknown" and (self.turn, self.skipped) != (UPRIGHT, UPRIGHT):
            raise exif.unknown_orientation()
        return self.skipped.inverse() if is_upright else self.turn

    @property
    def changes_pixels(self) -> bool:
        return self.turn != UPRIGHT or self.placement.moves


class Picture(NamedTuple):
    value: Any
    """Pixels, or an `Encoded` file that is stored as it is."""
    move: Move | None = None
    converted: bool = False


class PictureEncoder:
    """For a field that holds pixels, in any codec. `leader` is the rule of the image that it follows."""

    def __init__(self, rule: Rule, limits: MappingOptions, leader: Rule | None = None) -> None:
        self._rule = rule
        self._field = field = rule.field
        self._limits = limits
        self._leader = leader
        self._codec = field.codec if isinstance(field.codec, CompressedImageCodec) else None
        self._channels = colors.channels_of(field.shape)
        self._is_mask = leader is not None and not field.stored_codec.is_lossy
        self._indices = rule.palette != "colors" and not field.stored_codec.is_lossy
        self._takes_ids = self._is_mask and self._channels == 1 and self._indices
        self._meaning = limits.mask_colors if self._takes_ids else None
        self._palettes = masks.Palettes()
        self._parse = ValueParser(rule, limits)
        self._judge = functools.lru_cache(maxsize=1024)(self._judge_header)

    def __call__(self, value: Any, name: str, led: Move | None = None) -> Picture:
        if isinstance(value, bytes) and (not contents.is_array_file(value) if self._codec else header.format_of(value)):
            return self._from_file(value, led)
        if isinstance(value, Encoded):
            return self._from_cell(value.cell, name, led)
        if is_pillow_image(value):
            return self._from_pillow(value, led)
        if self._codec and isinstance(value, str) and value.strip()[:1] not in ("", "["):
            raise DataError(
                f"it is the text {value[:80]!r}, not an image. If it is a file's path, the source has to "
                "load it: in a table, start the column's name with @."
            )
        value = self._parse.open(value, name)
        return Picture(None) if value is None else self._from_array(self._parse.array(value), led)

    def stores_unchanged(self, files: list[bytes]) -> bool:
        """Whether all these files are valid images that the field stores byte for byte."""
        try:
            fits = self._codec and all(self._judge(head, None)[1] for head in set(map(header.probe, files)))
            return bool(fits and self._codec and header.are_flawless(files, self._codec.image_codec))
        except DataError:
            return False

    def _from_file(self, data: bytes, led: Move | None) -> Picture:
        head = header.probe(data)
        move, fits = self._judge(head, led)
        if fits and header.are_flawless([data], head.format):
            return Picture(Encoded(data), move)
        reduction = move.placement.reduction(_HEADROOM) if self._is_smooth(palette=False) else 1
        return self._from_raster(header.load(data, head, reduction), move)._replace(converted=True)

    def _judge_header(self, head: Header, led: Move | None) -> tuple[Move, bool]:
        """How a file with this header must be rotated and scaled, and whether it can be stored as it is."""
        self._check_size(head.height, head.width)
        if head.dtype == "uint16" and self._field.array_dtype.itemsize == 1:
            raise DataError(
                f"it is a 16-bit image, which {self._field.type_name} can't hold. "
                "Use a uint16 field with the codec png, or scale it in a `transform`."
            )
        move = self._move((head.height, head.width), head.orientation, led)
        return move, self._fits(head) and not move.changes_pixels

    def _from_pillow(self, image: Any, led: Move | None) -> Picture:
        self._check_size(image.height, image.width)
        try:
            image.load()
        except (OSError, SyntaxError) as error:  # opening it read only the header
            raise damaged(str(image.format), error) from None
        move = self._move((image.height, image.width), pillow.orientation(image), led)
        return self._from_raster(pillow.raster_of(image), move)

    def _from_cell(self, cell: Any, name: str, led: Move | None) -> Picture:
        moves = led.changes_pixels or led.skipped != UPRIGHT if led else (self._leader or self._rule).resizes
        if cell is None or not moves:
            return Picture(Encoded(cell))
        return self(cell if self._codec else self._field.stored_codec.decode(self._field, cell), name, led)

    def _from_array(self, array: Pixels, led: Move | None) -> Picture:
        if array.ndim not in (2, 3) or not array.size:
            return Picture(array)
        pixels = array if array.ndim == 3 else array[..., None]
        if not self._codec and self._channels not in (None, pixels.shape[2]):
            with_shape(array, self._field.shape)  # only in an image are channels known to be colours
        move = self._move((array.shape[0], array.shape[1]), 1, led)
        return self._from_raster(Raster(pixels), move, has_colors=pixels.shape[2] > 1)

    def _from_raster(self, raster: Raster, move: Move, has_colors: bool = True) -> Picture:
        pixels = self._in_channels(raster, has_colors)
        if move.changes_pixels:
            smooth = self._is_smooth(palette=raster.palette is not None and pixels is raster.samples)
            place = functools.partial(
                resample.placed, placement=move.placement, smooth=smooth, turn=move.turn, reduction=raster.reduction
            )
            # Scaled together, a fourth band would be taken for alpha.
            in_bands = raster.color_bands is not None and pixels.shape[2] == 4
            pixels = np.dstack([place(band) for band in np.dsplit(pixels, 4)]) if in_bands else place(pixels)
        if self._rule.pad_value and move.placement.scaled != move.placement.canvas:
            pixels = pixels.astype(np.promote_types(pixels.dtype, self._field.array_dtype))
            objects.fill_margins(pixels, move.placement, self._rule.pad_value)
        if self._field.type_name == "bool" and pixels.dtype == np.uint8:
            pixels = np.where(pixels == 255, 1, pixels)  # a black and white image
        return Picture(colors.in_shape(pixels, self._field.shape), move)

    def _in_channels(self, raster: Raster, has_colors: bool) -> Pixels:
        channels, samples = self._channels, raster.samples
        if channels is None and self._field.stored_codec.is_lossy:
            channels = 1 if samples.shape[2] <= 2 and raster.palette is None else 3
        elif channels is None and not self._codec and raster.palette is None:
            return samples
        if self._takes_ids or (self._is_mask and channels == 1 and samples.shape[2] > 1):
            ids = masks.ids_of(raster, self._meaning if has_colors else None)
            if ids is samples and raster.palette is not None and self._rule.palette is None:
                self._palettes.check(raster, self._field.name)
            return ids
        return colors.to_channels(raster, channels, self._indices)

    def _is_smooth(self, palette: bool) -> bool:
        return not palette and (not self._is_mask if self._rule.smooth is None else self._rule.smooth)

    def _fits(self, head: Header) -> bool:
        return (
            self._codec is not None
            and head.plain
            and head.format == self._codec.image_codec
            and head.dtype == self._field.type_name
            and self._channels in (None, head.channels)
            and self._codec.holds(head.channels)
            and (self._meaning is None or masks.holds_ids(head.channels, head.palette, self._meaning))
        )

    def _check_size(self, height: int, width: int) -> None:
        limit = self._limits.max_image_pixels
        if not height or not width:
            raise DataError(f"it is {height}x{width}, so it has no pixels. Replace or remove it.")
        if height * width > limit:
            raise DataError(
                f"it is {height}x{width}, more than {limit:,} pixels. If that is right, raise max_image_pixels."
            )

    def _move(self, stored: Size, declared: int, led: Move | None) -> Move:
        guide = self._leader or self._rule
        turn = TURNS[declared] if guide.exif == "apply" else UPRIGHT
        if led is None:
            placement = guide.placement(turn.size(*stored))
        else:
            placement = led.placement
            if declared == 1:  # a mask with an EXIF rotation of its own is turned by that
                turn = led.turn_of_follower(self._rule, self._limits)
            if turn.size(*stored) != placement.source:
                raise self._disagreement(stored, turn, placement.source)
        if not fits_shape(placement.canvas, self._field.shape[:2]):
            found = (*placement.canvas, *self._field.shape[2:])
            turned = " once its EXIF rotation is applied" if turn.transpose else ""
            raise DataError(
                f"its shape is {found}{turned}, but the field's is {self._field.shape}. "
                f"Set `fit` (crop, pad or stretch) for {guide.field.name!r} in `fields`, "
                "or declare the sizes as None (null in a job file)."
            )
        return Move(turn, placement, UPRIGHT if led or guide.exif == "apply" else TURNS[declared])

    def _disagreement(self, stored: Size, turn: Turn, upright: Size) -> DataError:
        height, width = turn.size(*upright)
        remedy = "Make them one size."
        if turn.transpose and stored == upright:
            remedy = (
                "The image has an EXIF rotation: if masks were drawn on it as viewers show it, set `upright: true`."
            )
        return DataError(
            f"it is {stored[0]}x{stored[1]}, but {self._rule.follows!r}, which it follows, "
            f"is {height}x{width}. {remedy}"
        )


def is_pillow_image(value: Any) -> bool:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)
