"""ONNX models as kernels. It needs the `onnx` package, which the extra of that name installs."""

from tecomp.frontends.onnx.backend import Backend
from tecomp.frontends.onnx.model import load

__all__ = ["Backend", "load"]
