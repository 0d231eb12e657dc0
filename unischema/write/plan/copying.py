"""Copying rows from another dataset of ours. Rows are tracked by their inputs, since parts get rewritten."""

import dataclasses
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from unischema.dataset.ledger.reading import Ledger
from unischema.dataset.ledger.records import SourceRecord
from unischema.dataset.marks import COPIED, DELETED_KEYS, DELETED_SOURCES, EDITED, Mark, Marks
from unischema.dataset.metadata.provenance import UNKNOWN_SOURCE, RowSources
from unischema.dataset.sharing import new_attempt
from unischema.dataset.version_table import VersionTable
from unischema.errors import ConflictError
from unischema.sources.dataset import narrowed
from unischema.sources.inputs import Input
from unischema.threads import map_in_threads
from unischema.write.plan.baseline import Baseline
from unischema.write.plan.fingerprint import digest
from unischema.write.plan.identity import compare
from unischema.write.plan.intake import Intake, check_removable, replaces
from unischema.write.plan.repeats import repeated
from unischema.write.plan.row_options import RowOptions

_ROW_EDITS = (EDITED, DELETED_KEYS, DELETED_SOURCES)
_HISTORY = "__history__"


class Original:
    """The version that a `dataset` source reads. `inputs` are its parts."""

    def __init__(self, table: VersionTable, inputs: Sequence[Input], options: RowOptions) -> None:
        self._table, self._inputs, self._options = table, inputs, options
        self.records = list(Ledger.of(table.folder, table.manifest))
        self._marks = _standing(Marks.of(table.folder, table.manifest))
        self._row_sources = map_in_threads(table.folder.row_sources, table.manifest.parts)
        self._numbers_by_part = [set(np.unique(sources.numbers).tolist()) for sources in self._row_sources]
        self._numbers: set[int] = set().union(*self._numbers_by_part)
        self._histories = _histories(self._marks)

    def whole(self) -> Intake:
        """Take everything. The copy gets the original's ledger and marks, so the same appends work on the copy."""
        marks = Marks(mark for mark in self._marks if mark.kind != COPIED)
        copied = self._copied(self._numbers)
        if copied and marks:
            copied.append(Mark(new_attempt(), COPIED, (), self._table.identity, sorted({mark.id for mark in marks})))
        return Intake(self._inputs, records=self.records, marks=Marks(marks + copied))

    def without_undone(self, ours: Marks) -> Marks:
        """A copy's marks, less the edits that it inherited and that `restore` has since undone in the original."""
        inherited = self._inherited(ours)
        return Marks(_standing(Marks([*ours, inherited]))[:-1]) if inherited else ours

    def _inherited(self, ours: Marks) -> Mark | None:
        """A mark that lists which of the copy's inherited marks are still in force in the original."""
        if not (lists := _inherited_marks(ours).get(self._table.identity)):
            return None
        standing = sorted({mark.id for mark in self._marks}.intersection(lists[0].hashes))
        return Mark(new_attempt(), COPIED, (), self._table.identity, standing)

    def appended(self, baseline: Baseline) -> Intake:
        """What an append takes. A first append, or one to a format 1 copy, compares parts instead of inputs."""
        if self._table.identity in baseline.marks.of_kind(COPIED).subjects:
            return self._by_source(baseline)
        found = compare(baseline, self._inputs)
        if found.changed:
            raise ConflictError(
                f"{found.changed[0].input.id} changed since {baseline.folder} took it in, and nothing records "
                "which of its rows are new. Overwrite the copy once."
            )
        if not found.new:
            return Intake()
        held = {(each.id, each.number): each.rows for each in baseline.records()}
        records = [each for each in self.records if each.rows > held.get((each.id, each.number), -1)]
        numbers = self._numbers - self._held_already(baseline, self._numbers)
        inputs = found.new if numbers == self._numbers else self._parts_with(numbers)
        records = [each for each in records if each.number in numbers or each.number not in self._numbers]
        return Intake(inputs, records=records, marks=self._marks_for(numbers, baseline.marks))

    def _held_already(self, baseline: Baseline, numbers: set[int]) -> set[int]:
        """The inputs of which both datasets together hold more rows than the input gave, so that some repeat."""
        folder, parent, on_repeated = baseline.folder, baseline.manifest, baseline.source.on_repeated
        theirs = {r.id: r for r in self.records if r.number != UNKNOWN_SOURCE and r.number in numbers}
        if on_repeated == "take" or not parent or not (ours := baseline.records_of(theirs)):
            return set()
        held = _rows_by_number(map_in_threads(folder.row_sources, parent.parts))
        offered = _rows_by_number(self._row_sources)
        twice = {
            name: theirs[name].number
            for name, records in ours.items()
            if sum(held[n] for n in {r.number for r in records}) + offered[theirs[name].number] > theirs[name].rows
        }
        if twice and on_repeated == "error":
            raise repeated(f"{self._table} has rows of {min(twice)} that {folder} has too")
        return set(twice.values())

    def _by_source(self, baseline: Baseline) -> Intake:
        ours, copies = baseline.marks, baseline.marks.of_kind(COPIED)
        held, deleted = _still_held(copies.about(self._table.identity)), ours.of_kind(DELETED_SOURCES).sources
        new, gone = self._numbers - held, held - self._numbers
        names = {record.number: record.id for record in self.records if not record.released}
        if gone - names.keys():
            names |= {record.number: record.id for record in baseline.records() if record.number in gone}
        edited, options, own_edits = self._changes_since_copied(ours, held)
        old_names, new_names = ({names.get(number) for number in each} - {None} for each in (gone, new))
        # If no copied input is left in the original, it was overwritten, and its new inputs may hold the same rows.
        overwritten = gone == held and not old_names & new_names
        outdated = edited | {number for number in gone if overwritten or names.get(number) in new_names}
        successors = {number for number in new if overwritten or names.get(number) in old_names}
        # A purge applies whatever `on_changed` says. Rows of a vanished input leave in the copy's own purge, which
        # follows.
        unseen = self._marks.of_kind(*_ROW_EDITS).beyond(ours, held)
        purged = unseen.of_purges.sources - Marks(mark for mark in unseen if not mark.purged).sources - own_edits
        purged = {number for number in purged if not options.get(number) and names.get(number) not in new_names}
        outdated -= purged
        changed = sorted((names.get(number, str(self._table)), number) for number in outdated - deleted)
        if changed and not replaces(baseline, [name for name, _ in changed], options.get(changed[0][1], ())):
            outdated, new = set(), new - successors
        outdated |= purged & self._numbers
        new -= self._held_already(baseline, new - successors)
        barred = {names.get(number) for number in held & deleted} - {None}
        taken = {number for number in new | outdated & self._numbers if names.get(number) not in barred} - deleted
        removed = outdated | (gone if baseline.source.on_missing == "delete" else set())
        shared = Marks(mark for mark in copies if mark.subject != self._table.identity).sources
        for number in sorted(removed):
            check_removable(baseline, names.get(number, str(self._table)), [number], own_edits & outdated)
            if number in shared:
                raise ConflictError(
                    f"{baseline.folder} has rows of {names.get(number)} from {self._table} and from another dataset, "
                    "and can't tell them apart. Overwrite it, or set `on_changed: skip`."
                )
        records = [SourceRecord.release(names[number]) for number in removed if number in names]
        records += [record for record in self.records if record.number in taken and names[record.number] == record.id]
        marks = self._marks_for(taken, ours)
        inherited = self._inherited(ours)
        if inherited and inherited.hashes != _inherited_marks(ours)[self._table.identity][-1].hashes:
            marks.append(inherited)
        if left := sorted(removed - taken):
            marks.append(Mark(new_attempt(), COPIED, [-number for number in left], self._table.identity))
        return Intake(self._parts_with(taken), removed, records, marks)

    def _changes_since_copied(self, ours: Marks, held: set[int]) -> tuple[set[int], dict[int, list[str]], set[int]]:
        """What has changed since the inputs `held` were copied.

        Returns the inputs that would now give other rows, the options that differ for each input, and the inputs whose
        rows were edited in the copy itself.
        """
        taken_with: dict[int, dict[str, str]] = {}
        inherited: set[int] = set()
        own_edits: set[int] = set()
        current, undone = {mark.id for mark in self._marks}, set[int]()
        for mark in ours:
            if mark.kind == COPIED and mark.subject == self._table.identity:
                taken_with |= dict.fromkeys(mark.sources, dict(map(json.loads, mark.hashes)) if mark.sources else {})
                inherited |= undone.intersection(mark.sources)
                own_edits.difference_update(mark.sources)
            elif mark.kind in _ROW_EDITS and mark.id not in current:
                undone.update(mark.sources)
                own_edits.update(mark.sources if mark.kind == EDITED else ())
        changed, options = self._marks.of_kind(*_ROW_EDITS).beyond(ours, held).sources, {}
        for number in held & self._numbers:
            recorded = dict(taken_with[number])
            if recorded:
                is_edited = recorded.pop(_HISTORY) != self._histories.get(number, "")
                options[number] = self._options.differences(recorded)
            else:  # format 2 can tell only that an inherited edit has been undone in the original
                is_edited = number in inherited
            changed.update([number] if is_edited or options.get(number) else ())
        return changed, options, own_edits

    def _parts_with(self, numbers: set[int]) -> list[Input]:
        parts = zip(self._inputs, self._numbers_by_part, strict=True)
        return [narrowed(each, own & numbers) for each, own in parts if own & numbers]

    def _marks_for(self, numbers: Collection[int], ours: Marks) -> Marks:
        """Marks that record these inputs as copied and edited. Key hashes are dropped, to spare other jobs' rows."""
        edits = self._marks.of_kind(*_ROW_EDITS).beyond(ours, numbers)
        kept = [dataclasses.replace(mark, hashes=()) for mark in edits if mark.kind != DELETED_SOURCES]
        return Marks(kept + self._copied(numbers))

    def _copied(self, numbers: Collection[int]) -> list[Mark]:
        if self._table.manifest.format_version == 1 or self._table.manifest.layout != "native":
            return []  # rows with no recorded input can still be added to such a dataset
        by_history = defaultdict(list)
        for number in sorted(numbers):
            by_history[self._histories.get(number, "")].append(number)
        options = [json.dumps(each) for each in self._options.recorded().items()]
        return [
            Mark(new_attempt(), COPIED, alike, self._table.identity, [*options, json.dumps([_HISTORY, history])])
            for history, alike in by_history.items()
        ]


def _rows_by_number(parts: Sequence[RowSources]) -> Counter[int]:
    rows = Counter[int]()
    for sources in parts:
        for number, length in zip(sources.numbers.tolist(), sources.lengths.tolist(), strict=True):
            rows[number] += length
    return rows


def _inherited_marks(marks: Marks) -> dict[str, list[Mark]]:
    """By original dataset: the `copied` marks with no `sources`, which list the ids of the inherited marks."""
    lists = [mark for mark in marks.of_kind(COPIED) if not mark.sources]
    return {subject: Marks(lists).about(subject) for subject in {mark.subject for mark in lists}}


def _standing(marks: Marks) -> Marks:
    undone = {name for held in _inherited_marks(marks).values() for name in set(held[0].hashes) - set(held[-1].hashes)}
    return Marks(mark for mark in marks if mark.purged or mark.id not in undone or mark.kind not in _ROW_EDITS)


def _histories(marks: Marks) -> dict[int, str]:
    """By source number, a hash of all that was done to its rows: the edits, and the options that copied them here."""
    histories: dict[int, str] = {}
    for mark in marks.of_kind(COPIED, *_ROW_EDITS):
        event = mark.hashes if mark.kind == COPIED else mark.id
        following = {old: digest([old, event])[:16] for old in {histories.get(n, "") for n in mark.sources}}
        histories |= {number: following[histories.get(number, "")] for number in mark.sources}
    return histories


def _still_held(copies: Marks) -> set[int]:
    held: set[int] = set()
    for number in (number for mark in copies for number in mark.sources):
        held.discard(-number) if number < UNKNOWN_SOURCE else held.add(number)
    return held
