"""What a reader was asked for, as small checked values. Everything below `make_reader` takes these."""

import os
from dataclasses import dataclass
from typing import Any

from unischema.errors import UsageError
from unischema.options import check_choice, check_count, usable_cores

_MAX_DEFAULT_WORKERS = 16


def check_flags(**flags: Any) -> None:
    for name, value in flags.items():
        if not isinstance(value, bool):
            raise UsageError(f"{name} must be True or False, not {value!r}.")


def _set_count(options: object, attribute: str, argument: str, least: int = 1) -> None:
    """Check a count, and store it as a Python int: a NumPy one could overflow, and isn't JSON."""
    check_count(getattr(options, attribute), argument, least)
    object.__setattr__(options, attribute, int(getattr(options, attribute)))


@dataclass(frozen=True)
class EpochOptions:
    count: int | None = 1
    """None for no end."""
    first: int = 0
    seed: int | None = None
    """By default one is drawn. Shards use 0 instead, because all ranks must agree on the order."""

    def __post_init__(self) -> None:
        _set_count(self, "first", "start_epoch", 0)
        if self.count is not None:
            _set_count(self, "count", "num_epochs (None for no end)")
        if self.seed is not None:
            _set_count(self, "seed", "seed", 0)
            if self.seed >= 1 << 64:
                raise UsageError(f"seed must be below 2**64, not {self.seed}.")


@dataclass(frozen=True)
class ShuffleOptions:
    groups: bool = True
    rows: bool = True
    buffer_mb: float = 256
    """Dozens of row groups, so that sorted data mixes well; yet small enough for several ranks on a machine."""
    slices: int = 1
    """How many times each row group is visited, for a share of its rows each time."""
    scattered: bool = False
    """Whether any row may follow any other, and not only the rows of the groups that fit in the buffer."""
    balance: str | None = None
    """A field whose values are to come equally often. Such an order is scattered."""
    buckets: tuple[str, int] | None = None
    """For `bucket_by`: the field whose lengths group the rows, and the batch size."""

    def __post_init__(self) -> None:
        size = self.buffer_mb
        if isinstance(size, bool) or not isinstance(size, int | float) or not 0 < size < 1 << 40:
            raise UsageError(f"shuffle_buffer_mb must be a positive number, not {size!r}.")

    @property
    def is_random(self) -> bool:
        return self.groups or self.rows

    @property
    def buffer_bytes(self) -> int:
        return int(self.buffer_mb * (1 << 20))

    def to_json(self) -> dict[str, Any]:
        """What decides the order. Saved states hold it, so these keys can't change."""
        if self.scattered:
            return {"global": True, "balance": self.balance}
        buckets = {"bucket_by": self.buckets[0], "batch_size": self.buckets[1]} if self.buckets else {}
        return {"groups": self.groups, "rows": self.rows, "buffer_mb": self.buffer_mb, "slices": self.slices} | buckets


@dataclass(frozen=True)
class ShardOptions:
    shard: int = 0
    count: int = 1
    equalize: str = "drop"
    """Both "drop" and "batches" give the ranks equally many steps. One with an extra step would wait forever."""
    follows_rank: bool = False
    """Whether the shard is this process's rank, which the framework may settle only after the reader is opened."""

    def __post_init__(self) -> None:
        _set_count(self, "shard", "cur_shard", 0)
        _set_count(self, "count", "shard_count")
        check_choice(self.equalize, ("drop", "pad", "batches", "none"), "equalize")
        if self.shard >= self.count:
            raise UsageError(f"cur_shard is {self.shard}, but must be below shard_count, {self.count}.")


@dataclass(frozen=True)
class BatchOptions:
    enabled: bool = True
    size: int | None = None
    """By default the mean rows of a row group, which is what older readers' batches held."""
    drop_last: bool = False

    def __post_init__(self) -> None:
        check_flags(is_batch=self.enabled, drop_last=self.drop_last)
        if not self.enabled and (self.size is not None or self.drop_last):
            raise UsageError("batch_size and drop_last apply to batches, but is_batch is False. Drop one or the other.")
        if self.size is not None:
            _set_count(self, "size", "batch_size")


@dataclass(frozen=True)
class SelectOptions:
    """A row is read if it passes all that are given."""

    filters: Any = None
    predicate: Any = None
    group_selector: Any = None
    """An object whose `select_row_groups(table)` returns the numbers of the row groups to read."""


@dataclass(frozen=True)
class CacheOptions:
    kind: str = "null"
    location: str | os.PathLike[str] = ""
    size_limit: int | None = None
    """In bytes. By default a quarter of the memory or half of the free disk, which leaves room for training."""
    cleanup: bool = False
    """Whether stopping deletes the disk entries. By default they stay for the next run."""
    eviction_policy: str = "least-recently-used"
    """Which disk entries of other datasets make room."""


@dataclass(frozen=True)
class DecodeOptions:
    schema_fields: Any = None
    decode: bool = True
    image_size: Any = None
    transform_spec: Any = None
    clip: Any = None
    is_cached: bool = False
    """Whether whole cells are to be fetched even for a short clip, so that a cache can keep them."""

    def __post_init__(self) -> None:
        for name in ("image_size", "clip"):
            if getattr(self, name) is not None and not self.decode:
                raise UsageError(f"{name} applies while decoding, so it can't go with decode=False. Drop one.")


@dataclass(frozen=True)
class PoolOptions:
    kind: str = "thread"
    """Threads suffice by default, because fetching and decoding release the GIL."""
    workers: int | None = None
    """By default the usable cores, up to a limit, as several ranks often share a large machine."""
    queue_size: int = 100
    """The most chunks decoded ahead. Their size in bytes usually sets a lower limit."""

    def __post_init__(self) -> None:
        check_choice(self.kind, ("thread", "process", "dummy"), "reader_pool_type")
        check_count(self.queue_size, "results_queue_size")
        if self.workers is not None:
            check_count(self.workers, "workers_count")

    @property
    def size(self) -> int:
        return 1 if self.kind == "dummy" else self.workers or min(usable_cores(), _MAX_DEFAULT_WORKERS)
