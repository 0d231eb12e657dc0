"""From a table's lines to its rows, however its cells are quoted."""

import csv
import io
import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from unischema.errors import DataError
from unischema.text.decoding import Lines

Quoting = Literal["double", "backslash", "none"]
QUOTINGS: tuple[Quoting, ...] = ("double", "backslash", "none")

_ESCAPE_OR_QUOTE = re.compile(r'\\[\\"]|"')


class Row(NamedTuple):
    line: int
    cells: list[str]


class Place(NamedTuple):
    """Where a row starts."""

    position: int
    """As the text stream's `tell` gives it."""
    line: int


class QuotingError(DataError):
    """The quotes are malformed, or can be read in two ways."""


class _Record(NamedTuple):
    cells: list[str]
    lines: int


class Records:
    """Iterates over a table's non-empty rows. The first row sets the expected number of cells.

    Without `quoting`, every quoting is tried on each row, and those that don't fit are ruled out. The rows come from
    "double", or from "backslash" once that alone is left. If another still fits at the end, and would have given other
    rows, the table is refused.
    """

    def __init__(
        self,
        ahead: Iterable[str],
        rest: Lines,
        first_line: int,
        name: str | None,
        delimiter: str,
        spaced: bool,
        quoting: str | None,
    ) -> None:
        """`ahead` are the lines that have been taken from `rest` already."""
        self.quoting = quoting or "double"
        self._text, self._lines = rest, iter(rest)
        self._ahead = deque(ahead)
        self.line = first_line
        """The number of the next line."""
        self._name = name
        self.delimiter = delimiter
        self.spaced = spaced
        self.width = 0
        self._rivals = set() if quoting else {"backslash", "none"}
        self._backslash_agreed = True
        self._doubts: dict[str, int] = {}
        """For each other quoting style, the first line on which it would have given different rows."""

    def __iter__(self) -> Iterator[Row]:
        while self._has_line():
            if row := self.read_row():
                yield row
        self.check_one_reading()

    def _has_line(self) -> bool:
        if not self._ahead:
            self._ahead.extend(itertools.islice(self._lines, 1))
        return bool(self._ahead)

    def read_row(self) -> Row | None:
        """The row that starts on the next line, or None if that row is empty."""
        text, line = self._ahead.popleft(), self.line
        is_quoted = '"' in text and self.quoting != "none"
        cells, lines = self._quoted(text) if is_quoted else (self._split(text), 1)
        self.line += lines
        # A lone "" is how a table of one column holds an empty cell.
        if not "".join(cells).strip() and not (is_quoted and cells == [""]):
            return None
        self.width = self.width or len(cells)
        return Row(line, cells)

    def take_text(self, chars: int) -> str:
        """Take the lines that were read ahead, or else about `chars` characters. The caller must advance `line`."""
        text = "".join(self._ahead) or self._text.block(chars)
        self._ahead.clear()
        return text

    def put_back(self, text: str) -> list[str]:
        """Undo `take_text`. Returns the lines, which now wait for `read_row` or `skip`."""
        self._ahead.extend(line.removeprefix("\ufeff") for line in io.StringIO(text, newline=""))
        return list(self._ahead)

    @property
    def is_seekable(self) -> bool:
        return self._text.text.seekable()

    def place(self) -> Place | None:
        """Where the next row starts, unless lines have been read ahead."""
        return None if self._ahead else Place(self._text.text.tell(), self.line)

    def go_to(self, place: Place, quoting: str) -> None:
        """Resume at a `Place` from an earlier read, using the quoting style that that read settled on."""
        self._text.text.seek(place.position)
        self._ahead.clear()
        self._lines, self.line, self.quoting, self._rivals = iter(self._text), place.line, quoting, set()

    def skip(self, lines: int) -> None:
        """Drop put-back lines that the caller parsed itself. They must fit every quoting style still in question."""
        for _ in range(lines):
            self._ahead.popleft()
        self.line += lines

    @property
    def may_be_unquoted(self) -> bool:
        """Whether the quotes of the rows so far could all be just text."""
        return "none" in self._rivals

    @property
    def may_have_escapes(self) -> bool:
        return self.quoting == "backslash" or "backslash" in self._rivals

    def check_one_reading(self) -> None:
        """At the table's end: refuse it if another quoting fits too, and would have given other rows."""
        for rival in sorted(self._rivals & self._doubts.keys()):
            other = "are text, and each line is a row" if rival == "none" else 'are escaped as \\"'
            raise QuotingError(
                f"the quotes from line {self._doubts[rival]} on can be read in two ways. Set `quoting: {rival}` if "
                f'they {other}, or `quoting: double` if they enclose a cell, with "" for a quote inside it.',
                source=self._name,
            )

    def _split(self, text: str) -> list[str]:
        cells = text.rstrip("\r\n").split(self.delimiter)
        return [cell.lstrip(" ") for cell in cells] if self.spaced else cells

    def _quoted(self, first: str) -> _Record:
        record = self._parse(first, self.quoting)
        if record and record.lines == 1 and "none" not in self._rivals and "\\" not in first:
            return record  # every remaining quoting style reads it the same way
        texts = [first, *(self._ahead[place] for place in range(record.lines - 1 if record else 0))]
        if "backslash" in self._rivals and (record is None or any("\\" in text for text in texts)):
            record = self._weigh_backslash(first, record, any('\\"' in text for text in texts))
        if record is None:
            raise QuotingError(
                f"the row on line {self.line} has a stray or unclosed quote. Put quotes round the whole cell, and "
                'write each quote inside it as "". If quotes are just text in this table, set `quoting: none`; if they '
                'are escaped as \\", `quoting: backslash`.',
                source=self._name,
            )
        texts = [first, *(self._ahead.popleft() for _ in range(record.lines - 1))]
        if "none" in self._rivals:
            width = self.width or len(record.cells)
            if width == 1 or any(len(self._split(text)) != width for text in texts if text.strip()):
                self._rivals.remove("none")
            elif record.lines > 1:
                self._doubts.setdefault("none", self.line)
        return record

    def _weigh_backslash(self, first: str, usual: _Record | None, has_escape: bool) -> _Record | None:
        escaped = self._parse(first, "backslash")
        if escaped == usual:
            return usual
        if not self._fits(escaped):
            self._rivals.remove("backslash")
        elif self._fits(usual):
            self._backslash_agreed = False
            if has_escape:
                self._doubts.setdefault("backslash", self.line)
        elif self._backslash_agreed:
            self._rivals.remove("backslash")
            self.quoting = "backslash"
            return escaped
        else:
            return None
        return usual

    def _fits(self, record: _Record | None) -> bool:
        return record is not None and self.width in (0, len(record.cells))

    def _parse(self, first: str, quoting: str) -> _Record | None:
        lines = self._peek(first)
        lines = _with_doubled_quotes(lines) if quoting == "backslash" else lines
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.spaced, strict=True)
        try:
            return _Record(next(reader), reader.line_num)
        except csv.Error:
            return None

    def _peek(self, first: str) -> Iterator[str]:
        yield first
        yield from self._ahead
        for text in self._lines:
            self._ahead.append(text)
            yield text


def _with_doubled_quotes(lines: Iterable[str]) -> Iterator[str]:
    """Rewrite Spark's backslash escapes, inside quotes only. csv's `escapechar` would also strip those of a path."""
    inside = False

    def respell(found: re.Match[str]) -> str:
        nonlocal inside
        if found[0] == '"':
            inside = not inside
        elif inside:
            return '""' if found[0] == '\\"' else "\\"
        return found[0]

    return (_ESCAPE_OR_QUOTE.sub(respell, line) for line in lines)
