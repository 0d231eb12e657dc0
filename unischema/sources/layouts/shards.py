"""What the layouts that come as shards share."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from unischema.errors import NotFoundError, UsageError
from unischema.sources import files
from unischema.sources.ignored import is_hidden
from unischema.sources.labelling.image_files import path_below
from unischema.sources.labelling.root import Root
from unischema.sources.layouts.base import PublishedSource, path_option
from unischema.sources.splits import SPLIT_NAMES, split_in
from unischema.storage import FileInfo, urls
from unischema.storage.patterns import is_unfinished

_COUNTER = re.compile(r"[-_.]?\d+-of-\d+.*")
_SHARD_NUMBER = re.compile(r"[-_.].*|(?<!\d)(?!(19|20)\d\d(?!\d))\d+.*")


def split_words(path: str) -> list[str]:
    """The words of a path that name a split, such as `val` in `coco_val2017.record`."""
    return [word for part in path.split("/") if (word := split_in(part)) and word in SPLIT_NAMES]


def _of_split(shards: dict[FileInfo, str], split: str, root: Root) -> dict[FileInfo, str]:
    """The shards whose paths hold a split's name. An error if they belong to several sets, such as two languages."""
    sets: defaultdict[str, dict[FileInfo, str]] = defaultdict(dict)
    for file, path in shards.items():
        if found := re.search(rf"(?<![a-z_]){re.escape(split)}(?![a-z_])([^/]*)", path, re.IGNORECASE):
            rest, counted = _COUNTER.subn("", found[1])
            # `test2015` is a split of its own. Without a counter, `test1` and `test2` are shards of one.
            rest = rest if counted or split_in(rest) or "/" in path[found.end() :] else _SHARD_NUMBER.sub("", rest)
            sets[f"{path[: found.start()]}{split}{rest.partition('.')[0]}"][file] = path
    exact = {name: held for name, held in sets.items() if name.endswith(split)} or sets
    if len(exact) > 1:
        raise UsageError(
            f"The shards of the split {split!r} in {files.shown(root.url)} belong to several sets: "
            f'{", ".join(sorted(exact)[:4])}. Choose with `shards`, as in `shards: "{min(exact)}*"`.'
        )
    return next(iter(exact.values()), {})


@dataclass(frozen=True)
class ShardLayout(PublishedSource):
    shard_name: ClassVar[re.Pattern[str]]
    """Which of a folder's files are shards."""

    shards: str | Sequence[str] | None = path_option()

    def find_shards(self, root: Root, split: str | None) -> list[FileInfo]:
        """The files that `shards` names; or else the shards at `url` whose names match the split."""
        found: dict[FileInfo, str] = {}
        for place in root.find(self.shards or "."):
            for file in root.walk(place.url) if place.is_dir else ():
                path = path_below(file.url, place.url)
                if self.shard_name.search(path) and not is_hidden(path) and not is_unfinished(path):
                    found[file] = path
            if not place.is_dir:
                found[place] = urls.basename(place.url)
        if self.shards is None and split:
            found = _of_split(found, split, root)
        elif (
            self.shards is None and len(words := {tuple(split_words(path)[-1:]) for path in found.values()} - {()}) > 1
        ):
            names = ", ".join(sorted(word for (word,) in words))
            raise UsageError(
                f"The shards in {files.shown(root.url)} are of several splits. Add `splits: [{names}]` to write a "
                "dataset for each, or `shards: .` to merge them."
            )
        if not found:
            of_split = f" of the split {split!r}" if split else ""
            raise NotFoundError(f"No shard{of_split} is at {files.shown(root.url)}. Check the path, or set `shards`.")
        return list(found)
