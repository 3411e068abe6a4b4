"""The work of a build grows in proportion to the graph. It is counted in Python calls, which no clock disturbs."""

import cProfile
import weakref

import numpy as np
import pytest

import tecomp
from benchmarks.graphs import GRAPHS
from tecomp import ops, te
from tecomp.compiler import variants
from tecomp.ir.loops import For, statements
from tecomp.lowering import pipeline
from tecomp.ops.scatter import scatter
from tecomp.runtime import llvm
from tecomp.transforms import long_sizes


@pytest.fixture
def compiled(monkeypatch):
    """The LLVM IR of each variant, with none taken from an earlier test."""
    sources, compile_object = [], llvm.compile_object
    monkeypatch.setenv("TECOMP_CACHE", "0")
    monkeypatch.setattr(variants, "cached_variant", lambda *args: args[-1]())
    monkeypatch.setattr(variants, "_in_use", weakref.WeakValueDictionary())

    def recording(source, target):
        sources.extend([source] if "@tecomp_variant" in source else [])
        return compile_object(source, target)

    monkeypatch.setattr(llvm, "compile_object", recording)
    return sources


def calls_to_build(graph, count):
    arrays = graph.arrays(count)
    variants._in_use.clear()
    with cProfile.Profile() as profile:
        results = graph.kernel(count)(*arrays)
    graph.check(count, arrays, results)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("concatenate", 33),
        ("concatenate-gradient", 12),
        ("stack", 33),
        ("selects", 40),
        ("reshapes", 8),
        ("halvings", 8),
        ("elements-gradient", 20),
        ("reductions", 4),
        ("shifts", 20),
    ],
)
def test_four_times_the_graph_takes_about_four_times_the_work(name, count, compiled, monkeypatch):
    monkeypatch.setattr(pipeline, "VERIFY", False)
    larger, smaller = calls_to_build(GRAPHS[name], 4 * count), calls_to_build(GRAPHS[name], count)
    assert larger < 6 * smaller


@pytest.mark.parametrize("name", ["stack-gradient", "writes", "outputs"])
def test_functions_that_differ_only_in_constants_are_compiled_once(name, compiled):
    graph = GRAPHS[name]
    arrays = graph.arrays(80)
    graph.check(80, arrays, graph.kernel(80)(*arrays))
    assert len(compiled) <= 12


def test_each_of_a_family_of_functions_reports_its_own_bad_index(compiled):
    x, at = te.placeholder((te.var(), 9), name="x"), te.placeholder((9, te.var()), "int64", name="at")
    kernel = tecomp.build([x, at, *[ops.take(x[:, k], at[k], 0) * (k + 0.5) for k in range(9)]])
    values, indices = np.arange(36, dtype="float32").reshape(4, 9), np.arange(27).reshape(9, 3) % 4
    for k, result in enumerate(kernel(values, indices)):
        np.testing.assert_array_equal(result, values[indices[k], k] * (k + 0.5))
    assert len(compiled) == 3
    indices[7, 1] = 123
    with pytest.raises(tecomp.BoundsError, match="123"):
        kernel(values, indices)


def test_a_long_size_is_named_again_when_a_write_is_split_in_two(monkeypatch):
    monkeypatch.setattr(long_sizes, "_MOST_TERMS", 1)
    monkeypatch.setattr(long_sizes, "_MOST_DEPTH", 2)
    x = te.placeholder((te.var("m"),))
    at, doubled = te.placeholder((te.max(x.shape[0] - 2, 0),), "int64"), x * 2
    moved = scatter(doubled, at.shape, lambda i: (i + 1,), lambda i: doubled[at[i]], "set", distinct=True)
    result = tecomp.build([x, at, moved])(np.arange(5, dtype="float32"), np.array([4, 1, 2]))
    assert result.tolist() == [0, 8, 2, 4, 8]


def test_the_binder_of_many_guarded_reads_has_no_loop_for_each():
    kernel = GRAPHS["concatenate"].kernel(40)
    checks = kernel._contract.binding(False).statements(most_points=100_000)
    assert not any(isinstance(stmt, For) for stmt in statements(checks))
