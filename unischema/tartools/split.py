"""split: one stream of samples to numbered shards."""

import itertools
import os
import posixpath
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from unischema.errors import ConflictError, NotFoundError, StorageError, UsageError
from unischema.options import check_choice
from unischema.storage import urls
from unischema.storage.backends.commands import command_input, describe_exit, shell_arguments
from unischema.tar import places
from unischema.tar.packing import compression_for
from unischema.tar.samples import TarSample
from unischema.tartools.inputs import Reading, note
from unischema.tartools.outputs import packing


@dataclass(frozen=True, slots=True)
class Sharding:
    output: str
    """A prefix, or a pattern with `{shard}`."""
    max_samples: int = 100_000
    max_bytes: int = 10**9
    compress: bool = False
    start: int = 0
    max_shards: int | None = None
    open_command: str | None = None
    after_command: str | None = None
    keep: bool = False
    """Whether to keep a shard after `after_command` has run on it."""
    older_shards: str = "stop"
    """What to do with existing shards that follow this run's last."""

    def __post_init__(self) -> None:
        check_choice(self.older_shards, ("stop", "delete", "keep"), "--older-shards")
        if self.output == places.STANDARD_STREAM:
            raise UsageError("Several shards can't go to standard output. Give a prefix or a pattern.")
        try:
            numbered = self.name(0) != self.name(1)
        except (KeyError, IndexError, ValueError, AttributeError, TypeError):
            numbered = False
        if not numbered:
            raise UsageError(
                f"The output {urls.redact(self.output)!r} must be a prefix without braces, or a pattern "
                "whose one field is the shard's number, such as 'train-{shard:06d}.tar'."
            )
        if self.after_command and (self.open_command or not places.is_plain_url(self.name(0))):
            raise UsageError("--command works on a finished file, but these shards go to a command. Use one.")

    def name(self, shard: int) -> str:
        if "{" in self.output:
            return self.output.format(shard=shard)
        return f"{self.output}-{shard:06d}.{'tgz' if self.compress else 'tar'}"


@dataclass(frozen=True, slots=True)
class Shard:
    name: str
    samples: int


def split(samples: Iterable[TarSample], sharding: Sharding, reading: Reading, verbose: bool = False) -> list[Shard]:
    """Write the samples to shards. Each shard ends with the sample that brings it to either limit."""
    shards: list[Shard] = []
    remaining = iter(samples)
    for sample in remaining:
        if len(shards) == sharding.max_shards:
            note(f"stopped after {len(shards):,} shards, before sample {sample.key!r}")
            break
        name = sharding.name(sharding.start + len(shards))
        compression = compression_for(name) or ("gzip" if sharding.compress else None)
        count = size = 0
        with (
            _open_shard(name, sharding, reading) as stream,
            packing(stream, compression, reading, verbose) as sink,
        ):
            current: TarSample | None = sample
            while current is not None:
                sink.write(current)
                count += 1
                size += len(current.key) + sum(len(name) + len(data) for name, data in current.entries.items())
                full = count >= sharding.max_samples or size >= sharding.max_bytes
                current = None if full else next(remaining, None)
        shards.append(Shard(urls.redact(name), count))
        note(f"wrote {urls.redact(name)}: {count:,} samples, {size:,} bytes")
        if sharding.after_command:
            _run_after_command(name, sharding.after_command, sharding.keep, reading)
    if not shards:
        note("there were no samples, so no shard was written")
    if sharding.older_shards != "keep" and not sharding.open_command:
        settle_older_shards(sharding.start + len(shards), sharding, reading)
    return shards


def settle_older_shards(first: int, sharding: Sharding, reading: Reading) -> None:
    """Refuse or delete existing shards from `first` on. They may be from a longer earlier run, or a parallel one."""
    end = None if sharding.max_shards is None else sharding.start + sharding.max_shards
    for number in itertools.count(first):
        name = sharding.name(number)
        if number == end or not _exists(name, reading):
            return
        if sharding.older_shards == "stop":
            raise ConflictError(
                f"The shards are written, but {urls.redact(name)} is not from this run, and a pattern would take its "
                "samples too. Delete it and those after it, or pass --older-shards delete or --older-shards keep."
            )
        reading.storage.delete(urls.normalize(name))
        note(f"deleted {urls.redact(name)}")


def _exists(name: str, reading: Reading) -> bool:
    # Write-only credentials can't stat a file, and a URL handler reports size -1 for any name.
    with suppress(NotFoundError, StorageError):
        return places.is_plain_url(name) and reading.storage.stat(urls.normalize(name)).size >= 0
    return False


def _open_shard(name: str, sharding: Sharding, reading: Reading) -> AbstractContextManager[BinaryIO]:
    if sharding.open_command is None:
        return places.open_output(name, reading.storage)
    template = sharding.open_command if "{}" in sharding.open_command else sharding.open_command + " {}"
    return command_input(shell_arguments(template, {"": name}), f"The command for {urls.redact(name)}")


def _run_after_command(name: str, template: str, keep: bool, reading: Reading) -> None:
    import subprocess

    url = urls.normalize(name)
    folder, basename = posixpath.split(name)
    base, extension = os.path.splitext(basename)
    values = {
        "shard": name,
        "abspath": url,
        "basename": basename,
        "dirname": folder or ".",
        "base": base,
        "ext": extension,
    }
    status = subprocess.run(shell_arguments(template, values), stdin=subprocess.DEVNULL).returncode
    if status:
        raise StorageError(
            f"The command for {urls.redact(name)} {describe_exit(status)}. The shard is kept. "
            "Check that the command works by itself."
        )
    if not keep:
        reading.storage.delete(url)
