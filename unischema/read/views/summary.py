"""What `info` and a notebook say of a dataset: its columns' statistics and its class counts."""

import base64
import html
import io
from collections.abc import Iterable, Sequence
from typing import Any

from PIL import Image

from unischema.dataset.table import Table
from unischema.dataset.version_table import VersionTable
from unischema.schema import Unischema

_CLASSES_SHOWN = 20
_LONGEST_CELL = 80


def column_statistics(table: Table) -> dict[str, dict[str, Any]]:
    """By scalar field: its nulls, minimum and maximum, as far as the stored statistics tell them. No row is read."""
    names = [name for name, field in table.schema.fields.items() if field.stored_codec.is_scalar]
    found: dict[str, dict[str, Any]] = {name: {"nulls": 0, "min": None, "max": None} for name in names}
    unbounded = set()
    for group, rows in zip(table.statistics(names), table.group_rows.tolist(), strict=True):
        for name, each in group.items() if rows else ():
            own = found[name]
            own["nulls"] = None if own["nulls"] is None or each.nulls is None else own["nulls"] + each.nulls
            if each.bounds:
                low, high = each.bounds
                own |= {"min": low, "max": high} if own["min"] is None else {}
                own |= {"min": min(own["min"], low), "max": max(own["max"], high)}
            elif each.nulls != rows:
                unbounded.add(name)
    return {name: each | ({"min": None, "max": None} if name in unbounded else {}) for name, each in found.items()}


def class_counts(table: Table) -> dict[str, list[dict[str, Any]]]:
    if not isinstance(table, VersionTable):
        return {}
    counts = table.manifest.class_counts
    return {
        field: [{"id": number, "name": name, "rows": counts[field][number]} for name, number in classes.ids.items()]
        for field, classes in table.manifest.classes.items()
    }


def as_html(table: Table, schema: Unischema, rows: int, sheet: Image.Image | None) -> str:
    """`rows` is the count after filtering. Statistics and class counts are shown only if no row is filtered out."""
    is_whole = rows == table.num_rows
    statistics = column_statistics(table) if is_whole else {}
    fields = [
        (name, each.type_name, each.shape or "", *(statistics.get(name, {}).get(k) for k in ("nulls", "min", "max")))
        for name, each in schema.fields.items()
    ]
    version = "" if table.version is None else f", version {table.version}"
    parts = [f"<p><b>{_text(table)}</b>{version}: {rows:,} rows</p>"]
    parts.append(_table(("field", "dtype", "shape", "nulls", "min", "max"), fields))
    for name, classes in class_counts(table).items() if is_whole else ():
        lines = [(each["id"], each["name"], f"{each['rows']:,}") for each in classes[:_CLASSES_SHOWN]]
        lines += [("", f"and {len(classes) - len(lines):,} more", "")] * (len(classes) > len(lines))
        parts.append(_table(("id", f"class of {name}", "rows"), lines))
    if sheet:
        sheet.save(content := io.BytesIO(), "JPEG", quality=85)
        encoded = base64.b64encode(content.getvalue()).decode()
        parts.append(f'<img alt="Some of the rows" src="data:image/jpeg;base64,{encoded}">')
    # These classes keep Jupyter's MathJax from taking the text between two dollar signs for a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table(header: Sequence[str], lines: Iterable[Sequence[Any]]) -> str:
    head = "".join(f"<th>{_text(cell)}</th>" for cell in header)
    rows = ("".join(f"<td>{_text(cell, _LONGEST_CELL)}</td>" for cell in line) for line in lines)
    return f"<table><tr>{head}</tr>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def _text(value: object, most: int | None = None) -> str:
    return "" if value is None else html.escape(str(value)[:most].encode(errors="replace").decode())
