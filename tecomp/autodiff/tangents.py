"""Carry tangents forward through one stage's formulas. None stands for a tangent of zero."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tecomp.autodiff.derivatives import STEPS, guarded_factors, mutually_scaled, partials, scaled, total
from tecomp.autodiff.domains import Domain
from tecomp.autodiff.paths import evaluation_guards, own_nodes
from tecomp.autodiff.reductions import reduction_kind, term_cotangents, with_one_axis
from tecomp.autodiff.stages import Maker
from tecomp.errors import GradientError
from tecomp.ir import dtypes, graph, make
from tecomp.ir.expr import Call, Cast, Const, Expr, Read, Reduce, Reducer, Select, Var
from tecomp.ir.reducers import builtin_reducer
from tecomp.ops.precision import working


def or_zero(tangent: Expr | None, primal: Expr) -> Expr:
    return tangent or Const(0, working(primal.dtype))


class Tangents:
    """`tensors` has the tangent of each tensor that has one. That of a 16-bit float is float32."""

    def __init__(self, tensors: Mapping[graph.Tensor, graph.Tensor], maker: Maker, label: str) -> None:
        self._tensors, self._maker, self._label = tensors, maker, label

    def of(
        self,
        roots: Sequence[Expr],
        domain: Domain,
        values: Mapping[Expr, Expr],
        given: Mapping[Expr, Expr] | None = None,
    ) -> list[Expr | None]:
        """`values` has reads that equal some of the formulas, and `given` the tangents of some variables."""
        nodes, found = own_nodes(roots), dict(given or {})
        guards = evaluation_guards(roots) if any(isinstance(node, Reduce) for node in nodes) else {}
        for node in nodes:
            if dtypes.kind(node.dtype) not in "fc":
                continue
            if isinstance(node, Read):
                source = self._tensors.get(node.tensor)
                tangent: Expr | None = Read(source, node.args) if source else None
            elif isinstance(node, Reduce):
                tangent = self._of_reduction(node, domain.guarded(guards[node]), values.get(node))
            elif not any(arg in found for arg in node.args) or (isinstance(node, Call) and node.op in STEPS):
                continue
            elif dtypes.is_complex(node.dtype):
                raise GradientError(f"{self._label} has no derivative: it computes with complex values")
            else:
                tangent = _of_operation(node, values.get(node, node), found)
            if tangent:
                found[node] = tangent
        return list(map(found.get, roots))

    def _of_reduction(self, node: Reduce, domain: Domain, value: Expr | None) -> Expr | None:
        kind = reduction_kind(node)
        node = with_one_axis(node) if kind == "prod" else node
        terms = self.of(node.sources, domain.nested(node.ranges).guarded([node.where]), {})
        starts = self.of(node.init, domain, {})
        if not any([*terms, *starts]):
            return None
        if kind is None:
            return self._by_doubled_reducer(node, terms, starts)
        if kind != "sum":  # each term weighs what it would get of a cotangent of 1
            weights = term_cotangents(kind, node, value, Const(1, node.dtype), domain, self._maker)
            term, *starts = [x and scaled(x, weight) for x, weight in zip([*terms, *starts], weights, strict=True)]
            terms = [term]
        parts = _contractions(node.sources[0], terms[0]) if terms[0] else []
        sums: list[Expr] = [Reduce(builtin_reducer("sum", x.dtype), [x], node.ranges, node.where) for x in parts]
        return total([*[self._maker.stored(x, domain) if len(sums) > 1 else x for x in sums], *filter(None, starts)])

    def _by_doubled_reducer(self, node: Reduce, terms: Sequence[Expr | None], starts: Sequence[Expr | None]) -> Expr:
        """A reducer of values and their tangents, which is associative because the original is."""
        old = node.reducer
        floats = [k for k, var in enumerate(old.left) if dtypes.is_float(var.dtype)]
        left, right = [
            [Var(f"d{side[k].name}", working(side[k].dtype)) for k in floats] for side in (old.left, old.right)
        ]
        given = dict(zip([side[k] for side in (old.left, old.right) for k in floats], [*left, *right], strict=True))

        def doubled(primals: Sequence[Expr], tangents: Sequence[Expr | None]) -> tuple[Expr, ...]:
            return (*primals, *[or_zero(tangents[k], primals[k]) for k in floats]) if primals else ()

        results = doubled(old.results, self.of(old.results, Domain(), {}, dict(given.items())))
        identities = doubled(old.identities, [None] * len(old.left))
        reducer = Reducer("custom", old.name, (*old.left, *left), (*old.right, *right), results, identities)
        index = len(old.left) + floats.index(node.index)
        return Reduce(reducer, doubled(node.sources, terms), node.ranges, node.where, doubled(node.init, starts), index)


def _contractions(source: Expr, tangent: Expr) -> Sequence[Expr]:
    """The two terms of a product's tangent are summed apart, so that each is scheduled as a contraction."""
    is_product = guarded_factors(source) or (isinstance(source, Call) and source.op == "mul")
    return tangent.args if is_product and isinstance(tangent, Call) and tangent.op == "add" else [tangent]


def _of_operation(node: Expr, value: Expr, found: Mapping[Expr, Expr]) -> Expr:
    if pair := guarded_factors(node):
        cotangent, factor = pair
        terms = [scaled(found[cotangent], factor)] if cotangent in found else []
        if factor in found:
            terms.append((scaled if isinstance(factor, Read) else mutually_scaled)(cotangent, found[factor]))
        return total(terms)
    if isinstance(node, Select):
        return Select(node.args[0], *[or_zero(found.get(arm), arm) for arm in node.args[1:]])
    if isinstance(node, Cast):
        return make.cast(found[node.args[0]], working(node.dtype))
    assert isinstance(node, Call)
    return total([scaled(found[operand], partial) for operand, partial in partials(node, value) if operand in found])
