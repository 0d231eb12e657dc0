"""A reader as a tf.data.Dataset."""

import gc
import itertools
import math
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

from unischema.adapters.arrays import Array
from unischema.adapters.tensorflow.columns import Crossing, tf, unconverted
from unischema.read.passes import Chunk, Chunking, Pass, StreamPosition
from unischema.read.reader import Reader
from unischema.read.stream import Stream
from unischema.threads import collector_paused

# A call into Python costs as much as copying a few hundred kB, so smaller items are passed in groups.
_SMALL_ITEM_BYTES = 1 << 19
_GROUP_BYTES = 16 << 20


def reader_dataset(reader: Stream, crossing: Crossing) -> Any:
    reader.check_sharded()
    feed = _Feed(reader, crossing)
    leading = (None,) * feed.grouped + crossing.batch_shape * reader.batched_output

    @unconverted
    def open_pass(_: Any) -> Any:
        return tf.ensure_shape(tf.numpy_function(feed.open_pass, [], tf.int64), (1,))

    @unconverted
    def has_next(ticket: Any) -> Any:
        return tf.ensure_shape(tf.numpy_function(feed.has_next, [ticket], tf.bool), ())

    @unconverted
    def once_a_piece(ticket: Any) -> Any:
        return tf.data.Dataset.from_tensors(ticket).repeat().take_while(has_next)

    @unconverted
    def receive(ticket: Any) -> Any:
        built = crossing.receive(feed.collect, [ticket], leading)
        return tuple(built) if feed.flattened else crossing.assemble(built)

    @unconverted
    def finish_row(*built: Any) -> Any:
        return crossing.assemble(crossing.finish_row(built))

    # Not from_generator: it copies arrays, and newer releases have it retune malloc, which slows the whole process.
    dataset = tf.data.Dataset.from_tensors(0).map(open_pass).flat_map(once_a_piece).map(receive)
    if feed.grouped:
        dataset = dataset.unbatch()
    if feed.flattened:
        dataset = dataset.map(finish_row)
    dataset = _with_cardinality(dataset, reader)
    if reader.shard_count is not None:
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        dataset = dataset.with_options(options)
    return dataset


class _Feed:
    """The Python end of a dataset. Each tf.data iterator opens a pass, and names it by a ticket in later calls."""

    def __init__(self, reader: Stream, crossing: Crossing) -> None:
        self._reader = reader
        self._crossing = crossing
        self._passes: dict[int, Iterator[list[Array]]] = {}
        self._waiting: dict[int, list[Array]] = {}
        self._tickets = itertools.count()
        self._unfinished: tuple[int, StreamPosition] | None = None
        """The ticket and the start of the newest loop, until it hands out its last item or its iterator dies."""
        self._seeks = reader.seeks
        self._lock = threading.Lock()
        fixed = all(column.plain.field.is_fixed_shape for column in crossing.columns)
        self.flattened = not (fixed or reader.batched_output)
        self.grouped = not reader.batched_output or (fixed and _batch_bytes(reader) < _SMALL_ITEM_BYTES)

    def open_pass(self) -> Array:
        """Start a pass, and return its ticket: an aligned array that TensorFlow holds until the iterator is freed."""
        number = next(self._tickets)
        memory = np.full(8, number, np.int64)
        self._passes[number] = self._read_pass(number)
        weakref.finalize(memory, self._forget, number).atexit = False
        return memory[-memory.ctypes.data % 64 // memory.itemsize :][:1]

    def has_next(self, ticket: Array) -> bool:
        number = int(ticket[0])
        piece = next(self._passes[number], None)
        if piece is not None:
            self._waiting[number] = piece
        return piece is not None

    def collect(self, ticket: Array) -> list[Array]:
        return self._waiting.pop(int(ticket[0]))

    def _forget(self, number: int) -> None:
        self._passes.pop(number)
        self._waiting.pop(number, None)

    def _begin(self, number: int) -> Pass:
        reader, chunking = self._reader, Chunking(_GROUP_BYTES if self.grouped else None)
        if _keras_is_building_a_model():
            return reader.open_pass(chunking, reader.timeline.resume_point(reader.loop_start))
        if self._seeks != reader.seeks:  # a state was loaded since
            self._seeks, self._unfinished = reader.seeks, None
        if self._has_running_loop():
            gc.collect()  # Keras leaves its last iterator in a reference cycle
            tf.convert_to_tensor(np.zeros(1))  # TensorFlow frees old tickets only when it next takes an array
        with self._lock:
            # Loops that run side by side, as in `zip(dataset.map(images), dataset.map(labels))`, get the same order.
            beside = self._unfinished[1] if self._unfinished and self._has_running_loop() else None
            reading = reader.begin_loop(chunking, beside, reads_ahead=True)
            self._unfinished = number, reading.start
            return reading

    def _has_running_loop(self) -> bool:
        return self._unfinished is not None and self._unfinished[0] in self._passes

    def _read_pass(self, number: int) -> Iterator[list[Array]]:
        with self._begin(number) as reading:
            for chunk in reading:
                *pieces, final = self._pieces(chunk)
                yield from pieces
                if chunk.last:  # Keras never asks past the last item, so this can't wait for the loop's end
                    self._finish(reading)
                yield final
            self._finish(reading)

    def _finish(self, reading: Pass) -> None:
        if self._reader.cursor.follows(reading):
            self._unfinished = None
            self._reader.cursor.finish(reading)

    def _pieces(self, chunk: Chunk) -> list[list[Array]]:
        """Cut a chunk into groups of equally sized items. A short batch, and a pass's last item, each go alone."""
        size = self._reader.batch_size or 1
        if not self.grouped:
            starts = range(0, chunk.rows, size)
            return [self._crossing.parts([column[at : at + size] for column in chunk.columns]) for at in starts]
        last_apart = chunk.last or chunk.rows % size
        cuts = sorted({0, (chunk.items - 1) * size if last_apart else 0, chunk.rows})
        pieces = []
        for start, stop in itertools.pairwise(cuts):
            parts = self._crossing.parts([column[start:stop] for column in chunk.columns])
            if self._reader.batched_output:
                rows = min(size, stop - start)
                parts = [part.reshape((stop - start) // rows, rows, *part.shape[1:]) for part in parts]
            pieces.append(parts)
        return pieces


def _keras_is_building_a_model() -> bool:
    """Whether Keras 3 is fetching a batch only to build the model. That must not use up an epoch or a resumed one.

    To a dataset this looks just like `take(1)`, so look for Keras's build step in the threads' call stacks.
    """
    with collector_paused:  # Python 3.11 can deadlock if a garbage collection starts inside `_current_frames`
        threads = sys._current_frames()
    try:
        return any(_is_keras_build(frame) for top in threads.values() for frame, _ in traceback.walk_stack(top))
    finally:
        threads.clear()  # the dict holds this frame, a cycle that would keep the caller's iterator alive


def _is_keras_build(frame: FrameType) -> bool:
    return frame.f_code.co_name.endswith("symbolic_build") and frame.f_globals.get("__name__", "").startswith("keras.")


def _with_cardinality(dataset: Any, reader: Stream) -> Any:
    """Declare the length of a whole pass. Keras would otherwise cut every epoch to the length of a resumed one."""
    if reader.num_epochs is None:
        return dataset.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
    if not isinstance(reader, Reader):  # the passes of a mix differ in length
        return dataset
    # Append an empty dataset of infinite cardinality, then `take` the full length. That declares the length but, unlike
    # `assert_cardinality`, lets a resumed pass end early.
    nothing = tf.data.Dataset.range(1).filter(unconverted(lambda _: False)).repeat()
    of_same_type = nothing.map(unconverted(lambda _: tf.experimental.Optional.empty(dataset.element_spec).get_value()))
    return dataset.concatenate(of_same_type).take(reader.num_epochs * len(reader))


def _batch_bytes(reader: Stream) -> int:
    row = sum(math.prod(field.fixed_shape) * field.array_dtype.itemsize for field in reader.fields)
    return row * (reader.batch_size or 1)
