"""The tar commands: start-up time, rates against the same loop on tarfile, and memory.

    python benchmarks/tar_toolkit.py [--megabytes 4000] [--image-bytes 17000] [--folder DIR]

It needs free disk of four times the size. Each figure is from a process of its own, start-up included.
"""

import argparse
import io
import os
import random
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from unischema.tar import TarWriter

SHARD_SAMPLES = 10_000


def make_input(path: Path, megabytes: int, image_bytes: int) -> int:
    rng = random.Random(0)
    noise = rng.randbytes(2 * image_bytes)
    count = megabytes * 10**6 // (image_bytes + -image_bytes % 512 + 3 * 512)
    with TarWriter(path) as writer:
        for _ in range(count):
            start = rng.randrange(image_bytes)
            image, label = noise[start : start + image_bytes], str(rng.randrange(1000))
            writer.write({"__key__": f"{rng.getrandbits(56):014x}", "jpg": image, "cls": label})
    return count


def tarfile_samples(path: str) -> Iterator[tuple[str, dict[str, bytes]]]:
    key, fields = "", {}
    with tarfile.open(path, "r|*") as archive:
        for member in archive:
            base, _, extension = member.name.partition(".")
            if fields and base != key:
                yield key, fields
                fields = {}
            key, fields[extension] = base, archive.extractfile(member).read()
            archive.members.clear()
    yield key, fields


def tarfile_loop(source: str, prefix: str, shard_samples: int) -> None:
    archive = None
    for number, (key, fields) in enumerate(tarfile_samples(source)):
        if number % shard_samples == 0:
            if archive:
                archive.close()
            archive = tarfile.open(f"{prefix}-{number // shard_samples:06d}.tar", "w|")  # noqa: SIM115
        for extension, data in sorted(fields.items()):
            info = tarfile.TarInfo(f"{key}.{extension}")
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
            archive.members.clear()
    archive.close()


def measure(command: list[str], piped_from: Path | None = None) -> tuple[float, float]:
    """Seconds, and peak memory in MB."""
    start = time.perf_counter()
    feeder = subprocess.Popen(["cat", piped_from], stdout=subprocess.PIPE) if piped_from else None
    stdin = feeder.stdout if feeder else subprocess.DEVNULL
    process = subprocess.Popen(command, stdin=stdin, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command} failed with exit status {process.returncode}")
    if feeder:
        feeder.communicate()
    return time.perf_counter() - start, usage.ru_maxrss / 1000


def program(name: str, *arguments: object) -> list[str]:
    return [str(Path(sys.executable).with_name(name)), *map(str, arguments)]


def run(folder: Path, megabytes: int, image_bytes: int) -> None:
    source, tiny, output = folder / "input.tar", folder / "tiny.tar", folder / "output"
    count = make_input(source, megabytes, image_bytes)
    with TarWriter(tiny) as writer:
        writer.write({"__key__": "a", "cls": "1"})
    for name, *arguments in (["tarcats"], ["tarsort"], ["unischema", "tar", "cat"]):
        seconds = sorted(measure(program(name, *arguments, tiny))[0] for _ in range(9))[4]
        print(f"{' '.join([name, *arguments]):22} one sample in {seconds:.3f} s (median of 9)")

    baseline = [sys.executable, __file__, "--tarfile-loop", str(source), str(output / "shard")]
    target = output / "all.tar"
    cases = [
        ("tarfile, cat", [*baseline, str(count)], None),
        ("tarcats", program("tarcats", source, "-o", target), None),
        ("tarcats --nosource", program("tarcats", source, "--nosource", "-o", target), None),
        ("tarfile, split", [*baseline, str(SHARD_SAMPLES)], None),
        ("tarsplit", program("tarsplit", source, "-n", SHARD_SAMPLES, "-o", output / "shard"), None),
        ("tarsplit, piped", program("tarsplit", "-n", SHARD_SAMPLES, "-o", output / "shard"), source),
        ("tarsort", program("tarsort", source, "-o", target), None),
        ("tarsort, piped", program("tarsort", "-o", target), source),
        ("tarshuffle", program("tarshuffle", source, "-o", target), None),
    ]
    print(f"\n{count:,} samples, {source.stat().st_size / 1e6:,.0f} MB")
    print(f"{'':22}{'seconds':>8}{'samples/s':>11}{'peak MB':>9}{'x tarfile':>11}")
    reference = 0.0
    for label, command, piped_from in cases:
        output.mkdir()
        seconds, peak = measure(command, piped_from)
        shutil.rmtree(output)
        if label.startswith("tarfile"):
            reference = seconds
        ratio = f"{reference / seconds:.1f}" if label.startswith(("tarcats", "tarsplit")) else ""
        print(f"{label:22}{seconds:8.1f}{count / seconds:11,.0f}{peak:9.0f}{ratio:>11}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=4000)
    parser.add_argument("--image-bytes", type=int, default=17_000)
    parser.add_argument("--folder", help="where the files go (default: TMPDIR)")
    parser.add_argument("--tarfile-loop", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.tarfile_loop:
        source, prefix, shard_samples = arguments.tarfile_loop
        tarfile_loop(source, prefix, int(shard_samples))
        return
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        os.environ["TMPDIR"] = folder
        run(Path(folder), arguments.megabytes, arguments.image_bytes)


if __name__ == "__main__":
    main()
