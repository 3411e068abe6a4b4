import itertools

import numpy as np
import pytest
from hypothesis import strategies as st

import tecomp
from tecomp import ops, te
from tests.ops.agreement import agrees, axes, counted, for_all, rearranges, shapes

bounds = st.one_of(st.none(), st.integers(-7, 7))
slices = st.builds(slice, bounds, bounds, st.one_of(st.none(), st.integers(-3, 3)))
basic = st.one_of(slices, slices, st.integers(-3, 3), st.none())


@st.composite
def indices(draw, shape=None):
    dtype = draw(st.sampled_from(["int64", "int32", "int8", "uint8", "uint64"]))
    shape = draw(shapes(0, 2)) if shape is None else shape
    rng = np.random.default_rng(draw(st.integers(0, 9)))
    reach = draw(st.integers(1, 3))
    return np.asarray(rng.integers(0 if "u" in dtype else -reach, reach, shape)).astype(dtype)


@for_all(shapes(1, 1).map(counted), slices, examples=125)
def test_a_slice_with_bounds_given_at_run_time(x, key):
    parts = (key.start, key.stop, key.step)

    def sliced(xp, a, *numbers):
        rest = iter(numbers)
        return a[slice(*[part if part is None else next(rest) for part in parts])]

    rearranges(sliced, x, *[part for part in parts if part is not None])


@for_all(shapes(0, 3).map(counted), st.lists(basic, max_size=3), st.one_of(st.none(), st.integers(0, 3)), examples=125)
def test_basic_indexing(x, items, ellipsis):
    if ellipsis is not None:
        items.insert(ellipsis, ...)
    rearranges(lambda xp, a: a[tuple(items)], x)


@for_all(shapes(1, 1).map(counted), slices, slices)
def test_a_slice_of_a_slice(x, first, second):
    rearranges(lambda xp, a: a[first][second], x)


@pytest.mark.parametrize("far", [2**63 - 1, -(2**63) + 1, 10**30, -(10**30)])
def test_literal_bounds_of_any_size(far):
    for key in (slice(far, None), slice(None, far), slice(None, None, far), slice(far, -far, -1)):
        rearranges(lambda xp, a, key=key: a[key], counted((5,)))


def test_one_kernel_serves_every_slice():
    sliced = tecomp.jit(lambda x, start, stop, step: x[start:stop:step])
    ends, steps = [-(2**63), -9, -5, -2, -1, 0, 1, 4, 5, 9, 2**63 - 1], [-(2**63), -7, -2, -1, 1, 2, 3, 2**63 - 1]
    for x, start, stop, step in itertools.product([counted((5,)), counted((2,))], ends, ends, steps):
        np.testing.assert_array_equal(sliced(x, start, stop, step), x[start:stop:step])
    with pytest.raises(tecomp.ShapeError, match="step"):
        sliced(counted((5,)), 0, 5, 0)


@for_all(shapes(1, 2).map(counted), st.integers(-6, 6))
def test_a_position_given_at_run_time(x, position):
    rearranges(lambda xp, a, k: a[..., k], x, position)


@for_all(shapes(2, 2).map(counted), slices, slices)
def test_strided_slice(x, rows, columns):
    parts = [[getattr(key, name) for key in (rows, columns)] for name in ("start", "stop", "step")]
    agrees(lambda xp, a: xp.strided_slice(a, *parts), x, reference=lambda a: a[rows, columns])


@for_all(st.sampled_from([(3,), (2, 3), (3, 1, 4), (4, 2, 3)]).map(counted), indices(), st.data())
def test_take(x, ids, data):
    axis = data.draw(st.one_of(st.none(), axes(x.ndim)))
    for mode in ("raise", "wrap", "clip"):
        rearranges(lambda xp, a, i, mode=mode: xp.take(a, i.astype("int64"), axis, mode=mode), x, ids)
    rearranges(lambda xp, a, i: a[i], x, ids)


@for_all(indices((2, 3)), indices((3,)))
def test_index_tensors_are_placed_as_in_numpy(rows, columns):
    x = counted((3, 4, 3, 3))
    agrees(lambda xp, a, i, j: a[i, j], x, rows, columns)
    agrees(lambda xp, a, i, j: a[:, i, j, 1:], x, rows, columns)
    agrees(lambda xp, a, i, j: a[i, ::2, j], x, rows, columns)
    agrees(lambda xp, a, i: a[:, 1, None, i], x, rows)
    agrees(lambda xp, a: a[..., [2, 0]][[]], x)


@for_all(
    st.sampled_from([(3, 4), (1, 3), (3, 1)]).map(counted), st.sampled_from([(3, 2), (1, 4), (3, 1), (4,)]), st.data()
)
def test_take_along_axis(x, shape, data):
    ids, axis = data.draw(indices(shape)), data.draw(st.one_of(st.none(), axes(2)))
    agrees(lambda xp, a, i: xp.take_along_axis(a, i, axis), x, ids)


@pytest.mark.parametrize("bad", [5, -6, 10**9])
def test_a_bad_index_from_data_is_reported_with_its_value(bad):
    with pytest.raises(tecomp.BoundsError, match=str(bad)):
        tecomp.jit(lambda x, ids: x[ids])(counted((5, 2)), np.array([0, bad]))


@pytest.mark.parametrize(
    ("key", "error", "words"),
    [
        (lambda A: A > 0, tecomp.DefinitionError, "ops.where"),
        (lambda A: A, tecomp.DefinitionError, "integers"),
        (lambda A: 1.5, tecomp.DefinitionError, "integer"),
        (lambda A: (..., ...), tecomp.DefinitionError, "one ellipsis"),
        (lambda A: (0, 0, 0), tecomp.ShapeError, "rank 2"),
        (lambda A: (0, 3), tecomp.BoundsError, "index 3 .* axis 1 of A"),
        (lambda A: slice(None, ops.argmax(A)), tecomp.DefinitionError, "elements"),
    ],
)
def test_a_bad_key_is_explained(key, error, words):
    A = te.placeholder((2, 3), name="A")
    with pytest.raises(error, match=words):
        A[key(A)]
