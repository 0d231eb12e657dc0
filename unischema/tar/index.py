"""Where each sample's members lie in an uncompressed tar."""

import operator
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import BinaryIO

from unischema.errors import DataError
from unischema.tar.headers import TarCursor
from unischema.tar.samples import StrayMembers, TarOptions, TarSample, too_large_sample

_WINDOW_BYTES = 32 << 20
_WINDOW_MEMBERS = 1 << 15
_SMALL_MEMBER_SPAN = 1 << 12
"""Members that lie closer than this on average are read with one call."""


@dataclass(frozen=True, slots=True)
class TarIndex:
    """Samples in the order of their first members. Flat arrays, so that it is small and quick to pickle."""

    source: str
    keys: bytes
    key_starts: "array[int]"
    member_starts: "array[int]"
    """Sample `i` has the members from `member_starts[i]` up to `member_starts[i + 1]`."""
    offsets: "array[int]"
    sizes: "array[int]"
    extension_ids: "array[int]"
    extensions: tuple[str, ...]
    faults: dict[int, tuple[str, str]]
    """For each unreadable sample, the bad member's name and the reason. Such a sample has no members here."""
    ignored: StrayMembers = field(default_factory=StrayMembers)
    first: int = 0
    """The position of this index's first sample in the whole file."""

    def __len__(self) -> int:
        return len(self.member_starts) - 1

    @property
    def content_bytes(self) -> int:
        return sum(self.sizes)

    @property
    def in_order(self) -> bool:
        """Whether `read` only ever moves forwards, so that it needs no seekable stream."""
        return all(map(operator.lt, self.offsets, self.offsets[1:]))

    def key(self, sample: int) -> str:
        spelt = self.keys[self.key_starts[sample] : self.key_starts[sample + 1]]
        return spelt.decode("utf-8", "surrogateescape")

    def part(self, start: int, stop: int) -> "TarIndex":
        """The index of a range of samples. The ignored files go with the range that starts at 0."""
        stop = min(stop, len(self))
        start = min(start, stop)
        low, high, key_base = self.member_starts[start], self.member_starts[stop], self.key_starts[start]
        return TarIndex(
            self.source,
            self.keys[key_base : self.key_starts[stop]],
            array("q", [place - key_base for place in self.key_starts[start : stop + 1]]),
            array("q", [place - low for place in self.member_starts[start : stop + 1]]),
            self.offsets[low:high],
            self.sizes[low:high],
            self.extension_ids[low:high],
            self.extensions,
            {sample - start: fault for sample, fault in self.faults.items() if start <= sample < stop},
            self.ignored if start == 0 else StrayMembers(),
            self.first + start,
        )

    def cut(self, content_bytes: int, max_samples: int | None = None) -> list["TarIndex"]:
        """Split the index into parts. Each part ends with the sample that brings it to either limit."""
        bounds, size = [0], 0
        for sample, (low, high) in enumerate(pairwise(self.member_starts)):
            if sample > bounds[-1] and (size >= content_bytes or sample - bounds[-1] == max_samples):
                bounds.append(sample)
                size = 0
            size += sum(self.sizes[low:high])
        return [self.part(start, stop) for start, stop in pairwise([*bounds, len(self)])]

    def read(self, stream: BinaryIO, options: TarOptions | None = None) -> Iterator[TarSample]:
        """The samples, from a stream that stands at the start of the uncompressed tar."""
        options = options or TarOptions()
        cursor, starts, sizes = TarCursor(stream), self.member_starts, self._sizes_to_read(options)
        faults = dict(self.faults)
        for window, too_large in self._windows(sizes, options.sample_limit):
            members = range(starts[window.start], starts[window.stop])
            if too_large:
                last = window[-1]
                faults[last] = (self.key(last), too_large_sample(too_large, options.sample_limit))
                members = range(members.start, starts[last])
            contents, first = self._contents(cursor, members, sizes), members.start
            names = list(map(self.extensions.__getitem__, self.extension_ids[first : members.stop]))
            for sample in window:
                if sample in faults:
                    member, reason = faults[sample]
                    yield TarSample(self.key(sample), {}, DataError(reason, source=self.source, member=member))
                else:
                    held = slice(starts[sample] - first, starts[sample + 1] - first)
                    yield TarSample(self.key(sample), dict(zip(names[held], contents[held], strict=True)))
            del contents  # free the memory before the next window is read

    def _contents(self, cursor: TarCursor, members: range, all_sizes: "array[int]") -> list[bytes]:
        offsets, sizes = self.offsets[members.start : members.stop], all_sizes[members.start : members.stop]
        start, end = min(offsets, default=0), max(map(operator.add, offsets, sizes), default=0)
        if end - start <= _SMALL_MEMBER_SPAN * len(members) and start >= cursor.position:
            data = self._content(cursor, start, end - start)
            return [data[at - start : at - start + size] for at, size in zip(offsets, sizes, strict=True)]
        # Scattered members are fetched in file order.
        order = sorted(range(len(members)), key=offsets.__getitem__)
        contents = {at: self._content(cursor, offsets[at], sizes[at]) for at in order if sizes[at]}
        return [contents.get(at, b"") for at in range(len(members))]

    def _sizes_to_read(self, options: TarOptions) -> "array[int]":
        wanted = list(map(options.wanted, self.extensions)) if options.wanted else []
        if all(wanted):
            return self.sizes
        return array("q", [size * wanted[kind] for size, kind in zip(self.sizes, self.extension_ids, strict=True)])

    def _windows(self, sizes: "array[int]", sample_limit: int) -> Iterator[tuple[range, int]]:
        """Yields ranges of samples to read together, each with its last sample's size if over the limit, else 0."""
        limit = 1 << 18 if self.in_order else _WINDOW_BYTES  # a small window stays in the processor's cache
        start = size = 0
        for sample, (low, high) in enumerate(pairwise(self.member_starts)):
            size += (own := sum(sizes[low:high]))
            if size >= limit or own > sample_limit or high - self.member_starts[start] >= _WINDOW_MEMBERS:
                yield range(start, sample + 1), own if own > sample_limit else 0
                start, size = sample + 1, 0
        yield range(start, len(self)), 0

    def _content(self, cursor: TarCursor, offset: int, size: int) -> bytes:
        if not size:
            return b""
        if cursor.move_to(offset) and len(data := cursor.read(size)) == size:
            return data
        raise DataError(
            f"the archive is cut short at offset {cursor.position:,}: it changed while it was being read. "
            "Try again when it is complete.",
            source=self.source,
        )
