import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.chunks import chunk_of, numbers

layouts = st.fixed_dictionaries(
    {
        "compression": st.sampled_from(["zstd", "none"]),
        "data_page_version": st.sampled_from(["1.0", "2.0"]),
        "version": st.sampled_from(["1.0", "2.6"]),
        "data_page_size": st.sampled_from([1, 500, 1 << 20]),
        "write_batch_size": st.sampled_from([7, 1024]),
        "write_statistics": st.booleans(),
    }
)


def read(kernels, chunk, layout, like, prefix=b""):
    out = np.empty_like(like)
    done = kernels.read_chunks([(chunk, layout.get("compression") == "zstd", prefix, out)])
    return out.tobytes() if done == b"\1" else None


@settings(max_examples=400)
@given(
    st.builds(
        numbers,
        st.sampled_from(["int32", "int64", "float32", "float64"]),
        st.integers(1, 3000),
        st.sampled_from([1, 2, 5, 300, 5000]),
        st.sampled_from([1, 6, 200]),
        st.integers(0, 99),
    ),
    layouts,
    st.sampled_from([{"use_dictionary": False}, {}, {"dictionary_pagesize_limit": 200}]),
)
def test_numbers_come_back_bit_for_bit(kernels, values, layout, dictionary):
    assert read(kernels, chunk_of(values, **layout, **dictionary), layout, values) == values.tobytes()


@settings(max_examples=200)
@given(st.integers(1, 300), st.integers(1, 70), layouts)
def test_cells_come_back_without_their_prefix(kernels, count, size, layout):
    rows = np.random.default_rng(count).integers(0, 4, (count, size), np.uint8)
    cells, prefix = [b"head" + row.tobytes() for row in rows], (4 + size).to_bytes(4, "little") + b"head"
    assert read(kernels, chunk_of(cells, use_dictionary=False, **layout), layout, rows, prefix) == rows.tobytes()
    for odd in (b"heap" + cells[-1][4:], cells[-1] + b"!"):
        assert read(kernels, chunk_of([*cells[:-1], odd], use_dictionary=False, **layout), layout, rows, prefix) is None


@settings(max_examples=200)
@given(st.lists(st.binary(max_size=300), min_size=1, max_size=40), layouts)
def test_cells_of_any_size_are_found_in_place(kernels, cells, layout):
    chunk = chunk_of(cells, use_dictionary=False, **layout | {"compression": "none"})
    bounds = np.empty((len(cells), 2), np.int64)
    assert kernels.read_chunks([(chunk, False, None, bounds)]) == b"\1"
    assert [chunk[start:end] for start, end in bounds] == cells
    for other in (chunk_of(cells, compression="none"), chunk[:-1]):
        assert kernels.read_chunks([(other, False, None, bounds)]) == b"\0"


@pytest.mark.parametrize("dictionary", [True, False])
@pytest.mark.parametrize("rows", [99, 101])
def test_another_number_of_rows_is_declined(kernels, rows, dictionary):
    chunk = chunk_of(np.arange(100), compression="none", use_dictionary=dictionary)
    assert read(kernels, chunk, {}, np.arange(100)) == np.arange(100).tobytes()
    assert read(kernels, chunk, {}, np.arange(rows)) is None


@pytest.mark.parametrize("encoding", ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"])
def test_other_encodings_are_declined(kernels, encoding):
    values = numbers("int64" if "DELTA" in encoding else "float64", 100, 100, 1)
    chunk = chunk_of(values, compression="none", use_dictionary=False, column_encoding=encoding)
    assert read(kernels, chunk, {}, values) is None


def test_one_declined_chunk_leaves_the_others_right(kernels):
    columns = [numbers("int64", 50, distinct, 2) for distinct in (40, 9, 3)]
    chunks = [chunk_of(values, compression="zstd") for values in columns]
    chunks[1], outs = chunks[1][:-1], np.zeros((3, 50), np.int64)
    assert list(kernels.read_chunks([(c, True, b"", out) for c, out in zip(chunks, outs, strict=True)])) == [1, 0, 1]
    np.testing.assert_array_equal(outs[::2], columns[::2])


@given(st.integers(1, 300), st.integers(0, 300))
def test_rows_are_taken_as_numpy_takes_them(kernels, held, count):
    random = np.random.default_rng(count)
    forms = [("bool", ()), ("float32", ()), ("int64", ()), ("int16", (3,)), ("uint8", (40, 30)), ("int8", (0,))]
    sources = [random.integers(0, 99, (held, *shape)).astype(dtype) for dtype, shape in forms]
    rows, outs = random.integers(held, size=count), [np.empty((count, *shape), dtype) for dtype, shape in forms]
    kernels.take_rows(sources, rows, outs)
    for source, out in zip(sources, outs, strict=True):
        np.testing.assert_array_equal(out, source[rows])


@pytest.mark.parametrize(
    ("rows", "out"),
    [
        (np.array([0, 5]), np.empty(2)),
        (np.array([0, -1]), np.empty(2)),
        (np.array([0, 1], np.int32), np.empty(2)),
        (np.array([0, 1]), np.empty(1)),
        (np.array([0, 1]), np.empty(2, np.float32)),
        (np.array([0, 1]), np.empty(4)[::2]),
    ],
)
def test_rows_or_targets_that_dont_fit_are_refused(kernels, rows, out):
    with pytest.raises(ValueError):
        kernels.take_rows([np.zeros(5)], rows, [out])
