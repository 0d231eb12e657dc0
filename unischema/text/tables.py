"""CSV and TSV as spreadsheets and people write them. Cells stay text."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import BinaryIO

from unischema.errors import DataError, UsageError
from unischema.options import check_choice, check_count, suggest
from unischema.text import table_layout as layout
from unischema.text.decoding import MAX_LINE_CHARS, Lines
from unischema.text.numbers import is_number
from unischema.text.quoting import QUOTINGS, Records
from unischema.text.quoting import Row as Row
from unischema.text.table_layout import fold as fold

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_SAMPLE_LINES = 200


class TextTable:
    """A header, and rows that each have one cell a column. The rows can be iterated once."""

    def __init__(
        self,
        name: str | None,
        delimiter: str,
        records: Records,
        columns: Sequence[str] | None,
        null_values: Collection[str],
        sample: Sequence[Row],
    ) -> None:
        self.name = name
        self.delimiter = delimiter
        self.sample = sample
        """The first rows from the header on, read leniently."""
        self.has_header = columns is None
        self.records = records
        self.first = next(iter(records))
        """The header; without one, the first row."""
        self.header_line = self.first.line
        self.header = _column_names(self.first, name) if columns is None else list(columns)
        self.null_values = frozenset(null_values)

    @property
    def quoting(self) -> str:
        """The quoting style, as far as the rows read so far reveal it."""
        return self.records.quoting

    def find(self, column: str) -> int | None:
        """A column's position, by its exact name or else ignoring case and the choice of spaces, `-` or `_`."""
        if column in self.header:
            return self.header.index(column)
        matches = [position for position, known in enumerate(self.header) if fold(known) == fold(column)]
        if len(matches) > 1:
            alike = " and ".join(repr(self.header[position]) for position in matches)
            raise DataError(f"the column {column!r} could be {alike}. Rename one.", source=self.name)
        return matches[0] if matches else None

    def index(self, column: str) -> int:
        """As `find`, for a column that must be there."""
        position = self.find(column)
        if position is None:
            raise DataError(
                f"the header on line {self.header_line} has no column {column!r}. {suggest(column, self.header)}",
                source=self.name,
            )
        return position

    def __iter__(self) -> Iterator[Row]:
        for row in self.fitted(itertools.chain([] if self.has_header else [self.first], self.records)):
            if self.null_values:
                row = Row(row.line, ["" if cell.strip() in self.null_values else cell for cell in row.cells])
            yield row

    def fitted(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Rows from `records`, with one cell for each column."""
        width = len(self.header)
        for line, cells in rows:
            if width > 1 and self.has_header and cells == self.first.cells:
                continue  # files joined with `cat` repeat their header
            if len(cells) < width or any(cell.strip() for cell in cells[width:]):
                header = f"the header on line {self.header_line} names" if self.has_header else "the table has"
                raise DataError(
                    f"line {line} has {len(cells)} cells, but {header} {width} columns, split at {self.delimiter!r}. "
                    f"Give each row one cell a column, put quotes round cells that hold {self.delimiter!r}, "
                    "and remove notes above or below the table; or set `delimiter`, `header_line` or `quoting`.",
                    source=self.name,
                )
            yield Row(line, cells[:width])


def read_table(
    stream: BinaryIO,
    name: str | None = None,
    *,
    delimiter: str | None = None,
    encoding: str | None = None,
    header_line: int | None = None,
    quoting: str | None = None,
    columns: Sequence[str] | None = None,
    null_values: Collection[str] = (),
    expect: Sequence[str] = (),
    likely: Collection[str] = (),
    file_name: re.Pattern[str] | None = None,
    doubt_header: bool = False,
) -> TextTable:
    """Find the delimiter and the header, and stream the rows. Empty rows and titles are passed over.

    Args:
        stream: The table's bytes.
        name: What messages call it.
        delimiter: One character, or its name.
        encoding: For a table that isn't Unicode.
        header_line: Settles where the header is, from 1; with `columns`, where the first row is.
        quoting: "double", "backslash" or "none".
        columns: The names for a table that has no header.
        null_values: Cells that are read as empty.
        expect: Columns that the header must have, which helps to find it.
        likely: Columns that it may have.
        file_name: Matches the files' names in a table of them. Such a table needs no header, and its two
            columns are then called `file` and `label`.
        doubt_header: Refuse a header that could as well be a row of numbers.
    """
    # csv's field size limit is process-wide, and its default is too small for a long caption or an inlined image.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    if quoting is not None:
        check_choice(quoting, QUOTINGS, "quoting")
    text = Lines(stream, name, encoding)
    lines = iter(text)
    delimiter = None if delimiter is None else _checked_delimiter(delimiter)
    sample = list(itertools.islice(lines, 1))
    skipped = 0
    if sample and (declared := _SEP_LINE.fullmatch(sample[0])):
        delimiter, skipped = delimiter or declared[1], 1
    if header_line is not None:
        check_count(header_line, "header_line")
        skipped = header_line - 1
    lines = itertools.islice(itertools.chain(sample, lines), skipped, None)
    sample = list(itertools.islice(lines, _SAMPLE_LINES))
    _check_is_table(sample, name)
    delimiter = delimiter or layout.find_delimiter(sample, name, quoting)
    rows = layout.sample_rows(sample, delimiter, quoting)
    if not rows:
        raise DataError("it has no header and no rows. Save the table again.", source=name)
    first = rows[0]
    if header_line is None and columns is None:
        first = layout.find_header(rows, expect, likely)
        if file_name and (listed := _first_without_header(rows, first, file_name)):
            first, columns = listed, _unnamed_columns(listed, file_name)
        elif layout.may_head_one_column(rows[: (at := rows.index(first))], first, rows[at + 1 :], (*expect, *likely)):
            raise _title_or_header(rows[0], first, skipped, name)
        elif doubt_header:
            _check_is_header(first, rows[rows.index(first) + 1 :], skipped, name, (*expect, *likely))
    # "a, b, c": the spaces belong to the layout, not to the cells.
    records = Records(
        sample[first.line - 1 :], text, skipped + first.line, name, delimiter, layout.is_spaced(first), quoting
    )
    return TextTable(name, delimiter, records, columns, null_values, rows[rows.index(first) :])


def _names_file(cell: str, file_name: re.Pattern[str]) -> bool:
    return any(found.end() == len(cell.rstrip()) for found in file_name.finditer(cell))


def _first_without_header(rows: list[Row], header: Row, file_name: re.Pattern[str]) -> Row | None:
    """The first row that names a file, unless a header stands above it."""
    above = rows[: rows.index(header) + 2]
    first = next((row for row in above if any(_names_file(cell, file_name) for cell in row.cells)), None)
    is_title = first is not None and len(header.cells) == 1 < len(first.cells)
    return first if first and (first.line <= header.line or is_title) else None


def _unnamed_columns(first: Row, file_name: re.Pattern[str]) -> list[str]:
    are_files = [_names_file(cell, file_name) for cell in first.cells]
    if len(are_files) <= 2 and sum(are_files) == 1:
        return ["file" if is_file else "label" for is_file in are_files]
    return [f"column_{number}" for number in range(1, len(are_files) + 1)]


class HeaderError(DataError):
    """A first row that may be the header, or data."""

    line = 0
    cells: list[str]
    body: list[list[str]]


def _check_is_header(first: Row, body: list[Row], skipped: int, name: str | None, known: Sequence[str]) -> None:
    words = {fold(cell) for cell in first.cells if not is_number(cell)}
    is_pandas_default = [cell.strip() for cell in first.cells] == list(map(str, range(len(first.cells))))
    is_known = words & set(map(fold, known)) or (is_pandas_default and "0" in known)
    if not is_known and layout.looks_like_data(first, body):
        line = skipped + first.line
        error = HeaderError(
            f"line {line} holds numbers, so it may be a row and not the header. If there is no header, name the "
            f"columns with `columns: [...]`; if this is the header, set `header_line: {line}`.",
            source=name,
        )
        error.line, error.cells, error.body = line, first.cells, [row.cells for row in body]
        raise error


def _title_or_header(title: Row, header: Row, skipped: int, name: str | None) -> DataError:
    error = DataError(
        f"line {skipped + title.line} may be a title above the table, or the header of its only column. If it is a "
        f"title, remove it or set `header_line: {skipped + header.line}`. If it is the header, set `delimiter: tab`.",
        source=name,
    )
    is_one_column = title.cells[0].strip().isidentifier() and layout.is_spaced(header)
    return error.with_guess("each line is taken for one cell", **({"delimiter": "tab"} if is_one_column else {}))


def _checked_delimiter(delimiter: str) -> str:
    character = _DELIMITER_NAMES.get(delimiter, delimiter)
    if not isinstance(character, str) or len(character) != 1 or character in '"\r\n':
        raise UsageError(f"delimiter must be one character, or 'tab', not {delimiter!r}.")
    return character


def _check_is_table(sample: list[str], name: str | None) -> None:
    first = next((line for line in sample if line.strip()), "").lstrip().lower()
    if "\0" in first:
        raise DataError("it is binary data, not a table of text. Export it as CSV.", source=name)
    if first.startswith(("<!doctype", "<html", "<?xml", '{"', '[{"')):
        kind = "HTML or XML" if first.startswith("<") else "JSON"
        raise DataError(f"it looks like {kind}, not a table. Export it as CSV.", source=name)


def _column_names(header: Row, name: str | None) -> list[str]:
    names = [cell.strip() for cell in header.cells]
    while not names[-1]:
        names.pop()
    # pandas and R leave the column of row numbers unnamed.
    names = [column or f"column_{position}" for position, column in enumerate(names, 1)]
    ((column, count),) = Counter(names).most_common(1)
    if count > 1:
        raise DataError(
            f"the header on line {header.line} names the column {column!r} twice. Rename one; "
            "if there is no header, name the `columns`.",
            source=name,
        )
    return names
