"""The `preview` command."""

import io
from typing import Annotated

import typer

from unischema.cli.console import Dataset, Json, RowNumbers, Version, Where, print_json
from unischema.errors import UsageError
from unischema.storage import Storage, urls

_FORMATS = {"png": "PNG", "jpg": "JPEG", "jpeg": "JPEG"}


def preview(
    dataset: Dataset,
    output: Annotated[str, typer.Option("--output", "-o", help="The PNG or JPEG file to write.")] = "preview.png",
    rows: Annotated[int | None, typer.Option("--rows", "-n", help="How many to draw; else 24, or each --row.")] = None,
    seed: Annotated[int, typer.Option(help="Another seed draws other rows.")] = 0,
    field: Annotated[str | None, typer.Option(help="The field to draw; else the first image.")] = None,
    tile: Annotated[int, typer.Option(help="The side of each picture, in pixels.")] = 200,
    sort: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Draw the rows with its least values; -FIELD, the greatest.")
    ] = None,
    show: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="A field for the captions. Repeatable.")
    ] = None,
    where: Where = None,
    row_numbers: RowNumbers = None,
    version: Version = None,
    as_json: Json = False,
) -> None:
    """Draw random or chosen rows as a contact sheet, with their labels, boxes and masks."""
    from unischema.formats.opening import open_table
    from unischema.read import random_access
    from unischema.read.select.picking import pick_rows
    from unischema.read.views.preview import SheetOptions, contact_sheet

    count = (len(row_numbers or ()) or SheetOptions.rows) if rows is None else rows
    options, target = SheetOptions(count, seed, field, tile, sort, show or None), urls.normalize(output)
    if (file_format := _FORMATS.get(target.rpartition(".")[2].lower())) is None:
        raise UsageError(f"The sheet's name must end in .png or .jpg, which {urls.redact(target)} doesn't.")
    table = open_table(dataset, Storage(), version)
    picked = pick_rows(table, where, row_numbers or ())
    sheet, drawn = contact_sheet(table, random_access.row_fetcher(table), picked, options, in_order=bool(row_numbers))
    with table.storage.create(target) as file:
        sheet.save(content := io.BytesIO(), file_format, quality=90)
        file.write(content.getvalue())
    if as_json:
        print_json({"status": "ok", "output": urls.redact(output), "rows": drawn})
    else:
        print(f"Drew {len(drawn):,} row{'s' * (len(drawn) != 1)} in {urls.redact(output)}")
