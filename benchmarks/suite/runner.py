"""Building data once, and running each entry in a fresh process of its contender's environment."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.suite import raw
from benchmarks.suite.cases import Entry
from benchmarks.suite.timing import Figures, Work, megabytes_on_disk
from tests.support.services import s3
from tests.support.services.process import CACHE
from tests.support.services.proxy import CountingProxy
from unischema.native.loading import OFF_SWITCH

CHECKOUT = Path(__file__).resolve().parents[2]
HOME = CACHE / "benchmarks"

_ENVIRONMENTS = {"ours": "main", "decoding": "main", "tfrecord": "main", "petastorm": "petastorm", "ffcv": "ffcv"}
_TIME_LIMIT = 1800
# Nothing here may look beyond this machine: no credential search, version check or status report.
_OFFLINE = {
    "AWS_ACCESS_KEY_ID": s3.KEY,
    "AWS_SECRET_ACCESS_KEY": s3.SECRET,
    "AWS_DEFAULT_REGION": s3.REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "ENABLE_STATUS_REPORT": "0",
    "SPARK_LOCAL_IP": "127.0.0.1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}


class Failure(Exception):
    """A contender's process failed. The message holds the end of its output."""


def python_of(environment: str) -> Path:
    return HOME / "environments" / environment / "bin" / "python"


class Runner(contextlib.ExitStack):
    def __init__(self, scale: float, seconds: float, baseline: Path | None) -> None:
        super().__init__()
        self.baseline = baseline
        self.folder = HOME / f"scale-{scale:g}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self._scale = scale
        self._seconds = seconds
        self._uploads: dict[Path, str] = {}

    def prepare(self, entry: Entry) -> None:
        if entry.data in raw.COPIES:
            self.prepare(dataclasses.replace(entry, data=raw.COPIES[entry.data][0], stored=False))
        self._build("benchmarks.suite.inputs", "main", entry, self._inputs(entry), "")
        if entry.stored:
            stamp = _writer_digest() if entry.module == "ours" else ""
            self._build(_module(entry), _environment(entry), entry, self._stored(entry), stamp)

    def measure(self, entry: Entry, setting: Mapping[str, str]) -> Figures:
        if entry.function == "megabytes_on_disk":
            return megabytes_on_disk(self._work(entry, self.folder))
        options = {**entry.options, **setting}
        with contextlib.ExitStack() as stack:
            if entry.s3_delay is not None:
                proxy = stack.enter_context(CountingProxy(self._minio.port, delay=entry.s3_delay))
                options["url"] = self._uploaded(self._stored(entry))
                options["storage_options"] = self._minio.options | {"endpoint_url": proxy.endpoint}
            _warm_disk_cache(self._stored(entry) if entry.s3_delay is None else self._minio_folder)
            figures = self._call(_module(entry), entry.function, _environment(entry), entry, options)
            # A contender that times nothing is measured by what it fetched.
            return figures if entry.s3_delay is None else {"value": proxy.bytes_down / 1e6} | figures

    def _inputs(self, entry: Entry) -> Path:
        return self.folder / "inputs" / entry.data

    def _stored(self, entry: Entry) -> Path:
        return self.folder / entry.module / entry.data if entry.stored else self._inputs(entry)

    def _work(self, entry: Entry, scratch: Path) -> Work:
        name, times = raw.COPIES.get(entry.data, (entry.data, 1))
        rows = times * max(300, round(raw.ROWS[name] * self._scale))
        return Work(entry.data, self._inputs(entry), self._stored(entry), scratch, rows, self._seconds)

    def _build(self, module: str, environment: str, entry: Entry, folder: Path, stamp: str) -> None:
        done = folder.with_name(f"{folder.name}.done")
        if done.exists() and done.read_text() == stamp:
            return
        print(f"Building {folder}", file=sys.stderr)
        done.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        self._call(module, "build", environment, dataclasses.replace(entry, one_core=False), {})
        done.write_text(stamp)

    def _call(self, module: str, function: str, environment: str, entry: Entry, options: Any) -> Figures:
        python = python_of(environment)
        with tempfile.TemporaryDirectory(dir=self.folder, prefix="scratch-") as name:
            scratch = Path(name)
            work = dataclasses.asdict(self._work(entry, scratch))
            request = {"module": module, "function": function, "options": options, "work": work}
            request["one_core"] = entry.one_core
            if entry.baseline and self.baseline:  # the working folder comes first on Python's path
                (scratch / "unischema").symlink_to(self.baseline.resolve() / "unischema")
            with (scratch / "log").open("w") as log:
                process = subprocess.Popen(
                    [python, "-m", "benchmarks.suite.worker", json.dumps(request, default=str)],
                    cwd=scratch,
                    env=_variables(python, scratch) | {OFF_SWITCH: "0" if entry.kernels else "1"},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_TIME_LIMIT)
            finally:
                # A JVM or worker that lingers would slow the next contender.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            if not (scratch / "figures.json").exists():
                raise Failure(f"{module}.{function} on {entry.data}:\n{(scratch / 'log').read_text()[-3000:]}")
            return json.loads((scratch / "figures.json").read_text())

    @functools.cached_property
    def _minio_folder(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(dir=self.folder, prefix="minio-")))

    @functools.cached_property
    def _minio(self) -> s3.S3Server:
        return self.enter_context(s3.minio_server(self._minio_folder))

    def _uploaded(self, folder: Path) -> str:
        if folder not in self._uploads:
            self._uploads[folder] = f"{self._minio.new_bucket()}/data"
            self._minio.upload(folder, self._uploads[folder])
        return self._uploads[folder]


def _module(entry: Entry) -> str:
    return f"benchmarks.suite.contenders.{entry.module}"


def _environment(entry: Entry) -> str:
    return entry.environment or _ENVIRONMENTS.get(entry.module, "peers")


def _variables(python: Path, scratch: Path) -> dict[str, str]:
    # Without cached bytecode, every new process would be timed compiling its imports.
    dropped = ("SPARK_", "LIGHTNING_", "PYTHONDONTWRITEBYTECODE")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return (
        inherited
        | _OFFLINE
        | {
            "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(CHECKOUT),
            "PYSPARK_PYTHON": str(python),
            "UNISCHEMA_PYTHON": str(python),
            "DATA_OPTIMIZER_CACHE_FOLDER": str(scratch / "litdata-chunks"),
            "DATA_OPTIMIZER_DATA_CACHE_FOLDER": str(scratch / "litdata-data"),
            "LITDATA_CACHE_DIR": str(scratch / "litdata-cache"),
        }
    )


def _warm_disk_cache(folder: Path) -> None:
    os.sync()  # Or an earlier contender's writes would be flushed on this one's time.
    for file in filter(Path.is_file, folder.rglob("*")):
        with contextlib.suppress(FileNotFoundError), file.open("rb", buffering=0) as stream:  # MinIO's come and go
            while stream.read(1 << 20):
                pass


@functools.cache
def _writer_digest() -> str:
    """Our copies are written again whenever the code that writes them has changed."""
    packages = (CHECKOUT / "unischema" / name for name in ("write", "dataset", "schema", "native"))
    files = sorted(file for package in packages for kind in ("*.py", "*.c") for file in package.rglob(kind))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
