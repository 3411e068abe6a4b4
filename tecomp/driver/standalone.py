"""A `jit` function as one `Kernel`, with no Python around it: the kernel computes with the numbers too."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from tecomp.api.kernel import Kernel
from tecomp.driver.on_gpu import has_gpu_arrays
from tecomp.errors import DefinitionError
from tecomp.frontends.python import dispatch, failures, joining, outside, tracing, unused
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.capture import Capture, History, Options
from tecomp.frontends.python.numbers import DTYPES, Number
from tecomp.frontends.python.results import FIXED_TYPES, as_symbols
from tecomp.frontends.python.roots import own_stages, requiring
from tecomp.frontends.python.trees import flatten, leaf_paths, unflatten
from tecomp.ir import graph
from tecomp.ir.expr import Var
from tecomp.lang import te
from tecomp.lang.tensor import wrap
from tecomp.ops.operands import as_tensor, is_array
from tecomp.runtime.arrays import as_array
from tecomp.runtime.ndarray import on_gpu
from tecomp.storage.definition import Definition


def standalone(
    apply: Callable[[Mapping[str, Any]], Any], arguments: Mapping[str, Any], static: Collection[str], name: str
) -> Kernel:
    def run(capture: Capture) -> Definition:
        given = _Parameters()
        traced = {key: x if key in static else given.stand_ins(x, key) for key, x in arguments.items()}
        result = apply(traced)
        if any(tracing.finish()) or capture.effects:
            what = "draws random numbers" if capture.effects else "assigns to a global, an attribute or a container"
            raise DefinitionError(f"{name} {what}, which a kernel cannot do; pass or return the values instead")
        memories = {tensor: array.window.root_memory for tensor, array in given.arrays.items()}
        updates = {tensor: x.tensor for tensor, x in memories.items() if x.is_written and x.tensor is not None}
        unused.keep_errors([outside.mirrored(result), list(updates.values())])
        leaves = [leaf for leaf in flatten(as_symbols(result))[0] if not isinstance(leaf, FIXED_TYPES)]
        if not leaves and not updates:
            raise DefinitionError(f"{name} returns no array and writes to none, so it has no kernel")
        tensors = [as_tensor(leaf).node for leaf in (*leaves, *updates.values())]
        checked = failures.raised_by_kernel(list(map(wrap, tensors)))
        roots = requiring(own_stages([tensor.node for tensor in checked]), capture.requirements)
        pairs = tuple(zip(updates, roots[len(leaves) :], strict=False))
        outputs = [*roots[: len(leaves)], *roots[len(leaves) + len(pairs) :]]
        return Definition((*given.parameters, *outputs), None, True, target, name, pairs)

    target = "cuda" if has_gpu_arrays(arguments) else "llvm"
    return Kernel(tracing.captured(History(), Options(joins=True), run))


class _Parameters:
    def __init__(self) -> None:
        self.parameters: list[graph.Tensor | Var] = []
        self.arrays: dict[graph.Tensor, Array] = {}

    def stand_ins(self, tree: Any, name: str) -> Any:
        leaves, structure = flatten(tree)
        return unflatten(structure, map(self._stand_in, leaves, leaf_paths(structure, name)))

    def _stand_in(self, leaf: Any, name: str) -> Any:
        if type(leaf) in (int, float):
            self.parameters.append(variable := Var(name, DTYPES[type(leaf)], role="number"))
            return Number(variable, None)
        if type(leaf) is complex:
            raise DefinitionError(
                f"{name} is complex, and a kernel's numbers are real; pass a NumPy scalar or an array"
            )
        if not (is_array(leaf) or isinstance(leaf, np.generic)):
            return outside.held(leaf)
        array = remote.outline if (remote := on_gpu(leaf)) else as_array(leaf)
        assert array is not None
        shape = [size if size == 1 else te.size_var(f"{name}.shape[{axis}]") for axis, size in enumerate(array.shape)]
        tensor = te.placeholder(shape, array.dtype.name, name=name)
        self.parameters.append(tensor.node)
        if isinstance(leaf, np.generic):
            return dispatch.traced(tensor, is_scalar=True)
        self.arrays[tensor.node] = traced = joining.entering(tensor)
        return traced
