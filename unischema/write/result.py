"""What a job reports."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from unischema.dataset.metadata.manifest import JobRecord, Manifest
from unischema.sources.ignored import Ignored
from unischema.storage import urls


@dataclass(frozen=True)
class DatasetResult:
    """`version`, `rows` and `bytes` describe the dataset; the other counts, this run."""

    url: str
    status: str
    """committed, unchanged or failed; in a dry run, ready or unchanged."""
    version: int | None = None
    rows: int = 0
    bytes: int = 0
    found: int = 0
    written: int = 0
    rejected: int = 0
    dropped: int = 0
    ignored: int = 0
    converted: int = 0
    rejects_url: str | None = None
    removed: int = 0
    """The rows of changed or missing inputs that a backfill took out."""
    moved: int = 0
    """The inputs that were found under new names. Recording those takes a version, even if no row changed."""
    ignored_kinds: tuple[Ignored, ...] = ()
    """What `ignored` counts: each kind's count, and a few names."""
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, url: str, status: str, manifest: Manifest | None, run: JobRecord | None = None) -> "DatasetResult":
        details: dict[str, Any] = {}
        if manifest:
            details |= {"version": manifest.version, "rows": manifest.rows, "bytes": manifest.size}
        if run:
            counts = ("found", "written", "rejected", "dropped", "ignored", "converted", "removed", "moved")
            details |= {name: getattr(run, name) for name in counts}
            details["rejects_url"] = run.rejects_file and urls.redact(urls.join(url, run.rejects_file))
        return cls(urls.redact(url), status, **details)


@dataclass(frozen=True)
class JobResult:
    datasets: tuple[DatasetResult, ...]

    @property
    def status(self) -> str:
        statuses = {dataset.status for dataset in self.datasets}
        return next((status for status in ("failed", "committed", "ready") if status in statuses), "unchanged")

    def to_json(self) -> dict[str, Any]:
        datasets = json.loads(json.dumps([asdict(dataset) for dataset in self.datasets]))  # with lists for tuples
        return {"status": self.status, "datasets": datasets}
