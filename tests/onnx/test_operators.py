"""Meanings that importers often get wrong, and attributes that ONNX's cases do not combine."""

import numpy as np
import pytest

import tecomp
from tests.onnx.models import agrees, floats, loaded, one_node, run


def integers(*values):
    return np.array(values, "int64")


@pytest.mark.parametrize(("opset", "expected"), [(11, [0.1, 0.2, 0.3, 0.4]), (13, [1 / 3, 2 / 3, 3 / 7, 4 / 7])])
def test_softmax_means_what_its_opset_says(opset, expected):
    x = np.log(np.float32([[[1, 2], [3, 4]]]))
    y = run("(float[1,2,2] x) => (float[1,2,2] y) { y = Softmax(x) }", opset, x=x)
    np.testing.assert_allclose(y.ravel(), expected, rtol=1e-6)


@pytest.mark.parametrize(("op", "expected"), [("MaxPool", [1, 3, 5]), ("AveragePool", [1, 2.5, 4.5])])
def test_ceil_mode_starts_no_window_in_the_padding(op, expected):
    attributes = "kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1"
    y = run(
        f"(float[1,1,n] x) => (float[1,1,m] y) {{ y = {op} <{attributes}> (x) }}", x=np.float32([[[1, 2, 3, 4, 5]]])
    )
    assert y.ravel().tolist() == expected


@pytest.mark.parametrize(
    ("old", "asked", "allow", "new"), [((4, 3, 2), (0, -1), 0, (4, 6)), ((5, 0), (0, 7), 1, (0, 7))]
)
def test_a_zero_in_reshape(old, asked, allow, new):
    proto, feed = one_node("Reshape", [floats(*old), integers(*asked)], allowzero=allow)
    assert tecomp.onnx.load(proto).run(None, feed)[0].shape == new


def test_gemm_without_c_keeps_float64():
    a, b = np.array([[1 + 2**-40, 2], [3, 4]]), np.array([[5.0, 6], [7, 8], [9, 10]])
    text = "(double[m,k] a, double[n,k] b) => (double[m,n] y) { y = Gemm <alpha = 0.5, beta = 3.0, transB = 1> (a, b) }"
    np.testing.assert_allclose(run(text, a=a, b=b), 0.5 * a @ b.T, rtol=1e-15, strict=True)


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [([np.float32([1.5])], [0, 5, 35 / 3, 55 / 3]), ([None, integers(4)], [0, 6.25, 13.75, 20])],
)
def test_resize_by_a_scale_differs_from_resize_to_its_size(inputs, expected):
    proto, feed = one_node("Resize", [np.float32([0, 10, 20]), None, *inputs], mode="linear")
    np.testing.assert_allclose(tecomp.onnx.load(proto).run(None, feed)[0], expected, rtol=1e-6)


def test_layer_norm_keeps_its_digits_far_from_zero():
    proto, feed = one_node("LayerNormalization", [np.float32([[9999, 10001]]), np.float32([1, 1])], epsilon=0.0)
    assert tecomp.onnx.load(proto).run(None, feed)[0].tolist() == [[-1, 1]]


def test_functions_of_extreme_values_do_not_overflow():
    model = loaded("(float[n] x) => (float[n] a, float[n] b, float[n] c) { a = Softplus(x) b = Asinh(x) c = Acosh(x) }")
    x = np.float32([-1e30, 1e-20, 1, 200, 1e30])
    with np.errstate(invalid="ignore"):
        expected = [np.logaddexp(x, 0), np.arcsinh(x), np.arccosh(x)]
    np.testing.assert_allclose(model.run(None, {"x": x}), expected, rtol=1e-6)


def test_top_k_ranks_nan_first_and_ties_by_position():
    proto, feed = one_node("TopK", [np.float32([1, np.nan, -np.inf, 1, -np.inf]), integers(5)], outputs=2)
    assert tecomp.onnx.load(proto).run(None, feed)[1].tolist() == [1, 0, 3, 2, 4]


BYTES = (floats(2, 2, 5) * 40 + 128).astype("uint8")
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1], "ceil_mode": 1}
LSTM = [floats(4, 3, 5), floats(2, 8, 5), floats(2, 8, 2), floats(2, 16), np.int32([4, 2, 0]), floats(2, 3, 2)]
NODES = {
    "conv 1d": (
        "Conv",
        [floats(2, 4, 9), floats(6, 2, 3), floats(6)],
        {"group": 2, "strides": [2], "auto_pad": "SAME_LOWER"},
    ),
    "conv 3d": ("Conv", [floats(1, 2, 4, 5, 6), floats(2, 1, 2, 2, 3)], {"group": 2, "dilations": [1, 2, 1]}),
    "transposed conv": (
        "ConvTranspose",
        [floats(2, 4, 3, 5), floats(4, 3, 2, 3), floats(6)],
        {"group": 2, "strides": [3, 2], "dilations": [2, 1], "pads": [1, 0, 0, 2], "output_padding": [2, 1]},
    ),
    "max pool": ("MaxPool", [floats(2, 2, 6, 7).round()], {**WINDOW, "outputs": 2, "storage_order": 1}),
    "average pool": ("AveragePool", [floats(2, 2, 7, 7)], {**WINDOW, "pads": [1, 0, 0, 0], "count_include_pad": 1}),
    "lp pool": ("LpPool", [floats(2, 2, 6, 7)], {**WINDOW, "p": 3}),
    "slice from before the start": ("Slice", [floats(5), *map(integers, (-9, -(2**63), 0, -1))], {}),
    "resize": ("Resize", [floats(1, 2, 10, 5), None, np.float32([1, 1, 0.7, 2])], {"mode": "cubic", "antialias": 1}),
    "grid sample": ("GridSample", [floats(2, 2, 4, 5), 2 * floats(2, 3, 7, 2)], {"padding_mode": "reflection"}),
    "lstm": ("LSTM", LSTM, {"outputs": 3, "hidden_size": 2, "direction": "bidirectional", "clip": 0.6}),
    "integer mean": ("ReduceMean", [np.int32([[-7, 2], [7, 2]]), integers(1)], {}),
    "quantized conv": (
        "QLinearConv",
        [
            *(BYTES, np.float32(0.03), np.uint8(120)),
            *(BYTES[:, :, :3], np.float32([0.01, 0.02]), np.uint8([130, 130])),
            *(np.float32(0.11), np.uint8(101), np.int32([500, -900])),
        ],
        {"pads": [1, 1]},
    ),
}


@pytest.mark.parametrize(("op", "inputs", "options"), NODES.values(), ids=NODES)
def test_an_operator_of_symbolic_sizes_agrees_with_onnx_runtime(op, inputs, options):
    agrees(*one_node(op, inputs, **options))
