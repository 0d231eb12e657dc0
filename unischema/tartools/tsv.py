"""to-tsv and from-tsv. Both quote as CSV does, so any text comes back as it was."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, cast

from unischema.errors import DataError, NotFoundError, UsageError
from unischema.storage import urls
from unischema.storage.compression import decompressed
from unischema.tar import places
from unischema.tar.keyset import KeySet
from unischema.tar.packing import member_names
from unischema.tar.reader import Samples
from unischema.tar.samples import TarSample
from unischema.tartools.inputs import Reading, first_of, note, sample_error
from unischema.text.tables import Row, TextTable, read_table

_NEEDS_QUOTES = re.compile('[\t\r\n"]|^\ufeff')
_ALONE_NEEDS_QUOTES = re.compile(r"[,;|]|^\s*$")  # a lone cell must not look like several, or like none
# Cells that a spreadsheet would run as formulas. to-tsv puts an apostrophe before them, and from-tsv removes it.
_FORMULA = re.compile(r"'*\s*(=.|[-+@].*[(|!]|[-+][\d.]+[-+*/^&]\d)", re.DOTALL)


def write_tsv(
    samples: Iterable[TarSample],
    columns: list[list[str]],
    header: bool,
    stream: BinaryIO,
    reading: Reading,
    raw: bool = False,
) -> None:
    """Write the samples as TSV. Each column lists alternative fields: the first that a sample has fills the cell."""
    if not columns:
        raise UsageError("There are no columns to write. Name some with --fields.")
    if header:
        stream.write(_line([names[0] for names in columns]))
    for sample in samples:
        try:
            cells = [_cell(sample, names) for names in columns]
            stream.write(_line(cells if raw else ["'" * bool(_FORMULA.match(cell)) + cell for cell in cells]))
        except DataError as error:
            reading.fail(error)


def _cell(sample: TarSample, names: list[str]) -> str:
    name, data = first_of(sample, names) or ("", b"")
    if b"\0" not in data:
        with contextlib.suppress(UnicodeDecodeError):
            return data.decode()
    raise sample_error(sample, f"its {name} is not UTF-8 text. Leave that field out.")


def _line(cells: list[str]) -> bytes:
    alone = len(cells) == 1 and _ALONE_NEEDS_QUOTES.search(cells[0])
    quoted = ['"' + cell.replace('"', '""') + '"' if alone or _NEEDS_QUOTES.search(cell) else cell for cell in cells]
    return ("\t".join(quoted) + "\n").encode()


@dataclass(frozen=True, slots=True)
class PlanFormat:
    delimiter: str | None = None
    encoding: str | None = None
    key_format: str = "{record:09d}"
    folder: str | None = None
    """Where relative paths start. By default the working folder."""
    quoting: str | None = None

    def __post_init__(self) -> None:
        try:
            numbered = self.key_format.format(record=0) != self.key_format.format(record=1)
        except (KeyError, IndexError, ValueError, AttributeError, TypeError):
            numbered = False
        if not numbered:
            raise UsageError(f"--key must be a pattern such as '{{record:09d}}', not {self.key_format!r}.")


@dataclass(frozen=True, slots=True)
class _Planned:
    line: int
    key: str
    texts: dict[str, bytes]
    files: dict[str, str]


@contextlib.contextmanager
def checked_plan(name: str, plan_format: PlanFormat, reading: Reading) -> Iterator[Samples]:
    """The samples that a plan (from-tsv's input table) describes, once every row and path has been checked."""
    with tempfile.TemporaryFile() as copy:
        with places.open_input(name, reading.storage) as stream:
            shutil.copyfileobj(decompressed(stream, places.label(name))[0], copy)
        plan = _Plan(cast(BinaryIO, copy), name, plan_format, reading)
        with contextlib.closing(plan.samples(without=plan.check())) as samples:
            yield samples


class _Plan:
    def __init__(self, file: BinaryIO, name: str, plan_format: PlanFormat, reading: Reading) -> None:
        self._file = file
        self._name = name
        self._label = places.label(name)
        self._format = plan_format
        self._reading = reading
        self._folder = None if plan_format.folder is None else urls.normalize(plan_format.folder)

    def check(self) -> set[int]:
        """Check every row, and return the line numbers of the bad ones, which are to be skipped."""
        table, keys, bad_lines, rows = self._table(), KeySet(), set(), 0
        if table.header_line > 1:
            note(f"{self._label}: the header is on line {table.header_line}: {', '.join(table.header)}")
        if table.find("__key__") is None and table.find("key") is not None:
            note(f"{self._label}: the column key becomes a field; name it __key__ if it holds the keys")
        for planned in self._rows(table):
            rows += 1
            try:
                if ".." in planned.key.split("/"):
                    raise DataError(
                        f"the key {planned.key!r} would be unpacked outside the archive's folder. Rename it."
                    )
                member_names(planned.key, {**planned.texts, **planned.files})
                if not keys.add(planned.key):
                    raise DataError(f"an earlier row has the key {planned.key!r} too. Give each row its own.")
                for url in planned.files.values():
                    self._check_file(url)
            except DataError as error:
                self._reading.fail(DataError(f"line {planned.line}: {error}", source=self._label))
                bad_lines.add(planned.line)
        if not rows:
            note(f"{self._label} has a header and no rows")
        return bad_lines

    def samples(self, without: set[int]) -> Samples:
        for planned in self._rows(self._table()):
            if planned.line not in without:
                contents = {field: self._reading.storage.read(url) for field, url in planned.files.items()}
                yield TarSample(planned.key, planned.texts | contents, source=self._name)

    def _table(self) -> TextTable:
        self._file.seek(0)
        return read_table(
            self._file,
            self._label,
            delimiter=self._format.delimiter,
            encoding=self._format.encoding,
            quoting=self._format.quoting,
            expect=["__key__"],
        )

    def _rows(self, table: TextTable) -> Iterator[_Planned]:
        key_column = table.find("__key__")
        fields = {
            position: column.removeprefix("@").strip().lower()
            for position, column in enumerate(table.header)
            if position != key_column
        }
        if not fields or len(set(fields.values())) < len(fields):
            raise DataError(
                f"the header on line {table.header_line} must name one or more fields, each once, "
                f"but it is {table.header}.",
                source=self._label,
            )
        for record, (line, cells) in enumerate(table):
            row = Row(line, [cell.removeprefix("'") if _FORMULA.match(cell) else cell for cell in cells])
            key = self._format.key_format.format(record=record) if key_column is None else row.cells[key_column]
            yield self._planned(row, key, fields, table.header)

    def _planned(self, row: Row, key: str, fields: dict[int, str], header: list[str]) -> _Planned:
        texts, files = {}, {}
        for position, field in fields.items():
            cell = row.cells[position]
            if not header[position].startswith("@"):
                texts[field] = cell.encode()
            elif cell.strip():
                files[field] = self._located(cell)
        return _Planned(row.line, key, texts, files)

    def _located(self, cell: str) -> str:
        """A cell's path as written if it exists. Otherwise strip its spaces and turn backslashes into slashes."""
        url = urls.normalize(cell, self._folder)
        if urls.scheme(url) == "file" and os.path.lexists(url):
            return url
        return urls.normalize(cell.strip().replace("\\", "/"), self._folder)

    def _check_file(self, url: str) -> None:
        with contextlib.suppress(NotFoundError):
            if not self._reading.storage.stat(url).is_dir:
                return
        raise DataError(f"there is no file {urls.redact(url)}. Fix the path, or give its folder with --dir.")
