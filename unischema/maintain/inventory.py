"""What each file in a dataset's folder is, going by all the manifests."""

import enum
import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from unischema.dataset.folder import (
    COMMON_METADATA,
    MANIFEST_NAME,
    MANIFESTS,
    REJECTS,
    ROW_INDEXES,
    STAGING,
    SUCCESS,
    DatasetFolder,
)
from unischema.dataset.metadata.blocks import Block
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.metadata.parts import Part, PartList
from unischema.storage import FileInfo, Storage, urls
from unischema.storage.backends.base import TEMPORARY_NAME

_OUR_NAMES = {
    STAGING: re.compile(r"[0-9a-f]+/[^/]+"),
    MANIFESTS: re.compile(r"[0-9a-f]+(-[0-9a-f]+){1,2}\.(index|lists|ledger|pieces)"),
    ROW_INDEXES: re.compile(r"part-[-0-9a-f]+\.(rows|\d+\.column)"),
    REJECTS: re.compile(r"[0-9a-f]+-[0-9a-f]+\.jsonl"),
}
"""For each folder, the pattern of the file names that jobs write. Any other file there is the user's."""


def open_folder(url: urls.UrlLike, storage_options: Mapping[str, Any] | None) -> DatasetFolder:
    return DatasetFolder(urls.normalize(url), Storage(storage_options))


class Role(enum.Enum):
    PART = enum.auto()
    """A part of some version, be it staged, live or retired; or its row index."""
    RECORD = enum.auto()
    """A manifest, a metadata file that a manifest names, a tag or a marker."""
    LEFTOVER = enum.auto()
    """Written by a job but named by no manifest. The job may still be running."""
    FOREIGN = enum.auto()


@dataclass(slots=True)
class Lifetime:
    """The versions that hold a part, which are always consecutive."""

    path: str
    first: int
    last: int


class Inventory:
    """Classifies the folder's files. Part lists that versions share are read once, so the cost stays linear."""

    def __init__(self, folder: DatasetFolder, manifests: Iterable[Manifest]) -> None:
        """`manifests` come oldest first, and are not kept."""
        self.folder = folder
        self.commit_times: dict[int, datetime] = {}
        self.parts: dict[str, Lifetime] = {}
        """Each part's lifetime, keyed by every URL that it may have, and by those of its row index and column files."""
        self._records = {folder.path(SUCCESS), folder.path(COMMON_METADATA)}
        self._ledger_files: set[str] = set()
        last_use: dict[PartList, int] = {}
        for manifest in manifests:
            self.commit_times[manifest.version] = manifest.time
            new = [each for each in manifest.parts.lists if each not in last_use]
            self._note_parts(itertools.chain(manifest.parts.recent, *folder.read_part_lists(new)), manifest.version)
            last_use |= dict.fromkeys(manifest.parts.lists, manifest.version)
            self._note_blocks(manifest.blocks)
            self._ledger_files.update(filter(None, [manifest.job.ledger_files]))
            if manifest.job.rejects_file:
                self._records.add(folder.path(REJECTS, urls.basename(manifest.job.rejects_file)))
        for parts, version in zip(folder.read_part_lists(list(last_use)), last_use.values(), strict=True):
            self._note_parts(parts, version)

    def _note_parts(self, parts: Iterable[Part], version: int) -> None:
        folder = self.folder
        for part in parts:
            if lifetime := self.parts.get(folder.path(part.path)):
                lifetime.last = max(lifetime.last, version)
            else:
                lifetime = self.parts[folder.path(part.path)] = Lifetime(part.path, version, version)
                if staged := folder.staged_url(part.path):
                    self.parts[staged] = self.parts[folder.retired_url(part.path)] = lifetime
                if part.row_index:
                    self.parts[folder.index_url(part.row_index.directory.file)] = lifetime
            for file in part.column_files.values():
                own = self.parts.setdefault(folder.index_url(file.path), Lifetime(file.path, version, version))
                own.last = max(own.last, version)
            self._note_blocks(part.blocks)

    def _note_blocks(self, blocks: Iterable[Block]) -> None:
        self._records.update(self.folder.path(MANIFESTS, name) for name in {block.file for block in blocks})

    def role(self, file: FileInfo) -> Role:
        top, *below = urls.relative(file.url, self.folder.url).split("/")
        if file.url in self.parts:
            return Role.PART
        if TEMPORARY_NAME.fullmatch(urls.basename(file.url)):
            return Role.LEFTOVER
        if file.url in self._records or (top == MANIFESTS and "".join(below).rpartition("-")[0] in self._ledger_files):
            return Role.RECORD
        if top == MANIFESTS and below and (len(below) > 1 or MANIFEST_NAME.fullmatch(below[0])):
            return Role.RECORD
        pattern = _OUR_NAMES.get(top)
        return Role.LEFTOVER if pattern and pattern.fullmatch("/".join(below)) else Role.FOREIGN

    def staging_id(self, file: FileInfo) -> str | None:
        """The name of the `_staging` subfolder that holds a leftover file or, for a row index, the file's part."""
        top, *below = urls.relative(file.url, self.folder.url).split("/")
        if top == ROW_INDEXES:
            staged = self.folder.staged_url(below[-1].partition(".")[0] + ".parquet")
            return staged and urls.basename(urls.parent(staged))
        return below[0] if top == STAGING else None
