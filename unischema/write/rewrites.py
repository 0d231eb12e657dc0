"""Staging rewritten parts, for an edit or a backfill."""

import contextlib
import os
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Self

import numpy as np

from unischema.dataset.folder import DatasetFolder
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.metadata.parts import Part
from unischema.dataset.sharing import NewIndexFile, new_attempt
from unischema.engines.base import Engine
from unischema.errors import ConflictError, DataError, NotFoundError, StorageError
from unischema.schema import Unischema
from unischema.threads import map_in_threads
from unischema.write.finish import commit_change
from unischema.write.job import Output
from unischema.write.operations import Change, Operation
from unischema.write.task.parts import PartWriter
from unischema.write.task.receipts import Receipt, class_counts_of, store_metadata
from unischema.write.task.rewrite import PartEdit, RemoveRows, RewritePart, without_parts
from unischema.write.task.staging import StagingArea

_LIGHT_THREADS = 4


class Rewrites:
    """No other run shares these parts, so those that aren't committed are deleted when the `with` block ends."""

    def __init__(self, folder: DatasetFolder) -> None:
        self.area = StagingArea(folder, os.urandom(8).hex())
        self.receipts: dict[str, Receipt] = {}
        """By the path of the part that each replaces."""
        self.may_be_committed = False
        self._run: str | None = None

    def stage(self, base: Manifest, schema: Unischema, edits: Mapping[str, PartEdit], engine: Engine) -> None:
        """Rewrite parts, by path. When retrying after a lost commit, parts that are already rewritten are reused."""
        class_fields = [name for name in base.classes if name in schema.fields]
        usable = {path: each for path, each in self.receipts.items() if path in edits and each.is_fresh}
        self.area.discard([each for path, each in self.receipts.items() if path not in usable])
        self.receipts = usable
        if work := [(part, edits[part.path]) for part in base.parts if part.path in edits.keys() - usable.keys()]:
            if self._run is None:
                self._run = new_attempt()
                self.area.enter(self._run, base.version)
            writer = PartWriter(self.area, schema, Output(self.area.folder.url), class_fields, base.detached_in(schema))
            task = RewritePart(without_parts(base), writer)
            # Writing given values to column files is too little work to start an engine for.
            is_light = all(edit.fits_in(writer.detached) and not edit.runs_user_code for _, edit in work)
            receipts = map_in_threads(task, work, _LIGHT_THREADS) if is_light else engine.map(task, work, "Rewriting")
            self.receipts |= {part.path: receipt for (part, _), receipt in zip(work, receipts, strict=True)}

    def forget(self) -> None:
        """Delete all that was staged, also by a task that failed."""
        if self._run is not None:
            self.area.clear()
            self.area.leave(self._run)
        self.receipts, self._run = {}, None

    @property
    def removed_rows(self) -> int:
        return sum(receipt.dropped for receipt in self.receipts.values())

    def class_counts(self, name: str) -> Counter[int]:
        return class_counts_of(self.receipts.values(), name)

    def parts(self, file: NewIndexFile) -> dict[str, list[Part]]:
        """By the path of each part that is replaced, what takes its place."""
        stored = iter(store_metadata([each for receipt in self.receipts.values() for each in receipt.parts], file))
        return {path: [next(stored) for _ in receipt.parts] for path, receipt in self.receipts.items()}

    def commit(self, base: Manifest | None, operation: Operation, change: Change) -> tuple[str, Manifest] | None:
        """As `commit_change`, and notes whether the parts must now be kept."""
        self.may_be_committed = True
        try:
            outcome = commit_change(self.area.folder, base, operation, change)
            self.may_be_committed = outcome is not None and outcome[0] == "committed"
            return outcome
        except (ConflictError, DataError, NotFoundError):
            self.may_be_committed = False
            raise
        finally:
            if change.index_file and not self.may_be_committed:  # its statistics may name rows that were just purged
                self.area.folder.storage.delete(change.index_file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._run is None or isinstance(error, StorageError) or (error and self.may_be_committed):
            return  # vacuum will tell what is in use
        with contextlib.suppress(StorageError):
            self.area.leave(self._run) if self.may_be_committed else self.forget()


def parts_holding(folder: DatasetFolder, base: Manifest, numbers: Collection[int]) -> dict[str, RemoveRows]:
    """The edits that remove all rows with these source numbers, by the path of each part that has any."""
    wanted = np.fromiter(numbers, np.int64)
    held = map_in_threads(lambda part: np.intersect1d(folder.row_sources(part).numbers, wanted), base.parts)
    return {part.path: RemoveRows(wanted[:0], own) for part, own in zip(base.parts, held, strict=True) if len(own)}
