"""Marks: what edits and copies have done to a dataset's rows, which later appends must respect."""

from __future__ import annotations

import dataclasses
import hashlib
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from unischema.dataset.folder import DatasetFolder
from unischema.dataset.metadata.blocks import encode_lines, from_known_keys, read_lines
from unischema.dataset.metadata.manifest import Manifest

EDITED = "edited"
"""Rows of the inputs `sources` were updated, or deleted by a condition. A backfill can't repeat that edit."""
DELETED_KEYS = "deleted keys"
"""Rows whose `subject` field has one of the `hashes` stay out.

With no `hashes`, the mark says that rows were purged from `sources`, and are kept out by their content instead.
"""
DELETED_SOURCES = "deleted sources"
"""The inputs numbered in `sources`, and any input whose name has one of the `hashes`, stay out."""
ADDED_FIELD = "added field"
"""A job needn't fill the field `subject`, if that is nullable."""
COPIED = "copied"
"""The inputs numbered in `sources` were copied from the dataset whose id is `subject`."""
PURGED_CONTENT = "purged content"
"""Rows stay out if their `fields` together have one of the digests `hashes`; with no `fields`, if any one cell has."""
PURGED_FROM = "purged from"
"""Rows were purged from the files and names that have the `hashes`. A job needs the `fields` to recognise them."""
PURGED_NAMES = "purged names"
"""While an input has no rows, the ledger holds the hash of its name instead of the name. `hashes` lists those.

The mark also holds their `hashed_ends`, by which a job knows a label row whose file was purged and then removed.
"""
PURGE_TO_FOLLOW = "purge to follow"
"""Rows of `sources` were purged from the original of this copy, which may still hold them. `subject` is a random id."""
PURGE_FOLLOWED = "purge followed"
"""This copy has removed the rows of the `PURGE_TO_FOLLOW` mark that has the same `subject`."""


@dataclass(frozen=True)
class Mark:
    id: str
    """The id of the run that made the mark. Copies of the dataset keep the id."""
    kind: str
    sources: Sequence[int] = ()
    subject: str = ""
    hashes: Sequence[str] = ()
    purged: bool = False
    """Restoring an earlier version doesn't undo such a mark, and neither does an overwrite."""
    fields: Sequence[str] = ()
    same_source: bool = False
    """Whether the mark applies only to inputs that rows were purged from, as unrelated rows may match too."""
    except_job: str = ""
    """The fingerprint of a job to which the mark doesn't apply."""
    counts: Sequence[Sequence[int]] = ()
    """For each of the `hashes`: how many rows that input gave, and how many of them were purged."""
    rule: str = ""
    """For a field that `split` added: its `SplitRule`."""

    def __post_init__(self) -> None:
        # Stored marks hold lists, and a mark must equal its stored copy.
        for name in ("sources", "hashes", "fields", "counts"):
            object.__setattr__(self, name, list(getattr(self, name)))


class Marks(list[Mark]):
    @classmethod
    def of(cls, folder: DatasetFolder, manifest: Manifest | None) -> Marks:
        lines = read_lines(folder.read_blocks, manifest.marks if manifest else ())
        return cls(from_known_keys(Mark, line) for line in lines)

    def encoded(self) -> bytes:
        return encode_lines(map(vars, self)) if self else b""

    def of_kind(self, *kinds: str) -> Marks:
        return Marks(mark for mark in self if mark.kind in kinds)

    def about(self, subject: str) -> Marks:
        return Marks(mark for mark in self if mark.subject == subject)

    @property
    def of_purges(self) -> Marks:
        return Marks(mark for mark in self if mark.purged)

    @property
    def for_any_source(self) -> Marks:
        return Marks(mark for mark in self if not mark.same_source)

    @property
    def sources(self) -> set[int]:
        return {number for mark in self for number in mark.sources}

    @property
    def subjects(self) -> set[str]:
        return {mark.subject for mark in self}

    @property
    def hashes(self) -> set[str]:
        return {each for mark in self for each in mark.hashes}

    def beyond(self, others: Iterable[Mark], among: Collection[int]) -> Marks:
        """These marks, limited to the source numbers in `among` that the same mark in `others` doesn't cover."""
        known = {(mark.id, number) for mark in others for number in mark.sources}
        narrowed = (
            dataclasses.replace(mark, sources=[n for n in mark.sources if n in among and (mark.id, n) not in known])
            for mark in self
        )
        return Marks(mark for mark in narrowed if mark.sources)


def key_texts(column: pa.Array) -> list[str | None]:
    """Each cell as keys are compared: the same however its accents are spelt, and whatever spaces surround it."""
    return [None if value is None else key_text(value) for value in column.to_pylist()]


def key_text(value: Any) -> str:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    return value.hex() if isinstance(value, bytes) else str(value)


def key_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
