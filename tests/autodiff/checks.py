"""Gradients against float64 finite differences of the oracle, both as graphs and compiled."""

import numpy as np

import tecomp
from tecomp import te
from tecomp.autodiff.batching import batch, example
from tecomp.autodiff.forward import push_forward
from tecomp.autodiff.rebuild import rebuild
from tecomp.ir import graph
from tecomp.ir.expr import Const, Reduce, Var
from tecomp.ir.traverse import walk
from tecomp.lang.tensor import wrap
from tests.support.oracle import evaluate, size_value

STEP = 1e-6


def real(*shape, name="X"):
    return te.placeholder(shape, "float64", name=name)


def compiled(outputs, arrays, sizes=()):
    """The arrays of `outputs`, from a kernel."""
    results = tecomp.build([*arrays, *outputs, *sizes])(*arrays.values(), *dict(sizes).values())
    return list(results) if len(outputs) > 1 else [results]


def gradient_values(output, arrays, head=None):
    """The compiled gradient by each float tensor of `arrays`."""
    inputs = [tensor for tensor in arrays if tensor.dtype.startswith(("float", "bfloat"))]
    return compiled(te.gradient(output, inputs, head), {x: np.asarray(a, x.dtype) for x, a in arrays.items()})


def check(output, inputs, sizes=(), data=(), order=1, seed=0):
    """`data` has the arrays that are not to be random. With `order` 2, a gradient is differentiated again."""
    rng, sizes = np.random.default_rng(seed), dict(sizes)

    def random(tensor):
        return np.array(rng.uniform(0.3, 1.3, [size_value(size, sizes) for size in tensor.node.shape]))

    arrays = {tensor: random(tensor) for tensor in inputs}
    arrays.update({tensor: np.asarray(array, tensor.dtype) for tensor, array in dict(data).items()})
    head = te.placeholder(output.shape, "float64", name="head")
    arrays[head] = np.array(random(head) - 0.8)
    gradients = te.gradient(output, inputs, head)
    values = evaluate(gradients, arrays, sizes)

    def loss(tensor, array):
        return (evaluate(output, {**arrays, tensor: array}, sizes) * arrays[head]).sum()

    for tensor, gradient, value in zip(inputs, gradients, values, strict=True):
        assert (gradient.node.shape, gradient.dtype) == (tensor.node.shape, tensor.dtype)
        direction = rng.normal(size=value.shape)
        ahead, behind = (loss(tensor, arrays[tensor] + step * direction) for step in (STEP, -STEP))
        np.testing.assert_allclose((value * direction).sum(), (ahead - behind) / (2 * STEP), rtol=1e-5, atol=1e-7)
    for got, value in zip(compiled(gradients, arrays, sizes), values, strict=True):
        np.testing.assert_allclose(got, value, rtol=1e-9, atol=1e-11)
    _check_forward_and_batched(output, inputs, arrays, sizes, head, values)
    if order > 1:
        for gradient in gradients:
            check(gradient, [*inputs, head], sizes, arrays, order - 1, seed + 1)
    return gradients


def _check_forward_and_batched(output, inputs, arrays, sizes, head, gradients):
    """Forward mode agrees with reverse mode, along two directions at once. So does a batch of the function itself."""
    index, rng = Var("example"), np.random.default_rng(0)
    stacks = [real(2, *x.shape, name="directions") for x in inputs]
    directions = [rng.normal(size=(2, *gradient.shape)) for gradient in gradients]
    examples = {x.node: example(stack.node, index) for x, stack in zip(inputs, stacks, strict=True)}
    (tangents,) = batch(push_forward([output.node], examples), index, Const(2))
    along = [sum((d[k] * g).sum() for d, g in zip(directions, gradients, strict=True)) for k in (0, 1)]
    if tangents is None:
        assert along == [0, 0]
        return
    got = evaluate(wrap(tangents), arrays | dict(zip(stacks, directions, strict=True)), sizes)
    np.testing.assert_allclose([(each * arrays[head]).sum() for each in got], along, rtol=1e-9, atol=1e-9)
    (both,) = batch(rebuild([output.node], examples, {}), index, Const(2))
    points = [{x: arrays[x] * scale for x in inputs} for scale in (1, 0.875)]
    stacked = {stack: np.stack([point[x] for point in points]) for x, stack in zip(inputs, stacks, strict=True)}
    wanted = [evaluate(output, arrays | point, sizes) for point in points]
    np.testing.assert_allclose(evaluate(wrap(both), arrays | stacked, sizes), wanted, rtol=1e-12, atol=1e-12)


def stages(tensors, kind=graph.Operation):
    return [op for op in graph.operations([tensor.node for tensor in tensors]) if isinstance(op, kind)]


def terms(tensors, sizes=()):
    """How many terms all reductions add up, if each has fixed ranges and is outside the others."""

    def count(shape):
        return int(np.prod([max(size_value(size, dict(sizes)), 0) for size in shape]))

    return sum(
        count(op.shape) * count([span.stop for span in node.ranges])
        for op in stages(tensors, graph.Compute)
        for node in walk(*op.bodies)
        if isinstance(node, Reduce)
    )
