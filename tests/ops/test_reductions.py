import numpy as np
import pytest
from hypothesis import strategies as st

from tests.ops.agreement import ALL, FLOATS, agrees, arrays, axes, filled, for_all, rearranges, shapes


@st.composite
def with_axis(draw, several=True, choices=ALL):
    x = draw(arrays(shapes(0, 3), choices))
    one = axes(x.ndim) if x.ndim else st.none()
    many = st.lists(axes(x.ndim), max_size=3).map(tuple) if several else one
    return x, draw(st.one_of(one, many, st.none())), draw(st.booleans())


@pytest.mark.parametrize("name", "sum prod mean var std min max any all".split())
@for_all(with_axis(), examples=25)
def test_a_reduction(name, case):
    x, axis, keepdims = case
    x = np.asarray(np.sign(x.real)).astype(x.dtype) if name == "prod" and x.size > 12 and x.dtype.kind in "fc" else x
    rearranges(lambda xp, a: getattr(xp, name)(a, axis, keepdims=keepdims), x)


@pytest.mark.parametrize("name", ["argmin", "argmax"])
@for_all(with_axis(several=False))
def test_the_position_of_an_extreme(name, case):
    x, axis, keepdims = case
    rearranges(lambda xp, a: getattr(xp, name)(a, axis, keepdims=keepdims), x)


@for_all(with_axis(several=False))
def test_cumsum(case):
    x, axis, _ = case
    rearranges(lambda xp, a: xp.cumsum(a, axis), x)


@for_all(with_axis(choices=FLOATS))
def test_logsumexp(case):
    x, axis, keepdims = case

    def plainly(a):
        return np.log(np.sum(np.exp(a.astype("float64")), axis, keepdims=keepdims)).astype(a.dtype)

    agrees(lambda xp, a: xp.logsumexp(a, axis, keepdims=keepdims), x, reference=plainly)


def test_logsumexp_of_huge_and_infinite_values():
    x = np.array([[1000, 1000], [-np.inf, -np.inf], [np.inf, 1], [np.nan, 1], [-np.inf, 2]], "float32")
    agrees(lambda xp, a: xp.logsumexp(a, 1), x, reference=lambda a: np.logaddexp(a[:, 0], a[:, 1]))


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "cumsum"])
@pytest.mark.parametrize("dtype", ["int8", "float64", "complex64"])
def test_a_chosen_dtype(name, dtype):
    agrees(lambda xp, a: getattr(xp, name)(a, 1, dtype), filled((2, 5), "int16") * 9)


@pytest.mark.parametrize("ddof", [1, 0.5, 4, 9])
def test_degrees_of_freedom(ddof):
    agrees(lambda xp, a, d: xp.std(a, 0, ddof=d), filled((4, 3)), ddof)


@pytest.mark.parametrize("name", ["min", "max", "argmin", "argmax"])
def test_nan_wins(name):
    agrees(lambda xp, a: getattr(xp, name)(a, 1), np.where(np.eye(4), np.nan, filled((4, 4))))


def test_a_mean_of_many_halves_accumulates_widely():
    agrees(lambda xp, a: xp.mean(a), np.ones(100_000, "float16"), modes=["compiled"])
