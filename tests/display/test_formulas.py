"""A tensor's formula, typeset and as plain text."""

import re

import numpy as np
import pytest

from tecomp import te
from tecomp.display.equations import MOST_EQUATIONS, as_text
from tecomp.display.latex import as_latex, escape

m, n = te.var("m"), te.var("n")
A = te.placeholder((m, n), name="A")
k = te.reduce_axis((0, n), "k")


def typeset(formula):
    """The right-hand side, without the braces around names and the sizing of brackets."""
    source = as_latex(te.compute((m,), formula, name="B").node)
    side = re.search(r" &= (.*) && ", source)[1]
    return re.sub(r"(?<![_^}a-z]){(\w)}|\\left|\\right|\\mathopen{}", lambda found: found[1] or "", side)


@pytest.mark.parametrize(
    ("formula", "wanted"),
    [
        (lambda i: te.sum(A[i, k] * A[k, i], axis=k), r"\sum_{k = 0}^{n - 1} A_{i, k} \, A_{k, i}"),
        (lambda i: te.sum(A[i, k] + 1, axis=k) * 2, r"(\sum_{k = 0}^{n - 1} (A_{i, k} + 1)) \cdot 2"),
        (lambda i: A[i, 0] - (A[i, 0] - 1e-5), r"A_{i, 0} - (A_{i, 0} - 10^{-5})"),
        (lambda i: (A[i, 0] + 1) ** 2, r"(A_{i, 0} + 1)^{2}"),
        (lambda i: A[(i + 1) % m, 0], r"A[(i + 1) \bmod m, 0]"),
        (lambda i: A[i, 0].astype("float16"), r"\mathrm{float16}(A_{i, 0})"),
        (
            lambda i: te.if_then_else(te.all(i > 0, i < 3), i, -np.inf),
            r"\begin{cases} i & \text{if } 0 \lt i \;\land\; i \lt 3 \\ -\infty & \text{otherwise} \end{cases}",
        ),
    ],
)
def test_a_formula_is_typeset_as_written(formula, wanted):
    assert typeset(formula) == wanted


def test_the_shape_and_dtype_are_shown():
    assert r"\mathrm{float32} \; \left({m}, {n}\right)" in as_latex(A.node)
    assert as_text(A.node) == "A: float32 (m, n)"


def test_a_name_cannot_end_the_formula_or_run_a_command():
    assert escape("$\\x{_}%<é\n") == r"\mathrm{\$\backslash x\{\_\}\%{\lt}\text{é}?}"


def test_earlier_stages_come_first_and_equal_names_are_told_apart():
    first = te.compute((m,), lambda i: te.max(A[i, k], axis=k), name="B")
    second = te.compute((te.var("m"),), lambda i: first[i] + 1, name="B")
    assert as_text(second.node).splitlines() == [
        "B[i] = max(A[i, k] for k in range(n))  # float32 (m,)",
        "B'[i] = B[i] + 1.0  # float32 (m',)",
    ]


def test_scans_scatters_and_callbacks_have_equations():
    state = te.placeholder((m,), "int64")
    first, step = te.compute((1,), lambda t: 0, name="first"), te.compute((m,), lambda t: state[t - 1] + t, name="step")
    total = te.scan(first, step, state, name="S")
    counts = te.scatter_add((4,), (m,), lambda t: total[t], lambda t: 1, name="H")
    result = te.callback((4,), [counts], np.sort, name="R")
    assert [line.split("  #")[0] for line in as_text(result.node).splitlines()] == [
        "first[t] = 0",
        "step[t] = S[t - 1] + t",
        "S[t] = first[t] if t < 1 else step[t]",
        "H[p] = sum(1 for t in range(m) if S[t] == p)",
        "R = sort(H)",
    ]
    assert as_latex(result.node).count("&=") == 5


def test_long_chains_and_huge_formulas_stay_short():
    chain = A
    for _ in range(200):
        chain = chain + chain

    def doubling(i):
        value = A[i, 0]
        for _ in range(200):
            value = te.sin(value) + value
        return value

    assert as_text(chain.node).splitlines()[0] == "..."
    assert as_latex(chain.node).count("&=") == MOST_EQUATIONS
    source = as_latex(te.compute((m,), doubling).node)
    assert len(source) < 3000 and source.count("{") == source.count("}")
