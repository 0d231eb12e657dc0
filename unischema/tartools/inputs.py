"""Reading for the commands: which shards, and what happens when one is bad."""

import contextlib
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from unischema.errors import DataError, UnischemaError
from unischema.storage import urls
from unischema.storage.store import Storage
from unischema.tar import places
from unischema.tar.iterator import MISSING_SHARD, read_shard
from unischema.tar.reader import Samples
from unischema.tar.samples import StrayMembers, TarOptions, TarSample


def note(text: str) -> None:
    """Print progress or a warning to stderr, since stdout may hold an archive."""
    sys.stderr.write(f"# {printable(text)}\n")


def printable(text: str) -> str:
    """The text with control characters escaped, so that a file name can't send commands to the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def value_of(sample: TarSample, name: str) -> bytes | None:
    """A field's bytes, in any case of its name. `__key__` and `__source__` are fields too."""
    if name == "__key__":
        return sample.key.encode("utf-8", "surrogateescape")
    if name == "__source__":
        return sample.origin.encode("utf-8", "surrogateescape")
    return sample.entries.get(name, sample.entries.get(name.lower()))


def first_of(sample: TarSample, names: Iterable[str]) -> tuple[str, bytes] | None:
    return next(((name, value) for name in names if (value := value_of(sample, name)) is not None), None)


def field_groups(text: str) -> list[list[str]]:
    """`jpg;png cls` as two groups of alternatives."""
    groups = ([name for name in re.split("[;,]", group) if name] for group in text.split())
    return [group for group in groups if group]


def sample_error(sample: TarSample, reason: str) -> DataError:
    return DataError(f"sample {sample.key!r}: {reason}", source=places.label(sample.source))


@dataclass
class Reading:
    """A command's reading options, and its counts of ignored files and skipped errors."""

    options: TarOptions = field(default_factory=TarOptions)
    regroup: bool | None = None
    skip_errors: bool = False
    storage: Storage = field(default_factory=Storage)
    ignored: StrayMembers = field(default_factory=StrayMembers)
    skipped: int = 0

    def fail(self, error: UnischemaError) -> None:
        """Raise the error or, if told to skip, report and count it."""
        if not self.skip_errors:
            raise error
        self.skip(error)

    def skip(self, error: UnischemaError) -> None:
        self.skipped += 1
        note(f"skipped: {error}")

    def shards(self, patterns: Iterable[str]) -> list[str]:
        """Expand the patterns to shards. A pattern with `#FIRST,LAST` is kept, as its range spans all of its shards."""
        names = []
        for pattern in patterns:
            has_range = places.split_range(pattern)[0] != pattern
            names += [pattern] if has_range else places.expand(pattern, self.storage)
        return names

    def all_samples(self, patterns: Sequence[str]) -> Samples:
        for name in self.shards(patterns or [places.STANDARD_STREAM]):
            yield from self.samples(name)

    def samples(self, name: str, allow_missing: bool = False) -> Samples:
        """The sound samples of one of the names that `shards` gave."""
        pattern, wanted = places.split_range(name)
        shards = [name] if pattern == name else places.expand(pattern, self.storage)
        with contextlib.closing(self._read(shards, allow_missing)) as samples:
            for sample in islice(samples, wanted.start, wanted.stop):
                if sample.fault:
                    self.fail(sample.fault)
                else:
                    yield sample

    def report(self) -> None:
        if self.ignored.count:
            examples = ", ".join(self.ignored.examples[:3])
            note(f"files ignored as part of no sample: {self.ignored.count:,}, such as {examples}")
        if self.skipped:
            note(f"errors skipped: {self.skipped:,}")

    def _read(self, shards: list[str], allow_missing: bool) -> Samples:
        for name in shards:
            source = urls.redact(name)
            shard = read_shard(
                name,
                self.storage,
                self.options,
                regroup=self.regroup,
                salvage=self.skip_errors,
                ignored=self.ignored,
            )
            try:
                with contextlib.closing(shard):
                    for sample in shard:
                        sample.source = source
                        yield sample
            except MISSING_SHARD as error:
                (self.skip if allow_missing else self.fail)(error)
            except DataError as error:
                self.fail(error)


def read_file_list(name: str, storage: Storage) -> list[str]:
    """The names in a file, one a line. Blank lines and `#` comments are passed over."""
    from unischema.text.decoding import read_lines

    with places.open_input(name, storage) as stream:
        lines = [line.strip() for line in read_lines(stream, places.label(name))]
    names = [line for line in lines if line and not line.startswith("#")]
    if not names:
        raise DataError("it names no shards. List them, one a line.", source=places.label(name))
    return names
