"""What a dataset's indexes say of its sound and video files, and reading parts of those files with their checksums."""

from typing import cast

import numpy as np
import xxhash
from numpy.typing import NDArray

from unischema.dataset.row_index import PAGE_ROWS
from unischema.dataset.table import Table, by_range
from unischema.errors import CorruptDatasetError
from unischema.schema import columns
from unischema.schema.codecs.media import BLOCK_BYTES, Facts, MediaCodec
from unischema.schema.media.files import Cell

_BLOCKS_KEPT = 16


def media_in(table: Table, name: str, rows: NDArray[np.int64]) -> list[tuple[Cell, Facts] | None]:
    """For each of some ascending rows, its media file and that file's `Facts`; None for a null.

    A file is fetched only as it is read. But if a row has no valid side index, its row group is read at once.
    """
    codec = cast(MediaCodec, table.schema.fields[name].stored_codec)
    found: dict[int, tuple[Cell, Facts] | None] = {}
    stored = table.side_indexes(name, rows, at_any_cost=True) if name in table.side_indexed and len(rows) else None
    for row, side_index in zip(rows.tolist(), columns.binary_cells(stored) if stored else (), strict=False):
        file = int(table.file_starts.searchsorted(row, "right")) - 1
        number, in_page = divmod(row - int(table.file_starts[file]), PAGE_ROWS)
        if (page := table.index_page(file, number)) and name in page.places:
            offset, checksum, size, *_ = page.places[name][in_page].tolist()
            if not offset:
                found[row] = None
            elif side_index and (index := codec.side_index_for(checksum, side_index)):
                facts = codec.facts(b"", index)
                found[row] = Cell(size, _Blocks(table, file, offset, size, facts["blocks"]).read), facts
    unindexed = np.array([row for row in rows.tolist() if row not in found], np.int64)
    for group, own in by_range(table.group_starts, unindexed):
        cells = columns.binary_cells(table.read(group, [name])[name])
        for row in own.tolist():
            cell = cells[row]
            found[row + int(table.group_starts[group])] = None if cell is None else (Cell.of(cell), codec.facts(cell))
    return [found[row] for row in rows.tolist()]


def total_seconds(table: Table, name: str) -> float:
    rows = (np.arange(start, stop) for start, stop in zip(table.file_starts, table.file_starts[1:], strict=False))
    return float(sum(each[1]["seconds"] for some in rows for each in media_in(table, name, some) if each))


class _Blocks:
    def __init__(self, table: Table, file: int, offset: int, size: int, checksums: list[int]) -> None:
        self._table, self._file, self._offset, self._size, self._checksums = table, file, offset, size, checksums
        self._kept: dict[int, bytes] = {}

    def read(self, start: int, end: int) -> bytes:
        blocks = range(start // BLOCK_BYTES, -(-end // BLOCK_BYTES))
        pieces = (self._block(n)[max(start - n * BLOCK_BYTES, 0) : end - n * BLOCK_BYTES] for n in blocks)
        return b"".join(pieces)

    def _block(self, number: int) -> bytes:
        if number not in self._kept:
            start, end = number * BLOCK_BYTES, min((number + 1) * BLOCK_BYTES, self._size)
            content = self._table.read_bytes(self._file, self._offset + start, self._offset + end)
            if xxhash.xxh3_64_intdigest(content) != self._checksums[number]:
                raise CorruptDatasetError(
                    "its bytes don't match their checksum. Restore it from a copy, or write the dataset again."
                )
            if len(self._kept) >= _BLOCKS_KEPT:
                del self._kept[next(iter(self._kept))]
            self._kept[number] = content
        return self._kept[number]
