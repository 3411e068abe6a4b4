"""`lambdify`: SymPy formulas as a `jit` function."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Iterator, Sequence
from typing import Any

from tecomp.arith.sympy_bridge import sympy
from tecomp.driver.jit import JitFunction
from tecomp.driver.sources import as_value
from tecomp.errors import ArgumentError, DefinitionError, ShapeError, public
from tecomp.frontends.python import joining, operands, outside
from tecomp.frontends.python.capture import Inlined
from tecomp.frontends.sympy.tensors import Part, as_blocks, as_tensors, is_indexable
from tecomp.lang.expr import describe
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import as_tensor
from tecomp.ops.sizes import Needs


def _pattern(arg: Any) -> Any:
    """A symbol, or a list of patterns."""
    if isinstance(arg, str):
        arg = sympy().symbols(arg)
    if isinstance(arg, list | tuple | sympy().Tuple | sympy().MatrixBase):
        return list(map(_pattern, arg))
    if not isinstance(arg, sympy().Basic) or arg.is_number:
        raise DefinitionError(
            f"the arguments of lambdify must be SymPy symbols or lists of them, but got {describe(arg)}"
        )
    return arg


def _operand(value: Any) -> Any:
    try:
        return operands.operand_of(outside.foreign_array(value))
    except operands.NoFormula:
        raise ArgumentError(f"a symbol takes a number or an array, but got {describe(value)}") from None


def _unpacked(pattern: Any, value: Any, needs: Needs) -> Iterator[tuple[Any, Any]]:
    """Each symbol with its value. An array unpacks along its first axis."""
    if isinstance(pattern, list) and isinstance(value, list | tuple):
        if len(value) != len(pattern):
            raise ShapeError(f"lambdify: {len(pattern)} symbols are given {len(value)} values")
        for item in zip(pattern, value, strict=True):
            yield from _unpacked(*item, needs)
        return
    if not isinstance(value, Part):
        value = _operand(value)
        if is_indexable(pattern):
            yield pattern, as_tensor(value)
            return
        value = Part(value) if isinstance(value, Tensor) else value
    if not isinstance(pattern, list):
        yield pattern, value.tensor[value.prefix] if is_indexable(pattern) else value
        return
    if not isinstance(value, Part) or not value.shape:
        raise ShapeError(f"lambdify: {len(pattern)} symbols are given one number")
    needs.equal(value.shape[0], len(pattern), f"{value.tensor.name} must have a value for each of its symbols")
    for place, item in enumerate(pattern):
        yield from _unpacked(item, Part(value.tensor, (*value.prefix, place)), needs)


class _Formulas(Inlined):
    def __init__(self, args: Any, expr: Any) -> None:
        patterns = _pattern(args)
        self._patterns, self._blocks = patterns if isinstance(patterns, list) else [patterns], as_blocks(expr)
        names = [x.name if isinstance(x, sympy().Symbol) else "" for x in self._patterns]
        usable = [x.isidentifier() and not keyword.iskeyword(x) and names.count(x) == 1 for x in names]
        names = [name if usable[at] else f"_argument{at}" for at, name in enumerate(names)]
        self.__name__ = "lambdified"
        self.__signature__ = inspect.Signature(
            [inspect.Parameter(x, inspect.Parameter.POSITIONAL_OR_KEYWORD) for x in names]
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return joining.call(self, self.__signature__.bind(*args, **kwargs).args, {}, self)

    def _inline(self, args: Sequence[Any], options: dict[str, Any]) -> Any:
        needs = Needs("lambdify")
        values = dict(_unpacked(self._patterns, outside.mirrored(tuple(args)), needs))
        for symbol, value in values.items():
            if isinstance(symbol, sympy().MatrixSymbol):
                shape = [int(x) if x.is_Integer else own for x, own in zip(symbol.shape, value.shape * 2, strict=False)]
                needs.equal_shapes(value.shape, tuple(shape), f"{symbol} has the wrong shape")
        return as_tensors(self._blocks, values, needs, as_floats=True, finish=lambda x: as_value(x.node))


@public
def lambdify(args: Any, expr: Any) -> JitFunction:
    """A `jit` function for a SymPy formula, a matrix or a list of them, as `sympy.lambdify(args, expr, "numpy")` gives.

    >>> import sympy
    >>> x, y = sympy.symbols("x y")
    >>> tecomp.lambdify([x, y], sympy.Matrix([[x * y, 1], [0, y]]))(2.0, 3.0)
    array([[6., 1.],
           [0., 3.]])
    """
    return JitFunction(_Formulas(args, expr))
