import io
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageFile, ImageOps

from tests.support.small_files import write_tar
from unischema import FileRef, image_input, image_input_dataset, image_resolve
from unischema.errors import DataError


def pixels(*shape):
    return np.random.default_rng(sum(shape)).integers(0, 256, shape, np.uint8)


def encoded(kind, *frames, **options):
    first, *more = map(Image.fromarray, frames)
    file = io.BytesIO()
    first.save(file, kind, save_all=bool(more), append_images=more, **options)
    return file.getvalue()


@pytest.fixture
def folder(tmp_path):
    members = [
        ("a.png", encoded("png", pixels(4, 5, 3))),
        ("a.cls", b"1"),
        ("._a.png", b"junk"),
        ("b", encoded("bmp", pixels(320, 300, 3))),
    ]
    write_tar(tmp_path / "1.tar", [*members, ("link.png", "a.png")])
    write_tar(tmp_path / "2.tgz", members, "w:gz")
    with zipfile.ZipFile(tmp_path / "3.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members:
            archive.writestr(name, content)
    (tmp_path / "4.jpg").write_bytes(encoded("png", pixels(6, 2)))
    (tmp_path / "notes.txt").write_text("no image")
    return tmp_path


SMALL, LARGE = (4, 5, 3), (320, 300, 3)
SHAPES = [SMALL, LARGE, SMALL, SMALL, LARGE, SMALL, LARGE, (6, 2, 1)]


def test_listing_decodes_nothing(folder, monkeypatch):
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("pixels were decoded"))
    refs = image_input(folder)
    assert [ref.member for ref in refs] == ["a.png", "b", "link.png", "a.png", "b", "a.png", "b", None]
    assert [ref.metadata["shapes"] for ref in refs] == [(shape,) for shape in SHAPES]
    assert [ref.metadata["format"] for ref in refs[-2:]] == ["bmp", "png"]


def test_resolving(folder):
    refs = image_input(folder / "*")
    expected = [pixels(*shape) for shape in SHAPES[:-1]] + [pixels(6, 2)[..., None]]
    for found in (image_resolve(refs[::-1])[::-1], [image_resolve(str(ref)) for ref in refs]):
        assert all(np.array_equal(*pair) for pair in zip(found, expected, strict=True))
    assert image_resolve(expected[0]) is image_resolve([refs[0], expected[0]])[1] is expected[0]


def test_frames(tmp_path):
    (tmp_path / "a").write_bytes(encoded("tiff", pixels(4, 5, 3), pixels(2, 3)))
    (tmp_path / "b").write_bytes(encoded("gif", pixels(4, 5, 3), 255 - pixels(4, 5, 3)))
    pages, animation = image_input(tmp_path)
    assert pages.metadata["shapes"] == tuple(frame.shape for frame in image_resolve(pages)) == (SMALL, (2, 3, 1))
    assert animation.metadata["shapes"] == (SMALL, SMALL)
    np.testing.assert_array_equal(image_resolve(animation), [pixels(4, 5, 3), 255 - pixels(4, 5, 3)])
    np.testing.assert_array_equal(image_resolve(pages, frame=-1, mode="RGB"), np.dstack([pixels(2, 3)] * 3))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["jpeg", "tiff"])
def test_exif_turns_shape_and_pixels_alike(tmp_path, orientation, kind):
    exif = Image.Exif()
    exif[274] = orientation
    (tmp_path / "a").write_bytes(encoded(kind, pixels(8, 16, 3), exif=exif))
    (ref,) = image_input(tmp_path / "a")
    with Image.open(tmp_path / "a") as image:
        expected = np.array(ImageOps.exif_transpose(image))
    assert ref.metadata["shapes"] == (expected.shape,)
    np.testing.assert_array_equal(image_resolve(ref), expected)


def test_alpha_goes_on_white(tmp_path):
    (tmp_path / "a").write_bytes(encoded("png", np.zeros((1, 1, 4), np.uint8)))
    assert image_resolve(tmp_path / "a", mode="RGB").tolist() == [[[255, 255, 255]]]


def test_damage_names_the_member(tmp_path):
    path = write_tar(tmp_path / "shard", [("cut.png", encoded("png", pixels(40, 40))[:500]), ("page.jpg", b"<html>")])
    with pytest.raises(DataError, match="shard, member 'page.jpg': it is not an image"):
        image_input(path)
    with pytest.raises(DataError, match="shard, member 'cut.png': the image is cut short"):
        image_resolve(FileRef(path, "cut.png"))


def test_tf_data_filters_and_shards_before_reading(folder):
    listed = image_input_dataset(folder).cache()
    assert [tuple(row["shapes"][0]) for row in listed] == SHAPES
    (folder / "4.jpg").unlink()
    small = listed.filter(lambda row: row["shapes"][0, 0] == 4).shard(2, 1)
    for images in (small.map(image_resolve), image_resolve(image_resolve(small, mode="RGB"))):
        np.testing.assert_array_equal(list(images.as_numpy_iterator()), [pixels(*SMALL)] * 2)
    assert images.element_spec == tf.TensorSpec((None, None, 3), tf.uint8)
    names = tf.data.Dataset.from_tensor_slices([str(folder / "2.tgz")])
    assert [row["member"].numpy() for row in names.flat_map(image_input_dataset)] == [b"a.png", b"b"]
