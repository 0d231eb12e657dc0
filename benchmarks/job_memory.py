"""A job's peak memory and time, on one large tar and on many small files, each at two sizes ten times apart.

    python benchmarks/job_memory.py [--megabytes 4000] [--files 1000000] [--engine local] [--folder DIR]

It needs Linux, and free disk of twice the tar's size. It exits with 1 if a task takes over
400 MB, or the driver over 1 GB. Times include start-up.
"""

import argparse
import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from unischema.tar import TarWriter

TASK_LIMIT_MB, DRIVER_LIMIT_MB = 400, 1000
CLASSES = 1000
FIELDS = {"image": {"dtype": "uint8", "shape": [None, None, 3], "codec": "jpeg"}, "label": "int64", "key": "str"}


def jpeg(side: int, seed: int) -> bytes:
    coarse = np.random.default_rng(seed).integers(0, 256, (side // 12 + 1, side // 12 + 1, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC).save(file, "jpeg", quality=85)
    return file.getvalue()


def make_tar(folder: Path, megabytes: int) -> tuple[dict[str, object], int]:
    photos = [jpeg(256, seed) for seed in range(64)]
    count = megabytes * 10**6 // (sum(map(len, photos)) // len(photos) + 1792)
    with TarWriter(folder / "photos.tar") as writer:
        for number in range(count):
            writer.write({"__key__": f"{number:09d}", "jpg": photos[number % 64], "cls": str(number % CLASSES)})
    fields = {"key": "__key__", "image": "jpg", "label": "cls"}
    return {"type": "tar", "url": str(folder / "photos.tar"), "fields": fields}, count


def make_files(folder: Path, count: int) -> tuple[dict[str, object], int]:
    """Class folders named as ImageNet's, whose files are hard links to spare the disk; and a table of them."""
    with open(folder / "labels.csv", "w") as table:
        table.write("file,label\n")
        for number in range(count):
            name = f"n{number % CLASSES:08d}"
            path = folder / "train" / name / f"{name}_{number // CLASSES}.JPEG"
            if number < CLASSES:
                path.parent.mkdir(parents=True)
                path.write_bytes(jpeg(16, number))
            else:
                os.link(path.with_stem(f"{name}_0"), path)
            table.write(f"{path.name},{name}\n")
    return {"type": "images", "url": str(folder / "train"), "fields": {"key": "__key__"}}, count


def family(pid: int) -> Iterator[int]:
    yield pid
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            for child in (thread / "children").read_text().split():
                yield from family(int(child))


def note_peaks(driver: int, peaks: dict[str, float]) -> None:
    """The kernel keeps each process's peak, so looking now and then misses only its last moments."""
    own = Path(f"/proc/{driver}/cmdline").read_bytes()
    for pid in family(driver):
        with contextlib.suppress(OSError, KeyError):
            if pid != driver and Path(f"/proc/{pid}/cmdline").read_bytes() == own:
                continue  # just forked: its memory is still the driver's
            status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
            role = "driver" if pid == driver else "JVM" if status["Name"].strip() == "java" else "task"
            peaks[role] = max(peaks.get(role, 0), int(status["VmHWM"].split()[0]) * 1024 / 10**6)


def run_job(folder: Path, source: dict[str, object], rows: int, engine: str) -> tuple[float, dict[str, float]]:
    job = {"source": source, "schema": {"name": "Photos", "fields": FIELDS}, "output": {"url": "out"}}
    (folder / "job.yaml").write_text(json.dumps(job))
    command = [sys.executable, "-c", "import sys; from unischema.cli.main import main; sys.exit(main())"]
    command += ["materialize", str(folder / "job.yaml"), "--json", "--engine", engine]
    command += ["--workers", "2"] if engine == "local" else []
    peaks: dict[str, float] = {}
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            note_peaks(process.pid, peaks)
            time.sleep(0.1)
        seconds = time.perf_counter() - start
        result = json.loads(process.communicate()[0])
    if result["status"] != "committed" or result["datasets"][0]["rows"] != rows:
        sys.exit(f"Expected {rows:,} rows, but the job says: {result}")
    shutil.rmtree(folder / "out")
    return seconds, peaks


def cases(options: argparse.Namespace) -> Iterator[tuple[str, Path, dict[str, object], int]]:
    for make, full in ((make_tar, options.megabytes), (make_files, options.files)):
        for size in (full // 10, full) if full else ():
            with tempfile.TemporaryDirectory(dir=options.folder) as name:
                folder = Path(name)
                source, rows = make(folder, size)
                if make is make_tar:
                    yield f"One tar of {size:,} MB", folder, source, rows
                else:
                    yield "Class folders", folder, source, rows
                    yield "Folders and a table", folder, source | {"labels": "labels.csv"}, rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=4000, help="of the larger tar; 0 leaves the tars out")
    parser.add_argument("--files", type=int, default=1_000_000, help="in the larger folder; 0 leaves the folders out")
    parser.add_argument("--engine", choices=("local", "spark"), default="local")
    parser.add_argument("--folder", help="where to build the inputs")
    options = parser.parse_args()
    print("| Input | Rows | Seconds | Rows a second | Driver, MB | Largest task, MB |\n|---|---|---|---|---|---|")
    within_limits = True
    for name, folder, source, rows in cases(options):
        seconds, peaks = run_job(folder, source, rows, options.engine)
        # The local engine runs a lone task in the driver.
        driver, task = peaks["driver"], peaks.get("task", peaks["driver"])
        print(f"| {name} | {rows:,} | {seconds:.1f} | {rows / seconds:,.0f} | {driver:.0f} | {task:.0f} |", flush=True)
        within_limits &= driver < DRIVER_LIMIT_MB and task < TASK_LIMIT_MB
    return 0 if within_limits else 1


if __name__ == "__main__":
    sys.exit(main())
