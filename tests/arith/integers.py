"""Random integer expressions, and their meaning in plain Python, which shares no code with the analyses."""

import itertools
import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from tecomp.ir import make
from tecomp.ir.expr import Call, Const, Select, Var

LEAST, GREATEST = -(2**63), 2**63 - 1
HUGE = [2**31, 2**32 + 1, 2**62, GREATEST - 1, GREATEST, -(2**62), LEAST + 1, LEAST]


def _truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_OPERATIONS = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "neg": operator.neg, "abs": abs, "min": min,
    "max": max, "floordiv": operator.floordiv, "floormod": operator.mod, "truncdiv": _truncated,
    "truncmod": lambda a, b: a - b * _truncated(a, b), "and": operator.and_, "or": operator.or_, "xor": operator.xor,
    "shl": operator.lshift, "shr": operator.rshift, "lt": operator.lt, "le": operator.le, "eq": operator.eq,
    "ne": operator.ne, "not": operator.not_,
}  # fmt: skip


class ZeroDivisor(Exception):
    pass


class Overflow(Exception):
    pass


def meaning(node, point, index=True):
    """An index raises if it divides by zero or overflows. Anything else, conditions included, gives 0 or wraps."""
    if isinstance(node, Var):
        return point[node]
    if isinstance(node, Const):
        return node.value
    if isinstance(node, Select):
        return meaning(node.args[1 if meaning(node.args[0], point, False) else 2], point, index)
    operands = [meaning(arg, point, index and node.dtype != "bool") for arg in node.args]
    try:
        result = _OPERATIONS[node.op](*operands)
    except ZeroDivisionError:
        if index:
            raise ZeroDivisor from None
        return 0
    if LEAST <= result <= GREATEST:
        return result
    if index:
        raise Overflow
    return (result - LEAST) % 2**64 + LEAST


def defined(node, point):
    """The value of an index, or None if it has none."""
    try:
        return meaning(node, point)
    except (ZeroDivisor, Overflow):
        return None


def points(ranges, fixed):
    """Every point of nested (variable, start, stop) ranges. One whose ends are not defined has none."""
    if not ranges:
        yield fixed
        return
    (var, start, stop), *inner = ranges
    ends = defined(start, fixed), defined(stop, fixed)
    for value in () if None in ends else range(*ends):
        yield from points(inner, {**fixed, var: value})


def grid(choices):
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def expression(random, variables, depth, constants=range(-4, 9)):
    """Mostly what subscripts look like: sums of products, with divisions by small numbers and by sizes."""

    def leaf():
        return random.choice(variables) if random.random() < 0.7 else Const(random.choice(constants))

    def inner():
        return expression(random, variables, depth - random.choice([1, 1, 2]), constants)

    if depth <= 0:
        return leaf()
    match random.choice("leaf sum sum sum sum mul mul div div mod mod extreme extreme rejoin select rare".split()):
        case "sum":
            return Call(random.choice(["add", "add", "sub"]), inner(), inner())
        case "mul":
            return Call("mul", inner(), leaf())
        case "div" | "mod" as op:
            divisor = random.choice([leaf, inner, lambda: Const(random.choice([2, 3, 4, 6, 8, -2]))])()
            return Call(f"floor{op}", inner(), divisor)
        case "extreme":
            return Call(random.choice(["min", "max"]), inner(), inner())
        case "rejoin":
            value, divisor = inner(), leaf()
            whole = Call("mul", Call("floordiv", value, divisor), random.choice([divisor, divisor, leaf()]))
            return Call("add", whole, Call("floormod", value, divisor))
        case "select":
            return Select(condition(random, variables, depth - 1, constants), inner(), inner())
        case "rare":
            op = random.choice("neg abs truncdiv truncmod and or xor shl shr".split())
            second = [] if op in ("neg", "abs") else [Const(random.randrange(4)) if op[:2] == "sh" else leaf()]
            return Call(op, inner(), *second)
    return leaf()


def condition(random, variables, depth, constants=range(-4, 9)):
    kind = random.choice("compare compare compare compare all any not".split()) if depth else "compare"
    if kind == "compare":
        sides = [expression(random, variables, side, constants) for side in random.sample([depth, 0], 2)]
        return Call(random.choice("lt lt le le eq ne".split()), *sides)
    parts = [condition(random, variables, depth - 1, constants) for _ in range(2)]
    return make.negate(parts[0]) if kind == "not" else make.all_of(parts) if kind == "all" else make.any_of(parts)


def for_all(examples):
    """The test draws its case from `random`, which hypothesis seeds and shrinks."""
    return lambda test: settings(max_examples=examples)(given(random=st.randoms(use_true_random=False))(test))
