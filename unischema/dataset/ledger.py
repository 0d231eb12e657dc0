"""The ledger of sources: what a dataset has taken in, so that an append takes nothing twice."""

import gzip
import io
import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unischema.dataset.checksums import checksum
from unischema.dataset.folder import DatasetFolder
from unischema.dataset.manifest import Block


class FileRecord(NamedTuple):
    name: str
    size: int
    mtime: float | None
    etag: str | None
    checksums: list[str]
    """Of equal pieces of the content, in order. Empty where the ETag already tells."""


class SourceRecord(NamedTuple):
    id: str
    state: str
    """The checksum of whatever else decides its rows, such as its label row; or empty."""
    rows: int
    files: list[FileRecord]


def state_checksum(state: str) -> str:
    return state and checksum(state.encode(errors="backslashreplace"))


def encode_ledger(records: Iterable[SourceRecord]) -> bytes:
    content = io.BytesIO()
    with io.TextIOWrapper(gzip.GzipFile(fileobj=content, mode="wb", compresslevel=1, mtime=0), "ascii") as lines:
        for record in records:
            lines.write(json.dumps(record, separators=(",", ":")) + "\n")
    return content.getvalue()


def read_ledger(folder: DatasetFolder, blocks: Iterable[Block]) -> Iterator[SourceRecord]:
    """The records, oldest first. A later record of a source replaces an earlier one."""
    for block in blocks:
        for line in gzip.GzipFile(fileobj=io.BytesIO(folder.read_block(block))):
            source, state, rows, files = json.loads(line)
            yield SourceRecord(source, state, rows, [FileRecord(*file) for file in files])
