"""Choosing the URL that an ordinary source reads, for archives that hold no published layout."""

import posixpath
import re

from unischema.archives.members import ARCHIVE_NAME, ZIP_NAME, is_archive
from unischema.archives.storage import Opening
from unischema.errors import UsageError
from unischema.propose.splits import split_of
from unischema.propose.survey import Survey
from unischema.sources.ignored import NOTES, kind_of
from unischema.sources.labelling.image_files import IMAGE_EXTENSIONS
from unischema.sources.labelling.matcher import extension_of, without_extension

_NO_SAMPLE_OF_A_TAR = re.compile(r"\.(csv|tsv|jsonl|manifest|parquet)$|idx\d", re.IGNORECASE)


def place_in(survey: Survey) -> tuple[str, Opening]:
    """The URL for the proposed job, and an `Opening` that says which archives the job reads as folders."""
    if survey.url != survey.given[0].url:  # files were given
        if survey.folders and len(set(map(split_of, zips := survey.folders[""]))) > 1:
            raise UsageError(f"{' and '.join(zips[:2])} are different splits. Give `init` one, or the folder of both.")
        return survey.place, Opening(ZIP_NAME)
    if survey.errors and not survey.opened and all(map(is_archive, survey.files.values())):
        raise survey.errors[0]
    is_tar = survey.is_tar
    shut = [path for path, file in survey.files.items() if is_archive(file) and path not in survey.opened]
    shards = [path for path in shut if not ZIP_NAME.search(path)]
    if is_tar and shards and len({posixpath.dirname(path) for path in shards}) == 1 and not survey.image_folders:
        suffix = posixpath.basename(shards[0]).partition(".")[2]
        return survey.url_of(posixpath.join(posixpath.dirname(shards[0]), f"*.{suffix}")), Opening(ZIP_NAME)
    holding = [
        path
        for path in survey.opened
        if not any(path.startswith(f"{other}/") for other in survey.opened)
        and (ZIP_NAME.search(path) or _is_folder(survey, f"{path}/"))
    ]
    names = ZIP_NAME if shards else ARCHIVE_NAME
    if holding and not survey.has_loose_data:
        others = [p for p in survey.files if kind_of(p) != NOTES and not f"{p}/".startswith(f"{holding[0]}/")]
        if others:
            return survey.url_of(_unwrapped(survey, "")), Opening(names, found=True)
        inner = any(path.startswith(f"{holding[0]}/") for path in survey.opened)
        return survey.url_of(_unwrapped(survey, holding[0])), Opening(names, found=inner, keeps_innermost=True)
    if is_archive(survey.given[0]) and (not is_tar or _is_folder(survey, "")):
        splits = [name for folder in survey.folders if split_of(name := posixpath.basename(folder))]
        return survey.url_of(_unwrapped(survey, "")), Opening(names, keeps_innermost=True, keeps=splits)
    return survey.place, Opening()


def _is_folder(survey: Survey, tar: str) -> bool:
    """Whether a tar holds class folders or tables, rather than samples."""
    paths = [path for path in survey.files if path.startswith(tar)]
    images = [path for path in paths if extension_of(path) in IMAGE_EXTENSIONS]
    stems = set(map(without_extension, images))
    tables = [path for path in paths if _NO_SAMPLE_OF_A_TAR.search(path) and without_extension(path) not in stems]
    has_labels = any(extension_of(path) in ("cls", "json") and without_extension(path) in stems for path in paths)
    return bool(tables) or (len(set(map(posixpath.dirname, images))) > 1 and not has_labels)


def _unwrapped(survey: Survey, top: str) -> str:
    """The deepest folder that holds all the data, stopping above any folder named for a split or a partition."""
    paths = [path for path in survey.files if path.startswith(f"{top}/" if top else "") and kind_of(path) != NOTES]
    if not paths:
        return top
    parts = posixpath.commonpath([posixpath.dirname(path) for path in paths]).removeprefix(top).strip("/").split("/")
    for place, part in enumerate(parts):
        if part.lower() == split_of(part) or "=" in part:
            del parts[place:]
            break
    return posixpath.join(top, *parts).rstrip("/")
