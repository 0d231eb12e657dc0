"""Joining a label table with listed images, so that each image has one row or a reason why not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from unischema.sources.labelling.label_table import LabelRow, LabelTable, SomeRows
from unischema.sources.labelling.matcher import Matcher, spelling
from unischema.storage import urls


class Claims:
    """Which row of a table names each image."""

    def __init__(self, table: LabelTable | SomeRows, images: Matcher, may_be_empty: bool = False) -> None:
        if isinstance(table, LabelTable) and not may_be_empty:
            table.check_has_rows()
        self.table = table
        self.rows: dict[str, int] = {}
        """By the URL of each image that a row names, in the table's order: that row's number."""
        self.repeats = 0
        self._problems: dict[str, str] = {}
        self._spare: dict[str, LabelRow] = {}
        self._nameless: list[LabelRow] = []
        folder, vague = urls.parent(table.url), []
        for row in table:
            found = images.matches(row.file, folder)
            if len(found) > 1:
                vague.append((row, found))
            else:
                self._claim(row, found)
        # An image that has a row of its own isn't meant by a name that fits several.
        unclaimed = [(row, [url for url in found if url not in self.rows]) for row, found in vague]
        for row, found in unclaimed:
            self._claim(row, found)

    @classmethod
    def restored(cls, table: SomeRows, images: Sequence[tuple[str, tuple[Any, ...], str | None]]) -> Claims:
        """Rebuild the claims from other tasks' matches. `images` holds each image's URL, row and `problem`."""
        claims, rows = cls(table, Matcher({})), {url: LabelRow._make(row) for url, row, _ in images}
        claims.table, claims.rows = table.with_rows(rows.values()), {url: row.number for url, row in rows.items()}
        claims._problems = {url: problem for url, _, problem in images if problem}
        return claims

    def add_spare_rows(self, other: Claims) -> None:
        """Merge in the rows without images, and the repeated rows, that `other` found in its part of the table."""
        self.repeats += other.repeats
        self._spare |= other._spare
        self._nameless += other._nameless

    def _claim(self, row: LabelRow, found: list[str]) -> None:
        if not found and (name := spelling(row.file)):
            self._spare.setdefault(name, row)
        elif not found:
            self._nameless.append(row)
        table = self.table.name
        for url in found:
            earlier = row if self.rows.setdefault(url, row.number) == row.number else self.table[self.rows[url]]
            if len(found) > 1:
                self._problems[url] = (
                    f"line {row.line} of {table} names {spelling(row.file)!r}, which could be any of "
                    f"{len(found)} files. Give their paths, with extensions."
                )
            elif earlier is not row and self._other_cells(earlier) != self._other_cells(row):
                self._problems[url] = (
                    f"it has different rows on lines {earlier.line} and {row.line} of {table}. Keep one; "
                    "for several samples from one file, use `type: table`."
                )
            else:
                self.repeats += earlier is not row

    def _other_cells(self, row: LabelRow) -> dict[str, object]:
        return self.table.columns.row(row.state) | {self.table.columns.file: None}

    def problem(self, url: str) -> str | None:
        """Why an image can't take a row."""
        if url in self.rows:
            return self._problems.get(url)
        return (
            f"it has no row, as no line in {urls.basename(self.table.name)} names it in the column "
            f"{self.table.columns.file!r}. Add one, or remove the file; if another column names the files, "
            "set file_column."
        )

    def rows_without_images(self) -> Iterator[tuple[str, LabelRow, str]]:
        """For each row that matches no image: the file name in it, if any, the row, and the reason for its reject."""
        column, table = self.table.columns.file, self.table.name
        for name, row in self._spare.items():
            reason = (
                f"line {row.line} names {name!r} in the column {column!r}, but there is no such image. Add the file, "
                f"or remove line {row.line} of {table}; if another column names the files, set file_column."
            )
            yield name, row, reason
        for row in self._nameless:
            yield "", row, f"line {row.line} names no file in the column {column!r}. Fill it in, or remove the row."
