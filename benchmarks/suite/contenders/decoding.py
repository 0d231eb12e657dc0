"""The limit for photos: JPEG files that are in memory already, decoded into batches on every core."""

import collections
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import simplejpeg

from benchmarks.suite import raw
from benchmarks.suite.timing import BATCH_SIZE, Figures, Work, cores, time_reading
from unischema.schema.images import jpeg


def to_numpy(work: Work) -> Figures:
    files = [memoryview(image) for shard in raw.shards(work.inputs) for _, image, _ in raw.read_shard(shard)]
    shape, random = raw.SHAPES[work.name], np.random.default_rng(0)
    # Used again and again, as new memory would take a tenth of the time.
    buffers = itertools.cycle(np.ones((2 * cores() + 1, BATCH_SIZE, *shape), np.uint8))

    def decode(rows: np.ndarray, batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chosen = [files[row] for row in rows.tolist()]
        if not all(jpeg.decode_many_into(chosen, batch)):  # the kernels are off
            for file, pixels in zip(chosen, batch, strict=True):
                simplejpeg.decode_jpeg(file, buffer=pixels)
        return batch, rows

    def batches(pool: ThreadPoolExecutor) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        tasks = (pool.submit(decode, random.integers(len(files), size=BATCH_SIZE), batch) for batch in buffers)
        running = collections.deque(itertools.islice(tasks, 2 * cores()))
        for task in tasks:
            running.append(task)
            yield running.popleft().result()

    with ThreadPoolExecutor(cores()) as pool:
        figures = time_reading(work, batches(pool), shape)
    return {"value": figures["value"]}
