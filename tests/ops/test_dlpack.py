"""Producers whose capsules NumPy alone would misread."""

import ctypes

import numpy as np
import pytest

import tecomp
from tecomp import te
from tecomp.ops import dlpack

A = te.placeholder((3,), "float64")


@pytest.fixture(scope="module")
def twice():
    return tecomp.build([A, A * 2])


class Unversioned:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def test_an_unversioned_producer_serves_as_input_and_as_output(twice):
    out = np.zeros(6)
    twice(Unversioned(np.arange(3.0)), Unversioned(out[::2]))
    assert out.tolist() == [0, 0, 2, 0, 4, 0]


def test_a_tensor_that_says_it_is_read_only_is_no_output(twice):
    class Frozen:
        def __dlpack__(self, **options):
            return np.broadcast_to(np.zeros(3), 3).__dlpack__(**options)

    with pytest.raises(tecomp.ArgumentError, match="read-only"):
        twice(np.ones(3), Frozen())


def test_a_tensor_with_no_memory_is_refused(twice):
    class Hollow:
        def __dlpack__(self, **options):
            capsule = np.ones(3).__dlpack__(**options)
            ctypes.c_void_p.from_address(dlpack._tensor_address(capsule)).value = None
            return capsule

    with pytest.raises(tecomp.ArgumentError, match="no memory"):
        twice(Hollow())
