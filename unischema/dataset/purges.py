"""The digests that purges record, and finding purged rows by those digests in any table or job."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from unischema.dataset.digests import Digests, cell_digests, combined, group_digests
from unischema.dataset.folder import DatasetFolder
from unischema.dataset.ledger.reading import Ledger
from unischema.dataset.ledger.records import HIDDEN, SourceRecord, checksum_key, content_key, hashed_name, records_by_id
from unischema.dataset.marks import DELETED_KEYS, PURGED_CONTENT, PURGED_FROM, Mark, Marks, key_hash
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.metadata.provenance import UNKNOWN_SOURCE
from unischema.dataset.table import Table
from unischema.schema import Unischema
from unischema.threads import map_in_threads

SMALLEST_CONTENT = 64
"""A cell or file of fewer bytes, such as a label, doesn't tell one row from another."""
_UNRECORDED = ""
"""A name that no field has. A mark lists it in `fields` so that no job counts as having all of them."""


class Content(NamedTuple):
    """The digest of some fields of a row together; or, with no fields, of a single cell in any field."""

    fields: tuple[str, ...]
    digest: int


def content_in(marks: Marks) -> set[Content]:
    recorded = marks.of_kind(PURGED_CONTENT)
    return {Content(tuple(mark.fields), int(each, 16)) for mark in recorded for each in mark.hashes}


def content_marks(contents: Iterable[Content], same_source: bool = False, except_job: str = "") -> Marks:
    mark = Mark("", PURGED_CONTENT, same_source=same_source, except_job=except_job)
    return Marks(
        replace(mark, hashes=[f"{each:016x}" for each in digests], fields=fields)
        for fields, digests in _by_fields(contents).items()
    )


def _by_fields(contents: Iterable[Content]) -> dict[tuple[str, ...], list[int]]:
    digests = defaultdict(list)
    for each in sorted(contents):
        digests[each.fields].append(each.digest)
    return digests


def can_be_content(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_string(kind) or pa.types.is_list(kind))


class ContentFinder:
    """Finds the rows whose digests match any of the given `contents`, such as those of purged rows."""

    def __init__(self, contents: Iterable[Content], schema: Unischema) -> None:
        usable = (each for each in contents if all(name in schema.fields for name in each.fields))
        self._wanted = {fields: np.array(digests, np.uint64) for fields, digests in _by_fields(usable).items()}
        single = [name for name, field in schema.fields.items() if can_be_content(field.arrow_field.type)]
        self._single = single if () in self._wanted else []
        self._names = sorted({*self._single, *(name for fields in self._wanted for name in fields)})

    def in_values(self, values: Iterable[object]) -> bool:
        """Whether any bytes value among `values` has one of the single-cell digests that are searched for."""
        if () not in self._wanted:
            return False
        files = (value for value in values if isinstance(value, bytes | bytearray | memoryview))
        return bool(self._are_wanted((), np.array(list(map(xxhash.xxh3_64_intdigest, files)), np.uint64)).any())

    def in_columns(self, cells: Mapping[str, pa.Array]) -> set[int]:
        hits = self._hits({name: cell_digests(cells[name]) for name in self._names})
        return {row for _, row in hits}

    def in_table(self, table: Table) -> list[tuple[Content, int]]:
        """Each `Content` that is found in the table, with the number of a row that has it."""

        def search(group: int) -> list[tuple[Content, int]]:
            hits = self._hits(group_digests(table, group, self._names).digests)
            return [(content, row + int(table.group_starts[group])) for content, row in hits]

        groups = range(len(table.group_rows) if self._names else 0)
        return [hit for hits in map_in_threads(search, groups) for hit in hits]

    def _hits(self, digests: Mapping[str, Digests]) -> Iterator[tuple[Content, int]]:
        for fields in self._wanted:
            for column in [combined(digests[n] for n in fields)] if fields else (digests[n] for n in self._single):
                for row in np.flatnonzero(self._are_wanted(fields, column)).tolist():
                    yield Content(fields, int(column[row])), row

    def _are_wanted(self, fields: tuple[str, ...], digests: Digests) -> NDArray[np.bool_]:
        wanted = self._wanted[fields]
        found: NDArray[np.bool_] = wanted.take(np.searchsorted(wanted, digests), mode="clip") == digests
        return found


def file_content(record: SourceRecord) -> Content | None:
    """The digest of an input file that gave one row. Resizing or re-encoding the row doesn't change it."""
    file = record.files[0] if record.rows == 1 and record.files else None
    if file is None or len(file.checksums) != 1 or file.size < SMALLEST_CONTENT:
        return None
    return Content((), checksum_key(file.checksums[0]))


def file_hash(record: SourceRecord) -> str:
    """Equal for inputs whose main files have the same bytes. Empty if the ledger has no checksum."""
    return key_hash(" ".join(record.files[0].checksums)) if record.files and record.files[0].checksums else ""


def source_marks(
    folder: DatasetFolder, manifest: Manifest, purged: Collection[tuple[SourceRecord, int]], fields: Collection[str]
) -> Marks:
    """The marks that record a purge. `purged` pairs each input's record with its number of purged rows.

    A file's checksum is left out if another input, whose rows stay, has the same bytes.
    """
    numbers, hashes = {record.number for record, _ in purged}, {file_hash(record) for record, _ in purged}
    ledger = Ledger.of(folder, manifest if purged else None)
    alike = itertools.chain(ledger.with_keys({content_key(record) for record, _ in purged} - {0}), ledger.unkeyed())
    twins = ledger.named({record.id for record in alike if file_hash(record) in hashes})
    for held in records_by_id(twins, lambda name: not name.startswith(HIDDEN)).values():
        hashes -= {file_hash(record) for record in held if record.rows and record.number not in numbers}
    counts = {hashed_name(record.id): [record.rows, count] for record, count in purged}
    own = [(record, count) for record, count in purged if file_hash(record) in hashes and file_hash(record)]
    counts |= {file_hash(record): [record.rows, count] for record, count in own}
    mark = Mark("", PURGED_FROM, hashes=list(counts), fields=sorted(fields), counts=list(counts.values()))
    return Marks([mark, *content_marks({content for record, _ in own if (content := file_content(record))})])


def marks_for_format_2(folder: DatasetFolder, manifest: Manifest, marks: Marks) -> Marks:
    """Marks for format 2's purges, which recorded no content, made from the ledger's records of their inputs."""
    recorded, made = {mark.id for mark in marks.of_kind(PURGED_FROM)}, Marks()
    for mark in (mark for mark in marks.of_purges if mark.sources and mark.id not in recorded):
        numbers = set(mark.sources) - {UNKNOWN_SOURCE}
        records = {r.number: r for r in Ledger.of(folder, manifest).numbered(numbers)}.values()
        fields = [mark.subject if mark.kind == DELETED_KEYS else _UNRECORDED]
        new = source_marks(folder, manifest, [(record, 1) for record in records], fields)
        made += [replace(each, id=mark.id, purged=True) for each in new]
    return made
