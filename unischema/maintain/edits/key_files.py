"""The files that edits take: a list of keys, or a table of keys and new values."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.marks import key_texts
from unischema.dataset.metadata.classes import ClassMap
from unischema.engines.spark_errors import frame_errors
from unischema.errors import DataError, UsageError
from unischema.maintain.edits.table_files import read_parquet, read_rows
from unischema.mapping.arrow_values import python_values
from unischema.mapping.mapper import Mapper
from unischema.mapping.options import MappingOptions
from unischema.mapping.samples import SampleBatch
from unischema.options import suggest
from unischema.schema import Unischema, UnischemaField
from unischema.schema.columns import object_column
from unischema.sources.frames import Batch, arrow_batches, as_frame_or_table, frame_batches
from unischema.storage import Storage, urls
from unischema.storage.streams import open_plain
from unischema.text import read_lines
from unischema.text.table_layout import fold

_Column: TypeAlias = pa.Array | NDArray[Any]

_INDEX_COLUMN = re.compile(r"|Unnamed: \d+|__index_level_\d+__|column_\d+")
"""What pandas' index is called in the files that it writes."""
_SEPARATOR = re.compile(r'[,;\t]|^\s*\{"|^PAR1|\0')
_HEADER_LINES = 10
_EXACT_FLOATS = 2**53
"""From this value upwards, a float can't represent every integer exactly."""


def key_field(schema: Unischema, name: str) -> UnischemaField:
    if name not in schema.fields:
        raise UsageError(f"There is no field {name!r} to be the key. {suggest(name, schema.fields)}")
    field = schema.fields[name]
    if not field.stored_codec.is_scalar or field.array_dtype.kind == "f":
        raise UsageError(f"A key must be one exact value a row, such as text or an integer, and {name!r} isn't.")
    return field


def has_two_readings(classes: ClassMap) -> bool:
    """Whether a number could be one class's name and another's id."""
    return not classes.numeric and any(name.isdigit() for name in classes.names)


@dataclass(frozen=True)
class KeyedRows:
    """The rows of a file or a frame as they were read, before their values are cast to fields."""

    name: str
    columns: Sequence[str]
    batches: Sequence[Batch]
    options: Mapping[str, Any]
    place: Callable[[int], str] = "row {}".format
    """Says where a row is, for messages."""
    odd_rows: Sequence[tuple[int, Set[str]]] = ()
    """The number and the keys of each JSON Lines row whose keys aren't those of the first row."""

    @classmethod
    def of_rows(
        cls, name: str, rows: Sequence[Mapping[str, Any]], options: Mapping[str, Any], place: Callable[[int], str]
    ) -> "KeyedRows":
        first = rows[0].keys() if rows else {}.keys()
        cells = {column: object_column([row.get(column) for row in rows]) for column in first}
        odd_rows = [(number, row.keys()) for number, row in enumerate(rows) if row.keys() != first]
        return cls(name, list(first), [(len(rows), dict(cells))] if rows else [], options, place, odd_rows)

    @classmethod
    def read(cls, url: urls.UrlLike, storage: Storage, key: str, options: Mapping[str, Any]) -> "KeyedRows":
        """`options` are those of a label table: `delimiter`, `encoding`, `decimal` and so on."""
        url = urls.normalize(url)
        if (table := read_parquet(url, storage)) is not None:
            return cls(urls.redact(url), table.column_names, list(arrow_batches(table)), options)
        layout = {name: value for name, value in options.items() if name != "decimal" and value is not None}
        found = list(read_rows(url, storage, [key], **layout))
        places = [place for place, _ in found]
        return cls.of_rows(urls.redact(url), [row for _, row in found], options, places.__getitem__)

    @classmethod
    def of_frame(cls, frame: Any, options: Mapping[str, Any]) -> "KeyedRows | None":
        """The rows of a pandas, Arrow or Spark frame. None for anything else."""
        is_spark, no_fields = hasattr(frame, "mapInArrow"), Unischema("Frame", [])
        if not is_spark and (frame := as_frame_or_table(frame, no_fields)) is None:
            return None
        if any(options.values()):
            raise UsageError("`table_options` say how to read a file, and a frame needs none. Leave them out.")
        if is_spark:
            with frame_errors():
                if not hasattr(frame, "toArrow"):  # before Spark 4
                    rows = [row.asDict(recursive=True) for row in frame.collect()]
                    return cls.of_rows("the frame", rows, {}, "row {}".format)
                frame = frame.toArrow()
        if isinstance(frame, pa.Table | pa.RecordBatchReader):
            return cls("the frame", frame.schema.names, list(arrow_batches(frame)), {})
        return cls("the frame", list(map(str, frame.columns)), list(frame_batches(frame, no_fields)), {})

    @classmethod
    def read_keys(cls, url: urls.UrlLike, storage: Storage, key: str, options: Mapping[str, Any]) -> "KeyedRows":
        """Like `read`, but also accepts a plain list with one key on each line and no header."""
        place = urls.normalize(url)
        with open_plain(storage, place) as stream:
            is_parquet = stream.read(4) == b"PAR1"
        if not is_parquet and all(options.get(name) is None for name in ("delimiter", "header_line", "quoting")):
            with open_plain(storage, place) as stream:
                numbered = enumerate(read_lines(stream, urls.redact(place), encoding=options.get("encoding")), 1)
                lines = {number: _unquoted(line.strip()) for number, line in numbered if line.strip()}
            if not any(map(_SEPARATOR.search, lines.values())):
                header = next((n for n in list(lines)[:_HEADER_LINES] if fold(lines[n]) == fold(key)), None)
                if header is None:
                    rows = [{key: line} for line in lines.values()]
                    places = [f"line {number}" for number in lines]
                    return cls.of_rows(urls.redact(place), rows, options, places.__getitem__)
                if header != min(lines):
                    raise DataError(
                        f"line {header} could be its header, or a key like those above it. If it is the header, pass "
                        f"--header-line {header}; if not, add a first line that says {key}.",
                        source=urls.redact(place),
                    )
        return cls.read(url, storage, key, options)

    def columns_for(self, schema: Unischema, only: Sequence[str] | None, skipped: str | None = None) -> dict[str, str]:
        """Map each field's name to the file's column for it. Without `only`, an unknown column is an error."""
        if not self.batches:
            raise DataError("it has no rows. Write it again.", source=self.name)
        by_fold = {fold(name): name for name in schema.fields}
        found: dict[str, str] = {}
        for column in (column for column in self.columns if column != skipped):
            name = column if column in schema.fields else by_fold.get(fold(column))
            if name is None and only is None and not _INDEX_COLUMN.fullmatch(column):
                raise DataError(
                    f"its column {column!r} is no field of the dataset. {suggest(column, schema.fields)} To add it, "
                    f"use --add {column}:DTYPE; to leave it out, name the fields to set with --field.",
                    source=self.name,
                )
            if name is not None and (only is None or name in only) and found.setdefault(name, column) != column:
                raise DataError(f"it has two columns for the field {name!r}. Remove one.", source=self.name)
        if missing := [name for name in only or () if name not in found]:
            raise DataError(f"it has no column {missing[0]!r}. {suggest(missing[0], self.columns)}", source=self.name)
        for row, keys in self.odd_rows:
            if only is None or not keys >= set(found.values()):
                raise DataError(
                    f"{self.place(row)} has other keys than {self.place(0)}, and a value that is left out could mean "
                    "null or no change. Give every row the same keys.",
                    source=self.name,
                )
        return found

    def keys(self, field: UnischemaField, column: str, classes: ClassMap | None) -> list[str]:
        for row, value in self._values_of_type(column, float):
            if abs(value) >= _EXACT_FLOATS:
                raise DataError(
                    f"{self.place(row)}: the key {value!r} is a float that has lost its last digits, so it may name "
                    "another row. Write the keys as integers or text.",
                    source=self.name,
                )
        texts = key_texts(self._cast(field._replace(nullable=True), column, classes))
        if not all(texts):
            place = self.place(next(row for row, text in enumerate(texts) if not text))
            raise DataError(f"{place} has no {field.name!r}. Fill it in, or remove the row.", source=self.name)
        return [text for text in texts if text]

    def cells(self, field: UnischemaField, column: str, classes: ClassMap | None, labels_are: str | None) -> pa.Array:
        """A column as the field stores it. A class may be given by its name or by its id."""
        if field.stored_codec.file_format and any(self._values_of_type(column, str)):
            raise DataError(
                f"its column {column!r} holds text, and an update loads no files. Give the files' bytes in a Parquet "
                "file, or correct the source and append with `on_changed: replace`.",
                source=self.name,
            )
        if classes is None or not has_two_readings(classes):
            return self._cast(field, column, classes)
        readings: dict[str, pa.Array | DataError] = {}
        for reading in [labels_are] if labels_are else ["names", "ids"]:
            try:
                numbered = ClassMap(False, tuple(map(str, range(len(classes.names)))))
                readings[reading] = self._cast(field, column, classes if reading == "names" else numbered)
            except DataError as error:
                readings[reading] = error
        sound = [each for each in readings.values() if not isinstance(each, DataError)]
        if not sound:
            raise next(iter(readings.values()))
        if not sound[0].equals(sound[-1]):
            raise DataError(
                f"the classes of {field.name!r} have numbers for names, so its column could hold names or ids. "
                "Say which, with --labels-are names or --labels-are ids.",
                source=self.name,
            )
        return sound[0]

    def _cast(self, field: UnischemaField, column: str, classes: ClassMap | None) -> pa.Array:
        rule = {"from": "value"} | ({"classes": list(classes.names)} if classes and not classes.numeric else {})
        encoding, decimal = self.options.get("encoding"), self.options.get("decimal")
        options = MappingOptions(fields={field.name: rule}, encoding=encoding, decimal=decimal)
        mapper = Mapper(options, Unischema("Cells", [field]), {field.name: classes} if classes else {})
        cells = [pa.nulls(0, field.arrow_field.type)]
        for start, given in self._pieces(column):
            values = given if field.array_dtype.kind == "f" else _with_null_for_nan(given)
            for rows in mapper.map([SampleBatch(self.name, np.arange(len(values)), {"value": values})]):
                if rows.errors:
                    row = int(rows.positions[min(rows.errors)])
                    reason = rows.errors[min(rows.errors)].reason.removeprefix("value: ")
                    if _as_list(given[row : row + 1])[0] is None:
                        reason = "it is empty, but the field isn't nullable."
                    raise DataError(f"{self.place(start + row)}: {reason}", source=self.name, field=field.name)
                cells += rows.arrays
        return pa.concat_arrays(cells)

    def _pieces(self, column: str) -> Iterator[tuple[int, _Column]]:
        """A column batch by batch, each with the number of its first row."""
        start = 0
        for rows, held in self.batches:
            yield start, held[column]
            start += rows

    def _values_of_type(self, column: str, kind: type[float] | type[str]) -> Iterator[tuple[int, Any]]:
        """The row number and the value of each of a column's floats, or of each of its texts."""
        for start, values in self._pieces(column):
            if _may_hold(values, kind):
                yield from ((row, each) for row, each in enumerate(_as_list(values), start) if isinstance(each, kind))


def _as_list(values: _Column) -> list[Any]:
    return python_values(values) if isinstance(values, pa.Array) else list(values.tolist())


def _may_hold(values: _Column, kind: type[float] | type[str]) -> bool:
    if isinstance(values, pa.Array):
        return bool(pa.types.is_floating(values.type) if kind is float else "string" in str(values.type))
    return bool(values.dtype == object or (kind is float and values.dtype.kind == "f"))


def _with_null_for_nan(values: _Column) -> _Column:
    """pandas holds a missing integer or text as NaN."""
    if not _may_hold(values, float):
        return values
    return object_column([None if isinstance(each, float) and math.isnan(each) else each for each in _as_list(values)])


def _unquoted(line: str) -> str:
    return line[1:-1].replace('""', '"') if len(line) > 1 and line[0] == line[-1] == '"' else line
