"""Video as the original MP4, WebM or MKV files in binary cells."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.errors import DataError, SchemaError
from unischema.schema.codecs.base import FieldLike
from unischema.schema.codecs.media import MOST_DECODED_BYTES, Facts, MediaCodec
from unischema.schema.media import ffmpeg
from unischema.schema.media.files import VIDEO_EXTENSIONS, Cell, extension_for, not_media
from unischema.schema.values import fits_shape

_MOST_PIXELS = 8192 * 4352
_MOST_FRAMES = 5_000_000


@dataclass(frozen=True)
class VideoCodec(MediaCodec, name="video"):
    """Each cell is a video file as it was given. It is read as upright RGB frames, of the shape (frames, H, W, 3).

    Raises:
        SchemaError: The field isn't uint8 of the shape (None, None, None, 3). It may fix the height and the width.

    Example:
        >>> from unischema import UnischemaField
        >>> from unischema.codecs import VideoCodec
        >>> UnischemaField("video", "uint8", (None, None, None, 3), VideoCodec()).is_fixed_shape
        False
    """

    kind = "video"

    def check(self, field: FieldLike) -> None:
        if field.type_name != "uint8" or len(field.shape) != 4 or field.shape[::3] != (None, 3):
            raise SchemaError(
                f"Video has the dtype uint8 and the shape (None, None, None, 3), not {field.type_name} of the shape "
                f"{field.shape}. For clips of one size, read it with a `Clip` and `image_size`."
            )

    def encode(self, field: FieldLike, value: Any) -> bytes:
        if not isinstance(value, bytes | memoryview):
            raise DataError(f"it is a {type(value).__name__}. Give this field the content of an MP4, WebM or MKV file.")
        return self.checked_file(field, value)

    def examine(self, cell: Cell) -> Facts:
        if extension_for(head := cell.read(0, 64)) not in VIDEO_EXTENSIONS:
            raise not_media(head, "video", "MP4, WebM or MKV")
        limit = {"max_pixels": str(_MOST_PIXELS)}
        with cell.faults("video"), ffmpeg.open_container(cell, options=limit) as container:
            ffmpeg.check_matroska_not_cut(cell)
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise DataError("it has no video stream that can be decoded. For sound alone, use `codec: audio`.")
            codec = stream.codec_context
            if not 0 < codec.height * codec.width <= _MOST_PIXELS:
                raise ValueError("its header gives its frames no size, or one of more than 8192x4352")
            codec.thread_count, codec.options = 1, limit
            frames = (frame for packet in ffmpeg.packets(container, stream.index) for frame in packet.decode())
            return _described(itertools.islice(frames, _MOST_FRAMES + 1), stream)

    def check_facts(self, field: FieldLike, facts: Facts) -> None:
        if not fits_shape(size := upright_size(facts), field.shape[1:3]):
            raise DataError(
                f"its frames are {size[0]}x{size[1]}, but the field's shape is {field.shape}. "
                "Declare the sizes as None, and resize with the reader's `image_size`."
            )

    def length(self, facts: Facts) -> int:
        return len(facts["durations"])

    def decode(self, field: FieldLike, cell: Any, side_index: bytes = b"") -> Any:
        facts = self.facts(cell, side_index)
        video = blank_frames(self.length(facts), upright_size(facts))
        for position, pixels in enumerate(self.frames(Cell.of(cell), facts, range(len(video)))):
            video[position] = pixels
        return video

    def frames(self, cell: Cell, facts: Facts, positions: Sequence[int]) -> Iterator[NDArray[np.uint8]]:
        """The frames at some ascending positions, which may repeat."""
        times = frame_times(facts)[:-1].tolist()
        frames = ffmpeg.Frames(cell, facts["stream"], times, facts["size"], facts["turns"], facts["keyframes"])
        with cell.faults("video"), frames:
            for position, repeats in itertools.groupby(positions):
                yield from itertools.repeat(frames.pixels(position), len(list(repeats)))


def frame_times(facts: Facts) -> NDArray[np.int64]:
    """When each frame is first shown, and when the last one ends, in ticks of the `time_base`."""
    return np.cumsum([facts["start"], *facts["durations"]], dtype=np.int64)


def upright_size(facts: Facts) -> tuple[int, int]:
    height, width = facts["size"]
    return (width, height) if facts["turns"] % 2 else (height, width)


def blank_frames(count: int, size: tuple[int, int]) -> NDArray[np.uint8]:
    if count * size[0] * size[1] * 3 > MOST_DECODED_BYTES:
        raise DataError(
            f"{count:,} frames of {size[0]}x{size[1]} would take over 2 GiB. Read it with a `Clip`, or an `image_size`."
        )
    return np.zeros((count, *size, 3), np.uint8)


def _described(frames: Iterator[Any], stream: Any) -> Facts:
    times, keyframes, last = list[int](), [], None
    for position, frame in enumerate(frames):
        if frame.pts is None or (times and frame.pts <= times[-1]):
            raise ValueError(f"frame {position:,} has no time, or none after that of the frame before")
        if frame.is_corrupt:
            raise ValueError(f"frame {position:,} is damaged")
        if last is None:
            first = {"size": [frame.height, frame.width], "turns": ffmpeg.quarter_turns(frame), "start": frame.pts}
        keyframes += [position] if frame.key_frame else []
        times.append(frame.pts)
        last = frame
    if last is None or len(times) > _MOST_FRAMES:
        raise DataError(f"it has no frames, or more than {_MOST_FRAMES:,}. Replace it, or cut it up.")
    durations = np.diff(times).tolist()
    durations.append(last.duration or (durations or [1])[-1])
    base = stream.time_base
    timing = {"time_base": [base.numerator, base.denominator], "durations": durations, "keyframes": keyframes}
    return {"seconds": float(sum(durations) * base), "stream": stream.index, **first, **timing}
