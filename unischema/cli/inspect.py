"""The commands that look at a dataset."""

import base64
import itertools
import math
import reprlib
from typing import Annotated, Any

import numpy as np
import typer

from unischema.cli.console import Dataset, Json, RowNumbers, Version, Where, human_bytes, print_json, print_table
from unischema.dataset.folder import DatasetFolder
from unischema.errors import printable
from unischema.formats.opening import open_table
from unischema.storage import Storage, urls

_ROWS_SHOWN = 5
_CLASSES_SHOWN = 30
_ELEMENTS_SHOWN = 8


def info(dataset: Dataset, version: Version = None, as_json: Json = False) -> None:
    """Show a dataset's size, schema, column statistics and class counts."""
    facts = _facts(urls.normalize(dataset), version)
    if as_json:
        print_json(facts)
        return
    print(printable(facts["url"]))
    if facts["version"] is not None:
        print(f"Version {facts['version']}, by {facts['operation']} at {facts['time'][:19].replace('T', ' ')} UTC")
    print(
        f"{facts['rows']:,} rows, {human_bytes(facts['bytes'])}; "
        f"parts: {facts['parts']:,}, row groups: {facts['row_groups']:,}"
    )
    for name, hours in facts["hours"].items():
        print(f"{hours:,.{2 if hours >= 1 else 4}f} hours of {printable(name)}")
    print(f"\nSchema {printable(facts['schema']['name'])}")
    print_table([_field_row(field) for field in facts["schema"]["fields"]], "  ")
    if known := {name: each for name, each in facts["statistics"].items() if each["nulls"] is not None}:
        print("\nStatistics")
        lines = [(name, *("" if v is None else str(v)[:40] for v in each.values())) for name, each in known.items()]
        print_table([("field", "nulls", "min", "max"), *lines], "  ")
    for name, classes in facts["classes"].items():
        print(f"\nClasses of {printable(name)}")
        shown = [(each["id"], each["name"], f"{each['rows']:,}") for each in classes[:_CLASSES_SHOWN]]
        print_table([("id", "name", "count"), *shown], "  ")
        if len(classes) > len(shown):
            print(f"  and {len(classes) - len(shown):,} more, which --json lists")


def _facts(url: str, version: str | None) -> dict[str, Any]:
    from unischema.dataset.media_cells import total_seconds
    from unischema.read.views.summary import class_counts, column_statistics

    storage = Storage()
    table = open_table(url, storage, version=version)
    media = [name for name, each in table.schema.fields.items() if each.stored_codec.file_format in ("audio", "video")]
    facts = {
        "url": urls.redact(table.url),
        "version": table.version,
        "rows": int(table.num_rows),
        "bytes": int(table.group_bytes.sum()),
        "parts": len(table.files),
        "row_groups": len(table.group_rows),
        "schema": table.schema.to_json(),
        "classes": class_counts(table),
        "hours": {name: total_seconds(table, name) / 3600 for name in media},
        "statistics": {
            name: {key: _plain(value) for key, value in each.items()} for name, each in column_statistics(table).items()
        },
    }
    if table.version is None:
        return facts
    manifest = DatasetFolder(table.url, storage).resolve(table.version)
    return facts | {
        "bytes": manifest.size,
        "dataset_id": manifest.dataset_id,
        "format_version": manifest.format_version,
        "layout": manifest.layout,
        "operation": manifest.operation,
        "time": manifest.time.isoformat(),
    }


def _field_row(field: dict[str, Any]) -> list[Any]:
    shape = tuple(field["shape"]) or ""
    return [field["name"], field["dtype"], shape, field.get("codec", ""), "nullable" * field["nullable"]]


def head(
    dataset: Dataset,
    rows: Annotated[int | None, typer.Option("--rows", "-n", min=0, help="How many; else 5, or each --row.")] = None,
    fields: Annotated[
        list[str] | None, typer.Option("--field", "-f", help="A name, a pattern, __row__ or __source__. Repeatable.")
    ] = None,
    where: Where = None,
    row_numbers: RowNumbers = None,
    version: Version = None,
    as_json: Json = False,
) -> None:
    """Show a dataset's first rows, or chosen ones."""
    from unischema.read import random_access
    from unischema.read.factory import warn_of_unreadable
    from unischema.read.options import DecodeOptions
    from unischema.read.select.picking import pick_rows

    table = open_table(dataset, Storage(), version)
    if not fields:
        warn_of_unreadable(table)
    opened = random_access.Dataset(table, DecodeOptions(fields or None))
    picked = pick_rows(table, where, row_numbers or ())
    most = rows if rows is not None or row_numbers else _ROWS_SHOWN
    numbers = list(range(len(opened))[:most]) if picked is None else picked[:most].tolist()
    names, found = list(opened.schema.fields), [opened[number] for number in numbers]
    if as_json:
        shown = {"rows": [dict(zip(names, map(_plain, row), strict=True)) for row in found]}
        print_json(shown if picked is None else shown | {"row_numbers": numbers})
        return
    classes = [opened.classes.get(name, {}) for name in names]
    lines = [names, *(list(itertools.starmap(_brief, zip(row, classes, strict=True))) for row in found)]
    if "__source__" in (fields or ()) and "__source__" not in names:  # the URL isn't shortened: users paste it
        lines[1:] = [[*line[:-1], row[-1]] for line, row in zip(lines[1:], found, strict=True)]
    if picked is not None:
        lines = [[number, *line] for number, line in zip(["row", *numbers], lines, strict=True)]
    print_table(lines)


def _brief(value: Any, classes: dict[int, str]) -> str:
    if isinstance(value, np.ndarray):
        return str(_plain(value)) if value.size <= _ELEMENTS_SHOWN else f"{value.dtype}{list(value.shape)}"
    if isinstance(value, np.integer) and classes.get(int(value), str(value)) != str(value):
        return f"{value} ({classes[int(value)]})"
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 60
    return shortener.repr(value) if isinstance(value, str | bytes) else str(value)


def _plain(value: Any) -> Any:
    """A value that strict JSON can hold."""
    if isinstance(value, np.ndarray):
        return value.tolist() if value.dtype.kind in "biu" else [_plain(each) for each in value]
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)
