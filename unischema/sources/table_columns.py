"""A CSV or TSV table as Arrow columns of text, with the same rows as iterating over the `TextTable` gives.

Arrow's parser takes a whole block of text if every quoting that may still apply reads it alike. In any other block it
takes the lines that are one whole row, and the table's own reader takes the rest, and refuses what has two readings.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from unischema.schema import columns
from unischema.text import Row, TextTable

_BLOCK_CHARS = 4 << 20
_MOST_COLUMNS = 2000
"""The pattern of a plain line grows with the columns. A wider table has few lines for its size."""
_SPACES = r"\s\pZ\x0b\x1c-\x1f\x85"
_QUOTE, _LF, _CR = b'"\n\r'


class TextRows(NamedTuple):
    lines: NDArray[np.int64]
    """The number of the line on which each row starts."""
    cells: list[pa.Array]
    """By column."""

    def rows(self, places: NDArray[np.int64]) -> Iterator[Row]:
        """A few of them, as the table's own reader gives them."""
        lines, cells = self.take(places)
        for line, *row in zip(lines.tolist(), *(column.to_pylist() for column in cells), strict=True):
            yield Row(line, row)

    def take(self, rows: NDArray[np.int64]) -> "TextRows":
        return TextRows(self.lines[rows], [column.take(columns.from_numpy(rows)) for column in self.cells])


def read_columns(table: TextTable, wanted: Sequence[int] | None = None, with_first: bool = True) -> Iterator[TextRows]:
    """The table's rows, a few MiB of text at a time. With `wanted`, only the columns of those numbers are parsed."""
    records, wanted = table.records, range(len(table.header)) if wanted is None else wanted
    others = list(table.fitted([table.first])) if with_first and not table.has_header else []
    while (text := records.take_text(_BLOCK_CHARS)) or others:
        rows = _whole_block(text, table, wanted) or _line_by_line(records.put_back(text), table, wanted, others)
        if others:
            rows, others = _merged(rows, [Row(line, [cells[at] for at in wanted]) for line, cells in others]), []
        if len(rows.lines):
            yield TextRows(rows.lines, [_without(table.null_values, column) for column in rows.cells])
    records.check_one_reading()


def _whole_block(text: str, table: TextTable, wanted: Sequence[int]) -> TextRows | None:
    """None unless the block is plain. If it ends within a cell, the table's own reader finishes that row."""
    records = table.records
    if not text or not _suits_arrow(table) or "\ufeff" in text:
        return None
    data = text.encode()
    raw = np.frombuffer(data, np.uint8)
    line_ends = np.flatnonzero(raw == _LF)
    if b"\r" in data and np.count_nonzero(raw == _CR) != np.count_nonzero(raw[np.maximum(line_ends - 1, 0)] == _CR):
        return None
    last_lines = np.arange(len(line_ends))
    if records.quoting != "none" and b'"' in data:
        quotes = np.flatnonzero(raw == _QUOTE)
        last_lines = np.flatnonzero(np.searchsorted(quotes, line_ends) % 2 == 0)
        if not _has_one_reading(data, quotes, len(last_lines) < len(line_ends), table):
            return None
    bounds = np.concatenate([[0], line_ends[last_lines] + 1])
    rows = pa.Array.from_buffers(pa.large_string(), len(last_lines), [None, *map(pa.py_buffer, (bounds, data))])
    # Check only the rows whose first byte could begin a blank row or a repeated header.
    starts = raw[bounds[:-1]]
    letters = [_QUOTE, ord(records.delimiter), *_header_text(table).encode()[:1]]
    suspects = np.flatnonzero((starts.view(np.int8) <= ord(" ")) | np.isin(starts, letters))
    if not len(rows) or not _are_rows(rows.take(columns.from_numpy(suspects)), table).all():
        return None
    with contextlib.suppress(pa.ArrowInvalid):  # a row has too few or too many cells
        cells = _parsed(pa.py_buffer(data)[: bounds[-1]], table, wanted)
        lines = records.line + np.concatenate([[0], last_lines[:-1] + 1])
        records.line += int(last_lines[-1]) + 1
        records.put_back(data[bounds[-1] :].decode())
        return TextRows(lines, cells)
    return None


def _has_one_reading(data: bytes, quotes: NDArray[np.int64], spans_lines: bool, table: TextTable) -> bool:
    """Whether each quote opens a cell, closes one or is doubled, and no other quoting would read these otherwise."""
    records, raw = table.records, np.frombuffer(data, np.uint8)
    if records.may_have_escapes and b"\\" in data and (b'\\"' in data or b"\\\\" in data):
        return False
    if records.may_be_unquoted:
        delimiters = np.flatnonzero(raw == ord(records.delimiter))
        if spans_lines or records.width == 1 or (np.searchsorted(quotes, delimiters) % 2).any():
            return False
    beside = np.concatenate([raw.take(quotes[::2] - 1, mode="clip"), raw.take(quotes[1::2] + 1, mode="clip")])
    return bool(np.isin(beside, [_QUOTE, _LF, _CR, ord(records.delimiter)], kind="table").all())


def _line_by_line(block: list[str], table: TextTable, wanted: Sequence[int], others: list[Row]) -> TextRows:
    """The rows of the plain lines. Those of the other lines are added to `others`."""
    records, start, lines = table.records, table.records.line, columns.text_column(block)
    is_plain = _are_plain(lines, table)
    for place in np.flatnonzero(~is_plain).tolist():
        if start + place >= records.line:  # else it is inside the row before
            records.skip(start + place - records.line)
            others.extend(table.fitted(filter(None, [records.read_row()])))
            is_plain[place : records.line - start] = False
    records.skip(max(start + len(block) - records.line, 0))
    places = np.flatnonzero(is_plain)
    plain = lines.take(columns.from_numpy(places))
    # After a line end, Arrow doesn't take the first cell's first character for a byte order mark.
    data = b"\n" + columns.binary_data(plain)[: columns.offsets(plain)[-1]].data
    return TextRows(start + places, _parsed(data, table, wanted) if len(places) else [plain] * len(wanted))


def _suits_arrow(table: TextTable) -> bool:
    return not table.records.spaced and table.delimiter.isascii() and table.records.width == len(table.header)


def _are_plain(lines: pa.Array, table: TextTable) -> NDArray[np.bool_]:
    records, width = table.records, len(table.header)
    if not _suits_arrow(table) or width > _MOST_COLUMNS:
        return np.zeros(len(lines), np.bool_)
    delimiter = rf"\x{ord(records.delimiter):02x}"
    if records.quoting == "none":
        cells = [rf"[^{delimiter}\r\n]*"]
    elif records.may_be_unquoted and width == 1:
        cells = [rf'[^"{delimiter}\r\n]*']
    else:
        # Beside a quote, a backslash may be an escape. A delimiter in quotes rules out `quoting: none`.
        inside = rf'[^"\\{delimiter if records.may_be_unquoted else ""}\r\n]'
        cells = [rf'[^"{delimiter}\r\n]*', rf'(?:"(?:{inside}|"")*"|[^"\\{delimiter}\r\n]*)']
    rows = "|".join(delimiter.join([cell] * width) for cell in cells)
    return columns.matches(lines, rf"^(?:{rows})[\r\n]+$") & _are_rows(lines, table)


def _are_rows(lines: pa.Array, table: TextTable) -> NDArray[np.bool_]:
    """A mask of the lines that are certainly neither blank nor a repeat of the header."""
    is_row = columns.matches(lines, rf'[^"\x{ord(table.delimiter):02x}{_SPACES}]')
    if table.has_header and len(table.header) > 1:
        is_row &= ~columns.matches(lines, "^" + "".join(f'"*{re.escape(char)}' for char in _header_text(table)))
    return is_row


def _header_text(table: TextTable) -> str:
    return table.delimiter.join(table.first.cells).replace('"', "")[:100]


def _parsed(data: bytes | pa.Buffer, table: TextTable, wanted: Sequence[int]) -> list[pa.Array]:
    if not wanted:
        return []
    names = list(map(str, range(len(table.header))))
    parsed = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(delimiter=table.delimiter, quote_char=table.quoting != "none" and '"'),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), check_utf8=False, include_columns=list(map(str, wanted))
        ),
    )
    return list(map(columns.one_chunk, parsed.columns))


def _merged(plain: TextRows, others: list[Row]) -> TextRows:
    lines = np.concatenate([plain.lines, [row.line for row in others]])
    theirs = map(columns.text_column, zip(*(row.cells for row in others), strict=True))
    cells = [pa.concat_arrays(pair) for pair in zip(plain.cells, theirs, strict=True)]
    return TextRows(lines, cells).take(np.argsort(lines))


def _without(null_values: frozenset[str], column: pa.Array) -> pa.Array:
    if not null_values:
        return column
    is_null = pc.is_in(pc.utf8_trim_whitespace(column), value_set=columns.text_column(list(null_values)))
    return pc.if_else(is_null, columns.text_column([""])[0], column)
