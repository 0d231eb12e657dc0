"""A table with a row for each image, and finding the row of a file however the table spells its name."""

import json
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass

from unischema.errors import DataError
from unischema.sources.base import Input
from unischema.sources.files import Problem, pack_cells
from unischema.sources.image_files import IMAGE_EXTENSIONS
from unischema.sources.labels import composed
from unischema.storage import urls
from unischema.text import Table

_FILE_COLUMNS = (
    *("path", "file", "filename", "file_name", "filepath", "file_path", "image_path", "image_file"),
    *("image", "image_name", "img", "__key__", "key", "image_id", "id", "name"),
)


@dataclass(frozen=True, slots=True)
class Columns:
    header: tuple[str, ...]
    label: int | None


@dataclass(slots=True)
class LabelRow:
    line: int
    state: str
    """Its cells, as JSON: a third of the memory of a list."""
    files: int = 0
    """How many files it could be the row of."""
    is_whole_path: bool = False
    """Whether it gives the whole path of one of them, which then has it alone."""
    rival_line: int | None = None


class LabelTable:
    """A row names its file by the end of its path, with or without the extension."""

    def __init__(self, table: Table, url: str, file_column: str | None, label: int | None) -> None:
        self.name = urls.redact(url)
        self.columns = Columns(tuple(table.header), label)
        self.repeats = 0
        self._rows: dict[str, LabelRow] = {}
        self._nameless: list[LabelRow] = []
        rows = iter(table)
        first = next(rows, None)
        if first is None:
            raise DataError("it has a header but no rows. Add a row for each image.", source=self.name)
        if not file_column and any(map(_is_image_name, table.header)):
            raise DataError(
                f"line {table.header_line} names an image, so it is no header. Add one above it, such as `file,label`.",
                source=self.name,
            )
        self._file = table.index(file_column) if file_column else _guess_file_column(table, first.cells, label)
        self._add(*first)
        for line, cells in rows:
            self._add(line, cells)
        self._depths = sorted({name.count("/") for name in self._rows}, reverse=True)

    def _add(self, line: int, cells: list[str]) -> None:
        row, name = LabelRow(line, pack_cells(self.columns.header, cells)), self._spelling(cells[self._file])
        if not name:
            self._nameless.append(row)
        elif (earlier := self._rows.setdefault(name, row)) is not row:
            if earlier.state == row.state:
                self.repeats += 1
            else:
                earlier.rival_line = line

    def _spelling(self, cell: str) -> str:
        name = composed(cell.strip()).replace("\\", "/")
        if name.startswith("../") or "://" in name:
            return urls.redact(urls.normalize(name, urls.parent(self.name)))
        return posixpath.normpath(name) if name and "\0" not in name else ""

    def claim(self, url: str, path: str) -> LabelRow | None:
        """The row of the file at `url`, which is `path` in its folder. Claim all before any `problem`."""
        parts = composed(url).split("/")
        for depth in self._depths:
            name = "/".join(parts[-depth - 1 :])
            if row := self._rows.get(name) or self._rows.get(name.rpartition(".")[0]):
                is_whole_path = depth >= path.count("/")
                if row.is_whole_path and not is_whole_path:
                    continue
                row.files = 1 if is_whole_path and not row.is_whole_path else row.files + 1
                row.is_whole_path = is_whole_path
                return row
        return None

    def problem(self, row: LabelRow | None, path: str) -> Problem | None:
        """Why the file at `path` can't take the row that it claimed."""
        column = self.columns.header[self._file]
        if row is None or (row.is_whole_path and "/" in path and self._name(row).count("/") < path.count("/")):
            return Problem(
                f"it has no row in {self.name} (in the column {column!r}). Add one, or remove the file; "
                "if another column names the files, set file_column."
            )
        if row.rival_line:
            return Problem(
                f"it has different rows on lines {row.line} and {row.rival_line} of {self.name}. Keep one; "
                "for several samples from one file, use `type: table`."
            )
        if row.files > 1:
            return Problem(
                f"line {row.line} of {self.name} names {self._name(row)!r}, which could be any of "
                f"{row.files} files. Give their paths, with extensions."
            )
        return None

    def _name(self, row: LabelRow) -> str:
        return self._spelling(json.loads(row.state)[self._file])

    def rows_without_files(self) -> Iterator[Input]:
        column = self.columns.header[self._file]
        for name, row in self._rows.items():
            if not row.files:
                reason = (
                    f"line {row.line} names {name!r} in the column {column!r}, but there is no such image. "
                    "Add the file, or remove the row; if another column names the files, set file_column."
                )
                yield Input(f"{self.name} (row of {name})", detail=Problem(reason, name))
        for row in self._nameless:
            reason = f"line {row.line} names no file in the column {column!r}. Fill it in, or remove the row."
            yield Input(f"{self.name} (line {row.line})", detail=Problem(reason))


def _is_image_name(cell: str) -> bool:
    stem, _, extension = cell.strip().lower().rpartition(".")
    return bool(stem) and extension in IMAGE_EXTENSIONS


def _guess_file_column(table: Table, cells: list[str], label: int | None) -> int:
    """One that holds the name of an image; of several or none, the one with the likeliest header."""
    others = [place for place in range(len(cells)) if place != label] or [0]
    holding = [place for place in others if _is_image_name(cells[place])]
    candidates = holding or others
    named = (place for name in _FILE_COLUMNS if (place := table.find(name)) is not None)
    return next((place for place in named if place in candidates), candidates[0])
