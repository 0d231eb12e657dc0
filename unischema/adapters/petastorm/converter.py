"""From a Spark DataFrame to TensorFlow or PyTorch, by way of a temporary Parquet copy."""

from __future__ import annotations

import atexit
import contextlib
import logging
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from unischema.adapters.petastorm.frameworks import DataLoader, make_petastorm_dataset
from unischema.adapters.petastorm.readers import make_batch_reader
from unischema.adapters.petastorm.writing import spark_storage_options
from unischema.errors import UnischemaError, UsageError
from unischema.formats.opening import open_table
from unischema.options import check_choice, require
from unischema.read import Reader
from unischema.sources.spark import quoted_column
from unischema.storage import Storage, urls

log = logging.getLogger(__name__)

_lock = threading.RLock()
# By folder: the DataFrame that was copied there, the settings, and the converter.
_copies: dict[str, tuple[Any, tuple[Any, ...], SparkDatasetConverter]] = {}


class SparkDatasetConverter:
    """Made by `make_spark_converter`. It can be pickled, to train on other machines."""

    PARENT_CACHE_DIR_URL_CONF = "petastorm.spark.converter.parentCacheDirUrl"

    def __init__(self, cache_dir_url: str, storage_options: Mapping[str, Any], is_copy: bool) -> None:
        self.cache_dir_url = cache_dir_url
        self._storage = Storage(storage_options)
        self._is_copy = is_copy
        table = open_table(cache_dir_url, self._storage)
        self.file_urls = [file.url for file in table.files]
        self.dataset_size = table.num_rows

    def __len__(self) -> int:
        return self.dataset_size

    @contextlib.contextmanager
    def make_tf_dataset(
        self,
        batch_size: int | None = None,
        prefetch: int | None = None,
        num_epochs: int | None = None,
        workers_count: int | None = None,
        shuffling_queue_capacity: int | None = None,
        *,
        null_fill: Any = None,
        **petastorm_reader_kwargs: Any,
    ) -> Iterator[Any]:
        """A `tf.data.Dataset` of batches, of 32 rows unless you say otherwise. By default it never ends.

        Args:
            batch_size: The rows in a batch.
            prefetch: The batches to hold ready. By default TensorFlow decides.
            num_epochs: The epochs in one loop, or None for no end.
            workers_count: The threads that decode.
            shuffling_queue_capacity: The rows that wait to be mixed.
            null_fill: What stands for a null: a dict by field, or one value for every field that can hold it.
            **petastorm_reader_kwargs: Further keywords of `make_batch_reader`.
        """
        tf = require("tensorflow", "tf", "make_tf_dataset")
        with self._reader(num_epochs, workers_count, petastorm_reader_kwargs) as reader:
            rows = make_petastorm_dataset(reader, null_fill=null_fill).unbatch()
            if shuffling_queue_capacity:
                rows = rows.shuffle(shuffling_queue_capacity, seed=reader.seed % 2**31)
            yield rows.batch(batch_size or 32).prefetch(tf.data.AUTOTUNE if prefetch is None else prefetch)

    @contextlib.contextmanager
    def make_torch_dataloader(
        self,
        batch_size: int = 32,
        num_epochs: int | None = None,
        workers_count: int | None = None,
        shuffling_queue_capacity: int = 0,
        data_loader_fn: Callable[..., Any] | None = None,
        *,
        null_fill: Any = None,
        **petastorm_reader_kwargs: Any,
    ) -> Iterator[Any]:
        """A loader of dictionaries of tensors. By default it never ends.

        Args:
            batch_size: The rows in a batch.
            num_epochs: The epochs in one loop, or None for no end.
            workers_count: The threads that decode.
            shuffling_queue_capacity: The rows that wait to be mixed.
            data_loader_fn: Called in place of `DataLoader`.
            null_fill: What stands for a null: a dict by field, or one value for every field that can hold it.
            **petastorm_reader_kwargs: Further keywords of `make_batch_reader`.
        """
        with self._reader(num_epochs, workers_count, petastorm_reader_kwargs) as reader:
            # A custom `data_loader_fn` may lack this keyword.
            fill = {} if null_fill is None else {"null_fill": null_fill}
            yield (data_loader_fn or DataLoader)(
                reader=reader, batch_size=batch_size, shuffling_queue_capacity=shuffling_queue_capacity, **fill
            )

    def _reader(self, num_epochs: int | None, workers_count: int | None, options: Mapping[str, Any]) -> Reader:
        options = {"storage_options": self._storage.options, **options}
        return make_batch_reader(self.cache_dir_url, num_epochs=num_epochs, workers_count=workers_count or 4, **options)

    def delete(self) -> None:
        """Delete the copy. A folder that was given by its URL is left alone."""
        if self._is_copy:
            with _lock:
                _copies.pop(self.cache_dir_url, None)
                _delete_folder(self._storage, urls.normalize(self.cache_dir_url))


def make_spark_converter(
    df: Any,
    parquet_row_group_size_bytes: int = 32 << 20,
    compression_codec: str | None = None,
    dtype: str | None = "float32",
) -> SparkDatasetConverter:
    """Copy a DataFrame to Parquet until this process ends. Equal query plans share a copy, and a URL isn't copied.

    ML vectors become arrays, and floats become `dtype`; None keeps each column's own.

    Args:
        df: A DataFrame, or the URL of a Parquet folder.
        parquet_row_group_size_bytes: The size of the copy's row groups.
        compression_codec: Its compression. By default none.
        dtype: "float32", "float64" or None.

    Raises:
        UsageError: Spark's conf lacks `petastorm.spark.converter.parentCacheDirUrl`, the folder for copies.

    Example:
        >>> import pathlib
        >>> from pyspark.sql import SparkSession
        >>> from unischema.adapters.petastorm import SparkDatasetConverter, make_spark_converter
        >>> spark = SparkSession.builder.getOrCreate()
        >>> spark.conf.set(SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF, f"file://{pathlib.Path.cwd()}/copies")
        >>> converter = make_spark_converter(spark.range(5))
        >>> len(converter)
        5
        >>> converter.delete()
        >>> spark.conf.unset(SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF)
    """
    if dtype is not None:
        check_choice(dtype, ("float32", "float64"), "dtype")
    if isinstance(df, str):
        active = require("pyspark.sql", "spark", "make_spark_converter").SparkSession.getActiveSession()
        return SparkDatasetConverter(df, spark_storage_options(active, urls.normalize(df)) if active else {}, False)
    setting = SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF
    if not (parent := df.sparkSession.conf.get(setting, None)):
        raise UsageError(f"make_spark_converter needs a folder for its copy. Set {setting} in Spark's conf.")
    if urls.scheme(parent) == "file":
        parent = f"file://{urls.normalize(parent)}"  # or Spark would take it for a path on its default store
    compression = (compression_codec or "uncompressed").lower()
    settings = (df.sparkSession, parent, parquet_row_group_size_bytes, compression, dtype)
    with _lock:
        for copied, its_settings, converter in _copies.values():
            if its_settings == settings and df.sameSemantics(copied):
                return converter
        url = urls.join(parent, uuid.uuid4().hex)
        options = spark_storage_options(df.sparkSession, urls.normalize(url))
        atexit.register(_delete_at_exit, Storage(options), urls.normalize(url))
        writer = _with_plain_floats(df, dtype).write.option("parquet.block.size", parquet_row_group_size_bytes)
        writer.parquet(url, compression=compression)
        _copies[url] = df, settings, SparkDatasetConverter(url, options, True)
        return _copies[url][2]


def _with_plain_floats(df: Any, dtype: str | None) -> Any:
    target = {"float32": "float", "float64": "double", None: None}[dtype]
    converted = []
    for field in df.schema:
        column, kind = df[quoted_column(field.name)], field.dataType.simpleString()
        if type(field.dataType).__name__ == "VectorUDT":
            vectors = require("pyspark.ml.functions", "spark", "A column of vectors")
            column = vectors.vector_to_array(column, dtype or "float64")
        elif target and kind in ("float", "double"):
            column = column.cast(target)
        elif target and kind in ("array<float>", "array<double>"):
            column = column.cast(f"array<{target}>")
        converted.append(column.alias(field.name))
    return df.select(converted)


def _delete_folder(storage: Storage, url: str) -> None:
    for entry in storage.children(url):
        if entry.is_dir:
            _delete_folder(storage, entry.url)
        else:
            storage.delete(entry.url)
    if storage.exists(url):
        storage.remove_empty_folder(url)


def _delete_at_exit(storage: Storage, url: str) -> None:
    try:
        _delete_folder(storage, url)
    except UnischemaError as error:
        log.warning("The converter's copy is left behind: %s", error)
