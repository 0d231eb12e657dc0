"""The public `unischema.open`."""

import io
from collections.abc import Mapping
from typing import Any, BinaryIO, cast

from unischema.storage import urls
from unischema.storage.compression import decompressed
from unischema.storage.store import Storage


def open(url: urls.UrlLike, *, decompress: bool = False, storage_options: Mapping[str, Any] | None = None) -> BinaryIO:
    """Any URL as a binary stream, with no local copy. `decompress` undoes gzip, bzip2, xz, zstd or lz4."""
    place = urls.normalize(url)
    storage = Storage(storage_options)
    return open_plain(storage, place) if decompress else storage.open(place)


def open_plain(storage: Storage, url: str) -> BinaryIO:
    """A file's content with any compression undone. Closing the stream closes the file."""
    file = storage.open(url)
    try:
        content, _ = decompressed(file, urls.redact(url))
    except BaseException:
        file.close()
        raise
    return file if content is file else cast(BinaryIO, _Owning(cast(io.BufferedReader, content).detach(), file))


class _Owning(io.BufferedReader):
    def __init__(self, raw: Any, file: BinaryIO) -> None:
        super().__init__(raw, 1 << 18)
        self._file = file

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._file.close()
