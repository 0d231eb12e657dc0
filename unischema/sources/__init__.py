"""Where a job's samples come from. Names load on first use, so that a task imports only its own source."""

from typing import TYPE_CHECKING

from unischema.lazy import lazy_exports

if TYPE_CHECKING:  # for editors and type checkers
    from unischema.idx import read_idx as read_idx
    from unischema.mapping.samples import Sample as Sample
    from unischema.sources.annotations import AnnotationsSource as AnnotationsSource
    from unischema.sources.base import Source as Source
    from unischema.sources.dataset import DatasetSource as DatasetSource
    from unischema.sources.ignored import Ignored as Ignored
    from unischema.sources.images import ImagesSource as ImagesSource
    from unischema.sources.inputs import Input as Input
    from unischema.sources.inputs import Listing as Listing
    from unischema.sources.inputs import ReadContext as ReadContext
    from unischema.sources.inputs import TaskInput as TaskInput
    from unischema.sources.layouts.annotated.box_table import BoxesSource as BoxesSource
    from unischema.sources.layouts.annotated.coco import CocoSource as CocoSource
    from unischema.sources.layouts.annotated.paired import PairedSource as PairedSource
    from unischema.sources.layouts.annotated.voc import VocSource as VocSource
    from unischema.sources.layouts.annotated.yolo import YoloSource as YoloSource
    from unischema.sources.layouts.cifar import CifarSource as CifarSource
    from unischema.sources.layouts.classification import ClassificationSource as ClassificationSource
    from unischema.sources.layouts.huggingface import HuggingFaceSource as HuggingFaceSource
    from unischema.sources.layouts.imagefolder import ImageFolderSource as ImageFolderSource
    from unischema.sources.layouts.tfrecord import TfrecordSource as TfrecordSource
    from unischema.sources.mnist import MnistSource as MnistSource
    from unischema.sources.python import PythonSource as PythonSource
    from unischema.sources.spark import SparkSource as SparkSource
    from unischema.sources.table import TableSource as TableSource
    from unischema.sources.tar import TarSource as TarSource

_EXPORTS = {
    "AnnotationsSource": "unischema.sources.annotations",
    "BoxesSource": "unischema.sources.layouts.annotated.box_table",
    "CifarSource": "unischema.sources.layouts.cifar",
    "ClassificationSource": "unischema.sources.layouts.classification",
    "CocoSource": "unischema.sources.layouts.annotated.coco",
    "DatasetSource": "unischema.sources.dataset",
    "HuggingFaceSource": "unischema.sources.layouts.huggingface",
    "Ignored": "unischema.sources.ignored",
    "ImageFolderSource": "unischema.sources.layouts.imagefolder",
    "ImagesSource": "unischema.sources.images",
    "Input": "unischema.sources.inputs",
    "Listing": "unischema.sources.inputs",
    "MnistSource": "unischema.sources.mnist",
    "PairedSource": "unischema.sources.layouts.annotated.paired",
    "PythonSource": "unischema.sources.python",
    "ReadContext": "unischema.sources.inputs",
    "Sample": "unischema.mapping.samples",
    "Source": "unischema.sources.base",
    "SparkSource": "unischema.sources.spark",
    "TableSource": "unischema.sources.table",
    "TarSource": "unischema.sources.tar",
    "TaskInput": "unischema.sources.inputs",
    "TfrecordSource": "unischema.sources.layouts.tfrecord",
    "VocSource": "unischema.sources.layouts.annotated.voc",
    "YoloSource": "unischema.sources.layouts.annotated.yolo",
    "read_idx": "unischema.idx",
}
__all__ = list(_EXPORTS)
__getattr__ = lazy_exports(__name__, _EXPORTS)


def __dir__() -> list[str]:
    return list(_EXPORTS)
