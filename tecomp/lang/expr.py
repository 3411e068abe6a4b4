"""The user's scalar: an IR expression with Python's and NumPy's operators."""

from __future__ import annotations

import contextlib
import functools
import importlib
import reprlib
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn, Self, TypeVar

import numpy as np

from tecomp.errors import DefinitionError, public, user_location
from tecomp.ir import dtypes, limits, make
from tecomp.ir import expr as ir
from tecomp.ir.printer import format_expr
from tecomp.lang import arithmetic, scope
from tecomp.lang.arithmetic import NUMPY_NAMES, OPERATIONS
from tecomp.lang.promotion import Value, cast, convert, fits, number_value


@functools.cache
def whole_tensor_methods() -> Any:
    """What operators and methods do to whole tensors. `ops` is written in this language, so it is imported on use."""
    return importlib.import_module("tecomp.ops.methods")


def _operate(op: str, left: Any, right: Any) -> Any:
    if is_whole_tensor_operation((left, right)):
        return whole_tensor_methods().operate(op, left, right)
    if op in ("eq", "ne") and not isinstance(right, _OPERAND_TYPES):
        return NotImplemented
    return call(op, left, right)


def _operator(op: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    return public(lambda self, other: _operate(op, other, self) if reflected else _operate(op, self, other))


def _unary(op: str) -> Callable[[Any], Any]:
    return public(lambda self: dispatch(op, self))


def _to_whole_number(op: str, x: Any) -> Any:
    return apply(functools.partial(arithmetic.whole_number, op), x) if isinstance(x, Expr) else dispatch(op, x)


def _rounding(op: str) -> Callable[[Any], Any]:
    return public(lambda self: _to_whole_number(op, self))


class View:
    """What the user holds of a node. Completion does not offer the attributes that only other packages need."""

    __slots__ = ()

    def __dir__(self) -> Iterable[str]:
        return [name for name in super().__dir__() if name not in ("node", "weak")]

    def __copy__(self) -> Self:
        """It never changes, and a copy of an input or a variable would be another one."""
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class Symbolic(View):
    """The operators that scalars and whole tensors share."""

    __slots__ = ("__weakref__",)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __neg__, __pos__, __abs__, __invert__ = _unary("neg"), _unary("pos"), _unary("abs"), _unary("not")
    __floor__, __ceil__, __trunc__ = _rounding("floor"), _rounding("ceil"), _rounding("trunc")

    @public
    def __eq__(self, other: object) -> Any:
        return _operate("eq", self, other)

    @public
    def __ne__(self, other: object) -> Any:
        return _operate("ne", self, other)

    @public
    def __round__(self, digits: int | None = None) -> Any:
        if digits:
            raise DefinitionError("round takes no digits on a symbolic value; write te.round(x * 100) / 100")
        return _to_whole_number("round", self) if digits is None else dispatch("round", self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def _number(self, use: str) -> Any:
        raise NotImplementedError

    @public
    def __index__(self) -> int:
        number = self._number("a Python integer")
        if not isinstance(number, int):
            raise DefinitionError(f"{self} is not an integer")
        return int(number)

    @public
    def __int__(self) -> int:
        return int(self._number("a Python integer"))

    @public
    def __float__(self) -> float:
        return float(self._number("a Python float"))

    @public
    def __complex__(self) -> complex:
        return complex(self._number("a Python complex"))


class Whole(Symbolic):
    """A whole tensor, as far as scalars need to know it."""

    __slots__ = ()

    @property
    def ndim(self) -> int:
        raise NotImplementedError

    def _sole_element(self) -> Expr:
        raise NotImplementedError


class Expr(Symbolic):
    """A symbolic scalar: a size, an index, an element of a tensor, or a formula of those.

    >>> 2 * te.var("n") + 1
    2 * n + 1
    """

    __slots__ = ("_value", "_widened")

    def __init__(self, value: Value | str, widened: Value | None = None) -> None:
        """Only its use tells whether an expression is a subscript, where narrow integers widen, so both forms are kept.

        A string in place of `value` says why only the `widened` form, if any, makes sense.
        """
        for form in (value, widened):
            if isinstance(form, Value) and form.node.depth > limits.MAX_DEPTH:
                raise DefinitionError(
                    f"this formula nests more than {limits.MAX_DEPTH} operations, which is the limit; "
                    "use a reduction, or split it into several computes"
                )
        self._value, self._widened = value, widened

    @property
    def node(self) -> ir.Expr:
        return value_of(self).node

    @property
    def weak(self) -> bool:
        return value_of(self).weak

    @property
    def dtype(self) -> str:
        return value_of(self).dtype

    @property
    def name(self) -> str:
        node = self.node
        if not isinstance(node, ir.Var):
            raise AttributeError(f"{self} is not a variable, so it has no name")
        return node.name

    @property
    def var(self) -> Expr:
        """Itself: TVM tells an axis from its variable."""
        return self

    @property
    def real(self) -> Expr:
        return call("real", self)

    @property
    def imag(self) -> Expr:
        return call("imag", self)

    @public
    def astype(self, dtype: Any) -> Expr:
        """This value in another dtype. A float saturates when it becomes an integer, NaN to 0.

        >>> te.var("n").astype("float32")
        float32(n)
        """
        return apply(functools.partial(arithmetic.astype, dtypes.canonical(dtype)), self)

    def __hash__(self) -> int:
        return hash(index_value(self).node)

    @public
    def __bool__(self) -> bool:
        match self.node:
            case ir.Const(value=value):
                return bool(value)
            case ir.Call("eq" | "ne" as op, (a, b)) if a is b and dtypes.is_integer(a.dtype):
                return op == "eq"
        raise DefinitionError(
            f"`{self}` is symbolic, so Python cannot branch on it: use te.if_then_else for `if`, te.all and te.any "
            "for `and`, `or` and chained comparisons, ~ for `not`, and te.maximum and te.minimum for `max` and `min`"
        )

    def _number(self, use: str) -> Any:
        node = self.node
        if not isinstance(node, ir.Const):
            raise DefinitionError(
                f"`{self}` is symbolic, so it cannot be {use}: cast with .astype(dtype), loop with te.reduce_axis, "
                "and take functions from te, not from math"
            )
        return node.value

    @public
    def __iter__(self) -> NoReturn:
        raise DefinitionError(f"`{self}` is one symbolic value, so it cannot be iterated; loop with te.reduce_axis")

    @public
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _numpy_call(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}", inputs, options)

    @public
    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function.__name__ not in NUMPY_NAMES and any(issubclass(kind, Whole) for kind in types):
            return NotImplemented
        return _numpy_call(function.__name__, args, options)

    def __repr__(self) -> str:
        form = self._value if isinstance(self._value, Value) else self._widened
        return f"<{self._value}>" if form is None else format_expr(form.node)


_OPERAND_TYPES = (Symbolic, int, float, complex, np.generic, np.ndarray)
_NUMPY_ARITIES = {"where": 3, "clip": 3, "round": 1, "sinc": 1}


def _numpy_call(name: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    if any(isinstance(x, Whole) for x in inputs) and is_whole_tensor_operation(inputs):
        return NotImplemented
    if name not in NUMPY_NAMES:
        raise DefinitionError(f"np.{name} does not take a symbolic scalar; write it with the functions of te")
    if options or len(inputs) != _NUMPY_ARITIES.get(name, len(inputs)):
        raise DefinitionError(f"np.{name} takes its operands and no options when one of them is a symbolic scalar")
    return dispatch(NUMPY_NAMES[name], *inputs)


class AxisRange(NamedTuple):
    """An axis's range, in TVM's words."""

    min: int | Expr
    extent: int | Expr


class Axis(Expr):
    """A loop index, which knows its range."""

    __slots__ = ("_range",)

    def __init__(self, span: ir.Range) -> None:
        super().__init__(Value(span.var, weak=True))
        self._range = span

    @property
    def dom(self) -> AxisRange:
        return AxisRange(wrap_size(self._range.start), wrap_size(make.sub(self._range.stop, self._range.start)))


class ReduceAxis(Axis):
    """An index that a reduction runs over."""

    __slots__ = ()


A = TypeVar("A", bound=Axis)

# By id: a wrapper keeps its variable alive.
_variables: weakref.WeakValueDictionary[int, Expr] = weakref.WeakValueDictionary()


def wrap(node: ir.Expr, weak: bool | None = None) -> Expr:
    """The user's scalar for `node`. Unless told, it is weak if it reads no tensor."""
    weak = node.pure if weak is None else weak
    if weak and isinstance(node, ir.Var):
        return _variables.setdefault(id(node), Expr(Value(node, weak=True)))
    return Expr(Value(node, weak))


def wrap_axis(kind: type[A], span: ir.Range) -> A:
    known = _variables.get(id(span.var))
    if type(known) is not kind or known._range != span:
        known = _variables[id(span.var)] = kind(span)
    return known


def wrap_size(node: ir.Expr) -> int | Expr:
    """A size as the user sees it: a Python integer if it is constant, and a narrow variable without its cast."""
    if isinstance(node, ir.Const):
        return int(node.value)
    match node:
        case ir.Cast(args=(ir.Var() as var,)) if dtypes.is_integer(var.dtype):
            return wrap(var)
    return wrap(node, weak=True)


def as_expr(x: Any) -> Expr:
    """Python numbers are weak; NumPy's scalars and tensors of rank 0 are elements."""
    if isinstance(x, Expr):
        return x
    if isinstance(x, np.generic | np.ndarray):
        if x.ndim:
            raise DefinitionError(
                f"an array of shape {x.shape} is not a scalar; to read it in a formula, index ops.asarray(array)"
            )
        return Expr(Value(ir.Const(x.item(), dtypes.canonical(x.dtype))))
    if isinstance(x, int | float | complex):
        return Expr(number_value(x))
    if isinstance(x, Whole):
        return x._sole_element()
    raise DefinitionError(f"expected a number or a symbolic scalar, but got {describe(x)}")


def value_of(x: Any) -> Value:
    """What a scalar or a number means anywhere but in a subscript or a size."""
    value = as_expr(x)._value
    if isinstance(value, str):
        raise DefinitionError(value)
    return value


def index_value(x: Any) -> Value:
    """What a scalar or a number means inside a subscript or a size."""
    scalar = as_expr(x)
    return scalar._widened or value_of(scalar)


def describe(x: Any) -> str:
    """Anything that a user passed, for a message."""
    return "None" if x is None else f"{reprlib.repr(x)} ({type(x).__name__})"


def _is_narrow(value: Value) -> bool:
    return not value.weak and dtypes.is_integer(value.dtype) and dtypes.itemsize(value.dtype) < 8


def _widen(value: Value) -> Value:
    return Value(cast(value.node, dtypes.INDEX), weak=True) if _is_narrow(value) else value


def apply(operation: Callable[..., Value], *operands: Any) -> Expr:
    """`operation` on the operands' values and, where a subscript would mean something else, on their widened ones."""
    exprs = [as_expr(x) for x in operands]
    forms = list(map(index_value, exprs))
    inherited = any(x._widened is not None for x in exprs)
    widens = any(map(_is_narrow, forms)) and any(form.weak for form in forms)
    if not inherited and not widens:
        return Expr(operation(*forms))
    widened = None
    with contextlib.suppress(DefinitionError):
        widened = operation(*(map(_widen, forms) if widens else forms))
    try:
        value = operation(*map(value_of, exprs))
    except DefinitionError as error:
        if widened is None:
            raise
        inherits_error = any(isinstance(x._value, str) for x in exprs)
        return Expr(str(error) if inherits_error else f"{error} ({user_location()})", widened)
    return Expr(value, widened if inherited or dtypes.is_integer(value.dtype) else None)


def call(op: str, *operands: Any) -> Expr:
    """An operation from `arithmetic.OPERATIONS`."""
    return apply(OPERATIONS[op], *operands)


def is_indexed(x: Any) -> bool:
    """Whether `x` is a scalar that depends on a loop index."""
    return isinstance(x, Expr) and bool(scope.free_loop_variables([index_value(x).node]))


def is_whole_tensor_operation(operands: Sequence[Any]) -> bool:
    """Whether an operation gives a tensor. Inside a formula, a tensor of rank 0 stands for its element."""
    wholes = [x for x in operands if isinstance(x, Whole) or (isinstance(x, np.ndarray) and x.ndim)]
    if not wholes or any(map(is_indexed, operands)):
        return False
    return not scope.in_formula() or any(x.ndim for x in wholes)


def dispatch(op: str, *operands: Any) -> Any:
    """`call` on scalars; on whole tensors, the same at every element."""
    if not is_whole_tensor_operation(operands):
        return call(op, *operands)
    result = whole_tensor_methods().operate(op, *operands)
    if result is NotImplemented:
        raise DefinitionError(f"expected tensors, arrays and numbers, but got {', '.join(map(describe, operands))}")
    return result


def index_node(x: Any, role: str = "an index") -> ir.Expr:
    """An integer or an integer expression as int64 index arithmetic."""
    if not isinstance(x, _OPERAND_TYPES):
        raise DefinitionError(f"{role} must be an integer, but got {describe(x)}")
    value = index_value(x)
    if not dtypes.is_integer(value.dtype):
        hint = '; divide with //, or cast with .astype("int64")' if isinstance(x, Expr) else ""
        raise DefinitionError(f"{role} must be an integer, but `{x}` is {value.dtype}{hint}")
    if value.literal is not None and not fits(value.literal, dtypes.INDEX):
        raise DefinitionError(f"{role} must fit int64")
    return convert(value, dtypes.INDEX)
