"""The one rule for finding the file that a table, a list or an annotation names."""

import filecmp
import functools
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping

from unischema.errors import DataError
from unischema.sources.ignored import is_hidden
from unischema.sources.labelling.image_files import path_below
from unischema.sources.splits import split_in
from unischema.storage import FileInfo, urls
from unischema.storage.patterns import is_unfinished
from unischema.text.decoding import composed

FROM_ELSEWHERE = re.compile(r"/|[A-Za-z]:/|\.\./|\w+://")


def extension_of(path: str) -> str:
    return posixpath.splitext(path)[1][1:].lower()


def without_extension(path: str) -> str:
    stem, _, extension = path.rpartition(".")
    return stem if stem[-1:] not in ("", "/") and "/" not in extension else path


def spelling(name: str, folder: str = "") -> str:
    """A name with forward slashes and composed accents. A name that starts with `../` starts at `folder`."""
    name = composed(name.strip()).replace("\\", "/")
    if not name or "\0" in name:
        return ""
    if "://" in name or (folder and name.startswith("../")):
        return urls.redact(urls.normalize(name, folder or None))
    return posixpath.normpath(name)


class Matcher:
    """A name means the file whose URL ends in it, with or without the extension.

    A name that holds a file's whole path is preferred to one that is only the end of a path. An absolute name may
    come from another machine, so it need only end in the file's whole path.
    """

    def __init__(self, paths: Mapping[str, str]) -> None:
        """`paths` gives, by its URL, each file's path in its folder."""
        self.paths = paths
        self._indexes: dict[int | None, dict[str, str | list[str]]] = {}

    def matches(self, name: str, folder: str = "") -> list[str]:
        """The URLs of the files that a name could mean. `folder` is that of the file which holds the name."""
        name = spelling(name, folder)
        parts = name.split("/")
        ends = ("/".join(parts[start:]) for start in range(len(parts)))
        if FROM_ELSEWHERE.match(name):
            return _closest(name, [url for end in ends for url in self._ending_in(end)])
        for end in ends:
            found = self._ending_in(end)
            if found := [url for url in found if end == name or _shared_folders(parts, url) == len(parts) - 1]:
                return found
        return self._ending_in(name, len(parts))

    def with_stem(self, stem: str, depth: int | None = None) -> list[str]:
        """The files whose whole paths, or else the last `depth` parts of those, are `stem` and an extension."""
        if depth not in self._indexes:
            self._indexes[depth] = self._index(depth)
        found = self._indexes[depth].get(stem, [])
        return [found] if isinstance(found, str) else found

    def _index(self, depth: int | None) -> dict[str, str | list[str]]:
        """Most stems have one file. Its URL is kept without a list round it, to save memory."""
        index: dict[str, str | list[str]] = {}
        for url, path in self.paths.items():
            stem = without_extension(composed(path if depth is None else "/".join(path.split("/")[-depth:])))
            if isinstance(earlier := index.setdefault(stem, url), list):
                earlier.append(url)
            elif earlier is not url:
                index[stem] = [earlier, url]
        return index

    def _ending_in(self, end: str, depth: int | None = None) -> list[str]:
        alike = self.with_stem(without_extension(end), depth)
        return [url for url in alike if f"/{composed(self.paths[url])}".endswith(f"/{end}")] or self.with_stem(
            end, depth
        )


def _closest(name: str, found: list[str]) -> list[str]:
    """The files that share most folders with an absolute path. If that path exists here, contents must match too."""
    scores = {url: _shared_folders(name.split("/"), url) for url in found}
    best = [url for url, score in scores.items() if score == max(scores.values()) and score >= 0]
    if os.path.isfile(name):
        return [url for url in best if url == name or not os.path.isfile(url) or filecmp.cmp(name, url, shallow=False)]
    return best


def _shared_folders(parts: list[str], url: str) -> int:
    """How many trailing folders a path and a URL share. Negative if they first differ in the names of two splits."""
    shared = 0
    for ours, theirs in zip(parts[-2::-1], composed(url).split("/")[-2::-1], strict=False):
        if ours != theirs:
            splits = {split_in(ours), split_in(theirs)}
            return -1 if len(splits) == 2 and None not in splits else shared
        shared += 1
    return shared


class Tree:
    """The files below a folder, by their paths in it. With `extensions`, only the files of those kinds."""

    def __init__(self, url: str, found: Iterable[FileInfo], extensions: Collection[str] | None = None) -> None:
        self.url = url
        paths = ((composed(path_below(file.url, url)), file) for file in found)
        self.files = {
            path: file
            for path, file in paths
            if (extensions is None or extension_of(path) in extensions)
            and not is_hidden(path)
            and not is_unfinished(path)
        }

    def __str__(self) -> str:
        return urls.redact(self.url)

    @functools.cached_property
    def matcher(self) -> Matcher:
        return Matcher({file.url: path for path, file in self.files.items()})

    def find(self, name: str) -> FileInfo | None:
        """The file that a name means. A DataError if it could be any of several."""
        return self._only(name, self.matcher.matches(name))

    def with_stem(self, stem: str) -> FileInfo | None:
        """The file with exactly this path, but for its extension."""
        return self._only(stem, self.matcher.with_stem(stem))

    def _only(self, name: str, found: list[str]) -> FileInfo | None:
        paths = [self.matcher.paths[url] for url in found]
        if len(paths) > 1:
            raise DataError(f"{name!r} could be {paths[0]} or {paths[1]} in {self}. Remove or rename one.")
        return self.files[paths[0]] if paths else None
