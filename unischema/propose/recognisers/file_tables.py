"""Recognising the columns of a table that name files: sounds, masks, arrays or anything else."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from unischema.errors import DataError, UsageError
from unischema.mapping.label_lists import LISTS_OF_CLASSES, are_lists
from unischema.propose.dialect import TableDialect
from unischema.propose.proposal import Options
from unischema.propose.survey import Survey
from unischema.sources import files
from unischema.sources.ignored import is_hidden
from unischema.sources.labelling.image_files import IMAGE_EXTENSIONS, path_below
from unischema.sources.labelling.matcher import Matcher, extension_of
from unischema.storage import urls
from unischema.storage.streams import open_plain
from unischema.text import read_json_lines
from unischema.text.numbers import is_number
from unischema.text.tables import fold

_KINDS = {
    **dict.fromkeys(("wav", "flac", "mp3", "ogg", "opus", "m4a", "aac", "aif", "aiff", "sph"), "audio"),
    **dict.fromkeys(("mp4", "webm", "mkv", "avi", "mov"), "video"),
    **dict.fromkeys(IMAGE_EXTENSIONS, "image"),
}
_KINETICS_NAME = "{youtube_id}_{time_start:0>6}_{time_end:0>6}"
_HOLD_ROWS = {"csv", "tsv", "jsonl", "parquet", "tar", "zip"}
"""A column that names such files tells where its row came from."""
_FILE_NAME = re.compile(r"\S\.[A-Za-z][A-Za-z0-9]{1,4}\s*$")
_PATH_WORD = re.compile(r"[\W_]*((file)?[\W_]*(path|name)|file|url)$", re.IGNORECASE)
_ROWS, _MOST_ROWS, _MOST_FILES = 50, 20_000, 1_000_000


def file_columns(survey: Survey, url: str, dialect: Callable[[str], TableDialect]) -> Options:
    """The `table` source's options for a table's columns of files. Empty if it has none, or labels each image once."""
    folder = survey.url if survey.folders else urls.parent(url)
    rows = _rows(survey, url, dialect)
    if rows and {"youtube_id", "time_start", "time_end"} <= rows[0].keys():
        rows = [{_KINETICS_NAME: _KINETICS_NAME.format_map(row), **row} for row in rows if row.keys() == rows[0].keys()]
    texts = {
        name: [cell for row in rows[:_ROWS] if isinstance(cell := row.get(name), str) and cell.strip()]
        for name in dict.fromkeys(name for row in rows[:_ROWS] for name in row)
    }
    columns = {name: cells for name, cells in texts.items() if cells and not name.startswith("@")}
    named = {name for name, cells in columns.items() if 2 * sum(bool(_FILE_NAME.search(c)) for c in cells) > len(cells)}
    has_sounds = any(_KINDS.get(extension_of(path)) in ("audio", "video") for path in survey.files)
    if urls.is_http(url) or not (named or has_sounds):
        return {}
    around = itertools.islice(survey.walk(folder), _MOST_FILES)
    paths = {file.url: path_below(file.url, folder) for file in around}
    matcher = Matcher({u: p for u, p in paths.items() if not is_hidden(p) and extension_of(p) not in _HOLD_ROWS})
    found: dict[str, list[str]] = {}
    # Names without extensions count only if no column has whole ones, and numbers only if no column has words.
    for name in sorted(columns, key=lambda name: (name not in named, all(map(is_number, columns[name])))):
        matches = [each[0] for cell in columns[name] if len(each := matcher.matches(cell, urls.parent(url))) == 1]
        if 2 * len(matches) > len(columns[name]) and matches not in found.values() and (name in named or not found):
            found[name] = matches
    kinds = {name: _KINDS.get(extension_of(matches[0])) for name, matches in found.items()}
    if not found or (list(kinds.values()) == ["image"] and not _is_json(url) and not _repeats(rows, min(found))):
        return {}
    if (
        not _is_json(url)
        and "columns" not in dialect(url).options
        and any(matcher.matches(name, urls.parent(url)) for name in found)
    ):
        dialect(url).take_header_for_row()
        return file_columns(survey, url, dialect)
    entries: dict[str, str] = {}
    for name, kind in kinds.items():
        own = _PATH_WORD.sub("", name) or "content"
        is_free = (each for each in (kind, own, f"{name}_content") if each and each not in entries)
        entries[next(each for each in is_free if each == name or each not in columns)] = name
    first = next(iter(found))
    is_beside = any(files.resolve(cell, urls.parent(url)) in paths for cell in columns[first])
    options: Options = {"file_columns": entries} | ({} if is_beside or folder == urls.parent(url) else {"root": folder})
    plural = (name for name in columns if LISTS_OF_CLASSES.fullmatch(fold(name)) and "label" not in map(fold, columns))
    lists = [name for name in plural if are_lists({str(row.get(name) or "").strip() for row in rows} - {""}, True)]
    return options | ({"label_column": lists[0]} if lists and not _is_json(url) else {})


def _repeats(rows: list[dict[str, Any]], column: str) -> bool:
    """Whether many files have several different rows, as with captions. A few such files are mistakes."""
    counts = Counter(name for name, _ in {(row.get(column), repr(row)) for row in rows})
    return sum(count > 1 for count in counts.values()) > max(1, len(counts) // 10)


def _is_json(url: str) -> bool:
    return ".jsonl" in urls.basename(url).lower()


def _rows(survey: Survey, url: str, dialect: Callable[[str], TableDialect]) -> list[dict[str, Any]]:
    """The first rows. Empty for a table that can't be read, which is reported where it is used."""
    with contextlib.suppress(DataError, UsageError):
        if not _is_json(url):
            return [dict(zip(dialect(url).header, cells, strict=False)) for cells in dialect(url).rows[:_MOST_ROWS]]
        with open_plain(survey.storage, url) as stream:
            lines = itertools.islice(read_json_lines(stream, urls.redact(url)), _ROWS)
            return [row for _, row in lines if isinstance(row, dict)]
    return []
