"""`WeightedSamplingReader`: items drawn at random from several readers."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from unischema.errors import UsageError, short_repr
from unischema.options import check_count
from unischema.read.decode import batches
from unischema.read.order import randomness
from unischema.read.order.epoch import ORDER_VERSION
from unischema.read.passes import Chunk, Chunking, ChunkSource, StreamPosition, Timeline
from unischema.read.ranks import Rank
from unischema.read.state import is_count
from unischema.read.stream import Stream
from unischema.schema.ragged import Batch

_DRAWS_PER_BLOCK = 4096
_CHUNK_BYTES = 2 << 20


@dataclass(frozen=True)
class MixPosition:
    seed: int
    epoch: int
    """The number of the pass."""
    drawn: int
    readers: tuple[StreamPosition, ...]
    finished: bool = False

    @property
    def at_pass_start(self) -> bool:
        return not self.drawn and not self.finished


class WeightedSamplingReader(Stream):
    """Each item comes from one of the readers, by their weights. A pass ends when the chosen one is empty.

    It has a reader's `len`, `reset`, `state_dict` and `stop`, and works with the adapters.

    Args:
        readers: Two or more readers that yield the same fields. They now belong to the mix.
        probabilities: A weight for each. They needn't add up to 1.
        seed: Decides the draws. By default the readers' seeds do.

    Raises:
        UsageError: The weights are invalid, or the readers differ in their fields, batching or class names.

    Example:
        >>> from unischema import WeightedSamplingReader, make_reader
        >>> low, high = (make_reader("digits", is_batch=False, filters=[("idx", sign, 10)]) for sign in ("<", ">="))
        >>> with WeightedSamplingReader([low, high], [0.7, 0.3], seed=0) as mix:
        ...     {bool(row.idx < 10) for row in mix} == {True, False}
        True
    """

    def __init__(self, readers: Sequence[Stream], probabilities: Sequence[float], seed: int | None = None) -> None:
        self.readers = list(readers)
        weights = list(probabilities)
        _check(self.readers, weights)
        if seed is not None:
            check_count(seed, "seed", 0)
        first = self.readers[0]
        sizes = {reader.batch_size for reader in self.readers}
        batch_size = None if first.batch_size is None else max(size or 0 for size in sizes)
        self.drop_last = len(sizes) == 1 and all(reader.drop_last for reader in self.readers)
        endless = all(reader.num_epochs is None for reader, weight in zip(self.readers, weights, strict=True) if weight)
        start = _start([reader.timeline.resume_point(reader.position) for reader in self.readers], seed)
        may_rewind = all(reader.may_rewind for reader in self.readers)
        repeatable = _start([reader.repeatable_start for reader in self.readers], seed) if may_rewind else start
        super().__init__(_MixTimeline(self.readers, weights, endless), first.layout, batch_size, start, repeatable)
        self.may_rewind = may_rewind
        self.acts_as_petastorm = all(reader.acts_as_petastorm for reader in self.readers)

    @property
    def cur_shard(self) -> int | None:
        self.follow_rank()
        return next((reader.cur_shard for reader in self.readers if reader.shard_count), None)

    @property
    def shard_count(self) -> int | None:
        self.follow_rank()
        return next((reader.shard_count for reader in self.readers if reader.shard_count), None)

    def shard_is_outdated(self) -> bool:
        return any(reader.shard_is_outdated() for reader in self.readers)

    def update_shard(self) -> None:
        for reader in self.readers:
            reader.update_shard()

    def check_sharded(self, rank: Rank | None = None) -> None:
        self.follow_rank()
        for reader in self.readers:
            reader.check_sharded(rank)

    def fields_with_nulls(self, names: Iterable[str]) -> set[str]:
        names = tuple(names)
        return set().union(*(reader.fields_with_nulls(names) for reader in self.readers))

    @property
    def ngram(self) -> Any:
        """The `NGram` of the readers, if they have one."""
        return getattr(self.readers[0], "ngram", None)

    @property
    def diagnostics(self) -> list[Any]:
        """The diagnostics of each reader."""
        return [getattr(reader, "diagnostics", None) for reader in self.readers]

    def __len__(self) -> int:
        """The items of the current pass. Each pass has its own length."""
        self.follow_rank()
        items = self.timeline.pass_length(self.position)
        if items is None:
            raise TypeError("A mix of endless readers has no length.")
        return items

    def stop(self) -> None:
        super().stop()
        for reader in self.readers:
            reader.stop()


def _start(readers: Sequence[StreamPosition], seed: int | None) -> MixPosition:
    derived = xxhash.xxh32_intdigest(repr([reader.seed for reader in readers]).encode())
    return MixPosition(derived if seed is None else int(seed), 0, 0, tuple(readers))


class _MixTimeline(Timeline[MixPosition]):
    def __init__(self, readers: Sequence[Stream], weights: Sequence[float], endless: bool) -> None:
        self._readers, self._endless = readers, endless
        self.num_epochs = None if endless else 1
        self._bounds = tuple((np.cumsum(weights, dtype=np.float64) / math.fsum(weights))[:-1].tolist())

    def _choices(self, position: MixPosition) -> Iterator[NDArray[np.intp]]:
        left = [reader.timeline.items_in_pass(own) for reader, own in zip(self._readers, position.readers, strict=True)]
        return _choices(position, self._bounds, left)

    def position_after(self, position: MixPosition, items: int) -> MixPosition:
        while items:
            counts = np.zeros(len(self._readers), np.int64)
            for choices in self._choices(position):
                counts += np.bincount(choices[:items], minlength=len(counts))
                items -= len(choices[:items])
                if not items:
                    break
            if items and not counts.any() and not position.drawn:
                break  # a whole pass is empty
            moved = zip(self._readers, position.readers, counts.tolist(), strict=True)
            readers = tuple(reader.timeline.position_after(own, count) for reader, own, count in moved)
            position = replace(position, drawn=position.drawn + int(counts.sum()), readers=readers)
            position = self._start_again(position) if items else position
        return position

    def items_in_pass(self, position: MixPosition) -> int | None:
        return None if self._endless else sum(map(len, self._choices(position)))

    def pass_length(self, position: MixPosition) -> int | None:
        left = self.items_in_pass(position)
        return None if left is None else position.drawn + left

    def pass_number(self, position: MixPosition) -> int:
        return position.epoch

    def next_pass(self, position: MixPosition) -> MixPosition:
        if not self._endless:
            return self._start_again(self.end_of_pass(position))
        starts = zip(self._readers, position.readers, strict=True)
        return MixPosition(position.seed, position.epoch + 1, 0, tuple(r.timeline.next_pass(own) for r, own in starts))

    def end_of_pass(self, position: MixPosition) -> MixPosition:
        if self._endless:
            return self._start_again(position)
        return replace(self.position_after(position, self.items_in_pass(position) or 0), finished=True)

    def resume_point(self, position: MixPosition) -> MixPosition:
        over = position.finished or (position.drawn and not any(map(len, self._choices(position))))
        return self._start_again(position) if over else position

    def _start_again(self, position: MixPosition) -> MixPosition:
        """Readers with an end begin their next epochs; endless ones just go on."""
        readers = tuple(
            own if reader.num_epochs is None else reader.timeline.resume_point(reader.timeline.end_of_pass(own))
            for reader, own in zip(self._readers, position.readers, strict=True)
        )
        return MixPosition(position.seed, position.epoch + 1, 0, readers)

    def open_source(self, position: MixPosition, chunking: Chunking) -> ChunkSource:
        first, starts = self._readers[0], zip(self._readers, position.readers, strict=True)
        slicers = [_ItemSlicer(r.timeline.open_source(own, Chunking()), r.batch_size or 1) for r, own in starts]
        row_bytes = max(sum(map(batches.row_bytes, first.fields)), 1)
        items = 1 if first.batched_output else min(max((chunking.size or _CHUNK_BYTES) // row_bytes, 1), 1024)
        return _Mixer(slicers, self._choices(position), items, chunking)

    def state_of(self, position: MixPosition) -> dict[str, Any]:
        return {
            "order_version": ORDER_VERSION,
            "seed": position.seed,
            "epoch": position.epoch,
            "drawn": position.drawn,
            "readers": [r.timeline.state_of(own) for r, own in zip(self._readers, position.readers, strict=True)],
        }

    def position_of(self, state: Mapping[str, Any]) -> MixPosition:
        saved = state.get("readers") if isinstance(state, Mapping) else None
        keys = ("seed", "epoch", "drawn")
        if (
            not isinstance(saved, list)
            or len(saved) != len(self._readers)
            or not all(is_count(state.get(k)) for k in keys)
        ):
            raise UsageError(
                f"This isn't the state of a mix of {len(self._readers)} readers. Pass one from state_dict()."
            )
        readers = tuple(reader.timeline.position_of(own) for reader, own in zip(self._readers, saved, strict=True))
        return MixPosition(state["seed"], state["epoch"], state["drawn"], readers)


def check_weights(readers: Sequence[Any], weights: Sequence[Any]) -> None:
    if len(readers) < 2:
        raise UsageError("WeightedSamplingReader needs a list of two or more readers.")
    sound = all(isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf for weight in weights)
    if len(weights) != len(readers) or not sound or not sum(weights):
        raise UsageError(
            f"probabilities must be {len(readers)} numbers, none negative and not all 0, not {short_repr(weights)}."
        )


def _check(readers: Sequence[Stream], weights: Sequence[Any]) -> None:
    if not all(isinstance(reader, Stream) for reader in readers):
        raise UsageError("WeightedSamplingReader needs a list of two or more readers from make_reader.")
    check_weights(readers, weights)
    first = readers[0]
    for number, reader in enumerate(readers[1:], 1):
        if reader.batched_output != first.batched_output or reader.layout.by_offset != first.layout.by_offset:
            raise UsageError(f"Readers 0 and {number} differ in is_batch or in their ngram. Open them alike.")
        if reader.fields != first.fields:
            raise UsageError(
                f"Readers 0 and {number} should have the same schema, but yield different fields: "
                f"{list(first.fields)} and {list(reader.fields)}. "
                "Make them alike with schema_fields or a TransformSpec."
            )
    _check_classes(readers)


def _check_classes(readers: Sequence[Stream]) -> None:
    named: dict[tuple[str, int], tuple[str, int]] = {}
    for number, reader in enumerate(readers):
        if getattr(reader, "transform_spec", None):  # a transform may renumber the classes
            continue
        for name, classes in getattr(reader, "classes", {}).items():
            for key, label in classes.items():
                known, earlier = named.setdefault((name, key), (label, number))
                if known != label and name in reader.layout.schema.fields:
                    raise UsageError(
                        f"In {name!r}, the id {key} is {known!r} for reader {earlier} but {label!r} for reader "
                        f"{number}. Write both with the same `classes:`, or renumber one in a TransformSpec."
                    )


def _choices(position: MixPosition, bounds: tuple[float, ...], left: list[int | None]) -> Iterator[NDArray[np.intp]]:
    """The readers drawn from a position on, in blocks, until one is drawn that has no items `left`."""
    block, skip = divmod(position.drawn, _DRAWS_PER_BLOCK)
    while not position.finished:
        choices = _draw(position.seed, position.epoch, block, bounds)[skip:]
        end = len(choices)
        for number, items in enumerate(left):
            if items is not None:
                turns = np.flatnonzero(choices == number)
                left[number] = items - len(turns)
                end = min(end, int(turns[items])) if items < len(turns) else end
        yield choices[:end]
        if end < len(choices):
            return
        block, skip = block + 1, 0


@functools.lru_cache(maxsize=8)
def _draw(seed: int, epoch: int, block: int, bounds: tuple[float, ...]) -> NDArray[np.intp]:
    raw = randomness.bits(seed, epoch, randomness.Purpose.MIXING, block).random_raw(_DRAWS_PER_BLOCK)
    return np.searchsorted(bounds, (raw >> np.uint64(11)).astype(np.float64) / 2**53, "right")


class _ItemSlicer:
    """Hands out one reader's items, as slices of its chunks."""

    def __init__(self, source: ChunkSource, item_rows: int) -> None:
        self.source, self._item_rows = source, item_rows
        self._chunk = Chunk([], 0, 0, False)
        self._at = 0

    def take(self, items: int) -> Iterator[list[Batch]]:
        while items:
            if self._at == self._chunk.items:
                chunk = self.source.take()
                if chunk is None:
                    raise UsageError("This reader was stopped while it was being read.")
                self._chunk, self._at = chunk, 0
            start, self._at = self._at, min(self._at + items, self._chunk.items)
            items -= self._at - start
            yield [column[start * self._item_rows : self._at * self._item_rows] for column in self._chunk.columns]


class _Mixer:
    def __init__(
        self, slicers: list[_ItemSlicer], blocks: Iterator[NDArray[np.intp]], items: int, chunking: Chunking
    ) -> None:
        self._slicers = slicers
        self._turns = self._cut(blocks, items, chunking)
        self._next = next(self._turns, None)

    @staticmethod
    def _cut(
        blocks: Iterator[NDArray[np.intp]], items: int, chunking: Chunking
    ) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
        """For each chunk, the readers drawn, and which of those draws are this worker's."""
        waiting, step = np.empty(0, np.intp), -(-items // chunking.turn) * chunking.turn * chunking.workers
        own = np.flatnonzero(chunking.owns(np.arange(step)))
        for block in blocks:
            waiting = np.concatenate([waiting, block])
            while len(waiting) >= step:
                yield waiting[:step], own
                waiting = waiting[step:]
        if len(waiting) > own[0]:
            yield waiting, own[own < len(waiting)]

    def take(self) -> Chunk | None:
        if self._next is None:
            return None
        (choices, own), self._next = self._next, next(self._turns, None)
        if len(own) == 1:
            taken = [next(self._slicers[number].take(1)) for number in choices.tolist()]
            columns = taken[own[0]]
        else:  # single rows
            counts = np.bincount(choices, minlength=len(self._slicers)).tolist()
            parts = [part for slicer, n in zip(self._slicers, counts, strict=True) for part in slicer.take(n)]
            places = np.argsort(np.argsort(choices, kind="stable"))[own]
            columns = [batches.take(batches.concatenate(slices), places) for slices in zip(*parts, strict=True)]
        return Chunk(columns, len(columns[0]), len(own), last=self._next is None)

    def pause(self) -> None:
        for slicer in self._slicers:
            slicer.source.pause()

    def close(self) -> None:
        for slicer in self._slicers:
            slicer.source.close()
