"""Frames, sound and resampling through FFmpeg, by way of PyAV. Damage is a ValueError, or an error of the library's."""

import bisect
import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.options import require
from unischema.schema.media.files import MediaFile

_NEAR_FRAMES = 32
"""Where the keyframes aren't known, decoding on to a frame this near is quicker than seeking."""
_FILTER_REACH = 64
"""FFmpeg's resampler looks at fewer than this many samples of the lower rate to each side."""
_SEGMENT_ID = b"\x18\x53\x80\x67"


def open_container(source: MediaFile, **options: Any) -> Any:
    av = require("av", "media", "Reading with FFmpeg")
    # No protocol is allowed, so a playlist can't make FFmpeg open other files or URLs.
    settings = {"protocol_whitelist": "none"}
    return av.open(source.stream(), "r", container_options=settings, **options)


def packets(container: Any, index: int) -> Iterator[Any]:
    """A stream's packets from its start, ending with an error if the file is cut short."""
    stream, count = container.streams[index], 0
    for packet in container.demux(stream):
        if packet.is_corrupt:
            raise ValueError(f"packet {count:,} is cut short or damaged")
        count += bool(packet.size)
        yield packet
    # Only MP4 has an exact packet count. Use its index, which also leaves out the frames that an edit list hides.
    if "mp4" in container.format.name and count < len(getattr(stream, "index_entries", ())):
        raise ValueError(f"it is cut short after packet {count:,}")


def check_matroska_not_cut(source: MediaFile) -> None:
    """Raise if a WebM or MKV file is smaller than its header says, which FFmpeg ignores. Live streams have no size."""
    head = source.read(0, 256)
    if head.startswith(b"\x1a\x45\xdf\xa3") and 0 <= (at := head.find(_SEGMENT_ID) + 4) - 4 < len(head) - 12:
        width = 9 - head[at].bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(head[at : at + width]) & unknown
        if size != unknown and at + width + size > source.size:
            raise ValueError(f"it is cut short: {source.size:,} of {at + width + size:,} bytes are there")


def sound_blocks(stream: Any, packets_of_stream: Iterator[Any]) -> Iterator[NDArray[Any]]:
    """Each decoded frame of a sound stream as [samples, channels], in the codec's own sample type."""
    rate, channels = stream.codec_context.sample_rate, len(stream.codec_context.layout.channels)
    for frame in (frame for packet in packets_of_stream for frame in packet.decode()):
        if (frame.sample_rate, len(frame.layout.channels)) != (rate, channels):
            raise ValueError("its sample rate or channels change midway")
        samples = frame.to_ndarray()
        yield samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)


def resampled(
    read: Callable[[int, int], NDArray[Any]], length: int, rate: int, new_rate: int, start: int, stop: int
) -> NDArray[np.float32]:
    """Samples `start` to `stop` of a whole sound at a new rate. `read` is asked only for the samples around those.

    The resampler is started at an instant at which both rates have a sample, so it gives what it would for the whole.
    """
    av, common = require("av", "media", "Resampling"), math.gcd(rate, new_rate)
    period, new_period = rate // common, new_rate // common
    margin = math.ceil(_FILTER_REACH / min(period, new_period))
    first, last = max(start // new_period - margin, 0), -(-stop // new_period) + margin
    given = read(first * period, min(last * period, length))
    result = np.zeros((stop - start, given.shape[1]), np.float32)
    for channel, samples in enumerate(given.T if len(given) else ()):
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "flt", "mono")
        frame.sample_rate, resampler = rate, av.AudioResampler("flt", "mono", new_rate)
        frames = [each.to_ndarray()[0] for each in (*resampler.resample(frame), *resampler.resample(None))]
        wanted = np.concatenate([np.zeros(0, np.float32), *frames])[start - first * new_period :][: stop - start]
        result[: len(wanted), channel] = wanted
    return result


def quarter_turns(frame: Any) -> int:
    """Phones store frames as the sensor saw them. PyAV gives the turn that shows them upright only with a frame."""
    return round(float(frame.rotation) / 90) % 4


class Frames(contextlib.ExitStack):
    """A video stream's frames by position, in RGB and upright. Decoding starts at the keyframe before each."""

    def __init__(
        self,
        source: MediaFile,
        index: int,
        times: Sequence[int | None],
        size: tuple[int, int],
        turns: int,
        keyframes: Sequence[int] | None = None,
    ) -> None:
        """`times` are the frames' in order, or None where the container can't seek by them. `size` is as stored."""
        from av.video.reformatter import VideoReformatter

        super().__init__()
        self._source, self._index, self._times, self._keyframes = source, index, times, keyframes
        self._size, self._turns = {"height": size[0], "width": size[1]}, turns
        # This and the decoder run without threads of their own, for which a forked worker would wait forever.
        self._converter = VideoReformatter()
        self._container: Any = None
        self._frames: Iterator[Any] = iter(())
        self._next: int | None = None

    def pixels(self, position: int) -> NDArray[np.uint8]:
        frame = self._converter.reformat(self._frame(position), format="rgb24", threads=1, **self._size)
        pixels: NDArray[np.uint8] = frame.to_ndarray()
        return np.rot90(pixels, self._turns)

    def _frame(self, position: int) -> Any:
        time, following, self._next = self._times[position], self._next, None
        if following is None or position < following or (time is not None and self._is_far(following, position)):
            self._restart(time)
            following = 0
        if time is None:
            frame = next(itertools.islice(self._frames, position - following, None), None)
        elif (frame := self._frame_at(time)) is None:
            self._restart(None)  # the keyframe that was found came too late
            frame = self._frame_at(time)
        if frame is None:
            raise ValueError(f"frame {position:,} can't be decoded")
        self._next = position + 1
        return frame

    def _is_far(self, following: int, position: int) -> bool:
        if self._keyframes is None:
            return position > following + _NEAR_FRAMES
        return bisect.bisect_right(self._keyframes, position) > bisect.bisect_right(self._keyframes, following + 1)

    def _frame_at(self, time: int) -> Any:
        frame = next((frame for frame in self._frames if frame.pts >= time), None)
        return frame if frame is not None and frame.pts == time else None

    def _restart(self, time: int | None) -> None:
        self._frames, from_the_start = iter(()), time is None or time == self._times[0]
        if from_the_start or self._container is None:
            self.close()
            self._container = self.enter_context(open_container(self._source))
            self._container.streams[self._index].codec_context.thread_count = 1
        stream = self._container.streams[self._index]
        if not from_the_start:
            self._container.seek(time, stream=stream)
        self._frames = self._container.decode(stream)
