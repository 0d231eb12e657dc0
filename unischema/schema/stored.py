"""A schema as JSON: the form in manifests and in job files."""

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Iterable, Mapping
from typing import Any

from unischema.errors import SchemaError, UsageError, short_repr
from unischema.options import check_keys, suggest
from unischema.schema import codecs
from unischema.schema.codecs.base import CODECS, Codec, register
from unischema.schema.codecs.lists import ListCodec
from unischema.schema.codecs.scalar import ScalarCodec
from unischema.schema.field import UnischemaField

_FIELD_KEYS = ("dtype", "shape", "codec", "nullable")

register("scalar", lambda column_type=None: ScalarCodec(column_type))
register("list", lambda column_type=None: ListCodec(column_type))


def field_to_json(field: UnischemaField) -> dict[str, Any]:
    """Equal for two fields exactly when they are stored and read alike."""
    return {"dtype": field.type_name, "shape": list(field.shape), "nullable": field.nullable} | (
        field.stored_codec.to_json()
    )


def fields_to_json(fields: Iterable[UnischemaField]) -> list[dict[str, Any]]:
    # A list, because tools that rewrite JSON may reorder an object's keys.
    return [{"name": field.name, **field_to_json(field)} for field in fields]


def without_unknown_keys(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A manifest's schema, less what a later release added. In a job file, an unknown key is a mistake."""
    fields = []
    for field in stored["fields"]:
        known = ("name", *_FIELD_KEYS, *_options(_codec_name(field) or "scalar"))
        fields.append({key: field[key] for key in known if key in field})
    return {"name": stored["name"], "fields": fields}


def fields_from_json(stored: Any) -> tuple[str, list[UnischemaField]]:
    """The name and fields of a schema whose `fields` is a list, or a mapping from names."""
    if not isinstance(stored, Mapping):
        raise SchemaError(f"schema must have `name` and `fields`, or be 'module:name'; it is {short_repr(stored)}.")
    check_keys(stored, ("name", "fields"), "schema")
    fields = stored.get("fields")
    if isinstance(fields, Mapping):
        pairs = list(fields.items())
    elif isinstance(fields, list) and all(isinstance(field, Mapping) and "name" in field for field in fields):
        pairs = [(field["name"], {key: field[key] for key in field if key != "name"}) for field in fields]
    else:
        raise SchemaError("schema.fields must map each field's name to its declaration, as in `label: {dtype: int64}`.")
    return str(stored.get("name", "Dataset")), [_field_from_json(name, declared) for name, declared in pairs]


def _field_from_json(name: str, declared: Any) -> UnischemaField:
    where = f"schema.fields.{name}"
    if isinstance(declared, str):
        declared = {"dtype": declared}
    if not isinstance(declared, Mapping):
        raise SchemaError(f"{where} must be a mapping such as {{dtype: int64}}, not {short_repr(declared)}.")
    try:
        codec_name = _codec_name(declared)
    except UsageError as error:
        raise SchemaError(f"{where}: {error}") from None
    check_keys(declared, dict.fromkeys([*_FIELD_KEYS, *(key for each in CODECS for key in _options(each))]), where)
    if not isinstance(dtype := declared.get("dtype"), str):
        raise SchemaError(f"{where} needs a dtype, such as {{dtype: int64}}.")
    if dtype.lower().startswith("decimal("):
        if "column_type" in declared:
            raise SchemaError(f"{where}: the dtype {dtype} already sets the column's type. Remove `column_type`.")
        return _field_from_json(name, {**declared, "dtype": "decimal", "column_type": dtype})
    shape = declared.get("shape", ())
    if isinstance(shape, list):
        shape = [None if size == "None" else size for size in shape]
    try:
        codec = _codec_from_json(codec_name, declared)
    except UsageError as error:
        raise SchemaError(f"{where}: {error}") from None
    return UnischemaField(name, dtype, shape, codec, declared.get("nullable", False))


def _codec_name(declared: Mapping[str, Any]) -> str | None:
    """The registered name of a field's codec, or None for the default of its shape."""
    if (given := declared.get("codec")) is None:
        return None if "column_type" not in declared else "list" if declared.get("shape") else "scalar"
    name = given if str(given) in CODECS else str(given).lower().replace("jpg", "jpeg")
    if name not in CODECS:
        for module in pkgutil.iter_modules(codecs.__path__):  # importing a codec's module registers the codec
            importlib.import_module(f"{codecs.__name__}.{module.name}")
    if name not in CODECS:
        raise UsageError(
            f"codec can't be {name!r}. {suggest(name, sorted(CODECS))} "
            "If the codec is your own, import its module first. If it is of a later release, upgrade unischema."
        )
    return str(name)


_parameters = functools.cache(lambda build: tuple(inspect.signature(build).parameters))


def _options(codec_name: str) -> tuple[str, ...]:
    return _parameters(CODECS[codec_name])


def _codec_from_json(name: str | None, declared: Mapping[str, Any]) -> Codec | None:
    options = {key: value for key, value in declared.items() if key not in _FIELD_KEYS}
    for key in options.keys() - (_options(name) if name else ()):
        takers = " and ".join(f"`codec: {each}`" for each in CODECS if key in _options(each))
        raise SchemaError(f"`{key}` applies only to {takers}. Remove it.")
    try:
        return None if name is None else CODECS[name](**options)
    except TypeError as error:
        raise SchemaError(f"`codec: {name}` can't take the options {options} ({error}). Correct them.") from None
