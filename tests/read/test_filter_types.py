"""Filters and predicates whose values, or whose files, have another type than the field."""

import datetime
import operator
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from unischema import Unischema, UnischemaField, make_reader
from unischema.errors import DataError, UsageError
from unischema.predicates import in_intersection, in_set

NOON = datetime.datetime(2020, 1, 2, 12)
MIDNIGHT = datetime.datetime(2020, 1, 2)
FIRST, LAST = datetime.datetime(1, 1, 1), datetime.datetime(9999, 12, 31)
TOKYO_NOON = NOON.replace(hour=21, tzinfo=datetime.timezone(datetime.timedelta(hours=9)))
OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def file_with(folder, column):
    pq.write_table(pa.table({"id": range(len(column)), "x": column}), folder / "a.parquet", row_group_size=2)
    return folder


def selected(url, **options):
    reader = make_reader(url, shuffle=False, is_batch=False, schema_fields=["id"], reader_pool_type="dummy", **options)
    return [row.id for row in reader]


@pytest.mark.parametrize(
    ("kind", "stored"),
    [
        (pa.timestamp("ns"), [MIDNIGHT, NOON]),
        (pa.timestamp("us"), [FIRST, NOON, MIDNIGHT, LAST]),
        (pa.date32(), [FIRST, MIDNIGHT, MIDNIGHT, LAST]),
    ],
)
def test_times_compare_exactly_in_any_unit_and_year(tmp_path, kind, stored):
    url = file_with(tmp_path, pa.array([each.date() for each in stored] if kind == pa.date32() else stored, kind))
    for given, meant in [
        ("9999-12-31", LAST),
        (datetime.date.min, FIRST),
        (np.datetime64(NOON, "ns"), NOON),
        (np.datetime64(MIDNIGHT, "ns"), MIDNIGHT),
        (np.datetime64("2020"), datetime.datetime(2020, 1, 1)),
        (TOKYO_NOON, NOON),
    ]:
        for name, holds in OPERATORS.items():
            expected = [row for row, value in enumerate(stored) if holds(value, meant)]
            assert selected(url, filters=[("x", name, given)]) == expected, (name, given)
        equal = [row for row, value in enumerate(stored) if value == meant]
        assert selected(url, filters=[("x", "in", [given])]) == equal
        if not isinstance(given, str):
            assert selected(url, predicate=in_set([given], "x")) == equal


def test_in_intersection_finds_times(tmp_path):
    url = file_with(tmp_path, pa.array([[MIDNIGHT], [MIDNIGHT, NOON]], pa.list_(pa.timestamp("ns"))))
    assert selected(url, predicate=in_intersection([NOON], "x")) == [1]


def test_members_may_be_an_arrow_array(tmp_path):
    assert selected(file_with(tmp_path, [5, 6, 7]), filters=[("x", "in", pa.array([7, 5]))]) == [0, 2]


def test_a_decimal_has_no_nan(tmp_path):
    with pytest.raises(UsageError, match="can't be compared with nan"):
        selected(file_with(tmp_path, [Decimal("1.5")]), filters=[("x", "<", float("nan"))])


def test_an_expression_that_fails_on_the_data_says_what_to_do(tmp_path):
    url = file_with(tmp_path, pa.array([0, 2**63], pa.uint64()))
    with pytest.raises(UsageError, match="Give its constants their field's type"):
        selected(url, filters=pc.field("x") > 5)
    assert selected(url, filters=pc.field("x") > pa.scalar(5, pa.uint64())) == [1]


def test_statistics_of_another_type_settle_nothing(tmp_path):
    def typed(dtype):
        return Unischema("Typed", [UnischemaField("id", "int64"), UnischemaField("x", dtype)])

    assert selected(file_with(tmp_path, ["10", "9"]), schema=typed("int32"), filters=pc.field("x") > 9) == [0]
    with pytest.raises(DataError, match="can't be read as"):
        selected(file_with(tmp_path, [2**40, 1]), schema=typed("int8"), filters=[("x", "<", 2)])
