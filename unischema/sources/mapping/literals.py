"""From text to a value of a field's type. What is ambiguous, such as 1,5 or 01/02/2024, is never guessed."""

import datetime
import re
import reprlib
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np

from unischema.errors import DataError

_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.ASCII | re.IGNORECASE)
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0", "0.0"), False
)
_BELOW_MICROSECONDS = re.compile(r"[.,]\d{6}(\d+)")
_YEAR_FIRST = re.compile(r"\A(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)")
_FORMS = {
    "bool": "true or false",
    "date": "a date such as 2024-01-31",
    "timestamp": "a time such as 2024-01-31T12:00:00",
}


def parse_literal(text: str, type_name: str) -> Any:
    """A value for the field's codec to check; None for a blank, unless the type is text."""
    if type_name in ("str", "bytes"):
        return text
    word = text.strip()
    if not word:
        return None
    try:
        if type_name == "bool":
            return _BOOLEANS[word.lower()]
        return _moment(word) if type_name in ("date", "timestamp") else _number(word)
    except (KeyError, ValueError, OverflowError, InvalidOperation):
        form = _FORMS.get(type_name, "a number such as 12 or -1234.5")
        remedy = ", or give the field `classes`" if "int" in type_name and word[0].isalpha() else ""
        raise DataError(f"{reprlib.repr(word)} isn't {form}. Correct it, change the field's dtype{remedy}.") from None


def _number(word: str) -> int | float | Decimal:
    if word.isascii() and word.isdigit():
        return int(word)
    word = word.replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(word):
        raise ValueError(word)
    # A Decimal stays exact until the field's type is applied.
    number = Decimal(word)
    return number if number.is_finite() else float(number)


def _moment(word: str) -> Any:
    word = _YEAR_FIRST.sub(lambda date: f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}", word)
    moment = datetime.datetime.fromisoformat(word.replace(" UTC", "Z"))
    if moment.tzinfo is not None:
        moment = moment.astimezone(datetime.UTC).replace(tzinfo=None)
    finer = _BELOW_MICROSECONDS.search(word)
    digits = finer[1].rstrip("0") if finer else ""
    if not digits:
        return moment
    if len(digits) > 3 or not 1678 <= moment.year <= 2261:
        raise ValueError(word)
    return np.datetime64(moment, "ns") + np.timedelta64(int(digits.ljust(3, "0")), "ns")
