import os
from pathlib import Path

import pytest

from tests.support.tars import numbered, read_by_others, read_by_webdataset, write_tar

FAIL_ON_4 = "'echo > sample.seen; test $(cat __key__) != 0004'"


def test_the_command_edits_adds_and_removes_files(run):
    run("proc in.tar --count 2 -o out.tar -c 'cat *.txt|tr a-z A-Z >sample.up; rm *.txt; :>.y.z'")
    assert read_by_others("out.tar") == [(f"000{n}", {"cls": b"%d" % n, "up": b"TEXT %d" % n}) for n in (0, 1)]
    assert sorted(os.listdir()) == ["in.tar", "out.tar"]


def test_parallel_commands_overlap_and_keep_the_order(run):
    # The first sample can't finish until the third has.
    command = "touch ../$(cat __key__); while [ $(cat __key__) = 0000 -a ! -e ../0002 ]; do sleep 0.02; done"
    run("proc in.tar -p 3 -o out.tar -c", command)
    assert read_by_others("out.tar") == numbered(10)


@pytest.mark.parametrize("parallel", [0, 3])
def test_a_failed_command_aborts_with_the_key(run, parallel):
    said = run(f"proc in.tar -p {parallel} -o out.tar -c {FAIL_ON_4}", code=3).stderr
    assert "in.tar: sample '0004': the command failed with exit status 1" in said
    assert os.listdir() == ["in.tar"]


@pytest.mark.parametrize(("flag", "dropped"), [("-e skip", "0004"), ("--skip-errors", "0004"), ("-e ignore", None)])
def test_skipping_and_ignoring_failures(run, flag, dropped):
    assert "'0004'" in run(f"proc in.tar {flag} -o out.tar -c {FAIL_ON_4}").stderr
    expected = [(key, {**fields, "seen": b"\n"}) for key, fields in numbered(10) if key != dropped]
    assert read_by_others("out.tar") == expected
    assert "'0004'" not in run(f"proc in.tar {flag} -q -c {FAIL_ON_4}").stderr


def test_a_commands_stdout_stays_out_of_the_archive(run):
    done = run("proc in.tar -o - -c 'echo chatter'")
    Path("out.tar").write_bytes(done.stdout)
    assert read_by_others("out.tar") == numbered(10)
    assert done.stderr.count("chatter") == 10
    assert run("proc in.tar --count 1 -c 'cat __source__'").stdout == b"in.tar"


def test_new_base_names_make_samples(run):
    Path("my script").write_text(
        "[[ -f page.txt ]] && cp page.txt page-1.txt && mv page.cls page-2.cls; touch page.log"
    )
    run(r"proc in.tar --count 1 -S 'my script' -b page -s _ -I '^page' -E '\.log$' -w scratch -o out.tar")
    expected = [("0000", {"txt": b"text 0"}), ("0000_-1", {"txt": b"text 0"}), ("0000_-2", {"cls": b"0"})]
    assert read_by_others("out.tar") == expected
    assert not os.path.exists("scratch")


def test_fields_and_fieldmode_keep_the_key(run):
    run("proc in.tar --count 1 -f cls -F error -c 'cp __key__ sample.key' -o out.tar")
    assert read_by_others("out.tar") == [("0000", {"cls": b"0", "key": b"0000"})]
    assert "sample '0000': it has no field 'jpg'" in run("proc in.tar -f cls,jpg -F error -c true", code=3).stderr
    assert "left no files: 10" in run("proc in.tar -f jpg -c true -o out.tar").stderr


def test_an_existing_work_folder_keeps_its_files(run):
    run("proc in.tar --count 1 -w . -c true")
    assert os.listdir() == ["in.tar"]


def test_names_stay_text_and_inside_the_work_folder(run, tmp_path):
    keys = [
        "a b",
        'it\'s "q"',
        "$(touch pwned)",
        "`touch pwned`;",
        "../../escaped",
        "d/../../../escaped",
        "-rf",
        "a\nb",
    ]
    samples = [(key, {"$(touch pwned) '": b"1", "txt": b"2"}) for key in keys]
    write_tar("x.tar", samples)
    listing = f"find {tmp_path} -name '*pwned' -o -name 'escaped*' > sample.found; cp __key__ sample.key"
    run("proc x.tar -o out.tar -c", listing)
    assert read_by_webdataset("out.tar") == [(k, {**fields, "found": b"", "key": k.encode()}) for k, fields in samples]
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["in.tar", "out.tar", "tmp", "work", "x.tar"]
