import pickle

import ml_dtypes
import numpy as np
import pytest

import tecomp
from tecomp import nd
from tecomp.ir import dtypes
from tecomp.runtime.arrays import as_array


@pytest.mark.parametrize("dtype", dtypes.ALL)
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (3, 700)])
def test_an_array_is_an_aligned_copy(shape, dtype):
    source = np.ones(shape, dtypes.to_numpy(dtype))
    array = nd.array(source)
    source[...] = 0
    assert (array.shape, array.dtype) == (shape, dtype)
    assert 0 in shape or np.asarray(array).ctypes.data % 64 == 0
    np.testing.assert_array_equal(array.numpy(), np.ones_like(source))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(array)).asnumpy(), np.ones_like(source))


def test_views_share_the_buffer_and_copies_do_not():
    array = nd.array(np.zeros((2, 3), "int32"))
    array.matrix()[0, 0] = 1
    array.flat()[1] = 2
    array.shaped((3, 2))[1, 0] = 3
    np.asarray(array)[1, 0] = 4
    np.from_dlpack(array)[1, 1] += 0
    array.numpy()[1, 2] = 9
    np.array(array)[1, 2] = 9
    assert array.numpy().tolist() == [[1, 2, 3], [4, 0, 0]]


def test_a_swapped_or_strided_source_becomes_plain():
    source = np.arange(6, dtype=np.dtype("int32").newbyteorder()).reshape(2, 3).T
    view = nd.array(source).matrix()
    assert view.flags.c_contiguous and view.dtype.isnative and view.tolist() == source.tolist()


def test_copies_go_both_ways():
    first, second = nd.empty(2, "float64").copyfrom([1, 2]), nd.empty((2,))
    assert first.copyto(second) is second
    assert second.vec().tolist() == [1, 2]


def test_printing():
    array = nd.array(np.array([1, 2], "int8"))
    assert str(array) == "[1 2]"
    assert repr(array) == "<tecomp.nd.NDArray shape=(2,), cpu(0)>\narray([1, 2], dtype=int8)"


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: nd.empty((2, 3)).vec(), tecomp.ShapeError, r"rank 1, but this one has shape \(2, 3\)"),
        (lambda: nd.empty((1,)).scalar(), tecomp.ShapeError, "rank 0"),
        (lambda: nd.empty((4,)).matrix(), tecomp.ShapeError, "rank 2"),
        (lambda: nd.empty((2, 3)).shaped((4,)), tecomp.ShapeError, "6 elements"),
        (lambda: nd.empty((2, 3)).copyfrom(np.ones(3)), tecomp.ShapeError, r"shape \(3,\) into"),
        (lambda: nd.empty((2,)).copyto([0, 0]), tecomp.ArgumentError, "not list"),
        (lambda: nd.empty((-1,)), tecomp.ShapeError, "negative"),
        (lambda: nd.empty((1.5,)), tecomp.ArgumentError, "integers"),
        (lambda: nd.empty((2**62, 2**62)), MemoryError, "cannot allocate"),
        (lambda: nd.empty((2,), "float33"), tecomp.ArgumentError, "float33"),
        (lambda: nd.array(["a"]), tecomp.ArgumentError, "not a dtype"),
        (lambda: nd.array([[1], [2, 3]]), tecomp.ShapeError, "not an array"),
        (lambda: nd.array(np.ma.array([1])), tecomp.ArgumentError, "mask"),
        (lambda: nd.array([1], device="metal"), tecomp.LibraryError, "unknown device 'metal'"),
    ],
)
def test_mistakes_are_refused(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_bfloat16_crosses_dlpack_with_no_copy():
    array = nd.array(np.array([1.5, -2], ml_dtypes.bfloat16))
    view = as_array(array)
    assert view.dtype.name == "bfloat16" and view.tolist() == [1.5, -2]
    assert view.ctypes.data == array.vec().ctypes.data
    assert as_array(nd.array(np.array([7], "uint16"))).dtype == "uint16"
