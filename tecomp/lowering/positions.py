"""Makes `argmin` and `argmax` cheap inside a tile: each lane meets its positions in order, and they fit 32 bits."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from tecomp.arith.polynomial import Poly
from tecomp.ir import dtypes, make
from tecomp.ir.expr import Call, Cast, Const, Expr, Reducer, Select, Var
from tecomp.ir.reducers import builtin_reducer
from tecomp.lowering.nest import Nest


class NarrowPositions(NamedTuple):
    """A position is `base` plus an int32 `offset`."""

    reducer: Reducer
    base: Expr
    offset: Expr

    def widened(self, totals: Sequence[Expr]) -> tuple[Expr, Expr]:
        value, offset = totals
        return value, Select(make.lt(offset, 0), Const(-1), make.add(self.base, Cast(offset, dtypes.INDEX)))


def narrow_positions(nest: Nest, leaves: Sequence[Var], reducer: Reducer, position: Expr) -> NarrowPositions | None:
    """For a tile whose reduce loops are `leaves`."""
    if reducer.kind not in ("argmin", "argmax") or not position.pure or dtypes.is_complex(reducer.left[0].dtype):
        return None
    if sum([leaf not in nest.interleaved for leaf in leaves]) > 1:
        return None
    base, terms, reach = Poly.of(position), [], 0
    for leaf in leaves:
        linear, capacity = base.linear_in(nest.var[leaf]), nest.constant_capacity(leaf)
        if linear is None or capacity is None or (step := linear[0].constant or 0) <= 0:
            return None
        base, reach = linear[1], reach + step * capacity
        terms.append(make.mul(Cast(nest.var[leaf], "int32"), step))
    if reach >= 2**31:
        return None
    narrow = builtin_reducer(reducer.kind, reducer.left[0].dtype, "int32")
    return NarrowPositions(narrow, base.to_expr(), functools.reduce(make.add, terms))


def step_in_order(reducer: Reducer, totals: Sequence[Expr], sources: Sequence[Expr]) -> tuple[Expr, ...]:
    """A later position wins only with a better value, or the first NaN, or as the first of all."""
    (best, place), (value, _) = totals, sources
    take: Expr = Call("not", Call("le", value, best) if reducer.kind == "argmax" else Call("le", best, value))
    if dtypes.is_float(best.dtype):
        take = Call("and", take, Call("eq", best, best))
    take = Call("or", take, make.lt(place, 0))
    return tuple([Select(take, new, old, eager=True) for new, old in zip(sources, totals, strict=True)])
