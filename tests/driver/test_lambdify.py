"""`lambdify`, against SymPy's own."""

import pickle

import numpy as np
import pytest
import sympy

import tecomp
from tecomp import te
from tecomp.codegen import function, splitting
from tecomp.ir import limits
from tests.support.oracle import evaluate

x, y, z, t = sympy.symbols("x y z t")
i, k, n = sympy.symbols("i k n", integer=True)
A, M, q = sympy.IndexedBase("A"), sympy.MatrixSymbol("M", 2, 2), sympy.Function("q")(t)
ROW, COLUMN = np.array([0.5, -1.5, 2.0]), np.array([[1.0], [3.0]])

CASES = {
    "one symbol": (x, sympy.sin(x) / 3 + sympy.acot(x), [ROW.astype("float32")]),
    "numbers": ("x y", x**y - 1 / x + x**70, [2, -3.0]),
    "shapes of their own": ([x, y, z], [x * y, (x + 1, y), z / 2, sympy.pi], [ROW, COLUMN, np.ones(7)]),
    "matrix": ([x, y], sympy.Matrix([[x * y, 0, 0], [1, x * y, sympy.exp(x)]]), [0.5, 2.0]),
    "matrix of arrays": ([x, y], sympy.Matrix([[x * y, x], [y, x * y], [x, -y]]), [ROW, ROW + 1]),
    "unpacked": ([t, [x, [y, z]]], [x * t, y - z], [2.0, (1.0, np.array([ROW, 2 * ROW]))]),
    "mechanics": ([sympy.Matrix([q, q.diff(t)])], -sympy.sin(q) - q.diff(t) ** 2, [ROW[:2]]),
    "piecewise": ([x], sympy.Piecewise((0.1, x < 0), (sympy.sqrt(x), x > 1)), [ROW]),
    "complex": ([x, y], [sympy.exp(sympy.I * x) * y, sympy.arg(y) + abs(y)], [ROW, ROW + 2j]),
    "sum": ([A, n, x], sympy.Sum(A[k] * x**k / (k + 1), (k, 0, n)), [ROW, 2, COLUMN]),
    "triangle": ([A], sympy.Sum(A[i, k] * sympy.KroneckerDelta(i, k + 1), (k, 0, i), (i, 0, 2)), [np.outer(ROW, ROW)]),
    "matrix symbol": ([M, x], x * M * M.T + M, [np.array([[1.0, 2], [3, 4]]), 0.5]),
}


def assert_alike(got, wanted):
    if isinstance(wanted, list | tuple):
        assert type(got) is type(wanted)
        for pair in zip(got, wanted, strict=True):
            assert_alike(*pair)
    else:
        np.testing.assert_allclose(got, np.asarray(wanted), rtol=10 * np.finfo(got.dtype).eps, strict=True)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", CASES)
def test_it_gives_what_sympys_gives(name):
    args, formula, values = CASES[name]
    reference = sympy.lambdify(sympy.symbols(args) if isinstance(args, str) else args, formula, "numpy")
    assert_alike(tecomp.lambdify(args, formula)(*values), reference(*values))


def test_constant_entries_broadcast():
    got = tecomp.lambdify([x], sympy.Matrix([[x, 1], [0, 0]]))(ROW.astype("float32"))
    np.testing.assert_array_equal(got, np.float32([[ROW, [1] * 3], [[0] * 3] * 2]), strict=True)


def test_it_is_a_jit_function():
    f = pickle.loads(pickle.dumps(tecomp.lambdify([x, y], x**2 * y)))
    assert f(y=2.0, x=3.0) == 18
    assert tecomp.grad(lambda v: f(v, 2.0).sum())(ROW).tolist() == (4 * ROW).tolist()


def test_a_shared_term_is_computed_once_however_large_the_tree():
    formula, wanted = x, ROW
    for _ in range(60):
        formula, wanted = (
            sympy.Mul(sympy.atan(formula, evaluate=False), formula + 1, evaluate=False),
            np.arctan(wanted) * (wanted + 1),
        )
        formula, wanted = sympy.tanh(formula, evaluate=False), np.tanh(wanted)
    X = te.placeholder((3,), "float64")
    first, second = te.from_sympy([formula, 2 * x], {x: X})
    assert first.op is second.op
    np.testing.assert_allclose(evaluate(first, {X: ROW}), wanted, rtol=1e-9)


@pytest.mark.parametrize("states", [(), (37,)])
def test_a_long_formula_is_split_into_functions(states, monkeypatch):
    monkeypatch.setattr(function, "LONG_FUNCTION", 200)
    monkeypatch.setattr(splitting, "_SHORTEST_PART", 5)
    monkeypatch.setattr(splitting, "_LONGEST_PART", 30)
    symbols, rng = sympy.symbols("s:6"), np.random.default_rng(0)
    factors = [*symbols, *map(sympy.sin, symbols), sympy.Max(*symbols[:2])]
    terms = [rng.normal() * sympy.Mul(*rng.choice(factors, 3)) for _ in range(120)]
    formulas = [sympy.Add(*terms), sympy.Add(*terms[::3]) ** 2, terms[0]]
    values = rng.normal(size=(6, *states))
    wanted = sympy.lambdify([symbols], formulas, "numpy")(values)
    np.testing.assert_allclose(tecomp.lambdify([symbols], formulas)(values), wanted, rtol=1e-10)
    X = te.placeholder(values.shape, "float64")
    total = te.from_sympy(formulas[0], {symbol: X[at] for at, symbol in enumerate(symbols)})
    assert tecomp.build([X, total]).get_source().count("define internal") > 5


def test_past_the_limit_nothing_is_translated(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 20)
    with pytest.raises(tecomp.DefinitionError, match="SymPy formulas have more than 20 operations"):
        tecomp.lambdify([x], sum(x**power for power in range(30)))(1.0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tecomp.lambdify({x, y}, x), tecomp.DefinitionError, "symbols or lists"),
        (lambda: tecomp.lambdify([x], "x + 1"), tecomp.DefinitionError, "expected a SymPy formula"),
        (lambda: tecomp.lambdify([x], x + y)(1.0), tecomp.DefinitionError, "no value for y"),
        (lambda: tecomp.lambdify([x], x)(1.0, 2.0), tecomp.ArgumentError, "too many"),
        (lambda: tecomp.lambdify([x], x)("one"), tecomp.ArgumentError, "a number or an array"),
        (lambda: tecomp.lambdify([[x, y]], x)(ROW), tecomp.ShapeError, "a value for each"),
        (lambda: tecomp.lambdify([[x, y]], x)([1.0]), tecomp.ShapeError, "2 symbols"),
        (lambda: tecomp.lambdify([[x, y]], x)(1.0), tecomp.ShapeError, "one number"),
        (lambda: tecomp.lambdify([M], M * M)(np.eye(3)), tecomp.ShapeError, "wrong shape"),
        (lambda: tecomp.lambdify([A, n], A[n])(ROW, 3), tecomp.BoundsError, "3"),
    ],
)
def test_misuse_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
