"""WebDataset-style tar shards, read and written a sample at a time."""

from unischema.tar import gopen
from unischema.tar.iterator import TarIterator
from unischema.tar.writer import TarWriter

__all__ = ["TarIterator", "TarWriter", "gopen"]
