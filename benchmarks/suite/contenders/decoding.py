"""The limit for photos: JPEG files that are in memory already, decoded into batches on every core."""

import collections
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import simplejpeg

from benchmarks.suite import raw
from benchmarks.suite.timing import BATCH_SIZE, Figures, Work, cores, time_reading


def to_numpy(work: Work) -> Figures:
    files = [image for shard in raw.shards(work.inputs) for _, image, _ in raw.read_shard(shard)]
    shape, random = raw.SHAPES[work.name], np.random.default_rng(0)

    def decode(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        batch = np.empty((len(rows), *shape), np.uint8)
        for row, pixels in zip(rows, batch, strict=True):
            simplejpeg.decode_jpeg(files[row], buffer=pixels)
        return batch, rows

    def batches(pool: ThreadPoolExecutor) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        tasks = (pool.submit(decode, random.integers(len(files), size=BATCH_SIZE)) for _ in itertools.count())
        running = collections.deque(itertools.islice(tasks, 2 * cores()))
        for task in tasks:
            running.append(task)
            yield running.popleft().result()

    with ThreadPoolExecutor(cores()) as pool:
        figures = time_reading(work, batches(pool), shape)
    return {"value": figures["value"]}
