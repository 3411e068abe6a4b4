"""Special functions: accuracy, edges, derivatives and SymPy's names."""

import mpmath as mp
import numpy as np
import pytest
import sympy

import tecomp
from scripts.measure_special import SPECIALS, worst_error
from tecomp import ops, te
from tests.support.elementwise import MATH_TARGETS, assert_same, elementwise

inf, nan = np.inf, np.nan


@pytest.mark.parametrize("target", MATH_TARGETS)
@pytest.mark.parametrize("name", SPECIALS)
def test_a_function_keeps_its_error_bound(name, target):
    assert worst_error(name, "float64", target, 12 if name.startswith("bessel") else 30) <= SPECIALS[name].promise


EDGES = [  # at NaN, -inf, -2, 0 and inf
    (te.erfc, [nan, 2, float(mp.erfc(-2)), 1, 0]),
    (te.erfinv, [nan, nan, nan, 0, nan]),
    (lambda x: te.erfinv(x + 1), [nan, nan, -inf, inf, nan]),
    (te.sinc, [nan, nan, 0, 1, nan]),
    (te.gamma, [nan, nan, nan, inf, inf]),
    (te.loggamma, [nan, inf, inf, inf, inf]),
    (te.digamma, [nan, nan, nan, -inf, inf]),
    (lambda x: te.polygamma(1, x), [nan, nan, inf, inf, 0]),
    (lambda x: te.besselj(-1, x), [nan, 0, float(mp.besselj(1, 2)), 0, 0]),
    (lambda x: te.bessely(0, x), [nan, nan, nan, -inf, 0]),
    (lambda x: te.besseli(1, x), [nan, -inf, float(mp.besseli(1, -2)), 0, inf]),
    (lambda x: te.besselk(2, x), [nan, nan, nan, inf, 0]),
]


def test_values_at_the_edges():
    functions, wanted = zip(*EDGES, strict=True)
    np.testing.assert_allclose(elementwise(list(functions), np.array([nan, -inf, -2, 0, inf])), wanted, rtol=1e-15)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_root_of_a_cube_is_exact(dtype):
    roots = np.arange(-255, 256, dtype=dtype)
    assert_same(elementwise(te.cbrt, roots * roots * roots), roots)


@pytest.mark.parametrize("name", ["asinh", "acosh", "atanh"])
def test_an_inverse_hyperbolic_function_has_numpys_branch_cuts(name):
    parts = [-3, -0.5, -0.0, 0.0, 0.5, 3]
    z = np.array([complex(x, y) for x in parts for y in parts])
    np.testing.assert_allclose(elementwise(getattr(te, name), z), getattr(np, name)(z), rtol=1e-14)


def test_two_derivatives_and_the_way_from_sympy():
    x, X = sympy.Symbol("x", positive=True), te.placeholder((3,), "float64")
    families = (sympy.besselj, sympy.bessely, sympy.besseli, sympy.besselk, sympy.polygamma)
    formulas = [getattr(sympy, name)(x) for name in "asinh atanh erfc erfinv gamma loggamma sinc factorial".split()]
    formulas += [sympy.acosh(x + 1), *[family(n, x) for family in families for n in (0, 3)]]
    values = [te.compute((3,), lambda i, formula=formula: te.from_sympy(formula, {x: X[i]})) for formula in formulas]
    firsts = [te.gradient(value, [X])[0] for value in [*values, ops.cbrt(X)]]
    seconds = [te.gradient(first, [X])[0] for first in firsts]
    points, formulas = [0.25, 0.5, 0.875], [*formulas, sympy.cbrt(x)]
    wanted = [[float(formula.diff(x, k).subs(x, at)) for at in points] for k in (1, 2) for formula in formulas]
    np.testing.assert_allclose(tecomp.build([X, *firsts, *seconds])(np.array(points)), wanted, rtol=1e-12)


def test_derivatives_at_zero_are_finite():
    X = te.placeholder((1,), "float64")
    firsts = [te.gradient(y, [X])[0] for y in (np.sinc(X), ops.besselj(1, X), ops.besseli(0, X))]
    got = tecomp.build([X, *firsts, *[te.gradient(first, [X])[0] for first in firsts]])(np.zeros(1))
    np.testing.assert_allclose(np.ravel(got), [0, 0.5, 0, -(np.pi**2) / 3, 0, 0.5], rtol=1e-15)


def test_a_size_may_use_one():
    n = te.var("n")
    assert len(tecomp.build([n, ops.zeros(te.round(te.gamma(n + 1)).astype("int64"))])(4)) == 24


@pytest.mark.parametrize("order", [0.5, 17, -17, te.var("n"), None])
def test_an_order_is_a_small_fixed_whole_number(order):
    with pytest.raises(tecomp.DefinitionError, match="order of besselj"):
        ops.besselj(order, te.placeholder((2,)))
