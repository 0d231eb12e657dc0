"""Columns of Parquet files that others wrote, in the types of their fields."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from unischema.dataset.parquet.arrays import as_lists, is_ml_vector
from unischema.errors import DataError
from unischema.schema import UnischemaField, columns


def flatten(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    """The columns by name, with a struct's members as `struct.member`.

    A list of structs gives a list for each member. A map gives the two lists `map.key` and `map.value`.
    """
    flat: dict[str, pa.ChunkedArray] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if members := members_of(pa.field(name, column.type)):
            arrays = _members(columns.one_chunk(column))
            flat |= flatten(pa.Table.from_arrays(arrays, [member.name for member in members]))
        if not members or is_ml_vector(column.type):
            flat[name] = column
    return flat


def members_of(column: pa.Field) -> list[pa.Field]:
    """The columns that one step of `flatten` makes of a column. None for a column that holds no struct or map."""
    kind = column.type
    if pa.types.is_struct(kind):
        return list(column.flatten())
    if pa.types.is_map(kind):
        element = pa.struct([("key", kind.key_type), ("value", kind.item_type)])
    elif columns.is_list(kind):
        element = kind.value_type
    else:
        return []
    return [pa.field(each.name, pa.list_(each.type)) for each in members_of(pa.field(column.name, element))]


def _members(column: pa.Array) -> list[pa.Array]:
    if pa.types.is_struct(column.type):
        return list(column.flatten())
    if pa.types.is_map(column.type):
        pairs = pa.field("entries", pa.struct([column.type.key_field, column.type.item_field]), nullable=False)
        column = column.view(pa.list_(pairs))
    nulls = columns.null_mask(column)
    lengths = np.where(nulls, 0, columns.list_lengths(column))
    return [columns.list_column(lengths, each, nulls) for each in _members(column.flatten())]


def plain_column(column: pa.Array) -> pa.Array:
    """Without an extension type or a dictionary, and with tensors and vectors as lists."""
    column = as_lists(column)
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def conform(column: pa.Array | pa.ChunkedArray, field: UnischemaField) -> pa.Array:
    """A column in the type that its field would be written with."""
    wanted = field.arrow_field.type
    try:
        column = columns.one_chunk(column)
        column = plain_column(column)
        if pa.types.is_float16(column.type):  # older Arrow can't cast these
            bits = column.view(pa.uint16())
            widened = columns.from_numpy(columns.to_numpy(column).astype(np.float32))
            validity = bits.is_valid().buffers()[1]
            column = pa.Array.from_buffers(pa.float32(), len(column), [validity, widened.buffers()[1]])
        return column if column.type == wanted else column.cast(wanted)
    except pa.ArrowException as error:
        raise DataError(
            f"its {column.type} column can't be read as {wanted} ({error}). "
            "Leave it out of schema_fields, or write the file again.",
            field=field.name,
        ) from None


def constant_column(text: str | None, field: UnischemaField, rows: int) -> pa.Array:
    """The column for a value that a partition's folder name gives."""
    if text is None:
        return pa.nulls(rows, field.arrow_field.type)
    cell = np.frombuffer(text.encode(errors="replace"), np.uint8)
    return conform(columns.binary_from_rows(np.tile(cell, (rows, 1))).view(pa.string()), field)
