"""How one field gets its values: from a batch's column as it is, or from each sample's entries."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.metadata.classes import ClassMap
from unischema.errors import DataError
from unischema.mapping import contents, paths
from unischema.mapping.class_ids import ClassIds
from unischema.mapping.entries import Entries, EntryPath, folded, is_compressed, name_in
from unischema.mapping.followers import ObjectsEncoder
from unischema.mapping.options import MappingOptions
from unischema.mapping.pictures import Move, PictureEncoder, is_pillow_image
from unischema.mapping.rules import Rule, can_hold_pixels
from unischema.mapping.samples import StoredCells
from unischema.mapping.values import SCALARS, ValueParser
from unischema.schema import columns
from unischema.schema.casts.results import Cast, Column
from unischema.schema.codecs.base import Encoded
from unischema.schema.codecs.media import MediaCodec
from unischema.schema.dtypes import NUMBERS
from unischema.schema.encoding import cast_column, is_stored_form, nulls_refused
from unischema.schema.images import header
from unischema.schema.values import fits_shape

_PLAIN_TYPES = (columns.is_number, columns.is_text, pa.types.is_decimal, pa.types.is_timestamp, pa.types.is_date)
_PLAIN_VALUES = frozenset({str, int, float, bool, type(None)})

EntryColumns = Mapping[str, pa.Array | NDArray[Any] | StoredCells]


class Values(NamedTuple):
    column: Column | StoredCells
    entries: str | list[str]
    """The name of the entry that gave the values, or one name for each row. Empty where no entry did."""


class OpenRow:
    """What the fields of one sample share while they are opened."""

    __slots__ = ("entries", "has_failed", "is_converted", "moves", "size")

    def __init__(self, entries: Entries) -> None:
        self.entries = entries
        self.moves: dict[str | None, Move | None] = {}
        """By field: what was done to its image, for the fields that follow it."""
        self.size = 0
        self.is_converted = self.has_failed = False


class FieldMapper:
    def __init__(self, name: str, rules: Mapping[str, Rule], options: MappingOptions, classes: ClassMap | None) -> None:
        self._rule = rule = rules[name]
        self._field = field = rule.field
        self._options, self._max_bytes = options, options.max_member_bytes
        # A text field that takes a class's name keeps it.
        classes = (classes or rule.classes) if field.type_name in NUMBERS else None
        self._ids = ClassIds(classes, rule.classes is not None, rule.aliases, options.encoding) if classes else None
        self._parser = ValueParser(rule, options, self._ids)
        self._keeps_values = not (self._ids or rule.format)
        self._is_media = isinstance(field.stored_codec, MediaCodec)
        self._picture: PictureEncoder | ObjectsEncoder | None = None
        if rule.box or rule.keypoints or rule.instances:
            self._picture = ObjectsEncoder(rule, options)
        elif can_hold_pixels(field) and not classes and not rule.per_object:
            self._picture = PictureEncoder(rule, options, rules[rule.follows] if rule.follows else None)
        is_linked = rule.follows or any(other.follows == name for other in rules.values())
        self._may_move = bool(self._picture and (is_linked or rule.resizes))
        self._always_picture = bool(self._may_move or field.stored_codec.image_format)

    def cast(self, column: Column | StoredCells) -> Cast:
        if isinstance(column, StoredCells):
            return nulls_refused(self._field, Cast(column.cells.cast(self._field.arrow_field.type), {}))
        if self._keeps_values and isinstance(column, pa.Array) and is_stored_form(self._field, column):
            return nulls_refused(self._field, Cast(column, {}))
        return cast_column(self._field, column, self._parser.cast)

    def open(self, row: OpenRow) -> tuple[Any, str]:
        """The value to cast, or a DataError, and the name of the entry that gave the value."""
        name = ""
        try:
            value, name = row.entries.find(self._rule.origins)
            if value is None:
                row.has_failed |= not self._field.nullable
                return None, name
            if self._is_media:
                value = Encoded(self._field.stored_codec.encode(self._field, value))
            elif self._picture and (self._always_picture or _is_image(value)):
                value, move, is_converted = self._picture(value, name, row.moves.get(self._rule.follows))
                row.moves[self._field.name] = move
                row.is_converted |= is_converted
            else:
                value = self._parser.open(value, name)
            value = self._parser.detached(value)
        except DataError as error:
            row.has_failed = True
            return DataError(error.reason), name  # without the traceback, which holds on to the sample
        row.size += _size_of(value)
        return value, name

    def whole_column(self, entries: EntryColumns, rows: int, documents: dict[str, list[Any]]) -> Values | None:
        """The column for this field, unless its cells have to be opened row by row.

        `documents` keeps the entries that have been parsed, for the other fields that look into them.
        """
        first, *others = self._rule.origins
        try:
            name = name_in(entries, first.text)
            if name is None and first.path is not None and not others and (holder := name_in(entries, first.entry)):
                return self._in_documents(first, holder, entries[holder], documents)
        except DataError:
            return None
        if name is None:
            return None if any(map(self._rule.reads, entries)) else Values(pa.nulls(rows), "")
        column = entries[name]
        if (others or first.path is not None) and _has_nulls(column):  # null rows need the fallbacks, row by row
            return None
        if isinstance(column, StoredCells):
            return Values(column, name)
        if isinstance(column, np.ndarray):
            kinds = set(map(type, column.tolist())) - {type(None)} if column.dtype == object else set()
            if kinds == {bytes}:
                return self._files(column.tolist(), name)
            return Values(column, name) if self._takes_numpy(column, kinds) else None
        if self._takes_arrow(column) and not is_compressed(name):
            return Values(column, name)
        return self._files(column.to_pylist(), name) if pa.types.is_binary(column.type) else None

    def _in_documents(
        self, origin: EntryPath, name: str, column: Any, documents: dict[str, list[Any]]
    ) -> Values | None:
        """A scalar from each of a column of JSON or YAML files. Any fault is left for `open` to report."""
        if not (self._field.stored_codec.is_scalar and isinstance(column, np.ndarray)) or is_compressed(name):
            return None
        if name not in documents:
            cells = column.tolist()
            is_text = (type(c) is bytes and len(c) <= self._max_bytes and not contents.is_array_file(c) for c in cells)
            if not all(is_text):
                return None
            kind = folded(name)
            documents[name] = [contents.document(cell, kind, self._options) for cell in cells]
        values = [paths.follow(document, origin.path or ()) for document in documents[name]]
        return Values(values, origin.text) if _PLAIN_VALUES.issuperset(map(type, values)) else None

    def _files(self, cells: list[bytes | None], name: str) -> Values | None:
        """Convert a column of file contents at once, if decoding needs no more memory: scalars, unchanged images."""
        field, files = self._field, [cell for cell in cells if cell is not None]
        if is_compressed(name) or self._may_move or max(map(len, files), default=0) > self._max_bytes:
            return None
        if field.stored_codec.is_scalar:
            return Values(cells if field.type_name == "bytes" else self._parser.open_scalars(cells, name), name)
        if isinstance(self._picture, PictureEncoder) and self._picture.stores_unchanged(files):
            return Values(StoredCells(field.stored_codec.column_of(field, cells)), name)
        return None

    def _takes_arrow(self, column: pa.Array) -> bool:
        field, kind = self._field, column.type
        if self._always_picture or columns.is_list(kind) != bool(field.shape):
            return False
        if pa.types.is_binary(kind):
            is_small = columns.list_lengths(column).max(initial=0) <= self._max_bytes
            return field.type_name == "bytes" and field.stored_codec.is_native and bool(is_small)
        while columns.is_list(kind):
            kind = kind.value_type
        if not field.stored_codec.is_native:
            return bool(field.shape) and columns.is_number(kind) and field.type_name in NUMBERS and not self._ids
        return any(test(kind) for test in _PLAIN_TYPES)

    def _takes_numpy(self, column: NDArray[Any], kinds: set[type]) -> bool:
        """Whether the field can take this NumPy column whole. `kinds` are the types of the column's objects."""
        field = self._field
        if self._may_move:
            return False
        if column.dtype != object:
            is_encodable = field.type_name in NUMBERS and not self._ids and not np.ma.is_masked(column)
            return fits_shape(column.shape[1:], field.shape) and (field.stored_codec.is_native or is_encodable)
        ready = (list, np.ndarray) if field.shape else SCALARS
        return field.stored_codec.is_native and all(issubclass(kind, ready) for kind in kinds)


def _has_nulls(column: pa.Array | NDArray[Any] | StoredCells) -> bool:
    if isinstance(column, np.ndarray):
        return any(cell is None for cell in column.tolist()) if column.dtype == object else np.ma.is_masked(column)
    return bool((column.cells if isinstance(column, StoredCells) else column).null_count)


def _is_image(value: Any) -> bool:
    return header.format_of(value) is not None if isinstance(value, bytes) else is_pillow_image(value)


def _size_of(value: Any) -> int:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.nbytes + sum(map(sys.getsizeof, value.ravel().tolist()))
    return sys.getsizeof(value.cell if isinstance(value, Encoded) else value)
