"""Parquet training datasets under a declared schema. Names load on first use, so the import stays light."""

from typing import TYPE_CHECKING

from unischema._version import __version__ as __version__
from unischema.lazy import lazy_exports

if TYPE_CHECKING:  # for editors and type checkers
    from unischema.adapters.tensorflow import make_dataset as make_dataset
    from unischema.adapters.tensorflow import make_tensor as make_tensor
    from unischema.adapters.torch import make_data_loader as make_data_loader
    from unischema.archives.streams import open as open
    from unischema.cli.jobs import run_job as run_job
    from unischema.iotensor import IOTensor as IOTensor
    from unischema.iotensor.images import image_input as image_input
    from unischema.iotensor.images import image_input_dataset as image_input_dataset
    from unischema.iotensor.images import image_resolve as image_resolve
    from unischema.maintain.jobs import materialize as materialize
    from unischema.read import NGram as NGram
    from unischema.read import Reader as Reader
    from unischema.read import TransformSpec as TransformSpec
    from unischema.read import WeightedSamplingReader as WeightedSamplingReader
    from unischema.read import make_reader as make_reader
    from unischema.read import open_dataset as open_dataset
    from unischema.read.decode.clip import Clip as Clip
    from unischema.read.decode.image_size import RandomResizedCrop as RandomResizedCrop
    from unischema.read.decode.image_size import Resize as Resize
    from unischema.refs import FileRef as FileRef
    from unischema.schema import Unischema as Unischema
    from unischema.schema import UnischemaField as UnischemaField

_EXPORTS = {
    "Clip": "unischema.read.decode.clip",
    "FileRef": "unischema.refs",
    "IOTensor": "unischema.iotensor",
    "NGram": "unischema.read",
    "RandomResizedCrop": "unischema.read.decode.image_size",
    "Reader": "unischema.read",
    "Resize": "unischema.read.decode.image_size",
    "TransformSpec": "unischema.read",
    "Unischema": "unischema.schema",
    "UnischemaField": "unischema.schema",
    "WeightedSamplingReader": "unischema.read",
    "image_input": "unischema.iotensor.images",
    "image_input_dataset": "unischema.iotensor.images",
    "image_resolve": "unischema.iotensor.images",
    "make_data_loader": "unischema.adapters.torch",
    "make_dataset": "unischema.adapters.tensorflow",
    "make_reader": "unischema.read",
    "make_tensor": "unischema.adapters.tensorflow",
    "materialize": "unischema.maintain.jobs",
    "open": "unischema.archives.streams",
    "open_dataset": "unischema.read",
    "run_job": "unischema.cli.jobs",
}
_SUBMODULES = ("codecs", "errors", "maintain", "predicates", "sources", "tar")

# `from unischema import *` must not hide the built-in `open`.
__all__ = sorted(name for name in _EXPORTS if name != "open")


__getattr__ = lazy_exports(__name__, _EXPORTS | {name: f"{__name__}.{name}" for name in _SUBMODULES})


def __dir__() -> list[str]:
    return [*_EXPORTS, *_SUBMODULES]
