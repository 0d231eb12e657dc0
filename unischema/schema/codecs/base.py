"""What every codec provides, and the register of codecs by name."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.errors import SchemaError
from unischema.schema import columns, dtypes
from unischema.schema.ragged import Batch
from unischema.schema.values import Shape


class FieldLike(Protocol):
    """What a codec may ask of a `UnischemaField`."""

    @property
    def name(self) -> str: ...
    @property
    def numpy_dtype(self) -> Any: ...
    @property
    def type_name(self) -> str: ...
    @property
    def array_dtype(self) -> np.dtype[Any]: ...
    @property
    def shape(self) -> Shape: ...
    @property
    def nullable(self) -> bool: ...
    @property
    def is_fixed_shape(self) -> bool: ...
    @property
    def fixed_shape(self) -> tuple[int, ...]: ...


@dataclass(frozen=True, slots=True)
class Encoded:
    """A cell that is checked and encoded already, and is stored as it is."""

    cell: Any


CODECS: dict[str, Callable[..., Codec]] = {}
"""What builds each codec, by the name that `codec:` gives it. Its parameters are the codec's keys in a field."""


def register(name: str, build: Callable[..., Codec]) -> None:
    known = CODECS.get(name, build)
    if known.__qualname__ != build.__qualname__:  # defining the same class again is allowed, as in a notebook
        raise SchemaError(f"There is a codec named {name!r} already, in {known.__module__}. Choose another name.")
    CODECS[name] = build


class Codec(ABC):
    """Turns a field's values into cells and back.

    A codec is a frozen dataclass, declared as `class MyCodec(Codec, name="mine")`. That name registers it, so that
    job files and stored schemas can say `codec: mine`. The fields of the dataclass are its options there.
    """

    is_native: ClassVar[bool] = False
    """The column holds the values themselves, so any engine can query it."""
    is_scalar: ClassVar[bool] = False
    """A cell is one plain value, so Parquet's statistics and dictionaries apply."""
    is_dense: ClassVar[bool] = False
    """Decoding is quick, and a value takes no more room than its cell."""
    compression: ClassVar[tuple[str, int | None]] = ("zstd", None)
    """Parquet's compression for the column, and its level if not the default."""
    _registered_as: ClassVar[str]

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name is not None:
            cls._registered_as = name
            register(name, cls)

    @property
    def image_format(self) -> str | None:
        """`png` or `jpeg` if the cells are image files."""
        return None

    @property
    def file_format(self) -> str | None:
        """The format's name if the cells are ordinary media files. Purges and searches compare such cells first."""
        return self.image_format

    @property
    def is_lossy(self) -> bool:
        """Whether decoding only comes close to what was encoded, so that the values can't be labels."""
        return False

    @property
    def has_side_index(self) -> bool:
        """Whether the row index stores something for each cell that speeds up decoding: see `IndexedCodec`."""
        return False

    def stored_side_index(self, cell: memoryview, checksum: int) -> bytes:
        """The bytes that the row index stores for a cell, whose XXH3 is `checksum`."""
        return b""

    def remember_side_index(self, cell: memoryview, stored: memoryview) -> None:  # noqa: B027
        """Called for a cell that is about to be copied, so that a codec can avoid indexing it again."""

    @abstractmethod
    def check(self, field: FieldLike) -> None:
        """Raise a SchemaError if this codec can't store the field."""

    @abstractmethod
    def encode(self, field: FieldLike, value: Any) -> Any:
        """The cell for a value that isn't null; a DataError if the value doesn't fit the field."""

    @abstractmethod
    def decode(self, field: FieldLike, cell: Any) -> Any:
        """The value of a cell that isn't null."""

    def to_json(self) -> dict[str, Any]:
        """The keys that declare this codec in a stored field."""
        if not hasattr(self, "_registered_as"):
            raise SchemaError(f'{self!r} has no name to be stored under. Give its class one: (Codec, name="mine").')
        options = inspect.signature(CODECS.get(self._registered_as, type(self))).parameters
        return {"codec": self._registered_as} | {option: getattr(self, option) for option in options}

    def arrow_type(self, field: FieldLike) -> pa.DataType:
        return pa.binary()

    def array_dtype(self, field: FieldLike) -> np.dtype[Any]:
        return dtypes.array_dtype(field.type_name)

    def column_of(self, field: FieldLike, cells: Sequence[Any]) -> pa.Array:
        """The column that holds cells from `encode`, and None for nulls."""
        kind = self.arrow_type(field)
        # The usual cases avoid pa.array, which would make every task's process import pandas.
        if kind == pa.binary() and all(type(cell) is bytes for cell in cells):
            return columns.binary_from_cells(cells, kind)
        if kind == pa.string() and all(type(cell) is str for cell in cells):
            return columns.binary_from_cells([cell.encode() for cell in cells], kind)
        return pa.array(cells, kind)

    def encode_column(self, field: FieldLike, values: NDArray[Any]) -> pa.Array:
        """Encode many values, none of them null, stacked along the first axis."""
        return self.column_of(field, [self.encode(field, value) for value in values])

    def decode_column(self, field: FieldLike, column: pa.Array) -> NDArray[Any]:
        """A new, writable batch: dense for a fixed shape, else an array of objects. Nulls are zeros or None."""
        batch = self.empty_batch(field, column)
        binary = pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)
        for row, cell in enumerate(columns.binary_cells(column) if binary else column.to_pylist()):
            if cell is not None:
                batch[row] = self.decode(field, cell)
        return batch

    def decode_batch(self, field: FieldLike, column: pa.Array, side_indexes: Sequence[memoryview] | None) -> Batch:
        """What a reader calls. It is `decode_column`, except that shapes that vary may come as a `Ragged`."""
        return self.decode_column(field, column)

    def decode_views(self, field: FieldLike, cells: Sequence[memoryview]) -> NDArray[Any] | None:
        """The batch for cells that lie where they were fetched, none of them null, if that needs no Arrow column."""
        return None

    def view(self, field: FieldLike, column: pa.Array) -> NDArray[Any] | None:
        """The decoded batch as a view of the column's own memory, where the cells allow that."""
        return None

    def empty_batch(self, field: FieldLike, column: pa.Array) -> NDArray[Any]:
        if not field.is_fixed_shape:
            return np.empty(len(column), object)
        batch = columns.aligned_empty((len(column), *field.fixed_shape), self.array_dtype(field))
        if column.null_count and batch.dtype != object:
            batch[...] = np.zeros((), batch.dtype)
        return batch
