"""Forward mode and batching through loops, branches and sizes from data, against the NumPy programs."""

import numpy as np
import pytest

from tecomp import ops
from tecomp.autodiff.batching import batch, example
from tecomp.autodiff.forward import push_forward
from tecomp.ir.expr import Const, Var
from tecomp.lang.tensor import wrap
from tests.control import programs
from tests.control.programs import OnArrays, compiled
from tests.control.test_gradients import PROGRAMS, floats, loss, pendulum, running_products

CHOSEN = [pendulum, running_products, programs.sparse_product, programs.square_roots]


@pytest.mark.parametrize("program", CHOSEN, ids=lambda program: program.__name__)
def test_two_examples_each_with_its_value_and_tangent(program):
    """Data decides the path of all but the first, and the two examples take different ones."""
    arguments = PROGRAMS[program](4)
    places, rng = floats(arguments), np.random.default_rng(0)
    points = [np.stack([arguments[k], arguments[k] * 0.5]) for k in places]
    directions = [rng.standard_normal(point.shape) for point in points]

    def batched(f, *inputs):
        index, values = Var("example"), list(inputs[: len(arguments)])
        stacks = iter(inputs[len(arguments) :])

        def one(like):
            stack = next(stacks)
            return wrap(example(ops.broadcast_to(stack, (2, *like.shape)).node, index))

        for k in places:
            values[k] = one(values[k])
        tangents = {values[k].node: one(values[k]).node for k in places}
        value = loss(program(f, *values)).node
        return list(map(wrap, batch([value, *push_forward([value], tangents)], index, Const(2))))

    def plain(member, step):
        moved = {k: x[member] + step * d[member] for k, x, d in zip(places, points, directions, strict=True)}
        return loss(program(OnArrays, *[np.array(moved[k]) if k in moved else x for k, x in enumerate(arguments)]))

    values, tangents = compiled(batched, *arguments, *points, *directions)(*arguments, *points, *directions)
    np.testing.assert_allclose(values, [plain(member, 0) for member in (0, 1)], rtol=1e-9)
    np.testing.assert_allclose(tangents, [(plain(m, 1e-6) - plain(m, -1e-6)) / 2e-6 for m in (0, 1)], rtol=1e-5)
