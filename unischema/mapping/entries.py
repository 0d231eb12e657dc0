"""Finding a field's value among a sample's entries."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from unischema.errors import DataError
from unischema.mapping import contents, paths
from unischema.mapping.options import MappingOptions
from unischema.storage.compression import inflate

_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst|lz4)\s*\Z", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class EntryPath:
    """An entry, or a path inside one."""

    text: str
    entry: str
    path: tuple[paths.Step, ...] | None = None


@functools.lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """An entry's name in normal form: `JPG`, `.jpg` and `jpg.gz` all give `jpg`."""
    return _COMPRESSED.sub("", name).strip().removeprefix(".").casefold()


@functools.lru_cache(maxsize=4096)
def is_compressed(name: str) -> bool:
    return _COMPRESSED.search(name) is not None


def name_in(entries: Mapping[str, Any], wanted: str) -> str | None:
    """The name under which the entries hold a value for `wanted`."""
    if wanted in entries:
        return wanted if entries[wanted] is not None else None
    key = folded(wanted)
    names = [name for name, value in entries.items() if folded(name) == key and value is not None]
    if len(names) > 1:
        raise DataError(f"{wanted!r} could mean any of the entries {names}. Name one exactly, or remove the others.")
    return names[0] if names else None


def missing(origins: tuple[EntryPath, ...], present: list[str]) -> str:
    """Why a sample that has only the entries `present` is a reject."""
    wanted = " or ".join(repr(origin.text) for origin in origins)
    return (
        f"the sample has no {wanted}; its entries are {', '.join(present[:30]) or 'none'}. "
        "Supply it, name the right entry in `fields`, or make the field nullable."
    )


class Entries:
    """One sample's entries. Each is inflated and parsed at most once, and only if a field takes it."""

    __slots__ = ("_documents", "_entries", "_limits")

    def __init__(self, entries: Mapping[str, Any], limits: MappingOptions) -> None:
        self._entries = entries
        self._limits = limits
        self._documents: dict[str, Any] = {}

    def find(self, origins: tuple[EntryPath, ...]) -> tuple[Any, str]:
        """The first value that is there, or None, and the name of the entry or path that gave it."""
        for origin in origins:
            # A column's name may itself hold a colon.
            name = name_in(self._entries, origin.text)
            try:
                if name is not None:
                    return self._content(name), name
                if origin.path is not None and (name := name_in(self._entries, origin.entry)) is not None:
                    value = paths.follow(self._document(name), origin.path)
                    if value is not None:
                        return value, origin.text
            except DataError as error:
                raise DataError(f"{origin.text}: {error.reason}") from None
        return None, ""

    def _content(self, name: str) -> Any:
        value = self._entries[name]
        if isinstance(value, (bytes, bytearray, memoryview)):
            value, limit = bytes(value), self._limits.max_member_bytes
            if len(value) > limit:
                raise contents.too_large(len(value), limit)
            if is_compressed(name):
                return inflate(value, name, limit)
        return value

    def _document(self, name: str) -> Any:
        if name not in self._documents:
            self._documents[name] = contents.document(self._content(name), folded(name), self._limits)
        return self._documents[name]
