"""What the survey measures, and where it keeps its inputs."""

import functools
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "unischema", "benchmarks", "survey")
CORES = len(os.sched_getaffinity(0))

Contender = Callable[[int, Path], object]
"""Does the whole work for a number of rows. It is given a path that it may write to."""


@dataclass(frozen=True)
class Case:
    name: str
    rows: int
    """At the large size."""
    ours: Contender
    peer_name: str
    peer: Contender
    target: float | None = None
    """How many times as fast as the peer we aim to be, at the large size."""


def cached(build: Callable[..., None]) -> Callable[..., Path]:
    """Turns a function that fills a folder into one that returns the folder, which is filled only once."""

    @functools.wraps(build)
    def folder_for(*arguments: object) -> Path:
        folder = CACHE / "-".join([build.__name__, *map(str, arguments)])
        if not folder.exists():
            unfinished = folder.with_name(f"{folder.name}.unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            build(unfinished, *arguments)
            unfinished.rename(folder)
        return folder

    return folder_for
