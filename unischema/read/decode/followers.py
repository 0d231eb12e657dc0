"""The fields that hold an image's objects: they move as its pixels did, and lose the objects that a crop cut off."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.dataset.metadata.manifest import Follows
from unischema.errors import DataError, UsageError
from unischema.options import check_keys
from unischema.read.decode import batches
from unischema.read.decode.cells import Cells, Column, as_array
from unischema.read.decode.image_size import RandomResizedCrop, Resize
from unischema.schema import Unischema, UnischemaField, columns
from unischema.schema.images import geometry, objects
from unischema.schema.images.geometry import Placement, Size
from unischema.schema.values import cast_array

Places = Sequence[Placement | None]


@dataclass(frozen=True)
class Objects:
    """The requested fields that follow one image and hold boxes, keypoints, instance masks or values per object."""

    links: Mapping[UnischemaField, Follows]
    size: Size
    deciding_boxes: tuple[UnischemaField, str] | None = None
    """The field and format of the boxes that tell which objects to drop, if any are to be."""
    min_visible: float = 0

    @classmethod
    def of(
        cls,
        image: str,
        method: Resize | RandomResizedCrop,
        size: Size,
        schema: Unischema,
        follows: Mapping[str, Follows],
        wanted: Collection[str],
    ) -> "Objects":
        own = {name: link for name, link in follows.items() if link.image == image and not link.is_mask}
        for name, link in own.items():
            if link.box == geometry.UNKNOWN_BOXES and (name in wanted or method.min_visible is not None):
                raise UsageError(
                    f"The boxes {name!r} can't follow their image, because the job that wrote them left their format "
                    "unknown. Write the dataset again with their `box` set, or leave them out of schema_fields."
                )
        if method.min_visible is None:
            moving = {name: link for name, link in own.items() if name in wanted and not link.per_object}
            return cls({schema.fields[name]: link for name, link in moving.items()}, size)
        boxes = next(((schema.fields[name], link.box) for name, link in own.items() if link.box), None)
        if boxes is None:
            raise UsageError(f"min_visible drops boxes, but none follow {image!r}. Leave it out.")
        if method.per_object is None and not any(link.per_object for link in own.values()):
            _refuse_unlinked_lists(schema, follows, wanted)
        check_keys(method.per_object or (), schema.fields, "per_object")
        own = dict.fromkeys(method.per_object or (), Follows(image, per_object=True)) | own
        links = {schema.fields[name]: link for name, link in own.items() if name in wanted}
        for field in (boxes[0], *links):
            if field.shape[:1] != (None,):
                raise UsageError(
                    f"min_visible drops objects, so the first size of {field.name!r} must vary, but its shape is "
                    f"{field.shape}. Leave out min_visible, or that field."
                )
        return cls(links, size, boxes if links else None, method.min_visible)

    @property
    def fields(self) -> dict[str, UnischemaField]:
        """The fields with the shapes that they have once decoded."""
        return {
            field.name: field._replace(shape=(field.shape[0], *self.size)) if link.instances else field
            for field, link in self.links.items()
        }

    @property
    def columns(self) -> list[str]:
        return [*self.fields, *(field.name for field, _ in filter(None, [self.deciding_boxes]))]

    def decode(self, stored: Mapping[Column, Cells], places: Places) -> dict[str, NDArray[Any]]:
        kept = self._kept(stored, places)
        outputs, decoded = self.fields, {}
        for field, link in self.links.items():
            try:
                decoded[field.name] = _decode(field, outputs[field.name], link, stored[field.name], places, kept)
            except DataError as error:
                raise error.at(field=field.name) from None
        return decoded

    def _kept(self, stored: Mapping[Column, Cells], places: Places) -> list[NDArray[np.bool_] | None]:
        """For each row, which of its objects stay; None for all."""
        if self.deciding_boxes is None:
            return [None] * len(places)
        field, box_format = self.deciding_boxes
        rows = batches.as_rows(field.decode_column(as_array(stored[field.name])))
        shares = [
            None if boxes is None or place is None else objects.visible_shares(boxes, box_format, place)
            for boxes, place in zip(rows, places, strict=True)
        ]
        return [None if each is None else (each > 0) & (each >= self.min_visible) for each in shares]


def _refuse_unlinked_lists(schema: Unischema, follows: Mapping[str, Follows], wanted: Collection[str]) -> None:
    lists = [
        name
        for name, field in schema.fields.items()
        if name in wanted and name not in follows and field.shape[:1] == (None,) and None not in field.shape[1:]
    ]
    if lists:
        raise UsageError(
            f"min_visible drops boxes, but the dataset doesn't say whether {lists} hold a value for each box. "
            f"Name those that do, as in per_object={lists[:1]}, or pass per_object=[]."
        )


def _decode(
    field: UnischemaField,
    output: UnischemaField,
    link: Follows,
    cells: Cells,
    places: Places,
    kept: Sequence[NDArray[np.bool_] | None],
) -> NDArray[Any]:
    column = as_array(cells)
    values, nulls = np.ma.getdata(field.decode_column(column)), columns.null_mask(column)
    batch = batches.empty_batch(output, len(places)) if link.instances else values
    for row, (place, keep) in enumerate(zip(places, kept, strict=True)):
        if nulls[row]:
            continue
        value = values[row]
        if keep is not None:
            if len(value) != len(keep):
                raise DataError(f"it has {len(value)} values for {len(keep)} boxes. Read it without min_visible.")
            value = value[keep]
        if place is None and link.instances:
            raise DataError("its image is null, so it can't be resized. Leave such rows out with `filters`.")
        batch[row] = value if place is None else _moved(value, field, link, place)
    return columns.masked(batch, nulls) if field.nullable else batch


def _moved(value: NDArray[Any], field: UnischemaField, link: Follows, place: Placement) -> NDArray[Any]:
    if link.box:
        return cast_array(geometry.moved_boxes(value, link.box, place), field.type_name)
    if link.keypoints:
        return cast_array(objects.moved_keypoints(value, place, link.mirrored), field.type_name)
    if link.instances and len(value) and value.shape[1:] != place.source:
        raise DataError(
            f"its masks are {value.shape[1:]}, but their image is {place.source}. Read it without image_size."
        )
    return objects.moved_masks(value, place) if link.instances else value


def pad_masks(batch: NDArray[Any], places: Places, value: Any) -> None:
    for mask, place in zip(np.ma.getdata(batch), places, strict=True):
        if place is not None:
            objects.fill_margins(mask, place, value)
