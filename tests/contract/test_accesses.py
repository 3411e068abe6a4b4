"""Which accesses are proved, which are settled at the call and which in the kernel, and what their errors say."""

import itertools

import numpy as np
import pytest

import tecomp
from tecomp import BoundsError, DefinitionError, ShapeError, TecompError, ops, te
from tecomp.contract import Refusal
from tecomp.ir.expr import Checked
from tecomp.ir.traverse import rewrite, walk
from tests.contract.calls import Call, bind, contract_of, node

m, n, k, p, q, s = map(te.var, "mnkpqs")
V, M = te.placeholder((n,), name="V"), te.placeholder((m, n), name="A")
W, ids = te.placeholder((k,), name="W"), te.placeholder((k,), "int64", name="ids")


def vector(size, formula, *inputs):
    return contract_of(V, *inputs, te.compute((size,), formula, name="B"))


def over(stop, formula, start=0, where=lambda r: None):
    r = te.reduce_axis((start, stop), name="r")
    return te.sum(formula(r), axis=r, where=where(r))


def reshape():
    return contract_of(M, te.compute((p, q), lambda i, j: M[(i * q + j) // n, (i * q + j) % n], name="B"))


@pytest.mark.parametrize(
    ("size", "formula"),
    [
        (n, lambda i: V[n - 1 - i]),
        (n + 2, lambda i: te.if_then_else(te.any(i < 1, i > n), 0, V[i - 1])),
        (n + 2, lambda i: te.if_then_else(~te.any(i < 1, i > n), V[i - 1], 0)),
        (n + 2, lambda i: te.all(i >= 2, V[i - 2] > 0)),
        (n + 2, lambda i: te.any(i >= n, V[i] > 0)),
        (n, lambda i: te.if_then_else(i == 0, 0, V[i - 1])),
        (n, lambda i: V[te.if_then_else(i == n - 1, 0, i + 1)]),
        (n + k, lambda i: te.if_then_else(i < n, V[i], W[i - n])),
        (n - k + 1, lambda i: over(k, lambda r: V[i + r] * W[r])),
        (n, lambda i: over(i + 1, lambda r: V[i - r])),
        (n, lambda i: over(k, lambda r: V[i - r], where=lambda r: r <= i)),
        (n // 2, lambda i: V[2 * i + 1]),
        (2 * n, lambda i: V[i >> 1]),
        (n, lambda i: V[(i + s) % n]),
        (n, lambda i: V[te.minimum(te.maximum(i + s, 0), n - 1)]),
        (n - 1, lambda i: te.if_then_else(V[i] > 0, V[i + 1], 0)),
        (k, lambda i: te.if_then_else(te.all(ids[i] >= 0, ids[i] < n), V[ids[i]], 0)),
        (n, lambda i: over(k, lambda r: over(ids[r].astype("int32"), lambda e: V[i]))),
    ],
)
def test_these_are_proved(size, formula):
    contract = vector(size, formula, W, ids)
    assert not contract.body.checked
    assert not [line for line in contract.describe() if "reads" in line]


def _padded(i, r):
    at = i * s + r * q - p
    return te.if_then_else(te.all(at >= 0, at < n), V[at], 0)


@pytest.mark.parametrize(
    ("size", "formula"),
    [
        (m, lambda i: V[i]),
        (m, lambda i: V[i * s + p]),
        ((n - p) // s, lambda i: V[i * s + p]),
        (m, lambda i: V[(i + p) // s]),
        (m, lambda i: over(q, lambda r: V[i * s + r + p])),
        (m, lambda i: over(3, lambda r: _padded(i, r))),
        (m, lambda i: te.if_then_else(i < p, V[2 * i], 0)),
        (m, lambda i: te.if_then_else(i < p, 0, V[i - q])),
        (m, lambda i: te.if_then_else(s > 0, V[i // s], 0)),
        (m, lambda i: te.if_then_else(te.any(i < p, i < q), V[i], 0)),
        (m, lambda i: V[te.if_then_else(i < p, p - i, i - p)]),
        (m, lambda i: V[abs(i - p)]),
        (m, lambda i: over(i, lambda r: V[r + p])),
    ],
)
def test_these_accept_every_valid_call_in_constant_time(size, formula):
    contract = contract_of(V, te.compute((size,), formula), m, p, q, s)
    accepted = 0
    for length, count, *scalars in itertools.product([0, 1, 7], [0, 1, 3], [-1, 0, 2, 6], [0, 2], [-2, 0, 1, 3]):
        call = Call(contract, (length,), m=count, **dict(zip("pqs", scalars, strict=True)))
        valid = call.status(search=True) == 0
        assert (call.status() == 0) == valid, (length, count, scalars)
        accepted += valid
    assert accepted and not contract.body.checked


@pytest.mark.parametrize(
    "function",
    [lambda x: x[p:q:s], lambda x: x[::s, ::-1], lambda x: x.reshape(p, -1), lambda x: ops.roll(x, s, 1)],
)
def test_slices_and_reshapes_need_no_search(function):
    contract = contract_of(M, function(M), p, q, s)
    ends = [-(2**63), -4, -1, 0, 2, 3, 9, 2**63 - 1]
    for rows, *scalars in itertools.product([0, 1, 6], ends, ends, [-3, -1, 1, 2]):
        assert Call(contract, (rows, 4), **dict(zip("pqs", scalars, strict=True))).status() != Refusal.UNDECIDED
    assert not contract.body.checked


def test_a_convolution_and_its_gradient_need_no_search_and_no_check_in_the_kernel():
    x, w = te.placeholder((1, s, m, n)), te.placeholder((p, k, q, q))
    y = ops.nn.conv2d(x, w, stride=2, padding=2, dilation=2, groups=2)
    contract = contract_of(x, w, y, *te.gradient(y * y, [x, w]))
    assert not contract.body.checked
    assert Call(contract, (1, 6, 11, 8), (4, 3, 3, 3)).status() == 0


def test_an_oversized_reshape_is_explained():
    with pytest.raises(BoundsError, match=r"^B \(test_accesses.py:\d+\) reads") as caught:
        bind(reshape(), (3, 4), (5, 4))
    assert str(caught.value).endswith("A[(i * q + j) // n, …] at row 4, but A has 3 rows (m=3, n=4, p=5, q=4)")
    for shape in [(2, 2), (6, 2), (0, 99), (99, 0)]:
        assert Call(reshape(), (3, 4), shape).status() == 0
    assert bind(reshape(), (3, 0), (0, 5))
    with pytest.raises(ShapeError, match=r"reads A\[.*\] with a divisor of 0 \(m=3, n=0, p=1, q=5\)"):
        bind(reshape(), (3, 0), (1, 5))


@pytest.mark.parametrize("shape", [(2**32, 2**32), (2**62, 4), (2**63 - 1, 2**63 - 1), (2**61, 1)])
def test_huge_sizes_cannot_overflow_a_check_into_passing(shape):
    with pytest.raises(BoundsError):
        bind(reshape(), (3, 4), p=shape[0], q=shape[1])


def test_a_huge_step_is_fine_until_it_is_taken():
    contract = vector(m, lambda i: V[i * s])
    assert bind(contract, (9,), m=1, s=2**63 - 1)
    with pytest.raises(BoundsError, match=r"reads V\[i \* s\] with arithmetic that overflows int64"):
        bind(contract, (9,), m=5, s=2**62)


def test_each_rank_has_its_words():
    cube = te.placeholder((2, n, 2), name="T")
    for args, shapes, message in [
        ((V, te.compute((n,), lambda i: V[i - 1])), [(1,)], r"V\[i - 1\] at index -1, but V has 1 element \(n=1\)"),
        ((M, te.compute((m,), lambda i: M[i, i])), [(5, 2)], r"A\[…, i\] at column 4, but A has 2 columns"),
        (
            (cube, te.compute((), lambda: cube[0, 7, 0])),
            [(2, 3, 2)],
            r"T\[…, 7, …\] at index 7 on axis 1, but T has size 3",
        ),
    ]:
        with pytest.raises(BoundsError, match=message):
            bind(contract_of(*args), *shapes)


def test_constant_sizes_are_settled_by_the_build():
    A = te.placeholder((4,), name="A")
    with pytest.raises(BoundsError, match=r"A\[i \+ 1\] at index 4, but A has 4 elements$"):
        contract_of(A, te.compute((4,), lambda i: A[i + 1]))
    assert contract_of(A, te.compute((4,), lambda i: A[i ^ 1])).describe() == []


def test_a_valid_call_with_no_proof_is_accepted_by_the_search():
    contract = vector(m, lambda i: V[i ^ 1])
    assert any("a search" in line for line in contract.describe())
    assert Call(contract, (6,), m=6).status() == Refusal.UNDECIDED
    assert Call(contract, (6,), m=6).status(search=True) == 0
    assert Call(contract, (5,), m=5).status(search=True) == Refusal.BOUNDS
    assert bind(contract, (2**50,), m=2**50) == bind(contract, (2**50,), m=2**50)
    with pytest.raises(BoundsError, match=f"at index {2**50 + 1}"):
        bind(contract, (2**50 + 1,), m=2**50 + 1)


def test_the_search_follows_floats_and_ranges_that_no_interval_bounds():
    x = te.var("x", "float32")
    contract = vector(m, lambda i: over(te.sqrt(i * x).astype("int64"), lambda r: V[r]))
    assert bind(contract, (10,), m=60, x=2.0)
    with pytest.raises(BoundsError, match="at index 10"):
        bind(contract, (10,), m=62, x=2.0)


def test_conditions_may_wrap_and_divide_by_zero():
    for hashed in (lambda i: i * 6364136223846793005, lambda i: i * s):
        contract = vector(m, lambda i, hashed=hashed: te.if_then_else(hashed(i) % 7 < 3, V[i], 0))
        assert Call(contract, (9,), m=9, **dict.fromkeys(set(contract.keywords) & {"s"}, 2**62)).status() == 0
    contract = vector(m, lambda i: te.if_then_else(i % n < n, 0, V[0]))
    with pytest.raises(BoundsError, match="V has 0 elements"):
        bind(contract, (0,), m=1)


def test_a_guard_that_overflows_protects_nothing():
    contract = vector(m, lambda i: te.if_then_else(i + s < n, V[i], 0), te.placeholder((s,)))
    with pytest.raises(BoundsError):
        bind(contract, (3,), (2**63 - 1,), m=9)


def test_an_axis_reused_inside_its_own_reduction_hides_the_outer_one():
    r = te.reduce_axis((0, m), name="r")
    contract = vector(1, lambda i: te.sum(te.sum(V[r], axis=r), axis=r, where=r < n))
    with pytest.raises(BoundsError, match="at index 4"):
        bind(contract, (3,), m=5)


def test_a_node_reached_in_many_ways_is_still_checked_exactly():
    def formula(i):
        value = V[i]
        for level in range(40):
            value = te.if_then_else(i % 41 == level, value + 1, value * 2)
        return te.if_then_else(i < p, value, 0)

    assert bind(vector(m, formula), (3,), m=9, p=3)
    with pytest.raises(BoundsError, match="at index 3"):
        bind(vector(m, formula), (3,), m=9, p=4)


def checks(contract):
    """The faults that the kernel looks for. Nothing else in a formula may have changed."""
    found = []
    for op, formulas in contract.body.checked.items():
        plain = [rewrite(each, lambda n: n.args[0] if isinstance(n, Checked) else n) for each in formulas]
        assert tuple(plain) == op.expressions()
        found += [contract.sites[each.site].fault for each in walk(*formulas) if isinstance(each, Checked)]
    return sorted(found)


@pytest.mark.parametrize(
    ("formula", "faults"),
    [
        (lambda i: V[ids[i]], ["outside"]),
        (lambda i: V[ids[i] * 2], ["outside", "overflow"]),
        (lambda i: V[i % ids[i]], ["outside", "zero divisor"]),
        (lambda i: te.if_then_else(W[i] > 0, V[i], 0), ["outside"]),
        (lambda i: te.if_then_else(ids[i] + 1 < n, V[te.maximum(ids[i], 0)], 0), ["outside"]),
        (lambda i: over(ids[i], lambda r: V[r]), ["outside", "overflow"]),
        (lambda i: over(ids[i].astype("int32"), lambda r: V[r]), ["outside"]),
        (lambda i: over(ids[i], lambda r: V[r], start=-ids[i]), ["outside", "overflow", "overflow"]),
    ],
)
def test_what_data_decides_is_checked_in_the_kernel_alone(formula, faults):
    contract = vector(k, formula, W, ids)
    assert checks(contract) == faults
    assert Call(contract, (0,), (5,), (5,)).status() == 0
    assert any(line.startswith("in the kernel: B (test_accesses.py") for line in contract.describe())


def test_a_read_that_its_own_condition_makes_needs_no_second_check():
    assert not vector(m, lambda i: te.if_then_else(V[i] > 0, V[i], 0)).body.checked


def test_sites_give_the_errors_of_checks_in_the_kernel():
    contract = vector(k, lambda i: V[n // ids[i]], ids)
    errors = {site.fault: site.error(10**9, {node(n): 4, node(k): 2}) for site in contract.sites.values()}
    assert [type(error) for error in errors.values()] == [BoundsError, ShapeError, BoundsError]
    assert str(errors["outside"]).endswith("reads V[n // ids[i]] at index 1000000000, but V has 4 elements (n=4)")
    assert str(errors["zero divisor"]).endswith("reads V[n // ids[i]] with a divisor of 0 (n=4)")


def test_a_range_with_a_zero_divisor_is_explained():
    with pytest.raises(ShapeError, match=r"B .* sets r to run over range\(0, n // s\) with a divisor of 0"):
        bind(vector(1, lambda i: over(n // s, lambda r: V[r])), (4,), s=0)


def test_a_loop_too_long_to_count_in_tiles_is_refused():
    for stage in (te.compute((), lambda: over(p, lambda r: r)), te.scatter_add((1,), (p,), lambda i: 0, lambda i: 1)):
        assert bind(contract_of(stage), p=2**62 - 1)
        with pytest.raises(BoundsError, match=r"range\(0, p\) with .* 2\*\*62 steps or more"):
            bind(contract_of(stage), p=2**63 - 1)


def test_scatters_are_checked_like_reads():
    shifted = contract_of(V, te.scatter_add((m,), (n,), lambda i: i + 1, lambda i: V[i], name="H"))
    assert bind(shifted, (3,), m=4)
    with pytest.raises(BoundsError, match=r"H .* writes H\[i \+ 1\] at index 3, but H has 3 elements"):
        bind(shifted, (3,), m=3)
    assert checks(contract_of(ids, te.scatter_add((m,), (k,), lambda i: ids[i], lambda i: 1))) == ["outside"]
    with pytest.raises(ShapeError, match=r"the domain of .* is -1"):
        bind(contract_of(te.scatter_add((1,), (m,), lambda i: 0, lambda i: 1)), m=-1)


def recurrence(earlier, first=1, steps=n):
    state = te.placeholder((n,), name="state")
    update = te.compute((steps,), lambda t: state[earlier(t)] + V[t - first], name="update")
    return te.scan(te.compute((first,), lambda t: 0.0, name="init"), update, state), state, update


def test_an_update_is_checked_only_after_the_steps_of_its_init():
    contract = contract_of(V, recurrence(lambda t: t - 2, first=2)[0])
    assert not [line for line in contract.describe() if "reads" in line]
    assert bind(contract, (2,))
    with pytest.raises(ShapeError, match=r"init has more steps than state \(n=1\)"):
        bind(contract, (1,))


def test_an_update_reads_only_earlier_steps():
    contract = contract_of(V, recurrence(lambda t: t - s)[0])
    assert bind(contract, (5,), s=1) and bind(contract, (1,), s=0)
    with pytest.raises(BoundsError, match=r"state\[t - s\] at step 4 during step 4, but a scan reads only earlier"):
        bind(contract, (5,), s=0)
    with pytest.raises(BoundsError, match="at step -1 during step 1"):
        bind(contract, (5,), s=2)
    assert checks(contract_of(V, ids, recurrence(lambda t: ids[0])[0])) == ["outside"]


def test_the_parts_of_a_scan_must_agree():
    with pytest.raises(ShapeError, match=r"update has shape \(m,\), which must be \(n,\) \(m=4, n=5\)"):
        bind(contract_of(V, recurrence(lambda t: t - 1, steps=m)[0]), (5,), m=4)


def test_the_inside_of_a_scan_is_out_of_reach():
    result, state, update = recurrence(lambda t: t - 1)
    with pytest.raises(DefinitionError, match=r"state .* is the state of scan .*, but update .* reads it from outside"):
        contract_of(V, result, update)
    with pytest.raises(DefinitionError, match="so it cannot be an argument"):
        contract_of(V, state, result)


def test_every_stage_counts_whether_or_not_its_elements_are_read():
    shifted = te.compute((n,), lambda i: V[i + 1])
    with pytest.raises(TecompError, match="at index 5"):
        bind(vector(1, lambda i: shifted[0]), (5,))


@pytest.mark.parametrize("size, stride", [(3, 2), (5, 3), (4, 3)])
def test_the_gradient_of_a_strided_window_needs_no_search(size, stride):
    gradient = tecomp.grad(lambda x: (ops.nn.max_pool2d(x, size, stride) ** 2).sum())
    assert "search" not in gradient.explain(np.ones((2, 2, 33, 33), "float32"))


def test_a_short_search_is_native_and_a_long_one_is_still_exact():
    swap = tecomp.build([V, te.compute((n,), lambda i: V[i ^ 1])])
    for length in (6, 200_000):
        x = np.arange(length, dtype="float32")
        np.testing.assert_array_equal(swap(x), x.reshape(-1, 2)[:, ::-1].ravel())
        assert swap._attempt(x[1:]) is NotImplemented
        with pytest.raises(BoundsError):
            swap(x[1:])
    assert swap._attempt(x[:6]).tolist() == [1, 0, 3, 2, 5, 4]
