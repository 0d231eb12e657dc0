"""The manifest: everything about one version that opening it needs."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from unischema.dataset.checksums import checksum
from unischema.dataset.classes import ClassMap
from unischema.errors import CorruptDatasetError, UsageError
from unischema.schema import Unischema

FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class Block:
    """A checksummed range of a file in `_manifests/`."""

    file: str
    offset: int
    size: int
    checksum: str


@dataclass(frozen=True, slots=True)
class Part:
    path: str
    """Relative to the dataset's folder, where the part lies while it is live."""
    size: int
    checksum: str
    footer_size: int
    """The bytes at the file's end that hold Parquet's metadata, its length and the magic."""
    rows: list[int]
    """Of each row group."""
    bytes: list[int]
    """Of each row group, as stored."""
    index: Block | None = None
    """Where its PartIndex is. None only until the part is committed."""
    partition: Mapping[str, str | None] = field(default_factory=dict)
    """In an adopted folder, the values that the part's path stands for."""

    def to_json(self) -> dict[str, Any]:
        stored = {name: getattr(self, name) for name in ("path", "size", "checksum", "footer_size", "rows", "bytes")}
        if self.index:
            stored["index"] = dataclasses.asdict(self.index)
        return stored | ({"partition": dict(self.partition)} if self.partition else {})

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Part:
        part = cls(**{**stored, "index": Block(**stored["index"]) if "index" in stored else None})
        if part.path.startswith("/") or ".." in part.path.split("/") or len(part.rows) != len(part.bytes):
            raise ValueError(f"the entry of {part.path!r} is impossible")
        return part


@dataclass(frozen=True, slots=True)
class Follows:
    """A mask, or boxes in the format `box`, that moves with an image field."""

    image: str
    box: str | None = None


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


@dataclass(frozen=True, kw_only=True)
class Manifest:
    dataset_id: str
    version: int
    parent: int | None
    time: datetime
    operation: str
    """create, append, overwrite, compact or adopt."""
    schema: Unischema
    parts: tuple[Part, ...]
    job: JobRecord
    classes: Mapping[str, ClassMap] = field(default_factory=dict)
    class_counts: Mapping[str, Mapping[int, int]] = field(default_factory=dict)
    follows: Mapping[str, Follows] = field(default_factory=dict)
    ledger: tuple[Block, ...] = ()
    layout: str = "native"
    """Or "adopted": a folder that someone else wrote, and that we only read."""

    @property
    def rows(self) -> int:
        return sum(sum(part.rows) for part in self.parts)

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def to_bytes(self) -> bytes:
        stored = {
            "format_version": FORMAT_VERSION,
            "dataset_id": self.dataset_id,
            "version": self.version,
            "parent": self.parent,
            "time": self.time.isoformat(),
            "operation": self.operation,
            "layout": self.layout,
            "schema": self.schema.to_json(),
            "classes": {name: each.to_json(self.class_counts.get(name, {})) for name, each in self.classes.items()},
            "follows": {name: dataclasses.asdict(follows) for name, follows in self.follows.items()},
            "job": dataclasses.asdict(self.job),
            "ledger": [dataclasses.asdict(block) for block in self.ledger],
            "parts": [part.to_json() for part in self.parts],
        }
        body = json.dumps(stored, separators=(",", ":")).encode()[:-1]
        return b'%s%s%s"}\n' % (body, _CHECKSUM_KEY, checksum(body).encode())

    @classmethod
    def from_bytes(cls, data: bytes, url: str) -> Manifest:
        try:
            stored = json.loads(data)
            newer = stored["format_version"] > FORMAT_VERSION
            if not newer:
                if checksum(data.rpartition(_CHECKSUM_KEY)[0]) != stored["checksum"]:
                    raise ValueError("its checksum doesn't match")
                return cls._from_json(stored)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise CorruptDatasetError(
                f"this manifest is damaged or was edited ({type(error).__name__}: {error}). "
                "Restore it from a copy, or read an earlier version.",
                source=url,
            ) from None
        raise UsageError(
            f"{url} has format version {stored['format_version']}, but this release of unischema reads up to "
            f"version {FORMAT_VERSION}. Upgrade unischema."
        )

    @classmethod
    def _from_json(cls, stored: Mapping[str, Any]) -> Manifest:
        classes = {name: ClassMap.from_json(each) for name, each in stored["classes"].items()}
        return cls(
            **{key: stored[key] for key in ("dataset_id", "version", "parent", "operation", "layout")},
            time=datetime.fromisoformat(stored["time"]),
            schema=Unischema.from_json(stored["schema"]),
            parts=tuple(map(Part.from_json, stored["parts"])),
            job=JobRecord(**stored["job"]),
            classes={name: class_map for name, (class_map, _) in classes.items()},
            class_counts={name: counts for name, (_, counts) in classes.items()},
            follows={name: Follows(**follows) for name, follows in stored["follows"].items()},
            ledger=tuple(Block(**block) for block in stored["ledger"]),
        )


# The last key holds the checksum of all the bytes before it.
_CHECKSUM_KEY = b',"checksum":"'
