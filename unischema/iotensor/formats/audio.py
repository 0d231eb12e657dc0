"""Audio, through libsndfile, as [samples, channels]."""

import contextlib
from typing import Any

import numpy as np

from unischema.errors import UsageError
from unischema.iotensor.column import Array, Column, FileContents, at_most
from unischema.iotensor.source import ByteSource
from unischema.options import require
from unischema.schema.media.sound import Sound

_SAMPLE_TYPES = {
    **dict.fromkeys(("PCM_U8", "PCM_S8"), "uint8"),
    **dict.fromkeys(("PCM_24", "PCM_32", "ALAC_20", "ALAC_24", "ALAC_32"), "int32"),
    **dict.fromkeys(("FLOAT", "VORBIS", "OPUS", "MPEG_LAYER_I", "MPEG_LAYER_II", "MPEG_LAYER_III"), "float32"),
    "DOUBLE": "float64",
}
_DTYPES = ("uint8", "int16", "int32", "float32", "float64")


def open_audio(source: ByteSource, dtype: Any) -> FileContents:
    require("soundfile", "io", "Reading audio")
    if source.read(4, 8) == b"ftyp":
        raise source.damaged("audio", "it is an MP4 file, which IOTensor.from_ffmpeg reads")
    with source.faults("audio"):
        sound = source.stack.enter_context(contextlib.closing(Sound(source)))
        sound.check_not_cut()
    file = sound.file
    name = _SAMPLE_TYPES.get(file.subtype, "int16") if dtype is None else getattr(dtype, "name", dtype)
    name = getattr(name, "__name__", name)
    if name not in _DTYPES:
        raise UsageError(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}.")
    column = _Samples(source, sound, name)
    return FileContents(main=column, metadata={"rate": file.samplerate, "format": file.format, "subtype": file.subtype})


class _Samples(Column):
    def __init__(self, source: ByteSource, sound: Sound, dtype: str) -> None:
        super().__init__(source.name, dtype, (sound.channels,))
        self._source, self._sound = source, sound
        is_float = _SAMPLE_TYPES.get(sound.file.subtype, "").startswith("float")
        # libsndfile has no 8-bit samples, and doesn't scale floats to integers.
        sound.dtype = "float64" if is_float and self.dtype.kind != "f" else dtype.replace("uint8", "int16")

    def count_up_to(self, limit: int | None) -> int:
        with self._source.faults("audio"):
            return at_most(self._sound.length, limit)

    def read(self, start: int, stop: int) -> Array:
        with self._source.faults("audio"):
            return self._converted(self._sound.read(start, stop))

    def _converted(self, samples: Array) -> Array:
        if samples.dtype == self.dtype:
            return samples
        if samples.dtype.kind == "f":
            scale = 2 ** (8 * self.dtype.itemsize - 1)
            signed = np.clip(np.rint(samples * scale), -scale, scale - 1)
        else:
            signed = samples >> 8
        return np.asarray(signed + 128 if self.dtype == np.uint8 else signed, self.dtype)
