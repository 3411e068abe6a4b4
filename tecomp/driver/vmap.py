"""`vmap`: a function of one example as a function of a batch."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tecomp.autodiff.batching import batch, example
from tecomp.driver.jit import JitFunction, static_parameters
from tecomp.driver.sources import Transform, argument_names, as_value, is_numeric, node_of, unchanging
from tecomp.errors import ArgumentError, DefinitionError, ShapeError, public
from tecomp.frontends.python import outside, tracing, unused
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.capture import NO_FAILURE, Capture, current, refusal
from tecomp.frontends.python.memory import Memory
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.trees import Structure, flatten, leaf_paths, unflatten
from tecomp.ir import graph
from tecomp.ir.expr import Var
from tecomp.ir.regions import with_sizes_bound
from tecomp.lang import te
from tecomp.lang.expr import describe, index_node
from tecomp.lang.tensor import wrap
from tecomp.ops.operands import as_axis, replaced, stage
from tecomp.ops.sizes import Needs, Size


def _checked(axes: Any, role: str) -> Any:
    leaves, structure = flatten(axes)
    try:
        return unflatten(structure, [None if axis is None else operator.index(axis) for axis in leaves])
    except TypeError:
        raise DefinitionError(f"{role} must hold integers and None, but is {describe(axes)}") from None


def _for_leaves(axes: Any, structure: Structure, path: str) -> list[int | None]:
    """An axis for each leaf. One that stands for a container holds for all that is in it."""
    if axes is None or isinstance(axes, int):
        return [axes] * len(leaf_paths(structure, ""))
    if structure is not None:
        _, keys, children = structure
        named = axes if isinstance(axes, dict | tuple | list) else vars(axes)
        if keys is not None and isinstance(named, dict) and set(named) == set(keys):
            return [x for key, child in zip(keys, children, strict=True) for x in _for_leaves(named[key], child, path)]
        if keys is None and not isinstance(named, dict) and len(named) == len(children):
            return [x for each, child in zip(named, children, strict=True) for x in _for_leaves(each, child, path)]
    raise ArgumentError(f"vmap: the axes {axes} are not nested like {path}")


def _contents(capture: Capture) -> dict[Memory, Any]:
    views = [*capture.inputs, *[array.window for array in capture.arrays.values()]]
    return {view.root_memory: view.root_memory.tensor for view in views}


def _stores(capture: Capture) -> dict[Any, Any]:
    """What has been assigned to globals, cells, attributes and items."""
    capture.scopes.flush()
    return {key: store.value for key, store in capture.places.stores.items()}


def _needs_kernel(leaf: Any) -> bool:
    return (isinstance(leaf, Array) and leaf.window.known is None) or (isinstance(leaf, Number) and leaf.step is None)


class _Batch:
    """The examples of one call. While the function is traced, `index` stands for any of them."""

    def __init__(self) -> None:
        self.index, self.needs = Var("the example of vmap"), Needs("vmap")
        self.size: Size | None = None

    def examples(self, argument: Any, axes: Any, name: str) -> Any:
        if axes is None:
            return unchanging(argument)
        leaves, structure = flatten(outside.mirrored(unchanging(argument)))
        each = zip(leaves, _for_leaves(axes, structure, name), leaf_paths(structure, name), strict=True)
        return outside.held(unflatten(structure, [self._example(*leaf) for leaf in each]))

    def _example(self, leaf: Any, axis: int | None, path: str) -> Any:
        if axis is None or leaf is None:
            return leaf
        if not is_numeric(leaf) or not (x := node_of(leaf)).shape:
            raise ShapeError(f"vmap: {path} has no axis to map; give it None in in_axes")
        axis = as_axis(axis, len(x.shape), f"vmap: {path}")
        size = wrap(x).shape[axis]
        self.size = size if self.size is None else self.needs.equal(self.size, size, f"{path} has another batch size")
        return as_value(example(x, self.index, axis))

    def stacked(self, single: graph.Tensor, whole: graph.Tensor | None, axis: int | None, path: str) -> Any:
        x = wrap(whole or single)
        if axis is None:
            if whole:
                raise ShapeError(f"vmap: out_axes is None for {path}, which differs between the examples")
            return as_value(single)
        at, sizes = as_axis(axis, len(single.shape) + 1, f"vmap: {path}"), wrap(single).shape
        assert self.size is not None
        shape = (*sizes[:at], self.size, *sizes[at:])
        return as_value(stage(path, shape, lambda *i: x(*[i[at]] * bool(whole), *replaced(i, at)), self.needs).node)


class _Mapped(Transform):
    def __init__(self, function: Callable[..., Any], in_axes: Any, out_axes: Any) -> None:
        super().__init__(function, "what vmap maps")
        self._in_axes, self._out_axes = _checked(in_axes, "in_axes"), _checked(out_axes, "out_axes")
        if not isinstance(self._in_axes, int | tuple | list):
            raise DefinitionError(f"in_axes must be an integer, or have an item for each argument, but is {in_axes}")

    def _inline(self, args: Sequence[Any], options: dict[str, Any]) -> Any:
        capture, examples = current(), _Batch()
        arguments, keywords = self._examples(examples, args, options)
        if examples.size is None:
            raise ArgumentError(f"vmap: no argument of {self._name} is mapped")
        result = self._traced(arguments, keywords, examples.index)
        leaves, structure = flatten(outside.mirrored(result))
        places, failure = [at for at, leaf in enumerate(leaves) if is_numeric(leaf)], capture.status["failure"]
        singles = with_sizes_bound(list(map(node_of, [*[leaves[at] for at in places], failure])), examples.index.serial)
        pairs = list(zip(singles, batch(singles, examples.index, index_node(examples.size)), strict=True))
        if failure is not NO_FAILURE:
            single, whole = pairs[-1]
            k = te.reduce_axis((0, examples.size))
            first = (
                stage("failure", (), lambda: te.minimum(te.min(wrap(whole)(k), k), NO_FAILURE))
                if whole
                else wrap(single)
            )
            capture.status["failure"] = Number(first().node, None)
        axes, paths = _for_leaves(self._out_axes, structure, "the result"), leaf_paths(structure, "result")
        for at, pair in zip(places, pairs, strict=False):
            leaves[at] = examples.stacked(*pair, axes[at], paths[at])
        return unflatten(structure, leaves)

    def _traced(self, arguments: list[Any], keywords: dict[str, Any], index: Var) -> Any:
        """The result for one example, of which nothing else may outlive the call."""
        capture = current()
        before, stores, turn = _contents(capture), _stores(capture), capture.status["turn"]
        leaves = flatten(outside.mirrored((arguments, keywords)))[0]
        own = {leaf.window.root_memory for leaf in leaves if isinstance(leaf, Array)}
        result = tracing.call_function(self._function, arguments, keywords)
        before = {view.root_memory: view.root_memory.initial for view in capture.inputs} | before
        written = any(memory.tensor is not tensor for memory, tensor in before.items() if memory not in own)
        assigned = [value for key, value in _stores(capture).items() if value is not stores.get(key)]
        if written or any(map(_needs_kernel, flatten(outside.mirrored(assigned))[0])):
            raise refusal(f"under vmap, {self._name} cannot change what all examples share; return the values")
        if capture.status["turn"] is not turn:
            raise refusal(f"under vmap, {self._name} cannot draw random numbers inside a loop or a branch")
        unused.keep_errors(outside.mirrored(result), index.serial)
        capture.made[:] = [tensor for tensor in capture.made if tensor.op.serial < index.serial]
        return result

    def _examples(
        self, examples: _Batch, args: Sequence[Any], options: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Arguments past the end of `in_axes`, and keywords, are mapped along axis 0. Static ones never are."""
        given = [self._in_axes] * len(args) if isinstance(self._in_axes, int) else self._in_axes
        if len(given) > len(args):
            raise ArgumentError(
                f"vmap: in_axes has {len(given)} items, but {self._name} was given {len(args)} arguments"
            )
        static, names = static_parameters(self._function) or (), [*argument_names(self._function, len(args)), *options]
        each = zip([*args, *options.values()], [*given, *[0] * len(names)], names, strict=False)
        values = [value if name in static else examples.examples(value, axes, name) for value, axes, name in each]
        return values[: len(args)], dict(zip(options, values[len(args) :], strict=True))


@public
def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> JitFunction:
    """A `jit` function that applies `f` to each slice along `in_axes`, and stacks the results along `out_axes`.

    `in_axes` is one axis, or one for each argument. None passes an argument whole.

    >>> tecomp.vmap(lambda row, v: row @ v, in_axes=(0, None))(np.array([[1, 2], [3, 4]]), np.array([1, 10]))
    array([21, 43])
    """
    return JitFunction(_Mapped(f, in_axes, out_axes), static_parameters(f) or ())
