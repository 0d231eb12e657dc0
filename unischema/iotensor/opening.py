"""From a constructor's arguments to an opened IOTensor."""

import importlib
import os
from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from unischema.errors import UsageError
from unischema.iotensor.backends import Backend
from unischema.iotensor.column import Contents
from unischema.iotensor.source import Resources, Source
from unischema.iotensor.symbolic import is_symbolic
from unischema.options import check_keys
from unischema.refs.fileref import as_ref, as_storage

# The formats that aren't one file: their opener takes what the caller gave.
_NOT_FILES = ("tensor", "arrow", "kafka", "dataset", "tar")
_MODULES = {"tensor": "memory", "arrow": "memory", "csv": "csv_table", "json": "json_table"}


class Options(TypedDict, total=False):
    """What every constructor takes."""

    backend: Literal["tensorflow", "numpy"]
    null_fill: Any
    name: str
    spec: Any
    storage_options: Mapping[str, Any] | None


def open_tensor(kind: str, target: Any, options: Options, **settings: Any) -> Any:
    from unischema.iotensor.graph import GraphTensor
    from unischema.iotensor.views import view

    check_keys(options, Options.__annotations__, f"IOTensor.from_{kind}")
    backend = Backend(options.get("backend", "tensorflow"), options.get("null_fill"))
    if options.get("spec") is not None:
        return GraphTensor.opening(kind, target, options, settings)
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
            settings["storage"] = storage
        elif options.get("storage_options"):
            raise UsageError(f"IOTensor.from_{kind} reads no file, so it takes no storage_options.")
        arguments: tuple[Any, ...] = (resources, target)
    else:
        resources = Source(as_ref(target), storage)
        arguments = (resources,)
    try:
        contents: Contents = opener(*arguments, **settings)
        return view(contents, resources, backend, options.get("name") or resources.name)
    except BaseException:
        resources.close()
        raise


def _name_of(kind: str, target: Any) -> str:
    if kind == "kafka":
        return f"Kafka topic {target!r}"
    if kind in ("dataset", "tar") and isinstance(target, str | os.PathLike):
        return as_ref(target).name
    return {"arrow": "the Arrow table", "tar": "the tar shards"}.get(kind, f"the {kind}")
