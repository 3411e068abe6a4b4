"""What is measured: each workload is a kind of work, and the arrays that it is done on.

`GENERIC` says how to do each kind with any module that has NumPy's names. A contestant with a better way, such as a
library routine, lists it under the same kind.
"""

import fnmatch
from dataclasses import dataclass, field

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np

from benchmarks.formulas import tanh_gelu


@dataclass(frozen=True)
class Workload:
    kind: str
    shapes: list
    dtype: str = "float32"
    orders: str = ""  # "C" or "F" for each array, where one is not row-major
    options: dict = field(default_factory=dict)  # fixed when the function is made
    numbers: tuple = ()  # integers that follow the arrays, which tecomp learns only at the call
    gradient: bool = False  # whether to give the gradients of its loss, and not its result

    def arrays(self):
        rng, arrays = np.random.default_rng(0), []
        for shape, order in zip(self.shapes, self.orders or "C" * len(self.shapes), strict=True):
            array = rng.integers(-9, 9, shape, "int8") if "int" in self.dtype else rng.standard_normal(shape, "float32")
            arrays.append(array.astype(self.dtype, order, copy=False))
        return arrays


def _softmax(xp, x, axis=-1):
    weights = xp.exp(x - xp.max(x, axis=axis, keepdims=True))
    return weights / xp.sum(weights, axis=axis, keepdims=True)


def _layer_norm(xp, x):
    return (x - xp.mean(x, axis=-1, keepdims=True)) / xp.sqrt(xp.var(x, axis=-1, keepdims=True) + 1e-5)


def _correlate(xp, x, taps):
    count = taps.shape[0]
    return sum(x[start : x.shape[0] - count + 1 + start] * taps[start] for start in range(count))


def _lennard_jones(xp, x):
    apart = x[:, None] - x[None]
    inverse = 1 / (xp.sum(apart * apart, axis=-1) + 0.5)
    return xp.sum(((2 * inverse**6 - inverse**3) * inverse)[..., None] * apart, axis=1)


def _stacked(xp, x):
    """36 formulas that share their terms."""
    terms = [xp.sin(x * (1 + number)) for number in range(6)]
    return xp.stack([a * b + a for a in terms for b in terms], axis=-1)


GENERIC = {
    "matmul": lambda xp, a, b: a @ b,
    "matvec": lambda xp, a, x: a @ x,
    "batched": lambda xp, a, b: a @ b,
    "dense_relu": lambda xp, x, w, bias: xp.maximum(x @ w.T + bias, 0),
    "l1_distances": lambda xp, x, y: xp.sum(abs(x[:, None] - y[None]), axis=-1),
    "min_plus": lambda xp, a, b: xp.min(a[:, :, None] + b[None], axis=1),
    "attention": lambda xp, q, k, v: _softmax(xp, q @ xp.swapaxes(k, 1, 2) * 0.125) @ v,
    "flatten": lambda xp, a: xp.ravel(a),
    "strided_slice": lambda xp, a: a[1::2, 1::2],
    "transpose": lambda xp, a: a.T,
    "gelu": tanh_gelu,
    "stencil": lambda xp, a: 0.2 * (a[1:-1, 1:-1] + a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]),
    "row_sums": lambda xp, a: xp.sum(a, axis=1),
    "column_sums": lambda xp, a: xp.sum(a, axis=0),
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "add": lambda xp, a, b: a + b,
    "exp": lambda xp, a: xp.exp(a),
    "sum": lambda xp, a: xp.sum(a),
    "max": lambda xp, a: xp.max(a),
    "dot": lambda xp, a, b: a @ b,
    "argmax": lambda xp, a, axis: xp.argmax(a, axis=axis),
    "cumsum": lambda xp, a, axis: xp.cumsum(a, axis=axis),
    "widened_matmul": lambda xp, a, b: a.astype("int32") @ b.astype("int32"),
    "gaussian": lambda xp, x, y: xp.sum(xp.exp(-xp.sum((x[:, None] - y[None]) ** 2, axis=-1)), axis=1),
    "pairwise_tanh": lambda xp, x, y: xp.sum(xp.tanh(x[:, None] + y[None]), axis=-1),
    "permute": lambda xp, a, order: xp.transpose(a, order),
    "stepped_slice": lambda xp, a, rows, columns: a[::rows, ::columns],
    "correlate": _correlate,
    "gram": lambda xp, a: a.T @ a,
    "power": lambda xp, a, exponent: a**exponent,
    "edge_pad": lambda xp, a: xp.pad(a, 2, mode="edge"),
    "lennard_jones": _lennard_jones,
    "stacked": _stacked,
}
# Kinds for which NumPy and PyTorch give a view, and so must be asked for a copy.
MOVES = {"flatten", "strided_slice", "transpose", "permute", "stepped_slice"}


def matmul(m, k, n, dtype="float32", orders=""):
    return Workload("matmul", [(m, k), (k, n)], dtype, orders)


def convolution(images, filters, stride=1, padding=1, groups=1):
    return Workload("convolution", [images, filters], options={"stride": stride, "padding": padding, "groups": groups})


RACE = {
    "matmul-1024": matmul(1024, 1024, 1024),
    "matmul-odd": matmul(257, 511, 129),
    "matmul-64": matmul(64, 64, 64),
    "matmul-skinny": matmul(8, 2048, 2048),
    "matmul-f64": matmul(1000, 1000, 1000, "float64"),
    "matmul-i32": matmul(384, 384, 384, "int32"),
    "matvec": Workload("matvec", [(2048, 2048), (2048,)]),
    "batched": Workload("batched", [(64, 128, 64), (64, 64, 128)]),
    "dense-relu": Workload("dense_relu", [(512, 768), (1024, 768), (1024,)]),
    "l1-distances": Workload("l1_distances", [(1000, 64), (1000, 64)]),
    "min-plus": Workload("min_plus", [(384, 384), (384, 384)]),
    "conv-3x3": convolution((4, 64, 56, 56), (64, 64, 3, 3)),
    "attention": Workload("attention", [(8, 512, 64)] * 3),
    "flatten": Workload("flatten", [(2000, 2000)]),
    "strided-slice": Workload("strided_slice", [(3000, 3000)]),
    "transpose": Workload("transpose", [(2000, 2000)]),
    "gelu": Workload("gelu", [(1024, 1024)]),
    "stencil": Workload("stencil", [(1500, 1500)]),
    "row-sums": Workload("row_sums", [(2048, 1024)]),
    "column-sums": Workload("column_sums", [(2048, 1024)]),
    "softmax": Workload("softmax", [(2048, 1000)]),
    "layer-norm": Workload("layer_norm", [(2048, 768)]),
}

WIDER = {
    "softmax-short-rows": Workload("softmax", [(200_000, 10)]),
    "softmax-long-rows": Workload("softmax", [(4, 500_000)]),
    "softmax-columns": Workload("softmax", [(2048, 1000)], options={"axis": 0}),
    "softmax-f64": Workload("softmax", [(1024, 1000)], "float64"),
    "softmax-f16": Workload("softmax", [(2048, 1000)], "float16"),
    "layer-norm-short-rows": Workload("layer_norm", [(50_000, 33)]),
    "row-sums-3-columns": Workload("row_sums", [(1_000_000, 3)]),
    "column-sums-3-columns": Workload("column_sums", [(1_000_000, 3)]),
    "row-sums-fortran": Workload("row_sums", [(2048, 1024)], orders="F"),
    "add-row-3-columns": Workload("add", [(1_000_000, 3), (3,)]),
    "add-mixed-orders": Workload("add", [(1500, 1500)] * 2, orders="CF"),
    "add-fortran": Workload("add", [(1500, 1500)] * 2, orders="FF"),
    "add-i8": Workload("add", [(2048, 4096)] * 2, "int8"),
    "exp-f64": Workload("exp", [(1 << 20,)], "float64"),
    "gelu-bf16": Workload("gelu", [(1024, 1024)], "bfloat16"),
    "matmul-tall": matmul(100_000, 32, 32),
    "matmul-3-columns": matmul(200_000, 3, 3),
    "matmul-deep": matmul(16, 100_000, 16),
    "matmul-outer": matmul(2000, 4, 2000),
    "matmul-2048": matmul(2048, 2048, 2048),
    "matmul-past-a-tile": matmul(193, 257, 65),
    "matmul-a-transposed": matmul(768, 768, 768, orders="FC"),
    "matmul-b-transposed": matmul(768, 768, 768, orders="CF"),
    "matmul-fortran": matmul(768, 768, 768, orders="FF"),
    "matmul-f16": matmul(256, 256, 256, "float16"),
    "matmul-bf16": matmul(256, 256, 256, "bfloat16"),
    "matmul-c64": matmul(384, 384, 384, "complex64"),
    "matmul-i8-to-i32": Workload("widened_matmul", [(384, 384)] * 2, "int8"),
    "matvec-transposed": Workload("matvec", [(2048, 2048), (2048,)], orders="FC"),
    "batched-4x4": Workload("batched", [(50_000, 4, 4)] * 2),
    "conv-1d": Workload("correlate", [(1_000_000,), (15,)]),
    "conv-1x1": convolution((4, 256, 28, 28), (128, 256, 1, 1), padding=0),
    "conv-stride-2": convolution((4, 64, 56, 56), (128, 64, 3, 3), stride=2),
    "conv-7x7-stem": convolution((2, 3, 224, 224), (64, 3, 7, 7), stride=2, padding=3),
    "conv-depthwise": convolution((4, 128, 56, 56), (128, 1, 3, 3), groups=128),
    "conv-small-map": convolution((1, 512, 7, 7), (512, 512, 3, 3)),
    "conv-grouped": convolution((4, 128, 28, 28), (128, 32, 3, 3), groups=4),
    "bias-7x7": Workload("add", [(16, 512, 7, 7), (512, 1, 1)]),
    "pad-edge": Workload("edge_pad", [(1000, 1000)]),
    "gram": Workload("gram", [(2000, 700)]),
    "power-5": Workload("power", [(1 << 20,)], options={"exponent": 5}),
    "power-minus-2": Workload("power", [(1 << 20,)], options={"exponent": -2}),
    "lennard-jones": Workload("lennard_jones", [(1000, 3)]),
    "stacked-formulas": Workload("stacked", [(50_000,)]),
    "max-pool": Workload("max_pool", [(4, 64, 112, 112)], options={"size": 3, "stride": 2}),
    "average-pool": Workload("average_pool", [(4, 64, 112, 112)], options={"size": 2, "stride": 2}),
    "argmax-rows": Workload("argmax", [(2048, 1000)], options={"axis": 1}),
    "argmax-columns": Workload("argmax", [(2048, 1000)], options={"axis": 0}),
    "argmax-all": Workload("argmax", [(4_000_000,)], options={"axis": 0}),
    "sum-all": Workload("sum", [(2000, 2000)]),
    "max-all": Workload("max", [(2000, 2000)]),
    "max-all-i8": Workload("max", [(4000, 4000)], "int8"),
    "dot-f64": Workload("dot", [(1_000_000,)] * 2, "float64"),
    "cumsum-rows": Workload("cumsum", [(1000, 1000)], options={"axis": 1}),
    "cumsum-columns": Workload("cumsum", [(1000, 1000)], options={"axis": 0}),
    "gaussian-sums": Workload("gaussian", [(2000, 3)] * 2),
    "pairwise-tanh": Workload("pairwise_tanh", [(400, 32)] * 2),
    "transpose-2048": Workload("transpose", [(2048, 2048)]),
    "transpose-f64": Workload("transpose", [(1500, 1500)], "float64"),
    "transpose-i8": Workload("transpose", [(3000, 3000)], "int8"),
    "permute-to-nhwc": Workload("permute", [(16, 64, 56, 56)], options={"order": (0, 2, 3, 1)}),
    "permute-heads": Workload("permute", [(8, 512, 12, 64)], options={"order": (0, 2, 1, 3)}),
    "permute-reversed": Workload("permute", [(40, 41, 42, 43)], options={"order": (3, 2, 1, 0)}),
    "slice-run-time-steps": Workload("stepped_slice", [(3000, 3000)], numbers=(2, 3)),
    "slice-run-time-rows": Workload("stepped_slice", [(3000, 3000)], numbers=(2, 1)),
}


def chosen(names, patterns):
    """The names that match one of the shell-style patterns."""
    return [name for name in names if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)]
