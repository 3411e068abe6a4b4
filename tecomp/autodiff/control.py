"""The gradients of loops, branches and bindings. Each is control flow of the same kind, around its region's gradient.

What was gathered so far for an argument goes in with it, so that the region adds to that in place.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from tecomp.autodiff.cotangents import Cotangents
from tecomp.autodiff.reversal import Trip, run_backwards
from tecomp.autodiff.size_facts import requirements
from tecomp.errors import GradientError
from tecomp.ir import dtypes
from tecomp.ir.control import Bind, Branch, Control, Loop, Region
from tecomp.ir.expr import next_serial
from tecomp.ir.graph import Placeholder, Scan, Tensor, operations
from tecomp.ir.regions import bind_of, branch_of, transplanted
from tecomp.ops.precision import working


class Backward(Protocol):
    def active(self, region: Region, inputs: Sequence[Tensor]) -> set[Tensor]:
        """The tensors that vary with `inputs`."""

    def pull_back(
        self, region: Region, seeds: Sequence[tuple[Tensor, Tensor]], inputs: Sequence[Tensor]
    ) -> dict[Tensor, Tensor]:
        """The cotangents of `inputs`, from those that `seeds` gives to results and to parameters."""


def differentiate_control(op: Control, cotangents: Cotangents, backward: Backward) -> None:
    heads = {output.index: head for output in op.outputs if (head := cotangents.take(output))}
    active = {position for position, argument in enumerate(op.arguments) if argument in cotangents.active}
    if not heads or not active:
        return
    carried = range(len(op.outputs) if isinstance(op, Loop) else 0)
    positions = sorted(_varying(op, active, carried, backward) & _reaching(op, heads.keys(), carried))
    for argument in [op.arguments[at] for at in positions if dtypes.is_complex(op.arguments[at].dtype)]:
        raise GradientError(f"{op.label} has no gradient: {argument.name} is complex")
    # A carried tensor's cotangent is carried back from the output. Any other's is a sum that each trip adds to.
    given = {at: heads.get(at) if at in carried else cotangents.take(op.arguments[at]) for at in positions}
    if isinstance(op, Loop):
        starts = [given[at] or _zeros(op.arguments[at], cotangents) for at in positions]
        found = run_backwards(op, _trip(op, positions, cotangents, backward), starts)
    else:
        arms = [functools.partial(_once, op, region, heads, given, cotangents, backward) for region in op.regions]
        if isinstance(op, Branch):
            flag = None if op.flag is None else op.arguments[op.flag]
            found = branch_of(op.condition, flag, arms[0], arms[1], op.location)
        else:
            assert isinstance(op, Bind)
            age = next_serial()
            found = bind_of(op.variable, op.arguments[0], arms[0](), age)
    for position, cotangent in zip(positions, found, strict=True):
        cotangents.add_whole(op.arguments[position], cotangent)


def _varying(op: Control, active: set[int], carried: range, backward: Backward) -> set[int]:
    """The positions of the parameters that are active at some trip."""
    region = op.regions[0]
    while carried:
        tensors = backward.active(region, [region.parameters[position] for position in active])
        more = {position for position in carried if region.results[position] in tensors}
        if more <= active:
            break
        active = active | more
    return active


def _reaching(op: Control, outputs: Collection[int], carried: range) -> set[int]:
    """The positions of the parameters on which these outputs depend."""
    found = set(outputs).intersection(carried)
    while True:
        needed = {op for region in op.regions for op in operations([region.results[k] for k in outputs])}
        found |= {at for region in op.regions for at, x in enumerate(region.parameters) if x.op in needed}
        if not carried or found.intersection(carried) == set(outputs):
            return found
        outputs = found.intersection(carried)


def _zeros(like: Tensor, cotangents: Cotangents) -> Tensor:
    return cotangents.maker(like.name, like.op).filled(like.shape, 0, working(like.dtype))


def _pulled_back(
    region: Region,
    seeds: Sequence[tuple[Tensor, Tensor]],
    positions: Sequence[int],
    outer: Cotangents,
    backward: Backward,
) -> list[Tensor]:
    """For the parameters at these positions. The region's requirements stay, since they prove the subscripts."""
    age, inputs = next_serial(), [region.parameters[position] for position in positions]
    found = backward.pull_back(region, seeds, inputs)
    results = [found.get(parameter) or _zeros(parameter, outer) for parameter in inputs]
    for op in [result.op for result in results if result.op.serial > age and not isinstance(result.op, Scan)][:1]:
        op.requires = tuple(dict.fromkeys([*requirements(region.operations), *op.requires]))
    return results


def _head(like: Tensor) -> Tensor:
    return Placeholder(f"{like.name}.grad", like.shape, working(like.dtype), like.op.location).outputs[0]


def _trip(op: Loop, positions: Sequence[int], cotangents: Cotangents, backward: Backward) -> Trip:
    body, count = op.body, len(op.outputs)
    heads = [_head(body.parameters[position]) for position in positions]
    targets = [body.results[at] if at < count else body.parameters[at] for at in positions]
    return Trip(heads, _pulled_back(body, list(zip(targets, heads, strict=True)), positions, cotangents, backward))


def _once(
    op: Control,
    region: Region,
    heads: Mapping[int, Tensor],
    given: Mapping[int, Tensor | None],
    cotangents: Cotangents,
    backward: Backward,
) -> list[Tensor]:
    """The cotangents of the arguments in `given` if this region runs. It computes again what it needs of it."""
    outer = [(region.results[k], head) for k, head in heads.items()]
    outer += [(region.parameters[position], so_far) for position, so_far in given.items() if so_far]
    seeds = [(tensor, _head(tensor)) for tensor, _ in outer]
    results = _pulled_back(region, seeds, list(given), cotangents, backward)
    replacements = dict(zip(region.parameters, op.arguments, strict=True))
    replacements |= {inner: head for (_, inner), (_, head) in zip(seeds, outer, strict=True)}
    return transplanted(results, replacements)
