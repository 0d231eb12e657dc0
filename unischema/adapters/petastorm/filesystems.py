"""The file system objects that programs written for Petastorm pass."""

from typing import Any


def as_filesystem(given: Any) -> Any:
    """Replace old pyarrow's `pyarrow.filesystem.LocalFileSystem` with None, so that our own local storage is used."""
    kind = type(given)
    return None if (kind.__module__, kind.__name__) == ("pyarrow.filesystem", "LocalFileSystem") else given
