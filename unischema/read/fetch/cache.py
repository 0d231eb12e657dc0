"""Caches of fetched columns, and reading row groups through one.

A full cache keeps what it has. Under shuffling every row group is equally likely to come next, and evicting
the oldest would throw each one out just before its turn in the next epoch.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import pyarrow as pa

from unischema.dataset.parquet.targets import ColumnTarget
from unischema.dataset.table import Table
from unischema.read.decode.cells import Column, SideIndexOf
from unischema.read.diagnostics import Diagnostics
from unischema.read.fetch.rows import KEPT_GROUP_BYTES
from unischema.read.options import CacheOptions, PoolOptions
from unischema.schema.recycling import Recycler
from unischema.threads import STORE_THREADS, PerProcess

_GROUP_LOCKS = 251
_MAX_LOCAL_FETCH_THREADS = 8
_DEFAULT_POOL = PoolOptions()


class Cache(Protocol):
    limit: int
    """In bytes."""

    def get(self, group: int) -> dict[Column, pa.Array] | None: ...

    def put(self, group: int, columns: dict[Column, pa.Array]) -> None: ...

    def close(self) -> None: ...


def open_cache(options: CacheOptions, table: Table, names: Sequence[Column]) -> Cache | None:
    if options.kind == "local-disk":
        from unischema.read.fetch.disk_cache import DiskCache

        return DiskCache(options, table, names)
    if options.kind == "memory-cache":
        return MemoryCache(options.size_limit or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 4)
    return None


def fetch_threads(table: Table, pool: PoolOptions = _DEFAULT_POOL, memory: int = KEPT_GROUP_BYTES) -> int:
    """How many threads fetch. Each holds a whole row group while it works, so large groups get fewer."""
    wanted = STORE_THREADS if table.is_remote else min(pool.size, _MAX_LOCAL_FETCH_THREADS)
    affordable = max(memory // int(table.group_bytes.max(initial=1) or 1), 2)
    return 1 if pool.kind == "dummy" else min(wanted, affordable)


class MemoryCache:
    """Belongs to one reader, and so to one version and one set of columns."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._groups: dict[int, dict[Column, pa.Array]] = {}
        self._lock = PerProcess(threading.Lock)
        self.size = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.limit,)

    def get(self, group: int) -> dict[Column, pa.Array] | None:
        return self._groups.get(group)

    def put(self, group: int, columns: dict[Column, pa.Array]) -> None:
        size = sum(column.get_total_buffer_size() for column in columns.values())
        with self._lock.get():
            if group not in self._groups and self.size + size <= self.limit:
                self._groups[group] = columns
                self.size += size

    def close(self) -> None:
        self._groups, self.size = {}, 0


class GroupReader:
    """Reads row groups for one pass."""

    def __init__(self, table: Table, names: Sequence[Column], cache: Cache | None, diagnostics: Diagnostics) -> None:
        self._table, self._names, self._cache, self._diagnostics = table, names, cache, diagnostics
        # Without these locks, reading ahead into the next epoch could fetch a group again just before it is cached.
        self._locks = [threading.Lock() for _ in range(_GROUP_LOCKS if cache else 0)]
        self._recycler = Recycler(most_spares=None)  # a whole window's buffers are freed at once

    def __call__(self, group: int, targets: Mapping[str, ColumnTarget]) -> dict[Column, pa.Array]:
        began = time.perf_counter()
        if self._cache is None:
            with self._recycler.in_use():
                columns = self._read(group, targets)
        else:
            with self._locks[group % _GROUP_LOCKS]:
                cached = self._cache.get(group)
                self._diagnostics.add(cache_hits=int(cached is not None), cache_misses=int(cached is None))
                columns = cached or self._read(group, {})
                if cached is None:
                    self._cache.put(group, columns)
        self._diagnostics.add(row_groups_read=1, fetch_seconds=time.perf_counter() - began)
        return columns

    def _read(self, group: int, targets: Mapping[str, ColumnTarget]) -> dict[Column, pa.Array]:
        table, fields = self._table, [name for name in self._names if isinstance(name, str)]
        found: dict[Column, pa.Array] = dict(table.read_into(group, fields, targets).items())
        indexes = [each for each in self._names if isinstance(each, SideIndexOf)]
        return found | {
            each: table.side_indexes(each.field, table.rows_of(group), each.at_any_cost) for each in indexes
        }

    def close(self) -> None:
        self._recycler.close()
