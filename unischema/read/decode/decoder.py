"""From stored cells to the columns that a reader yields, through a list of steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.dataset.table import Table
from unischema.errors import DataError, SchemaError, UsageError, short_repr
from unischema.read.decode.cells import Column, Rows
from unischema.read.decode.faults import RowFault
from unischema.read.decode.fields import DecodeFields
from unischema.read.decode.ngram import GatherRuns, NGram
from unischema.read.decode.origins import Origins, asks_for_origin
from unischema.read.decode.step import Step, StepInput
from unischema.read.decode.transform import TransformSpec, TransformStep
from unischema.read.options import DecodeOptions
from unischema.read.order import randomness
from unischema.schema import Unischema, UnischemaField
from unischema.schema.ragged import Batch


def _steps_for(options: DecodeOptions, schema: Unischema) -> Iterator[Callable[[StepInput], Step]]:
    """The steps in their order. A step that works on stored cells must come before `DecodeFields`."""
    has_video = any(field.stored_codec.file_format == "video" for field in schema.fields.values())
    if options.clip is not None or (options.image_size is not None and has_video):
        from unischema.read.decode.media import DecodeClips

        yield DecodeClips
    if options.image_size is not None:
        from unischema.read.decode.resize import Resizer

        yield Resizer
    yield DecodeFields
    if options.transform_spec is not None:
        yield lambda given: TransformStep(options.transform_spec, given.schema)
    if isinstance(options.schema_fields, NGram):
        yield GatherRuns


class Decoder:
    """Turns picked rows into the columns of a chunk. Thread-safe and picklable.

    It goes to worker processes without its table, so the caller adds the values of `origins` to the rows first.
    """

    def __init__(self, table: Table, options: DecodeOptions) -> None:
        spec, self.ngram = TransformSpec.of(options.transform_spec), NGram.of(options.schema_fields)
        wanted = _ngram_fields(self.ngram, table, spec) if self.ngram else _listed(options.schema_fields)
        self.options = options = replace(options, schema_fields=self.ngram or wanted, transform_spec=spec)
        self.origins = Origins.among(wanted or (), table)
        view = _view(table, wanted, self.origins)
        self.stored_names = list(view.fields)
        schema = Unischema(view.name, [*view.fields.values(), *self.origins.fields])
        given = StepInput(table, options, schema, set(view.fields))
        self.steps: list[Step] = []
        for build in _steps_for(options, view):
            self.steps.append(step := build(given))
            undecoded, encoded = set(given.undecoded) - set(step.decodes), [*given.encoded, *step.encoded]
            given = StepInput(table, options, step.layout.schema, undecoded, encoded)
        self.layout = step.layout
        self.dense = [field for step in self.steps for field in step.dense]
        self.encoded = list(dict.fromkeys(given.encoded))
        self.columns: list[Column] = [*(field.name for field in self.dense), *self.encoded]
        """All that must be fetched."""
        self.is_slow = any(step.is_slow for step in self.steps)
        self.is_random = any(step.is_random for step in self.steps)

    def __call__(self, rows: Rows, seed: int, epoch: int, batch_size: int | None) -> list[Batch]:
        draws = rows.row_ids if rows.draws is None else rows.draws
        seeds = randomness.row_seeds(seed, epoch, draws) if self.is_random else np.empty(0, np.uint64)
        batch_rows = batch_size and batch_size * (self.ngram.length if self.ngram else 1)
        for step in self.steps:
            try:
                rows.decoded |= step(rows, seeds, batch_rows)
            except DataError as error:
                raise _first_bad_row(step, rows, seeds, error) from None
        return [rows.decoded[name] for name in self.layout.column_names]


def _first_bad_row(step: Step, rows: Rows, seeds: NDArray[np.uint64], error: DataError) -> RowFault:
    for row, row_id in enumerate(rows.row_ids.tolist()):
        try:
            step(rows.take(np.array([row])), seeds[row : row + 1], None)
        except DataError as own_error:
            return RowFault([row_id], own_error)
    return RowFault(rows.row_ids.tolist(), error)


def _listed(wanted: Any) -> list[Any] | None:
    if isinstance(wanted, str | UnischemaField):
        return [wanted]
    if wanted is not None and not hasattr(wanted, "__iter__"):
        raise UsageError(f"schema_fields must be a list of fields or patterns, or an NGram, not {short_repr(wanted)}.")
    return None if wanted is None else list(wanted)


def _ngram_fields(ngram: NGram, table: Table, spec: TransformSpec | None) -> list[Any]:
    if asked := Origins.among([each for step in ngram.fields.values() for each in step], table).asked:
        raise UsageError(f"An NGram can't hold {asked[0]}. Leave it out, or read single rows.")
    return ngram.stored_fields(table.schema, spec)


def _view(table: Table, wanted: Sequence[Any] | None, origins: Origins) -> Unischema:
    """The stored fields among those wanted."""
    for name, kind in table.unreadable.items():
        if wanted is not None and name in wanted:
            raise SchemaError(f"The column {name!r} of {table} is a {kind}, which can't be read. Leave it out.")
    view = table.schema
    if wanted is not None:
        view = view.create_schema_view(each for each in wanted if not asks_for_origin(each, table.schema))
    origins.check_no_clash(view.fields, table)
    if not view.fields and not origins.asked:
        raise SchemaError(f"No field of {table} is selected. Name at least one in schema_fields.")
    return view
