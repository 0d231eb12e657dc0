"""Lists in a cell, as JSON, Python and NumPy write them: `[1, 2]`, `['a', 'b']`, `[3 0 7]`."""

import ast
import re
import warnings
from collections.abc import Iterator
from typing import Any

from unischema.errors import DataError
from unischema.text.json_text import parse_json
from unischema.text.numbers import parse_number
from unischema.threads import parse_python

_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[\[\](),]|[^\s\[\](),'"]+|\S""", re.DOTALL)
_NUMPY_SCALAR = re.compile(r"np\.[a-z_]+\d*")
_WORDS = {"True": True, "False": False, "None": None}
_CLOSING = {"[": "]", "(": ")"}
_MAX_RANK = 32


def parse_list(text: str, max_depth: int) -> Any:
    try:
        return parse_json(text, max_depth=max_depth)
    except DataError as error:
        not_json = error
    tokens = (found[0] for found in _TOKEN.finditer(text))
    try:
        value = _value(next(tokens), tokens, min(max_depth, _MAX_RANK))
        if next(tokens, None) is None:
            return value
    except DataError:
        raise
    except (ValueError, ArithmeticError, SyntaxError, StopIteration):
        pass
    raise not_json


def _value(token: str, tokens: Iterator[str], depth: int) -> Any:
    if token in _CLOSING and depth:
        return _items(_CLOSING[token], tokens, depth - 1)
    if token[0] in "'\"":
        with warnings.catch_warnings(action="ignore"):  # ignore warnings about invalid escapes
            return ast.literal_eval(parse_python(token, "eval"))
    if token == "...":
        raise DataError("NumPy left values out of this list, and wrote `...` for them. Save it with `.tolist()`.")
    if _NUMPY_SCALAR.fullmatch(token):  # NumPy 2 writes np.float32(0.5)
        (value,) = _items(_CLOSING.get(next(tokens), ""), tokens, 0)
        return value
    return _WORDS[token] if token in _WORDS else parse_number(token)


def _items(closing: str, tokens: Iterator[str], depth: int) -> list[Any]:
    items: list[Any] = []
    commas = 0
    while (token := next(tokens)) != closing:
        if token == "," and commas == len(items) - 1:
            commas += 1
        elif commas in (0, len(items)):  # in "[1,5 2,5]" the commas may be decimal ones
            items.append(_value(token, tokens, depth))
        else:
            raise ValueError(token)
    return items
