"""PNG. Chunks are read here, as Pillow would cut 16-bit colour to 8 bits. Our kernel or Pillow unfilters rows."""

import struct
import zlib
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from unischema.native.loading import kernels
from unischema.schema.images import exif
from unischema.schema.images.raster import Bytes, Header, Pixels, Raster, damaged, strips

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_CHUNK_START = struct.Struct(">I4s")
_IHDR = struct.Struct(">IIBBBBB")
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_SAMPLES = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGBA: 4}
_DEPTHS = {_GREY: (1, 2, 4, 8, 16), _PALETTE: (1, 2, 4, 8)}
_MODES_BY_BYTES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_INTERLACE_PASSES = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))
"""The first row and column of each interlace pass, and its steps down and across."""
_UP_FILTER = 2
_MAX_INFLATION = 1032
_MAX_TEXT = 1 << 20


class _Chunks(NamedTuple):
    width: int
    height: int
    depth: int
    color: int
    interlace: int
    rows: list[memoryview]
    others: dict[bytes, memoryview]
    texts: list[tuple[bytes, memoryview]]
    flawless: bool


def _chunks(data: Bytes, verify: bool) -> _Chunks:
    view, position, flawless = memoryview(data), len(SIGNATURE), True
    rows: list[memoryview] = []
    others: dict[bytes, memoryview] = {}
    texts: list[tuple[bytes, memoryview]] = []
    while b"IEND" not in others:
        size, kind = _CHUNK_START.unpack_from(view, position) if position + 8 <= len(view) else (0, b"")
        end = position + 8 + size
        if end + 4 > len(view):
            raise damaged("png", "it ends too soon")
        if verify and isal_zlib.crc32(view[position + 4 : end]) != int.from_bytes(view[end : end + 4]):
            if not kind[:1].islower() or kind == b"tRNS":
                raise damaged("png", f"the chunk at offset {position:,} fails its checksum")
            flawless = False
        elif kind == b"IDAT":
            rows.append(view[position + 8 : end])
        elif kind in (b"tEXt", b"zTXt", b"iTXt"):
            texts.append((kind, view[position + 8 : end]))
        else:
            others.setdefault(kind, view[position + 8 : end])
        position = end + 4
    if next(iter(others)) != b"IHDR" or len(others[b"IHDR"]) != _IHDR.size:
        raise damaged("png", "it doesn't start with a header")
    width, height, depth, color, compression, filtering, interlace = _IHDR.unpack(others[b"IHDR"])
    known = color in _SAMPLES and depth in _DEPTHS.get(color, (8, 16))
    if not (known and width and height) or compression or filtering or interlace > 1:
        raise damaged("png", "its header is impossible")
    return _Chunks(width, height, depth, color, interlace, rows, others, texts, flawless)


def header(data: Bytes) -> Header:
    chunks = _chunks(data, verify=False)
    palette, keyed = chunks.color == _PALETTE, b"tRNS" in chunks.others
    channels = 3 if palette else _SAMPLES[chunks.color]
    return Header(
        "png",
        chunks.height,
        chunks.width,
        channels + (keyed and channels in (1, 3)),
        "uint16" if chunks.depth == 16 else "uint8",
        palette,
        _orientation(chunks),
        plain=chunks.depth >= 8 and not (palette or keyed or b"acTL" in chunks.others),
    )


def _orientation(chunks: _Chunks) -> int:
    block = chunks.others.get(b"eXIf") or _text(chunks, b"exif")
    block = block or exif.from_hex_profile(_text(chunks, b"Raw profile type exif"))
    return exif.orientation(block, _text(chunks, b"XML:com.adobe.xmp"))


def _text(chunks: _Chunks, keyword: bytes) -> bytes:
    """The last text of that keyword. It is empty if there is none, or it is broken."""
    named = [(kind, body) for kind, body in chunks.texts if body[: len(keyword) + 1] == keyword + b"\0"]
    if not named:
        return b""
    kind, text = named[-1][0], bytes(named[-1][1][len(keyword) + 1 :])
    if kind == b"iTXt":  # a flag and a method of compression, a language and a translated keyword come first
        compressed, text = text[:1] == b"\1", text[2:].split(b"\0", 2)[-1]
    else:
        compressed, text = kind == b"zTXt", text[kind == b"zTXt" :]
    try:
        return zlib.decompressobj().decompress(text, _MAX_TEXT) if compressed else text
    except zlib.error:
        return b""


def is_flawless(data: Bytes) -> bool:
    """Whether the file is undamaged. False if only a metadata chunk is damaged; a DataError if the pixels are."""
    chunks = _chunks(data, verify=True)
    _samples(chunks)
    return chunks.flawless


def decode_into(data: Bytes, out: Pixels) -> bool:
    """Fill a C-ordered array. False if the file's samples aren't simply pixels of that shape and dtype."""
    chunks = _chunks(data, verify=True)
    layout = chunks.height, chunks.width, _SAMPLES[chunks.color], chunks.depth
    if layout != (*out.shape, 8 * out.itemsize) or chunks.color == _PALETTE or b"tRNS" in chunks.others:
        return False
    if (samples := _samples(chunks, out)) is not out:
        out[...] = samples
    return True


def decode(data: Bytes) -> Raster:
    chunks = _chunks(data, verify=True)
    samples, key = _samples(chunks), chunks.others.get(b"tRNS")
    if chunks.color == _PALETTE:
        colors = chunks.others.get(b"PLTE", memoryview(b""))[:768]
        if not colors or len(colors) % 3:
            raise damaged("png", "its palette is missing")
        palette = np.zeros((256, 4), np.uint8)
        palette[: len(colors) // 3, :3] = np.frombuffer(colors, np.uint8).reshape(-1, 3)
        if key is None:
            return Raster(samples, palette[:, :3])
        palette[:, 3] = np.frombuffer(bytes(key[:256]).ljust(256, b"\xff"), np.uint8)
        return Raster(samples, palette)
    step = 255 // (2**chunks.depth - 1) if chunks.depth < 8 else 1
    transparent = None
    if key is not None and chunks.color in (_GREY, _RGB) and len(key) == 2 * samples.shape[2]:
        transparent = tuple(value * step for value in np.frombuffer(key, ">u2").tolist())
    return Raster(samples * np.uint8(step) if step > 1 else samples, transparent=transparent)


def _samples(chunks: _Chunks, out: Pixels | None = None) -> Pixels:
    """The samples, written into `out` where that spares a copy."""
    stream, count = b"".join(chunks.rows), _SAMPLES[chunks.color]
    if chunks.height * chunks.width * count * chunks.depth // 8 > len(stream) * _MAX_INFLATION:
        raise damaged("png", "it is too short for the size that it declares")
    rows = _inflated(stream, chunks)
    if chunks.depth >= 8 and not chunks.interlace and (native := kernels()):
        if out is None or chunks.depth == 16:
            out = np.empty((chunks.height, chunks.width, count * chunks.depth // 8), np.uint8)
        if not native.unfilter_png(rows, out):
            raise damaged("png", "a row names a filter that doesn't exist")
        return out if chunks.depth == 8 else out.view(">u2").astype(np.uint16)
    # ISA-L inflates several times faster than Pillow, which then gets the rows in uncompressed blocks.
    stream = zlib.compress(rows, 0)
    del rows  # they may take gigabytes
    if chunks.depth < 8:
        return _unfiltered(stream, chunks, "P", f"P;{chunks.depth}")
    if chunks.depth == 8:
        return _unfiltered(stream, chunks, _MODES_BY_BYTES[count])
    if count <= 2:
        return _unfiltered(stream, chunks, _MODES_BY_BYTES[2 * count]).view(">u2").astype(np.uint16)
    # Pillow keeps one byte of each sample: the other one if it is told the other byte order.
    mode = _MODES_BY_BYTES[count]
    high, low = (_unfiltered(stream, chunks, mode, f"{mode};16{order}") for order in "BL")
    return np.stack([high, low], axis=3).view(">u2")[..., 0].astype(np.uint16)


def _unfiltered(stream: bytes, chunks: _Chunks, mode: str, layout: str | None = None) -> Pixels:
    from PIL import Image

    size = chunks.width, chunks.height
    try:
        image = Image.frombytes(mode, size, stream, "zip", layout or mode, chunks.interlace)
    except (ValueError, OSError, OverflowError) as error:
        raise damaged("png", error) from None
    return np.frombuffer(image.tobytes(), np.uint8).reshape(chunks.height, chunks.width, -1)


def _inflated(stream: bytes, chunks: _Chunks) -> bytes:
    """All the filtered rows. Pillow would leave rows black, without a word, when the stream ends early."""
    bits, expected = _SAMPLES[chunks.color] * chunks.depth, 0
    for top, left, down, across in _INTERLACE_PASSES if chunks.interlace else ((0, 0, 1, 1),):
        if width := len(range(left, chunks.width, across)):
            expected += len(range(top, chunks.height, down)) * (1 + (width * bits + 7) // 8)
    try:
        rows: bytes = isal_zlib.decompressobj().decompress(stream, expected)
    except isal_zlib.error as error:
        raise damaged("png", error) from None
    if len(rows) < expected:
        raise damaged("png", "its last rows are missing")
    return rows


def encode(pixels: Pixels) -> bytes:
    """Every row takes the Up filter: a little larger than a choice for each row, and much faster to undo."""
    height, width, channels = pixels.shape
    deflate, stream = zlib.compressobj(strategy=zlib.Z_RLE), []
    above = np.zeros(width * channels * pixels.itemsize, np.uint8)
    for strip in strips(pixels):
        big_endian = np.ascontiguousarray(pixels[strip], pixels.dtype.newbyteorder(">"))
        rows = big_endian.reshape(-1).view(np.uint8).reshape(len(big_endian), -1)
        filtered = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
        filtered[:, 0] = _UP_FILTER
        filtered[0, 1:], above = rows[0] - above, rows[-1]
        np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
        stream.append(deflate.compress(filtered.data))
    color = {1: _GREY, 3: _RGB, 4: _RGBA}[channels]
    return b"".join(
        (
            SIGNATURE,
            _chunk(b"IHDR", _IHDR.pack(width, height, 8 * pixels.itemsize, color, 0, 0, 0)),
            _chunk(b"IDAT", b"".join([*stream, deflate.flush()])),
            _chunk(b"IEND", b""),
        )
    )


def _chunk(kind: bytes, content: bytes) -> bytes:
    checksum = zlib.crc32(content, zlib.crc32(kind))
    return _CHUNK_START.pack(len(content), kind) + content + checksum.to_bytes(4)
