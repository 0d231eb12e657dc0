"""The one reader of tables that name files: CSV, TSV, JSON Lines, Parquet, and lists such as `cat/a.jpg 3`."""

from __future__ import annotations

import array
import dataclasses
import io
import itertools
import json
import re
import string
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from unischema.errors import DataError
from unischema.mapping.entry_names import column_entries, marked_cells
from unischema.options import check_choice
from unischema.sources import files
from unischema.sources.labelling.file_column import FILE_COLUMNS, IMAGE_NAME, choose_file_column
from unischema.sources.labelling.file_lists import DELIMITER, TABLE_NAME, FileList, names_image
from unischema.sources.labelling.labels import label_entries
from unischema.sources.labelling.matcher import Matcher
from unischema.sources.labelling.root import Root
from unischema.sources.labelling.table_options import LIKELY_COLUMNS, TableOptions
from unischema.sources.scratch import SpooledTexts
from unischema.storage.streams import open_plain
from unischema.text import Row, TextTable, read_json_lines, read_lines
from unischema.text.decoding import composed
from unischema.text.tables import fold

_JSON_NAME = re.compile(r"\.(jsonl?|ndjson|manifest)(\.\w+)?$", re.IGNORECASE)
_JSON_START = re.compile(r'\{\s*["}]')
_MOST_KEYS = 1024


class LabelRow(NamedTuple):
    line: int
    number: int
    """Its place among the table's rows, from 0."""
    state: str
    """Its cells as JSON, which takes a third of the memory of a list. The ledger holds a checksum of this text."""
    file: str
    label: str
    split: str


@dataclass(frozen=True)
class Columns:
    """What a task needs to know of a table to turn a row's state into entries."""

    table: str
    header: tuple[str, ...]
    delimiter: str
    """Empty for JSON Lines."""
    file: str
    label: str | None
    file_entries: tuple[tuple[str, str], ...] = ()
    """Of a table that marks its files: each column that names files, and the entry that holds their contents."""

    def row(self, state: str) -> dict[str, Any]:
        value = json.loads(state)
        if self.delimiter:
            return dict(zip(self.header, value, strict=False))
        row = value if isinstance(value, dict) else {}
        return {key.removeprefix("@"): cell for key, cell in row.items()} if self.file_entries else row

    def file_named(self, row: dict[str, Any], column: str) -> str:
        """What a row says in one of the `file_entries`, which may be a template such as `{id}_{start:0>6}.mp4`."""
        if column in self.header:
            return "" if row.get(column) is None else str(row[column])
        try:
            return column.format_map({name: "" if cell is None else str(cell).strip() for name, cell in row.items()})
        except (KeyError, ValueError) as error:
            raise DataError(f"{column!r} can't be filled in ({error}). Its cells are text, so pad with :0>6.") from None

    def entries(self, row: dict[str, Any], taken: frozenset[str]) -> dict[str, Any]:
        """A row's cells, with `label` and `class_name` if it has a class."""
        cells, places = marked_cells(list(row.values()), self.delimiter), column_entries(tuple(row), taken)
        entries = {name: cells[at] for name, at in places.items() if self.delimiter or name in row or name in taken}
        if self.label is None or not isinstance(row.get(self.label), str | int):
            return entries
        entries.pop("label", None)
        return label_entries(_texts(row, [self.label])[0]) | entries


@dataclass(frozen=True)
class SomeRows:
    """Stands in for a `LabelTable` in a task that has only some of its rows."""

    url: str
    name: str
    columns: Columns
    by_number: Mapping[int, LabelRow] = dataclasses.field(default_factory=dict)

    def with_rows(self, rows: Iterable[LabelRow]) -> SomeRows:
        return dataclasses.replace(self, by_number={row.number: row for row in rows})

    def __getitem__(self, number: int) -> LabelRow:
        return self.by_number[number]

    def __iter__(self) -> Iterator[LabelRow]:
        return iter(self.by_number.values())


class LabelTable:
    """A table that names files."""

    def __init__(
        self,
        root: Root,
        url: str,
        options: TableOptions,
        images: Matcher | None = None,
        *,
        usual_column: str = "",
        own_labels: Collection[str] = (),
        marks_files: bool = False,
        file_columns: Mapping[str, str] | None = None,
        may_lack_labels: bool = False,
    ) -> None:
        """`images` are the files that it may name, if they are listed already.

        Unless the options say otherwise, the `usual_column` names the files, if the table has it. If the table
        `marks_files`, the columns whose names start with @ do, and go by their names without the @. So do the
        columns in `file_columns`, which maps the name of an entry to the column of its files' paths.
        If it has one of the columns `own_labels`, no column such as `category` is taken for the label unasked.
        """
        self.url, self.name = url, files.shown(url)
        self._images, self._usual_column = images or Matcher({}), usual_column
        root.mark_read(url)
        with open_plain(root.storage, url) as stream:
            table = self._open(
                root, stream, _with(options, label_column=None) if may_lack_labels else options, marks_files
            )
            guesses_label = set(own_labels).isdisjoint(table.header)
            header = tuple(name.removeprefix("@" if marks_files else "") for name in table.header)
            rows = options.kept_rows(
                options.checked_rows(table, table, root.label_entries if guesses_label else ()), root.ignored_rows(url)
            )
            self._lines, self._states = array.array("q"), SpooledTexts()
            for line, cells in rows:
                self._lines.append(line)
                self._states.append(
                    table.states[line] if isinstance(table, _JsonLines) else files.pack_cells(header, cells)
                )
        if twice := sorted({name for name in header if header.count(name) > 1}):
            raise DataError(f"it has both the columns {twice[0]!r} and '@{twice[0]}'. Rename one.", source=self.name)
        marked = {name: name for name, given in zip(header, table.header, strict=True) if name != given}
        if marks_files and options.file_column:
            marked = {header[table.index(options.file_column)]: "image"} | marked
        for entry, column in (file_columns or {}).items():
            is_template = table.find(column) is None and (named_columns := _columns_in(column))
            for name in named_columns if is_template else ():
                check_choice(name, header, f"A column in {column!r}")
            marked[column if is_template else header[table.index(column)]] = entry
        self.columns = Columns(self.name, header, table.delimiter, "", None, tuple(marked.items()))
        self._split = None if options.split_column is None else header[table.index(options.split_column)]
        if header:
            if options.label_column and may_lack_labels:
                label = table.find(options.label_column)
            else:
                label = options.label_position(table) if options.label_column or guesses_label else table.find("label")
            usual = next(iter(marked), self._usual_column)
            file = header[self._file_position(table, options.file_column, label, usual)]
            named = None if label is None or header[label] in marked else header[label]
            self.columns = dataclasses.replace(self.columns, file=file, label=named)
        del self._images  # which may be large, and is needed no longer

    def _open(self, root: Root, stream: Any, options: TableOptions, marks_files: bool) -> TextTable:
        known = {*FILE_COLUMNS, *LIKELY_COLUMNS, *root.entries, options.label_column, options.file_column}
        usual = {fold(name) for name in known if name}
        encoding, is_parquet = root.options.encoding, self.name.lower().endswith(".parquet")
        head = [] if is_parquet else root.first_lines(self.url, options.header_line or 1)
        if is_parquet or is_json_lines(self.name, head):
            if is_parquet:
                lines = _parquet_rows(stream, self.name)
            else:
                lines = read_json_lines(stream, self.name, encoding=encoding, max_depth=root.options.max_depth)
            return _JsonLines(self.name, lines, options.null_values or (), usual | {fold(options.split_column or "")})
        if marks_files and (not options.file_column or "@" in "".join(head[:1])):  # which takes a header
            return options.open_table(stream, self.url, encoding, root.entries)
        if not head or not (listed := FileList(self.name, head, self._images, usual)).head:
            return _JsonLines(self.name, (), (), ())
        if options.delimiter in (None, " ", "space") and listed.is_list(says_spaces=options.delimiter is not None):
            width = len(options.columns or ())
            text = "\n".join(listed.as_tsv(read_lines(stream, self.name, encoding=encoding), width))
            options = _with(options, delimiter="\t", quoting=options.quoting if listed.has_tabs else "none")
            stream, encoding, head = io.BytesIO(text.encode()), None, list(listed.as_tsv(listed.head, width))
        else:
            head = listed.head
        if not (options.columns or options.header_line) and self._starts_with_row(head, usual):
            width = len(head[0].split("\t") if "\t" in head[0] else DELIMITER.split(head[0]))
            names = ["file", "label"][:width] if width <= 2 else [f"column_{n}" for n in range(1, width + 1)]
            options, self._usual_column = _with(options, columns=names), names[0]
        return options.open_table(stream, self.url, encoding, root.entries, names_files=True)

    def _starts_with_row(self, head: list[str], usual: set[str]) -> bool:
        """Whether there is no header, where the first line has no extension that would show it."""
        cells, *others = ([cell.strip(' "') for cell in DELIMITER.split(line)] for line in head)
        if fold(cells[0]) in usual or IMAGE_NAME.search(head[0]):
            return False
        if names_image(cells[0], self._images) and all(cells[0] != row[0] for row in others):
            return True
        # The first image may be missing. That must be a reject, so a line is a header only if something suggests it.
        is_like_others = len(cells) == 1 or not any(map(IMAGE_NAME.search, head))
        is_plain = not TABLE_NAME.search(self.name) and (len(head) == 1 or len(others[-1]) == len(cells))
        return is_plain and is_like_others and usual.isdisjoint(map(fold, cells))

    def _file_position(self, table: TextTable, given: str | None, label: int | None, usual: str) -> int:
        if given:
            return table.index(given)
        # Hugging Face's image folders may have only `image_file_name` and `mask_file_name`.
        alike = [name for name in self.columns.header if usual == "file_name" and name.endswith("_file_name")]
        for name in (usual, *sorted(alike, key=lambda name: "image" not in name)):
            if name in self.columns.header:
                return self.columns.header.index(name)
        rows = (_texts(self.columns.row(state), self.columns.header) for state in self._states)
        first = next(rows, None)
        if first is None:
            return 0
        return choose_file_column(table, first, itertools.chain([first], rows), label, self._images.paths)

    def take_next_column_as_label(self) -> None:
        """If no column is known to be the label, take the one after the files' column, as in `id,breed`."""
        header = self.columns.header
        later = (
            [name for name in header[header.index(self.columns.file) + 1 :] if name != self._split] if header else []
        )
        if self.columns.label is None and later:
            self.columns = dataclasses.replace(self.columns, label=later[0])

    def check_has_rows(self) -> None:
        if not len(self):
            raise DataError("it has no rows. Add a row for each image.", source=self.name)

    def __len__(self) -> int:
        return len(self._states)

    def __getitem__(self, number: int) -> LabelRow:
        state = self._states[number]
        file, label, split = _texts(self.columns.row(state), (self.columns.file, self.columns.label, self._split))
        return LabelRow(self._lines[number], number, state, file, composed(label.strip()), split)

    def __iter__(self) -> Iterator[LabelRow]:
        return map(self.__getitem__, range(len(self)))


class _JsonLines(TextTable):
    """JSON Lines as a table of text, with a column for each key."""

    def __init__(
        self, name: str, lines: Iterable[tuple[int, Any]], null_values: Iterable[str], usual: Collection[str]
    ) -> None:
        """Of very many different keys, only the first and the `usual` ones become columns."""
        self.name, self.delimiter, self.has_header, self.header_line = name, "", True, 1
        self.states: dict[int, str] = {}
        keys: dict[str, None] = {}
        for line, value in lines:
            if isinstance(value, dict):
                value |= {key: None for key, cell in value.items() if cell in null_values}
                keys |= dict.fromkeys(key for key in value if len(keys) < _MOST_KEYS or fold(key) in usual)
            self.states[line] = files.pack(value)
        self.header = list(keys)

    def __iter__(self) -> Iterator[Row]:
        for line, state in self.states.items():
            value = json.loads(state)
            yield Row(line, _texts(value if isinstance(value, dict) else {}, self.header))


def _columns_in(template: str) -> list[str]:
    try:
        return [name for _, name, _, _ in string.Formatter().parse(template) if name is not None]
    except ValueError:
        return []


def _parquet_rows(stream: BinaryIO, name: str) -> Iterator[tuple[int, Any]]:
    """Numbered from 1, and as JSON would hold them."""
    import pyarrow.parquet as pq

    def as_text(value: object) -> str:
        if isinstance(value, bytes):
            raise DataError("it has a column of bytes, which a table of labels can't hold. Remove it.", source=name)
        return str(value)

    try:
        batches = pq.ParquetFile(stream).iter_batches()
        rows = (row for batch in batches for row in json.loads(json.dumps(batch.to_pylist(), default=as_text)))
        yield from enumerate(rows, 1)
    except (pa.ArrowInvalid, OSError) as error:
        raise DataError(f"it is no Parquet file, or is damaged ({error}). Copy it again.", source=name) from None


def is_json_lines(name: str, head: list[str]) -> bool:
    """By the first line; or by the name, so that a first line which is broken JSON is reported as that."""
    first = "".join(head[:1])
    is_named = _JSON_NAME.search(name) is not None and (first.startswith(("{", "[")) or not DELIMITER.search(first))
    return is_named or _JSON_START.match(first) is not None


def _with(options: TableOptions, **changes: Any) -> TableOptions:
    own = {option.name: getattr(options, option.name) for option in dataclasses.fields(TableOptions)}
    return TableOptions(**own | changes)


def _texts(row: dict[str, Any], columns: Iterable[str | None]) -> list[str]:
    """Cells as text, and booleans as JSON spells them. A JSON list or object counts as empty."""
    cells = (row.get(name or "") for name in columns)
    return [
        cell if isinstance(cell, str) else json.dumps(cell) if isinstance(cell, int | float) else "" for cell in cells
    ]
