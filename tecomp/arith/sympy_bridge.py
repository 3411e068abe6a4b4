"""Expressions as SymPy formulas, over exact numbers: nothing wraps or rounds there."""

from __future__ import annotations

import importlib
import operator
import uuid
import weakref
from collections.abc import Callable
from typing import Any

from tecomp.errors import DefinitionError
from tecomp.ir import dtypes
from tecomp.ir.expr import TRUE, Call, Cast, Const, Expr, Read, Reduce, Select, Var
from tecomp.ir.graph import Tensor
from tecomp.ir.primitives import ORDERED
from tecomp.ir.printer import format_expr
from tecomp.ir.traverse import walk

# The SymPy function that means the same as each primitive.
FUNCTIONS = {
    **{name: name for name in "exp log sin cos tan asin acos atan atan2 sinh cosh tanh erf sign floor".split()},
    **{name: name for name in "asinh acosh atanh erfc erfinv gamma loggamma".split()},
    "abs": "Abs", "ceil": "ceiling", "min": "Min", "max": "Max", "real": "re", "imag": "im", "conj": "conjugate",
}  # fmt: skip
_CONNECTIVES = {"and": "And", "or": "Or", "xor": "Xor", "not": "Not"}
_RELATIONS = {"eq": "Eq", "ne": "Ne", "lt": "Lt", "le": "Le"}

_symbols: weakref.WeakKeyDictionary[Var | Tensor, Any] = weakref.WeakKeyDictionary()
_meanings: weakref.WeakValueDictionary[Any, Var | Tensor] = weakref.WeakValueDictionary()


def sympy() -> Any:
    """Imported on first use, since that takes longer than importing all of tecomp."""
    return importlib.import_module("sympy")


def _symbol(thing: Var | Tensor) -> Any:
    if thing not in _symbols:
        # SymPy tells symbols apart by name and assumptions, so an assumption that no other has gives it an identity.
        assumptions = {f"tecomp_{uuid.uuid4().hex}": True}
        assumptions[{"f": "real", "c": "complex"}.get(dtypes.kind(thing.dtype), "integer")] = True
        if dtypes.kind(thing.dtype) in "bu" or (isinstance(thing, Var) and thing.nonnegative):
            assumptions["nonnegative"] = True
        symbol = sympy().Symbol(thing.name, **assumptions)
        _meanings[_symbols.setdefault(thing, symbol if isinstance(thing, Var) else sympy().IndexedBase(symbol))] = thing
    return _symbols[thing]


def meaning(symbol: Any) -> Var | Tensor | None:
    """The variable or tensor that `export` gave this symbol to."""
    return _meanings.get(symbol)


def _truncated(x: Any) -> Any:
    return sympy().sign(x) * sympy().floor(abs(x))


# Modulo is written with `floor`, since SymPy's own `Mod` simplifies some nested forms wrongly.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "power": operator.pow,
    "floordiv": lambda a, b: sympy().floor(a / b),
    "floormod": lambda a, b: a - b * sympy().floor(a / b),
    "truncdiv": lambda a, b: _truncated(a / b),
    "truncmod": lambda a, b: a - b * _truncated(a / b),
    "trunc": _truncated,
    "shl": lambda a, b: a * 2**b,
    "shr": lambda a, b: sympy().floor(a / 2**b),
    "sqrt": lambda x: sympy().sqrt(x),
    "rsqrt": lambda x: 1 / sympy().sqrt(x),
    "cbrt": lambda x: sympy().sign(x) * sympy().cbrt(abs(x)),
    "expm1": lambda x: sympy().exp(x) - 1,
    "log1p": lambda x: sympy().log(1 + x),
    "log2": lambda x: sympy().log(x, 2),
    "log10": lambda x: sympy().log(x, 10),
    "sigmoid": lambda x: 1 / (1 + sympy().exp(-x)),
}


def export(root: Expr) -> Any:
    done: dict[Expr, Any] = {}
    for node in walk(root):
        formula = _export(node, done)
        if formula is None:
            raise DefinitionError(f"SymPy has no form for `{format_expr(node)}`")
        done[node] = formula
    return done[root]


def _export(node: Expr, done: dict[Expr, Any]) -> Any:
    def number(arg: Expr) -> Any:
        return sympy().Piecewise((1, done[arg]), (0, True)) if arg.dtype == "bool" else done[arg]

    operands = [done[arg] for arg in node.args]
    match node:
        case Const(value=value):
            exact = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
            return sympy().sympify(int(value) if exact else value)
        case Var() | Read():
            symbol = _symbol(node) if isinstance(node, Var) else _symbol(node.tensor)[tuple(operands) or 0]
            return sympy().Ne(symbol, 0) if node.dtype == "bool" else symbol
        case Select() if node.dtype == "bool":
            condition, then, otherwise = operands
            is_junction = then is sympy().true or otherwise is sympy().false
            return (condition & then) | otherwise if is_junction else sympy().ITE(*operands)
        case Select():
            return sympy().Piecewise((operands[1], operands[0]), (operands[2], True))
        case Cast(args=(arg,)) if dtypes.is_integer(node.dtype) and dtypes.is_float(arg.dtype):
            return _truncated(operands[0])
        case Cast(args=(arg,)):
            return number(arg)
        case Call(op) if op in _CONNECTIVES and node.dtype == "bool":
            return getattr(sympy(), _CONNECTIVES[op])(*operands)
        case Call(op) if op in _RELATIONS:
            return getattr(sympy(), _RELATIONS[op])(*map(number, node.args))
        case Call(op) if node.dtype != "bool" and op in FUNCTIONS:
            return getattr(sympy(), FUNCTIONS[op])(*operands)
        case Call(op) if op in ORDERED:
            return getattr(sympy(), ORDERED[op][0])(ORDERED[op][1], *operands)
        case Call(op) if op in _FORMULAS:
            return _FORMULAS[op](*operands)
        case Reduce() if node.reducer.kind in ("sum", "prod"):
            return _series(node, done)
    return None


def _series(node: Reduce, done: dict[Expr, Any]) -> Any:
    is_sum, term = node.reducer.kind == "sum", done[node.sources[0]]
    if node.where is not TRUE:
        term = sympy().Piecewise((term, done[node.where]), (0 if is_sum else 1, True))
    # SymPy negates a sum whose limits are reversed, where ours is empty.
    limits = [
        (_symbol(var), done[start], sympy().Max(done[start], done[stop]) - 1)
        for var, start, stop in reversed(node.ranges)
    ]
    total = (sympy().Sum if is_sum else sympy().Product)(term, *limits)
    return _FORMULAS["add" if is_sum else "mul"](done[node.init[0]], total) if node.init else total
