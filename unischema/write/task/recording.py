"""Turning finished tasks into the ledger's new records. For a large job, tasks do that and write the pieces too."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from unischema.dataset.ledger.pieces import PIECES_SUFFIX, Piece, new_pieces
from unischema.dataset.ledger.records import SourceRecord, hashed_name, state_checksum
from unischema.dataset.sharing import NewIndexFile
from unischema.errors import ConflictError
from unischema.sources.inputs import TaskInput
from unischema.write.plan.admission import Purges
from unischema.write.plan.identity import record_of
from unischema.write.plan.numbering import InputNumbering
from unischema.write.plan.row_options import RowOptions
from unischema.write.plan.sections import loaded
from unischema.write.task.receipts import Receipt
from unischema.write.task.staging import StagingArea

FinishedTask = tuple[int, TaskInput, Receipt]


@dataclass(frozen=True)
class Recorder:
    staging: StagingArea
    numbering: InputNumbering
    options: RowOptions | None
    heads: Mapping[str, str | None]
    purges: Purges
    hidden_inputs: Collection[str]
    """The inputs whose names a purge has hidden. They stay hidden unless they now give rows."""
    takes_purged_files: bool
    """Whether a file that was purged is taken again once it has other content."""
    file_prefix: str

    def __call__(self, tasks: Sequence[FinishedTask]) -> list[Piece]:
        """In a task: write the records of these tasks' inputs."""
        with NewIndexFile(self.staging.folder, self.file_prefix, PIECES_SUFFIX) as file:
            return [piece.stored_in(file) for piece in new_pieces(self.records(tasks))]

    def records(self, tasks: Sequence[FinishedTask]) -> Iterator[SourceRecord]:
        """Raises if a purged row has come back. An input left with no rows by a purge is recorded without its name."""
        purged, hidden = purged_by_input(receipt for _, _, receipt in tasks), self.purges.hidden_names
        for record in self._plain_records(tasks):
            name = record.id
            if self.purges.counts:
                self._check_still_out(record, purged[state_checksum(name)])
            is_hidden = not record.rows and (
                name in self.hidden_inputs or state_checksum(name) in purged or hashed_name(name) in hidden
            )
            yield record.hidden() if is_hidden else record

    def _check_still_out(self, record: SourceRecord, recognised: int) -> None:
        self.purges.check_still_out(self.staging.folder, record, recognised)
        if record.rows == 1 and not recognised and record.id in self.hidden_inputs and not self.takes_purged_files:
            raise ConflictError(
                f"{record.id} was purged from {self.staging.folder} and now has other content, which may be the same "
                "photo or record saved again, so nothing was committed. Remove the file, or set "
                "`on_changed: replace_edited` to take it."
            )

    def _plain_records(self, tasks: Sequence[FinishedTask]) -> Iterator[SourceRecord]:
        unfinished: dict[str, SourceRecord] = {}
        rejected_in = defaultdict(set)
        for reject in (reject for _, _, receipt in tasks for reject in receipt.rejects):
            rejected_in[reject["source"]].add(reject["field"])
        for number, stored, brief in tasks:
            task_input = loaded(stored)
            receipt = brief if brief.rows_by_input or not task_input.inputs else self.staging.read(brief.name)
            uses = self.numbering.uses(number, task_input)
            results = zip(task_input.inputs, uses, receipt.rows_by_input, receipt.checksums_by_input, strict=True)
            for each, use, rows, checksums in results:
                options = self.options.recorded(rejected_in.get(each.id, ())) if self.options else None
                record = record_of(each, use.source_number, rows, options)
                if before := unfinished.pop(each.id, None):
                    record = before._replace(rows=before.rows + rows)
                for file, checksum in zip(record.files, checksums, strict=True):
                    file.checksums.extend([checksum] if checksum else [])
                if use.piece + 1 < use.pieces:
                    unfinished[each.id] = record
                    continue
                if head := self.heads.get(each.id):
                    record.files[0] = record.files[0]._replace(head=head)
                yield record


def purged_by_input(receipts: Iterable[Receipt]) -> Counter[str]:
    purged = Counter[str]()
    for receipt in receipts:
        purged.update(receipt.purged)
    return purged
