"""Reading datasets: order, fetching, decoding, pools and caches."""

from unischema.read.factory import make_reader
from unischema.read.mixing import WeightedSamplingReader
from unischema.read.ngram import NGram
from unischema.read.random_access import Dataset, open_dataset
from unischema.read.reader import Reader
from unischema.read.transform import TransformSpec

__all__ = [
    "Dataset",
    "NGram",
    "Reader",
    "TransformSpec",
    "WeightedSamplingReader",
    "make_reader",
    "open_dataset",
]
