"""`make_reader`: arguments become options, options and the opened table a plan, and the plan a `Reader`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from unischema.dataset.table import Table
from unischema.errors import NotFoundError, UsageError
from unischema.formats.opening import open_table
from unischema.read import state as states
from unischema.read.decode.decoder import Decoder
from unischema.read.dialect import Dialect
from unischema.read.fetch.cache import fetch_threads, open_cache
from unischema.read.fetch.storage import ReaderStorage
from unischema.read.legacy import LegacyKeywords
from unischema.read.options import (
    BatchOptions,
    DecodeOptions,
    EpochOptions,
    PoolOptions,
    SelectOptions,
    ShardOptions,
    check_flags,
)
from unischema.read.order.buckets import Buckets
from unischema.read.order.schedule import Schedule
from unischema.read.plan import ReadPlan
from unischema.read.ranks import current_rank
from unischema.read.reader import Reader
from unischema.read.select.classes import class_members
from unischema.read.select.lengths import RowLengths
from unischema.read.select.selection import Selection
from unischema.storage import Storage
from unischema.storage.urls import UrlLike


def make_reader(
    dataset_url: UrlLike | Sequence[UrlLike] | None = None,
    workers_count: int | None = None,
    results_queue_size: int = 100,
    num_epochs: int | None = 1,
    obs_client: Any = None,
    shuffle: bool | Literal["global"] = True,
    schema_fields: Any = None,
    is_batch: bool = True,
    reader_pool_type: str = "thread",
    data_format: str | None = None,
    cache_properties: Mapping[str, Any] | None = None,
    *,
    batch_size: int | None = None,
    drop_last: bool = False,
    seed: int | None = None,
    shard: Literal["auto"] | None = None,
    cur_shard: int | None = None,
    shard_count: int | None = None,
    equalize: str | None = None,
    version: int | str | None = None,
    filters: Any = None,
    predicate: Any = None,
    transform_spec: Any = None,
    decode: bool = True,
    image_size: Any = None,
    clip: Any = None,
    bucket_by: str | None = None,
    start_epoch: int = 0,
    state: Mapping[str, Any] | None = None,
    shuffle_buffer_mb: float = 256,
    balance: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    usage: str | None = None,
    schema: Any = None,
    dialect: Dialect | None = None,
    **properties: Any,
) -> Reader:
    """Open a dataset as an iterator of named tuples: batches of column arrays, or rows if not `is_batch`.

    The order depends only on the version, seed, epoch, shard and shuffle settings.

    Args:
        dataset_url: A dataset, a Petastorm, CarbonData or Parquet folder, a `.manifest`, or a list of files.
        workers_count: The threads or processes that decode. By default the cores, at most 16.
        results_queue_size: The most tasks that are decoded ahead.
        num_epochs: The epochs in one loop over the reader, or None for no end.
        obs_client: A Huawei `ObsClient`, for its keys, endpoint and proxy.
        shuffle: False gives the stored order, and "global" a permutation of all rows.
        schema_fields: Fields, names, or regular expressions for whole names; or an `NGram`. By default all.
            "__row__" adds `row_number`, a row's place in the version, and "__source__" adds `source_url`.
        is_batch: False yields single rows.
        reader_pool_type: "thread", "process", or "dummy" to do all the work in the caller.
        data_format: "parquet" or "carbon". By default it is detected.
        cache_properties: `cache_type` ("memory-cache" or "local-disk"), `cache_location` and `cache_size_limit`.
        batch_size: By default the mean rows of a row group. An epoch's last batch may be short.
        drop_last: Leave that short batch out.
        seed: Decides the order and the random crops. By default one is drawn; with shards it is 0.
        shard: "auto" gives each process of a distributed run its own rows, by the rank that the framework reports.
        cur_shard: The number of the shard to read, from 0, if you choose the shards yourself.
        shard_count: The number of shards.
        equalize: What to do when the rows don't divide evenly among the shards. "drop" leaves out the odd rows, and
            is the default when shuffling. "batches", the default otherwise, reads every row once, in the same number
            of batches on every shard. "pad" repeats a row in the shorter shards, and "none" leaves them shorter.
        version: A version's number or tag. By default the latest.
        filters: Conditions on stored values, such as `[("digit", "<", 3)]`. They skip whole row groups.
        predicate: A test of each row's decoded values, from `unischema.predicates`.
        transform_spec: A `TransformSpec`, which the workers run after decoding.
        decode: False gives images and arrays as the bytes stored.
        image_size: `(height, width)`, a `Resize` or a `RandomResizedCrop`, applied while decoding to images and video.
            Or a dict of those by field. A list of them gives several views, such as `image_0` and `image_1`.
        clip: A `Clip`, or a dict of those by field: the piece of each sound or video to decode.
        bucket_by: A field of sound, video, lists or text. Rows of similar length then share a batch.
        start_epoch: The number of the first epoch, which decides its order.
        state: What `state_dict` returned. The reader opens that version, and goes on from there.
        shuffle_buffer_mb: The memory for rows that wait to be mixed.
        balance: A field whose classes are to come equally often.
        storage_options: Settings of the store, such as its endpoint and keys.
        usage: For a `.manifest`: read only its lines with this `usage`.
        schema: A `Unischema` that decodes files which have no manifest.
        dialect: For adapters: makes the reader behave like another library's, as `unischema.adapters.petastorm` does.
        **properties: The other keywords of pycarbon and Petastorm, such as `shuffle_row_groups`.

    Raises:
        UsageError: An argument is invalid, or the state is of another dataset or order.
        NotFoundError: There is no such dataset or version.
        SchemaError: A field isn't in the dataset.
        DataError: The files are damaged. Reading may raise it too.
        StorageError: The store kept failing.

    Example:
        >>> from unischema import make_reader
        >>> with make_reader("digits", batch_size=8, seed=0) as reader:
        ...     [batch.image.shape for batch in reader]
        [(8, 28, 28), (8, 28, 28), (4, 28, 28)]
        >>> with make_reader("digits", is_batch=False, shuffle=False, filters=[("idx", "<", 3)]) as reader:
        ...     [int(row.idx) for row in reader]
        [0, 1, 2]
    """
    if dataset_url is None:
        raise UsageError("make_reader needs dataset_url: the path or URL of a dataset.")
    legacy = LegacyKeywords(properties, make_reader.__annotations__.keys() - {"properties", "return"})
    check_flags(decode=decode)
    batching = BatchOptions(is_batch, batch_size, drop_last)
    epochs = EpochOptions(num_epochs, start_epoch, legacy.seed(seed))
    pool = PoolOptions(reader_pool_type, workers_count, results_queue_size)
    shuffling = legacy.shuffle(shuffle, shuffle_buffer_mb, balance)
    if equalize is None:
        equalize = "drop" if shuffling.is_random or drop_last else "batches"
    elif equalize == "batches" and drop_last:
        raise UsageError('equalize="batches" reads every row, but drop_last leaves some out. Remove one of the two.')
    sharding = _sharding(shard, cur_shard, shard_count, equalize)
    caching = legacy.cache(cache_properties)
    decoding = DecodeOptions(schema_fields, decode, image_size, transform_spec, clip, caching.kind != "null")
    if bucket_by is not None:
        if batching.size is None or shuffling.scattered or not (shuffling.rows and shuffling.groups):
            raise UsageError("bucket_by needs a batch_size and the default shuffle=True, without balance. Set those.")
        shuffling = replace(shuffling, buckets=(bucket_by, batching.size))
    selecting = SelectOptions(filters, predicate, legacy.group_selector)
    storage = ReaderStorage(legacy.storage_options(storage_options, obs_client), legacy.filesystem)

    saved = None if state is None else states.checked(state)
    table = _open(dataset_url, storage, version, saved, data_format, usage, schema)
    dialect = dialect or Dialect()
    table.schema = dialect.stored_schema(table)
    decoder = Decoder(table, decoding)
    if schema_fields is None:
        warn_of_unreadable(table)
    threads = fetch_threads(table, pool, shuffling.buffer_bytes)
    selection = Selection(table, selecting, decoder.ngram, threads)
    decoder.origins.check_recorded(table, selection.counts.nonzero()[0])
    classes = None if balance is None else class_members(table, selection, balance, threads)
    batch_size = (batching.size or _mean_group_rows(table)) if batching.enabled else None
    schedule = Schedule(int(selection.counts.sum()), sharding, batch_size or 1, batching.drop_last, epochs.count)
    dialect.check_schedule(table, schedule)
    if spec := dialect.final_transform(table, decoder, selection, batch_size):
        decoder = Decoder(table, replace(decoder.options, transform_spec=spec))
    cache = open_cache(caching, table, decoder.columns)
    buckets = shuffling.buckets and Buckets(shuffling.buckets[1], RowLengths(table, selection, shuffling.buckets[0]))
    plan = ReadPlan(
        table, selection, shuffling, schedule, batch_size, decoder, pool, cache, storage.diagnostics, classes, buckets
    )
    schedule.check_has_items(table)
    if not sharding.follows_rank or current_rank():  # otherwise the first loop checks, when the shard is known
        plan.check_scattered_cost()
    reader = Reader(plan, epochs, dialect, sharded=shard is not None or shard_count is not None)
    if saved is not None:
        reader.load_state_dict(saved)
    return reader


def warn_of_unreadable(table: Table) -> None:
    if table.unreadable:
        listed = ", ".join(f"{name} ({kind})" for name, kind in table.unreadable.items())
        warnings.warn(
            f"{table}: these columns can't be read, and are left out: {listed}. "
            "Name the others in schema_fields to silence this.",
            stacklevel=3,
        )


def _open(
    url: Any,
    storage: Storage,
    version: int | str | None,
    saved: Mapping[str, Any] | None,
    data_format: str | None,
    usage: str | None,
    schema: Any,
) -> Table:
    """Open the table. Given a state but no `version`, open the version that the state was saved on."""
    table = open_table(url, storage, version, data_format, usage, schema)
    if saved is None:
        return table
    states.check_dataset(saved, table)
    if version is not None or saved["version"] == table.version:
        return table
    try:
        return open_table(table.url, storage, saved["version"], data_format, usage)
    except NotFoundError as error:
        raise NotFoundError(f"The state's version can't be opened. {error}") from None


def _sharding(shard: str | None, cur_shard: int | None, shard_count: int | None, equalize: str) -> ShardOptions:
    if shard is not None:
        if shard != "auto" or cur_shard is not None or shard_count is not None:
            raise UsageError('Pass either shard="auto", or cur_shard and shard_count to choose the shard yourself.')
        index, world_size = current_rank() or (0, 1)
        return ShardOptions(index, world_size, equalize, follows_rank=True)
    if cur_shard is None and shard_count is None:
        return ShardOptions(equalize=equalize)
    if cur_shard is None or shard_count is None:
        raise UsageError("cur_shard and shard_count go together. Give both, or neither.")
    return ShardOptions(cur_shard, shard_count, equalize)


def _mean_group_rows(table: Table) -> int:
    return max(round(table.num_rows / max(int((table.group_rows > 0).sum()), 1)), 1)
