"""JPEG, through our kernels and, for what they decline, libjpeg-turbo. Both work without the GIL."""

import re
import struct
from collections.abc import Sequence

import numpy as np
import simplejpeg
import xxhash

from unischema.errors import DataError
from unischema.native.loading import kernels
from unischema.schema.images import exif, pillow
from unischema.schema.images.geometry import Placements, Size
from unischema.schema.images.raster import Bytes, Header, Pixels, Raster, damaged

_MAX_SIDE = 65500
# A smaller image is decoded at full size: the decoder picks its scale from a requested size, which would be ambiguous.
_LEAST_TO_REDUCE = 64
_COLOR_SPACES = {1: "GRAY", 3: "RGB", 4: "RGBA"}
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BARE_MARKERS = frozenset({0x00, 0x01, *range(0xD0, 0xD9)})
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_ARITHMETIC_FRAMES = _FRAME_MARKERS - set(range(0xC0, 0xC9))
_RESTARTS = range(0xD0, 0xD8)
_APP0, _APP1, _START_OF_SCAN, _END_OF_IMAGE = 0xE0, 0xE1, 0xDA, 0xD9
_BAIT = bytes(range(0x55, 0x95))
_XMP = b"http://ns.adobe.com/xap/1.0/\0"
_WHOLE_SPECTRUM = b"\x00\x3f\x00"
_NEXT_MARKER = re.compile(rb"\xff[^\x00\xff]")
_FRAME = struct.Struct(">BHHB")
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
_HARMLESS_LEFT_OVER = 8
_NOTED_BYTES = 4 << 20
_NOTE_OVERHEAD = 128


def _segments(data: Bytes) -> list[tuple[int, int, int]]:
    """Each segment's marker, start and end, up to the first scan's header. Stray bytes are skipped."""
    segments, position = [], 2
    while position + 4 <= len(data):
        marker = data[position + 1]
        if data[position] != 0xFF or marker == 0xFF or marker in _BARE_MARKERS:
            found = _NEXT_MARKER.search(data, position + 1)
            position = found.start() if found else len(data)
            continue
        end = position + 2 + (data[position + 2] << 8 | data[position + 3])
        segments.append((marker, position, end))
        if marker == _START_OF_SCAN and end < len(data):
            return segments
        position = end
    raise damaged("jpeg", "it ends before its pixels begin")


def header(data: Bytes) -> Header:
    if (native := kernels()) and (found := native.jpeg_header(data)):
        height, width, channels, exif_block, xmp = found
        orientation = exif.orientation(exif_block, xmp) if exif_block or xmp else 1
        return Header("jpeg", height, width, channels, "uint8", False, orientation, True)
    frame, exif_block, xmp = None, b"", b""
    for marker, start, end in _segments(data):
        if marker in _FRAME_MARKERS and end - start >= 4 + _FRAME.size:
            frame = frame or _FRAME.unpack_from(data, start + 4)
        elif marker == _APP1 and (body := bytes(data[start + 4 : end])).startswith(b"Exif"):
            exif_block = exif_block or body
        elif marker == _APP1 and body.startswith(_XMP):
            xmp = body
    if frame is None or 0 in frame:
        raise damaged("jpeg", "it declares no size")
    bits, height, width, components = frame
    if bits != 8:
        raise DataError(f"it is a {bits}-bit JPEG, and only 8-bit ones can be read. Convert it to PNG.")
    channels = 1 if components == 1 else 3
    return Header(
        "jpeg", height, width, channels, "uint8", False, exif.orientation(exif_block, xmp), components == channels
    )


class _NotedPoints:
    """The seek points that recent checks found, by the file's checksum, so that the writer reads no file twice."""

    def __init__(self) -> None:
        self._newer: dict[int, bytes] = {}
        self._older: dict[int, bytes] = {}
        self._newer_bytes = 0

    def add(self, checksum: int, points: bytes) -> None:
        # A race between threads at worst forgets some, which are then worked out again.
        if self._newer_bytes > _NOTED_BYTES:
            self._older, self._newer, self._newer_bytes = self._newer, {}, 0
        self._newer[checksum] = points
        self._newer_bytes += len(points) + _NOTE_OVERHEAD

    def get(self, checksum: int) -> bytes | None:
        return self._newer.get(checksum, self._older.get(checksum))


_noted = _NotedPoints()


def are_flawless(files: list[bytes]) -> bool:
    native = kernels()
    for data, points in zip(files, native.check_jpegs(files) if native else [None] * len(files), strict=True):
        if points:
            _noted.add(xxhash.xxh3_64_intdigest(data), points)
        elif points is None and _complaint(data) is not None:
            return False
    return True


def remember_seek_points(data: Bytes, points: Bytes) -> None:
    """For a file that is being copied, so that `seek_points` needn't read it through again."""
    _noted.add(xxhash.xxh3_64_intdigest(data), bytes(points))


def seek_points(data: Bytes, checksum: int) -> bytes:
    """What lets the kernels jump to a crop; empty for a file that they don't take. `checksum` is its XXH3."""
    native = kernels()
    if native is None:
        return b""
    noted = _noted.get(checksum)
    return (native.check_jpegs([data])[0] or b"") if noted is None else noted


def _complaint(data: Bytes) -> str | None:
    """The decoder's first warning. Grey at an eighth of the size is quick, yet reads every coefficient."""
    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)
    except (ValueError, KeyError) as error:
        return str(error).rpartition("(): ")[2]
    return None


def decode_many_into(cells: Sequence[memoryview | None], out: Pixels) -> bytes:
    """Decode a batch in one native call. Gives, for each cell, 1 if it is now in its row of the C-ordered batch."""
    native = kernels()
    if native is None or out.dtype != np.uint8:
        return bytes(len(cells))
    return native.decode_jpegs([cell or b"" for cell in cells], out)


def sizes(cells: list[memoryview]) -> list[Size | None]:
    """The size of each cell that is a JPEG of a kind that the kernels take, in one native call."""
    native = kernels()
    return native.jpeg_sizes(cells) if native else [None] * len(cells)


def place_many_into(
    cells: list[memoryview], seek_points: Sequence[Bytes] | None, placements: Placements, out: Pixels
) -> bytes:
    """As `decode_many_into`, but each file is cropped, scaled and mirrored. Margins are left as they are."""
    native = kernels()
    if native is None or out.dtype != np.uint8:
        return bytes(len(cells))
    points = [b""] * len(cells) if seek_points is None else seek_points
    return native.decode_jpegs(cells, out, placements.table, points)


def decode_into(data: Bytes, out: Pixels) -> bool:
    """Fill a C-ordered array. False unless the file is flawless, and of that size and dtype."""
    if out.dtype != np.uint8:
        return False
    try:
        pixels = simplejpeg.decode_jpeg(data, _COLOR_SPACES[out.shape[2]], buffer=out)
    except (ValueError, KeyError):
        return False
    return bool(pixels.shape == out.shape)


def decode(data: Bytes, head: Header, reduction: int) -> Raster:
    reduction = reduction if min(head.height, head.width) >= _LEAST_TO_REDUCE else 1
    if head.plain and (found := _whole(data, head) if reduction == 1 else _reduced(data, head, reduction)):
        return found
    # Pillow decodes past any warning, so what the warnings mean is settled first.
    complaint = _complaint(_without_quirks(data))
    unchecked = complaint is not None and "subsampling" in complaint.lower()  # a rare one, which simplejpeg refuses
    if complaint is not None and not unchecked and not _is_harmless(complaint, data):
        raise damaged("jpeg", complaint)
    raster = pillow.decode(data, "jpeg")
    if unchecked and not np.array_equal(raster.samples, pillow.decode(_with_bait(data), "jpeg").samples):
        raise damaged("jpeg", "premature end of data segment")
    return raster


def _with_bait(data: Bytes) -> bytes:
    """The file with filler after each entropy-coded segment. A decoder reads the filler only if data is missing."""
    file, segments = bytes(data), _segments(data)
    if any(marker in _ARITHMETIC_FRAMES for marker, _, _ in segments):  # arithmetic decoders may read past the end
        return file
    pieces, position, in_scan = [file[: segments[-1][2]]], segments[-1][2], True
    while found := _NEXT_MARKER.search(file, position):
        marker = found[0][1]
        is_restart = marker in _RESTARTS
        pieces.append(file[position : found.start()].rstrip(b"\xff"))
        if in_scan:
            # Whole segments may be missing too, so also add filler after every restart marker that could follow.
            pieces += [_BAIT] if is_restart else [_BAIT, *(bytes([0xFF, each]) + _BAIT for each in _RESTARTS)]
        if marker == _END_OF_IMAGE:
            return b"".join([*pieces, found[0]])
        position = found.end() + (0 if is_restart else int.from_bytes(file[found.end() : found.end() + 2]))
        pieces.append(file[found.start() : position])
        in_scan = is_restart or marker == _START_OF_SCAN
    raise damaged("jpeg", "premature end of file")


def _whole(data: Bytes, head: Header) -> Raster | None:
    pixels = np.empty((head.height, head.width, head.channels), np.uint8)
    done = any(decode_many_into([memoryview(data)], pixels[None])) or decode_into(data, pixels)
    return Raster(pixels) if done else None


def _reduced(data: Bytes, head: Header, reduction: int) -> Raster | None:
    height, width = -(-head.height // reduction), -(-head.width // reduction)
    try:
        pixels = simplejpeg.decode_jpeg(data, _COLOR_SPACES[head.channels], min_height=height, min_width=width)
    except (ValueError, KeyError):
        return None
    return Raster(pixels, reduction=reduction)


def _without_quirks(data: Bytes) -> bytes:
    """The file without harmless header faults. The decoder reports only its first warning, which could hide damage."""
    segments = _segments(data)
    kept = b"".join(data[start:end] for marker, start, end in segments if marker < _APP0)
    if any(marker in _SEQUENTIAL_FRAMES for marker, _, _ in segments):
        kept = kept[: -len(_WHOLE_SPECTRUM)] + _WHOLE_SPECTRUM
    return b"".join((data[:2], kept, data[segments[-1][2] :]))


def _is_harmless(complaint: str, data: Bytes) -> bool:
    left_over = _LEFT_OVER.search(complaint)
    if not left_over:
        return False
    # Unread bytes at the end are either padding, or a sign that damage made the decoder lose its place.
    count = int(left_over[1])
    return count <= _HARMLESS_LEFT_OVER or bytes(count) + b"\xff\xd9" in bytes(data)


def encode(pixels: Pixels, quality: int) -> bytes:
    height, width, channels = pixels.shape
    if max(height, width) > _MAX_SIDE:
        raise DataError(f"JPEG holds at most {_MAX_SIDE:,} pixels a side, not {height}x{width}. Use PNG.")
    space, subsampling = ("RGB", "420") if channels == 3 else ("GRAY", "Gray")
    # A fresh array, as NumPy leaves any stride on an axis of length 1 and simplejpeg refuses those.
    packed = np.ascontiguousarray(pixels).reshape(-1).reshape(pixels.shape)
    return bytes(simplejpeg.encode_jpeg(packed, quality, space, subsampling, fastdct=False))
