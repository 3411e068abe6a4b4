"""Small models in ONNX's text form, and ONNX Runtime's results for them."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import tecomp


def parsed(text, opset=21, functions=""):
    """`text` is a graph from its list of inputs on."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> g {text} {functions}')


def loaded(text, opset=21, functions=""):
    return tecomp.onnx.load(parsed(text, opset, functions))


def run(text, opset=21, **feed):
    """The only output."""
    (result,) = loaded(text, opset).run(None, feed)
    return result


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("float32")


def agrees(proto, *feeds):
    """Run one model on each feed, beside ONNX Runtime. Gives the model."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, model = onnxruntime.InferenceSession(proto.SerializeToString(), options), tecomp.onnx.load(proto)
    for feed in feeds:
        for got, expected in zip(model.run(None, feed), session.run(None, feed), strict=True):
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5, strict=True)
            else:
                np.testing.assert_array_equal(got, expected, strict=True)
    return model


def one_node(op, inputs, opset=21, outputs=1, **attributes):
    """A model and its feed. The first input has symbolic sizes, None is left out, and the rest are initializers."""
    helper, names = onnx.helper, ["" if x is None else f"x{place}" for place, x in enumerate(inputs)]
    results, first = [f"y{place}" for place in range(outputs)], inputs[0]
    sizes = [f"n{axis}" for axis in range(first.ndim)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        "g",
        [helper.make_tensor_value_info("x0", helper.np_dtype_to_tensor_dtype(first.dtype), sizes)],
        [onnx.ValueInfoProto(name=name) for name in results],
        [
            onnx.numpy_helper.from_array(np.asarray(x), name)
            for name, x in zip(names[1:], inputs[1:], strict=True)
            if name
        ],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]), {"x0": first}
