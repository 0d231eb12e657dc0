"""Reads a pickle as a description of objects. Nothing is imported, called or constructed."""

from __future__ import annotations

import codecs
import io
import pickletools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_LITERALS = frozenset(
    {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"}
    | {"STRING", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"}
    | {"UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"}
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_RECONSTRUCTORS = ("copy_reg._reconstructor", "copyreg._reconstructor")


class RefusedNameError(Exception):
    """The pickle names something that isn't allowed. The argument is that name."""


@dataclass(frozen=True, slots=True)
class Name:
    """Stands for a class or a function."""

    path: str


@dataclass(eq=False, slots=True)
class Instance:
    """Stands for the object that calling `path` would return, with the state and items that the pickle gives it."""

    path: str
    arguments: tuple[Any, ...]
    state: Any = field(default=None, repr=False)
    entries: dict[Any, Any] = field(default_factory=dict, repr=False)


def load(data: bytes, allows: Callable[[str], bool]) -> Any:
    """Parse a pickle into plain values, `Name`s and `Instance`s. Sets become lists. Raises ValueError if damaged."""
    stream, machine = io.BytesIO(data), _Machine(allows)
    argument: Any
    try:
        while (opcode := _OPCODES[stream.read(1)]).name != "STOP":
            if opcode.name == "STRING":  # Python 2's, which pickletools reads only if it is ASCII
                argument = codecs.escape_decode(stream.readline()[1:-2])[0].decode("latin-1")
            else:
                argument = opcode.arg.reader(stream) if opcode.arg else None
            machine.step(opcode.name, argument)
        return machine.stack.pop()
    except (LookupError, TypeError, AttributeError, OverflowError, Warning):
        raise ValueError(f"it makes no sense at byte {stream.tell()}") from None


class _Machine:
    def __init__(self, allows: Callable[[str], bool]) -> None:
        self.allows = allows
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "PROTO" | "FRAME":
                pass
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case "MARK":
                self.marks.append(len(stack))
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self.memo[len(self.memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self.memo[argument])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._marked() if opcode == "TUPLE" else self._take(int(opcode[-1]))))
            case "LIST" | "EMPTY_LIST" | "EMPTY_SET":
                stack.append(self._marked() if opcode == "LIST" else [])
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._take(1) if opcode == "APPEND" else self._marked()
                stack[-1].extend(items)
            case "DICT" | "EMPTY_DICT":
                stack.append(_pairs(self._marked()) if opcode == "DICT" else {})
            case "SETITEM" | "SETITEMS":
                pairs = _pairs(self._take(2) if opcode == "SETITEM" else self._marked())
                (stack[-1].entries if isinstance(stack[-1], Instance) else stack[-1]).update(pairs)
            case "GLOBAL":
                stack.append(self._name(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(self._name(*self._take(2)))
            case "REDUCE" | "NEWOBJ":
                stack.append(_instance(*self._take(2)))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case "INST":
                name = self._name(*argument.split(" ", 1))
                stack.append(_instance(name, tuple(self._marked())))
            case _:
                raise ValueError(f"it uses the opcode {opcode}, which no schema needs")

    def _name(self, module: Any, name: Any) -> Name:
        path = ".".join([module, name])
        if not self.allows(path):
            raise RefusedNameError(path)
        return Name(path)

    def _take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _marked(self) -> list[Any]:
        return self._take(len(self.stack) - self.marks.pop())


def _pairs(items: list[Any]) -> dict[Any, Any]:
    if not all(isinstance(key, str | int | float | bytes | Instance | None) for key in items[::2]):
        raise TypeError("hashing a deeply nested key would overflow the stack")
    return dict(zip(items[::2], items[1::2], strict=True))


def _instance(function: Any, arguments: Any) -> Instance:
    if not isinstance(function, Name) or not isinstance(arguments, tuple):
        raise TypeError("only a name can be called")
    if function.path in _RECONSTRUCTORS:  # how the first protocols spell `cls.__new__`
        cls, _, content = arguments
        return Instance(cls.path, tuple(content or ()))
    return Instance(function.path, arguments)
