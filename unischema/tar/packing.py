"""Packing samples into tar bytes, reproducibly: the output depends on no clock, user or host."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import BinaryIO

from unischema.errors import DataError, UsageError
from unischema.tar.headers import BLOCK, NEW_SAMPLE_COMMENT, RECORD
from unischema.tar.keyset import KeySet
from unischema.tar.names import KeySplit, clean_name, split_name

COMPRESSIONS = {
    "gzip": ("gz",),
    "bzip2": (".bz2", ".tbz", ".tbz2"),
    "xz": (".xz", ".txz"),
    "zstd": (".zst", ".tzst", ".zstd"),
    "lz4": (".lz4",),
}
"""Each compression, with the file name endings that select it."""

_MTIME = 946_684_800  # the year 2000: GNU tar warns about a time of 0
_NAME_BYTES = 100
_LARGEST_OCTAL_SIZE = 8**11 - 1
_FLUSH_BYTES = 1 << 18
_PADDING = bytes(BLOCK)


@dataclass(frozen=True, slots=True)
class Ownership:
    user: str = "bigdata"
    group: str = "bigdata"
    mode: int = 0o444

    def __post_init__(self) -> None:
        if max(len(self.user.encode()), len(self.group.encode())) > 31:
            raise UsageError("A tar header holds user and group names of at most 31 bytes. Use shorter ones.")
        if not 0 <= self.mode <= 0o7777:
            raise UsageError(f"mode must be permission bits, such as 0o444, not {self.mode!r}.")


def compression_for(name: str) -> str | None:
    return next((kind for kind, endings in COMPRESSIONS.items() if name.lower().endswith(endings)), None)


class Packer:
    """Writes samples to a stream. Only `finish` writes the end marker, so readers can detect an unfinished archive."""

    def __init__(
        self,
        stream: BinaryIO,
        compression: str | None = None,
        ownership: Ownership | None = None,
        key_split: KeySplit = "first",
    ) -> None:
        self.last_key: str | None = None
        self._stream = stream
        self._compress, self._end_compression = _compressor(compression)
        self._key_split: KeySplit = key_split
        self._file_header = _Header(b"0", ownership or Ownership())
        self._pax_header = _Header(b"x", ownership or Ownership())
        self._seen = KeySet()
        self._pending: list[bytes] = []
        self._size = self._flushed = 0

    def add(self, key: str, entries: Mapping[str, bytes]) -> None:
        """Write one sample, or raise a DataError and write none of it."""
        key = clean_name(key) if not key.endswith("/") else key
        names = member_names(key, entries, self._key_split)
        if key == self.last_key:
            raise DataError(f"two samples in a row have the key {key!r}, and would be read as one. Rename one.")
        self.last_key = key
        records = b"" if self._seen.add(key) else _pax_record(b"comment", NEW_SAMPLE_COMMENT)
        pending = self._pending
        for field, name in names:
            data = entries[field]
            size = len(data)
            if len(name) > _NAME_BYTES:
                records += _pax_record(b"path", name)
                name = name[:_NAME_BYTES]
            if size > _LARGEST_OCTAL_SIZE:
                records += _pax_record(b"size", b"%d" % size)
            if records:
                padded = records + _PADDING[: -len(records) % BLOCK]
                pending += (self._pax_header.block(b"././@PaxHeader", len(records)), padded)
                self._size += BLOCK + len(padded)
                records = b""
            header = self._file_header.block(name, size if size <= _LARGEST_OCTAL_SIZE else 0)
            pending += (header, data, _PADDING[: -size % BLOCK])
            self._size += BLOCK + size + -size % BLOCK
        if self._size - self._flushed >= _FLUSH_BYTES:
            self._flush()

    def finish(self) -> None:
        self._pending.append(bytes(2 * BLOCK + -(self._size + 2 * BLOCK) % RECORD))
        self._flush()
        self._write(self._end_compression())

    def _flush(self) -> None:
        data = b"".join(self._pending)
        self._pending.clear()
        self._flushed = self._size
        self._write(self._compress(data))

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:  # an unbuffered stream may take only a part
            written = self._stream.write(rest)
            rest = rest[len(rest) if written is None else written :]


def member_names(key: str, fields: Mapping[str, object], key_split: KeySplit = "first") -> list[tuple[str, bytes]]:
    """Each field with its member's name, in order. Refuses what would not be read back as this sample."""
    if not fields:
        raise DataError(f"the sample {key!r} has no fields, so a tar can't hold it. Give it one, or drop it.")
    if len({field.lower() for field in fields}) < len(fields):
        raise DataError(f"fields of the sample {key!r} differ only in case: {sorted(fields)}. Rename one.")
    names = []
    for field in sorted(fields):
        name = f"{key}.{field}"
        read_back = split_name(name, key_split)
        if read_back != (key, field) or "\0" in name:
            outcome = "key {!r} and field {!r}".format(*read_back) if read_back else "part of no sample"
            raise DataError(
                f"it would be read back as {outcome}. A key's last part can't be empty or hold a dot, "
                "a field can't hold a slash, and neither can hold a NUL: rename it.",
                member=name,
            )
        try:
            names.append((field, name.encode("utf-8", "surrogateescape")))
        except UnicodeEncodeError:
            raise DataError("its name is not valid Unicode. Rename it.", member=name) from None
    return names


class _Header:
    """A ustar header with all but the name and the size worked out beforehand."""

    def __init__(self, flag: bytes, ownership: Ownership) -> None:
        self._ids = b"%07o\0" % ownership.mode + b"0000000\0" * 2
        self._time = b"%011o\0" % _MTIME
        owners = ownership.user.encode().ljust(32, b"\0") + ownership.group.encode().ljust(32, b"\0")
        self._tail = (flag + bytes(100) + b"ustar\x0000" + owners).ljust(BLOCK - 156, b"\0")
        self._sum = sum(self._ids + self._time + b" " * 8 + self._tail)

    def block(self, name: bytes, size: int) -> bytes:
        octal = b"%011o\0" % size
        checksum = b"%06o\0 " % (self._sum + sum(name + octal))
        return b"".join((name.ljust(_NAME_BYTES, b"\0"), self._ids, octal, self._time, checksum, self._tail))


def _pax_record(keyword: bytes, value: bytes) -> bytes:
    body = b" %s=%s\n" % (keyword, value)
    length = len(body) + len(str(len(body) + len(str(len(body)))))  # the length counts its own digits
    return b"%d%s" % (length, body)


def _compressor(kind: str | None) -> tuple[Callable[[bytes], bytes], Callable[[], bytes]]:
    if kind is None:
        return bytes, bytes
    if kind == "gzip":
        deflater = zlib.compressobj(wbits=31)
        return deflater.compress, deflater.flush
    if kind == "bzip2":
        import bz2

        bzip2 = bz2.BZ2Compressor()
        return bzip2.compress, bzip2.flush
    if kind == "xz":
        import lzma

        xz = lzma.LZMACompressor()
        return xz.compress, xz.flush
    import pyarrow as pa

    return lambda data: pa.compress(data, codec=kind, asbytes=True), bytes  # each chunk becomes its own frame
