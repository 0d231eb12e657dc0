"""`unischema.materialize`."""

from collections.abc import Iterable, Mapping
from typing import Any

from unischema.engines.choice import EngineOptions, open_engine
from unischema.maintain.edits.following import FollowingJobRun
from unischema.schema.unischema import as_schema
from unischema.sources.base import Source
from unischema.sources.rows import as_source
from unischema.storage import urls
from unischema.write.job import Job, Output, RejectBudget
from unischema.write.result import JobResult


def materialize(
    source: Source | Iterable[Mapping[str, Any]] | Any,
    schema: Any,
    output_url: urls.UrlLike,
    *,
    mode: str = "create",
    engine: str = "spark",
    spark: Any = None,
    workers: int | None = None,
    row_group_mb: float | None = None,
    row_group_rows: int | None = None,
    shuffle_seed: int | None = None,
    max_rejects: int | str = 0,
    max_row_bytes: int = Output.max_row_bytes,
    single_writer: bool = False,
    discard_edits: bool = False,
    forget_purges: bool = False,
    merge_schema: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> JobResult:
    """Write a source's samples as a dataset, or as one dataset for each of its splits.

    Args:
        source: An object of a class in `unischema.sources`. Or the rows themselves: an iterable of dicts, a pandas
            frame, an Arrow table or a Spark DataFrame.
        schema: A `Unischema`, its JSON form, or None for a source that has its own.
        output_url: The dataset's folder.
        mode: "create", "append" or "overwrite".
        engine: "spark", or "local" to run the same tasks without Java.
        spark: A session to use. It is left running.
        workers: The number of processes of the local engine.
        row_group_mb: MiB of cells in a row group. By default 4, or 2 with images.
        row_group_rows: Cut row groups by rows instead.
        shuffle_seed: Mix the rows across the whole input.
        max_rejects: How many bad samples may be left out: a count, or a share such as "0.1%".
        max_row_bytes: A larger row is a reject.
        single_writer: Your promise that jobs never overlap, for a store with no exclusive create.
        discard_edits: Let an overwrite undo the updates and deletes that were made to the dataset.
        forget_purges: Let an overwrite, and the jobs after it, take rows that were purged from the dataset.
        merge_schema: Let an append add nullable fields and widen types.
        storage_options: Endpoints and credentials of the stores.

    Returns:
        The status, and the counts of each dataset.

    Raises:
        UsageError: An argument is wrong, or the source is missing.
        DataError: More samples were rejected than `max_rejects` allows. Nothing is committed.
        ConflictError: The output holds something else, a source changed, an overwrite would undo edits, or another
            writer won.
        StorageError: A store failed. Running the job again reuses its finished tasks.

    Example:
        >>> from unischema import materialize
        >>> from unischema.sources import DatasetSource
        >>> result = materialize(DatasetSource("digits"), None, "copy", engine="local", workers=1)
        >>> result.status, result.datasets[0].rows
        ('committed', 20)
        >>> rows = ({"n": n, "text": str(n)} for n in range(5))
        >>> materialize(rows, {"name": "Numbers", "fields": {"n": "int64", "text": "str"}}, "numbers").datasets[0].rows
        5
    """
    output = Output(
        urls.normalize(output_url),
        mode,
        row_group_mb,
        row_group_rows,
        shuffle_seed,
        max_row_bytes,
        single_writer,
        discard_edits,
        forget_purges,
        merge_schema,
    )
    declared, budget = None if schema is None else as_schema(schema), RejectBudget.parse(max_rejects)
    engine_options = EngineOptions(engine, spark, workers)
    with as_source(source, declared) as opened:
        job = Job(opened, declared, output, budget, storage_options or {})
        with open_engine(engine_options, job.places, job.storage_options, job.runs_user_code) as (runner, storage):
            return FollowingJobRun(job, storage, runner).run()
