"""Turning a staged change into a version, when other writers may have got there first."""

import datetime
import uuid
from collections import Counter
from collections.abc import Collection, Iterable

from unischema.dataset.commit import commit
from unischema.dataset.folder import DatasetFolder
from unischema.dataset.ledger.pieces import PIECES_SUFFIX
from unischema.dataset.ledger.reading import extend_ledger
from unischema.dataset.metadata.classes import ClassMap, StoredClasses, merge_classes
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.metadata.parts import Part
from unischema.dataset.sharing import NewIndexFile, extend_log, share_classes, share_parts
from unischema.errors import ConflictError, DataError, NotFoundError
from unischema.write.operations import AT_THE_END, Change, Operation, Purge, Rivals


def versions_since(folder: DatasetFolder, after: Manifest | None) -> list[Manifest]:
    first = after.version + 1 if after else 1
    return [folder.read_manifest(version) for version in folder.versions() if version >= first]


def purged_since(folder: DatasetFolder, after: Manifest | None) -> bool:
    """Whether a purge was committed since. A purge deletes the parts that running jobs read or have staged."""
    return any(each.operation == Purge.name for each in versions_since(folder, after))


def commit_change(
    folder: DatasetFolder, base: Manifest | None, operation: Operation, change: Change
) -> tuple[str, Manifest] | None:
    """Returns ("committed", manifest); ("unchanged", manifest) if a rival ran the same job; or None to plan again."""
    while True:
        files = [NewIndexFile(folder, change.job.id, suffix) for suffix in (PIECES_SUFFIX, "lists")]
        try:
            manifest = _next_version(folder, base, operation, change, *files)
        except (DataError, NotFoundError):
            _discard(files)
            raise
        if commit(folder, manifest):
            return "committed", manifest
        _discard(files)
        rivals = Rivals(folder, base, versions_since(folder, base) or [folder.read_manifest(manifest.version)])
        for rival in rivals.versions:
            if rival.job.id == change.job.id:
                return "unchanged", rival
        if not operation.can_follow(change, rivals):
            if operation.plans_again:
                return None
            raise overtaken(folder, manifest.version, operation)
        base = rivals.latest
        base.check_writable(str(folder))


def _discard(files: Iterable[NewIndexFile]) -> None:
    """Delete uncommitted index files, which may hold names that another writer has just purged."""
    for file in files:
        file.folder.storage.delete(file.url)


def overtaken(folder: DatasetFolder, version: int, operation: Operation) -> ConflictError:
    return ConflictError(
        f"Another job committed version {version} of {folder} while this {operation.name} "
        "ran, so this one committed nothing. Run it again if it should still apply."
    )


def no_rows_left(folder: DatasetFolder) -> DataError:
    return DataError(f"No row would be left in {folder}, so nothing was changed. To be rid of it, delete its folder.")


def _next_version(
    folder: DatasetFolder,
    base: Manifest | None,
    operation: Operation,
    change: Change,
    logs_file: NewIndexFile,
    lists_file: NewIndexFile,
) -> Manifest:
    """The manifest to commit. The index files that it names are written here."""
    kept = base if operation.keeps_rows else None
    removed = operation.removed(base) if base else ()
    ledger, marks = change.logs or ((kept.ledger, kept.marks) if kept else ((), ()))
    with logs_file as file:
        ledger = extend_ledger(ledger, change.ledger, file) if change.ledger else ledger
        marks = extend_log(marks, change.marks, file) if change.marks else marks
    next_parts = _next_parts(base, removed, change)
    if not next_parts:
        raise no_rows_left(folder)
    with lists_file as file:
        parts = share_parts(next_parts, base, file)
        classes = _next_classes(base, kept, change, file)
    extensions = {**change.extensions, **(kept.extensions if kept else {})}
    version = base.version + 1 if base else 1
    return Manifest(
        dataset_id=base.dataset_id if base else str(uuid.uuid4()),
        version=version,
        parent=base.version if base else None,
        time=datetime.datetime.now(datetime.UTC),
        operation=operation.name,
        schema=change.schema,
        parts=parts,
        drops_parts=bool(set(removed) - {part.path for part in next_parts}) if removed else False,
        job=change.job,
        stored_classes=classes,
        follows=change.follows,
        detached=change.detached,
        extensions={name: each for name, each in extensions.items() if name in change.schema.fields},
        ledger=ledger,
        marks=marks,
        ended=(*(base.ended if base else ()), *((*run, version) for run in _runs(change.ends))),
        index_files=folder,
    )


def _runs(numbers: Collection[int]) -> list[tuple[int, int]]:
    """The first and last of each run of consecutive numbers."""
    held = set(numbers)
    firsts, lasts = (sorted(number for number in held if number + step not in held) for step in (-1, 1))
    return list(zip(firsts, lasts, strict=True))


def _next_parts(base: Manifest | None, removed: Collection[str], change: Change) -> list[Part]:
    parts: list[Part] = []
    for part in base.parts if base else ():
        parts += change.parts.get(part.path, ())
        if part.path not in removed:
            parts.append(part)
    return [*parts, *change.parts.get(AT_THE_END, ())]


def _next_classes(
    base: Manifest | None, kept: Manifest | None, change: Change, file: NewIndexFile
) -> dict[str, StoredClasses]:
    classes: dict[str, ClassMap] = dict(change.classes)
    for name, theirs in kept.classes.items() if kept else ():
        if name in change.schema.fields:
            classes[name] = merge_classes(theirs, classes.get(name, theirs)) or theirs
    stored = {}
    for name, class_map in classes.items():
        counts = Counter(kept.class_counts.get(name) if kept else None)
        counts.update(change.class_counts.get(name))
        if class_map.numeric:
            class_map = class_map.extended(str(class_id) for class_id in counts if 0 <= class_id < 10**18)
        stored[name] = share_classes(name, class_map, counts, base, file)
    return stored
