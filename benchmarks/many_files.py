"""What a job pays for each of many small files: the driver's memory, a rerun that finds nothing new, and an append.

    python -m benchmarks.many_files [--files 100000 1000000] [--cluster] [--folder DIR]
    python -m benchmarks.many_files --simulated 20000000

The first runs whole commands, so its times include start-up. With `--cluster`, they run on a standalone Spark cluster
of two workers that it starts on this machine. The second only plans a job, on an object store that makes up its
listing. Both need Linux.
"""

import argparse
import contextlib
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.job_memory import CLASSES, DRIVER_LIMIT_MB, FIELDS, jpeg, make_files, note_peaks
from benchmarks.made_up_store import WithMadeUpStore
from unischema.engines.choice import EngineOptions, open_engine
from unischema.write.job_file import Overrides, job_from_mapping
from unischema.write.plan.planning import dataset_folder
from unischema.write.run import open_planner

APPENDED = 5000


def run(command: list[str], job: dict[str, object], folder: Path, status: str) -> tuple[float, dict[str, float]]:
    """The job's seconds, and the peak memory in MB of each kind of process."""
    (folder / "job.yaml").write_text(json.dumps(job))
    peaks: dict[str, float] = {}
    start = time.perf_counter()
    with subprocess.Popen([*command, "job.yaml", "--json"], cwd=folder, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            note_peaks(process.pid, peaks)
            time.sleep(0.02)
        seconds, result = time.perf_counter() - start, json.loads(process.communicate()[0])
    if result["status"] != status:
        sys.exit(f"Expected the status {status!r}, but the job says: {result}")
    return seconds, peaks


def job_for(source: str, output: str) -> dict[str, object]:
    return {
        "source": {"type": "images", "url": source, "fields": {"key": "__key__"}},
        "schema": {"name": "Photos", "fields": FIELDS},
        "output": {"url": output, "mode": "append"},
    }


def seconds_of_find(folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run(["find", folder, "-printf", r"%p %s %T@\n"], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def measure(command: list[str], files: int, folder: Path) -> str:
    make_files(folder, files)
    for number in range(APPENDED):
        path = folder / "more" / f"n{number % CLASSES:08d}" / f"more_{number}.JPEG"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(jpeg(16, CLASSES + number))
    writing, peaks = run(command, job_for("train", "out"), folder, "committed")
    find = min(seconds_of_find(folder / "train") for _ in range(2))
    rerun, rerun_peaks = run(command, job_for("train", "out"), folder, "unchanged")
    append, _ = run(command, job_for("more", "out"), folder, "committed")
    alone, _ = run(command, job_for("more", "empty"), folder, "committed")
    # A cluster's tasks aren't children of the command, and a tiny job starts no worker.
    task = f"{peaks['task']:.0f}" if "local" in command and "task" in peaks else "not measured"
    memory = f"{peaks['driver']:.0f} | {task} | {rerun_peaks['driver']:.0f}"
    return (
        f"| {files:,} | {writing:.1f} | {memory} | {rerun:.1f} ({rerun / find:.1f}x) "
        f"| {append:.1f} ({append / alone:.1f}x) |"
    )


def simulate(files: int, folder: Path) -> None:
    job = job_from_mapping(job_for(f"s3://{files}/train", "out"), str(folder), Overrides())
    start, storage = time.perf_counter(), WithMadeUpStore()
    with (
        open_engine(EngineOptions("local", workers=2), job.places, {}) as (engine, _),
        open_planner(job.prepared(storage), storage, engine) as planner,
    ):
        (listing,) = planner.listings
        plan = planner.choose_inputs(dataset_folder(job, listing, storage), listing)
    planned, peak = sum(map(len, plan.stored)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 10**6
    print(f"Planned {planned:,} files as {len(plan.stored):,} tasks in {time.perf_counter() - start:.0f} s.")
    print(f"The driver took {peak:.0f} MB.")
    if planned != files or peak > DRIVER_LIMIT_MB:
        sys.exit(f"Expected {files:,} files, in under {DRIVER_LIMIT_MB} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--cluster", action="store_true")
    parser.add_argument("--simulated", type=int, metavar="FILES")
    parser.add_argument("--folder", help="where to build the inputs")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory(dir=options.folder) as name, contextlib.ExitStack() as stack:
        if options.simulated:
            return simulate(options.simulated, Path(name))
        command = [sys.executable, "-m", "unischema", "materialize", "--engine", "local", "--workers", "2"]
        if options.cluster:
            from tests.support.services.cluster import spark_cluster

            cluster = stack.enter_context(spark_cluster(name))
            os.environ["PYSPARK_SUBMIT_ARGS"] = f"--master {cluster.url} pyspark-shell"
            os.environ["PYSPARK_PYTHON"] = sys.executable
            command = command[:4]
        print("| Files | Write, s | Driver, MB | Largest task, MB | Driver in a rerun, MB ", end="")
        print(f"| Rerun, s (against `find`) | Append {APPENDED:,}, s (against an empty dataset) |\n{'|---' * 7}|")
        for files in options.files:
            (folder := Path(name, str(files))).mkdir()
            print(measure(command, files, folder), flush=True)
            shutil.rmtree(folder)
    return None


if __name__ == "__main__":
    main()
