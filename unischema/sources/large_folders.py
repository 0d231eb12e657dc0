"""Listing large folders in tasks, and dividing their files into sections that later tasks take one at a time.

Listing goes in rounds. A task lists a bounded number of files, stores them sorted, and returns what is left of its
work: more folders, or on S3 and Google Cloud Storage, more ranges of keys. The driver sees only a summary of each page.
"""

from __future__ import annotations

import bisect
import itertools
import os
import string
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from unischema.dataset.ledger.records import sort_key
from unischema.sources.files import shown
from unischema.sources.scratch import Scratch, StoredList, Workspace
from unischema.storage import FileInfo, Storage
from unischema.storage.backends.local import names_in, stat_listed

MOST_ON_DRIVER = 30_000
"""Up to this many files are listed by the driver, so that a small job starts no tasks to find out what to do."""
SECTION_FILES = 16_384
_SAMPLES_IN_SECTION = 16
_PAGES_IN_SECTION = 8
_MOST_RANGES = 256

Entry = str | FileInfo
"""A local file is listed by its path alone. The task that takes its section asks for its size and times."""
Pick = Callable[[str, list[str]], list[str]]
"""Given a top folder and the URLs of some files in one folder below it, it picks the few that the driver is to see."""


class ListingPage(NamedTuple):
    top: str
    first: str
    last: str
    """The least and the greatest `sort_key` of its files."""
    entries: StoredList


@dataclass(frozen=True)
class FileRange:
    """The listed files whose `sort_key` is at least `start` and less than `stop`."""

    scratch: Scratch
    start: str
    stop: str | None
    pages: list[ListingPage] = field(default_factory=list)

    def by_top(self) -> Iterator[tuple[str, list[FileInfo]]]:
        for top, pages in itertools.groupby(self.pages, lambda page: page.top):
            entries: list[Entry] = []
            for page in pages:
                held = self.scratch.read([page.entries])
                end = None if self.stop is None else bisect.bisect_left(held, self.stop, key=_key)
                entries += held[bisect.bisect_left(held, self.start, key=_key) : end]
            with self.scratch.storage.explain_errors("list", top):
                files = list(filter(None, (stat_listed(each) if isinstance(each, str) else each for each in entries)))
            yield top, files


@dataclass
class Listed:
    """What listing tasks have found."""

    pages: list[ListingPage] = field(default_factory=list)
    samples: list[str] = field(default_factory=list)
    """The keys of a fixed share of the files, chosen by their hashes."""
    picked: list[tuple[str, str]] = field(default_factory=list)
    """Top folders and URLs."""
    links: list[str] = field(default_factory=list)
    """The real paths of the linked folders that were met."""
    rest: list[_Folders | _Keys] = field(default_factory=list)
    is_out_of_order: bool = False

    def ranges(self, tops: Sequence[str], scratch: Scratch) -> list[FileRange]:
        """Ranges that cover all keys. Files whose names agree up to the first dot, as sidecars do, stay together."""
        folders = tuple(shown(top).removesuffix("/") + end for top in tops for end in "/\0")
        keys = sorted(key for key in self.samples if key.startswith(folders))[_SAMPLES_IN_SECTION::_SAMPLES_IN_SECTION]
        starts = ["", *sorted({f"{folder}\0{name.partition('.')[0]}." for folder, name in map(_split, keys)})]
        ranges = [FileRange(scratch, start, stop) for start, stop in itertools.pairwise([*starts, None])]  # type: ignore[arg-type]
        for page in sorted((page for page in self.pages if page.top in tops), key=lambda page: page[:3]):
            for each in ranges[bisect.bisect_right(starts, page.first) - 1 : bisect.bisect_right(starts, page.last)]:
                each.pages.append(page)
        return ranges


def few_files(tops: Sequence[str], storage: Storage) -> dict[str, list[FileInfo]] | None:
    """All the files below each folder, or None if there are too many for the driver."""
    found, room = {}, MOST_ON_DRIVER
    for top in tops:
        with storage.explain_errors("list", top):
            if top.startswith("/") and not _has_at_most(top, room):  # a walk would hold all of a large folder at once
                return None
        files = storage.walk_after(top, "") if storage.backend(top).lists_key_ranges else storage.walk(top)
        found[top] = sorted(itertools.islice(files, room + 1), key=lambda file: file.url)
        if (room := room - len(found[top])) < 0:
            return None
    return found


def _has_at_most(top: str, most: int) -> bool:
    folders = [top]
    while folders:
        for path, is_folder in names_in(folders.pop()):
            folders += [path] if is_folder else []
            if (most := most - 1) < 0:
                return False
    return True


def list_in_tasks(tops: Sequence[str], storage: Storage, workspace: Workspace, pick: Pick) -> Listed | None:
    """None if the folders overlap, directly or through links. Only the driver's listing takes such files once."""
    real = [os.path.realpath(top) if top.startswith("/") else top for top in tops]
    first_round = [_Keys(top) if storage.backend(top).lists_key_ranges else _Folders(top, [top]) for top in tops]
    found, task = Listed(rest=list(first_round)), _ListTask(storage, workspace.scratch, pick, SECTION_FILES)
    while not _overlap([*real, *found.links]):
        if not found.rest:
            return found
        results, found.rest = workspace.engine.map(task, found.rest, "Listing"), []
        for result in results:
            for name in ("pages", "samples", "picked", "links", "rest"):
                getattr(found, name).extend(getattr(result, name))
        if any(result.is_out_of_order for result in results):
            found = Listed(rest=[_Folders(top, [top]) for top in tops])
    return None


def _overlap(folders: Sequence[str]) -> bool:
    ordered = sorted(folder.removesuffix("/") + "/" for folder in folders)
    return any(later.startswith(earlier) for earlier, later in itertools.pairwise(ordered))


@dataclass(frozen=True)
class _Folders:
    top: str
    folders: list[str]

    def list_some(self, storage: Storage, most: int, found: Listed) -> list[Entry]:
        waiting, entries, done = sorted(self.folders, reverse=True), list[Entry](), 0
        while waiting and len(entries) + done < most:
            folder, inner, done = waiting.pop(), list[str](), done + 1
            if folder.startswith("/"):
                for path, is_folder in names_in(folder):
                    (inner if is_folder else entries).append(path)
            else:
                for entry in storage.children(folder):
                    inner.append(entry.url) if entry.is_dir else entries.append(entry)
            if links := [path for path in inner if path.startswith("/") and os.path.islink(path)]:
                found.links += map(os.path.realpath, links)
                found.rest.append(replace(self, folders=links))  # the driver first checks that they form no loop
            waiting += sorted(set(inner) - set(links), reverse=True)
        step = max(done // 2, 1)  # the folders that are left are taken to be about as large as those that are done
        found.rest += [replace(self, folders=waiting[at : at + step]) for at in range(0, len(waiting), step)]
        return entries


@dataclass(frozen=True)
class _Keys:
    """The files whose URLs sort after `after`, up to and including `last`."""

    top: str
    after: str = ""
    last: str | None = None

    def list_some(self, storage: Storage, most: int, found: Listed) -> list[Entry]:
        files = storage.walk_after(self.top, self.after)
        inside = itertools.takewhile(lambda file: self.last is None or file.url <= self.last, files)
        listed = list(itertools.islice(inside, most))
        names = [file.url for file in listed]
        found.is_out_of_order = names != sorted(names)
        if len(listed) == most:
            bounds = [names[-1], *self._cuts(names[0], names[-1])]
            found.rest += map(_Keys, itertools.repeat(self.top), bounds, [*bounds[1:], self.last])
        return list(listed)

    def _cuts(self, first: str, last: str) -> list[str]:
        """Guesses at where the remaining keys lie. After `ab31`, these are `ab4` to `ab9`, `ac` to `az`, and so on."""
        cuts = []
        differs = sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, first, last)))
        is_hex = set(first[differs:][:8] + last[differs:][:8]) <= set(string.hexdigits)
        is_hex = is_hex and not (first[differs:][:8] + last[differs:][:8]).isdigit()
        alphabets = (string.digits + "abcdef" * is_hex, string.ascii_lowercase, string.ascii_uppercase)
        for place in range(len(self.top) + 1, min(differs + 1, len(last))):
            alphabet = next((each for each in alphabets if last[place] in each), "")
            cuts += [last[:place] + letter for letter in alphabet if letter > last[place]]
        cuts = sorted(cut for cut in cuts if self.last is None or cut < self.last)
        return cuts[:_MOST_RANGES]


@dataclass(frozen=True)
class _ListTask:
    storage: Storage
    scratch: Scratch
    pick: Pick
    section_files: int

    def __call__(self, work: _Folders | _Keys) -> Listed:
        found = Listed()
        with self.storage.explain_errors("list", work.top):
            listed = work.list_some(self.storage, 2 * self.section_files, found)
        keys = list(map(_key, listed))
        entries = [listed[at] for at in sorted(range(len(keys)), key=keys.__getitem__)]
        keys.sort()
        size, rarity = (max(self.section_files // count, 1) for count in (_PAGES_IN_SECTION, _SAMPLES_IN_SECTION))
        stored = self.scratch.write({at: entries[at : at + size] for at in range(0, len(keys), size)})
        found.pages = [ListingPage(work.top, keys[at], keys[at : at + size][-1], each) for at, each in stored.items()]
        found.samples = [key for key in keys if not zlib.crc32(key.encode(errors="surrogatepass")) % rarity]
        start = 0
        while start < len(keys):
            stop = bisect.bisect_left(keys, _split(keys[start])[0] + "\1", start)
            found.picked += [(work.top, url) for url in self.pick(work.top, list(map(_url, entries[start:stop])))]
            start = stop
        return found


def _url(entry: Entry) -> str:
    return entry if isinstance(entry, str) else entry.url


def _key(entry: Entry) -> str:
    return sort_key(entry if isinstance(entry, str) else shown(entry.url))


def _split(key: str) -> list[str]:
    """A key's folder and file name."""
    return key.split("\0", 1)
