"""Cutting a file into ranges of whole records. Laid end to end, the ranges are the file."""

import bisect
import io
from itertools import pairwise
from typing import Any, BinaryIO, NamedTuple

from unischema.errors import UsageError
from unischema.storage.compression import detect
from unischema.tar.headers import BLOCK, Kind, Member, Scanner
from unischema.tar.links import follow
from unischema.tar.names import KeySplit, clean_name, split_name
from unischema.text.decoding import detect_encoding

FORMATS = ("lines", "tar", "idx")


class FileSegment(NamedTuple):
    start: int
    end: int
    metadata: dict[str, Any]


def split_stream(stream: BinaryIO, name: str, n: int, kind: str | None, key_split: KeySplit) -> list[FileSegment]:
    """At most `n` pieces. `kind` is one of `FORMATS`, or None to tell it from the content."""
    head = stream.read(BLOCK)
    if detect(head) or not stream.seekable():
        raise cannot_seek(name)
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    kind = kind or _find_format(name, head)
    if kind == "idx":
        return _split_idx(name, stream, size, n)
    wanted = [size * part // n for part in range(1, n)] if n < size else list(range(1, size))
    if kind == "tar":
        possible = [*_sample_ends(stream, name, key_split), size]
        cuts = [possible[bisect.bisect_left(possible, place)] for place in wanted]
    else:
        cuts = _line_ends(stream, wanted)
    return [FileSegment(start, end, {"split": kind}) for start, end in pairwise(sorted({0, *cuts, size}))]


def cannot_seek(name: str) -> UsageError:
    return UsageError(
        f"{name} is compressed, or on a store that can't seek, so it can't be cut into ranges. "
        "Read it whole, or store it uncompressed."
    )


def looks_like_tar(head: bytes) -> bool:
    """Whether the first 512 bytes of a file are a tar header, by its checksum, or an empty archive's."""
    checksum = sum(head[:148]) + 8 * ord(" ") + sum(head[156:512])
    return len(head) >= 512 and (head[148:156].strip(b"\0 ").lstrip(b"0") == b"%o" % checksum or not any(head[:512]))


def _find_format(name: str, head: bytes) -> str:
    if looks_like_tar(head):
        return "tar"
    if head[:2] == b"\0\0":
        return "idx"
    if b"\0" in head or not detect_encoding(head).startswith("utf-8"):
        raise UsageError(
            f"{name} can't be split: it is not a tar, an IDX file, or lines of text in UTF-8 or an "
            "8-bit encoding. Read it whole."
        )
    return "lines"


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
    """The offsets at which a tar can be cut without splitting a sample, or separating a link from its target."""
    members = list(Scanner(stream, name))
    by_name = {(member.archive, clean_name(member.name)): member for member in members}

    def samples_needed(member: Member) -> set[tuple[int, str]]:
        names = [clean_name(member.name)]

        def named(name: str) -> Member | None:
            found = by_name.get((member.archive, name))
            if found and found.kind is not Kind.FOLDER:
                names.append(name)
            return found

        follow(member, named)
        return {(member.archive, (split_name(name, key_split) or (name,))[0]) for name in names}

    needed = list(map(samples_needed, members))
    last_use = {sample: number for number, samples in enumerate(needed) for sample in samples}
    cuts, reach = [], 0
    for number, (member, following) in enumerate(pairwise(members)):
        reach = max(reach, *(last_use[sample] for sample in needed[number]))
        # Between concatenated archives lies an end marker, with which no range should start.
        if reach == number and member.archive == following.archive:
            cuts.append(member.offset + member.size + -member.size % BLOCK)
    return cuts


def _split_idx(name: str, stream: BinaryIO, size: int, n: int) -> list[FileSegment]:
    from unischema.idx import IdxReader  # here, so that opening a FileRef doesn't load NumPy

    reader = IdxReader(stream, name)
    header = reader.header
    if size != header.file_size:
        raise reader.wrong_length(f"has {size:,}")
    count = header.shape[0]
    n = max(1, min(n, count))
    return [
        FileSegment(
            header.size + first * header.item_bytes if first else 0,
            header.size + stop * header.item_bytes,
            {
                "split": "idx",
                "dtype": header.stored_dtype.str,
                "shape": (stop - first, *header.shape[1:]),
                "first": first,
            },
        )
        for first, stop in pairwise(count * part // n for part in range(n + 1))
    ]
