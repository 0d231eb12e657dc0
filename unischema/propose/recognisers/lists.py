"""Files that tell which images are in which split."""

import posixpath
import re
from collections import Counter, defaultdict

from unischema.errors import DataError, UsageError
from unischema.propose.proposal import Proposal
from unischema.propose.splits import split_names, split_of
from unischema.propose.survey import Survey
from unischema.sources.labelling.image_files import IMAGE_EXTENSIONS
from unischema.sources.labelling.label_table import LabelRow
from unischema.sources.labelling.matcher import extension_of, without_extension
from unischema.sources.splits import split_in
from unischema.storage import urls

LABELS = r".*(ground_?truth|labels?)[^.]*\.txt"

_LISTS = (
    r"(.*[-_.])?(train(val|ing)?|val(id|idation)?|test(ing)?)(images|files|list|set)?([-_.\d].*)?\.txt"
    r"|LOC_val_solution\.csv"
)
_IN_OTHER_FORMS = r".*((?<![a-z])splits?|partition|setid|(train|test)_list)\.(txt|mat)"
_FOLD = re.compile(r"(?<!\d)(\d{1,2})\.txt$")
_MAY_LIST = r".*\.(txt|lst|flist|[ct]sv|jsonl?)"
_NO_CLASS = re.compile(r".*\.[a-z]+\s+(\d+(,\d+){4}\s*)+|.*\.[a-z]+(\s+[01]){2,}", re.IGNORECASE)
"""A line with boxes, or with a flag for each class."""
_FLAG = re.compile(r"\S+\s+(-1|0|1)")
_WORD = re.compile(r"[\w.-]+")
_MOST_FILES = 16

Lists = dict[str, tuple[str, bool]]


def find_lists(survey: Survey, *, of_classes: bool = True) -> Lists:
    """For each file that names images: their folder, and whether it gives labels too.

    With `of_classes`, files whose lines hold boxes or flags in the place of a class are passed over.
    """
    paths = _first_fold(survey.documents(f"{_LISTS}|{LABELS}") if survey.image_folders else [], survey)
    paths = [path for path in paths if "trainval" not in path or path.replace("trainval", "train") not in paths]
    rows = {path: _rows(survey, path, of_classes) for path in paths}
    found = {}
    for path in _first_kind(rows, survey)[:_MOST_FILES]:
        has_labels = any(row.label and extension_of(row.label) not in IMAGE_EXTENSIONS for row in rows[path])
        file = posixpath.basename(path)
        is_list = re.fullmatch(_LISTS, file, re.IGNORECASE) and not re.fullmatch(LABELS, file)
        images = survey.folder_of((row.file for row in rows[path]), path) if has_labels or is_list else None
        if images is not None:
            found[path] = images, has_labels
    # Of two lists of one split, as in Kaggle's ImageNet, the one with labels says more.
    labelled = {(split_of(path), images) for path, (images, has_labels) in found.items() if has_labels}
    return {path: each for path, each in found.items() if each[1] or (split_of(path), each[0]) not in labelled}


def _rows(survey: Survey, path: str, of_classes: bool) -> list[LabelRow]:
    """Empty for a file that is no list. A list that can't be read is an error, as its splits would be lost."""
    lines = survey.lines(path)
    is_of_one_class = "ImageSets/" in path and all(map(_FLAG.fullmatch, lines))  # as VOC's `dog_train.txt`
    if is_of_one_class or (of_classes and all(map(_NO_CLASS.fullmatch, lines))):
        return []
    try:
        return survey.rows(path)
    except DataError:
        if survey.folder_of((re.split(r"[\s,;]", line)[0] for line in lines), path) is not None:
            raise
        return []


def _first_fold(paths: list[str], survey: Survey) -> list[str]:
    """Lists such as `train1.txt`, `test1.txt`, `train2.txt` and `test2.txt` divide the same images in several ways."""
    folds = {path: int(found[1]) for path in paths if (found := _FOLD.search(path))}
    counts = Counter(folds.values())
    if len(counts) < 2 or min(counts.values()) < 2:
        return paths
    survey.notes.append(
        f"The lists come in {len(counts)} folds, and the first is taken. For another, change their number."
    )
    return [path for path in paths if folds.get(path, min(counts)) == min(counts)]


def _first_kind(rows: dict[str, list[LabelRow]], survey: Survey) -> list[str]:
    """Lists such as `family_train.txt` and `variant_train.txt` give the same images labels of several kinds."""
    alike: defaultdict[tuple[str, frozenset[str]], list[str]] = defaultdict(list)
    for path in sorted(rows):
        if (split := split_in(posixpath.basename(path))) and any(row.label for row in rows[path]):
            alike[f"{posixpath.dirname(path)}/{split}", frozenset(row.file for row in rows[path])].append(path)
    others = [path for held in alike.values() for path in held[1:]]
    if others:
        survey.notes.append(f"Check the lists: others give other labels, such as {', '.join(others[:3])}.")
    return [path for path in rows if path not in others]


def list_names(paths: list[str]) -> list[str | None]:
    """The splits that these files are for. `trainval.txt` keeps its name."""
    names = [posixpath.basename(path).partition(".")[0] for path in paths]
    are_plain = len(set(names)) == len(names) and all(re.fullmatch("train|trainval|val|test", name) for name in names)
    return [*names] if are_plain else split_names(paths)


def divided(proposal: Proposal, survey: Survey) -> Proposal:
    """Add `splits` from the list files beside a layout, if its folders aren't named for splits."""
    source = proposal.source
    if "splits" not in source and (paths := list(find_lists(survey, of_classes=False))):
        option = "images" if source["type"] == "yolo" else "listed"
        if None not in (names := list_names(paths)):
            if option == "images":  # the paths in a list lead to their labels by YOLO's own rule
                del source["images"], source["labels"]
            source["splits"] = {name: {option: path} for name, path in zip(names, paths, strict=True)}
    return proposal


def refuse_unread_splits(survey: Survey) -> None:
    """In a folder where no splits were found, refuse files that seem to list splits."""
    holding = survey.image_folders
    if holding and not any(map(split_of, holding)) and (paths := survey.named(_IN_OTHER_FORMS)):
        raise _unread(survey, paths[0])


def refuse_unread_lists(survey: Survey, proposal: Proposal) -> None:
    """Refuse a job without splits if files named for different splits list most of its images."""
    source = proposal.source
    if source["type"] != "images" or "splits" in source or split_of(posixpath.basename(source.get("labels", ""))):
        return
    paths = [path for path in survey.documents(_MAY_LIST) if split_of(posixpath.basename(path))][:_MOST_FILES]
    words = {path: map(without_extension, _WORD.findall(survey.text(path))) for path in paths}
    lists = {path: named for path in paths if (named := frozenset(filter(survey.images_named, words[path])))}
    # Logs of training and validation count the same epochs, and images may have those numbers for names.
    differ = len(set(map(split_of, lists))) > 1 and len(set(lists.values())) > 1
    if differ and 2 * len(set[str]().union(*lists.values())) > survey.stem_count:
        raise _unread(survey, next(iter(lists)))


def _unread(survey: Survey, path: str) -> UsageError:
    return UsageError(
        f"{urls.redact(survey.url_of(path))} seems to divide the images into splits, in a form that `init` "
        "can't read. Beside it, write train.txt and test.txt with an image's name on each line; or, to take all "
        "images as one dataset, give `init` their own folder."
    )
