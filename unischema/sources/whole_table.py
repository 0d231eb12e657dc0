"""Tables that name no files. Each is one input, which is read as columns of text."""

import contextlib
import functools
import json
import sys
from collections import deque
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unischema.mapping.arrow_values import texts_for
from unischema.mapping.entry_names import column_entries, marked_cells
from unischema.mapping.samples import SampleBatch
from unischema.schema import columns
from unischema.sources.ignored import Tally
from unischema.sources.inputs import Input, Item
from unischema.sources.labelling.annotating import Inputs
from unischema.sources.labelling.labels import label_entries
from unischema.sources.labelling.pipeline import FileContext, TabularSource
from unischema.sources.labelling.table_options import LABEL_COLUMNS
from unischema.sources.splits import SplitCells, plain_cell
from unischema.sources.table_columns import TextRows, read_columns
from unischema.storage import FileInfo, Storage, urls
from unischema.storage.streams import open_plain
from unischema.text import Row, TextTable, read_lines
from unischema.text.quoting import Place
from unischema.text.tables import fold

_BLOCKS_IN_PIECE = 6


def add_whole_table(source: TabularSource, table: TextTable, name: str, file: FileInfo, inputs: Inputs) -> None:
    """Add the table's input to a split's, with the labels and the ignored rows that it holds."""
    label, root = source.label_position(table), inputs.root
    split = None if source.split_column is None else table.index(source.split_column)
    cells_by_split = {} if split is None else SplitCells(source.splits).by_split
    wanted = [] if split is None else [cells_by_split[inputs.split or ""]]
    inputs.all.append(
        Input(name, (file,), json.dumps(wanted) if wanted else "", frozenset(root.entries), is_shard=True)
    )
    if label is None and split is None and not source.skip_rows:
        return
    rivals = [place for place, column in enumerate(table.header) if fold(column) in LABEL_COLUMNS]

    def survey() -> Iterator[Row]:
        """Note the labels and the ignored rows. Yields a row for each set of cells that could be the label."""
        for rows in read_columns(table):
            if len(rivals) > 1:
                codes = [columns.to_numpy(rows.cells[place].dictionary_encode().indices) for place in rivals]
                yield from rows.rows(np.unique(codes, axis=1, return_index=True)[1])
            rows = _kept(source, rows, root.ignored_rows(name))
            if split is not None:
                for row in rows.rows(np.flatnonzero(~_are_among(rows.cells[split], list(cells_by_split.values())))):
                    inputs.takes(row.cells[split], f"line {row.line}")
                rows = rows.take(np.flatnonzero(_are_among(rows.cells[split], wanted)))
            if label is not None:
                inputs.labels.update(_labels(rows.cells[label].unique()).drop_null().to_pylist())

    for _ in source.checked_rows(table, survey(), root.label_entries):
        pass


class TableSlice(NamedTuple):
    """One task's rows of a large table."""

    start: Place | None
    """None for the table's start."""
    end_line: int
    first_row: int
    quoting: str


@contextlib.contextmanager
def opened_table(source: TabularSource, storage: Storage, url: str, likely: Collection[str]) -> Iterator[TextTable]:
    try:
        with open_plain(storage, url) as stream:
            yield source.open_table(stream, url, source.encoding, likely)
    except UnicodeError:
        with open_plain(storage, url) as stream:  # read by lines, it raises an error that says where the fault is
            deque(read_lines(stream, urls.redact(url), encoding=source.encoding), 0)
        raise


def pieces_of(source: TabularSource, storage: Storage, whole: Input) -> list[TableSlice]:
    """Read through a table without parsing its cells, and cut it between rows. Its quoting is settled on the way."""
    starts: list[tuple[Place | None, int]] = [(None, 0)]
    count = since_cut = 0
    with opened_table(source, storage, whole.files[0].url, whole.detail_as(frozenset)) as table:
        if table.records.is_seekable:
            for rows in read_columns(table, None if source.skip_rows else ()):
                count += len(_kept(source, rows, Tally()).lines)
                since_cut += 1
                if since_cut >= _BLOCKS_IN_PIECE and (place := table.records.place()):
                    starts.append((place, count))
                    since_cut = 0
    starts = [(place, first) for place, first in starts if not place or first < count]
    ends = [*(place.line for place, _ in starts if place), sys.maxsize]
    return [TableSlice(place, end, first, table.quoting) for (place, first), end in zip(starts, ends, strict=True)]


def read_whole_table(source: TabularSource, whole: Input, context: FileContext) -> Iterator[Item]:
    piece = context.piece if isinstance(context.piece, TableSlice) else TableSlice(None, sys.maxsize, 0, "")
    with opened_table(source, context.storage, whole.files[0].url, whole.detail_as(frozenset)) as table:
        label, places = source.label_position(table), column_entries(tuple(table.header), context.taken)
        split = None if source.split_column is None else table.index(source.split_column)
        # Only a vector has to know that a cell such as 1,5 comes from a table that is split by semicolons.
        marks = table.delimiter == ";" and any(field.shape for field in context.schema.fields.values())
        count = piece.first_row
        for rows in _rows_of(piece, table):
            rows = _kept(source, rows, Tally())
            numbers = np.arange(count, count := count + len(rows.lines))
            member = functools.partial(_line, rows.lines, count - len(numbers))
            if split is not None:
                chosen = np.flatnonzero(_are_among(rows.cells[split], json.loads(whole.state)))
                rows, numbers = rows.take(chosen), numbers[chosen]
            entries = {}
            if context.wants("__key__"):
                entries["__key__"] = pc.ascii_lpad(columns.from_numpy(numbers).cast(pa.string()), 9, "0")
            if context.wants("__source__"):
                entries["__source__"] = columns.object_column([whole.id]).repeat(len(numbers))
            if label is not None:
                entries |= dict.fromkeys(label_entries(""), _labels(rows.cells[label]))
            cells = [_marked(column) if marks else column for column in rows.cells]
            entries |= {name: cells[place] for name, place in places.items() if name != "label" or label is None}
            yield SampleBatch(whole.id, numbers, entries, member=member)


def _rows_of(piece: TableSlice, table: TextTable) -> Iterator[TextRows]:
    if piece.start:
        table.records.go_to(piece.start, piece.quoting)
    for rows in read_columns(table, with_first=not piece.start):
        yield rows if rows.lines[-1] < piece.end_line else rows.take(np.flatnonzero(rows.lines < piece.end_line))
        if table.records.line >= piece.end_line:
            return


def _line(lines: NDArray[np.int64], first: int, position: int) -> str:
    return f"line {lines[position - first]}"


def _labels(cells: pa.Array) -> pa.Array:
    return texts_for(cells, lambda cell: label_entries(cell)["label"]).values


def _are_among(cells: pa.Array, wanted: list[str]) -> NDArray[np.bool_]:
    return columns.to_numpy(pc.is_in(texts_for(cells, plain_cell).values, value_set=columns.text_column(wanted)))


def _kept(source: TabularSource, rows: TextRows, ignored: Tally) -> TextRows:
    """The rows that `skip_rows` doesn't name. Only rows with a matching or non-ASCII cell are checked in Python."""
    if not source.skip_rows:
        return rows
    names, is_suspect = columns.text_column(source.skip_rows), np.zeros(len(rows.lines), np.bool_)
    for cells in map(pc.utf8_trim_whitespace, rows.cells):
        is_suspect |= columns.to_numpy(pc.is_in(cells, value_set=names))
        if not all(map(str.isascii, source.skip_rows)):
            is_suspect |= ~columns.to_numpy(pc.string_is_ascii(cells))
    spared = [row.line for row in source.kept_rows(rows.rows(np.flatnonzero(is_suspect)), ignored)]
    return rows.take(np.flatnonzero(~is_suspect | np.isin(rows.lines, spared)))


def _marked(cells: pa.Array) -> pa.Array | NDArray[np.object_]:
    return (
        columns.object_column(marked_cells(cells.to_pylist(), ";")) if columns.matches(cells, r"\d,\d").any() else cells
    )
