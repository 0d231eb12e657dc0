"""Checks that a job writes only where it can do no damage."""

from unischema.dataset import folder as names
from unischema.dataset.folder import DatasetFolder
from unischema.dataset.metadata.manifest import Manifest
from unischema.errors import ConflictError, NotFoundError
from unischema.storage import FileInfo, urls
from unischema.write.operations import Operation, Overwrite

_WORKING_FOLDERS = {names.MANIFESTS, names.ROW_INDEXES, names.STAGING, names.REJECTS}
_PUBLISHED = {names.RETIRED, names.SUCCESS, names.COMMON_METADATA}


def current_version(folder: DatasetFolder, operation: Operation) -> Manifest | None:
    """The version that a job builds on, or a ConflictError if the folder holds something else."""
    # Listed first: any part seen here was committed before, so the manifests below account for it.
    held = [urls.basename(entry.url) for entry in _entries(folder)]
    manifest = folder.latest()
    foreign = [name for name in held if name not in _WORKING_FOLDERS]
    if manifest is not None:
        if manifest.layout != "native":
            raise ConflictError(
                f"{folder} was adopted, so it is read-only. Copy it to a new folder with the `dataset` source."
            )
        manifest.check_writable(str(folder))
        foreign = [name for name in foreign if name not in _PUBLISHED and not names.PART_NAME.fullmatch(name)]
    if foreign and (manifest is None or isinstance(operation, Overwrite)):
        raise _holds_something_else(folder, foreign)
    return manifest


def check_parent_folder(folder: DatasetFolder, datasets: list[str]) -> None:
    """Refuse a parent folder for the job's datasets if it holds other things, unless one of `datasets` is there."""
    entries = _entries(folder)
    held = {name: entry for entry in entries if (name := urls.basename(entry.url)) not in _WORKING_FOLDERS}
    if folder.versions():
        raise ConflictError(
            f"{folder} is itself a dataset, but this job writes {', '.join(datasets)} below its output. "
            "Choose another folder."
        )

    def is_dataset(entry: FileInfo) -> bool:
        return entry.is_dir and any(folder.storage.exists(urls.join(entry.url, name)) for name in _WORKING_FOLDERS)

    if not any(is_dataset(held[name]) for name in datasets if name in held) and (
        foreign := [name for name, entry in held.items() if name not in datasets and not is_dataset(entry)]
    ):
        raise _holds_something_else(folder, foreign)


def _entries(folder: DatasetFolder) -> list[FileInfo]:
    """What a folder holds, less the hidden files that desktops and stores leave about."""
    entries = folder.storage.children(folder.url)
    if not entries or entries[0].url == folder.url:
        try:
            if not folder.storage.stat(folder.url).is_dir:
                raise ConflictError(f"The output {folder} is a file. Choose a new or empty folder.")
        except NotFoundError:
            return []
    return [e for e in entries if not urls.basename(e.url).startswith(".") and not e.url.endswith("_$folder$")]


def _holds_something_else(folder: DatasetFolder, foreign: list[str]) -> ConflictError:
    shown = ", ".join(foreign[:3]) + (f" and {len(foreign) - 3:,} more" if len(foreign) > 3 else "")
    return ConflictError(
        f"The output {folder} holds files that unischema didn't write ({shown}), so it was left alone. "
        "Choose a new or empty folder, or move them away."
    )
