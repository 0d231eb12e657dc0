"""Reads the Unischema that Petastorm or pycarbon stored with a dataset. Nothing in its pickle ever runs."""

from __future__ import annotations

import json
import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from unischema.dataset.folder import COMMON_METADATA
from unischema.dataset.petastorm_metadata import JSON_KEY, PICKLE_KEY, SPARK_TYPES, pickle_schema
from unischema.errors import DataError, SchemaError
from unischema.formats import inert_pickle
from unischema.formats.arrow_schema import infer_schema
from unischema.formats.inert_pickle import Instance, Name
from unischema.schema import Unischema, UnischemaField, dtypes
from unischema.schema.codecs import column_types, custom
from unischema.schema.codecs.base import Codec
from unischema.schema.codecs.image import CompressedImageCodec
from unischema.schema.codecs.lists import ListCodec
from unischema.schema.codecs.ndarray import CompressedNdarrayCodec, NdarrayCodec
from unischema.schema.codecs.scalar import ScalarCodec
from unischema.schema.values import Shape
from unischema.storage import Storage, urls

# Petastorm's classes, also under the names that the package had before it was published.
_CLASSES = {
    f"{package}.{module}.{name}": name
    for package in ("petastorm", "av.ml.dataset_toolkit", "av.experimental.deepdrive.dataset_toolkit")
    for module, names in (
        ("unischema", ("Unischema", "UnischemaField")),
        ("codecs", ("ScalarCodec", "NdarrayCodec", "CompressedNdarrayCodec", "CompressedImageCodec")),
    )
    for name in names
}
# A dtype's name in unischema, or None for one that no field of ours can have.
_DTYPES: dict[str, str | None] = {
    **{f"numpy.{name}": name for name in dtypes.NUMBERS},
    "numpy.bool_": "bool",
    "numpy.intc": "int32",
    "numpy.uintc": "uint32",
    "numpy.longlong": "int64",
    "numpy.ulonglong": "uint64",
    "numpy.datetime64": "timestamp",
    "numpy.str_": "str",
    "numpy.unicode_": "str",
    "numpy.bytes_": "bytes",
    "numpy.string_": "bytes",
    "decimal.Decimal": "decimal",
    "datetime.date": "date",
    "datetime.datetime": "timestamp",
    "builtins.bool": "bool",
    "builtins.int": "int64",
    "builtins.float": "float64",
    "builtins.str": "str",
    "builtins.bytes": "bytes",
    "builtins.object": None,
    "__builtin__.bool": "bool",
    "__builtin__.int": "int64",
    "__builtin__.long": "int64",
    "__builtin__.float": "float64",
    "__builtin__.unicode": "str",
    "__builtin__.str": "bytes",
    **dict.fromkeys(("__builtin__.object", "numpy.object_", "numpy.void", "numpy.timedelta64")),
    **dict.fromkeys(("numpy.complex64", "numpy.complex128", "numpy.longdouble", "numpy.float128")),
}
_SPARK_COLUMNS = {
    **{f"pyspark.sql.types.{name}": column for column, name in SPARK_TYPES.items()},
    "pyspark.sql.types.TimestampType": "timestamp",
    "pyspark.sql.types.TimestampNTZType": "timestamp_ntz",
}
_DECIMAL_TYPE = "pyspark.sql.types.DecimalType"
_NUMPY_SCALARS = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar")
# Before 3.5 pyspark took over the pickling of every named tuple, UnischemaField included.
_PYSPARK_TUPLE = "pyspark.serializers._restore"

ALLOWED_NAMES = frozenset(
    {*_CLASSES, *_DTYPES, *_SPARK_COLUMNS, *_NUMPY_SCALARS, _DECIMAL_TYPE, _PYSPARK_TUPLE}
    | {"pyspark.sql.types.ArrayType", "numpy.dtype", "collections.OrderedDict"}
    | {"copy_reg._reconstructor", "copyreg._reconstructor", "__builtin__.tuple", "builtins.tuple"}
)

_DAMAGE = (pa.ArrowException, OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError)
_INDEXES_KEY = b"dataset-toolkit.rowgroups_index.v1"
_INDEXERS = {
    "petastorm.etl.rowgroup_indexers.SingleFieldIndexer": False,
    "petastorm.etl.rowgroup_indexers.FieldNotNullIndexer": True,
}
_INDEX_NAMES = ALLOWED_NAMES | {*_INDEXERS, "collections.defaultdict", "builtins.set", "__builtin__.set"}


def stored_indexes(storage: Storage, folder: str) -> dict[str, tuple[str, bool]]:
    """For each row group index that Petastorm built: its field, and whether it is a not-null index."""
    url = urls.join(folder, COMMON_METADATA)
    if not storage.exists(url):
        return {}
    try:
        pickled = (pq.read_metadata(pa.BufferReader(storage.read(url))).metadata or {}).get(_INDEXES_KEY)
        indexers = _mapping(inert_pickle.load(pickled, _INDEX_NAMES.__contains__)) if pickled else {}
        return {name: (str(each.state["_column_name"]), _INDEXERS[each.path]) for name, each in indexers.items()}
    except (inert_pickle.RefusedNameError, *_DAMAGE) as error:
        raise DataError(
            f"its row group indexes can't be read ({error}). Use filters instead.", source=urls.redact(url)
        ) from None


def stored_schema(storage: Storage, folder: str) -> Unischema | None:
    """The schema in a folder's `_common_metadata`; None if that holds none, as when Spark alone wrote it."""
    url = urls.join(folder, COMMON_METADATA)
    content = storage.read(url)
    try:
        return schema_from_metadata(content)
    except DataError as error:
        raise error.at(source=urls.redact(url)) from None


def schema_from_metadata(content: bytes) -> Unischema | None:
    try:
        footer = pq.read_metadata(pa.BufferReader(content))
        entries = footer.metadata or {}
        if PICKLE_KEY not in entries:
            return None
        if JSON_KEY in entries:
            ours = Unischema.from_json(json.loads(entries[JSON_KEY]))
            if pickle_schema(ours) == entries[PICKLE_KEY]:  # they differ if Petastorm has since rewritten the schema
                return ours
        return _schema(inert_pickle.load(entries[PICKLE_KEY], _is_allowed), footer.schema.to_arrow_schema())
    except inert_pickle.RefusedNameError as refusal:
        name = str(refusal)[:200]
        raise DataError(
            f"its pickled schema names {name!r}, which is no part of a Petastorm schema, so it was refused and "
            f"nothing in it ran. If that is a codec of yours, {custom.how_to_supply(name)}."
        ) from None
    except _DAMAGE as error:
        raise DataError(
            f"its schema can't be read ({str(error).rstrip('.')}). Use a backup, or pass schema= to the reader."
        ) from None


def _is_allowed(name: str) -> bool:
    return name in ALLOWED_NAMES or custom.is_registered(name)


def _schema(pickled: Any, columns: pa.Schema) -> Unischema:
    match pickled:
        case Instance(path, state={"_name": str(name), "_fields": fields}) if _CLASSES.get(path) == "Unischema":
            inferred = infer_schema(name, {COMMON_METADATA: columns})[0].fields
            return Unischema(name, [_field(field, inferred) for field in _mapping(fields).values()])
    raise ValueError("it isn't a Unischema")


def _mapping(pickled: Any) -> dict[Any, Any]:
    match pickled:
        case dict():
            return pickled
        case Instance("collections.OrderedDict", ()):
            return pickled.entries
        case Instance("collections.OrderedDict", (list(pairs),)):  # Python 2's way
            return {key: value for key, value in pairs if isinstance(key, str)}
    raise ValueError("a mapping is missing")


def _field(pickled: Any, inferred: dict[str, UnischemaField]) -> UnischemaField:
    match pickled:
        case Instance(path, (_, _, (str(name), dtype, shape, codec, nullable))) if path == _PYSPARK_TUPLE:
            pass
        case Instance(path, (str(name), dtype, shape, codec, nullable)) if _CLASSES.get(path) == "UnischemaField":
            pass
        case _:
            raise ValueError("one of its fields isn't a UnischemaField")
    # Carbon stores names in lower case, and a partition's key has no column.
    column = inferred.get(name) or inferred.get(name.lower())
    type_name, nullable = _type_name(dtype), bool(nullable)
    if codec is None or (isinstance(codec, Instance) and _CLASSES.get(codec.path) == "ScalarCodec"):
        return _native_field(name, type_name, _shape(shape), codec, nullable, column)
    decoder = _codec(codec, column)
    try:
        if type_name is None:
            raise SchemaError("unischema has no such dtype.")
        return UnischemaField(name, type_name, _shape(shape), decoder, nullable)
    except SchemaError as error:
        warnings.warn(f"Field {name!r} is read as it is stored, not decoded: {error}", stacklevel=2)
        return _as_stored(name, nullable, column)


def _as_stored(name: str, nullable: bool, column: UnischemaField | None) -> UnischemaField:
    return (column or UnischemaField(name, "bytes"))._replace(name=name, nullable=nullable)


def _native_field(
    name: str, type_name: str | None, shape: Shape, codec: Any, nullable: bool, column: UnischemaField | None
) -> UnischemaField:
    """A field with a scalar codec or none. Petastorm ignores its declared shape, so the column decides the shape."""
    if type_name is None:
        return _as_stored(name, nullable, column or UnischemaField(name, "str"))
    rank = len(column.shape) if column else 0
    shape = shape if len(shape) == rank else (None,) * rank
    column_type = _declared_column(codec)
    if column_type is None and column and column.type_name in ("decimal", "date", "timestamp"):
        column_type = getattr(column.stored_codec, "spark_type", None) or column_types.DEFAULTS[column.type_name]
    if type_name == "timestamp" and column_type == "date":
        type_name = "date"
    codec_class = ListCodec if shape else ScalarCodec
    try:
        return UnischemaField(name, type_name, shape, codec_class(column_type), nullable)
    except SchemaError:  # numbers in a text column, say: the column is cast as it is read
        return UnischemaField(name, type_name, shape, codec_class(), nullable)


def _declared_column(codec: Any) -> str | None:
    match codec:
        case Instance(state={"_spark_type": Instance(path, state=state)}):
            if path == _DECIMAL_TYPE:
                return f"decimal({int(state['precision'])},{int(state['scale'])})"
            return _SPARK_COLUMNS.get(path)
    return None


def _codec(pickled: Any, column: UnischemaField | None) -> Codec:
    match _CLASSES.get(getattr(pickled, "path", "")), pickled:
        case "NdarrayCodec", _:
            return NdarrayCodec()
        case "CompressedNdarrayCodec", _:
            return CompressedNdarrayCodec()
        case "CompressedImageCodec", Instance(state={"_image_codec": str(suffix)} as state):
            # Decoding detects the format from the bytes, so OpenCV's other formats can all be declared as PNG.
            if suffix.lower().lstrip(".") in ("jpg", "jpeg", "jpe"):
                return CompressedImageCodec("jpeg", min(max(int(state.get("_quality", 80)), 1), 100))
            return CompressedImageCodec("png")
        case None, Instance(path, state=state) if custom.is_registered(path):
            column_type = column and column_types.name_of(column.arrow_field.type)
            return custom.CustomCodec.named(path, _plain(state or {}), column_type or "binary")
    raise ValueError("one of its codecs isn't a codec")


def _type_name(pickled: Any) -> str | None:
    match pickled:
        case Name(path) if path in _DTYPES:
            return _DTYPES[path]
        case Instance("numpy.dtype", (str(code), *_)):
            try:
                return dtypes.NAMES[dtypes.element_type(np.dtype(code))]
            except SchemaError:
                return None
        case None:
            return None
    raise ValueError("one of its dtypes isn't a dtype")


def _shape(pickled: Any) -> Shape:
    # Petastorm treats a size of 0 as variable, like None.
    return tuple(_plain(size) or None for size in pickled or ())


def _plain(pickled: Any) -> Any:
    """A size, or a custom codec's attributes, as ordinary values."""
    match pickled:
        case tuple() | list():
            return type(pickled)(map(_plain, pickled))
        case dict() | Instance("collections.OrderedDict"):
            return {key: _plain(value) for key, value in _mapping(pickled).items()}
        case Instance(path, (dtype, content)) if path in _NUMPY_SCALARS and _type_name(dtype) in dtypes.NUMBERS:
            cell = content.encode("latin-1") if isinstance(content, str) else content
            return np.frombuffer(cell, _type_name(dtype)).item()
        case Name() | Instance("numpy.dtype") if (type_name := _type_name(pickled)) is not None:
            return dtypes.TYPES[type_name]
        case Name(path) | Instance(path):
            raise ValueError(f"a {path} stands where only plain values can")
    return pickled
