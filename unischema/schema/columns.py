"""Moving between Arrow and NumPy through their buffers: no copies, and no import of pandas."""

import ctypes
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from unischema.schema import recycling

_ALIGNMENT = 64
_SPARSE = 256
_NUMBER_DTYPES = {pa.from_numpy_dtype(code).id: np.dtype(code) for code in "bhiqBHIQefd"}
_NUMBER_DTYPES[pa.date32().id] = np.dtype(np.int32)


def aligned_empty(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """A new array on a 64-byte boundary, which TensorFlow can take without a copy."""
    dtype = np.dtype(dtype)
    if dtype.hasobject:
        return np.empty(shape, dtype)
    memory = recycling.allocate(math.prod(shape) * dtype.itemsize + _ALIGNMENT)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # far quicker than memory.ctypes.data
    return np.ndarray(shape, dtype, memory, -address % _ALIGNMENT)


def one_chunk(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        if column.num_chunks == 0:
            return pa.nulls(0, column.type)
        column = column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks)
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _bits(buffer: pa.Buffer, column: pa.Array) -> NDArray[np.bool_]:
    first, skip = divmod(column.offset, 8)
    packed = np.frombuffer(buffer, np.uint8)[first:]
    return np.unpackbits(packed, count=skip + len(column), bitorder="little")[skip:].view(np.bool_)


def null_mask(column: pa.Array) -> NDArray[np.bool_]:
    if column.null_count in (0, len(column)):
        return np.full(len(column), column.null_count > 0)
    return ~_bits(column.buffers()[0], column)


def masked(values: NDArray[Any], nulls: NDArray[np.bool_]) -> NDArray[Any]:
    """A batch with its null rows masked. Floats there are NaN, as `np.stack` and the frameworks ignore the mask."""
    mask = np.zeros(values.shape, np.bool_)
    mask[nulls] = True
    if values.dtype.kind != "f":
        return np.ma.MaskedArray(values, mask)
    if nulls.any():
        values = np.require(values, requirements="W")
        values[nulls] = np.nan
    return np.ma.MaskedArray(values, mask, fill_value=np.nan)


def rows_of(batch: NDArray[Any]) -> list[Any]:
    """The values along a batch's first axis, with None for a row that is wholly masked."""
    if not np.ma.is_masked(batch):
        return list(np.asarray(batch))
    nulls: Any = np.ma.getmaskarray(batch).reshape(len(batch), -1).all(axis=1).tolist()
    return [None if null else value for value, null in zip(np.asarray(batch), nulls, strict=True)]


def object_column(values: Sequence[Any]) -> NDArray[Any]:
    """A column of Python values, which NumPy doesn't look into."""
    return np.fromiter(values, object, len(values))


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_binary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def number_dtype(kind: pa.DataType) -> np.dtype[Any]:
    return np.dtype(np.bool_) if pa.types.is_boolean(kind) else _NUMBER_DTYPES[kind.id]


def to_numpy(column: pa.Array) -> NDArray[Any]:
    """A view of a column of numbers, booleans, dates or timestamps. Null slots hold anything."""
    kind = column.type
    if pa.types.is_boolean(kind):
        return _bits(column.buffers()[1], column) if len(column) else np.empty(0, np.bool_)
    is_time = pa.types.is_timestamp(kind) or pa.types.is_date64(kind)
    dtype = np.dtype(f"datetime64[{getattr(kind, 'unit', 'ms')}]") if is_time else _NUMBER_DTYPES[kind.id]
    values = np.frombuffer(column.buffers()[1] or b"", dtype, len(column), column.offset * dtype.itemsize)
    return values.astype("datetime64[D]") if pa.types.is_date32(kind) else values


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """An Arrow column that shares a one-dimensional array of numbers or booleans."""
    data = np.packbits(values, bitorder="little") if values.dtype == np.bool_ else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(data)])


def with_nulls(column: pa.Array, is_null: NDArray[np.bool_]) -> pa.Array:
    """The same cells, of which some are null. The column must be of scalars, and not a slice."""
    return pa.Array.from_buffers(column.type, len(column), [from_numpy(~is_null).buffers()[1], *column.buffers()[1:]])


def offsets(column: pa.Array) -> NDArray[Any]:
    """Where each cell of a binary, string or list column starts, and where the last one ends."""
    kind = column.type
    large = pa.types.is_large_binary(kind) or pa.types.is_large_string(kind) or pa.types.is_large_list(kind)
    dtype = np.dtype(np.int64 if large else np.int32)
    if not len(column):
        return np.zeros(1, dtype)
    return np.frombuffer(column.buffers()[1], dtype, len(column) + 1, column.offset * dtype.itemsize)


def list_lengths(column: pa.Array) -> NDArray[Any]:
    """How many elements `flatten` gives for each cell of a list column, or how many bytes each binary cell has."""
    is_fixed = pa.types.is_fixed_size_list(column.type)
    lengths = np.full(len(column), column.type.list_size) if is_fixed else np.diff(offsets(column))
    return np.where(null_mask(column), 0, lengths) if column.null_count else lengths


def list_column(lengths: NDArray[Any], elements: pa.Array, nulls: NDArray[np.bool_] | None = None) -> pa.Array:
    """A list column whose cells take so many of the elements in turn."""
    bounds = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    kind = pa.list_(pa.field("element", elements.type))
    validity = None if nulls is None else from_numpy(~nulls).buffers()[1]
    return pa.Array.from_buffers(kind, len(lengths), [validity, pa.py_buffer(bounds)], children=[elements])


def take(column: pa.Array, rows: NDArray[np.int64]) -> pa.Array:
    """Some rows. Lists of numbers are copied as runs of bytes, where Arrow would pick each element."""
    kind, numbers = column.type, from_numpy(rows)
    is_flat = pa.types.is_list(kind) and kind.value_type.id in _NUMBER_DTYPES and not column.values.null_count
    if not is_flat or not len(column.values) or len(rows) * _SPARSE < len(column) or column.null_count:
        return column.take(numbers)
    width, elements = kind.value_type.bit_width // 8, column.values
    bounds = (offsets(column).astype(np.int64) + elements.offset) * width
    runs = pa.Array.from_buffers(pa.large_binary(), len(column), [None, pa.py_buffer(bounds), elements.buffers()[1]])
    taken = runs.take(numbers)
    bounds = (offsets(taken) // width).astype(np.int32)
    elements = pa.Array.from_buffers(elements.type, bounds[-1], [None, taken.buffers()[2]])
    return pa.Array.from_buffers(kind, len(rows), [None, pa.py_buffer(bounds)], children=[elements])


def binary_data(column: pa.Array) -> NDArray[np.uint8]:
    """The bytes that `offsets` point into."""
    return np.frombuffer(column.buffers()[2] or b"", np.uint8)


def binary_cells(column: pa.Array) -> list[memoryview | None]:
    """A view of each cell of a binary column."""
    data, bounds = binary_data(column).data, offsets(column).tolist()
    return [
        None if null else data[bounds[row] : bounds[row + 1]] for row, null in enumerate(null_mask(column).tolist())
    ]


def binary_from_rows(rows: NDArray[np.uint8]) -> pa.Array:
    """A binary column with one cell for each row of a C-ordered matrix of under 2 GB."""
    bounds = (np.arange(len(rows) + 1, dtype=np.int64) * rows.shape[1]).astype(np.int32)
    return pa.Array.from_buffers(pa.binary(), len(rows), [None, pa.py_buffer(bounds), pa.py_buffer(rows)])


def binary_from_cells(cells: Sequence[bytes], kind: pa.DataType) -> pa.Array:
    """A binary or string column with no nulls."""
    bounds = np.fromiter(itertools.accumulate(map(len, cells), initial=0), np.int64, len(cells) + 1)
    if bounds[-1] >= 1 << 31:
        return pa.array(cells, kind)
    buffers = [None, pa.py_buffer(bounds.astype(np.int32)), pa.py_buffer(b"".join(cells))]
    return pa.Array.from_buffers(kind, len(cells), buffers)


def text_column(cells: Sequence[str], errors: str = "strict") -> pa.Array:
    """A string column with no nulls. `errors` says what to do with lone surrogates, as for `str.encode`."""
    joined = "".join(cells)
    if joined.isascii() and len(joined) < 1 << 31:
        bounds = np.fromiter(itertools.accumulate(map(len, cells), initial=0), np.int32, len(cells) + 1)
        return pa.Array.from_buffers(
            pa.string(), len(cells), [None, pa.py_buffer(bounds), pa.py_buffer(joined.encode())]
        )
    return binary_from_cells([cell.encode("utf-8", errors) for cell in cells], pa.string())


def matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Which cells of a string column with no nulls hold a match of a regular expression."""
    import pyarrow.compute as pc  # slow to import, and reading doesn't need it

    return to_numpy(pc.match_substring_regex(text, pattern))


def cast_or_none(column: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        column[:8].cast(kind)  # a cast is slow where many values fail
        return column.cast(kind)
    except pa.ArrowInvalid:
        return None


def cell_sizes(column: pa.Array) -> NDArray[np.int64]:
    """About how many bytes each cell holds. It depends on the values alone, not on how they are laid out."""
    if width := fixed_width(column.type):
        return np.full(len(column), width, np.int64)
    bounds = offsets(column).astype(np.int64)
    if not pa.types.is_list(column.type):
        return np.asarray(np.diff(bounds) + 4)
    if width := fixed_width(column.type.value_type):
        return np.array(np.diff(bounds) * width + 4, np.int64)
    before = np.concatenate([[0], np.cumsum(cell_sizes(column.values[bounds[0] : bounds[-1]]))])
    return np.array(np.diff(before[bounds - bounds[0]]) + 4, np.int64)


def fixed_width(kind: pa.DataType) -> int:
    """The bytes of each cell of a stored type, or 0 if they vary."""
    varies = pa.types.is_list(kind) or pa.types.is_binary(kind) or pa.types.is_string(kind)
    return 0 if varies else max(int(kind.bit_width) // 8, 1)
