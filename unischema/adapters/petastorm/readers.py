"""Petastorm's two readers."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from unischema import read
from unischema import schema as core
from unischema.adapters.petastorm.errors import NoDataAvailableError, NoFieldsError
from unischema.adapters.petastorm.filesystems import as_filesystem
from unischema.adapters.petastorm.ngram import NGram, as_ngram
from unischema.adapters.petastorm.predicates import AsInPetastorm
from unischema.adapters.petastorm.schema import Unischema
from unischema.adapters.petastorm.selectors import as_selector
from unischema.adapters.petastorm.text import NumpyTextLayout
from unischema.adapters.petastorm.transform import fitted, trial_rows
from unischema.dataset.table import Table
from unischema.dataset.version_table import VersionTable
from unischema.formats.arrow_schema import infer_schema
from unischema.options import suggest
from unischema.read.decode.decoder import Decoder
from unischema.read.decode.layout import OutputLayout
from unischema.read.decode.origins import asks_for_origin
from unischema.read.dialect import Dialect
from unischema.read.order.schedule import Schedule
from unischema.read.select.selection import Selection
from unischema.schema import UnischemaField, columns
from unischema.schema.codecs.custom import CustomCodec
from unischema.schema.codecs.lists import ListCodec


def make_reader(
    dataset_url: Any,
    schema_fields: Any = None,
    reader_pool_type: str = "thread",
    workers_count: int = 10,
    pyarrow_serialize: bool = False,
    results_queue_size: int = 50,
    seed: int | None = None,
    shuffle_rows: bool = False,
    shuffle_row_groups: bool = True,
    shuffle_row_drop_partitions: int = 1,
    predicate: Any = None,
    rowgroup_selector: Any = None,
    num_epochs: int | None = 1,
    cur_shard: int | None = None,
    shard_count: int | None = None,
    shard_seed: int | None = None,
    cache_type: str | None = "null",
    cache_location: str | None = None,
    cache_size_limit: int | None = None,
    cache_row_size_estimate: int | None = None,
    cache_extra_settings: Mapping[str, Any] | None = None,
    hdfs_driver: str = "libhdfs3",
    transform_spec: Any = None,
    filters: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    zmq_copy_buffers: bool = True,
    filesystem: Any = None,
    convert_early_to_numpy: bool = False,
    **options: Any,
) -> read.Reader:
    """A reader of decoded rows.

    Args:
        dataset_url: Anything that `unischema.make_reader` opens.
        schema_fields: Fields, or patterns for whole names; or an `NGram`. By default all.
        reader_pool_type: "thread", "process" or "dummy".
        workers_count: The threads or processes that decode.
        pyarrow_serialize: Has no bearing on the rows.
        results_queue_size: The most tasks that are decoded ahead.
        seed: Decides the order.
        shuffle_rows: Whether to mix rows.
        shuffle_row_groups: Whether to mix row groups.
        shuffle_row_drop_partitions: How many times an epoch visits each row group, for a share of its rows.
        predicate: A test of each row's values.
        rowgroup_selector: Picks whole row groups.
        num_epochs: The epochs in one loop, or None for no end.
        cur_shard: This rank's number, from 0.
        shard_count: The number of ranks. Together they read every row once.
        shard_seed: `seed`, if that isn't given.
        cache_type: "null", "memory-cache" or "local-disk".
        cache_location: The folder of a disk cache.
        cache_size_limit: Its size in bytes.
        cache_row_size_estimate: Checked against that limit.
        cache_extra_settings: `cleanup` and `eviction_policy`.
        hdfs_driver: "libhdfs" or "libhdfs3". Both read the same.
        transform_spec: A `TransformSpec`, whose function gets each row as a dict.
        filters: Conditions on stored values, such as `[("digit", "<", 3)]`.
        storage_options: Settings of the store.
        zmq_copy_buffers: Has no bearing on the rows.
        filesystem: An fsspec or pyarrow file system to read through.
        convert_early_to_numpy: Has no bearing on the rows.
        **options: Further keywords of `unischema.make_reader`.

    Raises:
        NoDataAvailableError: There are fewer selected rows than shards.
        UsageError: An argument is invalid, or there is no such dataset or field.

    Example:
        >>> from unischema.adapters.petastorm import make_reader
        >>> with make_reader("digits", shuffle_row_groups=False) as reader:
        ...     row = next(reader)
        >>> int(row.idx), row.image.shape
        (0, (28, 28))
    """
    return _open(locals(), is_batch=False)


def make_batch_reader(
    dataset_url_or_urls: Any,
    schema_fields: Any = None,
    reader_pool_type: str = "thread",
    workers_count: int = 10,
    results_queue_size: int = 50,
    seed: int | None = None,
    shuffle_rows: bool = False,
    shuffle_row_groups: bool = True,
    shuffle_row_drop_partitions: int = 1,
    predicate: Any = None,
    rowgroup_selector: Any = None,
    num_epochs: int | None = 1,
    cur_shard: int | None = None,
    shard_count: int | None = None,
    shard_seed: int | None = None,
    cache_type: str | None = "null",
    cache_location: str | None = None,
    cache_size_limit: int | None = None,
    cache_row_size_estimate: int | None = None,
    cache_extra_settings: Mapping[str, Any] | None = None,
    hdfs_driver: str = "libhdfs3",
    transform_spec: Any = None,
    filters: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    zmq_copy_buffers: bool = True,
    filesystem: Any = None,
    convert_early_to_numpy: bool = False,
    **options: Any,
) -> read.Reader:
    """A reader of column arrays. As in Petastorm, codecs aren't applied, unless you pass `decode=True`.

    The arguments that aren't listed here are those of `make_reader`.

    Args:
        dataset_url_or_urls: A folder, or a list of files.
        predicate: Gets each row group's columns as a pandas frame, and returns a bool for each row. One that
            raises on those, or returns anything else, is called with single rows.
        transform_spec: A `TransformSpec`, whose function gets each batch as a pandas frame.
        **options: Further keywords of `unischema.make_reader`, such as `batch_size`.

    Raises:
        NoDataAvailableError: There are fewer selected rows than shards.
        UsageError: An argument is invalid, or there is no such dataset or field.

    Example:
        >>> from unischema.adapters.petastorm import in_lambda, make_batch_reader
        >>> top = in_lambda(["idx"], lambda idx: idx > idx.max() - 2)
        >>> with make_batch_reader("digits", predicate=top) as reader:
        ...     next(reader).idx.tolist()
        [18, 19]
    """
    return _open(locals(), is_batch=True)


def _open(given: Mapping[str, Any], is_batch: bool) -> read.Reader:
    arguments = dict(given)
    url = arguments.pop("dataset_url_or_urls" if is_batch else "dataset_url")
    options = arguments.pop("options")
    # Petastorm's shards together hold every row once.
    arguments |= {"equalize": "none", "rowgroup_selector": as_selector(given["rowgroup_selector"]), **options}
    arguments["filesystem"] = as_filesystem(given["filesystem"])
    decodes = arguments.pop("decode", False) if is_batch else True
    spec = read.TransformSpec.of(given["transform_spec"])
    wanted = arguments["schema_fields"] = as_ngram(given["schema_fields"]) or _listed(given["schema_fields"])
    # The function is left out for now: `final_transform` adds it, after trying it on the selected rows.
    arguments["transform_spec"] = read.TransformSpec(None, spec.edit_fields) if spec else None
    if given["predicate"] is not None:
        arguments["predicate"] = AsInPetastorm(given["predicate"], by_columns=is_batch)
    sharded = given["shard_count"] is not None or "shard" in options
    return read.make_reader(
        url, is_batch=is_batch, dialect=_Petastorm(wanted, spec, is_batch, decodes, sharded), **arguments
    )


@dataclass(frozen=True)
class _Petastorm(Dialect):
    acts_as_petastorm = True

    wanted: Any
    spec: read.TransformSpec | None
    is_batch: bool
    decodes: bool
    sharded: bool

    def stored_schema(self, table: Table) -> Unischema:
        fields, chosen = _in_order_given(table.schema, self.wanted), _chosen_names(table, self.wanted)
        if self.is_batch:
            fields = [field if self.decodes else _as_stored(field) for field in fields]
            fields = [_narrowed_to_data(table, field) if field.name in chosen else field for field in fields]
        if isinstance(self.wanted, NGram):
            named = {each.name: each for each in (*(self.spec.edit_fields if self.spec else ()), *fields)}
            self.wanted.resolve_regex_field_names(Unischema("", named.values()))
        return Unischema(table.schema.name, fields)

    def check_schedule(self, table: Table, schedule: Schedule) -> None:
        rows, shards = schedule.rows, schedule.sharding.count
        # Every rank raises, or those with rows would wait for the others.
        if self.sharded and rows < shards and not (rows and schedule.sharding.equalize == "pad"):
            raise NoDataAvailableError(
                f"{table} has {rows} selected rows, too few for {shards} shards. Lower shard_count, or select more."
            )
        if not rows:
            warnings.warn(f"No matching data is available for loading: no row of {table} is selected.", stacklevel=5)

    def final_transform(
        self, table: Table, decoder: Decoder, selection: Selection, batch_size: int | None
    ) -> read.TransformSpec | None:
        if self.spec is None:
            return None
        names = decoder.stored_names if decoder.ngram else self.wanted
        rows = read.Dataset(table, replace(decoder.options, schema_fields=names, transform_spec=None))
        return fitted(self.spec, rows, selection.row_numbers(table, trial_rows(self.spec, batch_size)), batch_size)

    def item_layout(self, layout: OutputLayout) -> OutputLayout:
        return NumpyTextLayout(Unischema(layout.schema.name, layout.schema.fields.values()), layout.by_offset)


def _listed(wanted: Any) -> Any:
    if isinstance(wanted, str) or hasattr(wanted, "numpy_dtype"):
        return [wanted]
    return list(wanted) if isinstance(wanted, Iterable) else wanted


def _in_order_given(schema: core.Unischema, wanted: Any) -> list[UnischemaField]:
    """Petastorm yields field objects in the order of `schema_fields`, and programs unpack rows by position."""
    listed = wanted if isinstance(wanted, list | tuple) else ()
    first = [each.name for each in listed if getattr(each, "name", None) in schema.fields]
    return [schema.fields[name] for name in dict.fromkeys([*first, *schema.fields])]


def _chosen_names(table: Table, wanted: Any) -> set[str]:
    if not isinstance(wanted, list):
        return set(table.schema.fields)
    schema = Unischema(table.schema.name, table.schema.fields.values())
    stored = [each for each in wanted if not asks_for_origin(each, schema)]
    chosen = set(schema.create_schema_view(stored).fields)
    unmatched = [each for each in stored if not schema.create_schema_view([each]).fields]
    if not chosen and len(stored) == len(wanted):
        hint = suggest(unmatched[0], schema.fields) if unmatched else "Name at least one."
        raise NoFieldsError(f"No field of {table} matches the schema_fields {unmatched}. {hint}")
    if unmatched:
        warnings.warn(f"No field of {table} matches {unmatched}, in schema_fields.", stacklevel=6)
    return chosen


def _as_stored(field: UnischemaField) -> UnischemaField:
    codec = field.stored_codec
    if codec.is_native:
        return field
    if isinstance(codec, CustomCodec) and codec.column_type != "binary":
        return infer_schema("", {"": pa.schema([field.arrow_field])})[0].fields[field.name]
    return UnischemaField(field.name, bytes, nullable=field.nullable)


def _narrowed_to_data(table: Table, field: UnischemaField) -> UnischemaField:
    """Infer list lengths and nullability from the data, as Spark declares neither and Petastorm's arrays are dense."""
    if isinstance(table, VersionTable) and table.manifest.layout == "native":
        return field
    if isinstance(field.stored_codec, ListCodec) and field.shape == (None,) and table.num_rows:
        first = table.read(int(np.flatnonzero(table.group_rows)[0]), [field.name])[field.name]
        lengths = np.diff(columns.offsets(first))
        if not first.null_count and (lengths == lengths[0]).all():
            return field._replace(shape=(int(lengths[0]),), nullable=False)
    elif field.nullable and all(group[field.name].nulls == 0 for group in table.statistics([field.name])):
        return field._replace(nullable=False)
    return field
