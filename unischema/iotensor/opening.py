"""From a constructor's arguments to an opened IOTensor."""

import importlib
import os
from collections.abc import Mapping
from typing import Any, Literal, TypedDict, TypeVar

from unischema.errors import UsageError
from unischema.iotensor.backends import TensorLibrary
from unischema.iotensor.column import FileContents
from unischema.iotensor.source import ByteSource, Resources
from unischema.iotensor.symbolic import is_symbolic
from unischema.iotensor.views import View
from unischema.options import suggest
from unischema.refs.fileref import as_ref, as_storage

V = TypeVar("V", bound=View)

# Formats that aren't a single file. Their openers get the caller's argument instead of a `ByteSource`.
_NOT_FILES = ("tensor", "arrow", "kafka", "dataset", "tar")
_MODULES = {"tensor": "memory", "arrow": "memory", "csv": "csv_table", "json": "json_table"}


class Options(TypedDict, total=False):
    """What every constructor takes."""

    backend: Literal["tensorflow", "numpy"]
    null_fill: Any
    name: str
    spec: Any
    storage_options: Mapping[str, Any] | None


def backend_of(options: Options) -> TensorLibrary:
    return TensorLibrary(options.get("backend", "tensorflow"), options.get("null_fill"))


def open_view(view_type: type[V], kind: str, target: Any, options: Options, settings: dict[str, Any]) -> V:
    """Open `target` with the module for its `kind` in `formats/`, which is given the `settings`."""
    backend = backend_of(options)
    if is_symbolic(target):
        raise UsageError(
            f"In a graph the file's types can't be looked up. Declare them: IOTensor.graph(dtype).from_{kind}(...)."
        )
    opener = getattr(importlib.import_module(f"unischema.iotensor.formats.{_MODULES.get(kind, kind)}"), f"open_{kind}")
    storage = as_storage(options.get("storage_options"))
    resources: Resources
    if kind in _NOT_FILES:
        resources = Resources(_name_of(kind, target))
        if kind in ("dataset", "tar"):
            settings = {**settings, "storage": storage}
        elif options.get("storage_options"):
            raise UsageError(f"IOTensor.from_{kind} reads no file, so it takes no storage_options.")
        arguments: tuple[Any, ...] = (resources, target)
    else:
        resources = ByteSource(as_ref(target), storage)
        arguments = (resources,)
    try:
        contents: FileContents = opener(*arguments, **settings)
        name = options.get("name") or resources.name
        if isinstance(backend.null_fill, dict):
            for key in backend.null_fill.keys() - contents.columns.keys():
                raise UsageError(
                    f"null_fill names {key!r}, which {name} lacks. {suggest(key, map(str, contents.columns))}"
                )
        return view_type.of(contents, resources, backend, name)
    except BaseException:
        resources.close()
        raise


def _name_of(kind: str, target: Any) -> str:
    if kind == "kafka":
        return f"Kafka topic {target!r}"
    if kind in ("dataset", "tar") and isinstance(target, str | os.PathLike):
        return as_ref(target).name
    return {"arrow": "the Arrow table", "tar": "the tar shards"}.get(kind, f"the {kind}")
