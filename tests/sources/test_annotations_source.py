import json

import pytest

from tests.support.sources import PICTURE, convert, schema_of, write_files
from unischema.errors import DataError, UsageError
from unischema.sources import AnnotationsSource

LABELLED = schema_of(image=PICTURE, label="int64")


def line(source, *names, **more):
    annotation = [{"type": "modelarts/image_classification", "name": name} for name in names]
    return {"source": source, "annotation": annotation, **more}


@pytest.fixture
def run(tmp_path):
    write_files(tmp_path / "in", {"a.png": 1, "b.png": 2, "c.png": 3, "a.xml": "<a/>"})

    def run(lines, schema=LABELLED, max_rejects=0, mode="overwrite", **options):
        text = lines if isinstance(lines, str) else "\ufeff" + "\r\n\r\n".join(map(json.dumps, lines))
        source = AnnotationsSource(write_files(tmp_path / "in", {"V1.manifest": text}) / "V1.manifest", **options)
        return convert(source, schema, tmp_path / "out", max_rejects=max_rejects, mode=mode)

    return run


SPLIT = [line("a.png", "dog", usage="TRAIN"), line("b.png", "owl", usage="EVAL"), line("c.png", "cat", usage="train")]


def test_each_usage_is_a_dataset_under_one_class_map(run):
    written = run(SPLIT)
    assert {name: each.rows for name, each in written.items()} == {"train": [(1, 1), (3, 0)], "eval": [(2, 2)]}


def test_splits_choose_among_the_usages(run):
    written = run(SPLIT, splits=["EVAL"])
    assert (list(written), written["eval"].result.ignored) == (["eval"], 2)
    with pytest.raises(UsageError, match="'test'.*train, eval"):
        run(SPLIT, splits=["test"])


def test_a_line_without_a_usable_usage_is_a_reject_among_those_with_one(run):
    written = run([SPLIT[0], line("b.png", "dog"), line("c.png", "dog", usage="../up")], max_rejects=2)["train"]
    assert written.rows == [(1, 0)]
    assert all("usage" in reject["reason"] for reject in written.rejects)


def test_several_labels(run):
    lines = [line("a.png", "dog", "cat"), line("b.png"), {"source": "c.png", "label": "owl"}]
    schema = schema_of(labels={"dtype": "int64", "shape": [None]}, label={"dtype": "int64", "nullable": True})
    assert run(lines, schema).rows == [([1, 0], None), ([], None), ([2], 2)]
    assert run(lines, schema, classes=["owl", "cat", "dog"]).rows == [([2, 1], None), ([], None), ([0], 0)]


def test_inline_text_and_values_inside_annotations(run):
    spans = [{"name": "city", "property": {"@modelarts:start_index": 4}}]
    lines = [{"source": "content://see Paris", "id": 7, "annotation": spans, "property": {"lang": "en"}}]
    schema = schema_of(key="str", text="str", lang="str", starts={"dtype": "int32", "shape": [None]})
    fields = {"key": "__key__", "lang": "property:lang", "starts": "annotation:[*].property.@modelarts:start_index"}
    assert run(lines, schema, fields=fields).rows == [("7", "see Paris", "en", [4])]


def test_a_file_of_annotations(run):
    lines = [{"source": "a.png", "annotation": [{"annotation_loc": "a.xml"}]}]
    assert run(lines, schema_of(path="str", image=PICTURE, annotation_file="str")).rows == [("a.png", 1, "<a/>")]


def test_bad_lines_are_rejects_that_name_their_line(run):
    lines = [line("a.png", "cat"), line("gone.png", "cat"), {"label": "cat"}, [], {"source": "b.png", "annotation": 5}]
    written = run(lines, max_rejects=4)
    assert written.rows == [(1, 0)]
    for reject, number in zip(written.rejects, (3, 5, 7, 9), strict=True):
        assert f"line {number}" in reject["source"] + reject["reason"]


def test_a_line_that_isnt_json_fails_the_job(run):
    with pytest.raises(DataError, match="V1.manifest.*line 2"):
        run('{"source": "a.png"}\n{"source": "b.p', max_rejects=1)


def test_append_takes_only_new_lines(run):
    run([line("b.png", "dog")], mode="append")
    assert run([line("a.png", "cat"), line("b.png", "dog")], mode="append").rows == [(2, 0), (1, 1)]
