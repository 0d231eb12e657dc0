"""The version of a dataset that a job's inputs are compared with."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from unischema.dataset.folder import DatasetFolder
from unischema.dataset.ledger.reading import Ledger
from unischema.dataset.ledger.records import SourceRecord, records_by_id
from unischema.dataset.marks import Marks
from unischema.dataset.metadata.manifest import Manifest
from unischema.sources.base import Source
from unischema.storage import Storage
from unischema.write.plan.contents import ContentHashes
from unischema.write.plan.row_options import RowOptions


@dataclass(frozen=True)
class Baseline:
    """A ledger may have millions of records, so each question streams it and keeps only the records that it wants."""

    folder: DatasetFolder
    manifest: Manifest | None
    """None if the job starts from no rows."""
    marks: Marks
    source: Source
    storage: Storage
    contents: ContentHashes
    options: RowOptions
    relevant: Sequence[SourceRecord] | None = None
    """Of a large ledger, the records that can bear on the job's inputs. No others are read."""
    is_listed: Callable[[str], bool] = lambda _: False
    """Whether a task found the input of a record with this name, which the driver may not have been shown."""
    folder_sizes: Mapping[str, int] = field(default_factory=dict)
    """How many inputs the tasks found in each folder."""
    pending: Sequence[SourceRecord] = ()
    """The records that the job has already decided to add."""

    @property
    def ledger(self) -> Ledger:
        return Ledger.of(self.folder, self.manifest)

    def records(self) -> Iterator[SourceRecord]:
        stored = self.ledger if self.relevant is None or not self.manifest else self.relevant
        return itertools.chain(stored, self.pending)

    def records_of(self, names: Collection[str]) -> dict[str, list[SourceRecord]]:
        return records_by_id(self.records(), names.__contains__) if names else {}

    def latest(self, wanted: Callable[[SourceRecord], object]) -> list[SourceRecord]:
        """The latest record of each input, if that record passes a test."""
        latest: dict[str, SourceRecord] = {}
        for record in self.records():
            latest.pop(record.id, None)
            if not record.released and wanted(record):
                latest[record.id] = record
        return list(latest.values())
