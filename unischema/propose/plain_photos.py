"""Checking the assumption that every image is a plain photo, whose class, if any, is its folder."""

import itertools
import posixpath
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from unischema.errors import DataError
from unischema.propose.accounting import Unused
from unischema.propose.proposal import Proposal
from unischema.propose.survey import Survey, is_credits, is_named_for_masks
from unischema.propose.values import HOLDS_SHAPES
from unischema.schema.images import colors, header, masks
from unischema.schema.images.raster import Header
from unischema.sources.labelling.matcher import extension_of, without_extension
from unischema.sources.labelling.unread_labels import LABEL_EXTENSIONS, name_of
from unischema.storage import FileInfo, urls

_SIDES = [
    {"input", "inputs", "source", "target", "targets", "output", "outputs", "gt", "reference", "lr", "hr", "lq", "hq"},
    {"rgb", "color", "colour", "depth", "disparity", "normals", "flow"},
]
"""Two words of one set name the two sides of a pair."""
_FIRST_WORD, _LAST_WORD = re.compile(r"[a-z]+[-_.]?"), re.compile(r"([-_.]|(?<=\d))[a-z][a-z0-9]*$")
_HOLDS_IMAGES = re.compile(r"(jpe?g|png)?[-_ ]?(images|imgs|image[-_ ]?\d|img\d?)", re.IGNORECASE)
_WORD = re.compile(r"[\w.-]+")
_NUMBER = re.compile(r"\d+")
_CHECKSUM = re.compile(r"[0-9a-f]{32,}\s")
_FILE_NAME = re.compile(r"[^\s,;<{]*")
_DOCUMENTS = {"json", "jsonl", "xml", "csv", "tsv", "txt", "yaml", "yml", "mat", "xlsx"}
_MOST_IMAGES, _MOST_SIDES, _PAIRS_OPENED, _MOST_DOCUMENTS = 2000, 16, 6, 16
_FEW_COLORS, _MANY_NAMES = 64, 20
_BLANK_BYTES, _DOCUMENT_BYTES = 4, 4 << 20
_NAMED_FOR_LABELS = re.compile(r"label|anno|ground.?truth|(?<![a-z])(gt|ann)(?![a-z])|/train\.[ct]sv$", re.IGNORECASE)


def doubts(proposal: Proposal, survey: Survey, unused: Unused) -> Iterator[str]:
    """Questions for the user, if a job takes its images for plain photos but they seem to be pairs or annotated."""
    if proposal.source["type"] not in ("images", "classification"):
        return
    images = _images_to_compare(
        [each.files[0] for listing in proposal.listings for each in listing.inputs if each.files and not each.is_shard]
    )
    pair = None if proposal.has_label_table else _pair_among(images, survey)
    if pair:
        first, second = (unused.path(file.url) for file in pair)
        yield (
            f"{first} and {second} seem to belong together, as an image and its mask or two views do. "
            "This job makes each a row of its own. If they are pairs, use `type: paired` with `images` and `masks`, "
            "or a PythonSource. If they are separate photos, the job is right."
        )
    classes = {name for each in proposal.listings for name in each.class_names.get("label", ())}
    if (
        len(classes) > 1
        and not (pair or proposal.has_label_table)
        and (holder := min(filter(_HOLDS_IMAGES.fullmatch, classes), default=None))
    ):
        yield (
            f"The folder {holder!r} would be a class beside {min(classes - {holder})!r}, but its name says that it "
            "only holds images. Put that folder in `url` to take it alone. If it is a class, the job is right."
        )
    has_classes = "label" in proposal.fields and (len(classes) > 1 or proposal.has_label_table)
    # In `batch1/img/a.jpg` beside `batch1/ann/a.json`, the top folder is a part of the dataset and not a class.
    are_parts = not proposal.has_label_table and all(
        _HOLDS_IMAGES.fullmatch(urls.basename(urls.parent(each.url))) for each in images
    )
    if not images or proposal.fields.keys() - {"image", "path", "label"} or (has_classes and not are_parts):
        return
    unread = [file for file in unused.files if not is_credits(file.url)]
    documents = [file for file in unread if not has_classes or _NAMED_FOR_LABELS.search(unused.path(file.url))]
    if file := _named_after(unread, images) or _describing(documents, images, survey):
        causes = [note for note in proposal.notes if urls.redact(file.url) in note]  # why a table was passed over
        yield next(iter(causes), "") or (
            f"{unused.path(file.url)} seems to describe the images, in a form that `init` doesn't know, and this job "
            "leaves them without labels. For a mask or a class in a file for each image, use `type: paired`; for "
            "anything else, a PythonSource. If you want only the images, the job is right."
        )


def _images_to_compare(images: list[FileInfo]) -> list[FileInfo]:
    """The first images, and about as many of the others. Those are picked by their names, so that pairs stay whole."""
    step = len(images) // _MOST_IMAGES + 1

    def is_picked(url: str) -> bool:
        name = url.rpartition("/")[2]
        number = _NUMBER.search(name)
        return zlib.crc32((number[0] if number else name[:4]).encode(errors="replace")) % step == 0

    return images[:_MOST_IMAGES] + [file for file in images[_MOST_IMAGES:] if is_picked(file.url)][: 4 * _MOST_IMAGES]


def _names(url: str) -> set[str]:
    """A file's name, and that name without a word at either end: `img_1` and `1` for `gt_img_1.txt`."""
    name = name_of(url)
    start = _FIRST_WORD.match(name)
    return {name, _LAST_WORD.sub("", name), name[start.end() :] if start else name} - {""}


def _named_after(unread: Sequence[FileInfo], images: Sequence[FileInfo]) -> FileInfo | None:
    """An unread file of labels, or a mask, that has an image's name."""
    names, short = {name_of(file.url) for file in images}, {name for file in images for name in _names(file.url)}
    exact = [file for file in unread if name_of(file.url) in names]
    similar = [file for file in unread if not _names(file.url).isdisjoint(short)]
    for file in similar if 2 * len(similar) > len(images) > 1 else exact:
        if extension_of(file.url) in (*LABEL_EXTENSIONS, "") or is_named_for_masks(
            urls.basename(urls.parent(file.url))
        ):
            return file
    return None


def _describing(unread: Sequence[FileInfo], images: Sequence[FileInfo], survey: Survey) -> FileInfo | None:
    """An unread document that names the images, holds shapes or is named for labels; unless it is only a list."""
    names = {name_of(file.url) for file in images}
    documents = (file for file in unread if extension_of(file.url) in _DOCUMENTS and file.size > _BLANK_BYTES)
    for file in itertools.islice(documents, _MOST_DOCUMENTS):
        text = survey.storage.read(file.url, 0, _DOCUMENT_BYTES).decode(errors="ignore").replace("\0", "")
        if _CHECKSUM.match(text) or all(_FILE_NAME.fullmatch(line.strip()) for line in text.strip().splitlines()):
            continue
        named = names.intersection(name_of(word) for word in _WORD.findall(text) if not word.isdigit())
        is_for_labels = _NAMED_FOR_LABELS.search(file.url.removeprefix(survey.url)) or HOLDS_SHAPES.search(text)
        if is_for_labels or len(named) > min(len(names) // 2, _MANY_NAMES):
            return file
    return None


def _pair_among(images: Sequence[FileInfo], survey: Survey) -> tuple[FileInfo, FileInfo] | None:
    """An example pair of images with one name, if most names occur in two places and their images are related."""
    sides: defaultdict[str, dict[str, FileInfo]] = defaultdict(dict)
    in_folder: defaultdict[str, list[FileInfo]] = defaultdict(list)
    for file in images:
        whole = name_of(file.url)
        for name in _names(file.url):
            side = posixpath.join(urls.parent(file.url), f"{whole.replace(name, '*', 1)}.{extension_of(file.url)}")
            sides[side][name] = file
        in_folder[urls.parent(file.url)].append(file)
    # Each sample may have a folder of its own, as in `0001/noisy.png` and `0001/clean.png`.
    if len(in_folder) > 2 and max(map(len, in_folder.values())) <= _MOST_SIDES // 2:
        for folder, held in in_folder.items():
            for file in held:
                sides[urls.join(urls.parent(folder), re.sub(r"\d+", "#", urls.basename(file.url)))][folder] = file
    largest = sorted(sides, key=lambda side: -len(sides[side]))[:_MOST_SIDES]
    for one, other in itertools.combinations(largest, 2):
        shared = [(file, sides[other][name]) for name, file in sides[one].items() if name in sides[other]]
        pairs = [(first, second) for first, second in shared if first != second]
        if pairs and len(pairs) >= 0.8 * len(sides[other]) and _are_related(one, other, pairs[:_PAIRS_OPENED], survey):
            return pairs[0]
    return None


def _are_related(one: str, other: str, pairs: Sequence[tuple[FileInfo, FileInfo]], survey: Survey) -> bool:
    """Class folders often hold the same names, such as 1.jpg, so the places' names or the pixels have to agree."""
    common = posixpath.commonpath([one, other])
    first, second = (set(re.findall("[a-z]+", without_extension(each[len(common) :]).lower())) for each in (one, other))
    if any(words & (first - second) and words & (second - first) for words in _SIDES):
        return True
    folders = [urls.basename(urls.parent(each)) for each in (one, other)]
    holds_images = [bool(_HOLDS_IMAGES.fullmatch(name)) for name in folders]
    try:
        opened = [[_Look(survey.root.content(file)) for file in pair] for pair in pairs]
    except DataError:
        return False
    if not all(abs(left.aspect - right.aspect) < 0.02 for left, right in opened):
        return False
    if any(holds_images) and not all(holds_images):
        return True
    if {np.sign(left.mask_likeness - right.mask_likeness) for left, right in opened} in ({-1}, {1}):
        return all(left.size == right.size for left, right in opened)
    alike = np.array([[left.thumbnail @ right.thumbnail for _, right in opened] for left, _ in opened])
    are_copies = any(left.content == right.content for left, right in opened)
    stand_out = len(opened) == 1 or (alike.argmax(axis=1) == np.arange(len(opened))).all()
    return bool(np.median(alike.diagonal()) > 0.8 and stand_out and not are_copies)


class _Look:
    """The features by which two images are judged to show the same scene."""

    def __init__(self, content: bytes) -> None:
        self.content, head = content, header.probe(content)
        self.size = sorted((head.height, head.width))
        self.aspect = self.size[0] / max(self.size[1], 1)
        if head.height * head.width > 50_000_000 or head.channels > 4:
            raise DataError("it is too large to compare.")
        rgb = colors.to_channels(header.load(content, head), 3, False)
        self.mask_likeness = _mask_likeness(head, rgb)
        self.thumbnail = _thumbnail(rgb)


def _mask_likeness(head: Header, rgb: NDArray[np.uint8]) -> int:
    """0 for a photo, 1 for a picture in a few colours, and 2 for a map of ids or depths."""
    if head.dtype != "uint8":
        return 2
    if head.format == "jpeg" or len(masks.colors_in(rgb)) > min(_FEW_COLORS, rgb.size // 48):
        return 0
    return 2 if head.channels == 1 or head.palette else 1


def _thumbnail(rgb: NDArray[np.uint8]) -> NDArray[np.float64]:
    """The brightness of 8 by 8 blocks, scaled so that the product of two thumbnails is their correlation."""
    if min(rgb.shape[:2]) < 8:
        return np.zeros(64)
    blocks = np.array([block.mean() for strip in np.array_split(rgb, 8) for block in np.array_split(strip, 8, axis=1)])
    blocks -= blocks.mean()
    return np.asarray(blocks / max(float(np.linalg.norm(blocks)), 8.0))  # a flat image is like no other
