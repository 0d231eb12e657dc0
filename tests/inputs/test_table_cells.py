"""Tables and their cells: quotes, missing headers, times, decimal commas, lists and encodings."""

import datetime
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.proposing import column, init_and_run
from tests.support.sources import convert, schema_of, write_files
from unischema.errors import DataError, UsageError
from unischema.maintain.edits.table_files import read_parquet, read_rows
from unischema.sources import TableSource
from unischema.storage import Storage

TEXTS = schema_of(id="int64", text="str")
UNQUOTED = 'id\ttext\n1\t"It opens\n2\tgoes on\n3\tand closes"\n4\tdone\n'
FOUR = [(1, '"It opens'), (2, "goes on"), (3, 'and closes"'), (4, "done")]


@pytest.fixture
def run(tmp_path):
    def run(table, schema=TEXTS, max_rejects=0, **options):
        source = TableSource(write_files(tmp_path / "in", {"t.csv": table}) / "t.csv", **options)
        return convert(source, schema, tmp_path / "out", mode="overwrite", max_rejects=max_rejects)

    return run


@pytest.fixture
def cell(run):
    """The value that one cell gives, or why it is rejected."""

    def cell(text, dtype, shape=(), delimiter="\t", rule=None, **options):
        schema = schema_of(x={"dtype": dtype, "shape": list(shape), "nullable": True})
        table = f'id{delimiter}x\n1{delimiter}\n2{delimiter}"{text}"\n'
        written = run(table, schema, 1, fields={"x": rule or {}}, **options)
        return written.rejects[0]["reason"] if written.rejects else written.rows[1][0]

    return cell


@pytest.fixture
def proposed(tmp_path):
    def proposed(table):
        return init_and_run(write_files(tmp_path / "in", {"t.csv": table}) / "t.csv", tmp_path)[1][""]

    return proposed


def test_quotes_that_would_join_rows(run):
    with pytest.raises(DataError, match="line 2 on can be read in two ways.*quoting: none"):
        run(UNQUOTED)
    assert run(UNQUOTED, quoting="none").rows == FOUR
    assert run(UNQUOTED, quoting="double").rows == [(1, "It opens\n2\tgoes on\n3\tand closes"), (4, "done")]


def test_init_keeps_every_row_of_an_unquoted_tsv(proposed):
    assert column(proposed(UNQUOTED), "id", "text") == FOUR


def test_a_cell_of_several_lines_needs_no_option_where_the_table_shows_that_it_quotes(run):
    assert run('id,text\n1,"a\nb,c"\n2,"d, e"\n').rows == [(1, "a\nb,c"), (2, "d, e")]


def test_backslash_escapes_are_read_however_late_they_come(run):
    table = "id,text\n" + "1,C:\\new\n" * 300 + '2,"ends in \\""\n3,"a \\\\ and \\"b\\", c"\n'
    assert run(table).rows[-3:] == [(1, "C:\\new"), (2, 'ends in "'), (3, 'a \\ and "b", c')]


def test_backslashes_in_an_ordinary_csv_stay(run):
    assert run('id,text\n1,"C:\\a, b\\"\n2,"\\\\nas, ""x"""\n').rows == [(1, "C:\\a, b\\"), (2, '\\\\nas, "x"')]


@pytest.mark.parametrize("table", ["1,1,3\n4,5,6\n", "5.1,3.5,setosa\n4.9,3.0,setosa\n", "0,1,2\n3,4,5\n", "7\n8\n"])
def test_a_first_row_of_numbers_is_not_lost(run, proposed, table):
    expected = [[cell if cell.isalpha() else float(cell) for cell in line.split(",")] for line in table.split()]
    assert [list(row.values())[1:] for row in proposed(table)] == expected
    with pytest.raises(DataError, match="may be a row and not the header.*columns.*header_line: 1"):
        run(table, schema_of(x={"dtype": "str", "nullable": True}))


def test_a_first_row_of_words_that_come_again_is_a_row(proposed):
    assert column(proposed("so good,pos\nawful,neg\nfine,pos\n"), "column_1") == ["awful", "fine", "so good"]


@pytest.mark.parametrize(
    "table", ["who,age\n\nAnn,NA\n\nBo,3\n\n", "who, age\nAnn,NA\nBo,3\n", "who,age\n\nAnn,NA\nBo,3\n"]
)
def test_a_header_is_not_taken_for_a_title(proposed, table):
    assert column(proposed(table), "who", "age") == [("Ann", None), ("Bo", 3)]


def test_headers_with_numbers_that_are_headers(run):
    assert run("land,2020,2021\nx,1,2\n", schema_of(n="int64"), fields={"n": "2021"}).rows == [(2,)]
    assert run("0,1\n5,6\n", schema_of(n="int64"), fields={"n": "0"}).rows == [(5,)]
    assert run("7,9\n5,6\n", schema_of(n="int64"), fields={"n": "9"}, header_line=1).rows == [(6,)]


def test_a_title_with_a_comma_above_words_alone(run):
    assert run("Towns, 2024\nwho,town\nAnn,Oslo\n", schema_of(who="str", town="str")).rows == [("Ann", "Oslo")]
    assert run("who, town\nAnn,Oslo\nBo,Rome\n", schema_of(who="str")).rows == [("Ann",), ("Bo",)]


@pytest.mark.parametrize("text", ["1701011200123", "1701011200", "2024-01-31 12.30", "2024-01-31 12-10", "31.01.2024"])
def test_a_time_that_isnt_iso_is_a_reject_that_names_format(cell, text):
    assert "`format`" in cell(text, "timestamp")


@pytest.mark.parametrize(
    ("text", "format", "meant"),
    [
        ("1701011200123", "epoch_ms", "2023-11-26T15:06:40.123"),
        ("1701011200.5", "epoch_s", "2023-11-26T15:06:40.500"),
        ("-1", "epoch_us", "1969-12-31T23:59:59.999999"),
        ("2024-01-31 12.30", "%Y-%m-%d %H.%M", "2024-01-31T12:30"),
        ("31.01.2024", "%d.%m.%Y", "2024-01-31"),
        ("31.01.2024 12:00 +0100", "%d.%m.%Y %H:%M %z", "2024-01-31T11:00"),
    ],
)
def test_a_format_reads_the_time_meant(cell, text, format, meant):
    assert cell(text, "timestamp", rule={"format": format}) == datetime.datetime.fromisoformat(meant)


def test_a_format_is_checked(cell):
    assert "in the format 'epoch_s'" in cell("1701011200123", "timestamp", rule={"format": "epoch_s"})
    with pytest.raises(UsageError, match="epoch_ms"):
        cell("1", "timestamp", rule={"format": "dd.MM.yyyy"})
    with pytest.raises(UsageError, match="only to the dtypes date and timestamp"):
        cell("1", "int64", rule={"format": "%Y"})


def test_decimal_commas(cell):
    assert 'decimal: ","' in cell("1,5", "float64", delimiter=";")
    assert "one number or two" in cell("1,5", "float64", [None], ";")
    assert cell("1,5", "float64", delimiter=";", decimal=",") == cell("1,5", "float64", rule={"decimal": ","}) == 1.5
    assert cell("1,5 -2,25", "float64", [None], ";", decimal=",") == [1.5, -2.25]
    assert cell("1,5", "float64", [None], ";", decimal=".") == cell("1,5", "float64", [None], ",") == [1, 5]
    assert cell("1,5", "int64", [None], ";") == [1, 5]
    assert "'1.234' isn't a number" in cell("1.234", "float64", decimal=",")


def test_init_reads_decimal_commas_and_lists(proposed):
    rows = proposed("name;price;ids;tags\na, b;1,5;[3 0 7];['x', 'y']\nc;2;[];[]\n")
    assert column(rows, "name", "price", "ids", "tags") == [("a, b", 1.5, [3, 0, 7], ["x", "y"]), ("c", 2, [], [])]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.array([3, 0, -7]), "int64"),
        (np.arange(60) / 4, "float64"),
        (np.array([[1e-9, 2], [3, 4]]), "float64"),
        (np.array([True, False]), "bool"),
        (np.array(["a b", "c,d"]), "str"),
        (["a", "b\\n"], "str"),
        ([np.float32(0.5)], "float32"),
        ((1, 2), "int64"),
    ],
)
def test_lists_as_numpy_and_pandas_write_them(cell, value, dtype):
    assert cell(str(value), dtype, [None] * np.ndim(value)) == np.asarray(value).tolist()


def test_lists_that_have_lost_values_or_have_two_readings(cell):
    assert "left values out" in cell(str(np.arange(2000)), "int64", [None])
    assert "not valid JSON" in cell("[1,5 2,5]", "float64", [None])


def test_rows_of_any_table_file(tmp_path):
    rows = [{"key": "a", "n": 1}, {"key": "b", "n": 2}]
    write_files(tmp_path, {"t.csv": "Fixes, v2\nKEY;n\na;1\nb;2\n", "t.jsonl": "\n".join(map(json.dumps, rows))})
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet")
    assert [row for _, row in read_rows(str(tmp_path / "t.jsonl"), Storage())] == rows
    assert read_parquet(str(tmp_path / "t.parquet"), Storage()).to_pylist() == rows
    assert list(read_rows(str(tmp_path / "t.csv"), Storage(), ["key"]))[1] == ("line 4", {"key": "b", "n": "2"})
