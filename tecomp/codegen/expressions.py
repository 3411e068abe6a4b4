"""Evaluates expressions: once each, as a scalar unless they vary across lanes, and as far out as is safe."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tecomp.arith.conditions import index_divisors
from tecomp.arith.polynomial import Poly
from tecomp.codegen import operations
from tecomp.codegen.builder import POINTER, Value, constant, lane_numbers
from tecomp.codegen.dot_products import add_dot4
from tecomp.codegen.function import FunctionWriter, Vector
from tecomp.codegen.memory import MemoryWriter
from tecomp.ir import dtypes, make
from tecomp.ir.expr import TRUE, ZERO, Call, Cast, Checked, Const, Expr, Load, Range, Reduce, Select, Var
from tecomp.ir.loops import Buffer
from tecomp.ir.reducers import builtin_reducer
from tecomp.ir.traverse import combine, substitute_all, walk

_NARROW = 2**30  # a lane's own term is far smaller, so the rest of a comparison can be clamped to this
_BISECTION = 3  # so many nested choices by index are branches, which spare the loads of all the other entries
_WIDEST = 64  # lanes


class ExpressionWriter:
    def __init__(self, function: FunctionWriter) -> None:
        self.f = function
        self.memory = MemoryWriter(function, self.value, self.vector)
        self._sources: dict[Expr, frozenset[Buffer]] = {}

    def value(self, node: Expr) -> Value:
        f = self.f
        if isinstance(node, Const):
            return constant(node.value, node.dtype)
        if type(node) is Var:
            return f.lookup(node)[0]
        if node.pure:
            key = (node, 0 if node.free.isdisjoint(f.vector.varying) else f.vector.lanes)
            found: Value | None = f.cached(key)
            return found or f.hoisted(key, f.depth(node), lambda: self._compute(node))
        if isinstance(node, Reduce):
            return self._touching(node.value(0), self._reduce)[node.index]
        return self._touching(node, lambda node: [self._compute(node)])[0]

    def vector(self, node: Expr) -> Value:
        """With a value for each lane of the enclosing vector, if there is one."""
        return self._widened(node, self.f.vector.lanes)

    def _widened(self, node: Expr, lanes: int) -> Value:
        f, value = self.f, self.value(node)
        if value.lanes == lanes:
            return value
        if value.is_constant:
            return f.splat(value, lanes)
        key = (value.text, value.dtype, lanes)
        found: Value | None = f.cached(key)
        return found or f.hoisted(key, self._defined(node), lambda: f.splat(value, lanes))

    def _defined(self, node: Expr) -> int:
        """The depth of the scope that holds a scalar's instruction."""
        if node.pure and not isinstance(node, Var):
            return self.f.holder((node, 0))
        return self.f.depth(node)

    def _touching(self, node: Expr, compute: Callable[[Any], Sequence[Value]]) -> Sequence[Value]:
        """A value that depends on memory holds until a store to one of its buffers, in the lanes of its mask."""
        f, vector = self.f, self.f.vector
        state = tuple([f.stores[buffer] for buffer in self._buffers(node)])
        varies = f.varies(node)
        masks = (None, *vector.masks) if varies or vector.conditional else (None,)
        keys = [(node, state, vector.lanes * varies, mask) for mask in masks]
        for key in keys:
            if found := f.cached(key):
                return list(found)
        if varies or not vector.lanes:
            values = compute(node)
            f.vector = vector
        elif not vector.conditional:
            with f.inside(Vector()):
                values = compute(node)
        else:
            values = self._if_any_lane(node, compute)
        f.remember(keys[-1], values)
        return values

    def _if_any_lane(self, node: Expr, compute: Callable[[Any], Sequence[Value]]) -> Sequence[Value]:
        f = self.f
        kinds = [source.dtype for source in node.sources] if isinstance(node, Reduce) else [node.dtype]
        cells = self._cells([constant(0, dtype) for dtype in kinds])
        busy = f.any(self.value(f.vector.masks[-1]))
        with f.inside(Vector()):
            f.branch(busy, lambda: self._put(cells, compute(node)), lambda: None)
        return self._get(cells)

    def _buffers(self, root: Expr) -> frozenset[Buffer]:
        known = self._sources
        if root not in known:
            for node in walk(root, enter=lambda node: not node.pure and node not in known):
                if node not in known and not node.pure:
                    own = frozenset([node.buffer.view_of or node.buffer] if isinstance(node, Load) else [])
                    known[node] = own.union(*[known[arg] for arg in node.args if not arg.pure])
        return known[root]

    def _compute(self, node: Expr) -> Value:
        f = self.f
        lanes = f.vector.lanes if f.varies(node) else 0
        if isinstance(node, Load):
            return self.memory.load(node.buffer, node.args[0])
        if isinstance(node, Select):
            return self._select(node, lanes)
        if isinstance(node, Checked):
            return self._checked(node, lanes)
        if lanes and node.dtype == "bool" and (narrow := self._narrowed(node)):
            return self._widened(narrow, lanes)
        match node:
            case Call("add", (total, Call("dot4", words))):
                return add_dot4(f, *[self._widened(arg, lanes) for arg in (total, *words)])
        return operations.apply(f, node, [self._widened(arg, lanes) for arg in node.args])

    def _narrowed(self, node: Expr) -> Expr | None:
        """A comparison of the lane's number, in 32 bits."""
        lane = self.f.vector.lane
        if lane is None or not isinstance(node, Call) or not node.pure or index_divisors(node) is None:
            return None
        return self._compare_lane(node.op, Poly.of(node.args[1]) - node.args[0], lane)

    def _compare_lane(self, op: str, difference: Poly, lane: Var) -> Expr | None:
        linear = difference.linear_in(lane)
        if not linear or not 0 < abs(step := linear[0].constant or 0) < _NARROW // _WIDEST or not difference.fits:
            return None
        if self.f.varies(rest := linear[1].to_expr()):
            return None
        clamped = make.cast(make.maximum(make.minimum(rest, _NARROW), -_NARROW), "int32")
        return Call(op, make.mul(Cast(lane, "int32"), -step), clamped)

    def lanes_of(self, lane: Var, lanes: int, extent: Expr) -> Vector:
        """Enter a vectorized loop, whose extent is at least 1."""
        f = self.f
        with f.inside(Vector(lanes, lane)):
            f.bind(lane, lane_numbers(lanes, dtypes.INDEX), depth=0)
            if (make.constant(extent) or 0) >= lanes:
                return f.vector
            extent = extent if extent.pure else f.name(self.value(extent))
            mask = Call("lt", Cast(lane, "int32"), make.cast(extent, "int32"))
            return f.vector._replace(extent=extent, masks=(mask,))

    def where(self, condition: Value) -> Vector:
        """The current vector, with only those lanes busy at which the condition holds too."""
        f = self.f
        if f.vector.masks:
            condition = f.select(self.vector(f.vector.masks[-1]), condition, constant(False, "bool", condition.lanes))
        mask = f.name(condition)
        return f.vector._replace(masks=(*f.vector.masks, mask))

    def when(self, condition: Expr, then: Callable[[], None], otherwise: Callable[[], None] | None = None) -> None:
        """Run `then` where the condition holds: in some lanes, or in all or none."""
        f, test = self.f, self.value(condition)
        if not test.lanes:
            f.branch(test, then, otherwise or (lambda: None))
            return
        with f.inside(self.where(test)):
            then()
        if otherwise:
            with f.inside(self.where(self._negated(test))):
                otherwise()

    def _negated(self, test: Value) -> Value:
        return self.f.binary("xor", test, constant(True, "bool", test.lanes))

    def _select(self, node: Select, lanes: int) -> Value:
        f, (condition, *arms) = self.f, node.args
        test = self.value(condition)
        if (node.eager and (test.lanes or _index_choices(node) < _BISECTION)) or (arms[0].pure and arms[1].pure):
            return f.select(test, *[self._widened(arm, lanes) for arm in arms])
        if not test.lanes:
            result: Value = f.branch(test, lambda: self._widened(arms[0], lanes), lambda: self._widened(arms[1], lanes))
            return result
        values: list[Value] = []
        for arm in arms:
            with f.inside(f.vector if arm.pure else self.where(self._negated(test) if values else test)):
                values.append(self._widened(arm, lanes))
        return f.select(test, *values)

    def _checked(self, node: Checked, lanes: int) -> Value:
        f = self.f
        value, holds, detail = [self._widened(arg, lanes) for arg in node.args]
        failing = self._negated(holds)
        if lanes and f.vector.masks:
            failing = f.select(self.vector(f.vector.masks[-1]), failing, constant(False, "bool", lanes))

        def first_failure() -> Value:
            if not lanes:
                return detail
            lane = f.across("smin", f.select(failing, lane_numbers(lanes), constant(lanes, "int32", lanes)))
            return f.emit(f"extractelement {detail}, {lane}", detail.dtype)

        f.fail_if(f.any(failing), node.site, first_failure)
        return value

    def _cells(self, values: Sequence[Value]) -> list[tuple[Value, Value]]:
        """Variables that can change: a place on the stack, and a value of its type."""
        cells = [(self.f.at_entry(f"alloca {value.type}", POINTER), value) for value in values]
        self._put(cells, values)
        return cells

    def _put(self, cells: Sequence[tuple[Value, Value]], values: Sequence[Value]) -> None:
        for (place, _), value in zip(cells, values, strict=True):
            self.f.line(f"store {value}, {place}")

    def _get(self, cells: Sequence[tuple[Value, Value]]) -> list[Value]:
        return [self.f.emit(f"load {like.type}, {place}", like.dtype, like.lanes) for place, like in cells]

    def _reduce(self, node: Reduce) -> list[Value]:
        f = self.f
        if not f.vector.lanes and _is_one_vector(node):
            return self._across(node)
        reducer = node.reducer
        if reducer.kind == "sum" and node.dtype == "float32":  # nothing blocks this sum, so it needs the precision
            reducer = builtin_reducer("sum", "float64")
        starts = [
            make.cast(x, like.dtype)
            for x, like in zip(node.init or reducer.identities, reducer.identities, strict=True)
        ]
        cells = self._cells([self.vector(start) for start in starts])

        def accumulate(sources: Sequence[Expr]) -> None:
            old = self._get(cells)
            right = [make.cast(source, total.dtype) for source, total in zip(sources, old, strict=True)]
            new = [self.vector(result) for result in combine(reducer, [f.name(total) for total in old], right)]
            if f.vector.masks:
                new = [f.select(self.vector(f.vector.masks[-1]), *pair) for pair in zip(new, old, strict=True)]
            self._put(cells, new)

        def nest(ranges: Sequence[Range], fixed: dict[Var, Expr]) -> None:
            if ranges:
                bounds = substitute_all(ranges[0][1:], fixed)
                self._range(bounds[0], bounds[1], lambda var: nest(ranges[1:], {**fixed, ranges[0].var: var}))
            else:
                where, *sources = substitute_all([node.where, *node.sources], fixed)
                accumulate(sources) if where is TRUE else self.when(where, lambda: accumulate(sources))

        nest(node.ranges, {})
        return [operations.cast(f, total, x.dtype) for total, x in zip(self._get(cells), node.sources, strict=True)]

    def _range(self, start: Expr, stop: Expr, body: Callable[[Var], None]) -> None:
        """A loop in which each lane may have a range of its own."""
        f = self.f
        if not f.varies(start) and not f.varies(stop):
            f.loop(self.value(start), self.value(stop), lambda counter: body(f.name(counter)))
            return
        first = self.vector(start)
        counts = f.binary("sub", self.vector(stop), first)
        if f.vector.masks:
            counts = f.select(self.vector(f.vector.masks[-1]), counts, constant(0, lanes=counts.lanes))

        def step(counter: Value) -> None:
            steps = f.splat(counter, counts.lanes)
            with f.inside(self.where(f.binary("icmp slt", steps, counts))):
                body(f.name(f.binary("add", first, steps)))

        f.loop(constant(0), f.across("smax", counts), step)

    def _across(self, node: Reduce) -> list[Value]:
        """Load the sources as one vector each, and halve them until one lane is left."""
        f, (lane, _, stop) = self.f, node.ranges[0]
        fresh, lanes = Var(lane.name), make.constant(stop) or 0
        with f.inside(self.lanes_of(fresh, lanes, stop)):
            values = [self.vector(source) for source in substitute_all(node.sources, {lane: fresh})]
        while lanes > 1:
            lanes //= 2
            with f.inside(Vector(lanes if lanes > 1 else 0)):
                halves = [
                    [f.name(f.shuffle(x, x, range(at, at + lanes)) if lanes > 1 else f.extract(x, at)) for x in values]
                    for at in (0, lanes)
                ]
                values = [self.vector(result) for result in combine(node.reducer, *halves)]
        return values


def _index_choices(node: Expr, most: int = _BISECTION) -> int:
    """How deep choices that read no data are nested, up to `most`."""
    if not most or not isinstance(node, Select) or not node.args[0].pure:
        return 0
    return 1 + max([_index_choices(arm, most - 1) for arm in node.args[1:]])


def _is_one_vector(node: Reduce) -> bool:
    (_, start, stop), *others = node.ranges
    count = make.constant(stop) or 0
    plain = not others and start is ZERO and node.where is TRUE and not node.init
    return (
        plain and 2 <= count <= _WIDEST and count & (count - 1) == 0 and all(isinstance(x, Load) for x in node.sources)
    )
