"""The annotate and split stages: joining listed files with their annotations, for the inputs of one split."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from unischema.errors import DataError
from unischema.sources import files
from unischema.sources.ignored import Ignored, Tally
from unischema.sources.inputs import (
    NO_CLASS,
    FolderClass,
    Input,
    InputFault,
    Listing,
)
from unischema.sources.labelling.claims import Claims
from unischema.sources.labelling.image_files import path_below
from unischema.sources.labelling.label_table import Columns, LabelRow, LabelTable
from unischema.sources.labelling.matcher import FROM_ELSEWHERE, Tree, spelling
from unischema.sources.labelling.root import Root
from unischema.sources.splits import SplitCells
from unischema.storage import FileInfo, urls


class Origin(NamedTuple):
    """The `Input.detail` of a one-sample input. Inputs that don't come from a table's row share one object."""

    folder: str
    """The folder to which the path of the input's first file is relative."""
    columns: Columns | None = None
    """The columns of the table whose row is the input's state."""
    declared: object = None
    """What the annotation format declares for the whole split."""
    line: int = 0
    number: int = 0


def path_of(each: Input) -> str:
    return path_below(each.files[0].url, each.detail_as(Origin).folder)


class Inputs:
    """Gathers one split's inputs, among them those that were found to be bad."""

    def __init__(self, root: Root, split: str | None, declared: object = None, ignored: Tally | None = None) -> None:
        self.root, self.split = root, split
        self.all: list[Input] = []
        self.ignored = Tally(ignored or ())
        self.labels: set[str] = set()
        self.unread: set[str] = set()
        self.is_first = split == next(iter(root.options.splits or ()), split)
        self._ids = files.UniqueIds()
        self._origin = functools.cache(functools.partial(Origin, declared=declared))
        is_by_column = getattr(root.options, "split_column", None) is not None
        self._cells = SplitCells(root.options.splits) if is_by_column else None

    def add(
        self,
        held: Iterable[FileInfo | None],
        folder: str,
        state: str = "",
        label: str = "",
        columns: Columns | None = None,
        folder_class: FolderClass = NO_CLASS,
    ) -> None:
        """Add an image that lies below `folder`, followed by the files that belong to it."""
        own = tuple(filter(None, held))
        name, origin = self._ids.make(files.shown(own[0].url)), self._origin(folder, columns)
        self.all.append(Input(name, own, state, origin, is_shard=False, folder_class=folder_class))
        self.labels.add(label)

    def reject(self, url: str, reason: str, held: tuple[FileInfo, ...] = (), missing_file: str = "") -> None:
        name = spelling(missing_file)
        end = name.rpartition("/")[2] if FROM_ELSEWHERE.match(name) else name  # drop another machine's folders
        problem = InputFault(reason, name or None, end)
        self.all.append(Input(self._ids.make(files.shown(url)), held, is_shard=False, problem=problem))

    def reject_added(self, reason: str) -> None:
        """Turn the last input into a reject. It keeps its files and state, by which an append knows it."""
        self.all[-1] = dataclasses.replace(self.all[-1], problem=InputFault(reason))

    def locate(self, images: Tree, name: str, named_in: str) -> FileInfo | None:
        """The image that an annotation names; or None, after adding a reject."""
        reason = f"{named_in} names this image, which isn't there. Add it, or remove it there."
        try:
            if found := images.find(name):
                return found
        except DataError as error:
            reason = f"{named_in}: {error.reason}"
        self.reject(f"{images}/{name} (missing)", reason, missing_file=name)
        return None

    def takes(self, cell: str | None, where: str) -> bool:
        """Whether a row with this cell in the `split_column` is in this split. None stands for a missing row."""
        return self._cells is None or self._cells.takes(self.split, cell, self.ignored, where)

    def row_of(self, url: str, claims: Claims, held: tuple[FileInfo, ...] = ()) -> LabelRow | None:
        """An image's row; or None if the image is in another split, or after adding a reject."""
        if (problem := claims.problem(url)) is None:
            row = claims.table[claims.rows[url]]
            return row if self.takes(row.split, files.shown(url)) else None
        if self.takes(None, ""):
            self.reject(url, problem, held=held)
        return None

    def reject_spare_rows(self, claims: Claims, reject_id: Callable[[str], str]) -> None:
        """Report the rows that name no image, and those that are repeated. `reject_id` is given a row's name."""
        if self.takes(None, ""):
            for name, row, reason in claims.rows_without_images():
                place = reject_id(name) if name else f"{claims.table.name} (line {row.line})"
                self.reject(place, reason, missing_file=name)
            self.ignored.add(Ignored(claims.repeats, "repeated label rows"))

    def add_rows(
        self,
        table: LabelTable,
        rows: Iterable[LabelRow],
        folder: str,
        named_in: Callable[[dict[str, Any]], list[str]],
        images: Tree | None = None,
        kind: str = "row",
    ) -> None:
        """Add an input for each row, named after its first file, so that a table that has grown can be appended.

        `named_in` gives the names of a row's files, or raises a DataError. They are matched among the `images`, if
        those are listed, and otherwise they are paths that start at `folder`.
        """
        named: list[tuple[LabelRow, list[str] | DataError]] = []
        for row in (row for row in rows if self.takes(row.split, f"line {row.line}")):
            try:
                named.append((row, named_in(table.columns.row(row.state))))
            except DataError as error:
                named.append((row, error))
        wanted = {name for _, names in named if isinstance(names, list) for name in names}
        find = images.find if images else self.root.finder(wanted, folder)
        for row, names in named:
            self.labels.add(row.label)
            try:
                if isinstance(names, DataError):
                    raise names
                found = {name: find(name) for name in names}
            except DataError as error:
                self.reject(f"{table.name} (line {row.line})", error.reason)
                continue
            if missing := [name for name in names if not found[name]]:
                reason = (
                    f"line {row.line} of {table.name} names this file, which isn't there. Add it, or remove the row; "
                    f"relative paths start at {'its folder' if images else '`root`, or at the folder of that table'}."
                )
                self.reject(
                    f"{files.shown(files.resolve(missing[0], folder))} (missing)", reason, missing_file=missing[0]
                )
                continue
            held = tuple(filter(None, map(found.get, names)))
            name = files.shown(held[0].url) if held else f"{table.name} ({kind} {files.digest(row.state)})"
            origin = Origin(folder, table.columns, None, row.line, row.number)
            self.all.append(Input(self._ids.make(name), held, row.state, origin, is_shard=False))

    def listing(self, where: object) -> Listing:
        """The listing, whose classes are the labels that were added. `where` names the labels' place in a message."""
        names = self.root.options.classes_found(self.labels - {""}, urls.redact(str(where)), self.root.job)
        entries = self.root.options.class_entries if names else ()
        classes = dict.fromkeys(entries, names.get("label", ()))
        return Listing(self.all, self.split, self.ignored, classes, unread=self.unread)
