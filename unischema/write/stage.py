"""Staging a plan: running its tasks, reusing what an earlier run finished, and checking the counts."""

import itertools
import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Self

from unischema.dataset.folder import MANIFESTS, REJECTS
from unischema.dataset.ledger.pieces import PIECE_RECORDS, NewPiece, Piece, new_pieces
from unischema.dataset.ledger.records import hashed_name, state_checksum
from unischema.dataset.metadata.manifest import JobRecord, Manifest
from unischema.dataset.sharing import NewIndexFile, new_attempt
from unischema.engines.base import Engine
from unischema.engines.progress import measured_by
from unischema.errors import ConflictError, DataError, StorageError, UnischemaError
from unischema.sources.ignored import total
from unischema.storage import urls
from unischema.write.findings import ignored_by
from unischema.write.finish import purged_since, versions_since
from unischema.write.job import Job
from unischema.write.operations import AT_THE_END, Append, Change, Operation
from unischema.write.plan.fingerprint import digest
from unischema.write.plan.numbering import InputNumbering
from unischema.write.plan.planning import WritePlan, staging_id
from unischema.write.plan.schema_changes import changed_fields
from unischema.write.rewrites import Rewrites, parts_holding
from unischema.write.task import shuffle
from unischema.write.task.heartbeats import TaskGauge
from unischema.write.task.parts import PartWriter
from unischema.write.task.receipts import Receipt, class_counts_of, store_metadata
from unischema.write.task.recording import FinishedTask, Recorder, purged_by_input
from unischema.write.task.rewrite import ConvertFields, PartEdit
from unischema.write.task.staging import StagingArea
from unischema.write.task.tasks import WriteBucket, WriteTask

log = logging.getLogger(__name__)

_REJECTS_WORTH_LISTING = 1000
"""A task goes on past the budget until it has this many, so that one run shows what is wrong."""


class Staged:
    """A plan's finished tasks. While its `with` block lasts, their files are marked as in use."""

    def __init__(self, plan: WritePlan, job: Job) -> None:
        self.plan, self.job = plan, job
        self._purges, name = plan.admission.purges, staging_id(plan, job)
        # With `forget_purges` a run stages other rows, so the purges' ids are part of the staging folder's name.
        self.area = StagingArea(plan.folder, digest([name, self._purges.ids])[:16] if self._purges.ids else name)
        self.rewrites = Rewrites(plan.folder)
        self.source_receipts: list[Receipt] = []
        self.bucket_receipts: list[Receipt] = []
        self.rejects_file: str | None = None
        self.is_published = False
        self._numbering = InputNumbering(self.area.id, plan.task_inputs, self._bucket_count)
        besides = [sorted(plan.intake.removed), [record.id for record in plan.intake.records]]
        self.job_id = digest([self.area.id, self._numbering.keys, besides])[:16]
        """Equal for two runs only if they make the same version."""
        self._run = new_attempt()
        self._pieces: list[Piece | NewPiece] = []
        self._ledger_files = f"{self.job_id}-{self._run}" if plan.stored else ""
        self._parent = plan.parent.version if plan.parent else None
        self._may_reuse = self._may_hold_purged_rows = False

    def __enter__(self) -> Self:
        self._may_reuse = self.area.enter(self._run, self._parent)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.rewrites.__exit__(kind, error, traceback)
        if isinstance(error, StorageError) or (self.rewrites.may_be_committed and not self.is_published):
            return  # the store is failing, or the commit may yet arrive
        try:
            if not self.rewrites.may_be_committed:
                self._delete_ledger_files()
            if self.is_published:
                self.area.tidy(self.receipts)
            elif self._may_hold_purged_rows or purged_since(self.plan.folder, self.plan.parent):
                # These parts may hold the very rows that were purged.
                self.area.clear({part.path for each in self.rivals() for part in each.parts})
                if self.rejects_file and all(each.job.rejects_file != self.rejects_file for each in self.rivals()):
                    self.plan.folder.storage.delete(self.plan.folder.path(self.rejects_file))
            elif isinstance(error, DataError) and self.source_receipts:
                ours = {state_checksum(each.id) for each in self.plan.inputs}
                ours.update(state_checksum(each.first_id) for each in self.plan.stored)
                self.area.prune(self._run, self._parent, self.receipts, ours)
            self.area.leave(self._run)
        except UnischemaError as fault:
            log.warning("%s Vacuum will remove what is left in staging.", fault)

    def rivals(self) -> list[Manifest]:
        return versions_since(self.plan.folder, self.plan.parent)

    @property
    def operation(self) -> Operation:
        return Append(frozenset(self.rewrites.receipts)) if self.rewrites.receipts else self.plan.operation

    @property
    def receipts(self) -> list[Receipt]:
        return self.source_receipts + self.bucket_receipts

    @property
    def _writer(self) -> PartWriter:
        counted = self.plan.classes if self.plan.operation.takes_sources else ()
        return PartWriter(self.area, self.plan.schema, self.job.output, tuple(counted), self.plan.admission.detached)

    @property
    def _bucket_count(self) -> int:
        plan = self.plan
        if self.job.output.shuffle_seed is None or not plan.takes_inputs:
            return 0
        size = sum(file.size for each in plan.inputs for file in each.files) + sum(each.size for each in plan.stored)
        return shuffle.bucket_count(size, len(plan.task_inputs))

    def _reusable(self, stage: str, keys: Sequence[str]) -> dict[str, Receipt]:
        return self.area.reusable(stage, set(keys)) if self._may_reuse else {}

    def run_tasks(self, engine: Engine) -> None:
        plan, budget, keys = self.plan, self.job.max_rejects, self._numbering.keys
        done = self._reusable("split", keys)
        if sum(len(each.rejects) for each in done.values()) > budget.allowed(sum(each.found for each in done.values())):
            # Rerun tasks with rejects: reusing them must fail, and the cause, such as a library, may have been fixed.
            done = {key: receipt for key, receipt in done.items() if not receipt.rejects}
        if done:
            log.info("Reusing %d of %d tasks that an earlier run finished.", len(done), len(plan.task_inputs))
        task = WriteTask(
            self.job.source,
            plan.classes,
            plan.follows,
            self.job.schema is None,
            self._writer,
            self._bucket_count,
            self._numbering,
            plan.admission,
            plan.operation.takes_sources,
            give_up_after=max(budget.count, _REJECTS_WORTH_LISTING) if budget.percent is None else None,
        )
        if work := [(number, each) for number, each in enumerate(plan.task_inputs) if keys[number] not in done]:
            sizes = {keys[number]: self._numbering.size(number, each) for number, each in work}
            with measured_by(TaskGauge(self.area, sizes)):
                done |= {receipt.key: receipt for receipt in self.job.source.run(task, work, engine)}
        self.source_receipts = [done[key] for key in keys]
        self._write_rejects()

    def finish_parts(self, engine: Engine) -> None:
        """Run the shuffle and the rewrites of earlier parts, once the rejects are known to be within budget."""
        if count := self._bucket_count:
            spills = [name for receipt in self.source_receipts for name, _ in receipt.spills]
            # A bucket holds the rows of particular spill files, so its receipt serves only with those.
            task = WriteBucket(self._writer, spills, digest([spills, count])[:16])
            done = self._reusable("bucket", [task.key_of(bucket) for bucket in range(count)])
            todo = [bucket for bucket in range(count) if task.key_of(bucket) not in done]
            done |= {receipt.key: receipt for receipt in engine.map(task, todo, "Shuffling")}
            self.bucket_receipts = [done[task.key_of(bucket)] for bucket in range(count)]
        plan = self.plan
        if not plan.parent or not isinstance(plan.operation, Append):
            return
        # All parts have one Parquet schema, since Spark and pandas would otherwise drop or misread a column.
        changed = changed_fields(plan.parent.schema, plan.schema)
        changed = [name for name in changed if name in plan.parent.schema.fields or name not in plan.admission.detached]
        edits: dict[str, PartEdit] = {
            part.path: ConvertFields(changed) for part in (plan.parent.parts if changed else ())
        }
        if plan.intake.removed:
            edits |= parts_holding(plan.folder, plan.parent, plan.intake.removed)
        self.rewrites.stage(plan.parent, plan.schema, edits, engine)

    def _write_rejects(self) -> None:
        if any(receipt.rejects for receipt in self.source_receipts):
            self.rejects_file = f"{REJECTS}/{self.job_id}-{new_attempt()}.jsonl"
            with self.plan.folder.storage.create(self.plan.folder.path(self.rejects_file)) as file:
                for receipt in self.source_receipts:
                    file.write("".join(json.dumps(reject) + "\n" for reject in receipt.rejects).encode())

    @property
    def record(self) -> JobRecord:
        found, dropped, converted = (
            sum(getattr(receipt, count) for receipt in self.source_receipts)
            for count in ("found", "dropped", "converted")
        )
        return JobRecord(
            self.job_id,
            self.plan.fingerprint,
            found=found,
            written=sum(sum(staged.part.rows) for receipt in self.receipts for staged in receipt.parts),
            rejected=sum(len(receipt.rejects) for receipt in self.source_receipts),
            dropped=dropped,
            ignored=total(ignored_by(self.plan, self.source_receipts)),
            converted=converted,
            rejects_file=self.rejects_file,
            removed=self.rewrites.removed_rows,
            moved=self.plan.intake.moved,
            ledger_files=self._ledger_files,
        )

    def check_accounts(self) -> None:
        """Samples are counted as they are read, and rows from the parts' footers. They must agree."""
        run = self.record
        if run.found != run.written + run.rejected + run.dropped:
            raise UnischemaError(
                f"{self.plan.folder}: {run.found:,} samples were found, but {run.written:,} were written, "
                f"{run.rejected:,} rejected and {run.dropped:,} dropped. Nothing was committed. "
                "This is a fault in unischema: please report it."
            )

    def record_inputs(self, engine: Engine) -> None:
        """Make the ledger's new pieces. On the way, this checks that no purged row has come back."""
        plan, purges = self.plan, self._purges
        if not plan.operation.takes_sources:
            return
        takes_purged_files = self.job.source.on_changed == "replace_edited"
        recorder = Recorder(
            self.area,
            self._numbering,
            plan.options,
            plan.heads,
            purges,
            plan.intake.purged,
            takes_purged_files,
            self._ledger_files,
        )
        tasks = list(zip(itertools.count(), plan.task_inputs, self.source_receipts, strict=False))
        groups, room = list[list[FinishedTask]](), 0
        for task in tasks[: len(plan.stored)]:
            if (room := room - len(task[1].inputs)) < 0:
                groups, room = [*groups, []], PIECE_RECORDS - len(task[1].inputs)
            groups[-1].append(task)
        # A dataset that is copied may still have the name of a file that was purged from this one.
        hidden = purges.hidden_names if purged_by_input(self.source_receipts) else frozenset()
        earlier = (
            r.hidden() if hidden and r.rows == 1 and hashed_name(r.id) in hidden else r for r in plan.intake.records
        )
        try:
            if not groups:
                self._pieces += new_pieces(itertools.chain(earlier, recorder.records(tasks)))
                return
            self._pieces += new_pieces(earlier)
            self._pieces += itertools.chain.from_iterable(engine.map(recorder, groups, "Recording sources"))
            self._pieces += new_pieces(recorder.records(tasks[len(plan.stored) :]))
        except ConflictError:
            self._may_hold_purged_rows = True
            raise

    def _delete_ledger_files(self) -> None:
        storage = self.plan.folder.storage
        for file in storage.children(self.plan.folder.path(MANIFESTS)) if self._ledger_files else ():
            if urls.basename(file.url).startswith(self._ledger_files):
                storage.delete(file.url)

    def change(self) -> Change:
        """What there is to commit. The parts' indexes are written here."""
        plan = self.plan
        with NewIndexFile(plan.folder, self.job_id, "index") as file:
            stored = iter(store_metadata([staged for receipt in self.receipts for staged in receipt.parts], file))
            parts = defaultdict(list, self.rewrites.parts(file))
        for receipt, place in zip(self.receipts, self._places(), strict=False):
            parts[place] += itertools.islice(stored, len(receipt.parts))
        counts = {
            name: class_counts_of([*self.receipts, *self.rewrites.receipts.values()], name) for name in plan.classes
        }
        return Change(
            job=self.record,
            schema=plan.schema,
            follows=plan.follows,
            classes=plan.classes,
            class_counts=counts,
            parts=dict(parts),
            ledger=self._pieces,
            detached=plan.admission.detached,
            extensions=self.job.source.member_extensions(plan.admission.job_schema),
            index_file=file.url,
            marks=plan.intake.marks.encoded(),
            source_ids={each.id for each in plan.inputs} | {record.id for record in plan.intake.records},
        )

    def _places(self) -> Iterator[str]:
        """For each receipt, where its parts go."""
        places = self.plan.places
        if places and not self.bucket_receipts:
            return (places[each.inputs[0].id] for each in self.plan.task_inputs)
        return itertools.repeat(next(iter(places.values()), AT_THE_END))
