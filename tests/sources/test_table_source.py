import gzip

import pytest

from tests.support.sources import PICTURE, convert, schema_of, write_files
from unischema.errors import ConflictError, DataError, UsageError
from unischema.sources import TableSource

CAPTIONS = schema_of(key="str", image=PICTURE, caption="str")


@pytest.fixture
def run(tmp_path):
    write_files(tmp_path / "in", {"photos/a.png": 1, "photos/b.png": 2})

    def run(plan, schema=CAPTIONS, max_rejects=0, mode="overwrite", **options):
        write_files(tmp_path / "in", {"plan.tsv": plan})
        fields = {"key": "__key__"} if "key" in schema.fields else {}
        source = TableSource(tmp_path / "in" / "plan.tsv", fields=fields, **options)
        return convert(source, schema, tmp_path / "out", max_rejects=max_rejects, mode=mode)

    return run


def test_rows_are_numbered_and_a_file_may_serve_several(run):
    plan = "@Image\tCaption\nphotos/a.png\tone\nphotos\\b.png\ttwo\n./photos/a.png\tagain\n"
    assert run(plan).rows == [("000000000", 1, "one"), ("000000001", 2, "two"), ("000000002", 1, "again")]


def test_a_key_column_and_a_root(run, tmp_path):
    written = run("__key__,@image,caption\n007,b.png,two\n", root=tmp_path / "in" / "photos")
    assert written.rows == [("007", 2, "two")]


def test_named_files_are_inflated_and_an_empty_path_is_null(run, tmp_path):
    write_files(tmp_path / "in", {"one.txt.gz": gzip.compress(b"one")})
    schema = schema_of(image=PICTURE | {"nullable": True}, text={"dtype": "str", "nullable": True})
    plan = "@image,@text,n\nphotos/a.png,,1\n,one.txt.gz,2\n,,3\n,,3\n"
    assert run(plan, schema).rows == [(1, None), (None, "one"), (None, None), (None, None)]


def test_a_row_without_its_file_is_a_reject_until_the_file_comes(run, tmp_path):
    plan = "@image,caption\nphotos/a.png,one\nphotos/c.png,three\nphotos,folder\n"
    written = run(plan, max_rejects=2, mode="append")
    assert written.rows == [("000000000", 1, "one")]
    assert "photos/c.png" in written.rejects[0]["source"]
    assert "line 3 of" in written.rejects[0]["reason"]
    write_files(tmp_path / "in", {"photos/c.png": 3})
    assert run(plan, mode="append").rows == [("000000000", 1, "one"), ("000000001", 3, "three")]


def test_append_takes_only_the_rows_that_were_added(run):
    plan = "@image,caption\nphotos/a.png,one\n"
    run(plan, mode="append")
    written = run(plan + "photos/a.png,again\nphotos/b.png,two\n", mode="append")
    assert [row[1:] for row in written.rows] == [(1, "one"), (1, "again"), (2, "two")]
    with pytest.raises(ConflictError, match="a.png changed"):
        run(plan.replace("one", "other"), mode="append")


def test_columns_that_swap_names_are_a_change_but_their_case_isnt(run):
    run("@image,caption,other\nphotos/a.png,one,two\n", mode="create")
    assert run("@Image;CAPTION;other\nphotos/a.png;one;two\n", mode="create").result.status == "unchanged"
    with pytest.raises(ConflictError, match="1 changed"):
        run("@image,other,caption\nphotos/a.png,one,two\n", mode="create")


def test_a_table_without_files(run):
    schema = schema_of(id="str", size={"dtype": "float64", "nullable": True}, label="int64")
    written = run(gzip.compress(b"id;size;Label\n007;1.5;null\n8;;NA\n"), schema)
    assert written.rows == [("007", 1.5, 1), ("8", None, 0)]
    assert written.classes == {"label": {0: "NA", 1: "null"}}


def test_a_cell_that_doesnt_fit_is_a_reject_that_names_its_line(run):
    written = run("a,b\n1,x\n300,y\n1.5,z\n", schema_of(a="uint8"), max_rejects=2)
    assert written.rows == [(1,)]
    assert [reject["member"] for reject in written.rejects] == ["line 3", "line 4"]


def test_faults_of_the_whole_table(run, tmp_path):
    with pytest.raises(DataError, match="line 3 has 1 cells"):
        run("@image,caption\nphotos/a.png,one\nphotos/b.png\nphotos/b.png,two\n", max_rejects=5)
    with pytest.raises(DataError, match="both the columns"):
        run("@image,image\nphotos/a.png,one\n")
    with pytest.raises(DataError, match="no samples"):
        run("@image,caption\n")
    with pytest.raises(UsageError, match="Put @ before"):
        run("image,caption\na.png,one\n", root=tmp_path)


def test_many_files_of_one_remote_folder(tmp_path, moto):
    bucket = moto.new_bucket().removeprefix("s3://")
    for number in range(32):
        moto.client.put_object(Bucket=bucket, Key=f"texts/{number}.txt", Body=b"text %d" % number)
    plan = "@text,n\n" + "".join(f"s3a://{bucket}/texts/{number}.txt,{number}\n" for number in range(33))
    source = TableSource(write_files(tmp_path, {"plan.csv": plan}) / "plan.csv")
    written = convert(source, schema_of(text="str"), tmp_path / "out", storage_options=moto.options, max_rejects=1)
    assert written.rows == [(f"text {number}",) for number in range(32)]
    assert "32.txt" in written.rejects[0]["source"]
