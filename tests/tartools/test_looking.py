"""grep, first and show."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.tars import numbered, read_by_others, write_tar


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("'[27]$'", [2, 7]),
        ("-f cls ^1$", [1, 4, 7]),
        ("-f cls -v -e 1 -e 2", [0, 3, 6, 9]),
        ("-f 'jpg;txt' -i 'TEXT [1-5]' -c 2", [1, 2]),
        ("-F .", []),
        ("-S '_.cls == 0' -e [1-6]", [3, 6]),
    ],
)
def test_grep(run, flags, expected):
    run(f"grep {flags} in.tar -o out.tar")
    assert read_by_others("out.tar") == [numbered(10)[n] for n in expected]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("True", "abc"),
        ("_.cls == 3", "a"),
        ("_.cls == '3'", "a"),
        ("_['cls'] == b'10'", "b"),
        ("2 < int(_.cls) <= 10 and not _.cls % 2", "b"),
        ("_.cls in (3, 4) or 'cls' not in _", "ac"),
        ("json(_.json)['tags'][0] == 'cat'", "c"),
        ("'dog' in _.txt.lower() and len(_.txt) > -1", "b"),
        ("_.__key__.startswith(('a', 'c')) and _.__source__[:1] == 'x'", "ac"),
        ("_.get('txt') is None", "ac"),
        ("_.txt.decode('utf-8').split()[1] == 'Dog'", "b"),
    ],
)
def test_select(run, expression, expected):
    fields = [{"cls": b"\xef\xbb\xbf3\r\n"}, {"cls": b"10", "txt": b"a Dog"}, {"json": b'{"tags": ["cat"]}'}]
    write_tar("x.tar", zip("abc", fields, strict=True))
    assert run("grep x.tar -l -S", expression).stdout.decode().split() == list(expected)


@pytest.mark.parametrize(
    "expression",
    [
        "__import__('os').system('touch pwned')",
        "open('pwned', 'w')",
        "_.txt.__class__",
        "[x for x in _]",
        "9**9**9",
        "(",
    ],
)
def test_select_runs_no_code(run, expression):
    assert "--select" in run("first in.tar -f txt -S", expression, code=2).stderr
    assert os.listdir() == ["in.tar"]


def test_select_names_the_sample_that_it_fails_on(run):
    assert "sample '0000': --select fails" in run("grep in.tar -l -S 'int(_.txt) > 1'", code=3).stderr


def test_first_passes_over_samples_without_the_field(run):
    write_tar("x.tar", [("a", {"txt": b"1"}), ("b", {"cls": b"1", "PNG": b"\x89\0"}), ("c", {"jpg": b"C"})])
    done = run("first x.tar")
    assert (done.stdout, done.stderr) == (b"\x89\0", "b.png\n")
    assert run("first x.tar -S '_.__key__ > \"b\"'").stdout == b"C"
    assert "No sample has a field wav" in run("first x.tar -f wav", code=1).stderr


def test_show_prints_a_line_a_field(run):
    write_tar("x.tar", [("a\x1b[2J", {"JPG": b"x" * 100, "cls": b"1\n"}), ("b", {"cls": b"2"})])
    rows = [line.split() for line in run("show x.tar -c 1").stdout.decode().split("\n")]
    shown = [
        ["__key__", r"a\x1b[2J"],
        ["__source__", "x.tar"],
        ["cls", r"b'1\n'"],
        ["jpg", "b'" + "x" * 58],
        [],
        [],
    ]
    assert rows == shown
    assert b"JPG " in run("show x.tar --verbatim-keys").stdout


@pytest.mark.slow
def test_show_draws_images(run, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MPLCONFIGDIR", str(tmp_path_factory.mktemp("matplotlib")))
    monkeypatch.setenv("MPLBACKEND", "agg")
    dim = io.BytesIO()
    Image.fromarray(np.array([[10, 20]], np.uint8)).save(dim, "png")
    write_tar("x.tar", [("a", {"png": dim.getvalue(), "txt": b"words"})])

    def halves(flags):
        assert run(f"show x.tar -f 'jpg;png' --silent --save shots {flags}").stdout == b""
        with Image.open("shots/000000.png") as drawn:
            return [drawn.getpixel((x, 240))[:3] for x in (200, 450)]

    assert halves("") == [(10, 10, 10), (20, 20, 20)]
    assert halves("-N -C autumn") == [(255, 0, 0), (255, 255, 0)]
    assert "no colour map" in run("show x.tar -f png -C", "gray;open('pwned','w')", code=2).stderr
    assert not Path("pwned").exists()
    assert "--save" in run("show x.tar -f png", code=2).stderr
    assert "sample 'a': its txt is no image" in run("show x.tar -f txt --save shots", code=3).stderr
