"""A scientist's jobs: SymPy's equations, SciPy's solvers, and long loops with their gradients.

python -m benchmarks.science
"""

import random

import numpy as np
import sympy
from scipy import integrate, optimize

import tecomp
from benchmarks.measure import check_close, median_time, one_from_child, timed
from benchmarks.report import figure, machine, table

SECONDS = 0.5


def pendulum(states, ours):
    """The mass matrix and the forces of 10 links on a cart."""
    from sympy.physics.mechanics import models

    kane, rng = models.n_link_pendulum_on_cart(10, cart_force=False), np.random.default_rng(0)
    equations = kane.mass_matrix.row_join(kane.forcing)
    state, parameters = [*kane.q, *kane.u], sorted(equations.free_symbols - {kane.q[0].args[0]}, key=str)
    values = rng.random((len(state), states) if states > 1 else len(state)), rng.random(len(parameters))
    function = theirs = sympy.lambdify([state, parameters], list(equations), cse=True)
    if ours:
        function = tecomp.lambdify([state, parameters], equations)
        check_close(function(*values).ravel(), np.ravel(np.broadcast_arrays(*theirs(*values))))
    yield median_time(lambda: function(*values), SECONDS)


def _library(ours):
    """NumPy's functions, and what compiles a function, its gradient, its Jacobian and its Hessian."""
    if ours:
        return np, tecomp.jit, tecomp.grad, tecomp.jacobian, tecomp.hessian
    import jax

    def compiled(transform):
        return lambda *args: jax.jit(transform(*args))

    jax.config.update("jax_enable_x64", True)
    return jax.numpy, jax.jit, *map(compiled, (jax.grad, jax.jacfwd, jax.hessian))


def solver(name, ours):
    """The first solution, with its compilation, and a later one."""
    xp, jit, grad, jacobian, hessian = _library(ours)
    times = np.linspace(0, 4, 2000)

    def van_der_pol(t, y):
        return xp.array([y[1], 1000 * (1 - y[0] ** 2) * y[1] - y[0]])

    def misfit(p):
        return p[0] * xp.exp(-p[1] * times) * xp.cos(p[2] * times) - measured

    def valley(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    measured = 2 * np.exp(-0.7 * times) * np.cos(3 * times)
    if name == "solve_ivp":
        call, args = integrate.solve_ivp, (jit(van_der_pol), (0, 1000), [2.0, 0])
        options = {"method": "Radau", "jac": jacobian(van_der_pol, 1)}
    elif name == "least_squares":
        call, args, options = optimize.least_squares, (jit(misfit), [1.0, 1, 2.5]), {"jac": jacobian(misfit)}
    else:
        call, args = optimize.minimize, (jit(valley), np.zeros(50))
        options = {"method": "trust-exact", "jac": grad(valley), "hess": hessian(valley)}
    first, result = timed(lambda: call(*args, **options))
    assert result.success
    yield first, median_time(lambda: call(*args, **options), SECONDS)


def _runge_kutta_step(xp, y, rate):
    def slope(y):
        return xp.stack([y[1], -rate * xp.sin(y[0])])

    a = slope(y)
    b = slope(y + 0.0005 * a)
    c = slope(y + 0.0005 * b)
    return y + 0.001 / 6 * (a + 2 * b + 2 * c + slope(y + 0.001 * c))


def runge_kutta(ours):
    """The gradient of 10,000 steps: its first call, a later one, and its value."""
    xp, _, grad, _, _ = _library(ours)

    def looped(y, rate):
        for _ in range(10_000):
            y = _runge_kutta_step(np, y, rate)
        return y[0]

    def scanned(y, rate):
        from jax import lax

        return lax.scan(lambda y, _: (_runge_kutta_step(xp, y, rate), None), y, length=10_000)[0][0]

    gradient = grad(looped if ours else scanned, 1)
    first, value = timed(lambda: float(gradient(np.array([1.0, 0]), 9.8)))
    yield first, median_time(lambda: float(gradient(np.array([1.0, 0]), 9.8)), SECONDS), value


def heat(steps):
    """The time to compile a 2-D solver."""

    @tecomp.jit
    def solve(u):
        for _ in range(steps):
            u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])

    first, second = [timed(lambda: solve(np.eye(32)))[0] for _ in range(2)]
    yield first - second


def large_formula(operations):
    """The time to compile the rates of a random network of reactions. Each has about five operations."""
    rng, species = random.Random(0), sympy.symbols("c:400")
    rates = [[] for _ in species]
    for _ in range(operations // 5):
        a, b, product = rng.sample(range(len(species)), 3)
        flow = sympy.Mul(rng.random(), species[a], species[b], evaluate=False)
        for place in (a, b, product):
            rates[place].append(flow)
    formulas = sympy.Array([sympy.Add(*terms, evaluate=False) for terms in rates])
    yield timed(lambda: tecomp.lambdify([species], formulas)(np.ones(len(species))))[0]


def main():
    def both(function, *args):
        return [one_from_child(function, *args, ours) for ours in (True, False)]

    def row(label, peer, mine, theirs):
        return [label, peer, 1e3 * mine, 1e3 * theirs, theirs / mine]

    rows = [row(f"pendulum, {count:,} at once", "SymPy", *both(pendulum, count)) for count in (1, 10_000)]
    jobs = {name: both(solver, name) for name in ("solve_ivp", "least_squares", "minimize")}
    jobs["gradient of 10,000 steps"] = mine, theirs = both(runge_kutta)
    check_close(mine[2], np.array(theirs[2]))
    for name, (mine, theirs) in jobs.items():
        rows += [row(f"{name}, {when}", "JAX", mine[k], theirs[k]) for k, when in enumerate(["first", "later"])]
    print(machine(), table(["Time (ms)", "Peer", "tecomp", "Its", "Speed-up"], rows), sep="\n\n", end="\n\n")
    for steps in (50, 50_000):
        print(f"A heat solver of {steps:,} steps compiles in {figure(one_from_child(heat, steps))} s.")
    print(f"A formula of 300,000 operations compiles in {figure(one_from_child(large_formula, 300_000))} s.")


if __name__ == "__main__":
    from benchmarks import science  # a child process finds its function by the name of its module

    science.main()
