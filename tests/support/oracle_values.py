"""The oracle's arithmetic: each primitive in NumPy, with a bound on how far a right kernel may differ.

A kernel may fuse a multiply with an add, reorder a reduction and miss a math function by 4 ULP. Every value
therefore carries a `slack`: 0 where one result alone is right, infinity where any is (a comparison of near ties).
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from tecomp.ir import dtypes


class Value(NamedTuple):
    data: np.ndarray
    slack: np.ndarray

    def take(self, index):
        return Value(self.data[index], self.slack[index])

    def put(self, index, other):
        self.data[index], self.slack[index] = other


def exact(data):
    return Value(data, np.zeros(data.shape))


def zeros(shape, dtype):
    return exact(np.zeros(shape, dtypes.to_numpy(dtype)))


def is_inexact(data):
    return data.dtype.kind not in "biu"


def wide(data):
    return data.astype("complex128" if data.dtype.kind == "c" else "float64")


def _in_double(function):
    return lambda *args: function(*map(wide, args)).astype(args[0].dtype)


def _integer_truncdiv(a, b):
    return np.floor_divide(a - np.fmod(a, b), b)


def _power(a, b):
    if is_inexact(a):
        return _in_double(np.power)(a, b)
    reciprocal = np.where(np.abs(a) == 1, np.power(a, b & 1), 0)
    return np.where(b < 0, reciprocal, np.power(a, np.maximum(b, 0))).astype(a.dtype)


def _complex(real, imag):
    return np.stack([real, imag], -1).view(f"complex{16 * real.itemsize}")[..., 0]


def _overflows(function):
    return lambda a, b: np.asarray(function(a.astype(object), b.astype(object)) != function(a, b), bool)


_CORRECTLY_ROUNDED = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative, "abs": np.abs,
    "sign": np.sign, "floordiv": np.floor_divide, "floormod": np.remainder, "truncmod": np.fmod,
    "truncdiv": _integer_truncdiv, "min": np.minimum, "max": np.maximum, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert, "shl": np.left_shift, "shr": np.right_shift,
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "isnan": np.isnan, "isinf": np.isinf,
    "isfinite": np.isfinite, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "round": np.rint,
    "sqrt": np.sqrt, "real": np.real, "imag": np.imag, "conj": np.conj, "complex": _complex, "rounded": np.copy,
    "lesser": lambda a, b: np.where(a < b, a, b), "greater": lambda a, b: np.where(a > b, a, b),
    "add_overflows": _overflows(np.add), "sub_overflows": _overflows(np.subtract),
    "mul_overflows": _overflows(np.multiply),
}  # fmt: skip
_APPROXIMATE = {
    "power": _power,
    "rsqrt": _in_double(lambda x: 1 / np.sqrt(x)),
    "sigmoid": _in_double(lambda x: np.where(x.real < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x)))),
    "erf": _in_double(np.vectorize(math.erf, otypes=["float64"])),
    **{
        name: _in_double(getattr(np, name))
        for name in "exp expm1 log log1p log2 log10 sin cos tan asin acos atan atan2 sinh cosh tanh".split()
    },
    **{name: _in_double(getattr(np, name)) for name in "asinh acosh atanh cbrt".split()},
}
_EXACT_ON_COMPLEX = {"add", "sub", "neg", "real", "imag", "conj", "rounded", "min", "max"}
_PERIODIC = {"sin", "cos", "tan", "floormod", "truncmod"}
MATH_ULPS = 5  # the promised 4, and one for the reference itself
COMPLEX_ULPS = 32  # of the modulus: complex functions have no stated bound


def _ulp(data):
    return np.spacing(np.abs(data)).astype("float64")


def _corners(value):
    """Arrays that span what `value` may be, rounded outward."""
    data, slack = value
    if not is_inexact(data) or not slack.any():
        return [data]
    if data.dtype.kind == "c":
        reach = np.where(slack > 0, 1.5 * slack + _ulp(data), 0)
        return [np.where(slack > 0, data + step * reach, data).astype(data.dtype) for step in (1, -1, 1j, -1j)]
    corners = []
    for step in (1, -1):
        goal = wide(data) + step * slack
        near = goal.astype(data.dtype)
        beyond = np.nextafter(near, np.full_like(near, step * np.inf))
        corners.append(np.where(slack > 0, np.where(step * (wide(near) - wide(data)) < slack, beyond, near), data))
    return corners


def distance(a, b):
    """0 between equal values or two NaNs, infinity between a NaN and a number."""
    if not is_inexact(a):
        return np.where(a == b, 0.0, np.inf)
    a, b = wide(a), wide(b)
    gap = np.abs(a - b)
    if np.iscomplexobj(a):  # an infinite part that both have is no gap
        gap = np.hypot(distance(a.real, b.real), distance(a.imag, b.imag))
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, np.where(np.isnan(gap), np.inf, gap))


def _spread(function, operands):
    """`function` of the operands, and how far their slack can move it if it is monotonic in each."""
    result = function(*[operand.data for operand in operands])
    slack = np.zeros(result.shape)
    if any(operand.slack.any() for operand in operands):
        for corner in itertools.product(*map(_corners, operands)):
            moved = function(*corner)
            slack = np.maximum(slack, distance(moved, result))
            if is_inexact(result):  # zeros of either sign are no distance apart, but the doubt must live on
                slack[(slack == 0) & (result == 0) & (np.signbit(moved.real) != np.signbit(result.real))] = math.ulp(0)
        for operand in operands:
            slack[np.isinf(operand.slack)] = np.inf
    return Value(result, slack)


def _may_be_zero(value):
    return (value.slack > 0) & (np.abs(wide(value.data)) <= value.slack)


def _unfused_product(a, b, product):
    """What a fused multiply-add keeps of a product, and a separate multiply drops."""
    if product.dtype == "float32":
        kept = wide(a) * wide(b) == product
    else:
        kept = (a.astype("float32") == a) & (b.astype("float32") == b)
    overflowed = np.isinf(product) & np.isfinite(a) & np.isfinite(b)
    return np.where(overflowed, np.inf, np.where(kept | ~np.isfinite(product), 0.0, _ulp(product)))


def either_zero(data):
    """The slack of a zero whose sign is unspecified."""
    return float(np.finfo(data.dtype).smallest_subnormal)


def apply(op, operands):
    """The primitive `op`, on operands of one dtype."""
    if op == "fma":
        return apply("add", [apply("mul", operands[:2]), operands[2]])
    data, slack = _spread(_APPROXIMATE.get(op) or _CORRECTLY_ROUNDED[op], operands)
    first, last = operands[0], operands[-1]
    if not is_inexact(first.data):
        return Value(data, slack)
    is_complex, doubt = first.data.dtype.kind == "c", first.slack + last.slack
    if is_complex and is_inexact(data) and op not in _EXACT_ON_COMPLEX:
        ordinary = np.isfinite(data) & np.isfinite(first.data) & np.isfinite(last.data)
        scale = np.maximum(np.abs(data), 0 if op in ("mul", "div", "abs") else 1)
        growth = 1 + np.abs(wide(last.data)) if op == "power" else 1
        slack = np.where(ordinary & np.isfinite(scale), slack + COMPLEX_ULPS * growth * _ulp(scale), np.inf)
    elif op in _APPROXIMATE:
        slack = slack + np.where(np.isfinite(data), MATH_ULPS * _ulp(data), 0)
    elif op == "mul":
        slack = slack + _unfused_product(first.data, last.data, data)
    elif op in ("min", "max") and not is_complex:
        mixed = (first.data == 0) & (last.data == 0) & (np.signbit(first.data) != np.signbit(last.data))
        slack = slack + mixed * either_zero(data)
    if not doubt.any():
        return Value(data, slack)
    if op in ("eq", "ne"):
        slack[(doubt > 0) & (np.abs(wide(first.data) - wide(last.data)) <= doubt)] = np.inf
    elif op in ("lt", "le", "min", "max") and is_complex:
        slack[(doubt > 0) & (np.abs(first.data.real - last.data.real) <= doubt)] = np.inf
    elif op in ("div", "floordiv"):
        slack[_may_be_zero(last)] = np.inf
    elif op in ("power", "atan2", "rsqrt", "log"):
        slack[_may_be_zero(first)] = np.inf
    elif op == "abs":
        slack = np.maximum(slack, first.slack)
    elif op in _PERIODIC:
        slack[doubt > 1e-2] = np.inf
        if op.endswith("mod"):
            slack[_spread(np.floor_divide, operands).slack > 0] = np.inf
    return Value(data, slack)


def _convert(data, dtype):
    target = dtypes.to_numpy(dtype)
    if data.dtype.kind == "c" and target.kind not in "cb":
        data = data.real
    if not (is_inexact(data) and target.kind in "iu"):
        return data.astype(target)
    limits, whole = np.iinfo(target), np.trunc(wide(data))
    high, low = whole >= float(limits.max + 1), whole <= float(limits.min)
    result = np.where(high | low | np.isnan(whole), 0, whole).astype(target)
    result[high], result[low] = limits.max, limits.min
    return result


def cast(value, dtype):
    result = _spread(lambda data: _convert(data, dtype), [value])
    if dtype == "bool":
        result.slack[_may_be_zero(value)] = np.inf
    return result


def choose(condition, then, otherwise):
    slack = np.where(condition.slack > 0, np.inf, np.where(condition.data, then.slack, otherwise.slack))
    return Value(np.where(condition.data, then.data, otherwise.data), slack)


def reordering_slack(terms, starts):
    """A bound on what the order of a sum can change, for each segment of `terms`."""
    size, limits = np.abs(wide(terms)), np.finfo(terms.dtype)
    magnitude = np.add.reduceat(np.where(np.isfinite(size), size, 0), starts)
    coarse = np.logical_and.reduceat(wide(terms) * 256 == np.rint(wide(terms) * 256), starts)
    bound = np.diff(starts, append=len(terms)) * float(limits.eps) * magnitude
    bound[coarse & (magnitude * 256 * float(limits.eps) < 1)] = 0
    return np.where(magnitude > float(limits.max) / 2, np.inf, bound)


def _sum(terms, starts):
    data = np.add.reduceat(wide(terms.data), starts).astype(terms.data.dtype)
    slack = np.add.reduceat(terms.slack, starts)
    slack += reordering_slack(terms.data, starts)
    inherited = np.add.reduceat(terms.slack, starts) > 0
    count = np.diff(starts, append=len(terms.data))
    rounding = count * _ulp(np.nan_to_num(np.add.reduceat(np.abs(terms.data), starts), posinf=0))
    slack += np.where(inherited, rounding, 0)
    negative = np.add.reduceat((terms.data == 0) & np.signbit(terms.data.real), starts)
    return Value(data, slack + (negative >= np.maximum(count - 1, 1)) * either_zero(data))


def _product(factors, starts):
    data = np.multiply.reduceat(wide(factors.data), starts).astype(factors.data.dtype)
    size, limits = np.abs(wide(factors.data)), np.finfo(data.dtype)
    ordinary = np.isfinite(size) & (size > 0)
    relative = np.where(factors.slack > 0, factors.slack / size, 0) + 4 * float(limits.eps)
    slack = np.abs(np.nan_to_num(wide(data), posinf=0, neginf=0)) * np.expm1(np.add.reduceat(relative, starts))
    # In some order, the partial products may overflow or underflow.
    octaves = np.add.reduceat(np.abs(np.log2(np.where(ordinary, size, 1))), starts)
    special = np.logical_or.reduceat(~np.isfinite(size), starts) & (data.dtype.kind == "c")
    return Value(data, np.where((octaves > limits.maxexp - 4) | special | np.isnan(slack), np.inf, slack))


def fold(kind, terms, starts):
    """`sum`, `prod`, `min` or `max` of the segments of `terms` that begin at `starts`; none is empty."""
    if is_inexact(terms.data) and kind in ("sum", "prod"):
        return (_sum if kind == "sum" else _product)(terms, starts)
    function = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}[kind]
    data, slack = (
        function.reduceat(terms.data, starts, dtype=terms.data.dtype),
        np.maximum.reduceat(terms.slack, starts),
    )
    if data.dtype.kind == "c":
        slack[slack > 0] = np.inf
    elif is_inexact(data):
        signs = [(terms.data == 0) & (np.signbit(terms.data) == sign) for sign in (False, True)]
        mixed = np.logical_or.reduceat(signs[0], starts) & np.logical_or.reduceat(signs[1], starts)
        slack += (mixed & (data == 0)) * either_zero(data)
    return Value(data, slack)


def first_extreme(kind, terms, positions, starts):
    """`min` or `max` of each segment, and the lowest position that holds it or a NaN; -1 counts as the highest."""
    best = fold(kind, terms, starts)
    rival = best.take(np.repeat(np.arange(len(starts)), np.diff(starts, append=len(terms.data))))
    hit = (terms.data == rival.data) | (terms.data != terms.data)
    first = np.minimum.reduceat(np.where(hit, positions.data, -1).view("uint64"), starts).view("int64")
    doubt = np.maximum.reduceat(terms.slack, starts)
    close = np.add.reduceat(np.abs(wide(terms.data) - wide(rival.data)) <= 2 * rival.slack, starts)
    return best, Value(first, np.where(np.isinf(doubt) | ((doubt > 0) & (close > 1)), np.inf, 0.0))
