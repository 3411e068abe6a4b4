"""Code for edges is compiled when a call first needs it, and leaving it out changes no value."""

import weakref

import numpy as np
import pytest

import tecomp
from tecomp import ops, te
from tecomp.compiler import variants
from tecomp.runtime import llvm

FORMULAS = {
    "matmul": lambda a, b: a @ b,
    "row sums": lambda a, b: ops.sum(a, axis=1),
    "map": lambda a, b: ops.exp(a),
}


@pytest.fixture
def compiled(monkeypatch):
    sources, compile_object = [], llvm.compile_object
    monkeypatch.setattr(variants, "cached_variant", lambda *args: args[-1]())
    monkeypatch.setattr(variants, "_in_use", weakref.WeakValueDictionary())

    def recording(source, target):
        sources.extend([source] if "@tecomp_variant" in source else [])
        return compile_object(source, target)

    monkeypatch.setattr(llvm, "compile_object", recording)
    return sources


def built(formula):
    m, k, n = te.var("m"), te.var("k"), te.var("n")
    a, b = te.placeholder((m, k)), te.placeholder((k, n))
    kernel = tecomp.build([a, b, formula(a, b)])

    def call(m, k, n):
        rng = np.random.default_rng(0)
        return kernel(rng.standard_normal((m, k), "float32"), rng.standard_normal((k, n), "float32"))

    return call


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
def test_whole_tiles_take_less_code_and_give_the_same_bits(formula, compiled):
    call = built(formula)
    whole = call(192, 256, 384)
    call(193, 259, 385)
    assert len(compiled) == 2 and len(compiled[0]) < len(compiled[1])

    variants._in_use.clear()
    call = built(formula)
    call(193, 259, 385)
    np.testing.assert_array_equal(call(192, 256, 384), whole)


def test_nothing_is_assumed_of_a_size_that_has_varied(compiled):
    call = built(FORMULAS["matmul"])
    for n in (384, 400, 408, 409, 512, 511):
        call(192, 256, n)
    assert len(compiled) == 2
