"""tecomp: write a tensor's element formula once, and run it at every size."""

import importlib as _importlib
from typing import Any as _Any

from tecomp import nd, ops, te
from tecomp.api.build import build
from tecomp.api.constants import constant
from tecomp.api.kernel import Kernel
from tecomp.api.load import load_module
from tecomp.api.loop_program import auto_schedule, lower
from tecomp.compat import TVMError, context, cpu, cuda, device, gpu, tir, topi
from tecomp.driver.grad import grad, value_and_grad
from tecomp.driver.jacobian import hessian, jacobian
from tecomp.driver.jit import jit
from tecomp.driver.lambdify import lambdify
from tecomp.driver.products import jvp, vjp
from tecomp.driver.torch_bridge import to_torch
from tecomp.driver.vmap import vmap
from tecomp.errors import (
    ArgumentError,
    BoundsError,
    DefinitionError,
    GradientError,
    LibraryError,
    PerformanceWarning,
    ScheduleError,
    ShapeError,
    TecompError,
)
from tecomp.frontends.torch_backend import torch_backend
from tecomp.registry.catalog import get_op, register_gradient, register_op
from tecomp.registry.context import InferenceContext
from tecomp.registry.inference import infer_shapes
from tecomp.registry.library import export_op_library, load_op_library
from tecomp.runtime.cache import clear_cache
from tecomp.runtime.pool import get_num_threads, set_num_threads

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "BoundsError",
    "DefinitionError",
    "GradientError",
    "InferenceContext",
    "Kernel",
    "LibraryError",
    "PerformanceWarning",
    "ScheduleError",
    "ShapeError",
    "TVMError",
    "TecompError",
    "auto_schedule",
    "build",
    "clear_cache",
    "constant",
    "context",
    "cpu",
    "cuda",
    "device",
    "export_op_library",
    "get_num_threads",
    "get_op",
    "gpu",
    "grad",
    "hessian",
    "infer_shapes",
    "jacobian",
    "jit",
    "jvp",
    "lambdify",
    "load_module",
    "load_op_library",
    "lower",
    "nd",
    "ops",
    "register_gradient",
    "register_op",
    "set_num_threads",
    "te",
    "tir",
    "to_torch",
    "topi",
    "torch_backend",
    "value_and_grad",
    "vjp",
    "vmap",
]


def __getattr__(name: str) -> _Any:
    """`tecomp.onnx` is imported on first use, since it needs the onnx package."""
    if name == "onnx":
        return _importlib.import_module("tecomp.onnx")
    raise AttributeError(f"module 'tecomp' has no attribute {name!r}")
