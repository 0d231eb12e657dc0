"""Where a job's samples come from."""

from unischema.idx import read_idx
from unischema.sources.mnist import MnistSource

__all__ = ["MnistSource", "read_idx"]
