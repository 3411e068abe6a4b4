"""What holds of the sizes whenever the function that is differentiated can be called."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tecomp.arith.facts import Facts
from tecomp.autodiff.paths import as_guards
from tecomp.ir import dtypes, graph, make
from tecomp.ir.expr import TRUE, Call, Expr, Var
from tecomp.ir.traverse import substitute_all


def _with_cells(ops: Sequence[graph.Operation]) -> list[graph.Operation]:
    return [part for op in ops for part in (*(op.cell if isinstance(op, graph.Scan) else ()), op)]


def requirements(ops: Sequence[graph.Operation]) -> list[graph.Requirement]:
    """The conditions of `ops`. A gradient must keep them, though it may read none of their values."""
    found = [requirement for op in _with_cells(ops) for requirement in op.requires]
    found += [requirement for op in ops if isinstance(op, graph.Scan) for requirement in _scan_requirements(op)]
    first = {requirement.condition: requirement for requirement in reversed(found)}
    return [first[condition] for condition in dict.fromkeys([r.condition for r in found]) if condition is not TRUE]


def _scan_requirements(op: graph.Scan) -> Iterator[graph.Requirement]:
    first, steps = op.inits[0].shape[0], op.states[0].shape[0]
    yield graph.Requirement(make.le(first, steps), f"{op.name} must have at least the steps of its init")
    for init, update, state in zip(op.inits, op.updates, op.states, strict=True):
        sizes, wanted = (*init.shape, *update.shape, state.shape[0]), (first, *state.shape[1:], *state.shape, steps)
        for size, other in zip(sizes, wanted, strict=True):
            if size is not other:
                yield graph.Requirement(make.eq(size, other), f"the parts of {op.name} must agree in shape")


def size_facts(ops: Sequence[graph.Operation]) -> Facts:
    sizes = dict.fromkeys([size for op in _with_cells(ops) for tensor in op.outputs for size in tensor.shape])
    conditions = [requirement.condition for requirement in requirements(ops)]
    return equal_sizes(conditions).assuming(make.all_of([*conditions, *[make.le(0, size) for size in sizes]]))


def equal_sizes(conditions: Sequence[Expr]) -> Facts:
    """A variable that equals a formula is replaced by it; of two variables, the younger one."""
    facts = Facts()
    for condition in as_guards(conditions):
        match condition:
            case Call("eq", sides) if sides[0].dtype == dtypes.INDEX:
                a, b = sorted(substitute_all(sides, facts.aliases), key=lambda x: x.serial if isinstance(x, Var) else 0)
                if isinstance(b, Var) and b not in a.free:
                    facts = facts.with_aliases({b: a})
    return facts
