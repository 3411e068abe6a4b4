"""A kernel beside the oracle: each call is made on guard-page arrays and must do exactly what the oracle predicts.

trial = Trial([C], target="llvm")
trial.check({m: 3, k: 17, n: 5}, layout="mixed")
"""

import contextlib
import functools

import numpy as np

import tecomp
from tecomp.ir import dtypes, graph
from tecomp.lang.tensor import wrap
from tests.support import guard
from tests.support.data import random_array
from tests.support.oracle import predict, size_value


@contextlib.contextmanager
def threads(count):
    before = tecomp.get_num_threads()
    tecomp.set_num_threads(count)
    try:
        yield
    finally:
        tecomp.set_num_threads(before)


def _variables_in(op):
    roots = [*op.expressions(), *getattr(op, "domain", ()), *(size for out in op.outputs for size in out.shape)]
    roots += [requirement.condition for requirement in op.requires]
    return set().union(*(root.free for root in roots), *map(_variables_in, getattr(op, "cell", ())))


def _random_strides(rng, shape):
    if rng.random() < 0.7:
        return str(rng.choice(guard.LAYOUTS))
    order = rng.permutation(len(shape))
    steps = guard.layout_strides([shape[axis] for axis in order], "C")
    return [steps[place] * int(rng.choice([1, 1, 1, -1])) for place in np.argsort(order)]


class Trial:
    """`below` maps each tensor of indices to the size that they stay under. `listed` variables are arguments."""

    def __init__(self, outputs, schedule=None, target="llvm", auto=True, below=(), listed=()):
        self.outputs, self.schedule, self.target, self.auto = list(outputs), schedule, target, auto
        self.below, self.listed = dict(below), list(listed)
        operations = graph.operations([output.node for output in self.outputs])
        self.inputs = [wrap(op.outputs[0]) for op in operations if isinstance(op, graph.Placeholder)]
        self.variables = set().union(*map(_variables_in, operations))

    @functools.cached_property
    def kernel(self):
        args = [*self.inputs, *self.outputs, *self.listed]
        what = [args] if self.schedule is None else [self.schedule, args]
        return tecomp.build(*what, target=self.target, auto=self.auto)

    def check(self, sizes, data="coarse", layout="C", fault=None, allocate=False, seed=0):
        """Make one call, and return its error or None.

        `layout` is one of `guard.LAYOUTS`, or "mixed". A `fault` spoils one input's "shape", or an "index" in it.
        With `allocate`, the kernel makes the outputs.
        """
        rng = np.random.default_rng(seed)
        arrays = {tensor: self._input(rng, tensor, sizes, data) for tensor in self.inputs}
        self._spoil(rng, arrays, sizes, fault)
        arrays = {tensor: self._place(rng, array, layout) for tensor, array in arrays.items()}
        before = [array.tobytes() for array in arrays.values()]
        outputs = [] if allocate else [self._output(rng, tensor, sizes, layout) for tensor in self.outputs]
        values = {variable.node: value for variable, value in sizes.items()}
        listed = {variable.node: values.pop(variable.node) for variable in self.listed}
        # With a spoiled shape every variable is named, or another binding might make the call valid.
        bound = set() if fault == "shape" else {size for tensor in self.inputs for size in tensor.node.shape}
        named = {node.name: value for node, value in values.items() if node in self.variables - bound}

        def call(count):
            with threads(count):
                made = self.kernel(*arrays.values(), *outputs, *listed.values(), **named)
            return [np.array(result) for result in outputs or (made if isinstance(made, tuple) else [made])]

        prediction, results = predict(self.outputs, arrays, sizes), []
        error = prediction.check(lambda: results.extend(call(3)) or results)
        if error is None:
            same = [a.tobytes() == b.tobytes() for a, b in zip(results, call(1), strict=True)]
            assert all(same), "one thread gives other bits than three"
        assert before == [array.tobytes() for array in arrays.values()], "an input was changed"
        if error is None or prediction.data_decides:
            for output in outputs:
                guard.blank(output)
        assert all(map(guard.is_blank, outputs)), "a refused call wrote" if error else "a write missed the elements"
        return error

    def _shape(self, tensor, sizes):
        return tuple(max(size_value(size, sizes), 0) for size in tensor.node.shape)

    def _input(self, rng, tensor, sizes, data):
        shape = self._shape(tensor, sizes)
        if tensor not in self.below:
            return random_array(rng, shape, tensor.dtype, data)
        limit = min(max(size_value(self.below[tensor], sizes), 1), np.iinfo(tensor.dtype).max)
        return np.array(rng.integers(limit, size=shape), tensor.dtype)

    def _spoil(self, rng, arrays, sizes, fault):
        victims = [tensor for tensor in arrays if fault == "shape" or (tensor in self.below and arrays[tensor].size)]
        if fault is None or not victims:
            return
        tensor = victims[rng.integers(len(victims))]
        array = arrays[tensor]
        if fault == "index":
            bad = [-1, size_value(self.below[tensor], sizes), 1000]
            array.flat[rng.integers(array.size)] = np.array(rng.choice(bad)).astype(array.dtype.str.replace("u", "i"))
        elif array.ndim:
            shape, axis = list(array.shape), rng.integers(array.ndim)
            shape[axis] += 1 if shape[axis] == 0 else rng.choice([-1, 1])
            arrays[tensor] = np.resize(array, shape)

    def _place(self, rng, array, layout):
        end, shape = str(rng.choice(guard.ENDS)), array.shape
        if layout != "mixed":
            return guard.guarded(array, end, layout)
        if array.ndim and rng.random() < 0.1:
            array = array[(slice(None),) * rng.integers(array.ndim) + (slice(1),)]
        return np.broadcast_to(guard.guarded(array, end, _random_strides(rng, array.shape)), shape)

    def _output(self, rng, tensor, sizes, layout):
        shape = self._shape(tensor, sizes)
        strides = _random_strides(rng, shape) if layout == "mixed" else layout
        return guard.guarded_empty(shape, dtypes.to_numpy(tensor.dtype), str(rng.choice(guard.ENDS)), strides)
