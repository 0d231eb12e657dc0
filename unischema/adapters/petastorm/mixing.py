"""Readers that aren't ours, such as Petastorm's own or a test's mock, alone and in a mix."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from unischema import read
from unischema.adapters.petastorm.ngram import as_ngram
from unischema.adapters.petastorm.schema import as_petastorm_schema
from unischema.errors import UsageError
from unischema.read.decode.layout import OutputLayout
from unischema.read.mixing import check_weights
from unischema.read.stream import Stream
from unischema.schema.rows import attribute_names


class ForeignReader:
    """Wraps any iterator with Petastorm's `schema`, `ngram` and `batched_output`, for the framework calls."""

    batch_size = None
    drop_last = False

    def __init__(self, reader: Any, seed: int | None = None) -> None:
        self.layout = _layout_of(reader)
        self.fields, self.seed = self.layout.fields, seed
        self.schema, self.ngram, self.batched_output = reader.schema, reader.ngram, reader.batched_output
        self._readers = [reader]

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self._in_order(next(self._readers[0]))

    def next(self) -> Any:
        """The next item, as `next(reader)` gives it."""
        return next(self)

    def _in_order(self, item: Any) -> Any:
        """Reorder an item's fields: readers may differ in field order, and tensors are matched by position."""
        if self.layout.by_offset is None:
            return self.layout.assemble(
                getattr(item, name) for name in attribute_names(tuple(self.layout.schema.fields))
            )
        steps = self.layout.by_offset.items()
        return self.layout.assemble(getattr(item[offset], name) for offset, names in steps for name in names)

    @property
    def last_row_consumed(self) -> bool:
        """Whether any of the readers is at its end."""
        return any(reader.last_row_consumed for reader in self._readers)

    def stop(self) -> None:
        """Stop every reader."""
        for reader in self._readers:
            reader.stop()

    def join(self) -> None:
        """Wait for every reader's workers to end."""
        for reader in self._readers:
            reader.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()
        self.join()


class WeightedSamplingReader(ForeignReader):
    """Each item comes from one of the readers, by their weights, until the chosen one is empty.

    Over readers that are all ours it gives a `unischema.WeightedSamplingReader`, which can also save its state.

    Args:
        readers: Two or more iterators with Petastorm's `schema`, `ngram` and `batched_output`.
        probabilities: A weight for each. They needn't add up to 1.
        seed: Decides the draws.

    Raises:
        UsageError: The weights are invalid, or the readers yield different fields.

    Example:
        >>> from unischema.adapters.petastorm import WeightedSamplingReader, make_reader
        >>> low, high = (make_reader("digits", filters=[("idx", sign, 10)]) for sign in ("<", ">="))
        >>> with WeightedSamplingReader([low, high], [1, 0]) as mix:
        ...     max(int(row.idx) for row in mix)
        9
    """

    def __new__(cls, readers: Sequence[Any] = (), probabilities: Sequence[float] = (), seed: int | None = None) -> Any:
        if cls is WeightedSamplingReader and readers and all(isinstance(reader, Stream) for reader in readers):
            return read.WeightedSamplingReader(readers, probabilities, seed)
        return super().__new__(cls)

    def __init__(self, readers: Sequence[Any], probabilities: Sequence[float], seed: int | None = None) -> None:
        check_weights(readers, list(probabilities))
        super().__init__(readers[0], seed)
        for number, reader in enumerate(readers[1:], 1):
            layout = _layout_of(reader)
            if reader.batched_output != self.batched_output or _step_sets(layout) != _step_sets(self.layout):
                raise UsageError(f"Readers 0 and {number} differ in batched_output or in their ngram. Open them alike.")
            if layout.schema.fields.keys() != self.layout.schema.fields.keys():
                raise UsageError(f"Readers 0 and {number} yield different fields. Make them alike with schema_fields.")
        self._readers = list(readers)
        self._shares = np.divide(probabilities, np.sum(probabilities))
        self._random = np.random.default_rng(seed)

    def __next__(self) -> Any:
        return self._in_order(next(self._readers[self._random.choice(len(self._readers), p=self._shares)]))

    def __len__(self) -> int:
        return sum(map(len, self._readers))


def _layout_of(reader: Any) -> OutputLayout:
    if not all(hasattr(reader, name) for name in ("schema", "ngram", "batched_output", "__next__")):
        raise UsageError(f"Expected a reader, not {reprlib.repr(reader)}. Pass what make_reader(url) returns.")
    schema, ngram = as_petastorm_schema(reader.schema), as_ngram(reader.ngram)
    return OutputLayout(schema, ngram.by_offset(schema) if ngram else None)


def _step_sets(layout: OutputLayout) -> dict[int, set[str]]:
    return {offset: set(names) for offset, names in (layout.by_offset or {}).items()}


def adapted(reader: Any) -> Any:
    """Wrap a foreign reader for the framework calls. The wrapper is cached, as shuffling queues are keyed by it."""
    if isinstance(reader, Stream | ForeignReader):
        return reader
    wrapper = ForeignReader(reader)
    return vars(reader).setdefault("_as_unischema_reader", wrapper)
