"""cat, pcat, split, sort and shuffle."""

import contextlib
import hashlib
import os
import random
import sqlite3
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.tars import numbered, read_by_others, read_by_webdataset, unpacked_by_gnu_tar, write_tar
from unischema.tar import TarIterator
from unischema.tar.samples import TarSample
from unischema.tartools.shuffling import buffered_shuffle
from unischema.tartools.sort import SpillSpace, shuffled_samples


def test_cat_counts_skipped_samples_and_records_the_first_source(run):
    write_tar("more.tar", numbered(5, start=10))
    run("cat in.tar more.tar -s 8 -c 12 -o once.tar")
    run("cat once.tar -o twice.tar")
    assert read_by_others("twice.tar") == numbered(4, start=8)
    assert [sample["__source__"] for sample in TarIterator("twice.tar")] == ["in.tar"] * 2 + ["more.tar"] * 2
    run("cat in.tar#3,3 --nosource -o bare.tar")
    assert unpacked_by_gnu_tar("bare.tar") == {"0003.cls": b"0", "0003.txt": b"text 3"}
    run("cat --nodata -o empty.tar")
    assert read_by_others("empty.tar") == []


def test_a_file_list_as_windows_saves_it(run):
    for number in (0, 1):
        write_tar(f"s {number}.tar", numbered(2, start=10 + 2 * number))
    Path("list").write_bytes(b"\xef\xbb\xbfin.tar\r\n\r\n# more\r\ns {0..1}.tar \r\n")
    run("cat -T list -b -o out.tar")
    assert read_by_others("out.tar") == numbered(14)
    assert "s {0..1}.tar" in run("cat -T list -o out.tar", code=2).stderr


def test_one_key_in_two_shards_stays_two_samples(run):
    write_tar("a.tar", [("k", {"txt": b"1"}), ("z", {"txt": b"2"})])
    run("cat a.tar a.tar a.tar -o all.tar")
    assert [key for key, _ in read_by_webdataset("all.tar")] == ["k", "z"] * 3
    assert "renamed" in run("sort all.tar -o sorted.tar").stderr
    assert [key for key, _ in read_by_others("sorted.tar")] == ["k", "k_2", "k_3", "z", "z_2", "z_3"]


def test_pcat_reads_more_shards_than_workers_to_their_ends(run):
    shards = [numbered(size, prefix=f"s{number}-") for number, size in enumerate([600, 0, 3, 1, 300])]
    for number, samples in enumerate(shards):
        write_tar(f"s{number}.tar", samples)
    run("pcat -b s{0..4}.tar -p 2 -o out.tar")
    written = read_by_webdataset("out.tar")
    assert sorted(written) == [sample for samples in shards for sample in samples]
    assert [key for key, _ in written[:4]] == ["s0-0000", "s0-0001", "s2-0000", "s0-0002"]
    run("pcat s{0..4}.tar -p 2 -c 7 -o few.tar")
    assert read_by_others("few.tar") == written[:7]
    assert run("pcat s{2,3}.tar --dummy").stdout.split() == [b"s2-0000", b"s3-0000", b"s2-0001", b"s2-0002"]


@given(st.integers(0, 50), st.integers(0, 60), st.integers())
def test_the_shuffle_buffer_gives_each_item_once_wherever_the_input_ends(length, size, seed):
    assert sorted(buffered_shuffle(range(length), size, random.Random(seed))) == list(range(length))


@pytest.mark.parametrize("buffer", [None, 3])
def test_shuffle_favours_no_order(buffer):
    samples = [TarSample(key, {}) for key in "abc"]
    orders = Counter(
        "".join(s.key for s in shuffled_samples(samples, seed, buffer, SpillSpace())) for seed in range(180)
    )
    assert len(orders) == 6 and min(orders.values()) > 15


def test_shuffle_with_a_buffer_streams():
    endless = (TarSample(str(n), {}) for n in range(10**9))
    with contextlib.closing(shuffled_samples(endless, 0, 5, SpillSpace())) as samples:
        assert int(next(samples).key) < 5


def test_split_by_count_from_a_start(run):
    run("split in.tar -n 4 --start 7 -z -o shards/a")
    names = sorted(os.listdir("shards"))
    assert names == ["a-000007.tgz", "a-000008.tgz", "a-000009.tgz"]
    assert Path("shards", names[0]).read_bytes()[:2] == b"\x1f\x8b"
    assert [read_by_others(f"shards/{name}") for name in names] == [numbered(10)[n : n + 4] for n in (0, 4, 8)]


def test_split_stops_at_shards_that_a_longer_run_left(run):
    run("split in.tar -n 3 -o a")
    run("split in.tar -n 3 -o a")
    assert "a-000002.tar is not from this run" in run("split in.tar -n 5 -o a", code=5).stderr
    run("split in.tar -n 5 -o a --older-shards keep")
    run("split in.tar -n 5 -o a --older-shards delete --maxshards 2")
    assert read_by_others("a-000002.tar") == numbered(3, start=6)
    run("split in.tar -n 5 -o a --older-shards delete")
    assert [sample for name in sorted(Path().glob("a-*")) for sample in read_by_others(name)] == numbered(10)


def test_split_by_size_up_to_maxshards(run):
    # A sample counts 4 bytes of key, 6 of field names and 7 of values.
    assert "before sample '0006'" in run("split in.tar -s 35 --maxshards 2 -o {shard}.tar").stderr
    assert [read_by_others(name) for name in ("0.tar", "1.tar")] == [numbered(3), numbered(3, start=3)]
    assert not os.path.exists("2.tar")


def test_split_hands_each_shard_to_a_command_then_deletes_it(run):
    prefix = "my dir/it's $(touch pwned)"
    command = "cp {abspath} copy{ext} && printf '%s\\n' {shard} '{dirname}' \"{basename}\" {base} > said"
    run("split in.tar -C", command, "-o", prefix)
    base = "it's $(touch pwned)-000000"
    assert Path("said").read_text().splitlines() == [f"my dir/{base}.tar", "my dir", f"{base}.tar", base]
    assert read_by_others("copy.tar") == numbered(10)
    assert os.listdir("my dir") == [] and not os.path.exists("pwned")
    run("split in.tar -C true --nodelete -o kept")
    assert "failed-000000.tar failed with exit status 1" in run("split in.tar -C false -o failed", code=4).stderr
    assert read_by_others("kept-000000.tar") == read_by_others("failed-000000.tar") == numbered(10)


def test_split_waits_for_piped_writers_and_heeds_their_status(run):
    run("split in.tar -n 5 -o '|cat > part; sleep 0.1; mv part {shard}.tar'")
    run("split in.tar -n 5 -o 'a b' -O 'cat >'")
    assert read_by_others("1.tar") == read_by_others("a b-000001.tar") == numbered(5, start=5)
    assert "exit status 7" in run("split in.tar -o '|cat > {shard}; exit 7'", code=4).stderr


@pytest.mark.parametrize("reverse", [False, True])
def test_sort_by_label_keeps_equal_values_in_order(run, reverse):
    run("sort in.tar -s cls -S int -o out.tar" + " --reverse" * reverse)
    assert read_by_others("out.tar") == sorted(numbered(10), key=lambda s: s[1]["cls"], reverse=reverse)


@pytest.mark.parametrize(
    ("kind", "order"),
    [
        ("text", bytes),
        ("int", int),
        ("float", float),
        ("shuffle", lambda value: hashlib.md5(value).hexdigest()),
    ],
)
def test_sort_types(run, kind, order):
    samples = [(f"k{n}", {"n": value}) for n, value in enumerate([b"10\r\n", b"9", b"-3\n", b" 100", b"007"])]
    write_tar("x.tar", samples)
    run(f"sort x.tar -s N -S {kind} -o out.tar")
    assert read_by_others("out.tar") == sorted(samples, key=lambda sample: order(sample[1]["n"]))


@pytest.mark.parametrize("fields", [{"other": b"1"}, {"n": b"nan"}, {"n": b"one"}])
def test_sort_names_a_sample_without_a_value(run, fields):
    write_tar("x.tar", [("good", {"n": b"1"}), ("bad", fields)])
    assert "x.tar: sample 'bad'" in run("sort x.tar -s n -S float -o out.tar", code=3).stderr
    run("sort x.tar -s n -S float --skip-errors -o out.tar")
    assert read_by_others("out.tar") == [("good", {"n": b"1"})]


def test_sort_update_keep_and_report(run):
    said = run("sort in.tar -s cls --update --keep -t kept.db -k txt --commit 2 -r 5 -o out.tar").stderr
    assert [key for key, _ in read_by_others("out.tar")] == ["0009", "0007", "0008"]
    assert "same value: 7" in said and "read 5 samples, up to 0004" in said
    with contextlib.closing(sqlite3.connect("kept.db")) as database:
        assert database.execute("SELECT sortkey, key FROM tarsort WHERE rowid = 5").fetchall() == [(b"1", "text 4")]


def test_key_split_last(run):
    write_tar("x.tar", [("2.5", {"png": b"b", "cls": b"1"}), ("2.1", {"png": b"a", "cls": b"0"})])
    assert run("to-tsv x.tar --key-split last -f cls --noheader").stdout == b"2.5\t1\n2.1\t0\n"
    run("grep 2.1 x.tar --key-split last -o out.tar")
    assert unpacked_by_gnu_tar("out.tar") == {"2.1.png": b"a", "2.1.cls": b"0"}
