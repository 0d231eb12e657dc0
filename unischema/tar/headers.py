"""The tar format: v7, ustar, GNU and PAX headers, read strictly.

Python's `tarfile` takes a cut or a damaged header for the end of the archive. Here an archive ends only at
its end marker, and anything else is a DataError with the offset.
"""

import enum
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO
from zlib import adler32

from unischema.errors import DataError

BLOCK = 512
RECORD = 20 * BLOCK
NEW_SAMPLE_COMMENT = b"new sample"
"""A PAX comment, which other readers pass over, on the first member of a sample whose key was used before."""

_ZEROS = bytes(BLOCK)
_ADLER_MODULUS = 65521
_BLANK_CHECKSUM = 8 * ord(" ")
_MAX_EXTENSION_BYTES = 1 << 24
_SEEK_FROM_BYTES = 1 << 18  # shorter gaps are read through, which keeps a store's read-ahead going
_CHUNK_BYTES = 1 << 20
_READ_WITH_HEADER = 1 << 13
"""A gap of less than this before a header is read in the same call as the header."""
_LONGEST_USUAL_PADDING = 1 << 15
_LARGEST_RECORD = 1 << 22
_USUAL_BLOCKING_FACTORS = (80, 96, 100, 112, 120, 126, 160, 200, 240, 250, 300, 400, 500, 600, 800, 1000, 2000, 4000)
"""The `tar -b` values accepted besides powers of two. If all were, an unfinished download would pass for padding."""
_LARGEST_RARE_FACTOR = 1024
_GNU_MAGIC = b"ustar  \0"
_COPY_AGAIN = "Copy or download the file again."


class Kind(enum.Enum):
    FILE = enum.auto()
    FOLDER = enum.auto()
    HARD_LINK = enum.auto()
    SYMBOLIC_LINK = enum.auto()
    SPARSE = enum.auto()
    DEVICE = enum.auto()


_FILE = Kind.FILE
"""Cached, because an enum lookup is too slow for code that runs for every header."""
_KINDS = {
    ord("1"): Kind.HARD_LINK,
    ord("2"): Kind.SYMBOLIC_LINK,
    ord("3"): Kind.DEVICE,
    ord("4"): Kind.DEVICE,
    ord("5"): Kind.FOLDER,
    ord("6"): Kind.DEVICE,
    ord("D"): Kind.FOLDER,  # a listing in an incremental dump
    ord("S"): Kind.SPARSE,
    ord("V"): Kind.FOLDER,  # a volume label
}
_PLAIN_FLAGS = b"0\0"
_FLAGS_WITHOUT_CONTENT = b"123456"
_EXTENSION_FLAGS = b"LKxXg"


@dataclass(slots=True)
class Member:
    name: str
    kind: Kind
    offset: int
    """Where the content starts."""
    size: int
    archive: int
    """The number of the archive that holds the member, if several are concatenated."""
    link: str = ""
    starts_sample: bool = False


class TarCursor:
    """A position in a stream, which moves backwards only if the stream can seek."""

    def __init__(self, stream: BinaryIO) -> None:
        self.position = 0
        self._stream = stream
        self._seekable = getattr(stream, "seekable", bool)()

    def read(self, size: int) -> bytes:
        """`size` bytes, fewer only where the stream ends."""
        data = self._stream.read(size)
        if 0 < len(data) < size:
            chunks, missing = [data], size - len(data)
            while missing and (chunk := self._stream.read(missing)):
                chunks.append(chunk)
                missing -= len(chunk)
            data = b"".join(chunks)
        self.position += len(data)
        return data

    def move_to(self, offset: int) -> bool:
        """Move to an offset, and return whether the stream reaches that far. If not, `position` is its end."""
        distance = offset - self.position
        if distance < 0:
            self._stream.seek(distance, io.SEEK_CUR)
            self.position = offset
        elif distance >= _SEEK_FROM_BYTES and self._seekable:
            here = self._stream.tell()
            distance = min(distance, self._stream.seek(0, io.SEEK_END) - here)
            self._stream.seek(here + distance)
            self.position += distance
        else:
            while self.position < offset and self.read(min(offset - self.position, _CHUNK_BYTES)):
                pass
        return self.position == offset


class Scanner:
    """The members of an uncompressed tar, or of several concatenated. Unread content is skipped."""

    def __init__(self, stream: BinaryIO, source: str) -> None:
        self._cursor = TarCursor(stream)
        self._source = source
        self._last_name: str | None = None

    def __iter__(self) -> Iterator[Member]:
        cursor = self._cursor
        archive = archive_start = 0
        extensions: dict[bytes, bytes] | None = None
        header, end = b"", 0
        while True:
            if 0 < (distance := end - cursor.position) < _READ_WITH_HEADER:
                block = cursor.read(distance + BLOCK)[distance:]
            else:
                block = cursor.read(BLOCK) if distance <= 0 or cursor.move_to(end) else b""
            if cursor.position < end:
                raise self._cut_short("inside this member")
            if block == _ZEROS:
                if extensions is not None:
                    raise self._damaged(cursor.position - BLOCK, "an extended header has no member after it")
                block = self._pass_end_marker(archive_start, header[257:265] == _GNU_MAGIC)
                if not block:
                    return
                archive, archive_start = archive + 1, cursor.position - len(block)
            header, size = block, self._checked_size(block)
            flag = block[156]
            if flag in _EXTENSION_FLAGS:
                records = self._read_extension(flag, size)
                if flag != ord("g"):  # global records hold nothing that bears on names or content
                    extensions = (extensions or {}) | records
                continue
            name = block[:100].partition(b"\0")[0]
            if block[345] and block[257:263] == b"ustar\0":
                name = block[345:500].partition(b"\0")[0] + b"/" + name
            if flag in _PLAIN_FLAGS and extensions is None and not name.endswith(b"/"):
                member = Member(name.decode("utf-8", "surrogateescape"), _FILE, cursor.position, size, archive)
            else:
                member = self._unusual_member(block, name, size, extensions or {}, archive)
                extensions = None
            self._last_name = member.name
            end = member.offset + member.size + -member.size % BLOCK
            yield member

    def content(self, member: Member) -> bytes:
        """The content of the member that was yielded last."""
        data = self._cursor.read(member.size)
        if len(data) < member.size:
            raise self._cut_short("inside this member")
        return data

    def _checked_size(self, block: bytes) -> int:
        try:
            field = block[148:156]
            stored = int(field.rstrip(b"\0 "), 8)
            # Adler-32's low half is one more than the sum of the bytes, and far quicker than sum().
            total = (adler32(block) & 0xFFFF) - 1 - sum(field) + _BLANK_CHECKSUM
            size = int(block[124:136].rstrip(b"\0 "), 8)
            if (total - stored) % _ADLER_MODULUS == 0 and size >= 0 and len(block) == BLOCK:
                return size
        except ValueError:
            pass
        return self._checked_size_of_odd_header(block)

    def _checked_size_of_odd_header(self, block: bytes) -> int:
        offset = self._cursor.position - len(block)
        summed = block[:148] + b" " * 8 + block[156:]
        signed_sum = sum(memoryview(summed).cast("b"))  # some old tar programs sum the bytes as signed
        if len(block) == BLOCK and _number(block[148:156]) in (sum(summed), signed_sum):
            size = _number(block[124:136])
            if size is None:
                raise self._damaged(offset, "a header's size is not a number")
            return size
        if offset == 0 and block[257:262] != b"ustar":
            raise DataError(
                f"it is not a tar archive, or is cut short or damaged at offset 0: {_describe(block)}. "
                "Check the path, or download the file again.",
                source=self._source,
            )
        if len(block) < BLOCK:
            raise self._cut_short("after this member, with no end marker" if self._last_name else "in a header")
        raise self._damaged(offset, "a header fails its checksum")

    def _read_extension(self, flag: int, size: int) -> dict[bytes, bytes]:
        offset = self._cursor.position
        if size > _MAX_EXTENSION_BYTES:
            raise self._damaged(offset - BLOCK, f"an extended header claims {size:,} bytes")
        padded = size + -size % BLOCK
        data = self._cursor.read(padded)
        if len(data) < padded:
            raise self._cut_short("in an extended header")
        if flag in b"LK":
            records: dict[bytes, bytes] | None = {
                b"path" if flag == ord("L") else b"linkpath": data[:size].removesuffix(b"\0")
            }
        else:
            records = _pax_records(data[:size])
        if records is None or b"\0" in records.get(b"path", b"") + records.get(b"linkpath", b""):
            raise self._damaged(offset, "an extended header is malformed")
        return records

    def _unusual_member(
        self, block: bytes, name: bytes, size: int, extensions: dict[bytes, bytes], archive: int
    ) -> Member:
        flag, header_offset = block[156], self._cursor.position - BLOCK
        name = extensions.get(b"GNU.sparse.name") or extensions.get(b"path") or name
        link = extensions.get(b"linkpath") or block[157:257].partition(b"\0")[0]
        if stated := extensions.get(b"size"):
            if not stated.isdigit() or len(stated) > 18:
                raise self._damaged(header_offset, "an extended header's size is not a number")
            size = int(stated)
        if flag == ord("M"):
            raise DataError(
                f"offset {header_offset:,} continues a file from another volume. "
                "Unpack the volumes with `tar -xM`, and pack them as whole archives.",
                source=self._source,
                member=_text(name),
            )
        # The oldest format marks a folder only by a trailing slash. That isn't trusted in a long name: it has no
        # checksum.
        is_old_folder = name.endswith(b"/") and not size and b"path" not in extensions
        kind = _KINDS.get(flag, Kind.FOLDER if is_old_folder else Kind.FILE)
        if kind is Kind.FILE and any(keyword.startswith(b"GNU.sparse.") for keyword in extensions):
            kind = Kind.SPARSE
        map_continues = flag == ord("S") and block[482]
        while map_continues:
            sparse_map = self._cursor.read(BLOCK)
            if len(sparse_map) < BLOCK:
                raise self._cut_short("in a sparse file's map")
            map_continues = sparse_map[504]
        return Member(
            _text(name),
            kind,
            self._cursor.position,
            0 if flag in _FLAGS_WITHOUT_CONTENT else size,
            archive,
            _text(link),
            starts_sample=extensions.get(b"comment") == NEW_SAMPLE_COMMENT,
        )

    def _pass_end_marker(self, archive_start: int, is_gnu: bool) -> bytes:
        """Read on from a zero block. Returns the next archive's first block, or nothing at the end."""
        cursor = self._cursor
        start = cursor.position - BLOCK
        while (block := cursor.read(BLOCK)) == _ZEROS:
            pass
        end = cursor.position - len(block)
        zeros = end - start
        if len(block) < BLOCK and (block or zeros == BLOCK):
            raise self._cut_short("in or after the end marker")
        if is_gnu and not block and _fills_rare_record(zeros, end - archive_start):
            return block
        if not _is_end_marker(zeros, end - archive_start, last=not block):
            if not block and zeros <= _LARGEST_RECORD:
                raise DataError(
                    f"at offset {start:,}, {zeros:,} zero bytes stand where a header belongs. Either the download "
                    "is unfinished, or it was packed with a rare `tar -b`: then pack it again without that option.",
                    source=self._source,
                )
            raise self._damaged(start, f"{zeros:,} zero bytes stand where a header belongs")
        return block

    def _cut_short(self, where: str) -> DataError:
        return DataError(
            f"the archive is cut short at offset {self._cursor.position:,}, {where}. {_COPY_AGAIN}",
            source=self._source,
            member=self._last_name,
        )

    def _damaged(self, offset: int, cause: str) -> DataError:
        after = f", after member {self._last_name!r}" if self._last_name else ""
        return DataError(
            f"the archive is damaged at offset {offset:,}{after}: {cause}. {_COPY_AGAIN}", source=self._source
        )


def _is_end_marker(zeros: int, archive_bytes: int, last: bool) -> bool:
    """Whether this many zeros are a plausible end marker with padding, rather than lost data or a partial download."""
    if zeros <= 2 * BLOCK:
        return zeros == 2 * BLOCK
    if zeros <= _LONGEST_USUAL_PADDING and (last or archive_bytes % RECORD == 0):
        return True
    records = (factor * BLOCK for factor in _USUAL_BLOCKING_FACTORS)
    if any(zeros < record + 2 * BLOCK and archive_bytes % record == 0 for record in records):
        return True
    record = max(_LONGEST_USUAL_PADDING, 1 << (zeros - 2 * BLOCK).bit_length())
    return record <= _LARGEST_RECORD and archive_bytes % record == 0


def _fills_rare_record(zeros: int, archive_bytes: int) -> bool:
    """Whether the zeros are the padding of GNU tar with an unusual `-b`.

    Not if the file is a whole number of default-size records: that is more likely a preallocated, partial download.
    """
    records = range(BLOCK, (_LARGEST_RARE_FACTOR + 1) * BLOCK, BLOCK)
    return archive_bytes % RECORD != 0 and any(0 <= zeros - 2 * BLOCK < r and archive_bytes % r == 0 for r in records)


def _number(field: bytes) -> int | None:
    if field[:1] == b"\x80":  # base 256, for 8 GiB and more
        value = int.from_bytes(field[1:])
        return value if value < 1 << 62 else None
    digits = field.partition(b"\0")[0].strip()
    return None if digits.strip(b"01234567") else int(digits or b"0", 8)


def _pax_records(data: bytes) -> dict[bytes, bytes] | None:
    """The records, each `LENGTH KEYWORD=VALUE` and a newline, or None if they are malformed."""
    records, start, total = {}, 0, len(data.rstrip(b"\0"))
    while start < total:
        space = data.find(b" ", start, start + 12)
        if space < 0 or not data[start:space].isdigit():
            return None
        end = start + int(data[start:space])
        keyword, equals, value = data[space + 1 : end].partition(b"=")
        if end > total or not equals or not value.endswith(b"\n") or _is_garbled(keyword):
            return None
        records[keyword] = value[:-1]
        start = end
    return records


def _is_garbled(keyword: bytes) -> bool:
    """Whether a keyword is one byte off a known one. Ignoring it as unknown would lose a member's name or size."""
    return any(
        len(keyword) == len(known) and sum(a != b for a, b in zip(keyword, known, strict=True)) == 1
        for known in (b"path", b"linkpath", b"size")
    )


def _text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def _describe(head: bytes) -> str:
    if not head:
        return "it is empty"
    if head.startswith(b"PK\x03\x04"):
        return "it looks like a ZIP archive"
    if head.lstrip().startswith(b"<"):
        return "it looks like an HTML or XML page"
    if head.startswith(b"version https://git-lfs"):
        return "it looks like a Git LFS pointer"
    return f"it starts with {head[:16]!r}"
