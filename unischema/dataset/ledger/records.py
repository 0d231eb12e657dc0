"""What the ledger records of each input."""

import functools
import hashlib
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from unischema.dataset.checksums import checksum
from unischema.dataset.metadata.provenance import UNKNOWN_SOURCE
from unischema.text.decoding import composed

HIDDEN = "sha256:"
"""How a name begins once a purge has replaced it by its hash."""


class FileRecord(NamedTuple):
    name: str
    size: int
    mtime: float | None
    etag: str | None
    checksums: list[str]
    """Of equal pieces of the content, in order. Format 1 has none beside an ETag."""
    stamp: int | None = None
    """As `FileInfo.stamp`. None before format 3."""
    head: str | None = None
    """For a shard, the checksum of its first bytes once decompressed, by which its copies are found."""


class SourceRecord(NamedTuple):
    id: str
    state: str
    """The checksum of whatever else decides its rows, such as its label row; or empty."""
    rows: int
    files: list[FileRecord]
    number: int = UNKNOWN_SOURCE
    """What its rows carry as their source number."""
    folder_class: str | None = None
    """The checksum of the class that its path gives it, or empty. None in format 1."""
    released: bool = False
    """The name no longer stands for the rows of its earlier records: the source has moved, or its rows are gone."""
    options: Mapping[str, str] | None = None
    """A hash of each option that decided its rows. None before format 3."""

    @classmethod
    def release(cls, source_id: str) -> "SourceRecord":
        return cls(source_id, "", 0, [], released=True)

    def hidden(self) -> "SourceRecord":
        """Without its names, but still enough to know the source again."""
        return self._replace(id=hashed_name(self.id), files=[file._replace(name="") for file in self.files])


@functools.lru_cache(1024)  # most inputs share their class with their neighbours
def state_checksum(state: str) -> str:
    return state and checksum(state.encode(errors="backslashreplace"))


def hashed_name(name: str) -> str:
    if name.startswith(HIDDEN):
        return name
    return HIDDEN + hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:32]


def hashed_ends(url: str) -> list[str]:
    """Hashes of what a table may call a file: its name without the extension, alone and below one and two folders."""
    parts = posixpath.splitext(unicodedata.normalize("NFC", url))[0].split("/")
    return [hashed_name(f".../{'/'.join(parts[-count:])}") for count in (1, 2, 3)]


def sort_key(name: str) -> str:
    """Orders files folder by folder, and keeps those together whose names differ only in how accents are spelt."""
    folder, _, file = name.rpartition("/")
    return f"{folder}\0{composed(file)}"


def content_key(record: SourceRecord) -> int:
    """By this a file is found under another name. 0 for a shard, and for a record without a checksum."""
    if not record.files or (file := record.files[0]).head or len(file.checksums) != 1:
        return 0
    return checksum_key(file.checksums[0])


def checksum_key(whole: str) -> int:
    return int(whole.partition(":")[2], 16)


def records_by_id(records: Iterable[SourceRecord], wanted: Callable[[str], bool]) -> dict[str, list[SourceRecord]]:
    """For each wanted name, the records whose rows it stands for. Merged copies can give a name several."""
    found: dict[str, list[SourceRecord]] = defaultdict(list)
    for record in records:
        if record.released:
            found.pop(record.id, None)
        elif wanted(record.id):
            found[record.id].append(record)
    return dict(found)
