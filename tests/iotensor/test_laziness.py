"""Five rows of a gigabyte. The files are sparse, and the bytes are counted by the kernel."""

import io
import re
import struct
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from unischema import IOTensor

GIGABYTE = 1 << 30
COUNTERS = Path("/proc/self/io")

pytestmark = pytest.mark.skipif(not COUNTERS.exists(), reason="needs Linux's count of the bytes a process reads")


def bytes_read():
    return int(re.search(r"rchar: (\d+)", COUNTERS.read_text())[1])


def counted(path, read):
    """What `read` gives, having checked that it read some, but under 2%, of a gigabyte."""
    assert path.stat().st_size >= GIGABYTE
    before = bytes_read()
    values = read()
    count = bytes_read() - before
    print(f"{count:,} of {path.stat().st_size:,} bytes")
    assert 0 < count < 0.02 * GIGABYTE
    return values


class SparseWriter(io.FileIO):
    def write(self, data):
        if len(data) < 4096 or np.frombuffer(data, np.uint8)[64:].any():
            return super().write(data)
        super().write(memoryview(data)[:64])
        self.seek(len(data) - 64, io.SEEK_CUR)
        return len(data)


def test_wav(tmp_path):
    path, middle = tmp_path / "long.wav", GIGABYTE // 8
    layout = struct.pack("<IHHIIHH", 16, 1, 2, 44_100, 176_400, 4, 16)
    with path.open("wb") as file:
        file.write(
            b"RIFF" + struct.pack("<I", GIGABYTE + 36) + b"WAVEfmt " + layout + b"data" + struct.pack("<I", GIGABYTE)
        )
        file.seek(44 + 4 * middle)
        file.write(np.arange(10, dtype="<i2").tobytes())
        file.truncate(44 + GIGABYTE)
    samples = counted(path, lambda: IOTensor.from_audio(path, backend="numpy")[middle : middle + 5])
    assert samples.ravel().tolist() == list(range(10))
    apart = counted(path, lambda: IOTensor.from_audio(path, backend="numpy")[:: middle // 2])
    assert apart.tolist() == [[0, 0], [0, 0], [0, 1], [0, 0]]


def test_hdf5(tmp_path):
    path, rows = tmp_path / "large.h5", np.arange(5 * 1024, dtype=np.float32).reshape(5, 1024)
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", (GIGABYTE // 4096, 1024), "f4")
        dataset[200_000:200_005], dataset[-1] = rows, 1
    found = counted(path, lambda: IOTensor.from_hdf5(path, backend="numpy")("x")[200_000:200_005])
    np.testing.assert_array_equal(found, rows)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [1, 16])
def test_parquet(tmp_path, groups):
    path, piece = tmp_path / "large.parquet", 1 << 20
    pieces = [pa.array(np.zeros(piece, np.int64))] * 64
    pieces[50] = pa.array(np.arange(piece))
    table = pa.table({"a": pa.chunked_array(pieces), "b": pa.chunked_array(pieces)})
    with SparseWriter(path, "w") as file:
        pq.write_table(
            table,
            file,
            len(table) // groups,
            compression="none",
            use_dictionary=False,
            write_statistics=False,
        )
    assert pq.read_metadata(path).num_row_groups == groups
    start = 50 * piece + 500_000
    found = counted(path, lambda: IOTensor.from_parquet(path, backend="numpy")[start : start + 5])
    assert [column.tolist() for column in found] == [list(range(500_000, 500_005))] * 2
    path.unlink()
