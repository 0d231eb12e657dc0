"""Comparing a large listing with the ledger in tasks, one section at a time.

A task settles the inputs that are plainly the same as their records, and stores the rest for the tasks that will write
them. It shows the driver only what needs a decision: inputs that differ, were purged, or may have moved or be copies.
With those come a few ordinary inputs that stand for their folders. The driver plans for them as for a small job.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from unischema.dataset.ledger.reading import Ledger, are_among
from unischema.dataset.ledger.records import HIDDEN, checksum_key, hashed_name
from unischema.engines.base import Engine
from unischema.sources import files
from unischema.sources.ignored import Tally
from unischema.sources.inputs import Input, Section, TaskInput
from unischema.sources.scratch import Scratch, StoredList
from unischema.storage import Storage
from unischema.write.plan.baseline import Baseline
from unischema.write.plan.contents import Pieces, checksums_of, is_stable
from unischema.write.plan.identity import join_by_name, stored_identity
from unischema.write.plan.narrowing import moved_folders
from unischema.write.plan.row_options import RowOptions

_TASK_INPUTS = 8192
_Keys = NDArray[np.uint64]


@dataclass(frozen=True)
class StoredInputs(Sequence[Input]):
    """One writing task's inputs. Each use of them reads them from the store, so the driver shouldn't."""

    scratch: Scratch
    stored: StoredList
    total: int
    size: int
    """The bytes of their files."""
    digest: str
    first_id: str
    are_stable: bool
    left_out: frozenset[str] = frozenset()
    """The ids of the stored inputs that the driver has decided not to take."""

    def load(self) -> list[Input]:
        return [each for each in self.scratch.read([self.stored]) if each.id not in self.left_out]

    def __len__(self) -> int:
        return self.total - len(self.left_out)

    def __iter__(self) -> Iterator[Input]:
        return iter(self.load())

    def __getitem__(self, index: Any) -> Any:
        return self.load()[index]


def loaded(task: TaskInput) -> TaskInput:
    """The same task with its inputs in memory. The local engine runs tasks in the driver, which mustn't keep those."""
    return replace(task, inputs=task.inputs.load()) if isinstance(task.inputs, StoredInputs) else task


@dataclass
class _Batch:
    inputs: StoredInputs
    shown: set[str]
    """The ids of those inputs that the driver has seen."""
    name_keys: _Keys
    """Hashes of each input's name, size and class, and then, where that differs, of its name, size and folder."""


@dataclass
class ComparedSections:
    shown: dict[str, Input] = field(default_factory=dict)
    batches: list[_Batch] = field(default_factory=list)
    gone: set[str] = field(default_factory=set)
    """The names in the ledger that lie under the job's URL, but that no input has."""
    folder_sizes: Counter[str] = field(default_factory=Counter)
    ignored: Tally = field(default_factory=Tally)

    @property
    def unseen(self) -> int:
        """The new inputs that the driver hasn't been shown."""
        return sum(len(batch.inputs) - len(batch.shown) for batch in self.batches)

    def to_take(self, taken: Sequence[Input]) -> tuple[list[StoredInputs], list[Input]]:
        """Given the inputs that the plan takes of those the driver saw: the stored batches to write, and the rest."""
        names, stored = {each.id for each in taken}, set[str]().union(*(batch.shown for batch in self.batches))
        batches = (replace(batch.inputs, left_out=frozenset(batch.shown - names)) for batch in self.batches)
        return list(filter(len, batches)), [each for each in taken if each.id not in stored]


def compare_sections(
    baseline: Baseline, sections: Sequence[Section], starts: tuple[str, ...], engine: Engine
) -> ComparedSections:
    """A record whose name has one of the `starts` counts as gone unless one of the sections has that name."""
    ledger, marked = baseline.ledger, (each for each in baseline.marks.hashes if each.startswith(HIDDEN))
    # An overwrite compares nothing, but has to know the inputs whose names were purged.
    latest = baseline.manifest or (baseline.folder.latest() if baseline.marks else None)
    hidden = {*Ledger.of(baseline.folder, latest).hidden().ids(), *marked}
    moved_to = tuple(filter(None, moved_folders(baseline.source).values()))
    task = _Compare(baseline.options, frozenset(hidden), moved_to, starts, bool(ledger.pieces))
    under = ledger.starting_with(starts)
    work = [(each, Ledger(ledger.folder, under.between(each.start, each.stop).pieces)) for each in sections]
    found = ComparedSections()
    for result in engine.map(task, work, "Comparing sources"):
        found.shown |= result.shown
        found.batches += result.batches
        found.gone |= result.gone
        found.folder_sizes += result.folder_sizes
        found.ignored.add(*result.ignored)
    _show_possible_copies(found, baseline, engine)
    return found


@dataclass(frozen=True)
class _Compare:
    options: RowOptions
    hidden: frozenset[str]
    moved_to: tuple[str, ...]
    starts: tuple[str, ...]
    has_ledger: bool

    def __call__(self, work: tuple[Section, Ledger]) -> ComparedSections:
        section, ledger = work
        listing = section.listing()
        inputs, records = listing.inputs, ledger.starting_with(self.starts).between(section.start, section.stop)
        unsettled, differing, gone = join_by_name(inputs, records, self.options, False)
        found = ComparedSections(gone=gone, ignored=Tally(listing.ignored))
        found.folder_sizes.update(each.id.rpartition("/")[0] for each in inputs)
        shown = [each for each in unsettled if each.id in differing or each.id.startswith(self.moved_to)]
        shown += [each for each in inputs if hashed_name(each.id) in self.hidden] if self.hidden else []
        # Whether new files have replaced missing ones is judged by the folders that have new and unchanged files.
        if self.has_ledger:
            new = {each.id for each in unsettled}
            shown += {each.id.rpartition("/")[0]: each for each in inputs if each.id not in new}.values()
            shown += {each.id.rpartition("/")[0]: each for each in unsettled if each.id not in differing}.values()
        batches = [list(task.inputs) for task in files.batches(unsettled, max_inputs=_TASK_INPUTS)]
        found.shown = {each.id: each for each in (*shown, *(batch[0] for batch in batches))}
        for batch, stored in zip(batches, section.scratch.write(dict(enumerate(batches))).values(), strict=True):
            digest = hashlib.sha256(ascii(list(map(stored_identity, batch))).encode()).hexdigest()
            are_stable = all(is_stable(file) for each in batch for file in each.files)
            size = sum(map(files.size_of, batch))
            held = StoredInputs(section.scratch, stored, len(batch), size, digest, batch[0].id, are_stable)
            found.batches.append(_Batch(held, found.shown.keys() & {each.id for each in batch}, _name_keys(batch)))
        return found


def _name_keys(inputs: Iterable[Input]) -> _Keys:
    by_class, by_folder = [], []
    for each in inputs:
        folder, _, name = each.id.rpartition("/")
        own, folder_name = f"{name}/{each.files[0].size if each.files else 0}/", folder.rpartition("/")[2]
        by_class.append(own + each.folder_class.name)
        if each.folder_class.name and folder_name != each.folder_class.name:
            by_folder.append(own + folder_name)
    return _hashed([*by_class, *by_folder])


def _hashed(texts: Sequence[str]) -> _Keys:
    encoded = (text.encode(errors="surrogatepass") for text in texts)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, encoded), np.uint64, len(texts))


def _stem_keys(names: Iterable[str]) -> _Keys:
    return _hashed([os.path.splitext(name.rpartition("/")[2])[0] for name in names])


def _show_possible_copies(found: ComparedSections, baseline: Baseline, engine: Engine) -> None:
    """Send the driver the new inputs that have a record's or a namesake's content, or a missing file's name."""
    ledger, is_checked = baseline.ledger, baseline.source.on_repeated != "take"
    repeated_names = _repeated([batch.name_keys for batch in found.batches if is_checked])
    suspects = [batch for batch in found.batches if ledger.pieces or are_among(batch.name_keys, repeated_names).any()]
    for batch in found.batches:
        batch.name_keys = np.zeros(0, np.uint64)
    if not suspects:
        return
    read = functools.partial(_content_keys, baseline.storage)
    keys = engine.map(read, [batch.inputs for batch in suspects], "Looking for copies")
    recorded = np.sort(np.concatenate([contents for contents, _ in keys]))
    recorded = np.unique(np.concatenate([np.zeros(0, np.uint64), *ledger.keys_among(recorded)]))
    repeated = _repeated([named for _, named in keys]) if len(repeated_names) else repeated_names
    gone_stems = np.unique(_stem_keys(found.gone))
    for batch, (contents, named) in zip(suspects, keys, strict=True):
        is_shown = are_among(contents, recorded) | are_among(named, repeated)
        if is_shown.any() or len(gone_stems):
            inputs = batch.inputs.load()
            is_shown |= are_among(_stem_keys(each.id for each in inputs), gone_stems)
            # Where a folder has moved, the driver also asks about those of its files that have changed on the way.
            shown = list(inputs if 4 * is_shown.sum() > len(inputs) else itertools.compress(inputs, is_shown))
            found.shown |= {each.id: each for each in shown}
            batch.shown.update(each.id for each in shown)


def _content_keys(storage: Storage, stored: StoredInputs) -> tuple[_Keys, _Keys]:
    """For each input, the key of its main file's content; and a hash of that together with the file's name."""
    inputs = stored.load()
    checksums = iter(checksums_of(storage, [Pieces(each.files[0]) for each in inputs if each.files]))
    keys = [checksum_key(next(checksums)[0]) if each.files else 1 for each in inputs]
    named = [f"{each.id.rpartition('/')[2]}/{key}" for each, key in zip(inputs, keys, strict=True)]
    return np.array(keys, np.uint64), _hashed(named)


def _repeated(arrays: Sequence[_Keys]) -> _Keys:
    """The values that occur more than once, ascending."""
    keys = np.concatenate([np.zeros(0, np.uint64), *arrays])
    keys.sort()
    return np.unique(keys[1:][keys[1:] == keys[:-1]])
