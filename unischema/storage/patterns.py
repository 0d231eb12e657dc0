"""Lists, brace patterns and globs of URLs."""

import fnmatch
import itertools
import os
import re
from collections.abc import Iterable, Iterator

from unischema.errors import NotFoundError, UsageError
from unischema.storage import urls
from unischema.storage.backends.base import FileInfo
from unischema.storage.store import Storage
from unischema.threads import STORE_THREADS, map_in_threads

MAX_BRACE_NAMES = 1_000_000

_WILDCARD = re.compile(r"[*?\[]")
_PATTERN = re.compile(r"[*?\[{]")
_SEPARATOR = re.compile(r"::(?![0-9a-fA-F:]*\])")  # the `::` between patterns, but not one in an IPv6 address
# What browsers, aria2, WinSCP, Hadoop, gsutil, the AWS CLI and editors call a file while they write it.
_UNFINISHED = re.compile(
    r"(?:\.(?:tmp|temp|part|partial|crdownload|download|filepart|incomplete|inprogress|aria2|_copying_)"
    r"|\.te?mp[-_.]?\d+|_\.gstmp|\.(?:tar|tgz|gz|parquet)\.(?=\d*[a-f])[0-9a-f]{8}|~)\Z|(?:^|/)_temporary/",
    re.IGNORECASE,
)
_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)\}")


def expand_braces(pattern: str, max_names: int = MAX_BRACE_NAMES) -> list[str]:
    """`a-{00..02}.tar` as three names. Braces that form no pattern stay as they are."""
    if "{" not in pattern:
        return [pattern]
    import braceexpand

    too_many = UsageError(
        f"{urls.redact(pattern)} expands to more than {max_names:,} names. If that is right, raise max_brace_names."
    )
    # braceexpand spells out each range before it yields a name, so check those first.
    if any(abs(int(last) - int(first)) >= max_names for first, last in _RANGE.findall(pattern)):
        raise too_many
    try:
        names = list(itertools.islice(braceexpand.braceexpand(pattern, escape=False), max_names + 1))
    except braceexpand.UnbalancedBracesError:
        return [pattern]
    if len(names) > max_names:
        raise too_many
    return names


def is_pattern(path: str) -> bool:
    """Whether it holds a wildcard or a brace."""
    return _PATTERN.search(path) is not None


def is_unfinished(path: str) -> bool:
    """Whether a relative path is that of a file which is still being written, and will be renamed."""
    return _UNFINISHED.search(path) is not None


def split_joined(pattern: urls.UrlLike, base: str | None = None) -> list[urls.UrlLike]:
    """`a-*.tar::b-*.tar` as two patterns, as WebDataset reads it. A name that has `::` in it stays whole."""
    if not isinstance(pattern, str) or not (joint := _SEPARATOR.search(pattern)):
        return [pattern]
    parts = _SEPARATOR.split(pattern)
    if urls.scheme(urls.normalize(parts[0] or ".", base)) != "file":
        is_one_name = "://" in parts[0] and not all("://" in part for part in parts)
    else:
        with_joint = pattern[: joint.end()] + pattern[joint.end() :].partition("/")[0]
        is_one_name = os.path.lexists(urls.normalize(with_joint, base))
    return [pattern] if is_one_name or not all(parts) else list(parts)


def fixed_start(pattern: str, storage: Storage) -> str:
    """The folders before a normalised pattern's first wildcard or brace, up to and with the last slash.

    A folder that exists as it is written is no pattern. So a job may lie in a folder called `[DATA]`.
    """
    address = pattern.partition("?")[0] if urls.is_http(pattern) else pattern
    for found in _PATTERN.finditer(address):
        end = address.find("/", found.end())
        is_wild = "*" in address[found.start() : end] and urls.scheme(address) != "file"
        if end < 0 or is_wild or urls.is_http(address) or not _is_there(address[:end], storage):
            return address[: address.rfind("/", 0, found.start()) + 1]
    return address[: address.rfind("/") + 1]


def _is_there(url: str, storage: Storage) -> bool:
    """Whether the URL exists. False for a name that is too long for a file system, such as a long brace pattern."""
    if url.startswith("/") and len(os.fsencode(urls.basename(url))) > 255:
        return False
    return not (url.count("/") == 2 and "://" in url) and storage.exists(url)


def find_files(
    patterns: urls.UrlLike | Iterable[urls.UrlLike], storage: Storage, max_names: int = MAX_BRACE_NAMES
) -> list[FileInfo]:
    """The files and folders that the patterns name, in order. Each name must exist, and each glob match.

    A name that exists as it is written is never taken for a pattern.
    """
    given = list(patterns) if isinstance(patterns, Iterable) and not isinstance(patterns, str) else [patterns]
    names = []
    for pattern in (urls.normalize(part) for each in given for part in split_joined(each)):
        if "{" not in pattern or (urls.scheme(pattern) == "file" and _is_there(pattern, storage)):
            names.append(pattern)
        else:
            start = fixed_start(pattern, storage)
            names += [start + rest for rest in expand_braces(pattern[len(start) :], max_names)]
    threads = STORE_THREADS if names and storage.backend(names[0]).remote else 1
    return [info for found in map_in_threads(lambda name: _find(name, storage), names, threads) for info in found]


def _find(name: str, storage: Storage) -> list[FileInfo]:
    try:
        return [storage.stat(name)]
    except NotFoundError:
        start = fixed_start(name, storage)
        if urls.is_http(name) or not _WILDCARD.search(name, len(start)):
            raise
    matches = {info.url: info for info in _glob(start[:-1] or "/", name[len(start) :].split("/"), storage)}
    if not matches:
        raise NotFoundError(f"No file matches {urls.redact(name)}. Check the pattern.")
    return [matches[url] for url in sorted(matches)]


def _glob(folder: str, parts: list[str], storage: Storage) -> Iterator[FileInfo]:
    part, rest = parts[0], parts[1:]
    if part == "**":
        yield from _glob(folder, rest or ["*"], storage)
    for entry in storage.children(folder):
        name = urls.basename(entry.url)
        if name.startswith(".") and not part.startswith("."):
            continue
        if part == "**":
            if entry.is_dir:
                yield from _glob(entry.url, parts, storage)
        elif name == part or fnmatch.fnmatchcase(name, part):
            entry = storage.as_matched(entry, part, not rest)
            if not rest:
                yield entry
            elif entry.is_dir:
                yield from _glob(entry.url, rest, storage)
