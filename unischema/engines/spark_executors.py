"""Getting a cluster's executors ready: shipping code to them, and checking what they have and can reach."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from unischema.engines import user_code
from unischema.engines.base import SparkRunner
from unischema.engines.submission import SHARE_IT
from unischema.errors import MissingDependencyError, UsageError
from unischema.storage import Storage, urls

_PACKAGES = {
    "numpy": "numpy",
    "pyarrow": "pyarrow",
    "PIL": "pillow",
    "simplejpeg": "simplejpeg",
    "xxhash": "xxhash",
    "isal": "isal",
    "cloudpickle": "cloudpickle",
}
_STORE_PACKAGES = {"s3": "s3fs", "hdfs": "hdfs_native", "gs": "gcsfs", **dict.fromkeys(urls.AZURE_SCHEMES, "adlfs")}


class Shipped(NamedTuple):
    """The user's code on the executors."""

    archive: str = ""
    modules: Sequence[str] = ()


def ship_code(runner: SparkRunner, folder: Path) -> Shipped:
    """Send this package and the user's loaded modules, so executors need only third-party libraries."""
    if files := user_code.package_files():
        runner.ship(user_code.write_archive(files, folder))
    if not (files := user_code.users_files()):
        return Shipped()
    runner.ship(archive := user_code.write_archive(files, folder))
    modules = [name.removesuffix(".py").removesuffix("/__init__") for name in files if name.endswith(".py")]
    return Shipped(archive.name, [module.replace("/", ".") for module in modules])


def check_packages(runner: SparkRunner, places: Sequence[str]) -> None:
    stores = {_STORE_PACKAGES[scheme] for scheme in map(urls.scheme, places) if scheme in _STORE_PACKAGES}
    wanted = _PACKAGES | {module: module.replace("_", "-") for module in stores}

    # Nested, so that it is pickled by value and runs where our package can't be imported.
    def missing() -> tuple[str, list[str]]:
        import importlib.util
        import socket
        import sys

        absent = [package for module, package in wanted.items() if importlib.util.find_spec(module) is None]
        return f"{sys.executable} on {socket.gethostname()}", absent

    for python, absent in runner.probe(missing):
        if absent:
            raise MissingDependencyError(
                f"The executors' Python ({python}) lacks {', '.join(absent)}. Install them there, or ship an "
                "environment with --archives and point PYSPARK_PYTHON at it."
            )


@contextlib.contextmanager
def access_check(storage: Storage, places: Sequence[str]) -> Iterator[Callable[[Any], None]]:
    """Yield a task that checks that an executor sees the driver's files and can write a probe file in the output."""
    output, *sources = places
    literal = [url for url in sources[:8] if not set(url) & set("*?[{") and not urls.is_http(url)]
    seen = {url: url for url in literal if storage.exists(url)}
    with storage.probe_file(output) as probe:
        yield functools.partial(_check_access, storage, {output: probe} | seen, output)


def _check_access(storage: Storage, seen_by_driver: dict[str, str], output: str, _: Any) -> None:
    for place, url in seen_by_driver.items():
        if not storage.exists(url):
            raise UsageError(f"The executors can't see {urls.redact(place)} as the driver does. {SHARE_IT}")
    with storage.probe_file(output):
        pass
