"""Class maps: names to ids that never shift."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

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

    def to_json(self, counts: Mapping[int, int]) -> dict[str, Any]:
        return {
            "kind": "numeric" if self.numeric else "named",
            "names": list(self.names),
            "counts": [counts.get(class_id, 0) for class_id in self.ids.values()],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> tuple[ClassMap, dict[int, int]]:
        classes = cls(stored["kind"] == "numeric", tuple(stored["names"]))
        return classes, dict(zip(classes.ids.values(), stored["counts"], strict=True))
