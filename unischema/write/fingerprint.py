"""A job's fingerprint: a hash of all that decides its rows, other than the input itself."""

import ast
import dataclasses
import functools
import hashlib
import inspect
import json
import re
import textwrap
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from unischema.options import import_object
from unischema.schema import Unischema
from unischema.write.job import Job
from unischema.write.user_code import is_users

_DEEPEST = 20


def digest(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def fingerprint(job: Job, schema: Unischema) -> str:
    layout = {name: getattr(job.output, name) for name in ("row_group_mb", "row_group_rows", "shuffle_seed")}
    description = {
        "source": job.source.describe(),
        "transform": resolved_transform(job),
        "schema": schema.to_json(),
        "output": {
            name: float(value) if name == "row_group_mb" else value
            for name, value in layout.items()
            if value is not None
        },
    }
    return digest(_describe(description, ()))


def resolved_transform(job: Job) -> Any:
    transform = job.source.transform
    return import_object(transform, "source.transform") if isinstance(transform, str) else transform


def _describe(value: Any, above: tuple[int, ...]) -> Any:
    """A JSON form that is the same in every process. The user's own code is followed; a library's is named."""
    if value is None or isinstance(value, str | int | float):
        return value
    if id(value) in above or len(above) > _DEEPEST:
        return "..."
    inner = functools.partial(_describe, above=(*above, id(value)))
    if isinstance(value, Mapping):
        return {str(key): inner(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [inner(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(json.dumps(inner(each), sort_keys=True) for each in value)
    if isinstance(value, bytes | np.ndarray):
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return inner(value.tolist())
        return hashlib.sha256(value if isinstance(value, bytes) else value.tobytes()).hexdigest()
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, types.MethodType):
        return inner([value.__func__, value.__self__])
    if isinstance(value, types.ModuleType):
        return [value.__name__, _source_of(value)] if is_users(value.__name__) else value.__name__
    if callable(value) and hasattr(value, "__wrapped__") and not isinstance(value, types.FunctionType):
        return inner(value.__wrapped__)
    if isinstance(value, types.FunctionType):
        # The transform itself is read even when it is installed as a library.
        if len(above) <= 1 or is_users(value.__module__):
            return [_source_of(value) or _bytecode(value.__code__), inner(_inputs_of(value))]
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, type):
        if not is_users(value.__module__):
            return f"{value.__module__}.{value.__qualname__}"
        members = {name: each for name, each in vars(value).items() if inspect.isfunction(each) or name[0] != "_"}
        return [value.__name__, inner(members), inner(value.__bases__)]
    if dataclasses.is_dataclass(value) or (is_users(type(value).__module__) and hasattr(value, "__dict__")):
        names = [each.name for each in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else vars(value)
        return [inner(type(value)), {name: inner(getattr(value, name)) for name in names}]
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _source_of(code: Any) -> str | None:
    """Source without its comments and layout."""
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(code))))
    except (OSError, TypeError, SyntaxError):
        return None


def _bytecode(code: types.CodeType) -> list[Any]:
    constants = [_bytecode(c) if isinstance(c, types.CodeType) else _describe(c, ()) for c in code.co_consts]
    return [code.co_code.hex(), list(code.co_names), constants]


def _inputs_of(function: types.FunctionType) -> list[Any]:
    """The defaults, closed-over values and globals that a function uses."""
    names: set[str] = set()
    pending = [function.__code__]
    while pending:
        code = pending.pop()
        names.update(code.co_names)
        pending += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    used = {name: function.__globals__[name] for name in names if name in function.__globals__}
    return [function.__defaults__, function.__kwdefaults__, inspect.getclosurevars(function).nonlocals, used]
