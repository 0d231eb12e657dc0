"""JSON and JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, BinaryIO

from unischema.errors import DataError
from unischema.text.decoding import decode, read_lines

MAX_DEPTH = 100

_STRING_OR_BRACKET = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[\[\]{}]', re.DOTALL)
_HINTS = (
    (re.compile(r"//|/\*|#"), "JSON has no comments"),
    (re.compile(r"['“”‘’]"), "JSON needs straight double quotes"),
    (re.compile(r",?\s*[\]}]"), "JSON allows no comma before a closing bracket"),
    (re.compile(r"True|False|None"), "JSON spells them true, false and null"),
    (re.compile(r"<"), "this looks like HTML or XML"),
    (re.compile(r"\s*\Z"), "the text ends too soon"),
)


def parse_json(
    data: bytes | str, name: str | None = None, *, encoding: str | None = None, max_depth: int = MAX_DEPTH
) -> Any:
    """One JSON value. A key that an object holds twice is refused, as one of its values would be lost."""
    text = data.removeprefix("\ufeff") if isinstance(data, str) else decode(data, name, encoding=encoding)
    if not text or text.isspace():
        raise DataError("it is empty, where JSON was expected. Write the file again.", source=name)
    return _parse(text, name, None, max_depth)


def read_json_lines(
    stream: BinaryIO, name: str | None = None, *, encoding: str | None = None, max_depth: int = MAX_DEPTH
) -> Iterator[tuple[int, Any]]:
    """The line number and value of each line that isn't blank."""
    for number, line in enumerate(read_lines(stream, name, encoding=encoding), 1):
        if line.strip():
            yield number, _parse(line.rstrip(), name, number, max_depth)


def too_deep(max_depth: int, name: str | None, where: str = "it") -> DataError:
    return DataError(
        f"{where} is nested more than {max_depth} levels deep. If that is right, raise max_depth.",
        source=name,
    )


def cause_of(error: Exception) -> str:
    """Why `json` refused a text. Python's message for a huge number is replaced, as it advises lifting a limit."""
    return "a number has thousands of digits" if "integer string conversion" in str(error) else str(error)


def _parse(text: str, name: str | None, line: int | None, max_depth: int) -> Any:
    where = "it" if line is None else f"line {line}"
    if deeper_than(text, max_depth):
        raise too_deep(max_depth, name, where)
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        hint = next((f"; {hint}" for pattern, hint in _HINTS if pattern.match(text, error.pos)), "")
        remedy = "Correct it" if line is None else "Each line must hold one whole JSON value"
        reason = (
            f"line {line or error.lineno}, column {error.colno} is not valid JSON "
            f"({error.msg.removesuffix(' at')}{hint}). {remedy}."
        )
    except RecursionError:
        reason = f"{where} is nested more deeply than Python can parse. Flatten it."
    except ValueError as error:
        reason = f"{where} can't be read as JSON: {cause_of(error)}."
    raise DataError(reason, source=name)


def deeper_than(text: str, limit: int) -> bool:
    if text.count("[") + text.count("{") <= limit:
        return False
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        first = text[token.start()]
        depth += (first in "[{") - (first in "]}")
        if depth > limit:
            return True
    return False


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} twice. Remove one")
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)
