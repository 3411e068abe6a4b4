"""Kernels that update their inputs, and random programs of reads and writes with their results in NumPy."""

import random

import numpy as np

from tecomp import Kernel, ops, te
from tecomp.ops.scatter import scatter
from tecomp.storage.definition import Definition


def updating(args, updates, auto=True):
    pairs = tuple((old.node, new.node) for old, new in updates)
    return Kernel(Definition(tuple(arg.node for arg in args), None, auto, "llvm", "step", pairs))


def program_of(kernel):
    return kernel._caller.executable.program


def set_row(x, row, value):
    """`value` is a function of the column."""
    return scatter(x, x.shape[1:], lambda j: [row, j], value, distinct=True)


def _assigned(array, where, value):
    array = array.copy()
    array[where] = value
    return array


def _added_at(array, ids, value):
    np.add.at(array := array.copy(), ids, value)
    return array


# Each statement on tensors, then on arrays. `a` and `b` are square, and `ids` has an index for each row.
STATEMENTS = [
    (lambda a, b, ids: a + b * 3,) * 2,
    (lambda a, b, ids: a - 1,) * 2,
    (lambda a, b, ids: a,) * 2,
    (lambda a, b, ids: a + b.T,) * 2,
    (lambda a, b, ids: a + b[1],) * 2,
    (lambda a, b, ids: a + b[::-1],) * 2,
    (lambda a, b, ids: a - a @ b,) * 2,
    (lambda a, b, ids: a + b.sum(1, keepdims=True),) * 2,
    (lambda a, b, ids: a * b.sum(),) * 2,
    (lambda a, b, ids: a + ops.take(b, ids, axis=0), lambda a, b, ids: a + b[ids]),
    (lambda a, b, ids: set_row(a, 0, lambda j: b[1, j]), lambda a, b, ids: _assigned(a, 0, b[1])),
    (lambda a, b, ids: set_row(a, 1, lambda j: (b * 2)[1, j]), lambda a, b, ids: _assigned(a, 1, b[1] * 2)),
    (lambda a, b, ids: set_row(a, 2, lambda j: b.T[0][j]), lambda a, b, ids: _assigned(a, 2, b[:, 0])),
    (
        lambda a, b, ids: set_row(a, 1, lambda j: b[1, b.shape[1] - 1 - j]),
        lambda a, b, ids: _assigned(a, 1, b[1, ::-1]),
    ),
    (
        lambda a, b, ids: scatter(a, (a.shape[0] - 1, a.shape[1]), lambda i, j: [i + 1, j], lambda i, j: b[i, j]),
        lambda a, b, ids: _assigned(a, np.s_[1:], b[:-1]),
    ),
    (
        lambda a, b, ids: scatter(a, a.shape, lambda i, j: [ids[i], j], lambda i, j: b[ids[i], j], "add"),
        lambda a, b, ids: _added_at(a, ids, b[ids]),
    ),
    (
        lambda a, b, ids: scatter(
            a, a.shape, lambda i, j: [i, j], lambda i, j: b[j, i], where=lambda i, j: a[j, i] > 0
        ),
        lambda a, b, ids: np.where(a.T > 0, b.T, a),
    ),
]


def check_random_program(seed):
    """Three arrays are changed by random statements: as updates, and as outputs that are given the inputs' arrays."""
    choose, rng, n = random.Random(seed), np.random.default_rng(seed), te.var("n")
    size = choose.choice([3, 7, 37])
    inputs, ids = [te.placeholder((n, n), "int64", name=name) for name in "xyz"], te.placeholder((n,), "int64")
    arrays, indices = [rng.integers(-9, 9, (size, size)) for _ in inputs], rng.integers(size, size=size)
    current = list(zip(inputs, arrays, strict=True))
    versions = list(current)
    for _ in range(choose.randint(1, 6)):
        (on_tensors, on_arrays), target = choose.choice(STATEMENTS), choose.randrange(3)
        a = current[target] if choose.random() < 0.8 else choose.choice(versions)
        b = choose.choice([a, choose.choice(current), choose.choice(versions)])
        current[target] = on_tensors(a[0], b[0], ids), on_arrays(a[1], b[1], indices)
        versions.append(current[target])
    changed = [(old, new) for old, (new, _) in zip(inputs, current, strict=True) if new is not old]
    tensor, returned = choose.choice(versions)

    given = [np.array(array, order=choose.choice("CCF")) for array in arrays]
    result = updating([*inputs, ids, tensor + 1], changed)(*given, indices)
    np.testing.assert_array_equal(result, returned + 1)
    np.testing.assert_array_equal(given, [array for _, array in current])

    outputs = {}
    for place, (new, _) in enumerate(current):
        outputs[place] = new + 0 if any(new is other for other in (*inputs, *outputs.values())) else new
    given = [array.copy() for array in arrays]
    updating([*inputs, ids, *outputs.values()], [])(*given, indices, *given)
    np.testing.assert_array_equal(given, [array for _, array in current])
