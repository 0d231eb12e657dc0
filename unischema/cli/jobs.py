"""The commands that write datasets, and the same command line for job scripts."""

import contextlib
import inspect
import json
import logging
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from unischema.cli.console import Dataset, Json, human_bytes, new_app, print_json, progress_bar, run_app
from unischema.engines.choice import EngineOptions, open_engine
from unischema.engines.progress import log_lines
from unischema.engines.spark_session import has_s3_settings
from unischema.engines.submission import is_yarn_driver
from unischema.errors import UnischemaError
from unischema.formats.carbon.sdk import SDK_VARIABLE
from unischema.maintain.edits.following import FollowingJobRun
from unischema.sources import SparkSource
from unischema.sources.base import Source
from unischema.storage import Storage, retries, urls
from unischema.write import compact as compaction
from unischema.write.dry_run import dry_run as try_out
from unischema.write.job import Job, Output
from unischema.write.job_file import Overrides, job_from_mapping, read_job_file
from unischema.write.result import DatasetResult, JobResult

log = logging.getLogger(__name__)

EngineName = Annotated[str, typer.Option("--engine", metavar="spark|local", help="Where tasks run.")]
Workers = Annotated[int | None, typer.Option(help="Processes of the local engine; else one a core.")]
ResultUrl = Annotated[str | None, typer.Option(metavar="URL", help="Store the JSON result here, on failure too.")]


def materialize(
    job_file: Annotated[str, typer.Argument(metavar="JOB.yaml", show_default=False)],
    source: Annotated[list[str] | None, typer.Option(metavar="URL", help="Replace source.url. Repeatable.")] = None,
    output: Annotated[str | None, typer.Option(metavar="URL", help="Replace output.url.")] = None,
    mode: Annotated[str | None, typer.Option(metavar="create|append|overwrite", help="Replace output.mode.")] = None,
    discard_edits: Annotated[
        bool, typer.Option("--discard-edits", help="Let an overwrite undo updates and deletes.")
    ] = False,
    merge_schema: Annotated[bool, typer.Option("--merge-schema", help="Let an append add and widen fields.")] = False,
    forget_purges: Annotated[
        bool, typer.Option("--forget-purges", help="Let an overwrite take rows that were purged.")
    ] = False,
    engine: EngineName = "spark",
    workers: Workers = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Replace any key, by its dotted path."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Try a few samples and the output's permissions.")] = False,
    as_json: Json = False,
    result_url: ResultUrl = None,
    carbon_sdk_path: Annotated[
        Path | None, typer.Option(exists=True, help="The CarbonData SDK's jars, for a source in that format.")
    ] = None,
) -> None:
    """Run a job: turn a source into Parquet datasets."""
    if carbon_sdk_path is not None:
        os.environ[SDK_VARIABLE] = str(carbon_sdk_path)
    flags = {
        "output.discard_edits=true": discard_edits,
        "output.forget_purges=true": forget_purges,
        "output.merge_schema=true": merge_schema,
    }
    overrides = Overrides(source or (), output, mode, [*(settings or ()), *(flag for flag in flags if flags[flag])])
    with _Report(as_json, result_url) as report:
        options = _engine_options(engine, workers)
        job = _load(job_file, overrides)
        # A dry run starts Spark only to sample a spark source, to learn its S3 settings, or because YARN insists.
        uses_s3 = "s3" in map(urls.scheme, job.places)
        needs_spark = isinstance(job.source, SparkSource) or (uses_s3 and has_s3_settings()) or is_yarn_driver()
        if dry_run and not (engine == "spark" and needs_spark):
            options = EngineOptions("local", workers=1)
        report.storage = Storage(job.storage_options)
        with open_engine(options, job.places, job.storage_options, job.runs_user_code) as (runner, report.storage):
            if dry_run:
                report.finish(try_out(job, report.storage, runner))
            else:
                run = FollowingJobRun(job, report.storage, runner)
                report.progress = lambda: run.result
                report.finish(run.run())


def _load(job: Any, overrides: Overrides) -> Job:
    if isinstance(job, str):
        return read_job_file(job, overrides)
    return job_from_mapping(job, os.getcwd(), overrides)


def compact(
    dataset: Dataset,
    shuffle_seed: Annotated[int | None, typer.Option(help="Also mix the rows, with this seed.")] = None,
    row_group_mb: Annotated[float | None, typer.Option(help="The new row groups' size.")] = None,
    row_group_rows: Annotated[int | None, typer.Option(help="Or their number of rows.")] = None,
    engine: EngineName = "spark",
    workers: Workers = None,
    single_writer: Annotated[
        bool, typer.Option("--single-writer", help="For a store with no exclusive create.")
    ] = False,
    as_json: Json = False,
    result_url: ResultUrl = None,
) -> None:
    """Merge a dataset's small parts, as a new version."""
    with _Report(as_json, result_url) as report:
        layout = (row_group_mb, row_group_rows, shuffle_seed)
        output = Output(urls.normalize(dataset), "overwrite", *layout, single_writer=single_writer)
        with open_engine(_engine_options(engine, workers), [output.url], {}) as (runner, report.storage):
            report.finish(compaction.compact(output, report.storage, runner))


def run_job(
    source: Source, schema: Any, output_url: urls.UrlLike, *, max_rejects: int | str = 0, **output: Any
) -> NoReturn:
    """Be a job script's main function: run this job with `unischema materialize`'s options, and exit.

    Args:
        source: An object of a class in `unischema.sources`.
        schema: A `Unischema`, its JSON form, or None for a source that has its own.
        output_url: The dataset's folder, unless the command line names another.
        max_rejects: A count, or a share such as "0.1%".
        **output: Further keys of a job file's `output`.

    Raises:
        SystemExit: Always, with the job's exit code.

    Example:
        >>> import sys
        >>> from unittest.mock import patch
        >>> from unischema import run_job
        >>> from unischema.sources import DatasetSource
        >>> with patch.object(sys, "argv", ["job.py", "--engine", "local", "--workers", "1"]):
        ...     run_job(DatasetSource("digits"), None, "copy")
        Traceback (most recent call last):
        SystemExit: 0
    """
    job = {
        "source": source,
        "schema": schema,
        "output": {"url": os.fspath(output_url), **output},
        "max_rejects": max_rejects,
    }

    def command(**options: Any) -> None:
        """Run this job."""
        materialize(job, **options)  # type: ignore[arg-type]

    signature = inspect.signature(materialize)
    command.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])  # type: ignore[attr-defined]
    command.__annotations__ = {name: hint for name, hint in materialize.__annotations__.items() if name != "job_file"}
    app = new_app()
    app.command()(command)
    sys.exit(run_app(app, None))


def _engine_options(name: str, workers: int | None) -> EngineOptions:
    return EngineOptions(name, workers=workers, progress=progress_bar if sys.stderr.isatty() else log_lines)


class _Report:
    """Prints and stores a run's result, however it ends. Meanwhile, whatever else is printed goes to stderr."""

    def __init__(self, as_json: bool, result_url: str | None) -> None:
        self._as_json = as_json
        self._result_url = result_url
        self._redirect = contextlib.redirect_stdout(sys.stderr)
        self.storage = Storage()
        self.progress: Callable[[], JobResult] = lambda: JobResult(())

    def finish(self, result: JobResult) -> None:
        self.progress = lambda: result

    def __enter__(self) -> "_Report":
        self._redirect.__enter__()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._redirect.__exit__(None, None, None)
        result = self.progress()
        stored = result.to_json()
        if isinstance(error, KeyboardInterrupt):
            message = "The job was stopped by a signal. Run it again: it reuses the tasks that were finished."
            stored |= {"status": "failed", "error": message, "exit_code": getattr(error, "exit_code", 130)}
            self.storage = Storage(self.storage.options | {retries.OPTION: 2 * retries.BRIEF_SECONDS})
        elif error is not None:
            message = str(error) if isinstance(error, UnischemaError) else repr(error)
            stored |= {"status": "failed", "error": message, "exit_code": getattr(error, "exit_code", 1)}
        if self._as_json:
            print_json(stored)
        else:
            _print_result(result, with_hint=error is None)
        if self._result_url:
            try:
                self.storage.write(urls.normalize(self._result_url), json.dumps(stored).encode() + b"\n")
            except UnischemaError as fault:
                if error is None:
                    raise
                log.warning("The result wasn't stored: %s", fault)


def _print_result(result: JobResult, with_hint: bool) -> None:
    for dataset in result.datasets:
        if dataset.status != "failed":
            print(_describe(dataset))
    if with_hint and result.status != "ready":
        print(f"Next, try: {_program()} head {shlex.quote(result.datasets[0].url)}")


def _describe(dataset: DatasetResult) -> str:
    others = {name: getattr(dataset, name) for name in ("rejected", "dropped", "converted", "ignored", "removed")}
    counts = "".join(f", {count:,} {name}" for name, count in others.items() if count)
    if dataset.status == "ready":
        return f"{dataset.url}: ready. Tried {dataset.found:,} samples{counts}; nothing was written."
    size = f"{dataset.rows:,} rows, {human_bytes(dataset.bytes)}"
    if dataset.status == "unchanged":
        moved = f"; {dataset.moved:,} of its sources have moved, which this version records" * bool(dataset.moved)
        return f"{dataset.url}: unchanged at version {dataset.version}, {size}{moved}"
    run = f" ({dataset.found:,} found, {dataset.written:,} written{counts})"
    rejects = f"\n  The rejects are listed in {dataset.rejects_url}" if dataset.rejects_url else ""
    return f"{dataset.url}: committed version {dataset.version}, {size}{run}{rejects}"


def _program() -> str:
    """How to call this installation's command from the user's shell."""
    script = Path(sys.executable).with_name("unischema")
    if not script.exists() or shutil.which("unischema") == str(script):
        return "unischema"
    return shlex.quote(
        str(
            script.relative_to(Path.cwd())
            if script.parent.is_relative_to(Path.cwd()) and script.parent != Path.cwd()
            else script
        )
    )
