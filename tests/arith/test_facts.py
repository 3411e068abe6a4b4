"""What the simplifier and the prover must manage, and what they must not believe."""

import pytest

from tecomp.arith.evaluate import evaluate
from tecomp.arith.facts import Facts
from tecomp.ir import make
from tecomp.ir.expr import Call, Read, Select, Var
from tecomp.ir.graph import Placeholder
from tecomp.ir.make import add, floordiv, floormod, le, lt, mul, sub
from tecomp.ir.printer import format_expr

m, n, k = [Var(name, nonnegative=True) for name in "mnk"]
s, t, i, j = [Var(name) for name in "stij"]
GRID = Facts().with_range(i, make.expr(0), sub(m, 1)).with_range(j, make.expr(0), sub(n, 1))
FLAT = Facts().with_range(t, make.expr(0), sub(make.product([m, n, k]), 1))


def rejoined(outer):
    return add(mul(add(mul(outer, n), floormod(floordiv(t, k), n)), k), floormod(t, k))


@pytest.mark.parametrize(
    ("facts", "node", "simple"),
    [
        (Facts(), add(mul(floordiv(t, s), s), floormod(t, s)), "t"),
        (FLAT, rejoined(floordiv(floordiv(t, k), n)), "t"),
        (FLAT, rejoined(floordiv(t, mul(n, k))), "t"),
        (GRID, floordiv(add(mul(i, n), j), n), "i"),
        (GRID, floormod(add(mul(i, n), j), n), "j"),
        (GRID, floordiv(add(mul(i, n), j), mul(n, k)), "i // k"),
        (GRID, floordiv(add(mul(i, 8), j), 8), "i + j // 8"),
        (GRID, floordiv(sub(mul(n, 2), 1), make.maximum(n, 1)), "1"),
        (GRID, floordiv(floordiv(i, 4), 2), "i // 8"),
        (GRID, floormod(floormod(i, 8), 4), "i % 4"),
        (GRID, floormod(mul(floormod(i, 3), 2), 8), "i % 3 * 2"),
        (GRID, make.minimum(j, sub(n, 1)), "j"),
        (GRID, Call("abs", sub(j, n)), "n - j"),
        (GRID, add(make.binary("shl", make.binary("shr", i, 3), 3), make.binary("and", i, 7)), "i"),
        (Facts().with_aliases({k: n}), sub(k, n), "0"),
    ],
)
def test_index_arithmetic_simplifies(facts, node, simple):
    assert format_expr(facts.simplify(node)) == simple


@pytest.mark.parametrize(
    ("node", "values"),
    [
        (floordiv(floordiv(m, n), k), {m: 5, n: 2**32, k: 2**31}),
        (floordiv(sub(s, 1), 2), {s: 2**63 - 1}),
        (floordiv(add(floordiv(m, 4), s), 2), {m: 9, s: 2**62}),
        (floormod(add(m, s), sub(n, s)), {m: 2**63 - 1, s: -3, n: 4}),
    ],
)
def test_simplifying_brings_in_no_overflow(node, values):
    assert evaluate(Facts().simplify(node), values) == evaluate(node, values, wrap=False)


@pytest.mark.parametrize(
    ("facts", "claim"),
    [
        (GRID, lt(add(mul(i, n), j), mul(m, n))),
        (FLAT, lt(floordiv(t, mul(n, k)), m)),
        (FLAT, lt(floordiv(floordiv(t, k), n), m)),
        (GRID.assuming(make.any_of([lt(i, 1), lt(n, i)]), False), lt(sub(i, 1), n)),
        (GRID.assuming(make.ne(i, 0)), le(1, i)),
        (Facts().assuming(make.ne(s, 0)).assuming(le(0, s)), le(1, s)),
        (Facts().assuming(make.all_of([make.ne(k, 0), lt(floormod(m, k), 3)])), lt(floormod(m, k), 4)),
        (Facts().assuming(le(1, make.maximum(sub(n, 2), 0))), le(3, n)),
        (Facts().with_aliases({n: s}), le(0, s)),
        (Facts().assuming(make.eq(floormod(n, 4), 0)), make.eq(mul(floordiv(n, 4), 4), n)),
        (Facts(), make.eq(add(floordiv(sub(n, 1), 2), 1), floordiv(add(n, 1), 2))),
    ],
)
def test_claims_are_proved(facts, claim):
    assert facts.prove(claim)


DATA = Read(Placeholder("D", [], "int64").outputs[0], [])


@pytest.mark.parametrize(
    "claim",
    [
        lt(floormod(m, k), k),
        make.eq(floordiv(mul(m, k), k), m),
        le(0, mul(m, 6364136223846793005)),
        lt(DATA, add(DATA, 1)),
    ],
    ids=["x % 0 is 0", "x // 0 is 0", "a hash wraps", "data wraps"],
)
def test_conditions_that_divide_by_zero_or_wrap_are_not_taken_at_their_word(claim):
    assert not Facts().prove(claim)


def test_a_bound_does_not_rely_on_a_divisor_in_the_arm_not_taken():
    node = floormod(s, Select(lt(j, 1), n, floordiv(-2, k)))
    low = GRID.bound(node, [j], upper=False)
    assert low is None or evaluate(low, {n: 1, k: 0, s: 0}) <= 0


def test_a_stride_of_unknown_sign_is_bounded_by_both_ends():
    low, high = GRID.bounds(add(mul(i, s), t), [i])
    assert [evaluate(end, {m: 4, s: 2, t: 1}) for end in (low, high)] == [1, 7]
    assert [evaluate(end, {m: 4, s: -2, t: 1}) for end in (low, high)] == [-5, 1]


def test_many_cases_give_up_instead_of_doubling():
    node = make.total([Select(lt(i, step), i, j) for step in range(60)])
    assert GRID.bound(node, [i, j], upper=True) is None
    condition = lt(i, s)
    for step in range(60):
        condition = make.any_of([make.all_of([condition, lt(j, step)]), make.all_of([condition, lt(t, step)])])
    assert not GRID.prove(condition)
