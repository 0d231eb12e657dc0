"""Stores that are read by running a command, and shell templates whose values stay single arguments."""

import contextlib
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO, cast

from unischema.errors import StorageError, UsageError
from unischema.storage import urls
from unischema.storage.backends.base import Backend, FileInfo

handlers: dict[str, str] = {}
"""From a URL scheme to a shell command that prints the file, with `{}` for its URL."""

_TOKEN = re.compile(r"\{\{|\}\}|\{\w*\}|\$\(|.", re.DOTALL)
_CLOSERS = {"'": "'", '"': '"', "`": "`", "$(": ")", "(": ")"}
_ERROR_TAIL_BYTES = 1000


class NoOutputError(StorageError):
    """A command failed before it printed anything, as it does for a missing file."""


def handlers_in_force() -> dict[str, str]:
    """The handlers from `GOPEN_<SCHEME>` variables and from `handlers`, which takes precedence."""
    from_environment = {
        name.removeprefix("GOPEN_"): template
        for name, template in os.environ.items()
        # webdataset's own settings share the prefix, and hold no `{}`.
        if name.startswith("GOPEN_") and "{}" in template
    }
    return {
        urls.scheme(urls.normalize(f"{scheme}://host")): template
        for scheme, template in [*from_environment.items(), *handlers.items()]
        if scheme.lower() != "file" and urls.scheme(f"{scheme}://") != "file"
    }


def shell_arguments(template: str, values: Mapping[str, str]) -> list[str]:
    """The arguments that run a shell template with each `{name}` filled in.

    A value is never pasted into the script. It is passed beside it, and its placeholder becomes a reference
    to it, quoted to suit the quotes that the placeholder stands in.
    """
    positions = {f"{{{name}}}": position for position, name in enumerate(values, 1)}
    doubles_braces = "{{" in template  # as a template written for str.format does
    script: list[str] = []
    open_marks: list[str] = []
    escaped = False
    for token in _TOKEN.findall(template):
        inside = open_marks[-1] if open_marks else ""
        if escaped:
            escaped = False
        elif token in positions:
            reference = f"${{{positions[token]}}}"
            token = {"'": f"'\"{reference}\"'", '"': reference}.get(inside, f'"{reference}"')
        elif token in ("{{", "}}") and doubles_braces:
            token = token[0]
        elif inside and token == _CLOSERS[inside]:
            open_marks.pop()
        elif inside != "'" and token == "\\":
            escaped = True
        elif inside != "'" and token in (("$(", "`") if inside == '"' else _CLOSERS):
            open_marks.append(token)
        script.append(token)
    return ["/bin/sh", "-c", "".join(script), "sh", *values.values()]


class CommandBackend(Backend):
    """Read-only. `stat` always succeeds, because only running the command tells whether a file exists."""

    def __init__(self, scheme: str, template: str) -> None:
        if not isinstance(template, str) or "{}" not in template:
            raise UsageError(
                f"The handler for {scheme} URLs must be a command with {{}} for the URL, such as \"gsutil cat '{{}}'\"."
            )
        self._template = template

    def stat(self, url: str) -> FileInfo:
        return FileInfo(url, -1)

    def open(self, url: str) -> BinaryIO:
        arguments = shell_arguments(self._template, {"": url})
        return cast(BinaryIO, CommandOutput(arguments, f"The handler for {urls.redact(url)}"))

    def read(self, url: str, start: int, end: int | None) -> bytes:
        with io.BufferedReader(cast(io.RawIOBase, self.open(url))) as stream:
            to_skip = start
            while to_skip and (skipped := stream.read(min(to_skip, 1 << 20))):
                to_skip -= len(skipped)
            return stream.read(-1 if end is None else end - start)


class CommandOutput(io.RawIOBase):
    """What a command prints. If it fails, reaching the end raises; closing earlier stops it."""

    def __init__(self, arguments: Sequence[str], description: str) -> None:
        import subprocess
        import tempfile

        self._description = description
        self._printed = False
        self._cleanup = contextlib.ExitStack()
        self._errors = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._process = self._cleanup.enter_context(
            subprocess.Popen(
                arguments, bufsize=0, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=self._errors
            )
        )
        self._cleanup.callback(self._process.terminate)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = cast(io.RawIOBase, self._process.stdout).readinto(buffer) or 0
        if count:
            self._printed = True
        elif len(buffer) and (status := self._process.wait()):
            self._errors.seek(max(self._errors.seek(0, io.SEEK_END) - _ERROR_TAIL_BYTES, 0))
            said = urls.redact(" ".join(self._errors.read().decode("utf-8", "replace").split()))
            raise (StorageError if self._printed else NoOutputError)(
                f"{self._description} {describe_exit(status)}{f' ({said})' if said else ''}. "
                "Check the URL, and that the command works by itself."
            )
        return count

    def close(self) -> None:
        super().close()
        self._cleanup.close()


@contextlib.contextmanager
def command_input(arguments: Sequence[str], description: str) -> Iterator[BinaryIO]:
    """A stream to a command's stdin. The block waits for the command, or on an error stops it before it sees EOF."""
    import subprocess

    process = subprocess.Popen(arguments, stdin=subprocess.PIPE)
    stream = cast(BinaryIO, process.stdin)
    took_all = False
    try:
        with contextlib.suppress(BrokenPipeError):
            yield stream
            stream.flush()
            took_all = True
    except BaseException:
        process.terminate()
        raise
    finally:
        with contextlib.suppress(BrokenPipeError):
            stream.close()
        status = process.wait()
    if status or not took_all:
        ending = describe_exit(status) if status else "ended before it had read all its input"
        raise StorageError(f"{description} {ending}. Check that the command works by itself.")


def describe_exit(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"failed with exit status {status}"
