"""Petastorm's schema classes and helpers: subclasses of ours, with the extra methods that Petastorm programs use."""

from __future__ import annotations

import reprlib
import warnings
from collections.abc import Iterable, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from unischema import schema as core
from unischema.adapters.petastorm.errors import RowError
from unischema.adapters.petastorm.filesystems import as_filesystem
from unischema.errors import SchemaError
from unischema.formats.arrow_schema import infer_schema
from unischema.formats.opening import open_table
from unischema.options import check_choice, require, suggest
from unischema.read.fetch.storage import ReaderStorage
from unischema.read.legacy import HDFS_DRIVERS
from unischema.schema.codecs import column_types
from unischema.schema.codecs.scalar import ScalarCodec
from unischema.schema.field import as_codec
from unischema.schema.rows import row_type
from unischema.schema.unischema import as_schema, matching_names, name_and_fields, spark_type


@dataclass(frozen=True, eq=False, repr=False)
class UnischemaField(core.UnischemaField):
    """A `unischema.UnischemaField` whose `ScalarCodec` may name any Spark type, such as text for a number.

    As in Petastorm, a `np.bytes_` scalar without a codec is stored in a column of text.

    Args:
        name: The column's name.
        numpy_dtype: The element type.
        shape: The size of each axis, with None for one that varies.
        codec: How values are stored.
        nullable: Whether a row may lack a value.
        spark_column: The column's type, if it is of another kind than the dtype. It is taken from the codec.

    Raises:
        SchemaError: An argument is invalid.

    Example:
        >>> from unischema.adapters.petastorm import ScalarCodec, UnischemaField
        >>> UnischemaField("zip", "int32", (), ScalarCodec("string")).spark_column
        'string'
    """

    spark_column: str | None = None

    def __post_init__(self) -> None:
        codec = as_codec(self.codec)
        is_scalar = isinstance(codec, ScalarCodec) and not self.shape
        object.__setattr__(self, "codec", None if is_scalar else codec)
        super().__post_init__()
        if codec is None and self.type_name == "bytes" and not self.shape:
            self._store_with(ScalarCodec("string"))
        elif isinstance(codec, ScalarCodec) and is_scalar:
            try:
                codec.check(self)
            except SchemaError:
                object.__setattr__(self, "spark_column", codec.spark_type)
            else:
                self._store_with(codec)

    def _store_with(self, codec: ScalarCodec) -> None:
        object.__setattr__(self, "codec", codec)
        vars(self).pop("stored_codec", None)  # cached while the field had no codec


class Unischema(core.Unischema):
    """A `unischema.Unischema` with Petastorm's further methods.

    Args:
        name: What messages and the stored schema call it.
        fields: Its fields: ours or Petastorm's.

    Raises:
        SchemaError: Two fields share a name, or an item isn't a field.

    Example:
        >>> import pyarrow.parquet
        >>> from unischema.adapters.petastorm import Unischema
        >>> list(Unischema.from_arrow_schema(pyarrow.parquet.ParquetDataset("digits")).fields)
        ['idx', 'digit', 'image']
    """

    def __init__(self, name: str, fields: Iterable[Any]) -> None:
        super().__init__(name, map(_as_field, fields))

    def create_schema_view(self, fields: Iterable[core.UnischemaField | str]) -> Unischema:
        """The schema of some fields. Field objects come first, in the order given. A pattern may match nothing.

        Args:
            fields: Field objects, names, or regular expressions that match whole names.

        Raises:
            SchemaError: A field object isn't of this schema, or an item is neither a field nor text.
        """
        listed = [fields] if isinstance(fields, str) else list(fields)
        patterns = [each for each in listed if isinstance(each, str)]
        names = [_as_field(each).name for each in listed if not isinstance(each, str)]
        for name in names:
            if name not in self.fields:
                raise SchemaError(f"{name!r} does not belong to the schema {self.name!r}. {suggest(name, self.fields)}")
        names += [field.name for field in match_unischema_fields(self, patterns)]
        return Unischema(self.name, [self.fields[name] for name in dict.fromkeys(names)])

    def as_spark_schema(self) -> Any:
        """The types of the stored columns, as a pyspark `StructType`."""
        types, struct = require("pyspark.sql.types", "spark", "as_spark_schema()"), super().as_spark_schema()
        for column in struct:
            if declared := getattr(self.fields[column.name], "spark_column", None):
                column.dataType = spark_type(column_types.arrow_type(declared), types)
        return struct

    def make_namedtuple_tf(self, *values: Any, **named: Any) -> Any:
        """A row as a reader gives it, from values by position or by name."""
        return self._get_namedtuple()(*values, **named)

    def _get_namedtuple(self) -> Any:
        """Petastorm has no public name for the class of a row, so its programs use this one."""
        return row_type(tuple(self.fields))

    @classmethod
    def from_arrow_schema(cls, parquet_dataset: Any, omit_unsupported_fields: bool = True) -> Unischema:
        """The schema of plain Parquet. Its fields have no codecs.

        Args:
            parquet_dataset: A `pyarrow.parquet.ParquetDataset`, or a `pyarrow.Schema`.
            omit_unsupported_fields: Whether to leave out, with a warning, a column that no field can stand for.

        Raises:
            SchemaError: There is such a column, and it may not be left out.
        """
        # Without codecs, fields don't tell one kind of decimal from another.
        columns = [
            column.with_type(pa.decimal128(38, 18)) if pa.types.is_decimal(column.type) else column
            for column in _arrow_schema(parquet_dataset)
        ]
        schema, unreadable = infer_schema("inferred_schema", {"the dataset": pa.schema(columns)})
        for name, kind in unreadable.items():
            if not omit_unsupported_fields:
                raise SchemaError(f"The column {name!r} is a {kind}, which no field can stand for. Leave it out.")
            warnings.warn(f"The column {name!r} is a {kind}, and is left out.", stacklevel=2)
        return cls(schema.name, [field._replace(codec=None) for field in schema.fields.values()])


def _arrow_schema(dataset: Any) -> pa.Schema:
    if isinstance(found := getattr(dataset, "schema", dataset), pa.Schema):
        return found
    # The ParquetDataset of pyarrow 14 and before, with use_legacy_dataset=True.
    keys = [pa.field(each.name, each.dictionary.type, False) for each in dataset.partitions or ()]
    return pa.schema([*keys, *dataset.pieces[0].get_metadata().schema.to_arrow_schema()])


def _as_field(given: Any) -> core.UnischemaField:
    if isinstance(given, core.UnischemaField):
        return given
    if not hasattr(given, "numpy_dtype"):
        raise SchemaError(f"A field must be either a string or a UnischemaField, not {reprlib.repr(given)}.")
    return UnischemaField(given.name, given.numpy_dtype, given.shape, given.codec, bool(given.nullable))


def as_petastorm_schema(given: Any) -> core.Unischema:
    """Return our own schema unchanged, and convert Petastorm's to the more permissive `Unischema` of this module."""
    return as_schema(given) if isinstance(given, core.Unischema | Mapping) else Unischema(*name_and_fields(given))


def match_unischema_fields(schema: Any, field_regex: Iterable[str] | None) -> list[Any]:
    """The fields whose whole names match any of some patterns, in the schema's order.

    Args:
        schema: A `Unischema`.
        field_regex: Names or regular expressions.

    Raises:
        SchemaError: One isn't a valid regular expression.

    Example:
        >>> from unischema.adapters.petastorm import get_schema_from_dataset_url, match_unischema_fields
        >>> [field.name for field in match_unischema_fields(get_schema_from_dataset_url("digits"), ["i.*"])]
        ['idx', 'image']
    """
    names = {name for pattern in field_regex or () for name in matching_names(pattern, schema.fields)}
    return [field for name, field in schema.fields.items() if name in names]


def insert_explicit_nulls(unischema: Any, row_dict: MutableMapping[str, Any]) -> None:
    """Put None in a row for each nullable field that it lacks.

    Args:
        unischema: The row's schema.
        row_dict: Values by field name. It is changed in place.

    Raises:
        DataError: It lacks a field that isn't nullable.

    Example:
        >>> from unischema.adapters.petastorm import Unischema, UnischemaField, insert_explicit_nulls
        >>> row = {}
        >>> insert_explicit_nulls(Unischema("S", [UnischemaField("note", str, nullable=True)]), row)
        >>> row
        {'note': None}
    """
    for name, field in unischema.fields.items():
        if name not in row_dict and not field.nullable:
            raise RowError("it has no value. Supply one, or make the field nullable.", field=name)
        row_dict.setdefault(name, None)


def get_schema_from_dataset_url(
    dataset_url_or_urls: Any,
    hdfs_driver: str = "libhdfs3",
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
) -> Unischema:
    """The schema that is stored with a dataset. For plain Parquet it is inferred.

    Args:
        dataset_url_or_urls: A folder, or a list of files.
        hdfs_driver: "libhdfs" or "libhdfs3". Both read the same.
        storage_options: Settings of the store.
        filesystem: An fsspec or pyarrow file system to read through.

    Raises:
        NotFoundError: There is no such dataset.
        DataError: The stored schema is damaged.

    Example:
        >>> from unischema.adapters.petastorm import get_schema_from_dataset_url
        >>> get_schema_from_dataset_url("digits").image.shape
        (28, 28)
    """
    check_choice(hdfs_driver, HDFS_DRIVERS, "hdfs_driver")
    schema = open_table(dataset_url_or_urls, ReaderStorage(storage_options, as_filesystem(filesystem))).schema
    return Unischema(schema.name, schema.fields.values())


def get_schema(dataset: Any) -> Unischema:
    """The schema that is stored with a pyarrow dataset. For plain Parquet it is inferred.

    Args:
        dataset: A `pyarrow.parquet.ParquetDataset`.

    Raises:
        DataError: The stored schema is damaged.

    Example:
        >>> import pyarrow.parquet
        >>> from unischema.adapters.petastorm import get_schema
        >>> get_schema(pyarrow.parquet.ParquetDataset("digits")).image.shape
        (28, 28)
    """
    if hasattr(dataset, "paths"):  # pyarrow 14 and before, with use_legacy_dataset=True
        return get_schema_from_dataset_url(dataset.paths, filesystem=dataset.fs)
    return get_schema_from_dataset_url(dataset.files, filesystem=dataset.filesystem)
