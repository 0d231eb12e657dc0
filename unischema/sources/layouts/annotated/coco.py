"""COCO's format: a folder of images, and JSON files of their objects, keypoints or captions."""

import functools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from unischema.dataset.metadata.classes import ClassMap
from unischema.errors import DataError, UsageError, short_repr
from unischema.sources import files
from unischema.sources.inputs import Input, Listing
from unischema.sources.labelling.annotating import Inputs, Origin
from unischema.sources.labelling.pipeline import FileContext
from unischema.sources.labelling.root import Root
from unischema.sources.layouts.annotated import coco_masks
from unischema.sources.layouts.annotated.coco_file import CocoFile, read_coco
from unischema.sources.layouts.base import ImageLayout, path_option
from unischema.sources.layouts.frames import Frame, declared_size, finite_numbers, rotated_bounds


@dataclass(frozen=True)
class CocoHeader:
    """What an annotations file says of all its images."""

    categories: Mapping[str, str]
    keypoints: list[str]

    @property
    def mirrored_keypoints(self) -> list[int] | None:
        """For each keypoint, the place of its other side's, as their names tell."""
        other_side = {"left": "right", "right": "left"}
        names = [str(name).lower() for name in self.keypoints]
        mirrored = [re.sub("left|right", lambda side: other_side[side[0]], name) for name in names]
        are_pairs = mirrored != names and sorted(mirrored) == sorted(set(names))
        return list(map(names.index, mirrored)) if are_pairs else None


@dataclass(frozen=True)
class CocoSource(ImageLayout):
    """The images that a COCO annotations file lists, each with its objects. One with no objects is a row too.

    Args:
        url: The dataset's folder or archive. The other paths start there.
        splits: Their names; or, for each, its own `images`, `annotations` and `captions`.
        images: The folder or archive of images.
        annotations: The JSON file of instances, keypoints or captions.
        captions: A second JSON file, with the captions of the same images.
        masks: Make the entries `masks` and `mask` from polygons and run lengths.
        check_sizes: Reject an image whose size isn't the one that the file declares.
        within: A folder: only the images below it are taken. It divides a file that describes several splits.

    Raises:
        UsageError: An option is invalid.

    Example:
        >>> from unischema.sources import CocoSource
        >>> coco = CocoSource("coco", images="val2017.zip", annotations="annotations/instances_val2017.json")
    """

    type_name: ClassVar[str] = "coco"
    followers = ("boxes", "keypoints", "masks", "mask", "labels", "category_ids", "is_crowd", "areas")
    class_entries = ("labels",)

    images: str = path_option(".")
    annotations: str | None = path_option()
    captions: str | None = path_option()
    masks: bool = field(default=False, kw_only=True)
    check_sizes: bool = field(default=True, kw_only=True)

    def list_split(self, root: Root, name: str | None) -> Listing:
        if self.annotations is None:
            raise UsageError("A coco source needs `annotations`, the path of its JSON file. Add it.")
        if self.masks:
            coco_masks.library()
        coco = read_coco(root, root.file(self.annotations, "annotations"), self.masks)
        captions = read_coco(root, root.file(self.captions, "captions"), False) if self.captions else None
        images, inputs = (
            root.tree(self.images, "images"),
            Inputs(root, name, CocoHeader(coco.categories, coco.keypoints)),
        )
        for image in coco.images:
            own = [text for each in (coco, captions) if each for text in _take(each, image.id)]
            if file := inputs.locate(images, image.file_name, coco.name):
                objects = "null" if coco.annotations is None else f"[{','.join(own)}]"
                inputs.add([file], images.url, f"[{files.pack([image.id, *image.size])},{objects}]")
                if (
                    str(image.id) in coco.with_empty_boxes and self.check_boxes and root.takes("boxes")
                ):  # so that `init` counts them all
                    inputs.reject_added("one of its boxes has no positive width and height. Correct or remove it.")
        for each in filter(None, (coco, captions)):
            for image_id in each.annotations or ():
                reason = f"it has annotations for this id, but {coco.name} lists no such image. Add it, or remove them."
                inputs.reject(f"{each.name} (image {image_id})", reason)
        declared = {"labels": ClassMap(False, tuple(coco.categories.values()))} if coco.categories else {}
        return Listing(inputs.all, name, class_maps=declared, unread=coco.unread)

    def annotations_of(self, each: Input, contents: list[bytes], context: FileContext) -> dict[str, Any]:
        (image_id, *size), annotations = json.loads(each.state)
        if annotations is None:
            return {"image_id": image_id}
        declared = each.detail_as(Origin).declared
        assert isinstance(declared, CocoHeader)
        objects = [one for one in annotations if "caption" not in one or any(one.get("bbox") or ())]
        drawn_on = declared_size(size)

        def frame(entry: str) -> Frame:
            return self.frame(entry, contents[0], drawn_on, self.check_sizes, bool(objects) and context.wants(entry))

        corners = [_corners(one) for one in objects]
        entries: dict[str, Any] = {
            "image_id": image_id,
            **dict(zip(("height", "width"), drawn_on or (), strict=False)),
            "captions": [one["caption"] for one in annotations if "caption" in one],
            "boxes": frame("boxes").boxes(corners),
            "labels": [self.label_for(_name(one, declared), one["category_id"]) for one in objects],
            "category_ids": [one["category_id"] for one in objects],
            "is_crowd": [one.get("iscrowd") not in (None, 0, "0") for one in objects],
            "areas": [
                one.get("area", (x2 - x) * (y2 - y)) for one, (x, y, x2, y2) in zip(objects, corners, strict=True)
            ],
        }
        if count := len(declared.keypoints):
            if len(objects) * count * 3 * np.float64().nbytes > self.max_member_bytes:
                raise DataError(
                    f"its keypoints take over {self.max_member_bytes:,} bytes. To allow that, raise max_member_bytes."
                )
            points = np.array([_keypoints(one, count) for one in objects]).reshape(-1, count, 3)
            entries["keypoints"] = frame("keypoints").keypoints(points)
        if self.masks:
            shapes = [one.get("segmentation") for one in objects]
            drawn = functools.cache(lambda size: coco_masks.instance_masks(shapes, size, self.max_member_bytes))
            if context.wants("masks"):
                entries["masks"] = frame("masks").masks(drawn(frame("masks").size))
            if context.wants("mask") and (classes := context.classes.get("labels")):
                ids = [self._class_id(name, classes) for name in entries["labels"]]
                masks = frame("mask").masks(drawn(frame("mask").size))
                entries["mask"] = coco_masks.class_mask(masks, ids, entries["is_crowd"], len(classes.names))
        return entries

    def _class_id(self, label: str, classes: ClassMap) -> int:
        renamed = (
            {str(key): str(name) for key, name in self.classes.items()} if isinstance(self.classes, Mapping) else {}
        )
        if (found := classes.id_of(renamed.get(label, label))) is None:
            raise DataError(f"there is no class {label!r}. Add it to `classes`.")
        return found


def _take(coco: CocoFile, image_id: int | str) -> list[str]:
    """Remove and return an image's annotations. Those that are left at the end belong to no image."""
    return coco.annotations.pop(str(image_id), []) if coco.annotations else []


def _corners(annotation: dict[str, Any]) -> tuple[float, float, float, float]:
    x, y, width, height = finite_numbers(annotation.get("bbox"), 4, "an object's `bbox`")
    if width < 0 or height < 0:
        raise DataError(f"the `bbox` {annotation['bbox']} has a negative width or height. Correct it.")
    return rotated_bounds((x, y, x + width, y + height), annotation.get("rotation"))


def _name(annotation: dict[str, Any], declared: CocoHeader) -> str:
    given = annotation.get("category_id")
    if str(given) not in declared.categories:
        raise DataError(f"an object has the `category_id` {short_repr(given)}, which `categories` lacks. Add it there.")
    return declared.categories[str(given)]


def _keypoints(annotation: dict[str, Any], count: int) -> list[float]:
    """A category with fewer keypoints, or none, has unlabelled ones for the rest."""
    given = annotation.get("keypoints") or []
    numbers = finite_numbers(given, min(len(given) // 3, count) * 3 if isinstance(given, list) else 0, "`keypoints`")
    return numbers + [0.0] * (3 * count - len(numbers))
