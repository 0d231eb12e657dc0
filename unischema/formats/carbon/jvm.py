"""The child JVM that runs CarbonBridge.java.

It is a process of its own because a JVM inside Python survives no fork, can't be started twice, and would take
the training run with it when it crashes.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import struct
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path
from typing import IO, cast

from unischema.errors import DataError, MissingDependencyError, WorkerError
from unischema.formats.carbon import sdk

DESCRIBE = -1

_FRAME = struct.Struct(">ci")
_BRIDGE = "CarbonBridge.java"


class _Jvm:
    def __init__(self, places: sdk.Places, classes: Path) -> None:
        source = classes / _BRIDGE  # on Spark's executors, this package may be in a zip file
        source.write_bytes((resources.files(__package__) / _BRIDGE).read_bytes())
        command = sdk.java_command(places, source, classes)
        self.places = places
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # Unbuffered, so a forked child inherits no partial request. In its own session, so Ctrl-C reaches only Python.
        self._process = subprocess.Popen(
            command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, start_new_session=True
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)

    def wait_until_ready(self) -> None:
        if b"ready\n" not in iter(self._answers.readline, b""):
            raise sdk.incomplete_sdk(self._stderr_text(0).partition("\n")[0])

    def ask(
        self, read_range: Callable[[int, int], bytes], size: int, blocklet: int, names: Sequence[str]
    ) -> list[bytearray]:
        try:
            self._send(struct.pack(">qii", size, blocklet, len(names)))
            for name in names:
                self._send_sized(name.encode())
            values = []
            while True:
                tag, length = _FRAME.unpack(self._receive(_FRAME.size))
                if tag not in b"FVE.":  # not a frame: the JVM is printing a crash report
                    raise EOFError
                content = self._receive(length)
                if tag == b"F":
                    self._send_sized(read_range(*struct.unpack(">qq", content)))
                elif tag == b"V":
                    values.append(content)
                elif tag == b"E":
                    raise _failure(content.decode(errors="replace"))
                else:
                    return values
        except (EOFError, BrokenPipeError):
            raise WorkerError(
                "The JVM that reads CarbonData died. It may have run out of memory, or met a damaged file; "
                f"try again. {self._stderr_text(-500)}"
            ) from None

    def _send_sized(self, content: bytes) -> None:
        self._send(struct.pack(">i", len(content)))
        self._send(content)

    def _send(self, content: bytes) -> None:
        rest = memoryview(content)
        while rest:
            rest = rest[self._requests.write(rest) :]

    def _receive(self, size: int) -> bytearray:
        content = bytearray(size)
        rest = memoryview(content)
        while rest:
            if not (count := self._answers.readinto(rest)):  # type: ignore[attr-defined]
                raise EOFError
            rest = rest[count:]
        return content

    def _stderr_text(self, start: int) -> str:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()
        return "\n".join(line for line in lines if not line.startswith("Picked up"))[start:].strip()

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self.let_go()

    def let_go(self) -> None:
        for stream in (self._requests, self._answers, self._log):
            with contextlib.suppress(OSError):
                stream.close()
        self._process.poll()  # in a forked child, this marks the process as not ours to wait for


def _failure(java_error: str) -> Exception:
    if "OutOfMemoryError" in java_error:
        return WorkerError(
            f"The JVM that reads CarbonData ran out of memory ({java_error}). "
            "Give it more, as with JAVA_TOOL_OPTIONS=-Xmx8g."
        )
    if "sun.misc." in java_error:
        return MissingDependencyError(
            "The CarbonData SDK reads timestamps, numbers in arrays and structs, and numbers that are sort columns "
            f"only on Java 8. {sdk.JAVA_REMEDY} Or leave such fields out."
        )
    if any(kind in java_error for kind in ("ClassNotFound", "NoClassDef", "NoSuchMethod", "UnsatisfiedLink")):
        return sdk.incomplete_sdk(java_error)
    return DataError(
        f"the CarbonData SDK can't read it ({java_error[:300]}). If it is damaged or cut short, restore it from a copy."
    )


_lock = threading.Lock()
_running: _Jvm | None = None


def ask(
    places: sdk.Places,
    read_range: Callable[[int, int], bytes],
    size: int,
    blocklet: int,
    names: Sequence[str] = (),
) -> list[bytearray]:
    """Send one request about one file to this process's JVM, which is started on first use."""
    global _running
    with _lock:
        try:
            if _running is None or _running.places != places.here():
                stop()
                with tempfile.TemporaryDirectory() as classes:
                    _running = _Jvm(places.here(), Path(classes))
                    _running.wait_until_ready()
            return _running.ask(read_range, size, blocklet, names)
        except BaseException:  # half an answer may be left in the pipe
            stop()
            raise


@atexit.register
def stop() -> None:
    global _running
    jvm, _running = _running, None
    if jvm is not None:
        jvm.stop()


def _forget_after_fork() -> None:
    global _lock, _running
    if _running is not None:
        _running.let_go()
    _lock, _running = threading.Lock(), None


os.register_at_fork(after_in_child=_forget_after_fork)
