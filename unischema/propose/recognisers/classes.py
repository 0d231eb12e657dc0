"""Recognising CIFAR, ImageNet and datasets whose splits or labels are lists."""

import posixpath
import re

from unischema.archives.members import ZIP_NAME, is_archive, stem
from unischema.propose.proposal import Options, Proposal
from unischema.propose.recognisers.lists import LABELS, Lists, find_lists, list_names
from unischema.propose.splits import split_of
from unischema.propose.survey import WORDNET_ID, Survey, is_numbered
from unischema.sources.labelling.file_column import IMAGE_NAME
from unischema.sources.layouts import cifar, imagenet
from unischema.storage import urls
from unischema.text.numbers import is_digits

_IMAGENET_VALIDATION = re.compile(r"ILSVRC\d+_img_val", re.IGNORECASE)
_WITH_ITS_LABELS = r"(?i)ILSVRC\d+_(img_val|devkit_t12)|val.*\.txt$|meta\.mat"


def cifar_batches(survey: Survey) -> Proposal | None:
    for folder, names in survey.folders.items():
        splits = [split for split, pattern in cifar.BATCHES.items() if any(map(pattern.fullmatch, names))]
        if splits and (set(cifar.META_FILES) & set(names) or any("batch" in name for name in names)):
            return Proposal({"type": "cifar", "url": survey.url_of(folder), "splits": splits})
    return None


def imagenet_validation(survey: Survey) -> Proposal | None:
    """ImageNet's tar of validation images, whose labels lie beside it."""
    is_named = survey.is_tar and _IMAGENET_VALIDATION.match(urls.basename(survey.url)) and not urls.is_http(survey.url)
    return listed_classes(survey.of_folder(urls.parent(survey.url), _WITH_ITS_LABELS)) if is_named else None


def evident_classes(survey: Survey) -> Proposal | None:
    """Recognise a dataset that is clearly for classification, even if it also has boxes or masks."""
    has_labelled_lists = sum(has_labels for _, has_labels in find_lists(survey).values()) > 1
    names = (stem(posixpath.basename(path)) for path in (*survey.folders, *survey.files))
    return listed_classes(survey) if has_labelled_lists or any(map(WORDNET_ID.fullmatch, names)) else None


def listed_classes(survey: Survey) -> Proposal | None:
    """Images whose splits or labels are in lists, or that come in a tar for each class."""
    splits: dict[str, Options] = {}
    notes: list[str] = []
    lists = find_lists(survey)
    for path, (images, has_labels) in lists.items():
        is_shared = sum(other == images for other, _ in lists.values()) > 1
        splits[path] = {"images": images, "labels" if has_labels and not is_shared else "listed": path}
    _share_labels(survey, splits, lists, notes)
    splits |= {folder: {"images": folder} for folder in _folders_of_tars(survey)}
    splits |= _labelled_in_order(survey, splits) if survey.image_folders else {}
    if not splits:
        return None
    for folder in _split_folders(survey):
        if not any(_overlap(folder, each["images"]) for each in splits.values()):
            splits[folder] = {"images": folder}
    found_classes = _settle_numbers(survey, splits, lists, notes)
    for folder in _split_folders(survey):  # add split folders whose list was just dropped, if they have class folders
        if not survey.names_in(folder) and not any(_overlap(folder, each["images"]) for each in splits.values()):
            splits[folder] = {"images": folder}
    folders = [paths["images"] for paths in splits.values()]
    keys = [own if split_of(own) and folders.count(own) == 1 else key for key, own in zip(splits, folders, strict=True)]
    if len(keys) == 1 and not split_of(keys[0]):
        keys = [posixpath.basename(survey.url)]
    named = dict(zip(list_names(keys), splits.values(), strict=True))
    proposal = Proposal.of_splits("classification", survey.url, named, notes)
    proposal.source |= found_classes
    proposal.read.update(survey.files[path].url for path in survey.named(r"synsets\.txt") if found_classes)
    return proposal


def _share_labels(survey: Survey, splits: dict[str, Options], lists: Lists, notes: list[str]) -> None:
    """Don't make a split of a file that labels all images. Give it as `labels` to the split lists that lack labels."""
    for path in [path for path in lists if not split_of(path)]:
        images, has_labels = lists[path]
        divided = [each for each in lists if split_of(each) and lists[each][0] == images]
        if len(divided) > 1:
            del splits[path]
            unlabelled = [each for each in divided if has_labels and survey.names_in(images) and not lists[each][1]]
            for each in unlabelled:
                splits[each].setdefault("labels", path)
            notes += [] if unlabelled else [f"{path} is left out: it is named for no split."]


def _overlap(first: str, second: str) -> bool:
    return posixpath.commonpath([first, second]) in (first, second)


def _folders_of_tars(survey: Survey) -> list[str]:
    """The folders that hold a tar for each class. The tars inside a tar are classes whatever their names."""
    found = []
    for folder, names in survey.folders.items():
        tars = [n for n in names if is_archive(survey.files[posixpath.join(folder, n)]) and not ZIP_NAME.search(n)]
        are_synsets = all(WORDNET_ID.fullmatch(stem(name)) for name in tars)
        are_classes = survey.is_tar and len(tars) > 1 and not any(is_numbered(n) or split_of(n) for n in tars)
        if tars and (are_synsets or are_classes) and not survey.names_in(folder):
            found.append(folder)
    return found


def _labelled_in_order(survey: Survey, taken: dict[str, Options]) -> dict[str, Options]:
    """Folders of images with a file of just as many labels."""
    found: dict[str, Options] = {}
    for path in survey.documents(LABELS)[:16]:
        lines = survey.lines(path) if path not in taken else []
        count = 0 if any(map(IMAGE_NAME.search, lines)) else len(lines)
        folders = [each for each in survey.image_folders if count > 1 and len(survey.names_in(each)) == count]
        folders = [each for each in folders if str(split_of(each))[:3] == str(split_of(path))[:3]] or folders
        in_use = any(_overlap(paths["images"], each) for paths in (taken | found).values() for each in folders)
        has_classes = survey.stem_count > count and not split_of(path)
        if len(folders) == 1 and not in_use and not has_classes:
            found[path] = {"images": folders[0], "labels": path}
            if imagenet.GROUND_TRUTH.search(path) and (meta := survey.named(r"meta\.mat")):
                found[path]["synsets"] = min(meta, key=lambda each: posixpath.dirname(each) != posixpath.dirname(path))
    return found


def _split_folders(survey: Survey) -> list[str]:
    """The outermost folders of images that are named after splits, seen through their wrappers."""
    holding = [folder.split("/") for folder in survey.image_folders]
    groups: dict[str, list[str]] = {}
    for parts in holding:
        if depth := next((place + 1 for place, part in enumerate(parts) if split_of(part)), 0):
            groups.setdefault("/".join(parts[:depth]), []).append("/".join(parts))
    # A lone subfolder, as in `test/images`, only wraps the images, unless it is named for a WordNet class.
    return [top if WORDNET_ID.search(held[0]) else posixpath.commonpath(held) for top, held in groups.items()]


def _settle_numbers(survey: Survey, splits: dict[str, Options], lists: Lists, notes: list[str]) -> Options:
    """If one split has numeric labels and another has names, find the classes' order, or drop the numeric split."""

    def is_numbers(paths: Options) -> bool:
        path = paths.get("labels") or paths.get("listed", "")
        labels = [row.label for row in survey.rows(path)] if path in lists else survey.lines(path)
        return bool(labels) and all(map(is_digits, labels[:100])) and "synsets" not in paths

    def has_names(paths: Options) -> bool:
        return not is_numbers(paths) and (len(paths) > 1 or not survey.names_in(paths["images"]))

    numbered = [key for key, paths in splits.items() if is_numbers(paths)]
    from_devkit = [key for key in numbered if imagenet.GROUND_TRUTH.search(key)]
    if numbered and not from_devkit and (order := survey.named(r"synsets\.txt")):
        return {"classes": survey.lines(order[0])}
    for key in numbered:
        remedy = "the devkit's meta.mat as `synsets`" if key in from_devkit else "their names in order as `classes`"
        if any(map(has_names, splits.values())):
            notes.append(f"{key} is left out: there is no telling which class each number is. Add it, with {remedy}.")
            del splits[key]
        elif key in from_devkit:
            notes.append(f"The labels of {key} aren't the ids that a training set gets. For those, give {remedy}.")
    return {}
