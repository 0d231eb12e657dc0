"""Keypoints, instance masks and labels follow their image. Each is checked against where the image's own paint went."""

import numpy as np
import pytest
from PIL import Image

from tests.support.datasets import RowsSource
from tests.support.images import image_field
from unischema import RandomResizedCrop, Resize, make_reader, materialize, open_dataset
from unischema.errors import DataError, UsageError
from unischema.sources import DatasetSource

SCHEMA = {
    "image": image_field(),
    "mask": image_field((None, None)),
    "boxes": {"dtype": "float32", "shape": [None, 4]},
    "labels": {"dtype": "int64", "shape": [None]},
    "keypoints": {"dtype": "float32", "shape": [None, 2, 3]},
    "masks": {"dtype": "uint8", "shape": [None, None, None], "codec": "ndarray_compressed"},
}
FIELDS = {
    "mask": {"follows": "image", "pad_value": 255},
    "boxes": {"follows": "image", "box": "xyxy"},
    "labels": {"follows": "image", "per_object": True},
    "keypoints": {"follows": "image", "keypoints": "xyv", "mirrored": [1, 0]},
    "masks": {"follows": "image", "instances": True},
}
BOXES = {1: (0, 10, 20, 30), 2: (30, 0, 50, 20), 3: (60, 20, 80, 40)}


def scene(labels=(1, 2, 3)):
    """Red tells an object. Green is 1 on its left half and 2 on its right, and each half has a keypoint."""
    image, masks, points = np.zeros((40, 80, 3), np.uint8), np.zeros((len(labels), 40, 80), np.uint8), []
    for mask, label in zip(masks, labels, strict=True):
        left, top, right, bottom = BOXES[label]
        image[top:bottom, left:right], image[top:bottom, left + 10 : right, 1] = (label, 1, 0), 2
        mask[top:bottom, left:right] = 1
        points.append([[left + 5, top + 10, 2], [right - 5, top + 10, 1]])
    objects = {"boxes": np.reshape([BOXES[n] for n in labels], (-1, 4)), "keypoints": np.reshape(points, (-1, 2, 3))}
    return {"image": image, "mask": image[..., 0], "labels": list(labels), "masks": masks, **objects}


def write(url, rows, fields=FIELDS, schema=SCHEMA):
    materialize(RowsSource({"rows": rows}, fields=fields), {"fields": schema}, url, engine="local", workers=1)
    return url


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write(tmp_path_factory.mktemp("scenes") / "set", [scene()] * 30 + [scene(())])


def rows_of(url, image_size, **options):
    with make_reader(url, image_size=image_size, is_batch=False, seed=0, shuffle=False, **options) as reader:
        return list(reader)


@pytest.mark.parametrize("min_visible", [None, 0, 0.5])
def test_objects_stay_on_their_pixels_in_random_crops(scenes, min_visible):
    rows = rows_of(scenes, RandomResizedCrop(64, (0.1, 0.6), flip=True, smooth=False, min_visible=min_visible))
    counts, sides = set(), set()
    for row in rows[:-1]:
        counts.add(len(row.labels))
        for label, box, mask, points in zip(row.labels, row.boxes, row.masks, row.keypoints, strict=True):
            assert np.array_equal(mask, row.image[..., 0] == label)
            assert min_visible is None or (box[2] > box[0] and box[3] > box[1])
            for x, y, visibility in points:
                assert row.image[min(int(y), 63), min(int(x), 63), 0] == label if visibility else x == y == 0
            if points[:, 2].all():  # the first keypoint is the left one, mirrored or not
                assert points[0, 0] < points[1, 0]
                sides.add(int(points[0, 2]))
        if min_visible == 0:
            assert set(row.labels) == set(np.unique(row.mask)) - {0}
    assert sides == {1, 2}
    assert counts == {3} if min_visible is None else len(counts) > 1
    assert (rows[-1].masks.shape, rows[-1].keypoints.shape) == ((0, 64, 64), (0, 2, 3))


@pytest.mark.parametrize(("min_visible", "kept"), [(0, [1, 2, 3]), (0.25, [1, 2, 3]), (0.3, [2])])
def test_the_share_of_a_box_decides_even_when_only_labels_are_read(scenes, min_visible, kept):
    middle = Resize((40, 50), min_visible=min_visible)  # 5 of the 20 columns of the outer boxes
    assert rows_of(scenes, middle, schema_fields=["labels"])[0].labels.tolist() == kept
    assert open_dataset(scenes, image_size=middle)[0].boxes[kept.index(2)].tolist() == [15, 0, 35, 20]


@pytest.mark.parametrize(("pad_value", "margin"), [(None, 255), (7, 7), (0, 0)])
def test_masks_are_padded_with_their_own_value(scenes, pad_value, margin):
    row = rows_of(scenes, Resize(80, "pad", pad_value=pad_value))[0]
    assert np.array_equal(row.mask, np.pad(scene()["mask"], ((20, 20), (0, 0)), constant_values=margin))
    assert np.array_equal(row.masks, np.pad(scene()["masks"], ((0, 0), (20, 20), (0, 0))))
    assert not row.image[:20].any()
    assert row.keypoints[0].tolist() == [[5, 40, 2], [15, 40, 1]]


@pytest.mark.parametrize("fit", ["pad", "crop", "stretch"])
def test_writing_and_copying_move_them_as_reading_does(scenes, tmp_path, fit):
    schema, fitted = SCHEMA | {"image": image_field((48, 48, 3))}, {"image": {"fit": fit, "smooth": False}}
    write(tmp_path / "written", [scene(), scene(())], FIELDS | fitted, schema)
    materialize(
        DatasetSource(scenes, fields=fitted), {"fields": schema}, tmp_path / "copied", engine="local", workers=1
    )
    expected = open_dataset(scenes, image_size=Resize(48, fit, smooth=False))
    for name in ("written", "copied"):
        for row in (0, -1):
            assert all(map(np.array_equal, open_dataset(tmp_path / name)[row], expected[row]))


def test_labels_are_never_left_out_of_step(tmp_path):
    undeclared = {name: rule for name, rule in FIELDS.items() if name != "labels"}
    url = write(tmp_path / "set", [scene()], undeclared)
    with pytest.raises(UsageError, match=r"per_object=\['labels'\]"):
        rows_of(url, Resize(40, min_visible=0))
    assert rows_of(url, Resize(40, min_visible=0, per_object=["labels"]))[0].labels.tolist() == [2]
    with pytest.raises(DataError, match="2 values for 3 boxes"):
        rows_of(write(tmp_path / "short", [scene() | {"labels": [1, 2]}]), Resize(40, min_visible=0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keypoints": {"follows": "image", "keypoints": "xy"}}, r"shape \(N, K, 2\)"),
        ({"keypoints": {"follows": "image", "keypoints": "xyv", "mirrored": [0, 0]}}, "each place"),
        ({"mask": {"follows": "image", "pad_value": 256}}, "pad_value can't be 256"),
        ({"mask": {"follows": "image", "instances": True}}, r"\(N, H, W\)"),
        ({"labels": {"per_object": True}}, "needs `follows`"),
    ],
)
def test_wrong_declarations(tmp_path, change, message):
    with pytest.raises(UsageError, match=message):
        write(tmp_path / "set", [scene()], FIELDS | change)


def test_instance_masks_of_another_size_are_rejected(tmp_path):
    with pytest.raises(DataError, match=r"\(N, 40, 80\)"):
        write(tmp_path / "set", [scene() | {"masks": np.zeros((3, 80, 40), np.uint8)}])


def test_preview_draws_instances_and_keypoints(tmp_path):
    names = ("image", "masks", "keypoints")
    row = scene((1, 3)) | {"image": np.zeros((40, 80, 3), np.uint8), "keypoints": [[[40, 10, 2], [40, 30, 0]]]}
    url = write(
        tmp_path / "set", [row], {name: FIELDS[name] for name in names[1:]}, {name: SCHEMA[name] for name in names}
    )
    open_dataset(url).preview(tile=80).save(tmp_path / "sheet.png")
    with Image.open(tmp_path / "sheet.png") as sheet:
        drawn = np.array(sheet)[26:66, 6:86]
    assert drawn[10, 40].any() and (drawn[20, 10] != drawn[30, 70]).any()
    drawn[6:15, 36:45] = 0
    assert np.array_equal(drawn.any(axis=2), row["masks"].any(axis=0))


def test_fixed_lengths_compile_under_xla(scenes):
    import tensorflow as tf

    from unischema import make_dataset

    options = {"schema_fields": ["boxes", "labels"], "batch_size": 31, "drop_last": True, "shuffle": False}
    with make_reader(scenes, **options) as reader:
        dataset = make_dataset(reader, variable_shapes="padded", pad_to=5, pad_value={"labels": -1})
        assert [spec.shape for spec in dataset.element_spec] == [(31, 5, 4), (31, 5)]
        batch = next(iter(dataset))
    counts = tf.function(lambda labels: tf.math.count_nonzero(labels >= 0, 1), jit_compile=True)(batch.labels)
    assert counts.numpy().tolist() == [3] * 30 + [0]
    assert batch.boxes[0].numpy().tolist() == [*map(list, BOXES.values()), [0] * 4, [0] * 4]


@pytest.mark.torch
def test_fixed_lengths_in_pytorch_and_a_row_that_is_too_long(scenes):
    from unischema import make_data_loader

    with make_reader(scenes, schema_fields=["labels"], batch_size=2, shuffle=False) as reader:
        padded = make_data_loader(reader, variable_shapes="padded", pad_to={"labels": 4})
        assert next(iter(padded))["labels"].tolist() == [[1, 2, 3, 0]] * 2
    with (
        make_reader(scenes, schema_fields=["labels"], batch_size=2) as reader,
        pytest.raises(DataError, match="pad_to"),
    ):
        next(iter(make_data_loader(reader, variable_shapes="padded", pad_to=2)))
