"""Every operator through the whole compiler, at sizes that fill vectors and leave a tail."""

import re

import mpmath
import numpy as np
import pytest

import tecomp
from tecomp import ops, te
from tests.ops import test_nn as plain
from tests.ops.agreement import agrees, assert_close, filled
from tests.ops.test_elementwise import BINARY, NOT_IN_NUMPY, UNARY

X, Y = filled((19, 37)), filled((19, 37), seed=1)
IDS = abs(filled((19, 5), "int32")) - 3
ON_INTEGERS = ("invert", "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift")

LIKE_NUMPY = {
    "reshape": lambda xp, x, y, ids: xp.reshape(x, (x.shape[1], -1)),
    "ravel": lambda xp, x, y, ids: xp.ravel(x.T),
    "transpose": lambda xp, x, y, ids: xp.transpose(x),
    "swapaxes": lambda xp, x, y, ids: xp.swapaxes(x[None], 0, 2),
    "expand_dims": lambda xp, x, y, ids: xp.expand_dims(x, 1),
    "squeeze": lambda xp, x, y, ids: xp.squeeze(x[:1]),
    "broadcast_to": lambda xp, x, y, ids: xp.broadcast_to(x[:, :1], (2, *y.shape)),
    "concatenate": lambda xp, x, y, ids: xp.concatenate([x, ids, y[:, ::2]], 1),
    "stack": lambda xp, x, y, ids: xp.stack([x, y, x], -1),
    "flip": lambda xp, x, y, ids: xp.flip(x),
    "roll": lambda xp, x, y, ids: xp.roll(x, (-3, 40), (0, 1)),
    "tile": lambda xp, x, y, ids: xp.tile(x, (2, 3)),
    "pad": lambda xp, x, y, ids: sum(xp.pad(x, (1, 20), mode) for mode in ("constant", "edge", "reflect", "wrap")),
    "take": lambda xp, x, y, ids: xp.take(x, ids, 1),
    "take_along_axis": lambda xp, x, y, ids: xp.take_along_axis(x, ids, 1),
    "tril": lambda xp, x, y, ids: xp.tril(x, 2),
    "triu": lambda xp, x, y, ids: xp.triu(x, -1),
    "asarray": lambda xp, x, y, ids: xp.asarray(Y, "float64"),
    "arange": lambda xp, x, y, ids: xp.concatenate([xp.arange(x.shape[1]), xp.arange(0.5, x.shape[0], 0.75)]),
    "full": lambda xp, x, y, ids: xp.full(x.shape, 3),
    "zeros": lambda xp, x, y, ids: xp.zeros(x.shape),
    "ones": lambda xp, x, y, ids: xp.ones(x.shape[0], "int8"),
    "zeros_like": lambda xp, x, y, ids: xp.zeros_like(ids),
    "ones_like": lambda xp, x, y, ids: xp.ones_like(x),
    "where": lambda xp, x, y, ids: xp.where(x > y[0], x, 7),
    "clip": lambda xp, x, y, ids: xp.clip(x, -1, y),
    "astype": lambda xp, x, y, ids: xp.astype(x, "int16"),
    "cumsum": lambda xp, x, y, ids: xp.cumsum(x, 0) + xp.cumsum(y, 1) + xp.cumsum(ids[2:])[-1],
    "matmul": lambda xp, x, y, ids: xp.matmul(x, y.T),
    "einsum": lambda xp, x, y, ids: xp.einsum("ij,kj,kk->i", x, y, x @ y.T),
    "tensordot": lambda xp, x, y, ids: xp.tensordot(x, ids, (0, 0)),
    "outer": lambda xp, x, y, ids: xp.outer(x[0], ids),
}
REDUCTIONS = "sum prod mean var std min max argmin argmax any all".split()
IMAGES, HEADS = filled((2, 4, 9, 19)), filled((2, 19, 12)) / 2
WITH_REFERENCE = {
    "strided_slice": (lambda x: ops.strided_slice(x, [1, -2], [99, 0], [2, -3]), lambda x: x[1::2, -2:0:-3], [X]),
    "logsumexp": (lambda x: ops.logsumexp(x, 1), lambda x: np.log(np.exp(x).sum(1)), [X]),
    "stop_gradient": (ops.stop_gradient, np.copy, [X]),
    "dropout": (lambda x: ops.nn.dropout(x, 0.0, seed=1), np.copy, [X]),
    "relu": (ops.nn.relu, lambda x: np.maximum(x, 0), [X]),
    "gelu": (ops.nn.gelu, plain.gelu, [X]),
    "softmax": (ops.nn.softmax, plain.softmax, [X]),
    "log_softmax": (ops.nn.log_softmax, plain.log_softmax, [X]),
    "layer_norm": (ops.nn.layer_norm, plain.layer_norm, [X, Y[0], Y[1]]),
    "conv2d": (ops.nn.conv2d, plain.conv2d, [IMAGES, filled((6, 2, 3, 2)), X[0, :6], 2, 1, 1, 2]),
    "max_pool2d": (ops.nn.max_pool2d, plain.max_pool2d, [IMAGES, 3, 2, 1]),
    "avg_pool2d": (lambda x: ops.nn.avg_pool2d(x, 2), lambda x: plain.avg_pool2d(x, 2), [IMAGES]),
    "attention": (
        lambda q, mask: ops.nn.attention(q, q[::-1], q[..., :5], mask=mask, causal=True),
        lambda q, mask: plain.attention(q, q[::-1], q[..., :5], mask, True),
        [HEADS, X[:, :19] > 0],
    ),
    "cross_entropy": (
        ops.nn.cross_entropy,
        lambda x, labels: -plain.log_softmax(x)[range(19), labels].mean(),
        [X, IDS[:, 0] + 3],
    ),
}
# The leading arguments, and the function in mpmath.
SPECIAL = {
    **{name: ((), getattr(mpmath, name)) for name in "asinh atanh cbrt erfc erfinv gamma loggamma digamma".split()},
    **{name: ((2,), getattr(mpmath, name)) for name in "polygamma besselj bessely besseli besselk".split()},
    "sinc": ((), mpmath.sincpi), "arcsinh": ((), mpmath.asinh), "arctanh": ((), mpmath.atanh),
    "acosh": ((), mpmath.acosh), "arccosh": ((), mpmath.acosh),
}  # fmt: skip


def test_no_operator_is_left_out():
    covered = {*LIKE_NUMPY, *REDUCTIONS, *WITH_REFERENCE, *UNARY, *BINARY, *NOT_IN_NUMPY, *SPECIAL}
    assert covered == {*ops.__all__, *ops.nn.__all__} - {"nn"}


@pytest.mark.parametrize("name", LIKE_NUMPY)
def test_an_operator_that_numpy_has(name):
    agrees(LIKE_NUMPY[name], X, Y, IDS, modes=["compiled"])


@pytest.mark.parametrize("name", WITH_REFERENCE)
def test_an_operator_against_its_formula(name):
    function, formula, arguments = WITH_REFERENCE[name]
    assert_close(tecomp.jit(function)(*arguments), np.asarray(formula(*arguments), "float32"))


@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction_along_each_axis(name):
    def along_each(xp, x):
        return [getattr(xp, name)(x, axis) for axis in (0, 1, None)]

    x = np.sign(X + 0.25) if name == "prod" else X
    for got, wanted in zip(tecomp.jit(lambda x: along_each(ops, x))(x), along_each(np, x), strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize("names", [UNARY, BINARY, list(NOT_IN_NUMPY)], ids=["unary", "binary", "others"])
def test_the_scalar_functions(names):
    def each(find, floats, integers):
        operands = {name: integers if name in ON_INTEGERS else floats for name in names}
        return {name: find(name)(*pair[: 2 if names is BINARY else 1]) for name, pair in operands.items()}

    arguments = (X[0], Y[0]), (IDS[:, 0], IDS[:, 1])
    got = tecomp.jit(lambda *pairs: each(lambda name: getattr(ops, name), *pairs))(*arguments)
    with np.errstate(all="ignore"):
        for name, wanted in each(lambda name: NOT_IN_NUMPY.get(name) or getattr(np, name), *arguments).items():
            assert_close(got[name], wanted)


def test_the_special_functions():
    x = np.linspace(0.1, 0.9, 19, dtype="float32")
    points = {name: x + 1 if "cosh" in name else x for name in SPECIAL}
    got = tecomp.jit(lambda points: {name: getattr(ops, name)(*SPECIAL[name][0], points[name]) for name in SPECIAL})(
        points
    )
    for name, (order, function) in SPECIAL.items():
        assert_close(got[name], np.float32([function(*order, at) for at in points[name].tolist()]))


def test_bfloat16_is_computed_in_float32_and_rounded_once():
    x = X.astype(pytest.importorskip("ml_dtypes").bfloat16)
    got = tecomp.jit(lambda x: (ops.nn.softmax(x), ops.matmul(x, x.T), x.mean(0)))(x)
    for array, wanted in zip(got, (plain.softmax(X), X @ X.T, X.mean(0)), strict=True):
        assert_close(array, wanted.astype(x.dtype))


def test_shape_operators_and_maps_make_one_pass():
    A = te.placeholder((te.var("m"), te.var("n")))
    loops = tecomp.build([A, ops.exp(ops.flip(A.T[1:]) * 2).ravel()]).get_source("loops")
    assert "scratch(" not in loops


def test_a_row_wise_chain_keeps_one_row():
    A = te.placeholder((te.var("m"), te.var("n")))
    loops = tecomp.build([A, ops.nn.softmax(A * 2) + 1]).get_source("loops")
    assert set(re.findall(r"scratch\((\(.*?\))", loops)) == {"(1,)", "(1, n)"}
