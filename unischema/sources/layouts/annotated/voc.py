"""Pascal VOC's format: an XML file of objects for each image, lists of ids for splits, and masks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from unischema.dataset.metadata.classes import ClassMap
from unischema.errors import DataError
from unischema.schema.images.masks import MaskColors
from unischema.sources import files
from unischema.sources.inputs import Input, Listing
from unischema.sources.labelling.annotating import Inputs
from unischema.sources.labelling.matcher import extension_of, without_extension
from unischema.sources.labelling.pipeline import FileContext
from unischema.sources.labelling.root import Root
from unischema.sources.layouts.base import ImageLayout, beside_misplaced, check_mask_ids, listed_images, path_option
from unischema.sources.layouts.frames import declared_size, finite_numbers, rotated_bounds
from unischema.text import decode
from unischema.text.decoding import composed

_MULTIBYTE = re.compile(rb"""\s*<\?xml[^>]*encoding=["'](gbk|gb2312|gb18030|big5|shift.jis|euc.jp|euc.kr)["']""", re.I)
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_READ = {"size", "object", "object/name", "object/bndbox", "object/difficult", "object/attributes", "object/rotation"}


class Annotation(NamedTuple):
    size: tuple[int, int] | None
    labels: list[str]
    corners: list[tuple[float, float, float, float]]
    difficult: list[bool]
    unread: set[str]
    """The tags that no entry gives, such as `object/pose`."""


@dataclass(frozen=True)
class VocSource(ImageLayout):
    """Images with Pascal VOC's XML files, masks or both.

    Args:
        url: The dataset's folder or archive, such as `VOCdevkit/VOC2012`. The other paths start there.
        splits: Their names; or, for each, its own `images`, `annotations`, `masks` and `listed`.
        images: The folder of images.
        annotations: The folder of XML files, or None for none.
        masks: The folder of masks, such as `SegmentationClass`. An image may lack one.
        listed: A file of the split's ids, such as `ImageSets/Main/{split}.txt`. By default, all images.
        check_sizes: Reject an image whose size isn't the one that its XML file declares.
        mask_colors: As for every `Source`, but "voc" by default.
        within: A folder: only the images below it are taken. It divides a file that describes several splits.

    Raises:
        UsageError: An option is invalid.

    Example:
        >>> from unischema.sources import VocSource
        >>> voc = VocSource("VOCdevkit/VOC2012", listed="ImageSets/Main/{split}.txt", splits=["train", "val"])
    """

    type_name: ClassVar[str] = "voc"
    followers = ("boxes", "mask", "labels", "difficult")
    class_entries = ("labels",)

    images: str = path_option("JPEGImages")
    annotations: str | None = path_option("Annotations")
    masks: str | None = path_option()
    listed: str | None = path_option()
    check_sizes: bool = field(default=True, kw_only=True)
    mask_colors: MaskColors | None = field(default="voc", kw_only=True)

    def list_split(self, root: Root, name: str | None) -> Listing:
        images, inputs = root.tree(self.images, "images"), Inputs(root, name)
        annotations = root.tree(self.annotations, "annotations", {"xml"}) if self.annotations else None
        masks = root.tree(self.masks, "masks") if self.masks else None
        for path, file in annotations.files.items() if annotations and not self.listed else ():
            if not images.matcher.with_stem(without_extension(path)):
                inputs.reject(file.url, f"{images} has no image of this name. Add it, or remove this file.")
        for image in listed_images(self.listed, images, inputs):
            stem = without_extension(images.matcher.paths[image.url])
            try:
                xml, mask = (tree.with_stem(stem) if tree else None for tree in (annotations, masks))
                if annotations and not xml:
                    raise DataError(
                        f"it has no XML file in {annotations}. Add one, or leave the image out of `listed`."
                    )
            except DataError as error:
                inputs.reject(image.url, error.reason)
            else:
                inputs.add([image, xml, mask], images.url)
        annotated = [each.files[1] for each in inputs.all if each.files and annotations and not self.classes]

        def labels_and_unread_keys(content: bytes) -> list[tuple[str, bool]]:
            annotation = parse_annotation(content, self.encoding)
            return [*((label, True) for label in annotation.labels), *((key, False) for key in annotation.unread)]

        found = root.labels_in(annotated, labels_and_unread_keys)
        names = {name for name, is_label in found if is_label}
        inputs.unread |= {name for name, is_label in found if not is_label}
        listing = Listing(inputs.all, name, class_names={"labels": names} if names else {}, unread=inputs.unread)
        return beside_misplaced(listing, masks, images) if masks else listing

    def annotations_of(self, each: Input, contents: list[bytes], context: FileContext) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for file, content in zip(each.files[1:], contents[1:], strict=True):
            if extension_of(files.shown(file.url)) == "xml":
                size, labels, corners, difficult, _ = parse_annotation(content, self.encoding)
                matters = bool(corners) and context.wants("boxes")
                frame = self.frame("boxes", contents[0], size, self.check_sizes, matters)
                entries |= dict(zip(("height", "width"), size or (), strict=False))
                entries |= {"boxes": frame.boxes(corners), "labels": labels, "difficult": difficult}
            elif context.wants("mask"):
                self.check_mask_orientation(contents[0], content)
                entries["mask"] = content
        if "mask" in entries and (classes := context.classes.get("labels")) and not (classes.numeric or self.transform):
            self._check_mask(self.mask_ids(entries["mask"]), entries.get("labels", ()), classes)
        return entries

    def _check_mask(self, ids: set[int], labels: Sequence[str], classes: ClassMap) -> None:
        """A mask holds each object's label plus 1, which is true only if the classes are in the masks' order."""
        check_mask_ids(ids, range(len(classes.names) + 1))
        of_objects = {class_id + 1 for label in labels if (class_id := classes.id_of(label)) is not None}
        if of_objects and (shown := ids - {0, 255}) and shown.isdisjoint(of_objects):
            raise DataError(
                f"its mask holds the id {min(shown)}, which stands for {classes.names[min(shown) - 1]!r}, but its XML "
                f"file has {labels[0]!r}. List the `classes` in the order of the masks' ids, without the background."
            )


def parse_annotation(content: bytes, encoding: str | None = None) -> Annotation:
    from defusedxml import ElementTree

    # The parser itself reads no declared encoding of several bytes a letter, such as GBK.
    if not encoding and (declared_encoding := _MULTIBYTE.match(content)):
        encoding = declared_encoding[1].decode()
    try:
        top = ElementTree.fromstring(decode(content, encoding=encoding) if encoding else content.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DataError(f"its XML file can't be read ({error}). Correct it, or set `encoding`.") from None
    if top.tag != "annotation":
        raise DataError(f"its XML file holds <{top.tag}>, and not VOC's <annotation>. Check `annotations`.")
    declared = [(top.findtext(f"size/{side}") or "").strip() for side in ("height", "width")]
    tags = {each.tag for each in top} | {f"object/{each.tag}" for each in top.iterfind("object/*")}
    tags |= {f"object/{each.text}" for each in top.iterfind("object/attributes/attribute/name")}
    found = Annotation(
        declared_size(declared, "its <size>") if all(map(str.isdecimal, declared)) else None, [], [], [], tags - _READ
    )
    for each in top.iterfind("object"):  # not their parts, such as a person's hands
        name = composed((each.findtext("name") or "").strip())
        if not name:
            raise DataError("an <object> of its XML file has no <name>. Add one.")
        given = [each.findtext(f"bndbox/{corner}") for corner in _CORNERS]
        left, top_edge, right, bottom = finite_numbers(given, 4, f"the <bndbox> of the {name!r}")
        if right < left or bottom < top_edge:
            raise DataError(f"the <bndbox> of the {name!r} ends before it starts. Correct it.")
        found.labels.append(name)
        # VOC numbers the first and last pixels from 1. Edges count from 0, so only the first moves.
        rotation = each.findtext("attributes/attribute[name='rotation']/value") or each.findtext("rotation")
        found.corners.append(rotated_bounds((max(left - 1, 0), max(top_edge - 1, 0), right, bottom), rotation))
        found.difficult.append((each.findtext("difficult") or "").strip().lower() in ("1", "true"))
    return found
