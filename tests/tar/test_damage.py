"""A cut or damaged tar never passes for a shorter one."""

import bz2
import gzip
import io
import lzma
import random
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.tars import members_of, numbered, tar_bytes
from tests.tar.fuzzing import read_every_way, seed_archives, with_right_checksums
from unischema.errors import DataError
from unischema.tar.reader import regrouped_samples, streamed_samples
from unischema.tar.samples import StrayMembers, TarOptions

SAMPLES = [("a", {"cls": b"1", "jpg": b"A" * 600}), ("n" * 120, {"txt": b""}), ("z", {"cls": b"2"})]
both_readers = pytest.mark.parametrize("reader", [regrouped_samples, streamed_samples])
both_formats = pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])


def read(reader, data, ignored=None):
    return [(s.key, s.fault or s.entries) for s in reader(io.BytesIO(data), "x.tar", TarOptions(), ignored)]


def layout(data):
    """By tarfile: the members, and where the end marker starts."""
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return archive.getmembers(), archive.offset


@pytest.mark.parametrize(
    ("reader", "format"), [(regrouped_samples, tarfile.GNU_FORMAT), (streamed_samples, tarfile.PAX_FORMAT)]
)
def test_a_cut_at_any_byte_is_an_error_with_the_offset(reader, format):
    data = tar_bytes(members_of(SAMPLES), format)
    for length in range(layout(data)[1] + 1024):
        with pytest.raises(DataError) as caught:
            read(reader, data[:length])
        # Before its magic number, nothing shows that it is a tar at all.
        assert f"offset {length if length >= 262 else 0:,}" in str(caught.value)


@both_readers
@both_formats
def test_damage_at_any_byte_of_the_structure_is_an_error_or_changes_nothing(reader, format):
    data = tar_bytes(members_of(SAMPLES), format)
    members, end = layout(data)
    rng = random.Random(0)
    # The text of a long name has no checksum, as content has none; the next test covers it.
    headers = {start for member in members for start in (member.offset, member.offset_data - 512)}
    for start in [*headers, end, end + 512]:
        for position in range(start, start + 512):
            damaged = bytearray(data)
            damaged[position] ^= rng.randrange(1, 256)
            try:
                assert read(reader, damaged) == SAMPLES
                assert 148 <= position - start < 156, "only the checksum's own spelling may change unnoticed"
            except DataError as error:
                assert "offset" in error.reason


@both_readers
@both_formats
def test_damage_to_a_long_name_leaves_its_member_accounted_for(reader, format):
    data = tar_bytes(members_of(SAMPLES), format)
    start = layout(data)[0][2].offset + 512
    for position in range(start, start + 140):
        for value in b"\0./x\n":
            ignored = StrayMembers()
            try:
                samples = read(reader, data[:position] + bytes([value]) + data[position + 1 :], ignored)
            except DataError:
                continue
            assert len(samples) + ignored.count == len(SAMPLES)
            assert samples == SAMPLES or b"n" in data[start : position + 1], "only the name's text is unchecked"


@both_readers
def test_a_zeroed_run_of_blocks_is_an_error(reader):
    data = tar_bytes(members_of(numbered(8)))
    for start in range(0, 8192, 1024):
        for length in (512, 2048, 4096):
            if (start + length) % 10240:  # else it is, byte for byte, two archives joined
                with pytest.raises(DataError, match="offset"):
                    read(reader, data[:start] + bytes(length) + data[start + length :])


@both_readers
def test_an_unfinished_download_into_a_preallocated_file_is_an_error(reader):
    data = tar_bytes(members_of(numbered(100)))
    with pytest.raises(DataError, match=r"offset 20,480.*zero bytes stand where a header belongs"):
        read(reader, data[:20480].ljust(len(data), b"\0"))


@both_readers
@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_cut_or_damaged_compression_is_an_error_or_changes_nothing(reader, compress):
    data = compress(tar_bytes(members_of(SAMPLES)))
    for position in range(len(data)):
        with pytest.raises(DataError):
            read(reader, data[:position])
        try:
            assert read(reader, data[:position] + bytes([data[position] ^ 0x55]) + data[position + 1 :]) == SAMPLES
        except DataError as error:
            assert error.source == "x.tar"


@given(st.lists(st.tuples(st.integers(1, 130), st.integers(0, 1500)), min_size=1, max_size=6), st.data())
def test_any_archive_cut_anywhere_yields_only_whole_samples_and_then_raises(shapes, data):
    samples = [(f"{n}" + "k" * name, {"a": bytes(size), "b": b"x"}) for n, (name, size) in enumerate(shapes)]
    archive = tar_bytes(members_of(samples))
    cut = archive[: data.draw(st.integers(0, layout(archive)[1] + 1023))]
    for reading in (
        streamed_samples(io.BytesIO(cut), "x", TarOptions()),
        regrouped_samples(io.BytesIO(cut), "x", TarOptions(), salvage=True),
    ):
        seen = []
        with pytest.raises(DataError, match="offset"):
            seen.extend((sample.key, sample.entries) for sample in reading)
        assert seen == samples[: len(seen)]


@pytest.mark.parametrize(
    ("data", "looks"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html>" + b" " * 600, "HTML"),
        (b"PK\x03\x04", "ZIP"),
        (b"plain", "b'plain'"),
    ],
)
def test_what_is_no_tar_is_described(data, looks):
    with pytest.raises(DataError, match=f"not a tar archive.*{looks}"):
        read(streamed_samples, data)


def test_seeded_fuzzing_raises_only_our_errors():
    rng, seeds = random.Random(1), seed_archives()
    for _ in range(2500):
        data = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(1, 4)):
            field = rng.choice([0, 1, 2, 4, 124, 125, 133, 134, 156, 157, 345, 482, rng.randrange(512)])
            position = rng.randrange(len(data) // 512) * 512 + field
            data[position] = rng.choice(b"\0\x80\xff/. =\n-0125679LKxgSMDV")
        read_every_way(with_right_checksums(data))
