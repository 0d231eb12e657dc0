"""What the layouts share: a root, splits with paths of their own, and an input for each image."""

import dataclasses
import functools
import os
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from unischema.dataset.metadata.classes import ClassMap
from unischema.dataset.metadata.manifest import Follows
from unischema.errors import DataError, UsageError
from unischema.mapping.entry_names import named_entries
from unischema.options import check_keys
from unischema.schema.images import header, masks
from unischema.schema.images.geometry import Size
from unischema.sources.inputs import Input, Listing
from unischema.sources.labelling.annotating import Inputs, path_of
from unischema.sources.labelling.label_table import LabelTable
from unischema.sources.labelling.matcher import Tree
from unischema.sources.labelling.pipeline import FileContext, FileSource, RootedSource, image_entries
from unischema.sources.labelling.root import Root
from unischema.sources.labelling.table_options import TableOptions, distinct_names
from unischema.sources.labelling.unread_labels import unread_labels, with_unread_labels
from unischema.sources.layouts.frames import Frame
from unischema.sources.splits import check_split_names
from unischema.storage import FileInfo, Storage
from unischema.text.decoding import composed

FOLLOWS = {
    "boxes": Follows("image", "xyxy"),
    "keypoints": Follows("image", keypoints="xyv"),
    "outlines": Follows("image", keypoints="xy"),
    "masks": Follows("image", instances=True),
    "mask": Follows("image"),
    **dict.fromkeys(("labels", "category_ids", "is_crowd", "areas", "difficult"), Follows("image", per_object=True)),
}
"""By entry: how the annotations of every layout move with their image."""


def path_option(default: str | None = None) -> Any:
    """A path below `url`, which `splits` may give for each split."""
    return field(default=default, kw_only=True, metadata={"is_path": True})


def class_map(names: Sequence[object], ids: Sequence[object] | None = None, source: str | None = None) -> ClassMap:
    """The classes in their declared order. A name that recurs, as ImageNet's `crane` does, gains its id."""
    distinct: dict[str, None] = {}
    for class_id, given in zip(ids or range(len(names)), names, strict=True):
        if given is None:
            raise DataError(f"the class with the id {class_id} has no name. Give it one.", source=source)
        name = composed(str(given).strip())
        distinct[name if name and name not in distinct else f"{name} ({class_id})".strip()] = None
    return ClassMap(False, tuple(distinct))


def class_name(classes: ClassMap, class_id: int) -> str:
    if not 0 <= class_id < len(classes.names):
        raise DataError(
            f"there is no class {class_id}: the dataset declares the ids 0 to {len(classes.names) - 1}. "
            "Correct the label, or declare the class."
        )
    return classes.names[class_id]


@dataclass(frozen=True)
class PublishedSource(RootedSource):
    """A published dataset. A path may hold `{split}`, and `splits` may give each split paths of its own."""

    url: str | os.PathLike[str]

    def check_splits(self, splits: Collection[str]) -> None:
        check_split_names(distinct_names(splits, "splits"))
        for name, paths in splits.items() if isinstance(splits, Mapping) else ():
            check_keys(paths or (), self._paths(), f"splits.{name}")

    def _paths(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self) if "is_path" in each.metadata}

    def for_split(self, name: str | None) -> Self:
        """This source with one split's paths."""
        own = self.splits[name] if name and isinstance(self.splits, Mapping) else None
        paths = self._paths() | dict(own or {})
        for option, path in paths.items():
            if "{split}" in str(path) and name is None:
                raise UsageError(f"`{option}` holds {{split}}, but there are no `splits`. List them.")
            if isinstance(path, str | os.PathLike):
                paths[option] = os.fspath(path).replace("{split}", name or "")
            elif path is not None:
                paths[option] = [each.replace("{split}", name or "") for each in path]
        return self.with_options(**paths)

    def label_for(self, name: str, number: object) -> str:
        """A class's name; or its number, where `classes` goes by those, as `{1: person, 18: dog}` does."""
        return str(number) if str(number) in self._listed and name not in self._listed else name

    @functools.cached_property
    def _listed(self) -> set[str]:
        return set(map(str, self.classes)) if isinstance(self.classes, list | tuple | Mapping) else set()

    def list_splits(self, root: Root) -> list[Listing]:
        return _checked_distinct(super().list_splits(root))


@dataclass(frozen=True)
class ImageLayout(PublishedSource, FileSource):
    """A layout whose inputs are images, each followed by the files that belong to it."""

    followers: ClassVar[tuple[str, ...]] = ()
    """Those of its entries that move with the image."""

    within: str | None = path_option()

    def list_splits(self, root: Root) -> list[Listing]:
        """Only the first split reports what is bad in a file of annotations that several share."""
        listings = []
        reported: set[str] = set()
        for name, source in self.by_split():
            listing = source.list_split(root, name)
            if source.within is not None:
                start = f"{root.folder(source.within, 'within')}/"
                kept = [each for each in listing.inputs if not each.files or each.files[0].url.startswith(start)]
                listing = dataclasses.replace(listing, inputs=[each for each in kept if each.id not in reported])
            reported |= {each.id for each in listing.inputs if not each.files}
            listings.append(listing)
        return _checked_distinct(listings)

    def inherited(self, storage: Storage) -> tuple[Mapping[str, ClassMap], Mapping[str, Follows]]:
        return {}, {entry: FOLLOWS[entry] for entry in self.followers}

    def entries(self, each: Input, contents: list[bytes], context: FileContext) -> dict[str, Any]:
        return self.annotations_of(each, contents, context) | image_entries(composed(path_of(each)), contents[0])

    @abstractmethod
    def annotations_of(self, each: Input, contents: list[bytes], context: FileContext) -> dict[str, Any]:
        """An image's other entries, from its state and the contents of its files. A DataError rejects it."""

    def drawn_upright(self, entry: str) -> bool | None:
        """The `upright` of the field that takes an entry, or else that of the source."""
        return self._upright_entries.get(entry, None if self.upright == "unknown" else self.upright)

    @functools.cached_property
    def _upright_entries(self) -> dict[str, bool]:
        told = {name: rule for name, rule in self.fields.items() if isinstance(rule, Mapping) and "upright" in rule}
        return {entry: rule["upright"] for name, rule in told.items() for entry in named_entries({name: rule})}

    def frame(self, entry: str, image: bytes, declared: Size | None, check: bool, matters: bool) -> Frame:
        """The image as an entry's annotations were drawn on it. It is checked only if it `matters` for this row."""
        if not matters:
            return Frame.of(image, None, False, bool(self.drawn_upright(entry)))
        return Frame.of(image, declared, check, self.drawn_upright(entry))

    def check_mask_orientation(self, image: bytes, mask: bytes) -> None:
        """Raise a DataError if neither the job nor the sizes tell how a mask lies on a photo with an EXIF rotation."""
        if self.drawn_upright("mask") is None and (photo := header.probe(image)).orientation != 1:
            is_own_exif = header.format_of(mask) and header.probe(mask).orientation != 1
            if not is_own_exif:  # raises if both orientations have one size; else the field checks the mask's size
                Frame.of(image, (photo.height, photo.width), False, None)

    def mask_ids(self, mask: bytes) -> set[int]:
        """The ids that a mask holds. Empty for a file that its field will reject, or will store in colours."""
        try:
            head = header.probe(mask)
            if head.height * head.width <= self.max_image_pixels:
                return set(np.unique(masks.ids_of(header.load(mask, head), self.mask_colors)).tolist())
        except DataError:
            pass
        return set()


def check_mask_ids(found: set[int], known: range) -> None:
    """Check a mask's ids against the classes. 255 is always allowed, as it marks the pixels to ignore."""
    if strange := sorted(each for each in found if each not in known and each != 255):
        raise DataError(
            f"its mask holds the id {strange[0]}, but the classes give only the ids up to {known[-1]}. "
            "List all the classes in `classes`, in the order of the masks' ids."
        )


def listed_images(listed: str | None, images: Tree, inputs: Inputs) -> list[FileInfo]:
    """The images that the file `listed` names, each once; or all. One that isn't there becomes a reject."""
    if listed is None:
        return list(images.files.values())
    table = LabelTable(inputs.root, inputs.root.file(listed, "listed").url, TableOptions(), images.matcher)
    inputs.unread.update(name for name in table.columns.header if name != table.columns.file)
    found = (inputs.locate(images, row.file, f"line {row.line} of {table.name}") for row in table)
    return list(dict.fromkeys(filter(None, found)))


def beside_misplaced(listing: Listing, partners: Tree, images: Tree) -> Listing:
    """Reject an image with no annotation file if one of the `partners` has its name, in another folder or case."""
    spare = {file.url for file in partners.files.values()}
    bare = [
        each.files[0].url for each in listing.inputs if each.files and spare.isdisjoint(f.url for f in each.files[1:])
    ]
    spare.difference_update(file.url for each in listing.inputs for file in each.files)
    return with_unread_labels([listing], unread_labels(bare, images.matcher.paths, spare))[0] if bare else listing


def _checked_distinct(listings: list[Listing]) -> list[Listing]:
    """Splits that were given no paths of their own would be copies of each other."""
    seen: dict[tuple[str, ...], str | None] = {}
    for listing in listings:
        other = seen.setdefault(tuple(each.id for each in listing.inputs), listing.name)
        if other != listing.name and listing.inputs:
            raise UsageError(
                f"The splits {other!r} and {listing.name!r} have the same files. Put {{split}} in a path, or give "
                "each its own, as in `splits: {train: {images: a}, val: {images: b}}`."
            )
    return listings
