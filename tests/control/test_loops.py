"""Loops, branches and sizes from data, against the same programs in NumPy."""

import pickle

import numpy as np
import pytest

import tecomp
from tecomp import BoundsError, DefinitionError, ShapeError, ops, te
from tecomp.compiler.steps import lower_program
from tecomp.ir.loops import Allocate, Dispatch, For, statements
from tecomp.ir.program import FunctionCall
from tecomp.ops import control
from tests.control import programs
from tests.control.programs import OnArrays, OnTensors, check, compiled
from tests.control.random_programs import check_random_program
from tests.support import guard, oracle
from tests.transforms.updating import program_of


def random(*shape):
    return np.random.default_rng(shape).random(shape)


def sparse(rows):
    rng = np.random.default_rng(rows)
    starts = np.cumsum([0, *rng.integers(0, 12, rows)])
    return np.zeros(rows), starts, rng.integers(0, 7, starts[-1]), random(starts[-1]), random(7)


# Each with the number of arguments that it changes, and its arguments for a size.
PROGRAMS = {
    programs.relaxation: (1, lambda n: (random(n, n + 3), 3)),
    programs.factorization: (1, lambda n: (random(n, n) + n * np.eye(n),)),
    programs.best_splits: (1, lambda n: ((random(n, n) * 5 - 3).astype("int32"),)),
    programs.heat: (2, lambda n: (random(n, n + 1), -random(n, n + 1), 4)),
    programs.recursion: (1, lambda n: (np.zeros(n + 1), random(n + 1) / 30)),
    programs.sparse_product: (1, sparse),
    programs.square_roots: (0, lambda n: (random(n + 1) + 0.1,)),
}
each_program = pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)


def inside_loops(kernel):
    executable = kernel._caller.executable
    body = lower_program(executable.program, executable._slots, executable._target).body
    return [inner for stmt in body if isinstance(stmt, For) for inner in statements(stmt.body)]


@each_program
def test_a_program_runs_in_place_at_every_size_and_in_any_layout(program):
    written, arguments = PROGRAMS[program]
    kernel = compiled(program, *arguments(5), in_place=written)
    for n in (19, 0, 1, 2):
        check(program, *arguments(n), kernel=kernel, in_place=written)
    for side, layout in (("end", "C"), ("start", guard.LAYOUTS[-1])):
        given = [guard.guarded(x, side, layout) if isinstance(x, np.ndarray) else x for x in arguments(9)]
        kernel(*given)
        for got, wanted in zip(given[:written], program(OnArrays, *arguments(9)), strict=False):
            np.testing.assert_allclose(got, wanted)
    regions = program_of(kernel).programs[1:]
    assert not [call for region in regions for call in region.calls if call.is_copy and call.arrays[0].shape]
    assert not [
        stmt for stmt in inside_loops(kernel) if isinstance(stmt, Allocate) and any(s.free for s in stmt.buffer.shape)
    ]


@each_program
def test_the_evaluator_agrees_with_numpy(program):
    kernel, arguments = compiled(program, *PROGRAMS[program][1](6)), PROGRAMS[program][1](6)
    contract = kernel._contract
    given = list(zip(contract.args, arguments, strict=False))
    arrays, numbers = [
        [pair for pair in given if isinstance(pair[1], np.ndarray) == wanted] for wanted in (True, False)
    ]
    for got, wanted in zip(
        oracle.evaluate(contract.outputs, arrays, numbers), program(OnArrays, *arguments), strict=True
    ):
        np.testing.assert_allclose(got, wanted)


def test_a_nest_of_scalar_statements_is_one_function():
    def sweep(f, a):
        def cell(i, j, a):
            return f.branch(a[i, j] > 0.5, lambda: [f.put(a, (i, j), a[i - 1, j] - a[i, j - 1])], lambda: [a])

        return f.loop(1, a.shape[0], 1, lambda i, a: f.loop(1, a.shape[1], 1, lambda j, a: cell(i, j, a), [a]), [a])

    kernel = check(sweep, random(6, 7), in_place=1)
    assert not [stmt for stmt in inside_loops(kernel) if isinstance(stmt, Dispatch)]


def test_a_large_body_is_vectorized_and_threaded_whatever_the_trips():
    def heat(steps):
        return compiled(lambda f, u, v: programs.heat(f, u, v, steps), random(3, 3), random(3, 3), in_place=2)

    few, many = heat(50).get_source("loops"), heat(50_000).get_source("loops")
    assert "parallel(" in few and "vectorized(" in few and "in range(0, 50):" in few
    assert many == few.replace("range(0, 50)", "range(0, 50000)")


def test_long_vectors_leave_the_inlined_code():
    def program(f, x):
        return f.loop(0, 3, 1, lambda i, x: [f.put(x, np.s_[1:], x[:-1] + x.sum() / 1e5)], [x])

    kernel = check(program, random(2048), in_place=1)
    check(program, random(50_001), kernel=kernel, in_place=1)


@pytest.mark.parametrize("step", [1, -1, 3, -2, "given"])
def test_a_range_is_pythons(step):
    def program(f, start, stop, given):
        return f.loop(start, stop, given if step == "given" else step, lambda i, h: [h * 3 + i], [f.value(1)])

    kernel = compiled(program, 0, 0, 0)
    for start, stop in [(0, 7), (7, 0), (-4, 5), (5, -4), (3, 3), (2, 3), (3, 2)]:
        for given in (2, -3):
            check(program, start, stop, given, kernel=kernel)
    if step == "given":
        with pytest.raises(ShapeError, match="step is 0"):
            kernel(0, 5, 0)


def test_a_flag_ends_a_loop_whose_bounds_are_data():
    def program(f, x, ends):
        def body(i, total, running):
            return total + x[i], x[i] < 0.8

        return f.loop(ends[0], ends[1], ends[2], body, [f.value(0.0), x[0] > 0], running=1)

    x = np.array([0.1, 0.2, 0.9, 0.3, 0.4])
    kernel = compiled(program, x, np.zeros(3, "int32"))
    for ends in ([0, 99, 1], [4, 2, -1], [1, 5, 2], [3, 3, 1]):
        check(program, x, np.array(ends, "int32"), kernel=kernel)
    check(program, -x, np.array([99, 200, 1], "int32"), kernel=kernel)


def test_carried_tensors_may_change_places_and_start_alike():
    def program(f, x, steps):
        return f.loop(0, steps, 1, lambda i, a, b, c: [b, a + b[::-1] + x, a], [x, x, x * 2])

    kernel = check(program, random(5), 4)
    check(program, random(5), 0, kernel=kernel)


def swapping(f, a, b, steps):
    return f.loop(0, steps, 1, lambda t, a, b: [f.put(b, np.s_[1:], a[1:] - a[:-1] + t), a], [a, b])


def leapfrog(f, before, now, steps):
    return f.loop(steps, 0, -2, lambda t, before, now: [now, now[::-1] * t - before], [before, now])


def reflecting(f, a, b, steps):
    return (*f.loop(0, steps, 1, lambda t, a: [a[::-1] * 0.5 + a * b + a[0] + a[-1]], [a]), b)


def swapping_until(f, a, b, steps):
    def body(a, b, left):
        return f.put(b, np.s_[1:], a[1:] - a[:-1]), a, left - 1

    return f.while_loop(lambda a, b, left: left > 0, body, [a, b, f.value(steps)])


@pytest.mark.parametrize("program", [swapping, leapfrog, reflecting, swapping_until])
def test_arrays_that_change_places_are_not_copied_at_each_trip(program):
    kernel = compiled(program, random(1), random(1), 0, in_place=2)
    for steps in (0, 1, 6, 7):
        check(program, random(9), -random(9), steps, kernel=kernel, in_place=2)
    part, calls = program_of(kernel), []
    while part := next((regions[0] for regions in [part.regions[x.op] for x in part.steps if hasattr(x, "op")]), None):
        calls += [step for step in part.steps if isinstance(step, FunctionCall) and step.writes[0].shape]
    assert len(calls) == 2


def test_what_was_read_before_a_loop_keeps_its_values():
    def program(f, a):
        row, corner = a[0], a[0, 0] * 2
        (new,) = f.loop(0, a.shape[0], 1, lambda i, b: [f.put(b, i, b[i] + row + 1)], [a])
        return new, new[1] + row + corner

    kernel = check(program, random(4, 5), in_place=1)
    assert not any(call.is_copy for call in program_of(kernel).calls)


def test_only_the_chosen_arm_is_computed_and_checked():
    def program(f, x, k):
        return f.branch(k < x.shape[0], lambda: [x[k] * x, x], lambda: [x[::-1], x * x[k - 100]])

    kernel = check(program, random(4), 2)
    check(program, random(4), 101, kernel=kernel)
    with pytest.raises(BoundsError, match="out of bounds"):
        kernel(random(4), 50)


def test_a_bad_index_stops_the_loop_at_its_trip():
    def program(f, x, steps):
        return f.loop(0, steps, 1, lambda i, x: [f.put(x, 2 * i, 1.0)], [x])

    kernel, x = compiled(program, random(1), 0, in_place=1), guard.guarded(np.zeros(5), "end", "C")
    with pytest.raises(BoundsError, match=r"index 2 \* i is out of bounds.*i=3"):
        kernel(x, 10**18)
    assert x.tolist() == [1, 0, 1, 0, 1]


@pytest.mark.parametrize("length", [3, 5000])
def test_a_formula_that_leaves_its_tensor_is_a_bounds_error(length):
    X, steps = te.placeholder((te.var("n"),), "float64", name="X"), te.var("steps")

    def body(i, total):
        head = X[: i + length]
        return [total + te.compute(head.shape, lambda k: head[k + i // 2]).sum()]

    kernel = tecomp.build([X, steps, *control.loop(0, steps, 1, body, [ops.asarray(0.0)])])
    assert kernel(np.ones(9000), 2) == 2 * length + 1
    with pytest.raises(BoundsError, match=f"at index {length + 2}, but index has {length + 2} elements.*i=2"):
        kernel(np.ones(9000), 3)


def test_a_subscript_that_is_not_linear_is_searched_at_each_trip():
    X, steps = te.placeholder((te.var("n"),), "float64", name="X"), te.var("steps")

    def body(i, x):
        return [te.compute(x.shape, lambda k: x[k * (k - i) % (i + 4)] + i)]

    kernel = tecomp.build([X, steps, *control.loop(0, steps, 1, body, [X])])
    assert "or else a search" in kernel.explain()
    assert kernel(np.arange(2.0), 1).tolist() == [0, 1]
    with pytest.raises(BoundsError, match=r"at index 5, but X has 3 elements.*i=2"):
        kernel(np.arange(3.0), 3)


def test_a_bad_index_from_data_is_a_bounds_error():
    y, starts, columns, values, x = sparse(6)
    columns[-1] = 7
    with pytest.raises(BoundsError, match="at index 7"):
        compiled(programs.sparse_product, *sparse(6))(y, starts, columns, values, x)


def test_a_carried_tensor_keeps_its_shape():
    kernel = compiled(lambda f, x, steps: f.loop(0, steps, 1, lambda i, x: [x[: 4 - i]], [x]), random(4), 0)
    assert kernel(np.ones(4), 1).tolist() == [1] * 4
    with pytest.raises(ShapeError, match="its shape"):
        kernel(np.ones(4), 2)


def test_subscripts_that_overflow_are_refused():
    def program(f, x, step):
        return f.loop(0, 5, 1, lambda i, total: [total + x[i * step]], [f.value(0.0)])

    kernel = check(program, random(9), 2)
    with pytest.raises((BoundsError, ShapeError)):
        kernel(random(9), 2**62)


def test_a_size_from_data_outside_every_loop():
    def program(f, x, count):
        return [x[: f.size(count[0])].sum() + x[f.size(count[1]) :].sum() * x]

    kernel = check(program, random(6), np.array([2, -2]))
    check(program, random(6), np.array([2**63 - 1, 0]), kernel=kernel)
    with pytest.raises(DefinitionError, match="data decides the shape"):
        compiled(lambda f, x, count: [x[: f.size(count[0])]], random(6), np.array([2]))


def test_complex_values_scans_and_callbacks_run_inside_a_loop():
    def program(f, z):
        def body(i, z):
            sums = z.real.cumsum()
            ordered = np.sort(sums) if f is OnArrays else te.callback(sums.shape, [sums], np.sort)
            return [f.put(z * 1j + ordered, i, z[i] * z[i - 1])]

        return f.loop(0, 3, 1, body, [z])

    check(program, random(5) - 0.5 + 1j)


def test_a_kernel_with_loops_is_stored_and_exported(tmp_path):
    kernel = compiled(programs.sparse_product, *sparse(6), in_place=1)
    kernel.export_library(tmp_path / "product.so")
    for stored in (pickle.loads(pickle.dumps(kernel)), tecomp.load_module(tmp_path / "product.so")):
        check(programs.sparse_product, *sparse(8), kernel=stored, in_place=1)
    assert "with " in kernel.explain() and "for i in parallel(" in kernel.explain()


def test_bodies_that_do_not_fit_are_refused():
    x = te.placeholder((3,))
    for define, message in [
        (lambda: OnTensors.loop(0, 3, 1, lambda i, x: [x.sum()], [x]), r"carries float32 of shape \(3,\)"),
        (lambda: OnTensors.loop(0, 3, 1, lambda i, x: [x, x], [x]), "carries 1 tensors, but its body gives 2"),
        (lambda: OnTensors.loop(0, 3, 0, lambda i, x: [x], [x]), "step is 0"),
        (lambda: OnTensors.loop(0, x, 1, lambda i, x: [x], [x]), "one integer"),
        (lambda: OnTensors.branch(x > 0, lambda: [x], lambda: [x]), "one bool"),
        (lambda: OnTensors.branch(x[0] > 0, lambda: [x], lambda: [x > 0]), "the other gives bool"),
    ]:
        with pytest.raises(DefinitionError, match=message):
            define()


@pytest.mark.parametrize("seed", range(22, 32))
def test_random_nests_agree_with_numpy(seed):
    check_random_program(seed)


def test_a_power_in_a_shape_gets_a_variable_that_the_prover_can_use():
    def butterflies(f, x, levels):
        def level(i, x):
            pairs = x.reshape(f.size(2**i), 2, -1)
            return [(pairs + pairs[:, ::-1] * i).reshape(x.shape[0])]

        return f.loop(0, levels, 1, level, [x])

    assert "in the kernel" not in check(butterflies, random(16), 3).explain()
