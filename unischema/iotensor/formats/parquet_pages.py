"""Skipping pages of a Parquet column chunk, which pyarrow can only read from its start.

The pages are found from their headers. pyarrow then reads a view of the file in which the wanted page comes
straight after the dictionary, and does all the decoding.
"""

import bisect
from typing import Any, BinaryIO

from unischema.dataset.parquet.pages import read_pages
from unischema.iotensor.source import ByteSource
from unischema.storage.raw import RangedReader


class Pages:
    """The data pages of a chunk with one value a row, found as far as they have been needed."""

    def __init__(self, source: ByteSource, chunk: Any) -> None:
        self._source = source
        start = min(offset for offset in (chunk.dictionary_page_offset, chunk.data_page_offset) if offset)
        self._end = start + chunk.total_compressed_size
        self._offsets = [start]
        self._first_rows = [0]

    def holding(self, start: int, stop: int) -> tuple[range, BinaryIO]:
        """The row range of the pages that cover `start:stop`, and a view of the file whose chunk starts with them."""
        while self._first_rows[-1] < stop:
            self._find_next()
        first = bisect.bisect_right(self._first_rows, start) - 1
        last = bisect.bisect_left(self._first_rows, stop)
        seam, gap = self._offsets[0], self._offsets[first] - self._offsets[0]

        def read_range(low: int, high: int) -> bytes:
            data = self._source.read(low, min(high, seam)) + self._source.read(max(low, seam) + gap, high + gap)
            return data.ljust(high - low, b"\0")

        view = self._source.stream(RangedReader(self._source.name, self._source.size, read_range))
        return range(self._first_rows[first], self._first_rows[last]), view

    def _find_next(self) -> None:
        page = next(read_pages(self._source.read, self._offsets[-1], self._end), None)
        if page is None:
            raise ValueError("a column's pages hold fewer rows than the footer says")
        if page.values is None:
            self._offsets[-1] = page.end
        else:
            self._offsets.append(page.end)
            self._first_rows.append(self._first_rows[-1] + page.values)
