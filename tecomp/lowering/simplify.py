"""Simplifies subscripts, extents and conditions under what the enclosing loops imply, and drops needless loops."""

from __future__ import annotations

from dataclasses import replace

from tecomp.arith.facts import Facts
from tecomp.arith.formulas import FormulaSimplifier
from tecomp.arith.polynomial import Poly
from tecomp.ir import dtypes, make
from tecomp.ir.expr import FALSE, ONE, TRUE, ZERO, Call, Const, Expr, Var
from tecomp.ir.loops import THREAD_IDS, Block, For, If, Launch, Let, Prefetch, Stmt, Store, guarded, with_expressions
from tecomp.ir.traverse import substitute


def facts_inside(facts: Facts, loop: For) -> Facts:
    return facts.with_range(loop.var, loop.start, make.sub(make.add(loop.start, loop.extent), 1))


def facts_after(facts: Facts, let: Let) -> Facts:
    """Only its range is kept: proofs that follow a block's size to its definition are long, and seldom succeed."""
    match let.value:
        case Call("max", (Call("min", (_, Const() as most)), Const() as least)) if let.var.dtype == dtypes.INDEX:
            return facts.with_range(let.var, Poly.of(least), Poly.of(max(most.value, least.value)))
        case Call("max", (_, Const() as least)) if let.var.dtype == dtypes.INDEX:
            return facts.sampling(let.var, let.value).assuming(make.le(least, let.var))
        case Call("floordiv" | "floormod") if let.var.nonnegative and not let.value.free.isdisjoint(facts.ranges):
            if (high := facts.bound(let.value, let.value.free & facts.ranges.keys(), upper=True)) is not None:
                return facts.with_range(let.var, ZERO, high)
    return facts


def simplify(block: Block, facts: Facts) -> Block:
    return _simplify(block, facts, {})


def _simplify(block: Block, facts: Facts, fixed: dict[Var, Expr]) -> Block:
    """`fixed` holds the variables of loops that have one step."""
    simplifier = FormulaSimplifier(facts)
    result: list[Stmt] = []
    for stmt in block:
        if fixed:
            stmt = with_expressions(stmt, lambda value: substitute(value, fixed))
        match stmt:
            case For():
                loop = replace(stmt, start=simplifier.index(stmt.start), extent=simplifier.index(stmt.extent))
                steps = make.constant(loop.extent)
                if loop.extent is ONE and loop.start.pure:
                    result += _simplify(loop.body, facts, {**fixed, loop.var: loop.start})
                elif (steps is None or steps > 0) and (body := _simplify(loop.body, facts_inside(facts, loop), fixed)):
                    entered = simplifier.value(make.lt(0, loop.extent)) if loop.kind == "vectorized" else TRUE
                    result += guarded(entered, (replace(loop, body=body),))
            case If():
                condition = simplifier.value(stmt.condition)
                if condition in (TRUE, FALSE):
                    result += _simplify(stmt.then if condition is TRUE else stmt.otherwise, facts, fixed)
                else:
                    then = _simplify(stmt.then, facts.assuming(condition) if condition.pure else facts, fixed)
                    otherwise = _simplify(stmt.otherwise, facts, fixed)
                    if then or otherwise or not condition.pure:
                        result.append(If(condition, then, otherwise))
            case Launch():
                inside = facts
                for var, count in zip(THREAD_IDS, stmt.threads, strict=True):
                    inside = inside.with_range(var, ZERO, Const(count - 1))
                body = _simplify(stmt.body, inside, fixed)
                result += [Launch(stmt.threads, body)] * bool(body)
            case Store():
                indices = tuple([simplifier.index(index) for index in stmt.indices])
                result.append(Store(stmt.buffer, indices, simplifier.value(stmt.value)))
            case Prefetch():
                result.append(with_expressions(stmt, simplifier.index))
            case Let() if stmt.value.pure:
                result.append(stmt)
                facts = facts_after(facts, stmt)
                simplifier = FormulaSimplifier(facts)
            case _:
                result.append(with_expressions(stmt, simplifier.value))
    return tuple(result)
