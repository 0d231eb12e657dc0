"""Counts and times that tell whether input is the bottleneck."""

import collections
import threading
import time
from typing import Any

_COUNTS = ("rows", "items", "bytes_read", "row_groups_read", "cache_hits", "cache_misses")
_TIMES = ("wait_seconds", "fetch_seconds", "decode_seconds")


class Diagnostics:
    def __init__(self) -> None:
        # Each thread adds to its own totals, so there is no lock for a fork to copy.
        self._totals: dict[int, collections.Counter[str]] = {}
        self._began = time.perf_counter()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def add(self, **amounts: Any) -> None:
        thread = threading.get_ident()
        if thread not in self._totals:
            self._totals[thread] = collections.Counter()
        self._totals[thread].update(amounts)

    def snapshot(self) -> dict[str, Any]:
        threads = list(self._totals.values())
        return {
            **{name: sum(totals[name] for totals in threads) for name in _COUNTS},
            **{name: float(sum(totals[name] for totals in threads)) for name in _TIMES},
            "elapsed_seconds": time.perf_counter() - self._began,
        }
