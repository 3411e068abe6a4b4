import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tecomp.runtime import arrays

MEMORY = np.zeros(4096, np.uint8)
views = st.builds(
    lambda axes, offset: np.ndarray([n for n, _ in axes], np.int16, MEMORY, 2048 + offset, [s for _, s in axes]),
    st.lists(st.tuples(st.integers(0, 4), st.integers(-20, 20)), max_size=3),
    st.integers(-20, 20),
)


def bytes_of(array):
    indices = itertools.product(*map(range, array.shape))
    starts = [array.ctypes.data + sum(np.multiply(index, array.strides).tolist()) for index in indices]
    return [start + byte for start in starts for byte in range(array.itemsize)]


@given(views)
def test_self_overlap_is_exact(array):
    touched = bytes_of(array)
    assert arrays.overlaps_itself(array) == (len(set(touched)) < len(touched))


@given(views, views)
def test_overlap_of_two_arrays_is_exact_by_either_method(first, second):
    shared = bool(set(bytes_of(first)) & set(bytes_of(second)))
    assert arrays.may_overlap(first, second) or not shared
    if not arrays.overlaps_itself(first) and not arrays.overlaps_itself(second):
        assert arrays.overlap(first, second) == arrays._collide([first, second]) == shared


def test_a_vast_broadcast_is_seen_to_overlap_at_once():
    assert arrays.overlaps_itself(np.broadcast_to(np.zeros(1), (2**25, 2**25)))


@pytest.mark.parametrize(
    ("view", "layout"),
    [
        (lambda x: x, "dense"),
        (lambda x: x[:0, ::2], "dense"),
        (lambda x: x[1:2, None], "dense"),
        (lambda x: x[:, 1:], (1,)),
        (lambda x: x.T, (0,)),
        (lambda x: x[:, ::-1], ()),
        (lambda x: x[:, :1], ()),
    ],
)
def test_layouts(view, layout):
    assert arrays.layout_of(view(np.zeros((4, 6)))) == layout
