"""The directives that move work between stages: caches, factored and lifted reductions, absorbed producers."""

from __future__ import annotations

from collections.abc import Sequence

from tecomp.arith.facts import Facts
from tecomp.ir import limits, make
from tecomp.ir.expr import ONE, TRUE, ZERO, Expr, Range, Read, Reduce, Select, Var
from tecomp.ir.graph import Compute, Tensor, copy_of, sole_reduction
from tecomp.ir.traverse import replace, rewrite_all, substitute_all, walk
from tecomp.schedule.domain import LoopDomain, Root
from tecomp.schedule.formula import Inliner, fuse_multiplies
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Stage


def redefine(stage: Stage, bodies: Sequence[Expr]) -> None:
    stage.op = Compute(stage.name, stage.shape, stage.axes, bodies, stage.op.location)
    stage.define(bodies)


def _check_compute(stage: Stage, action: str) -> None:
    if not isinstance(stage.op, Compute) or stage.inlined or stage.carry:
        raise stage.fail(f"cannot {action}: choose a te.compute that is not inlined, and carries no scan")


def check_totals(stage: Stage, action: str) -> None:
    """That its reduction, if it has one, can still move to another stage."""
    _check_compute(stage, action)
    for leaf in stage.leaves:
        if stage.reduces(leaf) and (leaf in stage.kinds or leaf not in stage.roots_of[leaf]):
            raise stage.fail(f"cannot {action} after scheduling the reduce axis {leaf.name}; {action} first")


def own_axes(name: str, stage: Stage, axes: Sequence[Var], shape: Sequence[Expr], bodies: Sequence[Expr]) -> Compute:
    """A compute with axes that no other stage has."""
    if len(axes) > limits.MAX_RANK:
        raise stage.fail(f"{name} would have more than {limits.MAX_RANK} axes; use a tensor of lower rank")
    fresh = [Var(axis.name) for axis in axes]
    return Compute(name, shape, fresh, substitute_all(bodies, dict(zip(axes, fresh, strict=True))), stage.op.location)


def cache_read(schedule: Schedule, source: Stage, index: int, readers: Sequence[Stage]) -> Stage:
    """A copy of `source.outputs[index]`, which `readers` read in its place."""
    if not 0 <= index < len(source.outputs):
        raise source.fail(f"has no output number {index}")
    tensor = source.outputs[index]
    for reader in readers:
        if tensor not in reader.inputs or not reader.bodies:
            actual = [stage.name for stage in schedule.order() if tensor in stage.inputs and stage.bodies]
            raise reader.fail(f"does not read {tensor.name} in a formula; its readers are: {', '.join(actual)}")
    cache = schedule.make(copy_of(tensor, f"{tensor.name}.cache"), source)

    def rule(old: Expr, new: Expr) -> Expr:
        return Read(cache.outputs[0], new.args) if isinstance(new, Read) and new.tensor is tensor else new

    for reader in readers:
        reader.rewrite(rewrite_all(reader.bodies, rule))
    source.record("cache_read", index, readers)
    return cache


def cache_write(schedule: Schedule, stage: Stage) -> Stage:
    """A new stage takes the formula, and `stage` becomes a copy of it."""
    check_totals(stage, "cache_write")
    cache = schedule.make(own_axes(f"{stage.name}.local", stage, stage.axes, stage.shape, stage.bodies), stage)
    redefine(stage, [Read(output, stage.axes) for output in cache.outputs])
    stage.record("cache_write")
    return cache


def cache_totals(schedule: Schedule, stage: Stage, last: Var) -> Stage:
    """A new stage takes the reduction alone, and stores its totals with the data axis `last` innermost."""
    check_totals(stage, "cache_totals")
    if stage.reduction is None or last not in stage.axes[stage.stepped :]:
        raise stage.fail(f"cannot cache totals along {last.name}; choose a whole data axis of a stage with a reduction")
    size = dict(zip(stage.axes, stage.shape, strict=True))
    axes = sorted(stage.axes, key=lambda axis: axis is last)
    totals = [stage.reduction.value(index) for index in range(len(stage.reduction.sources))]
    cache = schedule.make(own_axes(f"{stage.name}.totals", stage, axes, [size[axis] for axis in axes], totals), stage)
    stage.record("cache_totals", last)
    values: dict[Expr, Expr] = {total: Read(output, axes) for total, output in zip(totals, cache.outputs, strict=True)}
    redefine(stage, [replace(body, values) for body in stage.bodies])
    return cache


def rfactor(schedule: Schedule, stage: Stage, axis: Var, position: int) -> Stage:
    """A new stage reduces over every reduce axis but `axis`, which becomes its data axis number `position`."""
    stage.check_plain(axis, "rfactor")
    reduction = stage.reduction
    if reduction is None or not stage.reduces(axis):
        reducing = ", ".join([leaf.name for leaf in stage.leaves if stage.reduces(leaf)]) or "none"
        raise stage.fail(f"cannot rfactor {axis.name}, which is not a reduce axis; its reduce axes are: {reducing}")
    if not 0 <= position <= len(stage.axes):
        raise stage.fail(f"cannot rfactor {axis.name} into axis {position}; choose from 0 to {len(stage.axes)}")
    roots = [Root(var, start, make.maximum(make.sub(stop, start), 0), None) for var, start, stop in reduction.ranges]
    domain = LoopDomain(roots, schedule.facts)
    for relation in stage.relations:
        if stage.reduces(relation[0]):
            domain.apply(relation)
    order = [axis, *[leaf for leaf in stage.leaves if stage.reduces(leaf) and leaf is not axis]]
    domain.finish({leaf: Var(leaf.name) for leaf in order})
    variables = [domain.loop_vars[leaf] for leaf in order]
    count = domain.at(domain.extent[axis])
    first, *loops = domain.loops(order)
    if not count.pure or not count.free.isdisjoint([*stage.axes, *variables]):
        raise stage.fail(f"cannot rfactor {axis.name}, whose length varies; split it, and rfactor the inner part")
    for at, loop in enumerate([first, *loops]):
        if not all(part.free.isdisjoint(variables[at + 1 :]) for part in (loop.extent, *loop.conditions)):
            raise stage.fail(f"cannot rfactor {axis.name}: a range depends on an axis inside it; choose the outermost")
    # Ranges that depend on the factored axis must not be evaluated past its end.
    inside = make.all_of([make.lt(variables[0], first.extent)] * (first.extent is not count) + [*first.conditions])
    ranges = [
        Range(var, ZERO, make.select(inside, loop.extent, 0)) for var, loop in zip(variables[1:], loops, strict=True)
    ]
    *sources, where = substitute_all([*reduction.sources, reduction.where], domain.values)
    where = make.all_of([*[condition for loop in loops for condition in loop.conditions], where])
    if ranges:
        partial = Reduce(reduction.reducer, sources, ranges, where)
        bodies: list[Expr] = [partial.value(index) for index in range(len(sources))]
    else:
        pairs = zip(sources, reduction.reducer.identities, strict=True)
        bodies = [make.select(make.all_of([inside, where]), source, identity) for source, identity in pairs]

    def inserted(items: Sequence[Expr], item: Expr) -> list[Expr]:
        return [*items[:position], item, *items[position:]]

    axes = [*stage.axes[:position], variables[0], *stage.axes[position:]]
    factored = schedule.make(own_axes(f"{stage.name}.rf", stage, axes, inserted(stage.shape, count), bodies), stage)
    stage.record("rfactor", axis, position)
    var = Var(f"{axis.name}.v")
    reads = [Read(output, inserted(stage.axes, var)) for output in factored.outputs]
    total = Reduce(reduction.reducer, reads, [Range(var, ZERO, count)], TRUE, reduction.init)
    values: dict[Expr, Expr] = {reduction.value(index): total.value(index) for index in range(len(reads))}
    redefine(stage, [replace(body, values) for body in stage.bodies])
    return factored


def absorb(schedule: Schedule, stage: Stage, producer: Stage) -> None:
    """Inline `producer`, and take over its reduction: `stage`'s own formula is applied to each finished value."""
    _check_compute(stage, f"absorb {producer.name}")
    if stage.reduction or not producer.reduction or producer.pinned or producer.inlined:
        raise stage.fail(f"cannot absorb {producer.name}: only a stage with no reduction absorbs an inner one that has")
    producer.inlined = True
    bodies = Inliner(schedule).simplified(stage, fuse_multiplies(stage.bodies))
    if sole_reduction(bodies) is None:
        producer.inlined = False
        raise stage.fail(f"cannot absorb {producer.name}: it must always read one element of it; use compute_at")
    producer.place, producer.scheduled, stage.scheduled = None, True, True
    stage.needed = make.all_of([stage.needed, producer.needed])
    redefine(stage, bodies)
    stage.record("absorb", producer)


def lift_reductions(schedule: Schedule, stage: Stage) -> list[Stage]:
    """Give a stage of its own to each reduction that the stage's loops could not schedule, or would repeat."""
    check_totals(stage, "lift reductions")
    lifter = _Lifter(schedule, stage)
    sizes = dict(zip(stage.axes, stage.shape, strict=True))
    bodies = lifter.lift(stage.bodies, sizes, TRUE)
    if lifter.made:
        redefine(stage, bodies)
        stage.record("lift_reductions")
    return lifter.made


class _Lifter:
    def __init__(self, schedule: Schedule, stage: Stage) -> None:
        self.schedule, self.stage = schedule, stage
        self.made: list[Stage] = []
        self._tensors: dict[Reduce, Sequence[Tensor]] = {}
        main = stage.reduction
        # A scan's cell runs at every step, so lifting cannot spare a reduction the step axis.
        spans = list(zip(stage.axes, stage.shape, strict=True))[stage.stepped :]
        varying = [axis for axis, size in spans if size is not ONE]
        self.kept = main if main and main.free.issuperset(varying) else None

    def lift(self, roots: Sequence[Expr], sizes: dict[Var, Expr], guard: Expr) -> tuple[Expr, ...]:
        """`roots` are evaluated at each point of `sizes` where `guard` holds."""
        holding: set[Expr] = set()
        for node in walk(*roots, enter=lambda node: not node.pure):
            if isinstance(node, Reduce) or not holding.isdisjoint(node.args):
                holding.add(node)
        done: dict[Expr, Expr] = {}
        for node in walk(*roots, enter=holding.__contains__, eager=True):
            if node not in holding:
                done[node] = node
            elif isinstance(node, Reduce):
                done[node] = self._reduction(node, sizes, guard)
            elif isinstance(node, Select):
                condition = done[node.args[0]]
                arms = [
                    self.lift([replace(arm, done)], sizes, make.all_of([guard, test]))[0]
                    for arm, test in zip(node.args[1:], (condition, make.negate(condition)), strict=True)
                ]
                done[node] = Select(condition, *arms)
            else:
                done[node] = node.with_args([done[arg] for arg in node.args])
        return tuple([done[root] for root in roots])

    def _reduction(self, node: Reduce, sizes: dict[Var, Expr], guard: Expr) -> Expr:
        whole = node.value(0)
        if whole is self.kept:
            return self._inside(whole, sizes).value(node.index)
        if guard is not TRUE and not all(part.pure for part in (*whole.bounds, *whole.init)):
            return node  # these would be evaluated where the guard fails
        if not guard.free.isdisjoint([span.var for span in whole.ranges]):
            return node  # the guard speaks of an enclosing reduction over the same axis
        whole = Reduce(whole.reducer, whole.sources, whole.ranges, make.all_of([guard, whole.where]), whole.init)
        step = self.stage.axes[:1] if self.stage.stepped else ()
        axes = [axis for axis in sizes if axis in whole.free or axis in step]
        if len(axes) > limits.MAX_RANK:
            return node
        if whole not in self._tensors:
            bodies = [whole.value(index) for index in range(len(whole.sources))]
            name = f"{self.stage.name}.{whole.reducer.name}"
            made = self.schedule.make(own_axes(name, self.stage, axes, [sizes[a] for a in axes], bodies), self.stage)
            made.needed = make.all_of([made.needed, *[make.lt(0, sizes[a]) for a in sizes if a not in axes]])
            self.made.append(made)
            self._tensors[whole] = made.outputs
        return Read(self._tensors[whole][node.index], axes)

    def _inside(self, node: Reduce, sizes: dict[Var, Expr]) -> Reduce:
        """Lift out of the sources of the kept reduction, if its ranges are those of a tensor."""
        inner = dict(sizes)
        for var, start, stop in node.ranges:
            if start is not ZERO or not stop.pure or not stop.free.isdisjoint(inner):
                return node
            inner[var] = Facts().simplify(make.maximum(stop, 0))
        return Reduce(node.reducer, self.lift(node.sources, inner, node.where), node.ranges, node.where, node.init)
