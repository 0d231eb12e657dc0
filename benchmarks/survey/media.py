"""Reading one shuffled epoch of random clips of sound and video, and of two views of each photo."""

import functools
import io
import itertools
import random
import tarfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from PIL import Image
from torch.utils.data import DataLoader

from benchmarks.suite.raw import add_member
from benchmarks.survey import inputs
from benchmarks.survey.case import CORES, Case, Contender, cached
from unischema import Clip, RandomResizedCrop, make_reader, materialize
from unischema.sources import TarSource

RATE, SOUND_SECONDS, CLIP_SAMPLES = 16_000, 15, 32_000
FPS, VIDEO_SECONDS, CLIP_FRAMES, SIDE = 30, 10, 8, 224
BATCH_SIZE = 16
_FIELDS = {
    "flac": {"dtype": "float32", "shape": [None], "codec": "audio", "sample_rate": RATE},
    "mp4": {"dtype": "uint8", "shape": [None, None, None, 3], "codec": "video"},
    "jpg": {"dtype": "uint8", "shape": [None, None, 3], "codec": "jpeg"},
}


def _flac(seed: int) -> bytes:
    """A tone with noise, which FLAC shrinks by about as much as speech."""
    moments = np.arange(SOUND_SECONDS * RATE) / RATE
    samples = 0.3 * np.sin(2 * np.pi * (200 + seed) * moments) + np.random.default_rng(seed).normal(
        0, 0.002, len(moments)
    )
    soundfile.write(file := io.BytesIO(), samples, RATE, format="FLAC")
    return file.getvalue()


def _mp4(seed: int) -> bytes:
    """A pan across a picture, with a keyframe every two seconds."""
    coarse = np.random.default_rng(seed).integers(0, 256, (45, 160, 3), np.uint8)
    picture = np.asarray(Image.fromarray(coarse).resize((1280, 360), Image.Resampling.BICUBIC))
    with av.open(file := io.BytesIO(), "w", "mp4") as container:
        stream = container.add_stream("libx264", FPS, options={"g": str(2 * FPS), "preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = 640, 360
        for left in range(0, 2 * FPS * VIDEO_SECONDS, 2):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture[:, left : left + 640].copy(), "rgb24")))
        container.mux(stream.encode(None))
    return file.getvalue()


@cached
def clips(folder: Path, kind: str, rows: int) -> None:
    """The same files in a folder, in tar shards, in Hugging Face's Parquet and as a dataset."""
    distinct = [{"flac": _flac, "mp4": _mp4}[kind](seed) for seed in range(4)]
    for shard, numbers in enumerate(np.array_split(np.arange(rows), 4)):
        with tarfile.open(folder / f"{shard}.tar", "w") as archive:
            for number in numbers.tolist():
                add_member(archive, f"{number}.{kind}", distinct[number % 4])
                (folder / f"{number}.{kind}").write_bytes(distinct[number % 4])
        cells = [{"bytes": distinct[number % 4], "path": None} for number in numbers.tolist()]
        column = pa.array(cells, pa.struct({"bytes": pa.binary(), "path": pa.string()}))
        pq.write_table(pa.table({kind: column}), folder / f"{shard}.parquet", row_group_size=100)
    materialize(TarSource(folder / "*.tar"), {"fields": {kind: _FIELDS[kind]}}, folder / "rows", engine="local")


@cached
def photos(folder: Path, rows: int) -> None:
    materialize(
        TarSource(inputs.photo_tars(rows)), {"fields": {"jpg": _FIELDS["jpg"]}}, folder / "rows", engine="local"
    )


def _sound_clip(file: Any) -> np.ndarray:
    with soundfile.SoundFile(file) as sound:
        sound.seek(random.randrange(sound.frames - CLIP_SAMPLES))
        return sound.read(CLIP_SAMPLES, "float32")


def _video_clip(file: Any) -> np.ndarray:
    """Seeks to the keyframe before the clip."""
    with av.open(file) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1
        start = int(random.randrange(stream.frames - CLIP_FRAMES) / FPS / stream.time_base)
        container.seek(start, stream=stream)
        frames = itertools.islice((each for each in container.decode(stream) if each.pts >= start), CLIP_FRAMES)
        return _scaled(frames)


def _scaled(frames: Iterable[Any]) -> np.ndarray:
    """The centre square."""
    pixels = np.stack([each.to_ndarray(width=398, height=SIDE, format="rgb24", threads=1) for each in frames])
    return pixels[:, :, 87 : 87 + SIDE]


def _by_hand(kind: str, rows: int, _: Path) -> None:
    paths = random.sample([str(path) for path in clips(kind, rows).glob(f"*.{kind}")], rows)
    with ThreadPoolExecutor(CORES) as pool:
        decoded = pool.map(_sound_clip if kind == "flac" else _video_clip, paths)
        while batch := list(itertools.islice(decoded, BATCH_SIZE)):
            np.stack(batch)


def _from_tar(kind: str, sample: dict[str, Any]) -> np.ndarray:
    """WebDataset's decoders give a whole file, from which the pipeline takes its piece."""
    if kind == "flac":
        samples, _ = soundfile.read(io.BytesIO(sample[kind]), dtype="float32")
        return samples[random.randrange(len(samples) - CLIP_SAMPLES) :][:CLIP_SAMPLES]
    with av.open(io.BytesIO(sample[kind])) as container:
        frames = list(container.decode(video=0))
    return _scaled(frames[random.randrange(len(frames) - CLIP_FRAMES) :][:CLIP_FRAMES])


def _webdataset(kind: str, rows: int, _: Path) -> None:
    import webdataset

    shards = sorted(map(str, clips(kind, rows).glob("*.tar")))
    samples = webdataset.WebDataset(shards, shardshuffle=4).shuffle(100).map(functools.partial(_from_tar, kind))
    assert sum(map(len, DataLoader(samples, BATCH_SIZE, num_workers=CORES))) == rows


def _from_decoders(kind: str, batch: dict[str, Any]) -> dict[str, Any]:
    def sound(decoder: Any) -> Any:
        start = random.randrange(SOUND_SECONDS * RATE - 2 * CLIP_SAMPLES) / RATE
        return decoder.get_samples_played_in_range(start, start + 2.01).data[0, :CLIP_SAMPLES]

    def video(decoder: Any) -> Any:
        from torchvision.transforms.v2.functional import center_crop, resize

        start = random.randrange(len(decoder) - CLIP_FRAMES)
        return center_crop(resize(decoder.get_frames_in_range(start, start + CLIP_FRAMES).data, [SIDE]), [SIDE])

    return {kind: list(map(sound if kind == "flac" else video, batch[kind]))}


def _hugging_face(kind: str, rows: int, output: Path) -> float:
    """Not counting the conversion of the Parquet files to its cache."""
    import datasets

    datasets.disable_progress_bars()
    features = datasets.Features({kind: datasets.Audio(RATE) if kind == "flac" else datasets.Video()})
    files = sorted(map(str, clips(kind, rows).glob("*.parquet")))
    table = datasets.Dataset.from_parquet(files, features=features, cache_dir=str(output))
    start, table = time.perf_counter(), table.with_transform(functools.partial(_from_decoders, kind))
    assert sum(len(each[kind]) for each in DataLoader(table, BATCH_SIZE, shuffle=True, num_workers=CORES)) == rows
    return time.perf_counter() - start


def _ours(folder_for: Callable[[int], Path], **options: Any) -> Contender:
    def read(rows: int, _: Path) -> None:
        with make_reader(folder_for(rows) / "rows", batch_size=BATCH_SIZE, **options) as reader:
            assert sum(len(batch[0]) for batch in reader) == rows

    return read


def cases() -> Iterator[Case]:
    for name, kind, rows, target, options in (
        ("2 s clips of 15 s FLAC files", "flac", 2000, 2, {"clip": Clip(seconds=2)}),
        ("8 frames at 224 from 10 s H.264 files", "mp4", 160, 1.5, {"clip": Clip(frames=8), "image_size": SIDE}),
    ):
        ours = _ours(functools.partial(clips, kind), **options)
        yield Case(name, rows, ours, "WebDataset", functools.partial(_webdataset, kind), target)
        yield Case(name, rows, ours, "Hugging Face datasets", functools.partial(_hugging_face, kind), target)
        yield Case(name, rows, ours, "a loop that seeks, on all cores", functools.partial(_by_hand, kind), 0.9)
    crop = RandomResizedCrop(SIDE, flip=True)
    two_views, one_view = _ours(photos, image_size={"jpg": [crop, crop]}), _ours(photos, image_size=crop)
    yield Case("two views of a photo", 4000, two_views, "our own rate for one view", one_view, 0.5)
