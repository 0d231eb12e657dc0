"""`TarIterator`: the samples of any number of shards, as dicts."""

import contextlib
import os
import random
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from unischema.errors import NotFoundError, UsageError
from unischema.storage import urls
from unischema.storage.backends.commands import NoOutputError
from unischema.storage.store import Storage
from unischema.tar import places
from unischema.tar.names import KeySplit
from unischema.tar.reader import Samples, regrouped_samples, streamed_samples
from unischema.tar.samples import MAX_MEMBER_BYTES, StrayMembers, TarOptions

MISSING_SHARD = (NotFoundError, NoOutputError)


def read_shard(
    name: str,
    storage: Storage,
    options: TarOptions,
    *,
    regroup: bool | None = None,
    salvage: bool = False,
    ignored: StrayMembers | None = None,
) -> Samples:
    """One shard's samples. By default a file that can seek is regrouped, and anything else is streamed."""
    with places.open_input(name, storage) as file:
        if file.seekable() if regroup is None else regroup:
            url = urls.normalize(name) if places.is_plain_url(name) else None
            yield from regrouped_samples(
                file,
                places.label(name),
                options,
                ignored,
                reopen=(lambda: storage.open(url)) if url else None,
                salvage=salvage,
            )
        else:
            yield from streamed_samples(file, places.label(name), options, ignored)


class TarIterator:
    """Yields a dict a sample: `__key__`, `__source__`, and each member's bytes by lower-case extension.

    It can be iterated again. Shards are opened, and their faults raised, while it is iterated.

    Args:
        url: A path or URL, a list of them, `-` or `pipe:COMMAND`. A single one may end in `#FIRST,LAST` to take
            that range of samples.
        braceexpand: Whether to expand brace patterns and globs.
        shuffle: Whether to permute the shards, once.
        allow_missing: Whether to skip a missing shard, with a note on standard error.
        seed: Decides the order of `shuffle`.
        suffixes: The only extensions to keep.
        decoder: Is called with each dict, and its result is yielded instead.
        regroup: Whether to index a shard first, so that a sample's members needn't be adjacent. By default files
            are indexed, and pipes aren't.
        key_split: Whether a member's key ends at the "first" or the "last" dot of its file name.
        max_member_bytes: A larger member is an error.
        storage_options: Credentials and endpoints for the store.

    Raises:
        UsageError: An argument is invalid.
        NotFoundError: A shard is missing.
        DataError: A shard is damaged or cut short, or a sample can't be read whole.

    Example:
        >>> from unischema.tar import TarIterator, TarWriter
        >>> with TarWriter("pets.tar") as writer:
        ...     _ = writer.write({"__key__": "cat", "cls": "0", "txt": "asleep"})
        >>> list(TarIterator("pets.tar", suffixes=["txt"]))
        [{'__key__': 'cat', '__source__': 'pets.tar', 'txt': b'asleep'}]
    """

    def __init__(
        self,
        url: urls.UrlLike | Iterable[urls.UrlLike],
        braceexpand: bool = True,
        shuffle: bool = False,
        allow_missing: bool = False,
        *,
        seed: int = 0,
        suffixes: Collection[str] | None = None,
        decoder: Callable[[dict[str, Any]], Any] | None = None,
        regroup: bool | None = None,
        key_split: KeySplit = "first",
        max_member_bytes: int = MAX_MEMBER_BYTES,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(url, str | os.PathLike):
            name, self._range = places.split_range(os.fspath(url))
            patterns = [name]
        elif isinstance(url, Iterable) and not hasattr(url, "read") and not isinstance(url, bytes):
            patterns, self._range = [os.fspath(pattern) for pattern in url], slice(0, None)
        else:
            raise UsageError(f"TarIterator takes a path, a URL or a list of them, not {type(url).__name__}.")
        if braceexpand:
            storage = Storage(storage_options)
            patterns = [name for pattern in patterns for name in places.expand(pattern, storage)]
        if shuffle:
            random.Random(seed).shuffle(patterns)
        if isinstance(suffixes, str):
            suffixes = [suffixes]
        self.urls = patterns
        self._allow_missing = allow_missing
        self._suffixes = None if suffixes is None else {suffix.lower().lstrip(".") for suffix in suffixes}
        self._decoder = decoder
        self._regroup = regroup
        self._options = TarOptions(key_split, max_member_bytes)
        self._storage_options = storage_options

    def __iter__(self) -> Iterator[Any]:
        with contextlib.closing(self._samples()) as samples:
            for sample in islice(samples, self._range.start, self._range.stop):
                if sample.fault:
                    raise sample.fault
                kept = sample.entries
                if self._suffixes is not None:
                    kept = {name: value for name, value in kept.items() if name in self._suffixes}
                fields: dict[str, Any] = {"__key__": sample.key, "__source__": sample.origin}
                fields |= {name: value for name, value in kept.items() if name not in fields}
                yield self._decoder(fields) if self._decoder else fields

    def _samples(self) -> Samples:
        storage = Storage(self._storage_options)
        for name in self.urls:
            try:
                shard = read_shard(name, storage, self._options, regroup=self._regroup)
                with contextlib.closing(shard):
                    source = urls.redact(name)
                    for sample in shard:
                        sample.source = source
                        yield sample
            except MISSING_SHARD as error:
                if not self._allow_missing:
                    raise
                print(f"Skipped a missing shard: {error}", file=sys.stderr)
