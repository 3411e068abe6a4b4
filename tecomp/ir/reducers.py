"""The built-in reducers."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping

from tecomp.ir import dtypes
from tecomp.ir.expr import Call, Cast, Const, Expr, Reducer, Select, Var
from tecomp.ir.traverse import substitute_all


def substituted(reducer: Reducer, values: Mapping[Var, Expr]) -> Reducer:
    """A user's reducer may mention the stage's axes."""
    results, identities = [substitute_all(part, values) for part in (reducer.results, reducer.identities)]
    return Reducer(reducer.kind, reducer.name, reducer.left, reducer.right, results, identities)


def _extreme(dtype: str, greatest: bool) -> Const:
    if dtypes.kind(dtype) in "biu":
        return Const(dtypes.integer_range(dtype)[greatest], dtype)
    infinity = math.inf if greatest else -math.inf
    return Const(complex(infinity, infinity) if dtypes.is_complex(dtype) else infinity, dtype)


@functools.cache
def builtin_reducer(kind: str, dtype: str, position: str = dtypes.INDEX) -> Reducer:
    """`sum`, `prod`, `min` or `max` of one value; `argmin` or `argmax` of (value, position)."""
    a, b = Var("a", dtype), Var("b", dtype)
    if kind in ("sum", "prod"):
        step = Call("add" if kind == "sum" else "mul", a, b)
        return Reducer(kind, kind, (a,), (b,), (step,), (Const(kind == "prod", dtype),))
    identity = _extreme(dtype, greatest=kind.endswith("min"))
    if kind in ("min", "max"):
        return Reducer(kind, kind, (a,), (b,), (Call(kind, a, b),), (identity,))
    # Ties go to the lower position, so any order gives the first one. An axis may start below 0, so the
    # caller gives positions from the axis's start; the identity's -1 is the highest when unsigned.
    i, j = Var("i", position), Var("j", position)
    better: Expr = Call("lt", b, a) if kind == "argmin" else Call("lt", a, b)
    tied: Expr = Call("eq", a, b)
    if dtypes.kind(dtype) in "fc":
        a_nan, b_nan = Call("isnan", a), Call("isnan", b)
        better = Call("or", better, Call("and", b_nan, Call("not", a_nan)))
        tied = Call("or", tied, Call("and", a_nan, b_nan))
    take = Call("or", better, Call("and", tied, Call("lt", Cast(j, f"u{position}"), Cast(i, f"u{position}"))))
    return Reducer(
        kind, kind, (a, i), (b, j), (Select(take, b, a), Select(take, j, i)), (identity, Const(-1, position))
    )
