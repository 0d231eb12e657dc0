"""Splits: the names that they go by, and the `splits` option, which divides a source by paths or by a column."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from unischema.errors import UsageError, short_repr
from unischema.sources.base import Source
from unischema.sources.ignored import Ignored, Tally
from unischema.storage import urls
from unischema.storage.patterns import split_joined

SPLIT_NAMES = ("train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing")

_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)}|trainval)(?:[-_ ]?(?:set|data|images))?(?![a-z])")


def split_in(name: str) -> str | None:
    """The split that a file or folder is named for: `train` for `train-000.tar`, `seg_train` and `train2017`."""
    words = set(_SPLIT_WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))
    return words.pop() if len(words) == 1 else None


def check_split_names(names: Any) -> None:
    for name in names:
        if not isinstance(name, str) or not name or re.search(r"[/\\\0]", name) or name.startswith((".", "_")):
            raise UsageError(f"A name in `splits` must be fit for a folder, such as train, not {name!r}.")


@dataclass(frozen=True, kw_only=True)
class SplitSource(Source):
    """A source that can write a dataset for each split. By default `splits` gives each its files, below `url`."""

    splits: Sequence[str] | Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.splits is not None:
            self.check_splits(self.splits)

    def check_splits(self, splits: Collection[str]) -> None:
        check_split_files(splits, getattr(self, "url", None))

    def by_split(self) -> Iterator[tuple[str | None, Self]]:
        """Each split's name, and the source that reads its files alone. Without splits, None and the source itself."""
        for name in self.splits or (None,):
            yield name, self.for_split(name)

    def for_split(self, name: str | None) -> Self:
        if name is None or not isinstance(self.splits, Mapping):
            return self
        folder, given = urls.normalize(getattr(self, "url", "")), self.splits[name]
        patterns = [given] if isinstance(given, str | os.PathLike) else given
        found = tuple(urls.normalize(part, folder) for each in patterns for part in split_joined(each, folder))
        return self.with_options(url=found[0] if len(found) == 1 else found, splits=None)


def check_split_files(splits: Any, url: Any) -> None:
    if not isinstance(splits, Mapping) or not splits or not all(splits.values()):
        raise UsageError(
            f'splits must give each split its files, as in {{train: "train-*", val: "val-*"}}, '
            f"not {short_repr(splits)}."
        )
    check_split_names(splits)
    if not isinstance(url, str | os.PathLike):
        raise UsageError("With the files given in `splits`, `url` must be the one folder that they start at.")


class SplitCells:
    """Which split each cell of the `split_column` stands for, whatever its case."""

    def __init__(self, splits: Any) -> None:
        is_list = isinstance(splits, list | tuple)
        cells = dict(zip(map(str, splits), splits, strict=True)) if is_list else splits
        if not cells or not isinstance(cells, Mapping) or not all(isinstance(c, str | int) for c in cells.values()):
            raise UsageError(
                "With `split_column`, `splits` must list that column's values, as in [train, test], or give each "
                f"split its value, as in {{train: 0, test: 1}}, not {short_repr(splits)}."
            )
        check_split_names(cells)
        self.by_split = {name: plain_cell(str(cell)) for name, cell in cells.items()}
        self._by_cell = {cell: name for name, cell in self.by_split.items()}
        if len(self._by_cell) < len(cells):
            raise UsageError(
                f"Two of the `splits` have the same value of `split_column`: {short_repr(splits)}. Correct one."
            )

    def takes(self, split: str | None, cell: str | None, ignored: Tally, where: str) -> bool:
        """Whether a row is in a split. The first split takes rows with no cell, and counts unknown cells as ignored."""
        first = next(iter(self.by_split))
        own = first if cell is None else self._by_cell.get(plain_cell(cell))
        if cell is not None and own is None and split == first:
            ignored.add(Ignored(1, f"rows of the split {cell.strip()[:40]!r}, which `splits` lacks", (where,)))
        return own == split


def plain_cell(cell: str) -> str:
    return cell.strip().casefold()
