"""A printed schedule is Python that rebuilds the same loops."""

import numpy as np
import pytest

import tecomp
from benchmarks import formulas
from tecomp import te
from tests.support.trial import Trial

KINDS = "matmul softmax dense_relu attention convolution layer_norm transpose row_sums column_sums stencil".split()


def tensors_by_name(tensor):
    return {tensor.name: tensor} | {
        name: found for source in tensor.op.input_tensors for name, found in tensors_by_name(source).items()
    }


def run_as_python(schedule, output):
    names = {"te": te, **tensors_by_name(output)}
    exec(str(schedule), names)
    return names["s"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_automatic_schedule_run_as_python_gives_the_same_loops(kind):
    args = getattr(formulas, kind)(te, "float32")
    automatic = tecomp.auto_schedule(args)
    rebuilt = run_as_python(automatic, args[-1])
    assert "vectorize" in str(automatic)
    assert str(rebuilt) == str(automatic)
    assert str(tecomp.lower(rebuilt, args)) == str(tecomp.lower(automatic, args)) != str(tecomp.lower(args))


@pytest.mark.parametrize("kind", ["matmul", "softmax"])
def test_the_schedule_for_large_sizes_is_right_at_small_ones(kind):
    args = getattr(formulas, kind)(te, "float32")
    trial = Trial(args[-1:], schedule=run_as_python(tecomp.auto_schedule(args), args[-1]))
    variables = list(dict.fromkeys(size for tensor in args for size in tensor.shape))
    for sizes in [(1, 1, 1), (0, 3, 5), (3, 0, 5), (13, 37, 67)]:
        assert trial.check(dict(zip(variables, sizes, strict=False))) is None


def test_a_hand_schedule_prints_as_python_too():
    A, B, C = args = formulas.matmul(te, "float32")
    s = te.create_schedule(C.op)
    cache = s.cache_write(C, "local")
    panel = s.cache_read(B, "local", [cache])
    rows, columns, _, lanes = s[C].tile(*C.op.axis, 4, 16)
    block = s[C].fuse(rows, columns)
    s[C].parallel(block)
    s[C].vectorize(lanes)
    partial = s.rfactor(cache, s[cache].split(s[cache].op.reduce_axis[0], nparts=2)[0])
    for stage in (cache, partial, panel):
        s[stage].compute_at(s[C], block)
    rebuilt = run_as_python(s, C)
    assert str(tecomp.lower(rebuilt, args)) == str(tecomp.lower(s, args))
    a = np.arange(49, dtype="float32").reshape(7, 7)
    np.testing.assert_array_equal(tecomp.build(rebuilt, [A, B, C])(a, a), a @ a)
