"""How variables get their values, and the sizes that are refused."""

import numpy as np
import pytest

from tecomp import BoundsError, DefinitionError, ShapeError, ops, te
from tecomp.contract import Refusal
from tecomp.ir import limits
from tests.contract.calls import Call, bind, contract_of, node

m, n, k, p, q = map(te.var, "mnkpq")


def inputs(*shapes):
    """A contract whose only conditions are the shapes of its inputs."""
    tensors = [te.placeholder(shape, name=name) for name, shape in zip("ABCDE", shapes, strict=False)]
    return contract_of(*tensors, te.compute((), lambda: 1.0))


def filled(shape, **options):
    return contract_of(te.compute(shape, lambda *i: 1.0, name="B", **options))


@pytest.mark.parametrize(
    ("declared", "actual", "values"),
    [
        ([(m, n)], [(3, 0)], {"m": 3, "n": 0}),
        ([(2 * n + 1,)], [(7,)], {"n": 3}),
        ([(8 * m,)], [(24,)], {"m": 3}),
        ([(10 - n,)], [(12,)], {"n": -2}),
        ([(m * n,), (n,)], [(12,), (4,)], {"m": 3, "n": 4}),
        ([(m * n + k,), (n + k,), (k,)], [(14,), (6,), (2,)], {"m": 3, "n": 4, "k": 2}),
        ([(m * n,), (n,), (m + n,)], [(0,), (0,), (5,)], {"m": 5, "n": 0}),
        ([(m * n,), (m * k,), (n, k)], [(0,), (6,), (0, 2)], {"m": 3, "n": 0, "k": 2}),
        ([(m * n,), (m + p,), (p * k,), (n, k)], [(0,), (7,), (8,), (0, 2)], {"m": 3, "n": 0, "p": 4, "k": 2}),
        ([(m * n,), (m + p,), (p * k,), (n, k)], [(6,), (7,), (0,), (2, 0)], {"m": 3, "n": 2, "p": 4, "k": 0}),
        ([(m + n // 2, n)], [(5, 5)], {"m": 3, "n": 5}),
        ([(te.var("w", "int32") + 1,)], [(5,)], {"w": 4}),
    ],
)
def test_variables_are_solved_from_shapes(declared, actual, values):
    assert bind(inputs(*declared), *actual) == values


@pytest.mark.parametrize(
    ("declared", "actual", "message"),
    [
        ([(8 * m,)], [(25,)], r"A \(test_binding.py:\d+\) has shape \(8 \* m,\).* no m makes 8 \* m equal 25"),
        ([(m, 4)], [(2, 5)], r"A .* got an array of shape \(2, 5\): axis 1 has size 5, not 4"),
        ([(m, k), (k, n)], [(2, 3), (4, 5)], r"B .* axis 0 has size 4, not 3, which is k according to axis 1 of A"),
        ([(m, n), (m * n,)], [(2, 3), (7,)], r"B .* axis 0 has size 7, not 6 \(m=2, n=3\)"),
        ([(m, n)], [(6,)], r"A .* has rank 2 and shape \(m, n\), but got an array of rank 1, \(6,\)"),
        ([(m * n,), (n,)], [(0,), (0,)], r"m cannot be found from m \* n, .* multiplied by 0; pass m=… by name"),
        ([(n * n,)], [(9,)], r"f: the arrays do not determine n; pass n=… by name"),
        ([(te.size_var("z") + 5,)], [(3,)], r"z is a size, but is -2"),
        ([(te.var("w", "int8"),)], [(257,)], r"no w makes .* equal 257"),
        ([(m, n), (m * n,)], [(2**32, 2**32), (0,)], r"B .* its size on axis 0, m \* n, overflows int64"),
    ],
)
def test_wrong_shapes_are_explained(declared, actual, message):
    with pytest.raises(ShapeError, match=message):
        bind(inputs(*declared), *actual)


def test_a_named_variable_is_used_and_checked():
    contract = inputs((m * n,), (n,))
    assert bind(contract, (0,), (0,), m=7) == {"m": 7, "n": 0}
    with pytest.raises(ShapeError, match="has size 12, not 28"):
        bind(contract, (12,), (4,), m=7)


def test_outputs_bind_variables_when_they_are_given():
    contract = filled((p, 2 * q))
    assert bind(contract, (3, 8)) == {"p": 3, "q": 4}
    assert contract.shape(contract.outputs[0], {node(p): 3, node(q): 4}) == (3, 8)
    assert contract.binding(False, [node(p)]).missing == (node(q),)


def test_variables_with_one_name_stay_apart():
    first, second, third = [te.var("n") for _ in range(3)]
    A = te.placeholder((first, second))
    contract = contract_of(A, te.compute((third,), lambda i: 1.0))
    assert contract.keywords == {"n": node(third)}
    values = contract.bind({node(A): (3, 5)}, {node(third): 7})
    assert [values[node(var)] for var in (first, second, third)] == [3, 5, 7]
    with pytest.raises(ShapeError, match="several variables are called n"):
        bind(filled((first, second)))


def test_variables_are_in_order_of_appearance_and_include_those_of_reducers():
    weight, scale = te.var("weight", "float32"), te.var("scale", "float32")
    A, r = te.placeholder((q, m)), te.reduce_axis((0, m))
    damped = te.comm_reducer(lambda a, b: a + b + weight, lambda dtype: te.const(0, dtype))
    contract = contract_of(A, te.compute((q,), lambda i: damped(A[i, r], axis=r) * scale), k)
    assert [var.name for var in contract.variables] == ["k", "q", "m", "weight", "scale"]


@pytest.mark.parametrize(
    ("size", "values", "message"),
    [
        (
            n - 4,
            {"n": 3},
            r"B \(test_binding.py:\d+\): its size on axis 0, n - 4, is -1, but must not be negative \(n=3\)",
        ),
        (n // k, {"n": 3, "k": 0}, r"n // k, has a divisor of 0 \(n=3, k=0\)"),
        (n // k, {"n": -(2**63), "k": -1}, "overflows int64"),
        (n * k, {"n": 2**32, "k": 2**32}, "overflows int64"),
        (n + k, {"n": -(2**63), "k": -(2**63)}, "overflows int64"),
        (1 << n, {"n": 64}, "overflows int64"),
        (n**k, {"n": 2, "k": 64}, "overflows int64"),
        (n, {"n": 2**61}, r"B .* is too large: a float32 array of shape \(2305843009213693952,\)"),
    ],
)
def test_sizes_that_make_no_sense_are_refused(size, values, message):
    with pytest.raises(ShapeError, match=message):
        bind(filled((size,)), **values)


def test_a_divisor_in_the_arm_not_taken_may_be_zero():
    contract = filled((te.if_then_else(k > 0, n // k, 0),))
    assert bind(contract, (0,), n=5, k=0) == {"n": 5, "k": 0}


def test_a_stage_too_large_to_address_is_a_memory_error():
    big = te.compute((n, n), lambda i, j: 1.0, name="big")
    with pytest.raises(MemoryError, match=r"big .* too large"):
        bind(contract_of(te.compute((), lambda: big[0, 0])), n=2**32)


def test_compiled_checks_refuse_a_negative_array_size():
    assert Call(inputs((n,)), (-1,)).status() == Refusal.SHAPE


def test_requirements_are_checked_without_wrapping():
    contract = filled((), requires=[p * q == m * n])
    assert bind(contract, p=6, q=2, m=3, n=4)
    with pytest.raises(ShapeError, match=r"B .* requires p \* q == m \* n, which does not hold \(m=3, n=4, p=5, q=4\)"):
        bind(contract, p=5, q=4, m=3, n=4)
    with pytest.raises(ShapeError, match="which overflows int64"):
        bind(contract, p=2**32, q=2**32, m=0, n=4)


def test_constants_are_refused_by_the_build():
    with pytest.raises(ShapeError, match="requires False"):
        filled((), requires=[False])


def test_an_operator_brings_its_own_message_and_error():
    A = te.placeholder((n,), name="A")
    with pytest.raises(BoundsError, match=r"index 3 is out of bounds for axis 0 of A.*\(n=3\)"):
        bind(contract_of(A, A[3] + A), (3,))


def test_sizes_that_must_be_equal_become_one():
    A, B, C = [te.placeholder((size,)) for size in (m, n, k)]
    contract = contract_of(A, B, C, (C + B) + (B + A))
    assert {contract.facts.simplify(node(size)) for size in (m, n, k)} == {node(m)}


def test_hidden_inputs_are_listed():
    A = te.placeholder((n,))
    weights = np.ones(4, "float32")
    (hidden,) = contract_of(A, A * ops.asarray(weights)).hidden
    assert hidden.op.array is weights


def test_senseless_argument_lists_are_explained():
    A, other = te.placeholder((n,), name="A"), te.placeholder((n,), name="other")
    B = te.compute((n,), lambda i: A[i] * 2, name="B")
    z = te.var("z", "int32")
    for args, message in [
        ((A,), "f: the argument list has no computed tensor"),
        ((), "no computed tensor"),
        ((A, A, B), "A is in the argument list twice"),
        ((A, B, z, z), "z is in the argument list twice"),
        ((other, B), r"B \(test_binding.py:\d+\) reads A \(test_binding.py:\d+\), which is not in the argument list"),
        ((A, B, 3), "argument 2 must be a tensor or a variable"),
        ((A, B, n + 1), "argument 2 must be a tensor or a variable"),
        ((A, B, B.op.axis[0]), "i is a loop index"),
    ]:
        with pytest.raises(DefinitionError, match=message):
            contract_of(*args)


def test_the_number_of_stages_is_limited(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STAGES", 3)
    A = te.placeholder((n,))
    assert contract_of(A, A + 1 + 1 + 1).outputs
    with pytest.raises(DefinitionError, match="has 4 stages, and the limit is 3"):
        contract_of(A, A + 1 + 1 + 1 + 1)
