"""Writing Arrow batches as staged Parquet parts."""

import contextlib
import itertools
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from unischema.dataset.folder import ROW_INDEX_SUFFIX, DatasetFolder, column_path
from unischema.dataset.metadata.part_index import PartIndex, describe_part
from unischema.dataset.metadata.parts import Part
from unischema.dataset.metadata.provenance import RowSources
from unischema.dataset.row_index import OWN_PAGE_BYTES, RowIndexBuilder
from unischema.errors import StorageError, UnischemaError
from unischema.schema import Unischema, UnischemaField
from unischema.threads import map_ahead
from unischema.write.job import Output
from unischema.write.task.receipts import Receipt, StagedPart
from unischema.write.task.row_groups import row_groups
from unischema.write.task.staging import StagingArea

_PAGE_BYTES = 384 << 10
_SAMPLED_ROWS = 4096
_COLUMN_IN_MEMORY = 8 << 20
PART_BYTES = 512 << 20
PART_ROW_GROUPS = 2000
"""A task that holds more goes on in further parts, which keeps files and footers a handy size."""


NumberedRows = tuple[pa.RecordBatch, NDArray[np.int64]]
"""Rows, and the source number of each."""


@dataclass(frozen=True)
class PartWriter:
    staging: StagingArea
    schema: Unischema
    output: Output
    class_fields: Collection[str]
    detached: Collection[str] = ()
    """The fields that go to column files."""

    def write(self, rows: Iterable[NumberedRows], receipt: Receipt) -> None:
        """Write all the rows, and note the parts and their class counts in the receipt."""
        counts: dict[str, Counter[str]] = {name: Counter() for name in self.class_fields}
        unwritten: list[RowSources] = []

        def batches() -> Iterator[pa.RecordBatch]:
            for batch, source_numbers in rows:
                for name, counter in counts.items():
                    counter.update(count_classes(self.schema.fields[name], batch.column(name)))
                unwritten.append(RowSources.of(source_numbers))
                yield batch

        groups = row_groups(batches(), self.output.row_group_bytes(self.schema), self.output.row_group_rows)
        for first in groups:
            serial = f"{receipt.attempt}{len(receipt.parts):04x}"
            path = f"part-{self.staging.id}-{receipt.number:05d}-{serial}.parquet"
            staged = self.write_part(path, first, _rest_of_part(first, groups))
            # The last batch may reach into the next part.
            sources, written = RowSources.joined(unwritten), sum(staged.part.rows)
            unwritten[:] = [sources.slice(written, sources.rows)]
            receipt.parts.append(replace(staged, sources=sources.slice(0, written).to_bytes()))
        receipt.class_counts = {name: dict(counter) for name, counter in counts.items()}

    def write_part(self, path: str, first: pa.Table, rest: Iterator[pa.Table]) -> StagedPart:
        """The part with its column files, as yet without its sources."""
        kept = [name for name in self.schema.fields if name not in self.detached]
        own = replace(self, schema=Unischema(self.schema.name, [self.schema.fields[name] for name in kept]))
        with ColumnWriters(self.staging.folder, self.schema, self.detached, path) as writers:
            groups = (writers.write(group).select(kept) for group in itertools.chain([first], rest))
            part, index = own._write_file(path, next(groups), groups)
            return writers.finish(StagedPart(part, index.to_bytes(), b""))

    def _write_file(self, path: str, first: pa.Table, rest: Iterator[pa.Table]) -> tuple[Part, PartIndex]:
        storage, url = self.staging.folder.storage, self.staging.folder.staged_url(path)
        assert url is not None
        groups, row_index = itertools.chain([first], rest), RowIndexBuilder(self.schema, first)
        if not storage.backend(url).remote:
            with storage.create(url) as file:
                self._fill(file, groups, row_index)
            with storage.open(url) as file:
                return self._describe(file, path, row_index)
        # Chunk offsets are known only once the file is complete; a local copy spares reading it back.
        with _local_faults(), tempfile.TemporaryFile(prefix="unischema-") as spool:
            self._fill(spool, groups, row_index)
            spool.seek(0)
            with storage.create(url) as file:
                shutil.copyfileobj(spool, file, 8 << 20)
            return self._describe(spool, path, row_index)

    def _describe(self, file: BinaryIO, path: str, row_index: RowIndexBuilder) -> tuple[Part, PartIndex]:
        """Also stores the row index, if the part has large cells."""
        part, index = describe_part(file, path)
        if not row_index.large:
            return part, index
        folder, name = self.staging.folder, path.removesuffix(".parquet") + ROW_INDEX_SUFFIX
        entry, content = row_index.finish(file, index.columns, name)
        folder.storage.write(folder.index_url(name), content)
        return replace(part, row_index=entry), index

    def _fill(self, file: BinaryIO, groups: Iterator[pa.Table], row_index: RowIndexBuilder) -> None:
        first = next(groups)
        options = _parquet_options(self.schema, row_index, first)
        writer = pq.ParquetWriter(pa.PythonFile(file, "w"), self.schema.as_arrow_schema(), **options)

        def write(group: pa.Table) -> None:
            writer.write_table(group, len(group))
            row_index.add(group)

        try:
            # One group is compressed and written, outside the GIL, while the next is read and encoded.
            for _ in map_ahead(write, itertools.chain([first], groups), 1, ahead=1):
                pass
        except BaseException:
            with contextlib.suppress(Exception):
                writer.close()
            writer.is_open = False
            raise
        writer.close()


class ColumnWriters(contextlib.ExitStack):
    """Writes a column file for each of some fields. A field that has only nulls gets no file."""

    def __init__(self, folder: DatasetFolder, schema: Unischema, names: Collection[str], part_path: str) -> None:
        super().__init__()
        self._folder, self._part_path = folder, part_path
        self._schemas = {name: Unischema(schema.name, [schema.fields[name]]) for name in names}
        self._open: dict[str, tuple[BinaryIO, pq.ParquetWriter]] = {}
        self._filled: set[str] = set()

    def write(self, group: pa.Table) -> pa.Table:
        """Take the fields' columns from a row group, and return the group."""
        for name, schema in self._schemas.items():
            column = group.select([name])
            with _local_faults():
                if name not in self._open:
                    spool: Any = self.enter_context(tempfile.SpooledTemporaryFile(_COLUMN_IN_MEMORY))  # noqa: SIM115
                    options = _parquet_options(schema, RowIndexBuilder(schema, column[:0]), column)
                    writer = pq.ParquetWriter(pa.PythonFile(spool, "w"), schema.as_arrow_schema(), **options)
                    self._open[name] = spool, self.enter_context(writer)
                self._open[name][1].write_table(column, len(column))
            self._filled.update([name] if group[name].null_count < len(group) else [])
        return group

    def finish(self, staged: StagedPart) -> StagedPart:
        """Store the files, and put them in place of the part's earlier files for these fields."""
        files = {name: file for name, file in staged.part.column_files.items() if name not in self._schemas}
        indexes = {}
        for number, name in enumerate(sorted(self._filled)):
            spool, writer = self._open[name]
            writer.close()
            files[name], index = describe_part(spool, column_path(self._part_path, number))
            indexes[name] = index.to_bytes()
            spool.seek(0)
            with self._folder.storage.create(self._folder.index_url(files[name].path)) as file:
                shutil.copyfileobj(spool, file, 8 << 20)
        return replace(staged, part=replace(staged.part, column_files=files), column_indexes=indexes)


def count_classes(field: UnischemaField, column: pa.Array) -> dict[str, int]:
    """How often each class id occurs. The ids are text, as a receipt is JSON."""
    values = np.ma.compressed(field.decode_column(column))
    if not field.is_fixed_shape:
        values = np.concatenate([np.zeros(0, field.array_dtype), *map(np.ravel, values)])
    ids, times = np.unique(values, return_counts=True)
    return dict(zip(map(str, ids.tolist()), times.tolist(), strict=True))


def _rest_of_part(first: pa.Table, groups: Iterator[pa.Table]) -> Iterator[pa.Table]:
    size = first.nbytes
    for _ in range(PART_ROW_GROUPS - 1):
        if size >= PART_BYTES or (group := next(groups, None)) is None:
            return
        size += group.nbytes
        yield group


@contextlib.contextmanager
def _local_faults() -> Iterator[None]:
    try:
        yield
    except UnischemaError:
        raise
    except OSError as error:
        raise StorageError(
            f"Can't write a part to {tempfile.gettempdir()} ({error}). Free some space there, or set TMPDIR."
        ) from None


def _parquet_options(schema: Unischema, row_index: RowIndexBuilder, first: pa.Table) -> dict[str, Any]:
    fields = schema.fields.values()
    scalars = [f.name for f in fields if f.stored_codec.is_scalar and f.type_name != "bytes"]
    repetitive = [name for name in scalars if "float" not in schema.fields[name].type_name and _repeats(first[name])]
    compressions = {_leaf_path(f): f.stored_codec.compression for f in fields}
    has_arrays = any(f.stored_codec.is_dense and not f.stored_codec.is_native for f in fields)
    return {
        "compression": {path: name for path, (name, _) in compressions.items()},
        "compression_level": {path: level for path, (_, level) in compressions.items() if level is not None},
        "use_dictionary": [name for name in repetitive if name not in row_index.large],
        "write_statistics": scalars,
        "store_schema": False,
        "data_page_version": "1.0",  # which the most engines read
        # A page can end only after a batch of rows. A small one is still in the processor's cache when it is used.
        "data_page_size": OWN_PAGE_BYTES if row_index.needs_own_pages else _PAGE_BYTES,
        "write_batch_size": 1 if row_index.needs_own_pages else 128 if has_arrays else 1024,
    }


def _repeats(column: pa.ChunkedArray) -> bool:
    """Whether a dictionary would pay, to judge by the first rows. One of distinct values costs time and bytes."""
    sample = column[:_SAMPLED_ROWS]
    return len(sample) < _SAMPLED_ROWS // 16 or len(sample.unique()) < 0.6 * (len(sample) - sample.null_count)


def _leaf_path(field: UnischemaField) -> str:
    return field.name + ".list.element" * (len(field.shape) if field.stored_codec.is_native else 0)
