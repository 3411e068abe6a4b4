"""`infer_shapes`, and the context of a shape function."""

import pytest

import tecomp
from tecomp import ArgumentError, DefinitionError, ShapeError, infer_shapes, ops, te

n = te.var("n")
matmul = tecomp.get_op("MatMul")


def declared(shape, inputs=1):
    slots = [f"x{place}: float32" for place in range(inputs)]
    return tecomp.register_op("Shaped", slots, ["y: float32"], shape_fn=lambda c: c.set_output(0, shape(c)))


@pytest.mark.parametrize(
    ("a", "b", "attrs", "expected"),
    [
        ((3, 4), (4, 5), {}, (3, 5)),
        ((3, None), (None, 5), {}, (3, 5)),
        (None, [4, 5], {}, (None, 5)),
        (None, None, {}, (None, None)),
        ((4, 3), (5, None), {"transpose_a": True, "transpose_b": True}, (3, 5)),
        ((2 * n, 4), (None, n), {}, (2 * n, n)),
    ],
)
def test_what_is_known_survives(a, b, attrs, expected):
    assert infer_shapes(matmul, a, b, **attrs) == [expected]


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ((3, 4), (5, None), r"\(3, 4\) and b of shape \(5, None\).*4 and 5"),
        ((3,), (3, 5), r"\(3,\) and b of shape \(3, 5\).*rank 2"),
        ((3, n), (n + 1, 2), "must be equal"),
        ((3, -1), (None, 2), "negative"),
    ],
)
def test_a_wrong_rank_or_inner_size_is_reported_with_both_shapes(a, b, message):
    with pytest.raises(ShapeError, match=message):
        infer_shapes(matmul, a, b)


def test_a_merge_teaches_every_use_of_the_size():
    def shape(c):
        doubled = c.vector(2 * c.dim(c.input(0), 0))
        c.merge(c.input(0), c.input(1))
        c.merge(c.input(0), c.input(2))
        return doubled

    op = declared(shape, inputs=3)
    assert infer_shapes(op, (None,), (None,), (4,)) == [(8,)]
    assert infer_shapes(op, (None,), None, (None,)) == [(None,)]
    with pytest.raises(ShapeError):
        infer_shapes(op, (None,), (3,), (4,))


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((2, 1), (3,), (2, 3)),
        ((None, None), (1, 5), (None, 5)),
        ((n,), (None,), (n,)),
        (None, (3,), None),
        ((), (), ()),
    ],
)
def test_broadcasting(a, b, expected):
    assert infer_shapes(declared(lambda c: c.broadcast(c.input(0), c.input(1)), inputs=2), a, b) == [expected]


def test_an_unknown_size_that_broadcasts_stays_unknown():
    op = declared(lambda c: c.broadcast(c.input(0), (5,)) + c.input(0))
    assert infer_shapes(op, (None,)) == [(5, None)]
    with pytest.raises(ShapeError, match="broadcast"):
        infer_shapes(op, (4,))


@pytest.mark.parametrize(
    ("shape", "error"),
    [
        (lambda c: c.vector(c.dim(c.input(0), 2)), ShapeError),
        (lambda c: c.with_rank_at_least(c.input(0), 3), ShapeError),
        (lambda c: c.merge(c.input(0), (2,)), ShapeError),
        (lambda c: c.vector(c.dim(c.input(0), 0) - 5), ShapeError),
        (lambda c: c.input(1), DefinitionError),
        (lambda c: c.vector(c.attr("size")), DefinitionError),
        (lambda c: c.vector(1.5), DefinitionError),
        (lambda c: 3, DefinitionError),
    ],
)
def test_a_mistake_in_a_shape_function(shape, error):
    with pytest.raises(error):
        infer_shapes(declared(shape), (2, 3))


def test_every_output_must_be_set():
    op = tecomp.register_op("Unset", ["x: float32"], ["y: float32"], shape_fn=lambda c: None)
    with pytest.raises(DefinitionError, match="set_output for y"):
        infer_shapes(op, (2,))


def test_with_no_shape_function_the_kernel_tells():
    op = tecomp.register_op("Halves", ["x: int8"], ["sums: int8", "flat: int8"], attrs={"axis": 0})
    op.kernel()(lambda x, *, axis: (x.max(axis=axis), ops.ravel(x)))
    assert infer_shapes(op, (3, None), axis=1) == [(3,), (None,)]
    assert infer_shapes(op, None) == [None, None]


def test_a_function_of_tensors():
    @tecomp.jit
    def layer(x, w, flat=False):
        y = ops.nn.relu(x @ w)
        return {"y": ops.ravel(y) if flat else y, "x": x, "total": y.sum()}

    assert infer_shapes(layer, (None, None), (4, 5)) == [(None, 5), (None, 4), ()]
    assert infer_shapes(layer, (n, 4), (None, 5), flat=True)[0] == (n * 5,)
    assert infer_shapes(ops.nn.conv2d, (None, 3, 32, 32), (8, None, 3, 3), stride=2) == [(None, 8, 15, 15)]
    with pytest.raises(ShapeError):
        infer_shapes(layer, (None, 3), (4, 5))


def test_wrong_arguments_are_refused():
    with pytest.raises(ArgumentError, match="2 inputs"):
        infer_shapes(matmul, (2, 2))
    with pytest.raises(ArgumentError, match="transposed"):
        infer_shapes(matmul, (2, 2), (2, 2), transposed=True)
    with pytest.raises(DefinitionError, match="rank"):
        infer_shapes(ops.exp, None)


def test_results_that_jit_fixes_in_the_trace_have_no_shape():
    assert tecomp.infer_shapes(lambda x: (x, True, "mode", None, 1.5), (2,)) == [(2,), ()]
