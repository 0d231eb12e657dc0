"""Grouping a tar's members into samples, wherever they lie."""

from array import array
from collections.abc import Callable, Iterator
from typing import BinaryIO

from unischema.tar.headers import Kind, Member, Scanner
from unischema.tar.index import TarIndex
from unischema.tar.keyset import KeyList
from unischema.tar.links import follow
from unischema.tar.names import clean_name, plain_key, split_name
from unischema.tar.samples import DUPLICATE, StrayMembers, TarOptions, refusal

_NONE = -1
_FILE = Kind.FILE


def build_index(stream: BinaryIO, source: str, options: TarOptions) -> TarIndex:
    """Index an uncompressed tar from its headers. `source` names it in errors."""
    builder = IndexBuilder(source, options)
    builder.scan(stream)
    return builder.finish()


class IndexBuilder:
    """Builds a `TarIndex`. Concatenated archives count as separate shards: no sample or link spans two of them."""

    def __init__(self, source: str, options: TarOptions) -> None:
        self._source = source
        self._options = options
        self._ignored = StrayMembers()
        self._extension_ids: dict[str, int] = {}
        self._spellings: list[str] = []
        # One entry for each member. `_previous` links each sample's members from the last to the first.
        self._offsets, self._sizes = array("q"), array("q")
        self._extensions, self._previous = array("i"), array("i")
        # One entry for each sample.
        self._keys = KeyList()
        self._last_member = array("i")
        self._faults: dict[int, tuple[str, str]] = {}
        self._scattered = False
        # The state of the current run of adjacent members with the same key.
        self._current_key: str | None = None
        self._current_sample = _NONE
        self._current_extensions: set[str] = set()
        # Reset at the end of each concatenated archive.
        self._other_members: dict[str, Member] = {}
        """Possible link targets that aren't readable files of a sample, keyed by name."""
        self._links: list[tuple[int, int, Member]] = []
        self._decomposed: dict[str, str] = {}
        """Maps a key's NFC form to its first spelling, if that had decomposed accents."""

    def scan(self, stream: BinaryIO, never_read: Callable[[Member], None] | None = None) -> None:
        """Index the stream's members. `never_read` is called with each refused member before its content is skipped."""
        archive = 0
        folder = Kind.FOLDER
        for member in Scanner(stream, self._source):
            if member.archive != archive:
                self._end_archive()
                archive = member.archive
            if member.kind is not folder:
                self._add(member)
                if never_read and refusal(member, self._options):
                    never_read(member)

    def finish(self) -> TarIndex:
        """The index of what was scanned, even if `scan` ended in an error."""
        self._end_archive()
        lowered = [spelling.lower() for spelling in self._spellings]
        if self._scattered or self._faults:
            starts = self._regroup(lowered)
        else:
            starts = array("q", [0])
            starts.extend(last + 1 for last in self._last_member)
        return TarIndex(
            self._source,
            bytes(self._keys.spelt),
            self._keys.starts,
            starts,
            self._offsets,
            self._sizes,
            self._extensions,
            tuple(self._spellings if self._options.keep_case else lowered),
            self._faults,
            self._ignored,
        )

    def _regroup(self, lowered: list[str]) -> "array[int]":
        """Put the members in the order of their samples, leaving out those of faulty ones."""
        order, starts = array("i"), array("q", [0])
        for sample in range(len(self._keys)):
            members = list(self._members_of(sample))[::-1]
            seen = set()
            for extension in map(self._extensions.__getitem__, members):
                if lowered[extension] in seen:
                    key = self._keys[sample].decode("utf-8", "surrogateescape")
                    self._faults.setdefault(sample, (f"{key}.{self._spellings[extension]}", DUPLICATE))
                seen.add(lowered[extension])
            if sample not in self._faults:
                order.extend(members)
            starts.append(len(order))
        self._offsets = array("q", map(self._offsets.__getitem__, order))
        self._sizes = array("q", map(self._sizes.__getitem__, order))
        self._extensions = array("i", map(self._extensions.__getitem__, order))
        return starts

    def _add(self, member: Member) -> None:
        name = member.name = clean_name(member.name)
        is_file = member.kind is _FILE
        parts = None if not is_file and member.kind is Kind.DEVICE else split_name(name, self._options.key_split)
        if parts is None:
            self._ignored.add(name)
            if not name.startswith("._", name.rfind("/") + 1):  # macOS adds one of these for every file
                self._other_members[name] = member
            return
        key, extension = parts
        key = key if key.isascii() else self._first_spelling(key)
        if key != self._current_key or member.starts_sample:
            self._turn_to(key, member.starts_sample)
        sample = self._current_sample
        if (lowered := extension.lower()) in self._current_extensions:
            self._faults.setdefault(sample, (name, DUPLICATE))
        self._current_extensions.add(lowered)
        if extension not in self._extension_ids:
            self._extension_ids[extension] = len(self._spellings)
            self._spellings.append(extension)
        place = len(self._offsets)
        self._previous.append(self._last_member[sample])
        self._last_member[sample] = place
        self._offsets.append(member.offset)
        self._sizes.append(member.size)
        self._extensions.append(self._extension_ids[extension])
        if is_file and member.size <= self._options.max_member_bytes:
            return
        self._other_members[name] = member
        if reason := refusal(member, self._options):
            self._faults.setdefault(sample, (name, reason))
        else:
            self._links.append((sample, place, member))

    def _first_spelling(self, key: str) -> str:
        """The first spelling seen of this key, so that keys differing only in Unicode normalisation are one sample."""
        plain = plain_key(key)
        if plain != key and self._keys.find(plain.encode("utf-8", "surrogateescape")) is None:
            self._decomposed.setdefault(plain, key)
        return self._decomposed.get(plain, plain)

    def _turn_to(self, key: str, anew: bool) -> None:
        spelt = key.encode("utf-8", "surrogateescape")
        sample = None if anew else self._keys.find(spelt)
        if sample is None:
            sample = self._keys.append(spelt)
            self._last_member.append(_NONE)
        else:
            self._scattered = True
        self._current_key, self._current_sample, self._current_extensions = key, sample, set()

    def _end_archive(self) -> None:
        for sample, place, link in self._links:
            target = follow(link, self._named)
            if target is None:
                reason = (
                    f"it is a link to {link.link!r}, which is not a file in this archive. "
                    "Pack the archive with `tar --dereference`."
                )
                self._faults.setdefault(sample, (link.name, reason))
            elif refused := refusal(target, self._options):
                self._faults.setdefault(sample, (link.name, refused))
            else:
                self._offsets[place], self._sizes[place] = target.offset, target.size
        self._current_key, self._other_members, self._links = None, {}, []
        self._decomposed = {}
        self._keys.forget()

    def _named(self, name: str) -> Member | None:
        if name in self._other_members:
            return self._other_members[name]
        key, extension = split_name(name, self._options.key_split) or ("", "")
        sample = self._keys.find(
            self._decomposed.get(plain_key(key), plain_key(key)).encode("utf-8", "surrogateescape")
        )
        for member in () if sample is None else self._members_of(sample):
            if self._spellings[self._extensions[member]] == extension:
                return Member(name, Kind.FILE, self._offsets[member], self._sizes[member], archive=0)
        return None

    def _members_of(self, sample: int) -> Iterator[int]:
        member = self._last_member[sample]
        while member != _NONE:
            yield member
            member = self._previous[member]
