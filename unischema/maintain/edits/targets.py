"""The ways to choose rows to delete. Each finds its rows in any version, and makes the marks that keep them out."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from unischema.dataset.folder import DatasetFolder
from unischema.dataset.ledger.reading import Ledger
from unischema.dataset.ledger.records import SourceRecord, hashed_name, records_by_id
from unischema.dataset.marks import DELETED_KEYS, DELETED_SOURCES, EDITED, Mark, Marks, key_hash, key_text
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.metadata.provenance import UNKNOWN_SOURCE
from unischema.errors import ConflictError, NotFoundError, UsageError
from unischema.maintain.edits.key_files import KeyedRows, key_field
from unischema.maintain.edits.matching import ByCondition, ByKey, BySource, Matches, Selector, sources_of
from unischema.maintain.edits.row_numbers import NumberedRows
from unischema.maintain.edits.traces import mentions
from unischema.read.select.conditions import parse_condition
from unischema.read.select.filters import as_filter
from unischema.storage import urls
from unischema.write.plan.moves import file_of, with_folders
from unischema.write.rewrites import parts_holding


class RowSelector(ABC):
    unknown: Collection[str] = ()
    """The keys that no row has, or had when it was deleted."""
    inherited_from: Collection[int] | None = None
    """If the rows were purged from the dataset that this one copies, the numbers of the sources that gave them."""

    @abstractmethod
    def selector(self, version: Manifest) -> Selector:
        """The selector for one version. Raises UsageError or DataError if its schema can't be searched this way."""

    @abstractmethod
    def fields(self, version: Manifest) -> Collection[str]:
        """The names of the fields whose values choose the rows."""

    @abstractmethod
    def marks(self, base: Manifest, found: Mapping[str, Matches], known: Marks) -> Marks:
        """The marks that record this delete, leaving out those that are `known` already."""

    def note_unknown(self, base: Manifest, found: Mapping[str, Matches], known: Marks) -> None:  # noqa: B027
        """Set `unknown`."""

    def names(self, version: Manifest) -> set[str]:
        """The keys or file names that identify the rows, even if no such row is left."""
        return set()

    def tags_in_the_way(self, folder: DatasetFolder, tags: Sequence[str]) -> str:
        return (
            f"The purge would end the versions tagged {', '.join(tags)}, which hold these rows. "
            "Pass --drop-tags to end them all the same."
        )

    def check_not_renamed(self, folder: DatasetFolder, base: Manifest, found: Mapping[str, Matches]) -> None:
        """Raise if a given name is the new name of a renamed file. Its row has the old name, and would be missed."""
        names, chosen = self.names(base), {UNKNOWN_SOURCE, *sources_of(found)}
        ledger = Ledger.of(folder, base if names else None)
        alike = ledger.with_file_names_like(names)
        named = {r.number: r.id for r in alike if r.rows == 1 and r.number not in chosen and mentions(r.id, names)}
        first: dict[int, str] = {}
        for record in ledger.numbered(named):
            first.setdefault(record.number, record.id)
        renamed = [number for number, name in first.items() if not mentions(name, names)]
        for edit in parts_holding(folder, base, renamed).values() if renamed else ():
            number = int(edit.of_sources[0])
            raise ConflictError(
                f"{named[number]} was called {first[number]} when {folder} took it in, and its row still has that "
                f"name, so nothing was changed. Choose the row by the old name, or with --source {named[number]}."
            )


class Condition(RowSelector):
    def __init__(self, where: Any) -> None:
        self._filters = parse_condition(where) if isinstance(where, str) else where

    def selector(self, version: Manifest) -> Selector:
        names = self.fields(version)
        return ByCondition(self._filters, {n: each.names_by_id for n, each in version.classes.items() if n in names})

    def fields(self, version: Manifest) -> Collection[str]:
        classes = {name: each.names_by_id for name, each in version.classes.items()}
        return as_filter(self._filters, version.schema, classes).names

    def marks(self, base: Manifest, found: Mapping[str, Matches], known: Marks) -> Marks:
        return Marks([Mark("", EDITED, sources_of(found))] if found else [])

    def names(self, version: Manifest) -> set[str]:
        return set(_texts_in(self._filters)) - set(version.schema.fields)

    def only_values(self, version: Manifest) -> tuple[str, set[str]]:
        """If the condition is just `field = value` or `field in (...)`: that field, and those values as keys."""
        term = self._filters
        while isinstance(term, list | tuple) and len(term) == 1:
            (term,) = term
        match term:
            case (str(name), "=" | "==", value) | (str(name), "in", value) if name not in version.classes:
                values = value if isinstance(value, list | tuple | set) else [value]
                return name, {key_text(each) for each in values if isinstance(each, str | int)}
        return "", set()


def _texts_in(filters: Any) -> Iterable[str]:
    """The strings that the filters compare with by `=` or `in`."""
    if not isinstance(filters, list | tuple):
        return []
    if len(filters) == 3 and isinstance(filters[0], str):
        values = filters[2] if filters[1] == "in" else [filters[2]] if filters[1] in ("=", "==") else []
        return [value for value in values if isinstance(value, str)]
    return [text for each in filters for text in _texts_in(each)]


class Keys(RowSelector):
    def __init__(self, name: str, listed: KeyedRows) -> None:
        self._name, self._listed = name, listed
        self._cast: dict[str, frozenset[str]] = {}

    def _keys(self, version: Manifest) -> frozenset[str]:
        field, classes = key_field(version.schema, self._name), version.classes.get(self._name)
        if (kind := repr((field, classes))) not in self._cast:
            column = self._listed.columns_for(version.schema, [self._name])[self._name]
            self._cast[kind] = frozenset(self._listed.keys(field, column, classes))
        return self._cast[kind]

    def selector(self, version: Manifest) -> Selector:
        return ByKey(self._name, self._keys(version))

    def fields(self, version: Manifest) -> Collection[str]:
        return [self._name]

    def _without_tombstone(self, base: Manifest, known: Marks) -> set[str]:
        deleted = known.of_kind(DELETED_KEYS).about(self._name).hashes
        return {key for key in self._keys(base) if key_hash(key) not in deleted}

    def note_unknown(self, base: Manifest, found: Mapping[str, Matches], known: Marks) -> None:
        self.unknown = self._without_tombstone(base, known) - {key for each in found.values() for key in each.keys}

    def marks(self, base: Manifest, found: Mapping[str, Matches], known: Marks) -> Marks:
        new = self._without_tombstone(base, known)
        mark = Mark("", DELETED_KEYS, sources_of(found), self._name, sorted(map(key_hash, new)))
        return Marks([mark] if new or found else [])

    def names(self, version: Manifest) -> set[str]:
        return set(self._keys(version)) if version.schema.fields[self._name].type_name == "str" else set()


class Numbered(RowSelector):
    def __init__(self, rows: NumberedRows) -> None:
        self._rows = rows

    def selector(self, version: Manifest) -> Selector:
        return self._rows.selector(version)

    def fields(self, version: Manifest) -> Collection[str]:
        return ()

    def marks(self, base: Manifest, found: Mapping[str, Matches], known: Marks) -> Marks:
        return Marks([Mark("", EDITED, sources_of(found))])


class Sources(RowSelector):
    def __init__(self, folder: DatasetFolder, given: Sequence[urls.UrlLike], past_too: bool) -> None:
        """With `past_too`, a source needn't be in the latest version."""
        self._folder, self._past_too = folder, past_too
        # Not every source is a file: a PythonSource's inputs have names of their own.
        self._urls = {os.fspath(url): urls.identity(urls.normalize(url)) for url in given}
        spellings = [*self._urls, *self._urls.values()]
        self._all = {*map(hashed_name, spellings), *spellings, *(name.removesuffix("/") for name in spellings)}
        if not given:
            raise UsageError("Name at least one source.")

    def _is_named(self, name: str) -> bool:
        return not self._all.isdisjoint(_with_folders(name))

    def _records(self, version: Manifest) -> dict[str, list[SourceRecord]]:
        return records_by_id(Ledger.of(self._folder, version).named((), self._all), self._is_named)

    def selector(self, version: Manifest) -> Selector:
        held = [record for records in self._records(version).values() for record in records if record.rows]
        if unknown := [record.id for record in held if record.number == UNKNOWN_SOURCE]:
            raise UsageError(
                f"The rows of {unknown[0]} can't be found: they were first written in format 1, which didn't record "
                "where rows came from. Delete them by --key or --where."
            )
        return BySource(sorted({record.number for record in held}))

    def fields(self, version: Manifest) -> Collection[str]:
        return ()

    def check_not_renamed(self, folder: DatasetFolder, base: Manifest, found: Mapping[str, Matches]) -> None:
        """Nothing to check: sources are looked up in the ledger, which has their current names."""

    def marks(self, base: Manifest, found: Mapping[str, Matches], known: Marks) -> Marks:
        records, tombstones = self._records(base), known.of_kind(DELETED_SOURCES)
        names = self.names(base)
        hashes = {hashed_name(name) for name in names}
        deleted, places = tombstones.hashes, {place for name in names for place in _with_folders(name)}
        recorded = hashes | deleted
        for given, url in self._urls.items():
            if not any(each.removesuffix("/") in places or hashed_name(each) in recorded for each in (given, url)):
                raise NotFoundError(
                    f"{self._folder} has no source {url}, nor any below it. "
                    "`unischema head -f __source__` shows how its sources are spelt."
                )
        numbers = sorted(
            {each.number for held in records.values() for each in held} - tombstones.sources - {UNKNOWN_SOURCE}
        )
        new = (hashes | set(map(hashed_name, self._urls.values()))) - deleted
        return Marks(
            [Mark("", DELETED_SOURCES, sorted({*numbers, *sources_of(found)}), "", sorted(new))] if new or found else []
        )

    def names(self, version: Manifest) -> set[str]:
        if not self._past_too:
            return set(self._records(version))
        folder = self._folder
        versions = (folder.read_manifest(each) for each in folder.versions() if not version.purge_that_ended(each))
        return set(filter(self._is_named, Ledger.of_versions(folder, versions).named((), self._all).ids()))


def _with_folders(name: str) -> Iterator[str]:
    """A source's name, its file's, and those of all the folders above it."""
    yield name
    yield from with_folders(file_of(name))
