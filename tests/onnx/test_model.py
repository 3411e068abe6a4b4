"""Loading, calling and exporting a model, and what goes wrong in each."""

import shutil

import numpy as np
import onnx
import pytest

import tecomp
from tests.onnx.models import floats, loaded, parsed
from tests.support.processes import run, run_python

WEIGHTS = np.float32([[1, 2, 3], [4, 5, 6]])
X = np.float32([[1, 1], [1, -1]])


def layer():
    proto = parsed("(float[batch,2] x) => (float[batch,3] y, float[batch,3] z) { z = MatMul(x, w) y = Relu(z) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    return proto


def test_onnx_is_imported_on_first_use():
    code = "before = 'onnx' in sys.modules; tecomp.onnx.load; import tecomp.onnx; print(before, 'onnx' in sys.modules)"
    assert run_python(code).split() == ["False", "True"]


def test_a_path_bytes_and_a_proto_load(tmp_path):
    proto = layer()
    onnx.save(proto, tmp_path / "layer.onnx")
    for source in (tmp_path / "layer.onnx", str(tmp_path / "layer.onnx"), proto.SerializeToString(), proto):
        assert tecomp.onnx.load(source).run(["z"], {"x": X})[0].tolist() == (X @ WEIGHTS).tolist()
    assert proto == layer()


def test_a_model_describes_itself():
    model = tecomp.onnx.load(layer())
    assert [(x.name, x.type, x.shape) for x in model.get_inputs()] == [("x", "tensor(float)", ["batch", 2])]
    assert [x.name for x in model.get_outputs()] == ["y", "z"]
    assert "x: float32[batch, 2]" in model.explain()
    public = {name for name in dir(model) if not name.startswith("_")}
    assert public == {"run", "get_inputs", "get_outputs", "explain", "profile", "export_library"}


def test_outputs_are_new_arrays_in_the_order_asked():
    model = loaded("(float[n] x) => (float[n] x, float[n] y, float[2] w) <float[2] w = {1, 2}> { y = Identity(x) }")
    x = floats(3)
    results = model.run(["w", "y", "x", "y"], {"x": x})
    assert [result.tolist() for result in results] == [[1, 2], *[x.tolist()] * 3]
    assert not any(np.shares_memory(result, other) for result in results[2:] for other in (x, results[1]))
    results[0][:] = 0
    assert model.run(["w"], {"x": x})[0].tolist() == [1, 2]


def test_an_initializer_that_is_an_input_may_be_fed():
    model = loaded("(float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }")
    x = np.float32([3, 4])
    assert [argument.name for argument in model.get_inputs()] == ["x"]
    assert [model.run(None, feed)[0].tolist() for feed in ({"x": x}, {"w": x, "x": x})] == [[3, 8], [9, 16]]


@pytest.mark.parametrize(
    ("names", "feed", "error", "message"),
    [
        (None, {"a": X}, tecomp.ArgumentError, "lacks 'b'"),
        (None, {"a": X, "b": X, "c": X}, tecomp.ArgumentError, "unknown name 'c'"),
        (None, [X, X], tecomp.ArgumentError, "a feed is a dict"),
        (None, {"a": X, "b": X.tolist()}, tecomp.ArgumentError, "'b' must be an array"),
        (None, {"a": X, "b": X.astype("float64")}, tecomp.ArgumentError, "'b' must be float32"),
        (None, {"a": X, "b": X[0]}, tecomp.ShapeError, r"'b' has shape \(2,\)"),
        (None, {"a": X, "b": floats(2, 3)}, tecomp.ShapeError, "size 3 on axis 1, but must be 2"),
        (None, {"a": X, "b": floats(3, 2)}, tecomp.ShapeError, "n is already 2"),
        (["z"], {"a": X, "b": X}, tecomp.ArgumentError, "output_names"),
        ("y", {"a": X, "b": X}, tecomp.ArgumentError, "output_names"),
    ],
)
def test_a_wrong_call_is_refused(names, feed, error, message):
    with pytest.raises(error, match=message):
        loaded("(float[n,2] a, float[n,2] b) => (float[n,2] y) { y = Add(a, b) }").run(names, feed)


def test_an_index_out_of_range_is_a_bounds_error():
    model = loaded("(float[n] x, int64[m] i) => (float[m] y) { y = Gather(x, i) }")
    with pytest.raises(tecomp.BoundsError, match="at index -4"):
        model.run(None, {"x": floats(3), "i": np.array([0, -4])})


def test_one_error_lists_all_that_is_not_supported():
    text = """(float[n,n] x, bool flag, int64[a,b] sizes) => (float[n,n] y) <int64[1] axis = {0}> {
        a = NonZero(x) b = NonZero(x)
        c = local.Missing(x)
        d = Pad <mode = "mirror"> (x, a)
        e = Relu <gain = 2.0> (x)
        f = Cast <to = 17> (x)
        flat = ReduceMax <keepdims = 0> (sizes, axis) g = Reshape(x, flat)
        y = If <then_branch = t () => (p) { p = Unique(x) }, else_branch = e () => (q) { q = Neg(x) }> (flag) }"""
    with pytest.raises(tecomp.DefinitionError) as caught:
        loaded(text)
    words = ["NonZero", "local.Missing", "'mirror'", "gain", "float8e4m3fn", "data in 'sizes'", "Unique"]
    assert all(word in line for word, line in zip(words, str(caught.value).splitlines()[1:], strict=True))


@pytest.mark.parametrize(
    ("text", "opset", "message"),
    [
        ("(float[n] x) => (float[n] y) { y = Clip(x) }", 10, "Clip of opset 10"),
        ("(float[n] x) => (float[n] y) { y = Neg(x) }", 99, "opset 99"),
        ("(string[n] x) => (string[n] y) { y = StringNormalizer(x) }", 21, "type string.*\n.*StringNormalizer"),
        ("(seq(float[n]) x) => (seq(float[n]) y) { y = Identity(x) }", 21, "sequence values"),
    ],
)
def test_an_opset_or_a_type_is_refused(text, opset, message):
    with pytest.raises(tecomp.DefinitionError, match=message):
        loaded(text, opset)


def short_weights():
    proto = layer()
    proto.graph.initializer[0].raw_data = b"1234"
    return proto


RECURSIVE = '<domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.F(x) }'
DAMAGED = {
    "empty": b"",
    "text": b"not a model",
    "truncated": layer().SerializeToString()[:-20],
    "missing": "no such file.onnx",
    "short weights": short_weights(),
    "undefined value": parsed("(float[n] x) => (float[n] y) { y = Neg(z) }"),
    "undefined output": parsed("(float[n] x) => (float[n] y) { z = Neg(x) }"),
    "too few inputs": parsed("(float[n] x) => (float[n] y) { y = Add(x) }"),
    "mixed dtypes": parsed("(float[n] x, double[n] z) => (float[n] y) { y = Add(x, z) }"),
    "no attribute": parsed("(float[n] x) => (float[n] y) { y = Concat(x, x) }"),
    "no branches": parsed("(bool x) => (float[n] y) { y = If(x) }"),
    "recursion": parsed("(float[n] x) => (float[n] y) { y = local.F(x) }", 21, RECURSIVE),
}


@pytest.mark.parametrize("source", DAMAGED.values(), ids=DAMAGED)
def test_a_damaged_model_is_a_library_error(source):
    with pytest.raises(tecomp.LibraryError):
        tecomp.onnx.load(source)


@pytest.fixture
def external(tmp_path):
    """The path of a model whose weights are in `weights.bin` beside it."""
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "layer.onnx"
    onnx.save(layer(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_external_data_is_read_from_beside_the_model(external):
    assert tecomp.onnx.load(external).run(["z"], {"x": X})[0].tolist() == (X @ WEIGHTS).tolist()
    with pytest.raises(tecomp.LibraryError, match="load the model by its path"):
        tecomp.onnx.load(external.read_bytes())
    (external.parent / "weights.bin").write_bytes(b"1234")
    with pytest.raises(tecomp.LibraryError):
        tecomp.onnx.load(external)


@pytest.mark.parametrize("location", ["../weights.bin", "{}/weights.bin", "link.bin", "up/weights.bin"])
def test_external_data_outside_the_models_folder_is_refused(external, tmp_path, location):
    shutil.copy(external.parent / "weights.bin", tmp_path)
    (external.parent / "link.bin").symlink_to(tmp_path / "weights.bin")
    (external.parent / "up").symlink_to(tmp_path)
    proto = onnx.load(external, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    external.write_bytes(proto.SerializeToString())
    with pytest.raises(tecomp.LibraryError):
        tecomp.onnx.load(external)


def test_an_export_holds_the_weights_and_serves_every_size(tmp_path):
    tecomp.onnx.load(layer()).export_library(tmp_path / "layer.tar")
    library = tecomp.load_module(tmp_path / "layer.tar")
    for x in (X, X[:1]):
        assert [result.tolist() for result in library(x)] == [
            np.maximum(x @ WEIGHTS, 0).tolist(),
            (x @ WEIGHTS).tolist(),
        ]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C toolchain")
def test_a_c_program_calls_an_exported_model(tmp_path):
    tecomp.onnx.load(layer()).export_library(tmp_path / "liblayer.so")
    (tmp_path / "main.c").write_text(r"""
        #include <stdio.h>
        #include "liblayer.h"
        int main(void) {
            float x[] = {1, -0.25}, y[3], z[3];
            int64_t in[] = {1, 2}, out[] = {1, 3};
            int status = layer_run(x, in, NULL, y, out, NULL, z, out, NULL);
            printf("%d %g %g %g", status, y[0], y[1], z[2]);
        }""")
    run("cc", tmp_path / "main.c", tmp_path / "liblayer.so", "-o", tmp_path / "main")
    assert run(tmp_path / "main").split() == ["0", "0", "0.75", "1.5"]


def test_an_export_refuses_the_sizes_that_it_was_not_made_for(tmp_path):
    loaded("(float[m,n] x) => (y) { y = Squeeze(x) }").export_library(tmp_path / "squeeze.tar")
    library = tecomp.load_module(tmp_path / "squeeze.tar")
    assert library(floats(2, 3)).shape == (2, 3)
    with pytest.raises(tecomp.ShapeError, match="compiled for"):
        library(floats(1, 3))


def test_an_export_takes_an_input_that_decides_a_shape_from_a_feed(tmp_path):
    model = loaded("(float[n] x, int64[2] shape) => (float[a,b] y) { y = Reshape(x, shape) }")
    model.export_library(tmp_path / "reshape.tar", {"x": floats(6), "shape": np.array([-1, 2])})
    assert tecomp.load_module(tmp_path / "reshape.tar")(floats(10)).shape == (5, 2)


def test_the_backend_runs_a_node_and_only_on_the_cpu():
    backend = tecomp.onnx.Backend
    assert backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [X])["y"].tolist() == (-X).tolist()
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
    with pytest.raises(tecomp.LibraryError, match="CUDA"):
        backend.prepare(layer(), "CUDA")
