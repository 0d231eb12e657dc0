"""Class maps: names to ids that never shift."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from unischema.dataset.metadata.blocks import Log, ReadBlocks, log_from_json, log_to_json, read_lines
from unischema.errors import DataError


def _is_number(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) <= 18


@dataclass(frozen=True)
class ClassMap:
    """In a numeric map every name is its own id. In a named one, an id is the name's place in `names`."""

    numeric: bool
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, names: Iterable[str]) -> ClassMap:
        found = set(names)
        return cls(all(map(_is_number, found))).extended(found)

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return {name: int(name) if self.numeric else place for place, name in enumerate(self.names)}

    @property
    def names_by_id(self) -> dict[int, str]:
        return {class_id: name for name, class_id in self.ids.items()}

    def id_of(self, name: str) -> int | None:
        if self.numeric:
            return int(name) if _is_number(name) else None
        return self.ids.get(name)

    def extended(self, names: Iterable[str]) -> ClassMap:
        """This map with any new names added. No id changes."""
        new = sorted(set(names) - self.ids.keys())
        if not self.numeric:
            return ClassMap(False, (*self.names, *new))
        by_id = self.names_by_id
        for name in new:
            if not _is_number(name):
                raise DataError(
                    f"The class {name!r} isn't a number, but this dataset's class names are their own ids. "
                    "Rename it, or overwrite the dataset with an explicit `classes:` list."
                )
            by_id.setdefault(int(name), name)
        return ClassMap(True, tuple(by_id[class_id] for class_id in sorted(by_id)))


def merge_classes(first: ClassMap, second: ClassMap) -> ClassMap | None:
    """The map that agrees with both, if there is one."""
    if first.numeric and second.numeric:
        return first.extended(second.names)
    shorter, longer = sorted((first, second), key=lambda each: len(each.names))
    agree = first.numeric == second.numeric and longer.names[: len(shorter.names)] == shorter.names
    return longer if agree else None


@dataclass(frozen=True)
class StoredClasses:
    """A field's class map and counts in a manifest: inline if there are few classes, and else in shared logs."""

    numeric: bool
    names: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()
    name_log: Log = ()
    """Each line lists further names."""
    count_log: Log = ()
    """Each line lists pairs of a class id and the change in its count."""

    def read_map(self, read: ReadBlocks) -> ClassMap:
        names = (*self.names, *itertools.chain.from_iterable(read_lines(read, self.name_log)))
        return ClassMap(self.numeric, tuple(sorted(names, key=int)) if self.numeric else names)

    def read_counts(self, read: ReadBlocks) -> Counter[int]:
        counts = Counter(dict(zip(ClassMap(self.numeric, self.names).ids.values(), self.counts, strict=True)))
        for changes in read_lines(read, self.count_log):
            counts.update(dict(changes))
        return counts

    def to_json(self) -> dict[str, Any]:
        kind: dict[str, Any] = {"kind": "numeric" if self.numeric else "named"}
        if self.name_log:
            return kind | {"name_log": log_to_json(self.name_log), "count_log": log_to_json(self.count_log)}
        return kind | {"names": list(self.names), "counts": list(self.counts)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> StoredClasses:
        numeric = stored["kind"] == "numeric"
        if "name_log" in stored:
            return cls(numeric, (), (), log_from_json(stored["name_log"]), log_from_json(stored["count_log"]))
        names, counts = tuple(stored["names"]), tuple(stored["counts"])
        if len(ClassMap(numeric, names).ids) != len(counts):
            raise ValueError("its classes and their counts differ in number")
        return cls(numeric, names, counts)
