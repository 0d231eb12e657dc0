"""The step that decodes image columns at the reader's `image_size`, and moves the fields that follow them."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.dataset.digests import splitmix
from unischema.dataset.metadata.manifest import Follows
from unischema.errors import DataError, UsageError
from unischema.native.loading import kernels
from unischema.options import check_keys
from unischema.read.decode import followers, pictures
from unischema.read.decode.cells import Rows, SideIndexOf
from unischema.read.decode.image_size import Method, RandomResizedCrop, Resize, as_method, as_size, placements
from unischema.read.decode.layout import OutputLayout
from unischema.read.decode.step import Step, StepInput
from unischema.schema import Unischema, UnischemaField
from unischema.schema.dtypes import NUMBERS
from unischema.schema.images.geometry import Placements, Size
from unischema.schema.ragged import Batch
from unischema.schema.values import cast_scalar


@dataclass(frozen=True)
class _Group:
    """An image field and the wanted fields that move with it, which include itself if it is wanted."""

    image: UnischemaField
    method: Method
    size: Size
    pictures: tuple[UnischemaField, ...]
    objects: followers.Objects
    pad_values: Mapping[str, Any]
    """By mask, where it isn't zero."""
    view: int | None
    """Its number, if the image has several views."""

    def named(self, name: str) -> str:
        return name if self.view is None else f"{name}_{self.view}"

    @property
    def needs_image(self) -> bool:
        """Whether the image must be read. Boxes need its size, whereas a mask has that size itself."""
        return bool(self.objects.links) or self.image in self.pictures


class Resizer(Step):
    def __init__(self, given: StepInput) -> None:
        image_size, names = given.options.image_size, given.undecoded
        schema, follows = given.table.schema, given.table.follows
        self._groups = []
        for image, view, method in _methods(image_size, schema, follows):
            own = {schema.fields[name]: link for name, link in follows.items() if link.image == image}
            masks = {field: link for field, link in own.items() if link.is_mask}
            if isinstance(method, Resize) and method.pad_value and not any(each.is_mask for each in follows.values()):
                raise UsageError(f"pad_value is for masks, but none follows {image!r}. Leave it out.")
            scaled = tuple(f for name, f in schema.fields.items() if name in names and (name == image or f in masks))
            size = as_size(method.size)
            objects = followers.Objects.of(image, method, size, schema, follows, names)
            if scaled or objects.links:
                self._groups.append(
                    _Group(schema.fields[image], method, size, scaled, objects, _pad_values(method, masks), view)
                )
        resizes_video = any(
            name in given.schema.fields and field.stored_codec.file_format == "video"
            for name, field in schema.fields.items()
            if not isinstance(image_size, Mapping) or name in image_size
        )
        if not (self._groups or resizes_video) and isinstance(image_size, Mapping):
            raise UsageError(f"image_size names {list(image_size)}, but none of these fields is being read.")
        if not (self._groups or resizes_video):
            raise UsageError(
                "image_size is set, but none of the fields being read is a PNG or JPEG image. "
                "To resize a field of arrays, name it, as in image_size={'image': (32, 32)}."
            )
        self._resized: dict[str, UnischemaField] = {}
        outputs: dict[str, list[UnischemaField]] = {}
        for group in self._groups:
            resized = {
                f.name: f._replace(shape=(*group.size, *f.shape[2:])) for f in group.pictures
            } | group.objects.fields
            for name, field in resized.items():
                self._resized[group.named(name)] = field._replace(name=group.named(name))
                outputs.setdefault(name, []).append(self._resized[group.named(name)])
        self.decodes = set(outputs)
        self.made_from = {each.name: name for name, views in outputs.items() for each in views if each.name != name}
        if taken := self.made_from.keys() & given.schema.fields.keys():
            raise UsageError(f"A view would be called {min(taken)!r}, like a field. Leave that out of schema_fields.")
        fields = [each for name, field in given.schema.fields.items() for each in outputs.get(name, [field])]
        self.layout = OutputLayout(Unischema(given.schema.name, fields))
        needed = [name for g in self._groups if g.needs_image for name in (g.image.name, *g.objects.columns)]
        cropped = [field.name for g in self._groups for field in g.pictures if _crops(g) and _smooth(g, field)]
        indexed = [SideIndexOf(name) for name in cropped if name in given.table.side_indexed and kernels()]
        self.encoded = [*outputs, *needed, *indexed]
        self.is_random = any(group.method.is_random for group in self._groups)

    def __call__(self, rows: Rows, seeds: NDArray[np.uint64], batch_size: int | None) -> dict[str, Batch]:
        batches: dict[str, NDArray[Any]] = {}
        opened = functools.cache(lambda field: pictures.opened(field, rows))
        for group in self._groups:
            sources = _Sources(group, splitmix(seeds, np.full(len(seeds), group.view)) if group.view else seeds)
            for field in dict.fromkeys((group.image, *group.pictures) if group.needs_image else group.pictures):
                try:
                    images, name = opened(field), group.named(field.name)
                    places = sources.placements_of(images.sizes)
                    if name in self._resized:
                        batches[name] = images.placed(self._resized[name], places, _smooth(group, field))
                    if field.name in group.pad_values:
                        followers.pad_masks(batches[name], list(places), group.pad_values[field.name])
                except DataError as error:
                    raise error.at(field=field.name) from None
            if group.objects.links:
                moved = group.objects.decode(rows.encoded, list(sources.placements()))
                batches |= {group.named(name): batch for name, batch in moved.items()}
        return dict(batches)


def _methods(
    image_size: Any, schema: Unischema, follows: Mapping[str, Follows]
) -> list[tuple[str, int | None, Method]]:
    """Each image field with a method, or with a numbered method for each of its views."""
    if not isinstance(image_size, Mapping):
        leaders, with_boxes = (
            {link.image for link in follows.values() if link.box or every} for every in (True, False)
        )
        return [
            (
                name,
                view,
                method if name in with_boxes or not with_boxes else replace(method, min_visible=None, per_object=None),
            )
            for view, method in _views(image_size)
            for name, field in schema.fields.items()
            if name in leaders or (field.stored_codec.image_format and name not in follows)
        ]
    check_keys(image_size, schema.fields, "image_size")
    names = [name for name in image_size if schema.fields[name].stored_codec.file_format != "video"]
    for name in names:
        field = schema.fields[name]
        if name in follows:
            raise UsageError(f"image_size: {name!r} moves with {follows[name].image!r}. Name that field instead.")
        if (
            len(field.shape) not in (2, 3)
            or field.type_name not in NUMBERS
            or field.stored_codec.file_format == "audio"
        ):
            raise UsageError(f"image_size: {name!r} isn't an image: it is {field.type_name} of shape {field.shape}.")
    return [(name, view, method) for name in names for view, method in _views(image_size[name])]


def _views(given: Any) -> list[tuple[int | None, Method]]:
    """A list of numbers is one size. Any other list has an item for each view."""
    if isinstance(given, list | tuple) and any(isinstance(each, Method | list | tuple) for each in given):
        return [(number, as_method(each)) for number, each in enumerate(given)]
    return [(None, as_method(given))]


def _crops(group: _Group) -> bool:
    return isinstance(group.method, RandomResizedCrop) or group.method.fit == "crop"


def _pad_values(method: Method, masks: Mapping[UnischemaField, Follows]) -> dict[str, Any]:
    given = method.pad_value if isinstance(method, Resize) else None
    values: dict[str, Any] = {}
    for field, link in masks.items():
        value = link.pad_value if given is None or field.stored_codec.is_lossy else given
        try:
            values |= {field.name: cast_scalar(value, field.type_name)} if value else {}
        except DataError as error:
            raise UsageError(f"pad_value for the mask {field.name!r} can't be {value!r}: {error.reason}") from None
    return values


def _smooth(group: _Group, field: UnischemaField) -> bool:
    return group.method.smooth and (field == group.image or field.stored_codec.is_lossy)


class _Sources:
    """Each row's stored image size, taken from the first field of the group that isn't null in that row."""

    def __init__(self, group: _Group, seeds: NDArray[np.uint64]) -> None:
        self._group, self._seeds = group, seeds
        self._sizes: list[Size | None] = []

    def placements_of(self, sizes: list[Size | None]) -> Placements:
        """The placements for one field of the group. `sizes` has None where that field is null."""
        if empty := next((size for size in set(sizes) if size and 0 in size), None):
            raise DataError(f"an array of {empty[0]}x{empty[1]} has no pixels to resize. Read it without image_size.")
        self._sizes = list(map(self._agreed, self._sizes, sizes)) if self._sizes else sizes
        return placements(self._group.method, self._group.size, sizes, self._seeds)

    def placements(self) -> Placements:
        return placements(self._group.method, self._group.size, self._sizes, self._seeds)

    def _agreed(self, known: Size | None, size: Size | None) -> Size | None:
        if known and size and known != size:
            raise DataError(
                f"it is {size[0]}x{size[1]}, but {self._group.image.name!r}, which it follows, is "
                f"{known[0]}x{known[1]}. Read it without image_size."
            )
        return known or size
