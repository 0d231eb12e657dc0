"""The files inside tar and zip archives."""

import contextlib
import io
import posixpath
from collections.abc import Iterator
from typing import BinaryIO, cast

from unischema.errors import DataError, NotFoundError
from unischema.refs.fileref import FileRef
from unischema.storage import Storage, urls
from unischema.storage.compression import decompressed
from unischema.tar.headers import Kind, Member, Scanner
from unischema.tar.names import clean_name

ZIP_SIGNATURE = b"PK\x03\x04"

_MAX_LINK_HOPS = 40


def looks_like_tar(head: bytes) -> bool:
    """Whether the first 512 bytes of a file are a tar header, by its checksum, or an empty archive's."""
    checksum = sum(head[:148]) + 8 * ord(" ") + sum(head[156:512])
    return len(head) >= 512 and (head[148:156].strip(b"\0 ").lstrip(b"0") == b"%o" % checksum or not any(head[:512]))


def link_target(member: Member) -> str | None:
    """The name that a link points to inside its archive."""
    if member.kind is Kind.HARD_LINK:
        return clean_name(member.link)
    if member.kind is Kind.SYMBOLIC_LINK:
        return posixpath.normpath(posixpath.join(posixpath.dirname(clean_name(member.name)), member.link))
    return None


class TarMembers:
    """A pass over the headers of a tar in any compression."""

    def __init__(self, file: BinaryIO, url: str) -> None:
        content, self._compression = decompressed(file, urls.redact(url))
        self._url = url
        self._scanner = Scanner(content, urls.redact(url))
        self._current: Member | None = None
        self._by_name: dict[str, Member] = {}

    def __iter__(self) -> Iterator[FileRef]:
        """Its plain files. Links can be followed only afterwards, as they may point ahead."""
        for member in self._scanner:
            self._current = self._by_name[clean_name(member.name)] = member
            if member.kind is Kind.FILE:
                yield self._ref(clean_name(member.name), member)

    def content(self) -> bytes:
        """The bytes of the file that was yielded last."""
        assert self._current is not None
        return self._scanner.content(self._current)

    def others(self) -> list[str]:
        """The names of its links and sparse files."""
        kinds = (Kind.HARD_LINK, Kind.SYMBOLIC_LINK, Kind.SPARSE)
        return [name for name, member in self._by_name.items() if member.kind in kinds]

    def named(self, name: str) -> FileRef:
        """A member that was passed. Of two with one name it is the later, as when unpacking."""
        member = self._by_name.get(clean_name(name))
        if member is None:
            raise _no_member(self._url, name)
        for _ in range(_MAX_LINK_HOPS):
            if member is not None and (target := link_target(member)) is not None:
                member = self._by_name.get(target)
        if member is None or member.kind is not Kind.FILE:
            raise DataError(
                "it is neither a plain file nor a link to one in this archive. "
                "Pack the archive with `tar --dereference`, and without --sparse.",
                source=urls.redact(self._url),
                member=name,
            )
        return self._ref(name, member)

    def _ref(self, name: str, member: Member) -> FileRef:
        return FileRef(self._url, name, self._compression, member.offset, member.offset + member.size)


def locate(ref: FileRef, storage: Storage) -> FileRef:
    """The reference with its member's range filled in. A member of a zip archive has none."""
    if ref.member is None or ref.end is not None or storage.read(ref.url, 0, 4) == ZIP_SIGNATURE:
        return ref
    with storage.open(ref.url) as file:
        members = TarMembers(file, ref.url)
        for _ in members:
            pass
        return members.named(ref.member).replace(metadata=ref.metadata)


def open_member(ref: FileRef, storage: Storage) -> BinaryIO:
    """Open a member that is known only by its name."""
    assert ref.member is not None
    if (located := locate(ref, storage)).end is not None:
        return located.open(storage)
    import zipfile

    with storage.open(ref.url) as file, zip_faults(ref), zipfile.ZipFile(file) as archive:
        if ref.member not in archive.NameToInfo:
            raise _no_member(ref.url, ref.member)
        return cast(BinaryIO, io.BytesIO(archive.read(ref.member)))


@contextlib.contextmanager
def zip_faults(ref: FileRef) -> Iterator[None]:
    import zipfile
    import zlib

    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise DataError(
            f"the zip archive is damaged or encrypted ({error}). Copy it again, or unpack it.",
            source=ref.name,
        ) from None


def _no_member(url: str, name: str) -> NotFoundError:
    return NotFoundError(f"{urls.redact(url)} has no member {name!r}. List the archive to check the name.")
