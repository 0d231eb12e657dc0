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
    """A reader whose fields are in alphabetical order. `properties` may be keywords of `unischema.make_reader`.

    "carbon" stands for whatever the folder holds, as `materialize_dataset_carbon` writes Parquet.
    """
    if isinstance(schema_fields, list | tuple):  # pycarbon's patterns match the start of a name
        schema_fields = [f"(?:{each}).*" if isinstance(each, str) else each for each in schema_fields]
    properties["blocklet_selector"] = as_selector(properties.get("blocklet_selector"))

    def opened() -> read.Reader:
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
            _adjust_schema=_alphabetical,
            **properties,
        )

    reader = opened()
    names, spec = list(reader.schema.fields), reader.transform_spec
    if spec is None or names == sorted(names):
        return reader
    # The fields that a transform edits have moved to the end.
    reader.stop()
    properties["transform_spec"] = read.TransformSpec(
        spec.func, spec.edit_fields, selected_fields=sorted(names), per_row=spec.per_row, pandas=spec.pandas
    )
    return opened()


def _alphabetical(table: Table) -> Unischema:
    return Unischema(table.schema.name, [table.schema.fields[name] for name in sorted(table.schema.fields)])


def make_data_loader(
    reader: Stream, batch_size: int = 1, collate_fn: Callable[[list[Any]], Any] = decimal_friendly_collate
) -> petastorm.DataLoader:
    """A PyTorch-style loader of dictionaries of tensors."""
    return petastorm.DataLoader(reader, batch_size, collate_fn)


def materialize_dataset_carbon(
    spark: Any,
    dataset_url: str,
    schema: Any,
    blocklet_size_mb: float | None = None,
    use_summary_metadata: bool = False,
    pyarrow_filesystem: Any = None,
) -> AbstractContextManager[None]:
    """Wrap a Spark write of Parquet to `dataset_url`, and then store the schema beside the files."""
    return petastorm.materialize_dataset(
        spark, dataset_url, schema, blocklet_size_mb, use_summary_metadata, lambda: pyarrow_filesystem
    )
