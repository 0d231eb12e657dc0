"""Check that the reader's memory is flat: over 20 epochs with a slow consumer, and at ten times the data.

    python benchmarks/reader_memory.py [--rows 20000] [--epochs 20] [--buffer-mb 256] [--pool thread]

The smaller dataset must be larger than the shuffle buffer, or else the larger one merely fills it further.
"""

import argparse
import io
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from unischema import Unischema, UnischemaField, make_reader, materialize
from unischema.codecs import CompressedImageCodec
from unischema.sources import TarSource
from unischema.tar import TarWriter

MOST_GROWTH = 1.15
SIDE = 128
SHARD_ROWS = 5000
SCHEMA = Unischema(
    "Noise",
    [
        UnischemaField("jpg", np.uint8, (SIDE, SIDE, 3), CompressedImageCodec("jpeg")),
        UnischemaField("cls", np.int64),
    ],
)


def write_dataset(folder, rows):
    """Noise makes JPEGs of about 17 kB that are quick to decode."""
    random, images = np.random.default_rng(0), []
    for _ in range(64):
        image = io.BytesIO()
        Image.fromarray(random.integers(0, 256, (SIDE, SIDE, 3), np.uint8)).save(image, "jpeg", quality=93)
        images.append(image.getvalue())
    with tempfile.TemporaryDirectory(dir=folder) as shards:
        for first in range(0, rows, SHARD_ROWS):
            with TarWriter(f"{shards}/{first:09d}.tar") as shard:
                for row in range(first, min(first + SHARD_ROWS, rows)):
                    shard.write({"__key__": f"{row:09d}", "jpg": images[row % 64], "cls": b"%d" % (row % 10)})
        materialize(TarSource(f"{shards}/*.tar"), SCHEMA, f"{folder}/{rows}", engine="local")
    return f"{folder}/{rows}"


def resident_mb():
    """Of this process and its workers. Pages that they share count once."""
    children = " ".join(path.read_text() for path in Path("/proc/self/task").glob("*/children")).split()
    total = 0
    for process in ("self", *children):
        total += int(Path(f"/proc/{process}/smaps_rollup").read_text().partition("Pss:")[2].split()[0])
    return total / 1024


def read(options):
    """Prints each epoch's peak. The consumer is slower than the reader, so every queue stays full."""
    peaks = [0.0] * options.epochs
    settings = {"shuffle_buffer_mb": options.buffer_mb, "reader_pool_type": options.pool}
    with make_reader(options.read, num_epochs=None, batch_size=128, seed=0, **settings) as reader:
        for step in range(options.epochs * len(reader)):
            next(reader)
            time.sleep(options.step_seconds)
            if step % 4 == 0:
                epoch = step // len(reader)
                peaks[epoch] = max(peaks[epoch], resident_mb())
    print(json.dumps(peaks))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--buffer-mb", type=float, default=256)
    parser.add_argument("--pool", default="thread")
    parser.add_argument("--step-seconds", type=float, default=0.025, help="the consumer's time a batch")
    parser.add_argument("--read", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.read:
        return read(options)

    def peaks(url, epochs):
        command = [sys.executable, __file__, *sys.argv[1:], "--read", url, "--epochs", str(epochs)]
        return json.loads(subprocess.check_output(command))

    with tempfile.TemporaryDirectory() as folder:
        small = peaks(write_dataset(folder, options.rows), options.epochs)
        large = peaks(write_dataset(folder, 10 * options.rows), 1)
    quarter = max(len(small) // 4, 1)
    over_time, over_size = max(small[-quarter:]) / max(small[:quarter]), large[0] / max(small)
    print(f"Peak MB in each epoch of {options.rows:,} rows: {' '.join(f'{peak:.0f}' for peak in small)}")
    print(f"Peak MB with {10 * options.rows:,} rows: {large[0]:.0f}")
    print(f"Last epochs over first: {over_time:.2f}; ten times the data: {over_size:.2f}")
    flat = max(over_time, over_size) <= MOST_GROWTH
    print(f"{'Flat' if flat else 'NOT flat'}, allowing {MOST_GROWTH}")
    return 0 if flat else 1


if __name__ == "__main__":
    sys.exit(main())
