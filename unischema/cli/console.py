"""What all commands share: logs and progress on stderr, results on stdout, and exit codes."""

import contextlib
import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import typer

from unischema.engines.progress import human_bytes as human_bytes
from unischema.engines.progress import shown_every
from unischema.errors import UnischemaError, as_message, printable

Dataset = Annotated[str, typer.Argument(metavar="DATASET", help="A dataset's path or URL.", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, alone, on stdout.")]
Version = Annotated[str | None, typer.Option("--version", help="A version's number or tag; else the latest.")]
Where = Annotated[
    str | None, typer.Option("--where", metavar="CONDITION", help="Only rows such as \"label = 'cat' and id < 9\".")
]
RowNumbers = Annotated[list[int] | None, typer.Option("--row", help="Only the row of this number. Repeatable.")]


def new_app(description: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=description,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def run_app(app: typer.Typer, argv: Sequence[str] | None, name: str | None = None) -> int:
    """Run a command line and return its exit code. Our errors become one message, with no traceback."""
    try:
        with _logs_on_stderr(), _sigterm_as_ctrl_c():
            app(None if argv is None else list(argv), prog_name=name)
    except SystemExit as stop:
        return int(stop.code or 0)
    except UnischemaError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_code
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return 0


class Terminated(KeyboardInterrupt):
    """SIGTERM, with which schedulers stop a job."""

    exit_code = 128 + signal.SIGTERM


@contextlib.contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    """Turn SIGTERM into `Terminated`, so that a command stops its workers and stores its result. A second one kills."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        raise Terminated

    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        if signal.signal(signal.SIGTERM, signal.SIG_DFL) is not interrupt:
            raise SystemExit(Terminated.exit_code)


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each line, because a progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print(
            "Warning: " * (record.levelno >= logging.WARNING) + as_message(record.getMessage()),
            file=sys.stderr,
            flush=True,
        )


@contextlib.contextmanager
def _logs_on_stderr() -> Iterator[None]:
    log, handler = logging.getLogger("unischema"), _StderrHandler()
    before = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(before[0])
        log.propagate = before[1]


@contextlib.contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    from rich import progress
    from rich.console import Console

    columns = (progress.BarColumn(), "{task.description}", progress.TimeElapsedColumn())
    with progress.Progress(label, *columns, console=Console(stderr=True), refresh_per_second=4) as bar:
        task = bar.add_task("", total=1)
        with shown_every(1, total, lambda share, text: bar.update(task, completed=share, description=text)) as report:
            yield report
        bar.update(task, completed=1, description=f"{total} of {total} tasks done")


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def print_table(rows: Sequence[Sequence[Any]], indent: str = "") -> None:
    cells = [[printable(str(cell)).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print((indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))).rstrip())
