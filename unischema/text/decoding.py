"""Bytes to text. One legacy encoding can't be told from another, so none is guessed."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import BinaryIO

from unischema.errors import DataError, UsageError

MAX_LINE_CHARS = 256 << 20

_CHUNK_BYTES = 1 << 16
_LINE_END = re.compile(r"\r\n?|\n")
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel 97 workbook",
    b"\x1f\x8b": "a gzip file",
    b"PAR1": "a Parquet file",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"\x93NUMPY": "a NumPy array",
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
    for mark, marked in _MARKS:
        if head.startswith(mark):
            return marked
    if encoding is not None:
        return encoding
    # UTF-16 without a mark: every second byte of the opening ASCII characters is zero.
    even, odd = head[0:8:2], head[1:8:2]
    if len(head) >= 4 and all(even) and not any(odd):
        return "utf-16-le"
    if len(head) >= 4 and all(odd) and not any(even):
        return "utf-16-be"
    return "utf-8"


def decode(data: bytes, name: str | None = None, *, encoding: str | None = None) -> str:
    """A whole file's text, without its byte order mark. Line ends stay as they are."""
    chosen = detect_encoding(data, encoding)
    try:
        return data.decode(chosen).removeprefix("\ufeff")
    except UnicodeError as error:
        raise _undecodable(error, data, chosen, 1, name) from None


def read_lines(
    stream: BinaryIO,
    name: str | None = None,
    *,
    encoding: str | None = None,
    max_line_chars: int = MAX_LINE_CHARS,
) -> Iterator[str]:
    """A stream's lines, each with its own end: LF, CRLF or CR. The stream is left open."""
    head = b""
    while len(head) < 8 and (more := stream.read(_CHUNK_BYTES)):
        head += more
    chosen = detect_encoding(head, encoding)
    decoder = codecs.getincrementaldecoder(chosen)()
    chunk, number = head, 1
    pending: list[str] = []
    pending_chars = 0
    while True:
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            raise _undecodable(error, head, chosen, number, name) from None
        pending.append(text)
        pending_chars += len(text)
        if not chunk or _LINE_END.search(text):
            lines = io.StringIO("".join(pending), newline="").readlines()
            # The last line may go on in the next chunk, if only with the LF of its CRLF.
            pending = [lines.pop()] if chunk and not lines[-1].endswith("\n") else []
            pending_chars = sum(map(len, pending))
            for line in lines:
                # Files joined with `cat` have a mark wherever one of them began.
                yield line.removeprefix("\ufeff")
            number += len(lines)
        if not chunk:
            return
        if pending_chars > max_line_chars:
            raise DataError(
                f"line {number} is longer than {max_line_chars:,} characters. Check that this is a file of lines.",
                source=name,
            )
        chunk = stream.read(_CHUNK_BYTES)


def _undecodable(error: UnicodeError, head: bytes, encoding: str, line: int, name: str | None) -> DataError:
    for signature, kind in _NOT_TEXT.items():
        if head.startswith(signature):
            return DataError(f"it is {kind}, not text. Export it as text, or name another file.", source=name)
    found = str(error)
    if isinstance(error, UnicodeDecodeError):
        line += len(_LINE_END.findall(error.object[: error.start].decode(encoding, "replace")))
        found = f"byte 0x{error.object[error.start]:02x}"
    return DataError(
        f"line {line} is not {encoding.upper()} text ({found}). Save the file as UTF-8 or, where there is "
        "an `encoding` option, name its encoding: cp1252 is usual on Western Windows.",
        source=name,
    )
