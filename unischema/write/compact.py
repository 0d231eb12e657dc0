"""Rewriting a dataset's rows into fewer, larger parts, as a new version."""

import itertools
from dataclasses import replace

from unischema.dataset.folder import DatasetFolder
from unischema.engines.base import Engine
from unischema.sources.dataset import DatasetSource
from unischema.storage import Storage
from unischema.write.job import LARGEST_ROW, Job, Output
from unischema.write.operations import Append, Compact
from unischema.write.plan.admission import Admission
from unischema.write.plan.intake import Intake
from unischema.write.plan.output_folder import current_version
from unischema.write.plan.planning import WritePlan
from unischema.write.result import JobResult
from unischema.write.run import JobRun

_SMALL_BYTES = 64 << 20
"""Half of what a merged part holds. Only neighbours are merged, so that the rows keep their order."""


def compact(output: Output, storage: Storage, engine: Engine) -> JobResult:
    """The class maps, the ledger and the fingerprint carry over, so the next append adds nothing twice."""
    folder = DatasetFolder(output.url, storage)
    parent = current_version(folder, Append()) or folder.resolve()
    source = DatasetSource(folder.url, version=parent.version)
    (listing,) = source.discover(storage)
    as_it_is = (output.shuffle_seed, output.row_group_mb, output.row_group_rows) == (None, None, None)
    parts = list(zip(parent.parts, listing.inputs, strict=True))
    if as_it_is and not parent.detached:  # column files are folded into all parts at once
        runs = [list(run) for small, run in itertools.groupby(parts, lambda each: each[0].size < _SMALL_BYTES) if small]
        tasks = (source.plan([each for _, each in run], storage, engine) for run in runs)
        parts = [each for run, planned in zip(runs, tasks, strict=True) if len(planned) < len(run) for each in run]
    plan = WritePlan(
        folder,
        parent,
        Compact(frozenset(part.path for part, _ in parts)),
        parent.job.fingerprint,
        Admission(parent.schema),
        parent.classes,
        parent.follows,
        Intake([each for _, each in parts]),
        places={each.id: part.path for part, each in parts},
    )
    run = JobRun(Job(source, parent.schema, replace(output, max_row_bytes=LARGEST_ROW)), storage, engine)
    run.write([folder.url], lambda _: plan)
    return run.result
