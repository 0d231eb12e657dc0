"""Audio, through libsndfile, as [samples, channels]."""

import functools
import re
from typing import Any

import numpy as np

from unischema.errors import UsageError
from unischema.iotensor.column import Array, Column, Contents, at_most
from unischema.iotensor.source import Source
from unischema.options import require

_SAMPLE_TYPES = {
    **dict.fromkeys(("PCM_U8", "PCM_S8"), "uint8"),
    **dict.fromkeys(("PCM_24", "PCM_32", "ALAC_20", "ALAC_24", "ALAC_32"), "int32"),
    **dict.fromkeys(("FLOAT", "VORBIS", "OPUS", "MPEG_LAYER_I", "MPEG_LAYER_II", "MPEG_LAYER_III"), "float32"),
    "DOUBLE": "float64",
}
_DTYPES = ("uint8", "int16", "int32", "float32", "float64")
_SHORT_CHUNK = re.compile(r"^ *(?:data|SSND) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
# Recorders that can't seek back leave a size near one of these limits in the header.
_UNKNOWN_SIZE = 0x7FFF0000
# libsndfile lands on other samples than asked for when it seeks into a Vorbis stream's last page, or with a
# decoder that has been used. So a fresh decoder starts further back than one page can reach.
_VORBIS_RUN_UP = 1 << 19
_LARGEST_OGG_PAGE = 65_307


def open_audio(source: Source, dtype: Any) -> Contents:
    soundfile = require("soundfile", "io", "Reading audio")
    if source.read(4, 8) == b"ftyp":
        raise source.damaged("audio", "it is an MP4 file, which IOTensor.from_ffmpeg reads")
    with source.faults("audio"):
        file = source.stack.enter_context(_open(soundfile, source))
        short = _SHORT_CHUNK.search(file.extra_info)
        if short and int(short[2]) < int(short[1]) < _UNKNOWN_SIZE:
            raise ValueError(f"it is cut short: {int(short[2]):,} of {int(short[1]):,} bytes of samples are there")
        if file.format == "OGG" and not _last_page_is_whole(source):
            raise ValueError("it is cut short inside its last page")
    name = _SAMPLE_TYPES.get(file.subtype, "int16") if dtype is None else getattr(dtype, "name", dtype)
    name = getattr(name, "__name__", name)
    if name not in _DTYPES:
        raise UsageError(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}.")
    column = _Samples(source, soundfile, file, name)
    return Contents(main=column, metadata={"rate": file.samplerate, "format": file.format, "subtype": file.subtype})


def _open(soundfile: Any, source: Source) -> Any:
    try:
        return soundfile.SoundFile(source.stream())
    except soundfile.LibsndfileError as error:
        raise ValueError(error.error_string.rstrip(".")) from None


def _last_page_is_whole(source: Source) -> bool:
    """libsndfile takes an Ogg file that is cut for a shorter one."""
    tail = source.read(max(0, source.size - _LARGEST_OGG_PAGE), source.size)
    page = tail[tail.rfind(b"OggS\0") :]
    return len(page) >= 27 and len(page) >= 27 + page[26] + sum(page[27 : 27 + page[26]])


class _Samples(Column):
    def __init__(self, source: Source, soundfile: Any, file: Any, dtype: str) -> None:
        super().__init__(source.name, dtype, (file.channels,))
        self._source = source
        self._soundfile = soundfile
        self._file = file
        is_float = _SAMPLE_TYPES.get(file.subtype, "").startswith("float")
        # libsndfile has no 8-bit samples, and doesn't scale floats to integers.
        self._decoded_as = "float64" if is_float and self.dtype.kind != "f" else dtype.replace("uint8", "int16")
        # These decoders carry state from frame to frame, and an MP3's header may only estimate its length.
        self._is_sequential = file.format == "MP3" or file.subtype == "OPUS" or not file.seekable()
        self._is_vorbis = file.subtype == "VORBIS"
        self._frames = file.frames
        self._run: tuple[int, Array] = (0, self.empty())

    def count_up_to(self, limit: int | None) -> int:
        return at_most(len(self._whole) if self._is_sequential else self._frames, limit)

    def read(self, start: int, stop: int) -> Array:
        if self._is_sequential:
            return self._whole[start:stop].copy()
        with self._source.faults("audio"):
            if not self._is_vorbis:
                return self._decode(self._file, start, stop)
            first, samples = self._run
            if not first <= start < stop <= first + len(samples):
                first = max(0, start - _VORBIS_RUN_UP)
                with _open(self._soundfile, self._source) as file:
                    samples = self._decode(file, first, min(self._frames, max(stop, start + _VORBIS_RUN_UP)))
                first, samples = self._run = start, samples[start - first :]
            return samples[start - first : stop - first].copy()

    def _decode(self, file: Any, start: int, stop: int) -> Array:
        if file.tell() != start:
            file.seek(start)
        samples = file.read(stop - start, self._decoded_as, always_2d=True)
        if len(samples) < stop - start:
            raise ValueError(f"it ends at sample {start + len(samples):,} of {self._frames:,}")
        return self._converted(samples)

    @functools.cached_property
    def _whole(self) -> Array:
        with self._source.faults("audio"), _open(self._soundfile, self._source) as file:
            samples = file.read(self._frames, self._decoded_as, always_2d=True)
            if len(samples) < self._frames and self._states_its_length():
                raise ValueError(f"it ends at sample {len(samples):,} of {self._frames:,}")
            return self._converted(samples)

    def _states_its_length(self) -> bool:
        if self._file.format != "MP3":
            return True
        tag = self._source.read(0, 10)
        start = 10 + sum(byte << 7 * (3 - place) for place, byte in enumerate(tag[6:])) if tag[:3] == b"ID3" else 0
        return bool(re.search(b"Xing|Info", self._source.read(start, start + 64)))

    def _converted(self, samples: Array) -> Array:
        if samples.dtype == self.dtype:
            return samples
        if samples.dtype.kind == "f":
            scale = 2 ** (8 * self.dtype.itemsize - 1)
            signed = np.clip(np.rint(samples * scale), -scale, scale - 1)
        else:
            signed = samples >> 8
        return np.asarray(signed + 128 if self.dtype == np.uint8 else signed, self.dtype)
