"""Named dimensions stay symbolic, and what cannot is decided again for each call that differs."""

import numpy as np
import pytest

import tecomp
from tecomp.frontends.onnx.translation import Translator
from tests.onnx.models import agrees, floats, loaded, parsed


@pytest.fixture
def translations(monkeypatch):
    """A list with an entry for each walk of a model's nodes."""
    walks, outputs = [], Translator.outputs
    monkeypatch.setattr(Translator, "outputs", lambda self, given: walks.append(self) or outputs(self, given))
    return walks


HEADS = """(float[batch,length,6] x) => (float[batch,2,length,3] y, int64 count)
<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] open = {-1}, int64 start = {0}, int64 step = {1}>
{
    shape = Shape(x)
    batch = Gather(shape, zero)
    length = Slice(shape, one, two)
    parts = Concat <axis = 0> (batch, length, two, open)
    split = Reshape(x, parts)
    heads = Transpose <perm = [0, 2, 1, 3]> (split)
    limit = Squeeze(length)
    steps = Range(start, limit, step)
    column = Unsqueeze(steps, one)
    asked = Concat <axis = 0> (batch, two, open, one)
    is_open = Equal(asked, open)
    wanted = Where(is_open, one, asked)
    spread = Expand(column, wanted)
    offsets = CastLike(spread, x)
    y = Add(heads, offsets)
    count = ReduceProd <keepdims = 0> (shape)
}"""


def test_shape_arithmetic_is_translated_once_for_all_sizes(translations):
    agrees(parsed(HEADS), *[{"x": floats(batch, length, 6)} for batch, length in [(2, 5), (1, 1), (3, 4)]])
    assert len(translations) == 1


def test_sizes_computed_in_floats_stay_symbolic(translations):
    text = """(float[n] x) => (float[m] y) <float share = {0.4}, int64[1] zero = {0}> {
        n = Shape(x) real = Cast <to = 1> (n) part = Mul(real, share) whole = Ceil(part) end = Cast <to = 7> (whole)
        y = Slice(x, zero, end) }"""
    agrees(parsed(text), *[{"x": floats(n)} for n in (1, 6, 11)])
    assert len(translations) == 1


@pytest.mark.parametrize("op", ["Sub", "MatMul"])
def test_a_named_size_that_is_one_broadcasts(op, translations):
    proto = parsed(f"(float[m,2,2] a, float[n,2,2] b) => (float[k,2,2] y) {{ y = {op}(a, b) }}")
    sizes = [(3, 3), (1, 4), (5, 1), (1, 1), (1, 2), (7, 1), (1, 0)]
    model = agrees(proto, *[{"a": floats(m, 2, 2), "b": floats(n, 2, 2) + 1} for m, n in sizes])
    assert len(translations) == 3
    with pytest.raises(tecomp.ShapeError, match=f"{op} node 'y'.*do not broadcast"):
        model.run(None, {"a": floats(2, 2, 2), "b": floats(3, 2, 2)})


def test_a_computed_size_that_is_zero_copies_in_reshape():
    proto = parsed("(float[a,b] x, float[c,d] like) => (float[e,f] y) { shape = Shape(like) y = Reshape(x, shape) }")
    agrees(proto, {"x": floats(2, 3), "like": floats(3, 2)}, {"x": floats(2, 3), "like": floats(0, 3)})


def test_squeeze_with_no_axes_removes_the_sizes_that_are_one_in_this_call():
    model = loaded("(float[m,n] x) => (y) { y = Squeeze(x) }")
    shapes = [model.run(None, {"x": floats(*shape)})[0].shape for shape in [(2, 3), (1, 3), (1, 1)]]
    assert shapes == [(2, 3), (3,), ()]


def test_an_input_that_decides_axes_is_fixed_for_each_value(translations):
    model = loaded("(float[m,n] x, int64[1] axes) => (float[a,b] y) { y = ReduceSum(x, axes) }")
    x, axes = floats(3, 4), np.array([0])
    for axis in (0, 1, 0, 1):
        axes[0] = axis  # the same array, changed in place
        np.testing.assert_allclose(model.run(None, {"x": x, "axes": axes})[0], x.sum(axis, keepdims=True), rtol=1e-5)
    assert len(translations) == 3  # at load, and for each value
    assert "axes == [1]" in model.explain({"x": x, "axes": axes})
    with pytest.raises(tecomp.DefinitionError, match="give an input_feed"):
        model.explain()


def test_a_shape_that_substitution_cannot_give_comes_from_a_kernel():
    text = """(float[m,n] x) => (float[a,b] y) <int64 axis = {0}> {
        shape = Shape(x) sums = CumSum(shape, axis) y = ConstantOfShape(sums) }"""
    agrees(parsed(text), {"x": floats(2, 3)}, {"x": floats(4, 1)})


def test_an_input_of_unknown_rank_takes_any():
    proto = parsed("(float[n] x) => (float[n] y) { y = Flatten(x) }")
    proto.graph.input[0].type.tensor_type.ClearField("shape")
    model = tecomp.onnx.load(proto)
    assert [model.run(None, {"x": floats(*shape)})[0].shape for shape in [(2, 3, 4), (5,)]] == [(2, 12), (5, 1)]


def test_a_product_of_a_flattened_batch_fuses_with_what_follows():
    text = """(float[b,n,4] x, float[4,4] w, float[4] c) => (float[b,n,4] y) <int64[2] rows = {-1, 4}> {
        shape = Shape(x) flat = Reshape(x, rows) z = Gemm(flat, w, c) back = Reshape(z, shape) y = Add(back, x) }"""
    model = agrees(parsed(text), {"x": floats(2, 3, 4), "w": floats(4, 4), "c": floats(4)})
    assert "scratch between functions:\n" not in model.explain()
