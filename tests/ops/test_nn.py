"""Each layer against its formula in plain NumPy, computed in float64."""

import math

import numpy as np
import pytest
from hypothesis import strategies as st

import tecomp
from tecomp import ops, te
from tests.ops.agreement import FLOATS, REAL, agrees, arrays, axes, filled, for_all, shapes, sizes

floats = st.sampled_from(FLOATS)


def matches(layer, formula, *arguments, **options):
    def reference(*values):
        wide = [x.astype("float64") if getattr(x, "dtype", None) in FLOATS else x for x in values]
        return np.asarray(formula(*wide, **options)).astype(values[0].dtype)

    agrees(lambda xp, *values: layer(*values, **options), *arguments, reference=reference)


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum((axis,), keepdims=True)


def log_softmax(x, axis=-1):
    return np.log(softmax(x, axis))


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + np.vectorize(math.erf, otypes=[float])(x / np.sqrt(2)))


def layer_norm(x, weight=1, bias=0, eps=1e-5):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * weight + bias


def attention(q, k, v, mask=None, causal=False, scale=None):
    scores = q @ k.mT * (1 / np.sqrt(max(q.shape[-1], 1)) if scale is None else scale)
    weights = np.exp(scores) * (1 if mask is None else mask if mask.dtype == bool else np.exp(mask))
    weights = np.tril(weights) if causal else weights
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


def windows(x, size, stride, padding, dilation=1, border=0):
    size, stride, padding, dilation = (np.broadcast_to(value, 2) for value in (size, stride, padding, dilation))
    padded = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(width, width) for width in padding], constant_values=border)
    views = np.lib.stride_tricks.sliding_window_view(padded, (size - 1) * dilation + 1, (-2, -1))
    return views[..., :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv2d(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1):
    pairs = zip(np.split(x, groups, -3), np.split(w, groups), strict=True)
    parts = [
        np.einsum("...chwyx,ocyx->...ohw", windows(a, w.shape[2:], stride, padding, dilation), b) for a, b in pairs
    ]
    return np.concatenate(parts, -3) + (0 if bias is None else bias[:, None, None])


def max_pool2d(x, kernel_size, stride=None, padding=0):
    return windows(x.astype(float), kernel_size, stride or kernel_size, padding, border=-np.inf).max((-2, -1))


def avg_pool2d(x, kernel_size, stride=None, padding=0):
    return windows(x, kernel_size, stride or kernel_size, padding).mean((-2, -1))


@for_all(arrays(choices=FLOATS), st.sampled_from(["none", "tanh"]))
def test_gelu(x, approximate):
    matches(ops.nn.gelu, gelu, x, approximate=approximate)


@pytest.mark.parametrize("dtype", REAL)
def test_relu(dtype):
    x = filled((9,), dtype)
    matches(ops.nn.relu, lambda a: np.maximum(a, 0), np.append(x, np.array(np.nan, dtype)) if dtype in FLOATS else x)


@for_all(arrays(shapes(1, 3), FLOATS), st.data())
def test_softmax_and_its_logarithm(x, data):
    axis = data.draw(axes(x.ndim))
    matches(ops.nn.softmax, softmax, x, axis=axis)
    matches(ops.nn.log_softmax, log_softmax, x, axis=axis)


def test_softmax_does_not_overflow():
    x = filled((3, 4))
    agrees(lambda xp, a: xp.nn.softmax(a + 10_000), x, reference=softmax)
    agrees(lambda xp, a: xp.nn.log_softmax(a + 10_000), x, reference=log_softmax)


@for_all(arrays(shapes(1, 3), FLOATS))
def test_layer_norm(x):
    weight, bias = (filled(x.shape[-1:], x.dtype.name, seed) for seed in (1, 2))
    matches(ops.nn.layer_norm, layer_norm, x)
    matches(ops.nn.layer_norm, layer_norm, x, weight, bias, 0.25)


@for_all(st.tuples(sizes, sizes, sizes, sizes), floats, st.booleans(), st.sampled_from([None, 0.25, -0.5]), st.data())
def test_attention(extents, dtype, causal, scale, data):
    queries, keys, depth, width = extents
    first, second = data.draw(st.sampled_from([((), ()), ((2,), (2,)), ((2, 3), (1,)), ((), (2,))]))
    q, k, v = (
        filled((*first, queries, depth), dtype),
        filled((*second, keys, depth), dtype, 1),
        filled((*second, keys, width), dtype, 2),
    )
    matches(ops.nn.attention, attention, q, k, v, causal=causal, scale=scale)
    mask = data.draw(arrays(st.sampled_from([(queries, keys), (keys,), (queries, 1)]), ["bool", dtype]))
    matches(
        lambda q, k, v, mask: ops.nn.attention(q, k, v, mask=mask, causal=causal),
        lambda q, k, v, mask: attention(q, k, v, mask, causal),
        *(q, k, v, mask),
    )


def one_or_pair(low, high):
    return st.one_of(st.integers(low, high), st.tuples(st.integers(low, high), st.integers(low, high)))


@for_all(
    st.sampled_from([(), (1,), (2,), (0,)]),
    st.sampled_from([*FLOATS, "int32"]),
    st.integers(1, 3),
    st.data(),
    examples=30,
)
def test_conv2d(batch, dtype, groups, data):
    depth, count, rows, columns = (data.draw(st.integers(1, 3)) for _ in range(4))
    x = filled((*batch, depth * groups, data.draw(st.integers(1, 7)), 6), dtype)
    w, bias = filled((count * groups, depth, rows, columns), dtype, 1), filled((count * groups,), dtype, 2)
    stride, padding, dilation = (data.draw(one_or_pair(*limits)) for limits in [(1, 3), (0, 2), (1, 2)])
    biases = [bias] * data.draw(st.booleans())
    matches(ops.nn.conv2d, conv2d, x, w, *biases, stride=stride, padding=padding, dilation=dilation, groups=groups)


def test_conv2d_with_settings_given_at_run_time():
    matches(ops.nn.conv2d, conv2d, filled((2, 4, 7, 8)), filled((6, 2, 3, 2)), filled((6,)), 2, 1, 2, 2)


def test_same_padding_puts_the_odd_row_last():
    x, w = filled((1, 2, 5, 6)), filled((3, 2, 2, 3))
    matches(lambda *a: ops.nn.conv2d(*a, padding="same"), lambda *a: conv2d(*a, padding=1)[:, :, 1:], x, w)
    matches(lambda *a: ops.nn.conv2d(*a, padding="valid"), conv2d, x, w)


@for_all(shapes(1, 2), one_or_pair(1, 3), st.one_of(st.none(), one_or_pair(1, 3)), floats, st.data(), examples=30)
def test_pools(leading, size, stride, dtype, data):
    shape = (*leading, data.draw(st.integers(1, 7)), 5)
    options = {"kernel_size": size, "stride": stride, "padding": data.draw(one_or_pair(0, int(np.min(size)) // 2))}
    matches(ops.nn.avg_pool2d, avg_pool2d, filled(shape, dtype), **options)
    matches(ops.nn.max_pool2d, max_pool2d, filled(shape, data.draw(st.sampled_from([dtype, "int8"]))) - 7, **options)


@for_all(st.sampled_from([(4,), (3, 4), (1, 1), (0, 3), (2, 3, 4)]), floats, st.booleans())
def test_cross_entropy(shape, dtype, ignoring):
    x, axis = filled(shape, dtype), int(len(shape) > 1)
    labels = np.array(filled(shape[:axis] + shape[axis + 1 :], "int32") % shape[axis])
    labels.flat[: int(ignoring)] = -100

    def by_class(logits, classes):
        picked = np.take_along_axis(log_softmax(logits, axis), np.expand_dims(np.maximum(classes, 0), axis), axis)
        return -picked.squeeze(axis)[classes != -100].mean()

    matches(ops.nn.cross_entropy, by_class, x, labels)
    matches(ops.nn.cross_entropy, lambda a, p: -(log_softmax(a, axis) * p).sum(axis).mean(), x, softmax(-x, axis))


@pytest.mark.parametrize("label", [4, -1])
def test_a_label_that_is_no_class_is_an_error(label):
    with pytest.raises(tecomp.BoundsError):
        tecomp.jit(ops.nn.cross_entropy)(filled((2, 4)), np.array([0, label]))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda X, W: ops.nn.conv2d(X[0, 0], W), tecomp.ShapeError, r"\(N, C, H, W\)"),
        (lambda X, W: ops.nn.conv2d(X, W[:, :2]), tecomp.ShapeError, "channels"),
        (lambda X, W: ops.nn.conv2d(X, W[:3, :2], groups=2), tecomp.ShapeError, "3 filters"),
        (lambda X, W: ops.nn.conv2d(X, W, stride=0), tecomp.ShapeError, "stride"),
        (lambda X, W: ops.nn.conv2d(X, W, padding=-1), tecomp.ShapeError, "negative"),
        (lambda X, W: ops.nn.conv2d(X, W, stride=2, padding="same"), tecomp.ShapeError, "stride of 1"),
        (lambda X, W: ops.nn.conv2d(X, W, ops.zeros(5)), tecomp.ShapeError, "bias"),
        (lambda X, W: ops.nn.max_pool2d(X, 2, padding=2), tecomp.ShapeError, "half"),
        (lambda X, W: ops.nn.avg_pool2d(X, (2, 2, 2)), tecomp.ShapeError, "pair"),
        (lambda X, W: ops.nn.layer_norm(X, ops.ones(3)), tecomp.ShapeError, "weight"),
        (lambda X, W: ops.nn.gelu(X, "fast"), tecomp.DefinitionError, "'tanh'"),
        (lambda X, W: ops.nn.softmax(X * 1j), tecomp.DefinitionError, "complex64"),
        (lambda X, W: ops.nn.attention(X, X, X, mask=ops.zeros(8, "int8")), tecomp.DefinitionError, "bool or float"),
        (lambda X, W: ops.nn.attention(X, X, X, mask=ops.zeros(7)), tecomp.ShapeError, "mask"),
        (lambda X, W: ops.nn.cross_entropy(X, ops.zeros(2, "int64")), tecomp.ShapeError, "labels"),
    ],
)
def test_a_bad_argument_is_explained(call, error, words):
    with pytest.raises(error, match=words):
        call(te.placeholder((2, 4, 8, 8)), te.placeholder((6, 4, 3, 3)))


def test_dropout_is_a_function_of_its_seed_and_its_gradient_has_the_same_mask():
    drop, x = tecomp.jit(lambda x, p, seed: ops.nn.dropout(x, p, seed)), np.ones((200, 100), "float32")
    first, second = drop(x, 0.75, 1), drop(x, 0.75, 2)
    assert np.unique(first).tolist() == [0, 4] and np.array_equal(drop(x, 0.75, 1), first)
    assert abs(first.mean() - 1) < 0.05 and abs((first * second).mean() - 1) < 0.1
    assert np.array_equal(tecomp.grad(lambda x, seed: ops.nn.dropout(x, 0.75, seed).sum())(x, 1), first)
    assert (drop(x, 0.0, 3).min(), drop(x, 1.0, 3).max()) == (1, 0)
    with pytest.raises(tecomp.ShapeError, match="between 0 and 1"):
        drop(x, 1.5, 1)
    with pytest.raises(tecomp.DefinitionError, match="one integer"):
        drop(x, 0.5, 0.5)


def test_stop_gradient_holds_inside_a_scan_and_for_second_derivatives():
    def cubes(x):
        return ops.cumsum(x * x * ops.stop_gradient(x)).sum()

    x = np.array([1.0, 2.0])
    assert tecomp.grad(cubes)(x).tolist() == [4, 8]
    assert tecomp.grad(lambda x: tecomp.grad(cubes)(x).sum())(x).tolist() == [4, 4]
    X, state = te.placeholder((3,), "float64"), te.placeholder((3,), "float64")
    held = ops.stop_gradient(te.compute((3,), lambda t: state[t - 1]))
    products = te.scan(te.compute((1,), lambda t: X[0]), te.compute((3,), lambda t: held[t] * X[t]), state)
    assert tecomp.build([X, *te.gradient(products, [X])])(np.array([2.0, 3, 4])).tolist() == [1, 2, 6]
