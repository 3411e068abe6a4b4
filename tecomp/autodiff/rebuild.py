"""A copy of a graph, on other inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tecomp.arith.facts import Facts
from tecomp.ir import graph
from tecomp.ir.control import Bind, Branch, Control, Loop, Region
from tecomp.ir.expr import Expr, Read, Var
from tecomp.ir.regions import copied
from tecomp.ir.traverse import rewrite, substitute, substitute_all


def rebuild(
    outputs: Sequence[graph.Tensor], tensors: Mapping[graph.Tensor, graph.Tensor], variables: Mapping[Var, Expr]
) -> list[graph.Tensor]:
    """`outputs` with other `tensors` and `variables` in place. What depends on neither is shared, not copied."""
    copier = _Copier(tensors, variables)
    roots = [output for output in outputs if output not in tensors]
    for op in graph.operations(roots, lambda op: [part for part in _parts(op) if part not in tensors]):
        if copier.changes(op):
            for old, new in zip(op.outputs, copier.copy(op).outputs, strict=True):
                copier.copies.setdefault(old, new)
    return copier.tensors(outputs)


def with_regions(
    op: Control, arguments: Sequence[graph.Tensor], regions: Sequence[Region], shapes: Sequence[graph.Shape]
) -> Control:
    """The same loop or branch around other regions. Its flag, and what a `Bind` binds, keep their positions."""
    new: Control
    if isinstance(op, Loop):
        new = Loop(op.name, arguments, regions[0], op.index, op.start, op.stop, op.step, op.flag, op.location)
    elif isinstance(op, Branch):
        new = Branch(op.name, arguments, regions, shapes, op.condition, op.flag, op.location)
    else:
        assert isinstance(op, Bind)
        new = Bind(op.name, arguments, regions[0], shapes, op.variable, op.location)
    new.requires = op.requires
    return new


def own_results(results: Sequence[graph.Tensor]) -> list[graph.Tensor]:
    """With a copy in place of each that came before."""
    return [graph.copy_of(x, x.name).outputs[0] if x in results[:at] else x for at, x in enumerate(results)]


def _parts(op: graph.Operation) -> tuple[graph.Tensor, ...]:
    if isinstance(op, graph.Scan):
        return (*op.inits, *op.states, *op.updates)
    return (*op.arguments, *op.results) if isinstance(op, graph.OpCall) else op.inputs


class _Copier:
    def __init__(self, tensors: Mapping[graph.Tensor, graph.Tensor], variables: Mapping[Var, Expr]) -> None:
        self.copies, self.variables, self.facts = dict(tensors), variables, Facts()

    def changes(self, op: graph.Operation) -> bool:
        formulas = [*op.expressions(), *op.outputs[0].shape, *[requirement.condition for requirement in op.requires]]
        formulas += op.domain if isinstance(op, graph.Scatter) else ()
        formulas += op.captured if isinstance(op, Control) else ()
        moved = any(part in self.copies for part in _parts(op))
        return moved or any(not formula.free.isdisjoint(self.variables) for formula in formulas)

    def tensors(self, tensors: Sequence[graph.Tensor]) -> list[graph.Tensor]:
        return [self.copies.get(tensor, tensor) for tensor in tensors]

    def sizes(self, shape: graph.Shape) -> graph.Shape:
        return tuple(map(self.facts.simplify, substitute_all(shape, self.variables)))

    def formulas(self, formulas: Sequence[Expr]) -> list[Expr]:
        def rule(node: Expr) -> Expr:
            return Read(self.copies.get(node.tensor, node.tensor), node.args) if isinstance(node, Read) else node

        return [rewrite(formula, rule) for formula in substitute_all(formulas, self.variables)]

    def region(self, region: Region) -> Region:
        copies, count = rebuild([*region.parameters, *region.results], {}, self.variables), len(region.parameters)
        return Region(tuple(copies[:count]), tuple(copies[count:]))

    def copy(self, op: graph.Operation) -> graph.Operation:
        new: graph.Operation
        if isinstance(op, graph.Placeholder):
            new = graph.Placeholder(
                op.name, self.sizes(op.outputs[0].shape), op.outputs[0].dtype, op.location, op.array
            )
        elif isinstance(op, graph.OpCall):
            new = copied(op, self.copies)
        else:
            new = op.rebuilt(graph.Rewriting(self.formulas(op.expressions()), self.sizes, self.tensors))
        if isinstance(new, Control):
            new.regions = tuple(map(self.region, new.regions))
        new.requires = tuple([x._replace(condition=substitute(x.condition, self.variables)) for x in op.requires])
        return new
