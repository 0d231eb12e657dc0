"""Sound through libsndfile, as [samples, channels]."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.options import require
from unischema.schema.media.files import MediaFile

_SHORT_CHUNK = re.compile(r"^ *(?:data|SSND) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
# Recorders that can't seek back leave a size near one of these limits in the header.
_UNKNOWN_SIZE = 0x7FFF0000
# libsndfile lands on other samples than asked for when it seeks into a Vorbis stream's last page, or with a
# decoder that has been used. So a fresh decoder starts further back than one page can reach.
_VORBIS_RUN_UP = 1 << 19
_LARGEST_OGG_PAGE = 65_307
_BLOCK_VALUES = 1 << 21


class Sound:
    """A file's samples by position. Damage is a ValueError, or an error of the library's."""

    def __init__(self, source: MediaFile, dtype: str = "float32") -> None:
        self._source, self.dtype = source, dtype
        self.file = file = self._open()
        self.rate: int = file.samplerate
        self.channels: int = file.channels
        self.stated_length: int = file.frames
        # These decoders carry state from frame to frame, and an MP3's header may only estimate its length.
        self._is_sequential = file.format == "MP3" or file.subtype == "OPUS" or not file.seekable()
        self._run: tuple[int, NDArray[Any]] = (0, np.zeros(0))

    def _open(self) -> Any:
        soundfile = require("soundfile", "media", "Reading sound")
        try:
            return soundfile.SoundFile(self._source.stream())
        except soundfile.LibsndfileError as error:
            raise ValueError(error.error_string.rstrip(".")) from None

    def close(self) -> None:
        self.file.close()

    def check_not_cut(self) -> None:
        """Raise if a WAV or Ogg file is truncated. libsndfile would read it as a shorter sound."""
        short, source = _SHORT_CHUNK.search(self.file.extra_info), self._source
        if short and int(short[2]) < int(short[1]) < _UNKNOWN_SIZE:
            raise ValueError(f"it is cut short: {int(short[2]):,} of {int(short[1]):,} bytes of samples are there")
        if self.file.format == "OGG":
            tail = source.read(max(0, source.size - _LARGEST_OGG_PAGE), source.size)
            page = tail[tail.rfind(b"OggS\0") :]
            if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
                raise ValueError("it is cut short inside its last page")

    @property
    def length(self) -> int:
        return len(self._whole) if self._is_sequential else self.stated_length

    def blocks(self) -> Iterator[NDArray[Any]]:
        """All the samples, in bounded memory."""
        count, size = 0, max(_BLOCK_VALUES // self.channels, 1)
        with self._open() as file:
            while count < file.frames and len(block := file.read(min(size, file.frames - count), self.dtype, True)):
                count += len(block)
                yield block
        if count < self.stated_length and self._states_its_length():
            raise ValueError(f"it ends at sample {count:,} of {self.stated_length:,}")

    def read(self, start: int, stop: int) -> NDArray[Any]:
        if self._is_sequential:
            return self._whole[start:stop].copy()
        if self.file.subtype != "VORBIS":
            return self._decode(self.file, start, stop)
        first, samples = self._run
        if not first <= start < stop <= first + len(samples):
            first = max(0, start - _VORBIS_RUN_UP)
            with self._open() as file:
                samples = self._decode(file, first, min(self.stated_length, max(stop, start + _VORBIS_RUN_UP)))
            first, samples = self._run = start, samples[start - first :]
        return samples[start - first : stop - first].copy()

    def _decode(self, file: Any, start: int, stop: int) -> NDArray[Any]:
        if file.tell() != start:
            file.seek(start)
        samples: NDArray[Any] = file.read(stop - start, self.dtype, always_2d=True)
        if len(samples) < stop - start:
            raise ValueError(f"it ends at sample {start + len(samples):,} of {self.stated_length:,}")
        return samples

    @functools.cached_property
    def _whole(self) -> NDArray[Any]:
        # In one call, because soundfile seeks after each, which makes an MP3 decoder forget its state.
        with self._open() as file:
            samples: NDArray[Any] = file.read(self.stated_length, self.dtype, always_2d=True)
        if len(samples) < self.stated_length and self._states_its_length():
            raise ValueError(f"it ends at sample {len(samples):,} of {self.stated_length:,}")
        return samples

    def _states_its_length(self) -> bool:
        if self.file.format != "MP3":
            return True
        tag = self._source.read(0, 10)
        start = 10 + sum(byte << 7 * (3 - place) for place, byte in enumerate(tag[6:])) if tag[:3] == b"ID3" else 0
        return bool(re.search(b"Xing|Info", self._source.read(start, start + 64)))
