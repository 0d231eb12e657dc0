"""Fields for the columns of Parquet files that others wrote."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from unischema.dataset.parquet.arrays import as_list_type
from unischema.dataset.parquet.conforming import members_of
from unischema.errors import DataError
from unischema.schema import Unischema, UnischemaField
from unischema.schema.codecs.lists import ListCodec
from unischema.schema.codecs.scalar import ScalarCodec

# Partition values that count as integers. Leading zeros don't match, so "007" stays text.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_PLAIN_TYPES = {
    "halffloat": "float16",
    "float": "float32",
    "double": "float64",
    "bool": "bool",
    **dict.fromkeys(("string", "large_string", "string_view", "null"), "str"),
    **dict.fromkeys(("binary", "large_binary", "binary_view"), "bytes"),
}


def infer_schema(
    name: str, stored: Mapping[str, pa.Schema], partitions: Sequence[Mapping[str, str | None]] = ()
) -> tuple[Unischema, dict[str, str]]:
    """Infer one schema from `stored`, each file's Arrow schema. Also returns the types of unsupported columns.

    Structs and maps become fields as `flatten` names them. A column that some files lack is nullable.
    """
    fields, unreadable = {}, {}
    for column in _unified(stored):
        if field := _field_for(column):
            fields[column.name] = field
        else:
            unreadable[column.name] = str(column.type)
    for key in dict.fromkeys(key for partition in partitions for key in partition if key not in fields):
        values = {partition.get(key) for partition in partitions}
        integers = all(_INTEGER.fullmatch(value) for value in values if value is not None)
        fields[key] = UnischemaField(key, "int64" if integers else "str", nullable=None in values)
    return Unischema(name, fields.values()), unreadable


def _unified(stored: Mapping[str, pa.Schema]) -> list[pa.Field]:
    found: dict[str, tuple[pa.Field, str]] = {}
    present: list[set[str]] = []
    for source, schema in stored.items():
        present.append(set())
        for column in (leaf for top in schema for leaf in _leaves(top)):
            if column.name in present[-1]:
                raise DataError(f"it has two columns named {column.name!r}. Rename one.", source=source)
            present[-1].add(column.name)
            before, first_source = found.get(column.name, (column, source))
            try:
                both = pa.unify_schemas([pa.schema([before]), pa.schema([column])], promote_options="permissive")
            except pa.ArrowException:
                raise DataError(
                    f"it is {column.type} here, but {before.type} in {first_source}. Read these files apart.",
                    source=source,
                    field=column.name,
                ) from None
            found[column.name] = both.field(0), first_source
    everywhere = set.intersection(*present)
    return [column if name in everywhere else column.with_nullable(True) for name, (column, _) in found.items()]


def _leaves(column: pa.Field) -> Iterator[pa.Field]:
    column = column.with_type(as_list_type(column.type))
    if members := members_of(column):
        for member in members:
            yield from _leaves(member)
    else:
        kind = getattr(column.type, "storage_type", column.type)
        yield column.with_type(kind.value_type if pa.types.is_dictionary(kind) else kind)


def _field_for(column: pa.Field) -> UnischemaField | None:
    kind = column.type
    shape: list[int | None] = []
    while pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        shape.append(getattr(kind, "list_size", None))
        kind = kind.value_type
    element = _element_of(kind.value_type if pa.types.is_dictionary(kind) else kind)
    if element is None or not column.name:
        return None
    dtype, column_type = element
    codec = ListCodec(column_type) if shape else ScalarCodec(column_type)
    return UnischemaField(column.name, dtype, tuple(shape), codec, column.nullable)


def _element_of(kind: pa.DataType) -> tuple[str, str | None] | None:
    """The dtype and column type for an Arrow type."""
    if pa.types.is_integer(kind):
        return str(kind), None
    if pa.types.is_timestamp(kind):
        return "timestamp", "timestamp_ns" if kind.unit == "ns" else "timestamp" if kind.tz else None
    if pa.types.is_date(kind):
        return "date", None
    if pa.types.is_decimal(kind) and kind.precision <= 38 and 0 <= kind.scale <= kind.precision:
        return "decimal", f"decimal({kind.precision},{kind.scale})"
    dtype = "bytes" if pa.types.is_fixed_size_binary(kind) else _PLAIN_TYPES.get(str(kind))
    return (dtype, None) if dtype else None
