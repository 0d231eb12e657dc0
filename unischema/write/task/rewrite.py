"""Writing one part anew with a change. Its row groups stay, and cells that don't change are copied as they are."""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.checksums import RunningChecksum
from unischema.dataset.folder import ROW_INDEX_SUFFIX, DatasetFolder, column_path, successor_path
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.metadata.parts import Part, Parts
from unischema.dataset.metadata.provenance import RowSources
from unischema.dataset.parquet.conforming import conform
from unischema.dataset.version_table import VersionTable
from unischema.errors import CorruptDatasetError
from unischema.schema import columns
from unischema.storage import Storage, urls
from unischema.write.task.parts import ColumnWriters, PartWriter, count_classes
from unischema.write.task.receipts import Receipt, StagedPart

_COPY_BYTES = 8 << 20


class PartEdit:
    """A change to one part. This one changes no value, which is all that dropping or widening a field takes."""

    runs_user_code = False

    @property
    def sets(self) -> Collection[str] | None:
        """The fields whose cells it changes, if it leaves the rows and the other fields alone."""
        return None

    def fits_in(self, detached: Collection[str]) -> bool:
        """Whether the edit changes only column files, given that the fields `detached` lie in those."""
        return self.sets is not None and set(self.sets) <= set(detached)

    def removed(self, sources: RowSources) -> NDArray[np.int64]:
        """The numbers of the part's rows that leave."""
        return np.zeros(0, np.int64)

    def cells(self, stored: Mapping[str, pa.Array], rows: range) -> Mapping[str, pa.Array]:
        """The columns of a row group that are new or different."""
        return {}


@dataclass(frozen=True)
class RemoveRows(PartEdit):
    rows: NDArray[np.int64]
    of_sources: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    """The source numbers of the inputs whose rows all leave as well."""

    def removed(self, sources: RowSources) -> NDArray[np.int64]:
        return np.concatenate([self.rows, np.flatnonzero(np.isin(sources.by_row(), self.of_sources))])


@dataclass(frozen=True)
class ConvertFields(PartEdit):
    """Stores some fields in the types that the new schema gives them."""

    names: Collection[str]

    @property
    def sets(self) -> Collection[str]:
        return self.names


@dataclass(frozen=True)
class Copy(PartEdit):
    """The same bytes under new names, for retired files that are wanted again: vacuum may be about to delete those."""

    live: Collection[str]
    """The paths of the part and of its column files that need no copy."""


class _StoredCells(Mapping[str, pa.Array]):
    """A row group's columns. Each is read when it is first asked for."""

    def __init__(self, table: VersionTable, group: int, read: dict[str, pa.Array]) -> None:
        self._table, self._group, self._read = table, group, read

    def __getitem__(self, name: str) -> pa.Array:
        if name not in self._read:
            self._read |= self._table.read(self._group, [name])
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._table.schema.fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._table.schema.fields)

    def __len__(self) -> int:
        return len(self._table.schema.fields)


def without_parts(manifest: Manifest) -> Manifest:
    """What a task needs of a version to read one of its parts."""
    return dataclasses.replace(manifest, parts=Parts(), stored_classes={}, ledger=(), marks=(), index_files=None)


def part_table(folder: DatasetFolder, version: Manifest, part: Part) -> VersionTable:
    return VersionTable(folder, dataclasses.replace(version, parts=Parts([part])))


@dataclass(frozen=True)
class RewritePart:
    version: Manifest
    """From `without_parts`."""
    writer: PartWriter

    def __call__(self, work: tuple[Part, PartEdit]) -> Receipt:
        """The receipt's class counts are the change in them."""
        (part, edit), folder, writer = work, self.writer.staging.folder, self.writer
        receipt, table = Receipt("rewrite", 0), part_table(folder, self.version, part)
        path = successor_path(part.path, writer.staging.id, receipt.attempt)
        counts: dict[str, Counter[str]] = {name: Counter() for name in writer.class_fields}
        kept = np.ones(table.num_rows, np.bool_)
        if isinstance(edit, Copy):
            receipt.parts = [_copied(folder, part, path, edit.live)]
        elif edit.fits_in(writer.detached):
            names, files = list(edit.sets or ()), part.column_files.items()
            part = dataclasses.replace(part, column_files={n: file for n, file in files if n in writer.detached})
            with ColumnWriters(folder, writer.schema, names, path) as files_writer:
                for group in self._edited_groups(table, edit, names, kept, counts) if names else ():
                    files_writer.write(group)
                receipt.parts = [files_writer.finish(StagedPart(part, b"", b""))]
        else:
            sources = folder.row_sources(part)
            kept[edit.removed(sources)] = False
            groups = self._edited_groups(table, edit, list(writer.schema.fields), kept, counts)
            if (first := next(groups, None)) is not None:
                left = RowSources.of(sources.by_row()[kept]).to_bytes()
                receipt.parts = [dataclasses.replace(writer.write_part(path, first, groups), sources=left)]
        receipt.found, receipt.dropped = len(kept), int(np.count_nonzero(~kept))
        receipt.class_counts = {name: dict(counter) for name, counter in counts.items()}
        return receipt

    def _edited_groups(
        self,
        table: VersionTable,
        edit: PartEdit,
        names: list[str],
        kept: NDArray[np.bool_],
        counts: dict[str, Counter[str]],
    ) -> Iterator[pa.Table]:
        """The fields `names` of each row group that keeps any rows."""
        fields, before = self.writer.schema.fields, table.schema.fields
        arrow_schema = pa.schema([fields[name].arrow_field for name in names])
        for group, (start, stop) in enumerate(itertools.pairwise(table.group_starts.tolist())):
            rows = np.flatnonzero(kept[start:stop])
            read = table.read(group, [name for name in names if name in before and (len(rows) or name in counts)])
            for name in read.keys() & table.side_indexed:
                table.remember_side_indexes(group, name, read[name])
            cells = {name: conform(column, fields[name]) for name, column in read.items()}
            if len(rows):
                cells |= edit.cells(_StoredCells(table, group, dict(read)), range(start, stop))
            if len(rows) < stop - start:
                cells = {name: column.take(columns.from_numpy(rows)) for name, column in cells.items()}
            for name in counts.keys() & read.keys():
                if cells[name] is not read[name]:
                    counts[name].subtract(count_classes(before[name], read[name]))
                    counts[name].update(count_classes(fields[name], cells[name]))
            if len(rows):
                arrays = [cells[c.name] if c.name in cells else pa.nulls(len(rows), c.type) for c in arrow_schema]
                yield pa.Table.from_arrays(arrays, schema=arrow_schema)


def _copied(folder: DatasetFolder, part: Part, path: str, live: Collection[str]) -> StagedPart:
    def copy_of(file: Part, name: str) -> tuple[Part, bytes]:
        target = folder.staged_url(name) or folder.index_url(name)
        folder.at_part(file, functools.partial(_copy_file, folder.storage, file, target))
        return dataclasses.replace(file, path=name, index=None), folder.part_indexes([file])[0].to_bytes()

    files, indexes = dict(part.column_files), {}
    for number, (name, file) in enumerate(part.column_files.items()):
        if file.path not in live:
            files[name], indexes[name] = copy_of(file, column_path(path, number))
    if part.path in live:
        return StagedPart(dataclasses.replace(part, column_files=files), b"", b"", indexes)
    copy, index = copy_of(part, path)
    row_index = part.row_index and part.row_index.in_file(path.removesuffix(".parquet") + ROW_INDEX_SUFFIX)
    if part.row_index and row_index:
        content = folder.storage.read(folder.index_url(part.row_index.directory.file))
        folder.storage.write(folder.index_url(row_index.directory.file), content)
    copy = dataclasses.replace(copy, sources=None, row_index=row_index, column_files=files)
    return StagedPart(copy, index, folder.row_sources(part).to_bytes(), indexes)


def _copy_file(storage: Storage, file: Part, target_url: str, url: str) -> None:
    running = RunningChecksum()
    with storage.open(url) as source, storage.create(target_url) as target:
        while chunk := source.read(_COPY_BYTES):
            running.update(chunk)
            target.write(chunk)
        if str(running) != file.checksum:
            raise CorruptDatasetError("this part is damaged. Restore it from a copy.", source=urls.redact(url))
