"""A temporary copy of a tar that can't seek."""

import bisect
import contextlib
import dataclasses
import io
import itertools
from array import array
from typing import Any, BinaryIO, cast

from unischema.errors import DataError, StorageError
from unischema.tar.headers import Member
from unischema.tar.index import TarIndex


class Spool(io.RawIOBase):
    """Copies what is read to a temporary file. Beyond `give_up_at` bytes it drops the copy; beyond `limit`, raises."""

    def __init__(self, stream: BinaryIO, source: str, limit: int, give_up_at: int | None = None) -> None:
        import tempfile

        self.overflowed = False
        self._stream = stream
        self._source = source
        self._limit = limit
        self._give_up_at = None if give_up_at is None else min(give_up_at, limit)
        self._position = 0
        self._gaps: list[tuple[int, int]] = []
        """The ranges of the stream that the copy lacks, in order."""
        self._file = tempfile.TemporaryFile(prefix="unischema-", buffering=1 << 16)  # noqa: SIM115

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = getattr(self._stream, "read1", self._stream.read)(len(buffer))
        buffer[: len(data)] = data
        self._take(data)
        return len(data)

    def leave_out(self, member: Member) -> None:
        """Don't copy what is still to come of this member."""
        if (end := member.offset + member.size) > self._position:
            self._gaps.append((max(member.offset, self._position), end))

    def again(self, stream: BinaryIO) -> "Spool":
        """A complete copy of the reopened `stream`, which leaves out the same ranges as this one."""
        spool = Spool(stream, self._source, self._limit)
        spool._gaps = self._gaps
        try:
            while data := stream.read(1 << 20):
                spool._take(data)
        except BaseException:
            spool.close()
            raise
        return spool

    def copy(self) -> BinaryIO:
        self._file.seek(0)
        return cast(BinaryIO, self._file)

    def moved(self, index: TarIndex) -> TarIndex:
        """The index with the offsets that its members have in the copy."""
        if not self._gaps:
            return index
        ends = [end for _, end in self._gaps]
        missing = [0, *itertools.accumulate(end - start for start, end in self._gaps)]
        offsets = array("q", [offset - missing[bisect.bisect_right(ends, offset)] for offset in index.offsets])
        return dataclasses.replace(index, offsets=offsets)

    def close(self) -> None:
        super().close()
        if hasattr(self, "_file"):
            with contextlib.suppress(OSError):  # a full disk has been reported already
                self._file.close()

    def _take(self, data: bytes) -> None:
        first, self._position = self._position, self._position + len(data)
        kept = first
        for start, end in self._gaps[bisect.bisect_right(self._gaps, first, key=lambda gap: gap[1]) :]:
            if start >= self._position:
                break
            self._keep(data[kept - first : max(start, kept) - first])
            kept = end
        self._keep(data[kept - first :])

    def _keep(self, data: bytes) -> None:
        if self.overflowed or not data:
            return
        size = self._file.tell() + len(data)
        if self._give_up_at is not None and size > self._give_up_at:
            self.overflowed = True
            self._file.close()
            return
        if size > self._limit:
            raise DataError(
                f"regrouping its members takes a temporary copy of over {self._limit:,} bytes. Pack it with "
                "`tar --sort=name`, store it uncompressed, or in a job raise max_spool_bytes.",
                source=self._source,
            )
        try:
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise StorageError(
                f"Can't copy {self._source} to a temporary file ({error}). Set TMPDIR to a disk with room."
            ) from None
