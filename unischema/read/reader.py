"""The `Reader` that `make_reader` returns."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from unischema.read import state as states
from unischema.read.decode.ngram import NGram
from unischema.read.decode.transform import TransformSpec
from unischema.read.dialect import Dialect
from unischema.read.nulls import fields_with_nulls
from unischema.read.options import EpochOptions, ShardOptions
from unischema.read.order.schedule import Position, Schedule
from unischema.read.passes import Chunking, ChunkSource, Timeline
from unischema.read.plan import ReadPlan
from unischema.read.purges import PurgeWatch
from unischema.read.ranks import current_rank
from unischema.read.run.pipeline import Pipeline
from unischema.read.stream import Stream

_ENDLESS_PASS_EPOCHS = 1_000_000
"""The passes of an endless reader start this many epochs apart. How far the last pass got would depend on each
rank's prefetching, and all ranks must start the next pass at the same epoch."""


class Reader(Stream):
    """An iterator of named tuples, and a context manager. Make one with `make_reader`.

    `len(reader)` is this shard's items in one epoch. A reader can be pickled, forked and shared by threads.

    Raises:
        DataError: While it is read: a row is damaged. The next call tries the same rows again.
        WorkerError: While it is read: the transform raised, or a worker died.
        UsageError: It is read after `stop`. That one is a RuntimeError too.

    Example:
        >>> from unischema import make_reader
        >>> with make_reader("digits", batch_size=8, seed=5) as reader:
        ...     len(reader), reader.num_rows, reader.seed, next(reader).image.shape
        (3, 20, 5, (8, 28, 28))
    """

    def __init__(self, plan: ReadPlan, epochs: EpochOptions, dialect: Dialect, *, sharded: bool) -> None:
        repeatable = Position(epochs.seed or 0, epochs.first, epochs.first)
        start = replace(repeatable, seed=secrets.randbits(32)) if epochs.seed is None and not sharded else repeatable
        self._timeline = _ReaderTimeline(plan, epochs)
        super().__init__(self._timeline, dialect.item_layout(plan.decoder.layout), plan.batch_size, start, repeatable)
        self._sharded, self.acts_as_petastorm = sharded, dialect.acts_as_petastorm
        self._nulls: dict[tuple[str, ...], set[str]] = {}
        self.drop_last = plan.schedule.drop_last

    @property
    def _plan(self) -> ReadPlan:
        return self._timeline.plan

    @property
    def schedule(self) -> Schedule:
        self.follow_rank()
        return self._plan.schedule

    @property
    def cur_shard(self) -> int | None:
        """The number of the shard that is read, or None if the reader isn't sharded."""
        return self.schedule.sharding.shard if self._sharded else None

    @property
    def shard_count(self) -> int | None:
        """The number of shards, or None if the reader isn't sharded."""
        return self.schedule.sharding.count if self._sharded else None

    def _current_sharding(self) -> ShardOptions:
        sharding = self._plan.schedule.sharding
        rank = current_rank() if sharding.follows_rank else None
        return replace(sharding, shard=rank.number, count=rank.world_size) if rank else sharding

    def shard_is_outdated(self) -> bool:
        return self._current_sharding() != self._plan.schedule.sharding

    def update_shard(self) -> None:
        schedule = replace(self._plan.schedule, sharding=self._current_sharding())
        schedule.check_has_items(self._plan.table)
        self._timeline.plan = replace(self._plan, schedule=schedule)

    def fields_with_nulls(self, names: Iterable[str]) -> set[str]:
        spec, names = self.transform_spec, tuple(names)
        if self.ngram or (spec and spec.func):  # these decide which nulls reach the items
            return set()
        if names not in self._nulls:
            self._nulls[names] = fields_with_nulls(self._plan.table, self._plan.selection, names)
        return self._nulls[names]

    def __len__(self) -> int:
        """This shard's items in one whole epoch."""
        return self.schedule.items_per_epoch

    def __repr__(self) -> str:
        version = "" if self.version is None else f" version {self.version}"
        return f"<Reader of {self._plan.table}{version}: {self.num_rows:,} rows an epoch>"

    @property
    def num_rows(self) -> int:
        """The rows in this shard's items of one whole epoch."""
        return self.schedule.rows_per_epoch

    @property
    def ngram(self) -> NGram | None:
        """The `NGram` that was given as `schema_fields`, if one was."""
        return self._plan.decoder.ngram

    @property
    def transform_spec(self) -> TransformSpec | None:
        """The transform that the workers run, if there is one."""
        return TransformSpec.of(self._plan.decoder.options.transform_spec)

    @property
    def version(self) -> int | None:
        """The version that is read, or None for files without a manifest."""
        return self._plan.table.version

    @property
    def classes(self) -> dict[str, dict[int, str]]:
        """For each field with a class map, the name of each id."""
        return {name: dict(classes) for name, classes in self._plan.table.classes.items()}

    @property
    def diagnostics(self) -> dict[str, Any]:
        """Totals since the reader was made, such as `rows`, `bytes_read` and `wait_seconds`."""
        found = self._plan.diagnostics.snapshot()
        return found | {
            name: found[name] - count for name, count in _counts(self._plan, list(self.cursor.items)).items()
        }

    def stop(self) -> None:
        super().stop()
        if self._plan.cache is not None:
            self._plan.cache.close()


class _ReaderTimeline(Timeline[Position]):
    def __init__(self, plan: ReadPlan, epochs: EpochOptions) -> None:
        self.plan, self._epochs, self.num_epochs = plan, epochs, epochs.count
        self._purges = PurgeWatch(plan.table)

    @property
    def _schedule(self) -> Schedule:
        return self.plan.schedule

    def position_after(self, position: Position, items: int) -> Position:
        return self._schedule.advance(position, items)

    def position_within_item(self, position: Position, rows: int) -> Position:
        if self._schedule.drop_last:  # resuming mid-batch would shift the batches, and drop other rows
            return super().position_within_item(position, rows)
        return replace(position, taken=position.taken + rows)

    def pass_length(self, position: Position) -> int | None:
        return self._epochs.count and self._epochs.count * self._schedule.items_per_epoch

    def pass_number(self, position: Position) -> int:
        end = self._schedule.end_epoch(position)
        last_epoch = position.epoch if end is None else end - 1
        return (last_epoch - self._epochs.first) // (self._epochs.count or _ENDLESS_PASS_EPOCHS)

    def next_pass(self, position: Position) -> Position:
        epoch = self._schedule.end_epoch(position)
        if epoch is None:
            epoch = self._epochs.first + (self.pass_number(position) + 1) * _ENDLESS_PASS_EPOCHS
        return Position(position.seed, epoch, epoch)

    def items_in_pass(self, position: Position) -> int | None:
        return self._schedule.items_in_pass(position)

    def end_of_pass(self, position: Position) -> Position:
        end = self._schedule.end_epoch(position)
        if end is None:
            epoch = position.epoch + position.mid_epoch
            return Position(position.seed, epoch, epoch)
        return position.at_epoch(end)

    def resume_point(self, position: Position) -> Position:
        if (epochs := self._schedule.num_epochs) is None:
            return position
        return replace(position, first_epoch=position.epoch - (position.epoch - position.first_epoch) % epochs)

    def open_source(self, position: Position, chunking: Chunking) -> ChunkSource:
        if self._schedule.sharding.follows_rank:
            self.plan.check_scattered_cost()
        return Pipeline(self.plan, position, chunking, self._purges)

    def state_of(self, position: Position) -> dict[str, Any]:
        return states.state_of(self.plan, position)

    def position_of(self, state: Mapping[str, Any]) -> Position:
        return states.position_of(state, self.plan, self._epochs.seed)

    def discard(self, items: Sequence[Any]) -> None:
        self.plan.diagnostics.add(**{name: -count for name, count in _counts(self.plan, items).items()})


def _counts(plan: ReadPlan, items: Sequence[Any]) -> dict[str, int]:
    """Diagnostics count a chunk whole, so these must be subtracted for items that the consumer hasn't taken."""
    if plan.batch_size is None:
        return {"rows": len(items), "items": len(items)}
    return {"rows": sum(len(plan.decoder.layout.values(item)[0]) for item in items), "items": len(items)}
