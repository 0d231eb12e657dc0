"""Measures unischema beside its peers, and prints medians and ratios as Markdown."""

import argparse
import dataclasses
import json
import platform
import sys
import time
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.suite import report
from benchmarks.suite.cases import CASES, Case, Entry
from benchmarks.suite.runner import CHECKOUT, Failure, Runner, python_of
from benchmarks.suite.timing import cores
from unischema.native.loading import shortfall

_PACKAGES = {
    "main": ("unischema", "pyarrow", "pyspark", "tensorflow", "tensorflow-cpu"),
    "petastorm": ("petastorm",),
    "ffcv": ("ffcv",),
    "peers": (
        "webdataset",
        "litdata",
        "torch",
        "torchvision",
        "nvidia-dali-cuda120",
        "grain",
        "spdl",
        "pylance",
        "array-record",
    ),
}


def above_zero(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"must be above zero, not {text}")
    return float(text)


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {case.name:17}{case.title}" for case in CASES)
    parser = argparse.ArgumentParser(
        "benchmarks/run.sh",
        description=__doc__,
        epilog=f"cases:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    names = [case.name for case in CASES]
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME", help="these cases only")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each entry (default: 3)")
    parser.add_argument("--scale", type=above_zero, default=1, help="share of the rows; 0.02 is a smoke run")
    parser.add_argument("--seconds", type=above_zero, default=3, help="time that a read is timed for (default: 3)")
    parser.add_argument("--baseline", type=Path, help="a checkout to compare writing with; build its kernels first")
    parser.add_argument("--name", default="performance", help="what the files of results and chart are called")
    parser.add_argument("--results", type=Path, help="the JSON file of results (default: beside the data)")
    parser.add_argument("--chart", type=Path, help=".png or .svg (default at full scale: docs/NAME.png)")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--prepare", action="store_true", help="build the data, and measure nothing")
    only.add_argument("--report", action="store_true", help="print the saved results, and measure nothing")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    if arguments.baseline and not list(arguments.baseline.glob("unischema/native/kernels*.so")):
        parser.error(f"{arguments.baseline} holds no unischema with built kernels; run its tests/run.sh first")
    return arguments


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    versions = [
        f"{package.name} {package.version}"
        for environment, names in _PACKAGES.items()
        for folder in python_of(environment).parents[1].glob("lib/*/site-packages")
        for name in names
        for package in metadata.distributions(name=name, path=[str(folder)])
    ]
    processor = models[0] if models else platform.machine()
    lack = f"; the C kernels weren't in full use: {shortfall()}" if shortfall() else ""
    return f"{cores()} cores of {processor}, Python {platform.python_version()}; {', '.join(versions)}{lack}"


class Rounds:
    """The entries take turns, so that a slow spell of the machine falls on all alike."""

    def __init__(self, runner: Runner) -> None:
        self.failures = 0
        self._runner = runner
        self._runs: dict[str, list[dict[str, Any]]] = {}
        self._rounds: dict[str, int] = {}

    def run(self, case: Case, round_number: int) -> report.Runs:
        runs = {}
        for entry in case.entries:
            if entry.baseline and not self._runner.baseline:
                continue
            # An entry that several cases share runs once a round.
            key = repr(dataclasses.replace(entry, label="" if entry.shared else case.name))
            runs[entry.label] = self._runs.setdefault(key, [])
            if self._rounds.get(key, 0) < round_number:
                self._rounds[key] = round_number
                start, outcome = time.monotonic(), "failed"
                if figures := self._best(entry, runs[entry.label]):
                    runs[entry.label].append(figures)
                    outcome = f"{figures['value']:,.2f} {case.unit}"
                took = time.monotonic() - start
                print(f"[{round_number}] {case.name}, {entry.label}: {outcome} ({took:.0f} s)", file=sys.stderr)
        return runs

    def _best(self, entry: Entry, earlier: list[dict[str, Any]]) -> dict[str, Any] | None:
        option, values = entry.tuning or (None, (None,))
        if option and earlier:
            values = (earlier[0][option],)
        trials = []
        for value in values:
            try:
                self._runner.prepare(entry)
                figures = self._runner.measure(entry, {option: value} if option else {})
            except Failure as failure:
                self.failures += 1
                print(f"FAILED {failure}", file=sys.stderr)
                continue
            trials.append(figures | ({option: value, "setting": f"{option}: {value}"} if option else {}))
        return max(trials, key=lambda trial: trial["value"], default=None)


def prepare(runner: Runner, cases: list[Case]) -> None:
    try:
        for case in cases:
            for entry in case.entries:
                runner.prepare(entry)
    except Failure as failure:
        sys.exit(f"FAILED {failure}")


def main() -> int:
    arguments = parse_arguments()
    cases = [case for case in CASES if case.name in arguments.only]
    with Runner(arguments.scale, arguments.seconds, arguments.baseline) as runner:
        path = arguments.results or runner.folder / f"{arguments.name}.json"
        saved = json.loads(path.read_text()) if path.exists() else {"machine": "", "cases": {}}
        rounds = Rounds(runner)
        if not arguments.report:
            prepare(runner, cases)
            if arguments.prepare:
                return 0
            saved["machine"] = describe_machine()
            for round_number in range(1, arguments.repeats + 1):
                for case in cases:
                    saved["cases"][case.name] = rounds.run(case, round_number)
                    path.write_text(json.dumps(saved, indent=1))
    if not saved["cases"]:
        sys.exit(f"There are no results in {path}. Run without --report first.")
    shown = {name: runs for name, runs in saved["cases"].items() if name in arguments.only}
    print(saved["machine"], report.headline_table(shown), report.details_table(shown), sep="\n\n")
    chart = arguments.chart or (CHECKOUT / "docs" if arguments.scale == 1 else runner.folder) / f"{arguments.name}.png"
    if report.draw_chart(saved["cases"], chart):
        print(f"Chart: {chart}", file=sys.stderr)
    print(f"Results: {path}", file=sys.stderr)
    return 1 if rounds.failures else 0


if __name__ == "__main__":
    sys.exit(main())
