import bz2
import gzip
import io
import lzma
import random

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unischema
from unischema.errors import DataError
from unischema.storage.compression import detect, inflate
from unischema.storage.raw import RangedReader

DATA = random.Random(3).randbytes(1000) * 300
PACKERS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


@pytest.mark.parametrize("kind", PACKERS)
def test_compression_is_known_by_content_and_all_members_are_read(kind, tmp_path):
    packed = PACKERS[kind](DATA) + PACKERS[kind](b"more")
    (tmp_path / "file.txt").write_bytes(packed)
    assert detect(packed) == kind
    with (
        unischema.open(tmp_path / "file.txt", decompress=True) as plain,
        unischema.open(tmp_path / "file.txt") as raw,
    ):
        assert (plain.read(), raw.read()) == (DATA + b"more", packed)


@pytest.mark.parametrize("kind", PACKERS)
def test_a_cut_or_swollen_file_is_bad_data(kind):
    packed = PACKERS[kind](DATA)
    for length in (len(packed) // 2, len(packed) - 1):
        with pytest.raises(DataError, match=f"our.file: its {kind} stream is cut short"):
            inflate(packed[:length], "our.file", len(DATA))
    with pytest.raises(DataError, match="more than 1,000 bytes"):
        inflate(packed, "our.file", 1000)


@pytest.mark.parametrize("content", [b"", b"BZh", DATA], ids=len)
def test_a_plain_file_stays_as_it_is_whatever_its_name(content, tmp_path):
    (tmp_path / "file.gz").write_bytes(content)
    with unischema.open(tmp_path / "file.gz", decompress=True) as stream:
        assert stream.read() == content


@given(st.lists(st.tuples(st.none() | st.integers(0, 310_000), st.integers(0, 200_000)), max_size=8))
def test_ranged_reads_act_as_a_file(steps):
    ours = io.BufferedReader(RangedReader("url", len(DATA), lambda start, end: DATA[start:end]))
    file = io.BytesIO(DATA)
    for position, length in steps:
        if position is not None:
            assert ours.seek(position) == file.seek(position)
        assert (ours.read(length), ours.tell()) == (file.read(length), file.tell())
