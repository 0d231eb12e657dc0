"""Decompression. The format is told by a file's first bytes, never by its name."""

import io
import re
from typing import Any, BinaryIO, cast

from unischema.errors import DataError, UnischemaError

_SIGNATURES = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "lz4": re.compile(rb"\x04\x22\x4d\x18"),
}
SIGNATURE_BYTES = 10


def detect(head: bytes) -> str | None:
    """The compression of a file that starts with these `SIGNATURE_BYTES` bytes."""
    return next((name for name, signature in _SIGNATURES.items() if signature.match(head)), None)


def decompressed(stream: BinaryIO, name: str) -> tuple[BinaryIO, str | None]:
    """The stream's plain content and the compression found. Damage is a DataError that names `name`.

    A seekable, uncompressed stream comes back as it is. Closing any other result leaves `stream` open.
    """
    head = b""
    while len(head) < SIGNATURE_BYTES and (more := stream.read(SIGNATURE_BYTES - len(head))):
        head += more
    if getattr(stream, "seekable", bool)():
        stream.seek(-len(head), io.SEEK_CUR)
        if detect(head) is None:
            return stream, None
        whole = _Prefixed(b"", stream)
    else:
        whole = _Prefixed(head, stream)
    kind = detect(head)
    raw = _Decompressing(cast(BinaryIO, io.BufferedReader(whole, 1 << 16)), kind, name) if kind else whole
    return cast(BinaryIO, io.BufferedReader(raw, 1 << 18)), kind


def zlib_decompressed(stream: BinaryIO, name: str) -> BinaryIO:
    """Decompress zlib, which has to be asked for: its two-byte header could be text. Closing also closes `stream`."""
    return cast(BinaryIO, io.BufferedReader(_Decompressing(stream, "zlib", name), 1 << 18))


def inflate(data: bytes, name: str, max_bytes: int) -> bytes:
    """Undo the compression of a whole small file, if any, refusing to grow past `max_bytes`."""
    stream, _ = decompressed(io.BytesIO(data), name)
    chunks, size = [], 0
    with stream:
        while chunk := stream.read(1 << 20):
            size += len(chunk)
            if size > max_bytes:
                raise DataError(
                    f"it inflates to more than {max_bytes:,} bytes. If that is right, raise max_member_bytes.",
                    source=name,
                )
            chunks.append(chunk)
    return b"".join(chunks)


def is_gzip_encoding(content_encoding: str | None) -> bool:
    """Whether the value of a Content-Encoding header says that the bytes are the gzip of the file."""
    return "gzip" in (content_encoding or "").lower()


class ContentDecoder(io.RawIOBase):
    """Undoes `Content-Encoding: gzip`, unless a server has already. Closing it closes the stream below.

    Unlike `decompressed`, it lets every error through as it is, so a lost connection is not taken for bad data.
    """

    def __init__(self, stream: io.RawIOBase) -> None:
        self._stream = io.BufferedReader(stream, 1 << 16)
        head = self._stream.read(SIGNATURE_BYTES)
        whole = cast(BinaryIO, io.BufferedReader(_Prefixed(head, self._stream)))
        self._content: Any = _open_decoder(whole, "gzip") if detect(head) == "gzip" else whole

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return int(self._content.readinto(buffer))

    def close(self) -> None:
        super().close()
        self._stream.close()


class _Prefixed(io.RawIOBase):
    """A stream with the bytes that were read to detect its kind put back."""

    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        self._head = head
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._head:
            data, self._head = self._head[: len(buffer)], self._head[len(buffer) :]
        else:
            data = getattr(self._rest, "read1", self._rest.read)(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class _Decompressing(io.RawIOBase):
    def __init__(self, stream: BinaryIO, kind: str, name: str) -> None:
        self._inner = _open_decoder(stream, kind)
        self._kind = kind
        self._name = name
        self._position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._inner.read(len(buffer))
        except (UnischemaError, MemoryError):
            raise
        except Exception as error:  # each decoder has error classes of its own
            raise DataError(
                f"its {self._kind} stream is cut short or damaged after offset {self._position:,} "
                f"of the content ({error}). Copy or download the file again.",
                source=self._name,
            ) from None
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        super().close()
        self._inner.close()


def _open_decoder(stream: BinaryIO, kind: str) -> Any:
    if kind == "gzip":
        from isal import igzip  # about three times zlib's rate

        return igzip.IGzipFile(fileobj=stream, mode="rb")
    if kind == "bzip2":
        import bz2

        return bz2.BZ2File(stream)
    if kind == "xz":
        import lzma

        return lzma.LZMAFile(stream)
    import pyarrow as pa

    return pa.CompressedInputStream(pa.PythonFile(stream, mode="r"), "gzip" if kind == "zlib" else kind)
