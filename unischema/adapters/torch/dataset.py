"""A reader as a torch IterableDataset, for DataLoaders with any number of workers."""

import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

from unischema.adapters.arrays import TensorOptions
from unischema.adapters.torch.tensors import Converter, torch
from unischema.errors import UsageError
from unischema.read.passes import Chunking, StreamPosition
from unischema.read.ranks import Rank, current_rank
from unischema.read.stream import Stream
from unischema.read.torch_loaders import accelerate_loader, callers, lightning_epoch, worker_info
from unischema.read.worker_shared import WorkerShared

_ROWS_CHUNK_BYTES = 1 << 20
_EARLIER_LOOPS_KEPT = 3


@dataclass
class _Loop:
    iteration: object
    """The same in all the workers of one loop."""
    start: StreamPosition
    turn: int
    """How many items each worker takes at a time."""
    unfinished: set[int]
    started: set[int] = field(default_factory=set)


@dataclass
class _Loops:
    """Where a dataset's loops start. Processes share this record, as a worker's copy of the dataset dies with it."""

    seeks: int = -1
    """How often the reader had been moved to a new position when this record was started."""
    upcoming: Any = None
    loader_batch_size: int = 1
    skipped_to: StreamPosition | None = None
    """The start of the last loop that didn't follow on from the one before it."""
    recent: list[_Loop] = field(default_factory=list)
    """Newest first. A worker that is slow to start may join its loop after the others have begun the next."""

    def join(self, iteration: object, worker: int) -> _Loop | None:
        return next((loop for loop in self.recent if loop.iteration == iteration and worker not in loop.started), None)


class _Surroundings(NamedTuple):
    """What the training process knows, and a spawned worker can't find out by itself."""

    rank: Rank | None = None
    accelerate_rows: int | None = None
    """If accelerate has prepared the loader: how many items it takes from a worker at a time."""


class ReaderDataset(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """The reader's items as dictionaries of tensors. Give a DataLoader `batch_size=None` if they are batches.

    Workers take turns, so batches come in the reader's order however many there are. Each loop takes the next epochs,
    under fork and spawn, with persistent workers or without. torchdata's `StatefulDataLoader` saves and restores the
    position by itself. With a plain DataLoader, save `reader.state_dict(items_consumed=n)`.

    Args:
        reader: A reader, or a mix of readers.
        variable_shapes: What a batch of a field with None in its shape becomes: a "list", or one "padded" tensor.
        null_fill: What stands for a null: a dict by field, or one value for every field that can hold it.
        pad_value: What "padded" pads with: a value, or a dict by field. By default zero, or empty text.
        pad_to: The size that "padded" gives the axes that vary: a number, or a dict by field. By default the batch's.
        truncate: Cut off the end of a row that is longer than `pad_to`. By default such a row is an error.

    Raises:
        UsageError: An argument is invalid; or, when a loop starts in a distributed run, the reader isn't sharded, or
            accelerate would shard it a second time.

    Example:
        >>> import torch
        >>> from unischema import make_reader
        >>> from unischema.adapters.torch import ReaderDataset
        >>> with make_reader("digits", batch_size=8) as reader:
        ...     loader = torch.utils.data.DataLoader(ReaderDataset(reader), batch_size=None)
        ...     [len(batch["image"]) for batch in loader]
        [8, 8, 4]
    """

    def __init__(
        self,
        reader: Stream,
        *,
        variable_shapes: Literal["list", "padded"] = "list",
        null_fill: Any = None,
        pad_value: Any = None,
        pad_to: Any = None,
        truncate: bool = False,
    ) -> None:
        options = TensorOptions(variable_shapes, null_fill, pad_value, pad_to, truncate)
        self._converter = Converter(reader, options, regroups_rows=False)
        self._reader = reader
        # A new dataset over the same reader goes on with the next epoch.
        self._loops = reader.dataset_loops if isinstance(reader.dataset_loops, _SharedLoops) else _SharedLoops(_Loops())
        reader.dataset_loops = self._loops
        self._iterations = 0
        self._when_pickled = _Surroundings()
        self._last_prepared: weakref.ref[Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        self._reader.follow_rank()
        return vars(self) | {"_when_pickled": self._surroundings(), "_last_prepared": None}

    def __len__(self) -> int:
        loader = next(callers("torch.utils.data.dataloader", "torchdata."), None)
        with self._loops.of(self._reader) as loops:
            # A trainer stops after `len(loader)` batches, so the workers must not each end with a short one.
            loops.loader_batch_size = getattr(loader, "batch_size", None) or loops.loader_batch_size
        # Lightning asks for the length before its first loop, but never tells a dataset the epoch that it resumes at.
        if not loops.recent and (epoch := lightning_epoch()) is not None:
            self.set_epoch(max(epoch, self._reader.timeline.pass_number(loops.upcoming)))
        with self._loops.of(self._reader) as loops:
            return pass_length(self._reader, loops.upcoming)

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop the one with this number, from 0. accelerate and Hugging Face's Trainer call it.

        The order is then the same in every run: a reader that was given no seed uses 0.

        Args:
            epoch: The loop's number. Once a state has been loaded, a lower number than the next loop's is ignored.
        """
        prepared = accelerate_loader(self)
        if prepared is not None:
            self._check_shards(self._surroundings())
        # After a loop that was left early, accelerate passes the same number again.
        is_same_loader = prepared is not None and self._last_prepared is not None and self._last_prepared() is prepared
        self._last_prepared = None if prepared is None else weakref.ref(prepared)
        with self._loops.of(self._reader) as loops:
            start = self._reader.start_of_pass(epoch, loops.upcoming, self._reader.may_rewind and not is_same_loader)
            if start != loops.upcoming:
                loops.upcoming = loops.skipped_to = start

    def __iter__(self) -> Iterator[dict[Any, Any]]:
        surroundings, worker = self._surroundings(), worker_info()
        self._check_shards(surroundings)
        self._iterations += 1
        is_batched = self._reader.batched_output
        chunking = Chunking(None if is_batched else _ROWS_CHUNK_BYTES)
        if worker:
            chunking = replace(chunking, worker=worker.id, workers=worker.num_workers)
        # The workers of one DataLoader iteration have consecutive seeds.
        iteration = (worker.seed - worker.id if worker else None, chunking.workers, self._iterations)
        with self._loops.of(self._reader) as loops:
            if (loop := loops.join(iteration, chunking.worker)) is None:
                if loops.recent and loops.recent[0].unfinished:
                    loops.skipped_to = loops.upcoming
                turn = 1 if is_batched else surroundings.accelerate_rows or loops.loader_batch_size
                loop = _Loop(iteration, loops.upcoming, turn, set(range(chunking.workers)))
                loops.recent = [loop, *loops.recent[:_EARLIER_LOOPS_KEPT]]
                loops.upcoming = self._reader.timeline.next_pass(loop.start)
            loop.started.add(chunking.worker)
        return _WorkerIterator(self._reader, self._converter, self._loops, loop, replace(chunking, turn=loop.turn))

    def _surroundings(self) -> _Surroundings:
        rows = self._when_pickled.accelerate_rows if worker_info() else None
        if (loader := accelerate_loader(self)) is not None:
            # Unless one process dispatches the batches, each reads all processes' batches and keeps its share.
            rows = (loader.batch_size or 1) * getattr(loader.dataset, "num_processes", 1)
        return _Surroundings(current_rank() or self._when_pickled.rank, rows)

    def _check_shards(self, surroundings: _Surroundings) -> None:
        is_distributed = surroundings.rank is not None and surroundings.rank.world_size > 1
        if is_distributed and any(getattr(each, "use_stateful_dataloader", False) for each in callers("accelerate.")):
            raise UsageError(
                "On several processes, accelerate's use_stateful_dataloader resumes an iterable dataset at the wrong "
                'batch. Use loader = make_data_loader(make_reader(url, shard="auto")) without `prepare`, and '
                "accelerator.register_for_checkpointing(loader)."
            )
        if surroundings.accelerate_rows is None:
            self._reader.check_sharded(surroundings.rank)
        elif is_distributed and (self._reader.shard_count or 1) > 1:
            raise UsageError(
                "This reader is sharded, and accelerate (which Trainer uses) divides a prepared loader's batches among "
                "the processes again, so most rows would be lost. Call make_reader without shard, cur_shard and "
                "shard_count. Or keep the shards and use make_data_loader, which needs no `prepare`."
            )


class _SharedLoops(WorkerShared[_Loops]):
    @contextmanager
    def of(self, reader: Stream) -> Iterator[_Loops]:
        """Lock and yield the shared record. It is reset if the reader was repositioned, as by `load_state_dict`."""
        reader.follow_rank()
        with self.locked() as loops:
            if loops.seeks < reader.seeks:
                vars(loops).update(vars(_Loops(reader.seeks, reader.loop_start, loops.loader_batch_size)))
            yield loops

    def progress(self, seeks: int) -> tuple[StreamPosition | None, StreamPosition | None]:
        with self.locked() as loops:
            if loops.seeks < seeks or not loops.recent:
                return None, None
            return loops.skipped_to, loops.recent[0].start if loops.recent[0].unfinished else loops.upcoming


class _WorkerIterator:
    """One worker's items of one loop. `StatefulDataLoader` finds and calls its two state methods."""

    def __init__(
        self, reader: Stream, converter: Converter, loops: _SharedLoops, loop: _Loop, chunking: Chunking
    ) -> None:
        self._reader, self._converter, self._loops, self._worker = reader, converter, loops, chunking.worker
        self._iteration = loop.iteration
        self._start_at(loop.start, chunking)

    def _start_at(self, start: StreamPosition, chunking: Chunking) -> None:
        self._start, self._chunking, self._taken = start, chunking, 0
        self._pass_items = self._reader.timeline.items_in_pass(start)
        self._items = _read(self._reader, self._converter, start, chunking)
        self._note_if_finished()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> dict[Any, Any]:
        item = next(self._items)
        self._taken += 1
        self._note_if_finished()
        return item

    def _note_if_finished(self) -> None:
        """Record when this worker is done. A trainer that knows the length never iterates as far as StopIteration."""
        if self._pass_items is not None and self._chunking.own_item(self._taken) >= self._pass_items:
            with self._loops.locked() as loops:
                if loops.recent and loops.recent[0].iteration == self._iteration:
                    loops.recent[0].unfinished.discard(self._worker)

    def state_dict(self) -> dict[str, Any]:
        """The reader's state at this worker's next item."""
        items = self._chunking.own_item(self._taken)
        items = items if self._pass_items is None else min(items, self._pass_items)
        position = self._reader.timeline.position_after(self._start, items)
        state = self._reader.timeline.state_of(position)
        return {"reader": state, "shard_count": self._reader.shard_count or 1, "turn": self._chunking.turn}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._chunking.workers > 1 and state["shard_count"] != (self._reader.shard_count or 1):
            raise UsageError(
                f"This state was saved by DataLoader workers on {state['shard_count']} shards, and resumes only on as "
                "many. To be able to change the number of ranks, use num_workers=0 or make_data_loader."
            )
        position = self._reader.timeline.position_of(state["reader"])
        with self._loops.locked() as loops:
            loops.upcoming = self._reader.timeline.next_pass(position)
        # The saved position is this worker's own next item, so it continues as if it were worker 0.
        self._start_at(position, replace(self._chunking, worker=0, turn=state["turn"]))


def _read(
    reader: Stream, converter: Converter, position: StreamPosition, chunking: Chunking
) -> Iterator[dict[Any, Any]]:
    with reader.open_pass(chunking, position) as reading:
        for chunk in reading:
            if size := reader.batch_size:
                prepared = converter.prepared(chunk.columns)
                for start in range(0, chunk.rows, size):
                    yield converter.batch([column[start : start + size] for column in prepared])
            else:
                yield from converter.rows(chunk.columns)


def pass_length(reader: Stream, position: StreamPosition) -> int:
    items = reader.timeline.pass_length(position)
    if items is None:
        raise TypeError("An endless reader has no length. len(reader) is the items in one epoch.")
    return items
