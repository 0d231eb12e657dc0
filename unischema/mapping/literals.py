"""From a column of text to a field's type. What is ambiguous, such as 1,5 or 01/02/2024, is never guessed."""

import reprlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unischema.mapping import times
from unischema.schema import columns
from unischema.schema.casts.numbers import cast_numerals
from unischema.schema.casts.results import Cast, CastFunction, around_nulls, choose, refusal
from unischema.schema.casts.scalars import cast_alike
from unischema.schema.casts.target import CastTarget
from unischema.text.numbers import number_pattern

_TRUE = ("true", "t", "yes", "y", "1", "1.0")
_FALSE = ("false", "f", "no", "n", "0", "0.0")
_MOST_DIGITS = 4300
_FORMS = {
    "bool": "true or false",
    "date": "a date such as 2024-01-31",
    "timestamp": "a time such as 2024-01-31T12:00:00",
}


def cast_text(text: pa.Array, target: CastTarget, decimal: str | None = None, time_format: str | None = None) -> Cast:
    """From text with no nulls, to a type that isn't text. A blank is a null."""
    refuse = refusal(target.kind, lambda word: _reason(word, target.type_name, decimal, time_format))

    def cast(words: pa.Array) -> Cast:
        if target.type_name == "bool":
            found = pc.index_in(pc.ascii_lower(words), value_set=columns.text_column(_TRUE + _FALSE))
            is_known = ~columns.null_mask(found)
            truths = (columns.to_numpy(found) < len(_TRUE))[is_known]
            return choose(words, is_known, refuse, lambda _: cast_alike(truths, target))
        if time_format in times.EPOCHS:
            return _numbers(words, ".", lambda counts: times.cast_epochs(counts, time_format, target, refuse), refuse)
        if target.type_name in ("date", "timestamp"):
            return times.cast_times(words, time_format, target, refuse)
        if decimal != "," and (plain := _plain_numbers(words, target)) is not None:
            return cast_alike(plain, target)
        return _numbers(words, decimal or ".", lambda numerals: cast_numerals(numerals, target), refuse)

    words = text.cast(pa.string())
    if _may_have_padding(words):
        words = pc.utf8_trim_whitespace(words)
    return around_nulls(words, np.diff(columns.offsets(words)) == 0, target.kind, cast)


def _bytes_of(words: pa.Array) -> NDArray[np.uint8]:
    bounds = columns.offsets(words)
    return columns.binary_data(words)[bounds[0] : bounds[-1]]


def _may_have_padding(words: pa.Array) -> bool:
    """Every kind of space begins and ends with a byte outside printable ASCII."""
    data = _bytes_of(words).view(np.int8)
    if not len(data) or data.min() > ord(" "):
        return False
    bounds = columns.offsets(words) - columns.offsets(words)[0]
    return bool(min(data.take(edges, mode="clip").min() for edges in (bounds, bounds - 1)) <= ord(" "))


def _plain_numbers(words: pa.Array, target: CastTarget) -> pa.Array | None:
    """The words as numbers, if all are short and have no letters. Arrow reads those as `_numbers` does."""
    kind = pa.float64() if target.type_name.startswith("float") else pa.int64()
    is_plain = _bytes_of(words).max() <= ord("9") and np.diff(columns.offsets(words)).max() < 100
    return columns.cast_or_none(words, kind) if is_plain and target.type_name != "decimal" else None


def _numbers(words: pa.Array, mark: str, cast: CastFunction, refuse: CastFunction) -> Cast:
    """Cast numbers whose decimal mark is `mark`. The other mark is refused, as it may separate thousands."""
    if _bytes_of(words).max() > 127:
        words = pc.replace_substring(words, "\N{MINUS SIGN}", "-")
    is_number = columns.matches(words, f"^{number_pattern(mark, infinite=True)}$")
    is_number &= np.diff(columns.offsets(words)) <= _MOST_DIGITS
    if mark == ".":
        return choose(words, is_number, refuse, cast)
    return choose(words, is_number, refuse, lambda numbers: cast(pc.replace_substring(numbers, mark, ".")))


def _reason(word: str, type_name: str, decimal: str | None, time_format: str | None) -> str:
    form = _FORMS.get(type_name, "a number such as 12 or -1234.5")
    remedy = ", or give the field `classes`" if "int" in type_name and word[0].isalpha() else ""
    if time_format:
        form, remedy = f"a time in the format {time_format!r}", " or its `format`"
    elif type_name in ("date", "timestamp"):
        remedy = ', or give it a `format` in source.fields, such as "%d.%m.%Y" or epoch_ms'
    elif decimal == ",":
        form = 'a number such as 12 or -1234,5, as `decimal: ","` asks'
    elif "," in word and type_name != "bool":
        remedy = ', or set `decimal: ","` if that is a decimal comma'
    return f"{reprlib.repr(word)} isn't {form}. Correct it, change the field's dtype{remedy}."
