"""A part's row index: where each large cell lies, so that one row costs its own bytes and one request.

The file is a series of pages, the side indexes that codecs store, and then a directory of the pages. A page covers
`PAGE_ROWS` rows. It holds a `PLACE` for each cell of each large column, and then an Arrow stream with a copy of the
columns that are tiny beside those.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from unischema.dataset.checksums import checksum
from unischema.dataset.metadata.blocks import Block
from unischema.dataset.metadata.part_index import ColumnIndex
from unischema.dataset.metadata.parts import RowIndex, SideIndex
from unischema.dataset.parquet.pages import read_pages
from unischema.errors import CorruptDatasetError
from unischema.schema import Unischema, columns

PAGE_ROWS = 256
PLACE = np.dtype(
    [("offset", "<u8"), ("checksum", "<u8"), ("size", "<u4"), ("inflated", "<u4"), ("skip", "<u4"), ("length", "<u4")]
)
"""The `size` bytes at `offset` are the cell; or, with `inflated`, a zstd page that has it after `skip` bytes.

A null has the offset 0.
"""

_LARGE_CELL = 2 << 10
"""From this mean cell size on, a cell's `PLACE` entry takes under 2% of the cell's bytes."""
_LARGE_COMPRESSED_CELL = 16 << 10
"""Such cells need a Parquet page each, and smaller ones would compress poorly on their own."""
OWN_PAGE_BYTES = _LARGE_COMPRESSED_CELL // 2
_COPIED_SHARE = 0.0025
_COPIED_ROW_BYTES = 16
_LENGTH_PREFIX = 4


@dataclass(frozen=True, slots=True)
class IndexPage:
    places: Mapping[str, NDArray[Any]]
    copies: Mapping[str, pa.Array]

    @classmethod
    def from_bytes(cls, data: bytes, large: Sequence[str], rows: int) -> IndexPage:
        places = np.frombuffer(data, PLACE, rows * len(large))
        copies = {}
        if len(data) > places.nbytes:
            (batch,) = pa.ipc.open_stream(pa.py_buffer(data)[places.nbytes :])
            batch.validate(full=True)
            if len(batch) != rows:
                raise ValueError(f"a page has {len(batch)} rows, not {rows}")
            copies = dict(zip(batch.schema.names, batch.columns, strict=True))
        return cls(dict(zip(large, places.reshape(len(large), rows), strict=True)), copies)


def page_blocks(directory: bytes, file: str, rows: int) -> list[Block]:
    pages = [Block(file, *page[:3]) for page in json.loads(directory)["pages"]]
    if len(pages) != -(-rows // PAGE_ROWS):
        raise ValueError(f"its pages aren't those of {rows:,} rows")
    return pages


def checked_cell(stored: memoryview, place: Sequence[int]) -> memoryview:
    """The cell at a place, given the bytes that were fetched for it."""
    _, expected, _, inflated, skip, length = place
    try:
        if inflated:
            stored = memoryview(pa.decompress(stored, inflated, "zstd", asbytes=True))[skip : skip + length]
        if xxhash.xxh3_64_intdigest(stored) == expected:
            return stored
    except OSError:
        pass
    raise CorruptDatasetError(
        "its bytes don't match their checksum. Restore it from a copy, or write the dataset again."
    )


class RowIndexBuilder:
    """Sees a part's row groups as they are written. The first decides which columns are large."""

    def __init__(self, schema: Unischema, first: pa.Table) -> None:
        self._compressed = {name for name, f in schema.fields.items() if f.stored_codec.compression[0] != "none"}
        self.large = [name for name in first.column_names if self._is_large(name, first[name])]
        self._places: dict[str, list[NDArray[Any]]] = {name: [] for name in self.large}
        self._codecs = {name: schema.fields[name].stored_codec for name in self.large}
        self._side_indexes: dict[str, list[bytes]] = {n: [] for n, c in self._codecs.items() if c.has_side_index}
        self._copies: dict[str, list[pa.Array]] = {name: [] for name in first.column_names if name not in self.large}
        self._copied_bytes = dict.fromkeys(self._copies, 0)
        self._room = 0.0

    def _is_large(self, name: str, column: pa.ChunkedArray) -> bool:
        least = _LARGE_COMPRESSED_CELL if name in self._compressed else _LARGE_CELL
        if column.type not in (pa.binary(), pa.string()):
            return False
        return bool(_size(column) >= least * max(len(column) - column.null_count, 1))

    @property
    def needs_own_pages(self) -> bool:
        """Whether a large column is compressed, so that a cell can be had only with its whole Parquet page."""
        return not self._compressed.isdisjoint(self.large)

    def add(self, group: pa.Table) -> None:
        if not self.large:
            return
        for name in self.large:
            cells = [cell for chunk in group[name].chunks for cell in columns.binary_cells(chunk)]
            places = np.zeros(len(cells), PLACE)
            places["offset"] = [cell is not None for cell in cells]
            places["length"] = [len(cell or b"") for cell in cells]
            places["checksum"] = np.array([xxhash.xxh3_64_intdigest(cell or b"") for cell in cells], np.uint64)
            self._places[name].append(places)
            if name in self._side_indexes:
                index, checksums = self._codecs[name].stored_side_index, places["checksum"].tolist()
                self._side_indexes[name] += (index(c, n) if c else b"" for c, n in zip(cells, checksums, strict=True))
        large_bytes = sum(_size(group[name]) for name in self.large)
        self._room += max(_COPIED_SHARE * large_bytes, _COPIED_ROW_BYTES * len(group))
        for name, chunks in self._copies.items():
            chunks.append(pa.concat_arrays(group[name].chunks))  # a copy, as a slice would keep its whole batch
            self._copied_bytes[name] += _size(group[name])
        while sum(self._copied_bytes.values()) > self._room:
            widest = max(self._copied_bytes, key=self._copied_bytes.__getitem__)
            del self._copies[widest], self._copied_bytes[widest]

    def finish(self, part: BinaryIO, chunks: Mapping[str, ColumnIndex], name: str) -> tuple[RowIndex, bytes]:
        """The manifest's entry and the content of the file `name`, once `part` is complete."""
        places = [self._located(column, part, chunks[column]) for column in self.large]
        copies = pa.table({column: pa.concat_arrays(pieces) for column, pieces in self._copies.items()})
        content, pages = bytearray(), []
        for start in range(0, len(places[0]), PAGE_ROWS):
            page = b"".join(each[start : start + PAGE_ROWS].tobytes() for each in places)
            page += _arrow_stream(copies.slice(start, PAGE_ROWS)) if self._copies else b""
            pages.append([len(content), len(page), checksum(page)])
            content += page

        def append(data: bytes) -> Block:
            content.extend(data)
            return Block(name, len(content) - len(data), len(data), checksum(data))

        side_indexes = tuple(
            SideIndex(column, append(b"".join(cells)), append(np.cumsum([0, *map(len, cells)]).astype("<u4").tobytes()))
            for column, cells in self._side_indexes.items()
            if any(cells)
        )
        directory = append(json.dumps({"pages": pages}, separators=(",", ":")).encode())
        return RowIndex(directory, tuple(self.large), side_indexes), bytes(content)

    def _located(self, name: str, part: BinaryIO, chunks: ColumnIndex) -> NDArray[Any]:
        def read(start: int, end: int) -> bytes:
            part.seek(start)
            return part.read(end - start)

        all_places, row = np.concatenate(self._places[name]), 0
        for offset, size in zip(chunks.offsets, chunks.sizes, strict=True):
            for page in read_pages(read, offset, offset + size):
                assert page.values is not None, "large columns have no dictionary"
                places, row = all_places[row : row + page.values], row + page.values
                present, lengths = places["offset"] > 0, places["length"].astype(np.int64)
                # The values end the page, each after its length. So the levels before them needn't be parsed.
                ends = np.cumsum((lengths + _LENGTH_PREFIX) * present)
                starts = ends - lengths + (page.inflated_size - ends[-1:])
                if name in self._compressed:
                    places["offset"], places["size"] = page.start * present, (page.end - page.start) * present
                    places["inflated"], places["skip"] = page.inflated_size * present, starts * present
                else:
                    places["offset"], places["size"] = (page.start + starts) * present, lengths
        return all_places


def _size(column: pa.ChunkedArray) -> int:
    return sum(int(columns.cell_sizes(chunk).sum()) for chunk in column.chunks)


def _arrow_stream(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())
