"""Finding the rows that an edit is about, part by part."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from unischema.dataset.folder import DatasetFolder, original_path
from unischema.dataset.marks import key_texts
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.metadata.parts import Part
from unischema.dataset.purges import ContentFinder
from unischema.dataset.row_index import PAGE_ROWS, IndexPage
from unischema.dataset.table import by_range
from unischema.dataset.version_table import VersionTable
from unischema.maintain.edits.editor import Editor
from unischema.read.fetch.held import take_rows
from unischema.read.options import SelectOptions
from unischema.read.select.selection import Selection
from unischema.write.task.rewrite import part_table, without_parts

_Read = Callable[[Sequence[str]], Mapping[str, pa.Array]]

_TASK_GROUPS = 4096
_TASK_ROWS = 2_000_000


@dataclass
class Matches:
    """The rows of one part that a selector matched."""

    rows: NDArray[np.int64]
    sources: NDArray[np.int64]
    """The source number of each row."""
    keys: list[str] = field(default_factory=list)
    digests: list[int] = field(default_factory=list)
    """For each row, a digest of its current values in the fields that the edit sets."""
    texts: set[str] = field(default_factory=set)
    """The values of the rows' text fields. Only `WithTexts` fills this in."""
    identities: list[Any] = field(default_factory=list)
    """For a purge: what each row is recognised by."""


class Selector(Protocol):
    def find(self, table: VersionTable) -> Matches: ...


@dataclass(frozen=True)
class ByCondition:
    filters: Any
    classes: Mapping[str, Mapping[int, str]]

    def find(self, table: VersionTable) -> Matches:
        table.classes = self.classes
        rows = Selection(table, SelectOptions(self.filters), None, 1).row_numbers(table)
        return Matches(rows, table.source_numbers_of(rows))


@dataclass(frozen=True)
class BySource:
    numbers: Sequence[int]

    def find(self, table: VersionTable) -> Matches:
        by_row = table.folder.row_sources(table.manifest.parts[0]).by_row()
        rows = np.flatnonzero(np.isin(by_row, self.numbers))
        return Matches(rows, by_row[rows])


@dataclass(frozen=True)
class ByKey:
    name: str
    keys: frozenset[str]
    compared: Sequence[str] = ()

    def find(self, table: VersionTable) -> Matches:
        rows: list[int] = []
        keys: list[str] = []
        digests: list[int] = []
        for start, read in _row_ranges(table, [self.name, *self.compared]):
            texts = key_texts(read([self.name])[self.name])
            found = {row: text for row, text in enumerate(texts) if text is not None and text in self.keys}
            rows += (start + row for row in found)
            keys += found.values()
            if found and self.compared:
                stored = read(self.compared)
                digests += row_digests(take_rows(stored[name], np.array(list(found))) for name in self.compared)
        numbers = np.array(rows, np.int64)
        return Matches(numbers, table.source_numbers_of(numbers), keys, digests)


@dataclass(frozen=True)
class ByNumber:
    rows: Sequence[int]

    def find(self, table: VersionTable) -> Matches:
        rows = np.array(self.rows, np.int64)
        return Matches(rows, table.source_numbers_of(rows))


@dataclass(frozen=True)
class ByPlace:
    places: Mapping[str, tuple[int, NDArray[np.int64]]]
    """Keyed by a part's `original_path`: the row number of its first row, and the wanted rows within the part."""
    compared: Sequence[str] = ()

    def find(self, table: VersionTable) -> Matches:
        first, rows = self.places.get(original_path(table.manifest.parts[0].path), (0, np.zeros(0, np.int64)))
        found = Matches(rows, table.source_numbers_of(rows), list(map(str, (rows + first).tolist())))
        for _, own, cells in cells_around(table, rows, self.compared) if self.compared else ():
            found.digests += row_digests(take_rows(cells[name], own) for name in self.compared)
        return found


@dataclass(frozen=True)
class ByContent:
    """Finds rows by content digest. A row appears once for each digest that it matches, given in `identities`."""

    finder: ContentFinder

    def find(self, table: VersionTable) -> Matches:
        hits = self.finder.in_table(table)
        rows = np.array([row for _, row in hits], np.int64)
        return Matches(rows, table.source_numbers_of(rows), identities=[content for content, _ in hits])


@dataclass(frozen=True)
class WithTexts:
    """Also collects the matched rows' text values, such as file names, so a purge can remove them elsewhere."""

    selector: Selector

    def find(self, table: VersionTable) -> Matches:
        found = self.selector.find(table)
        names = [name for name, each in table.schema.fields.items() if each.arrow_field.type == pa.string()]
        for _, rows, cells in cells_around(table, np.unique(found.rows), names) if names else ():
            for column in cells.values():
                found.texts.update(filter(None, key_texts(take_rows(column, rows))))
        return found


def cells_around(
    table: VersionTable, ascending: NDArray[np.int64], names: Sequence[str]
) -> Iterator[tuple[int, NDArray[np.int64], dict[str, pa.Array]]]:
    """For each row group that has some of the rows: its number, their places in it, and its columns."""
    return ((group, rows, table.read(group, names)) for group, rows in by_range(table.group_starts, ascending))


def row_digests(columns: Iterable[pa.Array]) -> list[int]:
    rows = zip(*(column.to_pylist() for column in columns), strict=True)
    return [xxhash.xxh3_128_intdigest(ascii(row).encode()) for row in rows]


def find(
    editor: Editor, version: Manifest, selector: Selector, parts: Iterable[Part] | None = None, *, cached: bool = True
) -> dict[str, Matches]:
    """The matching rows of each part that has any, keyed by the part's path.

    With `cached`, which is for the edit's main selector, each part is searched once however often the edit retries.
    """
    scans = editor.scans if cached else {}
    parts = list(version.parts if parts is None else parts)
    batches = list(_batches(part for part in parts if part.path not in scans))
    task = functools.partial(_search, editor.folder, without_parts(version), selector)
    # A single batch is searched in this process, to avoid starting the engine.
    for found in editor.engine.map(task, batches, "Searching") if len(batches) > 1 else map(task, batches):
        scans |= found
    return {part.path: scans[part.path] for part in parts if len(scans[part.path].rows)}


def sources_of(found: Mapping[str, Matches]) -> list[int]:
    return sorted({number for each in found.values() for number in np.unique(each.sources).tolist()})


def _search(folder: DatasetFolder, version: Manifest, selector: Selector, parts: list[Part]) -> dict[str, Matches]:
    return {part.path: selector.find(part_table(folder, version, part)) for part in parts}


def _batches(parts: Iterable[Part]) -> Iterator[list[Part]]:
    batch: list[Part] = []
    groups = rows = 0
    for part in parts:
        batch.append(part)
        groups, rows = groups + len(part.rows), rows + sum(part.rows)
        if groups >= _TASK_GROUPS or rows >= _TASK_ROWS:
            yield batch
            batch, groups, rows = [], 0, 0
    if batch:
        yield batch


def _row_ranges(table: VersionTable, names: Sequence[str]) -> Iterator[tuple[int, _Read]]:
    """Yields (first row, read function) for ranges of rows.

    Small columns beside photos are read from their copies in the row index, which takes fewer requests.
    """
    pages = [table.index_page(0, number) for number in range(-(-table.num_rows // PAGE_ROWS))]
    if all(page and page.copies.keys() >= set(names) for page in pages):
        copies = (functools.partial(_copies, page) for page in pages if page)
        return zip(itertools.count(0, PAGE_ROWS), copies, strict=False)
    starts = enumerate(table.group_starts[:-1].tolist())
    return ((start, functools.partial(table.read, group)) for group, start in starts)


def _copies(page: IndexPage, names: Sequence[str]) -> Mapping[str, pa.Array]:
    return {name: page.copies[name] for name in names}
