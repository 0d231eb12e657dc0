"""Small tar and IDX files, written without unischema."""

import io
import tarfile

import numpy as np


def write_tar(path, members, mode="w"):
    """A member whose content is text is a symbolic link to it."""
    with tarfile.open(path, mode) as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def write_int16_idx(path, array):
    path.write_bytes(
        bytes([0, 0, 0x0B, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype(">i2").tobytes()
    )
    return path
