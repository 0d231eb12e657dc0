"""Blocks: the checksummed ranges of index files, in which versions share their metadata."""

import dataclasses
import gzip
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

LARGEST_FILE = 1 << 44
_LARGEST_BLOCK = 1 << 31


def is_within(number: object, most: int) -> bool:
    """Whether a stored number is an integer from 0 to `most`. A file with a valid checksum can still be wrong."""
    return type(number) is int and 0 <= number <= most


@dataclass(frozen=True, slots=True)
class Block:
    """A checksummed range of an index file."""

    file: str
    offset: int
    size: int
    checksum: str

    def __post_init__(self) -> None:
        if "/" in self.file or not (is_within(self.offset, LARGEST_FILE) and is_within(self.size, _LARGEST_BLOCK)):
            raise ValueError(f"the block in {self.file!r} is impossible")


ReadBlocks = Callable[[Sequence[Block]], list[bytes]]

Log = tuple[Block, ...]
"""Gzipped JSON Lines that only grow. Two blocks of a log are merged by joining their bytes."""


def from_known_keys(kind: type[T], stored: Mapping[str, Any]) -> T:
    """A dataclass from its stored form. Keys that a later release added are ignored."""
    names = (each.name for each in dataclasses.fields(kind))  # type: ignore[arg-type]
    return kind(**{name: stored[name] for name in names if name in stored})


def log_from_json(stored: Iterable[Mapping[str, Any]]) -> Log:
    return tuple(from_known_keys(Block, each) for each in stored)


def log_to_json(log: Log) -> list[dict[str, Any]]:
    return [dataclasses.asdict(block) for block in log]


def encode_lines(values: Iterable[Any]) -> bytes:
    content = io.BytesIO()
    with io.TextIOWrapper(gzip.GzipFile(fileobj=content, mode="wb", compresslevel=1, mtime=0), "ascii") as lines:
        for value in values:
            lines.write(json.dumps(value, separators=(",", ":")) + "\n")
    return content.getvalue()


def read_lines(read: ReadBlocks, log: Iterable[Block]) -> Iterator[Any]:
    for block in log:
        yield from map(json.loads, gzip.GzipFile(fileobj=io.BytesIO(read([block])[0])))
