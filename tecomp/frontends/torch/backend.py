"""What `torch.compile` calls. AOTAutograd takes writes and aliases out of a graph, and derives its backward pass."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule

from tecomp.frontends.torch.splitting import compile_graph
from tecomp.frontends.torch.table import formula_of

# Operators that PyTorch can write in simpler ones, though its core set keeps them whole.
_ALSO_DECOMPOSED = """
    _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional _native_batch_norm_legit
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training batch_norm_backward native_batch_norm
    native_group_norm native_layer_norm addmv dist elu grid_sampler_2d hardtanh leaky_relu linalg_vector_norm
    narrow_copy permute_copy upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d
    upsample_nearest2d upsample_nearest3d upsample_trilinear3d view_copy
"""


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED.split()])
    return {target: rule for target, rule in {**core_aten_decompositions(), **more}.items() if not formula_of(target)}


class Backend:
    __name__ = "tecomp"

    def __init__(self, freeze: bool, strict: bool) -> None:
        self._freeze, self._strict = freeze, strict

    def __eq__(self, other: object) -> bool:
        """PyTorch compiles again for a back end that differs."""
        return isinstance(other, Backend) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self._freeze, self._strict))

    def __call__(self, module: GraphModule, example_inputs: Sequence[Any]) -> Any:
        return aot_autograd(
            fw_compiler=self._training,
            inference_compiler=self._inference,
            decompositions=_decompositions(),
            partition_fn=min_cut_rematerialization_partition,
        )(module, example_inputs)

    def _training(self, module: GraphModule, example_inputs: Sequence[Any]) -> _Compiled:
        return _Compiled(module, (), self._strict)

    def _inference(self, module: GraphModule, example_inputs: Sequence[Any]) -> _Compiled:
        inputs = torch._guards.TracingContext.get().fw_metadata.input_info
        unwritten = [place for place, each in enumerate(inputs) if not (each.mutates_data or each.mutates_metadata)]
        return _Compiled(module, unwritten if self._freeze and len(inputs) == len(example_inputs) else (), self._strict)


class _Compiled:
    """A graph, which its first call compiles. Parameters among the arguments at `places` become constants.

    PyTorch gives one graph the parameters of every module of the same form, so each set of them has its own kernels.
    """

    def __init__(self, module: GraphModule, places: Sequence[int], strict: bool) -> None:
        self._module, self._places, self._strict = module, places, strict
        self._boxed_call = True  # tells PyTorch that it takes its arguments as a list
        self._versions: dict[tuple[int, ...], Callable[..., Any]] = {}

    def __call__(self, args: list[Any]) -> Any:
        frozen = [place for place in self._places if isinstance(args[place], torch.nn.Parameter)]
        key = (*frozen, *[id(args[place]) for place in frozen])
        if key not in self._versions:
            inputs = self._module.graph.find_nodes(op="placeholder")
            weights = {inputs[place]: args[place] for place in frozen}
            self._versions[key] = compile_graph(self._module, weights, self._strict).forward
            for weight in weights.values():
                weakref.finalize(weight, _forget, weakref.ref(self), key)
        return self._versions[key](*args)


def _forget(compiled: Callable[[], _Compiled | None], key: tuple[int, ...]) -> None:
    if owner := compiled():
        owner._versions.pop(key, None)


default = Backend(freeze=False, strict=False)  # the entry point
