"""The names of a sample's entries: those that a job asks for, and those that extensions and columns give."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from unischema.schema import Unischema
from unischema.text.numbers import is_number
from unischema.text.tables import fold

_COMPRESSED = re.compile(r"(.+)\.(?:gz|bz2|xz|zst|lz4)")


class CommaNumber(str):
    """A cell such as `1,5` in a table split by semicolons, where commas are often decimal ones."""

    __slots__ = ()


def marked_cells(cells: Sequence[Any], delimiter: str) -> Sequence[Any]:
    if delimiter != ";":
        return cells
    return [
        CommaNumber(cell) if isinstance(cell, str) and "," in cell and is_number(cell, ",") else cell for cell in cells
    ]


def named_entries(fields: Mapping[str, Any]) -> set[str]:
    """The entries that a source's `fields` names."""
    names = set()
    for name, rule in fields.items():
        origin = rule.get("from", name) if isinstance(rule, Mapping) else rule
        for each in origin if isinstance(origin, list | tuple) else [origin]:
            names |= {str(each), str(each).partition(":")[0]}
    return names


def taken_entries(fields: Mapping[str, Any], schema: Unischema) -> set[str]:
    """The entries that some field of the schema takes, wholly or in part."""
    return named_entries(fields) | {name for name in schema.fields if name not in fields}


def plain_extension(extension: str) -> str:
    """`txt` for `txt.gz`."""
    match = _COMPRESSED.fullmatch(extension)
    return match[1] if match else extension


@functools.lru_cache(16)
def column_entries(header: tuple[str, ...], taken: frozenset[str]) -> dict[str, int]:
    """The position of each entry's column. Column names are matched ignoring case and spaces."""
    folded = [fold(column) for column in header]
    positions = {name: place for place, name in enumerate(folded) if folded.count(name) == 1}
    positions |= {name: positions[fold(name)] for name in taken if fold(name) in positions}
    return positions | {column: place for place, column in enumerate(header)}
