"""A contact sheet: some of a dataset's rows as a person would want to check them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from unischema.dataset.media_cells import media_in
from unischema.dataset.table import Table
from unischema.errors import UsageError
from unischema.options import check_choice, check_count
from unischema.read.select.picking import stored_columns
from unischema.read.views import tiles
from unischema.schema import UnischemaField, columns
from unischema.schema.codecs.media import MediaCodec
from unischema.schema.dtypes import NUMBERS
from unischema.schema.images.colors import channels_of
from unischema.schema.images.geometry import BOX_FORMATS

_MAX_SHEET_PIXELS = 100_000_000
_MAX_CAPTIONS = 3


@dataclass(frozen=True)
class _Roles:
    """What each field is drawn as."""

    image: str
    masks: list[str]
    boxes: dict[str, str]
    captions: list[str]
    instances: list[str]
    keypoints: list[str]

    @property
    def names(self) -> list[str]:
        return [self.image, *self.masks, *self.boxes, *self.captions, *self.instances, *self.keypoints]


Fetch = Callable[[int, Sequence[str]], dict[str, Any]]
"""Gives some fields of a row, decoded."""


@dataclass(frozen=True)
class SheetOptions:
    rows: int = 24
    seed: int = 0
    field: str | None = None
    tile: int = 200
    sort: str | None = None
    show: Sequence[str] | None = None

    def __post_init__(self) -> None:
        for name, least in (("rows", 1), ("seed", 0), ("tile", 32)):
            check_count(getattr(self, name), name, least)


def contact_sheet(
    table: Table, fetch: Fetch, among: NDArray[np.int64] | None, options: SheetOptions, in_order: bool = False
) -> tuple[Image.Image, list[int]]:
    """A picture of some of the rows `among`, and their numbers. By default they are a random sample."""
    roles, tile = _roles(table, options.field), options.tile
    if options.show is not None:
        shown = [options.show] if isinstance(options.show, str) else list(options.show)
        for name in shown:
            check_choice(name, table.schema.fields, "A field to show")
        roles = replace(roles, captions=shown)
    count = min(options.rows, table.num_rows if among is None else len(among))
    if not count:
        raise UsageError(f"{table} has no rows to draw{'' if among is None else ' that meet the condition'}.")
    if count * tile * tile > _MAX_SHEET_PIXELS:
        raise UsageError(f"A sheet of {count:,} tiles of {tile:,} pixels is too large. Ask for fewer or smaller.")
    if options.sort:
        name = options.sort if options.sort in table.schema.fields else options.sort.removeprefix("-")
        chosen = _first_by(table, name, name != options.sort, among, count)
        roles = replace(roles, captions=list(dict.fromkeys([name, *roles.captions])))
    elif among is not None and in_order:
        chosen = among[:count].tolist()
    else:
        draw = np.random.default_rng(options.seed).choice
        chosen = sorted(draw(table.num_rows if among is None else among, count, replace=False).tolist())
    # One row at a time, so that only one full-size image is ever held.
    if isinstance(table.schema.fields[roles.image].stored_codec, MediaCodec):
        rows = (fetch(n, roles.captions) | {roles.image: _media_picture(table, roles.image, n, tile)} for n in chosen)
    else:
        rows = (fetch(number, roles.names) for number in chosen)
    drawn = [_tile(number, row, roles, table, tile) for number, row in zip(chosen, rows, strict=True)]
    return tiles.sheet(drawn, math.ceil(math.sqrt(1.5 * count))), chosen


def _first_by(table: Table, name: str, descending: bool, among: NDArray[np.int64] | None, count: int) -> list[int]:
    """Nulls and NaNs come last, in either direction."""
    import pyarrow.compute as pc

    check_choice(
        name, [n for n, each in table.schema.fields.items() if each.stored_codec.is_scalar], "The field to sort by"
    )
    rows = np.arange(table.num_rows) if among is None else np.unique(among)
    values = pa.chunked_array([cells[name] for _, _, cells in stored_columns(table, [name], rows)])
    order = pc.array_sort_indices(columns.one_chunk(values), order="descending" if descending else "ascending")
    return list(rows[columns.to_numpy(order[:count])].tolist())


def _media_picture(table: Table, name: str, row: int, side: int) -> NDArray[np.uint8] | None:
    """A waveform of a sound's first minute, or some frames from all through a video."""
    (found,), field = media_in(table, name, np.array([row])), table.schema.fields[name]
    codec: Any = field.stored_codec
    if found is None:
        return None
    length = codec.length(found[1])
    if codec.kind == "audio":
        return tiles.waveform(codec.samples(field, *found, 0, min(length, 60 * codec.sample_rate)), side)
    return tiles.frame_strip(list(codec.frames(*found, [length * (2 * n + 1) // 8 for n in range(4)])))


def _is_drawable(field: UnischemaField) -> bool:
    if isinstance(field.stored_codec, MediaCodec):
        return True
    return len(field.shape) in (2, 3) and field.type_name in NUMBERS and channels_of(field.shape) in (None, 1, 3, 4)


def _roles(table: Table, chosen: str | None) -> _Roles:
    fields, follows = table.schema.fields, table.follows
    boxes = {name: link.box for name, link in follows.items() if link.box in BOX_FORMATS}
    objects = {name for name, link in follows.items() if not link.is_mask}
    drawable = [name for name, field in fields.items() if _is_drawable(field) and name not in objects]
    if not drawable:
        raise UsageError(
            f"{table} has no field to draw: none holds images, sound or video. `unischema head` prints its rows."
        )

    def unlike_a_photo(name: str) -> tuple[bool, ...]:
        field = fields[name]
        return name in follows, not field.stored_codec.file_format, len(field.shape) > 3, field.type_name != "uint8"

    image = min(drawable, key=unlike_a_photo) if chosen is None else chosen
    check_choice(image, drawable, "The field to draw")
    followers = [name for name, link in follows.items() if link.image == image]
    labels = [name for name in fields if name in table.classes and len(fields[name].shape) <= 1]
    scalars = [name for name, field in fields.items() if not field.shape and field.type_name != "bytes"]
    return _Roles(
        image,
        [name for name in followers if name in drawable and channels_of(fields[name].shape) == 1],
        {name: boxes[name] for name in followers if name in boxes},
        list(dict.fromkeys([*labels, *scalars]))[:_MAX_CAPTIONS],
        [name for name in followers if follows[name].instances],
        [name for name in followers if follows[name].keypoints],
    )


def _tile(number: int, row: Mapping[str, Any], roles: _Roles, table: Table, side: int) -> Image.Image:
    words = {name: _words(row[name], table.classes.get(name, {})) for name in roles.captions}
    picture = tiles.Thumbnail(row[roles.image], side)
    for name in roles.masks:
        if row[name] is not None:
            picture.draw_mask(row[name])
    for name in roles.instances:
        if row[name] is not None:
            picture.draw_instances(row[name])
    for name, box_format in roles.boxes.items():
        if row[name] is not None:
            boxes = row[name].reshape(-1, 4)
            lists = (words[each] for each in roles.captions if np.shape(row[each]) == (len(boxes),))
            picture.draw_boxes(boxes, box_format, next(lists, [""] * len(boxes)))
    for name in roles.keypoints:
        if row[name] is not None:
            picture.draw_keypoints(row[name])
    return picture.captioned([f"row {number:,}", *(f"{name}: {', '.join(words[name])}" for name in words)])


def _words(value: Any, classes: Mapping[int, str]) -> list[str]:
    if value is None:
        return ["null"]
    items = np.ravel(value) if isinstance(value, np.ndarray) else [value]
    return [classes.get(item) or (f"{item:g}" if isinstance(item, np.floating) else str(item)) for item in items]
