"""A formula for each operator, by family. An operator with none here is expanded, if ONNX defines it as a function."""

from tecomp.frontends.onnx.operators import (
    control,
    elementwise,
    indexing,
    normalization,
    products,
    quantized,
    recurrent,
    reductions,
    sampling,
    shapes,
    signals,
    windows,
    writes,
)

__all__ = [
    "control", "elementwise", "indexing", "normalization", "products", "quantized", "recurrent", "reductions",
    "sampling", "shapes", "signals", "windows", "writes",
]  # fmt: skip
