"""ONNX's interface to a runtime, through which its own test cases run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from tecomp.errors import ArgumentError, LibraryError
from tecomp.frontends.onnx.model import Model, load
from tecomp.frontends.onnx.table import NEWEST_OPSET


class _Prepared(base.BackendRep):  # type: ignore[misc]
    def __init__(self, model: Model) -> None:
        self._model = model

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """`inputs` is a feed, a list in the model's order, or the only array."""
        if not isinstance(inputs, Mapping):
            names = [argument.name for argument in self._model.get_inputs()]
            inputs = _by_name(names, [inputs] if isinstance(inputs, np.ndarray) else inputs)
        outputs = base.namedtupledict("Outputs", [argument.name for argument in self._model.get_outputs()])
        return outputs(*self._model.run(None, inputs))


def _by_name(names: list[str], arrays: Any) -> dict[str, Any]:
    if len(arrays) != len(names):
        raise ArgumentError(f"the model takes the {len(names)} inputs {names}, but is given {len(arrays)}")
    return dict(zip(names, arrays, strict=True))


class Backend(base.Backend):  # type: ignore[misc]
    """An `onnx.backend.base.Backend` for the CPU."""

    __module__ = "tecomp.onnx"

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.split(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> _Prepared:
        if not cls.supports_device(device):
            raise LibraryError(f"the device {device!r} is not supported, only 'CPU'")
        return _Prepared(load(model))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> Any:
        """One node on a list of arrays, in the opset `opset_version` or else the newest."""
        helper = onnx.helper
        feed = _by_name([name for name in node.input if name], [*map(np.asarray, inputs)])
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feed.items()
        ]
        graph = helper.make_graph([node], "node", declared, [onnx.ValueInfoProto(name=n) for n in node.output if n])
        opset = helper.make_opsetid("", kwargs.get("opset_version", NEWEST_OPSET))
        return cls.run_model(helper.make_model(graph, opset_imports=[opset]), feed, device)
