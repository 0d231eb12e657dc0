"""A version's parts. A manifest holds the last few itself, and names shared lists for the rest."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from unischema.dataset.metadata.blocks import LARGEST_FILE, Block, from_known_keys, is_within

_BLOCK_KEYS = ("index", "sources")
_MOST_GROUP_ROWS = 1 << 31
_LARGEST_FOOTER = 1 << 30


@dataclass(frozen=True, slots=True)
class SideIndex:
    """Where a row index holds the side indexes of a column, such as the seek points of JPEG files."""

    column: str
    points: Block
    bounds: Block
    """Where each row's side index starts in that block, and where the last row's ends."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> SideIndex:
        return cls(stored["column"], from_known_keys(Block, stored["points"]), from_known_keys(Block, stored["bounds"]))


@dataclass(frozen=True, slots=True)
class RowIndex:
    """Names a part's row index, which is a file of its own in `_index/`."""

    directory: Block
    """The end of that file."""
    columns: tuple[str, ...]
    """The columns whose cells the row index locates."""
    seek_points: tuple[SideIndex, ...] = ()
    """The side indexes of any codec, under the key that manifests give them."""

    def in_file(self, name: str) -> RowIndex:
        """The entry for a copy of the file."""
        moved = functools.partial(dataclasses.replace, file=name)
        seek_points = (SideIndex(each.column, moved(each.points), moved(each.bounds)) for each in self.seek_points)
        return RowIndex(moved(self.directory), self.columns, tuple(seek_points))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> RowIndex:
        seek_points = tuple(map(SideIndex.from_json, stored.get("seek_points", ())))
        return cls(from_known_keys(Block, stored["directory"]), tuple(stored["columns"]), seek_points)


@dataclass(frozen=True, slots=True)
class Part:
    path: str
    """Relative to the dataset's folder, where the part lies while it is live."""
    size: int
    checksum: str
    footer_size: int
    """The bytes at the file's end that hold Parquet's metadata, its length and the magic."""
    rows: list[int]
    """Of each row group."""
    bytes: list[int]
    """Of each row group, as stored."""
    index: Block | None = None
    """Where its PartIndex is. None only until the part is committed."""
    partition: Mapping[str, str | None] = field(default_factory=dict)
    """In an adopted folder, the values that the part's path stands for."""
    sources: Block | None = None
    """Where its rows' source numbers are. None in adopted parts and those of format 1."""
    row_index: RowIndex | None = None
    """None in adopted parts, in parts of format 1, and in parts with no large cells."""
    column_files: Mapping[str, Part] = field(default_factory=dict)
    """By field: the file in `_index/` that holds it, described as a part is. See `Manifest.detached`."""

    @property
    def total_size(self) -> int:
        return self.size + sum(file.size for file in self.column_files.values())

    @property
    def blocks(self) -> list[Block]:
        files = (self, *self.column_files.values())
        return [block for file in files for name in _BLOCK_KEYS if (block := getattr(file, name))]

    @property
    def side_indexes(self) -> tuple[SideIndex, ...]:
        return self.row_index.seek_points if self.row_index else ()

    @property
    def _has_possible_counts(self) -> bool:
        counts = [*self.rows, *self.bytes]
        return (
            len(self.rows) == len(self.bytes)
            and set(map(type, counts)) <= {int}
            and min(counts, default=0) >= 0
            and max(self.rows, default=0) <= _MOST_GROUP_ROWS
            and is_within(self.size, LARGEST_FILE)
            and is_within(self.footer_size, min(self.size, _LARGEST_FOOTER))
            and sum(self.bytes) <= self.size
        )

    def to_json(self) -> dict[str, Any]:
        stored = {name: getattr(self, name) for name in ("path", "size", "checksum", "footer_size", "rows", "bytes")}
        stored |= {name: dataclasses.asdict(block) for name in _BLOCK_KEYS if (block := getattr(self, name))}
        stored |= {"row_index": dataclasses.asdict(self.row_index)} if self.row_index else {}
        if self.column_files:
            stored["column_files"] = {name: file.to_json() for name, file in self.column_files.items()}
        return stored | ({"partition": dict(self.partition)} if self.partition else {})

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Part:
        blocks = {name: from_known_keys(Block, stored[name]) for name in _BLOCK_KEYS if name in stored}
        row_index = RowIndex.from_json(stored["row_index"]) if "row_index" in stored else None
        files = {name: cls.from_json(file) for name, file in stored.get("column_files", {}).items()}
        part = from_known_keys(cls, {**stored, **blocks, "row_index": row_index, "column_files": files})
        if any(file.rows != part.rows for file in files.values()):
            raise ValueError(f"a column file of {part.path!r} has other rows than that part")
        if part.path.startswith("/") or ".." in part.path.split("/") or not part._has_possible_counts:
            raise ValueError(f"the entry of {part.path!r} is impossible")
        return part


@dataclass(frozen=True, slots=True)
class PartList:
    """A block with the entries of consecutive parts. Its totals are stored, so `history` needn't read the block."""

    block: Block
    parts: int
    rows: int
    size: int

    @classmethod
    def of(cls, parts: Sequence[Part], store: Callable[[bytes], Block]) -> PartList:
        content = json.dumps([part.to_json() for part in parts], separators=(",", ":")).encode()
        return cls(store(content), *_totals(parts))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> PartList:
        if not all(is_within(stored[total], 1 << 62) for total in ("parts", "rows", "size")):
            raise ValueError("the totals of a list of parts are impossible")
        return from_known_keys(cls, {**stored, "block": from_known_keys(Block, stored["block"])})

    def parse(self, content: bytes) -> tuple[Part, ...]:
        parts = tuple(map(Part.from_json, json.loads(content)))
        if _totals(parts) != (self.parts, self.rows, self.size):
            raise ValueError("its parts don't add up to the manifest's totals")
        return parts


ReadPartLists = Callable[[Sequence[PartList]], list[tuple[Part, ...]]]


class Parts(Sequence[Part]):
    """All the parts in row order: those of `lists`, which are read on first use, and then `recent`."""

    def __init__(
        self, recent: Iterable[Part] = (), lists: Iterable[PartList] = (), read: ReadPartLists | None = None
    ) -> None:
        self.recent = tuple(recent)
        self.lists = tuple(lists)
        self._read = read
        totals = [_totals(self.recent), *((each.parts, each.rows, each.size) for each in self.lists)]
        self._count, self.rows, self.size = (sum(column) for column in zip(*totals, strict=True))

    def listed(self) -> list[tuple[PartList, tuple[Part, ...]]]:
        """Each `PartList` that the manifest refers to, paired with the parts in that list."""
        contents = self._read(self.lists) if self._read else []
        return list(zip(self.lists, contents, strict=True))

    @functools.cached_property
    def _all(self) -> tuple[Part, ...]:
        return (*(part for _, parts in self.listed() for part in parts), *self.recent)

    def __len__(self) -> int:
        return int(self._count)

    def __iter__(self) -> Iterator[Part]:
        return iter(self._all)

    def __getitem__(self, index: Any) -> Any:
        return self._all[index]


def _totals(parts: Sequence[Part]) -> tuple[int, int, int]:
    return len(parts), sum(sum(part.rows) for part in parts), sum(part.total_size for part in parts)
