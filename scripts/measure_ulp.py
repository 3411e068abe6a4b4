"""Measure the worst error of each real math function, in units in the last place, and print a Markdown table.

    python scripts/measure_ulp.py [--samples N] [--target TARGET]... [FUNCTION]...

float32 results are compared with float64. float64 results are compared with NumPy's, and those that differ most
are then measured against mpmath. A wrong NaN, infinity or sign of zero counts as an infinite error.
"""

import argparse
import math
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

import tecomp
from tecomp import te

DTYPES = ("float32", "float64")
PROMISE = 4
SUSPECTS = 200  # of each float64 measurement, go to mpmath


class Function(NamedTuple):
    numpy: Callable
    mpmath: Callable
    arity: int = 1


def _sigmoid(x):
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


FUNCTIONS = {
    **{
        name: Function(getattr(np, name), getattr(mp, name))
        for name in "exp expm1 log log1p log10 sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh".split()
    },
    "cbrt": Function(np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    "log2": Function(np.log2, lambda x: mp.log(x, 2)),
    "rsqrt": Function(lambda x: 1 / np.sqrt(x), lambda x: 1 / mp.sqrt(x)),
    "sigmoid": Function(_sigmoid, mp.sigmoid),
    "erf": Function(np.vectorize(math.erf, otypes=["float64"]), mp.erf),
    "atan2": Function(np.atan2, lambda y, x: mp.atan2(abs(y), x) * math.copysign(1, y), 2),
    "power": Function(np.power, mp.power, 2),
}


def special_values(dtype):
    """Zeros, infinities, NaNs with and without a payload, the ends of each range, and small whole numbers."""
    info, unsigned = np.finfo(dtype), f"uint{np.finfo(dtype).bits}"
    ends = [0, info.smallest_subnormal, info.smallest_normal, info.eps, 1 / info.eps, 2 / info.eps, info.max]
    logs = np.log(np.array([info.smallest_subnormal, info.smallest_normal, info.max], "float64"))
    values = np.array([*ends, *logs, logs[-1] + math.log(2), 0.5, 1, 2, 3, 10, np.inf], dtype)
    with np.errstate(all="ignore"):
        values = np.concatenate([values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf)])
    nans = (np.full(3, np.nan, dtype).view(unsigned) + np.array([0, 1, 0x1FF], unsigned)).view(dtype)
    return np.concatenate([values, nans, -values, -nans])


def _spread(dtype, count, rng):
    """Equal shares of: any bits, four linear ranges, all moderate magnitudes, near 1, and near multiples of pi/2."""
    info, share = np.finfo(dtype), count // 8
    any_bits = np.frombuffer(rng.bytes(share * info.bits // 8), dtype)
    linear = [rng.uniform(-end, end, share) for end in (0.4, 1.5, 10, -1.05 * math.log(info.smallest_subnormal))]
    magnitudes = np.exp2(rng.uniform(-info.nmant - 4, info.nmant + 4, share))
    near_one = 1 + rng.choice([-1, 1], share) * np.exp2(rng.uniform(-info.nmant, 0, share))
    near_turns = np.rint(np.exp2(rng.uniform(0, info.nmant, share))) * (math.pi / 2)
    signed = [values * rng.choice([-1, 1], share) for values in (magnitudes, near_one, near_turns)]
    return np.concatenate([np.where(np.isnan(any_bits), np.nan, any_bits), *linear, *signed], dtype=dtype)


def arguments(name, dtype, count):
    rng, special = np.random.default_rng(0), special_values(dtype)
    x = _spread(dtype, count, rng)
    if FUNCTIONS[name].arity == 1:
        return [np.concatenate([special, x])]
    y = rng.permutation(_spread(dtype, count, rng))
    if name == "power":  # most exponents aim at a result within the range, and some of those are whole
        info = np.finfo(dtype)
        aimed = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 1, len(x)) / np.log2(np.abs(x))
        y = np.choose(rng.integers(0, 3, len(x)), [y, aimed, np.rint(aimed)]).astype(dtype)
    left, right = np.meshgrid(special, special)
    return [np.concatenate([left.ravel(), x]), np.concatenate([right.ravel(), y])]


def compiled(name, dtype, target):
    n = te.var("n")
    inputs = [te.placeholder((n,), dtype) for _ in range(FUNCTIONS[name].arity)]
    output = te.compute((n,), lambda i: getattr(te, name)(*[tensor[i] for tensor in inputs]))
    return tecomp.build([*inputs, output], target=target)


def _spacing(values, dtype):
    info = np.finfo(dtype)
    return np.ldexp(1.0, np.frexp(np.clip(np.abs(values), info.smallest_normal, info.max))[1] - 1 - info.nmant)


def errors(got, wanted):
    """In units of the last place of `wanted`, which is float64, once rounded to the dtype of `got`."""
    rounded = wanted.astype(got.dtype)
    error = np.abs(got - wanted) / _spacing(wanted, got.dtype)
    error[np.isnan(error) | np.isinf(rounded) | (np.signbit(got) != np.signbit(wanted))] = np.inf
    same = (got == rounded) & (np.signbit(got) == np.signbit(rounded))
    return np.where((same & np.isinf(got)) | (np.isnan(got) & np.isnan(wanted)), 0, error)


@np.errstate(all="ignore")
@mp.workprec(120)
def worst_error(name, dtype, target, count):
    """The worst error, and the arguments that gave it."""
    function, inputs = FUNCTIONS[name], arguments(name, dtype, count)
    got = compiled(name, dtype, target)(*inputs)
    wanted = function.numpy(*[values.astype("float64") for values in inputs])
    error = errors(got, wanted)
    suspects = np.argsort(error)[-SUSPECTS:] if dtype == "float64" else np.array([error.argmax()])
    for k in suspects:
        point = [float(values[k]) for values in inputs]
        if dtype == "float64" and np.isfinite([error[k], wanted[k], *point]).all() and wanted[k] != 0 and all(point):
            exact = function.mpmath(*map(mp.mpf, point))
            error[k] = abs(got[k].item() - exact) / _spacing(float(exact), dtype).item()
    worst = suspects[error[suspects].argmax()]
    return error[worst], [values[worst] for values in inputs]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("functions", nargs="*", metavar="FUNCTION", help=f"any of {', '.join(FUNCTIONS)}")
    parser.add_argument("--samples", type=int, default=2_000_000, help="random arguments for each measurement")
    parser.add_argument("--target", action="append", dest="targets", help='"llvm" unless given; may be repeated')
    options = parser.parse_args()
    if unknown := set(options.functions) - set(FUNCTIONS):
        parser.error(f"unknown function {min(unknown)}")
    columns = [(dtype, target) for target in options.targets or ["llvm"] for dtype in DTYPES]
    print("| function |", " | ".join(f"{dtype}, `{target}`" for dtype, target in columns), "|")
    print("|---|" + "--:|" * len(columns))
    failures = []
    for name in options.functions or sorted(FUNCTIONS):
        row = {column: worst_error(name, *column, options.samples) for column in columns}
        print(f"| `{name}` |", " | ".join(f"{error:.2f}" for error, _ in row.values()), "|", flush=True)
        failures += [f"{name}{tuple(at)} on {target}" for (_, target), (error, at) in row.items() if error > PROMISE]
    if failures:
        raise SystemExit(f"past {PROMISE} ULP: " + "; ".join(failures))


if __name__ == "__main__":
    main()
