"""Progress within tasks. A task that runs long notes how far it is in the staging folder, where the driver looks.

The store is the only way back from a running task that every engine has.
"""

import contextlib
import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from unischema.engines.progress import Status, human_bytes
from unischema.errors import NotFoundError
from unischema.write.task.receipts import Receipt
from unischema.write.task.staging import HEARTBEAT_SUFFIX, StagingArea

T = TypeVar("T")

SECONDS_BETWEEN_HEARTBEATS = 3.0
_MOST_TASKS_WATCHED = 1000
"""Among more tasks, counting the finished ones is exact enough, and listing their files would be slow."""


def with_heartbeats(
    batches: Iterable[T], staging: StagingArea, receipt: Receipt, share_read: Callable[[], float | None]
) -> Iterator[T]:
    storage, url = staging.folder.storage, staging.url(receipt.key + HEARTBEAT_SUFFIX)
    started = last = time.monotonic()
    for batch in batches:
        if time.monotonic() - last >= SECONDS_BETWEEN_HEARTBEATS:
            storage.write(url, json.dumps([receipt.found, share_read()]).encode())
            last = time.monotonic()
        yield batch
    if last != started:
        storage.delete(url)


class TaskGauge:
    """The driver's view of the tasks that it has started. `sizes` are their inputs' bytes, by key; 0 if unknown."""

    def __init__(self, staging: StagingArea, sizes: Mapping[str, int]) -> None:
        self._staging, self._sizes = staging, sizes
        self._finished_rows: dict[str, int] = {}

    def __call__(self, done: int) -> Status:
        total = sum(self._sizes.values())
        if len(self._sizes) > _MOST_TASKS_WATCHED:
            share = done / len(self._sizes)
            return Status(share, f"{human_bytes(share * total)} of {human_bytes(total)}" if total else "")
        finished, running = self._look()
        rows = sum(finished.values())
        shares = dict.fromkeys(finished, 1.0)
        for key, (own_rows, own_share) in running.items():
            # A task that doesn't know the size of its input is taken to have as many rows as the finished ones.
            by_rows = min(own_rows * len(finished) / rows, 0.99) if rows else 0
            shares[key] = by_rows if own_share is None else own_share
        weights = self._sizes if all(self._sizes.values()) else dict.fromkeys(self._sizes, 1)
        share = sum(weights[key] * each for key, each in shares.items()) / sum(weights.values())
        return Status(share, f"{rows + sum(own_rows for own_rows, _ in running.values()):,} rows")

    def _look(self) -> tuple[dict[str, int], dict[str, tuple[int, float | None]]]:
        """The rows of the finished tasks, and the last heartbeat of each running one."""
        staging, running = self._staging, {}
        names = staging.sizes()
        for receipt in staging.receipts(names, "split", self._sizes.keys() - self._finished_rows.keys()):
            self._finished_rows[receipt.key] = receipt.found
        for key in self._sizes.keys() - self._finished_rows.keys():
            if key + HEARTBEAT_SUFFIX in names:
                with contextlib.suppress(NotFoundError):
                    running[key] = json.loads(staging.folder.storage.read(staging.url(key + HEARTBEAT_SUFFIX)))
        return self._finished_rows, running
