"""Anything else: a list of inputs, and a function of the user's that reads one."""

import dataclasses
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from unischema.engines.base import Engine
from unischema.errors import DataError, UsageError, short_repr
from unischema.mapping.samples import Sample
from unischema.mapping.user_code import blaming, resolve_function, rows_from
from unischema.options import check_count, check_keys, import_object
from unischema.sources import files
from unischema.sources.base import Source
from unischema.sources.inputs import Input, Item, Listing, ReadContext, TaskInput
from unischema.storage import Storage, urls

_USUAL_TASKS = 64
_LONGEST_ID = 200


@dataclass(frozen=True, init=False)
class PythonSource(Source):
    """The rows that your own function reads from each of your inputs. It runs in the tasks, on the executors.

    Args:
        inputs: What to call `read` with, such as paths, URLs, numbers or tuples; or a function that lists them.
            An append takes each once. If one is the path of a file, a change to that file is noticed too.
        read: Is given one input, and yields its rows: dicts of entries, which `fields` and `transform` then take.
            It may yield a `DataError` for a bad row. This, and `inputs`, may be "package.module:name".
        inputs_per_task: How many inputs a task reads into one part. By default there are about 64 tasks.
        **options: The options of every `Source`.

    Raises:
        UsageError: `read` is no function. When the job runs: an input has no lasting name, or `read` failed.

    Example:
        >>> from unischema import materialize
        >>> from unischema.sources import PythonSource
        >>> def squares(start):
        ...     for n in range(start, start + 10):
        ...         yield {"n": n, "square": n * n}
        >>> schema = {"name": "Squares", "fields": {"n": "int64", "square": "int64"}}
        >>> materialize(PythonSource([0, 10], squares), schema, "squares", engine="local", workers=1).datasets[0].rows
        20
    """

    type_name: ClassVar[str] = "python"
    url_options: ClassVar[tuple[str, ...]] = ()

    inputs: Any = field(default=(), repr=False)
    function: Any = None
    """The `read` argument, renamed because `read` is a method."""
    inputs_per_task: int | None = None

    def __init__(
        self,
        inputs: Iterable[Any] | Callable[[], Iterable[Any]] | str,
        read: Callable[[Any], Any] | str,
        *,
        inputs_per_task: int | None = None,
        **options: Any,
    ) -> None:
        if isinstance(inputs, bytes | os.PathLike) or not (isinstance(inputs, Iterable) or callable(inputs)):
            raise UsageError(f"inputs must be a list, or a function that returns one, not {short_repr(inputs)}.")
        if not isinstance(read, str):
            resolve_function(read, "source.read")
        if inputs_per_task is not None:
            check_count(inputs_per_task, "inputs_per_task")
        listed = inputs if isinstance(inputs, str) or callable(inputs) else _in_order(inputs)
        for name, value in (("inputs", listed), ("function", read), ("inputs_per_task", inputs_per_task)):
            object.__setattr__(self, name, value)  # as the `__init__` of any frozen dataclass does
        Source.__init__(self, **options)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"inputs": ()}  # each task is sent only its own inputs

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        common = [option.name for option in dataclasses.fields(Source) if option.init]
        check_keys(options, ["inputs", "read", "inputs_per_task", *common], "source")
        if missing := [key for key in ("inputs", "read") if key not in options]:
            raise UsageError(f"source: the key {missing[0]!r} is missing. Add it.")
        return cls(**options)

    def to_options(self) -> dict[str, Any]:
        return {"read" if name == "function" else name: value for name, value in super().to_options().items()}

    def describe(self) -> dict[str, Any]:
        options = super().describe()
        options["read"] = resolve_function(options.pop("function"), "source.read")[0]
        return options

    def discover(self, storage: Storage) -> list[Listing]:
        given = import_object(self.inputs, "source.inputs") if isinstance(self.inputs, str) else self.inputs
        with blaming(lambda: "source.inputs"):
            listed = _in_order(given() if callable(given) else given)
        paths = [_path_of(each) for each in listed]
        found = files.look_up({path for path in paths if path}, storage)
        inputs = []
        for each, path in zip(listed, paths, strict=True):
            file = found.get(path or "")
            inputs.append(
                Input(files.shown(file.url), (file,), "", each) if file else Input(_id_of(each), (), "", each)
            )
        return [Listing(inputs)]

    def plan(self, inputs: Sequence[Input], storage: Storage, engine: Engine) -> list[TaskInput]:
        if size := self.inputs_per_task:
            return [TaskInput(inputs[start : start + size]) for start in range(0, len(inputs), size)]
        return files.batches(inputs, max_inputs=max(math.ceil(len(inputs) / _USUAL_TASKS), 1))

    def read(self, task_input: TaskInput, context: ReadContext) -> Iterator[Item]:
        for each in task_input.inputs:
            yield from self._items(each)

    def _items(self, each: Input) -> Iterator[Item]:
        function, name = resolve_function(self.function, "source.read")
        position = -1
        try:
            for position, row in enumerate(rows_from(function, each.detail, lambda: f"{each.id}: `read` ({name})")):
                if isinstance(row, DataError):
                    yield row.at(source=each.id, member=f"row {position}")
                else:
                    yield Sample(each.id, f"row {position}", position, {**row})
        except DataError as error:
            # Fail the job if the input already gave rows: it would count as taken, and no append would get the rest.
            if position >= 0:
                raise error.at(source=each.id, member=f"row {position + 1}") from None
            yield error.at(source=each.id)


def _in_order(inputs: Iterable[Any]) -> list[Any]:
    return sorted(inputs, key=repr) if isinstance(inputs, set | frozenset) else list(inputs)


def _path_of(given: Any) -> str | None:
    """The URL of the file that an input may name. Web servers aren't asked."""
    text = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(text, str) or urls.is_http(text):
        return None
    if text.startswith(("s3://", "s3a://", "gs://", "hdfs://", "abfs://")):
        return urls.normalize(text)
    return os.path.abspath(text) if os.path.isfile(text) else None


def _id_of(given: Any) -> str:
    """A name that is the same in every run, and free of secrets."""

    def spelt(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, set | frozenset):
            return _in_order(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        if " at 0x" in (text := repr(value)) or "..." in text:
            raise UsageError(
                f"The input {text} has no name that lasts from run to run, so an append couldn't know it again. "
                "Pass paths, text, numbers, or tuples of those, and open them in `read`."
            )
        return text

    whole = json.dumps(given, default=spelt, ensure_ascii=False)
    shown = urls.redact(whole)[:_LONGEST_ID]
    return f"python:{shown}" if shown == whole else f"python:{shown} ({files.digest(whole)})"
