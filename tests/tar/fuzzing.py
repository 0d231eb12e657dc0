"""What must hold for any bytes at all.

`python -m tests.tar.fuzzing -max_total_time=60` runs it under atheris.
"""

import io
import sys
import tarfile

from tests.support.tars import link, tar_bytes


def seed_archives():
    members = [
        ("d/a.jpg", b"A" * 20),
        ("d/" + "é" * 60 + ".txt", b"B"),
        link("c.jpg", "d/a.jpg"),
        ("README", b""),
    ]
    archives = [tar_bytes(members, format) for format in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)]
    return [
        archive.rstrip(b"\0").ljust(-(-len(archive.rstrip(b"\0")) // 512) * 512 + 1024, b"\0") for archive in archives
    ]


def with_right_checksums(data):
    """Without this, almost every mutation would stop at the checksum."""
    blocks = [bytearray(data[start : start + 512]) for start in range(0, len(data), 512)]
    for block in blocks:
        if len(block) == 512 and block[257:262] == b"ustar":
            block[148:156] = b" " * 8
            block[148:155] = b"%06o\0" % sum(block)
    return b"".join(blocks)


def read_every_way(data):
    """Raises nothing but a DataError, and both readers agree wherever both find no fault."""
    from unischema.errors import DataError
    from unischema.tar.reader import regrouped_samples, streamed_samples
    from unischema.tar.samples import TarOptions

    results = []
    for read in (regrouped_samples, streamed_samples):
        try:
            results.append(list(read(io.BytesIO(data), "x.tar", TarOptions(max_member_bytes=1 << 20))))
        except DataError as error:
            assert error.source == "x.tar"
    if len(results) == 2:
        for regrouped, streamed in zip(*results, strict=True):
            assert regrouped.key == streamed.key
            assert streamed.fault or regrouped == streamed


if __name__ == "__main__":
    import tempfile
    from pathlib import Path

    import atheris

    with atheris.instrument_imports(include=["unischema"]):
        import unischema.tar.reader  # noqa: F401
    with tempfile.TemporaryDirectory() as corpus:
        for number, archive in enumerate(seed_archives()):
            Path(corpus, str(number)).write_bytes(archive)
        atheris.Setup([*sys.argv, corpus], lambda data: read_every_way(with_right_checksums(data)))
        atheris.Fuzz()
