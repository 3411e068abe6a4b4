"""The simplifier, the prover and both kinds of bounds, against direct evaluation at every point."""

import numpy as np

from tecomp.arith.evaluate import evaluate, evaluate_arrays
from tecomp.arith.facts import Facts
from tecomp.arith.intervals import interval
from tecomp.arith.polynomial import Poly
from tecomp.ir import make
from tecomp.ir.expr import Call, Const, Var
from tecomp.ir.printer import format_expr
from tests.arith.integers import GREATEST, HUGE, LEAST, condition, defined, expression, for_all, grid, meaning, points

n, s, i, j = Var("n", nonnegative=True), Var("s"), Var("i"), Var("j")
VARIABLES = [n, s, i, j]


def situation(random):
    """Some facts, and every point of a small grid at which they hold."""
    ranges = [
        (i, Const(random.choice([0, 0, 0, -3, 1])), random.choice([n, Const(4), make.mul(n, 2), make.sub(n, s)])),
        (j, random.choice([Const(0), Const(0), Const(-2), i]), random.choice([n, s, Const(3), make.add(i, 1)])),
    ]
    facts = Facts()
    for var, start, stop in ranges:
        facts = facts.with_range(var, start, make.sub(stop, 1))
    inside = [point for fixed in grid({n: [0, 1, 2, 5], s: [-3, -1, 0, 1, 4]}) for point in points(ranges, fixed)]
    for _ in range(random.randrange(3)):
        guard, truth = condition(random, VARIABLES, random.randrange(3)), random.random() < 0.7
        facts = facts.assuming(guard, truth)
        inside = [point for point in inside if meaning(guard, point) == truth]
    return facts, inside


def values_of(node, inside):
    return [(point, value) for point in inside if (value := defined(node, point)) is not None]


@for_all(600)
def test_simplifying_keeps_the_value(random):
    facts, inside = situation(random)
    node = expression(random, VARIABLES, 4)
    simple = facts.simplify(node)
    for point, value in values_of(node, inside):
        assert defined(simple, point) == value, f"{format_expr(node)} is not {format_expr(simple)}"


@for_all(300)
def test_simplifying_keeps_the_value_with_huge_constants(random):
    node = expression(random, [n, s], 3, [*HUGE, -1, 2, 3])
    simple = Facts().simplify(node)
    for point, value in values_of(node, grid({n: [0, 1, 7, 2**62, GREATEST], s: [-2, -1, 0, 1, 3, *HUGE]})):
        assert meaning(simple, point, index=False) == value, f"{format_expr(node)} is not {format_expr(simple)}"


@for_all(600)
def test_what_is_proved_is_true_even_where_a_divisor_is_zero(random):
    facts, inside = situation(random)
    claim = condition(random, VARIABLES, 3)
    for truth in (True, False):
        if facts.prove(claim, truth):
            assert all(meaning(claim, point) == truth for point in inside), format_expr(claim)


@for_all(600)
def test_no_bound_past_the_extreme_value_is_proved(random):
    facts, inside = situation(random)
    node = expression(random, VARIABLES, 3)
    if values := [value for _, value in values_of(node, inside)]:
        assert not facts.nonnegative(facts.normal(node) - min(values) - 1), format_expr(node)
        assert not facts.nonnegative(-facts.normal(node) + max(values) - 1), format_expr(node)
        assert 0 not in values or not facts.nonzero(facts.normal(node)), format_expr(node)


@for_all(600)
def test_symbolic_bounds_hold(random):
    facts, inside = situation(random)
    node, variables = expression(random, VARIABLES, 3), random.choice([[i, j], [j]])
    (low, high), greatest = facts.bounds(node, variables), facts.greatest(node)
    assert all(bound.free.isdisjoint(variables) for bound in (low, high) if bound is not None)
    for point, value in values_of(node, inside):
        assert low is None or meaning(low, point, index=False) <= value, format_expr(node)
        assert high is None or value <= meaning(high, point, index=False), format_expr(node)
        assert greatest is None or value <= greatest


@for_all(200)
def test_aliases_keep_the_value(random):
    facts = Facts().assuming(make.le(n, 4)).with_aliases({n: s}).with_aliases({j: make.add(n, 1)})
    node = expression(random, VARIABLES, 3)
    simple = facts.simplify(node)
    inside = [{**point, n: point[s], j: point[s] + 1} for point in grid({s: range(5), i: range(-3, 4)})]
    assert all(defined(simple, point) == value for point, value in values_of(node, inside))


@for_all(200)
def test_polynomial_division_loses_nothing(random):
    value, divisor = [Poly.of(expression(random, VARIABLES, 3)) for _ in range(2)]
    if divisor.terms:
        quotient, remainder = value.divide(divisor)
        assert quotient * divisor + remainder == value


@for_all(500)
def test_evaluation_and_intervals_wrap_as_kernels_do(random):
    constants = [*HUGE, -3, -1, 0, 1, 2, 5]
    node = random.choice([expression, condition])(random, [i, j], 3, constants)
    lows = [random.choice([-5, -2, 0, 1, 6, LEAST, GREATEST - 4, 2**32]) for _ in range(2)]
    box = {var: (low, low + random.randrange(5)) for var, low in zip((i, j), lows, strict=True)}
    inside = grid({var: range(low, high + 1) for var, (low, high) in box.items()})
    values = [meaning(node, point, index=False) for point in inside]
    assert [evaluate(node, point) for point in inside] == values
    arrays = evaluate_arrays(node, {var: np.array([point[var] for point in inside]) for var in box})
    assert np.broadcast_to(arrays, len(inside)).tolist() == values
    low, high = interval(node, box)
    assert low <= min(values) and max(values) <= high
    assert len(inside) > 1 or low == high


def test_overflow_tests_are_exact_on_arrays():
    numbers = [*HUGE, -3037000500, -3037000499, -2, -1, 0, 1, 2, 3037000499, 3037000500]
    inside = grid({i: numbers, j: numbers})
    arrays = {var: np.array([point[var] for point in inside]) for var in (i, j)}
    for op in ("add", "sub", "mul"):
        wanted = [defined(Call(op, i, j), point) is None for point in inside]
        assert evaluate_arrays(Call(f"{op}_overflows", i, j), arrays).tolist() == wanted
