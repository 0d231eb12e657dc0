"""Tars made and read by other programs: Python's tarfile, GNU tar and webdataset."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path


def tar_bytes(members, format=tarfile.PAX_FORMAT):
    """From (name, bytes) pairs, or ready TarInfo objects."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
                continue
            info = tarfile.TarInfo(member[0])
            info.size = len(member[1])
            archive.addfile(info, io.BytesIO(member[1]))
    return buffer.getvalue()


def link(name, target, kind=tarfile.SYMTYPE):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, target
    return info


def members_of(samples):
    """From (key, {field: bytes}) pairs."""
    return [(f"{key}.{field}", data) for key, fields in samples for field, data in fields.items()]


def write_tar(path, samples):
    Path(path).write_bytes(tar_bytes(members_of(samples)))
    return str(path)


def numbered(count, prefix="", start=0):
    return [
        (f"{prefix}{n:04d}", {"cls": b"%d" % (n % 3), "txt": f"text {prefix}{n}".encode()})
        for n in range(start, start + count)
    ]


def unpacked_by_gnu_tar(path):
    """Contents by member name. GNU tar must have nothing to say."""
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(["tar", "xf", os.fspath(path), "-C", folder], capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        files = [file for file in Path(folder).rglob("*") if file.is_file()]
        return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def read_by_webdataset(path):
    """(key, {field: bytes}) pairs, without the fields that start with two underscores."""
    with open(path, "rb") as stream:
        files = _webdataset().tar_file_expander([{"url": str(path), "stream": stream}])
        return [
            (sample["__key__"], {name: data for name, data in sample.items() if not name.startswith("__")})
            for sample in _webdataset().group_by_keys(files)
        ]


def _webdataset():
    if "webdataset" not in sys.modules and "torch" not in sys.modules:
        # It loads PyTorch if it can, which takes seconds and plays no part in reading tars.
        sys.modules["torch"] = None
        try:
            import webdataset  # noqa: F401
        finally:
            del sys.modules["torch"]
    from webdataset import tariterators

    return tariterators


def read_by_others(path):
    """The samples as webdataset sees them, once GNU tar has been seen to agree."""
    samples = read_by_webdataset(path)
    unpacked = {name: data for name, data in unpacked_by_gnu_tar(path).items() if ".__" not in name}
    assert unpacked == dict(members_of(samples))
    return samples


class OneShot(io.RawIOBase):
    """A stream that can't seek, and gives few bytes at a time."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self._data.readinto(memoryview(buffer)[:700])
