"""Reading one zip member by its offset. `zipfile` would first read the whole directory, too slow for every task."""

import bz2
import lzma
import struct
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

from isal import igzip_lib, isal_zlib

from unischema.archives.members import Location
from unischema.errors import DataError

ReadRange = Callable[[int, int], bytes]

_HEADER = struct.Struct("<4s22xHH")
"""A member's own header: its signature, and the lengths of the name and the extras that follow."""
_USUAL_HEADER_BYTES = 512
_CHUNK_BYTES = 4 << 20
_METHOD_NAMES = {9: "Deflate64", 93: "Zstandard", 95: "XZ", 98: "PPMd"}


def content_offset(location: Location, header: bytes) -> int:
    signature, *lengths = _HEADER.unpack_from(header.ljust(_HEADER.size))
    if signature != b"PK\x03\x04":
        raise _damaged("its header isn't where the directory says")
    return int(location.offset + _HEADER.size + sum(lengths))


def chunks(location: Location, read: ReadRange) -> Iterator[bytes]:
    """The content, checked against its size and CRC. It never inflates past the size that was listed."""
    stored = _stored_chunks(location, read)
    size = crc = 0
    for chunk in _inflated(stored, location) if location.method else stored:
        size, crc = size + len(chunk), isal_zlib.crc32(chunk, crc)
        # Check before yielding the last chunk, because a caller that has every byte won't resume this generator.
        if size > location.size or (size == location.size and crc != location.crc):
            raise _damaged("it fails its checksum")
        yield chunk
    if size < location.size:
        raise _damaged("it ends too soon")


def _stored_chunks(location: Location, read: ReadRange) -> Iterator[bytes]:
    """The member's bytes as stored. The header and the first chunk share a request, so a small member needs one."""
    first = read(location.offset, location.offset + _USUAL_HEADER_BYTES + min(location.stored_size, _CHUNK_BYTES))
    start = content_offset(location, first[: _HEADER.size])
    end = start + location.stored_size
    chunk = first[start - location.offset : end - location.offset]
    if chunk:
        yield chunk
    for offset in range(start + len(chunk), end, _CHUNK_BYTES):
        yield read(offset, min(offset + _CHUNK_BYTES, end))


def _inflated(stored: Iterator[bytes], location: Location) -> Iterator[bytes]:
    decoder = _decoder(location.method)
    most = min(location.size + 1, _CHUNK_BYTES)  # ISA-L allocates the whole maximum output size
    for number, chunk in enumerate(stored):
        if location.method == zipfile.ZIP_LZMA and not number:
            chunk = chunk[4:9] + b"\xff" * 8 + chunk[9:]  # rewrite zip's LZMA header as .lzma's, size unknown
        while not decoder.eof:
            try:
                plain = decoder.decompress(chunk, most)
            except (igzip_lib.IsalError, lzma.LZMAError, OSError) as error:
                raise _damaged(str(error)) from None
            yield plain
            if decoder.needs_input and len(plain) < most:
                break
            chunk = b""


def _decoder(method: int) -> Any:
    match method:
        case zipfile.ZIP_DEFLATED:
            return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_DEFLATE)
        case zipfile.ZIP_BZIP2:
            return bz2.BZ2Decompressor()
        case zipfile.ZIP_LZMA:
            return lzma.LZMADecompressor(lzma.FORMAT_ALONE)
    raise DataError(
        f"it is compressed with {_METHOD_NAMES.get(method, f'method {method}')}, which can't be read. "
        "Unpack the archive, or pack it again with Deflate."
    )


def _damaged(cause: str) -> DataError:
    return DataError(f"it is damaged in its zip archive ({cause}). Copy or download the archive again.")
