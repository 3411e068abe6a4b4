"""An axis on which a reduce range depends can still be vectorized, or moved inside the reduction."""

import pytest

from tecomp import te
from tests.support.trial import Trial

m, n = te.var("m"), te.var("n")
RANGES = {
    "before": lambda j: (0, j),
    "after": lambda j: (j + 1, n),
    "band": lambda j: (te.maximum(j - 2, 0), te.minimum(j + 3, n)),
    "halves": lambda j: (j // 2, n - j),
}


def inside(stage):
    stage.reorder(*stage.op.reduce_axis, *stage.op.axis)


def vectorized(stage):
    stage.vectorize(stage.op.axis[-1])


@pytest.mark.parametrize("directive", [inside, vectorized])
@pytest.mark.parametrize("split", [{"factor": 16}, {"nparts": 3}], ids=str)
def test_partial_sums_of_a_length_that_the_factor_does_not_divide(split, directive):
    A, r = te.placeholder((m, n)), te.reduce_axis((0, n))
    B = te.compute((m,), lambda i: te.sum(A[i, r], axis=r))
    s = te.create_schedule(B.op)
    outer, inner = s[B].split(r, **split)
    directive(s[s.rfactor(B, inner if "factor" in split else outer, factor_axis=1)])
    trial = Trial([B], s)
    for length in (0, 1, 15, 16, 17, 101):
        assert trial.check({m: 3, n: length}) is None


@pytest.mark.parametrize(("directive", "reducer"), [(inside, te.sum), (vectorized, te.sum), (vectorized, te.argmax)])
@pytest.mark.parametrize("bounds", RANGES.values(), ids=RANGES)
def test_triangles_and_bands(bounds, directive, reducer):
    A = te.placeholder((n,))
    B = te.compute((n,), lambda j: reducer(A[r := te.reduce_axis(bounds(j))], axis=r))
    s = te.create_schedule(B.op)
    directive(s[B])
    trial = Trial([B], s)
    for length in (0, 1, 2, 9, 37):
        assert trial.check({n: length}) is None
