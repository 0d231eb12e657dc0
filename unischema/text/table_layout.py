"""Telling a table's delimiter and header from its first lines."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence

from unischema.text.numbers import is_digits, is_number
from unischema.text.quoting import Row

DELIMITERS = "\t;,|"
MISSING_WORDS = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "none", "nil", "?", "-", "--", ".", "unknown"})

_FILE_NAME = re.compile(r".*\S\.[a-z][a-z0-9]{1,3}\s*", re.IGNORECASE)
_TITLE_ROWS = 8


def fold(column: str) -> str:
    """Normalise a column name for comparison, ignoring case and the choice of spaces, `_` or `-`."""
    return re.sub(r"[\s_-]+", "_", column.strip()).casefold()


def sample_rows(sample: list[str], delimiter: str, quoting: str | None = None) -> list[Row]:
    """The sample's rows that aren't empty. Lenient, as the sample may end inside a cell."""
    escape = "\\" if quoting == "backslash" else None
    if quoting == "none":
        reader = csv.reader(sample, delimiter=delimiter, quoting=csv.QUOTE_NONE)
    else:
        reader = csv.reader(sample, delimiter=delimiter, escapechar=escape)
    rows, line = [], 1
    for cells in reader:
        if "".join(cells).strip():
            rows.append(Row(line, cells))
        line = reader.line_num + 1
    return rows


def usual_width(rows: Sequence[Row]) -> int:
    # Ties go to the later rows: titles come first.
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def find_delimiter(sample: list[str], name: str | None, quoting: str | None) -> str:
    """The delimiter that gives the most rows the same number of cells. Commas lose ties, as cells often hold them."""

    def fit(delimiter: str) -> tuple[float, bool, bool]:
        rows = sample_rows(sample, delimiter, quoting)
        # Titles are the rows of one cell that come before the table.
        table = list(itertools.dropwhile(lambda row: len(row.cells) == 1, rows))
        if not table or (len(table) == 1 and len(rows) > 1):
            return 0, False, False
        width = usual_width(table)
        agreeing = sum(len(row.cells) == width for row in table) if width > 1 else 0
        has_stray_quotes = any('"' in cell for row in table for cell in row.cells)
        return agreeing / len(rows), not has_stray_quotes, not any(map(is_spaced, table))

    best = max(DELIMITERS, key=fit)
    if fit(best)[0]:
        return best
    rows = sample_rows(sample, ",", quoting)
    first = rows[0].cells[0] if rows and len(rows[0].cells) == 1 else ""
    by_name = "\t" if ".tsv" in (name or "").lower() else ","
    return next((delimiter for delimiter in DELIMITERS if delimiter in first), by_name)


def is_spaced(row: Row) -> bool:
    """Whether a space follows each delimiter, as in "a, b, c"."""
    return len(row.cells) > 1 and all(cell.startswith(" ") for cell in row.cells[1:])


def find_header(rows: list[Row], expect: Collection[str], likely: Collection[str]) -> Row:
    """The first row below any titles. It has all the columns `expect`; `likely` are names that it may have."""
    wanted = {fold(column) for column in expect}
    for row in rows if wanted else ():
        if wanted <= {fold(cell) for cell in row.cells}:
            return row
    first = _first_full_row(rows)
    known = {fold(column) for column in likely}
    for place in range(first + 1, min(first + _TITLE_ROWS, len(rows) - 1)):
        if _is_title_above(rows[first], rows[place - 1], rows[place], rows[place + 1 :], known):
            return rows[place]
        if len(rows[place].cells) == usual_width(rows) and not is_spaced(rows[place]) and all(rows[place].cells[1:]):
            break
    return rows[first]


def _first_full_row(rows: list[Row]) -> int:
    width = usual_width(rows)
    for position, row in enumerate(rows):
        is_comment = row.cells[0].startswith("#") and len(row.cells) != width
        # R writes a header that is one cell short, because its column of row names has no heading.
        is_short = len(row.cells) < width - 1
        if width > 1 and (is_comment or is_short or not "".join(row.cells[1:]).strip()):
            continue
        # A header below a title has no numbers. If this row has, the "title" is the header of a one-column table.
        if position and any(re.fullmatch(r"\s*[-+]?[\d.]+\s*", cell) for cell in row.cells[:2]):
            break
        return position
    return 0


def _is_title_above(title: Row, previous: Row, header: Row, body: Sequence[Row], known: set[str]) -> bool:
    """Whether `title` is a title although it contains the delimiter. Two signs are needed, as one may be chance."""
    width = len(header.cells)
    body = [row for row in body if len(row.cells) == width]
    if width < 2 or not body or any(map(_is_value, header.cells)) or not all(header.cells[1:2]):
        return False
    in_title, in_header = (len(known & set(map(fold, row.cells))) for row in (title, header))
    if in_title > in_header:
        return False
    named = (place for place, cell in enumerate(header.cells) if cell.strip().casefold() not in ("", *MISSING_WORDS))
    columns = ([row.cells[place] for row in body if row.cells[place].strip()] for place in named)
    # Python's csv module on Windows can leave an empty line after every row.
    is_set_apart = header.line > previous.line + 1 and body[0].line == header.line + 1
    signs = (
        any(cell.startswith(" ") for cell in title.cells[1:]) and not is_spaced(header),
        len(title.cells) != width,
        is_set_apart and not any("\n" in cell for cell in previous.cells),
        any(column and all(map(_is_value, column)) for column in columns),
        in_header > in_title,
        in_header > in_title + 1,
    )
    return sum(signs) >= 2


def may_head_one_column(above: Sequence[Row], header: Row, body: Sequence[Row], known: Collection[str]) -> bool:
    """Whether the titles `above` a header could as well start a table of one column, whose cells hold the delimiter."""
    if not above or any(len(row.cells) > 1 or row.cells[0].startswith("#") for row in above):
        return False
    is_set_apart = header.line > above[-1].line + 1 and not (body and body[0].line > header.line + 1)
    in_title, in_header = (len(set(map(fold, known)) & set(map(fold, row.cells))) for row in (above[0], header))
    columns = zip(*(row.cells for row in body if len(row.cells) == len(header.cells)), strict=True)
    has_values = any(any(cells) and all(_is_value(cell) for cell in cells if cell.strip()) for cells in columns)
    return not (is_set_apart or in_header > in_title or has_values)


def _is_value(cell: str) -> bool:
    return len(cell) < 1000 and (is_number(cell) or bool(_FILE_NAME.fullmatch(cell)))


def looks_like_data(first: Row, body: Sequence[Row]) -> bool:
    """Whether the first row looks like data: it has a number in every numeric column, and those aren't years."""
    body = [row for row in body if len(row.cells) == len(first.cells)]
    names = [cell.strip() for cell in first.cells if is_number(cell)]
    if not names:
        return False
    if all(is_digits(name) and len(name) < 5 for name in names):
        numbers = list(map(int, names))
        are_years = len(names) < len(first.cells) and all(1900 <= number <= 2100 for number in numbers)
        has_index = not first.cells[0].strip()
        if (are_years and numbers == sorted(set(numbers))) or (has_index and numbers == list(range(len(numbers)))):
            return False
    return all(
        is_number(cell) or not cell.strip() or not body or not all(is_number(r.cells[at]) for r in body)
        for at, cell in enumerate(first.cells)
    )
