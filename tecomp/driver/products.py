"""`jvp` and `vjp`: a function's value, with its Jacobian's product with a vector on either side."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tecomp.api.kernel import Kernel
from tecomp.autodiff.forward import push_forward
from tecomp.autodiff.gradient import pull_back
from tecomp.autodiff.rebuild import rebuild
from tecomp.autodiff.stages import fresh_axes
from tecomp.driver.jit import JitFunction
from tecomp.driver.sources import Application, Transform, as_value, is_numeric, node_of
from tecomp.errors import ArgumentError, public
from tecomp.frontends.python import joining, outside
from tecomp.frontends.python.capture import Inlined, active, current, refusal
from tecomp.frontends.python.memory import restated
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.results import Token
from tecomp.frontends.python.trees import Structure, flatten, leaf_paths, map_leaves, unflatten
from tecomp.ir import dtypes, graph
from tecomp.ir.control import variables_needed
from tecomp.ir.expr import Const, Expr, Var
from tecomp.ir.regions import stand_in, transplanted
from tecomp.ir.traverse import free_variables
from tecomp.lang.expr import describe
from tecomp.lang.tensor import wrap
from tecomp.lazy import lazy
from tecomp.ops.elementwise import astype
from tecomp.ops.operands import is_array, view_array
from tecomp.ops.sizes import Needs
from tecomp.storage.definition import Definition

_KEPT_FUNCTIONS = 128  # whose traces `jvp` and `vjp` remember


def _matching(tree: Any, structure: Structure, role: str) -> list[Any]:
    """The leaves of `tree`, which must be nested as `structure` says. Lists and tuples count as alike."""
    leaves, own = flatten(tree)
    found, wanted = dict(zip(leaf_paths(own, ""), leaves, strict=True)), leaf_paths(structure, "")
    if set(found) != set(wanted):
        raise ArgumentError(f"{role}, but got {describe(tree)}")
    return [found[path] for path in wanted]


def _vector(leaf: Any, like: graph.Tensor) -> graph.Tensor:
    if not is_numeric(leaf) or dtypes.is_complex(node_of(leaf).dtype):
        raise ArgumentError(f"a tangent or a cotangent must be a real array or number, but got {describe(leaf)}")
    return astype(wrap(node_of(leaf)), like.dtype).node


class _Results:
    """The leaves of what a function gave. Only floats have derivatives."""

    def __init__(self, result: Any) -> None:
        self.leaves, self.structure = flatten(outside.mirrored(result))
        nodes = {at: node_of(leaf) for at, leaf in enumerate(self.leaves) if is_numeric(leaf)}
        self.floats = {at: x for at, x in nodes.items() if dtypes.kind(x.dtype) in "fc"}
        self.others = {at: x for at, x in nodes.items() if at not in self.floats}


class _Tangent(Transform):
    def _inline(self, args: Sequence[Any], options: dict[str, Any]) -> Any:
        primals, tangents = map(outside.mirrored, args)
        leaves, structure = flatten(primals)
        given = _matching(tangents, structure, "the tangents must be nested like the primals")
        call = Application(self._function, list(primals), {}, range(len(primals)))
        vectors = [tangent for leaf, tangent in zip(leaves, given, strict=True) if leaf is not None]
        seeds = {x: _vector(vector, x) for x, vector in zip(call.inputs, vectors, strict=True)}
        results = _Results(call.result)
        found = dict(zip(results.floats, push_forward(list(results.floats.values()), seeds), strict=True))
        for at, x in results.others.items():
            found[at] = graph.Compute(x.name, x.shape, fresh_axes(x.shape), [Const(0, x.dtype)]).outputs[0]
        tangent = [as_value(found[at]) if at in found else None for at in range(len(results.leaves))]
        return call.result, unflatten(results.structure, tangent)


_COTANGENT = "the cotangent must be nested like the function's result"


class _Pullback(Inlined):
    """Of a function whose graph is at hand."""

    def __init__(self, call: Application) -> None:
        self.call, self.results = call, _Results(call.result)

    def __call__(self, cotangent: Any) -> Any:
        return joining.call(self, [cotangent], {}, self)

    def _inline(self, args: Sequence[Any], options: dict[str, Any]) -> Any:
        (cotangent,), floats = [*args, *options.values()], self.results.floats
        leaves = _matching(outside.mirrored(cotangent), self.results.structure, _COTANGENT)
        heads = [_vector(leaves[at], x) for at, x in floats.items()]
        return self.call.like_arguments(pull_back(list(floats.values()), heads, self.call.inputs))


class _Backward(Token):
    """A pullback as a graph of its own, on the cotangents and on what it needs of the forward pass."""

    def __init__(self, pullback: _Pullback) -> None:
        results, call = pullback.results, pullback.call
        self.structure, self.heads = results.structure, {at: stand_in(x) for at, x in results.floats.items()}
        self.positions = call.arranged(range(len(call.inputs)))
        gradients = pull_back(list(results.floats.values()), list(self.heads.values()), call.inputs)
        gradients = [graph.copy_of(x, x.name).outputs[0] for x in gradients]
        later, needed = {*self.heads.values()}, dict[graph.Tensor, None]()
        for op in graph.operations(gradients):
            if not later.isdisjoint(op.inputs) or op.outputs[0] in gradients:
                later.update(op.outputs)
                needed.update({x: None for x in op.inputs if x not in later})
        kept = {x: x for x in needed if isinstance(x.op, graph.Constant)}
        self.saved = {x: stand_in(x) for x in needed if x not in kept}
        self.gradients = transplanted(gradients, {x: x for x in self.heads.values()} | kept | self.saved)
        ops = graph.operations([*self.gradients, *self.heads.values()], lambda op: op.operands())
        self.variables = free_variables(variables_needed(ops))

    @lazy
    def kernel(self) -> Kernel:
        args: tuple[Any, ...] = (*self.heads.values(), *self.saved.values(), *self.variables, *self.gradients)
        return Kernel(Definition(args, None, True, "llvm", "pullback"))


class _SavedPullback(Inlined):
    """Of a call that has already run."""

    def __init__(self, backward: _Backward, saved: Sequence[Any], numbers: Sequence[Any]) -> None:
        self._backward, self._saved, self._numbers = backward, saved, [number.item() for number in numbers]

    @public
    def __call__(self, cotangent: Any) -> Any:
        if joining.has_symbols(cotangent):
            return joining.call(self, [cotangent], {}, self)
        backward = self._backward
        leaves = _matching(cotangent, backward.structure, _COTANGENT)
        heads = [_real(leaves[at], x.dtype) for at, x in backward.heads.items()]
        found = backward.kernel(*heads, *self._saved, *self._numbers) if backward.gradients else ()
        return map_leaves(
            lambda at: at if at is None else (found if isinstance(found, tuple) else [found])[at], backward.positions
        )

    def _inline(self, args: Sequence[Any], options: dict[str, Any]) -> Any:
        (cotangent,), backward, needs = [*args, *options.values()], self._backward, Needs("pullback")
        leaves = _matching(outside.mirrored(cotangent), backward.structure, _COTANGENT)
        values: dict[Var, Expr] = {
            var: Const(x, var.dtype) for var, x in zip(backward.variables, self._numbers, strict=True)
        }
        tensors = dict(zip(backward.saved.values(), map(node_of, self._saved), strict=True))
        for at, head in backward.heads.items():
            given, (like,) = wrap(_vector(leaves[at], head)), rebuild([head], {}, values)
            needs.equal_shapes(given.shape, wrap(like).shape, "a cotangent must have the shape of its result")
            tensors[head] = restated(given, wrap(like).shape, needs).node
        found = rebuild(backward.gradients, tensors, values)
        return map_leaves(lambda at: at if at is None else as_value(found[at]), backward.positions)


def _real(leaf: Any, dtype: str) -> Any:
    array = np.asarray(view_array(leaf) if is_array(leaf) else leaf)
    if array.dtype.name not in dtypes.ALL or dtypes.is_complex(array.dtype.name):
        raise ArgumentError(f"a cotangent must be a real array or number, but got {describe(leaf)}")
    return array.astype(dtypes.to_numpy(dtype), copy=False)


class _WithPullback(Transform):
    def _inline(self, args: Sequence[Any], options: dict[str, Any]) -> Any:
        call = Application(self._function, list(outside.mirrored(args[0])), {}, range(len(args[0])))
        return call.result, _Pullback(call)


class _WithSavedValues(_WithPullback):
    def _inline(self, args: Sequence[Any], options: dict[str, Any]) -> Any:
        result, pullback = super()._inline(args, options)
        backward, steps = _Backward(pullback), current().variables
        if not set(backward.variables) <= steps.keys():
            raise refusal(f"data decides a size in {self._name}, so call vjp and its pullback inside one jit function")
        numbers = [Number(var, steps[var]) for var in backward.variables]
        return result, backward, list(map(as_value, backward.saved)), numbers


def _compiled(kind: type[Transform], function: Callable[..., Any]) -> JitFunction:
    transform = kind(function, "what is differentiated")
    del transform.__wrapped__  # type: ignore[attr-defined]  # it has a signature of its own
    return JitFunction(transform)


_remembered: Callable[..., JitFunction] = functools.lru_cache(_KEPT_FUNCTIONS)(_compiled)


def _apply(kind: type[Transform], function: Callable[..., Any], *args: Any) -> Any:
    if active() is not None or joining.has_symbols(args):
        return kind(function, "what is differentiated")(*args)
    return (_remembered if isinstance(function, Hashable) else _compiled)(kind, function)(*args)


@public
def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and how it changes as the arguments move along `tangents`: forward mode.

    >>> tecomp.jvp(lambda x: x * x, [np.array([1.0, 3.0])], [np.array([1.0, 10.0])])
    (array([1., 9.]), array([ 2., 60.]))
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise ArgumentError("jvp takes the primals and the tangents as tuples or lists, with an item for each argument")
    value, tangent = _apply(_Tangent, f, tuple(primals), tuple(tangents))
    return value, tangent


@public
def vjp(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`f(*primals)`, and a function from a cotangent of that result to one for each argument: reverse mode.

    >>> value, pullback = tecomp.vjp(lambda x: x * x, np.array([1.0, 3.0]))
    >>> pullback(np.array([1.0, 10.0]))
    (array([ 2., 60.]),)
    """
    if active() is not None or joining.has_symbols(primals):
        value, pullback = _apply(_WithPullback, f, primals)
        return value, pullback
    value, *saved = _apply(_WithSavedValues, f, primals)
    return value, _SavedPullback(*saved)
