"""YOLO's format: a text file for each image, with a line of fractions for each object."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from unischema.dataset.metadata.classes import ClassMap
from unischema.errors import DataError, NotFoundError, UsageError
from unischema.options import check_choice
from unischema.sources import files
from unischema.sources.inputs import NO_JOB, Input, JobState, Listing
from unischema.sources.labelling.annotating import Inputs, Origin
from unischema.sources.labelling.image_files import IMAGE_EXTENSIONS, path_below
from unischema.sources.labelling.matcher import Tree, extension_of, without_extension
from unischema.sources.labelling.pipeline import FileContext
from unischema.sources.labelling.root import Root
from unischema.sources.labelling.unread_labels import unread_labels, with_unread_labels
from unischema.sources.layouts.annotated.yolo_config import (
    CONFIG_EXTENSIONS,
    Config,
    as_written,
    keypoint_shape,
    locate,
    read_config,
)
from unischema.sources.layouts.annotated.yolo_lines import outlines_of, parse_line, refuse_undeclared_keypoints
from unischema.sources.layouts.base import ImageLayout, class_map, class_name, path_option
from unischema.sources.layouts.frames import Frame
from unischema.storage import FileInfo, Storage, urls
from unischema.text import decode
from unischema.text.decoding import composed

_FILES_LOOKED_AT = 64


@dataclass(frozen=True)
class YoloConfig:
    classes: ClassMap | None
    config: Config

    @property
    def mirrored_keypoints(self) -> list[int] | None:
        return self.config.mirrored_keypoints


@dataclass(frozen=True)
class YoloSource(ImageLayout):
    """Images with YOLO's text files. An image that has none has no objects.

    Args:
        url: Ultralytics' `data.yaml`, Darknet's `obj.data`, or a folder or archive without either.
        splits: Their names; or, for each, its own `images` and `labels`. By default, those of the file at `url`.
        images: Folders of images, or text files that list them.
        labels: The folder of text files. By default the last `images` in an image's path becomes `labels`, or else
            the file lies beside the image.
        names: A file with a line for each class, where `url` has none.
        kpt_shape: The number of keypoints and of numbers for each, such as [17, 3], where `url` doesn't declare it.
        outlines: Lines of more than five numbers are outlines. Needed only where they could be keypoints as well.
        upright: As for every `Source`, but true by default, since YOLO's tools apply the EXIF rotation.
        within: A folder: only the images below it are taken. It divides a file that describes several splits.

    Raises:
        UsageError: An option is invalid.

    Example:
        >>> from unischema.sources import YoloSource
        >>> export = YoloSource("export.zip/data.yaml", splits=["train", "val"])
    """

    type_name: ClassVar[str] = "yolo"
    followers = ("boxes", "keypoints", "outlines", "labels")
    class_entries = ("labels",)

    images: str | Sequence[str] | None = path_option()
    labels: str | None = path_option()
    names: str | None = path_option()
    kpt_shape: Sequence[int] | None = field(default=None, kw_only=True)
    outlines: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kpt_shape is not None and (self.outlines or not keypoint_shape(self.kpt_shape)):
            raise UsageError("`kpt_shape` must be two numbers, such as [17, 3] or [4, 2], and excludes `outlines`.")

    @property
    def _has_config(self) -> bool:
        return extension_of(urls.basename(urls.normalize(self.url))) in CONFIG_EXTENSIONS

    def open_root(self, storage: Storage, job: JobState = NO_JOB) -> Root:
        url = urls.normalize(self.url)
        return Root(urls.parent(url) if self._has_config else url, storage, self, job)

    def config(self, root: Root) -> Config:
        config = read_config(root, root.storage.stat(urls.normalize(self.url))) if self._has_config else Config()
        return (
            replace(config, keypoint_shape=keypoint_shape(self.kpt_shape))
            if self.kpt_shape or self.outlines
            else config
        )

    def list_splits(self, root: Root) -> list[Listing]:
        if self.splits is None and self.images is None and (declared := self.config(root).splits):
            return self.with_options(splits=list(declared)).list_splits(root)
        listings = super().list_splits(root)
        if not (self.outlines or self.config(root).keypoint_shape):
            texts = [each.files[1] for listing in listings for each in listing.inputs if len(each.files) > 1]
            lines = root.labels_in(texts[:: len(texts) // _FILES_LOOKED_AT + 1], self._lines)
            refuse_undeclared_keypoints([line.split() for line in lines if line.strip()], urls.redact(root.url))
        return self._beside_unread_labels(listings, root)

    def _lines(self, content: bytes) -> list[str]:
        return decode(content, encoding=self.encoding).splitlines()

    def _beside_unread_labels(self, listings: list[Listing], root: Root) -> list[Listing]:
        """An image without a text file has no objects, unless its file has only been put in the wrong place."""
        inputs = [each for listing in listings for each in listing.inputs]
        if not (unlabelled := [each.files[0].url for each in inputs if len(each.files) == 1]):
            return listings
        around = [file.url for file in root.storage.walk(root.folder(".", "url"))]
        images = [*unlabelled, *(url for url in around if extension_of(url) in IMAGE_EXTENSIONS)]
        texts = (url for url in root.unread(around, inputs) if extension_of(url) == "txt")
        return with_unread_labels(listings, unread_labels(unlabelled, images, texts))

    def list_split(self, root: Root, name: str | None) -> Listing:
        config = self.config(root)
        names = [line for _, line in root.lines(root.file(self.names, "names").url)] if self.names else config.names
        classes = class_map(names) if names else None
        inputs = Inputs(root, name, YoloConfig(classes, config))
        images = dict(self._images(root, config, name, inputs))
        labels = self.labels and root.folder(self.labels, "labels")
        for image, folder in images.items():
            found = (_text_file(root, place) for place in _label_places(image, folder, labels))
            inputs.add([image, next(filter(None, found), None)], folder)
        if images and not any(len(each.files) > 1 for each in inputs.all):
            raise NotFoundError(
                f"No image of {f'the split {name!r}' if name else 'the source'} has a file of labels, such as "
                f"{files.shown(_label_places(image, folder, labels)[0])}. Set `labels`, or leave the split out."
            )
        settings = {"kpt_shape": str(config.keypoint_shape)} if config.keypoint_shape else {}
        listing = Listing(inputs.all, name, settings=settings, unread=config.unread)
        return (
            replace(listing, class_maps={"labels": classes})
            if classes
            else replace(listing, class_names={"labels": ()})
        )

    def _images(self, root: Root, config: Config, split: str | None, inputs: Inputs) -> Iterator[tuple[FileInfo, str]]:
        """Each image, with the folder that its path starts at."""
        if self.images is not None:
            places = root.find(self.images)
        elif not config.splits:
            raise UsageError("A yolo source needs a data.yaml or obj.data as its `url`, or else `images`.")
        else:
            check_choice(split, config.splits, "A name in `splits`")
            written = list(dict.fromkeys(config.splits[str(split)]))
            places = [locate(root, path, config.base) for path in written]
            if len(set(places)) < len(places):
                raise NotFoundError(
                    f"The split {split!r} has the paths {', '.join(written)}, but only {files.shown(places[0].url)} "
                    "was found for more than one of them. Correct the paths, or set `images`."
                )
        for place in places:
            if place.is_dir:
                yield from ((file, place.url) for file in root.tree(place.url, "images").files.values())
                continue
            yield from _listed_images(place, root, inputs)

    def annotations_of(self, each: Input, contents: list[bytes], context: FileContext) -> dict[str, Any]:
        declared = each.detail_as(Origin).declared
        assert isinstance(declared, YoloConfig)
        shape, lines, labels = declared.config.keypoint_shape, [], []
        for number, text in enumerate(self._lines(contents[1]) if len(contents) > 1 else (), 1):
            try:
                if text.strip():
                    lines.append(parse_line(text.split(), shape))
                    labels.append(self._label(lines[-1].class_id, declared.classes))
            except DataError as error:
                raise DataError(f"line {number} of {urls.basename(each.files[1].url)}: {error.reason}") from None

        def frame(entry: str) -> Frame:
            upright = self.drawn_upright(entry)
            return Frame.as_shown(contents[0]) if upright is None else Frame.of(contents[0], None, False, upright)

        drawn_on = frame("boxes")
        corners = np.reshape([line.corners for line in lines], (-1, 4)) * (drawn_on.size[::-1] * 2)
        entries = {"labels": labels, "boxes": drawn_on.boxes(corners)}
        if context.wants("outlines") and not shape:
            entries["outlines"] = (drawn_on := frame("outlines")).outlines(outlines_of(lines) * drawn_on.size[::-1])
        if shape:
            points = np.reshape([line.keypoints for line in lines], (-1, *shape))
            if shape[1] == 2:
                is_labelled = (points >= 0).all(axis=-1, keepdims=True)
                points = np.concatenate([points, 2.0 * is_labelled], axis=-1)
            entries["keypoints"] = (drawn_on := frame("keypoints")).keypoints(points * (*drawn_on.size[::-1], 1))
        return entries

    def _label(self, class_id: int, classes: ClassMap | None) -> int | str:
        return self.label_for(class_name(classes, class_id), class_id) if classes else class_id


def _listed_images(listed: FileInfo, root: Root, inputs: Inputs) -> Iterator[tuple[FileInfo, str]]:
    """The images that a list names: where it says they are, or else below the root."""
    everything, start = root.files_below(root.folder(".", "url"), IMAGE_EXTENSIONS), urls.parent(listed.url)
    folder, lines = posixpath.dirname(path_below(listed.url, everything.url)), dict(root.lines(listed.url))
    written = {number: as_written(root, line, start) for number, line in lines.items()}
    outside = {url for url in written.values() if url and not url.startswith(f"{everything.url}/")}
    found = files.look_up(outside, root.storage)
    for number, line in lines.items():
        if file := found.get(written[number] or ""):
            yield file, start if file.url.startswith(f"{start}/") else urls.parent(file.url)
            continue
        file = _listed_image(line, folder, everything)
        if file := file or inputs.locate(everything, line, f"line {number} of {files.shown(listed.url)}"):
            yield file, everything.url


def _listed_image(line: str, folder: str, images: Tree) -> FileInfo | None:
    """From the list's own folder; or from above the root, as CVAT's `data/obj_train_data/1.jpg`."""
    path = posixpath.normpath(line.replace("\\", "/"))
    candidates = (posixpath.normpath(posixpath.join(folder, path)), path, path.removeprefix("data/"))
    return next((images.files[each] for each in candidates if each in images.files), None)


def _label_places(image: FileInfo, start: str, labels: str | None) -> list[str]:
    """Where an image's text file may be: in the folder `labels`, or else by YOLO's own rule."""
    if labels:
        return [urls.join(labels, f"{without_extension(path_below(image.url, start))}.txt")]
    beside = urls.join(urls.parent(image.url), f"{without_extension(urls.basename(image.url))}.txt")
    parallel = ["/labels/".join(beside.rsplit(f"/{name}/", 1)) for name in ("images", "JPEGImages")]
    return [*dict.fromkeys(place for place in parallel if place != beside), beside]


def _text_file(root: Root, place: str) -> FileInfo | None:
    stem = composed(without_extension(urls.basename(place)))
    return root.files_below(urls.parent(place), {"txt"}).with_stem(stem)
