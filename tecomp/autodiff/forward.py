"""The forward pass over a whole graph: from the tangents of some tensors, those of all that is made of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from tecomp.arith.facts import Facts
from tecomp.autodiff.derivatives import div
from tecomp.autodiff.domains import Domain, box
from tecomp.autodiff.gradient import differentiated_inputs, like, pull_back, refuse_hidden_inputs, rule_of
from tecomp.autodiff.rebuild import own_results, with_regions
from tecomp.autodiff.scatters import alike, is_chosen, start_of, tie_counts
from tecomp.autodiff.size_facts import requirements, size_facts
from tecomp.autodiff.stages import Maker, when
from tecomp.autodiff.tangents import Tangents, or_zero
from tecomp.errors import GradientError
from tecomp.ir import dtypes, graph, make
from tecomp.ir.control import Control, Loop
from tecomp.ir.expr import Expr, Read
from tecomp.ir.regions import region_of, stand_in, transplanted
from tecomp.lang.tensor import wrap
from tecomp.ops.precision import working
from tecomp.ops.reductions import CANCELLING_TAG
from tecomp.ops.sizes import Needs


def push_forward(outputs: Sequence[graph.Tensor], tangents: Mapping[graph.Tensor, graph.Tensor]) -> list[graph.Tensor]:
    """The Jacobian-vector product for each output. The keys of `tangents` do not depend on each other."""
    for tensor in (*outputs, *tangents, *tangents.values()):
        if not dtypes.is_float(tensor.dtype):
            raise GradientError(f"{tensor.op.label} is {tensor.dtype}, but only real floats have derivatives")
    forward = graph.operations(outputs)
    refuse_hidden_inputs(graph.operations(outputs, differentiated_inputs), list(tangents))
    sweep, fit = _Sweep(size_facts(forward), {}), Needs("jvp")
    for tensor, tangent in tangents.items():
        fit.equal_shapes(wrap(tangent).shape, wrap(tensor).shape, f"a tangent must have the shape of {tensor.name}")
        sweep.found[tensor] = _copy(
            tangent, tensor.shape, working(tensor.dtype), sweep.maker(tensor.op), fit.requirements
        )
    sweep.through(outputs)
    needs = [*requirements(forward), *fit.requirements]
    return [_copy(sweep.of(x), x.shape, x.dtype, sweep.maker(x.op), needs) for x in outputs]


def _copy(
    x: graph.Tensor, shape: graph.Shape, dtype: str, maker: Maker, needs: Sequence[graph.Requirement]
) -> graph.Tensor:
    return maker.compute(shape, lambda *i: make.cast(Read(x, i), dtype), needs)


def _stand_in(tensor: graph.Tensor) -> graph.Tensor:
    """For its tangent."""
    return graph.Placeholder(tensor.name, tensor.shape, working(tensor.dtype), tensor.op.location).outputs[0]


class _Sweep:
    """A recurrence, a loop or a branch gets a twin, which computes its values again together with their tangents."""

    def __init__(self, facts: Facts, found: Mapping[graph.Tensor, graph.Tensor]) -> None:
        self.facts, self.found = facts, dict(found)

    def maker(self, op: graph.Operation) -> Maker:
        return Maker(f"{op.name.removesuffix('.tangent')}.tangent", op.location, self.facts)

    def of(self, tensor: graph.Tensor) -> graph.Tensor:
        return self.found.get(tensor) or self.maker(tensor.op).filled(tensor.shape, 0, working(tensor.dtype))

    def through(self, outputs: Sequence[graph.Tensor]) -> None:
        given = set(self.found)
        for op in graph.operations(outputs, lambda op: [x for x in differentiated_inputs(op) if x not in given]):
            varies = any(x in self.found for x in differentiated_inputs(op))
            if not varies or not any(dtypes.kind(x.dtype) in "fc" and x not in given for x in op.outputs):
                continue
            match op:
                case graph.Compute():
                    self._compute(op, self.maker(op))
                case graph.Scatter():
                    self._scatter(op)
                case graph.Scan():
                    self._scan(op)
                case graph.OpCall():
                    self._call(op)
                case Control():
                    self._control(op)
                case _:
                    raise GradientError(f"{op.label} has no derivative: it runs in Python")

    def _compute(self, op: graph.Compute, maker: Maker) -> None:
        if op.tag == CANCELLING_TAG:
            return
        values: dict[Expr, Expr] = {body: Read(x, op.axes) for body, x in zip(op.bodies, op.outputs, strict=True)}
        ranges = box(op.axes, op.shape)
        tangents = Tangents(self.found, maker, op.label).of(op.bodies, Domain(ranges), values)
        varying = {x: tangent for x, tangent in zip(op.outputs, tangents, strict=True) if tangent}
        if varying:
            twin = graph.Compute(maker.name, op.shape, op.axes, list(varying.values()), op.location)
            self.found.update(zip(varying, twin.outputs, strict=True))

    def _scatter(self, op: graph.Scatter) -> None:
        (output,), maker = op.outputs, self.maker(op)
        exact = op.combine in ("add", "set")
        value = op.combined(start_of(op, op.indices), op.value) if op.distinct and not exact else op.value
        domain = Domain(box(op.axes, op.domain)).guarded([op.where])
        written = or_zero(Tangents(self.found, maker, op.label).of([value], domain, {})[0], value)
        base = self.found.get(op.base) if op.base else None
        if exact or op.distinct:
            self.found[output] = alike(op, maker, base or output.shape, written, op.combine if exact else "set")
        elif op.combine in ("min", "max"):
            stays, ties = tie_counts(op, maker)
            old = base or self.of(stays)
            kept = maker.compute(
                output.shape, lambda *i: when([make.ne(Read(stays, i), 0)], make.cast(Read(old, i), written.dtype))
            )
            sums = alike(op, maker, kept, when([is_chosen(op, op.value, op.indices)], written), "add")
            self.found[output] = maker.compute(
                output.shape, lambda *i: div(Read(sums, i), make.cast(Read(ties, i), sums.dtype))
            )
        else:
            raise GradientError(f"{op.label} has no derivative: it multiplies at indices that may repeat")

    def _scan(self, op: graph.Scan) -> None:
        states = list(map(stand_in, op.states))
        own = {x: x for x in op.inputs} | dict(zip(op.states, states, strict=True))
        cell = [x for stage in op.cell for x in stage.outputs]
        copies = dict(zip(cell, transplanted(cell, own), strict=True))
        updates = [copies[update] for update in op.updates]
        varying = [k for k, state in enumerate(states) if dtypes.is_float(state.dtype)]
        inner = _Sweep(self.facts, self.found | {states[k]: _stand_in(states[k]) for k in varying})
        for stage in op.cell:
            copy = copies[stage.outputs[0]].op
            assert isinstance(copy, graph.Compute)
            inner._compute(copy, dataclasses.replace(self.maker(copy), step=copy.axes[0]))
        twin = graph.Scan(
            self.maker(op).name,
            [*op.inits, *[self.of(op.inits[k]) for k in varying]],
            [*updates, *[inner.of(updates[k]) for k in varying]],
            [*states, *[inner.found[states[k]] for k in varying]],
            op.location,
        )
        self.found.update(zip([op.outputs[k] for k in varying], twin.outputs[len(states) :], strict=True))

    def _call(self, op: graph.OpCall) -> None:
        rule, maker = rule_of(op), self.maker(op)
        if rule is None:
            self.found.update(
                {x: self.found[y] for x, y in zip(op.outputs, op.results, strict=True) if y in self.found}
            )
            return
        # A registered gradient is linear in its heads, so its own gradient by them is the derivative.
        heads = [maker.filled(x.shape, 0, x.dtype) for x in op.outputs]
        pairs = zip(op.arguments, rule(op, heads), strict=True)
        varying = [(cotangent, self.found[x]) for x, cotangent in pairs if cotangent and x in self.found]
        floats = [x for x in op.outputs if dtypes.is_float(x.dtype)]
        if varying:
            cotangents, tangents = zip(*varying, strict=True)
            for x, found in zip(floats, pull_back(cotangents, tangents, [heads[x.index] for x in floats]), strict=True):
                self.found[x] = like(_stand_in(x), found, maker)

    def _control(self, op: Control) -> None:
        count, carried = len(op.outputs), len(op.outputs) if isinstance(op, Loop) else 0
        moving = {at for at, x in enumerate(op.arguments) if x in self.found}
        while True:
            sweeps = []
            for region in op.regions:
                sweeps.append(
                    _Sweep(self.facts, {region.parameters[at]: _stand_in(region.parameters[at]) for at in moving})
                )
                sweeps[-1].through(region.results)
            pairs = list(zip(op.regions, sweeps, strict=True))
            varying = {k for region, sweep in pairs for k, x in enumerate(region.results) if x in sweep.found}
            if not carried or varying <= moving:
                break
            moving |= varying
        places = sorted(varying | {at for at in moving if at < carried})
        if not places:
            return

        def arranged(primals: Sequence[graph.Tensor], sweep: _Sweep) -> list[graph.Tensor]:
            """The tangents that a loop carries follow the values that it carries."""
            split = carried or len(primals)
            return [*primals[:split], *[sweep.of(primals[at]) for at in sorted(moving)], *primals[split:]]

        regions = [
            region_of(
                arranged(region.parameters, sweep),
                own_results([*region.results, *[sweep.of(region.results[k]) for k in places]]),
            )
            for region, sweep in pairs
        ]
        shapes = [x.shape for x in (*op.outputs, *[op.outputs[k] for k in places])]
        twin = with_regions(op, arranged(op.arguments, self), regions, shapes)
        self.found.update(zip([op.outputs[k] for k in places], twin.outputs[count:], strict=True))
