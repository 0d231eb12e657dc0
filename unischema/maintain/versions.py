"""A dataset's versions, and names for them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from unischema.dataset.folder import MANIFESTS, RETIRED, STAGING, TAG_NAME, DatasetFolder
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.metadata.parts import Part, PartList
from unischema.errors import AccessDeniedError, ConflictError, CorruptDatasetError, NotFoundError
from unischema.maintain.inventory import open_folder
from unischema.storage import urls
from unischema.threads import map_ahead

_THREADS = 8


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
    """False once any of its parts is gone, as after a vacuum, or a purge has ended it."""
    updated: int = 0
    removed: int = 0
    note: str = ""
    ended_by: int | None = None
    """The version of the purge that ended this version, if any."""


def history(url: urls.UrlLike, *, storage_options: Mapping[str, Any] | None = None) -> list[Version]:
    """List every version, oldest first.

    Args:
        url: The dataset's folder.
        storage_options: Endpoint and credentials of its store.

    Raises:
        NotFoundError: There is no dataset at `url`.

    Example:
        >>> from unischema import maintain
        >>> [(each.version, each.operation, each.rows) for each in maintain.history("digits")]
        [(1, 'create', 20)]
    """
    folder = open_folder(url, storage_options)
    numbers = folder.versions() or [folder.resolve().version]
    tags = {} if urls.is_http(folder.url) else read_tags(folder)
    presence, latest = _Presence(folder), folder.read_manifest(numbers[-1])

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
            not latest.purge_that_ended(manifest.version) and presence.is_whole(manifest),
            manifest.job.updated,
            manifest.job.removed,
            manifest.job.note,
            latest.purge_that_ended(manifest.version),
        )

    return [describe(manifest) for manifest in map_ahead(folder.read_manifest, numbers, _THREADS, ahead=_THREADS)]


def tag(
    url: urls.UrlLike,
    name: str,
    version: int | str | None = None,
    *,
    move: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> int:
    """Name a version, which keeps it from `vacuum`, and return its number.

    Args:
        url: The dataset's folder.
        name: A letter, and then letters, digits and `._-`.
        version: A number or another tag. By default the latest.
        move: Re-point the tag if it exists.
        storage_options: Endpoint and credentials of its store.

    Raises:
        NotFoundError: There is no such version, or its parts are gone.
        ConflictError: The tag names another version, and `move` is false.

    Example:
        >>> from unischema import maintain
        >>> maintain.tag("digits", "paper")
        1
    """
    folder = open_folder(url, storage_options)
    tag_url, manifest = folder.tag_url(name), folder.resolve(version)
    if not _Presence(folder).is_whole(manifest):
        raise NotFoundError(
            f"Version {manifest.version} of {folder} can't be tagged: parts of it are gone. "
            "`unischema history` shows the versions that can be read."
        )
    content = json.dumps({"version": manifest.version}).encode() + b"\n"
    if move:
        folder.storage.write(tag_url, content)
    elif folder.storage.exists(tag_url) or not folder.storage.create_if_absent(tag_url, content):
        taken = _read_tag(folder, tag_url)
        if taken != manifest.version:
            raise ConflictError(
                f"The tag {name!r} of {folder} names version {taken}. Choose another name, or pass --move."
            )
    return manifest.version


def untag(url: urls.UrlLike, name: str, *, storage_options: Mapping[str, Any] | None = None) -> None:
    """Remove a tag, so that `vacuum` may delete its version's parts.

    Args:
        url: The dataset's folder.
        name: The tag.
        storage_options: Endpoint and credentials of its store.

    Raises:
        NotFoundError: There is no such dataset or tag.

    Example:
        >>> from unischema import maintain
        >>> maintain.tag("digits", "draft")
        1
        >>> maintain.untag("digits", "draft")
        >>> maintain.history("digits")[0].tags
        []
    """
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


class _Presence:
    """Whether versions still have all their parts. A list that several of them share is checked once."""

    def __init__(self, folder: DatasetFolder) -> None:
        self._folder = folder
        self._whole_lists: dict[PartList, bool] = {}
        self._files: set[str] | None = None
        if not urls.is_http(folder.url):
            # Listed in the order in which parts move, so that one which moves meanwhile is still seen.
            places = (folder.path(STAGING), folder.url, folder.path(RETIRED))
            self._files = {file.url for place in places for file in folder.storage.walk(place)}

    def is_whole(self, manifest: Manifest) -> bool:
        new = [each for each in manifest.parts.lists if each not in self._whole_lists]
        for each, parts in zip(new, self._folder.read_part_lists(new), strict=True):
            self._whole_lists[each] = all(map(self._exists, parts))
        return all(map(self._whole_lists.get, manifest.parts.lists)) and all(map(self._exists, manifest.parts.recent))

    def _exists(self, part: Part) -> bool:
        folder = self._folder
        if not all(map(self._exists, part.column_files.values())):
            return False
        if self._files is not None:
            places = [
                place(part.path) for place in (folder.path, folder.staged_url, folder.retired_url, folder.index_url)
            ]
            return not self._files.isdisjoint(places)
        try:
            folder.at_part(part, folder.storage.stat)
        except (CorruptDatasetError, AccessDeniedError):
            return False
        return True
