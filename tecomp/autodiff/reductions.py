"""The cotangent of each term of a reduction."""

from __future__ import annotations

import functools

from tecomp.autodiff.derivatives import div, equal, mul, scaled, total
from tecomp.autodiff.domains import Domain, inside
from tecomp.autodiff.stages import Maker, when
from tecomp.ir import dtypes, make
from tecomp.ir.expr import Call, Cast, Const, Expr, Range, Read, Reduce, Var
from tecomp.ir.reducers import builtin_reducer
from tecomp.ir.traverse import rewrite, substitute

_KINDS = {"add": "sum", "mul": "prod", "min": "min", "max": "max"}


def reduction_kind(node: Reduce) -> str | None:
    """`sum`, `prod`, `min` or `max` if the reducer's step is that one, whoever defined it."""
    reducer = node.reducer
    match reducer.results:
        case (Call(op, operands),) if set(operands) == {*reducer.left, *reducer.right}:
            return _KINDS.get(op)
    return None


def with_one_axis(node: Reduce) -> Reduce:
    """The same reduction, over its first axis, of reductions over the others."""
    if len(node.ranges) == 1:
        return node
    inner = Reduce(node.reducer, node.sources, node.ranges[1:], node.where)
    return Reduce(node.reducer, [inner], node.ranges[:1], init=node.init)


def term_cotangents(
    kind: str, node: Reduce, value: Expr | None, cotangent: Expr, domain: Domain, maker: Maker
) -> list[Expr]:
    """For the source, then for the init if there is one. `value` is the reduction's, if it is at hand."""
    if kind == "sum":
        return [cotangent] * (1 + len(node.init))
    if kind != "prod":
        return _shared_by_ties(node, value, cotangent, domain, maker)
    shares = [scaled(cotangent, functools.reduce(mul, node.init, _product_of_others(node, domain, maker)))]
    if node.init:
        terms = Reduce(node.reducer, node.sources, node.ranges, node.where)
        shares.append(scaled(cotangent, maker.stored(terms, domain)))
    return shares


def _repeatable(formula: Expr) -> Expr:
    """With no multiply that could fuse with an add in one stage and not in another."""

    def rule(node: Expr) -> Expr:
        fusable = isinstance(node, Call) and node.op == "mul" and dtypes.is_float(node.dtype)
        return Call("rounded", node) if fusable else node

    return rewrite(formula, rule)


def _shared_by_ties(node: Reduce, value: Expr | None, cotangent: Expr, domain: Domain, maker: Maker) -> list[Expr]:
    source, *init = terms = [_repeatable(term) for term in (*node.sources, *node.init)]
    again = Reduce(node.reducer, [source], node.ranges, node.where, init)
    extreme = value if again is node and isinstance(value, Read) else maker.stored(again, domain)
    hits = [Call("or", equal(term, extreme), Call("isnan", term)) for term in terms]
    ones = [Cast(hit, node.dtype) for hit in hits]
    count = total([Reduce(builtin_reducer("sum", node.dtype), ones[:1], node.ranges, node.where), *ones[1:]])
    share = scaled(cotangent, maker.stored(div(1, count), domain))
    return [when([hit], share) for hit in hits]


def _product_of_others(node: Reduce, domain: Domain, maker: Maker) -> Expr:
    """The product of the terms before each one and of those after it. With no division, zeros need no care."""
    (span,), (source,), one = node.ranges, node.sources, Const(1, node.dtype)
    term = when([*inside(*span), node.where], source, 1)
    table = (
        None if maker.step else maker.table(term, domain.nested([span]), keep=[span.var], fill=1)
    )  # scans do not nest
    if table is None:
        other = Var(span.var.name)
        term, ranges = substitute(term, {span.var: other}), [Range(other, span.start, span.stop)]
        return Reduce(builtin_reducer("prod", node.dtype), [term], ranges, make.ne(other, span.var))
    terms, (*outer, place) = table.read.tensor, table.read.args
    shape = (terms.shape[-1], *terms.shape[:-1])

    def mirrored(step: Expr) -> Expr:
        return make.sub(make.sub(shape[0], 1), step)

    before = maker.running(shape, one, lambda so_far, step, *rest: mul(so_far, Read(terms, (*rest, step))))
    after = maker.running(shape, one, lambda so_far, step, *rest: mul(so_far, Read(terms, (*rest, mirrored(step)))))
    return mul(Read(before, (place, *outer)), Read(after, (mirrored(place), *outer)))
