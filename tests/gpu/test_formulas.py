"""The automatic scheduler's kernels against the oracle."""

import mpmath
import numpy as np
import pytest

import tecomp
from benchmarks import formulas
from benchmarks.workloads import RACE as WORKLOADS
from tecomp import ops, te
from tests.gpu.trial import GpuTrial

RACE = sorted({(work.kind, work.dtype) for work in WORKLOADS.values()})
m, k, n = te.size_var("m"), te.size_var("k"), te.size_var("n")


def matrix(rows, columns, dtype="float32"):
    return te.placeholder((rows, columns), dtype)


@pytest.mark.parametrize(("kind", "dtype"), RACE)
def test_the_races_formulas_agree_with_the_oracle(gpu, kind, dtype):
    trial = GpuTrial(getattr(formulas, kind)(te, dtype)[-1:])
    variables = sorted([each for each in trial.variables if each.role != "index"], key=lambda each: each.serial)
    sizes = (37, 70, 19, 9, 13, 3, 3) if len(variables) < 5 else (2, 9, 12, 13, 10, 3, 3)
    values = {tecomp.lang.expr.wrap(each): size for each, size in zip(variables, sizes, strict=False)}
    assert trial.check(values) is None


@pytest.mark.parametrize("sizes", [(1, 1, 1), (9, 9, 9), (64, 16, 128), (65, 0, 33), (10, 5000, 11), (1030, 9, 1027)])
def test_a_matmul_is_right_in_each_class_of_sizes(gpu, sizes):
    assert GpuTrial([matrix(m, k) @ matrix(k, n)]).check(dict(zip((m, k, n), sizes, strict=True))) is None


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float64", "complex64"])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_reductions_of_each_width_of_element_are_right(gpu, dtype, axis):
    x = matrix(m, n, dtype)
    trial = GpuTrial([ops.sum(x, axis), ops.max(x, axis), ops.argmin(x, axis)])
    assert trial.check({m: 35, n: 1100}, data="extreme") is None


def test_a_long_float32_sum_keeps_its_precision(gpu):
    x = np.full(1 << 20, 0.1, "float32")
    total = tecomp.jit(np.sum)(tecomp.nd.array(x, gpu))
    assert total == pytest.approx(x.sum(dtype="float64"), rel=1e-6)


@pytest.mark.parametrize("name", ["softmax", "layer_norm"])
def test_a_row_wise_formula_is_one_launch(driver, name):
    kernel, x = tecomp.build(getattr(formulas, name)(te, "float32"), target="cuda"), np.ones((300, 70), "float32")
    before = driver.calls["cuLaunchKernel"]
    kernel(x)
    assert driver.calls["cuLaunchKernel"] == before + 1


def test_a_scan_of_independent_columns_takes_no_launch_for_each_step(driver, gpu):
    x, before = np.arange(3000).reshape(1000, 3), driver.calls["cuLaunchKernel"]
    assert (tecomp.jit(lambda x: x.cumsum(0))(tecomp.nd.array(x, gpu)).numpy() == x.cumsum(0)).all()
    assert driver.calls["cuLaunchKernel"] - before < 5


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_huge_angles_need_no_c_library(gpu, name, dtype):
    rng, function = np.random.default_rng(0), getattr(np, name)
    x = np.ldexp(rng.uniform(-1, 1, 1000), rng.integers(18, np.finfo(dtype).maxexp, 1000)).astype(dtype)
    x[:3] = np.inf, np.nan, 6381956970095103 * 2.0**797 if dtype == "float64" else 16367173 * 2.0**72  # nearest to pi/2
    got = tecomp.jit(function)(tecomp.nd.array(x, gpu)).numpy()
    assert np.isnan(got[:2]).all()
    with mpmath.workprec(100):
        exact = [float(getattr(mpmath, name)(each)) for each in x[2:].tolist()]
    np.testing.assert_array_max_ulp(got[2:], np.array(exact, dtype), 4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_remainders_of_huge_quotients_are_exact(gpu, dtype):
    info = np.finfo(dtype)
    a = np.array([info.max, -1e30, 5, np.inf, 1, np.nan, 3 * info.smallest_subnormal, 1e20, -0.0], dtype)
    b = np.array([3 * info.smallest_subnormal, 0.7, np.inf, 2, 0, 1, 2 * info.smallest_subnormal, -3, np.inf], dtype)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(tecomp.jit(np.fmod)(*[tecomp.nd.array(x, gpu) for x in (a, b)]), np.fmod(a, b))


def test_a_function_with_no_formula_for_a_gpu_is_refused():
    x = te.placeholder((n,))
    with pytest.raises(tecomp.DefinitionError, match="gamma has no formula for a GPU"):
        tecomp.build([x, te.compute((n,), lambda i: te.gamma(x[i]))], target="cuda").get_source("ptx")


def test_a_bad_index_from_data_is_the_cpus_error(gpu):
    x, at = te.placeholder((n,), name="x"), te.placeholder((m,), "int32", name="at")
    args, messages = [x, at, te.compute((m,), lambda i: x[at[i]], name="y")], []
    for target in ("llvm", "cuda"):
        with pytest.raises(tecomp.BoundsError) as caught:
            tecomp.build(args, target=target)(np.ones(5, "float32"), np.array([0, 7, 4], "int32"))
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
