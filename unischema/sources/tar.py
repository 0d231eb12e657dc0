"""WebDataset shards: tars in which the members that share a key form one sample."""

import contextlib
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from unischema.archives.members import ZIP_NAME
from unischema.engines.base import Engine
from unischema.errors import DataError, NotFoundError
from unischema.mapping.entries import folded
from unischema.mapping.entry_names import plain_extension, taken_entries
from unischema.mapping.rules import parse_rules
from unischema.mapping.samples import Sample
from unischema.options import check_count
from unischema.schema import Unischema
from unischema.sources import files
from unischema.sources.aliases import without_aliases
from unischema.sources.base import Urls
from unischema.sources.ignored import NAMES_KEPT, UNFINISHED_FILES, Ignored, Tally, kind_of
from unischema.sources.inputs import NO_JOB, Input, Item, JobState, Listing, ReadContext, TaskInput
from unischema.sources.splits import SplitSource
from unischema.storage import FileInfo, Storage, urls
from unischema.storage.backends.base import check_unchanged
from unischema.storage.patterns import MAX_BRACE_NAMES, is_unfinished
from unischema.storage.streams import open_plain
from unischema.tar import reader
from unischema.tar import samples as tar_samples
from unischema.tar.index import TarIndex
from unischema.tar.names import KeySplit
from unischema.tar.samples import MAX_SPOOL_BYTES, TarOptions, TarSample
from unischema.text.decoding import respelt

TAR_NAME = re.compile(r"\.(tar(\.(gz|bz2|xz|zst|zstd|lz4))?|tgz|tbz2?|txz|tzst)$", re.IGNORECASE)
_CUT_FROM_BYTES = 96 << 20
_PART_BYTES = 64 << 20
_PART_SAMPLES = 32_768
_GROUP_BYTES = 16 << 20
_GROUP_TARS = 64
_COUNTED_ENTRIES = 1024
_PEEK_SAMPLES = 256
_PEEK_BYTES = 32 << 20


@dataclass(frozen=True)
class TarSource(SplitSource):
    """Tar shards in any usual compression: a file, a folder, a glob, a brace pattern or a list of those.

    Args:
        url: The shards.
        key_split: "last" ends a key at the last dot, for names like `22.05.png`.
        splits: By split, its files, as paths or patterns that start at the folder `url`.
        max_brace_names: The most names that a brace pattern may stand for.
        max_spool_bytes: The largest temporary copy of a compressed tar whose members are scattered.
        **options: Those of every `Source`.

    Raises:
        UsageError: An option is wrong. When the job runs: there is no tar.
        DataError: When the job runs: a tar is cut short or damaged.

    Example:
        >>> import pathlib, tarfile
        >>> from unischema import materialize, open_dataset
        >>> from unischema.sources import TarSource
        >>> _ = pathlib.Path("a.cls").write_text("7")
        >>> with tarfile.open("shard.tar", "w") as shard:
        ...     shard.add("a.cls")
        >>> source = TarSource("shard.tar", fields={"label": "cls"})
        >>> _ = materialize(source, {"fields": {"label": "int64"}}, "labels", engine="local", workers=1)
        >>> int(open_dataset("labels")[0].label)
        7
    """

    type_name: ClassVar[str] = "tar"
    archive_names = ZIP_NAME

    url: Urls
    key_split: KeySplit = field(default="first", kw_only=True)
    max_brace_names: int = field(default=MAX_BRACE_NAMES, kw_only=True)
    max_spool_bytes: int = field(default=MAX_SPOOL_BYTES, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.max_brace_names, "max_brace_names")
        check_count(self.max_spool_bytes, "max_spool_bytes")
        self._options()

    def _options(self, context: ReadContext | None = None) -> TarOptions:
        """In a job, the members that nothing takes aren't read."""
        wanted = None
        if context and not (context.takes_all or self.transform):
            taken = frozenset(map(folded, {*taken_entries(self.fields, context.schema), "__source__"}))
            wanted = functools.partial(_is_among, taken)
        return TarOptions(
            self.key_split, self.max_member_bytes, False, self.max_sample_bytes, self.max_spool_bytes, wanted
        )

    def discover(self, storage: Storage, job: JobState = NO_JOB) -> list[Listing]:
        return [source._listing(name, storage, job) for name, source in self.by_split()]

    def _listing(self, split: str | None, storage: Storage, job: JobState) -> Listing:
        shards: dict[str, FileInfo] = {}
        ignored = Tally()
        for found in files.finished(self.url, storage, self.max_brace_names, ignored):
            if found.is_dir:
                below = list(storage.walk(found.url))
                tars = tars_among(below, found.url, storage)
                taken = {*(file.url for file in tars), *job.class_files}
                ignored.add(
                    *(Ignored.file(urls.relative(file.url, found.url)) for file in below if file.url not in taken)
                )
            else:
                tars = [found]
            shards |= {shard.url: shard for shard in tars}
        if not shards and not any(each.kind == UNFINISHED_FILES for each in ignored):
            raise NotFoundError(
                f"No tar is at {urls.redact(str(self.url))}. Check the path; for loose files, use `type: images`."
            )
        inputs = [
            Input(name, (shard,), is_shard=True)
            for name, shard in files.identified(without_aliases(shards.values(), ignored))
        ]
        return Listing(inputs, split, ignored, {"cls": ()})

    def member_extensions(self, schema: Unischema) -> Mapping[str, str]:
        rules = {} if self.transform else parse_rules(self.fields, schema, {})
        whole = {name: rule.origins[0] for name, rule in rules.items() if rule.origins and rule.origins[0].path is None}
        return {name: plain_extension(each.text.lower()) for name, each in whole.items() if each.text[:2] != "__"}

    def plan(self, inputs: Sequence[Input], storage: Storage, engine: Engine) -> list[TaskInput]:
        cut = functools.partial(_parts, storage, self._options())
        batched = functools.partial(files.batches, max_bytes=_GROUP_BYTES, max_inputs=_GROUP_TARS)
        return files.with_large_shards_cut(inputs, _CUT_FROM_BYTES, cut, batched, engine)

    def read(self, task_input: TaskInput, context: ReadContext) -> Iterator[Item]:
        storage, options = context.storage, self._options(context)
        for shard in task_input.inputs:
            (file,) = shard.files
            if task_input.detail is None:
                ignored = tar_samples.StrayMembers()
                yield from self._items(shard, reader.read_file(storage, file.url, options, ignored), options)
            else:
                part = task_input.detail_as(TarIndex)
                ignored = part.ignored
                with storage.open(file.url) as stream:
                    yield from self._items(shard, part.read(stream, options), options, part.first)
                # The index of an earlier file would have cut this one at the wrong places.
                check_unchanged(file, storage.stat(file.url))
            if ignored.count:
                yield Ignored(ignored.count, "members that belong to no sample", tuple(ignored.examples))

    def preview(self, listing: Listing, context: ReadContext, engine: Engine) -> Iterator[Item]:
        """Each shard's samples from its start: only the first few, where that spares a pass over a large one."""
        storage, options = context.storage, self._options(context)
        for shard in listing.inputs:
            peeked = self._peek(shard, storage) if files.size_of(shard) > _PEEK_BYTES else []
            yield from self._items(shard, peeked or reader.read_file(storage, shard.files[0].url, options), options)

    def _peek(self, shard: Input, storage: Storage) -> list[TarSample]:
        """Nothing if the members seem to be scattered, as these samples would then be partial."""
        peeked: list[TarSample] = []
        size = 0
        with (
            storage.open(shard.files[0].url) as stream,
            contextlib.closing(reader.streamed_samples(stream, shard.id, self._options())) as samples,
        ):
            try:
                for sample in itertools.islice(samples, _PEEK_SAMPLES):
                    peeked.append(sample)
                    if (size := size + sum(map(len, sample.entries.values()))) > _PEEK_BYTES:
                        break
            except DataError:
                return []
        whole = sum(len(sample.entries) > 1 for sample in peeked)
        return peeked if 2 * whole > len(peeked) and not any(sample.fault for sample in peeked) else []

    def _items(self, shard: Input, samples: Iterable[TarSample], options: TarOptions, first: int = 0) -> Iterator[Item]:
        is_wanted = functools.lru_cache(1024)(options.wanted or bool)
        named: Counter[str] = Counter()
        unnamed: Counter[str] = Counter()
        for position, sample in enumerate(samples, first):
            if sample.fault:
                sample.fault.source = shard.id
                yield sample.fault
                continue
            sample.source = shard.id
            key = respelt(sample.key, self.encoding)
            yield Sample(shard.id, key, position, {**sample.entries, "__key__": key, "__source__": sample.origin})
            for name in itertools.filterfalse(is_wanted, sample.entries):
                if named[name] < NAMES_KEPT:
                    named.update([name] if len(named) < _COUNTED_ENTRIES else [])
                    yield Ignored.file(f"{key}.{name}")
                else:  # most shards have the same few extensions throughout, and counting those is quicker
                    unnamed[name] += 1
        yield from (Ignored(count, kind_of(f"key.{name}")) for name, count in unnamed.items())


def _is_among(taken: frozenset[str], entry: str) -> bool:
    return folded(entry) in taken


def _parts(storage: Storage, options: TarOptions, shard: Input) -> list[TarIndex]:
    index = reader.index_file(storage, shard.files[0].url, options)
    return [] if index is None else index.cut(_PART_BYTES, _PART_SAMPLES)


def tars_among(below: Sequence[FileInfo], folder: str, storage: Storage) -> list[FileInfo]:
    """The tars of a folder, known by name or else by content. Hidden and unfinished files are left out."""
    paths = ((file, urls.relative(file.url, folder)) for file in below)
    visible = [file for file, path in paths if not files.is_hidden(path) and not is_unfinished(path)]
    unsure = [file.url for file in visible if file.size != 0 and not TAR_NAME.search(file.url)]
    verdicts = files.each_url(functools.partial(starts_like_tar, storage), unsure, storage)
    by_content = set(itertools.compress(unsure, verdicts))
    return [file for file in visible if file.url in by_content or TAR_NAME.search(file.url)]


def starts_like_tar(storage: Storage, url: str) -> bool:
    try:
        with open_plain(storage, url) as stream:
            return stream.read(262)[257:] == b"ustar"
    except DataError:
        return False
