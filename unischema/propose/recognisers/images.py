"""The `images` source for a folder: which folders are splits, and which are classes."""

import re
from collections.abc import Sequence

from unischema.errors import UsageError
from unischema.propose.proposal import Proposal
from unischema.propose.recognisers.label_tables import folders_down_to, with_table_in
from unischema.propose.splits import in_order
from unischema.propose.survey import Survey
from unischema.sources.ignored import is_hidden
from unischema.sources.labelling.annotating import path_of
from unischema.sources.labelling.class_folders import is_container
from unischema.sources.splits import SPLIT_NAMES, split_in
from unischema.storage import urls

_MASKS = re.compile(r"masks?|labels|annotations|segmentation.*", re.IGNORECASE)


def arranged(proposal: Proposal, survey: Survey, is_folder: bool) -> Proposal:
    """A proposal for images, with their splits and with either their table of labels or their level of classes."""
    passed: list[str] = []
    if is_folder:
        passed = _descend(survey, survey.place)
        top = proposal.source["url"] = passed[-1]
        if splits := _split_folders(survey, top):
            proposal.source["splits"] = splits
            first = urls.join(top, next(iter(splits.values())))
            passed += [each for each in folders_down_to(first) if len(each) > len(top) and "*" not in first]
    proposal = with_table_in(passed, proposal, survey) or _with_class_level(proposal, survey)
    source = proposal.source
    if isinstance(splits := source.get("splits", {}), dict) and splits and list(splits) == list(splits.values()):
        source["splits"] = list(splits)
    return proposal


def _inner(survey: Survey, folder: str) -> list[str]:
    """The names of the folders in it that hold images."""
    folders = {urls.basename(entry.url): entry.url for entry in survey.children(folder) if entry.is_dir}
    return [name for name, url in folders.items() if not is_hidden(f"{name}/") and survey.holds_images(url)]


def _descend(survey: Survey, folder: str, is_split: bool = False) -> list[str]:
    """The folder, and each one below that only wraps the images, down to where the classes or splits are."""
    names = _inner(survey, folder)
    masks = [name for name in names if _MASKS.fullmatch(name)]
    if len(names) == len(masks) + 1 and all(map(is_container, names)):
        names = [name for name in names if name not in masks]
    if len(names) != 1 or any(map(survey.is_sample, survey.children(folder))):
        return [folder]
    inner = urls.join(folder, names[0])
    is_class = not is_container(names[0]) and any(map(survey.is_sample, survey.children(inner)))
    if is_class or (names[0].lower() in SPLIT_NAMES and not is_split):
        return [folder]
    return [folder, *_descend(survey, inner, is_split)]


def _split_folders(survey: Survey, folder: str) -> dict[str, str]:
    """By split, the folder that holds its classes or its images."""
    names = _inner(survey, folder)
    exact = [name for name in names if name.lower() in SPLIT_NAMES]
    worded = {name: name if name in exact else split for name in names if (split := split_in(name))}
    # One class may be called "train", or "bullet_train".
    if 2 * len(worded) < len(names) or not (exact or len(set(worded.values())) > 1):
        return _split_patterns(survey, folder, names)
    if len(set(worded.values())) < len(worded):
        worded = {name: name for name in worded}
    inner = {split: _descend(survey, urls.join(folder, name), True)[-1] for name, split in worded.items()}
    return {split: urls.relative(inner[split], folder) for split in in_order(inner)}


def _split_patterns(survey: Survey, folder: str, names: Sequence[str]) -> dict[str, str]:
    """For splits that lie inside each class folder, or that start the names of the images."""
    if not names:
        starts = {
            re.sub(r"[^A-Za-z].*", "", urls.basename(f.url)) for f in survey.children(folder) if survey.is_sample(f)
        }
        are_splits = len(starts) > 1 and all(start.lower() in SPLIT_NAMES for start in starts)
        return {start: f"{start}[!A-Za-z]*" for start in in_order(starts) if are_splits}
    first = _inner(survey, urls.join(folder, names[0]))
    if len(first) < 2 or not all(name.lower() in SPLIT_NAMES for name in first):
        return {}
    inner = {name for each in names for name in _inner(survey, urls.join(folder, each))}
    has_classes = any(_inner(survey, urls.join(folder, f"{names[0]}/{name}")) for name in first)
    if has_classes or not all(name.lower() in SPLIT_NAMES for name in inner):
        raise UsageError(
            f"The folders in {urls.redact(folder)} each hold the splits {', '.join(first)}, which one job would "
            f"merge. Propose a job for each of them, such as {urls.redact(urls.join(folder, names[0]))}."
        )
    return {name: f"*/{name}/*" for name in in_order(inner)}


def _with_class_level(proposal: Proposal, survey: Survey) -> Proposal:
    listings = proposal.discover(survey.storage)
    if "class_level" in proposal.source or not any(each.class_names for each in listings):
        return proposal
    proposal.source["class_level"] = 1
    folders = {urls.parent(image.files[0].url) for image in listings[0].inputs}
    for folder in sorted(folders):
        if _MASKS.fullmatch(urls.basename(folder)) and urls.join(urls.parent(folder), "images") in folders:
            raise UsageError(
                f"{urls.redact(folder)} seems to hold masks, but `init` can't pair them with the images. Use `type: "
                "paired` if each is named after its image, or else a PythonSource."
            )
    inside = {parts[1] for image in listings[0].inputs if len(parts := path_of(image).split("/")) > 2}
    if len(names := sorted(name for name in inside if not is_container(name))) > 1:
        some = ", ".join(names[:3])
        proposal.notes.append(
            f"Check `class_level`: if the classes are the folders inside, such as {some}, set it to 2."
        )
    return proposal
