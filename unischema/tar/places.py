"""The places that shards come from and go to: paths, URLs, `-` and `pipe:COMMAND`."""

import contextlib
import io
import os
import re
import sys
from collections.abc import Iterator
from typing import BinaryIO, cast

from unischema.errors import UsageError
from unischema.storage import urls
from unischema.storage.backends.commands import CommandOutput, command_input
from unischema.storage.patterns import expand_braces, find_files
from unischema.storage.store import Storage

STANDARD_STREAM = "-"

_ZEROMQ = re.compile(r"zr?(push|pull|pub|sub)(\+\w+)?://")
_RANGE = re.compile(r"(.+)#(\d+)(?:,(\d+))?", re.DOTALL)


def split_range(name: str) -> tuple[str, slice]:
    """`shard.tar#10,19` as the name and its samples 10 to 19."""
    match = _RANGE.fullmatch(name)
    if not match or os.path.lexists(name):
        return name, slice(0, None)
    first, last = int(match[2]), int(match[3] or match[2])
    if last < first:
        raise UsageError(f"{urls.redact(name)}: the range ends before it starts. Write it as #FIRST,LAST.")
    return match[1], slice(first, last + 1)


def expand(pattern: str, storage: Storage) -> list[str]:
    """The names that a brace pattern or a glob stands for. A file that exists is never a pattern."""
    if os.path.lexists(pattern):
        return [pattern]
    names = []
    for name in expand_braces(pattern):
        if re.search(r"[*?\[]", name) and _command(name) is None and not os.path.lexists(name):
            names += [_as_typed(info.url, name) for info in find_files(name, storage)]
        else:
            names.append(name)
    return names


def is_plain_url(name: str) -> bool:
    """Whether `Storage` serves this name, and can open it more than once."""
    return name != STANDARD_STREAM and _command(name) is None and not _is_device(urls.normalize(name))


def label(name: str) -> str:
    """How messages name a place."""
    return "standard input" if name == STANDARD_STREAM else urls.redact(name)


@contextlib.contextmanager
def open_input(name: str, storage: Storage) -> Iterator[BinaryIO]:
    _refuse_zeromq(name)
    if name == STANDARD_STREAM:
        if sys.stdin.isatty():
            raise UsageError("There is no input. Name a file, or pipe one in.")
        yield sys.stdin.buffer
    elif (command := _command(name)) is not None:
        output = CommandOutput(["/bin/sh", "-c", command], f"The command {urls.redact(command)!r}")
        with io.BufferedReader(output, 1 << 16) as stream:
            yield cast(BinaryIO, stream)
    else:
        with storage.open(urls.normalize(name)) as file:
            yield file


@contextlib.contextmanager
def open_output(name: str, storage: Storage) -> Iterator[BinaryIO]:
    """A file appears only if the block ends cleanly."""
    _refuse_zeromq(name)
    if name == STANDARD_STREAM:
        with _standard_output() as stream:
            yield stream
    elif (command := _command(name)) is not None:
        with command_input(["/bin/sh", "-c", command], f"The command {urls.redact(command)!r}") as stream:
            yield stream
    elif _is_device(url := urls.normalize(name)):
        with open(url, "wb") as device:
            yield device
    else:
        with storage.create(os.path.realpath(url) if urls.scheme(url) == "file" else url) as stream:
            yield stream


@contextlib.contextmanager
def _standard_output() -> Iterator[BinaryIO]:
    stream: BinaryIO = sys.stdout.buffer
    with contextlib.ExitStack() as stack:
        if isinstance(stream, io.FileIO):  # unbuffered under `python -u`, so a write may be partial
            stream = stack.enter_context(open(stream.fileno(), "wb", closefd=False))
        yield stream
        stream.flush()


def _command(name: str) -> str | None:
    match = re.match(r"pipe:|\|", name)
    return name[match.end() :] if match else None


def _is_device(url: str) -> bool:
    """Whether it is a pipe or the like, which must be written in place and not replaced."""
    if url in ("/dev/stdin", "/dev/stdout", "/dev/stderr") or url.startswith(("/dev/fd/", "/proc/self/fd/")):
        return True
    return os.path.exists(url) and not os.path.isfile(url) and not os.path.isdir(url)


def _as_typed(url: str, pattern: str) -> str:
    """Keep the matches of a relative pattern relative, so that `__source__` doesn't depend on the working folder."""
    is_relative = urls.scheme(url) == "file" and not pattern.startswith(("/", "~", "file:"))
    return os.path.relpath(url) if is_relative else url


def _refuse_zeromq(name: str) -> None:
    if _ZEROMQ.match(name):
        raise UsageError(f"{name}: ZeroMQ endpoints aren't supported. Use a pipe, a file or a URL.")
