"""Trying a job on a few samples, without Spark and without leaving anything behind."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from unischema.dataset.commit import check_can_commit
from unischema.dataset.folder import DatasetFolder
from unischema.dataset.metadata.manifest import JobRecord
from unischema.engines.base import Engine
from unischema.errors import DataError
from unischema.mapping.mapper import Mapper
from unischema.mapping.samples import SampleBatch
from unischema.sources.ignored import Ignored
from unischema.sources.inputs import Item, ReadContext
from unischema.storage import Storage
from unischema.write.findings import ignored_by, with_findings
from unischema.write.job import Job
from unischema.write.plan.planning import Planner, dataset_folder, no_samples
from unischema.write.result import DatasetResult, JobResult
from unischema.write.run import describe_rejects, open_planner
from unischema.write.task.encode import Encoder
from unischema.write.task.receipts import Receipt

SAMPLES = 32


def dry_run(job: Job, storage: Storage, engine: Engine) -> JobResult:
    job = job.prepared(storage)
    with open_planner(job, storage, engine) as planner:
        return _try_out(replace(planner, is_dry_run=True), job, storage, engine)


def _try_out(planner: Planner, job: Job, storage: Storage, engine: Engine) -> JobResult:
    results = []
    for listing in planner.listings:
        plan = planner.choose_inputs(dataset_folder(job, listing, storage), listing)
        _check_permission(plan.folder, job.output.single_writer)
        if not plan.takes_inputs:
            removes = plan.intake.removed or plan.admission.purges.are_inherited
            results.append(DatasetResult.of(plan.folder.url, "ready" if removes else "unchanged", plan.parent))
            continue
        receipt = Receipt("dry-run", 0)
        context = ReadContext(storage, plan.admission.job_schema, plan.classes)
        items = job.source.preview(
            replace(listing, inputs=plan.stored[0] if plan.stored else plan.inputs), context, engine
        )
        mapper = Mapper(job.source, plan.admission.job_schema, plan.classes, plan.follows, job.schema is None)
        encoder = Encoder(mapper, plan.admission.job_schema, job.output.max_row_bytes, receipt, {})
        written = sum(len(rows.batch) for rows in encoder.encode(_first_samples(items)))
        getattr(items, "close", lambda: None)()
        rejected = len(receipt.rejects)
        if not receipt.found:
            raise no_samples(plan.folder, ignored_by(plan, [receipt]))
        # So few samples say little about a percentage, unless none of them is any good.
        over_budget = rejected > job.max_rejects.count and not job.max_rejects.percent
        if over_budget or rejected == receipt.found:
            raise DataError(
                f"{rejected:,} of the first {receipt.found:,} samples would be rejected."
                f"{describe_rejects([receipt])}\nCorrect them or the job, or raise max_rejects."
            )
        run = JobRecord("", "", receipt.found, written, rejected, receipt.dropped, converted=receipt.converted)
        results.append(with_findings(DatasetResult.of(plan.folder.url, "ready", plan.parent, run), plan, [receipt]))
    return JobResult(tuple(results))


def _first_samples(items: Iterable[Item]) -> Iterator[Item]:
    left = SAMPLES
    for item in items:
        if isinstance(item, SampleBatch):
            item = item[:left]
            left -= len(item)
        elif not isinstance(item, Ignored):
            left -= 1
        yield item
        if not left:
            return


def _check_permission(folder: DatasetFolder, single_writer: bool) -> None:
    with folder.storage.probe_file(folder.url):
        check_can_commit(folder, single_writer)
