"""The streams of any file that FFmpeg reads, through PyAV."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from unischema.iotensor.column import OBJECT, Array, Column, FileContents, Key, at_most, objects
from unischema.iotensor.source import ByteSource
from unischema.options import require
from unischema.schema.media.ffmpeg import Frames, open_container, packets, quarter_turns, sound_blocks

_KIND = "audio or video"
_SAMPLE_TYPES = {
    "u8": "uint8",
    "s16": "int16",
    "s32": "int32",
    "s64": "int64",
    "flt": "float32",
    "dbl": "float64",
}


def open_ffmpeg(source: ByteSource) -> FileContents:
    require("av", "io", "Reading with FFmpeg")
    columns: dict[Key, Column] = {}
    with source.faults(_KIND), open_container(source) as container:
        streams = container.streams
        for letter, kind, found in (
            ("v", _Video, streams.video),
            ("a", _Audio, streams.audio),
            ("s", _Subtitles, streams.subtitles),
        ):
            for number, stream in enumerate(found):
                if stream.codec_context is not None:  # else FFmpeg has no decoder for it
                    columns[f"{letter}:{number}"] = kind(source, f"{letter}:{number}", stream)
        if not columns:
            raise ValueError("it has no stream that can be decoded")
        return FileContents(columns, metadata=dict(container.metadata), independent=True)


class _Video(Column):
    """RGB frames. The first use lists the packets, decoding none; a slice then starts at a key frame."""

    def __init__(self, source: ByteSource, key: str, stream: Any) -> None:
        self._size = height, width = stream.codec_context.height, stream.codec_context.width
        with open_container(source) as container:
            first = next(container.decode(container.streams[stream.index]), None)
        self._turns = quarter_turns(first) if first else 0
        super().__init__(source.label(key), np.uint8, (width, height, 3) if self._turns % 2 else (height, width, 3))
        self.metadata = {"rate": float(stream.average_rate or stream.guessed_rate or 0), "codec": stream.name}
        self._source, self._index = source, stream.index

    @functools.cached_property
    def _frames(self) -> Frames:
        return self._source.stack.enter_context(Frames(self._source, self._index, self._times, self._size, self._turns))

    @functools.cached_property
    def _times(self) -> list[int | None]:
        """Each frame's timestamp, in display order. All are None if seeking by timestamp isn't reliable."""
        with self._source.faults(_KIND), open_container(self._source) as container:
            times = [packet.pts for packet in packets(container, self._index) if packet.size and not packet.is_discard]
            reliable = any(name in container.format.name for name in ("mp4", "matroska"))
        if reliable and None not in times and len(set(times)) == len(times):
            return sorted(times)
        with self._source.faults(_KIND), open_container(self._source) as container:
            return [None for _ in container.decode(container.streams[self._index])]

    def count_up_to(self, limit: int | None) -> int:
        return at_most(len(self._times), limit)

    def read(self, start: int, stop: int) -> Array:
        return self.take(np.arange(start, stop))

    def take(self, positions: Array) -> Array:
        shape: tuple[Any, ...] = (len(positions), *self.item_shape)
        frames, decoder = np.empty(shape, np.uint8), self._frames
        with self._source.faults(_KIND):
            for row, position in enumerate(positions.tolist()):
                frames[row] = decoder.pixels(position)
        return frames


class _Decoded(Column):
    """A stream that is decoded whole on first use, because its length isn't known until then."""

    _source: ByteSource
    _index: int

    def _decode(self, stream: Any, packets: Iterator[Any]) -> Array:
        raise NotImplementedError

    @functools.cached_property
    def _values(self) -> Array:
        with self._source.faults(_KIND), open_container(self._source) as container:
            return self._decode(container.streams[self._index], packets(container, self._index))

    def count_up_to(self, limit: int | None) -> int:
        return at_most(len(self._values), limit)

    def read(self, start: int, stop: int) -> Array:
        return self._values[start:stop].copy()


class _Audio(_Decoded):
    def __init__(self, source: ByteSource, key: str, stream: Any) -> None:
        codec = stream.codec_context
        super().__init__(source.label(key), _SAMPLE_TYPES[codec.format.packed.name], (len(codec.layout.channels),))
        self.metadata = {"rate": codec.sample_rate, "codec": stream.name}
        self._source, self._index = source, stream.index

    def _decode(self, stream: Any, packets: Iterator[Any]) -> Array:
        return np.concatenate([self.empty(), *sound_blocks(stream, packets)])


class _Subtitles(_Decoded):
    def __init__(self, source: ByteSource, key: str, stream: Any) -> None:
        super().__init__(source.label(key), OBJECT)
        self.metadata = {"codec": stream.name}
        self._source, self._index = source, stream.index

    def _decode(self, stream: Any, packets: Iterator[Any]) -> Array:
        parts = [part for packet in packets if packet.size for part in packet.decode()]
        if not all(hasattr(part, "dialogue") for part in parts):
            raise ValueError("its subtitles are pictures, not text")
        return objects(part.dialogue.decode(errors="replace") for part in parts)
