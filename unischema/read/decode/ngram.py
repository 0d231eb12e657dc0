"""`NGram`: items that are runs of consecutive rows."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.errors import DataError, SchemaError, UsageError, short_repr
from unischema.read.decode import batches
from unischema.read.decode.cells import Rows
from unischema.read.decode.layout import OutputLayout
from unischema.read.decode.step import Step, StepInput
from unischema.read.decode.transform import TransformSpec
from unischema.schema import Unischema, UnischemaField
from unischema.schema.ragged import Batch


class NGram:
    """Given as `schema_fields`, it makes each item a dict from offset to a named tuple of its fields.

    A run never crosses a row group, whose rows must be sorted by `timestamp_field`. It is left out if a step
    in it is larger than `delta_threshold`. With `timestamp_overlap=False`, no two runs share a timestamp.

    Args:
        fields: For each offset, the fields to give, as in `schema_fields`.
        delta_threshold: The largest step in `timestamp_field` within a run: a number, or for times a timedelta.
        timestamp_field: A scalar field of numbers or times, or its name.
        timestamp_overlap: Whether runs may share rows.

    Raises:
        UsageError: `fields` doesn't map offsets to fields.

    Example:
        >>> from unischema import NGram, make_reader
        >>> pairs = NGram({0: ["idx", "image"], 1: ["idx"]}, delta_threshold=1, timestamp_field="idx")
        >>> with make_reader("digits", schema_fields=pairs, is_batch=False, shuffle=False) as reader:
        ...     run = next(reader)
        >>> run[0].image.shape, int(run[1].idx)
        ((28, 28), 1)
    """

    def __init__(
        self,
        fields: Mapping[int, Iterable[Any]],
        delta_threshold: Any,
        timestamp_field: Any,
        timestamp_overlap: bool = True,
    ) -> None:
        if not isinstance(fields, Mapping) or not fields or not all(isinstance(key, int) for key in fields):
            raise UsageError(f"An NGram's fields must map offsets to lists of fields, not {short_repr(fields)}.")
        if not isinstance(timestamp_overlap, bool):
            raise UsageError(f"timestamp_overlap must be True or False, not {timestamp_overlap!r}.")
        self.fields = {
            offset: [each] if isinstance(each, str | UnischemaField) else list(each)
            for offset, each in sorted(fields.items())
        }
        self.delta_threshold = delta_threshold
        self.timestamp_field = timestamp_field
        self.timestamp_overlap = timestamp_overlap

    @classmethod
    def of(cls, given: Any) -> NGram | None:
        """Accept our NGram or Petastorm's, and return None for anything else.

        Petastorm has no public name for the timestamp field. This is the only use of its private one.
        """
        if isinstance(given, cls):
            return given
        if hasattr(given, "_timestamp_field"):
            return cls(given.fields, given.delta_threshold, given._timestamp_field, given.timestamp_overlap)
        return None

    @property
    def length(self) -> int:
        return max(self.fields) - min(self.fields) + 1

    def stored_fields(self, schema: Unischema, spec: TransformSpec | None) -> list[str]:
        """The fields to read. Those that only a transform adds aren't stored."""
        added = {field.name: field for field in spec.edit_fields} if spec else {}
        by_offset = self.by_offset(Unischema(schema.name, (added | schema.fields).values()))
        names = {name for names in by_offset.values() for name in names} | {self.timestamp_in(schema).name}
        return [name for name in schema.fields if name in names]

    def by_offset(self, schema: Unischema) -> dict[int, tuple[str, ...]]:
        return {offset: tuple(schema.create_schema_view(wanted).fields) for offset, wanted in self.fields.items()}

    def timestamp_in(self, schema: Unischema) -> UnischemaField:
        matches = list(schema.create_schema_view([self.timestamp_field]).fields.values())
        if len(matches) > 1 or matches[0].shape or matches[0].type_name in ("str", "bytes", "bool"):
            raise SchemaError(
                f"timestamp_field must be one scalar field of numbers or times, not {self.timestamp_field!r}."
            )
        return matches[0]

    def starts(self, timestamps: NDArray[Any]) -> NDArray[np.bool_]:
        """For each of a row group's rows, whether a run starts at it."""
        if (timestamps[1:] < timestamps[:-1]).any():
            raise DataError("an NGram needs each row group sorted by this field. Write the rows in that order.")
        threshold = self.delta_threshold
        threshold = np.timedelta64(threshold) if isinstance(threshold, datetime.timedelta) else threshold
        if (timestamps.dtype.kind == "M") != isinstance(threshold, np.timedelta64) or isinstance(threshold, str | None):
            wanted = "a timedelta" if timestamps.dtype.kind == "M" else "a number"
            raise UsageError(f"delta_threshold must be {wanted} for this timestamp_field, not {threshold!r}.")
        steps = np.diff(timestamps)
        if steps.dtype.kind == "i":  # sorted, so a step that wrapped round is right when read unsigned
            steps = steps.view(f"u{steps.itemsize}")
        gaps_before = np.concatenate([[0], np.cumsum(~(steps <= threshold).astype(bool))])
        count = max(len(timestamps) - self.length + 1, 0)
        starts = np.zeros(len(timestamps), np.bool_)
        starts[:count] = gaps_before[self.length - 1 :][:count] == gaps_before[:count]
        if not self.timestamp_overlap:
            last = None
            for row in np.flatnonzero(starts).tolist():
                if last is not None and timestamps[row] <= last:
                    starts[row] = False
                else:
                    last = timestamps[row + self.length - 1]
        return starts


class GatherRuns(Step):
    """The step that makes a column for each offset and field. It gets the rows of one run after another."""

    is_slow = False

    def __init__(self, given: StepInput) -> None:
        ngram: NGram = given.options.schema_fields
        by_offset, self._length = ngram.by_offset(given.schema), ngram.length
        self.layout = OutputLayout(given.schema, by_offset)
        self._sources = [(name, offset - min(by_offset)) for offset, names in by_offset.items() for name in names]

    def __call__(self, rows: Rows, seeds: NDArray[np.uint64], batch_size: int | None) -> dict[str, Batch]:
        firsts = np.arange(0, len(rows.row_ids), self._length)
        taken = (batches.take(rows.decoded[name], firsts + place) for name, place in self._sources)
        return dict(zip(self.layout.column_names, taken, strict=True))
