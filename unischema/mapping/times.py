"""From a column of text to dates and timestamps.

Arrow parses the usual spelling of ISO 8601, into which the usual `format`s are rewritten first. Python's `datetime`
parses any other spelling, once for each distinct text.
"""

import datetime
import functools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unischema.schema import columns
from unischema.schema.casts.numbers import to_decimals, unscaled
from unischema.schema.casts.results import Cast, CastFunction, by_distinct, by_halves, choose
from unischema.schema.casts.scalars import cast_alike, cast_scalars
from unischema.schema.casts.target import CastTarget

EPOCHS = {"epoch_s": 0, "epoch_ms": 3, "epoch_us": 6, "epoch_ns": 9}
"""The formats of times that count from 1970, and how many decimal places of a second their units are."""

_PARTS = {
    "%Y": r"[1-9]\d{3}",
    "%m": "0[1-9]|1[0-2]",
    "%d": r"0[1-9]|[12]\d|3[01]",
    "%H": r"[01]\d|2[0-3]",
    "%M": r"[0-5]\d",
    "%S": r"[0-5]\d",
    "%f": r"\d{1,6}",
}
_DAY, _MINUTE, _ZONE = r"-\d\d-\d\d", r"[T ]\d\d:\d\d", r"(Z|[-+]([01]\d|2[0-3]):?[0-5]\d)"
_MICROSECONDS, _NANOSECONDS = rf"{_MINUTE}(:\d\d(\.\d{{1,6}})?)?", rf"{_MINUTE}:\d\d\.\d{{7,9}}"
_USUAL = (
    (rf"^[1-9]\d{{3}}{_DAY}({_MICROSECONDS})?$", pa.timestamp("us")),
    (rf"^[1-8]\d{{3}}{_DAY}{_MICROSECONDS}{_ZONE}$", pa.timestamp("us", "UTC")),
    (rf"^(19|20|21)\d\d{_DAY}{_NANOSECONDS}$", pa.timestamp("ns")),
    (rf"^(19|20|21)\d\d{_DAY}{_NANOSECONDS}{_ZONE}$", pa.timestamp("ns", "UTC")),
)
_BELOW_MICROSECONDS = re.compile(r"[.,]\d{6}(\d+)")
_YEAR_FIRST = re.compile(r"\A(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)")
# `fromisoformat` alone takes any digit for the T, and 12.30 for a fraction of a second.
_ISO_TIME = re.compile(
    r"\d{4}(-\d\d-\d\d|\d{4}|-?W\d\d(-?\d)?)"
    r"(\D(\d\d(Z|\+[\d:]+)?|\d\d:?\d\d(:?\d\d([.,]\d+)?)? ?(Z|[-+][\d:]+)?))?",
    re.ASCII,
)
_FIRST, _LAST = np.datetime64(datetime.datetime.min), np.datetime64(datetime.datetime.max)


def cast_times(words: pa.Array, time_format: str | None, target: CastTarget, refuse: CastFunction) -> Cast:
    """From ISO 8601, or from a `strptime` pattern. `refuse` is for the words that are neither."""

    def cast_others(distinct: pa.Array) -> Cast:
        moments = [_moment(word, time_format) for word in distinct.to_pylist()]
        is_sound = np.array([moment is not None for moment in moments])
        return choose(distinct, is_sound, refuse, lambda _: cast_scalars([m for m in moments if m is not None], target))

    def cast(words: pa.Array, spellings: tuple[tuple[str, pa.DataType], ...]) -> Cast:
        if not spellings:
            return by_distinct(words, cast_others)
        pattern, kind = spellings[0]

        def parse(usual: pa.Array) -> Cast:
            iso = pc.replace_substring_regex(usual, *rewriting) if rewriting else usual
            return cast_alike(iso.cast(kind), target)

        is_usual = columns.matches(words, pattern)
        return choose(words, is_usual, lambda rest: cast(rest, spellings[1:]), lambda w: by_halves(w, parse, refuse))

    if time_format is None:
        if (plain := columns.cast_or_none(words, pa.timestamp("us"))) and columns.to_numpy(plain).min() >= _FIRST:
            return cast_alike(plain, target)
        rewriting = None
        return cast(words, _USUAL)
    rewriting = _as_iso(time_format)
    return cast(words, ((rewriting[0], pa.timestamp("us")),) if rewriting else ())


def cast_epochs(numerals: pa.Array, time_format: str, target: CastTarget, refuse: CastFunction) -> Cast:
    """From valid numbers that count from 1970. A time beyond the year 9999 is taken for a mistake in the unit."""
    unit = "ns" if "ns" in (time_format[-2:], getattr(target.kind, "unit", None)) else "us"
    places = EPOCHS[f"epoch_{unit}"] - EPOCHS[time_format]
    exact, errors = to_decimals(numerals, pa.decimal128(19, places), target.column_name)
    counts, is_wrong = unscaled(exact, np.int64)
    moments = counts.view(f"datetime64[{unit}]")
    is_wrong[list(errors)] = True
    if unit == "us":
        is_wrong |= (moments < _FIRST) | (moments > _LAST)
    return choose(numerals, is_wrong, lambda _: cast_alike(moments[~is_wrong], target), refuse)


@functools.cache
def _as_iso(time_format: str) -> tuple[str, str] | None:
    """A regular expression for a format of padded numbers, and the replacement that gives ISO 8601."""
    pieces = re.split("(%.?)", time_format)
    used = pieces[1::2]
    if len(set(used)) < len(used) or not {"%Y", "%m", "%d"} <= set(used) <= _PARTS.keys():
        return None
    pattern = "".join(f"({_PARTS[piece]})" if piece in _PARTS else re.escape(piece) for piece in pieces)
    groups = (rf"\{used.index(part) + 1}" if part in used else "00" for part in _PARTS)
    return f"^{pattern}$", "{}-{}-{}T{}:{}:{}.{}".format(*groups)


def _moment(word: str, time_format: str | None) -> datetime.datetime | np.datetime64 | None:
    word = word if time_format else _YEAR_FIRST.sub(lambda day: f"{day[1]}-{day[2]:0>2}-{day[3]:0>2}", word)
    try:
        if time_format:
            return datetime.datetime.strptime(word, time_format)
        if not _ISO_TIME.fullmatch(word := word.replace(" UTC", "Z")):
            return None
        moment = datetime.datetime.fromisoformat(word)
        moment = moment.astimezone(datetime.UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        return None
    finer = _BELOW_MICROSECONDS.search(word)
    digits = finer[1].rstrip("0") if finer else ""
    if not digits:
        return moment
    if len(digits) > 3 or not 1678 <= moment.year <= 2261:
        return None
    return np.datetime64(moment, "ns") + np.timedelta64(int(digits.ljust(3, "0")), "ns")
