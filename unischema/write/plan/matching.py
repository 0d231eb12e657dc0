"""Finding the records whose main file has the content of an input's, under any name and in any compression.

Moves and copies are both found in two steps. `lookalikes` reads only the first bytes of shards, and `same_content` then
reads only the files that one of those records could describe.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from unischema.dataset.ledger.records import SourceRecord
from unischema.sources.inputs import Input
from unischema.storage import urls
from unischema.write.plan.baseline import Baseline
from unischema.write.plan.contents import ContentHashes, Pieces

_COMPRESSED_NAME = re.compile(r"\.(?:gz|bz2|xz|zstd?|lz4|(t)(?:gz|bz2?|xz|zst))\Z", re.IGNORECASE)
_CONTENT_ETAG = re.compile(r'"?[0-9a-f]{32}(-\d+)?"?')
"""An MD5, or S3's hash of a multipart upload. Other ETags may be alike for different files."""


def plain_name(name: str) -> str:
    """`a.tar` for `a.tar.gz` and for `a.tgz`."""
    return _COMPRESSED_NAME.sub(lambda found: ".tar" if found[1] else "", name)


def lookalikes(
    baseline: Baseline, inputs: Sequence[Input], among: Callable[[SourceRecord], object]
) -> list[SourceRecord]:
    baseline.contents.load_heads(each.files[0] for each in inputs if each.is_shard)
    traits = {trait for each in inputs for trait in _traits_of_input(each, baseline.contents)}
    return baseline.latest(lambda r: r.files and among(r) and not traits.isdisjoint(_traits_of(r))) if inputs else []


def same_content(
    inputs: Sequence[Input], records: Sequence[SourceRecord], contents: ContentHashes
) -> list[tuple[list[Input], list[SourceRecord]]]:
    """Groups of inputs and records that have one content. A file isn't read if its ETag vouches for it."""
    held: dict[Hashable, list[SourceRecord]] = defaultdict(list)
    divisions: dict[Hashable, set[tuple[int, int]]] = defaultdict(set)
    for record in records:
        known = record.files[0]
        if _CONTENT_ETAG.fullmatch(known.etag or ""):
            held[known.size, known.etag].append(record)
        if known.checksums:
            held[tuple(known.checksums)].append(record)
            for trait in _traits_of(record):
                divisions[trait].add((known.size, len(known.checksums)))

    def ways_to_read(each: Input) -> set[Pieces]:
        file = each.files[0]
        recorded = {one for trait in _traits_of_input(each, contents) for one in divisions.get(trait, ())}
        stored = {Pieces(file, count) for size, count in recorded if size == file.size}
        inflated = {Pieces(file, count, size if count > 1 else 0) for size, count in recorded}
        return stored | inflated if contents.is_compressed(file) else stored

    unsettled = {each.id: ways_to_read(each) for each in inputs if (each.files[0].size, each.files[0].etag) not in held}
    contents.load(way for ways in unsettled.values() for way in ways)
    groups: dict[Hashable, list[Input]] = defaultdict(list)
    for each in inputs:
        keys = [(each.files[0].size, each.files[0].etag), *map(contents.checksums, unsettled.get(each.id, ()))]
        for key in filter(held.__contains__, keys):
            groups[key].append(each)
    return [(alike, held[key]) for key, alike in groups.items()]


def _traits_of_input(each: Input, contents: ContentHashes) -> tuple[Hashable, ...]:
    file = each.files[0]
    return (head, file.size, plain_name(urls.basename(file.url))) if (head := contents.head(file)) else (file.size,)


def _traits_of(record: SourceRecord) -> tuple[Hashable, ...]:
    """Formats 1 and 2 recorded no head, so a shard of theirs is known by its size or its name."""
    known = record.files[0]
    if known.head:
        return (known.head,)
    return (known.size, plain_name(known.name)) if record.options is None else (known.size,)
