"""CSV and TSV: read whole, as text, then each column typed by all of its cells."""

import itertools
import reprlib
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unischema.errors import DataError, UsageError
from unischema.iotensor.arrow_columns import table_in_memory
from unischema.iotensor.column import FileContents
from unischema.iotensor.source import ByteSource
from unischema.options import check_choice
from unischema.text import read_table

_BATCH_ROWS = 1 << 15
_NULLS = ["", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>", "\\n"]
_SPACES = " '’\u00a0\u202f"
# Numbers with a leading zero don't match, so that ids such as 007 stay text.
_PLAIN = r"(?i)^-?(((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_WRITTEN_WITH = {
    ".": rf"{_PLAIN}|^-?[1-9]\d{{0,2}}([,{_SPACES}]\d{{3}})+(\.\d+)?$",
    ",": rf"(?i)^-?((0|[1-9]\d*|[1-9]\d{{0,2}}([.{_SPACES}]\d{{3}})+)(,\d+)?(e[-+]?\d+)?|inf)$",
}
_TIME_TYPES = (pa.date32(), *(pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("s", "ns")))


def open_csv(
    source: ByteSource,
    delimiter: str | None,
    encoding: str | None,
    header_line: int | None,
    decimal: str | None,
    dtypes: Mapping[str, Any] | None,
) -> FileContents:
    if decimal is not None:
        check_choice(decimal, _WRITTEN_WITH, "decimal")
    with source.sequential() as stream:
        table = read_table(stream, source.name, delimiter=delimiter, encoding=encoding, header_line=header_line)
        declared = {table.index(column): _arrow_type(column, dtype) for column, dtype in (dtypes or {}).items()}
        chunks: list[list[Any]] = [[] for _ in table.header]
        rows, lines = iter(table), list[int]()
        while batch := list(itertools.islice(rows, _BATCH_ROWS)):
            lines += (row.line for row in batch)
            for column, cells in zip(chunks, zip(*(row.cells for row in batch), strict=True), strict=True):
                column.append(pa.array(cells, pa.large_string()))
    columns = [
        _Cells(source.name, name, pa.chunked_array(column, pa.large_string()), lines, declared.get(position))
        for position, (name, column) in enumerate(zip(table.header, chunks, strict=True))
    ]
    decimal = decimal or _find_decimal_mark(columns, table.delimiter)
    return table_in_memory(source, pa.table([column.typed(decimal) for column in columns], names=table.header))


def _arrow_type(column: str, dtype: Any) -> Any:
    try:
        kind = np.dtype(getattr(dtype, "as_numpy_dtype", dtype))
        return pa.large_string() if kind.kind in "OSU" else pa.from_numpy_dtype(kind)
    except (TypeError, pa.ArrowException):
        raise UsageError(f"dtypes[{column!r}] must be a dtype such as 'int32' or 'str', not {dtype!r}.") from None


class _Cells:
    def __init__(self, source: str, name: str, text: Any, lines: list[int], declared: Any) -> None:
        self._source = source
        self._name = name
        self._text = text
        self._lines = lines
        self._declared = declared
        trimmed = pc.replace_substring(pc.utf8_trim_whitespace(text), "\u2212", "-")
        is_null = pc.is_in(pc.utf8_lower(trimmed), pa.array(_NULLS, text.type))
        self._values = pc.if_else(is_null, pa.scalar(None, text.type), trimmed)
        self._is_text = declared == text.type or (declared is None and self._values.null_count == len(text))
        # Strip the plus of a fraction or a short integer. A long integer with a plus may be a phone number.
        self._numbers = pc.replace_substring_regex(self._values, r"^\+(\d{1,6}$|\d+[.,])", r"\1")
        self.marks = (
            [] if self._is_text else [mark for mark, form in _WRITTEN_WITH.items() if _all(self._numbers, form)]
        )

    @property
    def depends_on_mark(self) -> bool:
        return bool(self.marks) and not _all(self._numbers, r"^[^.,]*$")

    def holds(self, mark: str) -> bool:
        return bool(pc.any(pc.match_substring(self._values, mark)).as_py())

    def ambiguity(self) -> DataError:
        row = pc.index(pc.match_substring_regex(self._values, "[.,]"), True).as_py()
        return self._fault(
            row,
            "may have a decimal mark or a thousands separator. Pass decimal='.' or decimal=',', "
            f"or dtypes={{{self._name!r}: 'str'}} if it is text.",
        )

    def typed(self, decimal: str) -> Any:
        if self._is_text:
            return self._text
        values = self._values
        if decimal in self.marks:
            separators = f"[{_SPACES}{'.,'.replace(decimal, '')}]"
            values = pc.replace_substring(pc.replace_substring_regex(self._numbers, separators, ""), ",", ".")
        if self._declared is not None:
            return self._as_declared(values)
        if decimal in self.marks:
            # Integers too long for 64 bits are ids, which a float would round.
            kinds: tuple[Any, ...] = (pa.int64(), pa.uint64()) if _all(values, r"^-?\d+$") else (pa.float64(),)
        elif _all(values, r"(?i)^(true|false)$"):
            kinds = (pa.bool_(),)
        else:
            self._warn_if_mostly_numbers(decimal)
            kinds = _TIME_TYPES if _all(values, r"^\d{4}-\d\d-\d\d") else ()
        return next((typed for kind in kinds if (typed := _cast(values, kind)) is not None), self._text)

    def _warn_if_mostly_numbers(self, decimal: str) -> None:
        is_number = pc.match_substring_regex(self._numbers, rf"{_WRITTEN_WITH[decimal]}|^\+?\d+$")
        if 0.5 < pc.mean(is_number.cast(pa.int8())).as_py() < 1:
            finding = (
                "is not a number like most of its column, which is therefore read as text. "
                f"Correct it, or pass dtypes={{{self._name!r}: 'str'}}."
            )
            warnings.warn(str(self._fault(pc.index(is_number, False).as_py(), finding)), stacklevel=2)

    def _as_declared(self, values: Any) -> Any:
        if (typed := _cast(values, self._declared)) is not None:
            return typed
        low, high = 0, len(values)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if _cast(values[low:middle], self._declared) is None else (middle, high)
        raise self._fault(low, f"is not a {self._declared}. Correct it, or change dtypes.")

    def _fault(self, row: int, finding: str) -> DataError:
        cell = self._text[row].as_py()
        return DataError(
            f"{reprlib.repr(cell)} on line {self._lines[row]} {finding}", source=self._source, field=self._name
        )


def _find_decimal_mark(columns: list[_Cells], delimiter: str) -> str:
    """The file's one decimal mark. Where its numbers could be read either way, the user must say."""
    evidence = [column for column in columns if column.depends_on_mark]
    possible = {mark for mark in _WRITTEN_WITH if all(mark in column.marks for column in evidence)}
    with_commas = [column for column in evidence if column.holds(",")]
    if not with_commas and "." in possible:
        return "."
    # In a comma-separated file, a quoted "1,2" is as likely to be a list as a number.
    if possible == {"."} or (possible == {","} and delimiter != ","):
        return possible.pop()
    raise (with_commas or evidence)[0].ambiguity()


def _all(values: Any, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(values, pattern)).as_py() is not False


def _cast(values: Any, kind: Any) -> Any:
    try:
        return values.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
