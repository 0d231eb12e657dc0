"""What runs on executors. A task is a plain callable, the same under every engine."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from unischema.archives.members import MemberUrl
from unischema.archives.storage import ArchiveStorage, Opening
from unischema.dataset.ledger.records import hashed_ends, hashed_name, state_checksum
from unischema.dataset.metadata.classes import ClassMap
from unischema.dataset.metadata.manifest import Follows
from unischema.mapping.mapper import Mapper
from unischema.sources.base import Source
from unischema.sources.inputs import Item, ReadContext, TaskInput
from unischema.write.plan.admission import Admission
from unischema.write.plan.contents import ChecksummingStorage
from unischema.write.plan.moves import file_of
from unischema.write.plan.numbering import InputNumbering
from unischema.write.plan.sections import StoredInputs, loaded
from unischema.write.task import shuffle
from unischema.write.task.admission import admit
from unischema.write.task.encode import Encoder
from unischema.write.task.heartbeats import with_heartbeats
from unischema.write.task.parts import PartWriter
from unischema.write.task.receipts import Receipt


@dataclass(frozen=True)
class WriteTask:
    source: Source
    classes: Mapping[str, ClassMap]
    follows: Mapping[str, Follows]
    uses_own_schema: bool
    writer: PartWriter
    buckets: int
    """How many buckets to spill into for a shuffle; 0 to write parts straight away."""
    numbering: InputNumbering
    admission: Admission
    takes_sources: bool
    """False where the rows are the dataset's own, as in a compaction, so that the ledger stays as it is."""
    give_up_after: int | None

    def __call__(self, work: tuple[int, TaskInput], items: Iterable[Item] | None = None) -> Receipt:
        number, task_input = work
        is_stored = isinstance(task_input.inputs, StoredInputs)  # then the driver has no room for each input's result
        task_input = loaded(task_input)
        schema, output, staging = self.admission.job_schema, self.writer.output, self.writer.staging
        receipt = Receipt("split", number, self.numbering.keys[number])
        receipt.first_input = state_checksum(task_input.inputs[0].id) if task_input.inputs else ""
        inputs = zip(task_input.inputs, self.numbering.uses(number, task_input), strict=True)
        uses = list(inputs) if self.takes_sources else []
        pieces = [(file, use.piece, use.pieces) for each, use in uses for file in each.files]
        archives = ArchiveStorage.over(staging.folder.storage, Opening())
        storage = ChecksummingStorage(archives, pieces)
        if items is None:
            items = self.source.read(task_input, ReadContext(storage, schema, self.classes))
        mapper = Mapper(self.source, schema, self.classes, self.follows, self.uses_own_schema)
        numbers = {each.id: use.source_number for each, use in uses}
        encoder = Encoder(mapper, schema, output.max_row_bytes, receipt, numbers, self.admission.purges.content)
        barred: Counter[str] = Counter()
        try:
            rows = admit(self.admission, encoder.encode(items, self.give_up_after), barred, encoder.purged_by_source)
            rows = with_heartbeats(rows, staging, receipt, storage.share_read)
            if output.shuffle_seed is None:
                self.writer.write(((each.batch, each.source_numbers) for each in rows), receipt)
            else:
                shuffle.spill(rows, output.shuffle_seed, self.buckets, staging, receipt)
        finally:
            getattr(items, "close", lambda: None)()
        self._drop_rejects_of_purged_files(task_input, receipt, encoder)
        receipt.dropped += barred.total()
        receipt.purged = {state_checksum(name): count for name, count in encoder.purged_by_source.items()}
        if receipt.gave_up:
            return receipt
        for each, use in uses:
            count = encoder.rows_by_source[each.id]
            # A member may have been rejected for its size, and then mustn't be inflated for its checksum either.
            spared = [not count and use.pieces == 1 and isinstance(file.url, MemberUrl) for file in each.files]
            files = zip(each.files, spared, strict=True)
            receipt.rows_by_input.append(count - barred[each.id])
            receipt.checksums_by_input.append(
                [None if no else storage.checksum(f, use.piece, use.pieces) for f, no in files]
            )
        archives.drop_inflated()
        staging.store(receipt)
        return receipt.without_inputs() if is_stored else receipt

    def _drop_rejects_of_purged_files(self, task_input: TaskInput, receipt: Receipt, encoder: Encoder) -> None:
        """A purged photo may be deleted while its label remains. That must stop no job, nor store its name."""
        hidden, rejects = self.admission.purges.hidden_names, receipt.rejects
        names = {str(reject["source"]) for reject in rejects} if hidden else set()
        purged = {name for name in names if hashed_name(file_of(name)) in hidden and not encoder.rows_by_source[name]}
        for each in task_input.inputs if hidden else ():
            # The name may lack its extension. Try it with a dummy one too, so that a dot in the stem isn't cut off.
            if (name := each.problem and each.problem.missing_file) and not hidden.isdisjoint(
                hashed_ends(spelt)[-1] for spelt in (name, f"{name}.ext")
            ):
                purged.add(each.id)
        receipt.rejects = [reject for reject in rejects if reject["source"] not in purged]
        receipt.dropped += len(rejects) - len(receipt.rejects)
        encoder.purged_by_source.update(purged)


@dataclass(frozen=True)
class WriteBucket:
    writer: PartWriter
    spills: Sequence[str]
    key: str

    def key_of(self, bucket: int) -> str:
        return f"{self.key}{bucket:x}"

    def __call__(self, bucket: int) -> Receipt:
        staging = self.writer.staging
        receipt = Receipt("bucket", bucket, self.key_of(bucket))
        spill_urls = [staging.url(name) for name in self.spills]
        self.writer.write(shuffle.sorted_bucket(staging.folder.storage, spill_urls, bucket), receipt)
        staging.store(receipt)
        return receipt
