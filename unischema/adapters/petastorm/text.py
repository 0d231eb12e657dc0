"""Text in NumPy's own string types, as Petastorm gives it, so that `np.char` works on it."""

from __future__ import annotations

from typing import Any

import numpy as np

from unischema.read.decode.batches import is_masked
from unischema.read.decode.layout import OutputLayout
from unischema.read.passes import Chunk
from unischema.schema import UnischemaField

_NUMPY_TYPES: dict[str, Any] = {"str": np.str_, "bytes": np.bytes_}


def numpy_text(value: Any, field: UnischemaField) -> Any:
    """Convert text values to NumPy's string types, unless NumPy would drop a trailing NUL from one."""
    kind = _NUMPY_TYPES.get(field.type_name)
    if kind is None or value is None:
        return value
    if not isinstance(value, np.ndarray):
        return kind(value) if _survives(value, kind) else value
    cells = np.ma.filled(value, kind()) if is_masked(value) else value
    if not all(_survives(cell, kind) for cell in cells.flat):
        return value
    converted = cells.astype(kind)
    return np.ma.MaskedArray(converted, np.ma.getmaskarray(value)) if is_masked(value) else converted


def _survives(cell: Any, kind: type) -> bool:
    """Whether the cell converts to `kind` without loss. A transform may have put any object in a text field."""
    if kind is np.str_:
        return isinstance(cell, str) and not cell.endswith("\0")
    return isinstance(cell, bytes) and not cell.endswith(b"\0")


class NumpyTextLayout(OutputLayout):
    def split(self, chunk: Chunk, size: int | None) -> list[Any]:
        # A batch of bytes stays objects, as in Petastorm: each cell would be padded to the largest.
        converted = [
            field.type_name in _NUMPY_TYPES if size is None else field.type_name == "str" and field.is_fixed_shape
            for field in self.fields
        ]
        items = super().split(chunk, size)
        return [self._with_numpy_text(item, converted) for item in items] if any(converted) else items

    def _with_numpy_text(self, item: Any, converted: list[bool]) -> Any:
        each = zip(self.values(item), self.fields, converted, strict=True)
        return self.assemble(numpy_text(value, field) if wanted else value for value, field, wanted in each)
