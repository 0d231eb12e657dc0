"""`diff`: what changed between two versions."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.dataset.folder import DatasetFolder
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.metadata.provenance import UNKNOWN_SOURCE
from unischema.dataset.version_table import VersionTable
from unischema.errors import SchemaError
from unischema.maintain.finding.row_changes import RowChanges, RowNumbers, compare_rows
from unischema.options import check_count, suggest
from unischema.read.decode.cells import as_array
from unischema.read.fetch.rows import RowFetcher
from unischema.storage import Storage, urls

_EXAMPLES = 10
_MOST_SOURCES = 100


@dataclass(frozen=True)
class Difference:
    before: int
    after: int
    """The two versions' numbers."""
    added: int
    removed: int
    changed: int
    """Without a key, a row that changed counts as one removed and one added."""
    unchanged: int
    fields: dict[str, list[str]]
    """The names of the fields that were `added`, `removed`, or `changed` in their declaration."""
    changed_cells: dict[str, int]
    """For each field, the number of changed rows in which it differs."""
    classes: dict[str, dict[str, list[int | None]]]
    """By field and class name, the row counts before and after, if they differ. None for a missing class."""
    sources: dict[str, dict[str, int]]
    """The counts of rows `added`, `removed` and `changed`, for the 100 sources with the most of each."""
    examples: dict[str, list[dict[str, Any]]]
    """The first 10 rows `added`, `removed` and `changed`."""


def diff(
    url: urls.UrlLike,
    before: int | str,
    after: int | str,
    *,
    key: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Difference:
    """Say what changed from one version to another. The order of rows doesn't count.

    Rows are compared in the fields that both versions have, as they are stored. Parts that both share aren't read.

    Args:
        url: The dataset.
        before: A version's number or tag.
        after: Another, which may be the earlier one.
        key: The field that tells rows apart. With it, a removed and an added row of one key are one changed row.
        storage_options: Settings of the store, such as its endpoint and keys.

    Raises:
        NotFoundError: There is no such dataset or version.
        SchemaError: A version lacks the key.
        UsageError: Several of the rows that differ have one key, so they can't be paired.

    Example:
        >>> from unischema import maintain
        >>> _ = maintain.delete("digits", where="idx < 3", engine="local")
        >>> found = maintain.diff("digits", 1, 2, key="idx")
        >>> found.added, found.removed, found.changed, found.examples["removed"][0]
        (0, 3, 0, {'row': 0, 'key': 0})
    """
    folder = DatasetFolder(urls.normalize(url), Storage(storage_options))
    old, new = (_open(folder, version) for version in (before, after))
    for table in (old, new):
        if key is not None and key not in table.schema.fields:
            advice = suggest(key, table.schema.fields)
            raise SchemaError(f"Version {table.version} of {table} has no field {key!r} to be the key. {advice}")
    rows = compare_rows(old, new, key)
    return Difference(
        old.manifest.version,
        new.manifest.version,
        len(rows.added),
        len(rows.removed),
        len(rows.changed_to),
        new.num_rows - len(rows.added) - len(rows.changed_to),
        _fields(old.manifest, new.manifest),
        {name: int(differs.sum()) for name, differs in rows.differing.items()},
        _classes(old.manifest, new.manifest),
        _sources({"added": (new, rows.added), "removed": (old, rows.removed), "changed": (new, rows.changed_to)}),
        {
            "added": _examples(new, rows.added, key),
            "removed": _examples(old, rows.removed, key),
            "changed": _changed_examples(old, new, rows, key),
        },
    )


def _open(folder: DatasetFolder, version: int | str) -> VersionTable:
    if not isinstance(version, str):
        check_count(version, "version")
    return VersionTable(folder, folder.resolve(version))


def _fields(old: Manifest, new: Manifest) -> dict[str, list[str]]:
    was, now = ({n: (field, field.stored_codec) for n, field in each.schema.fields.items()} for each in (old, new))
    return {
        "added": [name for name in now if name not in was],
        "removed": [name for name in was if name not in now],
        "changed": [name for name in now if was.get(name, now[name]) != now[name]],
    }


def _classes(old: Manifest, new: Manifest) -> dict[str, dict[str, list[int | None]]]:
    def counts(manifest: Manifest, field: str) -> dict[str, int]:
        ids = manifest.classes[field].ids if field in manifest.classes else {}
        return {name: manifest.class_counts[field][class_id] for name, class_id in ids.items()}

    found = {}
    for field in {**old.classes, **new.classes}:
        was, now = counts(old, field), counts(new, field)
        if differing := {name: [was.get(name), now.get(name)] for name in was | now if was.get(name) != now.get(name)}:
            found[field] = differing
    return found


def _sources(kinds: Mapping[str, tuple[VersionTable, RowNumbers]]) -> dict[str, dict[str, int]]:
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for kind, (table, rows) in kinds.items():
        numbers, firsts, counts = np.unique(table.source_numbers_of(rows), return_index=True, return_counts=True)
        known = np.flatnonzero(numbers != UNKNOWN_SOURCE)
        largest = known[np.lexsort((firsts[known], -counts[known]))[:_MOST_SOURCES]]
        names = table.source_urls(rows[firsts[largest]]) if len(largest) else []
        for name, count in zip(names, counts[largest].tolist(), strict=True):
            found[name][kind] += count
    return {name: {kind: counts[kind] for kind in kinds} for name, counts in sorted(found.items())}


def _examples(table: VersionTable, rows: RowNumbers, key: str | None) -> list[dict[str, Any]]:
    rows = rows[:_EXAMPLES]
    if key is None:
        return [{"row": row} for row in rows.tolist()]
    return [
        {"row": row, "key": value} for row, value in zip(rows.tolist(), _shown(table, [key], rows)[key], strict=True)
    ]


def _changed_examples(old: VersionTable, new: VersionTable, rows: RowChanges, key: str | None) -> list[dict[str, Any]]:
    was, now = rows.changed_from[:_EXAMPLES], rows.changed_to[:_EXAMPLES]
    examples = _examples(new, now, key)
    for example, row in zip(examples, was.tolist(), strict=True):
        example |= {"row_before": row, "fields": {}}
    names = [name for name, differs in rows.differing.items() if differs[:_EXAMPLES].any()]
    before, after = _shown(old, names, was), _shown(new, names, now)
    for name in names:
        for at in np.flatnonzero(rows.differing[name][:_EXAMPLES]):
            examples[at]["fields"][name] = [before[name][at], after[name][at]]
    return examples


def _shown(table: VersionTable, names: Sequence[str], rows: NDArray[np.int64]) -> dict[str, list[Any]]:
    """A few rows' cells by field, in JSON-safe form: classes by name, and bytes and lists by their length."""
    if not (names and len(rows)):
        return {name: [] for name in names}

    def shown(value: Any, classes: Mapping[int, str]) -> Any:
        if isinstance(value, bytes | list):
            return f"<{len(value):,} {'bytes' if isinstance(value, bytes) else 'values'}>"
        if isinstance(value, int):
            return value if classes.get(value, str(value)) == str(value) else classes[value]
        return value if value is None or (isinstance(value, float) and math.isfinite(value)) else str(value)

    cells = RowFetcher(table).fetch(rows, [], names).encoded
    return {n: [shown(value, table.classes.get(n, {})) for value in as_array(cells[n]).to_pylist()] for n in names}
