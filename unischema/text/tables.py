"""CSV and TSV as spreadsheets and people write them. Cells stay text."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

from unischema.errors import DataError, UsageError
from unischema.options import check_count, suggest
from unischema.text.decoding import MAX_LINE_CHARS, read_lines

_DELIMITERS = "\t;,|"
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_SAMPLE_LINES = 200


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table:
    """A header, and rows that each have one cell a column. The rows can be iterated once."""

    def __init__(self, name: str | None, delimiter: str, header: Row, records: Iterator[Row]) -> None:
        self.name = name
        self.delimiter = delimiter
        self.header_line = header.line
        self.header = _column_names(header, name)
        self._header_cells = header.cells
        self._records = records

    def find(self, column: str) -> int | None:
        """A column's position: by its exact name, else whatever its case, spaces, `-` and `_`."""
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
        width = len(self.header)
        for line, cells in self._records:
            if width > 1 and cells == self._header_cells:
                continue  # files joined with `cat` repeat their header
            if len(cells) < width or any(cell.strip() for cell in cells[width:]):
                raise DataError(
                    f"line {line} has {len(cells)} cells, but the header on line {self.header_line} names "
                    f"{width} columns, split at {self.delimiter!r}. Give each row one cell a column, "
                    f"put quotes round cells that hold {self.delimiter!r}, "
                    "and remove notes above or below the table.",
                    source=self.name,
                )
            yield Row(line, cells[:width])


def fold(column: str) -> str:
    """What the spellings of one column name have in common."""
    return re.sub(r"[\s_-]+", "_", column.strip()).casefold()


def read_table(
    stream: BinaryIO,
    name: str | None = None,
    *,
    delimiter: str | None = None,
    encoding: str | None = None,
    header_line: int | None = None,
    expect: Sequence[str] = (),
) -> Table:
    """Find the delimiter and the header, and stream the rows. Empty rows and titles are passed over.

    `expect` names columns that help to find the header; `header_line` (from 1) settles it.
    """
    # The limit is the process's own, and by default below the size of a long caption or an inlined image.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    lines = read_lines(stream, name, encoding=encoding)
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
    delimiter = delimiter or _find_delimiter(sample, name)
    rows = _sample_rows(sample, delimiter)
    if not rows:
        raise DataError("it has no header and no rows. Save the table again.", source=name)
    header = rows[0] if header_line is not None else _find_header(rows, expect)
    # "a, b, c": the spaces belong to the layout, not to the cells.
    spaced = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    body = itertools.chain(sample[header.line - 1 :], lines)
    records = _records(body, delimiter, spaced, skipped + header.line, name)
    return Table(name, delimiter, next(records), records)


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


def _records(lines: Iterable[str], delimiter: str, spaced: bool, first_line: int, name: str | None) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    line = first_line
    try:
        for cells in reader:
            # A lone "" is how a table of one column holds an empty cell.
            if "".join(cells).strip() or cells == [""]:
                yield Row(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise DataError(
            f"the row on line {line} has a stray or unclosed quote ({error}). "
            'Put quotes round the whole cell, and write each quote inside it as "".',
            source=name,
        ) from None


def _sample_rows(sample: list[str], delimiter: str) -> list[Row]:
    """The sample's rows that aren't empty. Lenient, as the sample may end inside a cell."""
    reader = csv.reader(sample, delimiter=delimiter)
    rows, line = [], 1
    for cells in reader:
        if "".join(cells).strip():
            rows.append(Row(line, cells))
        line = reader.line_num + 1
    return rows


def _usual_width(rows: list[Row]) -> int:
    # Ties go to the later rows: titles come first.
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def _find_delimiter(sample: list[str], name: str | None) -> str:
    """The one that cuts most rows into equally many cells. Commas lose ties, as cells often hold them."""

    def fit(delimiter: str) -> tuple[float, bool]:
        rows = _sample_rows(sample, delimiter)
        # Titles are the rows of one cell that come before the table.
        table = list(itertools.dropwhile(lambda row: len(row.cells) == 1, rows))
        if not table or (len(table) == 1 and len(rows) > 1):
            return 0, False
        width = _usual_width(table)
        agreeing = sum(len(row.cells) == width for row in table) if width > 1 else 0
        return agreeing / len(rows), not any('"' in cell for row in table for cell in row.cells)

    best = max(_DELIMITERS, key=fit)
    if fit(best)[0]:
        return best
    rows = _sample_rows(sample, ",")
    first = rows[0].cells[0] if rows and len(rows[0].cells) == 1 else ""
    by_name = "\t" if ".tsv" in (name or "").lower() else ","
    return next((delimiter for delimiter in _DELIMITERS if delimiter in first), by_name)


def _find_header(rows: list[Row], expect: Sequence[str]) -> Row:
    wanted = {fold(column) for column in expect}
    for row in rows if wanted else ():
        if wanted <= {fold(cell) for cell in row.cells}:
            return row
    width = _usual_width(rows)
    for position, row in enumerate(rows):
        is_comment = row.cells[0].startswith("#") and len(row.cells) != width
        # A header that is one cell short is R's, over rows that start with their names.
        is_short = len(row.cells) < width - 1
        if width > 1 and (is_comment or is_short or not "".join(row.cells[1:]).strip()):
            continue
        if position and not _could_be_header(row):
            break
        return row
    return rows[0]


def _could_be_header(row: Row) -> bool:
    """Below a title a header has no numbers. Else the "title" heads one column, whose cells hold commas."""
    return not any(re.fullmatch(r"\s*[-+]?[\d.]+\s*", cell) for cell in row.cells[:2])


def _column_names(header: Row, name: str | None) -> list[str]:
    names = [cell.strip() for cell in header.cells]
    while not names[-1]:
        names.pop()
    # pandas and R leave the column of row numbers unnamed.
    names = [column or f"column_{position}" for position, column in enumerate(names, 1)]
    ((column, count),) = Counter(names).most_common(1)
    if count > 1:
        raise DataError(
            f"the header on line {header.line} names the column {column!r} twice. Rename one, or add the "
            "header if it is missing.",
            source=name,
        )
    return names
