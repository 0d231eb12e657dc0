"""Hashing values and code, alike in every process, and never alike for two that could act differently."""

import copyreg
import dataclasses
import enum
import functools
import hashlib
import inspect
import json
import logging
import os
import pathlib
import sys
import threading
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from unischema.engines.user_code import imported_trees, is_users
from unischema.write.plan.function_code import (
    all_names,
    canonical,
    closed_over,
    definition_of,
    global_names,
    imports_of,
)
from unischema.write.plan.opened_files import OpenedFiles

_PLAIN = (type(None), bool, int, float, complex, str, type(...))
_IGNORED_TYPES = (logging.Logger, type(threading.Lock()), type(threading.RLock()), type(os.environ))
"""Their state differs from run to run, and decides no row."""
_DYNAMIC_LOOKUPS = frozenset({"globals", "__import__", "import_module"})
_PICKLE_PROTOCOL = 4


class Description:
    """Hashes the user's own code by content, library code by name, and any other object by its pickled state."""

    def __init__(self, options: Any, transform: Any, with_files: bool = False) -> None:
        """With `with_files`, the content of the files that the code names counts too."""
        self.obstacle: str | None = None
        """The first value that couldn't be described. Only its type goes into the hash."""
        self._transform = transform
        self._files = OpenedFiles() if with_files else None
        # Each value is kept alive beside its digest, so that no other object can reuse its id().
        self._done: dict[int, tuple[Any, str]] = {}
        self._depths: dict[int, int] = {}
        # Globals are queued and described once each, not recursively, so a long chain of calls can't overflow the
        # stack.
        self._seen_globals: set[tuple[int, str]] = set()
        self._pending_globals: list[tuple[str, Any]] = []
        try:
            described, used = self._of([options, transform]), []
            while self._pending_globals:
                self._pending_globals.sort(key=lambda each: each[0])
                name, value = self._pending_globals.pop()
                used.append([name, self._of(value)])
            files, are_all_known = self._files.resolve() if self._files else ([], True)
            # Other code, such as a source's `read`, is expected to open its inputs.
            if transform is not None and not are_all_known:
                self.obstacle = self.obstacle or "a file whose path is known only when it runs"
            self.digest = _hash([described, sorted(used), files])
        except RecursionError:
            self.digest, self.obstacle = "", "a value that is nested too deeply"

    def _of(self, value: Any) -> str:
        if self._files and isinstance(value, str | pathlib.PurePath):
            self._files.note_value(str(value))
        if type(value) in _PLAIN:
            return hex(value) if type(value) is int else repr(value)
        if id(value) in self._done:
            return self._done[id(value)][1]
        if id(value) in self._depths:
            return f"<{len(self._depths) - self._depths[id(value)]} above>"
        self._depths[id(value)] = len(self._depths)
        found = _hash(self._members(value))
        del self._depths[id(value)]
        self._done[id(value)] = value, found
        return found

    def _members(self, value: Any) -> list[str]:
        kind = type(value)
        if kind in (list, tuple):
            return [kind.__name__, *map(self._of, value)]
        if kind in (dict, types.MappingProxyType):
            return ["dict", *(self._of(each) for item in value.items() for each in item)]
        if kind in (set, frozenset):
            return [kind.__name__, *sorted(map(self._of, value))]
        if kind in (bytes, bytearray):
            return [kind.__name__, hashlib.sha256(value).hexdigest()]
        return ["object", *map(self._of, self._parts(value))]

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, _IGNORED_TYPES) or value is sys.stdout or value is sys.stderr:
            return ["nothing"]
        if isinstance(value, types.ModuleType):
            return [value.__name__, _modules([value.__name__], "") if is_users(value.__name__) else None]
        if isinstance(value, types.FunctionType):
            return self._function_parts(value)
        if isinstance(value, types.CodeType):
            names = (value.co_names, value.co_varnames, value.co_freevars)
            arguments = (value.co_argcount, value.co_kwonlyargcount)
            return [value.co_code, value.co_exceptiontable, value.co_consts, names, arguments]
        if isinstance(value, type):
            if not is_users(value.__module__) and value is not type(self._transform):
                return [_library_name(value)]
            members = {name: each for name, each in vars(value).items() if _is_declared(name, each)}
            if dataclasses.is_dataclass(value):  # these stand for its generated methods, which have no source text
                members[""] = [(each.name, each.default_factory, each.compare) for each in dataclasses.fields(value)]
            return [value.__name__, members, value.__bases__, type(value), getattr(value, "__members__", None)]
        if isinstance(value, pathlib.PurePath):  # versions of Python pickle these differently
            return ["path", str(value)]
        return [type(value), *self._object_parts(value)]

    def _function_parts(self, function: types.FunctionType) -> list[Any]:
        # The transform itself is read even when it is installed as a library.
        if function is self._transform or is_users(function.__module__):
            if dynamic := _DYNAMIC_LOOKUPS & all_names(function):
                self.obstacle = self.obstacle or f"{min(dynamic)}() in {function.__name__}"
            if {"eval", "exec"} & global_names(function):
                self.obstacle = self.obstacle or f"eval() or exec() in {function.__name__}"
            definition = definition_of(function)
            if self._files:
                self._files.note_function(function, definition)
            text = [canonical(definition.args), canonical(definition.body)] if definition else function.__code__
            imported = _modules(list(imports_of(function)), function.__globals__.get("__package__") or "")
            closed, attributes = closed_over(function), all_names(function) - {"__file__"}
            # Where a module lies is left out, so that a job is the same from another checkout.
            self._note_globals(function.__globals__, global_names(function) - {"__file__"}, attributes, set())
            for module in filter(_is_users_module, closed.values()):
                self._note_globals(vars(module), attributes, attributes, set())
            return [text, [function.__defaults__, function.__kwdefaults__, closed], imported, vars(function)]
        if "<" not in function.__code__.co_qualname:
            return [_library_name(function)]
        # A library made this function at run time, as a decorator does, so describe it by what it captures.
        cells = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
        dispatched = getattr(function, "registry", None)
        return [function.__code__.co_qualname, function.__defaults__, cells if dispatched is None else dispatched]

    def _note_globals(
        self, namespace: Mapping[str, Any], names: set[str], attributes: set[str], visited: set[int]
    ) -> None:
        """Note these names' values. Where one is a module of the user's, also note those of its `attributes`."""
        for name in namespace.keys() & names:
            value = namespace[name]
            if (id(namespace), name) not in self._seen_globals:
                self._seen_globals.add((id(namespace), name))
                self._pending_globals.append((f"{namespace.get('__name__')}.{name}", value))
            if _is_users_module(value) and id(vars(value)) not in visited:
                visited.add(id(vars(value)))
                self._note_globals(vars(value), attributes, attributes, visited)

    def _object_parts(self, value: Any) -> list[Any]:
        if isinstance(value, enum.Enum):
            return [value.name, value.value]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, functools.cached_property):
            return [value.func]
        if isinstance(value, classmethod | staticmethod):
            return [value.__func__]
        if isinstance(value, np.ndarray) and type(value) is np.ndarray and not value.dtype.hasobject:
            return [value.dtype.descr, value.shape, value.tobytes()]
        if isinstance(value, set | frozenset):  # pickle would list its members in the order of this process
            return [set(value), getattr(value, "__dict__", None)]
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            reduced: Any = reduce(value) if reduce else value.__reduce_ex__(_PICKLE_PROTOCOL)
        except Exception:
            self.obstacle = self.obstacle or f"a {type(value).__name__}"
            return []
        if isinstance(reduced, str):  # a name, as of a built-in function or of one with a cache
            return [getattr(value, "__module__", None), reduced, getattr(value, "__wrapped__", None)]
        return [list(each) if isinstance(each, Iterator) else each for each in reduced]


def _is_declared(name: str, member: Any) -> bool:
    """Whether a class's member is the user's, not the bookkeeping of Python, `enum`, `dataclasses` or `abc`."""
    is_bookkeeping = (name.startswith("_") and name.endswith("_")) or name == "_abc_impl"
    if not inspect.isfunction(member):
        return not is_bookkeeping
    is_generated = "__create_fn__" in getattr(inspect.unwrap(member), "__code__", member.__code__).co_qualname
    return not is_generated and member.__globals__.get("__name__") not in ("enum", "dataclasses")


def _is_users_module(value: Any) -> bool:
    return isinstance(value, types.ModuleType) and is_users(value.__name__)


def _hash(members: list[Any]) -> str:
    return hashlib.sha256(json.dumps(members).encode()).hexdigest()


def _modules(names: list[str], package: str) -> dict[str, Any]:
    return {name: canonical(tree) for name, tree in imported_trees(names, package).items()}


def _library_name(value: Any) -> str:
    """Our own classes may move between modules from one release to the next."""
    module = str(value.__module__)
    return f"{'unischema' if module.startswith('unischema.') else module}.{value.__qualname__}"
