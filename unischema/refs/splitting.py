"""Cutting a file into ranges of whole records. Laid end to end, the ranges are the file."""

import bisect
import io
from itertools import pairwise
from typing import Any, BinaryIO

from unischema.errors import UsageError
from unischema.idx import IdxReader
from unischema.options import check_choice, check_count
from unischema.refs.fileref import FileRef
from unischema.refs.members import link_target, locate, looks_like_tar
from unischema.storage import Storage
from unischema.storage.compression import detect
from unischema.tar.headers import BLOCK, Scanner
from unischema.tar.names import KeySplit, clean_name, split_name
from unischema.text.decoding import detect_encoding

FORMATS = ("lines", "tar", "idx")


def split(ref: FileRef, n: int, storage: Storage, kind: str | None, key_split: KeySplit) -> list[FileRef]:
    check_count(n, "n")
    check_choice(key_split, ("first", "last"), "key_split")
    if kind is not None:
        check_choice(kind, FORMATS, "format")
    if ref.metadata.get("split") in ("tar", "idx"):
        raise UsageError(f"{ref.name}: this range is already a split. Split the whole file into more ranges.")
    ref = locate(ref, storage)
    with ref.open(storage) as stream:
        head = stream.read(BLOCK)
        if detect(head) or not stream.seekable() or (ref.member is not None and ref.end is None):
            raise UsageError(
                f"{ref.name} is compressed, or on a store that can't seek, so it can't be cut into ranges. "
                "Read it whole, or store it uncompressed."
            )
        size = stream.seek(0, io.SEEK_END)
        stream.seek(0)
        kind = kind or _find_format(ref, head)
        if kind == "idx":
            return _split_idx(ref, stream, size, n)
        wanted = [size * part // n for part in range(1, n)] if n < size else list(range(1, size))
        if kind == "tar":
            possible = [*_sample_ends(stream, ref.name, key_split), size]
            cuts = [possible[bisect.bisect_left(possible, place)] for place in wanted]
        else:
            cuts = _line_ends(stream, wanted)
    bounds = sorted({0, *cuts, size})
    return [_part(ref, start, end, split=kind) for start, end in pairwise(bounds)]


def _find_format(ref: FileRef, head: bytes) -> str:
    if looks_like_tar(head):
        return "tar"
    if head[:2] == b"\0\0":
        return "idx"
    if b"\0" in head or detect_encoding(head) != "utf-8":
        raise UsageError(
            f"{ref.name} can't be split: it is not a tar, an IDX file, or lines of text in UTF-8 or an "
            "8-bit encoding. Read it whole."
        )
    return "lines"


def _part(ref: FileRef, start: int, end: int, **metadata: Any) -> FileRef:
    return ref.replace(start=ref.start + start, end=ref.start + end).with_metadata(**metadata)


def _line_ends(stream: BinaryIO, wanted: list[int]) -> list[int]:
    cuts = [0]
    for place in wanted:
        if place > cuts[-1]:
            stream.seek(place - 1)
            while (piece := stream.readline(1 << 16)) and not piece.endswith(b"\n"):
                pass
            cuts.append(stream.tell())
    return cuts


def _sample_ends(stream: BinaryIO, name: str, key_split: KeySplit) -> list[int]:
    """The ends of members after which a cut parts no sample, and no link from its target."""
    ends: list[int] = []
    archives: list[int] = []
    groups: list[list[object]] = []
    last: dict[object, int] = {}
    for number, member in enumerate(Scanner(stream, name)):
        ends.append(member.offset + member.size + -member.size % BLOCK)
        archives.append(member.archive)
        names = filter(None, (clean_name(member.name), link_target(member)))
        groups.append([(member.archive, (split_name(known, key_split) or (known,))[0]) for known in names])
        last.update(dict.fromkeys(groups[-1], number))
    cuts, reach = [], 0
    for number in range(len(ends) - 1):
        reach = max([reach, number, *(last[group] for group in groups[number])])
        # Between concatenated archives lies an end marker, with which no range should start.
        if reach == number and archives[number] == archives[number + 1]:
            cuts.append(ends[number])
    return cuts


def _split_idx(ref: FileRef, stream: BinaryIO, size: int, n: int) -> list[FileRef]:
    reader = IdxReader(stream, ref.name)
    header = reader.header
    if size != header.file_size:
        raise reader.wrong_length(f"has {size:,}")
    count = header.shape[0]
    n = max(1, min(n, count))
    return [
        _part(
            ref,
            header.size + first * header.item_bytes if first else 0,
            header.size + stop * header.item_bytes,
            split="idx",
            dtype=header.stored_dtype.str,
            shape=(stop - first, *header.shape[1:]),
            first=first,
        )
        for first, stop in pairwise(count * part // n for part in range(n + 1))
    ]
