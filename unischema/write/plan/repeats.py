"""Applying a source's `on_repeated` to the new inputs that are copies of others."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from unischema.dataset.ledger.records import SourceRecord, state_checksum
from unischema.errors import ConflictError
from unischema.sources import files
from unischema.sources.dataset import DatasetSource, format_2_state
from unischema.sources.ignored import NAMES_KEPT, Ignored
from unischema.sources.inputs import Input
from unischema.sources.table import TableSource
from unischema.storage import urls
from unischema.write.plan.baseline import Baseline
from unischema.write.plan.contents import Pieces, is_stable
from unischema.write.plan.intake import Intake
from unischema.write.plan.matching import lookalikes, plain_name
from unischema.write.plan.moves import file_of
from unischema.write.plan.row_options import ROWS
from unischema.write.plan.shard_copies import Twin, continued_shards, copied_shards

_SAMPLED = 4
"""How many files of a suspect folder are compared first. The rest are read only if one of these is a copy."""


def repeated(finding: str) -> ConflictError:
    return ConflictError(
        f"{finding}, and taking both would double their rows. Set `on_repeated: skip` to leave out such copies, or "
        "`on_repeated: take` if they are meant to give rows of their own."
    )


class Repeats:
    def __init__(
        self, baseline: Baseline, intake: Intake, listed: Sequence[Input], is_empty: Callable[[Input], bool]
    ) -> None:
        """`listed` are all of the job's inputs, and `intake` has those that it is about to take."""
        self._baseline, self._contents = replace(baseline, pending=intake.records), baseline.contents
        self._source, self._intake, self._listed, self._is_empty = baseline.source, intake, listed, is_empty

    def left_out(self) -> Intake:
        """The intake without its copies. Raises if the user has to decide."""
        intake, known = self._intake, self._intake.known
        if self._source.on_repeated == "take" or len(known) == len(intake.inputs):
            return intake
        ordered = sorted(intake.inputs, key=lambda each: each.id not in known)
        singles = [each for each in ordered if not each.is_shard]
        twins = self._copied_folders([each for each in singles if each.files]) | self._repeated_lines(singles)
        twins |= self._copied_shards(ordered) | self._taken_by_format_2(ordered)
        if rows := self._baseline.options.recorded().get(ROWS):
            alike = self._held(lambda record: (record.options or {}).get(ROWS) == rows)
            twins |= {each.id: Twin(record.id) for each in ordered for record in alike}
        twins = {name: twin for name, twin in twins.items() if name not in known}
        # `a.tar.gz` beside `a.tar` is plainly the same input, so it is left out without asking.
        doubtful = [name for name, t in twins.items() if not t.is_certain or plain_name(name) != plain_name(t.id)]
        if doubtful and self._source.on_repeated == "error":
            name, more = doubtful[0], f" (and {len(doubtful) - 1:,} more)" if len(doubtful) > 1 else ""
            raise repeated(
                f"{name}{more} {'is' if twins[name].is_certain else 'seems to be'} a copy of {twins[name].id}"
            )
        skipped = Ignored(len(twins), "copies of other inputs", tuple(sorted(twins)[:NAMES_KEPT]))
        inputs = [each for each in intake.inputs if each.id not in twins]
        return replace(intake, inputs=inputs, ignored=[*intake.ignored, skipped])

    def _held(self, wanted: Callable[[SourceRecord], object]) -> list[SourceRecord]:
        """The records that pass a test, among those whose rows stay in the dataset."""
        return self._baseline.latest(lambda record: self._has_rows(record) and wanted(record))

    def _has_rows(self, record: SourceRecord) -> bool:
        return record.rows > 0 and record.number not in self._intake.removed

    def _copied_shards(self, inputs: Sequence[Input]) -> dict[str, Twin]:
        shards = [each for each in inputs if each.files and each.is_shard and is_stable(each.files[0])]
        # A file of the user's own format counts as a shard if a recorded file of its size gave several rows.
        if unknown := [e for e in inputs if e.files and e.is_shard is None and is_stable(e.files[0])]:
            sizes = {r.files[0].size for r in self._held(lambda record: record.rows > 1 and record.files)}
            shards += [each for each in unknown if each.files[0].size in sizes]
        if not shards:
            return {}
        self._contents.load_heads(each.files[0] for each in shards)
        by_id, records = {each.id: each for each in inputs}, lookalikes(self._baseline, shards, self._has_rows)
        unchanged = {each.id: each for each in self._listed if each.files and each.id not in by_id}

        def doubles_rows(original: str) -> bool:
            """Whether taking a copy of this input would duplicate rows. Empty tars and header-only tables wouldn't."""
            return original not in by_id or not self._is_empty(by_id[original])

        twins = copied_shards(shards, records, unchanged, self._contents)
        originals = set(filter(doubles_rows, {twin.id for twin in twins.values()}))
        tables = [each for each in shards if each.id not in twins] if isinstance(self._source, TableSource) else []
        records = self._held(lambda record: record.files) if tables else []
        for name, start in continued_shards(tables, records, self._contents):
            if name not in self._intake.known and doubles_rows(start):
                raise ConflictError(
                    f"{name} begins with all of {start}, and taking both would double those rows. Leave the shorter "
                    f"file out of the source; if the dataset has its rows, also set `moved: {{{start!r}: {name!r}}}` "
                    "and `on_changed: replace`. Or set `on_repeated: take` if both are meant to give rows."
                )
        return {name: twin for name, twin in twins.items() if twin.id in originals}

    def _taken_by_format_2(self, inputs: Sequence[Input]) -> dict[str, Twin]:
        """Format 2 recorded no checksum of a Parquet file, but one hash of its URL, size, time and footer."""
        if not isinstance(self._source, DatasetSource):
            return {}
        named = defaultdict(list)
        for each in (each for each in inputs if each.files):
            named[_partition_and_name(each.id)].append(each)
        records = self._held(lambda record: not record.files and _partition_and_name(record.id) in named)
        present = files.look_up({record.id for record in records}, self._baseline.storage)
        twins = {}
        for record in records:
            for each in named[_partition_and_name(record.id)]:
                old = present.get(record.id, each.files[0])  # a file that has moved keeps its time
                if old.size == each.files[0].size and format_2_state(each, record.id, old) == record.state:
                    twins[each.id] = Twin(record.id, is_certain=False)
        return twins

    def _repeated_lines(self, inputs: Sequence[Input]) -> dict[str, Twin]:
        """The lines of a table or manifest that an earlier one has too, as when each export holds all lines so far."""
        taken = {each.id for each in inputs}
        later_uses = [each for each in inputs if each.files and each.id.endswith(")")]
        held = {(file_of(e.id), e.state): e.id for e in self._listed if e.id not in taken} if later_uses else {}
        twins = {e.id: Twin(held[key]) for e in later_uses if (key := (file_of(e.id), e.state)) in held}
        twins = twins if len(twins) > 1 else {}
        # A line that names no file is called `MANIFEST (text HASH)`.
        if lines := [each for each in inputs if not each.files and each.state and each.is_shard is False]:
            by_manifest: dict[str, dict[str, str]] = defaultdict(dict)
            earlier = [(record.id, record.state) for record in self._held(lambda record: not record.files)]
            for name, state in (*earlier, *((each.id, state_checksum(each.state)) for each in lines)):
                by_manifest[file_of(name).rpartition(" (")[0]][state] = name
            by_first_line: dict[str, dict[str, str]] = {}
            for own in by_manifest.values():
                other = by_first_line.get(first := next(iter(own)), {})
                if other.keys() <= own.keys():
                    twins |= {own[state]: Twin(name) for state, name in other.items() if own[state] in taken}
                by_first_line[first] = own
        return twins

    def _copied_folders(self, inputs: Sequence[Input]) -> dict[str, Twin]:
        """The inputs in folders of which half or more repeat other files. Lone equal photos are kept as rows."""
        records = lookalikes(self._baseline, inputs, self._has_rows)
        folder_sizes = Counter(each.id.rpartition("/")[0] for each in self._listed) | Counter(
            self._baseline.folder_sizes
        )

        def in_mostly_copied(twins: dict[str, str], count: Callable[[list[str]], int] = len) -> list[list[str]]:
            by_folder = defaultdict(list)
            for name in twins:
                by_folder[name.rpartition("/")[0]].append(name)
            return [names for folder, names in by_folder.items() if 2 * count(names) >= folder_sizes[folder]]

        if not (suspects := in_mostly_copied(self._twins(_with_lookalikes(inputs, records), records, None))):
            return {}
        sampled = self._twins(inputs, records, {name for folder in suspects for name in folder[:_SAMPLED]})
        likely = {name for folder in suspects if not sampled.keys().isdisjoint(folder) for name in folder}
        twins = self._twins(inputs, records, likely) if likely else {}
        copies = [name for folder in in_mostly_copied(twins, lambda f: len({twins[n] for n in f})) for name in folder]
        return {name: Twin(twins[name]) for name in copies} if len({twins[name] for name in copies}) > 1 else {}

    def _twins(self, inputs: Sequence[Input], records: Sequence[SourceRecord], read: set[str] | None) -> dict[str, str]:
        """The inputs that repeat a record or an earlier namesake: those of `read` by content, or else all by size.

        A copy has the same class, or lies in a folder of the same name. A photo in two class folders is no copy.
        """
        if read is not None:
            wanted = {_name_and_size(each) for each in inputs if each.id in read}
            inputs = [each for each in inputs if _name_and_size(each) in wanted]
            self._contents.load(Pieces(each.files[0]) for each in inputs)
        first: dict[Hashable, tuple[str, str]] = {}
        for record in records:
            file = record.files[0]
            content = file.size if read is None else tuple(file.checksums)
            for place in (record.folder_class or "", _folder_name(record.id.rpartition("/")[0])):
                for name in (file.name, None):
                    first.setdefault((name, place, content), (record.id, record.state))
        places: dict[str, tuple[str, str]] = {}
        twins = {}
        for each in inputs:
            if (folder := each.id.rpartition("/")[0]) not in places:
                places[folder] = state_checksum(each.folder_class.name), _folder_name(folder)
            name, size = _name_and_size(each)
            content = size if read is None else self._contents.checksums(Pieces(each.files[0]))
            own = each.id, state_checksum(each.state)
            for place in places[folder]:
                twin = first.setdefault((name, place, content), own)
                twin = first.get((None, place, content), own) if twin is own else twin
                # One file may serve several rows of a table, as a photo with five captions does.
                if twin[0] != each.id and (file_of(twin[0]) != file_of(each.id) or twin[1] == own[1]):
                    twins[each.id] = twin[0]
        return twins if read is None else {name: twin for name, twin in twins.items() if name in read}


def _with_lookalikes(inputs: Sequence[Input], records: Sequence[SourceRecord]) -> list[Input]:
    """The inputs with the size of a record, or the name and size of another input. Hashes keep this small."""
    hashes = np.fromiter((hash(_name_and_size(each)) for each in inputs), np.int64, len(inputs))
    _, places, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    sizes = {record.files[0].size for record in records}
    return [
        each for each, count in zip(inputs, counts[places], strict=True) if count > 1 or each.files[0].size in sizes
    ]


def _name_and_size(each: Input) -> tuple[str, int]:
    return urls.basename(each.files[0].url), each.files[0].size


def _folder_name(folder: str) -> str:
    """With its slash, so that it can't equal the checksum of a class."""
    return folder[folder.rfind("/") :] or "/"


def _partition_and_name(url: str) -> tuple[str, ...]:
    *folders, name = url.split("/")
    return *(folder for folder in folders if "=" in folder), name
