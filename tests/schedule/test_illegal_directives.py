"""An illegal directive raises ScheduleError, which names the stage, the axis and something legal to do."""

from types import SimpleNamespace

import numpy as np
import pytest

import tecomp
from tecomp import ScheduleError, te


@pytest.fixture
def p():
    """Row sums of squares, a sibling that also reads the squares, and their schedule."""
    m, n = te.var("m"), te.var("n")
    A, k = te.placeholder((m, n), name="source"), te.reduce_axis((0, n), name="along")
    B = te.compute((m, n), lambda down, across: A[down, across] ** 2, name="squares")
    C = te.compute((m,), lambda row: te.sum(B[row, k], axis=k), name="totals")
    D = te.compute((m, n), lambda y, x: B[y, x] - C[y], name="result")
    return SimpleNamespace(A=A, B=B, C=C, D=D, k=k, s=te.create_schedule(D.op), i=B.op.axis[0], j=B.op.axis[1])


def twice(directive):
    return lambda p: (directive(p), directive(p))


AT_THE_DIRECTIVE = {
    "parallel reduction": (lambda p: p.s[p.C].parallel(p.k), "totals along rfactor"),
    "factor of zero": (lambda p: p.s[p.B].split(p.i, factor=0), "squares down factor 1"),
    "negative nparts": (lambda p: p.s[p.B].split(p.i, nparts=-2), "squares down nparts 1"),
    "no factor": (lambda p: p.s[p.B].split(p.i), "squares down factor nparts"),
    "both factor and nparts": (lambda p: p.s[p.B].split(p.i, 2, 2), "squares down either"),
    "fractional factor": (lambda p: p.s[p.B].split(p.i, 2.5), "squares 2.5 integer"),
    "symbolic factor": (lambda p: p.s[p.B].split(p.i, p.A.shape[1]), "squares constant integer"),
    "another stage's axis": (lambda p: p.s[p.C].vectorize(p.j), "totals across row along"),
    "an axis that is gone": (twice(lambda p: p.s[p.B].split(p.i, 4)), "squares down.outer down.inner"),
    "no axis at all": (lambda p: p.s[p.B].unroll(0), "squares down across"),
    "fuse out of order": (lambda p: p.s[p.B].fuse(p.j, p.i), "squares down across reorder"),
    "fuse of two kinds": (lambda p: p.s[p.C].fuse(p.C.op.axis[0], p.k), "totals row along rfactor"),
    "repeated in reorder": (lambda p: p.s[p.B].reorder(p.j, p.j), "squares across once"),
    "tile with itself": (lambda p: p.s[p.B].tile(p.i, p.i, 2, 2), "squares down split"),
    "two marks": (lambda p: (p.s[p.B].parallel(p.i), p.s[p.B].unroll(p.i)), "squares down parallel split"),
    "two vector axes": (lambda p: (p.s[p.B].vectorize(p.i), p.s[p.B].vectorize(p.j)), "squares down across fuse"),
    "split after a mark": (lambda p: (p.s[p.B].vectorize(p.j), p.s[p.B].split(p.j, 2)), "squares across before"),
    "loops of an inlined stage": (lambda p: (p.s[p.B].compute_inline(), p.s[p.B].unroll(p.j)), "across compute_root"),
    "inlined output": (lambda p: p.s[p.D].compute_inline(), "result output cache"),
    "computed at itself": (lambda p: p.s[p.B].compute_at(p.s[p.B], p.i), "squares down reads"),
    "loops of an input": (lambda p: p.s[p.A].split(p.i, 2), "source cache_read"),
    "rfactor of a data axis": (lambda p: p.s.rfactor(p.C, p.C.op.axis[0]), "totals row along"),
    "cache for a non-reader": (lambda p: p.s.cache_read(p.A, "local", [p.C]), "totals source squares"),
    "a GPU's memory": (lambda p: p.s.cache_write(p.C, "wmma.accumulator"), "wmma.accumulator local"),
    "a reduce axis that moved": (lambda p: (p.s.cache_write(p.C, "local"), p.s[p.C].split(p.k, 2)), "totals along row"),
    "a stranger": (lambda p: p.s[te.placeholder((1,), name="stranger")], "stranger squares totals"),
}
# Whether these are legal depends on directives that may yet come.
BY_THE_BUILD = {
    "a reader outside the loop": (lambda p: p.s[p.B].compute_at(p.s[p.C], p.k), "squares totals result"),
    "computed at its producer": (lambda p: p.s[p.C].compute_at(p.s[p.B], p.i), "totals squares"),
    "the loop is gone": (
        lambda p: (p.s[p.C].compute_at(p.s[p.D], p.D.op.axis[0]), p.s[p.D].split(p.D.op.axis[0], 4)),
        "totals y.outer",
    ),
    "too much unrolling": (lambda p: p.s[p.B].unroll(p.s[p.B].split(p.j, 10**6)[1]), "squares across.inner"),
}


def assert_names(error, words):
    assert [word for word in words.split() if word not in str(error.value)] == [], str(error.value)


@pytest.mark.parametrize("case", AT_THE_DIRECTIVE)
def test_refused_at_the_directive(p, case):
    directive, words = AT_THE_DIRECTIVE[case]
    with pytest.raises(ScheduleError) as error:
        directive(p)
    assert_names(error, words)


@pytest.mark.parametrize("case", BY_THE_BUILD)
def test_refused_by_the_build(p, case):
    directives, words = BY_THE_BUILD[case]
    with pytest.raises(ScheduleError) as error:
        directives(p)
        tecomp.build(p.s, [p.A, p.D])
    assert_names(error, words)


def test_the_message_has_the_line_that_defined_the_stage(p):
    with pytest.raises(ScheduleError, match=r"totals \(test_illegal_directives\.py:\d+\)"):
        p.s[p.C].parallel(p.k)


def test_a_refused_directive_leaves_the_schedule_as_it_was(p):
    p.s[p.B].parallel(p.i)
    before = str(p.s)
    for refused in (lambda: p.s[p.D].tile(*p.D.op.axis, 4, 0), lambda: p.s[p.D].fuse(*p.D.op.axis, p.k)):
        with pytest.raises(ScheduleError):
            refused()
    assert str(p.s) == before
    assert tecomp.build(p.s, [p.A, p.D])(np.array([[1, 2]], "float32")).tolist() == [[-4, -1]]


def test_a_range_from_data_that_varies_across_lanes_is_refused_by_the_users_names():
    A = te.placeholder((te.var("n"),), "int64")
    B = te.compute(A.shape, lambda j: te.sum(A[r := te.reduce_axis((0, A[j]), name="r")], axis=r))
    s = te.create_schedule(B.op)
    s[B].vectorize(B.op.axis[0])
    s[B].unroll(B.op.reduce_axis[0])
    with pytest.raises(ScheduleError, match="the range of r depends on j; vectorize another axis"):
        tecomp.build(s, [A, B])
