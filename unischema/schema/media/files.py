"""A media file's bytes as the decoding libraries take them, and telling from those bytes what kind of file it is."""

import contextlib
import io
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, Protocol, cast

from unischema.errors import DataError, UnischemaError
from unischema.schema.images import header

SOUND_EXTENSIONS = ("flac", "wav", "mp3", "ogg", "opus", "m4a")
VIDEO_EXTENSIONS = ("mp4", "webm", "mkv", "mov")

_SIGNATURES = {
    "flac": rb"fLaC",
    "wav": rb"(RIFF|RF64)....WAVE",
    "opus": rb"OggS.{24}OpusHead",
    "ogg": rb"OggS",
    "mp3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    "m4a": rb"....ftypM4[AB] ",
    "mov": rb"....ftypqt  ",
    "mp4": rb"....ftyp(?!hei[cx]|mif1|avi[fs])",
    "webm": rb"\x1a\x45\xdf\xa3.{0,40}webm",
    "mkv": rb"\x1a\x45\xdf\xa3",
}
_NO_MEDIA = {
    rb"\Z": "it is empty",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml)": "it is an HTML or XML page, such as an error page",
    rb"version https://git-lfs": "it is a Git LFS pointer, which `git lfs pull` replaces",
}


class MediaFile(Protocol):
    @property
    def size(self) -> int: ...

    def read(self, start: int, end: int) -> bytes: ...

    def stream(self) -> BinaryIO:
        """A new seekable stream of the whole file."""


def extension_for(head: bytes) -> str | None:
    """The usual extension of the sound or video file that begins with these bytes."""
    return next((name for name, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), None)


def not_media(head: bytes, kind: str, formats: str) -> DataError:
    """The error for a file that isn't sound or video, which says what the file is instead."""
    found = next((text for start, text in _NO_MEDIA.items() if re.match(start, head)), None)
    if image := header.format_of(head):
        found = f"it is a {image.upper()} image"
    elif extension := extension_for(head):
        found = f"its format is {extension.upper()}"
    return DataError(
        f"{found or 'its format is unknown'}, and this field holds {kind}: {formats}. Replace or remove it."
    )


class Cell:
    """A file that lies in a dataset's cell, in memory or where a function reads its ranges."""

    def __init__(self, size: int, read: Callable[[int, int], bytes], content: bytes | None = None) -> None:
        self.size, self._read, self._content = size, read, content
        self._swallowed: list[BaseException] = []

    @classmethod
    def of(cls, content: bytes | memoryview) -> "Cell":
        whole = bytes(content)
        return cls(len(whole), lambda start, end: whole[start:end], whole)

    def read(self, start: int, end: int) -> bytes:
        return self._read(start, min(end, self.size)) if start < min(end, self.size) else b""

    def stream(self) -> BinaryIO:
        if self._content is not None:
            return _InMemory(self._content)
        return cast(BinaryIO, LibraryStream(_Ranges(self), self._swallowed))

    @contextlib.contextmanager
    def faults(self, kind: str) -> Iterator[None]:
        """What a library raises in the block is reported as damage, unless reading the bytes failed."""
        try:
            yield
        except (UnischemaError, MemoryError):
            raise
        except Exception as error:
            cause = str(getattr(error, "strerror", None) or error).strip() or type(error).__name__
            raise DataError(f"it can't be read as {kind} ({cause}). Copy or download the file again.") from None
        finally:
            if self._swallowed:
                raise self._swallowed.pop(0) from None


class _InMemory(io.BytesIO):
    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self.tell() if offset < 0 and whence == io.SEEK_SET else super().seek(offset, whence)


class _Ranges(io.RawIOBase):
    def __init__(self, cell: Cell) -> None:
        self._cell, self._position = cell, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._cell.size)[whence]) >= 0:
            self._position = position
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._cell.read(self._position, self._position + len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class LibraryStream(io.RawIOBase):
    """Keeps faults for later: raised inside a C library's callback, they would be printed and lost."""

    def __init__(self, raw: io.RawIOBase, swallowed: list[BaseException]) -> None:
        self._raw = raw
        self._swallowed = swallowed

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._raw.tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        try:
            return self._raw.seek(offset, whence)
        except OSError:  # a damaged header may ask for a position before the start
            return self._raw.tell()

    def readinto(self, buffer: Any) -> int:
        target, filled = memoryview(buffer).cast("B"), 0
        try:
            while filled < len(target) and (count := self._raw.readinto(target[filled:])):
                filled += count
        except (UnischemaError, KeyboardInterrupt) as error:
            self._swallowed.append(error)
        return filled
