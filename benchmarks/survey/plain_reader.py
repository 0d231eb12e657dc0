"""The peer for reading: pyarrow and NumPy by hand, on one thread.

It takes the row groups in a random order and shuffles the rows of each, so it mixes far less than our reader does.
"""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import simplejpeg
from PIL import Image

BATCH_SIZE = 256


def batches(files: Sequence[Any], where: pc.Expression | None = None, size: int | None = None) -> Iterator[dict]:
    """With `size`, images are scaled to it, and boxes with them."""
    random = np.random.default_rng(0)
    groups = [(file, group) for file in map(pq.ParquetFile, files) for group in range(file.num_row_groups)]
    for number in random.permutation(len(groups)):
        file, group = groups[number]
        table = file.read_row_group(group, use_threads=False)
        table = table if where is None else table.filter(where)
        table = table.take(random.permutation(len(table)))
        columns = {name: _as_numpy(table[name].combine_chunks()) for name in table.column_names}
        for start in range(0, len(table), BATCH_SIZE):
            yield {name: _batch(name, column[start : start + BATCH_SIZE], size) for name, column in columns.items()}


def _as_numpy(column: pa.Array) -> Any:
    if pa.types.is_list(column.type):
        lengths = np.diff(column.offsets.to_numpy())
        return column.flatten().to_numpy().reshape(len(column), -1) if len(set(lengths[:9])) == 1 else column
    if pa.types.is_temporal(column.type):
        return column.cast(pa.timestamp("ns")).cast(pa.int64()).to_numpy()
    if column.null_count and not pa.types.is_floating(column.type):
        column = column.fill_null("" if pa.types.is_string(column.type) else 0)
    return column.to_numpy(zero_copy_only=False)


def _batch(name: str, cells: Any, size: int | None) -> np.ndarray:
    if isinstance(cells, pa.Array):
        lengths = np.diff(cells.offsets.to_numpy())
        padded = np.zeros((len(cells), lengths.max()), cells.type.value_type.to_pandas_dtype())
        padded[np.arange(padded.shape[1]) < lengths[:, None]] = cells.flatten().to_numpy()
        return padded
    if not isinstance(cells[0], bytes):
        return cells
    if cells[0].startswith(b"\x93NUMPY"):
        arrays = np.stack([np.load(io.BytesIO(cell)) for cell in cells])
        return arrays * (size / 32) if size and name.startswith("boxes") else arrays
    if cells[0].startswith(b"\xff\xd8") and not size:
        return np.stack([simplejpeg.decode_jpeg(cell) for cell in cells])
    pictures = (Image.open(io.BytesIO(cell)) for cell in cells)
    method = Image.Resampling.NEAREST if name.startswith("mask") else Image.Resampling.BILINEAR
    return np.stack([np.asarray(each.resize((size, size), method) if size else each) for each in pictures])
