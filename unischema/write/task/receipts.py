"""Receipts: what a finished task wrote, kept so that a rerun needn't write it again."""

from __future__ import annotations

import base64
import dataclasses
import json
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from unischema.dataset.checksums import checksum
from unischema.dataset.metadata.parts import Part
from unischema.dataset.sharing import NewIndexFile, new_attempt
from unischema.sources.ignored import Ignored, Tally

FRESH_SECONDS = 6 * 24 * 3600
"""Vacuum may delete a staged file after 7 days, so none older than this is committed."""


@dataclass(frozen=True)
class StagedPart:
    """A finished part, with the metadata that the driver will store for it."""

    part: Part
    index: bytes
    """Empty if the part itself is committed already, and only column files are new."""
    sources: bytes
    column_indexes: Mapping[str, bytes] = field(default_factory=dict)
    """By field, for the new column files."""

    @property
    def new_files(self) -> list[Part]:
        return [*([self.part] if self.index else []), *(self.part.column_files[n] for n in self.column_indexes)]

    def to_json(self) -> list[Any]:
        columns = {name: index.decode() for name, index in self.column_indexes.items()}
        return [self.part.to_json(), self.index.decode(), base64.b64encode(self.sources).decode(), columns]

    @classmethod
    def from_json(cls, stored: list[Any]) -> StagedPart:
        part, index, sources, *rest = stored
        columns = {name: text.encode() for each in rest for name, text in each.items()}
        return cls(Part.from_json(part), index.encode(), base64.b64decode(sources), columns)


def store_metadata(staged: Sequence[StagedPart], file: NewIndexFile) -> list[Part]:
    """The parts, naming their blocks. The indexes lie together, as a reader fetches many in one range."""

    def indexed(each: StagedPart) -> Part:
        index, files = file.add(each.index) if each.index else each.part.index, dict(each.part.column_files)
        files |= {n: dataclasses.replace(files[n], index=file.add(data)) for n, data in each.column_indexes.items()}
        return dataclasses.replace(each.part, index=index, column_files=files)

    return [
        dataclasses.replace(part, sources=file.add(each.sources)) if each.index else part
        for part, each in zip(list(map(indexed, staged)), staged, strict=True)
    ]


@dataclass
class Receipt:
    stage: str
    """Which of a job's sets of tasks this one belongs to: those that read the source, or a shuffle's buckets."""
    number: int
    key: str = ""
    """Equal for two tasks only if they write equal parts."""
    first_input: str = ""
    """The checksum of the first input's id, by which a later run finds earlier attempts at the same task."""
    attempt: str = field(default_factory=new_attempt)
    started: float = field(default_factory=lambda: time.time())
    parts: list[StagedPart] = field(default_factory=list)
    spills: list[tuple[str, int]] = field(default_factory=list)
    """The names and sizes of a shuffle's intermediate files."""
    found: int = 0
    dropped: int = 0
    ignored: Tally = field(default_factory=Tally)
    converted: int = 0
    rejects: list[dict[str, str | None]] = field(default_factory=list)
    nulls: dict[str, int] = field(default_factory=dict)
    """By field: how many of its cells are null."""
    class_counts: dict[str, dict[str, int]] = field(default_factory=dict)
    purged: dict[str, int] = field(default_factory=dict)
    """By the checksum of an input's id: how many of its rows stayed out because they were purged."""
    rows_by_input: list[int] = field(default_factory=list)
    checksums_by_input: list[list[str | None]] = field(default_factory=list)
    gave_up: bool = False
    """Stopped early, far beyond the reject budget. Such a receipt is never stored."""

    @property
    def name(self) -> str:
        return f"{self.stage}-{self.number:05d}-{self.key}-{self.attempt}.receipt"

    @property
    def is_fresh(self) -> bool:
        return time.time() - self.started < FRESH_SECONDS

    def without_inputs(self) -> Receipt:
        """For the driver, where a later task will take the inputs' results from the stored receipt."""
        return dataclasses.replace(self, rows_by_input=[], checksums_by_input=[])

    def to_bytes(self) -> bytes:
        stored = vars(self) | {"parts": [each.to_json() for each in self.parts]}
        stored["ignored"] = list(map(dataclasses.astuple, self.ignored))
        body = json.dumps(stored).encode()
        return checksum(body).encode() + b"\n" + body

    @classmethod
    def from_bytes(cls, data: bytes) -> Receipt | None:
        """None for one that is damaged, or of another release."""
        expected, _, body = data.partition(b"\n")
        if checksum(body).encode() != expected:
            return None
        stored = json.loads(body)
        if stored.keys() != {each.name for each in dataclasses.fields(cls)}:
            return None
        stored["ignored"] = Tally(Ignored(count, kind, tuple(names)) for count, kind, names in stored["ignored"])
        return cls(**stored | {"parts": list(map(StagedPart.from_json, stored["parts"]))})


def class_counts_of(receipts: Iterable[Receipt], field: str) -> Counter[int]:
    counts: Counter[int] = Counter()
    for receipt in receipts:
        counts.update({int(key): times for key, times in receipt.class_counts.get(field, {}).items()})
    return counts
