"""Writing with Spark's own Parquet writer, as Petastorm does."""

from __future__ import annotations

import contextlib
import functools
import logging
import numbers
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from unischema.adapters.petastorm import schema as petastorm
from unischema.adapters.petastorm.errors import RowError
from unischema.adapters.petastorm.filesystems import as_filesystem
from unischema.adapters.petastorm.schema import as_petastorm_schema
from unischema.dataset.folder import COMMON_METADATA, DatasetFolder
from unischema.dataset.petastorm_metadata import common_metadata, inexpressible
from unischema.engines.spark_connect import ConnectRunner, is_connect
from unischema.engines.spark_internals import hadoop_configuration
from unischema.errors import ConflictError, DataError, NotFoundError, SchemaError, UsageError
from unischema.formats.arrow_schema import infer_schema
from unischema.formats.data_files import CARBON_SUFFIX, files_in_folder
from unischema.formats.parquet_table import ParquetFiles
from unischema.options import require
from unischema.read.fetch.storage import ReaderStorage
from unischema.schema import Unischema, UnischemaField
from unischema.schema.codecs import column_types
from unischema.schema.values import cast_scalar, misfit
from unischema.storage import Storage, urls
from unischema.storage.backends.hadoop import s3_options

log = logging.getLogger(__name__)

# Cache only Petastorm's schemas, which hash by identity. Ours can be equal although their codecs differ.
_from_petastorm = functools.lru_cache(maxsize=16)(as_petastorm_schema)


def dict_to_spark_row(unischema: Any, row_dict: Mapping[str, Any]) -> Any:
    """A `pyspark.Row` of checked and encoded cells, to go with `unischema.as_spark_schema()`.

    Args:
        unischema: The schema: ours or Petastorm's.
        row_dict: Values by field name. A nullable field may be left out.

    Raises:
        DataError: A value is missing, or doesn't fit its field. It is a TypeError and a ValueError too.

    Example:
        >>> from unischema.adapters.petastorm import Unischema, UnischemaField, dict_to_spark_row
        >>> dict_to_spark_row(Unischema("S", [UnischemaField("id", "int32")]), {"id": 7})
        Row(id=7)
    """
    schema = unischema if isinstance(unischema, Unischema) else _from_petastorm(unischema)
    other_kinds = _other_kinds(schema)
    try:
        read_back = {name: _read_back(field, row_dict.get(name)) for name, field in other_kinds.items()}
        cells = schema.encode_row({**row_dict, **read_back})
        cells = {name: _for_spark(schema.fields[name], cell) for name, cell in cells.items()}
        cells |= {name: _in_other_kind(field, read_back[name]) for name, field in other_kinds.items()}
    except DataError as error:
        raise RowError(error.reason, field=error.field) from None
    return require("pyspark.sql", "spark", "dict_to_spark_row").Row(*cells)(*cells.values())


def _other_kinds(schema: Unischema) -> dict[str, Any]:
    """The fields whose Spark column is of another kind than their dtype, such as text for a number."""
    fields = schema.fields.items() if isinstance(schema, petastorm.Unischema) else ()
    return {name: field for name, field in fields if getattr(field, "spark_column", None)}


def _read_back(field: Any, value: Any) -> Any:
    """Convert a value to the field's dtype. It may come in the Spark column's type, as Petastorm requires for text."""
    try:
        if isinstance(value, str) and field.type_name not in ("str", "bytes"):
            return field.numpy_dtype(value)
        return str(value) if isinstance(value, numbers.Number) and field.type_name in ("str", "bytes") else value
    except (ValueError, TypeError, ArithmeticError):
        raise misfit(value, field.type_name).at(field=field.name) from None


def _in_other_kind(field: Any, value: Any) -> Any:
    if value is None:
        return None
    column = infer_schema("", {"": pa.schema({field.name: column_types.arrow_type(field.spark_column)})})[0]
    stored = column.fields[field.name]
    try:
        if stored.type_name in ("str", "bytes"):
            value = str(value)
        elif isinstance(value, str | bytes):
            value = Decimal(cast_scalar(value, "str"))
    except ArithmeticError:
        raise misfit(value, field.spark_column).at(field=field.name) from None
    return _for_spark(stored, stored.encode(value))


def _for_spark(field: UnischemaField, cell: Any) -> Any:
    if cell is None or field.type_name not in ("uint64", "date", "timestamp"):
        return cell
    return _converted_cell(cell, field.arrow_field.type, field.name)


def _converted_cell(cell: Any, kind: pa.DataType, name: str) -> Any:
    if pa.types.is_list(kind):
        return [_converted_cell(element, kind.value_type, name) for element in cell]
    if getattr(kind, "unit", None) == "ns":
        raise SchemaError(f"Field {name!r}: Spark can't hold nanoseconds. Write it with unischema.materialize.")
    if pa.types.is_temporal(kind):
        return pa.scalar(cell, kind).as_py()
    return Decimal(cell) if pa.types.is_uint64(kind) else cell


@contextlib.contextmanager
def materialize_dataset(
    spark: Any,
    dataset_url: str,
    schema: Any,
    row_group_size_mb: float | None = None,
    use_summary_metadata: bool = False,
    filesystem_factory: Callable[[], Any] | None = None,
) -> Iterator[None]:
    """Wrap a Spark write of Parquet to `dataset_url`, and then store the schema beside the files.

    Args:
        spark: The session that writes.
        dataset_url: The folder that the block writes to.
        schema: The schema: ours or Petastorm's.
        row_group_size_mb: The size of a row group. By default Spark's.
        use_summary_metadata: Whether Spark writes `_metadata` too.
        filesystem_factory: Returns an fsspec or pyarrow file system to store the schema through.

    Raises:
        ConflictError: The folder has a manifest.
        NotFoundError: The block wrote no Parquet file there.
        SchemaError: The files lack one of the fields.

    Example:
        >>> import pathlib
        >>> from pyspark.sql import SparkSession
        >>> from unischema.adapters import petastorm
        >>> spark = SparkSession.builder.getOrCreate()
        >>> schema = petastorm.Unischema("S", [petastorm.UnischemaField("id", "int64")])
        >>> with petastorm.materialize_dataset(spark, url := f"file://{pathlib.Path.cwd()}/ids", schema):
        ...     spark.range(3).write.parquet(url)
        >>> petastorm.make_reader(url).num_rows
        3
    """
    ours, url = as_petastorm_schema(schema), urls.normalize(dataset_url)
    storage = ReaderStorage(
        spark_storage_options(spark, url), as_filesystem(filesystem_factory and filesystem_factory())
    )
    if DatasetFolder(url, storage).versions():
        raise ConflictError(
            f"{urls.redact(url)} has a manifest, which wouldn't list what Spark writes. "
            "Use unischema.materialize, or another folder."
        )
    settings = {
        "parquet.summary.metadata.level": "ALL" if use_summary_metadata else "NONE",
        # By default Parquet first checks a row group's size after 100 rows, which is too late for large rows.
        "parquet.page.size.row.check.min": "3",
    }
    if row_group_size_mb is not None:
        if not row_group_size_mb > 0:
            raise UsageError(f"row_group_size_mb must be above 0, not {row_group_size_mb!r}.")
        settings["parquet.block.size"] = str(int(row_group_size_mb * (1 << 20)))
    with _hadoop_settings(spark, settings):
        yield
    _store_schema(storage, url, ours)


def spark_storage_options(spark: Any, url: str) -> dict[str, Any]:
    """The storage options for reaching S3 as Spark does, from the session's current Hadoop settings."""
    if urls.scheme(url) != "s3":
        return {}
    if is_connect(spark):
        return s3_options(ConnectRunner(spark).conf())
    entries = hadoop_configuration(spark)
    changed = {
        name: value
        for name, value in entries.getValByRegex(r"^fs\.s3a\.").items()
        if "core-default.xml" not in (entries.getPropertySources(name) or ())
    }
    return s3_options(changed)


@contextlib.contextmanager
def _hadoop_settings(spark: Any, settings: Mapping[str, str]) -> Iterator[None]:
    from pyspark.errors import PySparkException

    # Spark Connect hides Hadoop's settings, but its writers take the session's too.
    hadoop = spark.conf if is_connect(spark) else hadoop_configuration(spark)
    before = {}
    try:
        for name, value in settings.items():
            # A managed Connect server may forbid any setting. That is an error only for one that the user asked for.
            is_asked_for = name == "parquet.block.size" or value == "ALL"
            with contextlib.suppress(*(() if is_asked_for else (PySparkException,))):
                earlier = hadoop.get(name, None)
                hadoop.set(name, value)
                before[name] = earlier
        yield
    finally:
        for name, value in before.items():
            if value is None:
                hadoop.unset(name)
            else:
                hadoop.set(name, value)


def _store_schema(storage: Storage, url: str, schema: Unischema) -> None:
    files = [file for file in files_in_folder(storage, url) if not file.url.endswith(CARBON_SUFFIX)]
    if not files:
        raise NotFoundError(
            f"No Parquet file was written to {urls.redact(url)}. Inside the block, call .write.parquet() with it."
        )
    table = ParquetFiles(url, storage, files)
    if missing := [name for name in schema.fields if name not in table.schema.fields]:
        raise SchemaError(
            f"The files in {table} have no column {missing[0]!r}. "
            "Make the DataFrame from dict_to_spark_row's rows and schema.as_spark_schema()."
        )
    with storage.open(files[0].url) as first:
        columns = pq.read_schema(first)
    row_groups = {urls.relative(file.url, url): len(file.rows) for file in table.files}
    # Hadoop would check the new file against the checksum of the one that Spark wrote.
    storage.delete(urls.join(url, f".{COMMON_METADATA}.crc"))
    storage.write(urls.join(url, COMMON_METADATA), common_metadata(schema, row_groups, columns))
    for name, reason in inexpressible(schema).items():
        log.warning("Stock Petastorm won't see the field %r: %s.", name, reason)
