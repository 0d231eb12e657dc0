"""Recognising the formats of annotated images: YOLO, COCO, Pascal VOC and Hugging Face's image folders."""

import contextlib
import itertools
import json
import posixpath
import re
from collections import Counter

from unischema.errors import DataError, NotFoundError, UsageError
from unischema.propose.proposal import Options, Proposal
from unischema.propose.recognisers.lists import divided
from unischema.propose.recognisers.paired import file_for_each_image
from unischema.propose.splits import split_names
from unischema.propose.survey import Survey
from unischema.sources.labelling.image_files import path_below
from unischema.sources.labelling.matcher import extension_of
from unischema.sources.layouts.annotated.yolo import YoloSource
from unischema.sources.layouts.annotated.yolo_config import CONFIG_EXTENSIONS
from unischema.sources.layouts.huggingface import read_footer
from unischema.storage import urls
from unischema.text.numbers import is_digits, is_number

_DESCRIPTIONS = (
    r"data(set)?\.ya?ml|obj\.data|metadata\.(jsonl|csv)"
    r"|((instances|person_keypoints|captions)_.*|_?annotations(\.coco)?)\.json"
)
_METADATA = r"metadata\.(jsonl|parquet|csv)"
_BLANK_BYTES = 16
_COCO_KINDS = ("instances", "person_keypoints", "captions", "stuff", "panoptic", "labels", "image_info")
"""Of the files of one split, the first kind is taken."""
_COCO_KIND = re.compile(rf"(?<![^/])({'|'.join(_COCO_KINDS)})_(?=[^/]*$)")
_FILE_NAME = re.compile(r'"(?:file_name|coco_url)"\s*:\s*("(?:[^"\\]|\\.)*")')
_MOST_FILES = 24
_NAMES_TRIED = 2000


def refuse_empty_descriptions(survey: Survey) -> None:
    """Refuse an empty annotation file. The images would otherwise match another layout, and lose their labels."""
    for path in survey.documents(_DESCRIPTIONS) if survey.image_folders else ():
        if survey.files[path].size < _BLANK_BYTES and not survey.text(path).strip():
            raise DataError(
                "it should describe the images, but is empty. Download it again, or remove it.",
                source=urls.redact(survey.url_of(path)),
            )


def yolo_config(survey: Survey) -> Proposal | None:
    """The splits of a `data.yaml` or `obj.data` that are there, have labels and are no copies of others."""
    path = survey.only_file if extension_of(survey.only_file) in CONFIG_EXTENSIONS else _find_yolo_config(survey)
    if path is None:
        return None
    source = YoloSource(url := survey.url_of(path))
    root = source.open_root(survey.storage)
    taken: dict[frozenset[str], str] = {}
    notes, errors = [], []
    for name in source.config(root).splits:
        try:
            images = frozenset(each.id for each in source.list_split(root, name).inputs)
        except NotFoundError as error:
            errors.append(error)
            notes.append(f"The split {name!r} is left out. {error}")
            continue
        if taken.setdefault(images, name) != name:
            notes.append(f"The split {name!r} is left out: it has the images of {taken[images]!r}.")
    if not taken:
        raise errors[0] if errors else NotFoundError(f"{urls.redact(url)} names no `train` images. Check the path.")
    return Proposal({"type": "yolo", "url": url, "splits": list(taken.values())}, notes)


def _find_yolo_config(survey: Survey) -> str | None:
    """Find YOLO's config by its keys without parsing it, so that a broken file is reported and not skipped."""
    configs = []
    for path in survey.named(r".*\.(ya?ml|data)")[:32] if survey.image_folders else ():
        keys = set(re.findall(r"^\W*(\w+)\W*?[:=]", survey.text(path), re.MULTILINE))
        configs += [path] if keys & {"train", "val", "valid"} and keys & {"names", "nc"} else []
    usual = [path for path in configs if posixpath.basename(path) in ("data.yaml", "obj.data")]
    if len(configs) > 1 and len(usual) != 1:
        raise UsageError(
            f"{urls.redact(survey.url)} holds several YOLO datasets: {', '.join(configs)}. Give `init` one of them."
        )
    return next(iter(usual or configs), None)


def yolo_files(survey: Survey) -> Proposal | None:
    """Text files of objects with nothing to describe them, as labelling tools save them."""

    def are_objects(paths: list[str]) -> bool:
        lines = [line for path in paths for line in survey.lines(path)]
        return bool(lines) and all(map(_is_yolo_object, lines))

    if proposal := file_for_each_image(survey, "yolo", "labels", {"txt"}, are_objects):
        lists = {tuple(survey.lines(path)): path for path in survey.named(r"classes\.txt|.*\.(names|labels)")}
        if len(lists) == 1:
            proposal.source["names"] = lists.popitem()[1]
        else:
            proposal.notes.append("There is no telling what the classes are called. Set `names` to a file of names.")
    return proposal


def _is_yolo_object(line: str) -> bool:
    """Whether a line starts with a class id and a box in fractions of the image's size."""
    class_id, *box = line.split()[:5]
    return is_digits(class_id) and len(box) == 4 and all(is_number(each, ".") and abs(float(each)) < 2 for each in box)


def coco(survey: Survey) -> Proposal | None:
    documents, only = survey.documents(r".*\.json(\.gz)?"), survey.only_file
    if only in documents and _coco_names(survey, only):
        folder = survey.url
        while re.match("annotations", urls.basename(folder), re.IGNORECASE):
            folder = urls.parent(folder)
        survey, documents = survey.of_folder(folder), [path_below(survey.given[0].url, folder)]
        survey.files[documents[0]] = survey.given[0]
    elif not survey.folders:
        return None
    in_folder = Counter(map(posixpath.dirname, documents))
    by_split: dict[str, list[str]] = {}
    for path in sorted(documents, key=lambda path: _COCO_KINDS.index(k[1]) if (k := _COCO_KIND.search(path)) else 0):
        if in_folder[posixpath.dirname(path)] <= _MOST_FILES:
            by_split.setdefault(_COCO_KIND.sub("", path), []).append(path)
    located, notes = {}, []
    for key, (path, *others) in itertools.islice(by_split.items(), _MOST_FILES):
        if not (names := _coco_names(survey, path)):
            continue
        if (images := survey.folder_of(names, path)) is None:
            notes.append(f"{path} is left out: there is no telling which folder has its images, such as {names[0]}.")
            continue
        located[key] = {"images": images, "annotations": path}
        notes += [f"Also there, for `annotations` or `captions`: {', '.join(others)}."] if others else []
    if not located and notes and (only or not survey.image_folders):
        raise NotFoundError(
            f"{urls.redact(survey.url)} has COCO annotations, but {notes[0]} Give `init` a folder that holds both."
        )
    if not located:
        survey.notes += notes
        return None
    splits = dict(zip(split_names(list(located)), located.values(), strict=True))
    return Proposal.of_splits("coco", survey.url, splits, notes)


def _coco_names(survey: Survey, path: str) -> list[str]:
    """Some images' names, if this is a file of COCO annotations. Searching it is far quicker than parsing it."""
    with contextlib.suppress(ValueError):
        text = survey.text(path)
        if all(f'"{key}"' in text for key in ("images", "annotations")) and '"segments_info"' not in text:
            return [json.loads(match[1]) for match in itertools.islice(_FILE_NAME.finditer(text), _NAMES_TRIED)]
    return []


def voc_devkit(survey: Survey) -> Proposal | None:
    """By the names of VOC's own folders."""
    splits: dict[str, Options] = {}
    notes: list[str] = []
    for top in (posixpath.dirname(each) for each in survey.folders if posixpath.basename(each) == "JPEGImages"):
        splits |= _devkit_splits(survey, top, notes)
    if not splits:
        return None
    # A devkit's own path, as in VOCtest_06-Nov-2007.tar/VOCdevkit, says nothing of its splits.
    short = ["/".join(key.split("/")[-2:]) for key in splits]
    names = split_names(short if len(set(short)) == len(splits) else list(splits))
    return divided(Proposal.of_splits("voc", survey.url, dict(zip(names, splits.values(), strict=True)), notes), survey)


def _devkit_splits(survey: Survey, top: str, notes: list[str]) -> dict[str, Options]:
    annotations, masks = posixpath.join(top, "Annotations"), posixpath.join(top, "SegmentationClass")
    has_boxes = _are_voc(survey, [f"{annotations}/{name}" for name in survey.names_in(annotations, {"xml"})[:20]])
    paths = {"images": posixpath.join(top, "JPEGImages"), "annotations": annotations if has_boxes else None}
    paths |= {"masks": masks} if survey.names_in(masks) else {}
    if not has_boxes and "masks" not in paths:
        return {}
    for task in ("Main", "Segmentation") if has_boxes else ("Segmentation", "Main"):
        folder = posixpath.join(top, "ImageSets", task)
        there = [name for name in ("train", "val", "test", "trainval") if survey.lines(f"{folder}/{name}.txt")]
        if "train" in there and "trainval" in there:
            there.remove("trainval")
        if there and task == "Main" and "masks" in paths:
            notes.append("To take only the images that have masks, put Segmentation for Main in `listed`.")
        if there:
            return {f"{top}/{name}": paths | {"listed": f"{folder}/{name}.txt"} for name in there}
    return {top: paths}


def voc_files(survey: Survey) -> Proposal | None:
    """XML files in any folders, as labelling tools save them."""
    return file_for_each_image(survey, "voc", "annotations", {"xml"}, lambda paths: _are_voc(survey, paths))


def _are_voc(survey: Survey, paths: list[str]) -> bool:
    return any("<annotation" in text and "<bndbox" in text for text in map(survey.text, paths))


def image_folder(survey: Survey) -> Proposal | None:
    """Images with a table of metadata for each split. A CSV file with one column of files is any table of labels."""
    survey = survey.of_folder(survey.url) if re.fullmatch(_METADATA, survey.only_file) else survey
    paths = [path for path in survey.named(_METADATA) if survey.image_folders and _names_images(survey, path)]
    if not paths:
        return None
    splits = {name: {"metadata": path} for name, path in zip(split_names(paths), paths, strict=True)}
    return Proposal.of_splits("imagefolder", survey.url, splits)


def _names_images(survey: Survey, path: str) -> bool:
    if path.lower().endswith(".parquet"):
        return any(
            name.endswith("file_name") for name in read_footer(survey.storage, survey.files[path].url).schema.names
        )
    text = survey.text(path)
    return "_file_name" in text.partition("\n")[0] if path.lower().endswith(".csv") else "file_name" in text
