"""From a reader's batches to dictionaries of torch tensors."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from unischema.adapters.arrays import WIDER_DTYPES, Array, PlainField, TensorOptions, UnfilledNulls
from unischema.errors import UsageError
from unischema.options import require
from unischema.read.dataset_rows import register_with_torch
from unischema.read.nulls import collatable, rows_of
from unischema.read.stream import Stream
from unischema.schema.ragged import Batch

torch: Any = require("torch", "torch", "Feeding PyTorch")
register_with_torch()

# Widen these dtypes as pycarbon's loader does, because models written for it expect that.
_WIDER_DTYPES = {**WIDER_DTYPES, "int8": np.int16, "bool": np.uint8}


class Converter:
    """Numbers become tensors that share the reader's memory. Text and decimals become lists."""

    def __init__(self, reader: Stream, options: TensorOptions, *, regroups_rows: bool) -> None:
        if not isinstance(reader, Stream):
            raise UsageError(f"Expected a reader, not {reprlib.repr(reader)}. Pass what make_reader(url) returns.")
        options.check(reader, "list", yields_batches=regroups_rows or reader.batched_output)
        self._layout, self._padded = reader.layout, options.variable_shapes == "padded"
        self._fields = [options.plain(field, _WIDER_DTYPES) for field in reader.fields]
        self._names = [field.name for field in reader.fields]
        self._is_list = [p.dtype.hasobject or not (p.field.is_fixed_shape or self._padded) for p in self._fields]
        self._nulls = UnfilledNulls(reader, self._fields)
        has_no_nulls = [p.null_fill is not None or not p.field.nullable for p in self._fields]
        self._can_prepare = [p.field.is_fixed_shape and ok for p, ok in zip(self._fields, has_no_nulls, strict=True)]

    def prepared(self, columns: Sequence[Batch]) -> list[Batch]:
        """A chunk's columns, with the work done that is the same for all its batches: filling nulls, and casting."""
        return [
            plain.dense(column) if is_ready else column
            for plain, column, is_ready in zip(self._fields, columns, self._can_prepare, strict=True)
        ]

    def batch(self, columns: Sequence[Batch]) -> dict[Any, Any]:
        if all(self._can_prepare):  # a fast path for the usual case, which matters for wide tables
            return self._named([_to_torch(p.dense(column)) for p, column in zip(self._fields, columns, strict=True)])
        return self._named(self._converted(columns, _to_torch, self._is_list))

    def rows(self, columns: Sequence[Batch]) -> list[dict[Any, Any]]:
        """Rows of tensors. torch's `default_collate` takes no None, so all rows withhold a field that has nulls."""
        converted = self._converted(columns, _to_torch, [False] * len(columns))
        return list(map(self._named, rows_of(converted, len(columns[0]))))

    def numpy_rows(self, columns: Sequence[Batch]) -> list[dict[Any, Any]]:
        """Rows for a user's `collate_fn`, with None for a null that has no fill."""
        converted = self._converted(columns, lambda values: values, [True] * len(columns))
        return list(map(self._named, rows_of(converted, len(columns[0]))))

    def _converted(self, columns: Sequence[Batch], convert: Callable[[Any], Any], is_list: list[bool]) -> list[Any]:
        def column(number: int) -> Any:
            return convert(self._plain(self._fields[number], columns[number]))

        return collatable(self._names, column, self._nulls.found_in(columns), is_list)

    def _plain(self, plain: PlainField, column: Batch) -> Array | list[Array]:
        if plain.field.is_fixed_shape:
            return plain.dense(column)
        return plain.padded(column) if self._padded else plain.cells(column)

    def _named(self, values: Sequence[Any]) -> dict[Any, Any]:
        if self._layout.by_offset is None:
            return dict(zip(self._names, values, strict=True))
        return {offset: row._asdict() for offset, row in self._layout.assemble(values).items()}


def decimal_friendly_collate(batch: Sequence[Any]) -> Any:
    """torch's `default_collate`, except that decimals and text stay lists, as does any field with a None.

    Args:
        batch: The rows.

    Example:
        >>> from unischema.adapters.torch import decimal_friendly_collate
        >>> decimal_friendly_collate([{"id": 1, "name": "a"}, {"id": 2, "name": "b"}])
        {'id': tensor([1, 2]), 'name': ['a', 'b']}
    """
    first = batch[0]
    if isinstance(first, Decimal | str | bytes) or any(value is None for value in batch):
        return list(batch)
    if isinstance(first, np.ndarray) and first.dtype.hasobject:
        return [array.tolist() for array in batch]
    if isinstance(first, np.number):  # torch's own way fails on uint64
        return torch.from_numpy(np.array(batch))
    if isinstance(first, Mapping):
        return {key: decimal_friendly_collate([row[key] for row in batch]) for key in first}
    return torch.utils.data.default_collate(batch)


def _to_torch(values: Array | list[Array]) -> Any:
    if isinstance(values, list):
        return [_to_torch(cell) for cell in values]
    if values.dtype.hasobject:
        return values.tolist()
    return torch.from_numpy(values if values.flags.carray else values.copy())  # C-ordered and writable
