"""A purge: deleting rows, ending the versions that hold them, and removing their traces from the folder."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unischema.dataset.ledger.pieces import NewPiece, Piece, new_pieces
from unischema.dataset.ledger.reading import Ledger, is_blank, pieces_in
from unischema.dataset.ledger.records import SourceRecord, hashed_ends, hashed_name
from unischema.dataset.marks import (
    ADDED_FIELD,
    DELETED_KEYS,
    DELETED_SOURCES,
    EDITED,
    PURGED_FROM,
    PURGED_NAMES,
    Mark,
    Marks,
    key_hash,
)
from unischema.dataset.metadata.blocks import Block
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.metadata.parts import Part
from unischema.dataset.metadata.provenance import UNKNOWN_SOURCE
from unischema.dataset.purges import Content, ContentFinder, content_in, content_marks, file_content, source_marks
from unischema.errors import ConflictError, CorruptDatasetError, DataError, UsageError
from unischema.maintain.edits.editor import Edited, Editor, PlannedEdit
from unischema.maintain.edits.matching import ByContent, ByNumber, Matches, Selector, WithTexts, find, sources_of
from unischema.maintain.edits.recognising import Recognising, WithIdentities
from unischema.maintain.edits.targets import Condition, Keys, RowSelector, Sources
from unischema.maintain.edits.traces import Traces, is_file_name, mentions
from unischema.maintain.inventory import Inventory, Role
from unischema.maintain.versions import read_tags
from unischema.schema.dtypes import NUMBERS
from unischema.threads import map_in_threads
from unischema.write.operations import Change, Overwrite, Purge
from unischema.write.plan.moves import file_of
from unischema.write.task.rewrite import RemoveRows, part_table


@dataclass(frozen=True)
class _Past:
    """The latest version, and the manifests, marks and parts that remain of the earlier versions."""

    base: Manifest
    marks: Marks
    versions: list[Manifest]
    marks_ever: Marks
    ledger: Ledger
    """The combined ledger of all versions."""
    retired: dict[str, tuple[Manifest, Part]]
    """The parts that only earlier versions hold, keyed by path, each with the last version that held it."""


@dataclass(frozen=True)
class _Chosen:
    """The rows to purge. The mappings are by the paths of parts."""

    names: set[str]
    present: dict[str, Matches]
    earlier: dict[str, Matches]
    copies: dict[str, Matches]
    blind: set[str]
    """The retired parts that couldn't be searched, as when their schema lacks the field that selects the rows."""
    removed: dict[str, NDArray[np.int64]]
    """The rows that leave the latest version: those that are present, and their copies."""
    counts: dict[int, int]
    """For each source of purged rows, by its number: how many of its rows leave the latest version."""
    recognised_by: Recognising


class Purging:
    """Runs a purge. Its work is derived from the folder's current state, so a rerun finishes a killed purge."""

    def __init__(self, editor: Editor, target: RowSelector, drop_tags: bool, copies: str | None) -> None:
        self._editor, self._folder, self._target, self._drop_tags = editor, editor.folder, target, drop_tags
        self._copies, self._copies_removed = copies, 0
        self._traces = Traces(self._folder)
        self._ended: list[int] = []

    def run(self) -> Edited:
        result = self._editor.run(self._propose)
        if not self._editor.dry_run:
            self._traces.remove()
        return dataclasses.replace(
            result, ended_versions=self._ended, dropped_tags=self._traces.tags, copies=self._copies_removed
        )

    def _propose(self, base: Manifest) -> PlannedEdit | None:
        folder, target = self._folder, self._target
        self._editor.rewrites.forget()  # another writer's rows may change which rows of a part are copies
        # List the files before the commit. Jobs that are running now can't commit them later: they must stage again.
        traces = self._traces = Traces(folder, list(folder.storage.walk(folder.url)))
        past = self._read_past(base)
        chosen, known = self._choose(past), past.marks
        marks = target.marks(base, chosen.present, known) + self._tombstones_to_keep(base, known)
        tombstones = self._tombstones_for_lost_rows(past, chosen)
        recorded = self._content_marks(past, chosen) if target.inherited_from is None else Marks()
        hidden = self._find_traces(past, chosen, content_in(recorded.for_any_source))
        self._end_versions(base, past.versions)
        inventory = Inventory(folder, past.versions)
        has_leftovers = any(inventory.role(file) is Role.LEFTOVER for file in traces.files)
        if not (chosen.removed or marks or tombstones or self._ended or has_leftovers or content_in(recorded)):
            return None
        names = set(hidden)
        if isinstance(target, Condition):
            marks = target.marks(base, chosen.earlier | chosen.present, known)  # also for rows deleted earlier
            names |= target.only_values(base)[1]  # so that a rerun doesn't think vacuum removed these rows
        marks += [Mark("", EDITED, sources_of(chosen.copies))] if chosen.copies else []
        if chosen.recognised_by.survives_changes:  # reloading these sources can't bring the rows back
            marks = Marks(dataclasses.replace(m, kind=DELETED_KEYS) if m.kind == EDITED else m for m in marks)
        hashes = {*map(hashed_name, names), *(end for name in hidden for end in hashed_ends(file_of(name)))}
        marks += [*tombstones, *recorded, Mark("", PURGED_NAMES, hashes=sorted(hashes))]

        def amend(change: Change) -> Change:
            change = dataclasses.replace(change, ends=self._ended)
            if set(traces.ledger).isdisjoint(base.ledger):
                return change
            pieces: list[Piece | NewPiece] = []
            for piece in Ledger.of(folder, base).pieces:
                records = (r.hidden() if r.id in hidden else r for r in Ledger(folder, [piece]))
                pieces += new_pieces(records) if piece.block in traces.ledger else [piece]
            return dataclasses.replace(change, ledger=pieces, logs=((), base.marks))

        return PlannedEdit(
            Purge,
            {path: RemoveRows(rows) for path, rows in chosen.removed.items()},
            marks=Marks(dataclasses.replace(mark, purged=True) for mark in marks),
            removed=sum(map(len, chosen.removed.values())),
            amend=amend,
        )

    def _read_past(self, base: Manifest) -> _Past:
        folder = self._folder
        versions = [folder.read_manifest(number) for number in folder.versions() if number <= base.version]
        logs = {each.marks: each for each in versions if each.marks}.values()
        ever = Marks(mark for each in logs for mark in Marks.of(folder, each))
        retired, self._traces.lost_parts = self._retired_parts(base, versions)
        return _Past(base, Marks.of(folder, base), versions, ever, Ledger.of_versions(folder, versions), retired)

    def _choose(self, past: _Past) -> _Chosen:
        folder, target, base = self._folder, self._target, past.base

        def selector_for(version: Manifest) -> Selector:
            named = target.only_values(version)[0] if isinstance(target, Condition) else ""
            return WithTexts(WithIdentities.of(target.selector(version), version, past.marks_ever, named))

        present = find(self._editor, base, selector_for(base))
        target.check_not_renamed(folder, base, present)
        earlier, blind = self._search(past, selector_for, cached=True)
        target.note_unknown(base, earlier | present, past.marks)
        # Vacuum may have removed a file's row from every version, and then only the ledger knows its content.
        names = target.names(base)
        lost = set(filter(is_file_name, names)).difference(*(each.texts for each in (earlier | present).values()))
        files = [r for r in past.ledger.with_file_names_like(lost) if r.rows == 1 and mentions(r.id, lost)]
        live = self._sources_left(base, {}, files)
        files = [record for record in files if record.number not in live]
        rows = Recognising(self._editor, base, present)
        identities = [identity for each in earlier.values() for identity in each.identities]
        contents = {content for record in files if (content := file_content(record))}
        rows.decide(identities, contents, self._copies, by_name=not isinstance(target, Condition))
        copies = {
            part.path: WithTexts(ByNumber(rows.copies[part.path])).find(part_table(folder, base, part))
            for part in base.parts
            if part.path in rows.copies
        }
        self._copies_removed = sum(len(each.rows) for each in copies.values())
        removed = {path: each.rows for path, each in (present | copies).items()}
        removed |= {path: np.union1d(present[path].rows, copies[path].rows) for path in present.keys() & copies.keys()}
        counts = dict.fromkeys([*(record.number for record in files), *sources_of(earlier)], 0)
        counts |= Counter(number for each in (*present.values(), *copies.values()) for number in each.sources.tolist())
        if isinstance(target, Sources):  # also the rows of those sources that were deleted before
            counts |= {r.number: r.rows for r in past.ledger.named(names) if counts.get(r.number)}
        return _Chosen(names, present, earlier, copies, blind, removed, counts, rows)

    def _content_marks(self, past: _Past, chosen: _Chosen) -> Marks:
        """The marks that record the purged rows' content and sources, leaving out what is recorded already."""
        base, counts, rows = past.base, chosen.counts, chosen.recognised_by
        noted, contents = past.marks.of_kind(PURGED_FROM).hashes, content_in(past.marks)
        sources = {r.number: r for r in past.ledger.numbered(counts.keys() - {UNKNOWN_SOURCE})}.values()
        purged = [(r, counts[r.number] or 1) for r in sources if counts[r.number] or hashed_name(r.id) not in noted]
        fields: Collection[str] = {
            name for content in rows.contents | rows.in_same_source - rows.keys for name in content.fields
        }
        if fields and isinstance(self._target, Keys):
            fields = self._target.fields(base)
        purged_from, *of_files = source_marks(self._folder, base, purged, fields)
        new = (rows.contents | content_in(Marks(of_files))) - contents
        # A source file with a single row is recognised by the file's checksum, so its row's name isn't needed.
        names = set() if sources and all(map(file_content, sources)) else rows.names - contents
        same_source = content_marks(rows.in_same_source if purged else (), same_source=True)
        same_source += content_marks(names, same_source=True, except_job=base.job.fingerprint)
        return Marks([purged_from, *content_marks(new), *same_source])

    def _tombstones_for_lost_rows(self, past: _Past, chosen: _Chosen) -> Marks:
        """Tombstones for the keys in a condition such as `id = 5`, where vacuum has removed the rows' content."""
        base, lost = past.base, {part.path for part in self._traces.lost_parts}
        readable = (each for each in past.versions if not base.purge_that_ended(each.version))
        if not isinstance(self._target, Condition) or not any(p.path in lost for v in readable for p in v.parts):
            return Marks()
        name, values = self._target.only_values(base)
        if chosen.counts:
            values &= chosen.names.difference(*(each.texts for each in (chosen.earlier | chosen.present).values()))
            values = {value for value in values if not is_file_name(value)}
        purged_before = past.marks.of_kind(PURGED_NAMES).hashes
        hashes = sorted(key_hash(value) for value in values if hashed_name(value) not in purged_before)
        is_filled_by_jobs = name not in past.marks.of_kind(ADDED_FIELD).subjects
        return Marks([Mark("", DELETED_KEYS, (), name, hashes)] if hashes and is_filled_by_jobs else [])

    def _find_traces(self, past: _Past, chosen: _Chosen, contents: set[Content]) -> set[str]:
        """Note what is to be removed from the folder, and return the sources' names that are to be hidden."""
        traces, ledger, names = self._traces, past.ledger, chosen.names
        # A purge that was killed may have removed the chosen rows already, so what it recorded is searched for too.
        contents = contents | content_in(past.marks.for_any_source)
        alike, _ = self._search(past, lambda v: WithTexts(ByContent(ContentFinder(contents, v.schema))), cached=False)
        matches = (each for found in (chosen.present, chosen.earlier, chosen.copies, alike) for each in found.values())
        traces.texts = set().union(*(each.texts for each in matches))
        traces.names = names | set(filter(is_file_name, traces.texts))
        files = itertools.chain(ledger.with_keys({c.digest for c in contents if not c.fields}), ledger.unkeyed())
        whole = {record.number for record in files if file_content(record) in contents}
        numbers = {*chosen.counts, *whole, *sources_of(alike), *self._deleted_before(past.marks, traces.texts | names)}
        numbers |= _numbers_of(ledger, names) if isinstance(self._target, Sources) else set()
        numbers.update(self._target.inherited_from or ())
        traces.sources = set(ledger.numbered(numbers - {UNKNOWN_SOURCE}).ids())
        numbers |= _numbers_of(ledger, traces.sources)
        traces.parts = [part for part in past.base.parts if part.path in chosen.removed]
        traces.parts += self._retired_parts_holding(past, {*chosen.earlier, *alike}, chosen.blind, numbers, whole)
        traces.parts += self._column_files_holding(past)
        hidden = self._names_to_hide(past, chosen.removed)
        traces.names |= hidden
        traces.ledger = self._blocks_naming(past, hidden)
        return hidden

    def _tombstones_to_keep(self, base: Manifest, known: Marks) -> Marks:
        """The tombstones of an earlier, plain delete of these rows. Marked as purged, they survive a restore."""
        every = self._target.marks(base, {}, known.of_purges)
        tombstones = known.of_kind(DELETED_KEYS, DELETED_SOURCES)
        deleted = tombstones.hashes - tombstones.of_purges.hashes
        narrowed = (dataclasses.replace(mark, hashes=sorted(deleted.intersection(mark.hashes))) for mark in every)
        return Marks(mark for mark in narrowed if mark.hashes)

    def _retired_parts(
        self, base: Manifest, versions: list[Manifest]
    ) -> tuple[dict[str, tuple[Manifest, Part]], list[Part]]:
        """The parts that only earlier versions hold: those that still exist, by path, and those that are gone."""
        live = {part.path for part in base.parts}
        parts = {part.path: (each, part) for each in versions for part in each.parts if part.path not in live}

        def exists(entry: tuple[Manifest, Part]) -> bool:
            try:
                return bool(self._folder.at_part(entry[1], self._folder.storage.stat))
            except CorruptDatasetError:
                return False

        present = dict(zip(parts, map_in_threads(exists, parts.values()), strict=True))
        return {p: each for p, each in parts.items() if present[p]}, [
            part for p, (_, part) in parts.items() if not present[p]
        ]

    def _search(
        self, past: _Past, selector_for: Callable[[Manifest], Selector], cached: bool
    ) -> tuple[dict[str, Matches], set[str]]:
        """Search the retired parts. Returns the matches by path, and the paths of parts that couldn't be searched."""
        held: dict[str, Matches] = {}
        blind: set[str] = set()
        for _, group in itertools.groupby(sorted(past.retired.values(), key=_version_of), _version_of):
            versions, parts = zip(*group, strict=True)
            try:
                held |= find(self._editor, versions[0], selector_for(versions[0]), parts, cached=cached)
            except (UsageError, DataError):
                blind.update(part.path for part in parts)
        return held, blind

    def _retired_parts_holding(
        self, past: _Past, held: set[str], blind: set[str], numbers: set[int], whole: set[int]
    ) -> Iterator[Part]:
        """The retired parts that hold the rows. Where values may have changed since, parts are matched by source.

        `numbers` are the sources that gave the rows, and `whole` those that gave no other row.
        """
        versions, marks, chosen_by = past.versions, past.marks_ever, set(self._target.fields(past.base))
        was_updated = any(chosen_by.intersection(fields.split(",")) for fields in marks.of_kind(EDITED).subjects)
        was_overwritten = isinstance(self._target, Condition) and any(v.operation == Overwrite.name for v in versions)
        is_inherited = self._target.inherited_from is not None  # a copy may have transformed the rows' values
        goes_by_source = isinstance(self._target, Sources) or was_updated or was_overwritten or is_inherited
        for path, (_, part) in past.retired.items():
            try:
                own = set() if path in held else set(self._folder.row_sources(part).numbers.tolist())
            except CorruptDatasetError:
                own = {UNKNOWN_SOURCE}
            may_hold = own & numbers if goes_by_source or path in blind else (own & whole) - {UNKNOWN_SOURCE}
            if path in held or may_hold or (path in blind and UNKNOWN_SOURCE in own):
                yield part

    def _column_files_holding(self, past: _Past) -> list[Part]:
        """Every column file that the purged parts have ever had, and all replaced column files of text or bytes.

        The latter aren't searched, so they might hold a purged row's name.
        """
        paths = {part.path for part in (*self._traces.parts, *self._traces.lost_parts)}
        live = {file.path for part in past.base.parts for file in part.column_files.values()}
        found = {}
        for version in (each for each in past.versions if each.detached):
            may_name = {name for name in version.detached if version.schema.fields[name].type_name not in NUMBERS}
            for part in version.parts:
                for name, file in part.column_files.items():
                    if part.path in paths or (self._traces.parts and name in may_name and file.path not in live):
                        found[file.path] = file
        return list(found.values())

    def _deleted_before(self, known: Marks, names: set[str]) -> set[int]:
        """The sources of the rows that an earlier delete removed by these keys. Vacuum may have removed their parts."""
        hashes = set(map(key_hash, names))
        return Marks(mark for mark in known.of_kind(DELETED_KEYS) if set(mark.hashes) <= hashes and mark.hashes).sources

    def _sources_left(
        self, base: Manifest, removed: Mapping[str, NDArray[np.int64]], among: Collection[SourceRecord]
    ) -> set[int]:
        """The source numbers of the records in `among` that still have rows once `removed` is taken out."""
        wanted, left = np.array([record.number for record in among], np.int64), set[int]()
        for part in base.parts if among else ():
            by_row = self._folder.row_sources(part)
            numbers = np.delete(by_row.by_row(), removed[part.path]) if part.path in removed else by_row.numbers
            left.update(numbers[np.isin(numbers, wanted)].tolist())
        return left - {UNKNOWN_SOURCE}

    def _names_to_hide(self, past: _Past, removed: Mapping[str, NDArray[np.int64]]) -> set[str]:
        """The names of sources that supplied the purged rows or are named like them, and that have no rows left."""
        ledger, sources, names = past.ledger, self._traces.sources, self._traces.names
        already = set(ledger.hidden().ids()) | past.marks.of_kind(PURGED_NAMES).hashes
        candidates = sources | {each for each in ledger.with_file_names_like(names).ids() if mentions(each, names)}
        candidates |= {each for each in (ledger.ids() if already else ()) if hashed_name(each) in already}
        records = list(ledger.named(candidates - already))
        left = self._sources_left(past.base, removed, records)
        return {record.id for record in records} - {record.id for record in records if record.number in left}

    def _blocks_naming(self, past: _Past, names: set[str]) -> list[Block]:
        """The ledger pieces that hold any of the names, then the directories that list those or zeroed pieces."""
        folder, named = self._folder, past.ledger.named(names)
        holding = [p.block for p in named.pieces if any(True for _ in dataclasses.replace(named, pieces=[p]).ids())]
        sound = {piece.block for piece in past.ledger.pieces}.difference(holding)
        logs = dict.fromkeys(block for version in past.versions for block in version.ledger if block not in holding)
        readable = (block for block in logs if not is_blank(folder, block))
        return holding + [each for each in readable if any(p.block not in sound for p in pieces_in(folder, [each]))]

    def _end_versions(self, base: Manifest, versions: list[Manifest]) -> None:
        traces = self._traces
        paths, blocks = {part.path for part in traces.parts}, set(traces.ledger)
        held = {v.version: (f.path for p in v.parts for f in (p, *p.column_files.values())) for v in versions}
        holding = [v.version for v in versions if blocks & set(v.ledger) or not paths.isdisjoint(held[v.version])]
        self._ended = [number for number in holding if not base.purge_that_ended(number)]
        tags = read_tags(self._folder).items()
        traces.tags = sorted(name for name, number in tags if number in holding or base.purge_that_ended(number))
        if traces.tags and not self._drop_tags:
            raise ConflictError(self._target.tags_in_the_way(self._folder, traces.tags))


def _version_of(entry: tuple[Manifest, Part]) -> int:
    return entry[0].version


def _numbers_of(ledger: Ledger, sources: set[str]) -> set[int]:
    return {record.number for record in ledger.named(sources) if not record.released}
