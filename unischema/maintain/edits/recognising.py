"""Deciding what purged rows are to be recognised by, and which other rows are copies of them.

A row's content is its main cell, such as its photo. Labels, masks and boxes aren't content: they change, and unrelated
rows share them. A row with no such cell is known by all of its fields together, except those that edits have set.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.digests import Digests, cell_digests, combined
from unischema.dataset.marks import ADDED_FIELD, EDITED, Marks
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.purges import SMALLEST_CONTENT, Content, ContentFinder, can_be_content
from unischema.dataset.version_table import VersionTable
from unischema.errors import ConflictError
from unischema.maintain.edits.editor import Editor
from unischema.maintain.edits.matching import ByContent, Matches, Selector, cells_around, find
from unischema.maintain.edits.traces import is_file_name
from unischema.schema import UnischemaField, columns

_MOST_COPIES = 2
"""If more other rows than this have a purged row's file, it may be a placeholder, so the user has to decide."""
_SMALLEST_DOCUMENT = 1024
"""Text or an array of this size counts as a file. Unrelated rows often share a smaller one, such as a URL."""
_SMALLEST_ARRAY = 256
"""A smaller array is more likely a box or a one-hot label than content."""
_FEWEST_COMBINATIONS = 2**16
"""If a table has no key, and its fields' values combine in fewer ways than this, unrelated rows are often equal."""
_LONGEST_FLAG = 8

_Place = tuple[str, int]
"""A part's path, and a row of that part."""


class Identity(NamedTuple):
    """The digests by which one row could be recognised."""

    cell: Content | None
    """The digest of the row's main cell."""
    is_file: bool
    """Whether another row with the same main cell is a copy of this one."""
    is_text: bool
    """Whether the main cell is text, which rows may share by design, as questions share a passage."""
    key: Content | None
    """The digest of the value in a condition such as `id = 5`, if that field is unique within the row group."""
    name: Content | None
    """The digest of the row's text fields, such as its path, if those are unique within its row group."""
    unedited: Content
    """The digest of the row's fields, except class labels and fields that an edit added or updated."""
    whole: Content
    """The digest of all the fields that jobs write."""
    is_common: bool
    """Whether unrelated rows are likely to have the same values, as in a table of flags. Then classes count too."""


@dataclass(frozen=True)
class WithIdentities:
    """Also notes the `Identity` of each row that a selector finds."""

    selector: Selector
    filled: tuple[str, ...]
    not_updated: tuple[str, ...]
    unedited: tuple[str, ...]
    main: tuple[str, ...]
    """The fields that may hold a row's main cell."""
    named: str
    """The field in a condition of the form `field = value` or `field in (...)`. Otherwise empty."""

    @classmethod
    def of(cls, selector: Selector, version: Manifest, marks: Marks, named: str) -> "WithIdentities":
        fields, added = version.schema.fields, marks.of_kind(ADDED_FIELD).subjects
        updated = {name for subject in marks.of_kind(EDITED).subjects for name in subject.split(",")}
        filled = sorted(fields.keys() - added) or sorted(fields)
        unlabelled = [name for name in filled if name not in version.classes and name not in version.follows]
        unedited = [name for name in unlabelled if name not in updated] or filled
        main = [name for name in unlabelled if can_be_content(fields[name].arrow_field.type)]
        not_updated = [name for name in filled if name not in updated] or filled
        return cls(selector, tuple(filled), tuple(not_updated), tuple(unedited), tuple(main), named)

    def find(self, table: VersionTable) -> Matches:
        found = self.selector.find(table)
        index = table.folder.column_indexes(table.manifest.parts)[0] if len(found.rows) else {}
        for group, rows, cells in cells_around(table, found.rows, self.filled):
            stored = {name: index[name].sizes[group] if name in index else 0 for name in self.main}
            found.identities += self._identities(table, cells, stored, rows)
        return found

    def _identities(
        self, table: VersionTable, cells: Mapping[str, pa.Array], stored: Mapping[str, int], rows: NDArray[np.int64]
    ) -> Iterator[Identity]:
        """`cells` are a row group's, and `stored` are the bytes that its columns take in the part."""
        digests = {name: cell_digests(column) for name, column in cells.items()}
        sizes = {name: columns.cell_sizes(cells[name]) for name in self.main}
        distinct = {name: len(np.unique(digests[name])) for name in cells}
        keys = [name for name in self.unedited if _is_like_a_key(cells[name], distinct[name])]
        is_named = self.named in keys and distinct[self.named] == len(cells[self.named])
        is_common = not keys and math.prod(distinct[name] for name in self.unedited) < _FEWEST_COMBINATIONS
        unedited = self.not_updated if is_common else self.unedited
        # Rank the candidates for the main cell: binary columns first, then by stored size times distinct values.
        ranked = sorted(self.main, key=lambda n: (pa.types.is_binary(cells[n].type), stored[n] * distinct[n]))[::-1]
        smallest = {n: _smallest_sizes(table.schema.fields[n], 2 * distinct[n] > len(cells[n])) for n in self.main}
        texts = tuple(name for name in self.unedited if pa.types.is_string(cells[name].type))
        together: dict[tuple[str, ...], Digests] = {
            fields: combined(digests[name] for name in fields) for fields in (texts, unedited, self.filled) if fields
        }
        are_names = texts and len(np.unique(together[texts])) == len(together[texts])
        for row in rows.tolist():
            main = next((name for name in ranked if sizes[name][row] >= smallest[name].content), None)
            has_name = are_names and any(cells[name][row].as_py() for name in texts)
            # A file name is no key, because another photo may get the same name later.
            has_key = is_named and not is_file_name(str(cells[self.named][row]))
            yield Identity(
                cell=Content((), int(digests[main][row])) if main else None,
                is_file=bool(main and main == ranked[0] and sizes[main][row] >= smallest[main].file),
                is_text=bool(main and pa.types.is_string(cells[main].type)),
                key=Content((self.named,), int(digests[self.named][row])) if has_key else None,
                name=Content(texts, int(together[texts][row])) if has_name else None,
                unedited=Content(unedited, int(together[unedited][row])),
                whole=Content(self.filled, int(together[self.filled][row])),
                is_common=is_common,
            )


def _is_like_a_key(column: pa.Array, distinct: int) -> bool:
    """Whether most values are distinct. A column of only one or two short values may be a flag, so it is no key."""
    return 2 * distinct > len(column) and (distinct > 2 or columns.cell_sizes(column).max() > _LONGEST_FLAG)


class _Smallest(NamedTuple):
    content: int
    file: int


def _smallest_sizes(field: UnischemaField, mostly_differs: bool) -> _Smallest:
    """The minimum sizes in bytes for a cell of this field to identify its row, and to count as a whole file."""
    if field.stored_codec.file_format or (field.type_name == "bytes" and not field.shape):
        return _Smallest(SMALLEST_CONTENT, SMALLEST_CONTENT)
    if not mostly_differs:
        return _Smallest(_SMALLEST_DOCUMENT, _SMALLEST_DOCUMENT)
    return _Smallest(_SMALLEST_ARRAY if field.shape else SMALLEST_CONTENT, _SMALLEST_DOCUMENT)


class Recognising:
    """Decides which digests to record for a purge's rows, and which other rows of the latest version are copies."""

    def __init__(self, editor: Editor, base: Manifest, found: Mapping[str, Matches]) -> None:
        self._editor, self._base = editor, base
        self._chosen = {(path, row) for path, each in found.items() for row in each.rows.tolist()}
        self._present = [identity for each in found.values() for identity in each.identities]
        self.copies: dict[str, list[int]] = defaultdict(list)
        """By part, the other rows that are to be purged too."""
        self.contents: set[Content] = set()
        """The digests to record as purged. No remaining row has any of them."""
        self.in_same_source: set[Content] = set()
        """Digests that identify a row only within its own source: those of its key, or of a few flags."""
        self.keys: set[Content] = set()
        """Those of `in_same_source` that are keys. A job that lacks their field may still recognise the rows."""
        self.survives_changes = False
        """Whether every row is still recognised if its source is delivered again with other labels or values."""
        self.names: set[Content] = set()
        """Digests of the rows' names, which still identify them if a changed job stores their content differently."""

    def decide(
        self, earlier: Collection[Identity], files: Collection[Content], copies: str | None, by_name: bool
    ) -> None:
        """Fill in the attributes. `earlier` are the rows found in earlier versions; `files`, one-row sources' digests.

        `copies` is the user's choice, and `by_name` says that the rows were chosen by key or by source.
        """
        rows = [*self._present, *earlier]
        cells = {row.cell for row in rows if row.cell}
        times_named = Counter(row.name for row in self._present)
        names = {row.name for row in rows if row.cell and row.name and times_named[row.name] <= 1}
        names |= {row.key for row in rows if row.cell and row.key}
        keys = self.keys = {row.key for row in rows if row.key and not row.cell}
        others = self._others_with({*cells, *names, *keys, *files})
        shared = {cell for cell in (*(row.cell for row in rows if row.is_file), *files) if cell and cell in others}
        if copies is None:
            # If only an earlier version has a row of the given name, a current row with its content is that row,
            # renamed. A row that merely used to match a condition may have been corrected, so the user must decide.
            certain = {row.cell for row in (self._present or (earlier if by_name else ())) if not row.is_text}
            self._check_few([others[c] for c in shared if c not in certain or len(others[c]) > _MOST_COPIES])
        leaving = set() if copies == "keep" else {place for cell in shared for place in others[cell]}
        for path, row in sorted(leaving):
            self.copies[path].append(row)
        self._chosen |= leaving
        self.contents = {cell for cell in cells if others.get(cell, set()) <= leaving}
        self.names = {name for name in names if others.get(name, set()) <= leaving}
        self.in_same_source = keys - others.keys()
        self.survives_changes = all(row.cell in self.contents or row.key in self.in_same_source for row in rows)
        self._record_by_fields([row for row in rows if row.cell not in self.contents])

    def _record_by_fields(self, rows: Collection[Identity]) -> None:
        others, present = self._others_with({each for r in rows for each in (r.unedited, r.whole)}), set(self._present)
        for row in rows:
            recorded = self.in_same_source if row.is_common else self.contents
            if row.unedited not in others:
                recorded.add(row.unedited)
            elif row in present and row.whole not in others:  # an earlier row may live on with a new label
                recorded.add(row.whole)

    def _others_with(self, contents: Collection[Content]) -> dict[Content, set[_Place]]:
        """Map each of the digests to the rows of the latest version that have it and weren't chosen."""
        others = defaultdict(set)
        selector = ByContent(ContentFinder(contents, self._base.schema))
        for path, each in find(self._editor, self._base, selector, cached=False).items() if contents else ():
            for content, row in zip(each.identities, each.rows.tolist(), strict=True):
                if (path, row) not in self._chosen:
                    others[content].add((path, row))
        return dict(others)

    def _check_few(self, doubtful: Iterable[set[_Place]]) -> None:
        if places := set().union(*doubtful):
            starts, start = {}, 0
            for part in self._base.parts:
                starts[part.path], start = start, start + sum(part.rows)
            shown = ", ".join(map(str, sorted(starts[path] + row for path, row in places)[:5]))
            raise ConflictError(
                f"Rows of {self._editor.folder} that weren't chosen have the same content as rows to be purged "
                f"({len(places):,} in all; see row {shown}), so nothing was changed. If they are copies, pass "
                "--copies purge to remove them too. If they only share it, as with a placeholder or a passage of "
                "text, pass --copies keep."
            )
