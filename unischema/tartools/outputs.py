"""Writing for the commands."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from unischema.errors import DataError, StorageError, UnischemaError, UsageError
from unischema.tar import places
from unischema.tar.packing import Packer, compression_for
from unischema.tar.samples import TarSample
from unischema.tartools.inputs import Reading, note


class Sink:
    """An archive being written."""

    def __init__(self, packer: Packer, reading: Reading, verbose: bool = False) -> None:
        self._packer = packer
        self._reading = reading
        self._verbose = verbose
        self._run_key: str | None = None
        self._run_length = 0
        self.renamed = 0

    def write(self, sample: TarSample) -> None:
        key = sample.key
        if key != self._run_key:
            self._run_key, self._run_length = key, 1
        if self._run_length > 1 or key == self._packer.last_key:
            # Other readers would merge adjacent samples that have the same key, so this one is renamed.
            self._run_length += 1
            key = f"{key}_{self._run_length}"
            self.renamed += 1
        try:
            self._packer.add(key, sample.entries)
        except DataError as error:
            self._reading.fail(error.at(source=places.label(sample.source)))
        if self._verbose:
            note(f"{key} {' '.join(sorted(sample.entries))}")


@contextlib.contextmanager
def packing(stream: BinaryIO, compression: str | None, reading: Reading, verbose: bool = False) -> Iterator[Sink]:
    """The archive gets its end marker only if the block ends cleanly."""
    packer = Packer(stream, compression, key_split=reading.options.key_split)
    sink = Sink(packer, reading, verbose)
    yield sink
    packer.finish()
    if sink.renamed:
        note(f"samples renamed to KEY_2, KEY_3 and so on, as their neighbours had their key: {sink.renamed:,}")


@contextlib.contextmanager
def binary_output(name: str, reading: Reading) -> Iterator[BinaryIO]:
    if name == places.STANDARD_STREAM and sys.stdout.isatty():
        raise UsageError("The output is binary, and would go to the terminal. Pipe it on, or use -o FILE.")
    with places.open_output(name, reading.storage) as stream:
        yield stream


def write_samples(samples: Iterable[TarSample], name: str, reading: Reading, verbose: bool = False) -> None:
    compression = compression_for(name) if places.is_plain_url(name) else None
    with binary_output(name, reading) as stream, packing(stream, compression, reading, verbose) as sink:
        for sample in samples:
            sink.write(sample)


@contextlib.contextmanager
def scratch_file(*faults: type[Exception]) -> Iterator[str]:
    """The path for a temporary file. `faults` are how its library reports a full disk."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="unischema-") as folder:
        path = os.path.join(folder, "scratch")
        with scratch_faults(path, *faults):
            yield path


@contextlib.contextmanager
def scratch_faults(path: str, *faults: type[Exception]) -> Iterator[None]:
    try:
        yield
    except UnischemaError:
        raise
    except faults as error:
        raise StorageError(f"Can't use the temporary file {path} ({error}). Set TMPDIR to a disk with room.") from None
