"""What `make_reader` works out once, and every pass then follows."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unischema.dataset.table import Table
from unischema.dataset.version_table import VersionTable
from unischema.errors import UsageError
from unischema.read.decode.cells import Column
from unischema.read.decode.decoder import Decoder
from unischema.read.diagnostics import Diagnostics
from unischema.read.fetch.cache import Cache
from unischema.read.fetch.rows import KEPT_GROUP_BYTES
from unischema.read.options import PoolOptions, ShuffleOptions
from unischema.read.order.buckets import Buckets
from unischema.read.order.epoch import EpochOrder
from unischema.read.order.scattered import MOST_WINDOWS, ClassMembers, ScatteredOrder, buffer_bytes_for
from unischema.read.order.schedule import Position, Schedule
from unischema.read.select.selection import Selection

Order = EpochOrder | ScatteredOrder
_SPARSE_SHARE = 0.25


@dataclass(frozen=True)
class ReadPlan:
    """Everything about a reader but its position."""

    table: Table
    selection: Selection
    shuffle: ShuffleOptions
    schedule: Schedule
    batch_size: int | None
    decoder: Decoder
    pool: PoolOptions
    cache: Cache | None
    diagnostics: Diagnostics
    classes: ClassMembers | None = None
    """The classes to balance."""
    buckets: Buckets | None = None

    def order(self, position: Position) -> Order:
        counts, weights, seed, epoch = self.selection.counts, self.selection.weights, position.seed, position.epoch
        if self.shuffle.scattered:
            return ScatteredOrder(counts, weights, self.shuffle.buffer_bytes, seed, epoch, self.classes)
        return EpochOrder(
            counts, weights, self.shuffle, seed, epoch, self.schedule.first_shard_count(position), self.buckets
        )

    def fetches_by_row(self, workers: int) -> bool:
        """Whether to fetch single rows through the row index, because most of a row group would be unused.

        Never with a cache, which holds whole row groups. Files without a row index are read by row group too, so rows
        are fetched singly only if those files all fit in memory.
        """
        unindexed = [self.table.indexed_columns.get(name) for name in self.decoder.columns if isinstance(name, str)]
        if self.cache is not None or not any(size is not None and size <= KEPT_GROUP_BYTES // 2 for size in unindexed):
            return False
        counts = self.selection.counts
        is_sparse = counts.sum() * self.selection.span < _SPARSE_SHARE * self.table.group_rows[counts > 0].sum()
        return bool(self.shuffle.scattered or workers > 1 or is_sparse)

    def check_scattered_cost(self) -> None:
        """Refuse an order whose fetching would grow with the square of the data. All ranks decide alike."""
        if self._too_costly_message:
            raise UsageError(self._too_costly_message)

    @functools.cached_property
    def _too_costly_message(self) -> str | None:
        if not (self.shuffle.scattered and self.decoder.columns and self.schedule.rows):
            return None
        table, counts = self.table, self.selection.counts
        rows = -(-self.schedule.rows // self.schedule.sharding.count)
        if isinstance(table, VersionTable) and self.fetches_by_row(1):
            # Each row also fetches its row group's chunks of the unindexed columns, unless they are still in memory.
            names, share = _unindexed_columns(table, self.decoder.columns)
            missed = max(1 - KEPT_GROUP_BYTES / max(share * table.group_bytes[counts > 0].sum(), 1), 0)
            fetches = rows * counts / self.schedule.rows * share * missed
            alternative = f"leave {', '.join(names)} out of schema_fields"
        else:
            order = ScatteredOrder(counts, self.selection.weights, self.shuffle.buffer_bytes, 0, 0)
            drawn_on = 1 - (1 - counts / self.schedule.rows) ** min(order.window_rows, rows)
            fetches = -(-rows // order.window_rows) * drawn_on
            needed = -(-buffer_bytes_for(rows, order.row_bytes) // (1 << 20))
            alternative = f"raise shuffle_buffer_mb to {needed}, which doesn't change the order"
        size = max(table.group_bytes[counts > 0].sum(), 1)
        times = np.dot(fetches, table.group_bytes) / size * (max(1 - self.cache.limit / size, 0) if self.cache else 1)
        if times > MOST_WINDOWS + 0.5:
            return (
                f"{'balance' if self.shuffle.balance else 'A global shuffle'} would fetch {table} about {times:,.0f} "
                "times an epoch, because small values are fetched with their whole row group. Use shuffle=True"
                f"{' without balance' if self.shuffle.balance else ''}, after `unischema compact --shuffle-seed 1` if "
                f"the rows are sorted; or {alternative}; or keep all the data in a cache, with cache_properties."
            )
        return None


def _unindexed_columns(table: VersionTable, wanted: Sequence[Column]) -> tuple[list[str], float]:
    """The wanted columns that can't be fetched row by row, and their share of the bytes, in the largest part."""
    if table.manifest.size <= KEPT_GROUP_BYTES:  # the whole dataset fits in memory, so skip the requests below
        return [], 0
    file = int(np.argmax([part.size for part in table.manifest.parts]))
    footer, page = table.footer(file), table.index_page(file, 0)
    served = {*page.places, *page.copies} if page else set()
    names = [name for name in wanted if isinstance(name, str) and name in footer.columns and name not in served]
    return names, sum(sum(footer.columns[name].sizes) for name in names) / footer.file_size
