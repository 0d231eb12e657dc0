"""The operations that make a version. Each says which parts it removes, and which concurrent commits it allows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from unischema.dataset.folder import DatasetFolder
from unischema.dataset.ledger.pieces import NewPiece, Piece
from unischema.dataset.ledger.reading import Ledger
from unischema.dataset.marks import EDITED, Marks
from unischema.dataset.metadata.blocks import Log
from unischema.dataset.metadata.classes import ClassMap, merge_classes
from unischema.dataset.metadata.manifest import Follows, JobRecord, Manifest
from unischema.dataset.metadata.parts import Part
from unischema.schema import Unischema

AT_THE_END = ""


@dataclass(frozen=True, kw_only=True)
class Change:
    """What a run has staged. It can be committed on top of any version that `Operation.can_follow` accepts."""

    job: JobRecord
    schema: Unischema
    follows: Mapping[str, Follows]
    classes: Mapping[str, ClassMap]
    class_counts: Mapping[str, Counter[int]]
    """By field and class id: the rows gained, less those lost."""
    parts: Mapping[str, Sequence[Part]]
    """The new parts, by the path of the part whose place they take, or `AT_THE_END`."""
    ledger: Sequence[Piece | NewPiece] = ()
    """The pieces that the ledger gains."""
    marks: bytes = b""
    index_file: str | None = None
    """The URL of the file that holds the new parts' indexes. It is deleted if the change isn't committed."""
    source_ids: Collection[str] = field(default_factory=frozenset)
    """The ids of the new ledger records, other than those in the pieces that tasks wrote."""
    detached: tuple[str, ...] = ()
    extensions: Mapping[str, str] = field(default_factory=dict)
    """As in `Manifest`. These `extensions` are added to the parent's."""
    logs: tuple[Log, Log] | None = None
    """The ledger and the marks to go on from, if not the parent's."""
    ends: Collection[int] = ()
    """The versions that can no longer be read after this one."""


@dataclass(frozen=True)
class Rivals:
    """The versions that other writers committed after `base`, oldest first."""

    folder: DatasetFolder
    base: Manifest | None
    versions: Sequence[Manifest]

    @property
    def latest(self) -> Manifest:
        return self.versions[-1]

    def left_alone(self, paths: Collection[str]) -> bool:
        """Whether the latest version has these parts as the base has them, with the same column files."""
        if not paths or not self.base:
            return not paths
        before, after = ([part for part in each.parts if part.path in paths] for each in (self.base, self.latest))
        return before == after

    def left_marks_affecting_appends(self) -> bool:
        """Whether a rival deleted, purged or copied rows, or added a field. Each changes what an append writes."""
        if self.latest.marks == (self.base.marks if self.base else ()):
            return False
        before = Marks.of(self.folder, self.base)
        return any(mark.kind != EDITED for mark in Marks.of(self.folder, self.latest)[len(before) :])

    def took_any(self, change: Change) -> bool:
        """Whether a rival may have recorded one of the change's inputs in the ledger."""
        before, after = (Ledger.of(self.folder, each).pieces for each in (self.base, self.latest))
        kept = set(before) & set(after)
        lost, gained = (Ledger(self.folder, [p for p in each if p not in kept]) for each in (before, after))
        if any(gained.between(p.first, f"{p.last}\0").pieces for p in change.ledger if isinstance(p, Piece)):
            return True
        # A merged piece repeats old records, so the records are compared, and not only the pieces.
        return list(gained.named(change.source_ids)) != list(lost.named(change.source_ids))


class Operation:
    name: ClassVar[str]
    """As manifests and `history` give it."""
    keeps_rows: ClassVar[bool] = True
    """Whether the version builds on its parent's rows, ledger and class counts, or starts afresh."""
    takes_sources: ClassVar[bool] = True
    """Whether its rows are new to the dataset, and so join the ledger and the class counts."""
    plans_again: ClassVar[bool] = False
    """Whether to plan again, rather than report a conflict, when a concurrent commit invalidates the change."""

    def removed(self, base: Manifest) -> Collection[str]:
        """The paths of the base's parts that the next version lacks."""
        return ()

    def can_follow(self, change: Change, rivals: Rivals) -> bool:
        """Whether the change, as it was staged, is still right on top of the rivals' versions."""
        return False


class Overwrite(Operation):
    name = "overwrite"
    keeps_rows = False

    def removed(self, base: Manifest) -> Collection[str]:
        return {part.path for part in base.parts}


class Create(Operation):
    """The first version. After losing a race, planning again shows whether the rival made the same dataset."""

    name = "create"
    keeps_rows = False
    plans_again = True


@dataclass(frozen=True)
class Append(Operation):
    name = "append"
    plans_again = True

    paths: frozenset[str] = frozenset()
    """In a backfill, the parts that hold rows of changed or missing inputs."""

    def removed(self, base: Manifest) -> Collection[str]:
        return self.paths

    def can_follow(self, change: Change, rivals: Rivals) -> bool:
        latest = rivals.latest
        # A concurrent edit affects new rows only if it leaves a mark that keeps rows out, which is checked below. But
        # it may have changed the rows that a backfill replaces, so a backfill can follow only appends.
        harmless = (Append.name,) if self.paths else (Create.name, Append.name, Compact.name, Update.name, Delete.name)
        return (
            all(each.operation in harmless for each in rivals.versions)
            and latest.schema.to_json()["fields"] == change.schema.to_json()["fields"]
            and latest.follows == change.follows
            and all(merge_classes(latest.classes.get(name, ours), ours) for name, ours in change.classes.items())
            and latest.detached == change.detached
            and rivals.left_alone(self.paths)
            and not rivals.left_marks_affecting_appends()
            and not rivals.took_any(change)
        )


@dataclass(frozen=True)
class Compact(Operation):
    """Puts the rows of some parts into others."""

    name = "compact"
    takes_sources = False

    paths: frozenset[str]

    def removed(self, base: Manifest) -> Collection[str]:
        return self.paths

    def can_follow(self, change: Change, rivals: Rivals) -> bool:
        # A rival's new parts would have column files, which this compaction doesn't fold in.
        is_untouched = rivals.left_alone(self.paths) and not any(each.detached for each in rivals.versions)
        return is_untouched and all(each.operation not in (Purge.name, Restore.name) for each in rivals.versions)


@dataclass(frozen=True)
class Edit(Operation):
    """Replaces some parts. After any concurrent commit it is planned again, and rewrites only the new parts."""

    takes_sources = False
    plans_again = True

    paths: frozenset[str]

    def removed(self, base: Manifest) -> Collection[str]:
        return self.paths


class Update(Edit):
    name = "update"


class Delete(Edit):
    name = "delete"


class Purge(Edit):
    name = "purge"


class AddColumn(Edit):
    name = "add-column"


class Split(Edit):
    name = "split"


class DropColumn(Edit):
    name = "drop-column"


class Restore(Edit):
    name = "restore"
    keeps_rows = False


BY_MODE: Mapping[str, Operation] = {each.name: each for each in (Create(), Append(), Overwrite())}
"""The operation for each `output.mode` of a job."""
