import threading

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.support.images import opened, photo, saved
from tests.support.jpegs import LAYOUTS, SAMPLINGS, damaged_copies, jpeg_file, small_files
from unischema.schema.images import jpeg


def pillows(data):
    return np.atleast_3d(opened(data))


def whole(kernels, data, shape):
    out = np.empty((1, *shape), np.uint8)
    return out[0] if kernels.decode_jpegs([data], out) == b"\1" else None


files = st.builds(
    lambda layout, **kind: jpeg_file(**kind, **layout),
    height=st.integers(1, 70),
    width=st.integers(5, 100),
    sampling=st.sampled_from(SAMPLINGS),
    quality=st.sampled_from([1, 25, 75, 90, 100]),
    grain=st.sampled_from([0, 20, 255]),
    seed=st.integers(0, 999),
    layout=st.sampled_from(LAYOUTS),
)


@settings(max_examples=500)
@given(files)
def test_pixels_are_pillows(kernels, data):
    expected = pillows(data)
    assert kernels.check_jpegs([data])[0] is not None
    np.testing.assert_array_equal(whole(kernels, data, expected.shape), expected)


def test_every_pair_of_chroma_values_gives_pillows_colour(kernels):
    blue, red = np.indices((256, 256)).astype(np.uint8)
    for luma in (20, 235):  # one of these keeps each channel from being clipped
        blocks = np.dstack([np.full_like(blue, luma), blue, red]).repeat(8, 0).repeat(8, 1)
        data = saved(Image.frombytes("YCbCr", (2048, 2048), blocks.tobytes()), "jpeg", quality=100, subsampling=0)
        assert np.array_equal(whole(kernels, data, blocks.shape), pillows(data))


def test_whatever_it_takes_libjpeg_turbo_takes_without_a_warning_and_decodes_alike(kernels):
    taken = declined = 0
    for data in damaged_copies(small_files(), 20_000):
        decoded = [pixels for depth in (1, 3) if (pixels := whole(kernels, data, (19, 37, depth))) is not None]
        if kernels.check_jpegs([data])[0] is None:
            declined += 1
            assert not decoded
            continue
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
        for pixels in decoded:
            taken += 1
            theirs = simplejpeg.decode_jpeg(data, "GRAY" if pixels.shape[2] == 1 else "RGB", strict=True)
            assert np.array_equal(pixels, theirs)
    assert taken > 2000 and declined > 2000


def test_a_header_that_it_reads_is_the_one_read_without_it(kernels, monkeypatch):
    turned = [saved(photo(9, 9), "jpeg", orientation) for orientation in range(1, 9)]
    cells = [data for data in damaged_copies([*small_files(), *turned], 5000) if kernels.jpeg_header(data)]
    headers = list(map(jpeg.header, cells))
    monkeypatch.setattr(jpeg, "kernels", lambda: None)
    assert headers == list(map(jpeg.header, cells))
    assert {head.orientation for head in headers} == set(range(1, 9))


def test_a_file_cut_anywhere_is_declined(kernels):
    data = jpeg_file(24, 40, restart_marker_blocks=2)
    for end in range(len(data)):
        assert kernels.check_jpegs([data[:end]])[0] is None
        assert kernels.check_jpegs([data[:end] + b"\xff\xd9"])[0] is None or end >= len(data) - 2


@pytest.mark.parametrize(
    "data",
    [
        saved(photo(), "jpeg", progressive=True),
        saved(photo(), "jpeg", keep_rgb=True),
        saved(Image.fromarray(photo()).convert("CMYK"), "jpeg"),
        saved(photo(), "png"),
    ],
    ids=["progressive", "rgb", "cmyk", "png"],
)
def test_other_kinds_are_declined(kernels, data):
    assert kernels.check_jpegs([data])[0] is None
    assert whole(kernels, data, (48, 64, 3)) is None


def test_a_batch_says_which_rows_it_filled(kernels):
    cells = [jpeg_file(16, 24), b"", jpeg_file(24, 16), jpeg_file(16, 24, "grey"), jpeg_file(16, 24, seed=1)]
    out = np.zeros((5, 16, 24, 3), np.uint8)
    assert list(kernels.decode_jpegs(cells, out)) == [1, 0, 0, 0, 1]
    np.testing.assert_array_equal(out[::4], [pillows(cells[0]), pillows(cells[4])])
    assert not out[1:4].any()


def test_arrays_of_another_form_are_refused(kernels):
    data, batch = jpeg_file(16, 24), np.empty((2, 16, 24, 3), np.uint8)
    frozen = np.frombuffer(bytes(batch[:1]), np.uint8).reshape(1, 16, 24, 3)
    for out in (batch, batch[0], batch[:1].astype(np.uint16), batch[:1, :, ::-1], frozen):
        with pytest.raises(ValueError):
            kernels.decode_jpegs([data], out)
    with pytest.raises(TypeError):
        kernels.decode_jpegs([data, "text"], batch)


def test_threads_with_different_tables_dont_disturb_each_other(kernels):
    cells = [jpeg_file(64, 64, grain=8 * seed, seed=seed, optimize=True) for seed in range(16)]
    outs = np.zeros((4, 320, 64, 64, 3), np.uint8)
    threads = [threading.Thread(target=kernels.decode_jpegs, args=(cells * 20, out)) for out in outs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (outs == np.array([pillows(cell) for cell in cells] * 20)).all()
