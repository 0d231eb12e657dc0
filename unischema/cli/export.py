"""The command that turns a dataset into tar shards or TFRecord files."""

import argparse
import dataclasses
from typing import Annotated

import typer

from unischema.cli.console import Dataset, Json, Version, Where, print_json
from unischema.cli.tar.flags import OLDER_SHARDS_HELP, positive
from unischema.errors import UsageError
from unischema.storage import Storage, urls
from unischema.tar import places

_OUTPUT = "A pattern such as 'shard-{shard:06d}.tar', a prefix, one archive, or - for standard output."


def export(
    dataset: Dataset,
    output: Annotated[str, typer.Option("--output", "-o", help=_OUTPUT)],
    num_samples: Annotated[
        str | None, typer.Option("--num-samples", "-n", metavar="N", help="A shard's samples; else 1e5.")
    ] = None,
    max_size: Annotated[
        str | None, typer.Option("--max-size", "-s", metavar="N", help="A shard's bytes; else 1e9.")
    ] = None,
    fields: Annotated[str | None, typer.Option(help="The fields to export, with commas between.")] = None,
    name: Annotated[
        list[str] | None, typer.Option(metavar="FIELD=NAME", help="A member's name, as in image=jpg.")
    ] = None,
    key: Annotated[str | None, typer.Option(help="The field that gives keys; else rows are numbered.")] = None,
    job_file: Annotated[str | None, typer.Option(help="Write a job here that converts the shards back.")] = None,
    older_shards: Annotated[str, typer.Option(metavar="ACTION", help=f"{OLDER_SHARDS_HELP.capitalize()}.")] = "stop",
    where: Where = None,
    engine: Annotated[str, typer.Option(help="What writes a large export's shards: local or spark.")] = "local",
    workers: Annotated[int | None, typer.Option(help="The local engine's processes; else one for each core.")] = None,
    version: Version = None,
    as_json: Json = False,
) -> None:
    """Write a dataset as WebDataset shards, or as TFRecord files if the name has .tfrecord."""
    from unischema.engines.choice import EngineOptions, open_engine
    from unischema.formats.opening import open_table
    from unischema.tartools.export import Export, is_tfrecord_name

    if as_json and places.STANDARD_STREAM in (output, job_file):
        raise UsageError("--json needs standard output for itself. Write the shards and the job to files.")
    if job_file and not places.is_plain_url(output):
        raise UsageError("--job-file lists the shards, so they must be files. Give --output a path or URL.")
    if job_file and is_tfrecord_name(output):
        raise UsageError("--job-file is for tar shards. For TFRecord files, `unischema init` proposes a job.")
    given = {"max_samples": _limit(num_samples, "--num-samples"), "max_bytes": _limit(max_size, "--max-size")}
    limits = {name: limit for name, limit in given.items() if limit}
    table = open_table(dataset, Storage(), version=version)
    chosen = [field.strip() for field in fields.split(",")] if fields else None
    exporting = Export(table, chosen, dict(map(_pair, name or [])), key, where)
    target = urls.normalize(output) if places.is_plain_url(output) else table.url
    with open_engine(EngineOptions(engine, workers=workers), [target, table.url], {}, False) as (runner, _):
        shards = exporting.write(output, limits, older_shards, runner)
    if job_file:
        exporting.write_job_file(job_file, shards)
    if as_json:
        listed = [dataclasses.asdict(shard) for shard in shards]
        print_json({"version": table.version, "rows": len(exporting.rows), "shards": listed})


def _limit(text: str | None, flag: str) -> int | None:
    try:
        return None if text is None else positive(text)
    except argparse.ArgumentTypeError as error:
        raise UsageError(f"{flag}: {error}.") from None


def _pair(text: str) -> tuple[str, str]:
    field, _, member = text.rpartition("=")
    if not field or not member.strip(".") or "/" in member:
        raise UsageError(f"--name must look like image=jpg, not {text!r}.")
    return field, member.lstrip(".")
