"""Cuts a sweep along the rows of arrays into strips of a few rows, each of which takes all the trips by itself.

In `for j in range(1, n): y[:, j] = f(y[:, j - 1])`, a trip touches one element of every row. A strip stays in the
cache from trip to trip, and threads can share the strips.
"""

from __future__ import annotations

from collections.abc import Sequence

from tecomp.arith.polynomial import Poly
from tecomp.ir import make
from tecomp.ir.control import Loop, Region
from tecomp.ir.expr import ONE, TRUE, Expr, Read, Var
from tecomp.ir.graph import Compute, Operation, Rewriting, Scatter, Shape, Tensor
from tecomp.ir.regions import loop_of, transplanted
from tecomp.ir.traverse import reads, rewrite_all, substitute_all
from tecomp.transforms.axes.affine import Irregular, Regularity

_ELEMENTS = 16  # that a strip has at each trip, at least: enough for a few vectors whose chains overlap


def in_strips(loop: Loop, body: Region, regularity: Regularity) -> list[Tensor]:
    """The loop's outputs, on the parameters of `body`, whose stages have the same shapes at every trip."""
    count = len(loop.outputs)
    body = Region(body.parameters, tuple([_as_write(body, k) for k in range(count)]))
    stages = [op for op in body.operations if op.domain]
    writes = [op for op in body.operations if isinstance(op, Scatter)]
    if any(op.base and (body.origin(op.base) or 0) >= count for op in writes):
        raise Irregular
    local = {tensor for op in stages if isinstance(op, Compute) for tensor in op.outputs}
    if any(not op.domain or op.domain[0] is ONE or body.origin(op.outputs[0]) is None for op in writes):
        raise Irregular
    if not any(loop.index in op.indices[-1].free for op in writes):
        raise Irregular
    _check_rows(body, local)
    rows = writes[0].domain[0]
    for op in stages:
        regularity.require(make.eq(op.domain[0], rows))
    height = _ELEMENTS if all(len(op.domain) == 1 for op in writes) else 1
    strip = Var("strip", nonnegative=True)
    first = make.mul(strip, height)
    length = make.minimum(make.sub(rows, first), height) if height > 1 else ONE

    def trips(*states: Tensor) -> list[Tensor]:
        results = _strip(body, local, first, length)

        def trip(*now: Tensor) -> list[Tensor]:
            return transplanted(results, dict(zip(body.parameters, [*now, *body.parameters[count:]], strict=True)))

        return loop_of(loop.index, (loop.start, loop.stop, loop.step), trip, states, loop.location)

    return loop_of(strip, (make.expr(0), make.ceildiv(rows, height), 1), trips, body.parameters[:count], loop.location)


def _as_write(body: Region, k: int) -> Tensor:
    """Result `k`, as a version of its parameter."""
    result, axes = body.results[k], [Var("i") for _ in body.results[k].shape]
    if (
        not axes
        or body.origin(result) not in (k, None)
        or (body.origin(result) is None and isinstance(result.op, Scatter))
    ):
        raise Irregular
    if body.origin(result) == k:
        return result
    parts = result.shape, axes, axes, Read(result, axes), TRUE, result.op.location
    return Scatter(result.name, body.parameters[k], *parts, "set", distinct=True).outputs[0]


def _check_rows(body: Region, local: set[Tensor]) -> None:
    """Each stage's first axis is that of all others, and it meets each array that changes in one row."""
    rows: dict[int | None, Poly] = {}  # by carried array: where row 0 lies
    for op in body.operations:
        accesses = [(read.tensor, read.args) for read in reads(*op.expressions())]
        for tensor, (row, *_) in [x for x in [*accesses, *_written(op)] if x[1]]:
            origin = None if tensor in local else body.origin(tensor)
            if tensor not in local and (origin is None or origin >= len(body.results)):
                continue
            if not op.domain or not row.pure:
                raise Irregular
            offset = Poly.of(row) - op.axes[0]
            is_fixed = offset.free <= {var for x in body.parameters for size in x.shape for var in size.free}
            if offset.terms if tensor in local else not is_fixed or rows.setdefault(origin, offset) != offset:
                raise Irregular


def _written(op: Operation) -> list[tuple[Tensor, tuple[Expr, ...]]]:
    return [(op.outputs[0], op.indices)] if isinstance(op, Scatter) else []


def _strip(body: Region, local: set[Tensor], first: Expr, length: Expr) -> list[Tensor]:
    """The body's results, for `length` rows from `first`."""
    copies: dict[Tensor, Tensor] = {}
    for op in body.operations:

        def rule(old: Expr, new: Expr, axes: Sequence[Var] = op.axes) -> Expr:
            if not isinstance(new, Read):
                return new
            return Read(
                copies.get(new.tensor, new.tensor), [axes[0], *new.args[1:]] if new.tensor in local else new.args
            )

        def sizes(shape: Shape) -> Shape:
            return (length, *shape[1:]) if shape else shape

        formulas = substitute_all(op.expressions(), {axis: make.add(first, axis) for axis in op.axes[:1]})
        formulas = rewrite_all(formulas, rule, enter=lambda node: not node.pure)
        new = op.rebuilt(Rewriting(formulas, sizes, lambda tensors: [copies.get(x, x) for x in tensors]))
        copies.update(zip(op.outputs, new.outputs, strict=True))
    return [copies.get(result, result) for result in body.results]
