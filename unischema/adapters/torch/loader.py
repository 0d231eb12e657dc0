"""A PyTorch-style loader that runs in the training process, on the reader's own workers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

from unischema.adapters.torch.dataset import pass_length
from unischema.adapters.torch.tensors import Converter
from unischema.options import check_count
from unischema.read.decode.batches import concatenate
from unischema.read.order.schedule import Position
from unischema.read.passes import Pass, StreamPosition
from unischema.read.reader import Reader
from unischema.read.stream import Stream
from unischema.schema.ragged import Batch

Collate = Callable[[list[dict[Any, Any]]], Any]
_EXTRA_EPOCHS = "extra_trainer_epochs"


@dataclass
class _Loop:
    """One loop's progress. Each position is a pair: whole reader items, and rows of the next item."""

    reading: Pass
    handed_out: tuple[int, int]
    before_last_batch: tuple[int, int]
    batches: int = 0
    is_open: bool = True
    is_prefetched: bool = False
    """Whether the trainer holds the last batch back for its next step, so that a state must not count it."""


class ReaderLoader:
    """What `make_data_loader` returns."""

    batch_sampler = None  # Lightning expects this of any loader that has a `sampler`

    def __init__(self, reader: Stream, batch_size: int | None, converter: Converter, collate: Collate | None) -> None:
        if batch_size is not None:
            check_count(batch_size, "batch_size")
        self.reader = reader
        self.batch_size = batch_size or reader.batch_size or 1
        self._converter = converter
        self._collate = collate
        self._loop: _Loop | None = None
        self._resumed_at_new_epoch = False
        self._extra_epochs = 0
        """How far the trainer's count of epochs is ahead of the reader's."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loop": None}

    @property
    def _regroups(self) -> bool:
        return self.batch_size != (self.reader.batch_size or 1)

    def __len__(self) -> int:
        """The number of batches in a full loop, even if the next loop is shorter because it was resumed."""
        reader = self.reader
        items = pass_length(reader, reader.loop_start)
        if not self._regroups:
            return items
        if not isinstance(reader, Reader):
            if reader.batched_output:
                raise TypeError("The length of a regrouped mix is unknown. Give batch_size to make_reader instead.")
            return -(-items // self.batch_size)
        runs = self._regrouped_runs(Position(0, 0, 0)) or [reader.num_rows * (reader.num_epochs or 1)]
        return sum(-(-rows // self.batch_size) for rows in runs)

    def _regrouped_runs(self, start: StreamPosition) -> list[int]:
        """The lengths of the row ranges that batches must not cross. Empty unless regrouping a single epoch."""
        reader = self.reader
        if self._regroups and reader.num_epochs == 1 and isinstance(reader, Reader) and isinstance(start, Position):
            return reader.schedule.runs_left(start, self.batch_size)
        return []

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop the one with this number, from 0. A reader that was given no seed then uses 0."""
        reader = self.reader
        start = reader.start_of_pass(epoch, reader.loop_start, reader.may_rewind)
        if start != reader.position or reader.cursor.pass_used:
            reader.skip_to(start)

    @property
    def sampler(self) -> Any:
        """Lightning tells a loader the epoch by calling `sampler.set_epoch`, and may restore no other state."""
        return SimpleNamespace(set_epoch=self._follow_trainer)

    def _follow_trainer(self, epoch: int) -> None:
        reader, loop = self.reader, self._loop
        if loop and loop.is_open and loop.batches == 1 and not self._has_length():
            loop.is_prefetched = True  # Lightning stays one batch ahead of a loader without a length
        elif self._resumed_at_new_epoch and (loop is None or loop.batches == 1):
            # With `max_steps`, Lightning resumes an end-of-epoch checkpoint with an extra epoch of one batch or none.
            self._extra_epochs += 1
            self.load_state_dict(self.state_dict())
        elif reader.may_rewind or reader.num_epochs is not None:  # an endless reader just goes on
            before = reader.position
            self.set_epoch(max(epoch - self._extra_epochs, 0))
            self._resumed_at_new_epoch = loop is None and not reader.may_rewind and reader.position != before
        # Another `fit` counts its epochs from 0 again, but should get new orders.
        reader.may_rewind = False

    def _has_length(self) -> bool:
        try:
            len(self)
        except TypeError:
            return False
        return True

    def __iter__(self) -> Iterator[Any]:
        skipped, cursor = self._rows_handed_out(), self.reader.cursor
        with self.reader.begin_loop() as reading:
            loop = self._loop = _Loop(reading, (0, skipped), (0, skipped))
            try:
                for columns, items, rows in self._batches(reading, skipped):
                    if self._collate is None:
                        batch = self._converter.batch(columns)
                    else:
                        batch = self._collate(self._converter.numpy_rows(columns))
                    loop.before_last_batch, loop.handed_out = loop.handed_out, (items, rows)
                    loop.batches += 1
                    cursor.advance(reading, items)
                    yield batch
                cursor.finish(reading)
            finally:
                loop.is_open = False

    def _rows_handed_out(self) -> int:
        """How many rows of an endless reader's next item were already yielded by a loop that was left early."""
        loop = self._current_loop()
        return loop.handed_out[1] if loop and loop.reading.items is None else 0

    def _current_loop(self) -> _Loop | None:
        """The last loop, unless it has ended or the reader has been moved since."""
        return self._loop if self._loop and self.reader.cursor.follows(self._loop.reading) else None

    def _batches(self, reading: Pass, skipped: int) -> Iterator[tuple[list[Batch], int, int]]:
        """Yields each batch's columns, and the position after it: whole items read, and rows of the next item."""
        item_rows = self.reader.batch_size or 1
        regrouped = self._regroups
        held: list[list[Batch]] = []
        held_rows = items_before = 0
        ends_with_one_row = len(self._regrouped_runs(reading.start)) > 1
        for chunk in reading:
            start, skipped, prepared = skipped, 0, self._converter.prepared(chunk.columns)
            for end in (chunk.rows - 1, chunk.rows) if chunk.last and ends_with_one_row else (chunk.rows,):
                while start < end or (held and chunk.last):
                    stop = min(start + self.batch_size - held_rows, end)
                    held.append([column[start:stop] for column in prepared])
                    held_rows += stop - start
                    start = stop
                    if held_rows == self.batch_size or chunk.last or not regrouped:
                        items, rows = (chunk.items, 0) if stop == chunk.rows else divmod(stop, item_rows)
                        columns = held[0] if len(held) == 1 else list(map(concatenate, zip(*held, strict=True)))
                        yield columns, items_before + items, rows
                        held, held_rows = [], 0
            items_before += chunk.items

    def state_dict(self) -> dict[str, Any]:
        """The reader's state after the last batch that this loader handed out."""
        return self._reader_state() | ({_EXTRA_EPOCHS: self._extra_epochs} if self._extra_epochs else {})

    def _reader_state(self) -> dict[str, Any]:
        if (loop := self._current_loop()) is None:
            return self.reader.state_dict()
        items, rows = loop.before_last_batch if loop.is_prefetched else loop.handed_out
        position = self.reader.timeline.position_after(loop.reading.start, items)
        return self.reader.state_at(self.reader.timeline.position_within_item(position, rows) if rows else position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.reader.load_state_dict(state)
        self._loop, self._resumed_at_new_epoch, self._extra_epochs = None, False, state.get(_EXTRA_EPOCHS, 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reader.stop()
        self.reader.join()
