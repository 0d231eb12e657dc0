"""Which rows two versions don't share. It holds a few numbers for each row of the parts that differ, and no cells."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unischema.dataset.digests import Digests, combined
from unischema.dataset.table import Table
from unischema.errors import UsageError
from unischema.maintain.finding.digests import scan_digests

RowNumbers = NDArray[np.int64]
_CELLS_AT_ONCE = 1 << 24


@dataclass(frozen=True)
class RowChanges:
    added: RowNumbers
    removed: RowNumbers
    changed_from: RowNumbers
    changed_to: RowNumbers
    differing: dict[str, NDArray[np.bool_]]
    """For each field that differs somewhere, a mask over the changed rows."""


def compare_rows(old: Table, new: Table, key: str | None) -> RowChanges:
    names = [name for name in new.schema.fields if name in old.schema.fields]
    nothing = np.zeros(0, np.int64)
    if not names:
        return RowChanges(np.arange(new.num_rows), np.arange(old.num_rows), nothing, nothing, {})
    removed, added = _rows_of_own_files(old, new), _rows_of_own_files(new, old)
    if len(removed) and len(added):
        was, now = _row_digests(old, removed, names), _row_digests(new, added, names)
        removed, added = removed[_unpaired(was, now)], added[_unpaired(now, was)]
    if key is None or not (len(removed) and len(added)):
        return RowChanges(added, removed, nothing, nothing, {})
    sources, targets = _paired_by_key(old, removed, new, added, key)
    # Each read of a row group costs time for all its columns, so as many are compared at once as fit in memory.
    step, differing = _CELLS_AT_ONCE // (len(sources) + 1) + 1, dict[str, NDArray[np.bool_]]()
    for some in (names[start : start + step] for start in range(0, len(names), step)):
        differing.update(zip(some, _cells(old, sources, some)[0] != _cells(new, targets, some)[0], strict=True))
    return RowChanges(
        np.setdiff1d(added, targets, assume_unique=True),
        np.setdiff1d(removed, sources, assume_unique=True),
        sources,
        targets,
        {name: differs for name, differs in differing.items() if differs.any()},
    )


def _rows_of_own_files(table: Table, other: Table) -> RowNumbers:
    """The rows of the files that `other` lacks. Files match by checksum, since a restore renames parts."""
    unmatched = Counter(file.content_key for file in other.files)
    rows = [np.zeros(0, np.int64)]
    for number, file in enumerate(table.files):
        unmatched[file.content_key] -= 1
        if unmatched[file.content_key] < 0:
            rows.append(np.arange(*table.file_starts[number : number + 2]))
    return np.concatenate(rows)


def _row_digests(table: Table, rows: RowNumbers, names: Sequence[str]) -> Digests:
    """One digest for each row. `rows` must be ascending, and cover whole row groups."""
    digests, done = np.zeros(len(rows), np.uint64), 0
    for group in scan_digests(table, rows, names):
        digests[done : (done := done + len(group.rows))] = combined(group.digests[name] for name in names)
    return digests


def _unpaired(own: Digests, others: Digests) -> NDArray[np.bool_]:
    """A mask of the digests in `own` left unpaired by `others`. Among equal digests, the last stay unpaired."""
    order = np.argsort(own, kind="stable")
    own, others = own[order], np.sort(others)
    earlier_equals = np.arange(len(own)) - np.searchsorted(own, own)
    surplus = np.empty(len(own), np.bool_)
    surplus[order] = earlier_equals >= np.searchsorted(others, own, "right") - np.searchsorted(others, own)
    return surplus


def _cells(table: Table, rows: RowNumbers, names: Sequence[str]) -> tuple[Digests, NDArray[np.bool_]]:
    """For each field, its digests in some rows, and which of those cells are null."""
    order, shape = np.argsort(rows), (len(names), len(rows))
    ascending, digests, nulls = rows[order], np.empty(shape, np.uint64), np.empty(shape, np.bool_)
    for group in scan_digests(table, ascending, names):
        inside = slice(*np.searchsorted(ascending, [group.rows[0], group.rows[-1] + 1]))
        in_group = ascending[inside] - group.rows[0]
        digests[:, order[inside]] = [group.digests[name][in_group] for name in names]
        nulls[:, order[inside]] = [group.nulls[name][in_group] for name in names]
    return digests, nulls


def _paired_by_key(
    old: Table, removed: RowNumbers, new: Table, added: RowNumbers, key: str
) -> tuple[RowNumbers, RowNumbers]:
    """The removed and added rows that share a key, in the new version's order. A null key pairs with none."""
    ((was,), (was_null,)), ((now,), (now_null,)) = _cells(old, removed, [key]), _cells(new, added, [key])
    gone, come = ~was_null & np.isin(was, now[~now_null]), ~now_null & np.isin(now, was[~was_null])
    sources, targets = _by_key(old, removed[gone], was[gone], key), _by_key(new, added[come], now[come], key)
    order = np.argsort(targets)
    return sources[order], targets[order]


def _by_key(table: Table, rows: RowNumbers, keys: Digests, key: str) -> RowNumbers:
    order = np.argsort(keys, kind="stable")
    rows, keys = rows[order], keys[order]
    if len(repeats := np.flatnonzero(keys[1:] == keys[:-1])):
        first, second = rows[repeats[0] :][:2].tolist()
        raise UsageError(
            f"Rows {first} and {second} of version {table.version} of {table} have the same {key!r}, so it can't tell "
            "which row changed into which. Give a key that no two rows share, or none."
        )
    return rows
