"""An object store that makes up its listing, so that planning can be measured on more files than a disk holds."""

import bisect
from collections.abc import Iterator

from benchmarks.job_memory import CLASSES
from unischema.storage import FileInfo, Storage
from unischema.storage.backends.base import Backend


class MadeUpStore(Backend):
    """A bucket of class folders that exists only as a listing. Its name is the number of files."""

    lists_key_ranges, has_folders = True, False

    def __init__(self, bucket: str) -> None:
        self._bucket, self._count = bucket, int(bucket.rpartition("/")[2])

    def _url(self, number: int) -> str:
        return f"{self._bucket}/train/n{number * CLASSES // self._count:08d}/{number:09d}.JPEG"

    def stat(self, url: str) -> FileInfo:
        return FileInfo(url, 0, is_dir=True)

    def read(self, url: str, start: int, end: int | None) -> bytes:
        raise FileNotFoundError(url)

    def walk(self, url: str) -> Iterator[FileInfo]:
        return self.walk_after(url, "")

    def walk_after(self, url: str, after: str) -> Iterator[FileInfo]:
        for number in range(bisect.bisect_right(range(self._count), after, key=self._url), self._count):
            yield FileInfo(self._url(number), 100_000, 1e9, f"{number:032x}")


class WithMadeUpStore(Storage):
    def backend(self, url: str) -> Backend:
        return MadeUpStore("/".join(url.split("/")[:3])) if url.startswith("s3:") else super().backend(url)
