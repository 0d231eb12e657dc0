"""A dataset's folder: the names in it, and reading its versions."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from unischema.dataset.checksums import checksum
from unischema.dataset.metadata.blocks import Block
from unischema.dataset.metadata.manifest import Manifest, parsing
from unischema.dataset.metadata.part_index import ColumnIndex, PartIndex
from unischema.dataset.metadata.parts import Part, PartList
from unischema.dataset.metadata.provenance import UNKNOWN_SOURCE, RowSources
from unischema.dataset.row_index import page_blocks
from unischema.errors import AccessDeniedError, CorruptDatasetError, NotFoundError, StorageError, UsageError
from unischema.storage import Storage, urls

T = TypeVar("T")

MANIFESTS = "_manifests"
ROW_INDEXES = "_index"
STAGING = "_staging"
RETIRED = "_retired"
REJECTS = "_rejects"
SUCCESS = "_SUCCESS"
COMMON_METADATA = "_common_metadata"

STAGING_PLAN = "plan.json"
RUN_MARKER = ".run"
"""A file with this ending in a folder of `_staging` says that a run is using that folder, or was killed doing so."""
ROW_INDEX_SUFFIX = ".rows"
COLUMN_SUFFIX = ".column"
MANIFEST_NAME = re.compile(r"(\d{8,})\.json")
PART_NAME = re.compile(r"part-(?P<job>[0-9a-f]+)-\d+-[0-9a-f]+(?P<edit>-(?P<editor>[0-9a-f]+)-[0-9a-f]+)?\.parquet")
TAG_NAME = re.compile(r"[A-Za-z][A-Za-z0-9._-]{0,99}")

_MOST_MISSING_MANIFESTS = 10_000


class DatasetFolder:
    def __init__(self, url: str, storage: Storage) -> None:
        self.url = url
        self.storage = storage
        self._part_lists: dict[PartList, tuple[Part, ...]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # Every task gets a folder, and none needs the lists that the driver has read.
        return type(self), (self.url, self.storage)

    def __str__(self) -> str:
        return urls.redact(self.url)

    def path(self, *names: str) -> str:
        return urls.join(self.url, *names)

    def manifest_url(self, version: int) -> str:
        return self.path(MANIFESTS, f"{version:08d}.json")

    def tag_url(self, name: str) -> str:
        """A tag is a JSON object with the key `version`."""
        if not TAG_NAME.fullmatch(name):
            raise UsageError(f"{name!r} can't be a tag. Start with a letter; then use letters, digits and . _ -")
        return self.path(MANIFESTS, "tags", f"{name}.json")

    def staged_url(self, part_path: str) -> str | None:
        """Where a part of ours lies before it is published. An adopted part has no such place."""
        name = PART_NAME.fullmatch(part_path)
        return self.path(STAGING, name["editor"] or name["job"], _hidden(part_path)) if name else None

    def retired_url(self, part_path: str) -> str:
        return self.path(RETIRED, _hidden(part_path))

    def index_url(self, file: str) -> str:
        # Row indexes are as many as the parts, so they stay out of the folder that every reader lists.
        return self.path(ROW_INDEXES if file.endswith((ROW_INDEX_SUFFIX, COLUMN_SUFFIX)) else MANIFESTS, file)

    def versions(self, needs_latest: bool = True) -> list[int]:
        """Every committed version, oldest first; empty where there is no dataset.

        A web server may leave it in doubt whether there are later ones. That is an error only with `needs_latest`.
        """
        if urls.is_http(self.url):
            return list(range(1, self._probe_latest(needs_latest) + 1))
        names = (urls.basename(entry.url) for entry in self.storage.children(self.path(MANIFESTS)))
        versions = sorted(int(match[1]) for name in names if (match := MANIFEST_NAME.fullmatch(name)))
        if versions and versions[-1] - len(versions) > _MOST_MISSING_MANIFESTS:
            raise CorruptDatasetError(
                f"this file is named like version {versions[-1]}, but there are only {len(versions):,} manifests. "
                "If it isn't this dataset's, move it away; otherwise restore the others.",
                source=urls.redact(self.manifest_url(versions[-1])),
            )
        return versions

    def _probe_latest(self, needs_latest: bool) -> int:
        """A web server lists no folders, so start from the published version and look upwards."""
        published = 0
        with contextlib.suppress(NotFoundError, AccessDeniedError, ValueError):
            published = int(self.storage.read(self.path(SUCCESS)))
        if published and not self.storage.exists(self.manifest_url(published)):
            published = 0
        version = published
        try:
            while self.storage.exists(self.manifest_url(version + 1)):
                version += 1
        except AccessDeniedError as refusal:
            if not self.storage.refuses_missing_files(self.manifest_url(version + 1)):
                raise
            # If the last manifest can be read, the 403 wasn't lost access. An adopted dataset has no _SUCCESS file.
            if version and self.read_manifest(version).layout == "native" and needs_latest and not published:
                raise StorageError(
                    f"Can't tell whether version {version} is the latest of {self}: the server answers 403 for missing "
                    f"files, and gives no {SUCCESS}. If a job is publishing, try again. Otherwise make {SUCCESS} "
                    "readable (`unischema repair` writes it), or choose a `version`."
                ) from refusal
        return version

    def latest(self) -> Manifest | None:
        versions = self.versions()
        return self.read_manifest(versions[-1]) if versions else None

    def read_manifest(self, version: int) -> Manifest:
        url = self.manifest_url(version)
        manifest = Manifest.from_bytes(self.storage.read(url), urls.redact(url), self)
        if manifest.version != version:
            raise CorruptDatasetError(
                f"this file holds version {manifest.version}, not {version}. Move it away, or restore it from a copy.",
                source=urls.redact(url),
            )
        return manifest

    def resolve(self, version: int | str | None = None) -> Manifest:
        """The latest version, or one by its number or tag. If there is none, the error says what there is."""
        if isinstance(version, str) and not version.isdecimal():
            try:
                version = int(json.loads(self.storage.read(self.tag_url(version)))["version"])
            except NotFoundError:
                self.resolve()
                raise NotFoundError(f"{self} has no tag {version!r}. `unischema history` lists its tags.") from None
        if version is not None:
            try:
                manifest = self.read_manifest(int(version))
            except NotFoundError:
                newest = self.resolve().version
                raise NotFoundError(f"{self} has no version {version}. Choose one from 1 to {newest}.") from None
            self.check_not_ended(manifest.version)
            return manifest
        if latest := self.latest():
            return latest
        raise NotFoundError(f"There is no unischema dataset at {self}. {self._nearby_datasets()}")

    def check_not_ended(self, version: int) -> None:
        """Raise if a purge has made this version unreadable. Only the latest manifest records that."""
        try:
            newest = max(self.versions(needs_latest=False), default=version)
            purge = self.read_manifest(newest).purge_that_ended(version) if newest > version else None
        except (CorruptDatasetError, UsageError):  # if the latest manifest is unreadable, older ones stay usable
            return
        if purge is not None:
            raise NotFoundError(
                f"Version {version} of {self} was ended by the purge in version {purge}, as it held rows that were "
                "taken down. Read a later version."
            )

    def _nearby_datasets(self) -> str:
        if urls.is_http(self.url):
            self.storage.exists(self.manifest_url(1))  # raises if access is denied, which is the real error
        folders = [] if urls.is_http(self.url) else [e.url for e in self.storage.children(self.url) if e.is_dir]
        found = [url for url in folders[:20] if self.storage.exists(urls.join(url, MANIFESTS))]
        return f"Did you mean {' or '.join(found)}?" if found else "Check the path, or run the job that writes it."

    def at_part(self, part: Part, action: Callable[[str], T]) -> T:
        """Call `action` with a part's current URL. Places are tried in the order in which parts move.

        A corrupt file may be an unfinished copy, and a refusal may be a web server's way of saying "not found". So
        after either, the other places are tried too.
        """
        live = self.index_url(part.path) if part.path.endswith(COLUMN_SUFFIX) else self.path(part.path)
        staged = self.staged_url(part.path)
        fault: Exception | None = None
        for url in (live, staged, live, self.retired_url(part.path)) if staged else (live,):
            try:
                return action(url)
            except NotFoundError:
                continue
            except (CorruptDatasetError, AccessDeniedError) as error:
                fault = fault or error
        raise fault or CorruptDatasetError(
            "this part is missing. If it belongs to an old version, vacuum has removed it: read the latest. "
            "Otherwise restore it from a copy, or overwrite the dataset.",
            source=urls.redact(live),
        )

    def read_blocks(self, blocks: Iterable[Block]) -> list[bytes]:
        """Checked ranges of index files, with one request a file."""
        blocks = list(blocks)
        spans: dict[str, tuple[int, int]] = {}
        for block in blocks:
            start, end = spans.get(block.file, (block.offset, 0))
            spans[block.file] = (min(start, block.offset), max(end, block.offset + block.size))
        fetched = {file: self._read_index_file(file, *span) for file, span in spans.items()}
        contents = []
        for block in blocks:
            start = block.offset - spans[block.file][0]
            contents.append(fetched[block.file][start : start + block.size])
            if checksum(contents[-1]) != block.checksum:
                raise self._bad_index_file(block.file, "damaged")
        return contents

    def _read_index_file(self, file: str, start: int, end: int) -> bytes:
        try:
            return self.storage.read(self.index_url(file), start, end)
        except NotFoundError:
            raise self._bad_index_file(file, "missing") from None

    def _bad_index_file(self, file: str, state: str) -> CorruptDatasetError:
        return CorruptDatasetError(
            f"this index file is {state}. Restore it from a copy, or overwrite the dataset.",
            source=urls.redact(self.index_url(file)),
        )

    def parse_blocks(self, blocks: Sequence[Block], parsers: Iterable[Callable[[bytes], T]]) -> list[T]:
        parsed = []
        for block, content, parse in zip(blocks, self.read_blocks(blocks), parsers, strict=False):
            with parsing("index file", urls.redact(self.index_url(block.file))):
                parsed.append(parse(content))
        return parsed

    def read_part_lists(self, lists: Sequence[PartList]) -> list[tuple[Part, ...]]:
        """Each list is read once, however many versions share it."""
        new = [each for each in lists if each not in self._part_lists]
        parsed = self.parse_blocks([each.block for each in new], [each.parse for each in new])
        self._part_lists.update(zip(new, parsed, strict=True))
        return [self._part_lists[each] for each in lists]

    def part_indexes(self, parts: Iterable[Part]) -> list[PartIndex]:
        """The indexes of committed parts."""
        return self.parse_blocks([part.index for part in parts if part.index], itertools.repeat(PartIndex.from_bytes))

    def column_indexes(self, parts: Sequence[Part]) -> list[dict[str, ColumnIndex]]:
        """For each part, the index of each of its columns, also of those in column files."""
        indexes = iter(self.part_indexes(file for part in parts for file in (part, *part.column_files.values())))
        own = (itertools.islice(indexes, 1 + len(part.column_files)) for part in parts)
        return [{name: column for index in each for name, column in index.columns.items()} for each in own]

    def index_pages(self, part: Part) -> list[Block]:
        """The pages of a part's row index, if it has one."""
        if part.row_index is None:
            return []
        directory = part.row_index.directory
        return self.parse_blocks([directory], [lambda content: page_blocks(content, directory.file, sum(part.rows))])[0]

    def row_sources(self, part: Part) -> RowSources:
        rows = sum(part.rows)
        if part.sources is None:
            return RowSources.repeated(UNKNOWN_SOURCE, rows)
        return self.parse_blocks([part.sources], [lambda content: RowSources.from_bytes(content, rows)])[0]


def successor_path(part_path: str, staging_id: str, attempt: str) -> str:
    """The name of a replacement part. It sorts like the old part's, for engines that order files by name."""
    return f"{original_path(part_path).removesuffix('.parquet')}-{staging_id}-{attempt}.parquet"


def original_path(part_path: str) -> str:
    """The name that a part had before any edit rewrote it."""
    name = PART_NAME.fullmatch(part_path)
    assert name is not None
    return part_path.removesuffix(f"{name['edit'] or ''}.parquet") + ".parquet"


def column_path(part_path: str, number: int) -> str:
    """A name for a column file. It doesn't end in .parquet, or DuckDB would take the file for a part."""
    return f"{part_path.removesuffix('.parquet')}.{number}{COLUMN_SUFFIX}"


def _hidden(part_path: str) -> str:
    # DuckDB takes every *.parquet at any depth for data.
    return part_path.removesuffix(".parquet") + ".part"
