"""What a Python function consists of: its syntax tree, and the names and modules that it uses.

Unlike its bytecode, the tree is the same under every version of Python.
"""

import ast
import dis
import functools
import linecache
import types
import warnings
from collections.abc import Iterator
from typing import Any

from unischema.threads import parse_python

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def definition_of(function: types.FunctionType) -> Definition | None:
    """None if the function has no source text, or if its file was edited after it was imported."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    compiled, definitions = _compiled("".join(linecache.getlines(code.co_filename, function.__globals__)))
    if code not in compiled:
        return None
    found = [
        node for node in definitions.get(code.co_firstlineno, ()) if getattr(node, "name", "<lambda>") == code.co_name
    ]
    if len(found) > 1:  # several lambdas on one line: the innermost that holds any of the instructions
        found = [node for node in found if _holds(node.body, code)]
    return found[-1] if found else None


def canonical(node: Any) -> Any:
    """A tree as lists, without docstrings and without the empty attributes that later versions of Python add."""
    if isinstance(node, ast.Constant):
        return [node.value]
    if isinstance(node, list):
        return [canonical(each) for each in node if not (type(each) is ast.Expr and type(each.value) is ast.Constant)]
    if isinstance(node, ast.AST):
        return [type(node).__name__, *([name, canonical(value)] for name, value in ast.iter_fields(node) if value)]
    return node


@functools.lru_cache(32)
def _compiled(text: str) -> tuple[set[types.CodeType], dict[int, list[Definition]]]:
    """The code that a file compiles to, and its definitions by their first lines, outer ones first."""
    try:
        with warnings.catch_warnings(action="ignore"):  # importing the file has shown them
            tree = parse_python(text)
            compiled = set(codes_in(compile(tree, "<source>", "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return set(), {}
    definitions: dict[int, list[Definition]] = {}
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            definitions.setdefault([*getattr(node, "decorator_list", ()), node][0].lineno, []).append(node)
    return compiled, definitions


def _holds(node: Any, code: types.CodeType) -> bool:
    first, last = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    spans = (((line, start), (end_line, end)) for line, end_line, start, end in code.co_positions() if end)
    return any(first <= start and end <= last for start, end in spans)


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


def closed_over(function: types.FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}  # skips unassigned cells


def all_names(function: types.FunctionType) -> set[str]:
    """The names of the globals and attributes that the function uses."""
    return {name for code in codes_in(function.__code__) for name in code.co_names}


def _instructions(function: types.FunctionType) -> list[dis.Instruction]:
    steps = (step for code in codes_in(function.__code__) for step in dis.get_instructions(code))
    return [step for step in steps if step.opname != "EXTENDED_ARG"]


def global_names(function: types.FunctionType) -> set[str]:
    return {step.argval for step in _instructions(function) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}


def imports_of(function: types.FunctionType) -> Iterator[str]:
    """The dotted names that its import statements give, with a leading dot for each level of a relative one."""
    steps = _instructions(function)
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            for name in names.argval or ("",):
                yield "." * level.argval + ".".join(filter(None, (step.argval, name)))
