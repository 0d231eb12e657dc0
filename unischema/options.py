"""Checks on what users type: option names and values, `module:name` references, and optional libraries."""

import dataclasses
import difflib
import importlib
import os
import typing
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any, TypeVar

from unischema.errors import MissingDependencyError, UsageError, short_repr

T = TypeVar("T")


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the right ones."""
    names = list(known)
    by_lower_case = {each.lower(): each for each in names}
    close = [by_lower_case[each] for each in difflib.get_close_matches(str(name)[:200].lower(), by_lower_case, n=1)]
    choices = f"Choose from: {', '.join(names[:40])}{', ...' if len(names) > 40 else ''}."
    return f"Did you mean {close[0]!r}? {choices}" if close else choices


def check_keys(given: Iterable[object], known: Iterable[str], where: str) -> None:
    names = list(known)
    for key in given:
        if key not in names:
            raise UsageError(f"{where}: unknown key {key!r}. {suggest(key, names)}")


def check_choice(value: object, choices: Iterable[str], name: str) -> None:
    names = list(choices)
    if value not in names:
        raise UsageError(f"{name} can't be {short_repr(value)}. {suggest(value, names)}")


def check_count(value: object, name: str, minimum: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < minimum:
        raise UsageError(f"{name} must be a whole number of at least {minimum}, not {short_repr(value)}.")


def usable_cores() -> int:
    """The default for a number of workers."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def from_mapping(cls: type[T], given: object, where: str) -> T:
    """Build a dataclass from a section of a job file, checking its keys and its values' types."""
    import pydantic

    if not isinstance(given, Mapping):
        raise UsageError(f"{where} must be a mapping of keys to values, not {short_repr(given)}.")
    fields = {field.name: field for field in dataclasses.fields(cls) if field.init}  # type: ignore[arg-type]
    check_keys(given, fields, where)
    for name, field in fields.items():
        if name not in given and field.default is field.default_factory is dataclasses.MISSING:
            raise UsageError(f"{where}: the key {name!r} is missing. Add it.")
    hints = typing.get_type_hints(cls)
    config = pydantic.ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)
    values = {}
    for name, value in given.items():
        try:
            (values[name],) = pydantic.TypeAdapter(tuple[hints[name]], config=config).validate_python(  # type: ignore[valid-type]
                (value,)
            )
        except pydantic.ValidationError as error:
            wanted = "; or ".join(dict.fromkeys(problem["msg"].lower() for problem in error.errors()))
            shown = "this value" if name == "storage_options" else repr(value)
            raise UsageError(f"{where}.{name} can't be {shown}: {wanted}.") from None
        if isinstance(value, bool) and not isinstance(values[name], bool):
            raise UsageError(f"{where}.{name} can't be {value}: it takes a number.")
    return cls(**values)


def import_object(reference: str, what: str) -> Any:
    """Resolve `package.module:name`."""
    module_name, colon, name = reference.partition(":")
    if not (module_name and colon and name):
        raise UsageError(f"{what} must look like 'package.module:name', not {reference!r}.")
    try:
        found: Any = importlib.import_module(module_name)
    except Exception as error:
        raise UsageError(
            f"{what} {reference!r} can't be imported ({type(error).__name__}: {error}). "
            "Put the module beside the job file, or install it."
        ) from error
    for part in name.split("."):
        if not hasattr(found, part):
            public = [known for known in dir(found) if not known.startswith("_")]
            raise UsageError(f"{what} {reference!r}: there is no {part!r}. {suggest(part, public)}")
        found = getattr(found, part)
    return found


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional library, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingDependencyError(
            f"{purpose} needs {module}, which can't be imported ({error}). "
            f"Install the [{extra}] extra: pip install '.[{extra}]' in unischema's checkout."
        ) from error
