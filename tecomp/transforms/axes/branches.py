"""Turns a branch of scalar statements into choices, so that the loop around it can become an axis."""

from __future__ import annotations

from collections.abc import Mapping

from tecomp.arith.facts import Facts
from tecomp.ir import make
from tecomp.ir.control import Branch, Region
from tecomp.ir.expr import ONE, TRUE, Const, Expr, Read, Reduce, Select
from tecomp.ir.graph import Compute, Operation, Rewriting, Scatter, Tensor
from tecomp.ir.regions import copied
from tecomp.ir.traverse import reads, walk
from tecomp.transforms.axes.affine import Irregular
from tecomp.transforms.axes.independence import is_view


def without_branch(op: Branch, copies: Mapping[Tensor, Tensor], facts: Facts, reached: Expr = TRUE) -> list[Tensor]:
    """Its outputs, on the copies of its arguments. They count only where `reached` holds, and `facts` hold there.

    Both arms are computed. Their requirements stay, unless the conditions on the way to them imply them.
    """
    arguments = [copies.get(argument, argument) for argument in op.arguments]
    test = make.all_of([op.condition, *([] if op.flag is None else [Read(arguments[op.flag], ())])])
    known = facts.assuming(op.condition), facts.assuming(op.condition, False) if op.flag is None else facts
    arms: list[list[Tensor]] = []
    for region, condition, inside in zip(op.regions, (test, make.negate(test)), known, strict=True):
        own = dict(zip(region.parameters, arguments, strict=True))
        for each in region.operations:
            outputs = _in_arm(each, own, inside, make.all_of([reached, condition]), op)
            own.update(zip(each.outputs, outputs, strict=True))
        arms.append([own[result] for result in region.results])
        for k in [k for k, output in enumerate(op.outputs) if output.shape]:
            arguments[_written_argument(op, region, k)] = arms[-1][k]  # the other arm's writes come after
    return [
        second if output.shape else Compute(output.name, (), (), [_choice(test, first, second)], op.location).outputs[0]
        for output, first, second in zip(op.outputs, *arms, strict=True)
    ]


def _choice(test: Expr, first: Tensor, second: Tensor) -> Expr:
    return Select(test, Read(first, ()), Read(second, ()), eager=True)


def _written_argument(op: Branch, region: Region, k: int) -> int:
    position = op.bases[k]
    if position is None or region.origin(region.results[k]) != position or op.bases.count(position) > 1:
        raise Irregular(f"a branch chooses between whole arrays, at {op.location}")
    return position


def _in_arm(op: Operation, copies: Mapping[Tensor, Tensor], facts: Facts, runs: Expr, branch: Branch) -> list[Tensor]:
    if isinstance(op, Branch) and not op.requires:
        return without_branch(op, copies, facts, runs)
    nodes = walk(*op.expressions(), enter=lambda node: not node.pure)
    is_scalar = all(size is ONE for size in op.domain) and not any(isinstance(node, Reduce) for node in nodes)
    if not isinstance(op, Compute | Scatter) or not (is_scalar or is_view(op)):
        raise Irregular(f"it holds a branch with more than scalar work, at {branch.location}")
    source = copied(op, copies)
    if not is_scalar:
        return list(source.outputs)
    formulas, left = list(source.expressions()), [x for x in op.requires if not facts.prove(x.condition)]
    if isinstance(source, Scatter):
        formulas[0] = make.all_of([runs, formulas[0]])
    elif any(read.args for read in reads(*formulas)):
        formulas = [make.select(runs, formula, Const(0, formula.dtype)) for formula in formulas]
    new = source.rebuilt(Rewriting(formulas, lambda shape: shape, lambda same: same))
    new.requires = tuple(left)
    return list(new.outputs)
