import numpy as np
import pytest
from hypothesis import strategies as st

import tecomp
from tecomp import ops, te
from tecomp.ir import graph
from tests.ops.agreement import agrees, arrays, filled, for_all, rearranges, shapes, sizes


@st.composite
def matrices(draw):
    m, k, n = draw(sizes), draw(sizes), draw(sizes)
    batches = st.sampled_from([(), (), (2,), (1,), (3, 1), (3, 2), (0,), (4,)])
    left = st.one_of(batches.map(lambda batch: (*batch, m, k)), st.sampled_from([(k,), (m, k), (m, 1), ()]))
    right = st.one_of(batches.map(lambda batch: (*batch, k, n)), st.sampled_from([(k,), (k, n)]))
    return draw(arrays(left)), draw(arrays(right))


@for_all(matrices(), examples=100)
def test_matmul(operands):
    agrees(lambda xp, a, b: xp.matmul(a, b), *operands)


@pytest.mark.parametrize("flips", [(True, False), (False, True), (True, True)])
def test_matmul_of_transposes(flips):
    def plainly(*operands):
        return np.matmul(*[x.mT if flip else x for x, flip in zip(operands, flips, strict=True)])

    agrees(lambda xp, a, b: xp.matmul(a, b, *flips), filled((2, 3, 3)), filled((3, 3)), reference=plainly)


@for_all(arrays(), arrays(), st.data())
def test_tensordot_outer_and_dot(x, y, data):
    order = data.draw(st.permutations(range(x.ndim)))
    count = data.draw(st.integers(0, x.ndim))
    turned = filled(tuple(x.shape[axis] for axis in order), y.dtype.name)
    rearranges(lambda xp, a, b: xp.tensordot(a, b, (order[:count], list(range(count)))), x, turned)
    rearranges(lambda xp, a, b: xp.tensordot(a, b, count), x, y)
    rearranges(lambda xp, a, b: xp.outer(a, b), x, y)
    rearranges(lambda xp, a, b: np.dot(a, b), x, y)


@st.composite
def summations(draw):
    extents = {letter: draw(sizes) for letter in "abcD"}
    batch, dtype = draw(shapes(0, 2)), draw(st.sampled_from(["float64", "int8", "bool", "complex128", "uint32"]))
    terms, operands = [], []
    for seed in range(draw(st.integers(1, 4))):
        letters = draw(st.lists(st.sampled_from("abcD"), max_size=3))
        broadcast = draw(st.sampled_from([None] * 3 + list("abcD")))
        shape = [1 if letter == broadcast else extents[letter] for letter in letters]
        if draw(st.integers(0, 3)) == 0:
            place = draw(st.integers(0, len(letters)))
            letters.insert(place, "...")
            shape[place:place] = batch[draw(st.integers(0, 1)) :]
        terms.append("".join(letters))
        operands.append(filled(tuple(shape), dtype, seed))
    used = sorted(set("".join(terms)) - {"."})
    output = "".join(draw(st.permutations(used))[: draw(st.integers(0, 4))])
    return ",".join(terms) + draw(st.sampled_from(["", f"->...{output}", f" -> {output}...", f"->{output}"])), operands


@for_all(summations(), examples=100)
def test_einsum(case):
    subscripts, operands = case
    agrees(lambda xp, *tensors: xp.einsum(subscripts, *tensors), *operands)


def test_einsum_with_sublists_and_mixed_dtypes():
    agrees(
        lambda xp, a, b: xp.einsum(a, [..., 0, 1], b, [1, 2], [..., 2, 0]), filled((2, 3, 4)), filled((4, 5), "int8")
    )
    agrees(lambda xp, a: xp.einsum(a, [30, 1]), filled((3, 4)))


@pytest.mark.parametrize("subscripts", ["ij,jk->iz", "ij,jk->ii", "ij", "ijk,jk", "i,jk", "i1,jk", "i..j,jk", "ii,jk"])
def test_bad_subscripts(subscripts):
    agrees(lambda xp, a, b: xp.einsum(subscripts, a, b), filled((2, 3)), filled((3, 4)))


def test_einsum_contracts_in_pairs_and_the_cheapest_first():
    n = te.var("n")
    A, B, x = te.placeholder((n, n)), te.placeholder((n, n)), te.placeholder((n,))
    stages = [op for op in graph.operations([ops.einsum("ij,jk,k->i", A, B, x).node]) if op.inputs]
    assert [(len(op.inputs), len(op.shape)) for op in stages] == [(2, 1), (2, 1)]


def test_a_mismatch_names_both_operands():
    with pytest.raises(tecomp.ShapeError, match=r"A of shape \(2, 3\) and B of shape \(4, 5\)"):
        te.placeholder((2, 3), name="A") @ te.placeholder((4, 5), name="B")
