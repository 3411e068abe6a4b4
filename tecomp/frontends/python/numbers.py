"""Python numbers whose value only the call knows. They keep Python's precision and rules.

Python itself computes with those that follow from sizes and arguments. Integer sums, products and quotients are also
formulas, so that the compiler can prove things about sizes. A number taken from an array's data is a formula alone.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tecomp.arith.intervals import range_of
from tecomp.errors import DefinitionError, public
from tecomp.frontends.python import magnitudes, reports
from tecomp.frontends.python.capture import Traced, active, asked_by_tecomp, current, refusal, stale, suspended
from tecomp.frontends.python.steps import Step, has_type, within
from tecomp.frontends.python.watched import Watched
from tecomp.ir import dtypes, make
from tecomp.ir import expr as ir
from tecomp.lang import scope, te
from tecomp.lang.expr import Expr, Symbolic, as_expr, call, wrap
from tecomp.lang.promotion import Value

LEAST, GREATEST = dtypes.integer_range(dtypes.INDEX)

_KINDS = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
DTYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
# The name of each of Python's operations in `lang.arithmetic`.
_OPERATIONS: dict[Any, str] = {
    operator.add: "add", operator.sub: "sub", operator.mul: "mul", operator.truediv: "div",
    operator.floordiv: "floordiv", operator.mod: "floormod", operator.pow: "power", operator.lshift: "shl",
    operator.rshift: "shr", operator.and_: "and", operator.or_: "or", operator.xor: "xor", operator.lt: "lt",
    operator.le: "le", operator.gt: "gt", operator.ge: "ge", operator.eq: "eq", operator.ne: "ne",
    operator.neg: "neg", operator.pos: "pos", operator.abs: "abs", operator.invert: "not", min: "min", max: "max",
}  # fmt: skip
_ON_SIZES = frozenset(["add", "sub", "mul", "floordiv", "floormod", "min", "max"])

HIDDEN_BRANCH = "a branch in a comprehension, a generator, a library or code with no source"
NEEDS_DATA = (
    "{use} needs a value that only the compiled code knows, since an array's elements or a loop's index decide it; "
    "use an array in place of a list or a dict, and do the rest outside the jit function"
)


def _operator(function: Any, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Number, *others: Any) -> Any:
        return operate(function, *((*others, self) if reflected else (self, *others)))

    return public(method)


def _both(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(function), _operator(function, reflected=True)


class Number(Expr):
    """`step` is how Python computes it, or None if only the kernel can. Inside a formula it is an `Expr`."""

    __slots__ = ("_capture", "step")

    def __init__(self, node: ir.Expr, step: Step | None) -> None:
        super().__init__(Value(node, weak=True))
        self._capture, self.step = current(), step

    @property
    def kind(self) -> type:
        return weak_kind(self)

    @property
    def formula(self) -> Expr:
        if self._capture is not active():
            raise stale()
        return wrap(self.node, weak=True)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Number if asked_by_tecomp() else self.kind

    __add__, __radd__ = _both(operator.add)
    __sub__, __rsub__ = _both(operator.sub)
    __mul__, __rmul__ = _both(operator.mul)
    __truediv__, __rtruediv__ = _both(operator.truediv)
    __floordiv__, __rfloordiv__ = _both(operator.floordiv)
    __mod__, __rmod__ = _both(operator.mod)
    __pow__, __rpow__ = _both(operator.pow)
    __lshift__, __rlshift__ = _both(operator.lshift)
    __rshift__, __rrshift__ = _both(operator.rshift)
    __and__, __rand__ = _both(operator.and_)
    __or__, __ror__ = _both(operator.or_)
    __xor__, __rxor__ = _both(operator.xor)
    __lt__, __le__, __gt__, __ge__ = map(_operator, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = map(_operator, (operator.eq, operator.ne))
    __neg__, __pos__, __abs__, __invert__ = map(_operator, (operator.neg, operator.pos, operator.abs, operator.invert))
    __floor__, __ceil__, __trunc__, __round__ = map(_operator, (math.floor, math.ceil, math.trunc, round))

    real = property(_operator(operator.attrgetter("real")))
    imag = property(_operator(operator.attrgetter("imag")))
    conjugate = _operator(operator.methodcaller("conjugate"))

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def fixed(self, use: str) -> Any:
        if self._capture is not active():
            raise stale()
        if self.step is None:
            raise refusal(NEEDS_DATA.format(use=use))
        return current().fix(self.step)

    _number = fixed

    @public
    def __index__(self) -> int:
        return operator.index(self.fixed("a Python integer"))

    @public
    def __bool__(self) -> bool:
        return bool(Number(self.node, self.step and Step(bool, self.step)).fixed(HIDDEN_BRANCH))

    @public
    def __hash__(self) -> int:
        return hash(self.fixed("a dict or a set"))

    @public
    def __format__(self, spec: str) -> str:
        return self._text(asked_by_tecomp(), spec)

    @public
    def __repr__(self) -> str:
        return self._text(asked_by_tecomp(), "")

    __str__ = __repr__

    def _text(self, is_ours: bool, spec: str) -> str:
        if is_ours or self._capture is not active() or (self.step is None and reports.is_reporting()):
            return super().__repr__()
        return format(self.step.value if self.step and reports.is_reporting() else self.fixed("formatting"), spec)

    def __iter__(self) -> Any:
        raise TypeError(f"{self.kind.__name__!r} object is not iterable")

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.fixed("NumPy"), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.kind, name):
            raise AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}")
        return getattr(self.fixed(name), name)

    @public
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return current().python.call_numpy(ufunc if method == "__call__" else getattr(ufunc, method), inputs, options)

    @public
    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return current().python.call_numpy(function, args, options)


def from_step(step: Step, name: str = "number") -> Any:
    """The Python number that `step` gives, as a run-time value. Its type must be the same at each call."""
    capture, value = current(), step.value
    if capture.options.joins or (type(value) is int and not LEAST <= value <= GREATEST):
        return capture.fix(step)
    if type(value) is complex:  # variables are real
        parts = [from_step(Step(getattr, step, part), f"{name}.{part}").node for part in ("real", "imag")]
        return Number(ir.Call("complex", *parts), step)
    variable = ir.Var(name, DTYPES[type(value)], role="number")
    capture.variables[variable] = step
    return Number(variable, step)


def from_formula(node: ir.Expr) -> Any:
    """A size, or another weak scalar."""
    return node.value if isinstance(node, ir.Const) else Number(node, current().step_of(node))


def fixed(value: Any, use: str) -> Any:
    return value.fixed(use) if isinstance(value, Number) else value


def formula(value: Any) -> Any:
    return value.formula if isinstance(value, Number) else value


def is_number(value: Any) -> bool:
    """Whether it is one of Python's, which NumPy takes as weak."""
    return isinstance(value, Number | int | float | complex) and not isinstance(value, np.generic)


def weak_kind(value: Any) -> type:
    """The Python type of a number or a weak formula; that of its base class for a subclass such as an `IntEnum`."""
    if isinstance(value, Expr):
        return _KINDS[dtypes.kind(value.dtype)]
    return next(kind for kind in DTYPES if isinstance(value, kind))


def fitted(value: Any, low: int, high: int) -> Any:
    """An integer, known to be in this range. If it is not, it is fixed, and so meets the rules for literals."""
    if not isinstance(value, Number) or value.kind is not int or (low <= LEAST and high >= GREATEST):
        return value
    if value.step is None:
        least, greatest = range_of(value.formula.node)
        if least < low or greatest > high:
            outside = te.any(value.formula < low, value.formula > high)
            current().check(outside, OverflowError, f"a Python integer is outside [{low}, {high}]")
    elif low <= value.step.value <= high:
        current().expect(Step(within, value.step, low, high))
    else:
        return value.fixed("its range")
    return value


def operate(function: Callable[..., Any], *operands: Any) -> Any:
    """One of Python's operations on numbers, at least one of which is a `Number`."""
    if any(isinstance(x, Traced | np.ndarray | np.generic) for x in operands):
        return current().python.call_numpy(function, operands, {})
    if scope.in_formula() or any(isinstance(x, Symbolic) and not isinstance(x, Number) for x in operands):
        return function(*map(formula, operands))
    if not all(map(is_number, operands)):  # such as `[0] * n`
        if function in (operator.eq, operator.ne) and any(isinstance(x, str | tuple | list | None) for x in operands):
            return NotImplemented
        if any(isinstance(x, Watched) for x in operands):
            return NotImplemented
        return function(*[fixed(x, "this operation") for x in operands])
    if any(isinstance(x, Number) and x.step is None for x in operands):
        return _on_data(function, operands)
    return _in_python(function, operands)


def _in_python(function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    capture, step = current(), Step(function, *[x.step if isinstance(x, Number) else x for x in operands])
    try:
        with suspended():
            value = step.value
    except Exception:  # the function may catch it, so the trace holds only where it is raised again
        return function(*[fixed(x, "an error") for x in operands])
    if type(value) is bool:
        return capture.fix(step)
    op = _OPERATIONS.get(function, "")
    if type(value) is not int:
        if op not in ("add", "sub", "mul", "neg"):  # `(-8) ** 0.5` is complex, and `1 / 0` raises
            capture.expect(Step(has_type, step, type(value)))
        return from_step(step)
    exact = all(weak_kind(x) is int and (isinstance(x, Number) or LEAST <= x <= GREATEST) for x in operands)
    if op == "neg":
        op, operands = "sub", (0, *operands)
    if not LEAST <= value <= GREATEST:
        return capture.fix(step)
    if op not in _ON_SIZES or not exact:
        capture.expect(Step(has_type, step, int))
        capture.expect(Step(within, step, LEAST, GREATEST))
        return from_step(step)
    left, right = [x.node if isinstance(x, Number) else ir.Const(int(x)) for x in operands]
    if not _always_fits(op, left, right):
        capture.expect(Step(within, step, LEAST, GREATEST))
    node = make.binary(op, left, right)
    return value if isinstance(node, ir.Const) else Number(node, step)


def _always_fits(op: str, left: ir.Expr, right: ir.Expr) -> bool:
    if op in ("min", "max") or (op in ("floordiv", "floormod") and (make.constant(right) or 0) > 0):
        return True
    signs = [x.nonnegative if isinstance(x, ir.Var) else (make.constant(x) or -1) > 0 for x in (left, right)]
    return op == "sub" and all(signs)


def _on_data(function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    """The kernel computes it, and notes where Python would raise, or would need more than 64 bits."""
    values = [formula(x) for x in operands]
    op = _OPERATIONS.get(function)
    if isinstance(function, operator.methodcaller):
        return Number(call("conj", *values).node, None)
    if function in (float, complex) and len(values) == 1:
        return Number(values[0].astype(DTYPES[function]).node, None)
    if function is complex and all(weak_kind(x) is not complex for x in operands):
        return Number(ir.Call("complex", *[as_expr(x).astype("float64").node for x in values]), None)
    if op is None:
        if function is round and len(values) > 1:
            raise refusal("round to digits cannot take a Python number from an array's data; use np.round")
        result = math.trunc(values[0] + 0) if function is int else function(*values)
        if dtypes.is_integer(result.dtype) and dtypes.is_float(values[0].dtype):
            check_whole(values[0])
        return Number(result.node, None)
    if op in ("neg", "pos", "abs", "not") and values[0].dtype == "bool":
        values[0] = values[0] + 0
    if op == "power" and all(weak_kind(x) in (int, bool) for x in operands):
        if getattr(operands[1], "step", True) is None:
            current().check(values[1] < 0, DefinitionError, "an integer's power is a float here; write the base as one")
            values = [as_expr(x).astype("int64") for x in values]
        else:
            exponent = fixed(operands[1], "the type of an integer's power")
            values[1] = float(exponent) if exponent < 0 else exponent
    result = call(op, *values)
    if op in ("div", "floordiv", "floormod"):
        current().check(values[1] == 0, ZeroDivisionError, "division by zero")
    if op == "power" and dtypes.is_float(result.dtype):
        finite = te.all(*[te.isfinite(x) for x in values])
        current().check(te.all(finite, ~te.isfinite(result)), ArithmeticError, "this power is not a finite real number")
    if (
        result.dtype == "int64"
        and op in ("add", "sub", "mul", "neg", "abs", "power", "shl")
        and not magnitudes.always_fits(result.node)
    ):
        wide = [as_expr(x).astype("float64") for x in values]
        rough = wide[0] * 2.0 ** wide[1] if op == "shl" else call(op, *wide)
        current().check(
            abs(rough) >= 2.0**63, OverflowError, "a Python integer from an array's data needs more than 64 bits"
        )
    return Number(result.node, None)


def check_whole(value: Expr) -> None:
    """Before a float from data becomes a Python integer."""
    current().check(~(abs(value.astype("float64")) < 2.0**63), OverflowError, "this float is no integer of 64 bits")
