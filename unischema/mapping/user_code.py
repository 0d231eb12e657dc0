"""Calling the user's own functions on a job's data."""

import contextlib
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from unischema.errors import DataError, StorageError, UsageError, short_repr
from unischema.options import import_object

_ONLY_TEXT = frozenset([str])


def resolve_function(given: Any, option: str) -> tuple[Callable[..., Any], str]:
    """A function from itself or from "package.module:name", and what messages call it."""
    function = import_object(given, option) if isinstance(given, str) else given
    if not callable(function):
        raise UsageError(f"{option} must be a function, or 'package.module:function', not {short_repr(given)}.")
    return function, given if isinstance(given, str) else getattr(given, "__qualname__", repr(given))


@contextlib.contextmanager
def blaming(where: Callable[[], str]) -> Iterator[None]:
    """Turns whatever the user's code raises, other than our data and storage errors, into one with their traceback."""
    try:
        yield
    except (DataError, StorageError):
        raise
    except (Exception, SystemExit) as error:
        theirs = error.__traceback__
        while theirs and theirs.tb_frame.f_globals.get("__name__") in (__name__, "contextlib"):
            theirs = theirs.tb_next
        shown = "".join(traceback.format_exception(type(error), error, theirs))
        raise UsageError(
            f"{where()} failed. Correct it, or have it raise unischema.errors.DataError "
            f"to reject such a sample.\n{shown.rstrip()}"
        ) from None


def rows_from(function: Callable[[Any], Any], argument: Any, where: Callable[[], str]) -> Iterator[Any]:
    """What a call gives, as dicts of entries and DataErrors. It may return one row or None, or yield any number."""
    try:
        result = function(argument)
    except BaseException:
        with blaming(where):  # entered only now, as it costs more than a short function
            raise
    if (row := as_row(result)) is not None:
        yield row
        return
    if isinstance(result, str | bytes) or not isinstance(result, Iterable):
        result = [result]
    elif hasattr(result, "to_dict"):  # a pandas frame would give its column names
        result = result.to_dict("records")
    for given in _blamed(result, where):
        if isinstance(given, DataError):
            yield given
        elif (row := as_row(given)) is not None:
            yield row
        elif given is not None:
            raise UsageError(
                f"{where()} returned a {type(given).__name__}. "
                "It must return a dict of entries by name, yield several, or return None to drop the sample."
            )


def _blamed(rows: Iterable[Any], where: Callable[[], str]) -> Iterator[Any]:
    with blaming(where):
        yield from rows


def as_row(given: Any) -> Mapping[str, Any] | None:
    """A dict with names for keys, or a named tuple, as entries. None for anything else."""
    if type(given) is dict and _ONLY_TEXT.issuperset(map(type, given)):
        return given
    if isinstance(given, tuple) and hasattr(given, "_asdict"):
        return dict(given._asdict())
    return given if isinstance(given, Mapping) and all(isinstance(name, str) for name in given) else None
