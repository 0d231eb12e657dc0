"""Seek points on their way from the writer's check, through the row index, to the decoder."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.datasets import write_dataset
from tests.support.images import image_field, photo, saved
from tests.support.jpegs import SAMPLINGS, jpeg_file, without_kernels
from unischema import RandomResizedCrop, maintain, make_reader, materialize, open_dataset
from unischema.engines.local import LocalEngine
from unischema.engines.progress import log_lines
from unischema.schema.images import jpeg
from unischema.sources import DatasetSource
from unischema.storage import Storage
from unischema.write.compact import compact
from unischema.write.job import Output

CROP = RandomResizedCrop(32, flip=True)
FILES = [jpeg_file(120 + n, 160 - n, SAMPLINGS[1 + n % 3], 95, seed=n) for n in range(37)]
FILES += [None, jpeg_file(16, 16), saved(photo(99, 99), "jpeg", progressive=True)]
SCHEMA = {"fields": {"id": "int64", "image": image_field(codec="jpeg", nullable=True)}}


def write(url, **options):
    rows = [{"id": number, "image": data} for number, data in enumerate(FILES)]
    return write_dataset(url, SCHEMA, rows, **{"rows_per_part": 25, "row_group_rows": 7} | options)


def crops(url, **options):
    with make_reader(url, batch_size=8, seed=0, image_size=CROP, **options) as reader:
        found = {number: image for batch in reader for number, image in zip(batch.id, batch.image, strict=True)}
    return np.stack([found[number].filled(0) for number in range(len(FILES))])


@pytest.fixture(scope="module")
def photos(kernels, tmp_path_factory):
    return write(tmp_path_factory.mktemp("seek") / "photos")


@pytest.fixture(scope="module")
def expected(photos):
    with pytest.MonkeyPatch.context() as patch:
        without_kernels(patch)
        return crops(photos)


@pytest.fixture
def given_to_decoder(monkeypatch):
    given, place = {}, jpeg.place_many_into

    def spy(cells, points, *rest):
        given.update(zip(map(bytes, cells), map(bytes, points), strict=True))
        return place(cells, points, *rest)

    monkeypatch.setattr(jpeg, "place_many_into", spy)
    return given


def assert_each_came_with_its_points(kernels, given):
    assert given == {data or b"": kernels.check_jpegs([data or b""])[0] or b"" for data in FILES}
    assert sum(map(bool, given.values())) == 37


@pytest.mark.parametrize("way", ["row groups", "single rows", "memory-cache", "local-disk", "open_dataset"])
def test_they_reach_the_decoder_and_change_no_pixel(kernels, photos, expected, given_to_decoder, tmp_path, way):
    if way == "open_dataset":
        dataset = open_dataset(photos, image_size=CROP)
        dataset.set_epoch(0)
        pixels = dataset.take(range(len(FILES))[::-1]).image.filled(0)[::-1]
    elif way == "local-disk":
        crops(photos, cache_type=way, cache_location=tmp_path, cache_size_limit=1 << 24)
        given_to_decoder.clear()
        pixels = crops(photos, cache_type=way, cache_location=tmp_path, cache_size_limit=1 << 24)
    else:
        options = {"single rows": {"shuffle": "global"}, "memory-cache": {"cache_type": way}}
        pixels = crops(photos, **options.get(way, {}))
    np.testing.assert_array_equal(pixels, expected)
    assert_each_came_with_its_points(kernels, given_to_decoder)


@pytest.mark.parametrize("way", ["shuffled", "compacted", "edited", "copied"])
def test_every_way_of_writing_stores_them(kernels, photos, given_to_decoder, tmp_path, monkeypatch, way):
    monkeypatch.setattr(jpeg._NotedPoints, "get", lambda *_: None)  # as in another process
    url = tmp_path / "set"
    if way == "copied":
        materialize(DatasetSource(str(photos)), None, url, engine="local", workers=1)
    else:
        write(url, **({"shuffle_seed": 1} if way == "shuffled" else {}))
    if way == "edited":
        maintain.add_column(url, "double", "int64", lambda batch: 2 * batch.id, engine="local", workers=1)
    if way == "compacted":
        compact(Output(str(url), "overwrite"), Storage(), LocalEngine(1, log_lines))
        assert len(list(url.glob("*.parquet"))) == 1
    crops(url)
    assert_each_came_with_its_points(kernels, given_to_decoder)


def test_the_writer_reads_a_file_once_and_the_index_stays_small(kernels, tmp_path, monkeypatch):
    checked, check = [], kernels.check_jpegs
    monkeypatch.setattr(kernels, "check_jpegs", lambda files: checked.extend(map(bytes, files)) or check(files))
    write(tmp_path, rows_per_part=100)
    assert [checked.count(data) for data in FILES[:37]] == [1] * 37
    (index,) = tmp_path.glob("_index/*.rows")
    assert 0.015 < index.stat().st_size / sum(map(len, FILES[:37])) < 0.03


@pytest.mark.filterwarnings("ignore:.*index file is")
@pytest.mark.parametrize("shuffle", [True, "global"])
@pytest.mark.parametrize("damage", ["flipped", "bounds", "cut", "swapped", "missing"])
def test_a_damaged_index_changes_no_pixel_and_verify_finds_it(photos, expected, tmp_path, damage, shuffle):
    url = Path(shutil.copytree(photos, tmp_path / "set"))
    first, second = sorted(url.glob("_index/*.rows"))
    content = np.fromfile(first, np.uint8)
    if damage == "flipped":
        content[len(content) // 2 : -300 : 41] ^= 4
    elif damage == "bounds":
        content[-100] ^= 1
    content = {"cut": content[: len(content) // 2], "swapped": np.fromfile(second, np.uint8)}.get(damage, content)
    first.unlink() if damage == "missing" else content.tofile(first)
    np.testing.assert_array_equal(crops(url, shuffle=shuffle), expected)
    assert [problem.kind for problem in maintain.verify(url).problems] == ["index"]
