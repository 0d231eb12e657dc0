"""Choosing an engine, and the storage settings that come with it."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unischema.archives.storage import ArchiveStorage
from unischema.engines.base import Engine
from unischema.engines.local import LocalEngine
from unischema.engines.progress import Progress, log_lines
from unischema.engines.spark import SparkEngine
from unischema.engines.submission import check_outlasts_driver, own_options, settings_of
from unischema.errors import UsageError
from unischema.options import check_choice, check_count
from unischema.storage import Storage, urls
from unischema.storage.backends import hadoop
from unischema.threads import few_full_collections


@dataclass(frozen=True)
class EngineOptions:
    name: str = "spark"
    session: Any = None
    workers: int | None = None
    progress: Progress = log_lines

    def __post_init__(self) -> None:
        check_choice(self.name, ("spark", "local"), "engine")
        if self.session is not None and self.name != "spark":
            raise UsageError('A Spark session was given, but the engine is "local". Leave one of them out.')
        if self.workers is not None:
            check_count(self.workers, "workers")
            if self.name != "local":
                raise UsageError("`workers` applies to the local engine. For Spark, use --master 'local[N]'.")


@contextlib.contextmanager
def open_engine(
    options: EngineOptions, places: Sequence[str], storage_options: Mapping[str, Any], runs_user_code: bool = True
) -> Iterator[tuple[Engine, Storage]]:
    """Yield the engine, and the storage to use with it. `places` are the job's URLs, with the output first."""
    check_outlasts_driver(places[0])
    if options.name == "local":
        local = LocalEngine(options.workers, options.progress, isolated=runs_user_code)
        with few_full_collections(), contextlib.closing(local):
            yield local, ArchiveStorage(Storage(storage_options))
        return
    with few_full_collections(), contextlib.closing(SparkEngine(options.session, options.progress, places)) as spark:
        schemes = set(map(urls.scheme, places))
        if "s3" in schemes:
            storage_options = hadoop.s3_options(spark.conf()) | dict(storage_options)
        if schemes & {"hdfs", "viewfs"}:
            # Starting Spark to ask would slow every unchanged job.
            settings = spark.conf() if spark.is_started else settings_of(own_options(), os.environ)
            if umask := settings.get(f"spark.hadoop.{hadoop.UMASK}"):
                storage_options = {hadoop.UMASK: umask, **storage_options}
        spark.storage = ArchiveStorage(Storage(storage_options))
        yield spark, spark.storage
