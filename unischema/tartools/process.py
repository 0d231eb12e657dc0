"""proc: run a command on each sample's files."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from unischema.errors import DataError, StorageError, UsageError
from unischema.storage.backends.commands import describe_exit, shell_arguments
from unischema.tar.reader import Samples
from unischema.tar.samples import TarSample
from unischema.tartools.inputs import Reading, note, sample_error, value_of
from unischema.threads import map_ahead

_STDERR = 2


@dataclass(frozen=True, slots=True)
class Processing:
    arguments: list[str]
    work_folder: str | None = None
    base: str = "sample"
    fields: tuple[str, ...] | None = None
    require_fields: bool = False
    include: re.Pattern[str] | None = None
    exclude: re.Pattern[str] | None = None
    separator: str = ""
    workers: int = 1
    on_failure: str = "abort"
    """When the command fails: `abort`, `skip` the sample, or `ignore` the exit status."""
    silent: bool = False
    stdout_is_taken: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[^./]+", self.base):
            raise UsageError(f"--base must be a file name without a dot, not {self.base!r}.")


def command_arguments(command: str | None, script: str | None, interpreter: str) -> list[str]:
    """A script that isn't a file here is looked for on the PATH."""
    if script is None:
        return ["/bin/sh", "-c", command or ""]
    if os.path.exists(script):
        return shell_arguments(interpreter + " {}", {"": os.path.abspath(script)})
    return ["/bin/sh", "-c", script]


def processed(samples: Iterable[TarSample], processing: Processing, reading: Reading) -> Samples:
    """The samples that the command leaves, in the order of its inputs."""
    with _work_folder(processing.work_folder) as folder:
        runner = _Runner(processing, folder)

        def attempt(numbered: tuple[int, TarSample]) -> list[TarSample] | DataError:
            position, sample = numbered
            try:
                return runner.run(sample, position)
            except DataError as error:
                if processing.on_failure != "skip" and not reading.skip_errors:
                    raise
                return error

        emptied = 0
        ahead = 4 * (processing.workers - 1)  # so that one slow sample doesn't idle the other workers
        outcomes = map_ahead(attempt, enumerate(samples), processing.workers, ahead, runner.stop)
        with contextlib.closing(outcomes):
            for outcome in outcomes:
                if isinstance(outcome, DataError):
                    reading.skipped += 1
                    if not processing.silent:
                        note(f"skipped: {outcome}")
                else:
                    emptied += not outcome
                    yield from outcome
        if emptied and not processing.silent:
            note(f"samples for which the command left no files: {emptied:,}")


@contextlib.contextmanager
def _work_folder(pattern: str | None) -> Iterator[Path]:
    """A new folder, which is removed afterwards. If the one named exists, a new one inside it."""
    named = os.path.abspath((pattern or "__{pid}__").replace("{pid}", str(os.getpid())))
    try:
        if pattern is None and not os.access(".", os.W_OK):
            folder = tempfile.mkdtemp(prefix="unischema-")
        elif os.path.isdir(named):
            folder = tempfile.mkdtemp(prefix="unischema-", dir=named)
        else:
            os.makedirs(folder := named)
    except OSError as error:
        raise UsageError(f"Can't make {named} ({error.strerror}). Give another --working_dir.") from None
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class _Runner:
    def __init__(self, processing: Processing, folder: Path) -> None:
        self._processing = processing
        self._folder = folder
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = False

    def run(self, sample: TarSample, position: int) -> list[TarSample]:
        # The key goes into no path or command line, so `..` or shell syntax in it is harmless.
        folder = self._folder / f"_{position:08d}"
        try:
            folder.mkdir()
            self._unpack(sample, folder)
            if status := self._execute(folder):
                failure = sample_error(
                    sample,
                    f"the command {describe_exit(status)}. Fix it, or pass such samples over with -e skip.",
                )
                if self._processing.on_failure != "ignore":
                    raise failure
                if not self._processing.silent:
                    note(f"ignored: sample {sample.key!r}: the command {describe_exit(status)}")
            return self._collect(sample, folder)
        except OSError as error:
            raise StorageError(
                f"Can't process sample {sample.key!r} ({error}). Check the work folder's disk."
            ) from None
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def stop(self) -> None:
        self._stopped = True
        for process in self._running.copy():
            process.terminate()

    def _unpack(self, sample: TarSample, folder: Path) -> None:
        processing = self._processing
        for name in processing.fields or () if processing.require_fields else ():
            if value_of(sample, name) is None:
                raise sample_error(sample, f"it has no field {name!r}. Use -F ignore to run on it anyway.")
        for name in ("__key__", "__source__"):
            (folder / name).write_bytes(value_of(sample, name) or b"")
        for name, data in sample.entries.items():
            if name in ("__key__", "__source__") or (processing.fields and name not in processing.fields):
                continue
            file_name = f"{processing.base}.{name}"
            if len(os.fsencode(file_name)) > 255:
                raise sample_error(sample, f"the field {name!r} is too long for a file name. Leave it out with -f.")
            (folder / file_name).write_bytes(data)

    def _execute(self, folder: Path) -> int:
        stdout = _STDERR if self._processing.stdout_is_taken else None
        with subprocess.Popen(
            self._processing.arguments, cwd=folder, stdin=subprocess.DEVNULL, stdout=stdout
        ) as process:
            self._running.add(process)
            if self._stopped:
                process.terminate()
        self._running.discard(process)
        return process.returncode

    def _collect(self, sample: TarSample, folder: Path) -> list[TarSample]:
        processing = self._processing
        by_base: dict[str, dict[str, bytes]] = defaultdict(dict)
        for path in folder.iterdir():
            base, _, extension = path.name.partition(".")
            excluded = processing.exclude and processing.exclude.search(path.name)
            included = not processing.include or processing.include.search(path.name)
            if base and extension and included and not excluded and path.is_file():
                by_base[base][extension] = path.read_bytes()
        carried = {"__source__": sample.entries["__source__"]} if "__source__" in sample.entries else {}
        results = []
        for base in sorted(by_base):
            suffix = base.removeprefix(processing.base)
            key = sample.key + processing.separator + suffix if suffix else sample.key
            results.append(TarSample(key, carried | by_base[base], source=sample.source))
        return results
