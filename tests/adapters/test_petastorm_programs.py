"""Programs written for Petastorm. Each runs on our adapter and on Petastorm itself, and must give the same values."""

import importlib
import itertools
import types
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import unischema
from tests.support.datasets import write_dataset
from unischema.adapters import petastorm as ours
from unischema.errors import SchemaError, UnischemaError

STOCK_MODULES = "codecs errors etl.dataset_metadata ngram predicates reader spark_utils transform unischema"
STOCK = pytest.param("stock", marks=[pytest.mark.petastorm, pytest.mark.filterwarnings("ignore")])
IN_ORDER = {"reader_pool_type": "dummy", "shuffle_row_groups": False}


@pytest.fixture(params=["ours", STOCK])
def lib(request, monkeypatch):
    if request.param == "ours":
        return ours
    monkeypatch.setattr(np, "float", float, raising=False)
    names = {}
    for module in [*STOCK_MODULES.split(), "tf_utils", "weighted_sampling_reader"]:
        names |= vars(importlib.import_module(f"petastorm.{module}"))
    return types.SimpleNamespace(**names)


@pytest.fixture(scope="module")
def rows_url(tmp_path_factory):
    fields = [
        unischema.UnischemaField("id", np.int64),
        unischema.UnischemaField("image", np.uint8, (2, 2)),
        unischema.UnischemaField("word", str),
        unischema.UnischemaField("tags", str, (None,), ours.NdarrayCodec()),
        unischema.UnischemaField("photo", np.uint8, (None, None), ours.NdarrayCodec()),
    ]
    rows = [
        {"id": n, "image": np.full((2, 2), n), "word": f"w{n}", "tags": ["é", f"t{n}"], "photo": np.full((2 + n, 3), n)}
        for n in range(8)
    ]
    folder = tmp_path_factory.mktemp("rows")
    return "file://" + write_dataset(folder, unischema.Unischema("S", fields), rows, row_group_rows=4)


@pytest.fixture(scope="module")
def plain_url(tmp_path_factory):
    """Two row groups of four rows."""
    columns = {
        "i": list(range(8)),
        "s": [f"a{n}" for n in range(8)],
        "holes": [None if n % 4 == 0 else float(n) for n in range(8)],
        "four": [[n, 0, 0, 0] for n in range(8)],
        "nested": [{"x": n} for n in range(8)],
    }
    folder = tmp_path_factory.mktemp("plain")
    pq.write_table(pa.table(columns), folder / "a.parquet", row_group_size=4)
    return f"file://{folder}"


def items(reader):
    with reader:
        return list(reader)


def kept(lib, url, predicate):
    batches = items(lib.make_batch_reader(url, ["i", "s", "holes", "four"], predicate=predicate, **IN_ORDER))
    return [int(i) for batch in batches for i in batch.i]


@pytest.mark.parametrize(
    ("names", "function", "expected"),
    [
        (["s"], lambda s: ~(s == "a3"), [0, 1, 2, 4, 5, 6, 7]),
        (["i"], lambda i: i > i.mean(), [2, 3, 6, 7]),
        (["s"], lambda s: s.isin(["a1", "a6"]), [1, 6]),
        (["i", "s"], lambda i, s: (i > 5) | s.str.endswith("0"), [0, 6, 7]),
        (["holes"], lambda holes: holes > 2, [3, 5, 6, 7]),
    ],
)
def test_a_batch_predicate_gets_each_row_groups_columns(lib, plain_url, names, function, expected):
    assert kept(lib, plain_url, lib.in_lambda(names, function)) == expected


@pytest.mark.parametrize(
    ("predicate", "expected"),
    [
        (ours.in_set({1, 6}, "i"), [1, 6]),
        (ours.in_lambda(["i"], lambda i: 2 < i < 5), [3, 4]),
        (ours.in_lambda(["s"], lambda s: s.endswith("7")), [7]),
        (ours.in_lambda(["s"], lambda s: s[1] == "2"), [2]),
        (ours.in_lambda(["i"], lambda i: i % 3), [1, 2, 4, 5, 7]),
        # On columns this gives four bools too, but they are about the first row.
        (ours.in_lambda(["four"], lambda four: four[0] == 0), [0]),
        (ours.in_negate(ours.in_lambda(["i"], lambda i: i > i.mean())), [0, 1, 4, 5]),
        (ours.in_reduce([ours.in_set({2, 4}, "i"), ours.in_lambda(["i"], lambda i: i > i.mean())], all), [2]),
    ],
)
def test_a_batch_predicate_written_for_one_row_is_called_by_the_row(plain_url, predicate, expected):
    assert kept(ours, plain_url, predicate) == expected


def test_the_cores_predicate_still_gets_rows(plain_url):
    predicate = ours.in_lambda(["i"], lambda i: np.ndim(i) == 0 and i < 2)
    assert unischema.make_reader(plain_url, schema_fields=["i"], predicate=predicate).num_rows == 2


@pytest.mark.parametrize(("shard", "epochs"), [(0, 1), (8, 1), (8, None)])
def test_too_many_shards_are_an_error_on_every_rank(lib, rows_url, shard, epochs):
    with pytest.raises(lib.NoDataAvailableError):
        lib.make_reader(rows_url, cur_shard=shard, shard_count=9, num_epochs=epochs, **IN_ORDER)


def test_a_transform_may_change_dtypes_and_shapes_undeclared(lib, rows_url):
    def prepare(row):
        image, photo = row["image"].astype(np.float32)[None], row["photo"].T[None]
        return {"id": row["id"] / 2, "image": image, "word": len(row["word"]), "photo": photo}

    spec = lib.TransformSpec(prepare, removed_fields=["tags"])
    rows = items(lib.make_reader(rows_url, transform_spec=spec, **IN_ORDER))
    assert rows[0]._fields == ("id", "image", "word", "photo")
    assert [(row.id, row.word, row.photo.shape) for row in rows] == [(n / 2, 2, (1, 3, 2 + n)) for n in range(8)]
    assert (rows[3].image.dtype, rows[3].image.tolist()) == (np.float32, [[[3, 3], [3, 3]]])


def test_a_transform_that_declares_every_field_sees_each_row_once(rows_url):
    seen = []

    def halve(row):
        seen.append(row["id"])
        return {"id": row["id"] / 2}

    spec = ours.TransformSpec(halve, [("id", np.float64, (), False)], selected_fields=["id"])
    rows = items(ours.make_reader(rows_url, transform_spec=spec, **IN_ORDER))
    assert ([row.id for row in rows], sorted(seen)) == ([n / 2 for n in range(8)], list(range(8)))


def test_a_transform_sees_only_the_selected_rows(lib, rows_url):
    seen = []
    spec = lib.TransformSpec(lambda row: seen.append(row["id"]) or {"id": row["id"] + 0.5})
    predicate = lib.in_set({3, 6}, "id")
    rows = items(lib.make_reader(rows_url, ["id"], predicate=predicate, transform_spec=spec, **IN_ORDER))
    assert ([row.id for row in rows], set(seen)) == ([3.5, 6.5], {3, 6})


def test_a_batch_transform_may_change_a_dtype_and_leave_out_a_struct(lib, plain_url):
    def prepare(frame):
        return frame[["i", "s"]].assign(i=frame.i / 2)

    spec = lib.TransformSpec(prepare, removed_fields=["holes", "four"])
    batches = items(lib.make_batch_reader(plain_url, transform_spec=spec, **IN_ORDER))
    assert (batches[1]._fields, batches[1].i.tolist()) == (("i", "s"), [2, 2.5, 3, 3.5])
    spec = lib.TransformSpec(removed_fields=["holes", "four", "nested"])
    assert items(lib.make_batch_reader(plain_url, transform_spec=spec, **IN_ORDER))[0]._fields == ("i", "s")


def test_a_change_that_the_first_rows_do_not_show_is_refused(rows_url):
    spec = ours.TransformSpec(lambda frame: frame.assign(id=frame.id + (0.5 if frame.id[0] else 0)))
    with pytest.raises(SchemaError, match="edit_fields"):
        items(ours.make_batch_reader(rows_url, ["id"], transform_spec=spec, **IN_ORDER))


@pytest.mark.torch
def test_a_transform_to_tensors_feeds_the_loader(rows_url):
    import torch

    def prepare(row):
        return {"image": torch.from_numpy(row["image"])[None] / 2, "photo": row["photo"][:2]}

    reader = ours.make_reader(rows_url, ["image", "photo"], transform_spec=ours.TransformSpec(prepare), **IN_ORDER)
    with ours.DataLoader(reader, batch_size=3) as loader:
        batch = next(iter(loader))
    assert (batch["image"].dtype, batch["image"][:, 0, 0, 0].tolist()) == (torch.float32, [0, 0.5, 1])
    assert batch["photo"].shape == (3, 2, 3)


def test_text_has_numpys_types(lib, rows_url, plain_url):
    spec = lib.TransformSpec(lambda row: row | {"tags": np.char.add(row["tags"], "!")})
    predicate = lib.in_lambda(["tags"], lambda tags: np.char.endswith(tags, "5").any())
    (row,) = items(lib.make_reader(rows_url, transform_spec=spec, predicate=predicate, **IN_ORDER))
    assert (type(row.word), np.char.upper(row.tags).tolist()) == (np.str_, ["É!", "T5!"])
    batch = items(lib.make_batch_reader(plain_url, ["s"], **IN_ORDER))[0]
    assert np.char.upper(batch.s).tolist() == ["A0", "A1", "A2", "A3"]


def test_text_keeps_its_trailing_nuls_and_its_nulls(tmp_path):
    columns = {"nul": ["a\0", "b"], "holes": ["c", None], "raw": [b"d\0", b"e"]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    (batch,) = items(ours.make_batch_reader(tmp_path))
    assert [column.tolist() for column in batch] == list(columns.values())
    assert list(map(tuple, items(ours.make_reader(tmp_path)))) == list(zip(*columns.values(), strict=True))


def test_the_dataset_has_tensorflow_1s_methods(lib, rows_url):
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default(), lib.make_reader(rows_url, ["id", "image"], **IN_ORDER) as reader:
        dataset = lib.make_petastorm_dataset(reader).batch(5)
        assert dataset.output_shapes.image.as_list() == [None, 2, 2]
        batch = dataset.make_one_shot_iterator().get_next()
        with tf.Session() as session:
            assert [session.run(batch).id.tolist() for _ in range(2)] == [[0, 1, 2, 3, 4], [5, 6, 7]]


def test_an_ngram_that_skips_an_offset_and_has_patterns(lib, rows_url):
    ngram = lib.NGram({-1: ["i.*"], 1: ["id"]}, delta_threshold=1, timestamp_field="id")
    reader = lib.make_reader(rows_url, ngram, **IN_ORDER)
    runs = items(reader)
    assert [(run[-1].id, run[0], run[1].id) for run in runs] == [(0, (), 2), (1, (), 3), (4, (), 6), (5, (), 7)]
    assert {field.name for field in ngram.fields[-1]} == {"id", "image"}
    assert [sorted(ngram.get_field_names_at_timestep(at)) for at in (-1, 0, 1)] == [["id", "image"], [], ["id"]]
    assert {field.name for field in ngram.get_field_names_at_all_timesteps()} == {"id", "image"}
    assert list(ngram.get_schema_at_timestep(reader.schema, 1).fields) == ["id"]
    assert ngram.make_namedtuple(reader.schema, {1: {"id": 9}})[1].id == 9


class Counter:
    """A reader that isn't ours."""

    ngram, batched_output, stopped = None, False, False

    def __init__(self, lib, numbers):
        self.schema, self._numbers = lib.Unischema("N", [lib.UnischemaField("id", np.int64, ())]), iter(numbers)

    def __iter__(self):
        return self

    def __next__(self):
        return self.schema.make_namedtuple(id=np.int64(next(self._numbers)))

    def stop(self):
        self.stopped = True

    def join(self):
        pass


def test_a_mix_takes_readers_that_are_not_ours(lib, rows_url):
    other = Counter(lib, itertools.count(100))
    with lib.WeightedSamplingReader([lib.make_reader(rows_url, ["id"], **IN_ORDER), other], [1, 20]) as mix:
        found = [int(row.id) for row in mix]
    assert [n for n in found if n < 100] == list(range(8))
    assert [n for n in found if n >= 100] == list(range(100, 92 + len(found)))
    assert len(found) > 16
    assert other.stopped
    with pytest.raises(ValueError, match="schema"):
        lib.WeightedSamplingReader([lib.make_reader(rows_url, ["word"], **IN_ORDER), other], [1, 1])


def test_the_frameworks_take_readers_that_are_not_ours():
    assert [int(row.id) for row in ours.make_petastorm_dataset(Counter(ours, range(3)))] == [0, 1, 2]
    mix = ours.WeightedSamplingReader([Counter(ours, range(3)), Counter(ours, [7])], [1, 0])
    assert [int(ours.tf_tensors(mix).id) for _ in range(3)] == [0, 1, 2]


@pytest.mark.torch
def test_the_loader_takes_a_reader_that_is_not_ours():
    with ours.DataLoader(Counter(ours, range(3)), batch_size=2) as loader:
        assert [batch["id"].tolist() for batch in loader] == [[0, 1], [2]]


def test_errors_are_of_the_kinds_that_its_programs_catch(lib, rows_url):
    with lib.make_reader(rows_url, **IN_ORDER) as reader:
        pass
    schema = lib.Unischema("S", [lib.UnischemaField("id", np.int32, (), lib.ScalarCodec(spark_types().IntegerType()))])
    for kind, call in (
        (RuntimeError, lambda: next(reader)),
        (RuntimeError, lambda: lib.make_reader(rows_url, ["absent"])),
        (TypeError, lambda: lib.dict_to_spark_row(schema, {"id": [1, 2]})),
        (ValueError, lambda: lib.dict_to_spark_row(schema, {"id": None})),
    ):
        with pytest.raises(kind) as caught:
            call()
        assert isinstance(caught.value, UnischemaError) == (lib is ours)


def test_one_pattern_of_several_may_match_nothing(rows_url):
    with pytest.warns(UserWarning, match="absent"):
        assert items(ours.make_reader(rows_url, ["absent", "id"]))[0]._fields == ("id",)


def spark_types():
    return importlib.import_module("pyspark.sql.types")


def other_kinds(lib):
    """A schema whose Spark types aren't those of its dtypes, a row of it, and that row's cells."""
    kinds = spark_types()
    schema = lib.Unischema(
        "S",
        [
            lib.UnischemaField("bare", np.bytes_, ()),
            lib.UnischemaField("zip", np.int32, (), lib.ScalarCodec(kinds.StringType())),
            lib.UnischemaField("code", np.str_, (), lib.ScalarCodec(kinds.LongType())),
            lib.UnischemaField("price", Decimal, (), lib.ScalarCodec(kinds.DoubleType())),
        ],
    )
    return schema, {"bare": "abc", "zip": "12", "code": "34", "price": Decimal("1.5")}, ("abc", "12", 34, 1.5)


def test_a_column_may_be_of_another_kind_than_its_dtype(lib):
    schema, row, cells = other_kinds(lib)
    assert schema.as_spark_schema().simpleString() == "struct<bare:string,zip:string,code:bigint,price:double>"
    for to_row in (lib.dict_to_spark_row, ours.dict_to_spark_row):
        assert [(cell, type(cell)) for cell in to_row(schema, row)] == [(cell, type(cell)) for cell in cells]
    with pytest.raises(TypeError, match="zip"):
        ours.dict_to_spark_row(schema, row | {"zip": "twelve"})


@pytest.mark.spark
def test_such_columns_are_read_back_by_the_reader_and_as_an_rdd(lib, spark, tmp_path):
    (schema, row, _), url = other_kinds(ours), f"file://{tmp_path}/d"
    with ours.materialize_dataset(spark, url, schema):
        frame = spark.createDataFrame([ours.dict_to_spark_row(schema, row)], schema.as_spark_schema())
        frame.coalesce(1).write.parquet(url)
    for rows in (items(lib.make_reader(url, **IN_ORDER)), lib.dataset_as_rdd(url, spark).map(tuple).collect()):
        assert list(map(tuple, rows)) == [(b"abc", 12, "34", Decimal("1.5"))]


@pytest.mark.spark
def test_a_dataset_as_an_rdd(lib, spark, rows_url):
    schema = lib.get_schema_from_dataset_url(rows_url)
    rows = lib.dataset_as_rdd(rows_url, spark, [schema.image, schema.id]).map(tuple).collect()
    assert sorted((int(id), image.tolist()) for image, id in rows) == [(n, [[n, n], [n, n]]) for n in range(8)]


def test_the_schema_helpers(lib, rows_url, plain_url):
    def parquet(url):
        return pq.ParquetDataset(url.removeprefix("file://"), **({} if lib is ours else {"use_legacy_dataset": True}))

    schema = lib.get_schema(parquet(rows_url))
    assert [(field.name, field.shape) for field in lib.match_unischema_fields(schema, ["im.*"])] == [("image", (2, 2))]
    assert list(schema.create_schema_view([schema.word, schema.id, "absent"]).fields) == ["word", "id"]
    spec = lib.TransformSpec(None, [lib.edit_field("id", np.float32, (1,))], ["tags", "photo"])
    after = lib.transform_schema(schema, spec)
    assert (list(after.fields), after.id.numpy_dtype, after.id.shape) == (["image", "word", "id"], np.float32, (1,))

    inferred = lib.Unischema.from_arrow_schema(parquet(plain_url))
    assert [tuple(inferred.fields[name]) for name in ("s", "four")] == [
        ("s", np.str_, (), None, True),
        ("four", np.int64, (None,), None, True),
    ]
    row = {"i": 1}
    lib.insert_explicit_nulls(inferred.create_schema_view([inferred.i, inferred.s]), row)
    assert row == {"i": 1, "s": None}
    with pytest.raises(ValueError, match="id"):
        lib.insert_explicit_nulls(schema, {})


@pytest.mark.petastorm
@pytest.mark.filterwarnings("ignore")
def test_old_pyarrows_dataset_and_file_system_serve_too(rows_url, plain_url):
    rows, plain = (pq.ParquetDataset(url[len("file://") :], use_legacy_dataset=True) for url in (rows_url, plain_url))
    assert ours.get_schema(rows).image.shape == (2, 2)
    assert ours.Unischema.from_arrow_schema(plain).four.shape == (None,)
    assert [row.id for row in items(ours.make_reader(rows_url, filesystem=rows.fs, **IN_ORDER))] == list(range(8))


@pytest.mark.slow
def test_keras_fits_on_the_dataset(rows_url):
    import keras

    model = keras.Sequential([keras.Input((2, 2)), keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    with ours.make_reader(rows_url, ["image", "id"]) as reader:
        dataset = ours.make_petastorm_dataset(reader).map(lambda row: (row.image, row.id)).batch(4)
        model.fit(dataset, epochs=2, shuffle=False, verbose=0)
    assert int(model.optimizer.iterations) == 4
