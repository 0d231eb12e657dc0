"""The commands that change a dataset's rows and fields."""

import contextlib
import dataclasses
import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from unischema import maintain
from unischema.cli.console import Dataset, Json, human_bytes, print_json, progress_bar
from unischema.cli.jobs import EngineName, Workers
from unischema.cli.maintain import errors_as_json
from unischema.engines.progress import log_lines
from unischema.errors import UsageError
from unischema.maintain.edits.columns import parse_shape
from unischema.maintain.edits.editor import Edited

Key = Annotated[str, typer.Option(metavar="FIELD", help="The field that tells rows apart.", show_default=False)]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The field.", show_default=False)]
RowVersion = Annotated[str | None, typer.Option(help="With --key __row__, the version that the numbers are from.")]
Delimiter = Annotated[str | None, typer.Option(help="The file's, if it is ever misread.")]
Encoding = Annotated[str | None, typer.Option(help="The file's, if it isn't Unicode.")]
HeaderLine = Annotated[int | None, typer.Option(help="Where the file's header is, from 1.")]
Quoting = Annotated[str | None, typer.Option(metavar="double|backslash|none", help="How the file's cells are quoted.")]


def _shared_options(
    engine: EngineName = "spark",
    workers: Workers = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would change, and write nothing.")] = False,
    note: Annotated[str, typer.Option("--note", "-m", help="Why; `history` shows it.", show_default=False)] = "",
    single_writer: Annotated[
        bool, typer.Option("--single-writer", help="For a store with no exclusive create.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Declares the options that all edit commands share. Only its signature is used."""


def _edit_command(edit: Callable[..., Edited]) -> Callable[..., None]:
    """Make a command of an edit function: replace its `**options` with the shared options, and print its result."""

    @functools.wraps(edit)
    def command(as_json: bool, **arguments: Any) -> None:
        with errors_as_json(as_json), contextlib.redirect_stdout(sys.stderr):
            result = edit(**arguments, progress=progress_bar if sys.stderr.isatty() else log_lines)
        print_json(dataclasses.asdict(result)) if as_json else print(_describe(result))

    *own, _ = inspect.signature(edit).parameters.values()
    parameters = [
        each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *inspect.signature(_shared_options).parameters.values())
    ]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


@_edit_command
def update(
    dataset: Dataset,
    key: Key,
    table: Annotated[str, typer.Option("--from", metavar="FILE", help="CSV, TSV, Parquet or JSON Lines.")],
    add: Annotated[list[str] | None, typer.Option(metavar="NAME:DTYPE", help="Make a column a new field.")] = None,
    fields: Annotated[list[str] | None, typer.Option("--field", "-f", help="Set only this field. Repeatable.")] = None,
    version: RowVersion = None,
    labels_are: Annotated[str | None, typer.Option(metavar="names|ids", help="If class names are numbers.")] = None,
    delimiter: Delimiter = None,
    encoding: Encoding = None,
    header_line: HeaderLine = None,
    quoting: Quoting = None,
    decimal: Annotated[str | None, typer.Option(metavar=".|,", help="The file's decimal mark.")] = None,
    **options: Any,
) -> Edited:
    """Set values, such as labels, from a table of keys."""
    if wrong := [each for each in add or () if not all(each.rpartition(":"))]:
        raise UsageError(f"--add takes a name and a dtype, as in score:float32; not {wrong[0]!r}.")
    added = {name: dtype for name, _, dtype in (each.rpartition(":") for each in add or ())}
    if len(added) < len(add or ()):
        raise UsageError("--add names a field twice. Give each once.")
    reading = {
        "delimiter": delimiter,
        "encoding": encoding,
        "header_line": header_line,
        "quoting": quoting,
        "decimal": decimal,
    }
    return maintain.update(
        dataset,
        key,
        table,
        version=version,
        add=added,
        fields=fields or None,
        labels_are=labels_are,
        table_options=reading,
        **options,
    )


@_edit_command
def delete(
    dataset: Dataset,
    where: Annotated[
        str | None, typer.Option(metavar="CONDITION", help="Such as \"label = 'cat' and id < 9\".")
    ] = None,
    key: Annotated[str | None, typer.Option(metavar="FIELD", help="The field whose values --from lists.")] = None,
    keys: Annotated[str | None, typer.Option("--from", metavar="FILE", help="A table, or a key a line.")] = None,
    version: RowVersion = None,
    source: Annotated[list[str] | None, typer.Option(metavar="URL", help="A source, or a folder. Repeatable.")] = None,
    purge: Annotated[bool, typer.Option("--purge", help="Also end the versions that hold the rows.")] = False,
    drop_tags: Annotated[bool, typer.Option("--drop-tags", help="Let a purge end tagged versions.")] = False,
    copies: Annotated[
        str | None, typer.Option(metavar="purge|keep", help="What a purge does with other rows of the same content.")
    ] = None,
    delimiter: Delimiter = None,
    encoding: Encoding = None,
    header_line: HeaderLine = None,
    quoting: Quoting = None,
    **options: Any,
) -> Edited:
    """Take rows out, by condition, key or source."""
    reading = {"delimiter": delimiter, "encoding": encoding, "header_line": header_line, "quoting": quoting}
    chosen: dict[str, Any] = {"where": where, "key": key, "keys": keys, "version": version, "source": source or None}
    purging: dict[str, Any] = {"purge": purge, "drop_tags": drop_tags, "copies": copies}
    return maintain.delete(dataset, **chosen, **purging, table_options=reading, **options)


@_edit_command
def add_column(
    dataset: Dataset,
    name: Name,
    dtype: Annotated[str, typer.Option(help="Such as float32.", show_default=False)],
    function: Annotated[str, typer.Option("--with", metavar="MODULE:FUNCTION", help="From a batch to its values.")],
    shape: Annotated[str, typer.Option(help="Of one value, such as 512 or None,4.", show_default=False)] = "",
    nullable: Annotated[bool, typer.Option(help="Appends needn't fill a nullable field.")] = True,
    batch_size: Annotated[int, typer.Option(help="The most rows in a batch.")] = 256,
    **options: Any,
) -> Edited:
    """Add a field, computed by a function over batches."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    sizes = parse_shape(shape)
    return maintain.add_column(
        dataset, name, dtype, function, shape=sizes, nullable=nullable, batch_size=batch_size, **options
    )


@_edit_command
def split(
    dataset: Dataset,
    into: Annotated[str | None, typer.Option(metavar="NAME=SHARE,...", help="Such as train=0.8,val=0.2.")] = None,
    folds: Annotated[int | None, typer.Option(help="Instead of --into, a number of equal folds.")] = None,
    stratify: Annotated[str | None, typer.Option(metavar="FIELD", help="Divide each of its values alike.")] = None,
    group: Annotated[str | None, typer.Option(metavar="FIELD", help="Keep rows with one value together.")] = None,
    seed: Annotated[int, typer.Option(help="Another seed gives another assignment.")] = 0,
    field: Annotated[str, typer.Option(help="The new field's name.")] = "split",
    **options: Any,
) -> Edited:
    """Store each row's split or fold in a new field."""
    try:
        pairs = [
            (name.strip(), float(share)) for name, share in (each.split("=") for each in (into or "=0").split(","))
        ]
    except ValueError:
        raise UsageError(f"--into takes names and shares, as in train=0.8,val=0.2; not {into!r}.") from None
    if len(dict(pairs)) < len(pairs):
        raise UsageError("--into names a split twice. Give each once.")
    shares = None if into is None else dict(pairs)
    return maintain.split(
        dataset, shares, folds=folds, stratify=stratify, group=group, seed=seed, field=field, **options
    )


@_edit_command
def drop_column(dataset: Dataset, name: Name, **options: Any) -> Edited:
    """Remove a field."""
    return maintain.drop_column(dataset, name, **options)


@_edit_command
def restore(
    dataset: Dataset,
    version: Annotated[str, typer.Argument(metavar="VERSION", help="A number or a tag.", show_default=False)],
    **options: Any,
) -> Edited:
    """Make an earlier version the latest."""
    return maintain.restore(dataset, version, **options)


def _describe(result: Edited) -> str:
    is_trial = result.status == "ready"
    state = {"committed": "committed version", "unchanged": "unchanged at version", "ready": "would follow version"}
    lines = [f"{result.url}: {state[result.status]} {result.version}, {result.rows:,} rows"]
    if result.status != "unchanged":
        counts = "".join(f"{n:,} {name}, " for name in ("updated", "removed") if (n := getattr(result, name)))
        parts = f"{result.parts_rewritten:,} part{'s' * (result.parts_rewritten != 1)}"
        size = human_bytes(result.bytes_written)
        lines[0] += f" ({counts}{f'up to {size} to write' if is_trial else f'{size} written'} for {parts})"
    if result.ended_versions:
        lines.append(f"{'Would end' if is_trial else 'Ended'} versions: {', '.join(map(str, result.ended_versions))}")
    if result.dropped_tags:
        lines.append(f"{'Would drop' if is_trial else 'Dropped'} tags: {', '.join(result.dropped_tags)}")
    return "\n".join(lines)
