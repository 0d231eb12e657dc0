"""Rows of every codec and type that Petastorm has, and what reading them back must give."""

import datetime
from decimal import Decimal

import numpy as np

NUMBERS = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
]
SPARK_NUMBERS = {
    "bool": "Boolean",
    "int8": "Byte",
    "uint8": "Short",
    "int16": "Short",
    "uint16": "Integer",
    "int32": "Integer",
    "uint32": "Long",
    "int64": "Long",
    "float16": "Float",
    "float32": "Float",
    "float64": "Double",
}


def every_field(field, codecs, types):
    """In Petastorm's classes or ours: `field` is a UnischemaField, `codecs` a module, `types` pyspark's."""
    scalar, ndarray, image = codecs.ScalarCodec, codecs.NdarrayCodec, codecs.CompressedImageCodec
    bare = [name for name in SPARK_NUMBERS if name not in ("uint32", "float16")]
    return [
        field("id", np.int64, (), scalar(types.IntegerType()), False),
        field("group", np.int32, (), None, False),
        *(field(f"bare_{name}", np.dtype(name).type, (), None, False) for name in bare),
        *(
            field(f"scalar_{name}", np.dtype(name).type, (), scalar(getattr(types, f"{spark}Type")()), False)
            for name, spark in SPARK_NUMBERS.items()
        ),
        *(field(f"array_{name}", np.dtype(name).type, (2, 3), ndarray(), False) for name in NUMBERS),
        field("packed", np.float32, (None, 2), codecs.CompressedNdarrayCodec(), False),
        field("text", np.str_, (), None, False),
        field("ascii", np.bytes_, (), None, False),
        field("texts", np.str_, (None,), ndarray(), False),
        field("price", Decimal, (), scalar(types.DecimalType(12, 3)), False),
        field("day", np.datetime64, (), scalar(types.DateType()), False),
        field("moment", np.datetime64, (), scalar(types.TimestampType()), False),
        field("grey", np.uint8, (5, 7), image("png"), False),
        field("deep_grey", np.uint16, (5, 7), image("png"), False),
        field("colour", np.uint8, (None, None, 3), image("png"), False),
        field("deep_colour", np.uint16, (5, 7, 3), image("png"), False),
        field("photo", np.uint8, (16, 16, 3), image("jpeg", 95), False),
        field("maybe_int", np.int64, (), None, True),
        field("maybe_text", np.str_, (), None, True),
        field("maybe_array", np.int16, (2,), ndarray(), True),
    ]


def every_row(number):
    random = np.random.default_rng(number)

    def numbers(name, shape=()):
        if name == "bool" or name.startswith("float"):
            return np.asarray(random.normal(size=shape) > 0 if name == "bool" else random.normal(size=shape), name)
        return random.integers(np.iinfo(name).min, np.iinfo(name).max, shape, name, endpoint=True)

    row = {"id": number, "group": number % 2}
    for name in SPARK_NUMBERS:
        row[f"scalar_{name}"] = numbers(name)[()]
        if name not in ("uint32", "float16"):
            row[f"bare_{name}"] = numbers(name)[()]
    return row | {
        **{f"array_{name}": numbers(name, (2, 3)) for name in NUMBERS},
        "packed": numbers("float32", (number % 3, 2)),
        "text": f"é😀 {number}",
        "ascii": np.str_(f"plain {number}"),
        "texts": np.array(["é", "b" * number]),
        "price": Decimal(number * 1001 - 5) / 1000,
        "day": datetime.date(1969, 12, 29) + datetime.timedelta(number),
        "moment": datetime.datetime(2020, 1, 2, 3, 4, 5, number, datetime.UTC),
        "grey": numbers("uint8", (5, 7)),
        "deep_grey": numbers("uint16", (5, 7)),
        "colour": numbers("uint8", (2 + number, 4, 3)),
        "deep_colour": numbers("uint16", (5, 7, 3)),
        "photo": np.full((16, 16, 3), (200, 100, 10 * number), np.uint8),
        "maybe_int": None if number % 2 else 2**62 + 1,
        "maybe_text": None if number % 3 else "",
        "maybe_array": None if number % 2 else numbers("int16", (2,)),
    }


def assert_every_value(rows, count):
    rows = sorted(rows, key=lambda row: row.id)
    assert [row.id for row in rows] == list(range(count))
    for row in rows:
        found, expected = row._asdict(), every_row(int(row.id))
        assert found.keys() == expected.keys()
        assert np.abs(found.pop("photo").astype(int) - expected.pop("photo")).max() <= 3
        expected["ascii"] = expected["ascii"].encode()
        assert found.pop("moment") == np.datetime64(expected.pop("moment").replace(tzinfo=None))
        assert found.pop("day") == np.datetime64(expected.pop("day"))
        for name, value in expected.items():
            assert np.shape(found[name]) == np.shape(value), name
            assert np.asarray(found[name]).tolist() == np.asarray(value).tolist(), name
            if name.rpartition("_")[2] in NUMBERS:
                assert found[name].dtype == value.dtype, name
