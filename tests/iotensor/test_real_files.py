"""Files that others made, against the library of each format."""

import json
import shutil

import av
import fastavro
import h5py
import lmdb
import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image

from unischema import IOTensor
from unischema.errors import DataError


@pytest.fixture
def formats(shared_data):
    return shared_data / "formats"


def rows(table):
    return [dict(zip(table.columns, row, strict=True)) for row in table]


@pytest.mark.parametrize(
    "name", ["mono_10khz.wav", *(f"ZASFX_ADSR_no_sustain.{kind}" for kind in ("wav", "flac", "ogg"))]
)
def test_audio(formats, name):
    expected, rate = soundfile.read(formats / name, dtype="float32" if "ogg" in name else "int16", always_2d=True)
    sound = IOTensor.from_audio(formats / name, backend="numpy")
    assert sound.rate == rate
    np.testing.assert_array_equal(sound[-100::7], expected[-100::7], strict=True)
    np.testing.assert_array_equal(sound.to_tensor(), expected, strict=True)


def test_text(formats):
    records = json.loads((formats / "feature.json").read_text())
    for name in ("feature.json", "feature.ndjson"):
        assert rows(IOTensor.from_json(formats / name, backend="numpy")) == records
    assert (
        rows(IOTensor.from_csv(formats / "null.csv", backend="numpy"))
        == pyarrow.csv.read_csv(formats / "null.csv").to_pylist()
    )


def test_avro(formats):
    with (formats / "test.bin").open("rb") as file:
        expected = list(fastavro.reader(file))
    for schema in (None, (formats / "cpx.json").read_text()):
        assert rows(IOTensor.from_avro(formats / "test.bin", schema, backend="numpy")) == expected


def test_parquet(formats):
    path = formats / "parquet_cpp_example.parquet"
    table = IOTensor.from_parquet(path, backend="numpy")
    assert table.columns == pq.read_schema(path).names
    for name in ("boolean_field", "float_field", "double_field", "ba_field", "flba_field"):
        assert table(name)[:].tolist() == pq.read_table(path, columns=[name])[0].to_pylist()
    for name, stored in (("int32_field", "int32"), ("int96_field", "int64")):
        expected = pq.read_table(path, columns=[name])[0].cast(stored).to_pylist()
        assert table(name)[:].astype(np.int64).tolist() == expected
    # This column's repetition levels break the format's rules: pyarrow refuses it or, if older, loses a row.
    with pytest.raises(DataError, match="example.parquet, field 'int64_field'"):
        table("int64_field")[:]


def test_hdf5(formats):
    data = IOTensor.from_hdf5(formats / "tdset.h5", backend="numpy")
    with h5py.File(formats / "tdset.h5") as file:
        assert {key: data(key)[:].tolist() for key in data.keys} == {
            item.name: item[:].tolist() for item in file.values()
        }


def test_lmdb(formats, tmp_path):
    shutil.copyfile(formats / "data.mdb", tmp_path / "data.mdb")
    with lmdb.open(str(tmp_path)) as database, database.begin() as transaction:
        expected = list(transaction.cursor())
    assert list(IOTensor.from_lmdb(tmp_path / "data.mdb", backend="numpy")("key", "value")) == expected


def test_tiff(formats):
    with Image.open(formats / "GeogToWGS84GeoKey5.tif") as image:
        (page,) = IOTensor.from_tiff(formats / "GeogToWGS84GeoKey5.tif", backend="numpy")
        np.testing.assert_array_equal(page, np.array(image), strict=True)


def test_video(formats):
    streams = IOTensor.from_ffmpeg(formats / "small.mp4", backend="numpy")
    with av.open(str(formats / "small.mp4")) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    with av.open(str(formats / "small.mp4")) as container:
        sound = np.concatenate([frame.to_ndarray().T for frame in container.decode(audio=0)])
    assert streams.shape == ((len(frames), 320, 560, 3), sound.shape)
    assert np.array_equal(streams("v:0")[::-55], frames[::-55])
    assert np.array_equal(streams("a:0")[:], sound)


def test_mnist(shared_data):
    (labels,) = (shared_data / "mnist").glob("t10k-labels*")
    assert IOTensor.from_idx(labels, backend="numpy")[:5].tolist() == [7, 2, 1, 0, 4]
