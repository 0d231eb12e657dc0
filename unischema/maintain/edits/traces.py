"""Removing what purged rows left in a dataset's folder, once no version that can be read needs it."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from unischema.dataset.folder import COLUMN_SUFFIX, REJECTS, DatasetFolder
from unischema.dataset.metadata.blocks import Block
from unischema.dataset.metadata.parts import Part
from unischema.errors import NotFoundError
from unischema.maintain.inventory import Inventory, Role
from unischema.storage import FileInfo, urls
from unischema.text.decoding import composed
from unischema.threads import map_in_threads

_NAME_STARTS = re.compile(r"^|(?<=[/\\])")
_NAME_ENDS = re.compile(r"$|(?=\.[^/\\]*$| \(use )")
_EXTENSION = re.compile(r".\.[A-Za-z]\w{0,7}\Z")
_QUOTED = re.compile(r"""(?<!\w)(['"])(.+?)\1""")
_MOST_BOUNDS = 64


def mentions(path: str, names: Collection[str]) -> bool:
    """Whether a URL or a member's path ends in one of the names, with or without its extensions."""
    path = composed(path)
    starts = [match.start() for match in _NAME_STARTS.finditer(path)][-_MOST_BOUNDS:]
    ends = [match.start() for match in _NAME_ENDS.finditer(path)][-_MOST_BOUNDS:]
    return path in names or any(path[start:end] in names for start in starts for end in ends if start < end)


def is_file_name(text: str) -> bool:
    return _EXTENSION.search(text[-10:]) is not None


@dataclass
class Traces:
    folder: DatasetFolder
    files: list[FileInfo] = field(default_factory=list)
    """All that the folder held before the purge was committed."""
    parts: list[Part] = field(default_factory=list)
    lost_parts: list[Part] = field(default_factory=list)
    """The parts whose files are gone already. Their statistics may still hold the purged rows' values."""
    ledger: list[Block] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    """The purged rows' keys and file names. A reject that mentions one is removed, whatever its source."""
    sources: set[str] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    """All text values of the purged rows. They may be common words, so they match only rejects from `sources`."""
    tags: list[str] = field(default_factory=list)

    def remove(self) -> None:
        """Remove the traces. Parts and the ledger go last, because a retry needs them to find the other traces."""
        folder, storage = self.folder, self.folder.storage
        inventory = Inventory(folder, map(folder.read_manifest, folder.versions()))
        leftovers = [file.url for file in self.files if inventory.role(file) is Role.LEFTOVER]
        map_in_threads(storage.delete, [*map(folder.tag_url, self.tags), *leftovers])
        lists = [
            f.url for f in self.files if urls.parent(f.url) == folder.path(REJECTS) and inventory.role(f) is Role.RECORD
        ]
        map_in_threads(self._clean_rejects, lists)
        map_in_threads(self._delete, [*self.parts, *self.lost_parts])
        self._zero(block for part in (*self.parts, *self.lost_parts) for block in part.blocks)
        self._zero(self.ledger)

    def _delete(self, part: Part) -> None:
        folder = self.folder
        index = folder.index_url(part.row_index.directory.file) if part.row_index else None
        index = folder.index_url(part.path) if part.path.endswith(COLUMN_SUFFIX) else index
        # Delete in the order in which parts move, so that a part that is being moved isn't missed.
        for url in filter(
            None, (folder.staged_url(part.path), folder.path(part.path), folder.retired_url(part.path), index)
        ):
            folder.storage.delete(url)

    def _zero(self, blocks: Iterable[Block]) -> None:
        """Overwrite the blocks with zeros in place, so that other blocks keep their offsets and checksums."""
        by_file = defaultdict(list)
        for block in blocks:
            by_file[self.folder.index_url(block.file)].append(block)
        for url, own in by_file.items():
            with contextlib.suppress(NotFoundError):
                content = bytearray(before := self.folder.storage.read(url))
                for block in own:
                    content[block.offset : block.offset + block.size] = bytes(block.size)
                if content != before:
                    self.folder.storage.write(url, bytes(content))

    def _clean_rejects(self, url: str) -> None:
        lines = self.folder.storage.read(url).splitlines(keepends=True)
        if len(kept := [line for line in lines if not self._names_a_row(line)]) < len(lines):
            self.folder.storage.write(url, b"".join(kept))

    def _names_a_row(self, line: bytes) -> bool:
        try:
            reject = json.loads(line)
            source, member, reason = (str(reject.get(key) or "") for key in ("source", "member", "reason"))
        except (ValueError, AttributeError):
            source, member, reason = "", "", line.decode(errors="replace")
        words = (word.strip("()[],.:;") for word in reason.split())
        named = [member, *(text for _, text in _QUOTED.findall(reason)), *filter(is_file_name, words)]
        if any(mentions(each, self.names) for each in (source, *named)):
            return True
        return source in self.sources and any(mentions(each, self.texts) for each in named)
