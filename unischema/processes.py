"""The one pool of worker processes, under both the local engine and the reader.

Workers are fresh interpreters that exit when their socket closes. The standard pools don't serve: forking is unsafe
beside threads, and spawning runs the user's script again.

Each worker shares one segment of memory with its parent, which carries arrays both ways. The segment has no name,
so nothing is left behind however either side ends.
"""

import contextlib
import functools
import gc
import mmap
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.threads import map_in_threads, start_daemon

Allocate = Callable[[tuple[int], type[np.uint8]], NDArray[np.uint8]]
"""Like `np.empty`: gives the memory for an array that arrives."""

_EXIT_SECONDS = 5


class WorkerDied(Exception):
    def __init__(self, exit_code: int) -> None:
        self.exit_code = exit_code


class ProcessPool:
    """Called from several threads. Each call has a worker to itself, which is started if none is idle.

    A worker runs `main`, a module-level function that calls `serve`. `popen_options` go to `subprocess.Popen`.
    """

    def __init__(self, main: Callable[[], None], allocate: Allocate = np.empty, **popen_options: Any) -> None:
        self._script = (
            f"import sys; sys.path[:] = sys.argv[3:]; from {main.__module__} import {main.__name__} as f; f()"
        )
        self._allocate = allocate
        self._popen_options = popen_options
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._killed = False

    def call(self, task: bytes, *arguments: Any) -> Any:
        """A worker's answer, or WorkerDied. `task` is sent only if it differs from that of the worker's last call."""
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = _Worker(self._script, self._allocate, self._popen_options)
        self._busy.add(worker)
        try:
            if self._killed:  # `kill` ran before this worker was listed
                worker.process.kill()
            worker.channel.send((None if worker.task is task else task, arguments))
            answer = worker.channel.receive()
        except (EOFError, OSError):
            raise WorkerDied(worker.end(_EXIT_SECONDS)) from None
        except BaseException:
            worker.end(0)
            raise
        finally:
            self._busy.discard(worker)
        worker.task = task
        self._idle.append(worker)
        return answer

    def kill(self) -> None:
        """End all workers at once. Running and later calls raise WorkerDied."""
        self.kill_busy()
        self.end_idle(0)

    def kill_busy(self) -> None:
        """Kill the busy workers. Idle workers are left to `end_idle`, so that they can exit cleanly."""
        self._killed = True
        for worker in list(self._busy):  # its caller sees the death, and cleans up
            worker.process.kill()

    def end_idle(self, grace_seconds: float = _EXIT_SECONDS) -> None:
        idle = []
        with contextlib.suppress(IndexError):
            while True:
                idle.append(self._idle.pop())
        map_in_threads(lambda worker: worker.end(grace_seconds), idle, len(idle) if grace_seconds else 1)


def serve(answer: Callable[..., Any], allocate: Allocate = np.empty) -> None:
    """In a worker: reply to each call with `answer(task, *arguments)`, until the parent hangs up or dies."""
    channel, task = _Channel(int(sys.argv[1]), int(sys.argv[2]), allocate), b""
    start_daemon(functools.partial(_exit_without, os.getppid()), "orphan-watch")
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            new_task, arguments = channel.receive()
            task = new_task or task
            reply = answer(task, *arguments)
            sys.stdout.flush()  # an idle worker may be killed, which would lose what a transform printed
            channel.send(reply)
    gc.freeze()  # skips the last garbage collection at exit


def _exit_without(parent: int) -> None:
    """Exit when the parent dies. A worker in a long task wouldn't notice that its socket has closed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


class _Worker:
    def __init__(self, script: str, allocate: Allocate, popen_options: dict[str, Any]) -> None:
        ours, theirs = socket.socketpair()
        segment = _new_segment()
        self.channel = _Channel(ours.detach(), segment, allocate)
        self.task: bytes | None = None
        with theirs:
            shared = (theirs.fileno(), segment)
            command = [sys.executable, "-c", script, *map(str, shared), *map(str, sys.path)]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=shared, **popen_options)

    def end(self, grace_seconds: float) -> int:
        """Hang up, and kill the process unless it exits in time. Returns its exit code."""
        self.channel.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(grace_seconds)
        self.process.kill()
        return self.process.wait()


class _Channel:
    """Messages go over a socket, and the arrays in them through the segment. The two sides take turns."""

    def __init__(self, socket_descriptor: int, segment: int, allocate: Allocate) -> None:
        self._connection = Connection(socket_descriptor)
        self._segment = segment
        self._allocate = allocate
        self._memory = np.empty(0, np.uint8)

    def send(self, message: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        head = pickle.dumps(message, 5, buffer_callback=buffers.append)
        contents = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
        sizes = [len(content) for content in contents]
        if sum(sizes) > os.fstat(self._segment).st_size:
            os.ftruncate(self._segment, sum(sizes) * 5 // 4)
        for content, place in zip(contents, self._places(sizes), strict=True):
            place[:] = content
        self._connection.send((head, sizes))

    def receive(self) -> Any:
        head, sizes = self._connection.recv()
        # Copies, because the segment is used again while the consumer may still hold these.
        copies = [self._allocate((size,), np.uint8) for size in sizes]
        for copy, place in zip(copies, self._places(sizes), strict=True):
            copy[:] = place
        return pickle.loads(head, buffers=copies)

    def _places(self, sizes: list[int]) -> list[NDArray[np.uint8]]:
        if sum(sizes) > len(self._memory):
            self._memory = np.frombuffer(mmap.mmap(self._segment, 0), np.uint8)
        return np.split(self._memory, np.cumsum(sizes, dtype=np.int64))[:-1]

    def close(self) -> None:
        self._connection.close()
        self._memory = np.empty(0, np.uint8)
        os.close(self._segment)


def _new_segment() -> int:
    if hasattr(os, "memfd_create"):  # unlike /dev/shm, a container doesn't cap it at 64 MB
        return os.memfd_create("unischema")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
