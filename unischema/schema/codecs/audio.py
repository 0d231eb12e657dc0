"""Sound as the original WAV, FLAC, MP3, Ogg, Opus or M4A files in binary cells."""

import contextlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.errors import DataError, SchemaError
from unischema.options import require
from unischema.schema.codecs.base import FieldLike
from unischema.schema.codecs.media import MOST_DECODED_BYTES, Facts, MediaCodec
from unischema.schema.media import ffmpeg
from unischema.schema.media.files import SOUND_EXTENSIONS, Cell, extension_for, not_media
from unischema.schema.media.sound import Sound
from unischema.schema.values import cast_array, with_shape

_RATES = range(1000, 768_001)
_MOST_CHANNELS = 64
_MOST_SECONDS = 24 * 3600
_FORMATS = "WAV, FLAC, MP3, Ogg, Opus or M4A"


@dataclass(frozen=True)
class AudioCodec(MediaCodec, name="audio"):
    """Each cell is a sound file as it was given. It is read as float32 samples from -1 to 1, at the field's rate.

    The shape (None,) gives mono, as the mean of a file's channels. (None, 2) gives stereo, also from a mono file, and
    (None, None) gives each file's own channels. An array of samples is stored as a WAV file.

    Args:
        sample_rate: In Hz. Files with another rate are resampled when they are read.

    Raises:
        SchemaError: The rate isn't a whole number from 1,000 to 768,000.

    Example:
        >>> from unischema import UnischemaField
        >>> from unischema.codecs import AudioCodec
        >>> field = UnischemaField("audio", "float32", (None,), AudioCodec(16000))
        >>> field.encode([0.0, 0.5, -0.5])[:4]
        b'RIFF'
    """

    kind = "audio"

    sample_rate: int

    def __post_init__(self) -> None:
        if not isinstance(self.sample_rate, int | np.integer) or self.sample_rate not in _RATES:
            raise SchemaError(f"sample_rate must be a whole number of Hz, such as 16000, not {self.sample_rate!r}.")
        object.__setattr__(self, "sample_rate", int(self.sample_rate))

    def check(self, field: FieldLike) -> None:
        if field.type_name != "float32" or field.shape[:1] != (None,) or len(field.shape) > 2 or 0 in field.shape:
            raise SchemaError(
                "Sound has the dtype float32, and the shape (None,) for mono or (None, 2) for stereo; not "
                f"{field.type_name} of the shape {field.shape}. For pieces of one length, read it with a `Clip`."
            )

    def encode(self, field: FieldLike, value: Any) -> bytes:
        if isinstance(value, str):
            raise DataError("it is text, and this field holds sound. Give it the file's content, and not its name.")
        if not isinstance(value, bytes | memoryview):
            if (samples := np.asarray(value)).dtype.kind in "iu":
                raise DataError("its samples are integers, whose full scale isn't known. Give floats from -1 to 1.")
            samples, file = with_shape(cast_array(samples, "float32"), field.shape), io.BytesIO()
            require("soundfile", "media", "Writing sound").write(file, samples, self.sample_rate, "FLOAT", format="WAV")
            value = _without_time_of_writing(file.getvalue())
        return self.checked_file(field, value)

    def examine(self, cell: Cell) -> Facts:
        with cell.faults("sound"), _opened(cell) as sound:
            if sound.rate not in _RATES or sound.channels > _MOST_CHANNELS:
                raise ValueError(f"its header gives {sound.channels:,} channels at {sound.rate:,} Hz")
            sound.check_not_cut()
            samples, most = 0, _MOST_SECONDS * sound.rate
            for block in sound.blocks() if sound.stated_length <= most else ():
                if (samples := samples + len(block)) > most:
                    break
            if max(samples, sound.stated_length) > most:
                raise DataError("its header gives no length, or one of over 24 hours. Encode it again, or cut it up.")
        if not samples:
            raise DataError("it holds no samples. Replace or remove it.")
        return {"seconds": samples / sound.rate, "samples": samples, "rate": sound.rate, "channels": sound.channels}

    def check_facts(self, field: FieldLike, facts: Facts) -> None:
        wanted = field.shape[1] if len(field.shape) == 2 else 1
        if wanted not in (None, 1) and facts["channels"] not in (1, wanted):
            raise DataError(
                f"it has {facts['channels']} channels, and the field has {wanted}. Declare the shape (None,) to mix "
                "them, or (None, None) to keep them."
            )

    def length(self, facts: Facts) -> int:
        return int(-(-facts["samples"] * self.sample_rate // facts["rate"]))

    def decode(self, field: FieldLike, cell: Any, side_index: bytes = b"") -> Any:
        facts = self.facts(cell, side_index)
        return self.samples(field, Cell.of(cell), facts, 0, self.length(facts))

    def samples(self, field: FieldLike, cell: Cell, facts: Facts, start: int, stop: int) -> NDArray[np.float32]:
        """A range of what `decode` gives."""
        wanted = field.shape[1] if len(field.shape) == 2 else 1
        if 4 * (stop - start) * facts["channels"] * max(facts["rate"] / self.sample_rate, 1) > MOST_DECODED_BYTES:
            raise DataError(f"its {facts['seconds']:,.0f} seconds would take over 2 GiB. Read it with a `Clip`.")

        def read(first: int, last: int) -> NDArray[np.float32]:
            samples = sound.read(first, last)
            return samples.mean(axis=1, keepdims=True) if wanted == 1 < sound.channels else samples

        with cell.faults("sound"), _opened(cell) as sound:
            if sound.rate == self.sample_rate:
                samples = read(start, stop)
            else:
                samples = ffmpeg.resampled(read, facts["samples"], sound.rate, self.sample_rate, start, stop)
        if len(field.shape) == 1:
            return samples[:, 0]
        return samples if wanted in (None, samples.shape[1]) else np.repeat(samples, wanted or 1, axis=1)


@contextlib.contextmanager
def _opened(cell: Cell) -> Iterator["Sound | _Mp4Sound"]:
    extension = extension_for(head := cell.read(0, 64))
    if extension not in (*SOUND_EXTENSIONS, "mp4", "webm"):
        raise not_media(head, "sound", _FORMATS)
    with contextlib.closing(_Mp4Sound(cell) if extension in ("m4a", "mp4", "webm") else Sound(cell)) as sound:
        yield sound


class _Mp4Sound:
    """A `Sound` for the containers that libsndfile doesn't read. It is decoded from its start, as far as needed."""

    def __init__(self, cell: Cell) -> None:
        self._cell, self._container = cell, ffmpeg.open_container(cell)
        if not self._container.streams.audio or self._container.streams.audio[0].codec_context is None:
            self.close()
            raise DataError("it has no sound track that can be decoded. Replace or remove it.")
        self._stream = self._container.streams.audio[0]
        self.rate: int = self._stream.codec_context.sample_rate
        self.channels = len(self._stream.codec_context.layout.channels)
        self.stated_length = 0

    def close(self) -> None:
        self._container.close()

    def check_not_cut(self) -> None:
        ffmpeg.check_matroska_not_cut(self._cell)

    def blocks(self) -> Iterator[NDArray[Any]]:
        return ffmpeg.sound_blocks(self._stream, ffmpeg.packets(self._container, self._stream.index))

    def read(self, start: int, stop: int) -> NDArray[Any]:
        kept, position = [], 0
        for block in self.blocks():
            if position + len(block) > start:
                scale = 1 if block.dtype.kind == "f" else np.iinfo(block.dtype).max + 1
                kept.append((block[max(start - position, 0) : stop - position] / scale).astype(np.float32))
            if (position := position + len(block)) >= stop:
                return np.concatenate(kept)
        raise ValueError(f"it ends at sample {position:,}, before sample {stop:,}")


def _without_time_of_writing(wav: bytes) -> bytes:
    """libsndfile notes the time in a float WAV's PEAK chunk, which would give equal samples different cells."""
    at = wav.find(b"PEAK", 0, 128) + 12
    return wav[:at] + bytes(4) + wav[at + 4 :] if at >= 12 else wav
