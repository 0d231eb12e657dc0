import contextlib
import gzip
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import unischema
from tests.support.mnist import SLICE, TYPE_CODES, idx_array, idx_bytes
from unischema.errors import DataError
from unischema.sources import read_idx

SMALL = idx_bytes(np.arange(24, dtype=np.int16).reshape(2, 3, 4))


@given(arrays.arrays(st.sampled_from(sorted(TYPE_CODES)), arrays.array_shapes(max_dims=4, min_side=0)), st.booleans())
def test_any_element_type_and_rank(array, compress):
    content = gzip.compress(idx_bytes(array)) if compress else idx_bytes(array)
    np.testing.assert_array_equal(read_idx(io.BytesIO(content)), array, strict=True)


def test_a_url_or_any_stream_over_it():
    path, (_, labels) = SLICE / "train-labels-idx1-ubyte.gz", idx_array(SLICE, "train")
    assert read_idx(path.as_uri())[:5].tolist() == [5, 0, 4, 1, 9]
    with unischema.open(path) as stream:
        np.testing.assert_array_equal(read_idx(gzip.GzipFile(fileobj=stream)), labels)
    with unischema.open(path) as stream:
        np.testing.assert_array_equal(read_idx(stream), labels)
        assert not stream.closed


@pytest.mark.parametrize("content", [SMALL, gzip.compress(SMALL)], ids=["plain", "gzip"])
def test_a_file_cut_anywhere_or_too_long_is_an_error(content):
    for damaged in [*(content[:length] for length in range(len(content))), content + b"x"]:
        with pytest.raises(DataError):
            read_idx(io.BytesIO(damaged))


@pytest.mark.parametrize(
    ("content", "looks_like"),
    [
        (b"", "an empty file"),
        (b"\n<!DOCTYPE html><title>403</title>", "HTML"),
        (b"PK\x03\x04" + bytes(30), "zip"),
        (b"label,pixel0\n5,0\n", "text that starts 'label,pixel0"),
        (gzip.compress(gzip.compress(SMALL)), "gzipped twice"),
        (b"\x03\x08\0\0" + bytes(12), "little-endian"),
    ],
)
def test_the_error_says_what_the_file_looks_like(tmp_path, content, looks_like):
    (tmp_path / "digits").write_bytes(content)
    with pytest.raises(DataError, match=f"digits: .*{looks_like}"):
        read_idx(tmp_path / "digits")


@settings(max_examples=400)
@given(st.sampled_from([SMALL, gzip.compress(SMALL)]), st.lists(st.tuples(st.integers(0, 40), st.binary(max_size=4))))
def test_fuzzed_files_raise_only_our_errors(content, edits):
    damaged = bytearray(content)
    for offset, replacement in edits:
        damaged[offset : offset + len(replacement)] = replacement
    with contextlib.suppress(DataError):
        array = read_idx(io.BytesIO(damaged))
        assert idx_bytes(array) == (gzip.decompress(damaged) if damaged[0] else damaged)
