"""Measure the worst error of each special function against mpmath, and print a Markdown table.

    python scripts/measure_special.py [--samples N] [--target TARGET]

Errors are in units in the last place. Near a zero that is not exact, they are units of the function's size nearby.
"""

import argparse
import math
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

import tecomp
from tecomp import te


class Special(NamedTuple):
    exact: Callable
    ranges: list  # of arguments; each gets an equal share
    promise: float  # for float64; float32 is within 4
    orders: tuple = (None,)
    scale: Callable = lambda *_: 0  # a smaller value counts as this large


def _swing(order, x):
    return 1 / math.sqrt(abs(x)) if abs(x) > max(order, 0.5) else 0


def _near_a_zero(order, x):
    """The size of a polygamma function's terms, where they cancel."""
    return math.factorial(order) * 2 ** (order + 1) if x < 0 or (order == 0 and x < 8) else 0


ORDERS = (0, 1, 2, 5, 16)
SPECIALS = {
    "erfc": Special(mp.erfc, [(-6, 1), (0, 6), (5, 27.5)], 6),
    "erfinv": Special(mp.erfinv, [(-1, 1), (0, 1e-9), (0.99, 1), (1 - 1e-7, 1), (1 - 1e-14, 1)], 4),
    "sinc": Special(mp.sincpi, [(-0.5, 0.5), (-4, 4), (0, 1e6)], 4),
    "gamma": Special(mp.gamma, [(0, 4), (-20, 20), (0, 171)], 10),
    "loggamma": Special(lambda x: mp.log(abs(mp.gamma(x))), [(0, 4), (-20, 20), (0, 1e9)], 10),
    "digamma": Special(mp.digamma, [(0, 4), (-20, 20), (0, 1e9)], 6, scale=lambda x: _near_a_zero(0, x)),
    "polygamma": Special(mp.polygamma, [(0, 4), (-6, 20), (0, 1e4)], 64, (1, 2, 5, 16), _near_a_zero),
    "besselj": Special(mp.besselj, [(-2, 2), (0, 30), (0, 1e4)], 32, ORDERS, _swing),
    "bessely": Special(mp.bessely, [(0, 2), (0, 30), (0, 1e4)], 32, ORDERS, _swing),
    "besseli": Special(mp.besseli, [(-2, 2), (0, 30), (0, 140), (0, 713)], 64, ORDERS),
    "besselk": Special(mp.besselk, [(0, 2), (0, 30), (0, 700)], 16, ORDERS),
}


@mp.workprec(80)
def worst_error(name, dtype, target, count):
    special, info, rng = SPECIALS[name], np.finfo(dtype), np.random.default_rng(0)
    x = np.concatenate([rng.uniform(*ends, count // len(special.ranges)) for ends in special.ranges]).astype(dtype)
    X, orders = te.placeholder((te.var("n"),), dtype), [() if n is None else (n,) for n in special.orders]
    outputs = te.compute(X.shape, lambda i: [getattr(te, name)(*order, X[i]) for order in orders])
    results = np.reshape(tecomp.build([X, *outputs], target=target)(x), (len(orders), -1))
    worst = 0
    for order, values in zip(orders, results, strict=True):
        for at, got in zip(x.tolist(), values.tolist(), strict=True):
            exact = special.exact(*order, at)
            if abs(exact) > float(info.max):
                error = 0 if got == math.copysign(math.inf, exact) else math.inf
            else:
                size = max(abs(float(exact)), special.scale(*order, at), float(info.smallest_normal))
                error = float(abs(got - exact) / math.ldexp(1, math.frexp(size)[1] - 1 - info.nmant))
            worst = max(worst, math.inf if math.isnan(error) else error)
    return worst


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--samples", type=int, default=1500, help="random arguments for each function and order")
    parser.add_argument("--target", default="llvm")
    options = parser.parse_args()
    print("| function | float32 | float64 |\n|---|--:|--:|")
    for name in SPECIALS:
        errors = [worst_error(name, dtype, options.target, options.samples) for dtype in ("float32", "float64")]
        print(f"| `{name}` |", " | ".join(f"{error:.1f}" for error in errors), "|", flush=True)


if __name__ == "__main__":
    main()
