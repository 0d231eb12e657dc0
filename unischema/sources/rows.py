"""Rows that the driver holds or yields: an iterable of dicts, a pandas frame or an Arrow table."""

import contextlib
import hashlib
import io
import pickle
import reprlib
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from unischema.engines.base import Engine
from unischema.errors import UsageError
from unischema.mapping.samples import Sample, SampleBatch
from unischema.mapping.user_code import as_row
from unischema.schema import Unischema
from unischema.sources import frames
from unischema.sources.base import Source, TaskWriter
from unischema.sources.inputs import Input, Item, Listing, ReadContext, TaskInput
from unischema.sources.spark import SparkSource
from unischema.storage import Storage

_TASK_BYTES = 32 << 20
_TASKS_AT_ONCE = 8

Piece = Mapping[str, Any] | frames.Batch
"""One row's entries, or a batch of columns."""


@contextlib.contextmanager
def as_source(given: Any, schema: Unischema | None) -> Iterator[Source]:
    """The source for `materialize`'s first argument. Rows wait in a temporary file for as long as the block lasts."""
    if isinstance(given, Source):
        yield given.based_at(None)
    elif hasattr(given, "mapInArrow"):
        yield SparkSource(given)
    else:
        with tempfile.TemporaryFile(prefix="unischema-") as file:
            table = frames.as_frame_or_table(given, schema)
            if table is None:
                yield _RowsSource(_spool("rows", _checked_rows(given, schema), file), None)
            elif isinstance(table, pa.Table | pa.RecordBatchReader):
                own_schema = None if schema else frames.own_schema(table.schema)
                spooled = _spool("table", frames.arrow_batches(table), file)
                yield _RowsSource(spooled, own_schema, lambda: frames.arrow_batches_in_format_2(spooled.pieces()))
            else:
                assert schema
                spooled = _spool("table", frames.frame_batches(table, schema), file)
                yield _RowsSource(spooled, None, lambda: frames.frame_batches(table, schema, in_format_2=True))


class _Chunk(NamedTuple):
    """A task's first row, and where its pickles start and end."""

    first: int
    start: int
    end: int
    data: bytes = b""
    """Those pickles, once the task is about to be sent."""

    def pieces(self) -> Iterator[Any]:
        stream = io.BytesIO(self.data)
        while stream.tell() < len(self.data):
            yield pickle.load(stream)  # written by `_spool`, in this job


class _Spooled(NamedTuple):
    file: IO[bytes]
    name: str
    """It holds a hash of the rows. If that changed, an append would take the same rows a second time."""
    chunks: Sequence[_Chunk]

    def loaded(self, chunk: _Chunk) -> _Chunk:
        self.file.seek(chunk.start)
        return chunk._replace(data=self.file.read(chunk.end - chunk.start))

    def pieces(self) -> Iterator[Any]:
        return (piece for chunk in self.chunks for piece in self.loaded(chunk).pieces())


@dataclass(frozen=True)
class _RowsSource(Source):
    """All the rows are one input, known by their content: the same rows again are "unchanged"."""

    type_name: ClassVar[str] = "rows"
    url_options: ClassVar[tuple[str, ...]] = ()

    spooled: _Spooled = field(repr=False)
    own_schema: Unischema | None = field(repr=False)
    in_format_2: Callable[[], Iterable[Piece]] | None = field(default=None, repr=False)
    """Gives the pieces by whose pickles an earlier release named the same table."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"spooled": None, "in_format_2": None}

    def default_schema(self, storage: Storage) -> Unischema | None:
        return self.own_schema

    def discover(self, storage: Storage) -> list[Listing]:
        return [Listing([Input(self.spooled.name)] if self.spooled.chunks else [])]

    def moves(self, was_recorded: Callable[[str], bool]) -> Mapping[str, str | None]:
        if self.in_format_2 is None or not was_recorded("rows:"):
            return {}
        digest = hashlib.sha256()
        for piece in self.in_format_2():
            digest.update(_pickled(piece, 0))
        return {f"rows:{digest.hexdigest()[:32]}": self.spooled.name}

    def plan(self, inputs: Sequence[Input], storage: Storage, engine: Engine) -> list[TaskInput]:
        return [TaskInput(inputs, chunk, str(chunk.first)) for chunk in self.spooled.chunks]

    def run(self, task: TaskWriter, work: Sequence[tuple[int, TaskInput]], engine: Engine) -> list[Any]:
        """The rows travel with their tasks, a few tasks at a time. A lone task isn't worth starting an engine for."""
        receipts = []
        for start in range(0, len(work), _TASKS_AT_ONCE):
            loaded = [(number, self._loaded(each)) for number, each in work[start : start + _TASKS_AT_ONCE]]
            receipts += engine.map(task, loaded, "Writing") if len(work) > 1 else [task(loaded[0])]
        return receipts

    def _loaded(self, task_input: TaskInput) -> TaskInput:
        return replace(task_input, detail=self.spooled.loaded(task_input.detail_as(_Chunk)))

    def read(self, task_input: TaskInput, context: ReadContext) -> Iterator[Item]:
        (whole,), chunk = task_input.inputs, task_input.detail_as(_Chunk)
        position = chunk.first
        for piece in chunk.pieces():
            if isinstance(piece, tuple):
                yield SampleBatch(whole.id, position + np.arange(piece[0]), piece[1])
            else:
                yield Sample(whole.id, f"row {position}", position, piece)
            position += _rows_in(piece)


def _rows_in(piece: Piece) -> int:
    return piece[0] if isinstance(piece, tuple) else 1


def _spool(kind: str, pieces: Iterable[Piece], file: IO[bytes]) -> _Spooled:
    digest, chunks = hashlib.sha256(), []
    rows = first = start = end = 0
    for piece in pieces:
        data = _pickled(piece, rows)
        for content in _value_bytes(piece, rows) if isinstance(piece, tuple) else [data]:
            digest.update(content)
        file.write(data)
        rows, end = rows + _rows_in(piece), end + len(data)
        if end - start >= _TASK_BYTES:
            chunks.append(_Chunk(first, start, end))
            first, start = rows, end
    return _Spooled(
        file, f"{kind}:{digest.hexdigest()[:32]}", [*chunks, _Chunk(first, start, end)] if end > start else chunks
    )


def _value_bytes(batch: frames.Batch, row: int) -> Iterator[Any]:
    for name, column in batch[1].items():
        if isinstance(column, pa.Array):
            yield repr((name, str(column.type), len(column))).encode()
            yield from frames.value_bytes(column)
        elif column.dtype == object:
            yield _pickled({name: column.tolist()}, row)
        else:
            yield from (repr((name, column.dtype.str, len(column))).encode(), column)


def _pickled(piece: Piece, row: int) -> bytes:
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, 4)
    pickler.fast = True  # without a memo, equal rows give equal bytes, whichever of their objects are shared
    try:
        pickler.dump(piece)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise UsageError(
            f"Row {row} can't be sent to a task ({error}). Give plain values, arrays, bytes or Pillow images."
        ) from None
    return stream.getvalue()


def _checked_rows(given: Any, schema: Unischema | None) -> Iterator[Piece]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise UsageError(
            "The source must be an object of a class in unischema.sources, an iterable of dicts, a pandas frame or "
            f"an Arrow table, not {reprlib.repr(given)}."
        )
    if schema is None:
        raise UsageError("Rows have no schema of their own. Declare one, or pass a pandas frame or an Arrow table.")
    for number, each in enumerate(given):
        if (row := as_row(each)) is None:
            raise UsageError(f"Row {number} is a {type(each).__name__}. Each row must be a dict of values by name.")
        yield dict(row)
