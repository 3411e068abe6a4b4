"""Programs with loops that run on NumPy arrays and on tensors alike, so that the one checks the other."""

import numpy as np

from tecomp import ops, te
from tecomp.ir.graph import copy_of
from tecomp.ir.traverse import substitute_all
from tecomp.lang.expr import index_node, wrap
from tecomp.lang.tensor import wrap as wrap_tensor
from tecomp.ops import control
from tecomp.ops.operands import element
from tecomp.ops.scatter import scatter
from tecomp.ops.sizes import Needs
from tests.transforms.updating import updating


class OnArrays:
    sqrt, maximum, size, value = map(staticmethod, (np.sqrt, np.maximum, int, np.asarray))

    @staticmethod
    def put(array, key, value):
        array = array.copy()
        array[key] = value
        return array

    @staticmethod
    def loop(start, stop, step, body, carried, running=None):
        for i in range(start, stop, step):
            if running is not None and not carried[running]:
                break
            carried = body(i, *carried)
        return tuple(carried)

    @staticmethod
    def while_loop(condition, body, carried):
        while condition(*carried):
            carried = body(*carried)
        return tuple(carried)

    @staticmethod
    def branch(predicate, then, otherwise):
        return tuple(then() if predicate else otherwise())


class OnTensors:
    sqrt, maximum, size, value = map(staticmethod, (ops.sqrt, ops.maximum, control.size_from, ops.asarray))
    loop, while_loop = map(staticmethod, (control.loop, control.while_loop))

    @staticmethod
    def branch(predicate, then, otherwise):
        return control.branch(predicate, then, otherwise)

    @staticmethod
    def put(tensor, key, value):
        view, value, needs = tensor[key], ops.asarray(value).astype(tensor.dtype), Needs("put")
        op = view.node.op
        needs.requirements += op.requires
        needs.stretch_shape(value.shape, view.shape, "the value does not fit")

        def position(*i):
            at = dict(zip(op.axes, map(index_node, i), strict=True))
            return [wrap(index, weak=True) for index in substitute_all(op.bodies[0].args, at)]

        return scatter(
            tensor, view.shape, position, lambda *i: element(value, i, view.shape), distinct=True, needs=needs
        )


def compiled(program, *examples, in_place=0):
    """A kernel for arguments like these, all of symbolic size. Its first `in_place` results go to its first inputs."""
    inputs = [
        te.placeholder([te.size_var(f"n{k}{axis}") for axis in range(x.ndim)], x.dtype, name=f"x{k}")
        if isinstance(x, np.ndarray)
        else te.var(f"x{k}")
        for k, x in enumerate(examples)
    ]
    results = control.bind_sizes(program(OnTensors, *inputs))
    outputs = []
    for result in results[in_place:]:
        is_taken = any(result is other for other in (*inputs, *outputs))
        outputs.append(wrap_tensor(copy_of(result.node, "result").outputs[0]) if is_taken else result)
    return updating([*inputs, *outputs], zip(inputs, results[:in_place], strict=False))


def check(program, *arguments, kernel=None, in_place=0):
    kernel = kernel or compiled(program, *arguments, in_place=in_place)
    expected = program(OnArrays, *arguments)
    given = [x.copy("K") if isinstance(x, np.ndarray) else x for x in arguments]
    returned = kernel(*given)
    returned = () if returned is None else returned if isinstance(returned, tuple) else (returned,)
    for got, wanted in zip([*given[:in_place], *returned], expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-12)
    return kernel


def relaxation(f, a, steps):
    """Each element needs the new value of the one before it."""

    def cell(i, j, a):
        a = f.put(a, (i, j), a[i, j] + a[i, j - 1])
        return [f.put(a, (i, j), a[i, j] / 9)]

    def row(i, a):
        a = f.put(a, np.s_[i, 1:-1], a[i, 1:-1] + a[i - 1, :-2] + a[i, 2:] + a[i + 1, 2:])
        return f.loop(1, a.shape[1] - 1, 1, lambda j, a: cell(i, j, a), [a])

    return f.loop(0, steps, 1, lambda t, a: f.loop(1, a.shape[0] - 1, 1, row, [a]), [a])


def factorization(f, a):
    def lower(i, j, a):
        return [f.put(a, (i, j), (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j])]

    def row(i, a):
        (a,) = f.loop(0, i, 1, lambda j, a: lower(i, j, a), [a])
        return f.loop(i, a.shape[0], 1, lambda j, a: [f.put(a, (i, j), a[i, j] - a[i, :i] @ a[:i, j])], [a])

    return f.loop(0, a.shape[0], 1, row, [a])


def best_splits(f, table):
    """Scalars alone, with a loop that runs backwards and with branches on indices and on data."""
    n = table.shape[0]

    def improved(t, i, j, value):
        return f.branch(value > t[i, j], lambda: [f.put(t, (i, j), value)], lambda: [t])

    def cell(i, j, t):
        (t,) = f.branch(i < j - 1, lambda: improved(t, i, j, t[i + 1, j - 1] + 1), lambda: [t])
        return f.loop(i + 1, j, 1, lambda k, t: [f.put(t, (i, j), f.maximum(t[i, j], t[i, k] + t[k + 1, j]))], [t])

    return f.loop(n - 1, -1, -1, lambda i, t: f.loop(i + 1, n, 1, lambda j, t: cell(i, j, t), [t]), [table])


def heat(f, u, v, steps):
    def sweep(old, new):
        around = old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2]
        return f.put(new, np.s_[1:-1, 1:-1], 0.2 * (old[1:-1, 1:-1] + around))

    def step(t, u, v):
        v = sweep(u, v)
        return sweep(v, u), v

    return f.loop(0, steps, 1, step, [u, v])


def recursion(f, y, r):
    """Carried scalars, and a slice that grows and is written from its own reverse."""

    def step(k, y, alpha, beta):
        beta = beta * (1 - alpha * alpha)
        alpha = -(r[k] + r[:k][::-1] @ y[:k]) / beta
        y = f.put(y, np.s_[:k], y[:k] + alpha * y[:k][::-1])
        return f.put(y, k, alpha), alpha, beta

    return f.loop(1, r.shape[0], 1, step, [f.put(y, 0, -r[0]), -r[0], f.value(1.0)])


def sparse_product(f, y, starts, columns, values, x):
    def row(i, y):
        low, high = f.size(starts[i]), f.size(starts[i + 1])
        return [f.put(y, i, values[low:high] @ x[columns[low:high]])]

    return f.loop(0, y.shape[0], 1, row, [y])


def square_roots(f, x):
    def is_rough(root, count):
        return abs(root * root - x).max() > 1e-9

    return f.while_loop(is_rough, lambda root, count: [(root + x / root) / 2, count + 1], [x, f.value(0)])
