import numpy as np
import pyarrow as pa
import pytest
import soundfile
import tensorflow as tf

from tests.support.datasets import write_dataset
from unischema import IOTensor, Unischema, UnischemaField
from unischema.codecs import CompressedImageCodec
from unischema.errors import DataError, UsageError


def test_tensors_and_datasets(sample):
    tensor, expected = sample.open(), sample.expected
    assert tensor.spec == tf.TensorSpec(expected.shape, tf.string if expected.dtype == object else expected.dtype)
    assert (tensor.shape, tensor.dtype) == (tensor.spec.shape, tensor.spec.dtype)
    for key in (-1, slice(1, 2), slice(0, 0), slice(None, None, -3)):
        assert tensor[key].dtype == tensor.dtype
        np.testing.assert_array_equal(tensor[key].numpy(), expected[key], strict=True)
    dataset = tensor.to_dataset()
    assert (len(dataset), dataset.element_spec.shape) == (len(expected), expected.shape[1:])
    np.testing.assert_array_equal(next(iter(dataset.batch(10_000))), expected, strict=True)


def test_a_file_name_as_a_tensor(file_sample):
    expected = file_sample.expected

    @tf.function
    def read(filename, start):
        constructors = IOTensor.graph(tf.string if expected.dtype == object else expected.dtype)
        tensor = getattr(constructors, f"from_{file_sample.kind}")(filename)
        if file_sample.column is not None:
            tensor = tensor(file_sample.column)
        return tensor.shape, tensor[start::2], tensor[-1]

    shape, part, last = read(tf.constant(str(file_sample.target)), tf.constant(1))
    assert tuple(shape) == expected.shape
    np.testing.assert_array_equal(part, expected[1::2], strict=True)
    np.testing.assert_array_equal(last.numpy(), expected[-1])


def test_audio_in_a_dataset_map(tmp_path):
    for rate in (8000, 16_000):
        soundfile.write(tmp_path / f"{rate}.wav", np.arange(rate // 1000, dtype=np.int16), rate)
    names = tf.data.Dataset.list_files(str(tmp_path / "*.wav"), shuffle=False)
    integers, floats = IOTensor.graph(tf.int16), IOTensor.graph(tf.float32)

    def tail(filename):
        sound = integers.from_audio(filename)
        return (
            sound.rate,
            sound[sound.shape[0] - 2 :, 0],
            floats.from_audio(filename, dtype=tf.float32).to_tensor(),
        )

    dataset = names.map(tail, num_parallel_calls=2)
    assert [spec.shape.as_list() for spec in dataset.element_spec] == [[], [None], [None, None]]
    found = [(rate, last.tolist(), whole[1, 0]) for rate, last, whole in dataset.as_numpy_iterator()]
    assert found == [(16_000, [14, 15], 2**-15), (8000, [6, 7], 2**-15)]
    samples = names.flat_map(lambda filename: integers.from_audio(filename).to_dataset())
    assert [int(sample[0]) for sample in samples] == [*range(16), *range(8)]
    with pytest.raises(tf.errors.OpError, match="16000.wav: its rows are int16.*declares float32"):
        list(names.map(lambda filename: floats.from_audio(filename)[:]))
    with pytest.raises(UsageError, match=r"IOTensor.graph\(dtype\).from_audio"):
        names.map(tf.autograph.experimental.do_not_convert(lambda filename: IOTensor.from_audio(filename)[0]))


def test_a_declared_table_follows_a_rewritten_file(tmp_path):
    path = tmp_path / "table.csv"
    read = tf.function(lambda name: IOTensor.from_csv(name, spec={"b": tf.string, 0: tf.int64})[0])
    for text, row in (("a,b\n1,x\n", [b"x", 1]), ("a,b\n22,y\n", [b"y", 22])):
        path.write_text(text)
        assert [value.numpy() for value in read(tf.constant(str(path)))] == row


def test_an_open_tensor_takes_positions_from_a_graph():
    array = np.arange(24).reshape(8, 3)
    tensor = IOTensor.from_tensor(tf.constant(array))
    dataset = tf.data.Dataset.range(8).batch(4).map(lambda rows: (tensor[rows], tensor[rows[0], 1:]))
    assert [spec.shape.as_list() for spec in dataset.element_spec] == [[None, 3], [2]]
    rows, part = list(dataset.as_numpy_iterator())[1]
    assert (rows.tolist(), part.tolist()) == (array[4:].tolist(), [13, 14])
    assert tensor[tf.constant(1) : tf.constant(2)].numpy().tolist() == [[3, 4, 5]]


def test_ragged_rows():
    values = {"words": [["a"], None, ["b", "c"]], "nested": [[[1], [2, 3]], [], [[4, None]]]}
    table = IOTensor.from_arrow(pa.table(values), null_fill=0)
    words, nested = [[b"a"], [], [b"b", b"c"]], [[[1], [2, 3]], [], [[4, 0]]]
    assert [part.to_list() for part in table.to_tensor()] == [words, nested]
    assert [part.to_list() for part in table[0:0]] == [[], []]
    for rows in (table, table.to_dataset()):
        assert [(first.numpy().tolist(), second.to_list()) for first, second in rows] == list(
            zip(words, nested, strict=True)
        )


def test_nulls_and_times():
    times = np.array(["1970-01-01T00:00:01", "3000-01-01"], "M8[s]")
    table = IOTensor.from_arrow(pa.table({"n": [1, None], "x": [None, 0.5], "t": times}))
    np.testing.assert_array_equal(table("x")[:], [np.nan, 0.5])
    assert table("t")[0].numpy() == 10**9
    with pytest.raises(DataError, match="column 'n'.*null_fill"):
        table("n")[:]
    with pytest.raises(DataError, match="2262"):
        table("t")[1]


def test_a_datasets_fields_come_decoded(tmp_path):
    images = [np.full((rows, 2, 3), rows, np.uint8) for rows in (1, 4, 2)]
    fields = [
        UnischemaField("image", np.uint8, (None, None, 3), CompressedImageCodec("png"), nullable=True),
        UnischemaField("name", str, nullable=True),
        UnischemaField("pair", np.int16, (2,), nullable=True),
    ]
    data = {"image": [*images, None], "name": ["a", None, "é", ""], "pair": [[1, 2], [3, 4], None, [5, 6]]}
    url = write_dataset(tmp_path / "set", Unischema("S", fields), data, row_group_rows=2)
    arrays = IOTensor.from_dataset(url, backend="numpy")
    assert (arrays.shape("image"), arrays.metadata["version"]) == ((4, None, None, 3), 1)
    assert (arrays("image")[3], list(arrays("name"))) == (None, data["name"])
    assert arrays("pair")[1:3].tolist() == [[3, 4], [None, None]]
    table = IOTensor.from_dataset(url, null_fill=0)
    expected = [image.tolist() for image in images] + [[]]
    assert table("image")[:].to_list() == [row[0].numpy().tolist() for row in table.to_dataset()] == expected
    assert [value.numpy().tolist() for value in table("image", "pair")[2]] == [expected[2], [0, 0]]
