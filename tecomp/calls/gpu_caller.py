"""Calls of a kernel for a GPU. Arrays that are there are used in place, and the others are copied over and back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tecomp.calls.arguments import Form, Parameters, check_written, describe
from tecomp.calls.caller import Caller
from tecomp.contract import Contract
from tecomp.errors import ArgumentError, LibraryError, public
from tecomp.ir import dtypes
from tecomp.ir.graph import Constant, Tensor
from tecomp.runtime import arrays
from tecomp.runtime.array_rules import Role
from tecomp.runtime.arrays import Array
from tecomp.runtime.cuda.arrays import GpuArray, empty
from tecomp.runtime.cuda.gpu import Gpu, gpu
from tecomp.runtime.ndarray import GpuNDArray, on_gpu
from tecomp.storage.definition import Definition
from tecomp.target import Target


class Proxy(np.ndarray[Any, Any]):
    """An array of the CPU that stands for `remote`, where only a shape, a dtype and strides are needed."""

    remote: GpuArray


def proxy(remote: GpuArray, with_values: bool = False) -> Proxy:
    """Without the values it has zeros, which take no memory until they are read."""
    stand_in = (remote.download() if with_values else remote.laid_out(np.zeros(remote.span, np.uint8))).view(Proxy)
    stand_in.remote, stand_in.flags.writeable = remote, remote.outline.flags.writeable
    return stand_in


class GpuCaller(Caller):
    def __init__(self, definition: Definition, contract: Contract, target: Target) -> None:
        super().__init__(definition, contract, target)
        self._constants: dict[tuple[Tensor, Gpu], GpuArray] = {}
        self.attempt = self.call

    @public
    def call(self, /, *args: Any, **named: Any) -> Any:
        """New outputs are on the GPU if any argument is."""
        form, given, remote = self._match(args, named)
        given |= {tensor: self._parameters.array(tensor, array) for tensor, array in self._hidden.items()}
        rules, values = self.executable.rules, self._bind(given)
        written = {tensor: given[tensor] for tensor, rule in rules.items() if rule.written and tensor in given}
        check_written(written, rules)
        device = self._device_for(remote)
        with device.current():
            usable = {x: self._on(device, x, given[x], remote.get(x), written) for x in rules if x in given}
            shapes = {x: self._contract.shape(x, values) for x in self._contract.outputs if not form.with_outputs}
            created = {x: empty(device, shape, dtypes.to_numpy(x.dtype)) for x, shape in shapes.items()}
            self.executable.load(form)
            try:
                self.executable.run(form, {x: each.outline for x, each in (usable | created).items()}, values)
            finally:
                if any(each.block is None or each.block.is_lent for each in remote.values()):
                    device.finish()  # their owners' streams do not wait for ours
        for tensor in written.keys() - remote.keys():
            written[tensor][...] = usable[tensor].download()
        results = tuple([GpuNDArray(each) if remote else each.download() for each in created.values()])
        return results[0] if len(results) == 1 else results or None

    def finish(self, /, *args: Any, **named: Any) -> None:
        with self._device_for(self._match(args, named)[2]).current() as device:
            device.finish()

    def prober(self, /, *args: Any, **named: Any) -> Callable[[bool], Any]:
        raise LibraryError(
            "profile is for the CPU; time a GPU's kernel with time_evaluator, or with NVIDIA's profilers"
        )

    def _given(self, args: Any, named: Mapping[str, Any]) -> dict[Any, Any]:
        return self._match(args, named)[1]

    def _match(self, args: Any, named: Mapping[str, Any]) -> tuple[Form, dict[Any, Any], dict[Tensor, GpuArray]]:
        """As `Parameters.match`, with outlines for the arrays that are on a GPU; and those arrays."""
        found: dict[int, GpuArray] = {}

        def as_array(value: Any) -> Array | None:
            remote = value.remote if isinstance(value, Proxy) else on_gpu(value)
            if remote is None:
                return arrays.as_array(value)
            outline = remote.outline
            if outline.dtype.name in dtypes.ALL:  # in the very dtype that `Parameters` would view it in
                outline = outline.view(dtypes.to_numpy(outline.dtype.name))
            found[id(outline)] = remote._replace(outline=outline)
            return outline

        form, given = Parameters(self._contract, as_array).match(args, named)
        return form, given, {tensor: found[id(array)] for tensor, array in given.items() if id(array) in found}

    def _device_for(self, remote: Mapping[Tensor, GpuArray]) -> Gpu:
        numbers = sorted({array.gpu.number for array in remote.values()})
        if len(numbers) > 1:
            raise ArgumentError(f"the arrays of {self._contract.name} must be on one GPU, but are on {numbers}")
        device = gpu(numbers[0] if numbers else 0)
        if device.generation < int(self._target.gpu.removeprefix("sm_")):
            needs = f"{self._contract.name} needs a GPU of {self._target.gpu} or later"
            raise LibraryError(f"{needs}, and GPU {device.number} is sm_{device.generation}")
        return device

    def _on(
        self, device: Gpu, tensor: Tensor, array: Array, remote: GpuArray | None, written: Mapping[Tensor, Array]
    ) -> GpuArray:
        if remote and not arrays.is_addressable(array):
            raise ArgumentError(f"the array for {describe(tensor)} is not aligned, which it must be on a GPU")
        if remote:
            return remote.copied() if self._is_spoiled(tensor, array, written) else remote
        if (tensor, device) in self._constants:
            return self._constants[tensor, device]
        copy = empty(device, array.shape, dtypes.to_numpy(tensor.dtype))
        if isinstance(tensor.op, Constant):
            self._constants[tensor, device] = copy.upload(array)
        elif self.executable.rules[tensor].role is not Role.OUTPUT:
            copy.upload(array)
        return copy
