"""The derivative of each scalar operation, and the product by which a cotangent passes through it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable

from tecomp.errors import GradientError
from tecomp.ir.expr import Call, Const, CotangentZero, Expr, Select
from tecomp.ir.primitives import MAX_ORDER, ORDERED

# Flat wherever they are continuous.
STEPS = frozenset("sign floor ceil trunc round floordiv".split())


def _operator(op: str) -> Callable[[Expr | float, Expr | float], Expr]:
    def apply(a: Expr | float, b: Expr | float) -> Expr:
        dtype = next(x.dtype for x in (a, b) if isinstance(x, Expr))
        return Call(op, *[x if isinstance(x, Expr) else Const(x, dtype) for x in (a, b)])

    return apply


add, sub, mul, div, equal = map(_operator, ("add", "sub", "mul", "div", "eq"))


def total(terms: Iterable[Expr]) -> Expr:
    """The sum of one or more floats."""
    return functools.reduce(add, terms)


def _vanishes(cotangent: Expr) -> Expr:
    return Call("eq", cotangent, CotangentZero(cotangent.dtype))


def scaled(cotangent: Expr, factor: Expr) -> Expr:
    """`cotangent * factor`, except that a zero cotangent gives zero through an infinite or NaN factor.

    It is differentiated as a product, where a user's `if_then_else(x == 0, 0, x * log(x))` is a branch.
    So `factor` must be safe to evaluate.
    """
    if isinstance(factor, Const) and math.isfinite(factor.value):
        return {1: cotangent, -1: Call("neg", cotangent)}.get(factor.value) or mul(cotangent, factor)
    if isinstance(cotangent, Const) and cotangent.value == 1:
        return factor
    return Select(_vanishes(cotangent), Const(0, factor.dtype), mul(cotangent, factor))


def mutually_scaled(cotangent: Expr, other: Expr) -> Expr:
    """The product of two cotangents, which is zero if either is."""
    product = scaled(cotangent, other)
    return product if isinstance(other, Const) else Select(_vanishes(other), Const(0, other.dtype), product)


def guarded_factors(node: Expr) -> tuple[Expr, Expr] | None:
    """The cotangent and the factor of the conditional product that `scaled` or `mutually_scaled` makes."""
    match node:
        case Select(args=(Call("eq", (tested, CotangentZero())), Const(value=0), product)):
            if isinstance(product, Call) and product.op == "mul" and tested in product.args:
                return tested, product.args[tested is product.args[0]]
            pair = guarded_factors(product)
            return pair if pair and pair[1] is tested else None
    return None


def factors(node: Expr) -> tuple[Expr, Expr] | None:
    """The operands for which `scaled` gives `node`."""
    match node:
        case Call("neg", (cotangent,)):
            return cotangent, Const(-1, node.dtype)
        case Call("mul", (cotangent, Const() as factor)) if math.isfinite(factor.value):
            return cotangent, factor
    return guarded_factors(node)


def _unbounded(x: Expr, derivative: Expr) -> Expr:
    """For a function that grows without bound as its derivative falls to 0. An infinite `x` most likely overflowed,
    and its own derivative with it, so their product is unknown."""
    return Select(equal(x, math.inf), Const(math.nan, x.dtype), derivative)


def _power_by_base(base: Expr, exponent: Expr, result: Expr) -> Expr:
    if not isinstance(exponent, Const):
        derivative = scaled(exponent, Call("power", base, sub(exponent, 1)))
        return Select(equal(derivative, 0), _unbounded(result, derivative), derivative)
    if 0 < exponent.value < 1:
        return _unbounded(base, mul(exponent, Call("power", base, Const(exponent.value - 1, base.dtype))))
    if exponent.value in (0, 1):
        return exponent
    return mul(exponent, base if exponent.value == 2 else Call("power", base, Const(exponent.value - 1, base.dtype)))


def _power_by_exponent(base: Expr, _: Expr, result: Expr) -> Expr:
    return mul(result, Call("log", Select(equal(base, 0), Const(1, base.dtype), base)))


def _arcsine(x: Expr, _: Expr) -> Expr:
    return Call("rsqrt", mul(sub(1, x), add(1, x)))


def _over_squared_norm(x: Expr, other: Expr) -> Expr:
    return div(x, add(mul(x, x), mul(other, other)))


def _share(chosen: Expr, other: Expr, wins: Expr) -> Expr:
    """Of the cotangent of a minimum or a maximum. A NaN is the one chosen."""
    one, half, zero = (Const(value, chosen.dtype) for value in (1, 0.5, 0))
    missing = Call("isnan", chosen)
    tied = Call("or", equal(chosen, other), Call("and", missing, Call("isnan", other)))
    return Select(tied, half, Select(Call("or", wins, missing), one, zero))


def _of_order(family: str, order: int, x: Expr) -> Expr:
    if order > MAX_ORDER:
        raise GradientError(f"the derivative needs {family} of order {order}, but the limit is {MAX_ORDER}")
    return Call(f"{family}{order}", x)


def _by_recurrence(family: str, order: int, x: Expr, _: Expr) -> Expr:
    """The derivative of a member of a family, from its neighbours."""
    above = _of_order(family, order + 1, x)
    if family == "polygamma":
        return above
    above = above if family == "besseli" else Call("neg", above)
    if not order:
        return above
    return mul(0.5, (sub if family == "besselk" else add)(above, _of_order(family, order - 1, x)))


def _arsinh(x: Expr, result: Expr) -> Expr:
    large = Call("lt", Const(1e8, x.dtype), size := Call("abs", x))  # its square may overflow
    return _unbounded(size, Select(large, div(1, size), Call("rsqrt", add(1, mul(x, x)))))


# For each operand, its partial derivative from the operands and the result.
_PARTIALS: dict[str, tuple[float | Callable[..., Expr], ...]] = {
    "add": (1, 1),
    "sub": (1, -1),
    "neg": (-1,),
    "rounded": (1,),
    "mul": (lambda a, b, y: b, lambda a, b, y: a),
    "div": (lambda a, b, y: div(1, b), lambda a, b, y: mul(mul(a, div(1, b)), div(-1, b))),
    "floormod": (1, lambda a, b, y: Call("neg", Call("floordiv", a, b))),
    "truncmod": (1, lambda a, b, y: Call("round", div(sub(y, a), b))),
    "power": (_power_by_base, _power_by_exponent),
    "min": (lambda a, b, y: _share(a, b, Call("lt", a, b)), lambda a, b, y: _share(b, a, Call("lt", b, a))),
    "max": (lambda a, b, y: _share(a, b, Call("lt", b, a)), lambda a, b, y: _share(b, a, Call("lt", a, b))),
    "abs": (lambda x, y: Call("sign", x),),
    "sqrt": (lambda x, y: _unbounded(y, div(0.5, y)),),
    "rsqrt": (lambda x, y: div(mul(-0.5, y), x),),
    "exp": (lambda x, y: y,),
    "expm1": (lambda x, y: Call("exp", x),),
    "log": (lambda x, y: _unbounded(x, div(1, x)),),
    "log1p": (lambda x, y: _unbounded(x, div(1, add(1, x))),),
    "log2": (lambda x, y: _unbounded(x, div(1 / math.log(2), x)),),
    "log10": (lambda x, y: _unbounded(x, div(1 / math.log(10), x)),),
    "sigmoid": (lambda x, y: mul(y, sub(1, y)),),
    "tanh": (lambda x, y: mul(sub(1, y), add(1, y)),),
    "sin": (lambda x, y: Call("cos", x),),
    "cos": (lambda x, y: Call("neg", Call("sin", x)),),
    "tan": (lambda x, y: add(1, mul(y, y)),),
    "asin": (_arcsine,),
    "acos": (lambda x, y: Call("neg", _arcsine(x, y)),),
    "atan": (lambda x, y: div(1, add(1, mul(x, x))),),
    "sinh": (lambda x, y: Call("cosh", x),),
    "cosh": (lambda x, y: Call("sinh", x),),
    "erf": (lambda x, y: mul(2 / math.sqrt(math.pi), Call("exp", Call("neg", mul(x, x)))),),
    "erfc": (lambda x, y: mul(-2 / math.sqrt(math.pi), Call("exp", Call("neg", mul(x, x)))),),
    "erfinv": (lambda x, y: mul(math.sqrt(math.pi) / 2, Call("exp", mul(y, y))),),
    "asinh": (_arsinh,),
    "acosh": (lambda x, y: _unbounded(x, mul(Call("rsqrt", sub(x, 1)), Call("rsqrt", add(x, 1)))),),
    "atanh": (lambda x, y: div(1, mul(sub(1, x), add(1, x))),),
    "cbrt": (lambda x, y: _unbounded(Call("abs", y), div(1 / 3, mul(y, y))),),
    "gamma": (lambda x, y: mul(y, Call("polygamma0", x)),),
    "loggamma": (lambda x, y: Call("polygamma0", x),),
    **{op: (functools.partial(_by_recurrence, *member),) for op, member in ORDERED.items()},
    "atan2": (lambda a, b, y: _over_squared_norm(b, a), lambda a, b, y: Call("neg", _over_squared_norm(a, b))),
}


def partials(node: Call, result: Expr) -> list[tuple[Expr, Expr]]:
    """Each operand of a real `node`, whose value is `result`, with the derivative by it."""
    if node.op == "mul" and node.args[0] is node.args[1]:
        return [(node.args[0], mul(2, node.args[0]))]
    return [
        (operand, rule(*node.args, result) if callable(rule) else Const(rule, node.dtype))
        for operand, rule in zip(node.args, _PARTIALS[node.op], strict=True)
    ]
