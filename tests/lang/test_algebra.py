import operator
import random
import subprocess
import sys

import numpy as np
import pytest
import sympy

from tecomp import DefinitionError, te
from tests.support.oracle import evaluate

x, y = sympy.symbols("x y", real=True)


def test_importing_tecomp_does_not_import_sympy():
    subprocess.run([sys.executable, "-c", "import sys, tecomp; assert 'sympy' not in sys.modules"], check=True)


@pytest.mark.parametrize(
    "formula",
    [
        sympy.diff(sympy.tanh(x * y) * sympy.exp(-(x**2) / 2), x) / sympy.sqrt(2 * sympy.pi),
        x / 3 - y**-2 + 1 / sympy.sqrt(y) - 2 * x**5 + 2**x,
        sympy.Piecewise((x, (x < 0) & (y > 1)), (sympy.log(y, 2), x >= 1), (-1, True)),
        sympy.Max(x, y, 1) - sympy.Min(x, 0) * sympy.sign(x) + abs(x) + sympy.Heaviside(x),
        sympy.floor(x / 2) + sympy.ceiling(y) + sympy.Mod(x, 2) + sympy.atan2(x, y),
        sympy.erf(x) * sympy.sec(y) + sympy.cot(y) + y ** sympy.Rational(1, 3),
    ],
    ids=range(6),
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sympy_formula_keeps_its_values_and_the_elements_dtype(formula, dtype):
    a, b = np.array([-1.5, 0, 0.25, 2.5], dtype), np.array([2, 0.5, 1.25, 3], dtype)
    A, B = te.placeholder((4,), dtype), te.placeholder((4,), dtype)
    got = evaluate(te.compute((4,), lambda i: te.from_sympy(formula, {x: A[i], y: B[i]})), {A: a, B: b})
    wanted = [float(formula.subs({x: float(p), y: float(q)})) for p, q in zip(a, b, strict=True)]
    assert got.dtype == dtype
    np.testing.assert_allclose(got, wanted, rtol=50 * np.finfo(dtype).eps)


def test_a_rounded_fraction_of_integers_is_an_exact_size():
    n = te.var("n")
    size = te.from_sympy(sympy.ceiling(x / 4) + sympy.floor((x - 1) / 2), {x: n})
    assert size.dtype == "int64"
    assert evaluate(te.compute((), lambda: size), variables={n: 2**60 + 1}) == 2**58 + 1 + 2**59


def test_a_sum_of_indexed_terms_is_a_reduction():
    M, (i, k) = sympy.IndexedBase("M"), sympy.symbols("i k", integer=True)
    A, a = te.placeholder((3, 3)), np.arange(9, dtype="float32").reshape(3, 3)
    out = te.compute((3,), lambda row: te.from_sympy(sympy.Sum(M[i, k] ** 2, (k, 0, i)), {M: A, i: row}))
    np.testing.assert_array_equal(evaluate(out, {A: a}), (np.tril(a) ** 2).sum(1))


def test_a_formula_comes_back_from_sympy_with_its_variables_and_tensors():
    A, scale = te.placeholder((3,), "float64"), te.var("scale", "float64")

    def derivative(i):
        return te.from_sympy(te.to_sympy(te.sin(scale * A[i])).diff(te.to_sympy(scale)))

    a = np.array([0.5, 1, 2])
    np.testing.assert_allclose(evaluate(te.compute((3,), derivative), {A: a}, {scale: 3.0}), a * np.cos(3 * a))


def test_variables_of_one_name_stay_apart():
    first, second = te.var("n"), te.size_var("n")
    assert te.to_sympy(first * second).subs({te.to_sympy(first): 3, te.to_sympy(second): 5}) == 15
    assert te.to_sympy(first) != te.to_sympy(te.var("n"))
    assert (str(te.to_sympy(second)), te.to_sympy(second).is_nonnegative) == ("n", True)


def test_a_reduction_is_a_sympy_sum():
    n = te.var("n")
    k = te.reduce_axis((0, n))
    total = te.to_sympy(te.sum(k * k, axis=k, where=k != 2, init=1))
    assert [total.subs(te.to_sympy(n), size).doit() for size in (-3, 0, 5)] == [1, 1, 27]


def test_index_formulas_keep_their_values():
    rng, n = random.Random(0), te.var("n")
    steps = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
    programs = [[(operator.mod, 3), (operator.mul, 2), (operator.mod, 5)]]
    programs += [[(rng.choice(steps), rng.choice([-3, 2, 3, 4, 5])) for _ in range(4)] for _ in range(40)]
    for program in programs:

        def run(value, program=program):
            for step, constant in program:
                value = step(value, constant)
            return value

        formula = te.to_sympy(run(n))
        assert [formula.subs(te.to_sympy(n), v) for v in (-7, 1, 2, 11)] == [run(v) for v in (-7, 1, 2, 11)], formula


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda: te.from_sympy(x + y, {x: 1}), "no value for y"),
        (lambda: te.from_sympy(sympy.Function("exp")(x), {x: 1}), r"no value for exp\(x\)"),
        (lambda: te.from_sympy(sympy.zeta(x), {x: 1}), "no operation for SymPy's zeta"),
        (lambda: te.from_sympy("x + 1", {x: 1}), "expected a SymPy formula"),
        (lambda: te.from_sympy(x, {"x": 1}), "a dict from SymPy symbols"),
        (lambda: te.to_sympy(te.var("n") ^ 3), r"no form for `n \^ 3`"),
    ],
)
def test_what_has_no_translation_is_refused(convert, message):
    with pytest.raises(DefinitionError, match=message):
        convert()


@pytest.mark.parametrize(
    "formula",
    [sympy.Piecewise((sympy.Rational(1, 10), x > 0), (sympy.pi, True)), sympy.diff(x / 3, x), sympy.Heaviside(x) / 3],
    ids=str,
)
@pytest.mark.parametrize(("dtype", "result"), [("float64", "float64"), ("float32", "float32"), ("int8", "float64")])
def test_a_formula_of_constants_has_the_precision_of_the_data(formula, dtype, result):
    A = te.placeholder((2,), dtype)
    got = evaluate(te.compute((2,), lambda i: te.from_sympy(formula, {x: A[i]})), {A: np.array([1, -1], dtype)})
    np.testing.assert_array_equal(got, np.array([formula.subs(x, at) for at in (1, -1)], result), strict=True)
