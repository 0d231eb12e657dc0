"""What sources and the writer may ask of an engine."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import pyarrow as pa

T = TypeVar("T")
R = TypeVar("R")

Batches = Iterable[pa.RecordBatch]
Report = Callable[[int], None]
"""A callback that receives the number of finished tasks."""
PartitionCall = Callable[[int, Any], Any]
"""Runs on an executor. Given a partition's number and content, it returns the task's result or its error."""


class Engine(Protocol):
    """Where tasks run."""

    def map(self, task: Callable[[T], R], items: Sequence[T], label: str) -> list[R]:
        """Run a picklable task for each item, and return the results in order. Our errors come back as they are."""

    @property
    def spark(self) -> "SparkFrames":
        """The operations that need Spark. The local engine raises a UsageError."""


class SparkFrames(Protocol):
    """Tasks whose input is a partition of a Spark DataFrame."""

    def session_for(self, frame: Any) -> Any:
        """The SparkSession that runs a DataFrame's tasks; for None, the one to load a DataFrame with."""

    def count_partitions(self, frame: Any) -> int: ...

    def map_partitions(self, task: Callable[[int, Batches], R], frame: Any, count: int, label: str) -> dict[int, R]:
        """By number, the task's result for each of at most `count` partitions. Errors come back as from `map`."""


class SparkRunner(Protocol):
    """The calls that differ between classic Spark and Spark Connect. If a task returns an error, it is raised."""

    is_local: bool
    """Whether the executors can import whatever the driver can."""

    @property
    def probe_count(self) -> int:
        """The number of tasks to run when checking the executors."""

    def conf(self) -> dict[str, str]: ...

    def ship(self, archive: Path) -> None:
        """Put a zip of modules on the executors' path, unless one of that name is there."""

    def probe(self, function: Callable[[], Any]) -> list[Any]:
        """Run a function on several executors and return its results. It works even if they can't import unischema."""

    def map(self, call: PartitionCall, items: Sequence[bytes], label: str, report: Report) -> list[Any]: ...

    def count_partitions(self, frame: Any) -> int: ...

    def map_partitions(self, call: PartitionCall, frame: Any, label: str, report: Report) -> dict[int, Any]: ...
