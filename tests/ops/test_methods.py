import numpy as np
import pytest

import tecomp
from tecomp import ops, te
from tests.ops.agreement import agrees, filled

WEIGHTS = filled((4, 4), seed=3)
NUMPY_CODE = {
    "softmax": lambda x: (e := np.exp(x - x.max(-1, keepdims=True))) / e.sum(-1, keepdims=True),
    "unary operators": lambda x: abs(-x) + (+x) ** 2 + ~(x > 0),
    "equality": lambda x: (x == x[::-1]).mean() + (x != 1).sum() + (x == x.max()).argmax(),
    "shape methods": lambda x: x.T.reshape(2, -1).transpose(1, 0).swapaxes(0, 1)[None].squeeze(0).flatten().copy(),
    "reduction methods": lambda x: x.std(0) + x.var(0) + x.min(0) + x.prod(0) + x.cumsum(0) + x.any(0) + x.all(0),
    "value methods": lambda x: (x * 1j).conj().imag.clip(-1, 2).round().real.astype("int8").take([3, 0], axis=1),
    "arrays on both sides": lambda x: (WEIGHTS @ (x @ WEIGHTS).T).T * WEIGHTS[0] - [1, 2, 3, 4],
    "an array first": lambda x: WEIGHTS[0] - x + (WEIGHTS[1] < x),
    "ufuncs": lambda x: np.maximum(np.square(x), np.fabs(x.astype("int8"))) + np.rint(x.astype("int16")),
    "functions": lambda x: np.sum(np.concatenate([x, np.where(x > 0, x, 0)]), axis=0, dtype=None, out=None),
    "more functions": lambda x: np.einsum("ij,kj", np.pad(x, 1), np.full_like(np.pad(x, 1), 2)) + np.amax(x),
    "questions": lambda x: x * np.ndim(x) / np.shape(x)[1],
}


@pytest.mark.parametrize("name", NUMPY_CODE)
def test_numpy_code_runs_on_tensors(name):
    agrees(lambda xp, x: NUMPY_CODE[name](x), filled((3, 4)))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (np.sort, "np.sort"),
        (np.linalg.inv, "np.linalg.inv"),
        (np.fft.fft, "np.fft.fft"),
        (np.spacing, "np.spacing"),
        (np.add.reduce, "np.add.reduce"),
        (np.where, "np.where"),
        (lambda A: np.exp(A, out=np.empty((2, 2))), "out="),
        (lambda A: np.sum(A, initial=1), "np.sum .*'initial'"),
        (lambda A: A.reshape(4, order="F"), "reshape .*'order'"),
        (lambda A: WEIGHTS[A.astype("int64")], "symbolic"),
        (lambda A: 1 if A.sum() > 0 else 0, "ops.where"),
    ],
)
def test_what_tensors_cannot_do_is_named(call, words):
    with pytest.raises(tecomp.DefinitionError, match=words):
        call(te.placeholder((2, 2)))


def test_other_types_get_their_turn():
    class Other:
        def __radd__(self, other):
            return "sum"

        def __rmatmul__(self, other):
            return "product"

    A = te.placeholder((2, 2))
    assert (A + Other(), A @ Other()) == ("sum", "product")


def test_ops_mix_with_formulas():
    def scaled(xp, a):
        peak, sums = a.max(), a.sum(axis=0)
        return te.compute(a.shape, lambda i, j: np.maximum(peak, a[i, j] * 9) + sums[j] + ops.asarray(WEIGHTS)[0, j]).T

    agrees(scaled, filled((3, 4)), reference=lambda a: (np.maximum(a.max(), a * 9) + a.sum(0) + WEIGHTS[0]).T)
