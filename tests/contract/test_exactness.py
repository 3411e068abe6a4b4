"""A call is refused exactly when some access that it would make is bad: random formulas against enumeration."""

import pytest

from tecomp.contract import Refusal, derive_contract, search
from tecomp.errors import BoundsError, ShapeError
from tecomp.ir import make
from tecomp.ir.expr import Call, Const, Range, Read, Reduce, Select, Var
from tecomp.ir.graph import Compute, Placeholder
from tecomp.ir.printer import format_expr
from tecomp.ir.reducers import builtin_reducer
from tecomp.ir.traverse import walk
from tests.arith.integers import HUGE, Overflow, ZeroDivisor, condition, expression, for_all, meaning
from tests.contract import calls

n, m, s, i, j, r = Var("n"), Var("m"), Var("s"), Var("i"), Var("j"), Var("r")
A = Placeholder("A", [n], "float32").outputs[0]
NOTHING = Const(0, "float32")


def formula(random, variables, depth, guards):
    kind = random.choice(["read", "sum", "both", *["select", "select"] * guards]) if depth else "read"
    if kind == "read":
        return Read(A, [expression(random, variables, random.choice([1, 2, 2, 3]))])
    if kind == "sum":
        start = random.choice([Const(0), Const(0), Const(-1), make.floormod(random.choice(variables), 3)])
        stop = random.choice([n, Const(3), i, make.sub(m, i), make.floordiv(n, s)])
        inside = [*variables, r]
        where = condition(random, inside, 1) if guards and random.random() < 0.3 else None
        source = formula(random, inside, depth - 1, guards)
        return Reduce(builtin_reducer("sum", "float32"), [source], [Range(r, start, stop)], where)
    first = formula(random, variables, depth - 1, guards)
    if kind == "both":
        return Call("add", first, formula(random, variables, depth - 1, guards))
    guard = condition(random, variables, random.randrange(3))
    if isinstance(first, Read) and random.random() < 0.6:
        (index,) = first.args
        edges = [make.le(random.choice([0, 0, -1]), index), make.lt(index, random.choice([n, n, m]))]
        guard = make.all_of(random.sample([*edges, guard], random.choice([1, 2, 2, 3])))
    return Select(guard, first, random.choice([NOTHING, NOTHING, formula(random, variables, 0, guards)]))


def faults(node, point):
    """The error class of everything that goes wrong when `node` is evaluated."""
    try:
        match node:
            case Read() if not 0 <= meaning(node.args[0], point) < point[n]:
                yield BoundsError
            case Select(args=(guard, then, otherwise)):
                yield from faults(then if meaning(guard, point) else otherwise, point)
            case Reduce(ranges=((var, start, stop),)):
                for value in range(meaning(start, point), meaning(stop, point)):
                    if meaning(node.where, {**point, var: value}):
                        yield from faults(node.sources[0], {**point, var: value})
            case Call():
                yield from (fault for arg in node.args for fault in faults(arg, point))
    except ZeroDivisor:
        yield ShapeError
    except Overflow:
        yield from (BoundsError, ShapeError)  # what follows it may divide by zero


def assert_exact(random, guards, scalars):
    body, columns = formula(random, [n, m, s, i, i, j], 2, guards), random.choice([Const(1), Const(3), n])
    # A condition on indices that overflows may be refused too.
    overflowing = scalars is HUGE and any(node.dtype == "bool" and node.args for node in walk(body))
    B = Compute("B", [m, columns], [i, j], [body]).outputs[0]
    contract = derive_contract([A, B, s], "f")
    for _ in range(12):
        sizes = {n: random.choice([0, 1, 2, 3, 5, 9, 30]), m: random.randrange(5), s: random.choice(scalars)}
        shape = sizes[m], meaning(columns, sizes)
        grid = [{**sizes, i: row, j: column} for row in range(shape[0]) for column in range(shape[1])]
        wanted = {fault for point in grid for fault in faults(body, point)}
        call = calls.Call(contract, (sizes[n],), shape, s=sizes[s])
        note = f"{format_expr(body)} on {shape} with n={sizes[n]}, s={sizes[s]}"
        try:
            contract.bind(call.shapes, call.scalars)
        except (ShapeError, BoundsError) as error:
            assert call.status() == Refusal.UNDECIDED, note
            wanted |= {BoundsError} if overflowing else set()
            assert type(error) in wanted, note
            assert type(Refusal(call.status(search=True)).error("")) in wanted, note
        else:
            assert not wanted, note
            assert call.status(search=True) == 0, note


@for_all(250)
def test_refusals_match_enumeration(random):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "_POINTS_AT_ONCE", random.choice([1, 4, 1000]))
        assert_exact(random, guards=True, scalars=range(-3, 5))


@for_all(100)
def test_refusals_match_enumeration_with_huge_scalars(random):
    assert_exact(random, guards=random.random() < 0.5, scalars=HUGE)
