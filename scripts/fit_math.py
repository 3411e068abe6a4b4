"""Derive every coefficient of the vector math, and write tecomp/codegen/math/coefficients.py.

    python scripts/fit_math.py

Each fit minimizes the worst relative error of the function that uses it (Remez exchange on a grid). Coefficients
are rounded to their dtype one at a time, lowest first, and the rest are fitted again to make up for it.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp

mp.mp.prec = 200
OUTPUT = Path(__file__).parents[1] / "tecomp" / "codegen" / "math" / "coefficients.py"
PRECISION = {"float32": 24, "float64": 53}
GRID = 600
SLACK = 1.005  # a rounded quotient leaves the reduced argument slightly outside its interval
HALF_LN2 = mp.ln2 / 2 * SLACK
ERF_LIMIT = {"float32": 4, "float64": 6}


class Row(NamedTuple):
    """One grid point of a linear problem: the error is `dot(basis, coefficients) - wanted`."""

    basis: list
    wanted: mp.mpf


def rounded(value, bits):
    with mp.workprec(bits):
        return +value


def grid(low, high):
    """Chebyshev points: dense at the ends, and never on an end or on 0."""
    return [low + (high - low) * (1 - mp.cospi((k + mp.mpf(0.5)) / GRID)) / 2 for k in range(GRID)]


def alternating_peaks(errors, count):
    peaks = []
    for k, error in enumerate(errors):
        if not peaks or (error > 0) != (errors[peaks[-1]] > 0):
            peaks.append(k)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = k
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def minimax(rows):
    """The coefficients with the least worst error, and that error."""
    count = len(rows[0].basis) + 1
    points = [(2 * k + 1) * len(rows) // (2 * count + 1) for k in range(count)]
    best = None
    for _ in range(30):
        system = mp.matrix([[*rows[k].basis, (-1) ** turn] for turn, k in enumerate(points)])
        solution = list(mp.lu_solve(system, [rows[k].wanted for k in points]))[:-1]
        errors = [mp.fdot(row.basis, solution) - row.wanted for row in rows]
        worst = max(map(abs, errors))
        if best is None or worst < best[1]:
            best = solution, worst
        previous, points = points, alternating_peaks(errors, count)
        if points == previous or len(points) < count:
            break
    return best


def rounded_minimax(rows, bits):
    coefficients = []
    while rows[0].basis:
        first = rounded(minimax(rows)[0][0], bits)
        coefficients.append(first)
        rows = [Row(row.basis[1:], row.wanted - first * row.basis[0]) for row in rows]
    return coefficients, max(abs(row.wanted) for row in rows)


class Fit(NamedTuple):
    """`whole(x) = head(x) + factor(x) * P(x**step)` on [low, high], with `terms[dtype]` coefficients in P."""

    formula: str
    whole: Callable
    head: Callable
    factor: Callable
    step: int
    low: float
    high: float | dict[str, float]
    terms: dict[str, int]
    # What an error is measured against, where that is not `whole`.
    scale: Callable | None = None

    def solve(self, dtype):
        rows = []
        for x in grid(self.low, self.high[dtype] if isinstance(self.high, dict) else self.high):
            whole = self.whole(x)
            scale = self.scale(x) if self.scale else whole
            weight = abs(self.factor(x) / scale)
            basis = [weight * x ** (self.step * k) for k in range(self.terms[dtype])]
            rows.append(Row(basis, weight * (whole - self.head(x)) / self.factor(x)))
        return rounded_minimax(rows, PRECISION[dtype])


def both(single, double):
    return {"float32": single, "float64": double}


def power(exponent):
    return lambda x: x**exponent


def twice_atanh(s):
    return 2 * mp.atanh(s)


ATANH_LIMIT = (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1) * SLACK
QUARTER_PI = mp.pi / 4 * 1.03  # the quotient of a large angle is rounded more coarsely

# fmt: off
FITS = {
    "EXP_ROOT": Fit("exp(r / 2) = 1 + r P(r)", lambda r: mp.exp(r / 2), power(0), power(1), 1,
                    -2 * HALF_LN2, 2 * HALF_LN2, {"float32": 6}),
    "EXP_SHORT": Fit("exp(r) = 1 + r P(r), for a float32 result", mp.exp, power(0), power(1), 1,
                     -HALF_LN2, HALF_LN2, {"float64": 6}),
    "EXPM1": Fit("expm1(r) = r + r^2 P(r)", mp.expm1, power(1), power(2), 1, -HALF_LN2, HALF_LN2, both(5, 11)),
    "TANH": Fit("r coth(r) / 2 = 1/2 + r^2 P(r^2)", lambda r: r * mp.coth(r) / 2, lambda r: 0.5, power(2), 2,
                0, HALF_LN2 / 2, both(2, 5)),
    "SIGMOID": Fit("r coth(r / 2) = 2 + r^2 P(r^2)", lambda r: r * mp.coth(r / 2), lambda r: 2, power(2), 2,
                   0, HALF_LN2, both(2, 5)),
    "SINH": Fit("sinh(x) = x + x^3 P(x^2)", mp.sinh, power(1), power(3), 2, 0, 1, both(3, 7)),
    "ERF_EXPONENT": Fit("-log(erfc(x)) = x + x P(x)", lambda x: -mp.log(mp.erfc(x)), power(1), power(1), 1,
                        0, ERF_LIMIT, both(8, 23), lambda x: mp.erf(x) / mp.erfc(x)),
    "LOG1P": Fit("log1p(f) = f + f^2 P(f)", mp.log1p, power(1), power(2), 1,
                 mp.sqrt(0.5) - 1, mp.sqrt(2) - 1, {"float32": 8}),
    "ATANH": Fit("2 atanh(s) = 2 s + s^3 P(s^2)", twice_atanh, lambda s: 2 * s, power(3), 2,
                 0, ATANH_LIMIT, {"float64": 7}),
    "ATANH_SHORT": Fit("2 atanh(s) = 2 s + s^3 P(s^2), for a float32 result", twice_atanh, lambda s: 2 * s, power(3),
                       2, 0, ATANH_LIMIT, {"float64": 4}),
    "ATANH_LONG": Fit("2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2)", twice_atanh, lambda s: 2 * s + 2 * s**3 / 3,
                      power(5), 2, 0, ATANH_LIMIT, {"float64": 8}),
    "SIN": Fit("sin(r) = r + r^3 P(r^2)", mp.sin, power(1), power(3), 2, 0, QUARTER_PI, both(3, 6)),
    "COS": Fit("cos(r) = 1 + r^2 P(r^2)", mp.cos, power(0), power(2), 2, 0, QUARTER_PI, both(4, 7)),
    "ATAN": Fit("atan(t) = t + t^3 P(t^2)", mp.atan, power(1), power(3), 2, 0, 1, both(8, 20)),
    "ASIN": Fit("asin(t) = t + t^3 P(t^2)", mp.asin, power(1), power(3), 2, 0, 0.5, both(5, 12)),
}
# fmt: on


def pieces(value, *widths):
    """`value` as a sum of numbers with so many significant bits each."""
    parts = []
    for bits in widths:
        parts.append(rounded(value - sum(parts), bits))
    return parts


# A short first piece times a small whole number is exact, even with no fused multiply-add.
CONSTANTS = {
    "ERF_LIMIT": ("erf rounds to 1 from here on", {dtype: [limit] for dtype, limit in ERF_LIMIT.items()}),
    "LN2": ("log(2)", both(pieces(mp.ln2, 15, 24), pieces(mp.ln2, 40, 53))),
    "LN4": ("log(4)", {"float32": pieces(2 * mp.ln2, 15, 24)}),
    "LOG10_2": ("log10(2)", both(pieces(mp.log10(2), 15, 24), pieces(mp.log10(2), 40, 53))),
    "TWO_THIRDS": ("2 / 3", {"float64": pieces(mp.mpf(2) / 3, 53, 53)}),
    "HALF_PI": ("pi / 2", both(pieces(mp.pi / 2, 24, 24, 24), pieces(mp.pi / 2, 53, 53, 53))),
    "HALF_PI_SHORT": ("pi / 2, in pieces of 33 bits", {"float64": pieces(mp.pi / 2, 33, 33, 33, 53)}),
}


def table(name, comment, values):
    lines = [f"# {comment}", f"{name}: Table = {{"]
    for dtype, numbers in values.items():
        texts = [f"{float(number)!r}," for number in numbers]
        lines.append(f'    "{dtype}": (')
        lines += ["        " + " ".join(texts[k : k + 4]) for k in range(0, len(texts), 4)]
        lines.append("    ),")
    return "\n".join([*lines, "}"])


def main():
    tables = [table(name, comment, values) for name, (comment, values) in CONSTANTS.items()]
    for name, fit in FITS.items():
        solved = {dtype: fit.solve(dtype) for dtype in fit.terms}
        errors = " and ".join(f"{float(error):.1e}" for _, error in solved.values())
        values = {dtype: coefficients for dtype, (coefficients, _) in solved.items()}
        tables.append(table(name, f"{fit.formula}; relative error {errors}", values))
    header = '"""Constants in pieces, and polynomials from the lowest power up. Written by scripts/fit_math.py."""'
    OUTPUT.write_text("\n\n".join([header, "Table = dict[str, tuple[float, ...]]", "# fmt: off", *tables]) + "\n")


if __name__ == "__main__":
    main()
