"""From entries to the values of a field that isn't an image, by the field's type."""

import contextlib
import datetime
import decimal
import functools
import json
import numbers
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.errors import DataError
from unischema.mapping import contents
from unischema.mapping.class_ids import ClassIds
from unischema.mapping.entries import folded
from unischema.mapping.entry_names import CommaNumber
from unischema.mapping.label_lists import BETWEEN_NAMES
from unischema.mapping.literals import cast_text
from unischema.mapping.options import MappingOptions
from unischema.mapping.rules import Rule
from unischema.schema import columns
from unischema.schema.casts.results import Cast, Column, as_list, by_type, call_each
from unischema.schema.casts.scalars import cast_alike, cast_scalars
from unischema.schema.casts.target import CastTarget
from unischema.schema.codecs.base import Encoded
from unischema.schema.codecs.image import CompressedImageCodec
from unischema.schema.codecs.ndarray import CompressedNdarrayCodec, NdarrayCodec
from unischema.schema.dtypes import NUMBERS
from unischema.schema.encoding import is_npy_of_numbers
from unischema.schema.values import as_array, cast_array, misfit
from unischema.text.decoding import respelt
from unischema.text.lists import parse_list

SCALARS = (str, int, float, np.generic, datetime.date, numbers.Number)
"""The types of the values that are one scalar each, and can't change."""

UNCHANGING_TYPES = frozenset(
    {type(None), bytes, str, CommaNumber, bool, int, float, decimal.Decimal, datetime.date, datetime.datetime}
    | {np.dtype(code).type for code in "?bhilqBHILQefdM"}
)
_ARRAY_CODECS = (NdarrayCodec, CompressedNdarrayCodec, CompressedImageCodec)
_NEVER_EMPTY = ("npy", "npz", "jpg", "jpeg", "png")
_LABEL_LENGTH = 32


class ValueParser:
    """Parses entries into a field's values. Bytes are a file's content, and text is a table's cell.

    `open` parses one entry down to scalars, which may still be text or class names. `cast` casts a column of those.
    """

    def __init__(self, rule: Rule, options: MappingOptions, ids: ClassIds | None = None) -> None:
        self._field = field = rule.field
        self._decimal = rule.decimal or options.decimal
        self._time_format = rule.format
        self._options = options
        self._ids = ids
        self._is_custom = not field.stored_codec.is_native and not isinstance(field.stored_codec, _ARRAY_CODECS)
        # The same few labels come again and again, so each is decoded once.
        self._from_label_file = functools.lru_cache(1 << 15)(self._from_file)

    def open(self, value: Any, name: str) -> Any:
        field = self._field
        if isinstance(value, bytes):
            if field.type_name == "bytes" and not field.shape:
                return value
            value = (self._from_label_file if len(value) <= _LABEL_LENGTH else self._from_file)(value, name)
        if not field.shape:
            if isinstance(value, np.ndarray) and value.size == 1:
                value = value.reshape(-1)[0]
        elif isinstance(value, str):
            value = self._split(value)
            value = self.array(value).tolist() if self._is_custom and value is not None else value
        elif field.shape in ((None,), (1,)) and isinstance(value, int | float | np.number):
            value = [value]
        return None if value is np.ma.masked else value

    def detached(self, value: Any) -> Any:
        """An opened value that shares no object with its sample, so it can be buffered until the cast."""
        field, codec = self._field, self._field.stored_codec
        if value is None or isinstance(value, Encoded) or (codec.is_scalar and type(value) in UNCHANGING_TYPES):
            return value
        if not codec.is_native and not (isinstance(value, list) and is_npy_of_numbers(field)):
            value = self._for_codec(value)
            return None if value is None else Encoded(codec.encode(field, value))
        if field.shape:
            return as_array(value).copy()
        if isinstance(value, (bytes, SCALARS)):
            return value
        if field.type_name == "str":
            return _as_text(value)
        if self._ids:
            self._ids(value)  # raises an error that lists the classes
        raise misfit(value, field.type_name)

    def open_scalars(self, values: list[Any], name: str) -> list[Any]:
        """`open` and `detached` for a whole column of a scalar field. Each distinct value is opened once."""
        distinct = list(set(values) - {None})
        opened = dict(zip(distinct, call_each(lambda v: self.detached(self.open(v, name)), distinct), strict=True))
        return list(map(opened.get, values))

    def array(self, value: Any, type_name: str | None = None) -> NDArray[Any]:
        """One opened value as an array of any shape, by default in the field's dtype."""
        array = as_array(value).astype(object) if self._ids else value
        return cast_array(array, type_name or self._field.type_name, self.cast)

    def _for_codec(self, value: Any) -> Any:
        """A user's codec is given the value as it is, unless that is text or a class's name."""
        if self._field.shape:
            return value if self._is_custom and not self._ids else self.array(value)
        is_json = self._field.type_name == "str" and type(value) in (int, bool, dict, list)
        if self._is_custom and not (isinstance(value, str) or is_json or self._ids or self._time_format):
            return value
        if isinstance(value, str) and not value.strip() and self._field.type_name not in ("str", "bytes"):
            return None
        return self.array(columns.object_column([_as_text(value) if is_json else value])).item()

    def cast(self, scalars: Column, target: CastTarget) -> Cast:
        """As `cast_scalars`, but text is read as the target's type, and class names give their ids."""

        def parse(column: Column) -> Cast:
            return by_type(column, target.kind, lambda values: self._parse(values, target))

        ids = self._ids
        return by_type(scalars, target.kind, lambda labels: ids.cast(labels, parse)) if ids else parse(scalars)

    def _parse(self, values: Any, target: CastTarget) -> Cast:
        """The values are of one type, and none is null. In a field of text, or with a `format`, numbers are text."""
        if target.type_name == "str" or self._time_format:
            if isinstance(values, np.ndarray) and values.dtype.kind in "biu":
                values = columns.from_numpy(values)
            if isinstance(values, pa.Array) and (pa.types.is_integer(values.type) or values.type == pa.bool_()):
                values = values.cast(pa.string())
        if target.type_name == "str":
            return cast_scalars(values if isinstance(values, pa.Array) else self._texts(list(values)), target)
        if self._time_format and isinstance(as_list(values[:1])[0], int | float | np.number):
            values = [str(each).removesuffix(".0") for each in map(_as_python, as_list(values))]
        if target.type_name != "bytes" and isinstance(values, list) and isinstance(values[0], str):
            values = columns.text_column(values, "backslashreplace")
        if target.type_name != "bytes" and isinstance(values, pa.Array) and columns.is_text(values.type):
            return cast_text(values, target, self._decimal, self._time_format)
        return cast_alike(values, target)

    def _texts(self, values: list[Any]) -> list[Any]:
        if not isinstance(values[0], str):
            return values if isinstance(values[0], bytes | list) else call_each(_as_text, values)
        strictly = functools.partial(respelt, encoding=self._options.encoding, strict=True)
        return values if all(map(str.isascii, values)) else call_each(strictly, values)

    def _from_file(self, data: bytes, name: str) -> Any:
        field, name = self._field, folded(name)
        if contents.is_array_file(data):
            return contents.array(data, self._options)
        if (field.shape or field.type_name != "str") and contents.has_extension(name, "json", "yaml", "yml"):
            return contents.document(data, name, self._options)
        text = contents.text(data, self._options.encoding)
        if text.strip():
            return text
        if contents.has_extension(name, *_NEVER_EMPTY) or None in field.shape[1:]:
            raise DataError("it is empty. Write it again, or remove it.")
        # An empty file of labels or boxes lists none; an empty cell is a null.
        return [] if field.shape else text

    def _split(self, text: str) -> Any:
        """A list in brackets, or else a row a line."""
        if isinstance(text, CommaNumber) and not self._decimal and self._takes_one_fraction():
            raise DataError(
                f'{text!r} could be one number or two. Set `decimal: ","` if it is one, or `decimal: "."` if two.'
            )
        text = text.strip()
        if not text:
            return None
        if text.startswith("[") or (text.startswith("(") and not self._ids and self._field.type_name in NUMBERS):
            return parse_list(text, self._options.max_depth)
        lines = [line.strip() for line in text.split("\n") if line.strip()]
        rows = [self._words(line) for line in lines]
        return rows if len(self._field.shape) > 1 else [word for row in rows for word in row]

    def _takes_one_fraction(self) -> bool:
        return self._field.type_name.startswith(("float", "decimal")) and self._field.shape[-1] in (None, 1)

    def _words(self, line: str) -> list[str]:
        if self._ids is None:
            if self._field.type_name in ("str", "bytes", "timestamp"):
                return [line]
            # In "1,5 2,5" the commas may be decimal ones, so two kinds of separator are never mixed.
            separator = next((each for each in ";\t," if each in line and each != self._decimal), None)
            return line.split(separator)
        if self._ids.knows(line):
            return [line]
        names = BETWEEN_NAMES.split(line) if BETWEEN_NAMES.search(line) else line.split()
        return [name for name in names if name.strip()]


def _as_python(value: Any) -> Any:
    return value.item() if isinstance(value, np.number | np.bool_) else value


def _as_text(value: Any) -> str:
    """In a field of text, a whole number, a boolean, a list or a dict is stored as JSON."""
    plain = _as_python(value)
    if type(plain) in (int, bool, dict, list):
        with contextlib.suppress(TypeError, ValueError):
            return json.dumps(plain, ensure_ascii=False)
    raise misfit(value, "str")
