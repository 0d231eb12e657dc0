"""Finding how a table is written, so that the job says it and no run has to guess."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterator, Sequence

from unischema.errors import DataError
from unischema.propose.proposal import Options, with_guesses
from unischema.propose.splits import split_column
from unischema.sources.labelling.file_column import IMAGE_NAME
from unischema.sources.labelling.file_lists import list_cells
from unischema.sources.labelling.table_options import LIKELY_COLUMNS, TableOptions, first_filled
from unischema.storage import Storage, urls
from unischema.storage.streams import open_plain
from unischema.text import TextTable, read_lines
from unischema.text.numbers import is_digits, is_number
from unischema.text.quoting import QuotingError
from unischema.text.table_layout import MISSING_WORDS
from unischema.text.tables import HeaderError

MOST_TABLES = 8

_ROWS = 100_000
_HEAD_LINES = 20
_QUOTED = re.compile(r'\s*"(?:[^"\\]|""|\\.?)*"\s*')
_QUOTING = "it says whether quotes enclose cells (double, backslash) or are just text (none)"
_NO_HEADER = "the first line was taken for a row. If it is the header, put `header_line: 1` in its place"
_TOTALS = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|mean)\b.{0,20}|合计|合計", re.IGNORECASE)
_BLANK_OR_BRACKETED = re.compile(r"\s*(-?|\(.*\)|\[.*\])\s*")

Rows = list[list[str]]


class TableDialect:
    """The options that read one table, with notes on doubtful ones. `names_files` is True for a label table."""

    def __init__(self, url: str, storage: Storage, names_files: bool) -> None:
        self._url, self._storage, self._names_files = url, storage, names_files
        self.options: Options = {}
        self.notes: list[str] = []
        self.header: list[str] = []
        rows, delimiter = self._as_list(), " "
        if not rows:
            table, rows = self._unquoted() or with_guesses(self._read, self.options, self.notes)
            self.header, delimiter = table.header, table.delimiter
            self._describe(table)
        self.rows = rows
        if not names_files and (skipped := self._skipped_rows(rows)):  # among images, such a row is a reject
            self.options["skip_rows"] = skipped
            rows = [row for row in rows if first_filled(row) not in skipped]
        self.options |= _number_options(list(zip(*rows, strict=False)), delimiter)

    def take_header_for_row(self) -> None:
        """Treat the supposed header as the first row, because it has turned out to name a file."""
        self.rows.insert(0, self.header)
        self.options["columns"] = self.header = _numbered(self.header)

    def splits(self, notes: list[str]) -> Options:
        """The options that divide the table by one of its columns, if one tells its rows' splits."""
        if "delimiter" not in self.options:
            return {}
        with self._open(self.options) as table:
            options = split_column(table)
        notes += ["`split_column` divides the rows into `splits`. For one dataset, remove both."] if options else []
        return options

    @contextlib.contextmanager
    def _open(self, options: Options) -> Iterator[TextTable]:
        own = TableOptions(**{key: value for key, value in options.items() if key != "decimal"})
        with open_plain(self._storage, self._url) as stream:
            yield own.open_table(stream, self._url, None, (), self._names_files)

    def _as_list(self) -> Rows:
        """The rows of a list such as `cat/a.jpg 3`, whose form needs no options. Empty for any other table."""
        head = first_lines(self._url, self._storage) if self._names_files else []
        rows = list(map(list_cells, head[1:] or head))
        if not rows or not all(len(cells) > 1 and IMAGE_NAME.search(cells[0]) for cells in rows):
            return []
        lines = first_lines(self._url, self._storage, _ROWS)
        return [cells for cells in map(list_cells, lines) if len(cells) > 1 and IMAGE_NAME.search(cells[0])]

    def _read(self) -> tuple[TextTable, Rows]:
        """The table's first rows, or an error with a guess at the options that would read them."""
        try:
            with self._open(self.options) as table:
                first, *body = (row.cells for row in table.sample)
                if table.has_header and "header_line" not in self.options and any(labels := _recurring(first, body)):
                    is_pair = self._names_files and sorted(labels) == [False, True]
                    names = ["label" if each else "file" for each in labels] if is_pair else _numbered(first)
                    raise DataError("it has no header.").with_guess(_NO_HEADER, columns=names)
                return table, [row.cells for row in itertools.islice(table, _ROWS)]
        except QuotingError as error:
            raise error if "quoting" in self.options else error.with_guess(_QUOTING, quoting="double") from None
        except HeaderError as error:
            is_from_pandas = error.cells == list(map(str, range(len(error.cells))))
            if is_from_pandas and not all(is_digits(cell.strip()) for row in error.body for cell in row):
                raise error.with_guess("the numbers in that line name the columns", header_line=error.line) from None
            self.options |= {"header_line": error.line} if error.line > 1 else {}
            raise error.with_guess(_NO_HEADER, columns=_numbered(error.cells)) from None

    def _unquoted(self) -> tuple[TextTable, Rows] | None:
        """Tools that write tabs often quote nothing, and then leave bare quotes inside cells."""
        if any("\t" in line for line in first_lines(self._url, self._storage)):
            self.options, self.notes = {"quoting": "none"}, [f"Check `quoting`: {_QUOTING}."]
            with contextlib.suppress(DataError):
                table, rows = with_guesses(self._read, self.options, self.notes)
                if table.delimiter == "\t" and any('"' in c and not _QUOTED.fullmatch(c) for row in rows for c in row):
                    return table, rows
            self.options, self.notes = {}, []
        return None

    def _describe(self, table: TextTable) -> None:
        if self._names_files and len(table.header) == 1:  # it may be a list of names without extensions
            self.options, self.notes = {}, []
            return
        self.options = {"delimiter": "tab" if table.delimiter == "\t" else table.delimiter} | self.options
        if table.quoting == "backslash":
            self.options["quoting"] = "backslash"
            self.notes.append(f"Check `quoting`: {_QUOTING}.")
        self.options |= {} if table.has_header else {"columns": table.header}
        self.options |= {"header_line": table.header_line} if table.header_line > 1 else {}

    def _skipped_rows(self, rows: Rows) -> list[str]:
        """The value of `skip_rows`. A row that may as well be data stays, with a note."""
        skipped = []
        for row, holds, is_sure in _odd_rows(rows) if len(rows) > 2 else ():
            start = first_filled(row)
            is_alone = not is_number(start) and sum(first_filled(each) == start for each in rows) == 1
            skipped += [start] if is_sure and is_alone else []
            fate = "`skip_rows` leaves it out" if start in skipped else "It is stored, unless `skip_rows` names it"
            self.notes.append(f"Check {urls.redact(self._url)}: the row {start[:40]!r} may hold {holds}. {fate}.")
        return skipped


def shared_options(dialects: Sequence[TableDialect], notes: list[str]) -> Options:
    """The options for several tables. An option on which they differ is left unset, for the run to check."""
    found = [each.options for each in dialects]
    options = {key: value for key, value in found[0].items() if all(each.get(key) == value for each in found)}
    for option in ("null_values", "skip_rows"):
        if words := sorted({word for each in found for word in each.get(option, ())}):
            options[option] = words
    notes += dict.fromkeys(note for each in dialects for note in each.notes)
    return options | ({"decimal": ","} if any("decimal" in each for each in found) else {})


def first_lines(url: str, storage: Storage, count: int = _HEAD_LINES) -> list[str]:
    with open_plain(storage, url) as stream:
        lines = (line.strip("\r\n ") for line in read_lines(stream, urls.redact(url)))
        return list(itertools.islice(filter(None, lines), count))


def _numbered(cells: Sequence[str]) -> list[str]:
    return [f"column_{number}" for number in range(1, len(cells) + 1)]


def _recurring(first: list[str], body: Rows) -> list[bool]:
    """Whether each cell of the first row comes again in its column, as a label does and a column's name doesn't."""
    is_header = any(cell.strip().lower() in LIKELY_COLUMNS for cell in first)
    rows = [row for row in body if len(row) == len(first) and row != first and not is_header]
    return [bool(cell.strip()) and any(row[place] == cell for row in rows) for place, cell in enumerate(first)]


def _odd_rows(rows: Rows) -> Iterator[tuple[list[str], str, bool]]:
    """Rows that may hold units (the first) or totals (the last): the row, its kind, and whether that is confirmed."""
    first, *body, last = rows
    numeric = [at for at in range(len(first)) if all(is_number(row[at]) for row in body)]
    words = {first[at].strip().casefold() for at in numeric} - {""}
    worded = [at for at in numeric if is_number(last[at]) and first[at].strip()]
    if worded and words - MISSING_WORDS and not any(map(is_number, words)):
        others = [cell for at, cell in enumerate(first) if at not in numeric] or first
        yield first, "units", all(map(_BLANK_OR_BRACKETED.fullmatch, others))
    start = first_filled(last)
    if _TOTALS.fullmatch(start) and not any(start in row for row in rows[:-1]):
        yield last, "totals", any(map(_adds_up, zip(*rows, strict=True)))
    elif not last[0].strip() and all(row[0].strip() for row in body) and any(map(_adds_up, zip(*rows, strict=True))):
        yield last, "totals", False


def _adds_up(column: Sequence[str]) -> bool:
    numbers = [float(cell.replace(",", ".")) for cell in column if is_number(cell)]
    return len(numbers) > 2 and is_number(column[-1]) and math.isclose(sum(numbers[:-1]), numbers[-1])


def _number_options(columns: Sequence[Sequence[str]], delimiter: str) -> Options:
    """`decimal` and `null_values`, unless they would change the cells of a column of text."""
    numbers: set[str] = set()
    missing: set[str] = set()
    words: set[str] = set()
    for column in columns:
        cells = {cell.strip() for cell in column} - {""}
        others = {cell for cell in cells if not is_number(cell)}
        if others < cells and all(cell.casefold() in MISSING_WORDS for cell in others):
            numbers |= cells - others
            missing |= others
        else:
            words |= others
    options: Options = {"null_values": sorted(missing - words)} if missing - words else {}
    commas = [cell for cell in numbers if "," in cell]
    may_be_thousands = delimiter != ";" and all(re.search(r",\d{3}$", cell) for cell in commas)
    if commas and delimiter != "," and not may_be_thousands and not any("." in cell for cell in numbers):
        options["decimal"] = ","
    return options
