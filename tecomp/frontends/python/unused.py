"""Work whose result nothing uses is not compiled, but its errors are still the function's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from tecomp.errors import BoundsError, ShapeError
from tecomp.frontends.python import failures
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.capture import current
from tecomp.frontends.python.flow.choices import Choice
from tecomp.frontends.python.trees import flatten
from tecomp.ir import expr as ir
from tecomp.ir import graph, make
from tecomp.ir.control import Control, variables_needed
from tecomp.ir.traverse import reads
from tecomp.lang.expr import Expr, wrap
from tecomp.lang.tensor import Tensor
from tecomp.lang.tensor import wrap as wrap_tensor


def _tensors(values: Any) -> Iterator[graph.Tensor]:
    for leaf in flatten(values)[0]:
        if type(leaf) is Choice:
            yield from _tensors([*leaf.cases])
        elif isinstance(leaf, Expr):
            yield from [*graph.tensors_read([leaf.node]), *[var.source for var in leaf.node.free if var.source]]
        elif isinstance(leaf, Tensor) and not (isinstance(leaf, Array) and leaf.window.known is not None):
            yield leaf.node


def _operations(roots: Iterable[graph.Tensor], age: int) -> list[graph.Operation]:
    def is_young(tensor: graph.Tensor) -> bool:
        return tensor.op.serial > age

    def sources(op: graph.Operation) -> Iterable[graph.Tensor]:
        return filter(is_young, [*op.inputs, *[var.source for var in variables_needed([op]) if var.source]])

    return graph.operations(filter(is_young, roots), sources)


def _checks_data(op: graph.Operation) -> bool:
    subscripts = [arg for read in reads(*op.expressions()) for arg in read.args]
    return isinstance(op, Control | graph.Callback) or not all(
        x.pure for x in [*subscripts, *getattr(op, "indices", ())]
    )


def keep_errors(used: Any, age: int = 0) -> None:
    """At the end of the function, or of a body that began at `age`. `used` holds all the values that outlive it."""
    capture = current()
    live = _operations(_tensors([used, capture.status]), age)
    known, conditions = set(live), {requirement.condition for op in live for requirement in op.requires}
    for op in reversed([op for op in _operations(capture.made, age) if op not in known]):
        if op not in known and _checks_data(op):
            failures.compute_anyway(wrap_tensor(op.outputs[0]))
            known.update(_operations(op.outputs, age))
        for requirement in [each for each in op.requires if op not in known and each.condition not in conditions]:
            conditions.add(requirement.condition)
            _require(requirement, op)


def _require(requirement: graph.Requirement, op: graph.Operation) -> None:
    capture, message = current(), f"{op.label}: {requirement.message}"
    if not capture.regions and requirement.condition.free <= capture.variables.keys():
        capture.requirements.append(requirement._replace(message=message))
    elif requirement.condition is not ir.TRUE:
        error = ShapeError if requirement.error == "shape" else BoundsError
        failures.fail(wrap(make.negate(requirement.condition)), error(message))
