import numpy as np
import pytest
from hypothesis import strategies as st

import tecomp
from tecomp import ops, te
from tecomp.ir.printer import format_expr
from tests.ops.agreement import agrees, arrays, axes, counted, filled, for_all, rearranges, shapes, sizes

tensors = shapes().map(counted)
small = st.integers(-7, 7)


@st.composite
def with_axes(draw, least=0, most=3):
    x = counted(draw(shapes(least, most)))
    return x, draw(axes(x.ndim)), tuple(draw(st.lists(axes(x.ndim), max_size=3)))


@st.composite
def reshapes(draw):
    """Both shapes group the same factors, so most are valid; a few have -1 or a wrong size."""
    factors = draw(st.lists(sizes, max_size=5))

    def grouped(items):
        cuts = sorted(draw(st.lists(st.integers(0, len(items)), max_size=3)))
        return [int(np.prod(items[a:b])) for a, b in zip([0, *cuts], [*cuts, len(items)], strict=True)]

    old, new = grouped(factors), grouped(draw(st.permutations(factors)))
    for _ in range(draw(st.integers(0, 2))):
        new[draw(st.integers(0, len(new) - 1))] = draw(st.sampled_from([-1, -1, -1, 2]))
    return counted(old), tuple(new)


@for_all(reshapes())
def test_reshape(case):
    x, shape = case
    rearranges(lambda xp, a: xp.reshape(a, shape), x)
    agrees(lambda xp, a, *given: a.reshape(given), x, *shape, modes=["jit"])


@for_all(shapes(3, 3).map(counted))
def test_reshape_to_formulas_of_the_sizes(x):
    rearranges(lambda xp, a: a.reshape(a.shape[0], -1), x)
    rearranges(lambda xp, a: a.reshape(a.shape[0] * a.shape[1], 1, a.shape[2]), x)
    rearranges(lambda xp, a: a.reshape(*a.shape[:2], 2, a.shape[2] // 2), x)
    rearranges(lambda xp, a: a.reshape(a.shape[::-1]), x)


def test_reshape_divides_only_the_axes_that_it_merges():
    b, n, d = te.var("b"), te.var("n"), te.var("d")
    heads = te.placeholder((b, n, 4 * d), name="X").reshape(b, n, 4, d)
    assert not {"//", "%"} & set(format_expr(heads.op.node.bodies[0]).split())
    assert not heads.op.node.requires


@for_all(with_axes(), st.data())
def test_axis_rearrangements(case, data):
    x, axis, several = case
    order = data.draw(st.permutations(range(x.ndim)))
    rearranges(lambda xp, a: xp.ravel(xp.transpose(a)), x)
    rearranges(lambda xp, a: xp.transpose(a, [k - a.ndim for k in order]), x)
    rearranges(lambda xp, a: xp.transpose(a, several), x)
    rearranges(lambda xp, a: xp.swapaxes(a, axis, -1), x)
    rearranges(lambda xp, a: xp.expand_dims(a, several), x)
    rearranges(lambda xp, a: xp.flip(a, several), x)
    rearranges(lambda xp, a: xp.flip(a), x)
    rearranges(lambda xp, a: xp.squeeze(a, several), x)
    agrees(lambda xp, a: xp.squeeze(a), x)


def test_squeeze_of_a_slice_is_numpys_or_an_error():
    X = te.placeholder((5, te.var("n")), "int32")
    squeezed = tecomp.build([X, X[3:4, 1:].squeeze()])
    np.testing.assert_array_equal(squeezed(counted((5, 3))), [11, 12])
    with pytest.raises(tecomp.ShapeError, match="name the axes"):
        squeezed(counted((5, 2)))
    traced = tecomp.jit(lambda x: x[3:4, 1:].squeeze())
    assert [traced(counted((5, n))).tolist() for n in (3, 2)] == [[11, 12], 8]


@for_all(tensors, shapes(0, 4))
def test_broadcast_to(x, shape):
    agrees(lambda xp, a: xp.broadcast_to(a, shape), x)
    agrees(lambda xp, a: xp.broadcast_to(a, (*shape[:1], *[3 if size == 1 else size for size in x.shape])), x)


@for_all(with_axes(least=1), st.data())
def test_concatenate_and_stack(case, data):
    x, axis, _ = case
    along = axis % x.ndim
    resized = sizes.map(lambda size: (*x.shape[:along], size, *x.shape[along + 1 :]))
    pieces = data.draw(st.lists(arrays(st.one_of(resized, resized, resized, shapes())), min_size=1, max_size=4))
    rearranges(lambda xp, *parts: xp.concatenate(parts, axis), *pieces)
    rearranges(lambda xp, *parts: xp.concatenate(parts, None), *pieces)
    rearranges(lambda xp, *parts: xp.stack(parts, axis), *pieces)
    rearranges(lambda xp, a: xp.stack([a, -a, a * 2], axis), x)


@for_all(with_axes(least=1), small, small)
def test_roll(case, shift, other):
    x, axis, _ = case
    rearranges(lambda xp, a, by: xp.roll(a, by), x, shift)
    rearranges(lambda xp, a, by: xp.roll(a, by, axis), x, shift)
    rearranges(lambda xp, a, by: xp.roll(a, (by, other), (axis, 0)), x, shift)


@for_all(tensors, st.lists(st.integers(0, 3), max_size=4))
def test_tile(x, counts):
    rearranges(lambda xp, a, *given: xp.tile(a, given), x, *counts)


@for_all(shapes(1, 2).map(counted), st.sampled_from(["constant", "edge", "reflect", "wrap"]), st.data())
def test_pad(x, mode, data):
    widths = data.draw(st.lists(st.sampled_from([1, 0, 2, 3, 11, 1, -1]), min_size=2 * x.ndim, max_size=2 * x.ndim))
    rearranges(lambda xp, a, *w: xp.pad(a, list(zip(w[::2], w[1::2], strict=True)), mode), x, *widths)
    rearranges(lambda xp, a: xp.pad(a, widths[0], mode), x)


@pytest.mark.parametrize("values", [7, (7, 8), ((6, 7), (8, 9)), 2.5])
def test_a_corner_of_a_constant_border_belongs_to_the_later_axis(values):
    rearranges(lambda xp, a: xp.pad(a, (1, 2), constant_values=values), counted((2, 3)))


@for_all(arrays(shapes(1, 3)), small)
def test_triangles(x, k):
    rearranges(lambda xp, a, k: xp.tril(a, k), x, k)
    rearranges(lambda xp, a, k: xp.triu(a, k), x, k)


@for_all(small, small, st.integers(-3, 3))
def test_arange(start, stop, step):
    agrees(lambda xp, *bounds: xp.arange(*bounds), start, stop, step)
    agrees(lambda xp, *bounds: xp.arange(*bounds), start / 2, stop, step * 0.7)
    agrees(lambda xp, end: xp.arange(end, dtype="float32"), stop, modes=["constant", "jit"])


@for_all(arrays(), st.sampled_from([None, "int8", "float16", "bool"]), st.sampled_from([3, 2.5, True]))
def test_filled_tensors(x, dtype, value):
    rearranges(lambda xp, a: xp.full(a.shape, value, dtype), x)
    for name in ("zeros", "ones"):
        rearranges(lambda xp, a, name=name: getattr(xp, name)(a.shape, dtype), x)
        rearranges(lambda xp, a, name=name: getattr(xp, f"{name}_like")(a, dtype), x)


@for_all(shapes(), st.integers(-2, -1))
def test_a_negative_size_is_refused(shape, size):
    agrees(lambda xp, last: xp.zeros((*shape, last)), size)


def test_asarray_takes_arrays_lists_and_symbols():
    weights = filled((2, 3))
    agrees(lambda xp: xp.asarray(weights, "int8"))
    agrees(lambda xp: xp.asarray([[1, 2], [3, 4.5]]))
    rearranges(lambda xp, a: xp.asarray([a.shape, (7, 8)]), weights)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda A: ops.reshape(A, (4, 2)), tecomp.ShapeError, r"A of shape \(2, 3\).*\(4, 2\)"),
        (lambda A: ops.reshape(A, (1.5, 4)), tecomp.DefinitionError, "integer"),
        (lambda A: ops.reshape(A, A.astype("int64").sum()), tecomp.DefinitionError, "elements"),
        (lambda A: ops.transpose(A, (te.var("k"), 0)), tecomp.DefinitionError, "static"),
        (lambda A: ops.concatenate([]), tecomp.ShapeError, "at least one"),
        (lambda A: ops.concatenate(A), tecomp.DefinitionError, "list or a tuple"),
        (lambda A: ops.pad(A, 1, "median"), tecomp.DefinitionError, "'reflect'"),
        (lambda A: ops.pad(A, [(1, 1)] * 3), tecomp.ShapeError, "2 axes"),
        (lambda A: ops.pad(A, 1, "edge", constant_values=3), tecomp.ShapeError, "constant_values"),
        (lambda A: ops.clip(A, 0, min=1), tecomp.DefinitionError, "once"),
        (lambda A: te.compute((2,), lambda i: ops.exp(A[i, 0])), tecomp.DefinitionError, "whole tensors"),
        (lambda A: ops.tile(A, -1), tecomp.ShapeError, "negative"),
        (lambda A: ops.asarray("text"), tecomp.DefinitionError, "str"),
        (lambda A: ops.asarray([[1], [2, 3]]), tecomp.ShapeError, "nested list"),
        (lambda A: A + np.ma.zeros(3), tecomp.ArgumentError, "mask"),
    ],
)
def test_a_bad_argument_is_explained(call, error, words):
    with pytest.raises(error, match=words):
        call(te.placeholder((2, 3), name="A"))


@pytest.mark.parametrize("value", [300, -129, 128.0, np.int64(300), np.nan, np.inf, 2**70, (0, 300)])
def test_pad_refuses_a_constant_that_does_not_fit(value):
    with pytest.raises(tecomp.DefinitionError, match="does not fit int8"):
        ops.pad(te.placeholder((2,), "int8"), 1, constant_values=value)


@pytest.mark.parametrize(("dtype", "value"), [("int8", -128), ("int8", 127.5), ("uint8", -1), ("float16", 300)])
def test_pad_converts_any_other_constant_as_numpy_does(dtype, value):
    agrees(lambda xp, x, value: xp.pad(x, 1, constant_values=value), np.ones(2, dtype), value)


@pytest.mark.parametrize("value", [128, -129.0])
def test_pad_checks_a_constant_that_comes_with_the_call(value):
    A, border = te.placeholder((2,), "int8"), te.var("border", type(value))
    with pytest.raises(tecomp.ShapeError, match="does not fit int8"):
        tecomp.build([A, border, ops.pad(A, 1, constant_values=border)])(np.ones(2, "int8"), value)
