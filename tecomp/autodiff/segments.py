"""Ranges whose bounds come from data, such as the rows of a sparse matrix, turned into ranges known at the call.

`for row: for entry in range(start[row], stop[row])` becomes `for entry in range(size): for row in owners(entry)`.
An entry nearly always has one owner or none, which a running sum finds; so the work stays linear.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tecomp.arith.polynomial import Poly
from tecomp.autodiff.contributions import Contribution
from tecomp.autodiff.domains import Domain, bound_variables, inside, reads_data, within
from tecomp.autodiff.paths import evaluation_guards
from tecomp.autodiff.stages import Maker
from tecomp.ir import graph, make
from tecomp.ir.expr import ONE, ZERO, Const, Expr, Range, Read, Var
from tecomp.ir.traverse import substitute_all


def with_fixed_ranges(part: Contribution, shape: Sequence[Expr], maker: Maker) -> Contribution:
    """Free the variables of the indices from bounds that read data, wherever a tensor's size bounds them too."""
    for var in reversed(part.domain.variables):
        span = part.domain.ranges[part.domain.variables.index(var)]
        if reads_data(span) and var in part.domain.needed_by(part.indices):
            part = _with_fixed_range(_by_subscript(part, span, shape), var, shape, maker)
    return part


def _subscripts(part: Contribution, var: Var, shape: Sequence[Expr]) -> Iterator[tuple[int, Expr, Expr]]:
    """(scale, rest, size) for each `0 <= scale * var + rest < size` that holds at every point."""
    certain = [node for node, guards in evaluation_guards(part.indices).items() if not guards]
    accesses = [(part.indices, shape), *[(node.args, node.tensor.shape) for node in certain if isinstance(node, Read)]]
    for indices, sizes in accesses:
        for index, size in zip(indices, sizes, strict=True):
            linear = Poly.of(index).linear_in(var)
            if linear and (scale := linear[0].constant or 0) > 0:
                yield scale, linear[1].to_expr(), size


def _by_subscript(part: Contribution, span: Range, shape: Sequence[Expr]) -> Contribution:
    """For `A[start[row] + k]`, let the variable be the whole subscript."""
    domain, var = part.domain, span.var
    later = domain.variables[domain.variables.index(var) :]
    for scale, rest, _ in _subscripts(part, var, shape):
        if scale == 1 and not rest.pure and not domain.guards and rest.free.isdisjoint(later):
            values, shifted = {var: make.sub(var, rest)}, Range(var, *[make.add(end, rest) for end in span[1:]])
            ranges = [shifted if other.var is var else other for other in domain.substituted(values).ranges]
            return part.moved(Domain(tuple(ranges)), values)
    return part


def _with_fixed_range(part: Contribution, var: Var, shape: Sequence[Expr], maker: Maker) -> Contribution:
    domain = part.domain
    spans, known = dict(zip(domain.variables, domain.ranges, strict=True)), within(maker.facts, domain.ranges)
    for scale, rest, size in _subscripts(part, var, shape):
        low, high = known.bounds(rest, spans)
        if low is not None and high is not None:
            hull = Range(var, make.ceildiv(make.sub(0, high), scale), make.ceildiv(make.sub(size, low), scale))
            break
    else:
        return part
    segment = spans[var]
    rows = [spans[row] for row in bound_variables(segment) & spans.keys()]
    if len(rows) == 1 and domain.is_fixed(rows[0]) and not any(rows[0].var in index.free for index in part.indices):
        spans[rows[0].var] = _owners(rows[0], segment, hull, maker)
    result = Domain((hull,))
    for span in spans.values():
        result = result.guarded(inside(*segment)) if span is segment else result.nested([span])
    return part._replace(domain=result.guarded(domain.guards))


def _owners(rows: Range, segment: Range, hull: Range, maker: Maker) -> Range:
    """A range that holds the rows whose segments have a given entry: just the one, unless segments overlap."""
    count, size = (maker.facts.simplify(make.maximum(make.sub(stop, start), 0)) for _, start, stop in (rows, hull))
    step, end, kind = Var(rows.var.name), Var("end"), Var("kind")
    row = make.add(step, rows.start)
    start, stop = (
        make.minimum(make.sub(make.minimum(make.maximum(bound, hull.start), hull.stop), hull.start), size)
        for bound in substitute_all(segment[1:], {rows.var: row})
    )
    # Where a segment starts, column 0 gains 1 and column 1 the row's number; where it stops, they lose the same.
    shape, two = (make.add(size, 2), Const(2)), Const(2)
    edges = graph.Scatter(
        maker.name, shape, (count, two, two), (step, end, kind), (make.select(make.eq(end, 0), start, stop), kind),
        make.mul(make.sub(1, make.mul(end, 2)), make.select(make.eq(kind, 0), 1, row)), make.lt(start, stop),
        maker.location,
    ).outputs[0]  # fmt: skip
    totals = maker.running(shape, ZERO, lambda total, *index: make.add(total, Read(edges, index)))
    after = make.add(make.sub(hull.var, hull.start), 1)
    owners, owner = Read(totals, (after, ZERO)), Read(totals, (after, ONE))
    shared = make.lt(1, owners)
    return Range(
        rows.var, make.select(shared, rows.start, owner), make.select(shared, rows.stop, make.add(owner, owners))
    )
