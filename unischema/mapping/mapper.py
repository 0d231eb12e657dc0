"""Applies `fields` to a source's samples and batches, and gives the columns to store.

Samples are first gathered into columns. A field takes its entry's column whole where it can. Other entries are opened
row by row, such as paths into documents and images that have to be converted. Both ways end in the same cast.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.metadata.classes import ClassMap
from unischema.dataset.metadata.manifest import Follows
from unischema.dataset.metadata.provenance import UNKNOWN_SOURCE
from unischema.errors import DataError
from unischema.mapping.arrow_values import values_of
from unischema.mapping.entries import Entries, folded, missing
from unischema.mapping.field_mapper import EntryColumns, FieldMapper, OpenRow, Values
from unischema.mapping.options import MappingOptions
from unischema.mapping.rules import parse_rules
from unischema.mapping.samples import Sample, SampleBatch
from unischema.mapping.transform import Transform
from unischema.mapping.values import UNCHANGING_TYPES
from unischema.schema import Unischema
from unischema.schema.columns import object_column
from unischema.schema.encoding import NO_VALUE

_GATHERED_BYTES = 2 << 20
_GATHERED_ROWS = 4096
_GATHERED_REJECTS = 64
"""A task that has too many rejects gives up, and shouldn't read far beyond them."""
_NO_SAMPLE = Sample("", "", 0, {})


@dataclass
class MappedRows:
    """Consecutive rows, the rejects among them included."""

    sources: list[str]
    """One for each row, or one for all."""
    positions: NDArray[np.int64]
    source_numbers: NDArray[np.int64]
    member: Callable[[int], str | None]
    """Gives a row's name within its input."""
    errors: dict[int, DataError] = field(default_factory=dict)
    """By row: why it is a reject. Its cells may then hold anything."""
    converted: set[int] = field(default_factory=set)
    """The rows with an image that couldn't be stored byte for byte."""
    arrays: list[pa.Array] = field(default_factory=list)
    """In schema order."""

    def reject(self, row: int, reason: str, field_name: str | None = None) -> None:
        source = self.sources[row % len(self.sources)]
        self.errors.setdefault(row, DataError(reason, source=source, member=self.member(row), field=field_name))


_Piece = tuple[MappedRows, dict[str, Values], dict[int, list[str]]]
"""Some rows, the values of some of their fields, and the entries of the rows that failed."""


class Mapper:
    """Built on the driver, which checks `fields` against the schema, and again in each task.

    `classes` and `follows` are by field. `follows` are the links that entries bring from another dataset.
    If the job `uses_own_schema`, that of its source, a transform may add no entry, as no field would store it.
    """

    def __init__(
        self,
        options: MappingOptions,
        schema: Unischema,
        classes: Mapping[str, ClassMap] | None = None,
        follows: Mapping[str, Follows] | None = None,
        uses_own_schema: bool = False,
    ) -> None:
        self._options = options
        self._rules = rules = parse_rules(options.fields, schema, follows or {}, options.listed_classes())
        is_kept = (lambda entry: any(rule.reads(entry) for rule in rules.values())) if uses_own_schema else None
        self.transform = None if options.transform is None else Transform(options.transform, is_kept)
        """For the caller to apply to each sample before `map`."""
        leaders_first = sorted(rules, key=lambda name: rules[name].follows is not None)
        self._fields = {name: FieldMapper(name, rules, options, (classes or {}).get(name)) for name in leaders_first}

    @property
    def declared_classes(self) -> dict[str, ClassMap]:
        """By field: the class maps that `fields` spells out."""
        return {name: rule.classes for name, rule in self._rules.items() if rule.classes}

    @property
    def follows(self) -> dict[str, Follows]:
        return {name: link for name, rule in self._rules.items() if (link := rule.link)}

    def fields_taking(self, entry: str) -> list[str]:
        """The fields whose value is this entry, whole."""
        return [name for name, rule in self._rules.items() if rule.takes(entry)]

    def map(self, items: Iterable[Sample | SampleBatch | DataError]) -> Iterator[MappedRows]:
        """A row for each sample or reject, in their order."""
        for are_batches, run in itertools.groupby(items, lambda item: isinstance(item, SampleBatch)):
            if are_batches:
                yield from itertools.chain.from_iterable(map(self._map_batch, cast(Iterator[SampleBatch], run)))
            else:
                yield from self._map_samples(cast(Iterator[Sample | DataError], run))

    def _map_samples(self, samples: Iterator[Sample | DataError]) -> Iterator[MappedRows]:
        """Buffer samples of immutable values and map them as columns. Map any other sample at once."""
        while True:
            waiting, entries, following = _unchanging(samples)
            if waiting:
                yield from self._map_waiting(waiting, entries)
            if following is not None:
                some = itertools.chain([following], itertools.islice(samples, _GATHERED_ROWS - 1))
                for rows, values, present in self._gather(_with_entries(some), list(self._fields)):
                    yield self._cast(rows, values, present.__getitem__)
            elif not waiting:
                return

    def _map_waiting(self, waiting: list[Sample | DataError], entries: list[dict[str, Any]]) -> Iterator[MappedRows]:
        names = set[str]().union(*entries)
        whole = {}
        if len(set(map(folded, names))) == len(names):  # else a name has several spellings, resolved per sample
            read = (name for name in names if any(rule.reads(name) for rule in self._rules.values()))
            whole = self._whole(
                {name: object_column([each.get(name) for each in entries]) for name in read}, len(entries)
            )

        def pieces(others: list[str]) -> Iterator[_Piece]:
            if others:
                return self._gather(zip(waiting, entries, strict=True), others)
            return iter([(_rows_for(waiting), {}, {})])

        return self._joined(whole, pieces, lambda row: _present(entries[row]))

    def _map_batch(self, batch: SampleBatch) -> Iterator[MappedRows]:
        def pieces(others: list[str]) -> Iterator[_Piece]:
            if not others:
                numbers = np.full(len(batch), UNKNOWN_SOURCE) if batch.source_numbers is None else batch.source_numbers
                positions = batch.positions
                rows = MappedRows([batch.source], positions, numbers, lambda row: batch.member(positions[row]))
                return iter([(rows, {}, {})] if len(batch) else [])
            rules = [self._rules[name] for name in others]
            read = {entry: column for entry, column in batch.columns.items() if any(r.reads(entry) for r in rules)}
            # A field of text stores a list as JSON, but no NumPy array.
            texts = [rule for rule in rules if rule.field.type_name == "str"]
            for entry, column in read.items():
                if isinstance(column, pa.Array) and not any(rule.takes(entry) for rule in texts):
                    read[entry] = values_of(column)
            return self._gather(_with_entries(replace(batch, columns=read).samples()), others)

        return self._joined(self._whole(batch.columns, len(batch)), pieces, functools.partial(_present_in, batch))

    def _whole(self, entries: EntryColumns, rows: int) -> dict[str, Values]:
        documents: dict[str, list[Any]] = {}
        found = {name: mapper.whole_column(entries, rows, documents) for name, mapper in self._fields.items()}
        return {name: values for name, values in found.items() if values}

    def _joined(
        self,
        whole: Mapping[str, Values],
        pieces: Callable[[list[str]], Iterator[_Piece]],
        present: Callable[[int], list[str]],
    ) -> Iterator[MappedRows]:
        """Combine the `whole` columns with the other fields, which `pieces` opens a few MiB at a time."""
        start = 0
        for rows, values, _ in pieces([name for name in self._fields if name not in whole]):
            span = slice(start, start := start + len(rows.positions))
            values |= {name: Values(column[span], entries) for name, (column, entries) in whole.items()}
            yield self._cast(rows, values, lambda row, first=span.start: present(first + row))  # type: ignore[misc]

    def _gather(
        self, samples: Iterator[tuple[Sample | DataError, dict[str, Any]]], names: Sequence[str]
    ) -> Iterator[_Piece]:
        """A few MiB of rows at a time: the values of the fields `names`, and the entries of the rows that failed.

        Each sample is opened before the next is asked for, since a user's source may then close or reuse its objects.
        """
        while True:
            gathered = [(self._fields[name].open, list[Any](), list[str]()) for name in names]
            opened, present, converted, size = [], {}, set[int](), 0
            for row, (sample, own) in enumerate(itertools.islice(samples, _GATHERED_ROWS)):
                state = OpenRow(Entries(own, self._options))
                for open_field, values, entries in gathered:
                    value, entry = open_field(state)
                    values.append(value)
                    entries.append(entry)
                if isinstance(sample, DataError):
                    state.has_failed = True
                else:  # without its entries, which may be large
                    sample = Sample(sample.source, sample.member, sample.position, {}, sample.source_number)
                opened.append(sample)
                if state.has_failed:
                    present[row] = _present(own)
                if state.is_converted:
                    converted.add(row)
                if (size := size + state.size) >= _GATHERED_BYTES or len(present) >= _GATHERED_REJECTS:
                    break
            if not opened:
                return
            rows = replace(_rows_for(opened), converted=converted)
            yield rows, {name: Values(*each[1:]) for name, each in zip(names, gathered, strict=True)}, present

    def _cast(self, rows: MappedRows, values: Mapping[str, Values], present: Callable[[int], list[str]]) -> MappedRows:
        """A row is rejected for its first field that fails. `present` gives the names of a row's entries."""
        arrays = {}
        for name, mapper in self._fields.items():
            column, entries = values[name]
            arrays[name], errors = mapper.cast(column)
            for row in errors.keys() - rows.errors.keys():
                reason, entry = errors[row], entries if isinstance(entries, str) else entries[row]
                if reason == NO_VALUE and (not entry or (isinstance(entries, str) and entry not in present(row))):
                    reason = missing(self._rules[name].origins, present(row))
                elif entry not in ("", name):
                    reason = f"{entry}: {reason}"
                rows.reject(row, reason, name)
        rows.arrays = [arrays[name] for name in self._rules]
        return rows


def _unchanging(
    samples: Iterator[Sample | DataError],
) -> tuple[list[Sample | DataError], list[dict[str, Any]], Sample | None]:
    """Take a few MiB of samples, and copy their entries, because a source may reuse its dict.

    Stops before the first sample that holds a mutable value, and returns that sample too.
    """
    waiting: list[Sample | DataError] = []
    entries: list[dict[str, Any]] = []
    size = rejects = 0
    for sample in itertools.islice(samples, _GATHERED_ROWS):
        if isinstance(sample, DataError):
            rejects += 1
            entries.append({})
        elif UNCHANGING_TYPES.issuperset(map(type, values := sample.entries.values())):
            size += sum(map(operator.length_hint, values))
            entries.append({**sample.entries})
        else:
            return waiting, entries, sample
        waiting.append(sample)
        if size >= _GATHERED_BYTES or rejects >= _GATHERED_REJECTS:
            break
    return waiting, entries, None


def _with_entries(samples: Iterable[Sample | DataError]) -> Iterator[tuple[Sample | DataError, dict[str, Any]]]:
    return ((each, {} if isinstance(each, DataError) else each.entries) for each in samples)


def _rows_for(items: list[Sample | DataError]) -> MappedRows:
    errors = {row: each for row, each in enumerate(items) if isinstance(each, DataError)}
    samples = [_NO_SAMPLE if isinstance(each, DataError) else each for each in items]
    positions = np.array([sample.position for sample in samples], np.int64)
    numbers = np.array([sample.source_number for sample in samples], np.int64)
    members = [sample.member for sample in samples]
    return MappedRows([sample.source for sample in samples], positions, numbers, members.__getitem__, errors)


def _present(entries: dict[str, Any]) -> list[str]:
    return [name for name, value in entries.items() if value is not None]


def _present_in(batch: SampleBatch, row: int) -> list[str]:
    (sample,) = batch[row : row + 1].samples(lambda cell: [None if cell.null_count else cell])
    return _present(sample.entries)
