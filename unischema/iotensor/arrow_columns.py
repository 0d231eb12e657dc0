"""Arrow's types and arrays as columns: shared by every format that is a table."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from unischema.errors import DataError
from unischema.iotensor.column import (
    OBJECT,
    Array,
    Column,
    FileContents,
    Key,
    Shape,
    at_most,
    concatenate,
    objects,
)
from unischema.iotensor.source import Resources

Path = tuple[int, ...]
"""Which child to take at each struct on the way down to a column's values."""

ReadField = Callable[[int, int, int], Sequence[Any]]
"""The Arrow arrays that hold a top-level field's rows from start to stop."""


class ArrowColumn(Column):
    def __init__(
        self,
        label: str,
        arrow_type: Any,
        path: Path,
        count: Callable[[int | None], int],
        read: Callable[[int, int], Sequence[Any]],
    ) -> None:
        dtype, shape = _layout(arrow_type, path)
        super().__init__(label, dtype, shape, nested=None in shape[1:])
        self._path = path
        self._count = count
        self._read = read

    def count_up_to(self, limit: int | None) -> int:
        return self._count(limit)

    def read(self, start: int, stop: int) -> Array:
        return concatenate([to_numpy(piece, self._path) for piece in self._read(start, stop)])


def table_of(resources: Resources, schema: Any, count: Callable[[int | None], int], read: ReadField) -> FileContents:
    """One column for each field. A struct gives one column for each of its members, named `outer.inner`."""
    columns: dict[Key, Column] = {}
    for position, field in enumerate(schema):

        def read_field(start: int, stop: int, position: int = position) -> Sequence[Any]:
            return read(position, start, stop)

        for name, path in _leaves(field.name, field.type, ()):
            if name in columns:
                raise DataError(f"it has two columns named {name!r}. Rename one.", source=resources.name)
            columns[name] = ArrowColumn(resources.label(name), field.type, path, count, read_field)
    return FileContents(columns)


def table_in_memory(resources: Resources, table: Any) -> FileContents:
    """The columns of an in-memory table. Lists that all have the same length become a fixed-size axis."""
    fields = [_with_fixed_lists(column) for column in table.columns]
    schema = pa.schema([(name, field.type) for name, field in zip(table.column_names, fields, strict=True)])
    return table_of(
        resources,
        schema,
        lambda limit: at_most(table.num_rows, limit),
        lambda position, start, stop: fields[position].slice(start, stop - start).chunks,
    )


def to_numpy(array: Any, path: Path) -> Array:
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType):
        values = to_numpy(array.storage, path).reshape(len(array), *kind.shape)
        return values.transpose(0, *(axis + 1 for axis in kind.permutation or range(len(kind.shape))))
    if isinstance(kind, pa.BaseExtensionType):
        return to_numpy(array.storage, path)
    if pa.types.is_dictionary(kind):
        return to_numpy(array.dictionary_decode(), path)
    if pa.types.is_struct(kind):
        return to_numpy(array.flatten()[path[0]], path[1:])
    nulls = np.asarray(array.is_null()) if array.null_count else np.zeros(len(array), bool)
    if _is_list(kind):
        return _lists(array, path, nulls)
    dtype = _scalar_dtype(kind)
    if dtype == OBJECT:
        return objects(array.to_pylist())
    if dtype.kind == "b":
        values = np.array(array.fill_null(False))
    else:
        stored = np.dtype(f"i{kind.bit_width // 8}") if dtype.kind in "Mm" else dtype
        data = array.buffers()[1] or b""
        values = np.frombuffer(data, stored, len(array), array.offset * stored.itemsize).astype(dtype)
    return _masked(values, nulls)


def _lists(array: Any, path: Path, nulls: Array) -> Array:
    if pa.types.is_fixed_size_list(array.type):
        offsets = (array.offset + np.arange(len(array) + 1)) * array.type.list_size
    else:
        offsets = np.asarray(array.offsets) if len(array) else np.zeros(1, int)
    values = to_numpy(array.values.slice(offsets[0], offsets[-1] - offsets[0]), path)
    shape = _layout(array.type, path)[1]
    if None not in shape:
        return _masked(values.reshape(len(array), shape[0] or 0, *values.shape[1:]), nulls)
    bounds = itertools.pairwise((offsets - offsets[0]).tolist())
    return objects(None if null else values[low:high] for null, (low, high) in zip(nulls, bounds, strict=True))


def _masked(values: Array, nulls: Array) -> Array:
    if not nulls.any():
        return values
    if values.dtype == OBJECT:
        values[nulls] = None
        return values
    masked: Array = np.ma.masked_array(values)
    masked[nulls] = np.ma.masked
    return masked


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.MapType)


def _item_type(kind: Any) -> Any:
    return pa.struct([kind.key_field, kind.item_field]) if pa.types.is_map(kind) else kind.value_type


def _leaves(name: str, kind: Any, path: Path) -> Iterator[tuple[str, Path]]:
    if isinstance(kind, pa.BaseExtensionType):
        yield from _leaves(name, kind.storage_type, path)
    elif pa.types.is_struct(kind):
        for position, field in enumerate(kind):
            yield from _leaves(f"{name}.{field.name}", field.type, (*path, position))
    elif _is_list(kind):
        yield from _leaves(name, _item_type(kind), path)
    else:
        yield name, path


def _layout(kind: Any, path: Path) -> tuple[np.dtype[Any], Shape]:
    if isinstance(kind, pa.FixedShapeTensorType):
        order = kind.permutation or range(len(kind.shape))
        return _scalar_dtype(kind.value_type), tuple(kind.shape[axis] for axis in order)
    if isinstance(kind, pa.BaseExtensionType):
        return _layout(kind.storage_type, path)
    if pa.types.is_dictionary(kind):
        return _layout(kind.value_type, path)
    if pa.types.is_struct(kind):
        return _layout(kind[path[0]].type, path[1:])
    if not _is_list(kind):
        return _scalar_dtype(kind), ()
    dtype, shape = _layout(_item_type(kind), path)
    return dtype, (kind.list_size if pa.types.is_fixed_size_list(kind) else None, *shape)


def _scalar_dtype(kind: Any) -> np.dtype[Any]:
    if pa.types.is_boolean(kind):
        return np.dtype(bool)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        code = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
        return np.dtype(f"{code}{kind.bit_width // 8}")
    if pa.types.is_date(kind):
        return np.dtype("M8[D]" if pa.types.is_date32(kind) else "M8[ms]")
    if pa.types.is_timestamp(kind):
        return np.dtype(f"M8[{kind.unit}]")
    if pa.types.is_time(kind) or pa.types.is_duration(kind):
        return np.dtype(f"m8[{kind.unit}]")
    return OBJECT


def _with_fixed_lists(column: Any) -> Any:
    """The column, with each level of lists that has one length throughout made a fixed-size list."""
    kind = column.type
    if not (pa.types.is_list(kind) or pa.types.is_large_list(kind)) or column.null_count:
        return column
    chunks = [chunk for chunk in column.chunks if len(chunk)]
    lengths = {length for chunk in chunks for length in np.unique(np.diff(np.asarray(chunk.offsets))).tolist()}
    if len(lengths) != 1 or not (length := lengths.pop()):
        return column
    values = _with_fixed_lists(pa.chunked_array([chunk.flatten() for chunk in chunks]))
    return pa.chunked_array([pa.FixedSizeListArray.from_arrays(chunk, length) for chunk in values.chunks])
