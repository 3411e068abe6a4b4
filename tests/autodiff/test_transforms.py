"""`vmap`, `jvp`, `vjp`, `jacobian` and `hessian`, against Python loops and finite differences of the plain function."""

import pickle

import numpy as np
import pytest

import tecomp
from tecomp import grad, hessian, jacobian, jit, jvp, ops, te, vjp, vmap

RNG = np.random.default_rng(0)
W = RNG.normal(size=(3, 3))


def random(*shape):
    return RNG.uniform(0.3, 1.3, shape)


def close(got, wanted, tolerance=1e-6):
    assert np.shape(got) == np.shape(wanted)
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


def differences(f, x, step=1e-6):
    units = np.eye(x.size).reshape(-1, *x.shape) * step
    columns = [(np.asarray(f(x + unit)) - f(x - unit)) / (2 * step) for unit in units]
    return np.stack(columns, -1).reshape(*np.shape(columns[0]), *x.shape)


def written(x):
    y = x * 2
    y[1:] *= y[:-1]
    np.add.at(y, [0, 0, 2], x)
    np.maximum.at(y, [1, 1, 0], 3 * x)
    y[[2, 2]] = np.sin(y[:2])
    return y


def iterated(x):
    root = x + 1
    while abs(root * root - x).max() > 1e-12:
        root = (root + x / root) / 2
    for i in range(1, len(x)):
        if root[i] > 0.9:
            root[i] *= root[i - 1]
    return root + x[x > 0.8].sum()


FUNCTIONS = {
    "loops": iterated,
    "elementwise": lambda x: np.where(x > 0.8, np.sqrt(x), x**3) / x[::-1],
    "contraction": lambda x: np.tanh(W @ x) @ np.outer(x, x),
    "reductions": lambda x: np.stack([x.max(), x.prod(), x.std(), x[x.argmin()]]),
    "scan": lambda x: np.cumsum(x * x[0]),
    "fewer outputs": lambda x: np.exp(x)[1:] * x.sum(),
    "writes": written,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_transform_agrees_with_the_plain_function(name):
    f, x, batch = FUNCTIONS[name], random(3), random(4, 3)
    wanted = differences(f, x)
    tangent, cotangent = random(3), random(len(wanted))
    close(vmap(f)(batch), [f(row) for row in batch])
    close(jacobian(f)(x), wanted)
    value, pullback = vjp(f, x)
    close(value, f(x))
    close(pullback(cotangent)[0], cotangent @ wanted)
    close(jvp(f, [x], [tangent]), [f(x), wanted @ tangent])


@pytest.mark.parametrize("name", ["contraction", "scan", "writes"])
def test_transforms_compose(name):
    def loss(x):
        return (FUNCTIONS[name](x) ** 2).sum()

    x, batch, slope = random(3), random(2, 3), grad(loss)
    second = differences(slope, x)
    close(hessian(loss)(x), second, 1e-5)
    close(grad(lambda x: jvp(loss, [x], [np.ones(3)])[1])(x), second.sum(0), 1e-5)
    close(vmap(slope)(batch), list(map(slope, batch)))
    close(grad(lambda batch: vmap(loss)(batch).sum())(batch), list(map(slope, batch)))


def test_axes_and_containers():
    a, b = random(2, 5, 3), random(3)
    f = vmap(
        lambda p, k: {"sum": p["a"] @ p["b"] * k, "same": p["b"]},
        ({"a": 1, "b": None}, None),
        {"sum": -1, "same": None},
    )
    got = f({"a": a, "b": b}, 2.0)
    close(got["sum"], a @ b * 2)
    close(got["same"], b)
    close(vmap(vmap(np.multiply, (None, 0)), (0, None))(b, a[0, :, 0]), np.outer(b, a[0, :, 0]))
    close(vmap(lambda row: 1.5)(a), [1.5, 1.5])


def test_a_loop_may_carry_what_is_the_same_for_all_examples():
    def counted(row):
        steps = 0.5
        for i in range(len(row)):
            row[i], steps = row[i] * steps, steps * 2
        return row, steps

    rows, steps = vmap(counted)(W)
    close(rows, W * [0.5, 1, 2])
    close(steps, [4, 4, 4])


def test_one_trace_serves_every_batch_size():
    traces = []
    f = vmap(lambda row: traces.append(1) or row.sum())
    for size in (2, 7, 100, 1, 0):
        close(f(np.ones((size, 3))), np.full(size, 3))
    assert len(traces) == 3  # sizes 0 and 1 have their own


def test_shapes_are_those_of_jax():
    a, k = random(2, 3), 0.5
    (by_a, by_k), (total_by_a, total_by_k) = jacobian(lambda a, k: (a.T * k, a.sum()), (0, 1))(a, k)
    close(by_a, differences(lambda a: a.T * k, a))
    close(by_k, a.T)
    close(total_by_a, np.ones((2, 3)))
    close(total_by_k, 0)
    blocks = hessian(lambda p: p["x"].sum() * p["y"] ** 2)({"x": a, "y": 3.0})
    close(blocks["x"]["x"], np.zeros((2, 3, 2, 3)))
    close(blocks["y"]["x"], np.full((2, 3), 6))
    assert jacobian(np.sin)(np.ones(2, "float16")).dtype == "float16"


def test_the_mode_follows_the_sizes_of_each_call():
    f = jacobian(lambda x, a: np.sin(a @ x))
    for rows, columns in [(2, 5), (5, 2), (3, 9)]:
        x, a = random(columns), random(rows, columns)
        close(f(x, a), np.cos(a @ x)[:, None] * a)


def test_a_pullback_keeps_what_its_call_saw():
    x, pullbacks = np.ones(4), []
    for gain in (2.0, 3.0, 4.0):
        pullbacks.append(vjp(lambda x: x * x * gain, x)[1])  # noqa: B023
    value, noisy = vjp(lambda x: x * np.random.rand(4), x)
    x[:] = 0
    close([each(np.ones(4))[0][0] for each in pullbacks], [4, 6, 8])
    close(noisy(np.ones(4))[0], value)
    close(vmap(pullbacks[0])(np.eye(4))[0], 4 * np.eye(4))
    with pytest.raises(tecomp.ShapeError):
        noisy(np.ones(5))


def test_products_inside_a_jit_function():
    @jit
    def both(x, scale):
        value, pullback = vjp(lambda x: np.sin(x) * scale, x)
        return value, pullback(x)[0], jvp(lambda k: x * k * k, [scale], [1.0])[1]

    x = random(3)
    close(both(x, 2.0), [2 * np.sin(x), 2 * x * np.cos(x), 4 * x])


def test_no_transform_changes_an_argument():
    def doubled(x):
        x *= 2
        return x

    x = np.ones((2, 2))
    results = [vmap(doubled)(x), jacobian(doubled)(x), jvp(doubled, [x], [x])[1], vjp(doubled, x)[1](x)[0]]
    assert [result.max() for result in results] == [2] * 4 and (x == 1).all()


def test_stop_gradient_holds_in_both_modes():
    f, x = (lambda x: x * ops.stop_gradient(x)), random(3)
    close(jacobian(f)(x), np.diag(x))
    close(grad(lambda x: vmap(f)(x).sum())(x), x)


def test_a_registered_gradient_serves_every_transform():
    snap = tecomp.register_op("SnapScaled", inputs=["x: float64", "k: float64"], outputs=["y: float64"])
    snap.kernel()(lambda x, k: ops.round(x) * k)
    tecomp.register_gradient(snap)(lambda call, g: [g * call.inputs[1], g * call.inputs[0]])
    x, k = random(2, 3), random(3)
    close(jacobian(lambda x: snap(x, k))(x[0]), np.diag(k))
    by_x, by_k = grad(lambda x, k: vmap(snap, (0, None))(x, k).sum(), (0, 1))(x, k)
    close(by_x, [k, k])
    close(by_k, x.sum(0))


def test_a_stage_in_python_runs_once_for_each_example():
    x = random(3, 4)
    close(vmap(lambda row: te.callback(row.shape, [row * 2], np.sort) + 1)(x), np.sort(x * 2) + 1)
    with pytest.raises(tecomp.GradientError, match="Python"):
        jvp(lambda row: te.callback(row.shape, [row], np.sort), [x], [x])


def test_an_error_in_any_example_is_raised():
    pick = vmap(lambda row, at: row[at])
    close(pick(W, np.array([2, 0, -1])), W[[0, 1, 2], [2, 0, -1]])
    with pytest.raises(IndexError):
        pick(W, np.array([2, 3, 0]))
    with pytest.raises(IndexError):
        vmap(lambda row, at: (row[at], row)[1])(W, np.array([2, 3, 0]))  # although nothing uses the element
    with pytest.raises(ZeroDivisionError):
        vmap(lambda k: 7 // int(k))(np.array([1, 0]))


def test_a_transformed_function_pickles():
    close(pickle.loads(pickle.dumps(vmap(jacobian(written))))(W)[1], differences(written, W[1]))


def shares_a_write(row):
    W[0] += row


def shares_a_name(row):
    global latest
    latest = row.sum()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: vmap(np.add)(np.ones(3), np.ones(4)), tecomp.ShapeError, "batch size"),
        (lambda: vmap(np.add)(np.ones(3), 2.0), tecomp.ShapeError, "no axis to map"),
        (lambda: vmap(np.sin, 1)(np.ones(3)), tecomp.ShapeError, "out of range"),
        (lambda: vmap(np.sin, (None,))(np.ones(3)), tecomp.ArgumentError, "is mapped"),
        (lambda: vmap(np.sin, (0, 0))(np.ones(3)), tecomp.ArgumentError, "2 items"),
        (lambda: vmap(np.sin, "rows"), tecomp.DefinitionError, "integers and None"),
        (lambda: vmap(np.sin, 0, None)(np.ones(3)), tecomp.ShapeError, "differs between"),
        (lambda: vmap(np.sin, 0, (0, 0))(np.ones(3)), tecomp.ArgumentError, "not nested like"),
        (lambda: vmap(shares_a_write)(np.ones((2, 3))), tecomp.DefinitionError, "all examples share"),
        (lambda: vmap(shares_a_name)(np.ones((2, 3))), tecomp.DefinitionError, "all examples share"),
        (lambda: jvp(np.sin, np.ones(3), np.ones(3)), tecomp.ArgumentError, "tuples or lists"),
        (lambda: jvp(np.sin, [np.ones(3)], []), tecomp.ArgumentError, "nested like"),
        (lambda: jvp(np.sin, [np.ones(3)], [np.ones(4)]), tecomp.ShapeError, "shape of"),
        (lambda: jacobian(np.sin)(np.arange(3)), tecomp.GradientError, "real floats"),
        (lambda: jacobian(lambda x: abs(x * 1j))(np.ones(3)), tecomp.GradientError, "complex"),
    ],
)
def test_misuse_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_scipys_solvers_take_the_functions_directly():
    optimize, integrate = pytest.importorskip("scipy.optimize"), pytest.importorskip("scipy.integrate")

    def valley(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    def misfit(p, t, y):
        return p[0] * np.exp(-p[1] * t) - y

    def decay(t, y):
        return -y * y

    t = np.linspace(0, 1, 9)
    close(
        optimize.minimize(jit(valley), np.zeros(3), jac=grad(valley), hess=hessian(valley), method="trust-exact").x,
        [1] * 3,
        1e-3,
    )
    close(optimize.least_squares(jit(misfit), [1.0, 1.0], jacobian(misfit), args=(t, 2 * np.exp(-3 * t))).x, [2, 3])
    solution = integrate.solve_ivp(jit(decay), (0, 1), [1.0, 3.0], "Radau", jac=jacobian(decay, 1), rtol=1e-8)
    close(solution.y[:, -1], [0.5, 0.75], 1e-5)
