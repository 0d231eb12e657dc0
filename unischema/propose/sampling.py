"""Some rows of each split of a proposed source, read as a job would read them."""

import contextlib
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from unischema.engines.local import LocalEngine
from unischema.engines.progress import log_lines
from unischema.errors import DataError
from unischema.mapping.entry_names import plain_extension
from unischema.mapping.samples import Sample
from unischema.propose.proposal import Proposal
from unischema.propose.survey import visible_files
from unischema.propose.values import cell_type
from unischema.schema import Unischema
from unischema.schema.images import header
from unischema.sources import SparkSource, files
from unischema.sources.base import Source
from unischema.sources.ignored import Tally
from unischema.sources.inputs import Input, Item, Listing, ReadContext, TaskInput, samples_of
from unischema.sources.layouts.base import ImageLayout
from unischema.storage import Storage, urls
from unischema.storage.compression import inflate
from unischema.storage.streams import open_plain
from unischema.text import read_json_lines

_SAMPLES = 400
_SHARDS = 4
_TAR_SAMPLES = 2000
_ROWS = 100_000
_HELD_BYTES = 256 << 20
_DOTTED_ENTRIES = 32
_HEADS = 50_000

T = TypeVar("T")


@dataclass
class Sampled:
    source: Source
    storage: Storage
    listings: Sequence[Listing]
    samples: list[dict[str, Any]] = field(default_factory=list)
    problems: list[DataError] = field(default_factory=list)
    """Those of the samples that were read."""
    places: list[str] = field(default_factory=list)
    """For each sample, what a message calls it."""
    ignored: Tally = field(default_factory=Tally)

    @classmethod
    def of(cls, proposal: Proposal, storage: Storage) -> "Sampled":
        """Each split gets its share of the samples, as one split may lack what the others have."""
        source = proposal.make_source(upright=True)  # so that annotations come as they were drawn
        sampled = cls(source, source.view(storage), proposal.listings)
        for listing in sampled.listings:
            held = 0
            for item in itertools.islice(samples_of(sampled._items(listing)), _ROWS):
                if isinstance(item, DataError):
                    sampled.problems.append(item)
                elif isinstance(item, Sample):
                    held += sampled._add(item)
                else:
                    sampled.ignored.add(item)
                if held > _HELD_BYTES // len(sampled.listings):
                    break
        return sampled

    def _items(self, listing: Listing) -> Iterator[Item]:
        source, inputs = self.source, [each for each in listing.inputs if not each.problem]
        context = ReadContext(self.storage, Unischema("Sampled", []), {}, takes_all=True)
        if isinstance(source, SparkSource):
            yield from _rows_without_spark(source.for_split(listing.name), self.storage)
        elif inputs and inputs[0].is_shard and source.type_name != "table":
            for shard in {each.id: each for each in (*spread(inputs, _SHARDS), inputs[-1])}.values():
                items = source.preview(Listing([shard]), context, LocalEngine(1, log_lines))
                yield from itertools.islice(samples_of(items), _TAR_SAMPLES if source.type_name == "tar" else _SAMPLES)
        else:
            # One input of each kind, so that a rare empty cell or missing sidecar is seen; then an even spread.
            kinds = list({_kind_of(each): each for each in inputs}.values())[:_SAMPLES]
            chosen = {each.id: each for each in [*self._turned(inputs), *kinds, *spread(inputs, _SAMPLES)]}
            yield from source.read(TaskInput(list(chosen.values())), context)

    def _turned(self, inputs: list[Input]) -> list[Input]:
        """Annotated photos with an EXIF rotation. An even sample may miss them, but they decide `upright`."""
        has_followers = isinstance(self.source, ImageLayout) and self.source.followers
        if len(inputs) <= _SAMPLES or not has_followers or self.source.type_name == "yolo":
            return []

        def is_turned(url: str) -> bool:
            with contextlib.suppress(DataError):
                if b"exif" in self.storage.read(url, 0, 1 << 10).lower():
                    return header.probe(self.storage.read(url, 0, 1 << 18)).orientation != 1
            return False

        scanned = spread(inputs, _HEADS // (10 if self.storage.backend(inputs[0].files[0].url).remote else 1))
        answers = files.each_url(is_turned, [each.files[0].url for each in scanned], self.storage)
        return spread(list(itertools.compress(scanned, answers)), _SAMPLES // 4)

    def _add(self, sample: Sample) -> int:
        """Keep a sample, and return its size. An entry such as `txt.gz` is decompressed and kept as `txt`."""
        entries = {}
        try:
            for name, value in sample.entries.items():
                if isinstance(value, bytes) and plain_extension(name) != name:
                    name, value = plain_extension(name), inflate(value, "", self.source.max_member_bytes)
                entries[name] = value
        except DataError as error:
            self.problems.append(error.at(source=sample.source, member=sample.member))
            return 0
        self.samples.append(entries)
        is_one_file = sample.source.endswith(sample.member) or sample.member.startswith("line ")
        self.places.append(sample.source if is_one_file else f"{sample.source} ({sample.member})")
        return _size(list(entries.values()))

    @property
    def listed_problems(self) -> list[DataError]:
        """The problems that the listings found, among all inputs."""
        return [reject for listing in self.listings for each in listing.inputs if (reject := each.reject())]

    @property
    def entries(self) -> list[str]:
        """The names of the entries that have a value in some sample."""
        return list(dict.fromkeys(entry for sample in self.samples for entry in sample if sample[entry] is not None))

    @property
    def all_entries(self) -> list[str]:
        return list(dict.fromkeys(entry for sample in self.samples for entry in sample))

    def values(self, *entries: str) -> list[Any]:
        """For each sample, the first of these entries that it has, or None."""
        return [next((sample[entry] for entry in entries if entry in sample), None) for sample in self.samples]

    def has_any(self, entry: str) -> bool:
        """Whether an entry that holds a list has an item in some sample."""
        return any(value is not None and len(value) for value in self.values(entry))

    def has_classes(self, entry: str) -> bool:
        is_declared = any(entry in each.class_maps or each.class_names.get(entry) for each in self.listings)
        return is_declared or entry in self.source.listed_classes()

    def has_dots_in_keys(self) -> bool:
        """Whether dots in names such as `cat.1.jpg` gave each file its own entry name. Real entry names recur."""
        return sum("." in entry for entry in self.entries) > max(_DOTTED_ENTRIES, len(self.samples) // 2)


def spread(items: list[T], count: int) -> list[T]:
    return items[:: math.ceil(len(items) / count) or 1]


def _kind_of(each: Input) -> tuple[object, ...]:
    """What decides an input's entries and their types: its kinds of files, its depth and its row's kinds of cells."""
    stem = urls.basename(each.files[0].url).rpartition(".")[0] if each.files else ""
    names = (urls.basename(file.url) for file in each.files)
    kinds: list[object] = [name.removeprefix(stem) if name.startswith(stem) else name[-4:] for name in names]
    if each.state.startswith('{"') and "\n" not in each.state:
        row = json.loads(each.state)
        kinds += [(key, type(cell), min(len(cell), 2) if isinstance(cell, list) else 0) for key, cell in row.items()]
    elif each.state.startswith('["') and each.state.endswith('"]') and "\n" not in each.state:
        kinds += map(cell_type, json.loads(each.state))
    return each.id.count("/"), bool(each.state), *kinds


def _size(value: object) -> int:
    if isinstance(value, list):
        return sum(map(_size, value))
    return len(value) if isinstance(value, bytes | str) else getattr(value, "nbytes", 0)


def _rows_without_spark(source: SparkSource, storage: Storage) -> Iterator[Sample]:
    """The first rows of the JSON Lines or ORC files that Spark is to read, as starting Spark takes long."""
    for file in visible_files(source.url or (), storage):
        with open_plain(storage, file.url) as stream:
            rows: Iterator[tuple[int, Any]]
            if source.format == "orc":
                from pyarrow import orc

                table = orc.ORCFile(stream)
                rows = enumerate(table.read_stripe(0).slice(0, _ROWS).to_pylist() if table.nstripes else ())
            else:
                rows = read_json_lines(stream, urls.redact(file.url))
            yield from (Sample(file.url, "", at, row) for at, row in rows if isinstance(row, dict))
