import bz2
import gzip
import io
import lzma
import os
import pickle
import random
import subprocess
import tarfile
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.tars import OneShot, link, members_of, numbered, read_by_webdataset, tar_bytes
from unischema.errors import DataError, UsageError
from unischema.storage import Storage
from unischema.tar import reader
from unischema.tar.headers import Scanner
from unischema.tar.indexing import build_index
from unischema.tar.reader import index_file, read_file, regrouped_samples, streamed_samples
from unischema.tar.samples import StrayMembers, TarOptions

DEFAULTS = TarOptions()
LONG = "folder-" * 12 + "/" + "name-" * 12
AWKWARD = [
    ("v1.2/a", {"jpg": b"A", "seg.png": b""}),
    (LONG, {"jpg": b"B" * 513}),
    ("é/日本 語", {"txt": b"C"}),
]


def pairs(samples):
    return [(sample.key, sample.fault or sample.entries) for sample in samples]


def regrouped(data, options=DEFAULTS, ignored=None):
    return pairs(regrouped_samples(io.BytesIO(data), "x.tar", options, ignored))


def spooled(data, options=DEFAULTS, ignored=None):
    return pairs(regrouped_samples(OneShot(data), "x.tar", options, ignored))


def streamed(data, options=DEFAULTS, ignored=None):
    return pairs(streamed_samples(OneShot(data), "x.tar", options, ignored))


every_way = pytest.mark.parametrize("read", [regrouped, spooled, streamed])


def gnu_tar(folder, members, *flags, names=(".",)):
    for name, data in members:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return subprocess.run(["tar", "cf", "-", *flags, "-C", folder, *names], capture_output=True, check=True).stdout


@every_way
@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_each_format_of_tarfile(read, format):
    assert read(tar_bytes([("./" + name, data) for name, data in members_of(AWKWARD)], format)) == AWKWARD


@pytest.mark.parametrize(
    "flags",
    [
        "--format=ustar",
        "--format=gnu",
        "--format=oldgnu",
        "--format=pax",
        "--label=volume",
        "-b1",
        "-b128",
        "-G",
    ],
)
def test_each_format_of_gnu_tar(tmp_path, flags):
    assert dict(regrouped(gnu_tar(tmp_path, members_of(AWKWARD), flags))) == dict(AWKWARD)


def test_v7(tmp_path):
    assert dict(regrouped(gnu_tar(tmp_path, members_of(numbered(2)), "--format=v7"))) == dict(numbered(2))


def zstd(data):
    return subprocess.run(["zstd"], input=data, capture_output=True, check=True).stdout


@every_way
@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd])
def test_compression_is_known_by_content(read, compress):
    assert read(compress(tar_bytes(members_of(AWKWARD)))) == AWKWARD


@every_way
def test_key_split(read):
    data = tar_bytes([("d.1/22.05.png", b"a"), ("d.1/22.05.cls", b"b"), ("d.1/22.06.png", b"c")])
    assert read(data) == [("d.1/22", {"05.png": b"a", "05.cls": b"b", "06.png": b"c"})]
    assert read(data, TarOptions("last")) == [
        ("d.1/22.05", {"png": b"a", "cls": b"b"}),
        ("d.1/22.06", {"png": b"c"}),
    ]
    with pytest.raises(UsageError, match="key_split"):
        TarOptions("middle")


@every_way
def test_junk_is_counted_and_splits_no_sample(read):
    junk = [
        "d/._a.jpg",
        ".DS_Store",
        "__MACOSX/d/a.jpg",
        "d/Thumbs.db",
        "README",
        "README.md",
        "__meta__/x.json",
    ]
    folder, fifo = link("d.x", "", tarfile.DIRTYPE), link("d/a.pipe", "", tarfile.FIFOTYPE)
    data = tar_bytes([folder, ("d/a.jpg", b"A"), *((name, b"junk") for name in junk), fifo, ("d/a.cls", b"1")])
    ignored = StrayMembers()
    assert read(data, DEFAULTS, ignored) == [("d/a", {"jpg": b"A", "cls": b"1"})]
    assert ignored == StrayMembers(8, [*junk, "d/a.pipe"])


@every_way
def test_extensions_lose_their_case_and_keys_keep_it(read):
    data = tar_bytes([("A.cls", b"1"), ("A.JPEG", b"a"), ("a.Jpg", b"b")])
    assert read(data) == [("A", {"cls": b"1", "jpeg": b"a"}), ("a", {"jpg": b"b"})]


SCATTERED = [("a.jpg", b"A"), ("b.jpg", b"B"), ("a.cls", b"0"), ("b.cls", b"1")]
WHOLE = [("a", {"jpg": b"A", "cls": b"0"}), ("b", {"jpg": b"B", "cls": b"1"})]


@pytest.mark.parametrize("spool_bytes", [100, 1 << 20])
@pytest.mark.parametrize("members", [SCATTERED, members_of(WHOLE)])
def test_a_compressed_file_is_regrouped_however_large(tmp_path, monkeypatch, spool_bytes, members):
    monkeypatch.setattr(reader, "SPOOL_BYTES", spool_bytes)
    (tmp_path / "x").write_bytes(gzip.compress(tar_bytes([*members, ("README", b"")])))
    ignored = StrayMembers()
    assert index_file(Storage(), str(tmp_path / "x"), DEFAULTS) is None
    assert pairs(read_file(Storage(), str(tmp_path / "x"), DEFAULTS, ignored)) == WHOLE
    assert ignored.count == 1


def test_plain_tar_czf_of_a_folder(tmp_path):
    assert dict(spooled(gnu_tar(tmp_path, members_of(numbered(40)), "-z"))) == dict(numbered(40))


def test_a_stream_names_a_scattered_key_and_the_remedy():
    with pytest.raises(DataError, match=r"key 'a' are not adjacent.*--regroup.*--sort=name"):
        streamed(tar_bytes(SCATTERED))


@every_way
@pytest.mark.parametrize("again", ["a.jpg", "a.JPG", "./a.jpg"])
def test_a_member_twice_is_one_samples_fault(read, again):
    (key, fault), rest = read(tar_bytes([("a.jpg", b"1"), (again, b"2"), ("a.cls", b"3"), ("b.jpg", b"4")]))
    assert (key, fault.member, fault.source) == ("a", again.removeprefix("./"), "x.tar")
    assert "twice" in fault.reason
    assert rest == ("b", {"jpg": b"4"})


def test_a_member_appended_again_is_a_fault_too():
    (_, fault), rest = regrouped(tar_bytes([*members_of(WHOLE), ("a.cls", b"9")]))
    assert (fault.member, rest) == ("a.cls", WHOLE[1])


def test_links_are_resolved_inside_the_archive():
    data = tar_bytes(
        [
            link("early.jpg", "d/a.JPG"),
            ("./d/a.JPG", b"A"),
            ("blobs/1f", b"B"),
            link("hard.jpg", "./d/a.JPG", tarfile.LNKTYPE),
            link("d/up.jpg", "../blobs/1f"),
            link("chain.jpg", "d/up.jpg"),
            link("alias", "d"),
            link("through.jpg", "alias/a.JPG"),
        ]
    )
    contents = {"early": b"A", "d/a": b"A", "hard": b"A", "d/up": b"B", "chain": b"B", "through": b"A"}
    assert regrouped(data) == spooled(gzip.compress(data)) == [(key, {"jpg": v}) for key, v in contents.items()]
    assert "--regroup" in streamed(data)[0][1].reason


def test_hard_links_made_by_gnu_tar(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"A")
    os.link(tmp_path / "a.jpg", tmp_path / "b.jpg")
    assert dict(regrouped(gnu_tar(tmp_path, []))) == {"a": {"jpg": b"A"}, "b": {"jpg": b"A"}}


@pytest.mark.parametrize("target", ["{host}", "../host.jpg", "host.jpg", "a.jpg", "/b.jpg", "b.jpg/x", "", "."])
def test_a_link_to_nothing_in_the_archive_is_a_fault(tmp_path, monkeypatch, target):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "host.jpg").write_bytes(b"private")
    data = tar_bytes([link("a.jpg", target.format(host=tmp_path / "host.jpg")), ("b.jpg", b"B")])
    (_, fault), rest = regrouped(data)
    assert "not a file in this archive" in fault.reason
    assert rest == ("b", {"jpg": b"B"})


@every_way
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_concatenated_archives_give_every_sample_even_with_equal_keys(read, compress, tmp_path):
    last = [("b", {"jpg": b"other"})]
    tight = gnu_tar(tmp_path, members_of(last), "-b1", names=["b.jpg"])
    parts = [tar_bytes(members_of(WHOLE)), tar_bytes([]), tight, tar_bytes(members_of(WHOLE))]
    assert read(b"".join(map(compress, parts))) == WHOLE + last + WHOLE


@every_way
def test_a_member_over_the_limit_is_a_fault(read):
    (_, fault), rest = read(tar_bytes([("a.bin", bytes(11)), ("b.bin", bytes(10))]), TarOptions(max_member_bytes=10))
    assert "raise max_member_bytes" in fault.reason
    assert rest == ("b", {"bin": bytes(10)})


@every_way
@pytest.mark.parametrize("flags", [["--format=gnu"], ["--format=pax"], ["--format=pax", "--sparse-version=0.1"]])
def test_a_sparse_member_is_refused(read, tmp_path, flags):
    with open(tmp_path / "a.bin", "wb") as file:
        for island in range(30):  # more than a header and its first extension can map
            file.seek(island << 16)
            file.write(b"data")
    (key, fault), rest = read(gnu_tar(tmp_path, [("b.txt", b"B")], "--sparse", *flags, names=["a.bin", "b.txt"]))
    assert (key, fault.member, rest) == ("a", "a.bin", ("b", {"txt": b"B"}))
    assert "--sparse" in fault.reason


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_member_of_nine_gigabytes_is_skipped_by_seeking(tmp_path, format):
    huge = tarfile.TarInfo("a.bin")
    huge.size = 9 << 30
    with open(tmp_path / "x.tar", "w+b") as file:
        file.write(huge.tobuf(format))
        file.seek(huge.size, io.SEEK_CUR)
        file.write(tar_bytes([("b.txt", b"B")]))
        file.seek(0)
        assert [(member.name, member.size) for member in Scanner(file, "x")] == [
            ("a.bin", 9 << 30),
            ("b.txt", 1),
        ]


@given(st.integers(0, 60), st.randoms(), st.integers(1, 200), st.none() | st.integers(1, 5))
def test_the_parts_of_an_index_give_each_sample_once(count, rng, content_bytes, max_samples):
    members = [*members_of(numbered(count)), ("README", b""), link("bad.jpg", "nowhere")]
    random.Random(rng.random()).shuffle(members)
    data = tar_bytes(members)
    index = build_index(io.BytesIO(data), "x.tar", DEFAULTS)
    parts = pickle.loads(pickle.dumps(index.cut(content_bytes, max_samples)))
    samples = [sample for part in parts for sample in part.read(io.BytesIO(data))]
    assert sorted(pairs(samples))[:-1] == numbered(count)
    assert [sample.fault.member for sample in samples if sample.fault] == ["bad.jpg"]
    assert [samples[part.first].key for part in parts] == [part.key(0) for part in parts]
    assert all(0 < len(part) <= (max_samples or count + 1) for part in parts)
    assert sum(part.ignored.count for part in parts) == 1


def test_thousands_of_scattered_samples():
    members = members_of(numbered(1500))
    data = tar_bytes(members[::2] + members[1::2])
    assert regrouped(data) == numbered(1500)
    with pytest.raises(DataError, match="'0000' are not adjacent"):
        streamed(data)


def test_reading_holds_a_window_and_not_the_file(tmp_path):
    with open(tmp_path / "x.tar", "w+b") as file:
        for name in [f"{n}.{field}" for field in "ab" for n in range(100)]:
            info = tarfile.TarInfo(name)
            info.size = 1 << 20
            file.write(info.tobuf())
            file.seek(info.size, io.SEEK_CUR)
        file.write(bytes(1024))
        file.seek(0)
        tracemalloc.start()
        sizes = [len(s.entries["a"] + s.entries["b"]) for s in regrouped_samples(file, "x", DEFAULTS)]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert sizes == [2 << 20] * 100
    assert peak < 50 << 20


@pytest.mark.parametrize("name", ["sample.tgz", "compressed.tar"])
def test_webdatasets_own_files(shared_data, name):
    path = shared_data / "webdataset" / name
    assert pairs(read_file(Storage(), str(path), DEFAULTS)) == read_by_webdataset(path)
