"""One SymPy formula as one element formula.

A large formula shares its parts, and may be exponentially larger as a tree. So nothing here asks SymPy a question that
walks one, such as `free_symbols`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tecomp.arith.sympy_bridge import FUNCTIONS, meaning, sympy
from tecomp.errors import DefinitionError
from tecomp.ir import dtypes
from tecomp.ir.expr import Var
from tecomp.lang import expr, reductions, tensor
from tecomp.lang.expr import Expr, as_expr, call, describe
from tecomp.lang.functions import of_order
from tecomp.lazy import lazy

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
_OF_RECIPROCALS = {"acot": "atan", "asec": "acos", "acsc": "asin", "acoth": "atanh", "asech": "acosh", "acsch": "asinh"}
_NAMES = ("Symbol", "Dummy", "IndexedBase", "MatrixSymbol")
_DIGITS = 30  # to which a constant such as sqrt(2) is evaluated before it is rounded to float64
_LONGEST_CHAIN = 32  # of terms; a longer sum is a tree of such chains, which keeps it shallow


def _fold(op: str, operands: Iterable[Any]) -> Any:
    items = list(operands)
    while len(items) > _LONGEST_CHAIN:
        items = [_fold(op, items[at : at + _LONGEST_CHAIN]) for at in range(0, len(items), _LONGEST_CHAIN)]
    return functools.reduce(functools.partial(call, op), items)


def _is_integer(value: Any) -> bool:
    return dtypes.is_integer(as_expr(value).dtype)


def _is_negative(term: Any) -> bool:
    leading = term.args[0] if term.is_Mul else term
    return bool(leading.is_Number and (leading.p if leading.is_Rational else float(leading)) < 0)


def _number(formula: Any) -> int | float | complex:
    if formula.is_Integer and abs(formula.p) < 2**63:
        return int(formula)
    if formula.is_Float:
        return float(formula)
    try:
        number = complex(formula.evalf(_DIGITS))
    except TypeError:
        raise DefinitionError(f"SymPy cannot evaluate the constant {formula}") from None
    return number.real if number.imag == 0 or math.isnan(number.real) else number


class Translation:
    """Translates each distinct subformula once. `values` has scalars, and tensors for what is indexed.

    With `as_floats`, weak integers are floats anywhere but in a subscript or a limit, so that they cannot overflow.
    """

    def __init__(self, values: Mapping[Any, Any], as_floats: bool = False) -> None:
        self._values, self._as_floats = values, as_floats
        self._done: dict[Any, Any] = {}
        self.known: list[Any] = []  # what it met of the things that `to_sympy` gave symbols to

    def __call__(self, formula: Any) -> Any:
        value = self._done.get(formula)
        if value is None:
            value = self._done[formula] = self._given(formula) if formula in self._values else self._translate(formula)
        return value

    @lazy
    def _exact(self) -> Translation:
        return self._scope({}, as_floats=False) if self._as_floats else self

    def _scope(self, more: Mapping[Any, Any], as_floats: bool) -> Translation:
        inner = Translation({**self._values, **more}, as_floats)
        inner.known = self.known
        return inner

    def _given(self, symbol: Any) -> Any:
        value = self._values[symbol]
        if isinstance(value, sympy().Expr) and value.is_number:
            return _number(value)
        is_weak = type(value) is int or (isinstance(value, Expr) and value.weak)
        return call("mul", value, 1.0) if self._as_floats and is_weak and _is_integer(value) else value

    def _translate(self, formula: Any) -> Any:
        name, args = type(formula).__name__, formula.args
        if name in ("BooleanTrue", "BooleanFalse"):
            return bool(formula)
        if name in _NAMES or isinstance(formula, sympy().core.function.AppliedUndef):
            known = meaning(formula)
            if known is None:
                raise DefinitionError(f"the SymPy formula is given no value for {formula}")
            self.known.append(expr.wrap(known) if isinstance(known, Var) else tensor.wrap(known))
            return self.known[-1]
        match name:
            case "Sum" | "Product":
                return self._series(reductions.sum if name == "Sum" else reductions.prod, args[0], args[1:])
            case _ if getattr(formula, "is_number", False):
                return _number(formula)
            case "Add":
                return self._sum(args)
            case "Mul":
                return self._product(args)
            case "Pow":
                return self._product([formula]) if args[1].is_Number and args[1] < 0 else self._power(*args)
            case "floor" | "ceiling":
                return self._rounded(name, args[0])
            case "Piecewise":
                return self._piecewise(args)
            case "Heaviside":
                return self(formula.rewrite(sympy().Piecewise, deep=False))
            case "KroneckerDelta":
                return call("select", call("eq", self._exact(args[0]), self._exact(args[1])), 1, 0)
            case "ITE":
                return call("select", *map(self, args))
            case "Idx" | "UnevaluatedExpr":
                return self(args[0])
            case "Indexed" | "MatrixElement":
                return self._element(args[0], args[1:])
            case "besselj" | "bessely" | "besseli" | "besselk" | "polygamma":
                order = self._exact(args[0])
                return of_order(name, order, as_expr(self(args[1])))
            case "factorial":
                return call("gamma", call("add", self(args[0]), 1.0))
            case "arg":
                return call("atan2", call("imag", self(args[0])), call("real", self(args[0])))
            case _ if name in _RECIPROCALS:
                return call("div", 1, call(_RECIPROCALS[name], self(args[0])))
            case _ if name in _OF_RECIPROCALS:
                return call(_OF_RECIPROCALS[name], call("div", 1, self(args[0])))
            case _ if name in _OPERATIONS:
                op = _OPERATIONS[name]
                return call(op, self(args[0])) if len(args) == 1 else _fold(op, map(self, args))
        raise DefinitionError(f"tecomp has no operation for SymPy's {name}; rewrite it in SymPy first")

    def _sum(self, terms: Sequence[Any]) -> Any:
        """Negative terms are subtracted, and last, which an unsigned element needs. Constants come after variables."""
        terms = sorted(terms, key=lambda term: (_is_negative(term), term.is_Number))
        count = max(sum(not _is_negative(term) for term in terms), 1)
        total, others = _fold("add", map(self, terms[:count])), list(map(self._negated, terms[count:]))
        if len(others) > _LONGEST_CHAIN:
            others = [_fold("add", others)]
        return functools.reduce(functools.partial(call, "sub"), others, total)

    def _negated(self, term: Any) -> Any:
        if not term.is_Mul or term in self._values:
            return call("neg", self(term)) if term.is_Mul else self(-term)
        return self._product([-term.args[0], *term.args[1:]])

    def _product(self, factors: Sequence[Any]) -> Any:
        """A fraction is one division, which rounds once where a product of reciprocals rounds twice.

        The coefficient comes last, so that terms which differ only in that share the rest.
        """
        above, below = [], []
        for factor in sorted(factors, key=lambda factor: factor.is_Number):
            if factor.is_Rational and max(abs(factor.p), factor.q) < 2**53:
                above += [factor.p] * (factor.p != 1)
                below += [factor.q] * (factor.q != 1)
            elif factor.is_Pow and factor.exp.is_Number and factor.exp < 0:
                below.append(self(factor.base) if factor.exp == -1 else self._power(factor.base, -factor.exp))
            else:
                above.append(self(factor))
        numerator = _fold("mul", above or [1])
        return call("div", numerator, _fold("mul", below)) if below else numerator

    def _power(self, base: Any, exponent: Any) -> Any:
        return call("power", self(base), self(exponent))

    def _rounded(self, name: str, quotient: Any) -> Any:
        """A fraction of integers stays an exact integer, which can be a size or a subscript."""
        numerator, denominator = map(self, quotient.as_numer_denom())
        if _is_integer(numerator) and _is_integer(denominator):
            return call("floordiv" if name == "floor" else "ceildiv", numerator, denominator)
        return call(_OPERATIONS[name], self(quotient))

    def _piecewise(self, pieces: Any) -> Any:
        value: Any = math.nan  # SymPy's value where no condition holds
        for piece, condition in reversed(pieces):
            always = condition is sympy().true
            value = self(piece) if always else call("select", self(condition), self(piece), value)
        return value

    def _element(self, base: Any, indices: Any) -> Any:
        source = self(base)
        if not isinstance(source, tensor.Tensor):
            raise DefinitionError(f"{base} is indexed, so its value must be a tensor, but is {describe(source)}")
        return source() if not source.ndim and indices == (0,) else source(*map(self._exact, indices))

    def _series(self, reduction: Any, term: Any, limits: Any) -> Any:
        """SymPy lists the innermost limit first, and includes its upper end."""
        scope, axes = self, []
        for symbol, low, high in reversed(limits):
            axes.append(reductions.reduce_axis((scope._exact(low), scope._exact(high + 1)), name=str(symbol)))
            scope = scope._scope({symbol: axes[-1]}, self._as_floats)
        return reduction(scope(term), axis=axes)
