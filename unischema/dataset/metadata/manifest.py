"""The manifest: one version of a dataset, with references to the metadata that it shares with other versions."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from unischema.dataset.checksums import checksum
from unischema.dataset.metadata.blocks import Block, Log, from_known_keys, log_from_json, log_to_json
from unischema.dataset.metadata.classes import ClassMap, StoredClasses
from unischema.dataset.metadata.parts import Part, PartList, Parts
from unischema.errors import CorruptDatasetError, UsageError
from unischema.schema import Unischema
from unischema.schema.stored import without_unknown_keys

FORMAT_VERSION = 3
_LARGE_ROW_BYTES = 2 << 10
FEATURES: frozenset[str] = frozenset()
"""What this release understands, of the names that `requires` and `write_requires` may list."""

_JOB_KEYS = ("id", "fingerprint", "found", "written", "rejected", "dropped", "ignored", "converted", "rejects_file")
"""These are stored even when they are empty."""
# The last key holds the checksum of all the bytes before it.
_CHECKSUM_KEY = b',"checksum":"'


class IndexFiles(Protocol):
    """Where a manifest's blocks are read from: its dataset's folder."""

    def read_blocks(self, blocks: Sequence[Block]) -> list[bytes]: ...

    def read_part_lists(self, lists: Sequence[PartList]) -> list[tuple[Part, ...]]: ...


@dataclass(frozen=True, slots=True)
class Follows:
    """How a field moves with an image field. It is a mask, unless it is declared to be something else."""

    image: str
    box: str | None = None
    keypoints: str | None = None
    instances: bool = False
    """Whether it holds a mask for each object."""
    per_object: bool = False
    """Whether it holds plain values, such as labels, that are dropped with their boxes."""
    mirrored: tuple[int, ...] = ()
    """For each keypoint, the one that takes its place in a mirrored image."""
    pad_value: float = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "mirrored", tuple(self.mirrored))

    @property
    def is_mask(self) -> bool:
        return not (self.box or self.keypoints or self.instances or self.per_object)

    @property
    def options(self) -> dict[str, Any]:
        """The settings that differ from their defaults, by their keys in a job file."""
        return {key: value for key, value in dataclasses.asdict(self).items() if value and key != "image"}


@dataclass(frozen=True, slots=True)
class JobRecord:
    """The run that made a version. found = written + rejected + dropped."""

    id: str
    fingerprint: str
    found: int = 0
    written: int = 0
    rejected: int = 0
    dropped: int = 0
    ignored: int = 0
    converted: int = 0
    rejects_file: str | None = None
    updated: int = 0
    removed: int = 0
    moved: int = 0
    """A count of inputs, not of rows."""
    note: str = ""
    ledger_files: str = ""
    """The name prefix of the files in which the run's tasks wrote pieces of the ledger."""


@dataclass(frozen=True, kw_only=True)
class Manifest:
    dataset_id: str
    version: int
    parent: int | None
    time: datetime
    operation: str
    """The name of the operation that made it."""
    schema: Unischema
    parts: Parts
    job: JobRecord
    stored_classes: Mapping[str, StoredClasses] = field(default_factory=dict)
    follows: Mapping[str, Follows] = field(default_factory=dict)
    detached: tuple[str, ...] = ()
    """The fields that lie in column files. No part holds them, so engines that read the folder see one schema."""
    extensions: Mapping[str, str] = field(default_factory=dict)
    """By field: the extension of the tar members that it was read from."""
    ledger: Log = ()
    marks: Log = ()
    ended: tuple[tuple[int, int, int], ...] = ()
    """The first and last of each run of versions that a purge has ended, and that purge's version."""
    layout: str = "native"
    """Or "adopted": a folder that someone else wrote, and that we only read."""
    drops_parts: bool = False
    """Whether it lacks any part of its parent."""
    requires: tuple[str, ...] = ()
    """The features that a reader must understand."""
    write_requires: tuple[str, ...] = ()
    """The features that only a writer must understand, or it would lose them in the next version."""
    format_version: int = FORMAT_VERSION
    index_files: IndexFiles | None = field(default=None, compare=False, repr=False)

    @property
    def rows(self) -> int:
        return int(self.parts.rows)

    @property
    def size(self) -> int:
        return int(self.parts.size)

    @functools.cached_property
    def classes(self) -> Mapping[str, ClassMap]:
        return {name: each.read_map(self._read_blocks) for name, each in self.stored_classes.items()}

    @functools.cached_property
    def class_counts(self) -> Mapping[str, Counter[int]]:
        return {name: each.read_counts(self._read_blocks) for name, each in self.stored_classes.items()}

    def _read_blocks(self, blocks: Sequence[Block]) -> list[bytes]:
        assert self.index_files is not None
        return self.index_files.read_blocks(blocks)

    @property
    def blocks(self) -> list[Block]:
        """The blocks that the manifest refers to directly. Its parts refer to more."""
        classes = (block for each in self.stored_classes.values() for block in (*each.name_log, *each.count_log))
        return [*self.ledger, *self.marks, *classes, *(each.block for each in self.parts.lists)]

    def detached_in(self, schema: Unischema) -> tuple[str, ...]:
        """The fields that lie in column files once the dataset has this schema. Beside large rows, new fields do."""
        # A part must keep at least one column.
        if self.schema.fields.keys() & schema.fields.keys() <= set(self.detached):
            return ()
        detaches_new = self.size >= _LARGE_ROW_BYTES * self.rows
        return tuple(n for n in schema.fields if n in self.detached or (detaches_new and n not in self.schema.fields))

    def purge_that_ended(self, version: int) -> int | None:
        return next((purge for first, last, purge in self.ended if first <= version <= last), None)

    def check_writable(self, url: str) -> None:
        _check_features(self.write_requires, url, "change")

    def to_bytes(self) -> bytes:
        stored = {
            "format_version": FORMAT_VERSION,
            "requires": self.requires,
            "write_requires": self.write_requires,
            **{key: getattr(self, key) for key in ("dataset_id", "version", "parent", "operation", "layout")},
            "time": self.time.isoformat(),
            "drops_parts": self.drops_parts,
            "schema": self.schema.to_json(),
            "classes": {name: each.to_json() for name, each in self.stored_classes.items()},
            "follows": {name: {"image": each.image, **each.options} for name, each in self.follows.items()},
            "job": {key: value for key, value in dataclasses.asdict(self.job).items() if value or key in _JOB_KEYS},
            **({"detached": self.detached} if self.detached else {}),
            **({"extensions": dict(self.extensions)} if self.extensions else {}),
            "ledger": log_to_json(self.ledger),
            **({"marks": log_to_json(self.marks)} if self.marks else {}),
            **({"ended": self.ended} if self.ended else {}),
            "part_lists": [dataclasses.asdict(each) for each in self.parts.lists],
            "parts": [part.to_json() for part in self.parts.recent],
        }
        body = json.dumps(stored, separators=(",", ":")).encode()[:-1]
        return b'%s%s%s"}\n' % (body, _CHECKSUM_KEY, checksum(body).encode())

    @classmethod
    def from_bytes(cls, data: bytes, url: str, index_files: IndexFiles | None = None) -> Manifest:
        with parsing("manifest", url):
            stored = json.loads(data)
            if stored["format_version"] > FORMAT_VERSION:
                raise UsageError(
                    f"{url} has format version {stored['format_version']}, but this release of unischema reads up to "
                    f"version {FORMAT_VERSION}. Upgrade unischema."
                )
            if checksum(data.rpartition(_CHECKSUM_KEY)[0]) != stored["checksum"]:
                raise ValueError("its checksum doesn't match")
            _check_features(stored.get("requires", ()), url, "read")
            manifest = cls._from_json(stored, index_files)
            if manifest.layout == "native" and manifest.rows < 1:
                raise ValueError("it has no rows")
            return manifest

    @classmethod
    def _from_json(cls, stored: Mapping[str, Any], index_files: IndexFiles | None) -> Manifest:
        """Format 1 is format 2 with nothing shared, so only the keys that it lacks need defaults."""
        plain = ("format_version", "dataset_id", "version", "parent", "operation", "layout")
        return cls(
            **{key: stored[key] for key in plain},
            time=datetime.fromisoformat(stored["time"]),
            schema=Unischema.from_json(without_unknown_keys(stored["schema"])),
            parts=Parts(
                map(Part.from_json, stored["parts"]),
                map(PartList.from_json, stored.get("part_lists", ())),
                index_files.read_part_lists if index_files else None,
            ),
            job=from_known_keys(JobRecord, stored["job"]),
            stored_classes={name: StoredClasses.from_json(each) for name, each in stored["classes"].items()},
            follows={name: from_known_keys(Follows, each) for name, each in stored["follows"].items()},
            detached=tuple(stored.get("detached", ())),
            extensions=dict(stored.get("extensions", {})),
            ledger=log_from_json(stored["ledger"]),
            marks=log_from_json(stored.get("marks", ())),
            ended=tuple((int(first), int(last), int(purge)) for first, last, purge in stored.get("ended", ())),
            drops_parts=stored.get("drops_parts", stored["operation"] != "append"),
            requires=tuple(stored.get("requires", ())),
            write_requires=tuple(stored.get("write_requires", ())),
            index_files=index_files,
        )


@contextlib.contextmanager
def parsing(kind: str, url: str) -> Iterator[None]:
    """Turn whatever goes wrong in parsing a file of metadata into one error that names it."""
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError, zlib.error) as error:
        if type(error) is UsageError or isinstance(error, CorruptDatasetError):
            raise
        raise CorruptDatasetError(
            f"this {kind} is damaged or was edited ({type(error).__name__}: {error}). "
            "Restore it from a copy, or read an earlier version.",
            source=url,
        ) from None


def _check_features(needed: Sequence[str], url: str, verb: str) -> None:
    if unknown := sorted(set(needed) - FEATURES):
        raise UsageError(
            f"To {verb} {url} takes {', '.join(unknown)}, which this release of unischema lacks. Upgrade unischema."
        )
