"""Gradients of workloads. The loss gives each element of the result a weight, and takes those weights first."""

import numpy as np

from benchmarks.contestants import with_numpy

_STEP = 1e-7  # of a finite difference, along a direction whose largest element is 1


def loss_of(function):
    return lambda weights, *arrays: (function(*arrays) * weights).sum()


def weights_for(work, arrays):
    shape = np.shape(with_numpy.value(work, arrays))
    return np.random.default_rng(1).standard_normal(shape, "float32").astype(work.dtype)


def argnums(work):
    return tuple(range(1, 1 + len(work.shapes)))


def check_gradients(work, arguments, gradients):
    """Against float64 finite differences of NumPy's result: along the gradient itself, and along a random direction."""
    weights, *arrays = (np.asarray(each, "float64") for each in arguments)
    gradients, rng = [np.asarray(each, "float64") for each in gradients], np.random.default_rng(2)
    if [each.shape for each in gradients] != [each.shape for each in arrays]:
        raise AssertionError("a gradient has another shape than its array")
    largest = max(np.abs(each).max() for each in gradients) or 1
    for direction in [each / largest for each in gradients], [rng.uniform(-1, 1, each.shape) for each in arrays]:
        ahead, behind = (
            with_numpy.value(work, [x + step * d for x, d in zip(arrays, direction, strict=True)])
            for step in (_STEP, -_STEP)
        )
        terms = np.concatenate([(g * d).ravel() for g, d in zip(gradients, direction, strict=True)])
        error = abs(((ahead - behind) * weights).sum() / (2 * _STEP) - terms.sum())
        if not error <= (bound := 1e-3 * max(abs(terms.sum()), np.linalg.norm(terms), 1)):
            raise AssertionError(f"the gradient's slope is off by {error:.3g}, where {bound:.3g} is allowed")
