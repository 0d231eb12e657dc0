"""The driver: plan every dataset, stage them all, check them all, then commit and publish each."""

import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence

from unischema.dataset.commit import check_can_commit
from unischema.dataset.folder import STAGING, DatasetFolder
from unischema.dataset.petastorm_metadata import inexpressible
from unischema.dataset.publish import publish
from unischema.engines.base import Engine
from unischema.errors import ConflictError, CorruptDatasetError, DataError, NotFoundError, UnischemaError, UsageError
from unischema.mapping.mapper import Mapper
from unischema.sources.base import listings_of
from unischema.sources.inputs import JobState, TaskInput
from unischema.sources.scratch import Workspace
from unischema.storage import Storage, urls
from unischema.write.findings import ignored_by, with_findings
from unischema.write.finish import overtaken, purged_since, versions_since
from unischema.write.job import Job, RejectBudget, check_writable
from unischema.write.plan.fingerprint import fingerprint, note_run
from unischema.write.plan.output_folder import check_parent_folder
from unischema.write.plan.planning import Planner, WritePlan, dataset_folder, no_samples
from unischema.write.result import DatasetResult, JobResult
from unischema.write.stage import Staged
from unischema.write.task.receipts import Receipt

log = logging.getLogger(__name__)

_MOST_ROUNDS = 50
_REJECTS_SHOWN = 3


@contextlib.contextmanager
def open_planner(job: Job, storage: Storage, engine: Engine) -> Iterator[Planner]:
    """Check the job and list its source. A large listing is kept in the first dataset's folder until the block ends."""
    first_split = next(iter(getattr(job.source, "splits", None) or ()), None)
    staging = urls.join(job.output.url, *([first_split] if first_split else []), STAGING)
    with Workspace(engine, storage, staging) as workspace:
        yield _planner(job, storage, workspace)


def _planner(job: Job, storage: Storage, workspace: Workspace) -> Planner:
    root = DatasetFolder(job.output.url, storage)
    if job.output.operation.keeps_rows:
        job.source.check_append()
    storage = job.source.view(storage)
    schema = job.schema or job.source.default_schema(storage)
    if schema is None:
        raise UsageError("The job has no `schema`. Declare one: `unischema init SOURCE` proposes it.")
    check_writable(schema)
    Mapper(job.source, schema)
    identity = fingerprint(job, schema)
    listings = listings_of(job.source, storage, JobState(job.schema, job.class_files, workspace))
    if not listings:
        raise no_samples(root)
    if names := [listing.name for listing in listings if listing.name]:
        check_parent_folder(root, names)
    return Planner(job, schema, identity, listings, storage, workspace.engine)


class JobRun:
    """One run of a job. `result` is meaningful after a failure too."""

    def __init__(self, job: Job, storage: Storage, engine: Engine) -> None:
        self._job = job.prepared(storage)
        self._storage = storage
        self._engine = engine
        self._results: dict[str, DatasetResult] = {}

    @property
    def result(self) -> JobResult:
        return JobResult(tuple(self._results.values()))

    def run(self) -> JobResult:
        with open_planner(self._job, self._storage, self._engine) as planner:
            return self._run(planner)

    def _run(self, planner: Planner) -> JobResult:
        folders = {dataset_folder(self._job, each, self._storage).url: each for each in planner.listings}
        try:
            self.write(list(folders), lambda at: planner.choose_inputs(DatasetFolder(at, self._storage), folders[at]))
        finally:
            note_run(self._job, planner.schema, planner.fingerprint)
        if self.result.status == "committed":
            for name, reason in inexpressible(planner.schema).items():
                log.warning("Stock Petastorm can't read the field %r as declared: %s", name, reason)
        return self.result

    def write(self, pending: list[str], plan_for: Callable[[str], WritePlan]) -> None:
        self._results = {url: DatasetResult.of(url, "failed", None) for url in pending}
        for _ in range(_MOST_ROUNDS):
            try:
                plans = [plan_for(url) for url in pending]
            except CorruptDatasetError:  # a purge may have just blanked the ledger; real damage will show again
                plans = [plan_for(url) for url in pending]
            try:
                pending = self._write_round(plans)
            except (DataError, NotFoundError) as error:
                plans = [plan for plan in plans if self._results[plan.folder.url].status == "failed"]
                stale = next((plan for plan in plans if _another_job_may_have_caused(error, plan)), None)
                if stale is None:
                    raise
                if not stale.operation.plans_again:
                    version = stale.parent.version + 1 if stale.parent else 1
                    raise overtaken(stale.folder, version, stale.operation) from None
                pending = [plan.folder.url for plan in plans]
            if not pending:
                return
        raise ConflictError(f"Other writers kept changing {pending[0]}. Run the job again when they have finished.")

    def _write_round(self, plans: list[WritePlan]) -> list[str]:
        """Gives the datasets that have to be planned again."""
        with contextlib.ExitStack() as in_use:
            planned = [self._with_task_inputs(plan) for plan in plans if _has_work(plan)]
            work = [in_use.enter_context(Staged(plan, self._job)) for plan in planned]
            work = [staged for staged in work if self._stage(staged, staged.run_tasks)]
            check_rejects(work, self._job.max_rejects)
            work = [staged for staged in work if self._stage(staged, staged.finish_parts)]
            work = [staged for staged in work if self._stage(staged, staged.record_inputs)]
            for staged in work:
                _check_rows(staged)
            for plan in plans:
                if not _has_work(plan):
                    publish(plan.folder)
                    unchanged = DatasetResult.of(plan.folder.url, "unchanged", plan.parent)
                    self._results[plan.folder.url] = with_findings(unchanged, plan, ())
            return [staged.plan.folder.url for staged in work if not self._commit(staged)]

    def _with_task_inputs(self, plan: WritePlan) -> WritePlan:
        check_can_commit(plan.folder, self._job.output.single_writer)
        planned = self._job.source.plan(plan.inputs, self._storage, self._engine) if plan.inputs else []
        return dataclasses.replace(plan, task_inputs=[*map(TaskInput, plan.stored), *planned])

    def _stage(self, staged: Staged, run_tasks: Callable[[Engine], None]) -> bool:
        """False if another run of the same job committed it meanwhile, and so moved the staged files away."""
        plan = staged.plan
        try:
            run_tasks(self._engine)
        except UnischemaError:
            twins = [each for each in staged.rivals() if each.job.id == staged.job_id]
            if not twins:
                raise
            publish(plan.folder)
            self._results[plan.folder.url] = DatasetResult.of(plan.folder.url, "unchanged", twins[0])
            return False
        self._results[plan.folder.url] = DatasetResult.of(plan.folder.url, "failed", plan.parent, staged.record)
        return True

    def _commit(self, staged: Staged) -> bool:
        """False if the dataset has to be planned again."""
        plan, folder = staged.plan, staged.plan.folder
        is_fresh = all(receipt.is_fresh for receipt in (*staged.receipts, *staged.rewrites.receipts.values()))
        outcome = staged.rewrites.commit(plan.parent, staged.operation, staged.change()) if is_fresh else None
        if outcome is None:
            log.info("%s changed while this job ran, or its staged parts grew old. Planning again.", folder)
            return False
        status, manifest = outcome
        run = manifest.job if status == "committed" else None
        has_new_rows = plan.takes_inputs or manifest.job.removed
        result = DatasetResult.of(folder.url, status if has_new_rows else "unchanged", manifest, run)
        self._results[folder.url] = with_findings(result, plan, staged.receipts)
        publish(folder)
        staged.is_published = True
        return True


def _another_job_may_have_caused(error: DataError | NotFoundError, plan: WritePlan) -> bool:
    if isinstance(error, NotFoundError):
        # A job that commits deletes its receipts and shuffle files, which this job may have reused.
        return bool(versions_since(plan.folder, plan.parent))
    return purged_since(plan.folder, plan.parent)  # a purge deletes staged files and old parts


def _has_work(plan: WritePlan) -> bool:
    return plan.takes_inputs or not plan.intake.is_empty or plan.admission.purges.are_inherited


def check_rejects(work: Sequence[Staged], budget: RejectBudget) -> None:
    records = [staged.record for staged in work]
    found, rejected = sum(run.found for run in records), sum(run.rejected for run in records)
    if rejected <= budget.allowed(found):
        return
    receipts = [receipt for staged in work for receipt in staged.source_receipts]
    files = [str(staged.plan.folder) + f"/{staged.rejects_file}" for staged in work if staged.rejects_file]
    partial = " read before the job stopped" if any(receipt.gave_up for receipt in receipts) else ""
    raise DataError(
        f"{rejected:,} of the {found:,} samples{partial} were rejected, and max_rejects allows "
        f"{budget.allowed(found):,}, so nothing was committed.{describe_rejects(receipts)}\n"
        f"They are listed in {' and '.join(files)}. Correct them, or raise max_rejects."
    )


def describe_rejects(receipts: Sequence[Receipt]) -> str:
    rejects = (reject for receipt in receipts for reject in receipt.rejects)
    return "".join(
        f"\n  {DataError(str(r['reason']), source=r['source'], member=r['member'], field=r['field'])}"
        for r in itertools.islice(rejects, _REJECTS_SHOWN)
    )


def _check_rows(staged: Staged) -> None:
    staged.check_accounts()
    plan, run = staged.plan, staged.record
    if not run.found and not (plan.intake.removed or plan.intake.moved or plan.intake.marks):
        raise no_samples(plan.folder, ignored_by(plan, staged.source_receipts))
    if not run.written and not (plan.parent and plan.operation.keeps_rows):
        raise DataError(
            f"No row is left for {plan.folder}: of {run.found:,} samples, {run.rejected:,} were rejected and the "
            f"transform dropped {run.dropped:,}. Correct the job.{describe_rejects(staged.source_receipts)}"
        )
