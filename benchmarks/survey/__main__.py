"""Times ordinary work beside a plain peer, and lists it with the worst gap first.

Each time is that of the whole call, with default settings, and the best of a few runs. A group runs in a process of
its own. The inputs are made on first use, and take about 15 GB in the benchmarks' cache.
"""

import argparse
import importlib
import itertools
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from benchmarks.survey.case import CACHE, Case, Contender

GROUPS = ("writing", "spark", "numpy", "torch", "tensorflow", "media", "columns")
SIZES = {"small": 20, "large": 1}
"""How many times fewer rows a size has."""


def cases_of(group: str) -> Iterable[Case]:
    if group in ("writing", "spark", "media", "columns"):
        return importlib.import_module(f"benchmarks.survey.{group}").cases()
    from benchmarks.survey import reading

    if group == "numpy":
        return itertools.chain(reading.through("NumPy"), reading.other_cases())
    return reading.through(*(["tf.data"] if group == "tensorflow" else ["make_data_loader", "ReaderDataset"]))


def seconds(contender: Contender, rows: int) -> float:
    """A contender that returns a float has timed itself."""
    folder = Path(tempfile.mkdtemp(dir=CACHE))
    try:
        start = time.perf_counter()
        result = contender(rows, folder / "output")
        return result if isinstance(result, float) else time.perf_counter() - start
    finally:
        shutil.rmtree(folder)


def measure(group: str, options: argparse.Namespace) -> None:
    """Prints a line of JSON for each case and size."""
    for case in cases_of(group):
        if not re.search(options.only, case.name) or (options.targets and not case.target):
            continue
        for size in options.sizes:
            rows = case.rows // SIZES[size]
            runs = [(seconds(case.ours, rows), seconds(case.peer, rows)) for _ in range(options.repeats)]
            ours, peer = map(min, zip(*runs, strict=True))
            target = case.target if size == "large" else None
            print(json.dumps([peer / ours, case.name, rows, ours, case.peer_name, peer, target]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--only", default="", metavar="PATTERN", help="only the cases whose names match")
    parser.add_argument("--targets", action="store_true", help="only the cases that have a target")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--repeats", type=int, default=3, help="the first run also makes the inputs and warms up")
    parser.add_argument("--in-process", choices=GROUPS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    CACHE.mkdir(parents=True, exist_ok=True)
    if options.in_process:
        logging.getLogger("unischema").setLevel(logging.ERROR)
        return measure(options.in_process, options)
    # Without cached bytecode, every worker process would be timed compiling its imports.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    results = []
    for group in options.groups:
        command = [sys.executable, "-m", "benchmarks.survey", *sys.argv[1:], "--in-process", group]
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout:
                results.append(json.loads(line))
                print("{:.2f}x {} ({:,} rows, {:.2f} s)".format(*results[-1]), file=sys.stderr)
        if process.returncode:
            sys.exit(f"The group {group!r} failed.")
    print("| Work | Rows | Ours, s | Peer | Peer, s | Our speed | Target |\n|---|---|---|---|---|---|---|")
    for ratio, name, rows, ours, peer_name, peer, target in sorted(results):
        aim = f"{target}x" if target else ""
        print(f"| {name} | {rows:,} | {ours:.3f} | {peer_name} | {peer:.3f} | {ratio:.2f}x | {aim} |")
    return None


main()
