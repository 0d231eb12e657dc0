"""`FileRef`: where some bytes are."""

import dataclasses
import io
import json
import reprlib
from collections.abc import Mapping
from contextlib import ExitStack
from types import MappingProxyType
from typing import Any, BinaryIO, Literal, cast

from unischema.archives.members import Packing, no_content
from unischema.archives.storage import ArchiveStorage, Opening
from unischema.errors import DataError, UsageError
from unischema.options import check_choice, check_count
from unischema.refs.byte_range import ByteRange, cut_short
from unischema.refs.splitting import FORMATS, cannot_seek, split_stream
from unischema.storage import Storage, urls
from unischema.storage.compression import decompressed

COMPRESSIONS = ("auto", "gzip", "bzip2", "xz", "zstd", "lz4")

StorageLike = Storage | Mapping[str, Any] | None

_SHORT_NAMES = {"url": "u", "member": "m", "compression": "c", "start": "s", "end": "e", "metadata": "x"}


@dataclasses.dataclass(frozen=True, slots=True)
class FileRef:
    """A file, a member of a tar or zip archive, or a range of bytes: enough to open it on any host.

    Args:
        url: The file's path or URL, which may lead through archives, as in `a.zip/inner.tar/x.jpg`. A relative path
            is made absolute.
        member: A path in the archive at `url`. Without `end`, it is looked up when the reference is opened.
        compression: "gzip", "bzip2", "xz", "zstd", "lz4", or "auto" to go by content. None gives the stored bytes.
        start: The offset of the first byte in the whole file, once `compression` is undone.
        end: The offset after the last byte, or None for the file's end.
        metadata: Anything that JSON can hold. It is kept read-only.

    Raises:
        UsageError: An argument is invalid. The file isn't looked at until it is read.

    Example:
        >>> from pathlib import Path
        >>> from unischema import FileRef
        >>> _ = Path("names.txt").write_text("cat\\ndog\\n")
        >>> text = FileRef("names.txt", start=4, end=7).to_string()
        >>> FileRef.from_string(text).read()
        b'dog'
        >>> [part.read().split() for part in FileRef("names.txt").split(2)]
        [[b'cat'], [b'dog']]
    """

    url: str
    member: str | None = None
    compression: str | None = None
    start: int = 0
    end: int | None = None
    metadata: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "url", urls.normalize(self.url))
        if self.member is not None and not isinstance(self.member, str):
            raise UsageError(f"member must be a name, not {reprlib.repr(self.member)}.")
        if self.compression is not None:
            check_choice(self.compression, COMPRESSIONS, "compression")
        check_count(self.start, "start", 0)
        object.__setattr__(self, "start", int(self.start))
        if self.end is not None:
            check_count(self.end, "end", self.start)
            object.__setattr__(self, "end", int(self.end))
        elif self.member is not None and self.start:
            raise UsageError("A reference to a member takes both start and end, or neither.")
        if not isinstance(self.metadata, Mapping):
            raise UsageError(f"metadata must be a mapping, not {reprlib.repr(self.metadata)}.")
        object.__setattr__(self, "metadata", _frozen(self.metadata))

    @property
    def name(self) -> str:
        """The name to show in messages, without any password or signature that the URL holds."""
        place = urls.redact(self.url)
        return place if self.member is None else f"{place}, member {self.member!r}"

    @property
    def size(self) -> int | None:
        """The range's length in bytes, or None without an `end`."""
        return None if self.end is None else self.end - self.start

    def replace(self, **changes: Any) -> "FileRef":
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def with_metadata(self, **metadata: Any) -> "FileRef":
        """A copy with these keys added to its metadata."""
        return self.replace(metadata={**self.metadata, **metadata})

    def to_string(self) -> str:
        """The reference as a string: the bare URL if no other field is set, and otherwise compact JSON."""
        parts = {
            "u": self.url,
            "m": self.member,
            "c": self.compression,
            "s": self.start or None,
            "e": self.end,
        }
        given = {key: value for key, value in {**parts, "x": self.metadata or None}.items() if value is not None}
        if len(given) == 1 and self.url.isprintable():
            return self.url
        return json.dumps(given, separators=(",", ":"), sort_keys=True, default=dict)

    @classmethod
    def from_string(cls, text: str | bytes) -> "FileRef":
        """Undo `to_string`.

        Args:
            text: What `to_string` gave. Any path or URL is a reference to its whole file.

        Raises:
            UsageError: It starts like a reference's JSON, but isn't one.
        """
        if isinstance(text, bytes):
            text = text.decode(errors="surrogateescape")
        if not text.startswith('{"'):
            return cls(text)
        try:
            given = json.loads(text)
            fields = {field: given.pop(key) for field, key in _SHORT_NAMES.items() if key in given}
            if not given:
                return cls(**fields)
        except UsageError:
            raise
        except (ValueError, TypeError, RecursionError):
            pass
        raise UsageError(f"{urls.redact(text[:200])!r} is not a FileRef's string. Make it with ref.to_string().")

    def open(self, storage: StorageLike = None) -> BinaryIO:
        """The content as a binary stream, seekable unless compressed.

        Args:
            storage: Storage options: credentials and endpoints for the store.

        Raises:
            NotFoundError: The file or the member isn't there.
            DataError: The file is damaged, or ends before `end`.
        """
        store = as_storage(storage)
        if self.member is not None and self.end is None:
            if (located := locate(self, store)).end is not None:
                return located.open(store)
            return store.open(store.member(self.url, self.member))
        if self.compression is None and not self.start and self.end is None:
            return store.open(self.url)
        with ExitStack() as resources:
            stream = resources.enter_context(store.open(self.url))
            if self.compression is not None:
                content, found = decompressed(stream, urls.redact(self.url))
                stream = resources.enter_context(content)
                if self.compression not in ("auto", found):
                    raise DataError(
                        f"it is {found or 'not compressed'}, but the reference says {self.compression}. "
                        "Use compression='auto'.",
                        source=self.name,
                    )
            byte_range = ByteRange(stream, self.start, self.end, self.name, resources.pop_all())
        return cast(BinaryIO, io.BufferedReader(byte_range))

    def read(self, storage: StorageLike = None) -> bytes:
        """The whole content. A range of an uncompressed file takes one request.

        Args:
            storage: Storage options: credentials and endpoints for the store.

        Raises:
            NotFoundError: The file or the member isn't there.
            DataError: The file is damaged, or ends before `end`.
        """
        store = as_storage(storage)
        if self.compression is not None or (self.member is not None and self.end is None):
            with self.open(store) as stream:
                return stream.read()
        data = store.read(self.url, self.start, self.end)
        if self.end is not None and len(data) != self.size:
            raise cut_short(self.name, self.end)
        return data

    def split(
        self,
        n: int,
        storage: StorageLike = None,
        *,
        format: str | None = None,
        key_split: Literal["first", "last"] = "first",
    ) -> list["FileRef"]:
        """Cut the content into ranges of whole lines, tar samples or IDX items, which together hold all of it.

        Args:
            n: The most ranges to give.
            storage: Storage options: credentials and endpoints for the store.
            format: "lines", "tar" or "idx". By default the content decides.
            key_split: Whether a tar member's key ends at the "first" or the "last" dot of its file name.

        Raises:
            UsageError: The file is compressed or in none of these formats, or its store can't seek.
            DataError: The tar or IDX file is damaged.
        """
        check_count(n, "n")
        check_choice(key_split, ("first", "last"), "key_split")
        if format is not None:
            check_choice(format, FORMATS, "format")
        if self.metadata.get("split") in ("tar", "idx"):
            raise UsageError(f"{self.name}: this range is already a split. Split the whole file into more ranges.")
        store = as_storage(storage)
        ref = locate(self, store)
        with ref.open(store) as stream:
            if ref.member is not None and ref.end is None:  # a member of a zip or of a nested archive
                raise cannot_seek(ref.name)
            pieces = split_stream(stream, ref.name, n, format, key_split)
        return [
            ref.replace(start=ref.start + start, end=ref.start + end).with_metadata(**metadata)
            for start, end, metadata in pieces
        ]

    def __str__(self) -> str:
        return self.to_string()

    def __repr__(self) -> str:
        shown = [repr(urls.redact(self.url))]
        for field in ("member", "compression", "start", "end"):
            if (value := getattr(self, field)) is not None and (value or field != "start"):
                shown.append(f"{field}={value!r}")
        if self.metadata:
            shown.append(f"metadata={dict(self.metadata)!r}")
        return f"FileRef({', '.join(shown)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return FileRef.from_string, (self.to_string(),)


def as_ref(given: Any) -> FileRef:
    """A reference, from itself, its string, a path or URL, or a string tensor that has a value."""
    given = given.numpy() if hasattr(given, "numpy") else given
    if isinstance(given, FileRef):
        return given
    return FileRef.from_string(given) if isinstance(given, str | bytes) else FileRef(given)


def locate(ref: FileRef, storage: Storage) -> FileRef:
    """The reference with its member's range filled in. A member of a zip or of an inner archive has none."""
    if ref.member is None or ref.end is not None:
        return ref
    location = as_storage(storage).member(ref.url, ref.member).location
    if location.packing is Packing.NO_CONTENT:
        raise no_content().at(source=urls.redact(ref.url), member=ref.member)
    if location.packing is Packing.ZIP or location.archive.url != ref.url:
        return ref
    compression = "auto" if location.packing is Packing.COMPRESSED_TAR else None
    return ref.replace(compression=compression, start=location.offset, end=location.offset + location.size)


def as_storage(storage: StorageLike) -> ArchiveStorage:
    if isinstance(storage, ArchiveStorage):
        return storage
    return ArchiveStorage.over(storage if isinstance(storage, Storage) else Storage(storage), Opening())


def _frozen(value: Any) -> Any:
    """A read-only copy of metadata. Raises UsageError for a value that wouldn't survive a round trip through JSON."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return MappingProxyType({key: _frozen(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return tuple(_frozen(item) for item in value)
    if hasattr(value, "tolist"):
        return _frozen(value.tolist())
    raise UsageError(f"metadata holds only what JSON can (text, numbers, lists, text keys), not {reprlib.repr(value)}.")
