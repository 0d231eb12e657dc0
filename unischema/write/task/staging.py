"""A folder in `_staging`, shared by the runs that would write the same rows on top of the same version."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from unischema.dataset.folder import ROW_INDEXES, RUN_MARKER, STAGING, STAGING_PLAN, DatasetFolder
from unischema.errors import NotFoundError, StorageError
from unischema.storage import urls
from unischema.threads import map_in_threads
from unischema.write.task.receipts import Receipt

HEARTBEAT_SUFFIX = ".progress"


@dataclass(frozen=True)
class StagingArea:
    folder: DatasetFolder
    id: str

    def url(self, *names: str) -> str:
        return self.folder.path(STAGING, self.id, *names)

    def enter(self, run: str, parent: int | None) -> bool:
        """Mark the folder as in use, and return whether its files may be reused.

        Once the parent is no longer the latest version, vacuum may be deleting any staging folder that has no live run.
        """
        marker = self.url(run + RUN_MARKER)
        try:
            self.folder.storage.write(marker, b"")
        except NotFoundError:  # vacuum cleared the folder, with the marker's temporary file
            self.folder.storage.write(marker, b"")
        self.folder.storage.write(self.url(STAGING_PLAN), json.dumps({"parent": parent}).encode())
        return self._is_latest(parent)

    def leave(self, run: str) -> None:
        self.folder.storage.delete(self.url(run + RUN_MARKER))
        names = self.sizes().keys()
        heartbeats = {name for name in names if name.endswith(HEARTBEAT_SUFFIX)}  # of tasks that failed
        self._delete(map(self.url, heartbeats))
        if names - heartbeats <= {STAGING_PLAN}:
            self.folder.storage.delete(self.url(STAGING_PLAN))
            self.folder.storage.remove_empty_folder(self.url())

    def store(self, receipt: Receipt) -> None:
        self.folder.storage.write(self.url(receipt.name), receipt.to_bytes())

    def reusable(self, stage: str, keys: Collection[str]) -> dict[str, Receipt]:
        """By key, the newest receipt of each task that an earlier run finished, and whose files are all still there."""
        sizes = self.sizes()
        fresh = [receipt for receipt in self.receipts(sizes, stage, keys) if receipt.is_fresh]
        return {each.key: each for each in sorted(fresh, key=lambda each: each.started) if self._is_whole(each, sizes)}

    def receipts(self, names: Iterable[str], stage: str, keys: Collection[str]) -> list[Receipt]:
        """Those of some tasks, among the files `names`."""
        pattern = re.compile(rf"{stage}-\d+-(\w+)-\w+\.receipt")
        return self._read_all([name for name in names if (found := pattern.fullmatch(name)) and found[1] in keys])

    def read(self, name: str) -> Receipt:
        if (receipt := Receipt.from_bytes(self.folder.storage.read(self.url(name)))) is None:
            raise StorageError(f"{urls.redact(self.url(name))} is damaged. Run the job again.")
        return receipt

    def tidy(self, receipts: Sequence[Receipt]) -> None:
        """After a commit, delete the run's receipts and shuffle files. Its parts stay."""
        names = [name for receipt in receipts for name in (receipt.name, *(spill for spill, _ in receipt.spills))]
        self._delete(map(self.url, names))

    def discard(self, receipts: Sequence[Receipt]) -> None:
        """Delete all that some tasks wrote."""
        self.tidy(receipts)
        self._delete(self._part_files(receipts))

    def clear(self, committed: Collection[str] = ()) -> None:
        """Delete all that was staged here, by tasks that failed too, except the parts whose paths are `committed`."""
        kept = {path.removesuffix(".parquet") for path in committed}
        indexes = self.folder.storage.children(self.folder.path(ROW_INDEXES))
        files = [*map(self.url, self.sizes()), *(each.url for each in indexes if self.id in urls.basename(each.url))]
        is_needed = {url: url.endswith(RUN_MARKER) or urls.basename(url).partition(".")[0] in kept for url in files}
        self._delete(url for url in files if not is_needed[url])

    def prune(self, run: str, parent: int | None, kept: Sequence[Receipt], first_inputs: Collection[str]) -> None:
        """Delete earlier tries at a run's inputs, so that a job that fails every night stages them only once."""
        if self._has_other_runs(run):
            return
        names = {name for name in self.sizes() if name.endswith(".receipt")} - {receipt.name for receipt in kept}
        outdated = [receipt for receipt in self._read_all(sorted(names)) if receipt.first_input in first_inputs]
        self._delete(self.url(receipt.name) for receipt in outdated)
        # Without receipts, no new run can reuse these parts. A run that already has is still running, or has committed.
        if outdated and not self._has_other_runs(run) and self._is_latest(parent):
            self.discard(outdated)

    def _is_latest(self, parent: int | None) -> bool:
        return max(self.folder.versions(), default=None) == parent

    def _has_other_runs(self, run: str) -> bool:
        return any(name.endswith(RUN_MARKER) and name != run + RUN_MARKER for name in self.sizes())

    def sizes(self) -> dict[str, int]:
        return {urls.basename(entry.url): entry.size for entry in self.folder.storage.children(self.url())}

    def _is_whole(self, receipt: Receipt, sizes: dict[str, int]) -> bool:
        parts = [each.part for each in receipt.parts]
        files = [(urls.basename(self.folder.staged_url(part.path) or ""), part.size) for part in parts]
        indexes = [self.folder.index_url(part.row_index.directory.file) for part in parts if part.row_index]
        indexes += [self.folder.index_url(file.path) for part in parts for file in part.column_files.values()]
        staged = all(sizes.get(name) == size for name, size in files + receipt.spills)
        return staged and all(map(self.folder.storage.exists, indexes))

    def _part_files(self, receipts: Sequence[Receipt]) -> Iterator[str]:
        for part in (each for receipt in receipts for staged in receipt.parts for each in staged.new_files):
            yield self.folder.staged_url(part.path) or self.folder.index_url(part.path)
            if part.row_index:
                yield self.folder.index_url(part.row_index.directory.file)

    def _read_all(self, names: Sequence[str]) -> list[Receipt]:
        """Without the results of each input, of which there may be too many for the driver."""

        def read(name: str) -> Receipt | None:
            try:
                receipt = Receipt.from_bytes(self.folder.storage.read(self.url(name)))
                return receipt and receipt.without_inputs()
            except NotFoundError:
                return None

        return [receipt for receipt in map_in_threads(read, names) if receipt]

    def _delete(self, files: Iterable[str]) -> None:
        map_in_threads(self.folder.storage.delete, files)
