"""A table as a `pyarrow.dataset.Dataset`, which DuckDB and Polars scan."""

import functools
import operator
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.fs

from unischema.dataset.parquet.conforming import constant_column
from unischema.dataset.parquet.file import VERIFY_PAGES
from unischema.dataset.table import Table
from unischema.dataset.version_table import VersionTable
from unischema.errors import UsageError
from unischema.formats.parquet_table import ParquetFiles
from unischema.read.views.joined_parts import JoinedParts
from unischema.read.views.part_files import PartFiles
from unischema.schema import UnischemaField


def arrow_dataset(table: Table, names: Sequence[str]) -> ds.Dataset:
    partitions: Sequence[Mapping[str, str | None]]
    if isinstance(table, VersionTable):
        joined = JoinedParts(table)
        files, partitions = PartFiles(joined, joined.sizes), [part.partition for part in table.manifest.parts]
    elif isinstance(table, ParquetFiles):
        files, partitions = PartFiles(table, [info.size for info in table.infos]), table.partitions
    else:
        raise UsageError(
            f"to_arrow needs Parquet, but {table} holds CarbonData. Use to_spark, or copy it to a dataset."
        )
    filesystem = pyarrow.fs.PyFileSystem(files)
    parquet = ds.ParquetFileFormat(
        ds.ParquetReadOptions(coerce_int96_timestamp_unit="us"),
        # Joining a row group's ranges saves requests, but on a disk it only takes memory.
        ds.ParquetFragmentScanOptions(
            pre_buffer=table.is_remote, **({} if isinstance(table, VersionTable) else VERIFY_PAGES)
        ),
    )
    fields = [table.schema.fields[name] for name in names]
    is_ours = isinstance(table, VersionTable) and table.manifest.layout == "native"
    fragments = []
    for path, partition in zip(files.paths, partitions, strict=True):
        fragment = parquet.make_fragment(path, filesystem)
        if not is_ours:
            stored = fragment.physical_schema
            _check_plain(stored, fields, table)
            from_folders = [field for field in fields if field.name in partition and field.name not in stored.names]
            if from_folders:
                fragment = parquet.make_fragment(path, filesystem, _constants(from_folders, partition))
        fragments.append(fragment)
    return ds.FileSystemDataset(fragments, pa.schema([field.arrow_field for field in fields]), parquet, filesystem)


def _constants(fields: Sequence[UnischemaField], partition: Mapping[str, str | None]) -> pc.Expression:
    values = {field.name: constant_column(partition[field.name], field, 1)[0] for field in fields}
    terms = (pc.field(name) == value if value.is_valid else pc.field(name).is_null() for name, value in values.items())
    return functools.reduce(operator.and_, terms)


def _check_plain(stored: pa.Schema, fields: Sequence[UnischemaField], table: Table) -> None:
    """Arrow takes columns by their names, and would give nulls for a struct's member."""
    for column in stored:
        if pa.types.is_struct(column.type) or isinstance(column.type, pa.BaseExtensionType):
            for field in fields:
                if field.name == column.name or field.name.startswith(f"{column.name}."):
                    raise UsageError(
                        f"to_arrow can't give {field.name!r} of {table}, which is stored in a {column.type}. "
                        "Leave it out of schema_fields, use to_spark, or let your engine read these files itself."
                    )
