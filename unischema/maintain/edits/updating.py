"""`update`: setting values by key."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.marks import ADDED_FIELD, EDITED, Mark, Marks
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.purges import ContentFinder, content_in
from unischema.errors import DataError, UsageError
from unischema.maintain.edits.columns import declared_field, with_fields
from unischema.maintain.edits.editor import Edited, EditOptions, Editor, PlannedEdit, editing
from unischema.maintain.edits.key_files import KeyedRows, has_two_readings, key_field
from unischema.maintain.edits.matching import ByKey, Matches, find, row_digests
from unischema.maintain.edits.row_numbers import ROW, NumberedRows, check_key
from unischema.options import check_choice, suggest
from unischema.read.fetch.held import take_rows
from unischema.schema import Unischema, UnischemaField
from unischema.schema.stored import field_to_json
from unischema.storage import urls
from unischema.write.operations import Update
from unischema.write.task.rewrite import PartEdit


def update(
    url: urls.UrlLike,
    key: str,
    table: urls.UrlLike | Any,
    *,
    version: int | str | None = None,
    add: Mapping[str, Any] | None = None,
    fields: Sequence[str] | None = None,
    labels_are: str | None = None,
    table_options: Mapping[str, Any] | None = None,
    **options: Unpack[EditOptions],
) -> Edited:
    """Set the values that a table gives, in the rows that its keys name.

    Args:
        url: The dataset's folder.
        key: The field that tells rows apart. The table has a column of that name. Or "__row__", for row numbers.
        table: A pandas, Arrow or Spark frame; or a CSV, TSV, Parquet or JSON Lines file. It may give classes by name.
        version: With the key "__row__", the version that the numbers are from.
        add: By name, the dtype of each column that is to become a new field. It is null in the other rows.
        fields: The only fields to set. By default every other column must be a field.
        labels_are: "names" or "ids", for classes whose names are numbers.
        table_options: Those of a label table, such as `delimiter`, `encoding` and `decimal`.
        **options: `engine`, `spark`, `workers`, `single_writer` and `storage_options` as for `materialize`;
            `dry_run`; and a `note` for `history`.

    Raises:
        DataError: A key is unknown or repeated, or a value doesn't fit its field. Nothing is written.
        UsageError: An argument is wrong.

    Example:
        >>> from pathlib import Path
        >>> from unischema import maintain, open_dataset
        >>> _ = Path("fixes.csv").write_text("idx,digit\\n3,77\\n")
        >>> maintain.update("digits", "idx", "fixes.csv", engine="local", workers=1).updated
        1
        >>> int(open_dataset("digits")[3].digit)
        77
    """
    if labels_are is not None:
        check_choice(labels_are, ("names", "ids"), "labels_are")
    added = [declared_field(name, dtype) for name, dtype in (add or {}).items()]
    with editing(url, options) as editor:
        check_key(editor.folder, key, version)
        if isinstance(table, str | os.PathLike):
            rows = KeyedRows.read(table, editor.folder.storage, key, table_options or {})
        elif (frame := KeyedRows.of_frame(table, table_options or {})) is None:
            raise UsageError(
                f"Give the values as a file or as a pandas, Arrow or Spark frame, not a {type(table).__name__}."
            )
        else:
            rows = frame
        numbered = NumberedRows(editor.folder, rows, version) if key == ROW else None
        return editor.run(_Updating(editor, key, rows, added, fields, labels_are, numbered).propose)


@dataclass(frozen=True)
class _Updating:
    editor: Editor
    key: str
    file: KeyedRows
    added: Sequence[UnischemaField]
    only: Sequence[str] | None
    labels_are: str | None
    numbered: NumberedRows | None

    def propose(self, base: Manifest) -> PlannedEdit | None:
        stored = base.schema.fields
        # A field that exists with the same declaration was added by an earlier attempt at this update.
        new = [f for f in self.added if f.name not in stored or field_to_json(f) != field_to_json(stored[f.name])]
        schema = with_fields(base, new)
        for name in self.only or ():
            if name not in schema.fields:
                raise UsageError(f"There is no field {name!r} to set. {suggest(name, schema.fields)}")
        needed = [*([] if self.numbered else [self.key]), *(each.name for each in self.added)]
        skipped = self.numbered.column if self.numbered else None
        columns = self.file.columns_for(schema, None if self.only is None else [*needed, *self.only], skipped)
        columns |= self.file.columns_for(schema, needed)
        if self.numbered:
            keys = self.numbered.keys
        else:
            keys = self.file.keys(key_field(schema, self.key), columns.pop(self.key), base.classes.get(self.key))
        if not columns:
            raise DataError(f"it has no column beside {self.key!r}, so there is nothing to set.", source=self.file.name)
        if self.labels_are and not any(has_two_readings(base.classes[n]) for n in columns if n in base.classes):
            raise UsageError("--labels-are applies only where a field's class names are numbers. Leave it out.")
        values = {
            n: self.file.cells(schema.fields[n], c, base.classes.get(n), self.labels_are) for n, c in columns.items()
        }
        self._check_not_purged(base, Unischema(schema.name, [schema.fields[name] for name in values]), values)
        compared = [name for name in values if name in stored]
        by_key = ByKey(self.key, frozenset(keys), compared)
        found = find(self.editor, base, self.numbered.selector(base, compared) if self.numbered else by_key)
        lines = self._lines_by_key(keys, found)
        wanted = row_digests(values[name] for name in compared)
        edits: dict[str, PartEdit] = {}
        edited: set[int] = set()
        updated = 0
        for part in base.parts:
            matches = found.get(part.path) or Matches(np.zeros(0, np.int64), np.zeros(0, np.int64))
            own = np.array([lines[key] for key in matches.keys], np.int64)
            differs = np.array(
                [bool(compared) and matches.digests[at] != wanted[line] for at, line in enumerate(own)], bool
            )
            if new or differs.any():
                chosen = np.ones_like(differs) if new else differs
                edited.update(matches.sources[chosen].tolist())
                updated += int(chosen.sum())
                edits[part.path] = SetValues(
                    matches.rows[chosen], {n: take_rows(v, own[chosen]) for n, v in values.items()}
                )
        marks = Marks(Mark("", ADDED_FIELD, subject=each.name) for each in new)
        marks += [Mark("", EDITED, sorted(edited), ",".join(values))] if edited else []
        return PlannedEdit(Update, edits, schema, marks=marks, updated=updated) if edits else None

    def _check_not_purged(self, base: Manifest, schema: Unischema, values: Mapping[str, pa.Array]) -> None:
        cells = {content for content in content_in(Marks.of(self.editor.folder, base)) if not content.fields}
        if lines := ContentFinder(cells, schema).in_columns(values):
            raise DataError(
                f"{self.file.place(min(lines))} holds content that was purged from the dataset. Remove that row.",
                source=self.file.name,
            )

    def _lines_by_key(self, keys: list[str], found: Mapping[str, Matches]) -> dict[str, int]:
        """Map each key to its row in the file. Raises unless it occurs once there, and matches one dataset row."""
        lines: dict[str, int] = {}
        for line, key in enumerate(keys):
            if lines.setdefault(key, line) != line:
                raise self._bad_key(line, key, f"repeats that of {self.file.place(lines[key])}. Keep one of them")
        times = Counter(key for each in found.values() for key in each.keys)
        if unknown := [key for key in keys if key not in times]:
            more = f", nor are {len(unknown) - 1:,} more" * (len(unknown) > 1)
            raise self._bad_key(lines[unknown[0]], unknown[0], f"isn't in the dataset{more}. Correct or remove it")
        key, most = times.most_common(1)[0]
        if most > 1:
            raise self._bad_key(lines[key], key, f"is that of {most:,} rows. Choose a key that tells rows apart")
        return lines

    def _bad_key(self, line: int, key: str, problem: str) -> DataError:
        return DataError(f"{self.file.place(line)}: the key {key[:200]!r} {problem}.", source=self.file.name)


@dataclass(frozen=True)
class SetValues(PartEdit):
    rows: NDArray[np.int64]
    values: Mapping[str, pa.Array]
    """One for each of `rows`."""

    @property
    def sets(self) -> list[str]:
        return list(self.values)

    def cells(self, stored: Mapping[str, pa.Array], rows: range) -> Mapping[str, pa.Array]:
        start, stop = np.searchsorted(self.rows, [rows.start, rows.stop]).tolist()
        if stop - start in (0, len(rows)):
            return {name: new[start:stop] for name, new in self.values.items() if start < stop}
        picks = np.arange(len(rows))
        picks[self.rows[start:stop] - rows.start] = len(rows) + np.arange(stop - start)
        old = {n: stored[n] if n in stored else pa.nulls(len(rows), new.type) for n, new in self.values.items()}
        return {n: take_rows(pa.concat_arrays([old[n], new[start:stop]]), picks) for n, new in self.values.items()}
