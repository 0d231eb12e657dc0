"""The element types that a field can have, and their names in job files and manifests."""

import datetime
from decimal import Decimal
from typing import Any

import numpy as np

from unischema.errors import SchemaError, short_repr
from unischema.options import suggest

_NUMBERS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()  # noqa: SIM905
TYPES: dict[str, type] = {
    **{name: np.dtype(name).type for name in _NUMBERS},
    "str": np.str_,
    "bytes": np.bytes_,
    "decimal": Decimal,
    "date": datetime.date,
    "timestamp": np.datetime64,
}
NAMES = {python_type: name for name, python_type in TYPES.items()}
NUMBERS = frozenset(_NUMBERS)

_ALIASES = {
    "int": "int64",
    "float": "float64",
    "double": "float64",
    "boolean": "bool",
    "string": "str",
    "binary": "bytes",
    "datetime": "timestamp",
}


def element_type(given: Any) -> type:
    """The one class that stands for a dtype, however it was spelt."""
    if isinstance(given, str):
        name = _ALIASES.get(given.strip().lower(), given.strip().lower())
        if name not in TYPES:
            raise SchemaError(f"Unknown dtype {short_repr(given)}. {suggest(name, TYPES)}")
        return TYPES[name]
    if given is Decimal or given is datetime.date:
        return given
    if given is datetime.datetime:
        return np.datetime64
    try:
        dtype = None if given is None else np.dtype(given)
    except (TypeError, ValueError):
        dtype = None
    if dtype is not None and dtype.kind in "USM":
        by_kind: dict[str, type] = {"U": np.str_, "S": np.bytes_, "M": np.datetime64}
        return datetime.date if dtype == "datetime64[D]" else by_kind[dtype.kind]
    if dtype is None or dtype.name not in NUMBERS:
        raise SchemaError(f"{short_repr(given)} can't be a field's dtype. Choose from: {', '.join(TYPES)}.")
    return TYPES[dtype.name]


def array_dtype(type_name: str) -> np.dtype[Any]:
    """The dtype of a decoded array. Text is kept in objects, as NumPy's own strings drop trailing NULs."""
    if type_name in NUMBERS:
        return np.dtype(type_name)
    return np.dtype({"date": "datetime64[D]", "timestamp": "datetime64[us]"}.get(type_name, "object"))
