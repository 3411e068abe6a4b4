"""Formulas to and from SymPy."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from tecomp.arith.sympy_bridge import FUNCTIONS, export, meaning, sympy
from tecomp.errors import DefinitionError, public
from tecomp.ir import dtypes
from tecomp.ir.expr import Var
from tecomp.lang import expr, reductions, tensor
from tecomp.lang.expr import Symbolic, as_expr, describe, dispatch, value_of
from tecomp.lang.functions import of_order
from tecomp.lang.promotion import promote, rank

# By the name of SymPy's class: the operation, which is applied pairwise to more than two operands.
_OPERATIONS = {
    **{name: op for op, name in FUNCTIONS.items()},
    **{name: name for name in ("expm1", "log1p", "log2", "log10")},
    "Cbrt": "cbrt", "sinc": "unnormalized_sinc",
    "Mod": "floormod", "And": "all", "Or": "any", "Not": "logical_not", "Xor": "logical_xor",
    "Equality": "eq", "Unequality": "ne", "StrictLessThan": "lt", "LessThan": "le",
    "StrictGreaterThan": "gt", "GreaterThan": "ge",
}  # fmt: skip
_RECIPROCALS = {"cot": "tan", "sec": "cos", "csc": "sin", "coth": "tanh", "sech": "cosh", "csch": "sinh"}
_DIGITS = 30  # to which a constant such as sqrt(2) is evaluated before it is rounded to float64


@public
def to_sympy(expr: Any) -> Any:
    """A size or a scalar formula as SymPy, where nothing wraps or rounds. `to_sympy(n)` is the symbol of a variable.

    >>> n = te.var("n")
    >>> te.to_sympy((n + 1) * (n - 1)).expand()
    n**2 - 1
    """
    value = value_of(expr)
    return export(value.node) if value.literal is None else sympy().Integer(value.literal)


@public
def from_sympy(expr: Any, values: Mapping[Any, Any] | None = None) -> Any:
    """A SymPy formula as an element formula. `values` maps its symbols to scalars, and its `IndexedBase`s to tensors.

    The symbols that `to_sympy` gave need no entry.

    >>> import sympy
    >>> x, A = sympy.Symbol("x"), te.placeholder((8,), name="A")
    >>> te.from_sympy(sympy.diff(sympy.sin(x) / 2, x), {x: A(0)})
    cos(A[0]) / 2.0
    """
    if not isinstance(expr, sympy().Basic | int | float | complex):
        raise DefinitionError(f"from_sympy takes one SymPy formula, but got {describe(expr)}")
    if not isinstance(values, Mapping | None) or not all(isinstance(key, sympy().Basic) for key in values or ()):
        raise DefinitionError(f"from_sympy takes a dict from SymPy symbols to values, but got {describe(values)}")
    formula = sympy().sympify(expr)
    result = _Translation(values or {})(formula)
    given = [*(values or {}).values(), *map(meaning, formula.atoms(sympy().IndexedBase))]
    return _as_precise_as(result if isinstance(result, Symbolic) else as_expr(result), given)


def _as_precise_as(result: Any, given: Iterable[Any]) -> Any:
    """A formula whose value comes from constants alone, as a `Piecewise` may, still has the precision of the data."""
    if not isinstance(result, expr.Expr) or not result.weak or rank(result.dtype) < rank("float64"):
        return result
    data = [
        dtypes.canonical(x.dtype) for x in given if hasattr(x, "dtype") and not (isinstance(x, expr.Expr) and x.weak)
    ]
    inexact = [dtype for dtype in data if rank(dtype) >= rank("float64")]
    if not data:
        return result
    precision = dtypes.component(functools.reduce(promote, inexact)) if inexact else "float64"
    return result.astype(promote(precision, "complex64") if dtypes.is_complex(result.dtype) else precision)


def _fold(op: str, operands: Iterable[Any]) -> Any:
    return functools.reduce(functools.partial(dispatch, op), operands)


def _is_integer(value: Any) -> bool:
    return dtypes.is_integer((value if isinstance(value, tensor.Tensor) else as_expr(value)).dtype)


def _number(formula: Any) -> int | float | complex:
    if formula.is_Integer:
        return int(formula)
    try:
        number = complex(formula.evalf(_DIGITS))
    except TypeError:
        raise DefinitionError(f"from_sympy cannot evaluate the constant {formula}") from None
    return number.real if number.imag == 0 or math.isnan(number.real) else number


class _Translation:
    """Translates each distinct subformula once."""

    def __init__(self, values: Mapping[Any, Any]) -> None:
        self._values, self._done = values, dict(values)

    def __call__(self, formula: Any) -> Any:
        if formula not in self._done:
            self._done[formula] = self._translate(formula)
        value = self._done[formula]
        return _number(value) if isinstance(value, sympy().Expr) and value.is_number else value

    def _translate(self, formula: Any) -> Any:
        name, args = type(formula).__name__, formula.args
        if name in ("BooleanTrue", "BooleanFalse"):
            return bool(formula)
        if name in ("Symbol", "Dummy", "IndexedBase") or isinstance(formula, sympy().core.function.AppliedUndef):
            known = meaning(formula)
            if known is None:
                raise DefinitionError(f"from_sympy is given no value for {formula}")
            return expr.wrap(known) if isinstance(known, Var) else tensor.wrap(known)
        match name:
            case "Sum" | "Product":
                return self._series(reductions.sum if name == "Sum" else reductions.prod, args[0], args[1:])
            case _ if getattr(formula, "is_number", False):
                return _number(formula)
            case "Add":
                return self._sum(formula.as_ordered_terms())
            case "Mul":
                return self._product(formula)
            case "Pow":
                return self._product(formula) if args[1].is_Number and args[1] < 0 else self._power(*args)
            case "floor" | "ceiling":
                return self._rounded(name, args[0])
            case "Piecewise":
                return self._piecewise(args)
            case "Heaviside" | "KroneckerDelta":
                return self(formula.rewrite(sympy().Piecewise))
            case "ITE":
                return dispatch("select", *map(self, args))
            case "Idx" | "UnevaluatedExpr":
                return self(args[0])
            case "Indexed":
                return self._element(args[0], args[1:])
            case "besselj" | "bessely" | "besseli" | "besselk" | "polygamma":
                return of_order(name, self(args[0]), self(args[1]))
            case "factorial":
                return dispatch("gamma", dispatch("add", self(args[0]), 1.0))
            case _ if name in _RECIPROCALS:
                return dispatch("div", 1, dispatch(_RECIPROCALS[name], self(args[0])))
            case _ if name in _OPERATIONS:
                op = _OPERATIONS[name]
                return dispatch(op, self(args[0])) if len(args) == 1 else _fold(op, map(self, args))
        raise DefinitionError(f"from_sympy has no operation for {name}, in {formula}; rewrite it in SymPy first")

    def _sum(self, terms: list[Any]) -> Any:
        """Negative terms are subtracted, and last, which an unsigned element needs."""
        first, *others = sorted(terms, key=lambda term: bool(term.as_coeff_Mul()[0].is_negative))
        total = self(first)
        for term in others:
            negative = term.as_coeff_Mul()[0].is_negative
            total = dispatch("sub", total, self(-term)) if negative else dispatch("add", total, self(term))
        return total

    def _product(self, formula: Any) -> Any:
        """A fraction is one division, which rounds once where a product of reciprocals rounds twice."""
        above, below = [], []
        for factor in formula.as_ordered_factors():
            if factor.is_Rational and max(abs(factor.p), factor.q) < 2**53:
                above += [factor.p] * (factor.p != 1)
                below += [factor.q] * (factor.q != 1)
            elif factor.is_Pow and factor.exp.is_Number and factor.exp < 0:
                below.append(self(factor.base) if factor.exp == -1 else self._power(factor.base, -factor.exp))
            else:
                above.append(self(factor))
        numerator = _fold("mul", above or [1])
        return dispatch("div", numerator, _fold("mul", below)) if below else numerator

    def _power(self, base: Any, exponent: Any) -> Any:
        return dispatch("power", self(base), self(exponent))

    def _rounded(self, name: str, quotient: Any) -> Any:
        """A fraction of integers stays an exact integer, which can be a size or a subscript."""
        numerator, denominator = map(self, quotient.as_numer_denom())
        if _is_integer(numerator) and _is_integer(denominator):
            return dispatch("floordiv" if name == "floor" else "ceildiv", numerator, denominator)
        return dispatch(_OPERATIONS[name], self(quotient))

    def _piecewise(self, pieces: Any) -> Any:
        value: Any = math.nan  # SymPy's value where no condition holds
        for piece, condition in reversed(pieces):
            always = condition is sympy().true
            value = self(piece) if always else dispatch("select", self(condition), self(piece), value)
        return value

    def _element(self, base: Any, indices: Any) -> Any:
        source = self(base)
        if not isinstance(source, tensor.Tensor):
            raise DefinitionError(f"{base} is indexed, so its value must be a tensor, but is {describe(source)}")
        return source() if not source.ndim and indices == (0,) else source(*map(self, indices))

    def _series(self, reduction: Any, term: Any, limits: Any) -> Any:
        """SymPy lists the innermost limit first, and includes its upper end."""
        scope, axes = self, []
        for symbol, low, high in reversed(limits):
            axes.append(reductions.reduce_axis((scope(low), scope(high + 1)), name=str(symbol)))
            scope = _Translation({**scope._values, symbol: axes[-1]})
        return reduction(scope(term), axis=axes)
