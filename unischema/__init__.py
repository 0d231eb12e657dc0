"""Parquet training datasets under a declared schema. Names load on first use, so the import stays light."""

from importlib import import_module
from typing import Any

from unischema._version import __version__ as __version__

_EXPORTS = {
    "FileRef": "unischema.refs",
    "IOTensor": "unischema.iotensor",
    "NGram": "unischema.read",
    "RandomResizedCrop": "unischema.read.image_size",
    "Reader": "unischema.read",
    "Resize": "unischema.read.image_size",
    "TransformSpec": "unischema.read",
    "Unischema": "unischema.schema",
    "UnischemaField": "unischema.schema",
    "image_input": "unischema.iotensor.images",
    "image_input_dataset": "unischema.iotensor.images",
    "image_resolve": "unischema.iotensor.images",
    "WeightedSamplingReader": "unischema.read",
    "make_data_loader": "unischema.adapters.torch",
    "make_dataset": "unischema.adapters.tensorflow",
    "make_reader": "unischema.read",
    "make_tensor": "unischema.adapters.tensorflow",
    "materialize": "unischema.write",
    "run_job": "unischema.cli.jobs",
    "open": "unischema.storage.streams",
    "open_dataset": "unischema.read",
}
_SUBMODULES = ("codecs", "errors", "maintain", "predicates", "sources", "tar")

# `from unischema import *` must neither load a framework nor hide the built-in `open`.
__all__ = sorted(name for name, module in _EXPORTS.items() if "adapters" not in module and name != "open")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_EXPORTS[name]), name)
    return value


def __dir__() -> list[str]:
    return [*_EXPORTS, *_SUBMODULES]
