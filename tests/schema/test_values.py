import datetime
import io
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tests.support.datasets import stored_columns, write_dataset
from unischema import Unischema, UnischemaField, open_dataset
from unischema.codecs import CompressedNdarrayCodec, ListCodec, NdarrayCodec, ScalarCodec
from unischema.errors import DataError
from unischema.schema.dtypes import NUMBERS
from unischema.schema.values import cast_array

INTEGERS = sorted(name for name in NUMBERS if "int" in name)
SCALARS = {
    **{name: [int(np.iinfo(name).min), int(np.iinfo(name).max)] for name in INTEGERS},
    **{name: [float(np.finfo(name).max), float("-inf")] for name in ("float16", "float32", "float64")},
    "bool": [True, False],
    "str": ["nul\0inside and at the end\0", "żółć 🙂"],
    "bytes": [b"\xff\0\0", b""],
    "decimal": [Decimal("-12345678901234567890.123456789012345678"), Decimal("0.1")],
    "date": [datetime.date(1, 1, 1), datetime.date(9999, 12, 31)],
    "timestamp": [datetime.datetime(1500, 1, 2, 3, 4, 5, 678901), datetime.datetime(9999, 12, 31)],
}


def through_a_column(field, values):
    return field.decode_column(field.stored_codec.column_of(field, [field.encode(value) for value in values]))


def test_extremes_and_an_all_null_row_group_round_trip_as_scalars_and_lists(tmp_path):
    fields = [UnischemaField(name, name, nullable=True) for name in SCALARS]
    fields += [UnischemaField(f"{name}_list", name, (None,), nullable=True) for name in SCALARS]
    data = {name: [*values, None, None] for name, values in SCALARS.items()}
    data |= {f"{name}_list": [values, [], None, None] for name, values in SCALARS.items()}
    url = write_dataset(tmp_path, Unischema("All", fields), data, row_group_rows=2)

    assert stored_columns(tmp_path) == data
    rows = open_dataset(url)
    for name, expected in data.items():
        found = [getattr(rows[row], name) for row in range(4)]
        assert [value.tolist() if isinstance(value, np.ndarray | np.generic) else value for value in found] == expected


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint8", 300),
        ("uint8", -1),
        ("int64", 1.5),
        ("int64", 2.0**63),
        ("int64", np.uint64(2**63)),
        ("int64", float("nan")),
        ("int64", "7"),
        ("uint64", 2**64),
        ("float32", 1e300),
        ("float16", 70000),
        ("float64", 10**400),
        ("float64", 1j),
        ("bool", 2),
        ("str", b"\xff"),
        ("str", "\udcff"),
        ("str", 7),
        ("decimal", Decimal("1e-19")),
        ("decimal", Decimal("1e20")),
        ("decimal", Decimal("NaN")),
        ("date", datetime.datetime(2020, 1, 1, 12)),
        ("timestamp", np.datetime64("2020-01-01T00:00:00.000000001")),
        ("timestamp", np.datetime64("NaT", "us")),
    ],
)
def test_a_value_that_does_not_fit_is_refused_alone_and_in_a_list(dtype, value):
    with pytest.raises(DataError, match="field 'x'.*doesn't fit"):
        UnischemaField("x", dtype).encode(value)
    with pytest.raises(DataError, match="field 'x'.*doesn't fit"):
        UnischemaField("x", dtype, (None,)).encode([value])


@given(st.sampled_from(sorted(NUMBERS)).flatmap(lambda name: arrays.arrays(name, 3)), st.sampled_from(INTEGERS))
def test_an_array_is_cast_exactly_or_not_at_all(values, target):
    limits = np.iinfo(target)
    if all(limits.min <= value <= limits.max and value == int(value) for value in values.tolist()):
        assert cast_array(values, target).tolist() == values.tolist()
    else:
        with pytest.raises(DataError):
            cast_array(values, target)


@pytest.mark.parametrize(("column", "exact"), [("float", 2**24), ("double", 2**53)])
def test_a_float_column_never_rounds_an_integer(column, exact):
    scalar = UnischemaField("x", np.int64, (), ScalarCodec(column))
    vector = UnischemaField("x", np.int64, (None,), ListCodec(column))
    assert (scalar.encode(exact), vector.encode([exact])) == (exact, [exact])
    for field, value in ((scalar, exact + 1), (vector, [exact + 1])):
        with pytest.raises(DataError, match="doesn't fit"):
            field.encode(value)


def test_a_narrower_column_type_limits_the_values():
    field = UnischemaField("x", np.int64, (), ScalarCodec("int"))
    assert field.arrow_field.type == pa.int32()
    assert through_a_column(field, [2**31 - 1]).tolist() == [2**31 - 1]
    with pytest.raises(DataError, match="int32"):
        field.encode(2**31)


def test_an_aware_timestamp_is_stored_as_utc():
    noon_in_tokyo = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.timezone(datetime.timedelta(hours=9)))
    assert through_a_column(UnischemaField("t", "timestamp"), [noon_in_tokyo])[0] == np.datetime64("2020-01-01T03")


@pytest.mark.parametrize("codec", [NdarrayCodec(), CompressedNdarrayCodec(), ListCodec()])
@given(data=st.data(), dtype=st.sampled_from(sorted(NUMBERS)), fixed=st.booleans())
def test_arrays_round_trip(codec, data, dtype, fixed):
    shape = data.draw(arrays.array_shapes(max_side=3))
    values = data.draw(arrays.arrays(dtype, (3, *shape)))
    field = UnischemaField("x", dtype, shape if fixed else (None,) * len(shape), codec)
    for decoded in (through_a_column(field, values), field.decode_column(codec.encode_column(field, values))):
        np.testing.assert_array_equal(np.stack(list(decoded)), values, strict=True)


def test_cells_are_what_numpy_writes_and_reads():
    values = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    field = UnischemaField("x", np.int16, (3, 4), NdarrayCodec())
    saved = io.BytesIO()
    np.save(saved, values[1])
    assert field.codec.encode_column(field, values)[1].as_py() == field.encode(values[1]) == saved.getvalue()
    packed = UnischemaField("x", np.int16, (3, 4), CompressedNdarrayCodec()).encode(values[1])
    np.testing.assert_array_equal(np.load(io.BytesIO(packed))["arr"], values[1])


def test_cells_of_one_length_but_different_headers_are_not_read_as_one_block():
    values = np.arange(6, dtype=np.int32).reshape(2, 3)
    cells = []
    for variant in (values, np.asfortranarray(values), values.astype(">i4")):
        np.save(saved := io.BytesIO(), variant)
        cells.append(saved.getvalue())
    decoded = UnischemaField("x", np.int32, (2, 3)).decode_column(pa.array(cells))
    np.testing.assert_array_equal(decoded, [values] * 3)


def test_a_pickled_cell_is_never_loaded():
    np.save(saved := io.BytesIO(), np.array([{"a": 1}], object))
    with pytest.raises(DataError, match="pickled"):
        UnischemaField("x", np.int32, (1,), NdarrayCodec()).decode_column(pa.array([saved.getvalue()]))


@pytest.mark.parametrize("codec", [NdarrayCodec(), ListCodec()])
def test_an_empty_list_takes_the_declared_inner_shape(codec):
    decoded = through_a_column(UnischemaField("boxes", np.float32, (None, 4), codec), [[], [[1, 2, 3, 4]]])
    assert decoded[0].shape == (0, 4)
    assert decoded[1].tolist() == [[1, 2, 3, 4]]


def test_shape_and_nullability_are_checked():
    field = UnischemaField("x", np.uint8, (2, None))
    with pytest.raises(DataError, match=r"\(3, 1\).*\(2, None\)"):
        field.encode(np.zeros((3, 1), np.uint8))
    with pytest.raises(DataError, match="nullable"):
        field.encode(None)


def test_a_nullable_batch_is_masked_whether_or_not_it_has_nulls():
    field = UnischemaField("x", np.int32, nullable=True)
    assert through_a_column(field, [1, None, 3]).tolist() == [1, None, 3]
    full = through_a_column(field, [1, 2])
    assert (type(full), full.dtype) == (np.ma.MaskedArray, np.int32)
