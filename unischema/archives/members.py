"""Which files are archives, and where a member's bytes lie in one."""

import enum
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from unischema.errors import DataError
from unischema.storage import FileInfo, urls

TAR_SUFFIX = r"\.(?:tar(?:\.(?:gz|bz2|xz|zst|zstd|lz4))?|tgz|tbz2?|txz|tzst)"
ARCHIVE_NAME = re.compile(rf"(?:\.zip|{TAR_SUFFIX})$", re.IGNORECASE)
ZIP_NAME = re.compile(r"\.zip$", re.IGNORECASE)

MAX_NESTING = 4
MAX_FOLDER_DEPTH = 100
MAX_INFLATION = 200
INFLATION_ALWAYS_ALLOWED = 1 << 30

_HIDDEN = re.compile(r"\.|(?:__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN|Thumbs\.db|desktop\.ini)$")


def is_clutter(name: str) -> bool:
    """Whether a file or folder of this name is one that a file manager keeps for itself."""
    return _HIDDEN.match(name) is not None


def is_archive(file: FileInfo) -> bool:
    name = urls.basename(file.url)
    return not file.is_dir and ARCHIVE_NAME.search(name) is not None and not is_clutter(name)


def stem(name: str) -> str:
    """`train` for `train.tar.gz`."""
    return ARCHIVE_NAME.sub("", name)


class Packing(enum.Enum):
    TAR = enum.auto()
    COMPRESSED_TAR = enum.auto()
    ZIP = enum.auto()
    NO_CONTENT = enum.auto()
    """A sparse file, or a link that leads to no file."""


def no_content() -> DataError:
    return DataError(
        "it is a sparse file, or a link to no file in its archive. "
        "Pack the archive with `tar --dereference`, and without --sparse."
    )


@dataclass(frozen=True, slots=True)
class Location:
    archive: FileInfo
    """The archive's size, time and ETag when it was listed."""
    packing: Packing
    offset: int
    """In a tar, the offset of the content after decompression. In a zip, the offset of the member's header."""
    size: int
    stored_size: int = 0
    method: int = 0
    """Zip's number for its compression; 0 for none."""
    crc: int = 0

    def file(self, url: str) -> FileInfo:
        """The member's `FileInfo`. A tar has no checksums, so its members take the archive's mtime or ETag."""
        etag = None if self.archive.mtime is not None else self.archive.etag
        etag = f"crc32:{self.crc:08x}" if self.packing is Packing.ZIP else etag
        return FileInfo(MemberUrl(url, self), self.size, self.archive.mtime, etag)


class MemberUrl(str):
    """A member's URL that remembers where its bytes lie, so that a task reads it without listing the archive."""

    __slots__ = ("location",)
    location: Location

    def __new__(cls, url: str, location: Location) -> Self:
        made = super().__new__(cls, url)
        made.location = location
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.location)


def enclosing(url: str) -> list[Location]:
    """The file's location in its archive, then that archive's in the next, and so on. Empty for a plain file."""
    return [url.location, *enclosing(url.location.archive.url)] if isinstance(url, MemberUrl) else []


def inflated_with(url: str) -> str | None:
    """The outermost archive that has to be inflated from its start to reach this file, if there is one."""
    found = None
    while isinstance(url, MemberUrl):
        location, url = url.location, url.location.archive.url
        if location.packing is Packing.COMPRESSED_TAR or (isinstance(url, MemberUrl) and url.location.method):
            found = url
    return found


class Inflation:
    """Adds up what a file on a store inflates to, over all the archives within it that have been listed."""

    def __init__(self) -> None:
        self._sizes: dict[tuple[FileInfo, tuple[int, ...]], int] = {}
        self._totals: Counter[FileInfo] = Counter()

    def counter(self, archive: FileInfo) -> Callable[[int], None]:
        """A function to call with an archive's inflated size, or with as much of that as is known so far."""
        outer = outermost(archive)
        # Keyed by offsets, because one archive may be listed under several URLs.
        key = outer, tuple(each.offset for each in enclosing(archive.url))

        def count(size: int) -> None:
            self._totals[outer] += size - self._sizes.get(key, 0)
            self._sizes[key] = size
            if outer.size >= 0 and self._totals[outer] > max(INFLATION_ALWAYS_ALLOWED, MAX_INFLATION * outer.size):
                raise DataError(
                    f"with any archives inside it, it inflates to over {INFLATION_ALWAYS_ALLOWED >> 30} GiB, and to "
                    f"over {MAX_INFLATION} times its size, which is the limit. If you trust it, unpack it.",
                    source=urls.redact(outer.url),
                )

        return count


def outermost(archive: FileInfo) -> FileInfo:
    return [archive, *(each.archive for each in enclosing(archive.url))][-1]
