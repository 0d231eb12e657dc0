"""A column of images or masks, put onto the canvases of a batch."""

import abc
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.errors import DataError
from unischema.read.decode import batches
from unischema.read.decode.cells import Cells, LooseCells, Rows, as_array, as_loose
from unischema.schema import UnischemaField, columns
from unischema.schema.codecs.image import CompressedImageCodec
from unischema.schema.images import colors, header, jpeg, resample
from unischema.schema.images.geometry import Placements, Size
from unischema.schema.images.raster import Pixels
from unischema.schema.values import fits_shape


def opened(field: UnischemaField, rows: Rows) -> "Pictures":
    if isinstance(field.codec, CompressedImageCodec):
        return _Files(field, field.codec, as_loose(rows.encoded[field.name]), rows.side_indexes(field.name))
    return _Arrays(field, rows.encoded[field.name])


class Pictures(abc.ABC):
    sizes: list[Size | None]
    """Each row's stored size, and None for a null."""

    def __init__(self, field: UnischemaField, nulls: NDArray[np.bool_]) -> None:
        if not field.nullable and nulls.any():
            raise DataError("it holds nulls, but isn't nullable. Declare it nullable.")
        self._field, self._nulls = field, nulls

    def placed(self, output: UnischemaField, places: Placements, smooth: bool) -> NDArray[Any]:
        batch = batches.empty_batch(output, len(places))
        if output.is_fixed_shape:
            canvases = batch if batch.ndim == 4 else batch[..., None]
            if places.has_margins:
                canvases[...] = 0
            self._fill(canvases, places, smooth)
        else:  # the channels vary
            for row, place in enumerate(places):
                if place is not None:
                    pixels, reduction = self._pixels(row, place.reduction() if smooth else 1)
                    canvas = resample.placed(pixels, place, smooth=smooth, reduction=reduction)
                    batch[row] = colors.in_shape(canvas, output.shape).copy()
        return columns.masked(batch, self._nulls) if output.nullable else batch

    def _fill_at_once(self, canvases: Pixels, places: Placements) -> bytes:
        """Fill the canvases in one batched call, where a subclass can. Returns a byte per row: 1 if it was filled."""
        return bytes(len(places))

    def _fill(self, canvases: Pixels, places: Placements, smooth: bool) -> None:
        """Scale each row's image onto its canvas. The canvases' margins are left as they are."""
        done = self._fill_at_once(canvases, places) if smooth else bytes(len(places))
        for row, place in enumerate(() if all(done) else places):
            if place is not None and not done[row]:
                pixels, reduction = self._pixels(row, place.reduction() if smooth else 1)
                resample.place_into(canvases[row], pixels, place, smooth=smooth, reduction=reduction)

    @abc.abstractmethod
    def _pixels(self, row: int, reduction: int) -> tuple[Pixels, int]:
        """A row's pixels, and how many times smaller than its stored size they are: `reduction` at most."""


class _Files(Pictures):
    """Image files, whose sizes are known before their pixels."""

    def __init__(
        self,
        field: UnischemaField,
        codec: CompressedImageCodec,
        cells: LooseCells,
        seek_points: list[memoryview] | None,
    ) -> None:
        super().__init__(field, cells.nulls)
        self._codec, self._cells, self._seek_points = codec, cells, seek_points
        self.sizes = jpeg.sizes(cells.views)
        unfit = {size for size in set(self.sizes) if size is None or not fits_shape(size, field.shape[:2])}
        for row, null in enumerate(cells.nulls.tolist() if unfit or field.nullable else ()):
            if null:
                self.sizes[row] = None
            elif self.sizes[row] in unfit:
                head = codec.header(field, cells.views[row])
                self.sizes[row] = head.height, head.width

    def _fill_at_once(self, canvases: Pixels, places: Placements) -> bytes:
        return jpeg.place_many_into(self._cells.views, self._seek_points, places, canvases)

    def _pixels(self, row: int, reduction: int) -> tuple[Pixels, int]:
        cell = self._cells.views[row]
        raster = header.load(cell, self._codec.header(self._field, cell), reduction)
        return self._codec.pixels(self._field, raster), raster.reduction


class _Arrays(Pictures):
    def __init__(self, field: UnischemaField, cells: Cells) -> None:
        column = as_array(cells)
        super().__init__(field, columns.null_mask(column))
        self._arrays = field.stored_codec.decode_column(field, column)
        self.sizes = [None if null else array.shape[:2] for array, null in zip(self._arrays, self._nulls, strict=True)]

    def _pixels(self, row: int, reduction: int) -> tuple[Pixels, int]:
        return np.atleast_3d(self._arrays[row]), 1
