"""Turn a graph for one example into a graph for all: each stage that depends on the example's index gains an axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tecomp.autodiff.gradient import Pullback, rule_of
from tecomp.autodiff.rebuild import own_results, with_regions
from tecomp.autodiff.stages import fresh_axes
from tecomp.ir import graph
from tecomp.ir.control import Bind, Control, Loop
from tecomp.ir.expr import TRUE, ZERO, Const, Expr, Read, Var
from tecomp.ir.regions import region_of, stand_in
from tecomp.ir.traverse import rewrite_all, substitute_all
from tecomp.lang.tensor import wrap
from tecomp.ops import reductions


def batch(outputs: Sequence[graph.Tensor], index: Var, size: Expr) -> list[graph.Tensor | None]:
    """Each output for every `index` below `size`, along a new first axis. None for one that is the same for all.

    No shape and no requirement may depend on `index`.
    """
    batcher = _Batcher(index, size, {})
    batcher.through(outputs)
    return [batcher.along(x, 0) if x in batcher.found else None for x in outputs]


def example(x: graph.Tensor, index: Expr, axis: int = 0) -> graph.Tensor:
    """The slice of `x` at `index`."""
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    axes = fresh_axes(shape)
    return graph.Compute(x.name, shape, axes, [Read(x, _inserted(axes, axis, index))], x.op.location).outputs[0]


def _inserted(items: Sequence[Expr], place: int, item: Expr) -> tuple[Expr, ...]:
    return (*items[:place], item, *items[place:])


class _Batched(NamedTuple):
    tensor: graph.Tensor
    axis: int = 0  # 1 in a scan, whose first axis is the step


class _Batcher:
    def __init__(self, index: Var, size: Expr, found: Mapping[graph.Tensor, _Batched]) -> None:
        self.index, self.size, self.found = index, size, dict(found)

    def through(self, outputs: Sequence[graph.Tensor], age: int | None = None) -> None:
        """Operations that are older than `age`, or than the index, cannot depend on it."""
        oldest = self.index.serial if age is None else age

        def sources(op: graph.Operation) -> Sequence[graph.Tensor]:
            return (*op.inputs, *op.arguments) if isinstance(op, graph.OpCall) else op.inputs

        for op in graph.operations(outputs, lambda op: sources(op) if op.serial > oldest else ()):
            cell = op.cell if isinstance(op, graph.Scan) else ()
            if not any(x in self.found for x in sources(op)) and not any(map(self._names_index, (op, *cell))):
                continue
            match op:
                case graph.Compute():
                    self._compute(op, 0)
                case graph.Scatter():
                    self._scatter(op)
                case graph.Scan():
                    self._scan(op)
                case graph.OpCall():
                    self._call(op)
                case Control():
                    self._control(op)
                case _:
                    self._one_by_one(op)

    def _names_index(self, op: graph.Operation) -> bool:
        return any(self.index in formula.free for formula in op.expressions())

    def along(self, x: graph.Tensor, axis: int) -> graph.Tensor:
        """With the batch along `axis`, repeated if need be."""
        if x in self.found and self.found[x].axis == axis:
            return self.found[x].tensor
        axes, member = fresh_axes(x.shape), Var("example")
        shape, bodies = _inserted(x.shape, axis, self.size), self._formulas([Read(x, axes)], member)
        return graph.Compute(x.name, shape, [*axes[:axis], member, *axes[axis:]], bodies, x.op.location).outputs[0]

    def _formulas(self, formulas: Sequence[Expr], member: Var) -> tuple[Expr, ...]:
        def rule(old: Expr, new: Expr) -> Expr:
            if isinstance(new, Read) and (batched := self.found.get(new.tensor)):
                return Read(batched.tensor, _inserted(new.args, batched.axis, member))
            return new

        return rewrite_all(substitute_all(formulas, {self.index: member}), rule, enter=lambda node: not node.pure)

    def _note(self, op: graph.Operation, twin: graph.Operation, axis: int = 0) -> None:
        self.found.update({old: _Batched(new, axis) for old, new in zip(op.outputs, twin.outputs, strict=True)})

    def _compute(self, op: graph.Compute, axis: int) -> None:
        member = Var("example")
        shape, axes = _inserted(op.shape, axis, self.size), [*op.axes[:axis], member, *op.axes[axis:]]
        bodies = self._formulas(op.bodies, member)
        self._note(op, graph.Compute(op.name, shape, axes, bodies, op.location, op.requires, op.tag), axis)

    def _scatter(self, op: graph.Scatter) -> None:
        member = Var("example")
        where, *indices, value = self._formulas(op.expressions(), member)
        base = self.along(op.base, 0) if op.base else (self.size, *op.outputs[0].shape)
        parts = (self.size, *op.domain), (member, *op.axes), (member, *indices), value, where
        self._note(op, graph.Scatter(op.name, base, *parts, op.location, op.combine, op.distinct, op.requires))

    def _scan(self, op: graph.Scan) -> None:
        """Every state gains the axis, and so does every stage of the cell."""
        inner = _Batcher(self.index, self.size, self.found)
        inner.found.update({state: _Batched(self._stand_in(state, 1), 1) for state in op.states})
        for stage in op.cell:
            assert isinstance(stage, graph.Compute)
            inner._compute(stage, 1)
        updates, states = [[inner.found[x].tensor for x in part] for part in (op.updates, op.states)]
        self._note(op, graph.Scan(op.name, [self.along(x, 1) for x in op.inits], updates, states, op.location), 1)

    def _stand_in(self, x: graph.Tensor, axis: int = 0) -> graph.Tensor:
        return graph.Placeholder(x.name, _inserted(x.shape, axis, self.size), x.dtype, x.op.location).outputs[0]

    def _call(self, op: graph.OpCall) -> None:
        mapped, rule = [x in self.found for x in op.arguments], rule_of(op)
        arguments = [self.along(x, 0) if x in self.found else x for x in op.arguments]
        definition = rule and _BatchedOp(op.definition, rule, mapped)
        results = [self.along(x, 0) for x in op.results]
        self._note(op, graph.OpCall(op.name, arguments, results, definition, op.attrs, op.location, op.requires))

    def _control(self, op: Control) -> None:
        """All examples take the same path at once, unless their data decides it."""
        mapped = {at for at, x in enumerate(op.arguments) if x in self.found}
        carried = len(op.outputs) if isinstance(op, Loop) else 0
        while True:
            if (0 if isinstance(op, Bind) else op.flag) in mapped:
                return self._one_by_one(op)
            batchers = []
            for region in op.regions:
                given = {region.parameters[at]: _Batched(self._stand_in(region.parameters[at])) for at in mapped}
                batchers.append(_Batcher(self.index, self.size, given))
                batchers[-1].through(region.results, age=0)
            pairs = list(zip(op.regions, batchers, strict=True))
            places = {k for region, batcher in pairs for k, x in enumerate(region.results) if x in batcher.found}
            if not carried or places <= mapped:
                break
            mapped |= places
        places |= {at for at in mapped if at < carried}

        def chosen(tensors: Sequence[graph.Tensor], which: set[int], batcher: _Batcher) -> list[graph.Tensor]:
            return [batcher.along(x, 0) if at in which else x for at, x in enumerate(tensors)]

        regions = [
            region_of(chosen(region.parameters, mapped, batcher), own_results(chosen(region.results, places, batcher)))
            for region, batcher in pairs
        ]
        shapes = [(self.size, *x.shape) if x.index in places else x.shape for x in op.outputs]
        twin = with_regions(op, chosen(op.arguments, mapped, self), regions, shapes)
        # The original reads one example, so even a result that is the same for all must come from the twin.
        for old, new in zip(op.outputs, twin.outputs, strict=True):
            self.found[old] = _Batched(new if old.index in places else self.along(new, 0))

    def _one_by_one(self, op: graph.Operation) -> None:
        """A loop over the examples, each trip of which runs `op` itself."""
        trip = Var("example", nonnegative=True)
        inputs = {x: self.found.get(x, _Batched(x)) for x in op.inputs}
        taken = {x: example(whole, trip, axis) if x in self.found else x for x, (whole, axis) in inputs.items()}
        single = op.rebuilt(graph.Rewriting(op.expressions(), tuple, lambda tensors: [taken[x] for x in tensors]))
        single.requires = op.requires
        blanks = [self.along(_zeros(x), 0) for x in op.outputs]
        states = list(map(stand_in, blanks))
        results: list[graph.Tensor] = []
        for state, x in zip(states, single.outputs, strict=True):
            axes = fresh_axes(x.shape)
            write = x.shape, axes, (trip, *axes), Read(x, axes), TRUE
            results += graph.Scatter(op.name, state, *write, op.location, "set", distinct=True).outputs
        wholes = [whole for whole, _ in inputs.values()]
        body = region_of([*states, *wholes], results)
        self._note(op, Loop(op.name, [*blanks, *wholes], body, trip, ZERO, self.size, 1, location=op.location))


def _zeros(like: graph.Tensor) -> graph.Tensor:
    return graph.Compute(like.name, like.shape, fresh_axes(like.shape), [Const(0, like.dtype)]).outputs[0]


class _BatchedOp(NamedTuple):
    """Stands for the definition of a registered op, whose gradient is written for one example."""

    definition: object
    rule: Pullback
    mapped: Sequence[bool]  # of each argument

    def pullback(self, op: graph.OpCall, heads: Sequence[graph.Tensor]) -> list[graph.Tensor | None]:
        index, size = Var("example"), op.outputs[0].shape[0]
        arguments = [example(x, index) if mapped else x for x, mapped in zip(op.arguments, self.mapped, strict=True)]
        results = [example(x, index) for x in op.outputs]
        single = graph.OpCall(op.name, arguments, results, self.definition, op.attrs, op.location)
        cotangents = self.rule(single, [example(head, index) for head in heads])
        batcher = _Batcher(index, size, {})
        batcher.through(list(filter(None, cotangents)))
        wholes = [x and batcher.along(x, 0) for x in cotangents]
        return [
            x if mapped or not x else reductions.sum(wrap(x), 0).node
            for x, mapped in zip(wholes, self.mapped, strict=True)
        ]
