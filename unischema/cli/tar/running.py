"""`unischema tar NAME`, and the same commands under their own names."""

import argparse
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, NoReturn

from unischema._version import __version__
from unischema.cli.tar import converting, looking, shaping
from unischema.errors import StorageError, UnischemaError, as_message
from unischema.options import suggest
from unischema.tartools.inputs import printable

Action = Callable[[argparse.Namespace], None]


class Command(NamedTuple):
    script: str
    declare: Callable[[argparse.ArgumentParser], None]
    run: Action


COMMANDS = {
    "cat": Command("tarcats", shaping.declare_cat, shaping.cat),
    "pcat": Command("tarpcat", shaping.declare_pcat, shaping.pcat),
    "split": Command("tarsplit", shaping.declare_split, shaping.split),
    "proc": Command("tarproc", shaping.declare_proc, shaping.proc),
    "show": Command("tarshow", looking.declare_show, looking.show),
    "sort": Command("tarsort", shaping.declare_sort, shaping.sort),
    "shuffle": Command("tarshuffle", shaping.declare_shuffle, shaping.shuffle),
    "first": Command("tarfirst", looking.declare_first, looking.first),
    "grep": Command("targrep", looking.declare_grep, looking.grep),
    "mix": Command("tarmix", shaping.declare_mix, shaping.mix),
    "to-db": Command("tar2db", converting.declare_to_db, converting.to_db),
    "to-lmdb": Command("tar2lmdb", converting.declare_to_lmdb, converting.to_lmdb),
    "to-tsv": Command("tar2tsv", converting.declare_to_tsv, converting.to_tsv),
    "from-tsv": Command("tsv2tar", converting.declare_from_tsv, converting.from_tsv),
}


def main(argv: Sequence[str]) -> int:
    """Run the arguments that follow `unischema tar`, and return the exit code."""
    if argv and argv[0] in ("-h", "--help"):
        print(_overview())
        return 0
    if not argv or argv[0] not in COMMANDS:
        unknown = argv and f"unischema tar: there is no command {argv[0]!r}. {suggest(argv[0], COMMANDS)}"
        print(unknown or _overview(), file=sys.stderr)
        return 2
    return _run(COMMANDS[argv[0]], f"unischema tar {argv[0]}", argv[1:])


def _script(name: str) -> Callable[[], int]:
    return lambda: _run(COMMANDS[name], COMMANDS[name].script, sys.argv[1:])


script = argparse.Namespace(**{command.script: _script(name) for name, command in COMMANDS.items()})
"""The entry points, such as `script.tarsort`."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(as_message(message))


def parser_for(command: Command, program: str) -> argparse.ArgumentParser:
    # No abbreviations: where there is no --skip, it would be taken for --skip-errors.
    parser = _Parser(program, description=command.run.__doc__, allow_abbrev=False)
    command.declare(parser)
    parser.add_argument("--version", action="version", version=f"unischema {__version__}")
    return parser


def _overview() -> str:
    lines = [f"  {name:10}{command.script:12}{command.run.__doc__}" for name, command in COMMANDS.items()]
    return "\n".join(["usage: unischema tar COMMAND [--help] ...", "", "Each is also a program:", *lines])


def _run(command: Command, program: str, argv: Sequence[str]) -> int:
    try:
        arguments = parser_for(command, program).parse_intermixed_args(argv)
    except SystemExit as ending:
        return int(ending.code or 0)
    try:
        with _cleaning_up_on_sigterm():
            command.run(arguments)
            sys.stdout.flush()
    except BrokenPipeError:
        _drop_stdout()
        return 0  # the reader has what it wanted, so `set -o pipefail` shouldn't trip
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except UnischemaError as error:
        print(f"{program}: {printable(str(error))}", file=sys.stderr)
        return error.exit_code
    except OSError as error:
        print(f"{program}: can't read or write ({printable(str(error))}). Check the disk.", file=sys.stderr)
        _drop_stdout()
        return StorageError.exit_code
    return 0


def _drop_stdout() -> None:
    """Point stdout at /dev/null, or Python would report an error when it flushes stdout at exit."""
    with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


@contextlib.contextmanager
def _cleaning_up_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM, which schedulers send, into SystemExit, so that temporary and unfinished files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
