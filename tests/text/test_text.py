import codecs
import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unischema.errors import DataError, UsageError
from unischema.text import decode, parse_json, parse_yaml, read_json_lines, read_lines, read_table

CLEAN = "file,label,note\na.png,007,café\nb.png,NA,\n"
ROWS = [["a.png", "007", "café"], ["b.png", "NA", ""]]


class Dribble(io.BytesIO):
    """Three bytes a read, so that every character and line end is split somewhere."""

    def read(self, size=-1):
        return super().read(3)


def table(data, **options):
    return read_table(io.BytesIO(data.encode() if isinstance(data, str) else data), "t.csv", **options)


def cells(data, **options):
    return [row.cells for row in table(data, **options)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@given(st.lists(st.sampled_from(["a", "é", "😀", "\n", "\r\n", "\r", "\u2028", "\x0c"])))
def test_lines_are_those_of_a_text_file(encoding, pieces):
    text = "head" + "".join(pieces)
    data = text.encode(encoding)
    assert decode(data) == text
    assert list(read_lines(Dribble(data))) == io.StringIO(text, newline="").readlines()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_the_undocumented_json_detect_encoding_names_encodings_as_we_expect(encoding):
    assert json.detect_encoding(CLEAN.encode(encoding)) == encoding


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_mark_decides_and_a_bad_byte_is_placed(encoding):
    text = "é,x\r\n" * 5000
    data = ("\ufeff" + text).encode(encoding)
    stream = io.BytesIO(data)
    assert "".join(read_lines(stream, encoding="cp1252")) == decode(data, encoding="cp1252") == text
    assert not stream.closed
    for read in (decode, lambda damaged: list(read_lines(io.BytesIO(damaged)))):
        with pytest.raises(DataError, match=r"line 5001 is not UTF-\d+ text"):
            read(data + b"\xdc" * 4 + data)


@pytest.mark.parametrize("text", ["1\0", "a\0bc", "\0abc,def\n", "a\0b\0cdefgh"])
def test_utf8_with_a_nul_is_not_taken_for_utf16(text):
    assert decode(text.encode()) == "".join(read_lines(io.BytesIO(text.encode()))) == text


def test_a_legacy_encoding_is_named_not_guessed():
    data = CLEAN.encode("cp1252")
    for read in (lambda: decode(data, "t.csv"), lambda: cells(data)):
        with pytest.raises(DataError, match=r"t.csv: line 2 is not UTF-8 text \(byte 0xe9\).*cp1252"):
            read()
    assert cells(data, encoding="cp1252") == ROWS
    assert cells(codecs.BOM_UTF8 + CLEAN.encode(), encoding="cp1252") == ROWS
    with pytest.raises(UsageError, match="no text encoding 'zip'"):
        decode(data, encoding="zip")


def test_an_endless_line_is_refused():
    with pytest.raises(DataError, match="line 2 is longer than 10"):
        list(read_lines(Dribble(b"a\n" + b"b" * 50), max_line_chars=10))


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-16"),
        *(CLEAN.replace(",", delimiter) for delimiter in (";", "\t", "|", ", ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",\n", "\n,,\n", "\n  \n")),
        "sep=;\r\n" + CLEAN.replace(",", ";"),
        "My labels\n\n" + CLEAN,
        "My labels,,\nsecond line,,\n,,\n" + CLEAN,
        "Labels, second try\n" + CLEAN.replace(",", ";"),
        "# made by a, b\n" + CLEAN,
        CLEAN.replace("file,label", " FILE , Label"),
        CLEAN.replace("b.png", "\ufefffile,label,note\nb.png"),
        CLEAN.rstrip("\n"),
    ],
)
def test_a_table_as_saved_reads_like_the_clean_one(saved):
    found = table(saved)
    assert [found.index(name) for name in ("file", "label", "note")] == [0, 1, 2]
    assert [row.cells for row in found] == ROWS


@given(
    st.sampled_from(",;\t"),
    st.lists(st.tuples(st.text("ab", min_size=1), *[st.text('a1,;\t"\n ', max_size=4)] * 2), max_size=6),
)
def test_whatever_the_csv_module_writes_comes_back(delimiter, rows):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("x", "y", "z"), *rows])
    assert cells(text.getvalue()) == [list(row) for row in rows]


def test_rows_know_their_lines():
    assert [row.line for row in table('sep=,\nTitle\n\na,b\n1,"x\ny"\n\n2,z\n')] == [5, 8]


def test_one_column():
    assert cells('name\nx\n""\n"a, b"\n') == [["x"], [""], ["a, b"]]
    with pytest.raises(DataError, match="line 2 has 2 cells"):
        cells("price\n1,5\n2,5\n3,5\n")


def test_the_header_can_be_named_or_placed():
    text = "Exported,today,by me\n" + CLEAN
    assert cells(text, expect=["File"]) == cells(text, header_line=2) == ROWS
    assert table(",a\n0,x\n").header == ["column_1", "a"]
    assert cells("a;b,c\n1;2,3\n", delimiter=",") == [["1;2", "3"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "c.png,1\n", "line 4 has 2 cells, but the header on line 1 names 3"),
        (CLEAN + "c.png,1,a,b\n", "line 4 has 4 cells"),
        (CLEAN + 'c.png,1,"open\nd.png,2,x\n', "line 4 has a stray or unclosed quote"),
        ("a,b\nrow,x,y\nnext,x,z\n", "line 2 has 3 cells"),
        ("a,b,a\n1,2,3\n", "names the column 'a' twice"),
        ("\n\n", "no header"),
        ("<!DOCTYPE html>\n<p>404</p>", "HTML"),
        (b"PK\x03\x04\x14\x00\xff\xfe", "Excel"),
    ],
)
def test_a_bad_table_says_why(text, message):
    with pytest.raises(DataError, match=f"t.csv: .*{message}"):
        cells(text)


def test_a_missing_column_suggests_one():
    with pytest.raises(DataError, match="Did you mean 'label'"):
        table(CLEAN).index("lable")


@given(
    st.recursive(
        st.none() | st.integers() | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=5,
    )
)
def test_json_comes_back(value):
    assert parse_json(json.dumps(value, indent=1).replace("\n", "\r\n").encode("utf-8-sig")) == value


def test_json_lines_have_line_numbers():
    assert list(read_json_lines(io.BytesIO(b'\xef\xbb\xbf{"a": 1}\r\n\r\n[2]'))) == [(1, {"a": 1}), (3, [2])]
    with pytest.raises(DataError, match="x.jsonl: line 3, column 7"):
        list(read_json_lines(io.BytesIO(b'1\n\n{"a": }\n'), "x.jsonl"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1,]", "no comma before"),
        ("{'a': 1}", "double quotes"),
        ('{"a": 1, "a": 2}', "'a' twice"),
        (" ", "empty"),
        ("[1", "too soon"),
    ],
)
def test_bad_json_says_why(text, message):
    with pytest.raises(DataError, match=message):
        parse_json(text)


@pytest.mark.parametrize("parse", [parse_json, parse_yaml])
def test_depth_is_limited_by_an_argument(parse):
    text = "[" * 101 + "]" * 101
    with pytest.raises(DataError, match="raise max_depth"):
        parse(text)
    assert parse(text, max_depth=101) == json.loads(text)
    assert parse(json.dumps(["[" * 500])) == ["[" * 500]


def test_yaml_keeps_what_was_typed():
    text = "a: &x {k: [007, no, 16:9, 2024-01-02, 1e3, 1_000, true, ~]}\nb: {<<: *x, j: -0.5}"
    values = ["007", "no", "16:9", "2024-01-02", 1000.0, 1000, True, None]
    assert parse_yaml(text.encode("utf-16")) == {"a": {"k": values}, "b": {"k": values, "j": -0.5}}
    assert parse_yaml("# nothing") is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:\n  b: 1\n  b: 2", "line 3 repeats the key 'b' of line 2"),
        ("a:\n\tb: 1", "not tabs"),
        ("a: !!python/name:os.getcwd ''", "line 1.*constructor"),
        ("a:\n  b:\u00a01\n  c: 2", "no-break spaces"),
        ("a: &a [*a]", "contains itself"),
        ("a: !!int x", "not valid YAML"),
        (
            "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "aliases expand",
        ),
    ],
)
def test_bad_yaml_says_why(text, message):
    with pytest.raises(DataError, match=f"job.yaml: .*{message}"):
        parse_yaml(text, "job.yaml")


@pytest.mark.parametrize(
    "start", [b"fLaC\x00\x00\x00\x22", b"OggS\x00\x02", b"ID3\x04\x00", b"RIFF\x24\x80\x00\x00WAVE"]
)
def test_a_sound_file_is_not_called_text_in_another_encoding(start):
    with pytest.raises(DataError, match="file, not text") as caught:
        decode(start + b"\x10\xff\xfe\x80" * 10)
    assert "UTF-8" not in str(caught.value)
