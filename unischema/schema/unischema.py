"""A named, ordered set of fields."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pyarrow as pa

from unischema.errors import DataError, SchemaError, short_repr
from unischema.options import require, suggest
from unischema.schema.field import UnischemaField, as_field
from unischema.schema.rows import row_type
from unischema.schema.stored import fields_from_json, fields_to_json


class Unischema:
    """The fields of a dataset, in order. Each is in `fields` by name, and is also an attribute.

    Args:
        name: What messages and the stored schema call it.
        fields: `UnischemaField` objects, ours or Petastorm's.

    Raises:
        SchemaError: Two fields share a name, or an item isn't a field.

    Example:
        >>> from unischema import Unischema, UnischemaField
        >>> schema = Unischema("Digits", [UnischemaField("digit", "int64"), UnischemaField("image", "uint8", (28, 28))])
        >>> list(schema.fields), schema.image.shape
        (['digit', 'image'], (28, 28))
        >>> list(schema.create_schema_view(["im.*"]).fields)
        ['image']
        >>> Unischema.from_json(schema.to_json()) == schema
        True
    """

    def __init__(self, name: str, fields: Iterable[UnischemaField]) -> None:
        if not isinstance(name, str):
            raise SchemaError(f"A schema's name must be text, not {name!r}.")
        self._name = name
        self._fields: dict[str, UnischemaField] = {}
        for field in map(as_field, fields):
            if field.name in self._fields:
                raise SchemaError(f"Schema {name!r} has two fields named {field.name!r}. Rename one.")
            self._fields[field.name] = field

    @property
    def name(self) -> str:
        return self._name

    @property
    def fields(self) -> dict[str, UnischemaField]:
        return self._fields

    def __getattr__(self, name: str) -> UnischemaField:
        fields: dict[str, UnischemaField] = self.__dict__.get("_fields", {})
        if name not in fields:
            raise AttributeError(f"The schema has no field {name!r}. {suggest(name, fields)}")
        return fields[name]

    def create_schema_view(self, fields: Iterable[UnischemaField | str]) -> Unischema:
        """The schema of some fields, in declared order.

        Args:
            fields: Field objects, names, or regular expressions that match whole names.

        Raises:
            SchemaError: One of them matches no field.
        """
        chosen: set[str] = set()
        for wanted in [fields] if isinstance(fields, str) else fields:
            name = wanted if isinstance(wanted, str) else as_field(wanted).name
            matches = matching_names(name, self._fields) if name is wanted else self._fields.keys() & {name}
            if not matches:
                raise SchemaError(f"No field of {self._name!r} matches {name!r}. {suggest(name, self._fields)}")
            chosen.update(matches)
        return Unischema(self._name, [field for field in self._fields.values() if field.name in chosen])

    def make_namedtuple(self, **values: Any) -> Any:
        """A row as a reader gives it, from a value for every field."""
        return row_type(tuple(self._fields))(*(values[name] for name in self._fields))

    def encode_row(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """The cells that would be stored for one row.

        Args:
            row: Values by field name. A nullable field may be left out.

        Raises:
            DataError: A name isn't a field's, or a value is missing or doesn't fit its field.
        """
        for name in row:
            if name not in self._fields:
                raise DataError(f"the schema has no such field. {suggest(name, self._fields)}", field=name)
        return {name: field.encode(row.get(name)) for name, field in self._fields.items()}

    def as_arrow_schema(self) -> pa.Schema:
        """The types of the stored columns. An encoded image or array is binary."""
        return pa.schema([field.arrow_field for field in self._fields.values()])

    def as_spark_schema(self) -> Any:
        """The types of the stored columns, as a pyspark `StructType`.

        Raises:
            MissingDependencyError: pyspark isn't installed.
        """
        types = require("pyspark.sql.types", "spark", "as_spark_schema()")
        return types.StructType(
            [types.StructField(f.name, spark_type(f.type, types), f.nullable) for f in self.as_arrow_schema()]
        )

    def to_json(self) -> dict[str, Any]:
        """The stored form, which is also valid as a job file's `schema`."""
        return {"name": self._name, "fields": fields_to_json(self._fields.values())}

    @classmethod
    def from_json(cls, stored: Any) -> Unischema:
        """Undo `to_json`.

        Args:
            stored: What `to_json` gave, or a job file's `schema`.

        Raises:
            SchemaError: It doesn't describe a valid schema.
        """
        return cls(*fields_from_json(stored))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unischema) and (self._name, [*self._fields.values()]) == (
            other._name,
            [*other._fields.values()],
        )

    def __hash__(self) -> int:
        return hash((self._name, *self._fields.values()))

    def __repr__(self) -> str:
        fields = "".join(f"\n    {field!r}," for field in self._fields.values())
        return f"Unischema({self._name!r}, [{fields}\n])"


def matching_names(pattern: str, names: Collection[str]) -> list[str]:
    """The name that equals a pattern, or else the names that it matches whole."""
    try:
        return [pattern] if pattern in names else [name for name in names if re.fullmatch(pattern, name)]
    except re.error as error:
        raise SchemaError(f"{pattern!r} is neither a field's name nor a regular expression ({error}).") from None


def as_schema(given: Any) -> Unischema:
    """Our schema, from ours, Petastorm's or the stored form."""
    if isinstance(given, Unischema):
        return given
    if isinstance(given, Mapping):
        return Unischema.from_json(given)
    return Unischema(*name_and_fields(given))


def name_and_fields(given: Any) -> tuple[str, Iterable[Any]]:
    """The name and fields of Petastorm's schema, which has the name only as a private attribute."""
    if hasattr(given, "_name") and hasattr(given, "fields"):
        return given._name, given.fields.values()
    raise SchemaError(f"Expected a Unischema, not {short_repr(given)}.")


def spark_type(kind: pa.DataType, types: Any) -> Any:
    if pa.types.is_list(kind):
        return types.ArrayType(spark_type(kind.value_type, types))
    if pa.types.is_decimal(kind):
        return types.DecimalType(kind.precision, kind.scale)
    if pa.types.is_uint64(kind):
        return types.DecimalType(20, 0)
    if pa.types.is_timestamp(kind):
        return types.TimestampType() if kind.tz else types.TimestampNTZType()
    names = {"bool": "Boolean", "int8": "Byte", "int16": "Short", "int32": "Integer", "int64": "Long"}
    return getattr(types, f"{names.get(str(kind), str(kind).removesuffix('32[day]').title())}Type")()
