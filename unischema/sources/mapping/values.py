"""From an entry to the value of a field that isn't an image, by the field's type."""

import json
import re
import reprlib
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np

from unischema.dataset.classes import ClassMap
from unischema.errors import DataError
from unischema.options import suggest
from unischema.schema import UnischemaField
from unischema.sources.base import Source
from unischema.sources.mapping import contents
from unischema.sources.mapping.entries import folded
from unischema.sources.mapping.literals import parse_literal
from unischema.text import parse_json

_BETWEEN_NAMES = re.compile(r"[,;|]")
_NEVER_EMPTY = ("npy", "npz", "jpg", "jpeg", "png")
_MAX_RANK = 32


def _composed(name: str) -> str:
    """macOS spells an accented letter as two characters, and most other systems as one."""
    return unicodedata.normalize("NFC", name)


class ClassIds:
    """Names to ids. A whole number is an id already, unless the map has numbers for names."""

    def __init__(self, classes: ClassMap, declared: bool) -> None:
        self._classes = classes
        self._declared = declared
        self._composed = {_composed(name): class_id for name, class_id in classes.ids.items()}
        self._numbers_are_names = not classes.numeric and any(name.isdigit() for name in classes.names)

    def knows(self, name: str) -> bool:
        return self._classes.id_of(name) is not None

    def takes_as_ids(self, numbers: Any) -> bool:
        """Whether whole numbers, one or an array, are ids of this map as they stand."""
        if self._declared and self._numbers_are_names:
            return False
        return self._classes.numeric or bool(np.all((numbers >= 0) & (numbers < len(self._classes.names))))

    def __call__(self, label: Any) -> Any:
        if isinstance(label, float | np.floating) and float(label).is_integer():
            label = int(label)
        if isinstance(label, bool | np.bool_):
            label = str(label).lower()
        elif isinstance(label, int | np.integer) and self.takes_as_ids(label):
            return int(label)
        name = contents.text(label) if isinstance(label, bytes) else str(label)
        found = self._classes.id_of(name)
        if found is None:
            name = name.strip()
            found = self._classes.id_of(name) if self._classes.numeric else self._composed.get(_composed(name))
        if found is not None or not name:
            return found
        if self._declared and name.isascii() and name.isdigit() and self.takes_as_ids(int(name[:20])):
            return int(name)
        if self._classes.numeric:  # such as -1, which unlabelled test sets use
            return parse_literal(name, "int64")
        raise DataError(f"there is no class {reprlib.repr(name)}. {suggest(name[:200], self._classes.names)}")


class ValueParser:
    """Bytes are a file's content, text is a table's cell, and anything else is a value already."""

    def __init__(self, field: UnischemaField, limits: Source, ids: ClassIds | None = None) -> None:
        self._field = field
        self._limits = limits
        self._ids = ids
        self._element: Callable[[Any], Any] = ids or self._plain_element

    def __call__(self, value: Any, name: str) -> Any:
        field = self._field
        if isinstance(value, bytes):
            if field.type_name == "bytes" and not field.shape:
                return value
            value = self._from_file(value, folded(name))
        if not field.shape:
            if isinstance(value, np.ndarray) and value.size == 1:
                value = value.reshape(-1)[0]
            return None if value is None or value is np.ma.masked else self._element(value)
        if isinstance(value, str):
            value = self._split(value)
        elif field.shape in ((None,), (1,)) and isinstance(value, int | float | np.number):
            value = [value]
        return None if value is None or value is np.ma.masked else self._elements(value)

    def _from_file(self, data: bytes, name: str) -> Any:
        field = self._field
        if contents.is_array_file(data):
            return contents.array(data, self._limits)
        if contents.has_extension(name, "json", "yaml", "yml") and (field.shape or field.type_name != "str"):
            return contents.document(data, name, self._limits)
        text = contents.text(data)
        if text.strip():
            return text
        if contents.has_extension(name, *_NEVER_EMPTY) or None in field.shape[1:]:
            raise DataError("it is empty. Write it again, or remove it.")
        # An empty file of labels or boxes lists none; an empty cell is a null.
        return [] if field.shape else text

    def _split(self, text: str) -> Any:
        """A JSON list, or else a row a line."""
        text = text.strip()
        if not text:
            return None
        if text.startswith("["):
            return parse_json(text, max_depth=self._limits.max_depth)
        lines = [line.strip() for line in text.split("\n") if line.strip()]
        rows = [self._words(line) for line in lines]
        return rows if len(self._field.shape) > 1 else [word for row in rows for word in row]

    def _words(self, line: str) -> list[str]:
        if self._ids is None:
            if self._field.type_name in ("str", "bytes", "timestamp"):
                return [line]
            # In "1,5 2,5" the commas may be decimal ones, so two kinds of separator are never mixed.
            separator = ";" if ";" in line else "\t" if "\t" in line else "," if "," in line else None
            return line.split(separator)
        if self._ids.knows(line):
            return [line]
        return _BETWEEN_NAMES.split(line) if _BETWEEN_NAMES.search(line) else line.split()

    def _elements(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, np.ndarray):
            if np.ma.is_masked(value) or (self._ids is None and value.dtype.kind not in "OUS"):
                return value
            value = value.tolist()
        if isinstance(value, list | tuple) and depth < _MAX_RANK:
            return [self._elements(item, depth + 1) for item in value]
        return self._element(value) if depth and value is not None else value

    def _plain_element(self, value: Any) -> Any:
        type_name = self._field.type_name
        if isinstance(value, str):
            return parse_literal(value, type_name)
        if type_name == "str" and type(value) in (int, bool, dict, list):
            try:
                return json.dumps(value, ensure_ascii=False)
            except (TypeError, ValueError):
                return value  # for the codec to refuse
        return value
