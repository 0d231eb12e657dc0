"""The field that suits some values."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np

from unischema.errors import DataError
from unischema.propose.proposal import Field
from unischema.schema.casts.results import call_each
from unischema.schema.codecs.audio import AudioCodec
from unischema.schema.codecs.media import Facts
from unischema.schema.codecs.video import VideoCodec
from unischema.schema.images.header import probe
from unischema.schema.images.raster import Header
from unischema.schema.media.files import SOUND_EXTENSIONS, VIDEO_EXTENSIONS, extension_for
from unischema.sources.labelling.image_files import IMAGE_EXTENSIONS
from unischema.text import MAX_DEPTH, decode, parse_json
from unischema.text.lists import parse_list
from unischema.text.numbers import number_dtype

_NUMBER_FILES = ("cls", "cls2", "class", "label", "index", "inx", "id", "count")
_TEXT_FILES = ("txt", "text", "caption", "json", "xml", "yaml", "yml", "csv", "html", "md", "transcript")
HOLDS_SHAPES = re.compile(r'"(points|(b|bounding)?[bB]ox(es)?|polygons?|coordinates|segmentation|rectanglelabels)"\s*:')
_EXAMINED = {"audio": 200, "video": 8}
_VIDEO = {"dtype": "uint8", "shape": [None, None, None, 3], "codec": "video"}
_SCALARS = {
    bool: "bool",
    int: "int64",
    float: "float64",
    Decimal: "float64",
    str: "str",
    datetime: "timestamp",
    date: "date",
}


def cell_type(cell: str) -> str | None:
    """The narrowest dtype for a table's cell, or None for an empty one."""
    return (number_dtype(cell) or "str") if cell.strip() else None


def field_for(entry: str, values: Sequence[Any], are_cells: bool = False, decimal: str | None = None) -> Field | None:
    """A field for an entry's values, among which None is a missing one. Returns None if no dtype suits them all.

    With `are_cells`, text may stand for numbers or lists, as it does in a table.
    """
    present = [value for value in values if value is not None]
    if present and all(isinstance(value, bytes) for value in present):
        field: Field | None = _for_files(entry.rpartition(".")[2], present)
    elif are_cells and all(isinstance(value, str) for value in present):
        field = _for_lists(present) or _for_cells([cell.replace(decimal or ".", ".") for cell in present])
    else:
        field = _for_values(present)
    if field:
        field.declared |= nullable(values)
    return field


def image_field(contents: Sequence[Any]) -> Field:
    """A field for files that must be images."""
    field = field_for("jpg", contents)
    if field is None or "codec" not in field.declared:
        raise DataError("None of the images that were looked at can be read. Check the files, or download them again.")
    return field


def nullable(values: Sequence[Any]) -> dict[str, bool]:
    """The part of a declaration that missing values call for."""
    return {"nullable": True} if any(value is None for value in values) else {}


def _for_cells(cells: Sequence[str]) -> Field:
    kinds = set(map(cell_type, cells))
    dtype = next((kind for kind in ("str", "float64", "int64") if kind in kinds), "str")
    return Field({"dtype": dtype} | ({"nullable": True} if None in kinds and dtype != "str" else {}))


def _for_lists(cells: Sequence[str]) -> Field | None:
    """A field for cells such as `[3 0 7]` or `['a', 'b']`."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    if not filled or not all(cell.startswith("[") for cell in filled):
        return None
    try:
        lists = [parse_list(cell, MAX_DEPTH) for cell in filled]
        for each in lists:
            np.array(each)  # refuses lists of differing lengths
    except ValueError:
        return None
    field = _for_values(lists)
    if field and len(filled) < len(cells):
        field.declared["nullable"] = True
    return field


def _for_values(values: Sequence[Any]) -> Field | None:
    if values and all(isinstance(value, np.ndarray) for value in values):
        return _for_arrays(values)
    shape: list[None] = []
    while values and all(isinstance(value, list) for value in values):
        values = [element for value in values for element in value]
        shape.append(None)
    kinds = {_SCALARS.get(type(value)) for value in values}
    kinds = {"float64"} if kinds == {"int64", "float64"} else kinds or {"str"}
    if len(kinds) > 1 or None in kinds:
        return None
    return Field({"dtype": kinds.pop()} | ({"shape": shape} if shape else {}))


def _for_files(extension: str, contents: Sequence[bytes]) -> Field:
    headers = [header for content in contents if (header := header_of(content))]
    if headers and (extension in IMAGE_EXTENSIONS or 2 * len(headers) > len(contents)):
        field = _for_images(headers)
        field.unfit = len(contents) - len(headers)
        return field
    if media := media_field(extension, contents):
        return media
    try:
        if extension == "npy" or contents[0].startswith(b"\x93NUMPY"):
            return _for_arrays([np.load(io.BytesIO(content), allow_pickle=False) for content in contents])
        if extension in _NUMBER_FILES:
            return _for_cells([decode(content, None) for content in contents])
        if extension in _TEXT_FILES:
            texts = [decode(content, None) for content in contents]
            return Field({"dtype": "str"}, note=_json_note(texts[0]) if extension == "json" else "")
    except (ValueError, EOFError):
        pass
    return Field({"dtype": "bytes"})


def media_field(extension: str, contents: Sequence[bytes]) -> Field | None:
    """A field for files most of which are sound or video, or are named so. None for any others."""
    found = Counter(extension_for(content[:64]) for content in contents)
    kind = media_kind(extension) or media_kind(found.most_common(1)[0][0] or "")
    if kind is None or not any(found):
        return None
    # Examining a file decodes all of it, so only some are examined. The rest only have to begin as they should.
    examined = [content for content in contents if extension_for(content[:64])]
    examined = examined[:: len(examined) // _EXAMINED[kind] + 1]
    errors: list[DataError] = []
    for codec in (VideoCodec(), AudioCodec(16000))[kind == "audio" :]:  # an MP4 or WebM file may hold only sound
        results = call_each(codec.facts, examined)
        if facts := [each for each in results if not isinstance(each, DataError)]:
            field = _for_sounds(facts) if codec.kind == "audio" else Field(dict(_VIDEO))
            field.unfit = found[None] + len(examined) - len(facts)
            return field
        errors += results
    return Field({"dtype": "bytes"}, note=f"not {kind}, as no file that was tried can be decoded: {errors[0].reason}")


def media_kind(extension: str) -> str | None:
    return "audio" if extension in SOUND_EXTENSIONS else "video" if extension in VIDEO_EXTENSIONS else None


def _for_sounds(facts: Sequence[Facts]) -> Field:
    rates, channels = Counter(each["rate"] for each in facts), {each["channels"] for each in facts}
    shape = [None] if channels == {1} else [None, max(channels) if len(channels - {1}) == 1 else None]
    notes = [f"the files have the rates {sorted(rates)}; all are read at this one"] * (len(rates) > 1)
    notes += ["the shape [null] would mix the channels to mono"] * (len(shape) > 1)
    declared = {"dtype": "float32", "shape": shape, "codec": "audio", "sample_rate": rates.most_common(1)[0][0]}
    return Field(declared, note="; ".join(notes))


def header_of(content: Any) -> Header | None:
    try:
        return probe(content) if isinstance(content, bytes) else None
    except DataError:
        return None


def upright_size(header: Header) -> tuple[int, int]:
    return (header.width, header.height) if header.orientation >= 5 else (header.height, header.width)


def both_sizes(image: Header) -> tuple[tuple[int, int], tuple[int, int]]:
    """As it is stored, and as viewers show it."""
    return (image.height, image.width), upright_size(image)


def _for_images(headers: Sequence[Header]) -> Field:
    sizes = set(map(upright_size, headers))
    deep = any(np.dtype(header.dtype).itemsize > 1 for header in headers)
    jpegs = sum(header.format.lower() == "jpeg" for header in headers)
    codec = "jpeg" if 2 * jpegs > len(headers) and not deep else "png"
    if all(header.channels == 1 and not header.palette for header in headers):
        channels = []
    else:
        alpha = codec == "png" and all(
            header.channels in (2, 4) and header.format.lower() != "jpeg" for header in headers
        )
        channels = [4 if alpha else 3]
    fixed = len(sizes) == 1 and len(headers) > 1
    shape = [*(sizes.pop() if fixed else (None, None)), *channels]
    note = "" if fixed else "sizes vary; for one size, give it here and add `fit: crop` to its entry in source.fields"
    dtype = np.result_type(*(header.dtype for header in headers)).name
    # PNG holds no signed or floating-point samples, which a TIFF may have.
    return Field(
        {"dtype": dtype, "shape": shape, "codec": codec if dtype in ("uint8", "uint16") else "ndarray"}, note=note
    )


def _for_arrays(arrays: Sequence[Any]) -> Field:
    if len({array.ndim for array in arrays}) > 1 or any(array.dtype.kind not in "biuf" for array in arrays):
        return Field({"dtype": "bytes"}, note="arrays of several ranks, or not of numbers")
    axes = zip(*(array.shape for array in arrays), strict=True)
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in axes]
    dtype = np.result_type(*{array.dtype for array in arrays}).name
    return Field({"dtype": dtype} | ({"shape": shape, "codec": "ndarray"} if shape else {}))


def _json_note(text: str) -> str:
    try:
        value = parse_json(text)
    except DataError:
        return ""
    if HOLDS_SHAPES.search(text):
        return "the whole text; its boxes or shapes follow the image only if a `transform` or a path takes them out"
    key = next((key for key in value if key.isidentifier()), None) if isinstance(value, dict) else None
    return f'the whole text; in source.fields, `{key}: "json:{key}"` takes one value from it' if key else ""
