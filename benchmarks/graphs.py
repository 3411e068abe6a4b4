"""Graphs that can be made at any size, for measuring how a build grows.

Each is written for any module with NumPy's names: `function(xp, count, *arrays)`. Sizes are symbolic when it is built.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import tecomp
from benchmarks.measure import resident_bytes, timed
from tecomp import ops, te


class Graph(NamedTuple):
    function: Callable
    count: int  # of its parts, at the larger size
    shapes: Callable  # of the inputs, from that count
    gradient: bool = False  # whether the outputs are the gradients of the sum of its squares
    shared: bool = True  # whether the inputs have one symbolic shape, or each its own

    def arrays(self, count):
        rng = np.random.default_rng(0)
        return [rng.standard_normal(shape) for shape in self.shapes(count)]

    def kernel(self, count):
        sizes = [te.var() for _ in self.shapes(count)[0]]
        inputs = [
            te.placeholder(sizes if self.shared else [te.var() for _ in sizes], "float64") for _ in self.shapes(count)
        ]
        outputs = self.function(ops, count, *inputs)
        if self.gradient:
            outputs = te.gradient(ops.sum(outputs * outputs) / 2, inputs)
        return tecomp.build([*inputs, *(outputs if isinstance(outputs, list | tuple) else [outputs])])

    def check(self, count, arrays, results):
        """A graph with a gradient is linear, so the gradients' product with the inputs is the sum of squares."""
        results = results if isinstance(results, list | tuple) else [results]
        expected = self.function(np, count, *arrays)
        if self.gradient:
            product = sum(np.vdot(array, result) for array, result in zip(arrays, results, strict=True))
            np.testing.assert_allclose(product, np.sum(expected**2), rtol=1e-9)
            return
        for result, each in zip(results, expected if isinstance(expected, list) else [expected], strict=True):
            np.testing.assert_allclose(result, each, rtol=1e-9, atol=1e-12)


def _chain(step):
    def function(xp, count, x):
        for number in range(count):
            x = step(xp, x, number)
        return x

    return function


def _concatenate(xp, count, *arrays):
    return xp.concatenate(arrays)


def _stack(xp, count, *arrays):
    return xp.stack(arrays)


def _elements(xp, count, x):
    return sum(x[at] * (at + 1) for at in range(count))


def _windows(xp, count, x):
    return sum(x[at : x.shape[0] - count + 1 + at] * (at + 1) for at in range(count))


def _rows(xp, count, x):
    return xp.stack([x[at] * (at + 1) for at in range(count)])


def _outputs(xp, count, x):
    return [x * number + 1 for number in range(count)]


def _inputs(xp, count, *arrays):
    return sum(arrays)


def _writes(xp, count, x):
    positions = xp.arange(x.shape[0])
    for at in range(count):
        x = xp.where(positions == at, x[at - 1] + 1, x)
    return x


def _one(*shape):
    return lambda count: [shape]


def _many(*shape):
    return lambda count: [shape] * count


def _long(count):
    return [(2 * count + 20,)]


def _ragged(count):
    return [(number % 7,) for number in range(count)]


_select = _chain(lambda xp, x, n: xp.where(x > n % 5 - 2, x - 0.75, x + 0.5))
_reshape = _chain(lambda xp, x, n: xp.reshape(x.T, x.shape))
_halve = _chain(lambda xp, x, n: x[::2])
_shift = _chain(lambda xp, x, n: x[1:])
_pad = _chain(lambda xp, x, n: xp.pad(x, 1))
_roll = _chain(lambda xp, x, n: xp.roll(x, 1, 0))
_stencil = _chain(lambda xp, x, n: (x[:-2] + x[1:-1] + x[2:]) / 3)
_diamond = _chain(lambda xp, x, n: xp.tanh(x) + xp.flip(x, 0) / 2)
_center = _chain(lambda xp, x, n: x / 2 - xp.mean(x, axis=n % 2, keepdims=True))
_append = _chain(lambda xp, x, n: xp.concatenate([x, x[-1:] + 1]))
_scale = _chain(lambda xp, x, n: x * 0.999)

GRAPHS = {
    "concatenate": Graph(_concatenate, 1000, _ragged, shared=False),
    "concatenate-gradient": Graph(_concatenate, 1000, _ragged, gradient=True, shared=False),
    "concatenate-equal": Graph(_concatenate, 1000, _many(5, 3)),
    "stack": Graph(_stack, 1000, _many(5)),
    "stack-gradient": Graph(_stack, 1000, _many(5), gradient=True),
    "selects": Graph(_select, 500, _one(50)),
    "reshapes": Graph(_reshape, 100, _one(6, 10)),
    "halvings": Graph(_halve, 30, _one(1000)),
    "elements-gradient": Graph(_elements, 400, _long, gradient=True),
    "reductions": Graph(_center, 140, _one(6, 10)),
    "shifts": Graph(_shift, 300, _long),
    "shifts-gradient": Graph(_shift, 100, _long, gradient=True),
    "pads": Graph(_pad, 200, _one(10)),
    "rolls": Graph(_roll, 100, _one(10)),
    "stencils": Graph(_stencil, 100, _long),
    "stencils-gradient": Graph(_stencil, 50, _long, gradient=True),
    "windows": Graph(_windows, 200, _long),
    "windows-gradient": Graph(_windows, 200, _long, gradient=True),
    "rows-gradient": Graph(_rows, 200, lambda count: [(count, 5)], gradient=True),
    "diamonds": Graph(_diamond, 200, _one(50)),
    "appends": Graph(_append, 100, _one(5)),
    "chain-gradient": Graph(_scale, 1000, _one(50), gradient=True),
    "outputs": Graph(_outputs, 300, _one(50)),
    "inputs": Graph(_inputs, 1000, _many(50)),
    "writes": Graph(_writes, 200, _long),
}


def measure_build(name, count):
    """The seconds from defining a graph to its first result, and the bytes by which that raises the peak of memory."""
    graph, small = GRAPHS[name], GRAPHS["selects"]
    small.kernel(1)(*small.arrays(1))  # loads what every build needs
    arrays, before = graph.arrays(count), resident_bytes(peak=True)
    seconds, results = timed(lambda: graph.kernel(count)(*arrays))
    grown = resident_bytes(peak=True) - before
    graph.check(count, arrays, results)
    yield seconds, grown
