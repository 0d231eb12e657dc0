"""Storing a version's metadata so that it shares all it can with the version before.

A commit writes only what changed. Short lists and logs are merged as they pile up, so their number grows with the
logarithm of the number of commits, and so does the number of times that an entry is written.
"""

import os
from collections import Counter
from collections.abc import Mapping, Sequence

from unischema.dataset.checksums import checksum
from unischema.dataset.folder import MANIFESTS, DatasetFolder
from unischema.dataset.metadata.blocks import Block, Log, encode_lines
from unischema.dataset.metadata.classes import ClassMap, StoredClasses, merge_classes
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.metadata.parts import Part, PartList, Parts

_PILE = 8
"""Nothing is merged until there are more than this many lists or blocks."""
_PARTS_IN_MANIFEST = 8
_PARTS_IN_LIST = 1024
"""Replacing a part writes its list again, so this bounds the cost."""
_CLASSES_IN_MANIFEST = 64
_MERGED_LOG_BYTES = 8 << 20


def new_attempt() -> str:
    return os.urandom(6).hex()


class NewIndexFile:
    """Collects blocks, and writes them end to end as one file when its `with` block ends."""

    def __init__(self, folder: DatasetFolder, job_id: str, suffix: str) -> None:
        self.folder = folder
        self._name = f"{job_id}-{new_attempt()}.{suffix}"
        self.url = folder.path(MANIFESTS, self._name)
        self._content = bytearray()

    def add(self, content: bytes) -> Block:
        block = Block(self._name, len(self._content), len(content), checksum(content))
        self._content += content
        return block

    def __enter__(self) -> "NewIndexFile":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._content and error_type is None:
            self.folder.storage.write(self.url, bytes(self._content))


def extend_log(log: Log, lines: bytes, file: NewIndexFile) -> Log:
    start = merge_start([*(block.size for block in log), len(lines)], _MERGED_LOG_BYTES)
    return (*log[:start], file.add(b"".join([*file.folder.read_blocks(log[start:]), lines])))


def share_parts(parts: Sequence[Part], base: Manifest | None, file: NewIndexFile) -> Parts:
    """Group the parts into lists, reusing each list of the base version whose parts are unchanged."""
    reusable = {members[0].path: (each, list(members)) for each, members in (base.parts.listed() if base else ())}
    runs: list[tuple[PartList | None, list[Part]]] = []
    at = 0
    while at < len(parts):
        shared, members = reusable.get(parts[at].path, (None, []))
        if shared and list(parts[at : at + len(members)]) == members:
            runs.append((shared, members))
            at += len(members)
            continue
        if not runs or runs[-1][0] or len(runs[-1][1]) == _PARTS_IN_LIST:
            runs.append((None, []))
        runs[-1][1].append(parts[at])
        at += 1
    recent = runs.pop()[1] if runs and not runs[-1][0] and len(runs[-1][1]) <= _PARTS_IN_MANIFEST else []
    start = merge_start([len(members) for _, members in runs], _PARTS_IN_LIST)
    if start < len(runs) - 1:
        runs[start:] = [(None, [part for _, members in runs[start:] for part in members])]
    lists = [shared or PartList.of(members, file.add) for shared, members in runs]
    return Parts(recent, lists, file.folder.read_part_lists)


def share_classes(
    name: str, classes: ClassMap, counts: Mapping[int, int], base: Manifest | None, file: NewIndexFile
) -> StoredClasses:
    """A field's classes. Of many, only the names and counts that differ from the base's are written."""
    if len(classes.names) <= _CLASSES_IN_MANIFEST:
        return StoredClasses(classes.numeric, classes.names, tuple(counts.get(n, 0) for n in classes.ids.values()))
    before, known, counted = StoredClasses(classes.numeric), ClassMap(classes.numeric), Counter[int]()
    stored = base.stored_classes.get(name) if base else None
    if base and stored and stored.name_log and merge_classes(base.classes[name], classes) == classes:
        before, known, counted = stored, base.classes[name], base.class_counts[name]
    name_log, count_log = before.name_log, before.count_log
    if new_names := [each for each in classes.names if each not in known.ids]:
        name_log = extend_log(name_log, encode_lines([new_names]), file)
    changes = [(n, change) for n in classes.ids.values() if (change := counts.get(n, 0) - counted[n])]
    if len(changes) > len(classes.names) // 2:  # starting afresh costs about as much, and keeps the log short
        count_log, changes = (), [(n, counts[n]) for n in classes.ids.values() if counts.get(n)]
    if changes:
        count_log = extend_log(count_log, encode_lines([changes]), file)
    return StoredClasses(classes.numeric, name_log=name_log, count_log=count_log)


def merge_start(sizes: Sequence[int], largest: int) -> int:
    """Where the run of last items to merge starts. An item is merged in if the later ones total half its size."""
    start = len(sizes) - 1
    if len(sizes) > _PILE:
        total = sizes[start]
        while start and sizes[start - 1] <= min(2 * total, largest - total):
            start -= 1
            total += sizes[start]
    return start
