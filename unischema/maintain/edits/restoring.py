"""`restore`: making an old version the latest."""

import dataclasses
import itertools
from typing import Unpack

from unischema.dataset.folder import DatasetFolder
from unischema.dataset.ledger.pieces import new_pieces
from unischema.dataset.ledger.reading import Ledger
from unischema.dataset.ledger.records import HIDDEN, SourceRecord
from unischema.dataset.marks import EDITED, Marks
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.metadata.parts import Part
from unischema.dataset.metadata.provenance import UNKNOWN_SOURCE
from unischema.errors import CorruptDatasetError, NotFoundError
from unischema.maintain.edits.editor import Edited, EditOptions, PlannedEdit, editing
from unischema.storage import urls
from unischema.threads import map_in_threads
from unischema.write.operations import AT_THE_END, Change, Restore
from unischema.write.task.rewrite import Copy

_UNMATCHABLE_STATE = "purged in part"
"""A source state that never matches a real one, so an append sees the source as changed and stops at its edits."""


def restore(url: urls.UrlLike, version: int | str, **options: Unpack[EditOptions]) -> Edited:
    """Commit a version with the rows, fields, classes and ledger of an earlier one. What was purged stays out.

    Args:
        url: The dataset's folder.
        version: A number or a tag.
        **options: `engine`, `spark`, `workers`, `single_writer` and `storage_options` as for `materialize`;
            `dry_run`; and a `note` for `history`.

    Raises:
        NotFoundError: There is no such version, vacuum has removed parts of it, or a purge has ended it.

    Example:
        >>> from unischema import maintain
        >>> maintain.delete("digits", where="idx >= 5", engine="local", workers=1).rows
        5
        >>> maintain.restore("digits", 1, engine="local", workers=1).rows
        20
    """
    with editing(url, options) as editor:
        folder = editor.folder
        number = folder.resolve(version).version

        def propose(base: Manifest) -> PlannedEdit | None:
            old = folder.resolve(number)
            old.check_writable(str(folder))
            marks, old_marks = Marks.of(folder, base), Marks.of(folder, old)
            purges = Marks(mark for mark in marks if mark.purged and mark not in old_marks)
            kept = _purged_sources(folder, base, old, purges) if purges else []
            is_same = _content(old) == _content(base) and marks == old_marks + purges
            if is_same and _has_ledger(folder, base, old, kept):
                return None
            live = {path for part in base.parts for path in _paths(part)}
            retired = [file for part in old.parts for file in _files(part) if file.path not in live]
            try:
                map_in_threads(lambda part: folder.at_part(part, folder.storage.stat), retired)
            except CorruptDatasetError:
                raise NotFoundError(
                    f"Version {number} of {folder} can't be restored: parts of it are gone. "
                    "`unischema history` shows the versions that can be read."
                ) from None

            def amend(change: Change) -> Change:
                job = dataclasses.replace(
                    change.job, fingerprint=old.job.fingerprint, note=change.job.note or f"version {number}"
                )
                return Change(
                    job=job,
                    schema=old.schema,
                    follows=old.follows,
                    classes=old.classes,
                    class_counts=old.class_counts,
                    parts={AT_THE_END: [change.parts.get(part.path, [part])[0] for part in old.parts]},
                    ledger=new_pieces(kept),
                    marks=purges.encoded(),
                    detached=old.detached,
                    extensions=old.extensions,
                    logs=(old.ledger, old.marks),
                )

            copies = {part.path: Copy(_paths(part) & live) for part in old.parts if not _paths(part) <= live}
            return PlannedEdit(Restore, copies, origin=old, amend=amend)

        return editor.run(propose)


def _content(manifest: Manifest) -> object:
    checksums = [(part.checksum, {n: f.checksum for n, f in part.column_files.items()}) for part in manifest.parts]
    return checksums, manifest.schema.to_json(), manifest.classes, manifest.follows


def _files(part: Part) -> list[Part]:
    return [part, *part.column_files.values()]


def _paths(part: Part) -> set[str]:
    return {file.path for file in _files(part)}


def _purged_sources(folder: DatasetFolder, base: Manifest, old: Manifest, purges: Marks) -> list[SourceRecord]:
    """The ledger records that keep purged rows out of appends, and that the old version's ledger lacks."""
    edited = purges.of_kind(EDITED).sources - {UNKNOWN_SOURCE}
    found: dict[str, SourceRecord] = {}
    ledger = Ledger.of(folder, base)
    for record in ledger.named(set(ledger.numbered(edited).ids()), [HIDDEN]):
        found.pop(record.id, None)
        if record.id.startswith(HIDDEN) and not record.released:
            found[record.id] = record
        elif record.number in edited:
            found[record.id] = record._replace(state=_UNMATCHABLE_STATE)
    wanted = {_identity(record) for record in found.values()}
    known = wanted.intersection(map(_identity, Ledger.of(folder, old))) if wanted else set()
    return [record for record in found.values() if _identity(record) not in known]


def _identity(record: SourceRecord) -> int | str:
    return record.id if record.number == UNKNOWN_SOURCE else record.number


def _has_ledger(folder: DatasetFolder, base: Manifest, old: Manifest, more: list[SourceRecord]) -> bool:
    """Whether the base's ledger is the old one, followed by `more`."""
    if not more:
        return base.ledger == old.ledger
    pairs = itertools.zip_longest(Ledger.of(folder, base), itertools.chain(Ledger.of(folder, old), more))
    return all(ours == wanted for ours, wanted in pairs)
