import contextlib

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.images import deep_png, distance, noise, opened, photo, png_file, saved, with_palette
from unischema import UnischemaField
from unischema.codecs import CompressedImageCodec
from unischema.errors import DataError, SchemaError


def field(shape, codec="png", dtype="uint8", nullable=False, quality=95):
    return UnischemaField("image", dtype, shape, CompressedImageCodec(codec, quality), nullable)


def decoded(image_field, *cells):
    return image_field.decode_column(pa.array(cells, pa.binary()))


@given(
    st.integers(1, 9),
    st.integers(1, 9),
    st.sampled_from([(), (1,), (3,), (4,)]),
    st.sampled_from([np.uint8, np.uint16]),
    st.booleans(),
)
def test_png_is_exact(height, width, channels, dtype, fixed):
    pixels = noise((height, width, *channels), dtype)
    image = field(pixels.shape if fixed else (None, None, *channels), dtype=dtype)
    cell = image.encode(np.asfortranarray(pixels))
    (back,) = decoded(image, cell)
    assert back.dtype == dtype and back.flags.writeable
    np.testing.assert_array_equal(back, pixels)
    theirs = np.asarray(opened(cell)).reshape(pixels.shape)
    np.testing.assert_array_equal(theirs, pixels >> 8 if theirs.itemsize < pixels.itemsize else pixels)


@pytest.mark.parametrize("shape", [(48, 64), (48, 64, 1), (48, 64, 3), (1, 64, 3), (48, 1), (None, None, 3)])
def test_jpeg_gives_pillows_pixels(shape):
    pixels = photo(shape[0] or 48, shape[1] or 64, 3 if shape[2:] == (3,) else 1)
    pixels = pixels[..., None] if shape[2:] == (1,) else pixels
    image = field(shape, "jpeg")
    cell = image.encode(pixels[::-1])
    (back,) = decoded(image, cell)
    np.testing.assert_array_equal(back, np.asarray(opened(cell)).reshape(pixels.shape))
    assert np.abs(back.astype(int) - pixels[::-1]).mean() < 3


def test_quality_is_the_one_that_pillow_means():
    cell = field((48, 64, 3), "jpg", quality=37).encode(photo())
    assert opened(cell).quantization == opened(saved(photo(), "jpeg", quality=37)).quantization


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_deep_png_of_another_encoder(channels):
    pixels = noise((5, 7, channels), np.uint16)
    np.testing.assert_array_equal(decoded(field(pixels.shape, dtype="uint16"), deep_png(pixels))[0], pixels)


def test_interlaced_png():
    pixels = noise((9, 10, 3))
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    rows = b"".join(b"\0" + row.tobytes() for y, x, dy, dx in passes for row in pixels[y::dy, x::dx])
    np.testing.assert_array_equal(decoded(field((9, 10, 3)), png_file(10, 9, 8, 2, rows, interlace=1))[0], pixels)


def test_a_batch_is_aligned_sniffed_and_masked():
    cells = [saved(photo(seed=seed), name) for seed, name in enumerate(["jpeg", "png", "bmp", "webp"])]
    column = pa.array([b"skipped", *cells, None]).slice(1)
    batch = field((48, 64, 3), "jpeg", nullable=True).decode_column(column)
    assert batch.data.ctypes.data % 64 == 0
    np.testing.assert_array_equal(batch.data[:4], [opened(cell) for cell in cells])
    assert batch.mask.all(axis=(1, 2, 3)).tolist() == [False] * 4 + [True]
    assert not batch.data[4].any()


def test_channels_that_vary_are_the_files_own():
    image = field((None, None, None))
    arrays = [noise((2, 3, channels)) for channels in (1, 3, 4)]
    for back, array in zip(decoded(image, *map(image.encode, arrays)), arrays, strict=True):
        np.testing.assert_array_equal(back, array)


@pytest.mark.parametrize("size", [(64, 48), (24, 32), (96, 128)])
@pytest.mark.parametrize("name", ["jpeg", "png"])
def test_a_cell_of_another_size_is_an_error(name, size):
    with pytest.raises(DataError, match=f"field 'image': the stored image is {size[0]}x{size[1]}"):
        decoded(field((48, 64, 3), name), saved(photo(*size), name))


@pytest.mark.parametrize("name", ["jpeg", "png"])
def test_a_cell_cut_anywhere_is_an_error(name):
    cell = saved(photo(16, 16), name)
    for size in range(len(cell)):
        with pytest.raises(DataError):
            decoded(field((16, 16, 3), name), cell[:size])


def test_a_damaged_png_never_gives_other_pixels():
    cell = saved(photo(8, 8), "png")
    for place in range(len(cell)):
        with pytest.raises(DataError):
            decoded(field((8, 8, 3)), cell[:place] + bytes([cell[place] ^ 4]) + cell[place + 1 :])


@pytest.mark.parametrize("name", ["jpeg", "gif", "webp", "bmp", "tiff", "ppm"])
def test_damage_raises_only_our_error(name):
    cell, random = saved(photo(16, 16), name), np.random.default_rng(0)
    for _ in range(150):
        broken = bytearray(cell)
        broken[random.integers(min(len(cell), 700))] = random.integers(256)
        with contextlib.suppress(DataError):
            assert decoded(field((16, 16, 3)), bytes(broken)).shape == (1, 16, 16, 3)


def test_a_palette_cell_is_indices_or_colours():
    image = with_palette(noise((4, 5)))
    np.testing.assert_array_equal(decoded(field((4, 5)), saved(image, "png"))[0], image)
    np.testing.assert_array_equal(decoded(field((4, 5, 3)), saved(image, "png"))[0], image.convert("RGB"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shape": (4, 4), "codec": "webp"}, "no image codec 'webp'"),
        ({"shape": (4, 4), "quality": 0}, "from 1 to 100"),
        ({"shape": (4, 4), "quality": 0.9}, "from 1 to 100"),
        ({"shape": (4,)}, r"shape \(H, W\)"),
        ({"shape": (3, 32, 32)}, "on the last axis"),
        ({"shape": (4, 4, 4), "codec": "jpeg"}, "1 or 3 channels"),
        ({"shape": (4, 4), "codec": "jpeg", "dtype": "uint16"}, "uint8 pixels, not uint16"),
        ({"shape": (4, 4), "dtype": "float32"}, "not float32"),
    ],
)
def test_wrong_declarations(arguments, message):
    with pytest.raises(SchemaError, match=message):
        field(**arguments)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.full((2, 2, 3), 256), "256 doesn't fit"),
        (np.zeros((2, 2), np.uint8), "its shape is"),
        (np.zeros((0, 2, 3), np.uint8), "can't hold the shape"),
        (np.zeros((2, 2, 5), np.uint8), "can't hold the shape"),
    ],
)
def test_wrong_values(value, message):
    with pytest.raises(DataError, match=message):
        field((None, None, None)).encode(value)


def test_pillows_own_limit_is_left_as_it_was(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert distance(decoded(field((48, 64, 3)), saved(photo(), "tiff"))[0], photo()) == 0
    assert Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.petastorm
@pytest.mark.parametrize(("name", "dtype"), [("png", np.uint8), ("png", np.uint16), ("jpeg", np.uint8)])
@pytest.mark.parametrize("shape", [(9, 12), (9, 12, 3)])
def test_cells_agree_with_petastorms(name, dtype, shape):
    from petastorm import codecs, unischema

    theirs = unischema.UnischemaField("image", dtype, shape, codecs.CompressedImageCodec(name), False)
    ours, pixels = field(shape, name, dtype), noise(shape, dtype)
    for cell in (ours.encode(pixels), bytes(theirs.codec.encode(theirs, pixels))):
        np.testing.assert_array_equal(decoded(ours, cell)[0], theirs.codec.decode(theirs, cell))
