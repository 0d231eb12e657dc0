import json
import pickle
from decimal import Decimal

import numpy as np
import pytest

from unischema import Unischema, UnischemaField
from unischema.codecs import CompressedImageCodec, CompressedNdarrayCodec, NdarrayCodec, ScalarCodec
from unischema.errors import SchemaError, UsageError

SCHEMA = Unischema(
    "Things",
    [
        UnischemaField("zebra", np.str_),
        UnischemaField("price", Decimal, (), ScalarCodec("decimal(10,2)"), True),
        UnischemaField("photo", np.uint8, (None, None, 3), CompressedImageCodec("jpeg", 91)),
        UnischemaField("photo_mask", np.uint8, (4, 4), CompressedNdarrayCodec()),
    ],
)


def test_a_job_file_declares_the_same_schema_as_python():
    declared = {
        "zebra": "str",
        "price": {"dtype": "decimal(10,2)", "nullable": True},
        "photo": {"dtype": "uint8", "shape": [None, None, 3], "codec": "jpeg", "quality": 91},
        "photo_mask": {"dtype": "uint8", "shape": [4, 4], "codec": "ndarray_compressed"},
    }
    assert Unischema.from_json({"name": "Things", "fields": declared}).to_json() == SCHEMA.to_json()


def test_the_stored_form_keeps_order_and_codecs():
    restored = Unischema.from_json(json.loads(json.dumps(SCHEMA.to_json(), sort_keys=True)))
    assert list(restored.fields) == ["zebra", "price", "photo", "photo_mask"]
    assert restored.photo.codec == CompressedImageCodec("jpeg", 91)
    assert restored == SCHEMA == pickle.loads(pickle.dumps(SCHEMA))


def test_a_view_takes_fields_names_and_whole_name_patterns_in_declared_order():
    assert list(SCHEMA.create_schema_view(["photo", SCHEMA.zebra]).fields) == ["zebra", "photo"]
    assert list(SCHEMA.create_schema_view(["ph.*"]).fields) == ["photo", "photo_mask"]
    with pytest.raises(SchemaError, match="Did you mean 'price'"):
        SCHEMA.create_schema_view(["pric"])


def test_rows_have_attributes_for_awkward_names_and_pickle():
    names = ["class", "seg.png", "__key__", "2d", "class_"]
    schema = Unischema("S", [UnischemaField(name, int) for name in names])
    row = pickle.loads(pickle.dumps(schema.make_namedtuple(**dict(zip(names, range(5), strict=True)))))
    assert row._asdict() == {"class__": 0, "seg_png": 1, "key__": 2, "f_2d": 3, "class_": 4}


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"dtype": "unit8"}, "Did you mean 'uint8'"),
        ({"dtype": "uint8", "shpe": [2]}, "Did you mean 'shape'"),
        ({"shape": [2]}, "needs a dtype"),
        ({"dtype": "uint8", "shape": [-1, 2]}, "null in a job file"),
        ({"dtype": "uint8", "shape": [2, 2], "codec": "jepg"}, "Did you mean 'jpeg'"),
        ({"dtype": "uint8", "shape": [2, 2], "codec": "png", "quality": 5}, "only to `codec: jpeg`"),
        ({"dtype": "uint8", "shape": [2], "codec": "scalar"}, "NdarrayCodec"),
        ({"dtype": "int64", "column_type": "string"}, "can't hold int64"),
        ({"dtype": "decimal(3,1)", "column_type": "decimal(9,4)"}, "Remove `column_type`"),
        ({"dtype": "decimal(40,2)"}, "1 to 38 digits"),
        ({"dtype": "int64", "nullable": "maybe"}, "true or false"),
    ],
)
def test_a_wrong_declaration_names_the_field_and_the_remedy(declared, message):
    with pytest.raises(UsageError, match=f"weight.*{message}"):
        Unischema.from_json({"fields": {"weight": declared}})


def test_wrong_python_declarations():
    with pytest.raises(SchemaError, match="two fields"):
        Unischema("S", [UnischemaField("a", int), UnischemaField("a", float)])
    with pytest.raises(SchemaError, match="instance"):
        UnischemaField("a", int, (2,), NdarrayCodec)
    with pytest.raises(SchemaError, match="dtype"):
        UnischemaField("a", np.complex64)
