"""What each scalar operation means on values of any dtype: its casts, and the primitives that it becomes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from tecomp.arith.facts import Facts
from tecomp.errors import DefinitionError
from tecomp.ir import dtypes, make, terms
from tecomp.ir import expr as ir
from tecomp.ir.primitives import PRIMITIVES
from tecomp.ir.terms import Term
from tecomp.ir.traverse import free_variables
from tecomp.lang.promotion import (
    Value,
    cast,
    common_dtype,
    convert,
    fits,
    number_value,
    operand,
    promote,
    rank,
    result,
    truth,
)

_ON_BOOLS = {"add": "or", "mul": "and"}
_BOOLS_AS_INT8 = frozenset(["floordiv", "floormod", "truncdiv", "truncmod", "power", "shl", "shr"])
_SPELLINGS = {
    "sub": "-", "neg": "unary -", "floordiv": "//", "floormod": "%", "truncmod": "fmod", "and": "&", "or": "|",
    "xor": "^", "not": "~", "shl": "<<", "shr": ">>",
}  # fmt: skip
# Powers up to these become products. For floats, a higher one would gather more rounding error than `power` has.
_MULTIPLIED_FLOAT_POWERS, _MULTIPLIED_INTEGER_POWERS = 4, 64


def _all_weak(*values: Value) -> bool:
    return all(value.weak for value in values)


def _loop_dtype(op: str, values: tuple[Value, ...]) -> str:
    """The dtype of the loop that NumPy would pick."""
    dtype, kinds = common_dtype(*values), PRIMITIVES[op].kinds
    if dtypes.kind(dtype) in kinds:
        return dtype
    if dtype == "bool" and "i" in kinds:
        if _all_weak(*values):
            return dtypes.INDEX
        if op in _BOOLS_AS_INT8:
            return "int8"
    elif rank(dtype) <= 1 and "f" in kinds:
        if op == "div" or _all_weak(*values):
            return "float64"
        # Each operand finds a float by itself: int8 and uint8 meet in float16, not by way of int16.
        own = [dtype if value.weak else value.dtype for value in values]
        return functools.reduce(promote, own, "float16")
    hint = "; use ^ or ~, or cast with astype" if dtype == "bool" else ""
    raise DefinitionError(f"{_SPELLINGS.get(op, op)} does not take {dtype} values{hint}")


def _call(op: str, *nodes: ir.Expr) -> ir.Expr:
    dtype = nodes[0].dtype
    if dtype == "bool" and op == "not":
        return make.negate(nodes[0])
    if dtype == "bool" and op in ("and", "or") and all(node.pure for node in nodes):
        return make.all_of(nodes) if op == "and" else make.any_of(nodes)  # the one form that the prover reads
    if dtypes.is_integer(dtype) and len(nodes) == 2:
        return make.binary(op, *nodes)
    if op == "neg" and isinstance(nodes[0], ir.Const):
        return ir.Const(-nodes[0].value, dtype)
    return ir.Call(op, *nodes)


def primitive(op: str, *values: Value) -> Value:
    weak = _all_weak(*values)
    if op in _ON_BOOLS and not weak and common_dtype(*values) == "bool":
        op = _ON_BOOLS[op]
    dtype = _loop_dtype(op, values)
    return result(_call(op, *[operand(value, dtype) for value in values]), dtype, weak)


def _unless(kinds: str, op: str) -> Callable[[Value], Value]:
    """An operation that leaves values of some kinds as they are."""
    return lambda x: x if dtypes.kind(x.dtype) in kinds else primitive(op, x)


def _known(answer: bool, x: Value) -> ir.Expr:
    """An answer that does not depend on the integer `x`, whose reads must still be in bounds."""
    return ir.Const(answer, "bool") if x.node.pure else ir.Call("eq" if answer else "ne", x.node, x.node)


def _classify(op: str, x: Value) -> Value:
    if rank(x.dtype) <= 1:
        return Value(_known(op == "isfinite", x), x.weak)
    return primitive(op, Value(x.node, x.weak))


def _imag(x: Value) -> Value:
    if dtypes.is_complex(x.dtype):
        return primitive("imag", x)
    zero = ir.Const(0, x.dtype)
    return Value(make.select(truth(x), zero, zero), x.weak)  # the reads of `x` must still be in bounds


def _compared_dtype(x: Value) -> str:
    return dtypes.INDEX if x.weak and x.dtype != "uint64" else x.dtype


def _compare_integers(op: str, a: Value, b: Value) -> ir.Expr:
    holds = make.INTEGER_OPS[op]
    if a.literal is not None and b.literal is not None:
        return ir.Const(holds(a.literal, b.literal), "bool")
    for literal, other in ((a.literal, b), (b.literal, a)):
        if literal is not None:
            dtype = _compared_dtype(other)
            if fits(literal, dtype):
                return make.binary(op, convert(a, dtype), convert(b, dtype))
            return _known(bool(holds(a.literal or 0, b.literal or 0)), other)
    dtype = promote(_compared_dtype(a), _compared_dtype(b))
    if rank(dtype) <= 1:
        return make.binary(op, convert(a, dtype), convert(b, dtype))
    # No integer dtype holds both a signed value and a uint64, so the sign is tested apart.
    signed, if_negative = (b, holds(0, -1)) if a.dtype == "uint64" else (a, holds(-1, 0))
    negative = make.lt(convert(signed, dtypes.INDEX), 0)
    unsigned = make.binary(op, convert(a, "uint64"), convert(b, "uint64"))
    return _call("or", negative, unsigned) if if_negative else _call("and", make.negate(negative), unsigned)


def _compare(op: str, a: Value, b: Value) -> Value:
    dtype, weak = common_dtype(a, b), _all_weak(a, b)
    if rank(a.dtype) <= 1 and rank(b.dtype) <= 1:
        return Value(_compare_integers(op, a, b), weak)
    for x in (a, b):
        if x.weak and dtypes.is_integer(x.dtype) and (x.literal is None or _rounds(x, dtype)):
            dtype = promote(dtype, "float64")
    return Value(ir.Call(op, *[operand(x._replace(unrounded=None), dtype) for x in (a, b)]), weak)


def _rounds(literal: Value, dtype: str) -> bool:
    node = convert(literal, dtype)
    return isinstance(node, ir.Const) and node.value != literal.literal


def _is_negation(node: ir.Expr) -> bool:
    """Whether an integer formula is positive only at negative variables, as the exponent in `10 ** -n` is."""
    if node.dtype != dtypes.INDEX or not node.pure:
        return False
    integers = [var for var in free_variables([node]) if var.dtype == dtypes.INDEX]
    facts = Facts().assuming(make.all_of([make.le(0, var) for var in integers]))
    return facts.prove(make.le(node, 0)) and not facts.prove(make.le(0, node))


def _power(base: Value, exponent: Value) -> Value:
    weak = _all_weak(base, exponent)
    number = exponent.node.value if isinstance(exponent.node, ir.Const) else None
    dtype = _loop_dtype("power", (base, exponent))
    if dtypes.is_integer(dtype) and number is not None and (exponent.literal or number) < 0:
        if not weak:
            raise DefinitionError(f"{dtype} values have no negative powers; cast to a float dtype with astype")
        dtype = "float64"
    elif weak and _is_negation(exponent.node):
        dtype = promote(dtype, "float64")
    x, y = operand(base, dtype), operand(exponent, dtype)
    most = _MULTIPLIED_INTEGER_POWERS if dtypes.is_integer(dtype) else _MULTIPLIED_FLOAT_POWERS
    number = y.value if isinstance(y, ir.Const) else None
    if number is not None and number in range(1, most + 1):
        node = _multiplied(x, int(number.real))
    elif number == 0.5:
        node = ir.Call("sqrt", x)
    elif number == -1:
        node = ir.Call("div", ir.Const(1, x.dtype), x)
    else:
        node = ir.Call("power", x, y)
    return result(node, dtype, weak)


def _multiplied(x: ir.Expr, count: int) -> ir.Expr:
    if count == 1:
        return x
    half = _multiplied(x, count // 2)
    square = _call("mul", half, half)
    return _call("mul", square, x) if count % 2 else square


def _c_division(a: Value, b: Value) -> Value:
    return primitive("truncdiv" if rank(common_dtype(a, b)) <= 1 else "div", a, b)


def _truncdiv(a: Value, b: Value) -> Value:
    return OPERATIONS["trunc"](_c_division(a, b))


def _ceildiv(a: Value, b: Value) -> Value:
    if a.weak and dtypes.is_integer(a.dtype) and b.literal is not None and b.literal > 0:
        one = number_value(1)
        return primitive("add", primitive("floordiv", primitive("sub", a, one), b), one)
    if _all_weak(a, b) or rank(common_dtype(a, b)) > 1:
        dtype = common_dtype(a, b)
        negated = primitive("neg", Value(convert(a, dtype), _all_weak(a, b)))
        return primitive("neg", primitive("floordiv", negated, b))
    inexact = Value(truth(primitive("floormod", a, b)))  # an element may be unsigned, so it cannot be negated
    return primitive("add", primitive("floordiv", a, b), inexact)


def _saturated(x: Value, dtype: str) -> Value:
    """The weak integer `x`, or the end of `dtype`'s range that it is past."""
    node, own = x.node, dtypes.integer_range(x.dtype)
    for op, limit, own_limit in zip(("max", "min"), dtypes.integer_range(dtype), own, strict=True):
        if make.INTEGER_OPS[op](limit, own_limit) != own_limit:
            node = _call(op, node, ir.Const(limit, x.dtype))
    return Value(node, weak=True)


def _clip(x: Value, **bounds: Value) -> Value:
    """`bounds` are by the primitive that applies each. A weak one past an integer's range is no bound, as in NumPy."""
    if dtypes.is_integer(x.dtype) and not x.weak:
        for op, limit in zip(("max", "min"), dtypes.integer_range(x.dtype), strict=True):
            if op not in bounds or not bounds[op].weak or not dtypes.is_integer(bounds[op].dtype):
                continue
            if (literal := bounds[op].literal) is not None:
                bounds[op] = number_value(make.INTEGER_OPS[op](literal, limit))
            else:
                bounds[op] = _saturated(bounds[op], x.dtype)
    dtype = common_dtype(x, *bounds.values())
    node = operand(x, dtype)
    for op, bound in bounds.items():
        node = _call(op, node, operand(bound, dtype))
    return result(node, dtype, _all_weak(x, *bounds.values()))


def _select(condition: Value, then: Value, otherwise: Value) -> Value:
    dtype = common_dtype(then, otherwise)
    node = make.select(truth(condition), operand(then, dtype), operand(otherwise, dtype))
    return result(node, dtype, _all_weak(then, otherwise))


def _logical(op: str, *values: Value) -> Value:
    return Value(_call(op, *map(truth, values)), _all_weak(*values))


def _inverse_hyperbolic(op: str, z: Value) -> Value:
    """That of a complex number is the circular one, turned by a right angle."""
    if not dtypes.is_complex(z.dtype):
        return primitive(op, z)
    x, y = ir.Call("real", z.node), ir.Call("imag", z.node)
    turned = z.node if op == "acosh" else ir.Call("complex", ir.Call("neg", y), x)
    angle = ir.Call(op.removesuffix("h"), turned)
    real, imag = ir.Call("real", angle), ir.Call("imag", angle)
    if op != "acosh":
        return Value(ir.Call("complex", imag, ir.Call("neg", real)), z.weak)
    below = ir.Call("lt", ir.Call("atan2", y, ir.Const(-1, y.dtype)), ir.Const(0, y.dtype))  # as -0.0 is
    return Value(ir.Call("complex", ir.Call("abs", imag), ir.Select(below, ir.Call("neg", real), real)), z.weak)


def _sinc(x: Value, normalized: bool) -> Value:
    """Near 0 it is a series, whose derivatives are right there too."""
    dtype = _loop_dtype("erf", (x,))
    argument = Term(operand(x, dtype))
    angle = argument * math.pi if normalized else argument
    series = angle.constant(0)
    for power in range(18, -1, -2):
        series = series * (angle * angle) + (-1) ** (power // 2) / math.factorial(power + 1)
    if normalized:  # whole numbers go first, so that its zeros are exact
        turns = terms.call("round", argument)
        odd = abs(turns - 2 * terms.call("round", turns * 0.5))
        sine = terms.call("sin", (argument - turns) * math.pi) * (1 - 2 * odd)
    else:
        sine = terms.call("sin", angle)
    return result(ir.Select((abs(angle) < 1).node, series.node, (sine / angle).node), dtype, x.weak)


def whole_number(op: str, x: Value) -> Value:
    """`math.floor` and its kin, which make an integer of a Python float."""
    rounded = OPERATIONS[op](x)
    if not x.weak or not dtypes.is_float(x.dtype):
        return rounded
    return Value(cast(rounded.node, dtypes.INDEX), weak=True, unrounded=rounded.node)


def astype(dtype: str, x: Value) -> Value:
    return Value(cast(x.node, dtype) if x.literal is None else convert(x, dtype))


OPERATIONS: dict[str, Callable[..., Value]] = {
    **{op: functools.partial(primitive, op) for op in PRIMITIVES},
    **{op: _unless("biu", op) for op in ("floor", "ceil", "trunc", "round")},
    **{op: _unless("biuf", op) for op in ("real", "conj")},
    **{op: functools.partial(_classify, op) for op in ("isnan", "isinf", "isfinite")},
    **{op: functools.partial(_compare, op) for op in ("eq", "ne", "lt", "le")},
    **{f"logical_{op}": functools.partial(_logical, op) for op in ("and", "or", "xor", "not")},
    **{op: functools.partial(_inverse_hyperbolic, op) for op in ("asinh", "acosh", "atanh")},
    "sinc": functools.partial(_sinc, normalized=True),
    "unnormalized_sinc": functools.partial(_sinc, normalized=False),
    "gt": lambda a, b: _compare("lt", b, a),
    "ge": lambda a, b: _compare("le", b, a),
    "pos": lambda x: x,
    "abs": _unless("bu", "abs"),
    "imag": _imag,
    "square": lambda x: _power(x, number_value(2)),
    "power": _power,
    "c_division": _c_division,
    "truncdiv": _truncdiv,
    "ceildiv": _ceildiv,
    "clip": lambda x, low, high: _clip(x, max=low, min=high),
    "at_least": lambda x, low: _clip(x, max=low),
    "at_most": lambda x, high: _clip(x, min=high),
    "select": _select,
    "all": lambda *values: Value(make.all_of(map(truth, values)), _all_weak(*values)),
    "any": lambda *values: Value(make.any_of(map(truth, values)), _all_weak(*values)),
}

# The operation behind each ufunc or function, of NumPy or of `scipy.special`, that takes our scalars.
NUMPY_NAMES = {
    **{name: name for name in (
        "add exp expm1 log log1p log2 log10 sqrt square power sin cos tan sinh cosh tanh erf sign floor ceil trunc "
        "round isnan isinf isfinite real imag clip logical_and logical_or logical_xor logical_not"
    ).split()},
    **{name: name for name in "cbrt sinc erfc erfinv gamma".split()},
    **{f"{letter}{order}": f"bessel{letter}{order}" for letter in "jyik" for order in (0, 1)},
    "arcsinh": "asinh", "arccosh": "acosh", "arctanh": "atanh", "gammaln": "loggamma", "psi": "polygamma0",
    "subtract": "sub", "multiply": "mul", "divide": "div", "floor_divide": "floordiv", "remainder": "floormod",
    "fmod": "truncmod", "negative": "neg", "positive": "pos", "absolute": "abs", "fabs": "abs", "rint": "round",
    "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2", "conjugate": "conj", "expit": "sigmoid",
    "minimum": "min", "maximum": "max", "equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le",
    "greater": "gt", "greater_equal": "ge", "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor",
    "invert": "not", "left_shift": "shl", "right_shift": "shr", "where": "select",
}  # fmt: skip
