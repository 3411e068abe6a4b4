"""Each complex primitive as real arithmetic, with NumPy's values at infinities, NaNs and branch cuts."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from tecomp.ir.terms import Term, call, copysign, fma, where

INF, NAN, LN2 = math.inf, math.nan, math.log(2)
# NumPy multiplies out the whole powers below this, so that small ones are exact.
_MULTIPLIED_POWERS = 100


class Complex(NamedTuple):
    real: Term
    imag: Term


def _choose(condition: Term, then: Complex, otherwise: Complex) -> Complex:
    return Complex(where(condition, then.real, otherwise.real), where(condition, then.imag, otherwise.imag))


def _constant(like: Complex, real: float, imag: float = 0) -> Complex:
    return Complex(like.real.constant(real), like.real.constant(imag))


def _each(op: str) -> Callable[..., Complex]:
    return lambda *zs: Complex(call(op, *[z.real for z in zs]), call(op, *[z.imag for z in zs]))


def _either(op: str, z: Complex) -> Term:
    return call(op, z.real) | call(op, z.imag)


def _is_zero(z: Complex) -> Term:
    return z.real.equals(0) & z.imag.equals(0)


def _exceeds(z: Complex, limit: float) -> Term:
    return (abs(z.real) > limit) | (abs(z.imag) > limit)


def _multiply(a: Complex, b: Complex) -> Complex:
    return Complex(fma(a.real, b.real, -(a.imag * b.imag)), fma(a.real, b.imag, a.imag * b.real))


def multiply_add(a: Complex, b: Complex, c: Complex) -> Complex:
    """`a * b + c` in four operations, which is the step of a matrix product."""
    return Complex(fma(a.real, b.real, fma(-a.imag, b.imag, c.real)), fma(a.real, b.imag, fma(a.imag, b.real, c.imag)))


def _divide(a: Complex, b: Complex) -> Complex:
    """Smith's method: dividing through by the larger part of `b` avoids its square."""
    flat = abs(b.real) >= abs(b.imag)
    larger, smaller = where(flat, b.real, b.imag), where(flat, b.imag, b.real)
    first, second = where(flat, a.real, a.imag), where(flat, a.imag, a.real)
    ratio = smaller / larger
    scale = 1 / (larger + smaller * ratio)
    imag = where(flat, second - first * ratio, first * ratio - second)
    quotient = Complex((first + second * ratio) * scale, imag * scale)
    return _choose(_is_zero(b), Complex(a.real * INF, a.imag * INF), quotient)


def _ordered(op: str, a: Complex, b: Complex) -> Term:
    """By real part, then by imaginary part; false if any part is NaN."""
    comparable = ~(call("isnan", a.imag) | call("isnan", b.imag))
    return ((a.real < b.real) & comparable) | (a.real.equals(b.real) & call(op, a.imag, b.imag))


class _Scaled:
    """`z / unit`, for a power of four at which the squared modulus, `norm`, neither overflows nor underflows."""

    def __init__(self, z: Complex) -> None:
        octaves = z.real.format.bias + 1
        limit = 2.0 ** (octaves // 4)
        self._large, self._small = _exceeds(z, limit), ~_exceeds(z, 1 / limit)
        self._large_unit, self._constant = 2.0 ** (octaves * 3 // 4), z.real.constant
        factor = self.of_unit(lambda unit: 1 / unit)
        self.x, self.y = z.real * factor, z.imag * factor
        self.norm = where(_either("isinf", z), INF, fma(self.x, self.x, self.y * self.y))
        self.modulus = call("sqrt", self.norm)

    def of_unit(self, function: Callable[[float], float]) -> Term:
        large, small, usual = [self._constant(function(self._large_unit**power)) for power in (1, -1, 0)]
        return where(self._large, large, where(self._small, small, usual))


def _modulus(z: Complex) -> Term:
    scaled = _Scaled(z)
    return scaled.modulus * scaled.of_unit(float)


def _log_modulus(z: Complex) -> Term:
    scaled = _Scaled(z)
    larger, smaller = call("max", abs(z.real), abs(z.imag)), call("min", abs(z.real), abs(z.imag))
    near_one = call("log1p", fma(larger - 1, larger + 1, smaller * smaller)) * 0.5
    return where((larger > 0.5) & (larger < 2), near_one, fma(call("log", scaled.norm), 0.5, scaled.of_unit(math.log)))


def _sign(z: Complex) -> Complex:
    scaled = _Scaled(z)
    wide, tall = call("isinf", z.real), call("isinf", z.imag)
    axis = Complex(where(wide, call("sign", z.real), 0), where(tall, call("sign", z.imag), 0))
    return _choose((wide ^ tall) | _is_zero(z), axis, Complex(scaled.x / scaled.modulus, scaled.y / scaled.modulus))


def _sqrt(z: Complex) -> Complex:
    x, y = z
    scaled = _Scaled(z)
    larger = call("sqrt", (abs(scaled.x) + scaled.modulus) * 0.5) * scaled.of_unit(math.sqrt)
    smaller = where(_is_zero(z), 0, abs(y) / (larger + larger))
    root = Complex(where(x < 0, smaller, larger), copysign(where(x < 0, larger, smaller), y))
    return _choose(call("isinf", y), Complex(x.constant(INF), y), root)


def _log(z: Complex, factor: float = 1) -> Complex:
    return Complex(_log_modulus(z) * factor, call("atan2", z.imag, z.real) * factor)


def _halved(x: Term) -> tuple[Term, Term]:
    """Whether exp(x) may overflow though its product with a sine need not, and `x`, halved if so."""
    large = abs(x) > x.format.bias * LN2
    return large, where(large, x * 0.5, x)


def _rotate(first: Term, second: Term, again: Term, angle: Term) -> Complex:
    """`(first cos(angle), second sin(angle)) * again`, where zero times anything is zero, as C defines it."""
    lost = ~call("isfinite", angle)
    real = where(lost & (first.equals(0) | call("isinf", first)), abs(first), first * call("cos", angle) * again)
    imag = where(lost & second.equals(0), 0, second * call("sin", angle) * again)
    return Complex(real, where(angle.equals(0), where(second.signed, -angle, angle), imag))


def _growth(x: Term, value: Term, angle: Term) -> Term:
    """`value`, a function of `x`; NaN if it has only overflowed or underflowed and there is no angle to apply."""
    return where(call("isfinite", angle) | call("isinf", x) | x.equals(0), value, NAN)


def _exp(z: Complex) -> Complex:
    large, x = _halved(z.real)
    size = _growth(x, call("exp", x), z.imag)
    return _rotate(size, size, where(large, size, 1), z.imag)


def _expm1(z: Complex) -> Complex:
    x, y = z
    half = call("sin", y * 0.5)
    return Complex(call("expm1", x) * call("cos", y) - 2 * half * half, call("exp", x) * call("sin", y))


def _hyperbolic(first: str, second: str, z: Complex) -> Complex:
    large, x = _halved(z.real)
    parts = [_growth(x, call(op, x), z.imag) for op in (first, second)]
    return _rotate(parts[0], parts[1], where(large, 2 * call("cosh", x), 1), z.imag)


def _tanh(z: Complex) -> Complex:
    x, y = z
    sinh, cosine = call("sinh", x), call("cos", y)
    product, divisor = call("sin", y) * cosine, fma(sinh, sinh, cosine * cosine)
    near = Complex(where(x.equals(0), x, sinh * call("cosh", x) / divisor), where(y.equals(0), y, product / divisor))
    decay = call("exp", -abs(x))
    lost = ~call("isfinite", y)
    far = Complex(call("sign", x), where(lost, copysign(y.constant(0), y), 4 * product * decay * decay))
    return _choose((abs(x) > x.format.fraction / 2) & (~lost | call("isinf", x)), far, near)


def _sigmoid(z: Complex) -> Complex:
    left = z.real < 0
    small = _exp(_choose(left, z, _each("neg")(z)))
    return _divide(_choose(left, small, _constant(z, 1)), Complex(1 + small.real, small.imag))


def _inverse_sine(z: Complex) -> tuple[Term, Term, Term]:
    """The real parts of asin and of acos, and the imaginary part of asin, by Kahan's products of square roots."""
    x, y = z
    left, right = _sqrt(Complex(1 - x, -y)), _sqrt(Complex(1 + x, y))
    large = _exceeds(z, 1 / x.format.epsilon)  # where 1 no longer counts beside z
    asin = call("atan2", x, where(large, abs(y), left.real * right.real - left.imag * right.imag))
    acos = call("atan2", where(large, abs(y), left.real), where(large, x, right.real))
    sinh = abs(left.real * right.imag - left.imag * right.real)
    asinh = call("log1p", sinh + sinh * sinh / (1 + call("sqrt", fma(sinh, sinh, 1))))
    height = copysign(where(large, _log_modulus(z) + LN2, asinh), y)
    return where(x.equals(0), x, asin), where(x.equals(0), math.pi / 2, where(large, acos, acos + acos)), height


def _asin(z: Complex) -> Complex:
    real, _, imag = _inverse_sine(z)
    return Complex(real, imag)


def _acos(z: Complex) -> Complex:
    _, real, imag = _inverse_sine(z)
    return Complex(real, -imag)


def _atanh(z: Complex) -> Complex:
    x, y = abs(z.real), z.imag
    epsilon, gap = x.format.epsilon, 1 - x
    real = call("log1p", 4 * x / fma(gap, gap, y * y)) * 0.25
    real = where(gap.equals(0) & (abs(y) < epsilon), (LN2 - call("log", abs(y))) * 0.5, real)  # y * y may underflow
    imag = call("atan2", y + y, fma(gap, 1 + x, -(y * y))) * 0.5
    large, size = _exceeds(z, 1 / epsilon), _modulus(Complex(x * 0.5, y * 0.5))
    real = where(call("isinf", size) | x.equals(0), 0, where(large, x * 0.25 / size / size, real))
    imag = where(call("isinf", y) | (large & ~_either("isnan", z)), copysign(y.constant(math.pi / 2), y), imag)
    return Complex(copysign(real, z.real), imag)


def _circular(hyperbolic: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """`-i f(i z)`, which for an odd `f` is `f` with the parts exchanged before and after."""

    def function(z: Complex) -> Complex:
        imag, real = hyperbolic(Complex(z.imag, z.real))
        return Complex(real, imag)

    return function


def _whole_power(z: Complex, exponent: Term) -> Complex:
    count = abs(exponent).astype("int32")
    one = _constant(z, 1)
    value = _choose((count & 1).equals(0), one, z)
    for bit in range(1, _MULTIPLIED_POWERS.bit_length()):
        z = _multiply(z, z)
        product = _choose((count & (1 << bit) - 1).equals(0), z, _multiply(value, z))
        value = _choose((count & 1 << bit).equals(0), value, product)
    return _choose(exponent < 0, _divide(one, value), value)


def _power(a: Complex, b: Complex) -> Complex:
    whole = b.imag.equals(0) & call("round", b.real).equals(b.real) & (abs(b.real) < _MULTIPLIED_POWERS)
    value = _choose(whole, _whole_power(a, b.real), _exp(_multiply(b, _log(a))))
    return _choose(_is_zero(a) & ~_is_zero(b), _choose(b.real > 0, _constant(a, 0), _constant(a, NAN, NAN)), value)


OPERATIONS: dict[str, Callable[..., Complex | Term]] = {
    **{op: _each(op) for op in ("add", "sub", "neg", "rounded")},
    "mul": _multiply,
    "div": _divide,
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "conj": lambda z: Complex(z.real, -z.imag),
    "abs": _modulus,
    "sign": _sign,
    "eq": lambda a, b: a.real.equals(b.real) & a.imag.equals(b.imag),
    "ne": lambda a, b: a.real.differs(b.real) | a.imag.differs(b.imag),
    "lt": lambda a, b: _ordered("lt", a, b),
    "le": lambda a, b: _ordered("le", a, b),
    "min": lambda a, b: _choose(_either("isnan", a) | _ordered("le", a, b), a, b),
    "max": lambda a, b: _choose(_either("isnan", a) | _ordered("le", b, a), a, b),
    "isnan": lambda z: _either("isnan", z),
    "isinf": lambda z: _either("isinf", z),
    "isfinite": lambda z: call("isfinite", z.real) & call("isfinite", z.imag),
    "sqrt": _sqrt,
    "rsqrt": lambda z: _divide(_constant(z, 1), _sqrt(z)),
    "power": _power,
    "exp": _exp,
    "expm1": _expm1,
    "sigmoid": _sigmoid,
    "log": _log,
    "log2": lambda z: _log(z, 1 / LN2),
    "log10": lambda z: _log(z, math.log10(math.e)),
    "log1p": lambda z: _log(Complex(1 + z.real, z.imag)),
    "sinh": lambda z: _hyperbolic("sinh", "cosh", z),
    "cosh": lambda z: _hyperbolic("cosh", "sinh", z),
    "tanh": _tanh,
    "sin": _circular(lambda z: _hyperbolic("sinh", "cosh", z)),
    "cos": lambda z: _hyperbolic("cosh", "sinh", Complex(-z.imag, z.real)),
    "tan": _circular(_tanh),
    "asin": _asin,
    "acos": _acos,
    "atan": _circular(_atanh),
}
