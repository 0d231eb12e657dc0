"""What all edits share: their options, their result, and the loop that retries after a commit conflict."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

from unischema.dataset.commit import check_can_commit
from unischema.dataset.folder import DatasetFolder
from unischema.dataset.marks import Marks
from unischema.dataset.metadata.manifest import Follows, JobRecord, Manifest
from unischema.dataset.publish import publish
from unischema.dataset.sharing import NewIndexFile
from unischema.engines.base import Engine
from unischema.engines.choice import EngineOptions, open_engine
from unischema.engines.progress import Progress, log_lines
from unischema.errors import ConflictError, DataError, NotFoundError, UsageError
from unischema.options import check_keys
from unischema.schema import Unischema
from unischema.storage import urls
from unischema.write import operations
from unischema.write.finish import no_rows_left, purged_since, versions_since
from unischema.write.operations import Change
from unischema.write.plan.output_folder import current_version
from unischema.write.plan.schema_changes import changed_fields
from unischema.write.rewrites import Rewrites
from unischema.write.task.rewrite import PartEdit

log = logging.getLogger(__name__)

_MOST_ROUNDS = 50
_LONGEST_NOTE = 10_000
_SCHEMA_PRESERVING = {
    each.name for each in (operations.Append, operations.Compact, operations.Update, operations.Delete)
}
"""These operations change neither fields nor class ids, so the parts that an edit has staged stay valid."""


class EditOptions(TypedDict, total=False):
    """The keywords that every edit takes."""

    engine: str
    """Either "spark", the default, or "local"."""
    spark: Any
    workers: int | None
    dry_run: bool
    note: str
    """Shown by `history`."""
    single_writer: bool
    storage_options: Mapping[str, Any] | None
    progress: Progress


@dataclass(frozen=True)
class Edited:
    """What an edit did, or in a dry run would do."""

    url: str
    status: str
    """committed or unchanged; in a dry run, ready or unchanged."""
    version: int
    rows: int
    """The dataset's row count after the edit."""
    updated: int = 0
    removed: int = 0
    parts_rewritten: int = 0
    bytes_written: int = 0
    """In a dry run, the size of the parts that would be rewritten."""
    unknown_keys: int = 0
    ended_versions: list[int] = field(default_factory=list)
    dropped_tags: list[str] = field(default_factory=list)
    copies: int = 0
    """How many of the `removed` rows a purge took because they have the same content as a chosen row."""


@dataclass(frozen=True)
class PlannedEdit:
    """An edit, worked out for one version."""

    operation: type[operations.Edit]
    edits: Mapping[str, PartEdit]
    """The change to make to each part, keyed by the part's path."""
    schema: Unischema | None = None
    follows: Mapping[str, Follows] | None = None
    marks: Marks = field(default_factory=Marks)
    updated: int = 0
    removed: int = 0
    origin: Manifest | None = None
    """The version whose parts `edits` names, if not the latest."""
    amend: Callable[[Change], Change] = lambda change: change


@contextlib.contextmanager
def editing(url: urls.UrlLike, options: EditOptions) -> Iterator["Editor"]:
    check_keys(options, EditOptions.__annotations__, "An edit's options")
    if not isinstance(note := options.get("note", ""), str) or len(note) > _LONGEST_NOTE:
        raise UsageError(f"A note must be text of at most {_LONGEST_NOTE:,} characters.")
    place, progress = urls.normalize(url), options.get("progress", log_lines)
    chosen = EngineOptions(options.get("engine", "spark"), options.get("spark"), options.get("workers"), progress)
    with open_engine(chosen, [place], options.get("storage_options") or {}) as (engine, storage):
        folder = DatasetFolder(place, storage)
        folder.resolve()  # raises if there is no dataset
        with Rewrites(folder) as rewrites:
            yield Editor(folder, engine, rewrites, options)


class Editor:
    def __init__(self, folder: DatasetFolder, engine: Engine, rewrites: Rewrites, options: EditOptions) -> None:
        self.folder, self.engine, self.rewrites, self._options = folder, engine, rewrites, options
        self.dry_run = options.get("dry_run", False)
        self.id = rewrites.area.id
        self.scans: dict[str, Any] = {}
        """Cached search results, keyed by the part's path."""

    def latest(self) -> Manifest:
        base = current_version(self.folder, operations.Append()) or self.folder.resolve()
        if not self.dry_run:
            publish(self.folder)  # completes an edit that was killed between its commit and its publishing
        return base

    def run(self, propose: Callable[[Manifest], PlannedEdit | None]) -> Edited:
        """Plan and commit the edit, retrying on conflicts. `propose` returns None if a version needs no change."""
        for _ in range(_MOST_ROUNDS):
            base = self.latest()
            try:
                if result := self._try(base, propose(base)):
                    return result
            except (DataError, NotFoundError):
                # A concurrent purge may have deleted the parts that this edit was reading or had staged: then retry.
                if self.rewrites.may_be_committed or not purged_since(self.folder, base):
                    raise
            log.info("%s changed meanwhile. Planning again.", self.folder)
            # Drop cached work that may be stale: a part keeps its path when its column files or the schema change.
            if any(
                each.operation not in _SCHEMA_PRESERVING
                or each.detached
                or base.detached
                or changed_fields(base.schema, each.schema)
                for each in versions_since(self.folder, base)
            ):
                self.scans.clear()
                self.rewrites.forget()
        raise ConflictError(f"Other writers kept changing {self.folder}. Try again when they have finished.")

    def _try(self, base: Manifest, proposal: PlannedEdit | None) -> Edited | None:
        """Commit the planned edit, or report it in a dry run. Returns None if another writer committed first."""
        if proposal is None:
            return Edited(str(self.folder), "unchanged", base.version, base.rows)
        if proposal.removed == base.rows:
            raise no_rows_left(self.folder)
        counts = (proposal.updated, proposal.removed, len(proposal.edits))
        if self.dry_run:
            origin = proposal.origin or base
            detached = origin.detached_in(proposal.schema or origin.schema)
            size = sum(
                p.size for p in origin.parts if (edit := proposal.edits.get(p.path)) and not edit.fits_in(detached)
            )
            return Edited(str(self.folder), "ready", base.version, origin.rows - proposal.removed, *counts, size)
        if (manifest := self._commit(base, proposal)) is None:
            return None
        publish(self.folder)
        size = sum(
            f.size for receipt in self.rewrites.receipts.values() for each in receipt.parts for f in each.new_files
        )
        return Edited(str(self.folder), "committed", manifest.version, manifest.rows, *counts, size)

    def _commit(self, base: Manifest, proposal: PlannedEdit) -> Manifest | None:
        check_can_commit(self.folder, self._options.get("single_writer", False))
        schema = proposal.schema or base.schema
        self.rewrites.stage(proposal.origin or base, schema, proposal.edits, self.engine)
        with NewIndexFile(self.folder, self.id, "index") as file:
            parts = self.rewrites.parts(file)
        classes = {name: each for name, each in base.classes.items() if name in schema.fields}
        change = Change(
            job=JobRecord(
                self.id,
                base.job.fingerprint,
                updated=proposal.updated,
                removed=proposal.removed,
                note=self._options.get("note", ""),
            ),
            schema=schema,
            follows=base.follows if proposal.follows is None else proposal.follows,
            classes=classes,
            class_counts={name: self.rewrites.class_counts(name) for name in classes},
            parts=parts,
            detached=base.detached_in(schema),
            marks=Marks(replace(mark, id=self.id) for mark in proposal.marks).encoded(),
        )
        change = replace(proposal.amend(change), index_file=file.url)
        # A restore replaces the whole list of parts, so every current part counts as touched.
        paths = proposal.edits if proposal.operation.keeps_rows else (part.path for part in base.parts)
        outcome = self.rewrites.commit(base, proposal.operation(frozenset(paths)), change)
        return outcome[1] if outcome else None
