"""How earlier edits constrain a job: purged rows stay out, and an overwrite undoes edits only if told to."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from unischema.dataset.folder import DatasetFolder
from unischema.dataset.ledger.records import HIDDEN, SourceRecord, hashed_name, records_by_id
from unischema.dataset.marks import (
    ADDED_FIELD,
    DELETED_KEYS,
    DELETED_SOURCES,
    EDITED,
    PURGE_TO_FOLLOW,
    PURGED_CONTENT,
    PURGED_FROM,
    PURGED_NAMES,
    Mark,
    Marks,
)
from unischema.dataset.metadata.manifest import Follows, Manifest
from unischema.dataset.metadata.provenance import UNKNOWN_SOURCE
from unischema.dataset.purges import ContentFinder, content_in, file_hash, marks_for_format_2
from unischema.dataset.sharing import new_attempt
from unischema.dataset.split_rules import SplitRule, split_rules
from unischema.dataset.version_table import VersionTable
from unischema.errors import ConflictError, DataError
from unischema.schema import Unischema
from unischema.sources.ignored import Ignored
from unischema.write.job import Output
from unischema.write.operations import Overwrite
from unischema.write.plan.baseline import Baseline
from unischema.write.plan.intake import Intake
from unischema.write.plan.schema_changes import schema_after_append


@dataclass(frozen=True)
class Purges:
    """How a job keeps purged rows out."""

    ids: tuple[str, ...] = ()
    """The ids of the purges whose rows stay out."""
    keys: Mapping[str, set[str]] = field(default_factory=dict)
    """By field, the hashes of the purged keys."""
    content: ContentFinder | None = None
    same_source_content: ContentFinder | None = None
    """Content that unrelated rows may share, such as a caption. It keeps out only rows of the `purged_inputs`."""
    purged_inputs: frozenset[str] = frozenset()
    hidden_names: frozenset[str] = frozenset()
    """The hashes of the input names that the ledger must not spell out."""
    counts: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """By the hash of a file or of an input's name: how many rows it gave, and how many of them were purged."""
    are_inherited: bool = False
    """Whether the job's dataset is a copy that learns of new purges in its original."""

    def check_still_out(self, folder: DatasetFolder, record: SourceRecord, recognised: int) -> None:
        """Raise if an input that rows were purged from gives so many rows that the purged ones must be back."""
        for key in (file_hash(record), hashed_name(record.id)) if record.rows else ():
            gave, purged = self.counts.get(key, (0, 0))
            if recognised < purged and record.rows > gave - purged:
                raise ConflictError(
                    f"Rows of {record.id} were purged from {folder}, and this job would bring them back, because it "
                    "can't recognise them: it stores them differently, or the purge recorded no content. Nothing was "
                    "committed. Remove them from the source, or name them with `unischema delete --purge --key`. To "
                    "take them again, overwrite with `output.forget_purges: true` (--forget-purges)."
                )


@dataclass(frozen=True)
class Admission:
    schema: Unischema
    """The dataset's schema."""
    unfilled: frozenset[str] = frozenset()
    """The dataset's fields that the job doesn't have."""
    deleted_keys: Mapping[str, set[str]] = field(default_factory=dict)
    """By field, the hashes of the deleted keys."""
    purges: Purges = Purges()
    detached: tuple[str, ...] = ()
    """The fields that go to column files."""
    splits: Mapping[str, SplitRule] = field(default_factory=dict)
    """By unfilled field, the rule that fills it."""

    @property
    def job_schema(self) -> Unischema:
        filled = [each for name, each in self.schema.fields.items() if name not in self.unfilled]
        return Unischema(self.schema.name, filled) if self.unfilled else self.schema


def admission_to(
    manifest: Manifest,
    marks: Marks,
    job: Unischema,
    follows: Mapping[str, Follows],
    folder: DatasetFolder,
    output: Output,
) -> Admission:
    stored = manifest.schema.fields
    added = {name for name in marks.of_kind(ADDED_FIELD).subjects if name in stored and stored[name].nullable}
    schema = schema_after_append(manifest, job, follows, added, output.merge_schema, folder)
    unfilled = frozenset(schema.fields.keys() - job.fields.keys())
    rules = split_rules(marks, sorted(unfilled))
    return Admission(schema, unfilled, deleted_keys(marks, job), detached=manifest.detached_in(schema), splits=rules)


def deleted_keys(marks: Marks, schema: Unischema) -> dict[str, set[str]]:
    bars = marks.of_kind(DELETED_KEYS)
    return {name: hashes for name in bars.subjects & schema.fields.keys() if (hashes := bars.about(name).hashes)}


def respect_edits(
    dataset: Baseline,
    original: VersionTable | None,
    splits: Iterable[tuple[DatasetFolder, Manifest]],
    output: Output,
    fingerprint: str,
    admission: Admission,
    intake: Intake,
) -> tuple[Admission, Intake]:
    """`original` is the dataset that the job copies, if it copies one; and `splits` are the job's other datasets."""
    folder, parent, marks, schema = dataset.folder, dataset.manifest, dataset.marks, admission.job_schema
    theirs = Marks.of(original.folder, original.manifest) if original else Marks()
    derived = marks_for_format_2(folder, parent, marks) if parent and intake.inputs else Marks()
    purges = Marks([] if output.forget_purges else marks.of_purges + derived)
    known, applied = ({mark.id for mark in each.of_kind(PURGED_FROM)} for each in (marks, theirs))
    inherited = Marks(mark for mark in theirs.of_purges if parent and mark.id in applied and mark.id not in known)
    is_overwrite = isinstance(output.operation, Overwrite)
    if parent and is_overwrite:
        if not output.discard_edits:
            _check_no_edits_undone(dataset, parent, theirs)
        copied = [mark for mark in intake.marks if not (mark.purged and mark in marks)]
        intake = replace(_without_purged_sources(folder, intake, purges), marks=Marks(copied + purges))
        hidden = set(records_by_id(dataset.ledger.hidden(), bool)) if purges else set()
        intake.purged = {each.id for each in intake.inputs if hashed_name(each.id) in hidden} if hidden else set()
    elif output.operation.keeps_rows:
        intake = replace(intake, marks=Marks(intake.marks + derived + inherited.of_kind(PURGED_CONTENT, PURGED_FROM)))
    if inherited:
        duty = Mark(new_attempt(), PURGE_TO_FOLLOW, sorted(inherited.sources), new_attempt(), purged=True)
        intake = replace(intake, marks=Marks([*intake.marks, duty]))
    # A photo that was purged from one split must not return in another.
    for split in splits if intake.inputs and not output.forget_purges else ():
        purges += Marks.of(*split).of_kind(PURGED_CONTENT).for_any_source
    # The original dataset already lacks the rows of the purges that it has recorded.
    due = Marks(mark for mark in purges if mark.id not in applied and mark.except_job != fingerprint)
    anywhere, same_source = content_in(due.for_any_source), content_in(Marks(m for m in due if m.same_source))
    # Rows from Python, Spark or another dataset have no file name by which to recognise a purged input.
    names = purges.of_kind(PURGED_FROM).hashes
    again = (i.id for i in intake.inputs if hashed_name(i.id) in names or original or (is_overwrite and not i.files))
    rules = Purges(
        ids=tuple(sorted({mark.id for mark in purges})),
        keys=deleted_keys(purges, schema),
        content=ContentFinder(anywhere, schema) if anywhere else None,
        same_source_content=ContentFinder(same_source, schema) if same_source else None,
        purged_inputs=frozenset(again if same_source else ()),
        hidden_names=frozenset(purges.of_kind(PURGED_NAMES).hashes),
        counts=_counts(purges, schema),
        are_inherited=bool(inherited),
    )
    return replace(admission, purges=rules), intake


def _counts(purges: Marks, schema: Unischema) -> dict[str, tuple[int, int]]:
    """The value of `Purges.counts`. Names count only if the job lacks a field that identifies the purged rows."""
    counts: dict[str, tuple[int, int]] = defaultdict(lambda: (0, 0))
    for mark in purges.of_kind(PURGED_FROM):
        has_fields = all(name in schema.fields for name in mark.fields)
        for key, (gave, purged) in zip(mark.hashes, mark.counts, strict=True):
            if not (has_fields and key.startswith(HIDDEN)):
                counts[key] = max(counts[key][0], gave), counts[key][1] + purged
    return dict(counts)


def _check_no_edits_undone(dataset: Baseline, parent: Manifest, copied: Marks) -> None:
    """Raise if an overwrite would undo an edit. Edits survive if the copied dataset or a purge has them too."""
    marks, surviving = dataset.marks, {mark.id for mark in copied}
    edits = Marks(mark for mark in marks if not mark.purged and mark.id not in surviving)
    purged = marks.of_purges.of_kind(DELETED_KEYS, DELETED_SOURCES).hashes
    undone = {"deletes"} if edits.of_kind(DELETED_KEYS, DELETED_SOURCES).hashes - purged else set()
    if edits.of_kind(EDITED):
        # A backfill may have replaced the edited rows since, and `drop-column` may have removed the updated fields.
        ledger = dataset.ledger
        records = records_by_id(ledger.named(set(ledger.numbered(edits.sources).ids())), bool).values()
        left = (r for held in records for r in held if r.rows != 1 or not r.id.startswith(HIDDEN))  # skips purged rows
        current = {UNKNOWN_SOURCE, *(record.number for record in left)}
        for mark in (mark for mark in edits.of_kind(EDITED) if not current.isdisjoint(mark.sources)):
            if not mark.subject or any(name in parent.schema.fields for name in mark.subject.split(",")):
                undone.add("updates" if mark.subject else "deletes")
    if undone:
        raise ConflictError(
            f"Overwriting {dataset.folder} would undo the {' and '.join(sorted(undone))} that were made to its rows; "
            "`unischema history` lists them. Set `output.discard_edits: true` (--discard-edits) to overwrite it "
            "all the same, or use --mode append to keep them."
        )


def _without_purged_sources(folder: DatasetFolder, intake: Intake, purges: Marks) -> Intake:
    names = purges.of_kind(DELETED_SOURCES).hashes
    inputs = [each for each in intake.inputs if hashed_name(each.id) not in names] if names else intake.inputs
    if not inputs:
        raise DataError(
            f"All of the job's sources were purged from {folder}, so no row would be left. "
            "To take them again, set `output.forget_purges: true` (--forget-purges)."
        )
    skipped = Ignored(len(intake.inputs) - len(inputs), "sources that were purged")
    return replace(intake, inputs=inputs, ignored=[*intake.ignored, skipped])
