"""The attributes of what users hold. Each one listed here is kept for good, so a new one must be a decision."""

import inspect

import numpy as np
import pytest

import tecomp
from tecomp import te


def arguments():
    A = te.placeholder((te.var("n"),), name="A")
    return [A, A + 1]


def identity(shape_fn=None):
    op = tecomp.register_op("SurfaceIdentity", ["x: float64"], ["y: float64"], shape_fn=shape_fn)
    op.kernel()(lambda x: x)
    return op


def context():
    seen = []
    tecomp.infer_shapes(identity(lambda c: (seen.append(c), c.set_output(0, c.input(0)))), (2,))
    return seen[0]


def gradient_call():
    seen, op = [], identity()
    tecomp.register_gradient(op)(lambda call, grad: seen.append(call) or [grad])
    x = te.placeholder((2,), "float64")
    te.gradient(op(x), [x])
    return seen[0]


def torch_function():
    pytest.importorskip("torch")
    return tecomp.to_torch(tecomp.jit(lambda x: x))


def public_names(value):
    return {name for name in dir(value) if not name.startswith("_")}


SURFACES = {
    "kernel": (
        lambda: tecomp.build(arguments()),
        "entry_name explain export_library get_source profile time_evaluator",
    ),
    "timing": (
        lambda: tecomp.build(arguments()).time_evaluator()(np.ones(2, "float32")),
        "results mean median std min max gflop_per_s gb_per_s",
    ),
    "loop program": (lambda: tecomp.lower(arguments()), "show"),
    "jit function": (lambda: tecomp.jit(lambda x: x), "explain kernel profile"),
    "gradient function": (lambda: tecomp.grad(lambda x: x), "explain kernel profile"),
    "torch function": (torch_function, ""),
    "op": (identity, "name kernel specialize"),
    "specialization": (lambda: identity().specialize(ranks=[1]), ""),
    "gradient call": (gradient_call, "inputs outputs attrs"),
    "inference context": (
        context,
        "input attr rank dim with_rank with_rank_at_least merge broadcast make_shape scalar vector matrix set_output",
    ),
    "array": (
        lambda: tecomp.nd.empty(2),
        "shape dtype device numpy asnumpy copyto copyfrom flat vec matrix scalar shaped",
    ),
    "device": (tecomp.cpu, "kind number exist sync"),
}


@pytest.mark.parametrize(("make", "names"), SURFACES.values(), ids=SURFACES)
def test_an_object_shows_only_its_documented_attributes(make, names):
    assert public_names(make()) == set(names.split())


def test_an_op_library_shows_only_its_ops(tmp_path):
    tecomp.export_op_library(tmp_path / "ops.tar", [identity().specialize(ranks=[1])])
    assert public_names(tecomp.load_op_library(tmp_path / "ops.tar")) == {"surface_identity"}


@pytest.mark.parametrize("name", [name for name in tecomp.__all__ if name.endswith("Error")])
def test_an_error_adds_no_attribute(name):
    assert public_names(getattr(tecomp, name)("message")) == public_names(Exception())


@pytest.mark.parametrize("kind", [tecomp.Kernel, tecomp.InferenceContext, tecomp.nd.NDArray])
def test_documentation_tools_can_read_the_signature_of_a_class(kind):
    assert inspect.signature(kind).parameters
