"""Op libraries: an op travels with its shape checks and its gradient."""

import pickle

import numpy as np
import pytest

import tecomp
from tecomp import ops, te
from tests.storage import samples
from tests.support.processes import run_python


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "ops.tar"
    tecomp.export_op_library(path, samples.specializations())
    return path


@pytest.fixture
def library(path):
    return tecomp.load_op_library(path)


def unary(name, kernel, **attrs):
    op = tecomp.register_op(name, inputs=["x: float64"], outputs=["y: float64"], attrs=attrs)
    op.kernel(device="cpu")(kernel)
    return op


@pytest.fixture
def travel(tmp_path):
    def travel(*specializations):
        tecomp.export_op_library(tmp_path / "ops.so", specializations)
        return tecomp.load_op_library(tmp_path / "ops.so")

    return travel


def test_ops_run_and_differentiate(library):
    samples.check_library(library)


def test_loaded_ops_pickle(library):
    samples.check_library(pickle.loads(pickle.dumps(library)))


def test_it_trains_in_a_process_that_never_saw_the_definition(path):
    code = """
        product = tecomp.load_op_library("ops.tar").signed_product
        x, truth = np.random.default_rng(0).normal(size=(64, 3)), np.array([[1.0], [-2.0], [3.0]])
        step = tecomp.grad(lambda w, x, y: ((product(x, w) - y) ** 2).mean())
        w = np.zeros((3, 1))
        for _ in range(200):
            w -= 0.1 * step(w, x, x @ truth)
        print(w.round(6).ravel().tolist())
        try:
            tecomp.get_op("SignedProduct")
        except tecomp.LibraryError:
            print("not registered")
    """
    assert run_python(code, cwd=path.parent, PATH="").splitlines() == ["[1.0, -2.0, 3.0]", "not registered"]


def test_shapes_are_checked_and_inferred(library):
    with pytest.raises(tecomp.ShapeError):
        library.signed_product(samples.random(2, 3), samples.random(4, 5))
    with pytest.raises(tecomp.ShapeError):
        library.signed_product(te.placeholder((2, 3)), te.placeholder((4, 5)))
    assert library.signed_product(te.placeholder((2, 3)), te.placeholder((3, 5))).shape == (2, 5)
    assert tecomp.infer_shapes(library.signed_product, (3, None), (None, 5)) == [(3, 5)]


def test_a_check_that_only_the_shape_function_makes_travels(travel):
    def square(c):
        c.merge(c.dim(c.input(0), 0), c.dim(c.input(0), 1))
        c.set_output(0, c.input(0))

    op = tecomp.register_op("OnlySquare", inputs=["x: float32"], outputs=["y: float32"], shape_fn=square)
    op.kernel(device="cpu")(lambda x: x + 1)
    loaded = travel(op.specialize(ranks=[2])).only_square
    samples.close(loaded(samples.random(3, 3)), samples.random(3, 3) + 1)
    with pytest.raises(tecomp.ShapeError):
        loaded(samples.random(3, 4))


def test_what_was_not_exported_is_named(library):
    x = samples.random(2, 2)
    with pytest.raises(tecomp.ShapeError, match=r"\[1\] and \[2\], not \[3\]"):
        library.round_through(x[None], step=0.5)
    with pytest.raises(tecomp.LibraryError, match=r"0\.5.*not.*0\.25"):
        library.round_through(x, step=0.25)
    with pytest.raises(tecomp.ArgumentError):
        library.round_through(x.astype("float64"), step=0.5)
    with pytest.raises(tecomp.LibraryError, match="signed_product, round_through"):
        library.product  # noqa: B018
    assert not hasattr(library, "product")


def test_a_gradient_registered_on_a_loaded_op_may_call_loaded_ops_and_stays_there(library, path):
    @tecomp.register_gradient(library.round_through)
    def _(call, grad):
        return [library.round_through(grad * 3.3, step=0.5)]

    def slope(op):
        return tecomp.grad(lambda x: op(x, step=0.5).sum())(samples.random(2)).tolist()

    assert slope(library.round_through) == [3.5, 3.5]
    assert slope(tecomp.load_op_library(path).round_through) == [1, 1]


def test_the_rule_of_an_op_inside_an_op_travels(travel):
    inner = unary("Inner", lambda x: x * x)
    tecomp.register_gradient(inner)(lambda call, grad: [grad * 10])
    outer = travel(unary("Outer", lambda x: inner(x) * 3).specialize(ranks=[1])).outer
    assert tecomp.grad(lambda x: outer(x).sum())(np.ones(2)).tolist() == [30, 30]


def test_second_derivatives_and_a_second_export(travel):
    once = travel(unary("Cube", lambda x: x * x * x).specialize(ranks=[0])).cube
    twice = travel(once.specialize(ranks=[0])).cube
    assert tecomp.grad(tecomp.grad(lambda x: twice(x)))(np.array(2.0)) == 12


def test_several_outputs_integer_inputs_and_hidden_arrays(travel):
    weights = np.array([1.0, 10.0])
    op = tecomp.register_op("Pick", inputs=["x: float64", "ids: int64"], outputs=["y: float64", "top: int64"])
    op.kernel(device="cpu")(lambda x, ids: (x[ids] * ops.asarray(weights).sum(), x.argmax()))
    pick = travel(op.specialize(ranks=[1, 1])).pick
    weights[:] = 0
    x, ids = np.array([1.0, 5.0, 2.0]), np.array([2, 2, 0])
    assert [each.tolist() for each in pick(x, ids)] == [[22, 22, 11], 1]
    assert tecomp.grad(lambda x, ids: pick(x, ids)[0].sum())(x, ids).tolist() == [11, 0, 22]


def test_attributes_of_every_storable_kind_choose_their_form(travel):
    values = [None, "a", False, 0, 0.0, -0.0, float("nan"), (1, (2.5, "b"))]
    op = unary("Choice", lambda x, *, key: x + list(map(repr, values)).index(repr(key)), key=None)
    choice = travel(*[op.specialize(ranks=[0], key=value) for value in values]).choice
    assert [choice(np.zeros(()), key=value) for value in values] == list(range(len(values)))


@pytest.mark.parametrize(
    ("name", "attribute"), [("MyMatMul", "my_mat_mul"), ("Conv2D", "conv2d"), ("RMSNorm", "rms_norm"), ("Or", "or_")]
)
def test_names_become_snake_case(name, attribute, travel):
    assert list(vars(travel(unary(name, lambda x: -x).specialize(ranks=[1])))) == [attribute]


def test_what_cannot_be_stored_is_refused(travel):
    sort = unary("PythonSort", lambda x: te.callback(x.shape, [x], np.sort, dtype="float64"))
    with pytest.raises(tecomp.DefinitionError, match="callback"):
        travel(sort.specialize(ranks=[1]))
    with pytest.raises(tecomp.DefinitionError, match="cannot hold the attribute"):
        travel(unary("Apply", lambda x, *, f: f(x), f=ops.exp).specialize(ranks=[1]))
    with pytest.raises(tecomp.DefinitionError, match="'twin'"):
        travel(*[unary("Twin", lambda x: -x).specialize(ranks=[1]) for _ in range(2)])
    for wrong in ([], [sort]):
        with pytest.raises(tecomp.ArgumentError, match="specialize"):
            travel(*wrong)


def test_a_truncated_library_is_refused(path, tmp_path):
    (tmp_path / "cut.tar").write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(tecomp.LibraryError, match="damaged"):
        tecomp.load_op_library(tmp_path / "cut.tar")
