"""`split`: storing a seeded assignment of rows to splits or folds."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Unpack

import numpy as np

from unischema.dataset.digests import Digests, group_digests, splitmix
from unischema.dataset.marks import ADDED_FIELD, Mark, Marks
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.split_rules import SplitRule
from unischema.dataset.version_table import VersionTable
from unischema.errors import UsageError
from unischema.maintain.edits.columns import with_fields
from unischema.maintain.edits.editor import Edited, EditOptions, PlannedEdit, editing
from unischema.maintain.edits.key_files import key_field
from unischema.maintain.edits.updating import SetValues
from unischema.options import check_count
from unischema.schema import UnischemaField
from unischema.storage import urls
from unischema.threads import map_in_threads
from unischema.write.operations import Split
from unischema.write.plan.fingerprint import digest


def split(
    url: urls.UrlLike,
    into: Mapping[str, float] | None = None,
    *,
    folds: int | None = None,
    stratify: str | None = None,
    group: str | None = None,
    seed: int = 0,
    field: str = "split",
    **options: Unpack[EditOptions],
) -> Edited:
    """Add a field that holds each row's split or fold. Rows that are appended later get theirs by the same rule.

    Rows with the same image, sound or video always go to the same split, as do equal rows of a table.

    Args:
        url: The dataset's folder.
        into: Each split's share of the rows, such as {"train": 0.8, "val": 0.2}.
        folds: Instead of `into`, a number of equal folds. They are numbered from 0.
        stratify: A field, such as the label, each of whose values is divided in those shares.
        group: A field, such as a patient's id. Rows with the same value go to the same split.
        seed: Another seed gives another assignment.
        field: The new field's name.
        **options: `engine`, `spark`, `workers`, `single_writer` and `storage_options` as for `materialize`;
            `dry_run`; and a `note` for `history`.

    Raises:
        UsageError: An argument is wrong, or a split would get no rows.
        SchemaError: The dataset has the `field` already, made in another way.

    Example:
        >>> from unischema import maintain, open_dataset
        >>> _ = maintain.split("digits", {"train": 0.8, "val": 0.2}, engine="local", workers=1)
        >>> len(open_dataset("digits", filters=[("split", "=", "val")]))
        4
    """
    check_count(seed, "seed", 0)
    names, shares = _names_and_shares(into, folds)
    asked = [digest([names, shares, stratify, group, seed])]
    new = UnischemaField(field, "int64" if folds else "str", nullable=True)
    with editing(url, options) as editor:

        def propose(base: Manifest) -> PlannedEdit | None:
            added = Marks.of(editor.folder, base).of_kind(ADDED_FIELD)
            if field in base.schema.fields and added.about(field) and added.about(field)[-1].hashes == asked:
                return None
            schema, table = with_fields(base, [new]), VersionTable(editor.folder, base)
            for name in filter(None, (stratify, group)):
                key_field(base.schema, name)
            hashed = [group] if group else _identifying_fields(base, {*added.subjects, stratify})
            rule = SplitRule(names, shares, seed, hashed)
            hashes, strata = _hashes_and_strata(table, rule, stratify)
            rule = _made_exact(rule, hashes, strata)
            positions = rule.positions(hashes)
            if empty := set(range(len(names))) - set(np.unique(positions).tolist()):
                raise UsageError(
                    f"{names[min(empty)]!r} would get no rows, as {editor.folder} has only "
                    f"{len(np.unique(hashes)):,} different values of {', '.join(hashed)}. Use fewer splits."
                )
            own = np.split(positions, table.file_starts[1:-1])
            edits = {
                part.path: SetValues(np.arange(len(each)), {field: rule.column(each)})
                for part, each in zip(base.parts, own, strict=True)
            }
            mark = Mark("", ADDED_FIELD, subject=field, hashes=asked, rule=rule.to_text())
            return PlannedEdit(Split, edits, schema, marks=Marks([mark]), updated=base.rows)

        return editor.run(propose)


def _names_and_shares(into: Mapping[str, float] | None, folds: int | None) -> tuple[list[str] | list[int], list[float]]:
    if (into is None) == (folds is None):
        raise UsageError("Give either the splits' shares, as in --into train=0.8,val=0.2, or a number of --folds.")
    if folds is not None:
        check_count(folds, "folds", 2)
        return list(range(folds)), [1 / folds] * folds
    is_sound = isinstance(into, Mapping) and len(into) > 1 and all(name and isinstance(name, str) for name in into)
    shares = list(into.values()) if into and is_sound else []
    if not into or not all(isinstance(n, int | float) and n > 0 for n in shares) or not math.isclose(sum(shares), 1):
        raise UsageError(f"Name two or more splits, with shares above 0 that add up to 1; not {into!r}.")
    return list(into), list(map(float, shares))


def _identifying_fields(base: Manifest, left_out: set[str | None]) -> list[str]:
    """The fields hashed to assign a split: the media, or else all but labels, so that relabelling moves no row."""
    fields = [each for name, each in base.schema.fields.items() if name not in left_out and name not in base.follows]
    media = [each.name for each in fields if each.stored_codec.file_format and not each.nullable]
    return media or [each.name for each in fields if each.name not in base.classes] or list(base.schema.fields)


def _hashes_and_strata(table: VersionTable, rule: SplitRule, stratify: str | None) -> tuple[Digests, Digests]:
    def read(group: int) -> tuple[Digests, Digests]:
        digests = group_digests(table, group, list({*rule.hashed_fields, *filter(None, [stratify])})).digests
        hashes = rule.hashes(digests)
        return hashes, digests[stratify] if stratify else np.zeros_like(hashes)

    hashes, strata = zip(*map_in_threads(read, np.flatnonzero(table.group_rows).tolist()), strict=True)
    return np.concatenate(hashes), np.concatenate(strata)


def _made_exact(rule: SplitRule, hashes: Digests, strata: Digests) -> SplitRule:
    """Make the shares exact: sort each stratum's rows by hash, and cut at the shares. Equal hashes stay together."""
    units, firsts, sizes = np.unique(hashes, return_index=True, return_counts=True)
    order = np.argsort(strata[firsts], kind="stable")
    units, sizes = units[order], sizes[order]
    values, starts, stratum = np.unique(strata[firsts][order], return_index=True, return_inverse=True)
    before = np.cumsum(sizes) - sizes
    # A random offset rounds each stratum's counts up or down, so that many small strata even out.
    offsets = splitmix(values, np.full(len(values), rule.seed + 1, np.int64)) / 2.0**64
    places = (before - before[starts][stratum] + offsets[stratum] * sizes) / np.add.reduceat(sizes, starts)[stratum]
    wanted = rule.at(places)
    differs = wanted != rule.positions(units)
    return dataclasses.replace(rule, moved=sorted(zip(units[differs].tolist(), wanted[differs].tolist(), strict=True)))
