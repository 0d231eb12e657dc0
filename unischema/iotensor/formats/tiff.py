"""TIFF, through tifffile: a page is decoded when it is indexed, and of `t(n)` only the strips or tiles."""

import itertools
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import tifffile

from unischema.errors import MissingDependencyError
from unischema.iotensor.column import Array, Column, FileContents, as_slice, at_most, objects
from unischema.iotensor.source import ByteSource


def open_tiff(source: ByteSource) -> FileContents:
    with source.faults("TIFF"):
        file = source.stack.enter_context(tifffile.TiffFile(source.stream(), name="TIFF", size=source.size))
        pages = [_Page(source, number, page) for number, page in enumerate(file.pages)]
        # tifffile treats a missing page as the end of the file, so check that the last page links to no other.
        link = file.pages.next_page_offset
        if not pages or struct.unpack(file.tiff.offsetformat, source.read(link, link + file.tiff.offsetsize))[0]:
            raise ValueError(f"it is cut short or damaged after {len(pages)} pages")
    return FileContents(dict(enumerate(pages)), main=_Pages(source.name, pages))


class _Page(Column):
    """A page as [height, width] or [height, width, samples]."""

    def __init__(self, source: ByteSource, number: int, page: Any) -> None:
        planes, depth, height, width, samples = page.shaped
        if page.dtype is None or depth != 1:
            raise ValueError(f"page {number} is a volume, or has a sample type that NumPy lacks")
        channels = planes * samples
        super().__init__(f"{source.name}, page {number}", page.dtype, (width,) if channels == 1 else (width, channels))
        self.shape: tuple[Any, ...] = (height, *self.item_shape)
        self.metadata = {"description": page.description, "photometric": int(page.photometric)}
        self._source = source
        self._page = page

    def count_up_to(self, limit: int | None) -> int:
        return at_most(self.shape[0], limit)

    def read(self, start: int, stop: int) -> Array:
        return self.read_box([range(start, stop)])

    def read_box(self, box: Sequence[range]) -> Array:
        rows, columns = box[0], box[1] if len(box) > 1 else range(self._page.imagewidth)
        with self._source.faults("TIFF"):
            pixels = self._region(range(rows[0], rows[-1] + 1), range(columns[0], columns[-1] + 1))
        pixels = pixels.reshape(*pixels.shape[:2], *self.shape[2:])
        return pixels[(slice(None, None, rows.step), slice(None, None, columns.step), *map(as_slice, box[2:]))]

    def _region(self, rows: range, columns: range) -> Array:
        page = self._page
        planes, _, height, width, samples = page.shaped
        if page.is_final and page.planarconfig == 1:  # plain pixels, often in one huge strip
            stored = page.dtype.newbyteorder(page.parent.byteorder)
            row_bytes = width * samples * stored.itemsize
            data = self._bytes(page.dataoffsets[0] + rows.start * row_bytes, len(rows) * row_bytes)
            return np.frombuffer(data, stored).reshape(-1, width, samples)[:, as_slice(columns)].astype(self.dtype)
        high, wide = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width)
        down, across = math.ceil(height / high), math.ceil(width / wide)
        region = np.zeros((len(rows), len(columns), planes, samples), self.dtype)
        for plane, row, column in itertools.product(
            range(planes),
            range(rows[0] // high, rows[-1] // high + 1),
            range(columns[0] // wide, columns[-1] // wide + 1),
        ):
            segment = self._segment((plane * down + row) * across + column)
            if segment is not None:  # else the file is sparse
                top, left = row * high - rows.start, column * wide - columns.start
                piece = segment[0, max(-top, 0) : len(rows) - top, max(-left, 0) : len(columns) - left]
                top, left = max(top, 0), max(left, 0)
                region[top : top + piece.shape[0], left : left + piece.shape[1], plane] = piece
        return region.reshape(len(rows), len(columns), -1)

    def _segment(self, index: int) -> Any:
        page = self._page
        data = self._bytes(page.dataoffsets[index], page.databytecounts[index]) or None
        try:
            return page.decode(data, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]
        except Exception as error:
            if "imagecodecs" not in str(error):
                raise
            raise MissingDependencyError(
                f"{self.label}: {error}. Install the [io] extra: pip install '.[io]' in unischema's checkout."
            ) from None

    def _bytes(self, offset: int, size: int) -> bytes:
        if offset + size > self._source.size:
            raise ValueError(f"it is cut short: pixels should reach offset {offset + size:,}")
        return self._source.read(offset, offset + size)


class _Pages(Column):
    """All the pages. Among colour pages, a grey one gets a channel axis too."""

    def __init__(self, label: str, pages: list[_Page]) -> None:
        rank = max(len(page.shape) for page in pages)
        self._shapes = [(*page.shape, 1)[:rank] for page in pages]
        shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*self._shapes, strict=True))
        super().__init__(label, np.result_type(*{page.dtype for page in pages}), shape)
        self.block_rows = 1
        self._pages = pages

    def count_up_to(self, limit: int | None) -> int:
        return at_most(len(self._pages), limit)

    def read(self, start: int, stop: int) -> Array:
        pages = [
            page.read(0, len(page)).reshape(shape).astype(self.dtype, copy=False)
            for page, shape in zip(self._pages[start:stop], self._shapes[start:stop], strict=True)
        ]
        return objects(pages) if self.ragged else np.stack(pages)
