"""Cropping and scaling in the kernels, against Pillow and against the libraries that work without them."""

import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.support.images import distance, noise, opened
from tests.support.jpegs import LAYOUTS, SAMPLINGS, jpeg_file, without_kernels
from unischema.read.decode.image_size import RandomResizedCrop, placement, placements
from unischema.schema.images import geometry, header, resample
from unischema.schema.images.geometry import Placement, Rectangle

MARGIN = 77


def placed(kernels, data, place, points=b""):
    out = np.full((1, *place.canvas, header.probe(data).channels), MARGIN, np.uint8)
    done = kernels.decode_jpegs([data], out, np.array([place.numbers], np.float64), [points])
    return out[0] if done == b"\1" else None


def placed_by_libraries(data, place):
    with pytest.MonkeyPatch.context() as patch:
        without_kernels(patch)
        raster = header.load(data, header.probe(data), place.reduction())
        out = np.full((*place.canvas, raster.samples.shape[2]), MARGIN, np.uint8)
        resample.place_into(out, raster.samples, place, smooth=True, reduction=raster.reduction)
    return out


def random_placement(random, size):
    """Half are windows of whole pixels, and half are fitted, which takes fractions."""
    target = tuple(int(max(1, side / 2 ** random.uniform(-1, 4.5))) for side in size)
    if random.random() < 0.5:
        return geometry.fitted(size, target, random.choice(geometry.FITS))
    (top, bottom), (left, right) = (sorted(random.choice(side + 1, 2, replace=False).tolist()) for side in size)
    return Placement(size, Rectangle(left, top, right, bottom), target, target, random.random() < 0.5)


@settings(max_examples=150)
@given(
    size=st.tuples(st.integers(1, 200), st.integers(5, 200)),
    sampling=st.sampled_from(SAMPLINGS),
    layout=st.sampled_from(LAYOUTS),
    grain=st.sampled_from([20, 128]),
    seed=st.integers(0, 999),
)
def test_a_crop_is_the_same_without_kernels_and_with_seek_points(kernels, size, sampling, layout, grain, seed):
    data, random = jpeg_file(*size, sampling, 90, grain, seed, **layout), np.random.default_rng(seed)
    points = kernels.check_jpegs([data])[0]
    assert len(points) <= len(data) / 40
    for _ in range(6):
        place = random_placement(random, size)
        expected = placed_by_libraries(data, place)
        np.testing.assert_array_equal(placed(kernels, data, place), expected, str(place))
        np.testing.assert_array_equal(placed(kernels, data, place, points), expected, str(place))


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("reduction", [1, 2, 4, 8])
def test_a_crop_is_within_one_level_of_pillows_at_the_same_scale(kernels, sampling, reduction):
    data, window = jpeg_file(203, 301, sampling, grain=128), Rectangle(37, 11, 290, 203)
    image = opened(data)
    image.draft(None, (301 // reduction, 203 // reduction))
    for size in [(192 // reduction, 250 // reduction), (110 // reduction, 160 // reduction)]:
        expected = image.resize(size[::-1], Image.Resampling.BILINEAR, [edge / reduction for edge in window])
        pixels = placed(kernels, data, Placement((203, 301), window, size, size, True), kernels.check_jpegs([data])[0])
        assert distance(pixels[:, ::-1], np.atleast_3d(expected)) <= 1


@pytest.mark.parametrize("channels", [1, 3])
def test_pixels_are_scaled_as_without_kernels(kernels, channels, monkeypatch):
    random = np.random.default_rng(channels)
    without_kernels(monkeypatch)
    for seed in range(300):
        size = tuple(random.integers(1, 120, 2).tolist())
        pixels, place = noise((*size, channels), seed=seed), random_placement(random, size)
        out = np.zeros((*place.canvas, channels), np.uint8)
        assert kernels.place_pixels(pixels, np.array(place.numbers, np.float64), out)
        np.testing.assert_array_equal(out, resample.placed(pixels, place, smooth=True), str(place))


@pytest.mark.parametrize("number", [-1, 1e9, np.nan, np.inf])
@pytest.mark.parametrize("position", range(10))
def test_a_placement_that_doesnt_fit_is_declined(kernels, position, number):
    table = np.array([geometry.fitted((16, 24), (8, 8), "crop").numbers], np.float64)
    table[0, position] = number
    out = np.zeros((1, 8, 8, 3), np.uint8)
    assert kernels.decode_jpegs([jpeg_file(16, 24)], out, table) == b"\0"
    assert not kernels.place_pixels(noise((16, 24, 3)), table, out[0])
    assert not out.any()


@pytest.mark.parametrize(
    "crop",
    [
        RandomResizedCrop(8, flip=True),
        RandomResizedCrop((8, 9), (0.9, 1), (0.2, 0.3)),
        RandomResizedCrop(8, (1e-6, 1e-5), (1e-3, 1e3)),
    ],
)
def test_random_windows_are_those_that_python_draws(kernels, crop):
    random = np.random.default_rng(0)
    seeds = random.integers(0, 2**64, 3000, np.uint64) >> random.integers(0, 64, 3000, np.uint64)
    sizes = [None, *map(tuple, (2 ** random.uniform(0, 13, (2999, 2))).astype(int).tolist())]
    expected = [
        size and placement(crop, crop.size, size, seed) for size, seed in zip(sizes, seeds.tolist(), strict=True)
    ]
    assert list(placements(crop, crop.size, sizes, seeds)) == expected
    for table in (np.zeros((2999, 11)), np.zeros((3000, 11), np.int64)):
        with pytest.raises(ValueError, match="11 float64"):
            kernels.draw_crops(seeds, crop.scale, crop.ratio, True, table)


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


@pytest.fixture(scope="module")
def indexed(kernels):
    data = jpeg_file(96, 128, "4:4:4", 95)
    return data, kernels.check_jpegs([data])[0], Placement((96, 128), Rectangle(70, 50, 120, 90), (40, 50), (40, 50))


def test_seek_points_are_stored_as_documented_and_are_what_the_decoder_follows(kernels, indexed):
    data, points, place = indexed
    checksum, layout = struct.unpack_from("<II", points)
    numbers = np.frombuffer(points, "<u8", offset=8)
    assert checksum == crc32c(data + points[4:]) and layout & 0xFF == 1
    assert len(numbers) == (12 * 16 - 1) // (layout >> 8) and (np.diff(numbers.astype(np.int64) % 2**28) > 0).all()
    brighter = points[4:8] + (numbers + np.uint64(8 << 28)).tobytes()
    forged = struct.pack("<I", crc32c(data + brighter)) + brighter
    assert placed(kernels, data, place, forged).mean() > placed(kernels, data, place, points).mean() + 1


def test_damaged_seek_points_or_another_files_are_not_followed(kernels, indexed):
    data, points, place = indexed
    flipped = [points[:at] + bytes([points[at] ^ 1 << at % 8]) + points[at + 1 :] for at in range(len(points))]
    others = kernels.check_jpegs([jpeg_file(96, 128, "4:4:4", 95, seed=1)])[0]
    expected = np.asarray(opened(data))[50:90, 70:120]
    for wrong in [*flipped, points[:-8], points + points[-8:], points[:5], others]:
        np.testing.assert_array_equal(placed(kernels, data, place, wrong), expected)


def test_seek_points_hide_no_damage_outside_the_crop(kernels, indexed):
    data, points, place = indexed
    for at in (700, len(data) - 150):
        assert placed(kernels, data[:at] + b"\xfe" * 40 + data[at + 40 :], place, points) is None
