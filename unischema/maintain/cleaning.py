"""Finishing what a killed job left undone, and deleting what no reader needs."""

import contextlib
import json
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from unischema.dataset.folder import (
    MANIFESTS,
    REJECTS,
    RETIRED,
    ROW_INDEXES,
    RUN_MARKER,
    STAGING,
    STAGING_PLAN,
    DatasetFolder,
)
from unischema.dataset.publish import publish
from unischema.errors import CorruptDatasetError, NotFoundError, UsageError
from unischema.maintain.inventory import Inventory, Lifetime, Role, open_folder
from unischema.maintain.verifying import Problem, folder_problems
from unischema.maintain.versions import read_tags
from unischema.storage import FileInfo, urls
from unischema.threads import map_in_threads

LEFTOVER_DAYS = 7
"""Days to keep files that no manifest names. A job reuses its staged parts for one day less."""
_DAY = 86400


@dataclass(frozen=True)
class Repaired:
    url: str
    version: int
    mended: list[Problem]
    remaining: list[Problem]
    """Stray files, which only a person can judge."""


@dataclass(frozen=True)
class Vacuumed:
    url: str
    dry_run: bool
    files: list[str]
    """What was deleted, or would be, relative to the folder."""
    bytes: int
    expired_versions: list[int]
    """The versions that lost parts in this run."""
    kept_for_tags: dict[str, int] = field(default_factory=dict)
    """By tag: the bytes of old parts that it holds, and that would otherwise have been deleted."""
    kept_as_recent: int = 0
    """The bytes of old parts that `retain_days` still spares."""


def repair(url: urls.UrlLike, *, storage_options: Mapping[str, Any] | None = None) -> Repaired:
    """Make the folder match the latest manifest, as the end of every job does. It deletes no data.

    Args:
        url: The dataset's folder.
        storage_options: Endpoint and credentials of its store.

    Raises:
        NotFoundError: There is no dataset at `url`.
        CorruptDatasetError: A part of the latest version is gone, or has the wrong size.

    Example:
        >>> from unischema import maintain
        >>> import os
        >>> os.remove("digits/_SUCCESS")
        >>> [problem.file for problem in maintain.repair("digits").mended]
        ['_SUCCESS']
    """
    folder = open_folder(url, storage_options)
    if folder.resolve().layout == "adopted":
        raise UsageError(f"{folder} was adopted, so unischema only reads it. Use `unischema verify` to check it.")
    before = _survey(folder)
    publish(folder)
    after = _survey(folder) if before else []
    mended = [problem for problem in before if problem not in after]
    return Repaired(str(folder), folder.versions()[-1], mended, after)


def vacuum(
    url: urls.UrlLike,
    *,
    retain_days: float = 7,
    dry_run: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Vacuumed:
    """Delete the parts that old versions held, unless a tag names such a version, and what failed jobs left.

    Args:
        url: The dataset's folder.
        retain_days: How long a part stays after the commit that dropped it.
        dry_run: Only report what would be deleted.
        storage_options: Endpoint and credentials of its store.

    Raises:
        NotFoundError: There is no dataset at `url`.
        CorruptDatasetError: A manifest or a tag can't be read. Nothing is deleted.

    Example:
        >>> from unischema import maintain
        >>> maintain.vacuum("digits", retain_days=0).files
        []
    """
    if isinstance(retain_days, bool) or not isinstance(retain_days, int | float) or not 0 <= retain_days < math.inf:
        raise UsageError(f"retain_days must be a number of days, 0 or more, not {retain_days!r}.")
    folder = open_folder(url, storage_options)
    now = datetime.now(UTC).timestamp()
    # A later release may write files that this release would mistake for leftovers.
    latest = folder.resolve()
    latest.check_writable(str(folder))
    # List the files before reading the manifests, so that files committed in between are seen to be in use.
    files = list(folder.storage.walk(folder.url))
    sizes = {file.url: file.size for file in files}
    abandoned = _abandoned_staging(folder, files, latest.version)
    versions = folder.versions()
    if lost := set(range(1, versions[-1])) - set(versions):
        raise CorruptDatasetError(
            "this manifest is missing, so vacuum can't tell which files are in use. Restore it from a copy.",
            source=urls.redact(folder.manifest_url(min(lost))),
        )
    inventory = Inventory(folder, map(folder.read_manifest, versions))
    tags = read_tags(folder)

    def holding_tags(part: Lifetime) -> list[str]:
        return [name for name, version in tags.items() if part.first <= version <= part.last]

    def is_past_retention(part: Lifetime) -> bool:
        dropped = inventory.commit_times.get(part.last + 1)
        return dropped is not None and (retain_days == 0 or now - dropped.timestamp() >= retain_days * _DAY)

    def has_expired(part: Lifetime) -> bool:
        return is_past_retention(part) and not holding_tags(part)

    def is_garbage(file: FileInfo) -> bool:
        role = inventory.role(file)
        if role is Role.PART:
            part = inventory.parts[file.url]
            if file.url == folder.path(part.path):  # a visible part is left for `publish` to retire
                return False
            # An object store moves by copying, so a killed publisher may leave the staged original.
            copied = file.url == folder.staged_url(part.path) and sizes.get(folder.path(part.path)) == file.size
            return copied or has_expired(part)
        is_old = file.mtime is not None and now - file.mtime > LEFTOVER_DAYS * _DAY
        return role is Role.LEFTOVER and (is_old or inventory.staging_id(file) in abandoned)

    garbage = list(filter(is_garbage, files))
    if not dry_run:
        map_in_threads(folder.storage.delete, [file.url for file in garbage])
        _remove_empty_folders(folder)
    parts = (inventory.parts[file.url] for file in garbage if file.url in inventory.parts)
    expired: list[int] = []
    for first, last in sorted({(part.first, part.last) for part in parts if has_expired(part)}):
        expired += range(max(first, expired[-1] + 1) if expired else first, last + 1)
    for_tags, as_recent = Counter[str](), 0
    for file in files:
        if (part := inventory.parts.get(file.url)) and part.last < versions[-1]:
            for_tags.update(dict.fromkeys(holding_tags(part), file.size) if is_past_retention(part) else {})
            as_recent += file.size * (not is_past_retention(part))
    return Vacuumed(
        str(folder),
        dry_run,
        [urls.relative(file.url, folder.url) for file in garbage],
        sum(file.size for file in garbage),
        expired,
        dict(for_tags),
        as_recent,
    )


def _abandoned_staging(folder: DatasetFolder, files: list[FileInfo], latest: int) -> set[str]:
    """The `_staging` folders that no run is using or can reuse, because they were planned on an outdated version.

    `latest` was read before the files were listed, and run markers are looked for afterwards. So a run that started in
    between either has a marker that is found here, or knows of `latest` and reuses none of these folders.
    """
    abandoned = set()
    for file in files:
        if urls.basename(file.url) == STAGING_PLAN and urls.parent(urls.parent(file.url)) == folder.path(STAGING):
            area = urls.parent(file.url)
            with contextlib.suppress(NotFoundError, ValueError, KeyError, TypeError):
                is_passed = (json.loads(folder.storage.read(file.url))["parent"] or 0) < latest
                if is_passed and not any(each.url.endswith(RUN_MARKER) for each in folder.storage.children(area)):
                    abandoned.add(urls.basename(area))
    return abandoned


def _survey(folder: DatasetFolder) -> list[Problem]:
    files = list(folder.storage.walk(folder.url))
    versions = folder.versions()
    latest = folder.read_manifest(versions[-1])
    inventory = Inventory(folder, map(folder.read_manifest, versions))
    return folder_problems(inventory, latest, files)


def _remove_empty_folders(folder: DatasetFolder) -> None:
    jobs = [entry.url for entry in folder.storage.children(folder.path(STAGING)) if entry.is_dir]
    for url in (*jobs, *map(folder.path, (STAGING, RETIRED, REJECTS, ROW_INDEXES)), folder.path(MANIFESTS, "tags")):
        folder.storage.remove_empty_folder(url)
