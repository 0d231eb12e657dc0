"""The named tuples that readers yield."""

import collections
import functools
import keyword
import re
from typing import Any


@functools.cache
def row_type(names: tuple[str, ...]) -> Any:
    """A picklable named tuple class. A name that can't be an attribute is adjusted: `class` gives `class_`."""
    make_type: Any = collections.namedtuple
    row = make_type("Row", attribute_names(names))
    row.__reduce__ = lambda self: (_rebuild, (names, tuple(self)))
    return row


def attribute_names(names: tuple[str, ...]) -> list[str]:
    attributes: list[str] = []
    for name in names:
        attribute = name if name.isidentifier() else re.sub(r"\W", "_", name, flags=re.ASCII)
        attribute = attribute.lstrip("_")
        if not attribute.isidentifier():
            attribute = f"f_{attribute}"
        while keyword.iskeyword(attribute) or attribute in attributes or (attribute != name and attribute in names):
            attribute += "_"
        attributes.append(attribute)
    return attributes


def _rebuild(names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return row_type(names)(*values)
