"""Holding an IOTensor's indexing to NumPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices


def assert_slices_like(tensor, expected):
    count = len(expected)
    position = st.integers(-count - 2, count + 2)
    bound = st.none() | position
    rows = position | st.builds(slice, bound, bound, st.none() | st.integers(-7, 7).filter(bool))
    lists = st.lists(position, max_size=5)

    @given(st.tuples(rows, lists, basic_indices(expected.shape, allow_newaxis=True)))
    def check(keys):
        for key in keys:
            try:
                wanted = expected[key]
            except IndexError:
                with pytest.raises(IndexError):
                    tensor[key]
                continue
            found = tensor[key]
            assert type(found) is type(wanted)
            np.testing.assert_array_equal(found, wanted, strict=True)

    check()
    assert (len(tensor), tensor.shape, tensor.dtype) == (count, expected.shape, expected.dtype)
    mask = np.arange(count) % 3 == 1
    np.testing.assert_array_equal(tensor[mask], expected[mask], strict=True)
