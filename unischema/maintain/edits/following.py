"""Applying a dataset's purges to its copies. The copying job records pending purges as marks, and they are run here."""

import logging
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from unischema.dataset.folder import DatasetFolder
from unischema.dataset.ledger.reading import Ledger
from unischema.dataset.ledger.records import hashed_name
from unischema.dataset.marks import COPIED, PURGE_FOLLOWED, PURGE_TO_FOLLOW, PURGED_FROM, Marks
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.metadata.provenance import UNKNOWN_SOURCE
from unischema.dataset.purges import ContentFinder, content_in, file_content
from unischema.dataset.version_table import VersionTable
from unischema.maintain.edits.editor import Editor
from unischema.maintain.edits.matching import ByNumber, Matches, Selector
from unischema.maintain.edits.purging import Purging
from unischema.maintain.edits.targets import RowSelector
from unischema.sources.dataset import DatasetSource
from unischema.write.result import JobResult
from unischema.write.rewrites import Rewrites
from unischema.write.run import JobRun

log = logging.getLogger(__name__)


class FollowingJobRun(JobRun):
    """A run that, if it copies a dataset, also purges the copy of the rows that were purged from the original."""

    def run(self) -> JobResult:
        if not isinstance(self._job.source, DatasetSource):
            return super().run()
        folder = DatasetFolder(self._job.output.url, self._storage)
        self._follow(folder, repeat_latest=True)
        super().run()
        self._follow(folder, repeat_latest=False)
        return self.result

    def _follow(self, folder: DatasetFolder, repeat_latest: bool) -> None:
        """Run the purges that the copy still owes.

        With `repeat_latest`, also run the purge that made the latest version: it may have been killed after its commit,
        before it deleted the old files.
        """
        base = folder.latest()
        marks = Marks.of(folder, base)
        done = {
            m.subject for m in marks.of_kind(PURGE_FOLLOWED) if not (repeat_latest and base and m.id == base.job.id)
        }
        due = Marks(mark for mark in marks.of_kind(PURGE_TO_FOLLOW) if mark.subject not in done)
        if not base or not due:
            return
        with Rewrites(folder) as rewrites:
            editor = Editor(folder, self._engine, rewrites, {"single_writer": self._job.output.single_writer})
            purged = Purging(editor, _Inherited(folder, base, marks, due), drop_tags=False, copies="keep").run()
        warnings = []
        if purged.ended_versions:
            warnings.append(
                f"Rows that were purged from the original were purged from this copy too, which ended its versions "
                f"{', '.join(map(str, purged.ended_versions))}."
            )
            log.warning("%s: %s", folder, warnings[0])
        if own := self._results.get(folder.url):
            self._results[folder.url] = replace(
                own,
                status="committed" if purged.ended_versions else own.status,
                version=purged.version,
                rows=purged.rows,
                removed=own.removed + purged.removed,
                warnings=(*own.warnings, *warnings),
            )


@dataclass(frozen=True)
class _ByContentOrSource:
    finders: Sequence[tuple[ContentFinder, Sequence[int]]]
    """Pairs of a content finder and the numbers of the sources whose rows it searches."""
    whole: Sequence[int]
    """The numbers of the sources whose rows all match."""

    def find(self, table: VersionTable) -> Matches:
        sources = table.source_numbers_of(np.arange(table.num_rows))
        wanted = np.isin(sources, self.whole)
        for finder, among in self.finders:
            rows = np.array([row for _, row in finder.in_table(table)], np.int64)
            wanted[rows[np.isin(sources[rows], among)]] = True
        return ByNumber(np.flatnonzero(wanted).tolist()).find(table)


class _Inherited(RowSelector):
    """The rows that were purged from the original.

    The copy may have resized its photos, so the rows of a fully purged source are also found by source number.
    """

    def __init__(self, folder: DatasetFolder, base: Manifest, marks: Marks, due: Marks) -> None:
        self.inherited_from, self._marks, self._due = due.sources, marks, due
        counts = {key: count for m in marks.of_kind(PURGED_FROM) for key, count in zip(m.hashes, m.counts, strict=True)}
        whole = {key for key, (gave, purged) in counts.items() if gave <= purged}
        files = content_in(marks)
        self._whole = [
            r.number
            for r in Ledger.of(folder, base)
            if r.number != UNKNOWN_SOURCE
            and (file_content(r) in files or (r.number in self.inherited_from and hashed_name(r.id) in whole))
        ]

    def selector(self, version: Manifest) -> Selector:
        copied = [UNKNOWN_SOURCE, *self._marks.of_kind(COPIED).sources]
        same_source = Marks(mark for mark in self._marks if mark.same_source)
        searches = ((self._marks.for_any_source, copied), (same_source, list(self._due.sources)))
        return _ByContentOrSource([(ContentFinder(content_in(m), version.schema), n) for m, n in searches], self._whole)

    def fields(self, version: Manifest) -> Collection[str]:
        return ()

    def marks(self, base: Manifest, found: Mapping[str, Matches], known: Marks) -> Marks:
        done = known.of_kind(PURGE_FOLLOWED).subjects
        return Marks(replace(mark, kind=PURGE_FOLLOWED, sources=()) for mark in self._due if mark.subject not in done)

    def tags_in_the_way(self, folder: DatasetFolder, tags: Sequence[str]) -> str:
        commands = "; ".join(shlex.join(["unischema", "tag", str(folder), tag, "--delete"]) for tag in tags)
        return (
            f"{folder} still holds rows that were purged from its original, because purging them would end tagged "
            f"versions. Run `{commands}`, and then this job again."
        )
