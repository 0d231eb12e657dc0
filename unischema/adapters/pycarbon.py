"""pycarbon's calls, with its signatures and defaults. They read CarbonData and Parquet, and write Parquet."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from unischema import read
from unischema.adapters import petastorm
from unischema.adapters.petastorm import TransformSpec, decimal_friendly_collate, dict_to_spark_row
from unischema.adapters.petastorm.selectors import as_selector
from unischema.dataset.table import Table
from unischema.read.decode.decoder import Decoder
from unischema.read.decode.origins import ORIGIN_FIELDS
from unischema.read.dialect import Dialect
from unischema.read.stream import Stream
from unischema.schema import Unischema

__all__ = [
    "TransformSpec",
    "dict_to_spark_row",
    "make_data_loader",
    "make_dataset",
    "make_reader",
    "make_tensor",
    "materialize_dataset_carbon",
]

make_dataset = petastorm.make_petastorm_dataset
make_tensor = petastorm.tf_tensors


def make_reader(
    dataset_url: Any = None,
    workers_count: int = 10,
    results_queue_size: int = 100,
    num_epochs: int | None = 1,
    obs_client: Any = None,
    shuffle: bool = True,
    schema_fields: Any = None,
    is_batch: bool = True,
    reader_pool_type: str = "thread",
    data_format: str | None = "carbon",
    cache_properties: Mapping[str, Any] | None = None,
    **properties: Any,
) -> read.Reader:
    """A reader whose fields are in alphabetical order.

    Args:
        dataset_url: A CarbonData or Parquet folder, or a `.manifest`.
        workers_count: The threads or processes that decode.
        results_queue_size: The most tasks that are decoded ahead.
        num_epochs: The epochs in one loop, or None for no end.
        obs_client: A Huawei `ObsClient`, for its keys, endpoint and proxy.
        shuffle: Whether to mix the rows.
        schema_fields: Fields, or patterns for the start of a name. By default all.
        is_batch: False yields single rows.
        reader_pool_type: "thread", "process" or "dummy".
        data_format: "carbon" stands for whatever the folder holds, as `materialize_dataset_carbon` writes Parquet.
        cache_properties: `cache_type`, `cache_location` and `cache_size_limit`.
        **properties: pycarbon's other keywords, and those of `unischema.make_reader`.

    Raises:
        UsageError: An argument is invalid, or there is no such dataset or field.

    Example:
        >>> from unischema.adapters.pycarbon import make_reader
        >>> with make_reader("digits") as reader:
        ...     next(reader)._fields
        ('digit', 'idx', 'image')
    """
    if isinstance(schema_fields, list | tuple):  # pycarbon's patterns match the start of a name
        schema_fields = [
            f"(?:{each}).*" if isinstance(each, str) and each not in ORIGIN_FIELDS else each for each in schema_fields
        ]
    properties["blocklet_selector"] = as_selector(properties.get("blocklet_selector"))
    return read.make_reader(
        dataset_url,
        workers_count,
        results_queue_size,
        num_epochs,
        obs_client,
        shuffle,
        schema_fields,
        is_batch,
        reader_pool_type,
        None if data_format == "carbon" else data_format,
        cache_properties,
        dialect=_Alphabetical(),
        **properties,
    )


class _Alphabetical(Dialect):
    acts_as_petastorm = True

    def stored_schema(self, table: Table) -> Unischema:
        return Unischema(table.schema.name, [table.schema.fields[name] for name in sorted(table.schema.fields)])

    def final_transform(self, table: Table, decoder: Decoder, *_: object, **__: object) -> read.TransformSpec | None:
        """Sort the fields again after a transform, which moves the fields that it edits to the end."""
        spec, names = decoder.options.transform_spec, sorted(decoder.layout.schema.fields)
        if spec is None or names == list(decoder.layout.schema.fields):
            return None
        return read.TransformSpec(spec.func, spec.edit_fields, None, names, per_row=spec.per_row, pandas=spec.pandas)


def make_data_loader(
    reader: Stream,
    batch_size: int = 1,
    collate_fn: Callable[[list[Any]], Any] = decimal_friendly_collate,
    *,
    null_fill: Any = None,
) -> petastorm.DataLoader:
    """A PyTorch-style loader of dictionaries of tensors.

    Args:
        reader: A reader of rows or of batches.
        batch_size: The rows in a batch. The last may have fewer.
        collate_fn: Makes a batch from a list of rows, which are dicts.
        null_fill: What stands for a null, as in `unischema.make_data_loader`.

    Raises:
        UsageError: An argument is invalid.

    Example:
        >>> from unischema.adapters.pycarbon import make_data_loader, make_reader
        >>> with make_data_loader(make_reader("digits"), 16) as loader:
        ...     [len(batch["image"]) for batch in loader]
        [16, 4]
    """
    return petastorm.DataLoader(reader, batch_size, collate_fn, null_fill=null_fill)


def materialize_dataset_carbon(
    spark: Any,
    dataset_url: str,
    schema: Any,
    blocklet_size_mb: float | None = None,
    use_summary_metadata: bool = False,
    pyarrow_filesystem: Any = None,
) -> AbstractContextManager[None]:
    """Wrap a Spark write of Parquet to `dataset_url`, and then store the schema beside the files.

    Args:
        spark: The session that writes.
        dataset_url: The folder that the block writes to.
        schema: The schema.
        blocklet_size_mb: The size of a row group. By default Spark's.
        use_summary_metadata: Whether Spark writes `_metadata` too.
        pyarrow_filesystem: A file system to store the schema through.

    Raises:
        ConflictError: The folder has a manifest.
        NotFoundError: The block wrote no Parquet file there.

    Example:
        >>> import pathlib
        >>> from pyspark.sql import SparkSession
        >>> from unischema import Unischema, UnischemaField
        >>> from unischema.adapters.pycarbon import make_reader, materialize_dataset_carbon
        >>> spark, url = SparkSession.builder.getOrCreate(), f"file://{pathlib.Path.cwd()}/ids"
        >>> with materialize_dataset_carbon(spark, url, Unischema("S", [UnischemaField("id", "int64")])):
        ...     spark.range(3).write.parquet(url)
        >>> make_reader(url).num_rows
        3
    """
    return petastorm.materialize_dataset(
        spark, dataset_url, schema, blocklet_size_mb, use_summary_metadata, lambda: pyarrow_filesystem
    )
