"""Choosing samples, for grep and first: by a pattern, or by an expression that can't run code."""

import ast
import contextlib
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from unischema.errors import DataError, UsageError
from unischema.tar.samples import TarSample
from unischema.tartools.inputs import Reading, sample_error, value_of
from unischema.threads import parse_python

Test = Callable[[TarSample], bool]
_Term = Callable[["_Fields"], Any]


def selected(
    samples: Iterable[TarSample], tests: list[Test], reading: Reading, invert: bool = False
) -> Iterator[TarSample]:
    for sample in samples:
        try:
            if all(test(sample) for test in tests) != invert:
                yield sample
        except DataError as error:
            reading.fail(error)


def pattern_test(patterns: list[str], fields: list[str], fixed: bool, ignore_case: bool) -> Test:
    """A test for any pattern in any of the fields. A byte order mark and a final line end are ignored."""
    compiled = [regex(re.escape(pattern) if fixed else pattern, ignore_case) for pattern in patterns]

    def test(sample: TarSample) -> bool:
        values = [value for name in fields if (value := value_of(sample, name)) is not None]
        return any(pattern.search(_text(value)) for value in values for pattern in compiled)

    return test


def regex(pattern: str, ignore_case: bool = False) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.IGNORECASE if ignore_case else 0)
    except re.error as error:
        raise UsageError(f"{pattern!r} is not a regular expression ({error}). Escape its symbols.") from None


def expression_test(expression: str) -> Test:
    """A Python expression over the sample `_`, interpreted here. Comparing a missing field gives False."""
    try:
        term = _as_condition(parse_python(expression.strip(), "eval").body)
    except (SyntaxError, RecursionError) as error:
        raise UsageError(f"--select {expression!r} is not a Python expression ({error}).") from None

    def test(sample: TarSample) -> bool:
        try:
            return bool(term(_Fields(sample)))
        except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
            raise sample_error(sample, f"--select fails on it ({error}). Change the expression.") from None

    return test


class _Fields:
    def __init__(self, sample: TarSample) -> None:
        self._sample = sample

    def __getitem__(self, name: str) -> bytes | str:
        value = value_of(self._sample, name)
        if value is None:
            raise KeyError(name)
        return value.decode("utf-8", "surrogateescape") if name in ("__key__", "__source__") else value

    def __contains__(self, name: str) -> bool:
        return value_of(self._sample, name) is not None

    def get(self, name: str, default: object = None) -> object:
        return self[name] if name in self else default  # noqa: SIM401


def _text(value: Any) -> Any:
    if not isinstance(value, bytes):
        return value
    return value.decode("utf-8-sig", "surrogateescape").removesuffix("\n").removesuffix("\r")


def _json(data: bytes | str) -> Any:
    from unischema.text.json_text import parse_json

    return parse_json(data)


def _comparable(left: Any, right: Any) -> tuple[Any, Any]:
    """Convert an operand that is a field's bytes to the other operand's type: text or a number."""
    if isinstance(right, bytes) and not isinstance(left, bytes):
        return _comparable(right, left)[::-1]
    if isinstance(left, bytes) and isinstance(right, str):
        return _text(left), right
    if isinstance(left, bytes) and isinstance(right, int | float):
        with contextlib.suppress(ValueError):
            return int(_text(left)), right
        return float(_text(left)), right
    return left, right


def _is_in(item: Any, container: Any) -> bool:
    if isinstance(container, list):
        return any(operator.eq(*_comparable(item, member)) for member in container)
    return bool(operator.contains(*_comparable(container, item)))


def _coerced(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda left, right: compare(*_comparable(left, right))


_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Eq: _coerced(operator.eq),
    ast.NotEq: _coerced(operator.ne),
    ast.Lt: _coerced(operator.lt),
    ast.LtE: _coerced(operator.le),
    ast.Gt: _coerced(operator.gt),
    ast.GtE: _coerced(operator.ge),
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: _is_in,
    ast.NotIn: lambda item, container: not _is_in(item, container),
    ast.Add: _coerced(operator.add),
    ast.Sub: _coerced(operator.sub),
    ast.Mult: _coerced(operator.mul),
    ast.Div: _coerced(operator.truediv),
    ast.FloorDiv: _coerced(operator.floordiv),
    ast.Mod: _coerced(operator.mod),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "float": lambda value: float(_text(value)),
    "int": lambda value: int(_text(value)),
    "json": _json,
    "len": len,
    "str": lambda value: str(_text(value)),
}
_METHODS = ("count", "decode", "endswith", "get", "lower", "split", "startswith", "strip", "upper")


def _as_condition(node: ast.expr) -> _Term:
    term = _compiled(node)

    def condition(fields: _Fields) -> Any:
        try:
            return term(fields)
        except (KeyError, IndexError):
            return False

    return condition


def _compiled(node: ast.expr | None) -> _Term:
    match node:
        case None:
            return lambda fields: None
        case ast.Constant(value=constant):
            return lambda fields: constant
        case ast.Name(id="_"):
            return lambda fields: fields
        case ast.Attribute(value=ast.Name(id="_"), attr=name):
            return lambda fields: fields[name]
        case ast.List(elts=elements) | ast.Tuple(elts=elements) | ast.Set(elts=elements):
            return _all_compiled(elements)
        case ast.Slice(lower=lower, upper=upper, step=step):
            bounds = _all_compiled([lower, upper, step])
            return lambda fields: slice(*bounds(fields))
        case ast.Subscript(value=container, slice=item):
            return _applied(operator.getitem, [container, item])
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _applied(operator.neg, [operand])
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            condition = _as_condition(operand)
            return lambda fields: not condition(fields)
        case ast.BoolOp(op=joiner, values=parts):
            conditions, join = (
                [_as_condition(part) for part in parts],
                all if isinstance(joiner, ast.And) else any,
            )
            return lambda fields: join(condition(fields) for condition in conditions)
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
            return _applied(_OPERATORS[type(sign)], [left, right])
        case ast.Compare(left=left, ops=signs, comparators=rights):
            pairs = zip(signs, [left, *rights], rights, strict=False)
            steps = [_applied(_OPERATORS[type(sign)], [one, other]) for sign, one, other in pairs]
            return lambda fields: all(step(fields) for step in steps)
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in _FUNCTIONS:
            return _applied(_FUNCTIONS[name], arguments)
        case ast.Call(func=ast.Attribute(value=owner, attr=name), args=arguments, keywords=[]) if name in _METHODS:
            return _applied(lambda value, *rest: _call_method(value, name, rest), [owner, *arguments])
    raise UsageError(
        f"--select can't hold {ast.unparse(node)!r}. It takes fields (_.cls or _['seg.png']), comparisons, "
        f"arithmetic, and, or, not, the functions {', '.join(_FUNCTIONS)}, "
        f"and the methods {', '.join(_METHODS)}."
    )


def _all_compiled(nodes: Iterable[ast.expr | None]) -> _Term:
    terms = [_compiled(node) for node in nodes]
    return lambda fields: [term(fields) for term in terms]


def _applied(function: Callable[..., Any], nodes: Iterable[ast.expr]) -> _Term:
    arguments = _all_compiled(nodes)
    return lambda fields: function(*arguments(fields))


def _call_method(value: Any, name: str, arguments: tuple[Any, ...]) -> Any:
    if name == "decode":  # looking a codec up by name would import a module
        if not isinstance(value, bytes) or arguments not in ((), ("utf-8",), ("utf8",), ("ascii",)):
            raise TypeError("decode works on a field's bytes, as UTF-8")
        return value.decode()
    if name in ("startswith", "endswith") and arguments and isinstance(arguments[0], list):
        return any(_call_method(value, name, (choice,)) for choice in arguments[0])
    if arguments and isinstance(arguments[0], str):
        value = _text(value)
    return getattr(value, name)(*arguments)
