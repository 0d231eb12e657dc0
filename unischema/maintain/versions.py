"""A dataset's versions, and names for them."""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from unischema.dataset.folder import MANIFESTS, RETIRED, STAGING, TAG_NAME, DatasetFolder
from unischema.dataset.manifest import Manifest
from unischema.errors import ConflictError, CorruptDatasetError, NotFoundError
from unischema.maintain.inventory import open_folder
from unischema.storage import urls


@dataclass(frozen=True)
class Version:
    version: int
    time: datetime
    operation: str
    rows: int
    bytes: int
    parts: int
    written: int
    rejected: int
    tags: list[str]
    readable: bool
    """False once any of its parts is gone, as after a vacuum."""


def history(url: urls.UrlLike, *, storage_options: Mapping[str, Any] | None = None) -> list[Version]:
    """Every version, oldest first."""
    folder = open_folder(url, storage_options)
    numbers = folder.versions() or [folder.resolve().version]
    listable = not urls.is_http(folder.url)
    tags = read_tags(folder) if listable else {}
    present = _present_files(folder) if listable else None

    def describe(manifest: Manifest) -> Version:
        return Version(
            manifest.version,
            manifest.time,
            manifest.operation,
            manifest.rows,
            manifest.size,
            len(manifest.parts),
            manifest.job.written,
            manifest.job.rejected,
            [name for name, version in tags.items() if version == manifest.version],
            _is_whole(folder, manifest, present),
        )

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda number: describe(folder.read_manifest(number)), numbers))


def tag(
    url: urls.UrlLike,
    name: str,
    version: int | str | None = None,
    *,
    move: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> int:
    """Name a version, by default the latest, and return its number. Only `move` re-points an existing tag."""
    folder = open_folder(url, storage_options)
    tag_url, manifest = folder.tag_url(name), folder.resolve(version)
    if not _is_whole(folder, manifest, _present_files(folder)):
        raise NotFoundError(
            f"Version {manifest.version} of {folder} can't be tagged: parts of it are gone. "
            "`unischema history` shows the versions that can be read."
        )
    content = json.dumps({"version": manifest.version}).encode() + b"\n"
    if move:
        folder.storage.write(tag_url, content)
    elif not folder.storage.create_if_absent(tag_url, content):
        taken = _read_tag(folder, tag_url)
        if taken != manifest.version:
            raise ConflictError(
                f"The tag {name!r} of {folder} names version {taken}. Choose another name, or pass --move."
            )
    return manifest.version


def untag(url: urls.UrlLike, name: str, *, storage_options: Mapping[str, Any] | None = None) -> None:
    """Remove a tag, which leaves its version to `vacuum`."""
    folder = open_folder(url, storage_options)
    if not folder.storage.exists(folder.tag_url(name)):
        folder.resolve()
        raise NotFoundError(f"{folder} has no tag {name!r}. `unischema history` lists its tags.")
    folder.storage.delete(folder.tag_url(name))


def read_tags(folder: DatasetFolder) -> dict[str, int]:
    tags = {}
    for file in folder.storage.children(folder.path(MANIFESTS, "tags")):
        name = urls.basename(file.url).removesuffix(".json")
        if file.url.endswith(".json") and TAG_NAME.fullmatch(name):
            try:
                tags[name] = _read_tag(folder, file.url)
            except NotFoundError:  # removed since the listing
                continue
    return tags


def _read_tag(folder: DatasetFolder, url: str) -> int:
    content = folder.storage.read(url)
    try:
        return int(json.loads(content)["version"])
    except (ValueError, KeyError, TypeError):
        raise CorruptDatasetError(
            "this tag is damaged. Set it again with `unischema tag --move`, or remove it with --delete.",
            source=urls.redact(url),
        ) from None


def _present_files(folder: DatasetFolder) -> set[str]:
    # In the order in which parts move, so that none slips past.
    storage = folder.storage
    staged = {file.url for file in storage.walk(folder.path(STAGING))}
    live = {file.url for file in storage.walk(folder.url)}
    return staged | live | {file.url for file in storage.walk(folder.path(RETIRED))}


def _is_whole(folder: DatasetFolder, manifest: Manifest, present: set[str] | None) -> bool:
    if present is not None:
        return all(
            not present.isdisjoint(
                (folder.path(part.path), folder.staged_url(part.path), folder.retired_url(part.path))
            )
            for part in manifest.parts
        )
    try:
        for part in manifest.parts:
            folder.at_part(part, folder.storage.stat)
    except CorruptDatasetError:
        return False
    return True
