"""Schedules as the user holds them: tensors and axes of `te` in, the same out."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from tecomp.errors import ScheduleError, public
from tecomp.ir import graph, make
from tecomp.ir.expr import ZERO, Range, Reduce, Var
from tecomp.ir.loops import GPU_AXES
from tecomp.ir.script import Script
from tecomp.ir.traverse import walk
from tecomp.lang.expr import Axis, Expr, ReduceAxis, wrap_axis
from tecomp.lang.tensor import Operation, Tensor, wrap, wrap_all, wrap_op
from tecomp.notebook import rich_view
from tecomp.schedule import carrying, pairing, restaging, schedule, stage, symmetry
from tecomp.schedule.domain import LoopDomain, Root
from tecomp.schedule.printing import format_script
from tecomp.schedule.thread_axes import ThreadAxis

_SCOPES = ("local", "global", "shared")


class _Handle:
    def __init__(self, owner: Schedule, node: stage.Stage) -> None:
        self._owner, self._node = owner, node

    def _axis(self, axis: Any) -> Var:
        if not isinstance(axis, Expr) or not isinstance(axis.node, Var):
            loops = ", ".join([leaf.name for leaf in self._node.leaves]) or "none"
            raise self._node.fail(f"{axis!r} is not an axis; its loops are: {loops}")
        return axis.node

    def _integer(self, value: Any, role: str) -> int:
        if isinstance(value, Expr) and make.constant(value.node) is None:
            raise self._node.fail(f"{role} is {value!r}, which is not constant; give a Python integer")
        try:
            return operator.index(value)
        except TypeError:
            raise self._node.fail(f"{role} is {value!r}; give a Python integer") from None

    def _new(self, *axes: Var) -> tuple[Axis, ...]:
        node = self._node
        roots = [Root(axis, ZERO, size, None) for axis, size in zip(node.axes, node.shape, strict=True)]
        roots += [Root(var, start, make.sub(stop, start), None) for var, start, stop in node.spans]
        domain = LoopDomain(roots, self._owner._node.facts)
        for relation in node.relations:
            domain.apply(relation)
        kind = ReduceAxis if node.reduces(axes[0]) else Axis
        return tuple([wrap_axis(kind, Range(axis, ZERO, domain.extent[axis])) for axis in axes])


class Stage(_Handle):
    """The loops of one tensor, as `s[T]` gives them. A directive changes the speed, never the result.

    >>> B = te.compute((te.var("n"),), lambda i: 2 * i, name="B")
    >>> s = te.create_schedule(B.op)
    >>> outer, inner = s[B].split(B.op.axis[0], factor=64)
    >>> s[B].parallel(outer)
    >>> s[B].vectorize(inner)
    """

    @property
    def op(self) -> Operation:
        """The operation as this schedule has it, with its `axis` and `reduce_axis`."""
        return wrap_op(self._node.op)

    @property
    def experimental(self) -> Experimental:
        """The automatic scheduler's further directives, which any release may change."""
        return Experimental(self._owner, self._node)

    @public
    def split(self, parent: Axis, factor: int | None = None, nparts: int | None = None) -> tuple[Axis, ...]:
        """Two axes, outer and inner: the inner has `factor` steps, or the outer has `nparts`. Neither need divide."""
        axis = self._axis(parent)
        if (factor is None) == (nparts is None):
            raise self._node.fail(f"cannot split {axis.name}: give either factor or nparts")
        if nparts is None:
            return self._new(*self._node.split(axis, self._integer(factor, "the factor")))
        return self._new(*self._node.split_parts(axis, self._integer(nparts, "nparts")))

    @public
    def tile(self, x_parent: Axis, y_parent: Axis, x_factor: int, y_factor: int) -> tuple[Axis, ...]:
        """Split two axes, and order the four as (x outer, y outer, x inner, y inner)."""
        for parent, factor in ((x_parent, x_factor), (y_parent, y_factor)):
            self._node.check_plain(self._axis(parent), "tile")
            self._node.check_count(self._axis(parent), "factor", self._integer(factor, "the factor"))
        if x_parent.node is y_parent.node:
            raise self._node.fail(f"cannot tile {x_parent.name} with itself; name two axes, or split it twice")
        (x_outer, x_inner), (y_outer, y_inner) = self.split(x_parent, x_factor), self.split(y_parent, y_factor)
        self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    @public
    def fuse(self, *axes: Axis) -> Axis:
        """One axis in place of several, each of which lies directly inside the one before."""
        if not axes:
            raise self._node.fail("cannot fuse nothing; name at least one axis")
        variables = [self._axis(axis) for axis in axes]
        for outer, inner in itertools.pairwise(variables):
            self._node.check_fusable(outer, inner)
        fused = variables[0]
        self._node.check_leaf(fused, "fuse")
        for inner in variables[1:]:
            fused = self._node.fuse(fused, inner)
        return self._new(fused)[0] if len(axes) > 1 else axes[0]

    @public
    def reorder(self, *axes: Axis) -> None:
        """Put these axes in this order, outermost first. The others keep their places."""
        self._node.reorder([self._axis(axis) for axis in axes])

    @public
    def vectorize(self, axis: Axis) -> None:
        """Run an axis of any length in vectors, the last of them masked."""
        self._node.vectorize(self._axis(axis))

    @public
    def unroll(self, axis: Axis) -> None:
        """Repeat the loop's body for each step; an axis of unbounded length is unrolled four steps at a time."""
        self._node.unroll(self._axis(axis))

    @public
    def parallel(self, axis: Axis) -> None:
        """Share a data axis among threads."""
        self._node.parallel(self._axis(axis))

    @public
    def bind(self, ivar: Axis, thread_ivar: ThreadAxis) -> None:
        """Run an axis on a GPU's blocks or threads. Threads that share a reduce axis combine their totals."""
        if not isinstance(thread_ivar, ThreadAxis):
            raise self._node.fail(f"cannot bind to {thread_ivar!r}; give a te.thread_axis")
        if thread_ivar.thread_tag in GPU_AXES:
            return self._node.bind(self._axis(ivar), GPU_AXES.index(thread_ivar.thread_tag))
        return self._node.check_leaf(self._axis(ivar), "bind")  # a virtual thread is a step of a loop

    @public
    def set_scope(self, scope: str) -> None:
        """With `"shared"`, the threads of a GPU's block compute it together, in the place that `compute_at` gives."""
        self._owner._check_scope(scope)
        if scope == "shared":
            self._node.share()

    def set_store_predicate(self, predicate: Any) -> None:
        """TVM's, and not needed: one thread stores what several have reduced."""

    def double_buffer(self) -> None:
        """TVM's hint, which changes nothing."""

    @public
    def compute_at(self, parent: Stage, scope: Axis) -> None:
        """Inside the loop `scope` of `parent`, compute just the part of this tensor that the loop's body reads."""
        host = self._owner[parent]
        self._node.compute_at(stage.Place(host._node, host._axis(scope)))

    @public
    def compute_inline(self) -> None:
        """Store nothing: evaluate the formula wherever the tensor is read."""
        self._node.compute_inline()

    @public
    def compute_root(self) -> None:
        """Store the whole tensor before anything reads it."""
        self._node.compute_root()

    def __repr__(self) -> str:
        return f"Stage({self._node.name}, loops=[{', '.join([leaf.name for leaf in self._node.leaves])}])"


class Experimental(_Handle):
    """Directives beyond TVM's. They may change in any release, and stored kernels do not keep them."""

    @property
    def parts(self) -> list[Stage]:
        """Of a scan: the stages that store its inits, then those that store its updates."""
        return [self._owner._handle(part) for part in self._node.parts]

    @public
    def block(self, axis: Axis, most: int, multiple: int = 1) -> tuple[Axis, ...]:
        """Split into as few even blocks as have at most `most` steps, each block a `multiple`."""
        sizes = [self._integer(size, "a block's size") for size in (most, multiple)]
        return self._new(*self._node.block(self._axis(axis), *sizes))

    @public
    def spread(
        self, axis: Axis, most: int, multiple: int = 1, least: int = 1, among: Sequence[Axis] = ()
    ) -> tuple[Axis, ...]:
        """`block`, with smaller blocks, down to `least`, if those times the axes `among` suit the thread count."""
        most, multiple, least = [self._integer(size, "a block's size") for size in (most, multiple, least)]
        return self._new(*self._node.spread(self._axis(axis), most, multiple, least, [self._axis(a) for a in among]))

    @public
    def interleave(self, axis: Axis) -> None:
        """Unroll a reduce axis, with an accumulator for each step."""
        self._node.interleave(self._axis(axis))

    @public
    def accumulate_at(self, axis: Axis) -> None:
        """Reduce the loops inside `axis` into accumulators of their own, and then add those to the total."""
        self._node.accumulate_at(self._axis(axis))

    @public
    def widen(self) -> None:
        """Keep the outermost total of a float32 or complex64 sum in double precision."""
        self._node.widen()

    @public
    def pack(self, shared: Axis, at: Axis) -> None:
        """Inside the loop `at`, evaluate the operands that do not vary along `shared`, in order of use."""
        self._node.pack(self._axis(shared), self._axis(at))

    @public
    def absorb(self, producer: Tensor) -> None:
        """Inline a reduction, whose axes become this stage's reduce axes."""
        restaging.absorb(self._owner._node, self._node, self._owner[producer]._node)

    @public
    def cache_totals(self, last: Axis) -> Any:
        """A new tensor that takes over the reduction, and has the data axis `last` as its last."""
        return wrap_all(restaging.cache_totals(self._owner._node, self._node, self._axis(last)).op)

    @public
    def mirror(self, row: Axis, column: Axis) -> Any:
        """A new tensor that takes over a symmetric reduction, and skips the tiles right of the diagonal."""
        return wrap_all(symmetry.mirror(self._owner._node, self._node, self._axis(row), self._axis(column)).op)

    @public
    def pair_terms(self, axis: Axis) -> None:
        """Take a sum of products of narrow integers, or of bfloat16s, two steps of `axis` at a time."""
        pairing.pair_terms(self._owner._node, self._node, self._axis(axis))

    @public
    def group_bytes(self, axis: Axis) -> Any:
        """As `pair_terms`, for four steps of bytes. Gives the new tensor that corrects for their signs, or None."""
        correction = pairing.group_bytes(self._owner._node, self._node, self._axis(axis))
        return correction and wrap_all(correction.op)

    @public
    def carry(self) -> None:
        """Compute a scan in the loops of this stage, which is the scan or the one map that reads it."""
        carrying.carry(self._owner._node, self._node)

    @public
    def lift_reductions(self) -> list[Tensor]:
        """Move nested and repeated reductions into new stages, and give their tensors."""
        return [wrap(made.outputs[0]) for made in restaging.lift_reductions(self._owner._node, self._node)]


class Schedule:
    """How the loops of a graph are arranged. `s[T]` is a tensor's `Stage`; `print(s)` shows the directives so far.

    >>> B = te.compute((8,), lambda i: 2 * i, name="B")
    >>> te.create_schedule(B.op)[B]
    Stage(B, loops=[i])
    """

    _repr_html_ = rich_view("source_html")

    def __init__(self, node: schedule.Schedule) -> None:
        self._node = node
        self._handles: dict[stage.Stage, Stage] = {}

    def _handle(self, node: stage.Stage) -> Stage:
        return self._handles.setdefault(node, Stage(self, node))

    @public
    def __getitem__(self, key: Tensor | Operation | Stage) -> Stage:
        if isinstance(key, Stage) and key._owner is self:
            return key
        if isinstance(key, Tensor | Operation):
            tensor = key.node if isinstance(key, Tensor) else key.node.outputs[0]
            if tensor in self._node.producers:
                return self._handle(self._node.producers[tensor])
            for node in self._node.stages.values():
                if node.op is tensor.op:
                    return self._handle(node)
        names = ", ".join([node.name for node in self._node.order()[-20:]])
        raise ScheduleError(f"{getattr(key, 'name', key)!r} is not in this schedule, whose stages include: {names}")

    def _check_scope(self, scope: str) -> None:
        if scope not in _SCOPES:
            raise ScheduleError(f'there is no memory scope {scope!r}; use "local", or "shared" on a GPU')

    @public
    def cache_read(self, tensor: Tensor, scope: str, readers: Sequence[Tensor | Operation] | Tensor) -> Tensor:
        """A copy of `tensor` that `readers` read in its place, to be scheduled with `compute_at`."""
        self._check_scope(scope)
        listed: Sequence[Any] = readers if isinstance(readers, list | tuple) else [readers]
        source, index = self[tensor]._node, 0
        if isinstance(tensor, Tensor) and tensor.node in source.outputs:
            index = source.outputs.index(tensor.node)
        cache = restaging.cache_read(self._node, source, index, [self[each]._node for each in listed])
        self._handle(cache).set_scope(scope)
        return wrap(cache.outputs[0])

    @public
    def cache_write(self, tensor: Tensor | Sequence[Tensor], scope: str) -> Any:
        """A new tensor that takes over the formula and the reduce axes; `tensor` becomes a copy of it."""
        self._check_scope(scope)
        listed: Sequence[Any] = tensor if isinstance(tensor, list | tuple) else [tensor]
        stages = {self[each]._node for each in listed}
        if len(stages) != 1:
            raise ScheduleError("cache_write takes a tensor, or the outputs of one compute; call it once for each")
        cache = restaging.cache_write(self._node, stages.pop())
        self._handle(cache).set_scope(scope)
        return [wrap(output) for output in cache.op.outputs] if listed is tensor else wrap_all(cache.op)

    @public
    def rfactor(self, tensor: Tensor, axis: Axis, factor_axis: int = 0) -> Any:
        """A new tensor of partial results, in which the reduce axis `axis` is data axis number `factor_axis`."""
        handle = self[tensor]
        position = handle._integer(factor_axis, "factor_axis")
        position += len(handle._node.axes) + 1 if position < 0 else 0
        return wrap_all(restaging.rfactor(self._node, handle._node, handle._axis(axis), position).op)

    def __str__(self) -> str:
        return public(format_script)(script_of(self))

    __repr__ = __str__


def script_of(handle: Schedule) -> Script:
    return handle._node.script()


@public
def create_schedule(ops: Operation | Tensor | Sequence[Operation | Tensor]) -> Schedule:
    """A schedule for the outputs of `ops`. With no directive, `build` schedules it automatically.

    >>> B = te.compute((8,), lambda i: 2 * i, name="B")
    >>> print(te.create_schedule(B.op))
    s = te.create_schedule([B.op])
    """
    roots: list[graph.Tensor] = []
    for op in ops if isinstance(ops, list | tuple) else [ops]:
        if not isinstance(op, Operation | Tensor):
            raise ScheduleError(f"create_schedule takes T.op or a list of them, not {op!r}")
        roots += (op.op if isinstance(op, Tensor) else op).node.outputs
    if not roots:
        raise ScheduleError("create_schedule needs at least one operation, such as T.op")
    return Schedule(schedule.Schedule(tuple(dict.fromkeys(roots))))


@public
def AutoInlineInjective(s: Schedule) -> None:
    """Inline every stage that has no reduction, is not an output, and has no directive yet.

    >>> A = te.placeholder((8,), name="A")
    >>> B = te.compute((8,), lambda i: A[i] + 1, name="B")
    >>> s = te.create_schedule(te.compute((8,), lambda i: 2 * B[i], name="C").op)
    >>> te.schedule.AutoInlineInjective(s)
    >>> print(s)
    s = te.create_schedule([C.op])
    s[B].compute_inline()
    """
    if not isinstance(s, Schedule):
        raise ScheduleError(f"AutoInlineInjective takes a schedule, not {s!r}")
    for node in s._node.order():
        free = isinstance(node.op, graph.Compute) and not node.pinned and not node.scheduled
        if free and not any(isinstance(part, Reduce) for part in walk(*node.bodies)):
            node.compute_inline()
