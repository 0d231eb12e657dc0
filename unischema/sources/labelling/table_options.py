"""The options that say how a table is written and what its columns mean."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

from unischema.errors import DataError, UsageError
from unischema.options import check_choice
from unischema.sources.ignored import Ignored, Tally
from unischema.sources.labelling.file_column import IMAGE_NAME
from unischema.storage import urls
from unischema.text import Row, TextTable, read_table
from unischema.text.decoding import composed
from unischema.text.quoting import QUOTINGS, Quoting

LABEL_COLUMNS = ("label", "class", "class_name", "category", "target")
LIKELY_COLUMNS = (*LABEL_COLUMNS, "id", "key", "__key__", "name", "file", "filename", "path", "image", "caption")


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """`TableSource` describes each option."""

    file_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    delimiter: str | None = None
    header_line: int | None = None
    quoting: Quoting | None = None
    columns: Sequence[str] | None = None
    null_values: Sequence[str] | None = None
    skip_rows: Sequence[str] | None = None

    def check_table_options(self) -> None:
        if self.quoting is not None:
            check_choice(self.quoting, QUOTINGS, "quoting")
        for option in ("columns", "null_values", "skip_rows"):
            if getattr(self, option) is not None:
                object.__setattr__(self, option, distinct_names(getattr(self, option), option))

    def open_table(
        self, stream: BinaryIO, url: str, encoding: str | None, entries: Collection[str], names_files: bool = False
    ) -> TextTable:
        """Open a CSV or TSV. `entries` are those that the job takes, which helps to find the header."""
        likely = {*LIKELY_COLUMNS, *entries}
        return read_table(
            stream,
            urls.redact(url),
            delimiter=self.delimiter,
            encoding=encoding,
            header_line=self.header_line,
            quoting=self.quoting,
            columns=self.columns,
            null_values=self.null_values or (),
            expect=[column for column in (self.label_column, self.split_column, self.file_column) if column],
            likely=likely | {f"@{name}" for name in likely},
            file_name=IMAGE_NAME if names_files else None,
            doubt_header=True,
        )

    def label_position(self, table: TextTable) -> int | None:
        if self.label_column is not None:
            return table.index(self.label_column)
        return next((place for name in LABEL_COLUMNS if (place := table.find(name)) is not None), None)

    def checked_rows(self, table: TextTable, rows: Iterable[Row], taken: Collection[str]) -> Iterator[Row]:
        """The same rows. An error if two columns could be the label, and they put rows in different classes.

        `taken` are the entries of classes that the job takes. A column called `class_name` is that entry itself.
        """
        takes_label = any(entry != "class_name" or table.find(entry) is None for entry in taken)
        is_open = takes_label and not self.label_column and table.find("label") is None
        places = [place for name in LABEL_COLUMNS if is_open and (place := table.find(name)) is not None]
        pairs: dict[tuple[int, int, str], str] = {}
        for row in rows:
            for place in places[1:]:
                for one, other in ((places[0], place), (place, places[0])):
                    if pairs.setdefault((one, other, row.cells[one].strip()), cell := row.cells[other].strip()) != cell:
                        first = table.header[places[0]]
                        doubt = f"the columns {first!r} and {table.header[place]!r} could both be the label"
                        error = DataError(f"{doubt}. Set `label_column` to one.", source=table.name)
                        raise error.with_guess(doubt, label_column=first)
            yield row

    def kept_rows(self, rows: Iterable[Row], ignored: Tally) -> Iterator[Row]:
        """Those that `skip_rows` doesn't name."""
        for row in rows:
            if self.skip_rows and composed(first_filled(row.cells)) in self.skip_rows:
                ignored.add(Ignored(1, "rows that `skip_rows` names", (f"line {row.line}",)))
            else:
                yield row


def first_filled(cells: Sequence[str]) -> str:
    return next(filter(None, map(str.strip, cells)), "")


def distinct_names(given: Any, option: str) -> list[str]:
    names = [] if isinstance(given, str) else [composed(str(name)) for name in given]
    if not names or len(set(names)) < len(names):
        raise UsageError(f"{option} must be a list of different names, not {given!r}.")
    return names
