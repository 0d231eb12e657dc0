"""to-tsv, from-tsv, to-db and to-lmdb."""

import contextlib
import csv
import io
import os
import random
import sqlite3
from pathlib import Path

import lmdb
import pytest

from tests.support.tars import numbered, read_by_others, read_by_webdataset, write_tar

TEXTS = [
    "a\tb",
    "one\ntwo\r\nthree\r",
    '"quoted" \\t',
    "",
    " padded ",
    "None",
    "é;,|",
    "\n",
    "\ufeffmark",
    "#x",
    "txt",
]


def test_tabs_and_newlines_survive_a_round_trip(run):
    rng = random.Random(0)
    texts = TEXTS + ["".join(rng.choices("\t\n\r\"', ;a\\\x0c\u2028", k=rng.randrange(6))) for _ in range(300)]
    samples = [(f"k\t'{n}\n", {"cls": b"007", "txt": text.encode()}) for n, text in enumerate(texts)]
    write_tar("x.tar", samples)
    run("to-tsv x.tar -f 'cls txt' -o plan.tsv")
    rows = list(csv.reader(io.StringIO(Path("plan.tsv").read_bytes().decode(), newline=""), delimiter="\t"))
    assert rows == [["__key__", "cls", "txt"], *([key, "007", f["txt"].decode()] for key, f in samples)]
    run("from-tsv plan.tsv -o back.tar")
    assert read_by_webdataset("back.tar") == samples


def test_one_column_survives_too(run):
    texts = ["a, b", "c, d", "", "e; f", "x\ty"]
    write_tar("x.tar", [(f"{n:09d}", {"txt": text.encode()}) for n, text in enumerate(texts)])
    run("to-tsv x.tar --nokey -f txt -o plan.tsv")
    run("from-tsv plan.tsv -o back.tar")
    assert read_by_others("back.tar") == read_by_others("x.tar")


def test_to_tsv_alternatives_missing_and_binary_values(run):
    write_tar("x.tar", [("a", {"text": b"A", "png": b"\x89"}), ("b", {"cls": b"1"}), ("c", {"cls": b"2"})])
    assert run("to-tsv x.tar -f 'txt;text cls' -c 2").stdout == b"__key__\ttxt\tcls\na\tA\t\nb\t\t1\n"
    assert "sample 'a': its png is not UTF-8 text" in run("to-tsv x.tar -f png", code=3).stderr


@pytest.mark.parametrize(
    ("plan", "flags"),
    [
        (b"@jpg,cls\na b.jpg,007\nd/c.jpg,null\n", ""),
        (b"\xef\xbb\xbf@JPG;Cls\r\n\r\na b.jpg;007\r\nd\\c.jpg;null", ""),
        ("@jpg\tcls\na b.jpg\t007\nd/c.jpg\tnull\n".encode("utf-16"), ""),
        (b"@jpg:cls\na b.jpg:007\nd/c.jpg:null\n", "-f :"),
    ],
)
def test_from_tsv_reads_files_and_numbers_rows(run, plan, flags):
    Path("files/d").mkdir(parents=True)
    Path("files/a b.jpg").write_bytes(b"A")
    Path("files/d/c.jpg").write_bytes(b"C")
    Path("plan.csv").write_bytes(plan)
    run(f"from-tsv plan.csv -C files -k row{{record}} {flags} -o out.tar")
    assert read_by_others("out.tar") == [
        ("row0", {"jpg": b"A", "cls": b"007"}),
        ("row1", {"jpg": b"C", "cls": b"null"}),
    ]


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("b,gone.jpg", "no file"),
        ("a,in.tar", "an earlier row"),
        ("b.jpg,in.tar", "hold a dot"),
        ("b,", "no fields"),
    ],
)
def test_from_tsv_checks_every_row_before_it_writes(run, row, said):
    Path("big").write_bytes(bytes(1 << 20))
    Path("plan.csv").write_text(f"__key__,@bin\na,big\n{row}\n")
    done = run("from-tsv plan.csv", code=3)
    assert done.stdout == b"" and "plan.csv: line 3" in done.stderr and said in done.stderr
    run("from-tsv plan.csv --skip-errors -o out.tar")
    assert read_by_others("out.tar") == [("a", {"bin": bytes(1 << 20)})]


def test_to_db(run):
    odd = 'x"); drop table samples; --'
    write_tar("x.tar", [("a'); --", {"cls": b"3", "seg.png": b"\x89\0"}), ("b", {odd: b"1", "txt": b"\xff"})])
    run("to-db x.tar in.tar -c 3 -o out.db")
    with contextlib.closing(sqlite3.connect("out.db")) as database:
        rows = database.execute("SELECT * FROM samples")
        assert [column[0] for column in rows.description] == [
            "__key__",
            "__source__",
            "cls",
            "seg.png",
            "txt",
            odd,
        ]
        assert rows.fetchall() == [
            ("a'); --", "x.tar", "3", b"\x89\0", None, None),
            ("b", "x.tar", None, None, b"\xff", b"1"),
            ("0000", "in.tar", "0", None, "text 0", None),
        ]
        assert database.execute("SELECT __key__ FROM samples WHERE cls = 3").fetchall() == [("a'); --",)]


def test_to_lmdb_grows_as_needed(run):
    big = random.Random(0).randbytes(3 << 20)
    write_tar("x.tar", [("../a", {"bin": big, "txt": b""})])
    run("to-lmdb x.tar in.tar -o out.lmdb")
    with lmdb.open("out.lmdb", readonly=True) as environment, environment.begin() as transaction:
        expected = {f"{key}.{name}".encode(): data for key, fields in numbered(10) for name, data in fields.items()}
        assert dict(transaction.cursor()) == {b"../a.bin": big, b"../a.txt": b"", **expected}


def test_to_lmdb_never_overwrites_a_key(run):
    assert "sample '0000': an earlier sample has its key" in run("to-lmdb in.tar in.tar -o out.mdb", code=3).stderr
    assert os.listdir() == ["in.tar"]


@pytest.mark.parametrize("command", ["to-db", "to-lmdb"])
def test_the_same_input_gives_the_same_database(shell, command):
    program = command.replace("to-", "tar2")
    assert shell(f"{program} in.tar").stdout == shell(f"{program} in.tar").stdout
