"""The base of codecs that store a side index for each cell, such as the positions of a recording's keyframes."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import xxhash

from unischema.schema import columns
from unischema.schema.codecs.base import Codec, FieldLike
from unischema.schema.ragged import Batch

_DIGEST_BYTES = 8


class IndexedCodec(Codec):
    """A codec whose cells come with a side index, which the dataset keeps outside the Parquet files.

    A side index may only save time. A cell has none if its column is small, or if the stored index is damaged.
    """

    compression = ("none", None)
    has_side_index = True

    @abstractmethod
    def side_index(self, cell: memoryview) -> bytes:
        """Build the side index of a cell. It may be empty."""

    @abstractmethod
    def decode(self, field: FieldLike, cell: Any, side_index: bytes = b"") -> Any:
        """The value of a cell that isn't null. `side_index` is empty, or exactly what was built for this cell."""

    def stored_side_index(self, cell: memoryview, checksum: int) -> bytes:
        index = self.side_index(cell)
        return index and xxhash.xxh3_64_digest(index, checksum) + index

    def checked_side_index(self, cell: memoryview, stored: memoryview) -> bytes:
        """The side index in the stored bytes, or nothing if those are damaged or belong to another cell."""
        return self.side_index_for(xxhash.xxh3_64_intdigest(cell), stored)

    def side_index_for(self, checksum: int, stored: memoryview) -> bytes:
        """The same for a cell that isn't at hand, given its XXH3."""
        digest, index = stored[:_DIGEST_BYTES], bytes(stored[_DIGEST_BYTES:])
        return index if index and digest == xxhash.xxh3_64_digest(index, checksum) else b""

    def decode_batch(self, field: FieldLike, column: pa.Array, side_indexes: Sequence[memoryview] | None) -> Batch:
        if side_indexes is None:
            return self.decode_column(field, column)
        batch = self.empty_batch(field, column)
        for row, (cell, stored) in enumerate(zip(columns.binary_cells(column), side_indexes, strict=True)):
            if cell is not None:
                batch[row] = self.decode(field, cell, self.checked_side_index(cell, stored))
        return batch
