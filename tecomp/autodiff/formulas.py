"""Carry a cotangent back through one stage's formulas, to the tensors that they read."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from tecomp.autodiff import zeros
from tecomp.autodiff.contributions import Contribution
from tecomp.autodiff.cotangents import Cotangents
from tecomp.autodiff.derivatives import STEPS, guarded_factors, mutually_scaled, partials, scaled, total
from tecomp.autodiff.domains import Domain, box
from tecomp.autodiff.paths import Guards, evaluation_guards, join, operand_guards, own_nodes
from tecomp.autodiff.reductions import reduction_kind, term_cotangents, with_one_axis
from tecomp.autodiff.scatters import through_scatter
from tecomp.autodiff.stages import Table, when
from tecomp.errors import GradientError
from tecomp.ir import dtypes, graph, make
from tecomp.ir.expr import Call, Cast, Expr, Read, Reduce, Select
from tecomp.ir.traverse import walk
from tecomp.ops.precision import working

Seed = tuple[Expr, Expr, zeros.Live]  # a formula, its cotangent, and where that counts


def active_nodes(roots: Iterable[Expr], tensors: Collection[graph.Tensor]) -> set[Expr]:
    """The nodes whose values vary smoothly with `tensors`."""
    active: set[Expr] = set()
    for node in walk(*roots, enter=lambda node: not node.pure):
        if isinstance(node, Read):
            varies = node.tensor in tensors
        else:
            varies = not active.isdisjoint(node.args) and not (isinstance(node, Call) and node.op in STEPS)
        if varies and dtypes.kind(node.dtype) in "fc":
            active.add(node)
    return active


def differentiate_stage(op: graph.Compute | graph.Scatter, cotangents: Cotangents) -> None:
    """Take the cotangents of `op`'s outputs, and add to those of its inputs."""
    heads = [(output, head) for output in op.outputs if (head := cotangents.take(output))]
    if not heads:
        return
    sweep = _Sweep(op, cotangents)
    if isinstance(op, graph.Scatter):
        value, cotangent, domain = through_scatter(op, heads[0][1], cotangents)
        sweep.through([(value, cotangent, zeros.unless_zero)], domain, {})
    else:
        seeds = [
            (op.bodies[output.index], Read(head, op.axes), cotangents.live(output, op.axes)) for output, head in heads
        ]
        values = {body: Read(output, op.axes) for body, output in zip(op.bodies, op.outputs, strict=True)}
        sweep.through(seeds, Domain(box(op.axes, op.shape)), values)


class _Sweep:
    def __init__(self, op: graph.Operation, cotangents: Cotangents) -> None:
        self.op, self.cotangents, self.maker = op, cotangents, cotangents.maker(op.name, op)

    def through(self, seeds: Sequence[Seed], domain: Domain, values: Mapping[Expr, Expr]) -> None:
        """`values` has reads that equal some of the formulas."""
        changed, tables = self._hoist([root for root, _, _ in seeds], domain, values)
        known = {changed[root]: value for root, value in values.items() if root in changed}
        self._propagate([(changed[root], cotangent, live) for root, cotangent, live in seeds], domain, known)
        self._through_tables(tables)

    def _hoist(
        self, roots: Sequence[Expr], domain: Domain, values: Mapping[Expr, Expr]
    ) -> tuple[dict[Expr, Expr], list[Table]]:
        """Give each reduction inside `roots` a stage: then its value and its cotangent are each computed once."""
        nodes = own_nodes(roots)
        inner = {node for node in nodes if isinstance(node, Reduce) and node not in values}
        guards = evaluation_guards(roots) if inner else {}
        changed: dict[Expr, Expr] = {}
        tables = []
        for node in nodes:
            if node in inner and (table := self.cotangents.table(node, domain.guarded(guards[node]), self.maker)):
                if node in active_nodes([node], self.cotangents.active):
                    self.cotangents.active.add(table.read.tensor)
                tables.append(table)
                changed[node] = table.read
            else:
                changed[node] = node if isinstance(node, Reduce) else node.with_args([changed[x] for x in node.args])
        return changed, tables

    def _through_tables(self, tables: Sequence[Table]) -> None:
        for read, domain, formula in reversed(tables):
            if head := self.cotangents.take(read.tensor):
                axes = domain.variables
                seed = formula, Read(head, axes), self.cotangents.live(read.tensor, axes)
                self.through([seed], domain, {formula: Read(read.tensor, axes)})

    def _propagate(self, seeds: Sequence[Seed], domain: Domain, values: Mapping[Expr, Expr]) -> None:
        roots = [root for root, _, _ in seeds]
        active = active_nodes(roots, self.cotangents.active)
        arrivals: dict[Expr, list[tuple[Guards, Expr, zeros.Live]]] = {}
        for root, cotangent, live in seeds:
            arrivals.setdefault(root, []).append(((), cotangent, live))
        for node in reversed(own_nodes(roots)):
            if node not in active or node not in arrivals:
                continue
            paths, terms, lives = zip(*arrivals[node], strict=True)
            guards, rests = join(paths)
            cotangent, live = total(map(when, rests, terms)), zeros.of_sum(list(zip(rests, terms, lives, strict=True)))
            if any(dtypes.is_complex(part.dtype) for part in (node, *node.args) if part in active):
                raise GradientError(f"{self.op.label} has no gradient: it computes with complex values")
            if isinstance(node, Read):
                self.cotangents.add(node.tensor, Contribution(domain.guarded(guards), node.args, cotangent), live)
            elif isinstance(node, Reduce):
                self._through_reduction(node, cotangent, live, domain.guarded(guards), values.get(node, node))
            else:
                for operand, more, share, counts in _to_operands(node, cotangent, live, values.get(node, node), active):
                    arrivals.setdefault(operand, []).append((guards + more, share, counts))

    def _through_reduction(self, node: Reduce, cotangent: Expr, live: zeros.Live, domain: Domain, value: Expr) -> None:
        kind = reduction_kind(node)
        if kind is None:
            raise GradientError(
                f"{self.op.label} has no gradient: its reducer {node.reducer.name} is not a sum, a product, "
                "a minimum or a maximum"
            )
        node = with_one_axis(node) if kind == "prod" else node
        (source,), inner = node.sources, domain.nested(node.ranges).guarded([node.where])
        changed, tables = self._hoist([source], inner, {})
        plain = node.with_args([changed[source], *node.args[1:]])
        assert isinstance(plain, Reduce)
        share, *first = term_cotangents(kind, plain, value if plain is node else None, cotangent, domain, self.maker)
        if kind != "sum":
            live = zeros.past_factor(live, cotangent, share, varying=kind == "prod")
        self._propagate([(changed[source], share, live)], inner, {})
        self._through_tables(tables)
        self.through([(start, own, zeros.unless_zero) for start, own in zip(node.init, first, strict=True)], domain, {})


def _to_operands(
    node: Expr, cotangent: Expr, live: zeros.Live, value: Expr, active: Collection[Expr]
) -> Iterator[tuple[Expr, Guards, Expr, zeros.Live]]:
    """Each operand, the guards under which it is evaluated, its cotangent, and where that counts."""
    if pair := guarded_factors(node):
        earlier, factor = pair
        yield earlier, (), scaled(cotangent, factor), zeros.past_factor(live, cotangent, factor, factor in active)
        # A plain read is the factor of a contraction, whose inner loop should not pay for a second test.
        share = (scaled if isinstance(factor, Read) else mutually_scaled)(cotangent, earlier)
        yield factor, (), share, zeros.past_factor(live, cotangent, earlier, varying=False)
    elif isinstance(node, Select):
        yield from ((arm, guards, cotangent, live) for arm, guards in operand_guards(node))
    elif isinstance(node, Cast):
        yield node.args[0], (), make.cast(cotangent, working(node.args[0].dtype)), live
    else:
        assert isinstance(node, Call)
        for place, (operand, partial) in enumerate(partials(node, value)):
            if operand in active:
                share = scaled(zeros.at_pole(node, place, cotangent, partial, live), partial)
                yield operand, (), share, zeros.past_factor(live, cotangent, partial, zeros.varies(node, place, active))
