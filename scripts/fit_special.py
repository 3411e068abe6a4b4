"""Derive the polynomials of the special functions, and write tecomp/codegen/math/special_coefficients.py.

    python scripts/fit_special.py

Each is a Chebyshev series, cut off at float64's precision.
"""

from pathlib import Path

import mpmath as mp
import numpy as np
from numpy.polynomial import chebyshev

mp.mp.prec = 160
OUTPUT = Path(__file__).parents[1] / "tecomp" / "codegen" / "math" / "special_coefficients.py"
POINTS = 64
TOLERANCE = 2e-17


def scaled_erfc(q):
    x = 4 * (1 + q) / (1 - q)
    return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x)


def erfinv_ratio(w):
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def scaled_besselk(order):
    return lambda u: mp.besselk(order, 1 / u) * mp.exp(1 / u) / mp.sqrt(u)


FITS = {
    "ERFC": ("erfc(x) exp(x^2) (1 + 2 x), by (x - 4) / (x + 4)", scaled_erfc, -1, 0.75),
    "ERFINV_NEAR": ("erfinv(x) / x, by w = -log(1 - x^2)", erfinv_ratio, 0, 6.25),
    "ERFINV_FAR": ("erfinv(x) / x, by sqrt(w)", lambda root: erfinv_ratio(root**2), 2.5, 6.125),
    "BESSELK0": ("K0(x) exp(x) sqrt(x), by 1 / x", scaled_besselk(0), 0, 1),
    "BESSELK1": ("K1(x) exp(x) sqrt(x), by 1 / x", scaled_besselk(1), 0, 1),
}


def fit(function, low, high):
    middle, radius = mp.mpf(low + high) / 2, mp.mpf(high - low) / 2
    angles = [(k + mp.mpf(0.5)) / POINTS for k in range(POINTS)]
    values = [function(middle + radius * mp.cospi(angle)) for angle in angles]
    series = [mp.fdot(values, [mp.cospi(n * angle) for angle in angles]) * 2 / POINTS for n in range(POINTS)]
    series[0] /= 2
    terms = 1 + max(n for n, term in enumerate(series) if abs(term) > TOLERANCE * min(map(abs, values)))
    powers = chebyshev.cheb2poly(np.array(series[:terms], object))
    return float(middle), [float(coefficient / radius**n) for n, coefficient in enumerate(powers)]


def main():
    lines = ['"""Polynomials in the distance from a centre, lowest power first. Written by scripts/fit_special.py."""']
    lines += ["", "# fmt: off"]
    for name, (comment, function, low, high) in FITS.items():
        centre, coefficients = fit(function, low, high)
        lines += ["", f"# {comment}, from {low} to {high}", f"{name} = {centre!r}, ("]
        lines += ["    " + " ".join(f"{c!r}," for c in coefficients[k : k + 4]) for k in range(0, len(coefficients), 4)]
        lines.append(")")
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
