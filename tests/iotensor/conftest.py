"""One small file of each format, with the values that its own library gives."""

import gzip
import json
from fractions import Fraction
from typing import Any, NamedTuple

import av
import fastavro
import h5py
import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import tifffile

from tests.support.small_files import write_int16_idx, write_tar
from unischema import IOTensor

RANDOM = np.random.default_rng(0)
CUBE = RANDOM.integers(-30_000, 30_000, (23, 5, 3)).astype(np.int16)
NUMBERS = CUBE[:, 0, 0].astype(np.int64)
WORDS = np.array([f"word {number}\0".encode() for number in NUMBERS], object)
SOUND = (RANDOM.standard_normal((6000, 2)) * 0.1).astype(np.float32)
PIXELS = RANDOM.integers(0, 255, (4, 37, 41, 3)).astype(np.uint8)
TABLE = pa.table({"n": NUMBERS, "pair": pa.FixedSizeListArray.from_arrays(pa.array(CUBE[:, :2, 0].ravel()), 2)})


class Sample(NamedTuple):
    kind: str
    target: Any
    column: Any
    expected: np.ndarray

    def open(self, target=None, **options):
        opened = getattr(IOTensor, f"from_{self.kind}")(self.target if target is None else target, **options)
        return opened if self.column is None else opened(self.column)


def parquet(path):
    pq.write_table(TABLE, path, row_group_size=5)
    return "parquet", "pair", CUBE[:, :2, 0]


def feather(path):
    with pa.ipc.new_file(str(path), TABLE.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(TABLE, max_chunksize=4)
    return "feather", "pair", CUBE[:, :2, 0]


def csv(path):
    path.write_text("n,x\n" + "".join(f"{number},a\n" for number in NUMBERS))
    return "csv", "n", NUMBERS


def json_lines(path):
    path.write_text("".join(json.dumps({"cube": plane.tolist()}) + "\n" for plane in CUBE))
    return "json", "cube", CUBE.astype(np.int64)


def avro(path):
    schema = {"type": "record", "name": "r", "fields": [{"name": "word", "type": "bytes"}]}
    with path.open("wb") as file:
        fastavro.writer(file, schema, [{"word": word} for word in WORDS], "deflate", sync_interval=40)
    return "avro", "word", WORDS


def hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("group/cube", data=CUBE.astype(">i2"), chunks=(4, 2, 2), compression="gzip")
    return "hdf5", "/group/cube", CUBE


def lmdb_file(path):
    with lmdb.open(str(path), subdir=False) as database, database.begin(write=True) as transaction:
        for position, word in enumerate(WORDS):
            transaction.put(b"%03d" % position, word)
    return "lmdb", "value", WORDS


def tiff_pages(path):
    tifffile.imwrite(path, PIXELS, photometric="rgb")
    return "tiff", None, PIXELS


def tiff_tiles(path):
    tifffile.imwrite(path, PIXELS[0], photometric="rgb", tile=(16, 16), compression="zlib")
    return "tiff", 0, PIXELS[0]


def tiff_planes(path):
    planes = np.moveaxis(PIXELS[0], 2, 0)
    tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate", rowsperstrip=5, compression="lzw")
    return "tiff", 0, PIXELS[0]


def sound(container, subtype, dtype):
    def write(path):
        soundfile.write(path, SOUND, 48_000, subtype, format=container)
        with soundfile.SoundFile(path) as file:
            return "audio", None, file.read(dtype=dtype)

    return write


def video(container, codec):
    def write(path):
        with av.open(str(path), "w", container) as output:
            stream = output.add_stream(codec, Fraction(25), options={"g": "12", "bf": "2"})
            stream.codec_context.width, stream.codec_context.height = 32, 16
            for step in range(70):
                pixels = np.roll(PIXELS[0, :16, :32], step, 1) // 2 + step
                output.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")))
            output.mux(stream.encode())
        with av.open(str(path)) as written:
            return "ffmpeg", "v:0", np.stack([frame.to_ndarray(format="rgb24") for frame in written.decode()])

    return write


def idx(path):
    write_int16_idx(path, CUBE)
    return "idx", None, CUBE


def gzipped_idx(path):
    path.write_bytes(gzip.compress(write_int16_idx(path, CUBE).read_bytes()))
    return "idx", None, CUBE


def tar(path):
    write_tar(path, [(f"{position}.txt", word) for position, word in enumerate(WORDS)])
    return "tar", "txt", WORDS


def dataset(path):
    path.mkdir()
    for part in range(2):
        pq.write_table(TABLE.select(["n"]).slice(12 * part, 12), path / f"{part}.parquet", row_group_size=5)
    return "dataset", "n", NUMBERS


FILES = {
    **{write.__name__: write for write in (parquet, feather, csv, json_lines, avro, hdf5, lmdb_file)},
    **{write.__name__: write for write in (tiff_pages, tiff_tiles, tiff_planes, idx, gzipped_idx, tar)},
    "wav": sound("WAV", "PCM_16", "int16"),
    "flac": sound("FLAC", "PCM_24", "int32"),
    "vorbis": sound("OGG", "VORBIS", "float32"),
    "mp3": sound("MP3", "MPEG_LAYER_III", "float32"),
    "mp4": video("mp4", "libx264"),
    "avi": video("avi", "mpeg4"),
}


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    made = {
        "tensor": Sample("tensor", CUBE, None, CUBE),
        "arrow": Sample("arrow", TABLE, "pair", CUBE[:, :2, 0]),
    }
    for name, write in {**FILES, "dataset": dataset}.items():
        kind, column, expected = write(folder / name)
        made[name] = Sample(kind, folder / name, column, expected)
    return made


@pytest.fixture(params=["tensor", "arrow", "dataset", *FILES])
def sample(request, samples):
    return samples[request.param]


@pytest.fixture(params=FILES)
def file_sample(request, samples):
    return samples[request.param]
