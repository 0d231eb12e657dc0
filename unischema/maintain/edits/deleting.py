"""`delete`: taking rows out by condition, key or source."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

from unischema.dataset.folder import DatasetFolder
from unischema.dataset.marks import Marks
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.purges import ContentFinder, content_in
from unischema.dataset.version_table import VersionTable
from unischema.errors import UnischemaError, UsageError
from unischema.maintain.edits.editor import Edited, EditOptions, PlannedEdit, editing
from unischema.maintain.edits.key_files import KeyedRows
from unischema.maintain.edits.matching import find
from unischema.maintain.edits.purging import Purging
from unischema.maintain.edits.row_numbers import ROW, NumberedRows, check_key
from unischema.maintain.edits.targets import Condition, Keys, Numbered, RowSelector, Sources
from unischema.options import check_choice
from unischema.storage import urls
from unischema.write.operations import Delete
from unischema.write.task.rewrite import RemoveRows

log = logging.getLogger(__name__)

_MOST_SPLITS = 16
"""If the parent folder has more subfolders than this, such as one for each day, they aren't searched as splits."""


def delete(
    url: urls.UrlLike,
    *,
    where: Any = None,
    key: str | None = None,
    keys: urls.UrlLike | Iterable[Any] | None = None,
    version: int | str | None = None,
    source: urls.UrlLike | Sequence[urls.UrlLike] | None = None,
    purge: bool = False,
    drop_tags: bool = False,
    copies: str | None = None,
    table_options: Mapping[str, Any] | None = None,
    **options: Unpack[EditOptions],
) -> Edited:
    """Take rows out, chosen in one of three ways. They stay out of later appends.

    Args:
        url: The dataset's folder.
        where: A condition such as "label = 'cat' and width < 32", or a reader's `filters`.
        key: The field that `keys` are values of. Rows with those keys stay out of backfills too. Or "__row__".
        keys: A file that lists them, a pandas, Arrow or Spark frame with that column, or the values themselves.
        version: With the key "__row__", the version that the row numbers are from.
        source: The URLs of sources, or of folders of them. They stay out even if they change.
        purge: Also end the earlier versions that hold the rows, and remove every trace of them from the folder. Their
            content is recorded as hashes, and stays out of all later writes under any name.
        drop_tags: Let a purge end tagged versions, and delete their tags.
        copies: "purge" or "keep": what a purge does with other rows that have the same content, such as the same photo.
            By default it removes one or two such rows too, and stops if there are more.
        table_options: For the file of keys: those of a label table, such as `delimiter` and `encoding`.
        **options: `engine`, `spark`, `workers`, `single_writer` and `storage_options` as for `materialize`;
            `dry_run`; and a `note` for `history`.

    Raises:
        UsageError: An argument is wrong, or the dataset has no such source.
        DataError: The file of keys can't be read, or no row would be left.
        ConflictError: A purge would end a tagged version or needs `copies`, or a key is the new name of a renamed file.

    Example:
        >>> from unischema import maintain
        >>> maintain.delete("digits", key="idx", keys=[3, 4], engine="local", workers=1).rows
        18
    """
    if (key is None) != (keys is None) or sum(each is not None for each in (where, key, source)) != 1:
        raise UsageError("Choose the rows in one way: --where CONDITION, --key FIELD --from FILE, or --source URL.")
    if (drop_tags or copies) and not purge:
        raise UsageError(
            f"--{'copies' if copies else 'drop-tags'} applies only with --purge. Add that, or leave it out."
        )
    if purge and key == ROW:
        raise UsageError("A purge must find the rows in every version, so it can't go by their numbers. Use a field.")
    if copies is not None:
        check_choice(copies, ("purge", "keep"), "copies")
    if any((table_options or {}).values()) and not isinstance(keys, str | os.PathLike):
        raise UsageError("Options such as --delimiter apply only to a file of keys. Leave them out.")
    with editing(url, options) as editor:
        check_key(editor.folder, key, version)
        target: RowSelector
        if key is not None and keys is not None:
            if isinstance(keys, str | os.PathLike):
                listed = KeyedRows.read_keys(keys, editor.folder.storage, key, table_options or {})
            elif not hasattr(keys, "columns") or (frame := KeyedRows.of_frame(keys, {})) is None:
                rows = [{key: value} for value in keys]
                listed = KeyedRows.of_rows("keys", rows, {}, "item {}".format)
            else:
                listed = frame
            target = Numbered(NumberedRows(editor.folder, listed, version)) if key == ROW else Keys(key, listed)
        elif source is not None:
            target = Sources(editor.folder, [source] if isinstance(source, str | os.PathLike) else source, purge)
        else:
            target = Condition(where)

        def propose(base: Manifest) -> PlannedEdit | None:
            found = find(editor, base, target.selector(base))
            target.check_not_renamed(editor.folder, base, found)
            known = Marks.of(editor.folder, base)
            marks = target.marks(base, found, known)
            target.note_unknown(base, found, known)
            edits = {path: RemoveRows(each.rows) for path, each in found.items()}
            removed = sum(len(each.rows) for each in found.values())
            return PlannedEdit(Delete, edits, marks=marks, removed=removed) if edits or marks else None

        result = Purging(editor, target, drop_tags, copies).run() if purge else editor.run(propose)
        if result.copies:
            log.warning("Other rows with the same content count as copies, and are purged too: %d.", result.copies)
        if purge:
            _warn_of_other_splits(editor.folder)
        if unknown := sorted(target.unknown):
            log.warning(
                "%s has no row for %d of the keys, such as %r. They stay out of appends.",
                editor.folder,
                len(unknown),
                unknown[0],
            )
        return dataclasses.replace(result, unknown_keys=len(unknown))


def _warn_of_other_splits(folder: DatasetFolder) -> None:
    """Warn if a neighbouring dataset of the same job holds purged content. Listing the parent may be forbidden."""
    base = folder.resolve()
    finder = ContentFinder(content_in(Marks.of(folder, base).for_any_source), base.schema)
    with contextlib.suppress(UnischemaError):
        beside = [entry for entry in folder.storage.children(urls.parent(folder.url)) if entry.is_dir]
        for entry in beside if len(beside) <= _MOST_SPLITS else ():
            other = DatasetFolder(entry.url, folder.storage)
            theirs = other.latest() if entry.url != folder.url else None
            if theirs is None or theirs.job.fingerprint != base.job.fingerprint:
                continue
            if rows := sorted({row for _, row in finder.in_table(VersionTable(other, theirs))}):
                log.warning(
                    "%s, which the same job wrote, still has purged content: see row %s. Purge it there too.",
                    other,
                    ", ".join(map(str, rows[:20])),
                )
