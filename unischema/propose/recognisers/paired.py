"""Recognising the layouts that have a file for each image, named after it: a mask, a label or annotations."""

import itertools
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping

from unischema.errors import DataError, UsageError
from unischema.propose.proposal import Options, Proposal
from unischema.propose.recognisers.lists import divided
from unischema.propose.splits import split_names, split_of
from unischema.propose.survey import Survey, is_named_for_masks
from unischema.propose.values import header_of
from unischema.sources.labelling.labels import is_like_box
from unischema.sources.labelling.matcher import without_extension
from unischema.sources.layouts.annotated.paired import LABEL_EXTENSIONS
from unischema.storage import urls

_SECOND_CHOICE = re.compile("instance|object|rgb|colou?r|vis", re.IGNORECASE)
_MASK_SUFFIX = re.compile(r"[-_](mask|seg|segmentation|gt|label|anno)$", re.IGNORECASE)
_PHOTOS = re.compile(r"image|img", re.IGNORECASE)
_LAST_WORDS = re.compile(r"(?=((?:[-_.][A-Za-z][A-Za-z0-9]*){1,2})$)")
_PREFERRED = ("_gtFine_labelTrainIds", "_gtFine_labelIds")
_TRIED = 200
_FILES_READ = 20


def file_for_each_image(
    survey: Survey, kind: str, option: str, extensions: Collection[str], are_its_files: Callable[[list[str]], bool]
) -> Proposal | None:
    """A proposal for the source type `kind`, whose `option` is a folder of files that are named after their images.

    `are_its_files` gets the paths of the first few such files of a folder, and tells whether they are in its format.
    """
    pairs: dict[str, str] = {}
    for folder in survey.folders:
        names = [name for name in survey.names_in(folder, extensions) if survey.images_named(without_extension(name))]
        if names and are_its_files([posixpath.join(folder, name) for name in names[:_FILES_READ]]):
            images = survey.folder_of(map(without_extension, names), posixpath.join(folder, "-"))
            pairs |= {} if images is None else {folder: images}
    if not pairs:
        return None
    splits = _by_split(pairs, option)
    return divided(Proposal.of_splits(kind, survey.url, splits), survey)


def _by_split(pairs: Mapping[str, str], option: str) -> dict[str | None, Options]:
    """Group pairs of annotation and image folders by split, and give each split their common parent folders."""
    groups: dict[str, list[str]] = {}
    for folder, images in pairs.items():
        parts = (folder if split_of(folder) else images).split("/")
        depth = max((place + 1 for place, part in enumerate(parts) if split_of(part)), default=0)
        groups.setdefault("/".join(parts[:depth]), []).append(folder)
    return {
        name: {"images": posixpath.commonpath([pairs[each] for each in held]), option: posixpath.commonpath(held)}
        for name, held in zip(split_names(list(groups)), groups.values(), strict=True)
    }


def label_files(survey: Survey) -> Proposal | None:
    """Files with one class each, in a folder of their own that is named for labels."""

    def are_labels(paths: list[str]) -> bool:
        folder = posixpath.dirname(paths[0])
        is_for_labels = "label" in folder.lower() and not survey.names_in(folder)
        held = map(survey.lines, paths)
        return is_for_labels and all(len(lines) == 1 and not is_like_box(lines[0]) for lines in held)

    return file_for_each_image(survey, "paired", "labels", LABEL_EXTENSIONS, are_labels)


def masks(survey: Survey) -> Proposal | None:
    holding = survey.image_folders
    common = posixpath.commonpath(holding) if holding else ""
    of_masks = [folder for folder in holding if is_named_for_masks(folder.removeprefix(common))]
    if any("panoptic" in folder.lower() for folder in of_masks) and survey.named(r"panoptic.*\.json"):
        raise UsageError(
            f"{urls.redact(survey.url)} holds COCO's panoptic masks, whose ids are segments and not classes. `init` "
            "doesn't read those. Turn them into classes in a PythonSource."
        )
    of_masks.sort(key=lambda folder: bool(_SECOND_CHOICE.search(folder.removeprefix(common))))
    of_images = {folder: _by_stem(survey, folder) for folder in holding if folder not in of_masks}
    pairs: dict[str, str] = {}
    suffixes, notes = Counter[tuple[str, str]](), []
    for folder in of_masks:
        if match := _match(survey, folder, of_images):
            pairs[folder] = match[0]
            suffixes[match[1:]] += 1
    for folder in () if pairs else holding:
        if own := _suffixes_in(survey, folder):
            pairs[folder] = folder
            suffixes[own] += 1
    if not pairs:
        return None
    for folder, images in list(pairs.items()):
        if (first := next(other for other in pairs if pairs[other] == images)) != folder:
            notes.append(f"{folder} is left out: it has masks for the same images as {first}.")
            del pairs[folder]
    splits = _by_split(pairs, "masks")
    if any(each["images"] == each["masks"] for each in splits.values()) and not pairs.keys() & pairs.values():
        if survey.is_partial:  # the job would omit the folders that the survey didn't enter
            raise UsageError(
                f"{urls.redact(survey.url)} has many folders with images and masks of their own, such as "
                f"{next(iter(pairs))}. Gather them in one folder of each, or pair them in a PythonSource."
            )
        notes.append("Each folder that has images and masks of its own is written as a split. Check `splits`.")
        paths = ({"images": images, "masks": folder} for folder, images in pairs.items())
        splits = dict(zip(split_names(list(pairs.values())), paths, strict=True))
    proposal = Proposal.of_splits("paired", survey.url, splits, notes)
    (usual, _), *_ = suffixes.most_common()
    proposal.source |= {key: each for key, each in zip(("image_suffix", "mask_suffix"), usual, strict=True) if each}
    return divided(proposal, survey)


def _suffixes_in(survey: Survey, folder: str) -> tuple[str, str] | None:
    """Those of the images and of the masks, if most images of a folder have a mask beside them, as `1_mask.png`."""
    stems = list(map(without_extension, survey.names_in(folder)))
    endings = Counter(found[0] for stem in stems if (found := _MASK_SUFFIX.search(stem)))
    if not endings:
        return None
    ((mask_suffix, _),) = endings.most_common(1)
    masked = {stem.removesuffix(mask_suffix) for stem in stems if stem.endswith(mask_suffix)}
    others = [stem for stem in stems if mask_suffix not in stem]
    for suffix in ("", *_LAST_WORDS.findall(others[0])) if others else ():
        if 2 * sum(stem.removesuffix(suffix) in masked for stem in others) > len(others):
            return suffix, mask_suffix
    return None


def _by_stem(survey: Survey, folder: str) -> dict[str, dict[str, str]]:
    """Index a folder's images as {suffix: {stem without it: name}}, for "" and each suffix that all stems share."""
    names = {without_extension(name): name for name in survey.names_in(folder)}
    shared = [each for each in _LAST_WORDS.findall(next(iter(names))) if all(stem.endswith(each) for stem in names)]
    return {suffix: {stem.removesuffix(suffix): name for stem, name in names.items()} for suffix in ("", *shared)}


def _match(survey: Survey, folder: str, of_images: dict[str, dict[str, dict[str, str]]]) -> tuple[str, str, str] | None:
    """The folder of the images that these masks belong to, and the suffixes of both."""
    votes: Counter[tuple[str, str, str]] = Counter()
    examples = {}
    split = split_of(folder.replace("annot", "_"))  # CamVid's are called `trainannot`
    for name, images in itertools.product(survey.names_in(folder)[:_TRIED], of_images):
        stem = without_extension(name)
        if split_of(images) and split and split_of(images) != split:
            continue
        for mask_suffix, (image_suffix, stems) in itertools.product(
            ("", *_LAST_WORDS.findall(stem)), of_images[images].items()
        ):
            if image := stems.get(stem.removesuffix(mask_suffix)):
                votes[images, image_suffix, mask_suffix] += 1
                examples[images, image_suffix, mask_suffix] = (
                    posixpath.join(images, image),
                    posixpath.join(folder, name),
                )

    def fit(match: tuple[str, str, str]) -> tuple[int, ...]:
        shared_folders = len(set(match[0].split("/")) & set(folder.split("/")))
        return shared_folders, votes[match], match[2] in _PREFERRED, match[2] == _PREFERRED[0]

    best = max(votes, key=fit, default=None)
    if best is None:
        return None
    is_named_after_images = bool(best[2]) or (best[0] != "" and folder.startswith(best[0]))
    return best if _looks_like_mask(survey, *examples[best], is_named_after_images) else None


def _looks_like_mask(survey: Survey, image_path: str, mask_path: str, is_named_after_images: bool) -> bool:
    """Whether a file looks like a mask. Class folders named `mask` and `face` may hold same-named photos."""
    try:
        image, mask = (header_of(survey.root.content(survey.files[path])) for path in (image_path, mask_path))
    except DataError:
        return False
    if not image or not mask or sorted((image.height, image.width)) != sorted((mask.height, mask.width)):
        return False
    is_unlike = (mask.format, mask.channels, mask.palette) != (image.format, image.channels, image.palette)
    is_named_so = is_named_after_images or _PHOTOS.search(posixpath.dirname(image_path)) is not None
    return is_named_so or (is_unlike and mask.format != "jpeg")
