"""Writes the `_common_metadata` by which stock Petastorm reads a dataset, without importing Petastorm."""

import json
import keyword
import re
import unicodedata
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from unischema.schema import Unischema, UnischemaField, dtypes
from unischema.schema.codecs.image import CompressedImageCodec
from unischema.schema.codecs.lists import ListCodec
from unischema.schema.codecs.media import MediaCodec
from unischema.schema.codecs.ndarray import CompressedNdarrayCodec, NdarrayCodec
from unischema.schema.codecs.scalar import ScalarCodec

PICKLE_KEY = b"dataset-toolkit.unischema.v1"
ROW_GROUPS_KEY = b"dataset-toolkit.num_row_groups_per_file.v1"
JSON_KEY = b"unischema.schema.v1"

SPARK_TYPES = {
    "boolean": "BooleanType",
    "tinyint": "ByteType",
    "smallint": "ShortType",
    "int": "IntegerType",
    "bigint": "LongType",
    "float": "FloatType",
    "double": "DoubleType",
    "string": "StringType",
    "binary": "BinaryType",
    "date": "DateType",
    "timestamp": "TimestampType",
    "timestamp_ntz": "TimestampType",
}

# The columns that Petastorm assumes for a scalar without a codec. With a ScalarCodec, it loads pyspark.
BARE_COLUMNS = {
    "bool": "boolean",
    "int8": "tinyint",
    "uint8": "smallint",
    "int16": "smallint",
    "uint16": "int",
    "int32": "int",
    "int64": "bigint",
    "float32": "float",
    "float64": "double",
    "str": "string",
    "bytes": "string",
}
_NUMPY_NAMES = {
    "bool": "bool_",
    "str": "str_",
    "bytes": "bytes_",
    "date": "datetime64",
    "timestamp": "datetime64",
}
_SCHEMA_ATTRIBUTES = (
    "fields",
    "as_spark_schema",
    "create_schema_view",
    "from_arrow_schema",
    "make_namedtuple",
    "make_namedtuple_tf",
)


def common_metadata(schema: Unischema, row_groups: Mapping[str, int], columns: pa.Schema | None = None) -> bytes:
    """The whole file. `row_groups` maps each data file's relative path to its number of row groups.

    `columns` is the data files' own schema, where another writer made them.
    """
    entries = {
        PICKLE_KEY: pickle_schema(schema),
        ROW_GROUPS_KEY: json.dumps(dict(row_groups), sort_keys=True).encode(),
        JSON_KEY: json.dumps(schema.to_json()).encode(),
    }
    # Spark takes a folder's columns from this file, so it has them all, even those hidden from Petastorm.
    columns = schema.as_arrow_schema() if columns is None else columns
    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, columns.with_metadata({**(columns.metadata or {}), **entries})).close()
    return bytes(sink.getvalue())


def inexpressible(schema: Unischema) -> dict[str, str]:
    """The fields that Petastorm would fail on or misread, with the reason. They are hidden from Petastorm."""
    return {name: reason for name, field in schema.fields.items() if (reason := _obstacle(field))}


def _obstacle(field: UnischemaField) -> str | None:
    name, codec = field.name, field.stored_codec
    if not _is_identifier(name) or keyword.iskeyword(name) or name.startswith("_"):
        return "Petastorm needs a name that is a Python identifier with no leading underscore"
    if isinstance(codec, CompressedImageCodec):
        grey_or_rgb = field.shape[2:] in ((), (1,), (3,))
        return None if grey_or_rgb else "Petastorm decodes only grey and RGB images"
    if isinstance(codec, ListCodec):
        if len(field.shape) > 1 or field.type_name in ("date", "timestamp"):
            return "Petastorm reads no nested lists, nor lists of times; it does read `codec: ndarray`"
    elif isinstance(codec, ScalarCodec):
        column = codec.column_type(field)
        if column == "timestamp_ns":
            return "Petastorm would drop the nanoseconds"
        if column.startswith("timestamp") and field.nullable:
            return "Petastorm fails on a null timestamp"
        if (field.type_name, column) == ("str", "binary"):
            return "Petastorm reads only ASCII text from a binary column"
    elif isinstance(codec, MediaCodec):
        return "Petastorm has no codec for sound or video. This matters only if you read the dataset with Petastorm"
    elif not isinstance(codec, NdarrayCodec | CompressedNdarrayCodec):
        return "Petastorm refuses to load a custom codec"
    return None


def _is_identifier(name: str) -> bool:
    # Python normalises the identifiers in a named tuple's source, but not the keywords of a call.
    return name.isidentifier() and unicodedata.normalize("NFKC", name) == name


def pickle_schema(schema: Unischema) -> bytes:
    """Petastorm's own schema, pickled. Protocol 0 is ASCII, and Parquet's footer is meant for text."""
    hidden = inexpressible(schema)
    fields = {name: _field(field) for name, field in schema.fields.items() if name not in hidden}
    ordered = _call(_name("collections", "OrderedDict")) + _entries(fields)
    attributes = {name: field for name, field in fields.items() if name not in _SCHEMA_ATTRIBUTES}
    # The name becomes that of a named tuple.
    name = schema.name if _is_identifier(schema.name) else re.sub(r"\W|^(?=\d)", "_", schema.name, flags=re.A)
    state = {"_name": _text(name), "_fields": ordered, **attributes}
    return f"{_instance('petastorm.unischema', 'Unischema', state)}.".encode("ascii")


def _field(field: UnischemaField) -> str:
    shape = field.shape
    if isinstance(field.stored_codec, CompressedImageCodec) and shape[2:] == (1,):
        shape = shape[:2]  # as OpenCV decodes it
    return _call(
        _name("petastorm.unischema", "UnischemaField"),
        _text(field.name),
        _dtype(field),
        _tuple(*map(_plain, shape)),
        _codec(field),
        _plain(field.nullable),
    )


def _dtype(field: UnischemaField) -> str:
    # Petastorm calls this class on a cell, and np.str_ would turn a whole list into one string.
    if isinstance(field.stored_codec, ListCodec) and field.type_name not in dtypes.NUMBERS:
        return _name("numpy", "object_")
    if field.type_name == "decimal":
        return _name("decimal", "Decimal")
    return _name("numpy", _NUMPY_NAMES.get(field.type_name, field.type_name))


def _codec(field: UnischemaField) -> str:
    codec = field.stored_codec
    if isinstance(codec, CompressedImageCodec):
        state = {"_image_codec": _text(f".{codec.image_codec}"), "_quality": _plain(codec.quality)}
        return _instance("petastorm.codecs", "CompressedImageCodec", state)
    if isinstance(codec, NdarrayCodec):
        return _instance("petastorm.codecs", "NdarrayCodec", {})
    if isinstance(codec, CompressedNdarrayCodec):
        return _instance("petastorm.codecs", "CompressedNdarrayCodec", {})
    if not isinstance(codec, ScalarCodec) or codec.column_type(field) == BARE_COLUMNS.get(field.type_name):
        return _plain(None)
    column = codec.arrow_type(field)
    if pa.types.is_decimal(column):
        digits = {"precision": column.precision, "scale": column.scale, "hasPrecisionInfo": True}
        spark_type = _instance("pyspark.sql.types", "DecimalType", {k: _plain(v) for k, v in digits.items()})
    elif codec.column_type(field) in SPARK_TYPES:
        spark_type = _instance("pyspark.sql.types", SPARK_TYPES[codec.column_type(field)], {})
    else:
        return _plain(None)
    return _instance("petastorm.codecs", "ScalarCodec", {"_spark_type": spark_type})


# Each of these gives the opcodes that leave one object on the unpickler's stack.


def _name(module: str, name: str) -> str:
    return f"c{module}\n{name}\n"


def _text(text: str) -> str:
    escaped = re.sub(r"[^ -\[\]-~]", lambda match: f"\\U{ord(match[0]):08x}", text)
    return f"V{escaped}\n"


def _plain(value: int | None) -> str:
    if value is None:
        return "N"
    return f"I{value:02d}\n" if isinstance(value, bool) else f"I{value:d}\n"


def _tuple(*items: str) -> str:
    return f"({''.join(items)}t"


def _call(function: str, *arguments: str) -> str:
    return f"{function}{_tuple(*arguments)}R"


def _entries(items: Mapping[str, str]) -> str:
    """Fills the mapping that is on the stack."""
    return "".join(f"{_text(key)}{value}s" for key, value in items.items())


def _instance(module: str, name: str, state: Mapping[str, str]) -> str:
    # `copyreg` and its like are not on Petastorm's list of allowed modules, but their Python 2 names are.
    bare = _call(_name("copy_reg", "_reconstructor"), _name(module, name), _name("__builtin__", "object"), _plain(None))
    return f"{bare}(d{_entries(state)}b" if state else bare
