"""Named tuples that an eager iterator can fill at once.

Walking the element's structure is a quarter of each `next`, which is what limits small batches. The iterator skips
that walk if the structure offers the hook below. The hook is private to TensorFlow; unused, it costs only that speed.
"""

import functools
from typing import Any

from unischema.adapters.tensorflow.columns import tf


def quick_row(item: Any) -> Any:
    """The same item. An NGram's dict stays as it is."""
    return _quick_type(type(item))._make(item) if isinstance(item, tuple) else item


@functools.cache
def _quick_type(row: Any) -> Any:
    return type(row.__name__, (row,), {"__slots__": (), "_from_compatible_tensor_list": property(_filler)})


def _filler(specs: Any) -> Any:
    """Absent unless each member is one plain tensor: a `map` may have put anything into the tuple."""
    if any(type(spec) is not tf.TensorSpec for spec in specs):
        raise AttributeError
    return specs._make
