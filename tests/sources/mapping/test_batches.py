"""Columns and single samples take the same cast, and a bad cell fails alone."""

import csv
import datetime
import gzip
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.datasets import stored_columns
from tests.support.sources import convert
from unischema import Unischema, materialize
from unischema.mapping.field_mapper import FieldMapper
from unischema.mapping.mapper import Mapper
from unischema.mapping.options import MappingOptions
from unischema.mapping.samples import Sample, SampleBatch
from unischema.sources import DatasetSource, PythonSource, TableSource
from unischema.sources.inputs import samples_of
from unischema.write.task.encode import Encoder
from unischema.write.task.receipts import Receipt

TIME = datetime.datetime(2024, 2, 29, 13, 5, 9)


def mapper_for(declared, rule=None):
    schema = Unischema.from_json({"fields": {"x": declared}})
    return Mapper(MappingOptions(fields={"x": rule or {}}), schema), schema


def outcomes(items, declared, rule=None):
    return [
        rows.errors[row].reason if row in rows.errors else rows.arrays[0][row].as_py()
        for rows in mapper_for(declared, rule)[0].map(items)
        for row in range(len(rows.positions))
    ]


def cast(cells, dtype, **rule):
    """Each cell's value, or the reason for its reject; the same for a column as for single samples."""
    batch, declared = (
        SampleBatch("t", np.arange(len(cells)), {"x": pa.array(cells)}),
        {"dtype": dtype, "nullable": True},
    )
    found = outcomes([batch], declared, rule)
    assert found == [outcomes([sample], declared, rule)[0] for sample in samples_of([batch])]
    return found


@pytest.mark.parametrize(
    ("dtype", "rule", "expected"),
    [
        ("int8", {}, {" 7": 7, "+7": 7, "−7": -7, "7.00": 7, "1e2": 100, "": None, "128": "fit", "0x10": "isn't a"}),
        ("uint64", {}, {str(2**64 - 1): 2**64 - 1, str(2**64): "fit", "-1": "fit", "nan": "fit", "0" * 50: 0}),
        ("float64", {"decimal": ","}, {"1,5": 1.5, "-,5e1": -5, "1.5": "isn't a", "1,5,": "isn't a", "2": 2}),
        ("decimal(4,2)", {}, {"1.5": Decimal("1.5"), "15e-2": Decimal("0.15"), "100": "fit", "0.001": "fit"}),
        ("bool", {}, {"Yes": True, "0.0": False, "2": "true or false", " ": None}),
        ("date", {}, {"2024-02-29": TIME.date(), "2023-02-29": "isn't a", "2024-W09-4": TIME.date()}),
        ("timestamp", {}, {"2024-02-29T14:05:09+01:00": TIME, "2024/2/29 13:05:09 UTC": TIME, "12.30": "isn't a"}),
        ("timestamp", {}, {"2024-02-29 13:05:09.000000000": TIME, "2024-02-29 13:05:09.0000001Z": "fit"}),
        ("timestamp", {"format": "%d.%m.%Y %H:%M:%S"}, {"29.2.2024 13:5:9": TIME, "30.02.2024 00:00:00": "format"}),
        ("timestamp", {"format": "epoch_s"}, {"1709211909.0": TIME, "1709211909000": "format", "x": "format"}),
        ("timestamp", {"format": "epoch_ns"}, {"1709211909000000000": TIME, "1": "fit"}),
        ("int64", {"classes": ["a", "b"]}, {"b": 1, " a": 0, "c": "no class", "": None, "1": 1}),
    ],
)
def test_each_cell_of_text_has_its_own_outcome(dtype, rule, expected):
    *found, null = cast([*expected, *expected, None], dtype, **rule)
    assert null is None
    for outcome, wanted in zip(found, [*expected.values()] * 2, strict=True):
        assert wanted in outcome if isinstance(wanted, str) else outcome == wanted


@given(
    st.lists(st.datetimes(datetime.datetime(1000, 1, 2)), min_size=1, max_size=4),
    st.sampled_from(["%Y%m%d", "%d.%m.%Y %H:%M", "%m/%d/%Y %H.%M.%S,%f", "%d %b %Y", "%Y-%m-%d %M", "%y-%m-%d"]),
)
def test_formats_agree_with_strptime(moments, pattern):
    texts = [moment.strftime(pattern) for moment in moments]
    assert cast(texts, "timestamp", format=pattern) == [datetime.datetime.strptime(text, pattern) for text in texts]


@given(
    st.lists(st.datetimes(datetime.datetime(2, 1, 1), datetime.datetime(9998, 1, 1)), min_size=1, max_size=4), st.data()
)
def test_iso_times_agree_with_fromisoformat(moments, data):
    zones = st.sampled_from(["", "Z", "+05:30", "-0800", "+01"])
    precisions = st.sampled_from(["minutes", "seconds", "milliseconds", "microseconds"])
    texts = [moment.isoformat(" ", data.draw(precisions)) + data.draw(zones) for moment in moments]
    parsed = map(datetime.datetime.fromisoformat, texts)
    assert cast(texts, "timestamp") == [
        each.replace(tzinfo=None) - (each.utcoffset() or datetime.timedelta()) for each in parsed
    ]


def test_typed_numbers_can_be_text_or_times():
    assert cast([5, None, -1], "str") == ["5", None, "-1"]
    assert cast([[1, 2], [3]], "str") == ["[1, 2]", "[3]"]
    assert cast([20240229, 5], "date", format="%Y%m%d")[0] == TIME.date()
    assert cast([1709211909.5], "timestamp", format="epoch_s") == [TIME.replace(microsecond=500_000)]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_table_with_bad_cells_stays_in_columns(tmp_path, monkeypatch, kind):
    monkeypatch.delattr(FieldMapper, "open")
    rows = [{"n": str(n), "price": f"{n}.5", "day": "2024-02-29", "note": f"a, {n}"} for n in range(300)]
    rows[7]["day"], rows[3]["price"], rows[200]["n"], rows[200]["day"] = "soon", "0.125", "x", "never"
    rows[9]["price"], rows[5]["note"] = "", "two\nlines"
    if kind == "csv":
        with (tmp_path / "t").open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        source, members = TableSource(tmp_path / "t"), ["line 5", "line 10", "line 203"]
    else:
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet")
        source, members = DatasetSource(tmp_path / "t.parquet"), ["row 3", "row 7", "row 200"]
    fields = {"n": "int16", "price": {"dtype": "decimal(6,2)", "nullable": True}, "day": "date", "note": "str"}
    written = convert(source, {"fields": fields}, tmp_path / "out", max_rejects=3)

    found = [(reject["member"], reject["field"]) for reject in written.rejects]
    assert found == list(zip(members, ["price", "day", "n"], strict=True))
    kept = [n for n in range(300) if n not in (3, 7, 200)]
    assert stored_columns(tmp_path / "out") == {
        "n": kept,
        "price": [None if n == 9 else Decimal(f"{n}.5") for n in kept],
        "day": [TIME.date()] * len(kept),
        "note": [rows[n]["note"] for n in kept],
    }


def reusing(_):
    vector, words, meta = np.zeros(2), [], {}
    for n in range(3):
        vector[:], words[:], meta["n"] = n, [str(n)], n
        yield {"vector": vector, "words": words, "meta": meta}


def test_a_source_may_reuse_its_objects(tmp_path):
    fields = {"vector": {"dtype": "float64", "shape": [2]}, "words": {"dtype": "str", "shape": [None]}, "meta": "str"}
    materialize(PythonSource([0], reusing), {"fields": fields}, tmp_path, engine="local", workers=1)
    assert stored_columns(tmp_path) == {
        "vector": [[n, n] for n in range(3)],
        "words": [[str(n)] for n in range(3)],
        "meta": [f'{{"n": {n}}}' for n in range(3)],
    }


def test_gathered_rows_are_bounded_by_their_inflated_size():
    packed = gzip.compress(bytes(1 << 20))
    batch = SampleBatch("t", np.arange(12), {"x.gz": pa.array([packed] * 12)})
    for items in ([batch], samples_of([batch])):
        assert [len(rows.positions) for rows in mapper_for("bytes")[0].map(items)] == [2] * 6


def test_a_task_gives_up_at_the_reject_that_is_too_many():
    (mapper, schema), receipt = mapper_for("int8"), Receipt("split", 0)
    samples = (Sample("t", f"row {n}", n, {"x": n} if n < 3 else {}) for n in range(50_000))
    written = [rows.batch["x"].to_pylist() for rows in Encoder(mapper, schema, 100, receipt, {}).encode(samples, 1)]
    assert (written, receipt.found, receipt.gave_up) == ([[0, 1, 2]], 5, True)
    assert [reject["member"] for reject in receipt.rejects] == ["row 3", "row 4"]
    assert next(samples).position < 5000


def test_a_null_is_a_missing_entry_and_the_next_entry_is_taken():
    batch = SampleBatch(
        "t", np.arange(3), {"a": pa.array([1, None, None]), "b": pa.array([7, 8, None]), "c": np.arange(3)}
    )
    first, second, third = outcomes([batch], "int8", {"from": ["a", "b"]})
    assert (first, second) == (1, 8)
    assert third.startswith("the sample has no 'a' or 'b'; its entries are c.")
    assert outcomes([batch], "int8", {"from": "a"})[1].startswith("the sample has no 'a'; its entries are b, c.")
