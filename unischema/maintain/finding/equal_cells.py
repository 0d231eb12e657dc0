"""`duplicates`: rows whose cells in one field are equal."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.dataset.digests import Digests, contents
from unischema.dataset.table import Table
from unischema.errors import SchemaError, UsageError
from unischema.formats.opening import open_table
from unischema.maintain.finding.digests import fetch_cells, scan_digests
from unischema.options import suggest
from unischema.schema import UnischemaField
from unischema.storage import Storage, urls

_LIKELY_FIELDS: tuple[Callable[[UnischemaField], object], ...] = (
    lambda field: field.stored_codec.file_format,
    lambda field: len(field.shape) > 1,
    lambda field: field.type_name == "bytes",
)


@dataclass(frozen=True)
class Duplicates:
    field: str
    version: int | None
    """The version that the row numbers refer to."""
    groups: list[list[int]]
    """For each value, the rows that hold it. Ordered by their first rows."""
    other_version: int | None = None
    other_groups: list[list[int]] | None = None
    """For each of `groups`, the other dataset's rows with that value."""


def duplicates(
    url: urls.UrlLike,
    other: urls.UrlLike | None = None,
    *,
    field: str | None = None,
    version: int | str | None = None,
    other_version: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Duplicates:
    """Find the values that a field holds more than once, or that two datasets share.

    Cells are compared as they are stored, so a photo that was saved again is another one. Nulls equal nothing.

    Args:
        url: Anything that `open_dataset` opens.
        other: A second one, such as the validation split. Then only what both hold is reported.
        field: The field to compare. By default the image; failing that, the only array or bytes.
        version: A version's number or tag. By default the latest.
        other_version: The same for `other`.
        storage_options: Settings of the store, such as its endpoint and keys.

    Raises:
        UsageError: `field` is needed, or the two datasets store it in ways that can't be compared.
        SchemaError: There is no such field.
        NotFoundError: There is no such dataset or version.

    Example:
        >>> from unischema import maintain
        >>> maintain.duplicates("digits", field="idx").groups
        []
        >>> shared = maintain.duplicates("digits", "digits", field="idx")
        >>> shared.groups[:2], shared.other_groups[:2]
        ([[0], [1]], [[0], [1]])
    """
    if other is None and other_version is not None:
        raise UsageError("A version of the other dataset was given, but no other dataset. Name it too.")
    storage = Storage(storage_options)
    table = open_table(url, storage, version)
    name = _likely_field(table) if field is None else field
    own_field = _field_of(table, name)
    if other is None:
        rows, digests = _digests(table, name)
        _, kinds, counts = np.unique(digests, return_inverse=True, return_counts=True)
        by_content = _by_content(table, name, rows[counts[kinds] > 1])
        return Duplicates(name, table.version, [group for group in by_content.values() if len(group) > 1])
    second = open_table(other, storage, other_version)
    if (own := _stored_form(own_field)) != (theirs := _stored_form(_field_of(second, name))):
        raise UsageError(
            f"{name!r} is stored as {own} in {table}, but as {theirs} in {second}, so no cells would be equal. "
            "Compare another field, or write both with one schema."
        )
    (rows, digests), (other_rows, other_digests) = _digests(table, name), _digests(second, name)
    here = _by_content(table, name, rows[np.isin(digests, other_digests)])
    there = _by_content(second, name, other_rows[np.isin(other_digests, digests)])
    shared = [content for content in here if content in there]
    return Duplicates(name, table.version, [here[c] for c in shared], second.version, [there[c] for c in shared])


def _likely_field(table: Table) -> str:
    fields = [field for name, field in table.schema.fields.items() if name not in table.follows]
    fitting = ([field.name for field in fields if fits(field)] for fits in _LIKELY_FIELDS)
    names = next(filter(None, fitting), list(table.schema.fields))
    if len(names) != 1:
        raise UsageError(f"Say which field of {table} to compare, with --field: {', '.join(names)}.")
    return names[0]


def _field_of(table: Table, name: str) -> UnischemaField:
    if name not in table.schema.fields:
        raise SchemaError(f"{table} has no field {name!r}. {suggest(name, table.schema.fields)}")
    return table.schema.fields[name]


def _stored_form(field: UnischemaField) -> str:
    """Describe how a field is stored. Two fields' cells can be compared only if their descriptions are equal."""
    codec = field.stored_codec
    if not codec.is_native:
        return codec.file_format or f"{field.type_name} by {type(codec).__name__}"
    kinds = {"i": "integers", "u": "integers", "f": "floats"}
    element = kinds.get(field.array_dtype.kind, field.type_name)
    return f"lists of {element}" if field.shape else element


def _digests(table: Table, name: str) -> tuple[NDArray[np.int64], Digests]:
    """The rows that aren't null, and their digests."""
    digests, present = np.empty(table.num_rows, np.uint64), np.zeros(table.num_rows, np.bool_)
    for group in scan_digests(table, np.unique(table.group_starts)[:-1], [name]):
        digests[group.rows], present[group.rows] = group.digests[name], ~group.nulls[name]
    return np.flatnonzero(present), digests[present]


def _by_content(table: Table, name: str, rows: NDArray[np.int64]) -> dict[bytes, list[int]]:
    """Group the rows by their cell's SHA-256. The cells are read again, because 64-bit digests can collide."""
    cells = (cell for column in fetch_cells(table, name, rows) for cell in contents(column))
    groups = defaultdict(list)
    for row, cell in zip(rows.tolist(), cells, strict=True):
        groups[hashlib.sha256(cell or b"").digest()].append(row)
    return groups
