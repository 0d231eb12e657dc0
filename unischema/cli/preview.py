"""The `preview` command."""

from typing import Annotated

import typer

from unischema.cli.console import Dataset, Json, Version, print_json
from unischema.storage import urls


def preview(
    dataset: Dataset,
    output: Annotated[str, typer.Option("--output", "-o", help="The PNG or JPEG file to write.")] = "preview.png",
    rows: Annotated[int, typer.Option("--rows", "-n", help="How many rows to draw.")] = 24,
    seed: Annotated[int, typer.Option(help="Another seed draws other rows.")] = 0,
    field: Annotated[str | None, typer.Option(help="The field to draw; else the first image.")] = None,
    tile: Annotated[int, typer.Option(help="The side of each picture, in pixels.")] = 200,
    version: Version = None,
    as_json: Json = False,
) -> None:
    """Draw random rows as a contact sheet, with their labels, boxes and masks."""
    from unischema.maintain.preview import preview as draw

    drawn = draw(dataset, output, rows=rows, seed=seed, field=field, tile=tile, version=version)
    if as_json:
        print_json({"status": "ok", "output": urls.redact(output), "rows": drawn})
    else:
        print(f"Drew {len(drawn):,} row{'s' * (len(drawn) != 1)} in {urls.redact(output)}")
