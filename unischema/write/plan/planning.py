"""Planning one dataset: which inputs to take, under which class maps, in which tasks."""

import contextlib
import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from unischema.dataset.folder import DatasetFolder
from unischema.dataset.ledger.records import HIDDEN, SourceRecord, sort_key
from unischema.dataset.marks import ADDED_FIELD, Mark, Marks
from unischema.dataset.metadata.classes import ClassMap, merge_classes
from unischema.dataset.metadata.manifest import Follows, Manifest
from unischema.dataset.sharing import new_attempt
from unischema.engines.base import Engine
from unischema.errors import ConflictError, DataError, UsageError
from unischema.mapping.class_lists import alike_classes
from unischema.mapping.mapper import Mapper
from unischema.schema import Unischema
from unischema.sources.dataset import original_of
from unischema.sources.ignored import Ignored, Tally, total
from unischema.sources.inputs import Input, Listing, ReadContext, Section, TaskInput
from unischema.storage import Storage
from unischema.text.decoding import respelt
from unischema.write.job import Job
from unischema.write.operations import Create, Operation
from unischema.write.plan.admission import Admission, admission_to, respect_edits
from unischema.write.plan.baseline import Baseline
from unischema.write.plan.contents import ContentHashes
from unischema.write.plan.copying import Original
from unischema.write.plan.fingerprint import VERSION, Fingerprint, digest
from unischema.write.plan.identity import compare
from unischema.write.plan.intake import Intake, intake_for
from unischema.write.plan.narrowing import is_worth_narrowing, narrowed, starts_of
from unischema.write.plan.output_folder import current_version
from unischema.write.plan.repeats import Repeats
from unischema.write.plan.row_options import RowOptions
from unischema.write.plan.sections import ComparedSections, StoredInputs, compare_sections

_MAY_BE_EMPTY_BYTES = 1 << 16
_OTHER_MODES = "Use --mode overwrite to replace it, --mode append to add new sources, or another output."


@dataclass(frozen=True)
class WritePlan:
    folder: DatasetFolder
    parent: Manifest | None
    operation: Operation
    fingerprint: str
    admission: Admission
    classes: Mapping[str, ClassMap]
    follows: Mapping[str, Follows]
    intake: Intake
    """Empty when the dataset needs no change."""
    ignored: Iterable[Ignored] = ()
    task_inputs: Sequence[TaskInput] = ()
    places: Mapping[str, str] = field(default_factory=dict)
    """By input: the path of the part whose place its rows take, if they don't go at the end."""
    options: RowOptions | None = None
    heads: Mapping[str, str | None] = field(default_factory=dict)
    """By shard: `FileRecord.head`."""
    stored: Sequence[StoredInputs] = ()
    """More inputs to take, which tasks have listed. They come before those of the `intake`."""

    @property
    def schema(self) -> Unischema:
        return self.admission.schema

    @property
    def inputs(self) -> Sequence[Input]:
        return self.intake.inputs

    @property
    def takes_inputs(self) -> bool:
        return bool(self.inputs or self.stored)


@dataclass(frozen=True)
class Planner:
    job: Job
    schema: Unischema
    fingerprint: Fingerprint
    listings: Sequence[Listing]
    storage: Storage
    engine: Engine
    is_dry_run: bool = False

    def choose_inputs(self, folder: DatasetFolder, listing: Listing) -> WritePlan:
        """A plan without its task inputs. Every refusal that needs no data comes from here."""
        operation = self.job.output.operation
        parent = current_version(folder, operation)
        kept = parent if operation.keeps_rows else None
        inputs = _distinct(listing.inputs)
        ignored = Tally([*listing.ignored, Ignored(len(listing.inputs) - len(inputs), "inputs named twice")])
        if not (inputs or listing.sections or kept):
            raise no_samples(folder, ignored)
        follows, table = self._follows(), original_of(inputs)
        new_fields = [name for name in self.schema.fields if kept and name not in kept.schema.fields]
        additions = Marks(Mark(new_attempt(), ADDED_FIELD, subject=name) for name in new_fields)
        marks = Marks.of(folder, parent)
        # A dry run reads a whole DataFrame only if there is something to compare it with.
        rows = self.job.source.rows_checksum(listing, self.engine) if parent or not self.is_dry_run else None
        options = RowOptions(self.job, self.schema, self.fingerprint, listing, kept, Marks(marks + additions), rows)
        contents = ContentHashes(self.storage, self.engine)
        dataset = Baseline(folder, parent, marks, self.job.source, self.storage, contents, options)
        compared = None
        if not table:
            dataset, inputs, compared = self._narrowed(dataset, inputs, listing.sections, ignored)
        original = Original(table, inputs, options) if table else None
        admission, intake = Admission(self.schema), original.whole() if original else Intake(inputs)
        if kept:
            baseline = replace(dataset, marks=original.without_undone(marks)) if original else dataset
            admission = admission_to(kept, baseline.marks, self.schema, follows, folder, self.job.output)
            intake = original.appended(baseline) if original else intake_for(baseline, inputs, kept.time)
        elif parent and isinstance(operation, Create):
            self._check_same_job(folder, parent, listing)
            self._check_same_inputs(dataset, inputs, intake.records, compared.unseen if compared else 0)
            intake = Intake()
        splits = (each[:2] for each in self._siblings(folder))
        admission, intake = respect_edits(
            dataset, table, splits, self.job.output, self.fingerprint.text, admission, intake
        )
        if not original:
            intake = Repeats(replace(dataset, manifest=kept), intake, inputs, self._is_empty).left_out()
        if kept and not intake.known and all(map(self._is_empty, intake.inputs)):  # a day without rows is no error
            intake = replace(intake, inputs=[])
        ignored.add(*intake.ignored)
        stored, others = compared.to_take(intake.inputs) if compared else ([], intake.inputs)
        intake = replace(intake, inputs=others, marks=Marks(intake.marks + (additions if stored or others else [])))
        if kept and not (stored or others):  # a schema grows only together with new rows
            admission = replace(admission, schema=kept.schema, detached=kept.detached)
        if kept:
            follows = {
                name: link for name, link in {**kept.follows, **follows}.items() if name in admission.schema.fields
            }
        classes = self._classes(parent, folder) if stored or others else dict(kept.classes if kept else {})
        plan = WritePlan(folder, parent, operation, self.fingerprint.text, admission, classes, follows, intake, ignored)
        shards = {each.id: each.files[0] for each in intake.inputs if each.files and each.is_shard}
        contents.load_heads(shards.values())
        heads = {name: contents.head(file) for name, file in shards.items()}
        return replace(plan, options=options, heads=heads, stored=stored)

    def _narrowed(
        self, dataset: Baseline, inputs: list[Input], sections: Sequence[Section], ignored: Tally
    ) -> tuple[Baseline, list[Input], ComparedSections | None]:
        """Cut a large ledger or listing down to the records and inputs that the driver has to decide on."""
        operation = self.job.output.operation
        is_compared = operation.keeps_rows or isinstance(operation, Create)
        baseline = dataset if is_compared else replace(dataset, manifest=None)
        # Creating a dataset again must find no records but those of the inputs, so search the whole ledger.
        starts = starts_of(self.job.source, sections) if operation.keeps_rows else ("",)
        if not sections:
            is_large = operation.keeps_rows and is_worth_narrowing(baseline.ledger, inputs)
            return narrowed(dataset, inputs, (), starts) if is_large else dataset, inputs, None
        if not baseline.ledger.has_ranges:  # as in formats 1 and 2, until the first commit converts the ledger
            listings = self.engine.map(operator.call, [each.listing for each in sections], "Listing")
            ignored.add(*(each for listing in listings for each in listing.ignored))
            return dataset, [*(each for listing in listings for each in listing.inputs), *inputs], None
        found = compare_sections(baseline, sections, starts, self.engine)
        ignored.add(*found.ignored)
        inputs = [*sorted(found.shown.values(), key=lambda each: sort_key(each.id)), *inputs]
        relevant = narrowed(baseline, inputs, found.gone, ()).relevant if baseline.manifest else None

        def is_listed(name: str) -> bool:
            return name.startswith(starts) and not name.startswith(HIDDEN) and name not in found.gone

        return replace(dataset, relevant=relevant, is_listed=is_listed, folder_sizes=found.folder_sizes), inputs, found

    def _is_empty(self, each: Input) -> bool:
        """Whether an input is a file with nothing to read in it, such as a table with only its header."""
        if each.files and each.files[0].size <= _MAY_BE_EMPTY_BYTES and each.is_shard:
            with contextlib.suppress(DataError):  # the task that reads it reports the damage
                items = self.job.source.preview(
                    Listing([each]), ReadContext(self.storage, self.schema, {}), self.engine
                )
                return next(items, None) is None
        return False

    def _check_same_job(self, folder: DatasetFolder, parent: Manifest, listing: Listing) -> None:
        if not parent.job.fingerprint.startswith(VERSION):
            raise ConflictError(
                f"{folder} already holds a dataset, made by an earlier release, so its job can't be compared with this "
                'one. Use --mode append, which answers "unchanged" if no source is new; or --mode overwrite.'
            )
        if parent.job.fingerprint != self.fingerprint.text:
            if obstacle := self.fingerprint.obstacle:
                raise ConflictError(
                    f"{folder} already holds a dataset, and it can't be told whether this job made it: its code "
                    f"uses {obstacle}, which can't be compared between runs. Set `transform_version` in the source "
                    f"from now on, and change it whenever the code's results change. {_OTHER_MODES}"
                )
            note = " The transform's code and the files that it opens count too, unless `transform_version` is set."
            raise ConflictError(
                f"{folder} already holds a dataset, made with another schema or options. {_OTHER_MODES}"
                + (note if self.job.source.transform else "")
            )
        # The same files have other classes when `url` names a folder above or below the one that it did.
        mapper = Mapper(self.job.source, self.schema)
        for taker, names in self._class_names(mapper, [listing]).items():
            known = parent.classes.get(taker, ClassMap(False))
            if taker not in mapper.declared_classes and (unknown := [n for n in names if known.id_of(n) is None]):
                raise ConflictError(
                    f"{folder} already holds a dataset, but with no class {min(unknown)!r}. "
                    "Use --mode overwrite to replace it, or another output."
                )

    def _check_same_inputs(
        self, baseline: Baseline, inputs: Sequence[Input], origins: Sequence[SourceRecord], unseen: int
    ) -> None:
        """Raise if the inputs differ. `origins` are a copy's inherited records; `unseen` counts more new inputs."""
        found = compare(baseline, inputs)
        new = Repeats(baseline, Intake(found.new, known=found.retried), inputs, self._is_empty).left_out()
        added, gone = len(new.inputs) + unseen, len(found.gone - {record.id for record in origins})
        if added or found.changed or gone:
            raise ConflictError(
                f"{baseline.folder} already holds a dataset, made from other sources ({added:,} new, "
                f"{len(found.changed):,} changed, {gone:,} gone). {_OTHER_MODES}"
            )

    def _follows(self) -> dict[str, Follows]:
        mapper = Mapper(self.job.source, self.schema)
        follows = {}
        for entry, link in self.job.source.inherited(self.storage)[1].items():
            for name in mapper.fields_taking(entry):
                if images := mapper.fields_taking(link.image):
                    follows[name] = replace(link, image=images[0])
        follows |= mapper.follows
        self.job.source.check_followers(follows)
        return follows

    def _classes(self, parent: Manifest | None, folder: DatasetFolder) -> dict[str, ClassMap]:
        """One set of class maps for all of the job's datasets, in which no id of an earlier version shifts."""
        mapper = Mapper(self.job.source, self.schema)
        names = self._class_names(mapper, self.listings)
        copied = self.job.source.inherited(self.storage)[0]
        brought = {**copied, **self.listings[0].class_maps}
        fixed = {
            name: class_map for entry, class_map in brought.items() for name in self._id_fields(mapper, entry)
        } | mapper.declared_classes
        keeps_rows = self.job.output.operation.keeps_rows
        kept = self._kept_classes(parent, folder, names.keys() - fixed.keys())
        classes = {name: each for name, each in kept.items() if name in names or keeps_rows}
        for name in names.keys() - fixed.keys():
            classes[name] = kept[name].extended(names[name]) if name in kept else ClassMap.of(names[name])
        for name, class_map in fixed.items():
            if parent and keeps_rows and name in parent.classes:
                merged = merge_classes(parent.classes[name], class_map)
                if merged is None:
                    raise ConflictError(
                        f"The job's classes for {name!r} would shift the ids that {folder} uses. Keep its "
                        "classes in their order and add new ones at the end, or overwrite the dataset."
                    )
                class_map = merged
            classes[name] = class_map
        for name in classes.keys() - mapper.declared_classes.keys():
            settled = {
                each for known in (*copied.values(), *(kept.values() if keeps_rows else ())) for each in known.names
            }
            for found in set(classes[name].names) - settled:
                respelt(found, None, strict=True)  # refuses a folder's name that isn't UTF-8
            if doubt := alike_classes(classes[name].names, settled):
                raise DataError(doubt, field=name)
        return classes

    def _kept_classes(
        self, parent: Manifest | None, folder: DatasetFolder, found: Collection[str]
    ) -> dict[str, ClassMap]:
        """The dataset's class maps, lengthened by those of the other splits, which may be ahead.

        `found` are the fields whose classes come from the data, not from a list.
        """
        kept = dict(parent.classes) if parent else {}
        for sibling, manifest, is_listed in self._siblings(folder):
            for name, theirs in manifest.classes.items():
                merged = merge_classes(kept.get(name, theirs), theirs)
                if merged is None and is_listed and name in found:
                    raise ConflictError(
                        f"{sibling} gives the classes of {name!r} other ids than another split of this job does. "
                        "Overwrite them all with an explicit `classes:` list."
                    )
                kept[name] = merged or kept[name]
        return kept

    def _siblings(self, folder: DatasetFolder) -> Iterator[tuple[DatasetFolder, Manifest, bool]]:
        """The job's other datasets; then same-schema datasets beside them, from runs with other `splits`."""
        listed = [dataset_folder(self.job, each, self.storage).url for each in self.listings if each.name]
        beside = (
            sorted(each.url for each in self.storage.children(self.job.output.url) if each.is_dir) if listed else []
        )
        for url in dict.fromkeys(listed + beside):
            sibling = DatasetFolder(url, self.storage)
            manifest = sibling.latest() if url != folder.url else None
            if manifest and (url in listed or manifest.schema == self.schema):
                yield sibling, manifest, url in listed

    def _class_names(self, mapper: Mapper, listings: Sequence[Listing]) -> dict[str, set[str]]:
        """By field of class ids, the names that the listings found."""
        names: dict[str, set[str]] = {}
        for entry, found in (each for listing in listings for each in listing.class_names.items()):
            for name in self._id_fields(mapper, entry):
                names.setdefault(name, set()).update(found)
        return names

    def _id_fields(self, mapper: Mapper, entry: str) -> list[str]:
        return [name for name in mapper.fields_taking(entry) if "int" in self.schema.fields[name].type_name]


def dataset_folder(job: Job, listing: Listing, storage: Storage) -> DatasetFolder:
    root = DatasetFolder(job.output.url, storage)
    return DatasetFolder(root.path(listing.name), storage) if listing.name else root


def staging_id(plan: WritePlan, job: Job) -> str:
    """A hash of all but the input that decides a task's parts. Runs that have the same one share their work."""
    parent = plan.parent and (plan.parent.dataset_id, plan.parent.version)
    classes = {name: (each.numeric, each.names) for name, each in plan.classes.items()}
    # A stream with no ETag and no mtime may give other content each time.
    known = all(file.etag or file.mtime is not None for each in plan.inputs for file in each.files)
    known = known and all(each.are_stable for each in plan.stored)
    salt = "" if job.source.repeatable and known else new_attempt()
    output = job.output
    layout = (output.row_group_bytes(plan.schema), output.row_group_rows, output.shuffle_seed, output.max_row_bytes)
    return digest([parent, plan.operation.name, plan.fingerprint, classes, layout, salt])[:16]


def no_samples(folder: DatasetFolder, ignored: Iterable[Ignored] = ()) -> DataError:
    note = f" ({total(ignored):,} files were ignored; {'; '.join(map(str, ignored))})" if total(ignored) else ""
    return DataError(f"The source holds no samples for {folder}{note}. Check its `url` and `type`.")


def _distinct(inputs: Sequence[Input]) -> list[Input]:
    """Patterns that overlap name a file twice; it is taken once."""
    by_id: dict[str, Input] = {}
    for each in inputs:
        first = by_id.setdefault(each.id, each)
        if first is not each and (first.files, first.state) != (each.files, each.state):
            raise UsageError(f"The source names {each.id} twice, in two different ways. Remove one.")
    return list(by_id.values())
