"""`Clip`: which piece of each sound or video a reader takes."""

import math
import numbers
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from unischema.errors import UsageError
from unischema.options import check_choice, check_count


@dataclass(frozen=True)
class Clip:
    """For a reader's `clip`: take a piece of one length from each sound or video, and decode only that.

    A row that is too short is padded with zeros at its end. The reader adds a field such as `audio_length`, which
    holds the number of samples or frames before the padding.

    Args:
        seconds: The length. For a video it needs `fps` too, or the number of frames will vary from row to row.
        frames: Instead of `seconds`, a number of frames. A sound is then cut only if `fps` says how long they last.
        fps: Take the frame that is being shown at each of these instants a second. By default, consecutive frames.
        start: "random", "first" or "middle". A random start depends only on the reader's seed, the epoch and the row.

    Raises:
        UsageError: Not exactly one of `seconds` and `frames` is given, or a number isn't above zero.

    Example:
        >>> from unischema import Clip, make_reader, materialize
        >>> field = {"dtype": "float32", "shape": [None], "codec": "audio", "sample_rate": 8000}
        >>> _ = materialize([{"audio": [0.5] * 6000}], {"fields": {"audio": field}}, "sounds", engine="local")
        >>> with make_reader("sounds", clip=Clip(seconds=1)) as reader:
        ...     [(batch.audio.shape, batch.audio_length.tolist()) for batch in reader]
        [((1, 8000), [6000])]
    """

    seconds: float | None = None
    _: KW_ONLY
    frames: int | None = None
    fps: float | None = None
    start: str = "random"

    def __post_init__(self) -> None:
        if (self.seconds is None) == (self.frames is None):
            raise UsageError("Give a Clip its length in either `seconds` or `frames`.")
        if self.frames is not None:
            check_count(self.frames, "A Clip's frames")
        for name, value in (("seconds", self.seconds), ("fps", self.fps)):
            is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
            if value is not None and not (is_number and 0 < value < math.inf):
                raise UsageError(f"A Clip's {name} must be a number above zero, not {value!r}.")
        check_choice(self.start, ("random", "first", "middle"), "A Clip's start")

    def sample_count(self, rate: int) -> int | None:
        """None if the clip is a number of consecutive frames, which doesn't apply to sound."""
        seconds = self.seconds or (self.frames and self.fps and self.frames / self.fps)
        return max(round(seconds * rate), 1) if seconds else None

    @property
    def frame_count(self) -> int | None:
        """None if it depends on each video's own frame rate."""
        return self.frames or (max(round(self.seconds * self.fps), 1) if self.seconds and self.fps else None)

    def first_of(self, choices: int, seed: int) -> int:
        """Where the clip starts, among a number of possible starts."""
        choices = max(choices, 1)
        return {"first": 0, "middle": (choices - 1) // 2, "random": seed * choices >> 64}[self.start]

    def frame_positions(self, times: NDArray[np.int64], tick: Fraction, seed: int) -> list[int]:
        """`times` are when each frame is first shown and when the last one ends, in units of `tick` seconds."""
        count, frames = self.frame_count, len(times) - 1
        if self.fps is None and count:
            first = self.first_of(frames - count + 1, seed)
            return list(range(first, min(first + count, frames)))
        if self.fps is None or count is None:
            span = math.ceil(_exact(self.seconds or 0) / tick)
            first = self.first_of(int(np.searchsorted(times[:-1], times[-1] - span, "right")), seed)
            return list(range(first, int(np.searchsorted(times[:-1], times[first] + span))))
        # A container rounds each frame's time to a tick, so an instant is rounded to one too.
        offsets = np.array([math.floor(n / (_exact(self.fps) * tick) + Fraction(1, 2)) for n in range(count)])
        first = self.first_of(int(np.searchsorted(times[:-1], times[-1] - offsets[-1])), seed)
        instants = times[first] + offsets
        return list((np.searchsorted(times, instants[instants < times[-1]], "right") - 1).tolist())


def _exact(number: float) -> Fraction:
    return Fraction(float(number)).limit_denominator(1_000_000)
