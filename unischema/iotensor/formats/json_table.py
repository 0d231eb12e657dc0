"""JSON Lines, arrays of objects and objects of columns: read whole, then each column typed by its values."""

import io
from typing import Any

import pyarrow as pa

from unischema.errors import DataError
from unischema.iotensor.arrow_columns import table_in_memory
from unischema.iotensor.column import FileContents
from unischema.iotensor.source import ByteSource
from unischema.options import check_choice, suggest
from unischema.text import decode, parse_json, read_json_lines

_KINDS = {
    bool: "true or false",
    int: "a number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "an object",
}


def open_json(
    source: ByteSource, mode: str | None, field: str | None, encoding: str | None, max_depth: int
) -> FileContents:
    if mode is not None:
        check_choice(mode, ("ndjson", "records", "columns"), "mode")
    with source.sequential() as stream:
        text = decode(stream.read(), source.name, encoding=encoding)
    if not text.strip():
        raise DataError("it is empty, where JSON was expected. Write the file again.", source=source.name)
    if mode == "ndjson" or (mode is None and field is None and _is_lines(text, max_depth)):
        lines = read_json_lines(io.BytesIO(text.encode()), source.name, max_depth=max_depth)
        records = [(f"line {line}", value) for line, value in lines]
    else:
        document = _inside(parse_json(text, source.name, max_depth=max_depth), field, source.name)
        records = [(f"record {n}", value) for n, value in enumerate(_records(document, mode, source.name), 1)]
    for place, record in records:
        if not isinstance(record, dict):
            raise DataError(
                f"{place} is {_KINDS.get(type(record), 'null')}, not an object of named values. "
                'Write each row as {"column": value, ...}.',
                source=source.name,
            )
    names = list(dict.fromkeys(name for _, record in records for name in record))
    return table_in_memory(source, pa.table([_column(records, name, source.name) for name in names], names=names))


def _is_lines(text: str, max_depth: int) -> bool:
    """Whether the first line is a whole value, and more follows it."""
    body = text.strip()
    end = min(place for place in (body.find("\n"), body.find("\r"), len(body)) if place >= 0)
    if end == len(body):
        return False
    if body.startswith("{") and body[:end].rstrip().endswith("}"):
        try:
            parse_json(body[:end], max_depth=max_depth)
        except DataError:
            return body[end:].lstrip().startswith("{")
        return True
    return False


def _inside(document: Any, field: str | None, name: str) -> Any:
    if field is None:
        return document
    known = list(document) if isinstance(document, dict) else []
    if field not in known:
        raise DataError(f"it is not an object with the key {field!r}. {suggest(field, known)}", source=name)
    return document[field]


def _records(document: Any, mode: str | None, name: str) -> list[Any]:
    if mode == "columns":
        return _transposed(document, name)
    if isinstance(document, list):
        return document
    if isinstance(document, dict) and document:
        nested = [key for key, value in document.items() if isinstance(value, list | dict)]
        tables = [key for key in nested if isinstance(document[key], list) and dict in map(type, document[key])]
        if tables or len(nested) == len(document):
            raise DataError(
                f"it is one object, which could hold its rows in several ways. "
                f"Pass field={(tables or nested)[0]!r} if that key holds them, "
                "mode='columns' if each key is a column, or mode='ndjson' if it is one row.",
                source=name,
            )
    return [document]


def _transposed(document: Any, name: str) -> list[Any]:
    columns: list[Any] = list(document.values()) if isinstance(document, dict) else [None]
    if all(isinstance(column, dict) for column in columns):  # by row label, as pandas writes them
        labels = dict.fromkeys(label for column in columns for label in column)
        return [{key: column.get(label) for key, column in document.items()} for label in labels]
    if all(isinstance(column, list) for column in columns) and len(set(map(len, columns))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    raise DataError("mode='columns' needs an object of lists that have one length. Choose another mode.", source=name)


def _column(records: list[tuple[str, Any]], column: str, name: str) -> Any:
    values = [record.get(column) for _, record in records]
    # Check the types first: Arrow would silently turn true into 1.0 among numbers, and text into letters among lists.
    seen: dict[tuple[str | None, ...], tuple[str, str]] = {}
    for (place, _), value in zip(records, values, strict=True):
        if conflict := _conflict(value, (), place, seen):
            raise DataError(f"{conflict}. Give the column one type.", source=name, field=column)
    for kind in (None, pa.uint64(), pa.float64()):
        try:
            if kind != pa.uint64() or float not in map(type, values):
                return pa.array(values, kind)
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            cause = error
    raise DataError(
        f"its values don't fit one 64-bit type ({cause}). Write such ids as text.", source=name, field=column
    )


def _conflict(
    value: Any, path: tuple[str | None, ...], place: str, seen: dict[tuple[str | None, ...], tuple[str, str]]
) -> str | None:
    if value is None:
        return None
    kind = _KINDS[type(value)]
    first_kind, first_place = seen.setdefault(path, (kind, place))
    if kind != first_kind:
        return f"{place} holds {kind} ({value!r:.40}) where {first_place} holds {first_kind}"
    inner: list[tuple[str | None, Any]] = list(value.items()) if isinstance(value, dict) else []
    if isinstance(value, list):
        # In a list of numbers only the first is checked, which keeps long vectors fast.
        alike = set(map(type, value)) <= {int, float}
        inner = [(None, item) for item in (value[:1] if alike else value)]
    return next(filter(None, (_conflict(item, (*path, key), place, seen) for key, item in inner)), None)
