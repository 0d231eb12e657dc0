import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.images import noise, opened, png_file


def predicted(kind, left, above, corner):
    if kind == 4:
        return min((left, above, corner), key=lambda value: abs(left + above - corner - value))
    return (0, left, above, (left + above) // 2)[kind]


def filtered(pixels, kinds):
    """As the specification has it."""
    padded, rows = np.pad(pixels.astype(int), ((1, 0), (1, 0), (0, 0))), bytearray()
    for row, kind in enumerate(kinds):
        rows.append(kind)
        for column, byte in np.ndindex(pixels.shape[1:]):
            (corner, above), (left, value) = padded[row : row + 2, column : column + 2, byte].tolist()
            rows.append((value - predicted(kind, left, above, corner)) % 256)
    return bytes(rows)


@settings(max_examples=300)
@given(st.lists(st.integers(0, 4), min_size=1, max_size=6), st.integers(1, 12), st.integers(1, 8), st.booleans())
def test_every_filter_is_undone_at_every_pixel_size(kernels, kinds, width, size, ties):
    pixels = noise((len(kinds), width, size), seed=sum(kinds)) % (4 if ties else 255)
    rows, memory = filtered(pixels, kinds), np.full(pixels.size + 8, 7, np.uint8)
    assert kernels.unfilter_png(rows, memory[:-8].reshape(pixels.shape))
    assert memory.tolist() == pixels.ravel().tolist() + [7] * 8
    if size == 3:
        np.testing.assert_array_equal(opened(png_file(width, len(kinds), 8, 2, rows)), pixels)


def test_wrong_filters_and_sizes_are_refused(kernels):
    out = np.empty((2, 1, 3), np.uint8)
    assert not kernels.unfilter_png(b"\0abc\5def", out)
    for rows, array in ((b"\0abc\0de", out), (b"\0" * 10, np.empty((1, 1, 9), np.uint8)), (b"", out[:0])):
        with pytest.raises(ValueError, match="size of the rows"):
            kernels.unfilter_png(rows, array)
