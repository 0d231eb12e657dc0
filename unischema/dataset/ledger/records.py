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
    """The checksums of equal-sized pieces of the file, in order. Format 1 stored none if it had an ETag."""
    stamp: int | None = None
    """As `FileInfo.stamp`. None before format 3."""
    head: str | None = None
    """For a shard, the checksum of its first bytes once decompressed, by which its copies are found."""


class SourceRecord(NamedTuple):
    id: str
    state: str
    """The checksum of whatever else decides the input's rows, such as its label row; or empty."""
    rows: int
    files: list[FileRecord]
    number: int = UNKNOWN_SOURCE
    """The source number that the input's rows carry."""
    folder_class: str | None = None
    """The checksum of the class that the input's path gives, or empty. None in format 1."""
    released: bool = False
    """A tombstone that cancels the earlier records of this name: the input has moved, or its rows are gone."""
    options: Mapping[str, str] | None = None
    """A hash of each option that decided its rows. None before format 3."""

    @classmethod
    def release(cls, source_id: str) -> "SourceRecord":
        return cls(source_id, "", 0, [], released=True)

    def hidden(self) -> "SourceRecord":
        """This record with its id hashed and its file names removed. The input can still be recognised."""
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
    """The checksum by which a renamed file is found. 0 for a shard, and for a record without a checksum."""
    if not record.files or (file := record.files[0]).head or len(file.checksums) != 1:
        return 0
    return checksum_key(file.checksums[0])


def checksum_key(whole: str) -> int:
    return int(whole.partition(":")[2], 16)


def records_by_id(records: Iterable[SourceRecord], wanted: Callable[[str], bool]) -> dict[str, list[SourceRecord]]:
    """For each wanted name, its records since its last tombstone. Merged copies can give a name several."""
    found: dict[str, list[SourceRecord]] = defaultdict(list)
    for record in records:
        if record.released:
            found.pop(record.id, None)
        elif wanted(record.id):
            found[record.id].append(record)
    return dict(found)
