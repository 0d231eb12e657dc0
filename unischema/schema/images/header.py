"""Image files, known by their content and never by their name."""

import re

from unischema.errors import DataError
from unischema.schema.images import jpeg, pillow, png, pnm, tiff
from unischema.schema.images.raster import Bytes, Header, Pixels, Raster

_SIGNATURES = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)|(?P<png>\x89PNG\r\n\x1a\n)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)"
    rb"|(?P<bmp>BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0)|(?P<tiff>II[*+]\0|MM\0[*+])"
    rb"|(?P<ppm>P[1-6]\s+[#\d])|(?P<avif>....ftypavi[fs])|(?P<heif>....ftyp(?:he[iv][cxms]|m[is]f1))",
    re.DOTALL,
)
_EXACT_READERS = {"tiff": tiff, "ppm": pnm}
"""For the files of a format whose numbers Pillow would alter."""
_LOOK_ALIKES = (
    (re.compile(rb"\Z"), "it is empty"),
    (re.compile(rb"(\xef\xbb\xbf)?\s*<"), "it holds HTML or XML, perhaps a server's error page"),
    (re.compile(rb"version https://git-lfs"), "it is a Git LFS pointer"),
    (re.compile(rb"\x80[\x02-\x05]"), "it is a pickle, which is never loaded"),
)


def format_of(data: Bytes) -> str | None:
    found = _SIGNATURES.match(data)
    return found.lastgroup if found else None


def probe(data: Bytes) -> Header:
    """What the file declares, without decoding any pixels."""
    name = format_of(data)
    if name == "jpeg":
        return jpeg.header(data)
    if name == "png":
        return png.header(data)
    if name is not None:
        exact = _EXACT_READERS.get(name)
        return (exact and exact.header(data)) or pillow.header(data, name)
    start = bytes(data[:64])
    found = next((text for pattern, text in _LOOK_ALIKES if pattern.match(start)), None)
    raise DataError(
        f"it isn't an image that can be read: {found or f'it starts with {start[:16]!r}'}. "
        "Replace it with a JPEG, PNG, GIF, WebP, BMP, TIFF, PNM, AVIF or HEIC file, or remove it."
    )


def are_flawless(files: list[bytes], name: str) -> bool:
    """Whether JPEG or PNG files all decode to their ends, and no decoder would complain of them."""
    return jpeg.are_flawless(files) if name == "jpeg" else all(map(png.is_flawless, files))


def decode_into(data: Bytes, out: Pixels) -> bool:
    """Decode a JPEG or PNG file straight into `out`. False if it needs a conversion, which `load` does."""
    name = format_of(data)
    return jpeg.decode_into(data, out) if name == "jpeg" else name == "png" and png.decode_into(data, out)


def load(data: Bytes, head: Header, reduction: int = 1) -> Raster:
    """The stored samples. A JPEG may come `reduction` times smaller, which is quicker."""
    if head.format == "jpeg":
        return jpeg.decode(data, head, reduction)
    if head.format == "png":
        return png.decode(data)
    exact = _EXACT_READERS.get(head.format)
    return (exact and exact.decode(data)) or pillow.decode(data, head.format)
