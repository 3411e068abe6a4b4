"""Instructions for each `Call` and `Cast`. None of them traps or gives poison, whatever its operands."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tecomp.codegen.builder import Builder, Value, constant, llvm_type
from tecomp.codegen.dot_products import add_dot4, bfloat_step, dot2
from tecomp.codegen.gpu.library import call_library
from tecomp.codegen.math import expand
from tecomp.ir import dtypes
from tecomp.ir.costs import multiplied_exponent
from tecomp.ir.expr import Call, Cast, Const, Expr, Reinterpret, Select, Var
from tecomp.target import Target

_FLOAT_BINARY = {
    "add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv",
    "eq": "fcmp oeq", "ne": "fcmp une", "lt": "fcmp olt", "le": "fcmp ole",
}  # fmt: skip
_FLOAT_INTRINSICS = {
    "abs": "fabs", "sqrt": "sqrt", "fma": "fmuladd",
    "floor": "floor", "ceil": "ceil", "trunc": "trunc", "round": "roundeven",
}  # fmt: skip
_INTEGER_BINARY = {
    "add": "add", "sub": "sub", "mul": "mul", "and": "and", "or": "or", "xor": "xor", "eq": "icmp eq", "ne": "icmp ne",
}  # fmt: skip


def apply(builder: Builder, node: Expr, operands: Sequence[Value]) -> Value:
    """`node`'s own operation. The operands all have the same lanes."""
    if isinstance(node, Reinterpret):
        return builder.convert("bitcast", operands[0], node.dtype)
    op = node.op if isinstance(node, Call) else ""
    exponent = multiplied_exponent(node)
    if expansion := _expansion(op, operands[0].dtype, len(operands), node.dtype, exponent, builder.target):
        variables, root = expansion
        return _evaluate(builder, root, dict(zip(variables, operands, strict=True)), operands[0].lanes)
    if isinstance(node, Cast):
        return cast(builder, operands[0], node.dtype)
    if op == "dot2":
        return dot2(builder, *operands)
    if op == "dot4":
        return add_dot4(builder, constant(0, node.dtype, operands[0].lanes), *operands)
    if op == "bfloat_step":
        return bfloat_step(builder, *operands)
    if op == "block_size":
        return _each_lane(builder, "tecomp_block_size", operands)
    return (_float if dtypes.is_float(operands[0].dtype) else _integer)(builder, op, *operands)


@functools.cache
def _expansion(
    op: str, source: str, count: int, dtype: str, exponent: float | None, target: Target
) -> tuple[list[Var], Expr] | None:
    """Its variables and its formula."""
    variables = [Var("x", source) for _ in range(count)]
    operands = variables if exponent is None else [variables[0], Const(exponent, source)]
    root = expand(Call(op, *operands) if op else Cast(variables[0], dtype), target)
    return None if root is None else (variables, root)


def _evaluate(builder: Builder, node: Expr, done: dict[Expr, Value], lanes: int) -> Value:
    if node in done:
        return done[node]
    if isinstance(node, Const):
        value = constant(node.value, node.dtype, lanes)
        # With few registers, LLVM would hoist a polynomial's constants and then shuffle them around the loop.
        crowded = lanes and builder.target.registers <= 16 and node.dtype in ("float32", "float64") and node.value
        return builder.from_memory(value) if crowded else value
    if isinstance(node, Select) and isinstance(rare := node.args[1], Call) and rare.op == "rarely":
        condition, usual = [_evaluate(builder, arg, done, lanes) for arg in node.args[::2]]

        def slow() -> Value:
            return builder.select(condition, _evaluate(builder, rare.args[0], dict(done), lanes), usual)

        done[node] = builder.branch(builder.any(condition), slow, lambda: usual, rare=True)
    else:
        operands = [_evaluate(builder, arg, done, lanes) for arg in node.args]
        done[node] = builder.select(*operands) if isinstance(node, Select) else apply(builder, node, operands)
    return done[node]


def _like(number: float, value: Value) -> Value:
    return constant(number, value.dtype, value.lanes)


def _float(builder: Builder, op: str, *operands: Value) -> Value:
    a, b = operands[0], operands[-1]
    if op in _FLOAT_BINARY:
        return builder.binary(_FLOAT_BINARY[op], a, b)
    if op in _FLOAT_INTRINSICS:
        return builder.intrinsic(_FLOAT_INTRINSICS[op], *operands)
    match op:
        case "rounded":
            return a
        case "opaque":
            return builder.from_memory(a)
        case "neg":
            return builder.emit(f"fneg {a}", a.dtype, a.lanes)
        case "isnan":
            return builder.binary("fcmp uno", a, a)
        case "isinf" | "isfinite":
            test = "fcmp oeq" if op == "isinf" else "fcmp olt"
            return builder.binary(test, builder.intrinsic("fabs", a), _like(math.inf, a))
        case "lesser" | "greater":
            return builder.select(builder.binary("fcmp olt" if op == "lesser" else "fcmp ogt", a, b), a, b)
        case "min" | "max":
            return _extreme(builder, op, a, b)
    name = "fmod" if op == "truncmod" else op.removeprefix("libm_")
    if builder.target.is_gpu:
        return call_library(builder, name, list(operands))
    if name in ("jn", "yn"):
        return _each_lane(builder, name, [builder.convert("fptosi", a, "int32"), b])
    return _each_lane(builder, name + "f" * (a.dtype == "float32"), operands)


def _each_lane(builder: Builder, name: str, operands: Sequence[Value]) -> Value:
    a = operands[-1]
    if not a.lanes:
        return builder.call(name, operands, a.dtype)
    lanes = [[builder.extract(operand, lane) for operand in operands] for lane in range(a.lanes)]
    return builder.gather([builder.call(name, scalars, a.dtype) for scalars in lanes])


def _extreme(builder: Builder, op: str, a: Value, b: Value) -> Value:
    if builder.target.nan_extremes:
        return builder.intrinsic(f"{op}imum", a, b)
    if a.is_constant:
        a, b = b, a
    # x86's instruction passes on a NaN in one operand alone. For the other, all ones are a NaN.
    chosen = _float(builder, "lesser" if op == "min" else "greater", b, a)
    lost = builder.binary("fcmp uno", b, b)
    if not a.lanes or b.is_constant:
        return builder.select(lost, b, chosen)
    bits = f"int{8 * dtypes.itemsize(a.dtype)}"
    merged = builder.binary("or", builder.convert("bitcast", chosen, bits), builder.convert("sext", lost, bits))
    return builder.convert("bitcast", merged, a.dtype)


def _integer(builder: Builder, op: str, a: Value, b: Value | None = None) -> Value:
    sign = "s" if dtypes.kind(a.dtype) == "i" else "u"
    if b is None:
        match op:
            case "neg":
                return builder.binary("sub", _like(0, a), a)
            case "not":
                return builder.binary("xor", a, _like(-1, a))
            case "abs":
                return builder.intrinsic("abs", a, constant(False, "bool")) if sign == "s" else a
        at_most_one = builder.intrinsic(f"{sign}min", a, _like(1, a))
        return builder.intrinsic("smax", at_most_one, _like(-1, a)) if sign == "s" else at_most_one
    if op in _INTEGER_BINARY:
        return builder.binary(_INTEGER_BINARY[op], a, b)
    match op:
        case "lt" | "le":
            return builder.binary(f"icmp {sign}{op}", a, b)
        case "min" | "max" if a.dtype == "bool":
            return builder.binary("and" if op == "min" else "or", a, b)
        case "min" | "max":
            return builder.intrinsic(sign + op, a, b)
        case "shl" | "shr":
            last = _like(8 * dtypes.itemsize(a.dtype) - 1, a)
            known = _number(b)
            within = known is not None and 0 <= known < 8 * dtypes.itemsize(a.dtype)
            distance = b if within else builder.intrinsic("umin", b, last)
            shifted = builder.binary("shl" if op == "shl" else "ashr" if sign == "s" else "lshr", a, distance)
            if within or (op, sign) == ("shr", "s"):
                return shifted
            return builder.select(builder.binary("icmp ule", b, last), shifted, _like(0, a))
        case "add_overflows" | "sub_overflows" | "mul_overflows":
            return overflowing(builder, f"s{op[:3]}", a, b)[1]
    return _divide(builder, op, a, b)


def overflowing(builder: Builder, operation: str, a: Value, b: Value) -> tuple[Value, Value]:
    """The wrapped result, and whether it overflowed."""
    name, pair = f"llvm.{operation}.with.overflow.{a.suffix}", f"{{{a.type}, {llvm_type('bool', a.lanes)}}}"
    builder.module.declarations[name] = f"declare {pair} @{name}({a.type}, {a.type})"
    both = builder.emit(f"call {pair} @{name}({a}, {b})", a.dtype).text
    result = builder.emit(f"extractvalue {pair} {both}, 0", a.dtype, a.lanes)
    return result, builder.emit(f"extractvalue {pair} {both}, 1", "bool", a.lanes)


def _number(value: Value) -> int | None:
    """An integer constant's value in every lane, as LLVM reads it: signed."""
    text = value.text.removesuffix(")").rpartition(" ")[2]
    return int(text) if value.is_constant and text.lstrip("-").isdigit() else None


def _divide(builder: Builder, op: str, a: Value, b: Value) -> Value:
    signed, floors, wants_quotient = dtypes.kind(a.dtype) == "i", op.startswith("floor"), op.endswith("div")
    zero, known = _like(0, a), _number(b)
    if known is not None and known > 0 and known & (known - 1) == 0 and (floors or not signed):
        if wants_quotient:
            return builder.binary("ashr" if signed else "lshr", a, _like(known.bit_length() - 1, a))
        return builder.binary("and", a, _like(known - 1, a))
    divisor, special = b, None
    if known is None or known in (0, -1):
        # x // 0 is 0 and x // -1 is -x: both are x times the divisor. Both remainders are that of x // 1.
        shifted = builder.binary("add", b, _like(1, a)) if signed else b
        special = builder.binary("icmp ule", shifted, _like(int(signed), a))
        divisor = builder.select(special, _like(1, a), b)
    letter = "s" if signed else "u"
    if a.lanes and known is None and dtypes.itemsize(a.dtype) <= 4:  # no CPU divides integer vectors; doubles are exact
        ratio = builder.binary("fdiv", *[builder.convert(f"{letter}itofp", x, "float64") for x in (a, divisor)])
        quotient = builder.convert(f"fpto{letter}i", ratio, a.dtype)
    else:
        quotient = builder.binary(f"{letter}div", a, divisor)
    rest = builder.binary("sub", a, builder.binary("mul", quotient, divisor))
    if signed and floors:
        # A remainder whose sign differs from the divisor's needs one step down.
        oriented = rest
        if known is None or known <= 0:
            oriented = builder.select(
                builder.binary("icmp slt", divisor, zero), builder.binary("sub", zero, rest), rest
            )
        down = builder.binary("ashr", oriented, _like(8 * dtypes.itemsize(a.dtype) - 1, a))
        if not wants_quotient:
            return builder.binary("add", rest, builder.binary("and", divisor, down))
        quotient = builder.binary("add", quotient, down)
    if wants_quotient and special:
        return builder.select(special, builder.binary("mul", a, b), quotient)
    return quotient if wants_quotient else rest


def cast(builder: Builder, value: Value, dtype: str) -> Value:
    source = value.dtype
    half = f"<{value.lanes} x half>" if value.lanes else "half"
    if source == dtype:
        return value
    if source == "float16":
        bits = builder.emit(f"bitcast {value} to {half}", source).text
        return builder.emit(f"fpext {half} {bits} to {llvm_type(dtype, value.lanes)}", dtype, value.lanes)
    if dtype == "float16":
        rounded = builder.emit(f"fptrunc {value} to {half}", dtype).text
        return builder.emit(f"bitcast {half} {rounded} to {llvm_type(dtype, value.lanes)}", dtype, value.lanes)
    if dtype == "bool":
        return builder.binary("fcmp une" if dtypes.is_float(source) else "icmp ne", value, _like(0, value))
    grows = source == "bool" or dtypes.itemsize(dtype) > dtypes.itemsize(source)
    signed = dtypes.kind(source) == "i"
    if dtypes.is_float(dtype):
        floats = dtypes.is_float(source)
        return builder.convert(
            ("fpext" if grows else "fptrunc") if floats else "sitofp" if signed else "uitofp", value, dtype
        )
    if not dtypes.is_float(source):
        return builder.convert(("sext" if signed else "zext") if grows else "trunc", value, dtype)
    # LLVM's saturating cast goes lane by lane on x86.
    low, high = dtypes.integer_range(dtype)
    above = builder.binary("fcmp oge", value, _like(float(high + 1), value))
    below = builder.binary("fcmp ole", value, _like(float(low), value))
    outside = builder.binary("or", above, builder.binary("fcmp ule", value, _like(float(low), value)))
    result = builder.convert("fptosi" if low else "fptoui", builder.select(outside, _like(0, value), value), dtype)
    return builder.select(above, _like(high, result), builder.select(below, _like(low, result), result))
