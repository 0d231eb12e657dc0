"""From a source's items to checked Arrow batches, with every sample accounted for."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.metadata.provenance import UNKNOWN_SOURCE
from unischema.dataset.purges import ContentFinder
from unischema.errors import DataError
from unischema.mapping.mapper import MappedRows, Mapper
from unischema.mapping.samples import Sample, SampleBatch
from unischema.schema import Unischema, columns
from unischema.sources.ignored import Ignored
from unischema.sources.inputs import Item
from unischema.write.task.receipts import Receipt


@dataclass(frozen=True)
class EncodedRows:
    batch: pa.RecordBatch
    sources: list[str]
    """One for each row, or one for all."""
    positions: NDArray[np.int64]
    source_numbers: NDArray[np.int64]


class Encoder:
    """Counts into a receipt as it goes."""

    def __init__(
        self,
        mapper: Mapper,
        schema: Unischema,
        max_row_bytes: int,
        receipt: Receipt,
        numbers: Mapping[str, int],
        purged: ContentFinder | None = None,
    ) -> None:
        """`numbers` are the source numbers of the inputs, by id, for rows that bring none along."""
        self._input_numbers = numbers
        self._mapper = mapper
        self._purged = purged
        self._arrow_schema = schema.as_arrow_schema()
        self._max_row_bytes = max_row_bytes
        self._receipt = receipt
        self.rows_by_source: Counter[str] = Counter()
        self.purged_by_source: Counter[str] = Counter()

    def encode(self, items: Iterable[Item], give_up_after: int | None = None) -> Iterator[EncodedRows]:
        receipt = self._receipt
        for rows in self._mapper.map(self._rows_of(items)):
            sizes = row_sizes(rows.arrays)
            for row in np.flatnonzero(sizes > self._max_row_bytes).tolist():
                rows.reject(
                    row,
                    f"its row takes {sizes[row]:,} bytes, over the limit of {self._max_row_bytes:,}. "
                    "If that is right, raise output.max_row_bytes.",
                )
            is_kept = np.ones(len(sizes), np.bool_)
            for row, error in sorted(rows.errors.items()):
                is_kept[row] = False
                receipt.rejects.append(
                    {"source": error.source, "member": error.member, "field": error.field, "reason": error.reason}
                )
                if give_up_after is not None and len(receipt.rejects) > give_up_after:
                    receipt.gave_up, is_kept = True, is_kept[: row + 1]
                    break
            receipt.found += len(is_kept)
            receipt.converted += len(rows.converted - rows.errors.keys())
            if is_kept.any():
                yield self._counted(rows, np.flatnonzero(is_kept))
            if receipt.gave_up:
                return

    def _rows_of(self, items: Iterable[Item]) -> Iterator[Sample | SampleBatch | DataError]:
        """The samples to map, after running the transform and dropping the samples of purged files."""
        transform, purged = self._mapper.transform, self._purged
        for item in items:
            if isinstance(item, Ignored):
                self._receipt.ignored.add(item)
            elif not (transform or (purged and _may_hold_files(item))) or isinstance(item, DataError):
                yield item
            else:
                for sample in item.samples() if isinstance(item, SampleBatch) else [item]:
                    is_dropped = True
                    for row in self._transformed(sample):
                        is_dropped = False
                        yield row
                    self._receipt.found += is_dropped
                    self._receipt.dropped += is_dropped

    def _transformed(self, sample: Sample) -> Iterable[Sample | DataError]:
        """A sample that holds a purged file gives no rows, since a job may resize that file beyond recognition."""
        transform = self._mapper.transform or (lambda sample: [sample])
        if not (self._purged and self._purged.in_values(sample.entries.values())):
            return transform(sample)
        count = 0
        for rows in self._mapper.map(transform(sample)):
            count += len(rows.positions)
            files = (enumerate(columns.binary_cells(each)) for each in rows.arrays if pa.types.is_binary(each.type))
            # A transform may make a row of each of a sample's files. If it keeps their bytes, `admit` finds the row.
            if self._purged.in_values(cell for cells in files for row, cell in cells if row not in rows.errors):
                return transform(sample)
        self.purged_by_source[sample.source] += count
        return ()

    def _counted(self, rows: MappedRows, kept: NDArray[np.int64]) -> EncodedRows:
        arrays, sources = rows.arrays, rows.sources
        if len(kept) < len(rows.positions):
            arrays = [array.take(columns.from_numpy(kept)) for array in arrays]
            sources = sources if len(sources) == 1 else [sources[row] for row in kept.tolist()]
        self.rows_by_source.update({sources[0]: len(kept)} if len(sources) == 1 else sources)
        for name, array in zip(self._arrow_schema.names, arrays, strict=True):
            if array.null_count:
                self._receipt.nulls[name] = self._receipt.nulls.get(name, 0) + array.null_count
        numbers = rows.source_numbers[kept]
        of_inputs = list(map(self._input_numbers.get, sources, itertools.repeat(UNKNOWN_SOURCE)))
        batch = pa.RecordBatch.from_arrays(arrays, schema=self._arrow_schema)
        return EncodedRows(
            batch, sources, rows.positions[kept], np.where(numbers == UNKNOWN_SOURCE, of_inputs, numbers)
        )


def _may_hold_files(item: Sample | SampleBatch | DataError) -> bool:
    return not isinstance(item, SampleBatch) or any(
        column.dtype == object
        if isinstance(column, np.ndarray)
        else isinstance(column, pa.Array) and columns.is_binary(column.type)
        for column in item.columns.values()
    )


def row_sizes(arrays: Sequence[pa.Array]) -> NDArray[np.int64]:
    widths = [columns.fixed_width(array.type) for array in arrays]
    sizes = np.full(len(arrays[0]), sum(widths), np.int64)
    for array in (array for array, width in zip(arrays, widths, strict=True) if not width):
        sizes += columns.cell_sizes(array)
    return sizes
