"""NumPy's ufuncs and Python's operators on traced arrays. NumPy itself says in which dtypes each one works."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tecomp.frontends.python import numbers
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.capture import current, refusal
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.operands import NoFormula, Written, operand_of, spread, tensor_of
from tecomp.frontends.python.ufunc_formulas import formulas_of
from tecomp.ir import dtypes
from tecomp.lang.arithmetic import NUMPY_NAMES
from tecomp.lang.expr import Expr, as_expr
from tecomp.lang.tensor import Tensor
from tecomp.ops import elementwise, products

_BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "matmul": np.matmul, "truediv": np.divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "lshift": np.left_shift,
    "rshift": np.right_shift, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip
OPERATORS: dict[Any, Any] = {
    **{getattr(operator, f"__{name}__"): ufunc for name, ufunc in _BINARY.items()},
    operator.lt: np.less, operator.le: np.less_equal, operator.gt: np.greater, operator.ge: np.greater_equal,
    operator.eq: np.equal, operator.ne: np.not_equal, operator.neg: np.negative, operator.pos: np.positive,
    operator.abs: np.absolute, operator.invert: np.invert,
}  # fmt: skip
IN_PLACE: dict[Any, Any] = {getattr(operator, f"__i{name}__"): ufunc for name, ufunc in _BINARY.items()}

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_LOGICAL = (np.logical_and, np.logical_or, np.logical_xor, np.logical_not)


def by_operator(function: Any, *operands: Any) -> Any:
    ufunc, target = OPERATORS.get(function) or IN_PLACE[function], operands[0] if function in IN_PLACE else None
    if function in (operator.eq, operator.ne) and any(isinstance(x, str | None) for x in operands):
        array = next(x for x in operands if isinstance(x, Array | Number))
        return elementwise.mapped(ufunc.__name__, lambda x: function is operator.ne, tensor_of(array))
    if ufunc is np.power and isinstance(operands[0], Array) and operands[0].dtype == bool:
        operands = operands[0], numbers.fixed(operands[1], "the dtype of a bool's power")
        if not isinstance(operands[1], Array | np.ndarray) and target is None:  # `** 2` is `square`, which gives int8
            base = np.True_ if operands[0].is_scalar else np.ones(1, bool)
            return apply(ufunc, *operands, dtype=function(base, operands[1]).dtype)
    return apply(ufunc, *operands, out=target)


def apply(ufunc: np.ufunc, *args: Any, out: Any = None, where: Any = True, **options: Any) -> Any:
    inputs, outputs = args[: ufunc.nin], args[ufunc.nin :] or (out if isinstance(out, tuple) else (out,))
    if ufunc.nout > 1:
        if where is not True or any(x is not None for x in outputs):
            raise NoFormula("has no formula with out= or where=")
        return tuple([computed(ufunc, inputs, None, result=place, **options) for place in range(ufunc.nout)])
    (target,) = outputs
    if target is None:
        if where is not True:
            raise NoFormula("leaves elements unset when it has where= and no out=")
        return computed(ufunc, inputs, None, **options)
    return stored(computed(ufunc, inputs, writable(target).dtype, **options), target, where)


def writable(target: Any) -> Array:
    if not isinstance(target, Array):
        raise refusal(
            "a traced value cannot be written to this array, which was made by code that tecomp cannot follow; "
            "make it with np.array(...) in the jit function, or pass it as an argument"
        )
    if target.is_scalar:
        raise TypeError(f"'numpy.{target.dtype}' object does not support item assignment")
    return target


def stored(value: Tensor, target: Array, where: Any = True) -> Written:
    mask = None if where is True else tensor_of(where)
    if mask is not None and mask.dtype != "bool":
        raise TypeError(f"where= takes bools, not {mask.dtype}")

    def change(old: Tensor) -> tuple[Tensor, Tensor]:
        new = spread(elementwise.astype(value, old.dtype), old.shape, "out")
        return old, new if mask is None else elementwise.where(spread(mask, old.shape, "where"), new, old)

    return Written(target, change, returned=True)


def computed(
    ufunc: np.ufunc,
    inputs: Any,
    out: Any,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
    result: int = 0,
    **rest: Any,
) -> Tensor:
    """`out` is the dtype that the result must be fit to be stored in, if any. `result` picks one of several."""
    name = ufunc.__name__
    if rest:
        raise NoFormula(f"has no formula with {next(iter(rest))}=")
    operands = [x if isinstance(x, Number) else operand_of(x) for x in inputs]
    types = loop_dtypes(ufunc, operands, out, dtype, casting)
    loop, wanted = types[: ufunc.nin], types[ufunc.nin + result]
    if ufunc is np.matmul:
        left, right = map(elementwise.astype, map(tensor_of, inputs), loop)
        return products.matmul(left, right)
    if not (found := formulas_of(ufunc, loop)):
        raise NoFormula("has no formula")
    if ufunc is np.power and dtypes.is_integer(loop[1]):
        operands[1] = numbers.fitted(operands[1], 0, numbers.GREATEST)
    if ufunc in _LOGICAL or (ufunc in _COMPARISONS and all(dtypes.kind(x) in "biu" for x in loop)):
        loop = [None] * len(loop)  # integers are compared by their true values
    operands = [_in_range(x, dtype) for x, dtype in zip(operands, loop, strict=True)]
    key: Any = (
        ufunc,
        result,
        *loop,
        *[x.node if isinstance(x, Tensor | Expr) else (type(x), repr(x)) for x in operands],
    )
    formulas: dict[Any, Tensor] = current().formulas

    def element(*values: Any) -> Any:
        return _cast(found[result](*map(_cast, values, loop)), wanted)

    if key not in formulas:
        formulas[key] = elementwise.mapped(NUMPY_NAMES.get(name, name), element, *operands)
    return formulas[key]


def loop_dtypes(ufunc: np.ufunc, operands: Any, out: Any, dtype: Any = None, casting: Any = "same_kind") -> list[Any]:
    """The names of the dtypes of the inputs and the output."""
    kinds = [_kind(x) for x in operands]
    if not any(isinstance(kind, np.dtype) for kind in kinds):
        kinds = [np.dtype(kind) for kind in kinds]
    extra: dict[str, Any] = (
        {} if dtype is None else {"signature": (*[None] * len(kinds), *[np.dtype(dtype)] * ufunc.nout)}
    )
    found = [each.name for each in ufunc.resolve_dtypes((*kinds, *[out] * ufunc.nout), casting=casting, **extra)]
    if not set(found) <= set(dtypes.ALL):
        raise NoFormula(f"has no formula for the dtypes {', '.join(found)}")
    return found


def _kind(operand: Any) -> Any:
    if isinstance(operand, Tensor | np.generic) or (isinstance(operand, Expr) and not operand.weak):
        return dtypes.to_numpy(str(operand.dtype))
    kind = numbers.weak_kind(operand)
    return np.dtype(bool) if kind is bool else kind


def _in_range(operand: Any, dtype: str | None) -> Any:
    if dtype is not None and dtypes.is_integer(dtype):
        operand = numbers.fitted(operand, *dtypes.integer_range(dtype))
    return numbers.formula(operand)


def _cast(value: Any, dtype: str | None) -> Any:
    return (
        value
        if dtype is None or (as_expr(value).dtype == dtype and not as_expr(value).weak)
        else as_expr(value).astype(dtype)
    )
