"""A loop over whole tensors as a `te.scan`: its body is translated once, and each stage gets an axis for the step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tecomp import ops
from tecomp.errors import DefinitionError, LibraryError
from tecomp.frontends.onnx.node import with_shape
from tecomp.ir import expr as ir
from tecomp.ir import graph, make
from tecomp.ir.traverse import rewrite, substitute
from tecomp.lang import te
from tecomp.lang.expr import wrap as wrap_expr
from tecomp.lang.tensor import Tensor, wrap
from tecomp.ops.operands import replaced, stage
from tecomp.ops.sizes import Needs, Size, same, show, simplified

Body = Callable[[Tensor, list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]


def row(x: Tensor, step: Tensor, axis: int = 0) -> Tensor:
    """What a step reads of `x`."""
    return stage(x.name, replaced(x.shape, axis), lambda *i: x(*i[:axis], step(), *i[axis:]))


def first_axis_to(x: Tensor, axis: int) -> Tensor:
    return ops.transpose(x, [*range(1, axis + 1), 0, *range(axis + 1, x.ndim)])


def shaped_like(news: Sequence[Tensor], olds: Sequence[Tensor], holds: Callable[..., bool], what: str) -> list[Tensor]:
    """Each new tensor with the old one's formulas for its sizes. A `DefinitionError` says that they differ."""
    if len(news) != len(olds):
        raise LibraryError(f"its graph gives {len(news)} results in place of {len(olds)}")
    for old, new in zip(olds, news, strict=True):
        pairs = zip(old.shape, new.shape, strict=False)
        if (old.dtype, old.ndim) != (new.dtype, new.ndim) or not all(
            same(a, b) or holds(a == b, True) for a, b in pairs
        ):
            raise DefinitionError(f"{what} is both {old.dtype} {show(old.shape)} and {new.dtype} {show(new.shape)}")
    return [with_shape(new, old.shape) for old, new in zip(olds, news, strict=True)]


def recurrence(
    name: str,
    steps: Size,
    initial: Sequence[Tensor],
    body: Body,
    holds: Callable[..., bool],
) -> tuple[list[Tensor], list[Tensor]]:
    """The last states, and what each step emits, stacked along a new first axis.

    `body(step, states)` gives the next states and the emitted tensors. A `DefinitionError` says that it is no scan:
    a state changes its shape, or the body holds a scan or a scatter of its own. `holds` is that of a `Node`.
    """
    step = te.placeholder((), "int64", f"{name}.step")
    states = [te.placeholder(x.shape, x.dtype, f"{name}.state") for x in initial]
    following, emitted = body(step, states)
    following = shaped_like(following, states, holds, "a state")
    lifter = _Lifter(steps, step.node, [state.node for state in states])
    lifter.lift([x.node for x in (*following, *emitted)])

    # Nothing outside a scan may read its stages, so an emitted one that is no state becomes one.
    kept = [x.node for x in following]
    extra = [x for x in dict.fromkeys([x.node for x in emitted]) if x in lifter.in_cell and x not in kept]
    kept += extra
    firsts = [*initial, *[ops.zeros(wrap(x).shape, x.dtype) for x in extra]]
    histories = [*lifter.histories.values(), *map(lifter.history, extra)]
    updates = [lifter.stacked(x, history.shape, in_cell=True) for x, history in zip(kept, histories, strict=True)]
    made = te.scan([ops.expand_dims(x, 0) for x in firsts], updates, histories, name=name) if kept else ()
    results = [made] if isinstance(made, Tensor) else made

    def at_end(history: Tensor) -> Tensor:
        return stage(name, history.shape[1:], lambda *i: history(steps, *i))

    def all_steps(x: Tensor) -> Tensor:
        if x.node not in lifter.in_cell:
            return lifter.stacked(x.node, (steps, *x.shape), in_cell=False)
        return stage(name, (steps, *x.shape), lambda t, *i: results[kept.index(x.node)](t + 1, *i))

    return [*map(at_end, results[: len(states)])], [*map(all_steps, emitted)]


class _Lifter:
    """Row `t + 1` of a stage in the cell belongs to step `t`, since row 0 of a state is its initial value.

    A stage that needs the step but no state stays out of the cell, with row `t` for step `t`, and runs all at once.
    """

    def __init__(self, steps: Size, step: graph.Tensor, states: Sequence[graph.Tensor]) -> None:
        self._steps, self._rows, self._step = steps, simplified(steps + 1), step
        self.histories = {state: self.history(state) for state in states}
        self.in_cell = set(states)
        self._lifted: dict[graph.Tensor, Tensor] = {}

    def history(self, x: graph.Tensor) -> Tensor:
        return te.placeholder((self._rows, *wrap(x).shape), x.dtype, x.name)

    def lift(self, results: Sequence[graph.Tensor]) -> None:
        for op in graph.operations(results):
            if any(x is self._step or x in self.histories or x in self._lifted for x in op.inputs):
                if not isinstance(op, graph.Compute):
                    raise DefinitionError(f"{op.name} cannot be a step of a scan")
                in_cell = not self.in_cell.isdisjoint(op.inputs)
                for x in op.outputs:
                    self._lifted[x] = self._lifted_stage(op, x, in_cell)
                self.in_cell.update(op.outputs if in_cell else ())

    def stacked(self, x: graph.Tensor, shape: Sequence[Size], in_cell: bool) -> Tensor:
        def formula(t: Any, *i: Any) -> Any:
            return wrap_expr(self._at(ir.Read(x, [index.node for index in i]), t.node, in_cell))

        return stage(x.name, shape, formula)

    def _lifted_stage(self, op: graph.Compute, x: graph.Tensor, in_cell: bool) -> Tensor:
        def formula(t: Any, *i: Any) -> Any:
            body = substitute(op.bodies[x.index], dict(zip(op.axes, [index.node for index in i], strict=True)))
            return wrap_expr(rewrite(body, lambda node: self._at(node, t.node, in_cell)))

        needs = Needs(op.name)
        needs.requirements += op.requires
        return stage(op.name, (self._rows if in_cell else self._steps, *wrap(x).shape), formula, needs)

    def _at(self, node: ir.Expr, t: ir.Expr, in_cell: bool) -> ir.Expr:
        """`node`, as row `t` of a lifted stage reads it."""
        if not isinstance(node, ir.Read):
            return node
        x, step = node.tensor, make.sub(t, int(in_cell))
        if x is self._step:
            return step
        if x in self.histories:
            return ir.Read(self.histories[x].node, [step, *node.args])
        if x in self._lifted:
            return ir.Read(self._lifted[x].node, [t if x in self.in_cell else step, *node.args])
        return node
