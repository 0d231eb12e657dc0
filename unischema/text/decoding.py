"""Bytes to text. One legacy encoding can't be told from another, so none is guessed."""

import io
import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any, BinaryIO

from unischema.errors import DataError, UsageError

MAX_LINE_CHARS = 256 << 20

_HEAD_BYTES = 8
_LINE_END = re.compile(r"\r\n?|\n")
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel 97 workbook",
    b"\x1f\x8b": "a gzip file",
    b"PAR1": "a Parquet file",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"\x93NUMPY": "a NumPy array",
    b"fLaC": "a FLAC sound file",
    b"OggS": "an Ogg sound file",
    b"ID3": "an MP3 sound file",
    b"RIFF": "a WAV, AVI or WebP file",
    b"\x1a\x45\xdf\xa3": "a WebM or MKV video",
}


def detect_encoding(head: bytes, encoding: str | None = None) -> str:
    """The encoding of a text that starts with `head`: by its byte order mark, else the one asked for."""
    if encoding is not None:
        try:
            "".encode(encoding)
        except (LookupError, TypeError):
            raise UsageError(
                f"There is no text encoding {encoding!r}. Use a name such as utf-8, cp1252 or shift_jis."
            ) from None
    found = json.detect_encoding(head)
    if found in ("utf-8-sig", "utf-16", "utf-32"):
        return found
    # Without a BOM, json reads a single NUL as a sign of UTF-16, which would garble UTF-8 that contains one.
    is_wide = head.count(0, 0, _HEAD_BYTES) >= max(2, len(head[:_HEAD_BYTES]) // 2)
    return encoding or (found if is_wide else "utf-8")


def decode(data: bytes, name: str | None = None, *, encoding: str | None = None) -> str:
    """A whole file's text, without its byte order mark. Line ends stay as they are."""
    chosen = detect_encoding(data, encoding)
    try:
        return data.decode(chosen).removeprefix("\ufeff")
    except UnicodeError as error:
        raise _undecodable(error, data, chosen, 1, name) from None


def decode_either(data: bytes, encoding: str | None) -> str:
    """Decode as Unicode if possible, and else as `encoding`. One source's small files often come from several tools."""
    if data.isascii() and b"\0" not in data:
        return data.decode()
    try:
        return decode(data)
    except DataError:
        if encoding is None:
            raise
    return decode(data, encoding=encoding)


def respelt(name: str, encoding: str | None, strict: bool = False) -> str:
    """Re-decode a non-UTF-8 file name as `encoding`. On failure, return it unchanged, or with `strict` raise."""
    if name.isascii() or not _ESCAPED_BYTE.search(name):
        return name
    try:
        return name.encode("utf-8", "surrogateescape").decode(encoding or "utf-8")
    except UnicodeError:
        if not strict:
            return name
    raise DataError(
        f"{name[:100]!r} is not {(encoding or 'UTF-8').upper()} text. Name its encoding with the source's `encoding`: "
        "cp1252 is usual on Western Windows."
    )


def composed(text: str) -> str:
    """Normalise to NFC, because macOS stores accents as separate combining characters."""
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def read_lines(
    stream: BinaryIO,
    name: str | None = None,
    *,
    encoding: str | None = None,
    max_line_chars: int = MAX_LINE_CHARS,
) -> Iterator[str]:
    """A stream's lines, each with its own end: LF, CRLF or CR. The stream is left open."""
    yield from Lines(stream, name, encoding, max_line_chars)


class Lines:
    """A stream's text, which can be read line by line or in blocks, in any alternation."""

    def __init__(
        self, stream: BinaryIO, name: str | None, encoding: str | None, max_line_chars: int = MAX_LINE_CHARS
    ) -> None:
        self._source, self._name, self._max_chars = _PeekedStream(stream), name, max_line_chars
        self._encoding = detect_encoding(self._source.head, encoding)
        self.text = io.TextIOWrapper(io.BufferedReader(self._source), self._encoding, newline="")
        self._number = 1

    def __iter__(self) -> Iterator[str]:
        try:
            while line := self._rest_of_line():
                self._number += 1
                # Files joined with `cat` have a byte order mark wherever one of them began.
                yield line.removeprefix("\ufeff")
        except UnicodeError as error:
            raise _undecodable(error, self._source.head, self._encoding, self._number, self._name) from None

    def block(self, chars: int) -> str:
        """Read about `chars` characters, in whole lines. A UnicodeError isn't translated, as its line is unknown."""
        return self.text.read(chars) + self._rest_of_line()

    def _rest_of_line(self) -> str:
        line = self.text.readline(self._max_chars + len("\r\n"))
        if len(line) > self._max_chars and len(line.rstrip("\r\n")) > self._max_chars:
            raise DataError(
                f"line {self._number} is longer than {self._max_chars:,} characters. "
                "Check that this is a file of lines.",
                source=self._name,
            )
        return line


class _PeekedStream(io.RawIOBase):
    """A stream whose first bytes can be looked at before it is read. Closing it leaves the stream open."""

    def __init__(self, stream: BinaryIO) -> None:
        self.head = b""
        while len(self.head) < _HEAD_BYTES and (more := stream.read(_HEAD_BYTES)):
            self.head += more
        self._parts = io.BytesIO(self.head), stream

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(getattr(self._parts[1], "seekable", bool)())

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        unread = len(self.head) - self._parts[0].tell()
        position = self._parts[1].seek(offset - unread * (whence == io.SEEK_CUR), whence)
        self._parts[0].seek(0, io.SEEK_END)  # drop the peeked bytes only once the seek has succeeded
        return position

    def readinto(self, buffer: Any) -> int:
        data = self._parts[0].read(len(buffer)) or self._parts[1].read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _undecodable(error: UnicodeError, head: bytes, encoding: str, line: int, name: str | None) -> DataError:
    for signature, kind in _NOT_TEXT.items():
        if head.startswith(signature):
            return DataError(f"it is {kind}, not text. Export it as text, or name another file.", source=name)
    found = str(error)
    if isinstance(error, UnicodeDecodeError):
        line += len(_LINE_END.findall(error.object[: error.start].decode(error.encoding, "replace")))
        found = f"byte 0x{error.object[error.start]:02x}"
    return DataError(
        f"line {line} is not {encoding.upper().removesuffix('-SIG')} text ({found}). Save the file as UTF-8 or, "
        "where there is an `encoding` option, name its encoding: cp1252 is usual on Western Windows.",
        source=name,
    )
