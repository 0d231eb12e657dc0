"""Telling splits from the names of files and folders, or from a column."""

import glob
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from unischema.sources.layouts.shards import split_words
from unischema.sources.splits import SPLIT_NAMES, split_in
from unischema.text import TextTable
from unischema.text.numbers import is_digits
from unischema.text.tables import fold

_REST = "other"
_MOST_SPLITS = 8
_SPLIT_COLUMN = re.compile(r"(.*_)?(split|set|subset|dataset|partition|usage|phase)")
_FLAGS = (("false", "true"), ("0", "1"), ("no", "yes"))


def split_of(path: str) -> str | None:
    """The split that the last such part of a path is named for."""
    return next(reversed(split_words(path)), None)


def in_order(names: Iterable[str]) -> list[str]:
    """Train first, and last the names that tell no split."""
    return sorted(names, key=lambda name: ((*SPLIT_NAMES, None).index(split_of(name)), name))


def split_names(paths: Sequence[str]) -> list[str | None]:
    """A name of its own for each path: its split's, or else the words that tell it from the others."""
    words = [split_of(path) for path in paths]
    if len(paths) == 1 or (None not in words and len(set(words)) == len(words)):
        return words
    parts = [re.findall(r"[^\W_]+", path) for path in paths]
    common = set(parts[0]).intersection(*parts[1:])
    names = ["_".join(dict.fromkeys(p for p in own if p not in common or p.lower() in SPLIT_NAMES)) for own in parts]
    return [
        name if name and names.count(name) == 1 else f"{name or 'part'}_{place}" for place, name in enumerate(names)
    ]


def split_files(held: Sequence[str], patterns_among: Sequence[str], takes_folders: bool, notes: list[str]) -> Any:
    """The `splits` option for the files with the paths `held`, or None if they are one split."""
    groups: defaultdict[str | None, list[str]] = defaultdict(list)
    for path in held:
        parts = (part for part in path.split("/") if "=" not in part or part.lower().startswith(("split=", "set=")))
        groups[next(filter(None, map(split_in, parts)), None)].append(path)
    if len(groups) < 2:
        return None
    unnamed = groups.pop(None, [])
    if unnamed and len(groups) == 1:
        groups[_REST] = unnamed
        notes.append(f"The files that are named for no split are called {_REST!r}. Rename that in `splits`.")
    elif unnamed:
        notes.append(f"Left out, as they are named for no split: {', '.join(unnamed[:3])} ({len(unnamed):,} in all).")

    def shortest(paths: list[str]) -> str | list[str]:
        folder = posixpath.commonpath([posixpath.dirname(path) for path in paths])
        is_whole = folder and sum(path.startswith(f"{folder}/") for path in held) == len(paths)
        return folder if takes_folders and is_whole and patterns_among else pattern_for(paths, patterns_among)

    return {name: shortest(groups[name]) for name in in_order(filter(None, groups))}


def pattern_for(paths: list[str], among: Sequence[str]) -> str | list[str]:
    """A pattern that matches just these paths `among` all, so that later files are appended too; else the paths."""
    start = re.sub(r"\d[^/]*$", "", posixpath.commonprefix(paths))
    ending = re.search(r"(\.[a-z][a-z0-9]*)*$", posixpath.commonprefix([path[::-1] for path in paths])[::-1])
    patterns = [f"{glob.escape(start)}*{ending[0] if ending else ''}", re.sub(r"\d+", "*", glob.escape(paths[0]))]
    for pattern in () if paths == [start] else patterns:
        depth = pattern.count("/")
        if {path for path in among if path.count("/") == depth and fnmatchcase(path, pattern)} == set(paths):
            return pattern
    return paths[0] if len(paths) == 1 else paths


def split_column(table: TextTable) -> dict[str, Any]:
    """The options `split_column` and `splits`, if a column tells the rows' splits. Reads the table to its end."""
    cells: dict[int, set[str]] = {place: set() for place in range(len(table.header))}
    for row in table:
        for place in list(cells):
            if (cell := row.cells[place].strip()) not in cells[place]:
                cells[place].add(cell)
                if len(cells[place]) > _MOST_SPLITS:
                    del cells[place]
        if not cells:
            break
    for place, held in cells.items():
        if len(splits := _splits_of_cells(fold(table.header[place]), held - {""})) > 1:
            splits |= {_REST: ""} if "" in held and _REST not in splits else {}
            ordered = {name: splits[name] for name in in_order(splits)}
            is_plain = all(name == cell.lower() for name, cell in splits.items())
            return {"split_column": table.header[place], "splits": list(ordered) if is_plain else ordered}
    return {}


def _splits_of_cells(column: str, cells: set[str]) -> dict[str, str]:
    """By split, its cell. Empty if the column doesn't tell splits."""
    spelt = {cell.lower(): cell for cell in sorted(cells)}
    if column.startswith("is_") and (flagged := split_in(column)):
        no, yes = next((pair for pair in _FLAGS if set(pair) == spelt.keys()), (None, None))
        return {flagged: spelt[yes], "test" if "train" in flagged else "train": spelt[no]} if no and yes else {}
    if not all(re.fullmatch(r"[\w -]+", cell, re.ASCII) and not cell.startswith("_") for cell in cells):
        return {}
    words = list(map(split_in, spelt.values()))
    if column in ("split", "partition"):
        return spelt if any(words) or all(map(is_digits, cells)) else {}
    return spelt if (all(words) if _SPLIT_COLUMN.fullmatch(column) else spelt.keys() <= set(SPLIT_NAMES)) else {}
